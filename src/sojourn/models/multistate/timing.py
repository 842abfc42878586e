"""Rates that change between visits: at cuts, or smoothly with covariates that advance."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from sojourn.data.labels import matching
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.formulas.equations import Equation, formula_columns
from sojourn.formulas.parsing import parse
from sojourn.formulas.path import PERIOD, advanced, periods, steep_columns


@dataclass(frozen=True, eq=False)
class Timing:
    cuts: tuple[float, ...]
    advancing: Mapping[str, float]

    def formulas(self, formulas: dict[str, str], table: Table) -> dict[str, str]:
        """With the period added to every rate, unless some formula places it."""
        if not self.cuts:
            return formulas
        if PERIOD not in formula_columns(formulas):
            return {move: f"{text} + {PERIOD}" for move, text in formulas.items()}
        if table.has(PERIOD):
            raise ModelError(
                f"With cuts, {PERIOD!r} in a formula is their period. Rename the column."
            )
        return formulas

    def needs(self, formulas: Mapping[str, str]) -> tuple[str, ...]:
        """The columns of data that the formulas read."""
        return tuple(c for c in formula_columns(formulas) if not (self.cuts and c == PERIOD))

    def period_of(self, times: Any) -> np.ndarray:
        """Periods are numbered from 0, and a cut opens the later one."""
        return np.asarray(np.searchsorted(self.cuts, times, side="right"))

    def later(self, table: Table, elapsed: np.ndarray, period: np.ndarray) -> Table:
        """The rows as they stand in some periods, when some time has passed."""
        table = advanced(table, self.advancing, elapsed)
        return table.with_columns({PERIOD: periods(self.cuts, period)} if self.cuts else {})

    def steep_column(self, formulas: Mapping[str, str]) -> str | None:
        """An advancing column under a logarithm or a power, as in a Weibull rate."""
        factors = (factor for text in formulas.values() for factor in parse(text).factors)
        steep = steep_columns(factors)
        return next((name for name in self.advancing if matching(name, steep)), None)

    def check_periods(self, equations: tuple[Equation, ...]) -> None:
        """Refuse a period in which nobody is followed."""
        variables = (v for e in equations for v in e.encoder.variables)
        for levels in (v.levels for v in variables if self.cuts and v.name == PERIOD):
            for k in range(len(self.cuts) + 1 if levels else 0):
                if str(k + 1) not in (levels or ()):
                    low, high = (-np.inf, *self.cuts, np.inf)[k : k + 2]
                    raise DataError(
                        f"Nobody is followed between the times {low:g} and {high:g}. Remove a cut; "
                        "cuts are on the scale of the time column."
                    )


def gauss_pieces(steps: int, evenness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where in each stretch to hold the rates, and for what share of it, as (stretches, steps).

    These are Gauss-Legendre points, so cumulative rates are all but exact, and only the order of
    moves has an error, which falls as 1 / steps^2. `evenness` is the fourth root of a steep
    column's first value over its last. Below 1, the points crowd toward the start.
    """
    points, weights = _legendre(steps)
    start = evenness[:, None]
    root, whole = start + points * (1 - start), (1 + start) * (1 + start**2)
    return points * (root + start) * (root**2 + start**2) / whole, 4 * weights * root**3 / whole


@cache
def _legendre(steps: int) -> tuple[np.ndarray, np.ndarray]:
    points, weights = np.polynomial.legendre.leggauss(steps)
    return (points + 1) / 2, weights / 2
