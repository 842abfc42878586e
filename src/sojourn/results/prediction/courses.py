"""Covariates that change during a prediction: by ageing, or along a given path."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.columns import numbers
from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.data.table import Table, as_frame
from sojourn.errors import ModelError
from sojourn.models.multistate.timing import other_growth
from sojourn.results.states import StateFit
from sojourn.wording import choices

MOST_PIECES = 4096
_CHANGE = 0.04  # of a predictor within one piece; rates are then right to about 1 in 10,000


def covariate(name: object, fit: StateFit) -> str:
    """The model's spelling of a covariate. One that it does not use is an error."""
    found = matching(str(name), fit.process_columns)
    if found is None:
        raise ModelError(
            f"The model has no covariate {name!r}. {choices(str(name), fit.process_columns)}"
        )
    return found


def growth(name: object, fit: StateFit, given: float | None = None) -> float:
    """How much an ageing covariate gains in a unit of time: as given, as it advances, or 1.

    Where the fitted data show that 1 is wrong, as with age in years and time in months, it is not
    assumed.
    """
    name = covariate(name, fit)
    if own := matching(name, fit.advancing_columns):
        rate = float(fit.model.advancing[own])
        if given is not None and not np.isclose(given, rate, 0.01, 0.0):
            raise ModelError(f"{name!r} advances by {rate:.4g} per unit of time in this model.")
        return rate
    panel = None if fit.source is None else fit.source.data
    if given is None and isinstance(panel, Panel) and panel.table.has(name):
        within = panel.continues[:-1]
        gains, gaps = np.diff(numbers(panel.table, name))[within], np.diff(panel.times)[within]
        if not (gains < 0).any() and (found := other_growth(1.0, gains, gaps)):
            raise ModelError(
                f"In the data {name!r} grows by {found:.4g} per unit of time, not by 1. Give its "
                f"growth, as in ageing={{{name!r}: {found:.4g}}} or, for life expectancy, "
                f"per_time={found:.4g}."
            )
    return 1.0 if given is None else float(given)


def with_values(table: Table, values: Mapping[str, Any]) -> Table:
    """The table with these columns set or added, each to one value or one for each row."""
    columns = {}
    for name, value in values.items():
        if np.ndim(value) and len(value) != len(table):
            raise ModelError(f"Give {name!r} one value, or one for each of {len(table):,} rows.")
        columns[name] = np.asarray(value) if np.ndim(value) else np.full(len(table), value)
    return table.with_columns(columns)


@dataclass(frozen=True, eq=False)
class Course:
    """How covariates change, with the pieces of time in which they are taken to be constant."""

    speeds: dict[str, float]  # change per unit of time
    lags: dict[str, float]
    changes: pd.DataFrame  # the values set from each time in its index
    edges: np.ndarray  # of the pieces; the last piece runs on past the last edge
    step: float | None = None  # of a process in discrete time

    @classmethod
    def of(cls, fit: StateFit, ageing: Any, path: Any) -> "Course":
        if not isinstance(ageing, Mapping):
            ageing = dict.fromkeys([ageing] if isinstance(ageing, str) else ageing or ())
        try:
            speeds = {
                covariate(name, fit): growth(name, fit, speed) for name, speed in ageing.items()
            }
        except (TypeError, ValueError):
            raise ModelError("ageing should be a column's name, or as in {'age': 1/12}.") from None
        changes = pd.DataFrame(index=[0.0]) if path is None else _read_path(path, fit)
        if both := [name for name in speeds if name in changes]:
            raise ModelError(f"{both[0]!r} is in both ageing and path. Choose one.")
        speeds = {n: v for n, v in speeds.items() if not matching(n, fit.advancing_columns)}
        lags = {name: fit.covariate_lag(name) for name in speeds}
        edges = np.append(changes.index, changes.index[-1])
        return cls(speeds, lags, changes, edges)

    @property
    def cuts(self) -> np.ndarray:
        return self.edges[1:-1]

    def opening(self, table: Table) -> Table:
        """The rows with the path's first values."""
        return with_values(table, {name: column.iloc[0] for name, column in self.changes.items()})

    def tables(self, table: Table) -> Table:
        """The rows as they are in the first piece, then in the second, and so on."""
        begins = self.edges[:-1]
        # Discrete time reads covariates as a step begins; otherwise the middle is most accurate.
        return self._at(table, begins, begins if self.step else (begins + self.edges[1:]) / 2)

    def _at(self, table: Table, begins: np.ndarray, elapsed: np.ndarray) -> Table:
        latest = np.searchsorted(self.changes.index, begins, side="right") - 1
        values = {
            name: np.repeat(column.to_numpy()[latest], len(table))
            for name, column in self.changes.items()
        }
        for name, speed in self.speeds.items():
            gained = speed * (elapsed[:, None] - self.lags[name])
            values[name] = (numbers(table, name) + gained).ravel()
        return table.take(np.tile(np.arange(len(table)), len(begins))).with_columns(values)

    def until(self, horizon: float, fit: StateFit, table: Table) -> "Course | None":
        """With pieces short enough for ageing up to `horizon`; None if they would be too many."""
        if self.step:
            count = max(np.ceil(horizon / self.step - 1e-6), 1)
            horizon = count * self.step
        else:
            count = np.ceil(max(self.variation(horizon, fit, table) / _CHANGE, 16))
        if not count <= MOST_PIECES:
            return None
        changes = self.changes.index[self.changes.index < horizon]
        edges = np.union1d(np.linspace(0.0, horizon or 1.0, int(count) + 1), changes)
        return replace(self, edges=edges)

    def variation(self, horizon: float, fit: StateFit, table: Table) -> float:
        """How far ageing moves a predictor in all, for those that the data determine."""
        middles = (np.arange(16) + 0.5) * horizon / 16
        largest, coefficients = 0.0, fit.estimate.coefficients
        determined = np.where(np.isin(fit.estimate.status, ("free", "fixed")), coefficients, 0.0)
        for begin in self.changes.index[[0, -1]].unique():
            rows = fit.covariates(self._at(table, np.full(16, begin), middles))
            for values in rows.predictors(determined).values():
                largest = max(largest, np.abs(np.diff(values.reshape(16, -1), axis=0)).sum(0).max())
        return largest * 16 / 15


def _read_path(path: Any, fit: StateFit) -> pd.DataFrame:
    table = Table(as_frame(path))
    times, clock = numbers(table, "time"), table.resolve("time")
    if not (0 < len(times) <= MOST_PIECES and times[0] == 0 and (np.diff(times) > 0).all()):
        raise ModelError(
            f"A path's times should start at 0 and increase, and number {MOST_PIECES:,} at most, "
            "as in path={'time': [0, 2], 'treated': [0, 1]}."
        )
    columns = {covariate(n, fit): table.column(n).to_numpy() for n in table.names if n != clock}
    return pd.DataFrame(columns, index=times)
