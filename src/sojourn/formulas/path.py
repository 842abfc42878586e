"""Covariates over the course of a prediction, and the predictors along that path."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.data.columns import numbers
from sojourn.data.labels import is_number
from sojourn.data.table import Table
from sojourn.data.waves import snapped
from sojourn.formulas.equations import Covariates, Equation
from sojourn.formulas.expressions import Expression

PERIOD = "period"  # the factor that a model's cuts make
_NEAR = 0.25  # of a step: how far from a level of a factor a covariate may land
_KEPT = 2**24  # cells of designs to keep, since an interval asks for each one many times
_TINY = 1e-300  # keeps a logarithm of time finite at time 0
_STEEP = re.compile(r"log(2|10|1p)?\(|sqrt\(|\*\*|\^")


def steep_columns(factors: Iterable[Expression]) -> list[str]:
    """The columns under a logarithm or a power, which may be undefined below 0."""
    return [name for factor in factors if _STEEP.search(factor.text) for name in factor.columns]


def periods(cuts: Sequence[float], numbers: np.ndarray) -> pd.Categorical:
    """Periods, numbered from 0, as the levels of a factor."""
    return pd.Categorical.from_codes(numbers, pd.Index([str(k + 1) for k in range(len(cuts) + 1)]))


def advanced(table: Table, growth: Mapping[str, float], elapsed: ArrayLike) -> Table:
    """The rows as they stand when some time has passed."""
    gained = np.asarray(elapsed)
    return table.with_columns({c: numbers(table, c) + rate * gained for c, rate in growth.items()})


@dataclass(frozen=True, eq=False)
class CovariatePath:
    """Rows of covariates as they stand at their `times`, and how they go on from there.

    Columns gain their `growth` per unit of time, less any `lag`: a fit that holds age still
    between visits estimates the rate of that much later. `changes` sets columns from each of the
    times in its index. Without a table, the one row is the designs' means.
    """

    equations: Sequence[Equation]
    keys: Sequence[str]
    table: Table | None
    times: np.ndarray
    step: float | None = None
    cuts: Sequence[float] = ()
    growth: Mapping[str, float] = field(default_factory=dict)
    lag: Mapping[str, float] = field(default_factory=dict)
    changes: pd.DataFrame = field(default_factory=pd.DataFrame)
    time_in_state: float = 0.0
    _made: dict[bytes, Covariates] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.times)

    @property
    def is_constant(self) -> bool:
        return not (self.growth or self.changes.size or self.cuts)

    def moving_terms(self, equation: Equation) -> np.ndarray:
        """A mask of the columns of the equation's design that can change on the way."""
        encoder, moving = (
            equation.encoder,
            {*self.growth, *self.changes, *[PERIOD] * len(self.cuts)},
        )
        moves = [bool(moving.intersection(v.expression.columns)) for v in encoder.variables]
        terms = [any(moves[i] for product in term for i, _ in product) for term in encoder.products]
        return np.repeat(terms, [len(names) for names in encoder.terms.values()])

    def take(self, rows: np.ndarray) -> "CovariatePath":
        table = None if self.table is None else self.table.take(rows)
        return replace(self, table=table, times=self.times[rows])

    @property
    def jumps(self) -> np.ndarray:
        """The times from the start at which something jumps, as (1 or rows, jumps)."""
        starts = self.times if self.cuts and np.ptp(self.times) else self.times[:1]
        changes = np.tile(np.asarray(self.changes.index[1:], dtype=float), (len(starts), 1))
        return np.sort(np.column_stack([np.array(self.cuts) - starts[:, None], changes]), axis=1)

    def encoded(
        self,
        equations: Sequence[Equation],
        rows: np.ndarray,
        elapsed: np.ndarray,
        derived: Mapping[str, np.ndarray],
    ) -> Covariates:
        """Some rows, each so much later, with any columns that the process itself supplies."""
        arrays = rows, elapsed, *(getattr(own, "codes", own) for own in derived.values())
        name = b"".join(
            [repr([e.name for e in equations]).encode(), *(a.tobytes() for a in arrays)]
        )
        if (made := self._made.get(name)) is None:
            period = np.searchsorted(self.cuts, self.times[rows] + elapsed, side="right")
            if self.table is None:
                made = Covariates.at_means(equations, self.keys, period if self.cuts else None)
            else:
                table = self._later(self.table.take(rows), elapsed).with_columns(derived)
                if self.cuts:
                    table = table.with_columns({PERIOD: periods(self.cuts, period)})
                made = Covariates(equations, self.keys, table)
            if (len(self._made) + 1) * len(rows) * (len(self.keys) + 3) < _KEPT:
                self._made[name] = made
        return made

    def later(self, elapsed: np.ndarray, clipped: bool = True) -> Table:
        """All the rows, each so much later. If `clipped`, they stop at the ends of a spline."""
        return self._later(cast(Table, self.table), elapsed, clipped)

    def _later(self, table: Table, elapsed: np.ndarray, clipped: bool = True) -> Table:
        moved = {name: self._grown(table, name, elapsed, clipped) for name in self.growth}
        if self.changes.size:
            nudged = np.maximum(elapsed, 0.0) + 0.01 * (self.step or 0.0)
            latest = np.searchsorted(self.changes.index, nudged, side="right") - 1
            moved |= {name: values.to_numpy()[latest] for name, values in self.changes.items()}
        return table.with_columns(moved)

    def _grown(self, table: Table, name: str, elapsed: np.ndarray, clipped: bool) -> np.ndarray:
        start, growth = numbers(table, name), self.growth[name]
        readers = [
            v for e in self.equations for v in e.encoder.variables if name in v.expression.columns
        ]
        whole = [v for v in readers if v.expression.column]
        if levels := next((v.levels for v in whole if v.levels), None):
            return self._on_levels(start + growth * elapsed, growth, levels)
        elapsed = elapsed - self.lag.get(name, 0.0)
        if not self.step and steep_columns(v.expression for v in readers):
            elapsed = np.where(elapsed <= 0, _TINY, elapsed)
        values = start + growth * elapsed
        # A B-spline has no value past its ends, so a row that leaves them stays as at the end.
        for state in (v.state for v in whole if clipped and v.expression.function == "bs"):
            low, high = state["lower_bound"], state["upper_bound"]
            values = np.clip(values, np.minimum(low, start), np.maximum(high, start))
        return np.asarray(values)

    def _on_levels(self, values: np.ndarray, growth: float, levels: Sequence[str]) -> np.ndarray:
        """For a factor such as the year. A value past the last level is left for it to refuse."""
        known = np.sort([float(level) for level in levels if is_number(level)])
        if self.step:  # 0.1 + 0.2 is not 0.3, nor a month a 12th
            return snapped(values, known, _NEAR * abs(growth) * self.step)
        widest = np.diff(known).max(initial=0.0)
        below = known[np.maximum(np.searchsorted(known, values + 1e-9 * widest, "right") - 1, 0)]
        return np.where((values < known[0]) | (values > known[-1] + widest), values, below)


