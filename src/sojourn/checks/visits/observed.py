"""Real or simulated visits, in the one form that every check reads."""

from dataclasses import dataclass

import numpy as np

from sojourn.data.columns import numbers
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.results.records import is_among
from sojourn.results.states import StateFit


@dataclass(frozen=True, eq=False)
class Visits:
    """The usable visits up to each subject's absorption. A code below 0 names no single state."""

    table: Table
    subject: np.ndarray
    times: np.ndarray
    codes: np.ndarray
    absorbed: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, fit: StateFit, panel: Panel, weight: str | None) -> "Visits":
        rows = fit.usable_visits(panel)
        subject, codes = panel.subject[rows], fit.seen_states(panel)[rows]
        table, absorbed = panel.table.take(rows), is_among(codes, fit.absorbing_states, fit.states)
        weights = np.ones(len(rows))
        if weight is not None:
            weights = np.nan_to_num(numbers(table, weight))[np.searchsorted(subject, subject)]
        visits = cls(table, subject, panel.times[rows], codes, absorbed, weights / weights.mean())
        return visits.take(weights > 0).until_absorbed()

    def take(self, rows: np.ndarray) -> "Visits":
        arrays = self.subject, self.times, self.codes, self.absorbed, self.weights
        return Visits(self.table.take(rows), *(array[rows] for array in arrays))

    def until_absorbed(self) -> "Visits":
        return self.take(self.opens | ~np.roll(self.absorbed, 1))

    @property
    def opens(self) -> np.ndarray:
        return np.asarray(np.diff(self.subject, prepend=-1) != 0)

    @property
    def closes(self) -> np.ndarray:
        return np.roll(self.opens, -1)
