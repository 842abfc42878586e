"""New rows encoded for rates that change with time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sojourn.data import columns
from sojourn.data.table import Table
from sojourn.formulas.equations import Covariates, Equation
from sojourn.models.multistate.timing import PERIOD, Timing

_TINY = 1e-300  # keeps a logarithm of time finite at time 0
_FASTEST = 80.0  # a log rate that no unit of time can tell from infinity


def by_period(
    kind: type[Covariates],
    equations: Sequence[Equation],
    keys: Sequence[str],
    table: Table | None,
    timing: Timing,
    suffixes: Sequence[str],
) -> Covariates:
    """Covariates with each equation once for each period. No table means the fitted means."""
    periods = [
        kind(equations, keys, None if table is None else timing.later(table, _TINY, k))
        for k in range(len(suffixes))
    ]
    merged, designs = periods[0], {}
    for k, (own, suffix) in enumerate(zip(periods, suffixes, strict=True)):
        for equation in equations:
            design = own.designs[equation.name]
            if table is None and timing.cuts:
                design = _means_in_period(equation, k)
            designs[equation.name + suffix] = design
            merged.slots[equation.name + suffix] = own.slots[equation.name]
    merged.designs, merged.table = designs, table
    return merged


def _means_in_period(equation: Equation, period: int) -> np.ndarray:
    """A term that holds the period takes its mean within that period, or else 0."""
    means = dict(zip(equation.encoder.names, equation.encoder.means, strict=True))
    own = f"{PERIOD}[{period + 1}]"
    others = [
        mean for name, mean in means.items() if name.startswith(PERIOD + "[") and ":" not in name
    ]
    share = means.get(own, 1 - sum(others))
    values = [
        mean / share * (own in name.split(":")) if PERIOD + "[" in name else mean
        for name, mean in means.items()
    ]
    return np.array(values)[:, None]


@dataclass(frozen=True, eq=False)
class Course:
    """Rows whose covariates hold at the times `held_at`, and advance from there."""

    equations: Sequence[Equation]
    keys: Sequence[str]
    table: Table
    held_at: np.ndarray
    timing: Timing

    def rates(self, coefficients: np.ndarray, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """As (equations, n), for n rows at n times."""
        elapsed = times - self.held_at[rows]
        table = self.timing.later(
            self.table.take(rows),
            np.where(elapsed == 0, _TINY, elapsed),
            self.timing.period_of(times),
        )
        predictors = Covariates(self.equations, self.keys, self._bounded(table)).predictors(
            coefficients
        )
        return np.exp(np.minimum(list(predictors.values()), _FASTEST))

    def _bounded(self, table: Table) -> Table:
        """A B-spline has no value past its ends, so there the rates stay as at the nearer end."""
        held = {}
        for variable in (v for equation in self.equations for v in equation.encoder.variables):
            if variable.expression.function == "bs" and (name := variable.expression.column):
                bounds = variable.state["lower_bound"], variable.state["upper_bound"]
                held[name] = np.clip(columns.numbers(table, name), *bounds)
        return table.with_columns(held)


class AdvancingPredictors(dict[str, np.ndarray]):
    """The predictors as they stand, with what gives them at any other time."""

    course: Course
    coefficients: np.ndarray


class AdvancingCovariates(Covariates):
    course: Course

    def predictors(self, coefficients: np.ndarray) -> AdvancingPredictors:
        predictors = AdvancingPredictors(super().predictors(coefficients))
        predictors.course, predictors.coefficients = self.course, coefficients
        return predictors
