"""Covariates over the waves of a prediction: some stay as given, and some move on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.labels import is_number
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.data.waves import snapped, thinned
from sojourn.errors import DataError
from sojourn.formulas.equations import Covariates, Equation
from sojourn.models.chains.moves import Moves
from sojourn.saving import saved
from sojourn.wording import listed, quoted

_SAMPLED = 20_000  # transitions looked at to see how a covariate changes
_STEADY = 0.35  # the spread of a clock's gains over their mean, as for ages in whole years
_NEAR = 0.25  # of a step: how far from a level of a factor a clock may land
_KEPT = 2**24  # cells of designs to keep, since an interval asks for each one many times


@saved
@dataclass(frozen=True)
class Timing:
    """How a fit's covariates change from one wave to the next."""

    step: float = 1.0
    time_unit: str | None = None
    clocks: Mapping[str, float] = field(default_factory=dict)  # what each column gains in a step
    time: str | None = None  # the clock that is the panel's time
    duration: str | None = None  # the name under which formulas read the duration in state
    lasting: tuple[int, ...] = ()  # the states whose moves depend on it
    ahead: bool = False  # covariates are read at the wave moved to
    origin: str | None = None  # the date at time 0

    @classmethod
    def of(cls, panel: Panel, step: float, **fields: Any) -> "Timing":
        origin = None if panel.origin is None else panel.origin.isoformat()
        return cls(step, panel.time_unit, origin=origin, **fields)


class Predictors(dict[str, np.ndarray]):
    """Each equation's value in some rows, and what is needed to find it at later waves."""

    def __init__(self, values: Any, course: Any = None, coefficients: Any = None) -> None:
        super().__init__(values)
        self.course, self.coefficients = course, coefficients

    def at(self, rows: np.ndarray, waves: np.ndarray, durations: np.ndarray) -> "Predictors":
        if self.course is None or self.course.is_constant:
            values = {name: own[rows] for name, own in self.items()}
        else:
            values = self.course.at(rows, waves, durations).predictors(self.coefficients)
        return Predictors(values, None, self.coefficients)


class Course(Covariates):
    """Rows of covariates as they stand at the start.

    `earlier` (n, order - 1) holds the states before the start, if they are known. `path` sets
    some covariates from each of the times in its index.
    """

    def __init__(
        self,
        equations: Sequence[Equation],
        keys: Sequence[str],
        table: Table,
        timing: Timing,
        earlier: np.ndarray | None = None,
        path: pd.DataFrame | None = None,
    ) -> None:
        self.timing, self.earlier = timing, earlier
        self._path = pd.DataFrame() if path is None else path
        self.by_wave = bool(timing.clocks or self._path.size)
        self.is_constant = not (self.by_wave or timing.duration)
        self._equations, self._keys, self._rows = equations, keys, table
        supplied = [*self._path, *filter(None, [timing.duration])]
        whole = table.with_columns(dict.fromkeys(supplied, np.ones(len(table))))
        complete = all(whole.has(name) for e in equations for name in e.encoder.columns)
        # Encoding is put off until a wave is asked for, except to say which columns are lacking.
        super().__init__(() if complete and not self.is_constant else equations, keys, whole)
        self.table = table
        self.durations = _durations(table, timing.duration) if timing.duration else None
        self._clocks = {c: columns.numbers(table, c) for c in timing.clocks if c not in supplied}
        self._levels = {
            v.name: np.sort(np.array(v.levels, dtype=float))
            for e in equations
            for v in e.encoder.variables
            if v.levels and v.name in self._clocks and all(map(is_number, v.levels))
        }
        self._made: dict[bytes, Covariates] = {}
        self._room = _KEPT

    def predictors(self, coefficients: np.ndarray) -> Predictors:
        return Predictors(super().predictors(coefficients), self, coefficients)

    def at(self, rows: np.ndarray, waves: np.ndarray, durations: np.ndarray) -> Covariates:
        """Some rows, each so many waves on, after so many waves in the same state."""
        name = rows.tobytes() + waves.tobytes() + durations.tobytes()
        if name in self._made:
            return self._made[name]
        timing, read = self.timing, waves + self.timing.ahead
        moved = {c: values[rows] + read * timing.clocks[c] for c, values in self._clocks.items()}
        for clock, levels in self._levels.items():  # 0.1 + 0.2 is not 0.3, nor a month a 12th
            moved[clock] = snapped(moved[clock], levels, _NEAR * abs(timing.clocks[clock]))
        for column, values in self._path.items():
            latest = np.searchsorted(values.index, (read + 0.01) * timing.step) - 1
            moved[column] = values.to_numpy()[latest]
        if timing.duration:
            moved[timing.duration] = durations
        made = Covariates(self._equations, self._keys, self._rows.take(rows).with_columns(moved))
        self._room -= 3 * len(rows) + sum({id(x): x.size for x in made.designs.values()}.values())
        if self._room > 0:
            self._made[name] = made
        return made


def read_timing(
    moves: Moves, readers: Mapping[str, np.ndarray], duration: str | None, ahead: bool
) -> tuple[Timing, list[str]]:
    """Which of the columns that formulas read move with the waves, and notes that say so."""
    panel, step = moves.panel, moves.waves.step
    ends = thinned(moves.ends, _SAMPLED)
    pairs = panel.table.take(np.concatenate([ends - 1, ends]))
    clocks, varying, time = {}, [], None
    for name in readers:
        if name == duration:
            continue
        if panel.table.resolve(name) == panel.time:
            clocks[name], time = step, name
            continue
        column = pairs.column(name)
        numeric = column.dtype.kind in "iuf"
        values = columns.numbers(pairs, name) if numeric else pd.factorize(column)[0] + 1.0
        before, after = np.where(numeric | (values > 0), values, np.nan).reshape(2, -1)
        gains = (after - before)[~np.isnan(after - before)]
        if gains.any() and numeric and gains.std() < _STEADY * abs(gains.mean()):
            clocks[name] = float(f"{gains.mean():.12g}")
        elif gains.any():
            varying.append(name)
    paces = [f"{name} by {pace:.4g}" for name, pace in clocks.items()]
    notes = [f"Each step of a prediction advances {listed(paces)}."] * bool(paces)
    if varying:
        notes.append(
            f"{quoted(varying)} can change within a subject, but predictions keep the value given "
            "unless they are given a path or ageing for it."
        )
    lasting = tuple(np.flatnonzero(readers[duration]).tolist()) if duration else ()
    fields = {"clocks": clocks, "time": time, "duration": duration, "lasting": lasting}
    return Timing.of(panel, step, ahead=ahead, **fields), notes


def _durations(table: Table, name: str) -> np.ndarray:
    if not table.has(name):
        return np.ones(len(table))
    values = columns.numbers(table, name)
    if (bad := ~((values >= 1) & (values == np.round(values)))).any():
        raise DataError(
            f"{name!r} counts the waves spent in the starting state, 1 on entry, but is "
            f"{values[bad][0]:g} at {table.where(bad)}."
        )
    return values
