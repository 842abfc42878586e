"""Real or simulated visits, in the one form that every check reads."""

from dataclasses import dataclass

import numpy as np

from sojourn.data.columns import numbers
from sojourn.data.intervals import Intervals
from sojourn.data.table import Table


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
    def of(cls, kept: Intervals, weight: str | None) -> "Visits":
        panel = kept.panel
        weights = np.ones(len(panel))
        if weight is not None:
            first = np.searchsorted(panel.subject, panel.subject)
            weights = np.nan_to_num(numbers(panel.table, weight))[first]
        arrays = panel.subject, panel.times, kept.codes, kept.absorbed, weights / weights.mean()
        return cls(panel.table, *arrays).take(weights > 0).until_absorbed()

    def take(self, rows: np.ndarray) -> "Visits":
        arrays = self.subject, self.times, self.codes, self.absorbed, self.weights
        return Visits(self.table.take(rows), *(array[rows] for array in arrays))

    def until_absorbed(self) -> "Visits":
        return self.take(self.opens | ~np.roll(self.absorbed, 1))

    def intervals(self) -> tuple["Visits", "Visits"]:
        """The ends of those that begin in a known state. One that ends in "alive" is among them."""
        begins = np.flatnonzero(~self.closes & (self.codes >= 0))
        return self.take(begins), self.take(begins + 1)

    @property
    def opens(self) -> np.ndarray:
        return np.asarray(np.diff(self.subject, prepend=-1) != 0)

    @property
    def closes(self) -> np.ndarray:
        return np.roll(self.opens, -1)
