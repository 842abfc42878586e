"""The binomial and multinomial logit, for single outcomes or grouped counts.

Predictors are (P, n): the log odds of each of P outcomes against a reference outcome. NumPy's
vectorised `exp` makes this as fast as a compiled loop.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np


@dataclass(frozen=True, eq=False)
class LogitRows:
    """A `RowKernel`: `events` (P, n) of each outcome but the reference, out of `trials` (n).

    The log-likelihood is that of the single trials, so it has no binomial coefficient, and
    grouping rows does not change it.
    """

    events: np.ndarray
    trials: np.ndarray | float = 1.0

    @classmethod
    def of_outcomes(cls, outcomes: np.ndarray, n_predictors: int = 1) -> "LogitRows":
        """One trial a row. Outcome 0 is the reference, and outcome j belongs to predictor j - 1."""
        return cls(1.0 * (outcomes == np.arange(1, n_predictors + 1)[:, None]))

    @cached_property
    def _others(self) -> np.ndarray:
        return np.asarray(self.trials - _folded(np.add, self.events))

    def _for_all_trials(self, values: np.ndarray) -> np.ndarray:
        return values if np.isscalar(self.trials) and self.trials == 1 else values * self.trials

    def __call__(
        self, predictors: np.ndarray, order: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # Measured from the likeliest outcome, no exponential overflows and no large terms cancel.
        # Most steps work in place, as this is bound by memory traffic.
        base = np.minimum(-_folded(np.maximum, predictors), 0.0)  # the reference, so measured
        predictors += base
        loglik = _folded(np.add, self.events * predictors)
        loglik += self._others * base
        odds, total = np.exp(predictors, out=predictors), np.exp(base, out=base)
        total += _folded(np.add, odds)
        loglik -= self._for_all_trials(np.log(total))
        if order == 0:
            return loglik, np.empty(0), np.empty(0)
        chances = np.divide(odds, total, out=odds)
        expected = self._for_all_trials(chances)
        size = len(chances)
        curvatures = np.empty((size * (size + 1) // 2 * (order > 1), len(total)))
        for j in range(size * (order > 1)):
            row = curvatures[j * (j + 1) // 2 :][: j + 1]
            np.multiply(chances[: j + 1], expected[j], out=row)
            row[j] -= expected[j]
        return loglik, self.events - expected, curvatures


def _folded(operation: np.ufunc, rows: np.ndarray) -> np.ndarray:
    """`operation.reduce(rows)`, but a lone row is not copied."""
    return np.asarray(reduce(operation, rows))


def logit_chances(predictors: np.ndarray) -> np.ndarray:
    """The chance of each outcome as (P + 1, ...), the reference first."""
    top = predictors.max(axis=0, initial=0.0)
    odds = np.exp(np.concatenate([-top[None], predictors - top]))
    return np.asarray(odds / odds.sum(axis=0))
