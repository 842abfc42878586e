"""The binomial and multinomial logit, for single outcomes or grouped counts.

Predictors are (P, n): the log odds of each of P outcomes against a reference outcome.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel

_ATANH = 2 / np.arange(33, 0, -2)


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
        return np.asarray(self.trials - self.events.sum(axis=0))

    def _for_all_trials(self, values: np.ndarray) -> np.ndarray:
        return values if np.isscalar(self.trials) and self.trials == 1 else values * self.trials

    def __call__(
        self, predictors: np.ndarray, order: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if len(predictors) == 1:
            loglik, slopes = np.abs(predictors[0]), np.empty(predictors.shape)
            odds = np.exp(-loglik)
            _binomial(predictors[0], self.events[0], self._others, loglik, slopes[0], odds)
            return loglik, slopes, odds[None]
        # Measured from the likeliest outcome, no exponential overflows and no large terms cancel.
        # Most steps work in place, as this is bound by memory traffic.
        base = -predictors.max(axis=0, initial=0.0)  # the reference, so measured
        predictors += base
        loglik = np.einsum("jn,jn->n", self.events, predictors)
        loglik += self._others * base
        odds, total = np.exp(predictors), np.exp(base)
        total += odds.sum(axis=0)
        loglik -= self._for_all_trials(np.log(total))
        if order == 0:
            return loglik, np.empty(0), np.empty(0)
        probabilities = np.divide(odds, total, out=odds)
        expected = self._for_all_trials(probabilities)
        size = len(probabilities)
        curvatures = np.empty((size * (size + 1) // 2 * (order > 1), len(total)))
        for j in range(size * (order > 1)):
            row = curvatures[j * (j + 1) // 2 :][: j + 1]
            np.multiply(probabilities[: j + 1], expected[j], out=row)
            row[j] -= expected[j]
        return loglik, np.subtract(self.events, expected, out=expected), curvatures


@kernel
def _binomial(x: Any, events: Any, others: Any, loglik: Any, slopes: Any, work: Any) -> None:
    """For log odds `x`. `work` holds `exp(-|x|)`, and is left holding the curvatures.

    `log1p` is a series, exact to rounding: unlike a call, that vectorises.
    """
    for n in range(len(x)):
        own, yes, no, odds = x[n], events[n], others[n], work[n]
        half, series = odds / (2 + odds), 0.0
        for k in range(len(_ATANH)):
            series = series * (half * half) + _ATANH[k]
        likely = 1 / (1 + odds)
        unlikely, against = odds * likely, no if own > 0 else yes
        loglik[n] = -against * abs(own) - (yes + no) * half * series
        slopes[n] = yes * unlikely - no * likely if own > 0 else yes * likely - no * unlikely
        work[n] = -(yes + no) * likely * unlikely


def logit_probabilities(predictors: np.ndarray) -> np.ndarray:
    """The probability of each outcome as (P + 1, ...), the reference first."""
    top = predictors.max(axis=0, initial=0.0)
    odds = np.exp(np.concatenate([-top[None], predictors - top]))
    return np.asarray(odds / odds.sum(axis=0))