class Unseen(NamedTuple):
    """A transition that nobody made, with the 95% upper limit of its probability or rate."""

    origin: int  # a state, or in a chain a history
    target: int
    limit: float


@dataclass(frozen=True, eq=False)
class Predictors:
    """The equations' values along a path. Its rows come once for each row of `points`."""

    path: CovariatePath
    points: np.ndarray  # (copies, coefficients)
    shifts: Mapping[str, float] = field(default_factory=dict)  # added to some equations
    opened: Sequence[Unseen] = ()  # moves to allow, at their limits

    @property
    def n_rows(self) -> int:
        return len(self.points) * len(self.path)

    @property
    def coefficients(self) -> np.ndarray:
        (only,) = self.points
        return np.asarray(only)

    def at(
        self,
        rows: np.ndarray | None = None,
        elapsed: ArrayLike = 0.0,
        equations: Sequence[Equation] | None = None,
        derived: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """By equation: its value in some rows, by default all, each so long after its start."""
        path, derived = self.path, derived or {}
        equations = path.equations if equations is None else equations
        copy, own = np.divmod(np.arange(self.n_rows) if rows is None else rows, len(path))
        later = np.broadcast_to(np.asarray(elapsed, dtype=float), own.shape)
        back: np.ndarray | slice = slice(None)
        if path.is_constant and not derived:
            own, later, back = np.arange(len(path)), np.zeros(len(path)), own
        elif len(own) > len(path) and not (derived or np.ptp(later)):
            own, later, back = np.arange(len(path)), later[: len(path)], own
        elif len(own) > len(path):  # copies and classes ask for the same rows again
            own, later, derived, back = _distinct(own, later, derived)
        made = path.encoded(equations, own, later, derived)
        values = {}
        for name, design in made.designs.items():
            each = self.points[:, made.slots[name]] @ design + self.shifts.get(name, 0.0)
            values[name] = (
                each[0][back] if len(each) == 1 else each[copy, np.arange(len(own))[back]]
            )
        return values


def _distinct(
    rows: np.ndarray, elapsed: np.ndarray, derived: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray], np.ndarray]:
    kinds = rows
    for values in (elapsed, *derived.values()):
        codes, seen = pd.factorize(values)
        kinds = pd.factorize(kinds * len(seen) + codes)[0]
    examples = np.empty(kinds.max() + 1, dtype=np.intp)
    examples[kinds] = np.arange(len(kinds))
    return rows[examples], elapsed[examples], {k: v[examples] for k, v in derived.items()}, kinds
