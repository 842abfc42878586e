"""The binomial and multinomial logit, for single outcomes or grouped counts.

Predictors are (P, n): the log odds of each of P outcomes against a reference outcome.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel

_EXP = np.array([1 / math.factorial(k) for k in range(13, -1, -1)])
_ATANH = 2 / np.arange(33, 0, -2)
_LOG_2 = (0.6931471803691238, 1.9082149292705877e-10)  # in two parts, the first with few bits
_WHOLE = 2.0**52 + 1023  # adding it rounds to a whole number, and leaves an exponent's bits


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
            slopes, loglik, curvatures = predictors.copy(), *np.empty((2, predictors.shape[1]))
            _binomial(slopes[0], self.events[0], self._others, loglik, curvatures)
            return loglik, slopes, curvatures[None]
        # Measured from the likeliest outcome, no exponential overflows and no large terms cancel.
        # Most steps work in place, as this is bound by memory traffic.
        base = -predictors.max(axis=0, initial=0.0)  # the reference, so measured
        predictors += base
        loglik = (self.events * predictors).sum(axis=0)
        loglik += self._others * base
        odds, total = np.exp(predictors, out=predictors), np.exp(base, out=base)
        total += odds.sum(axis=0)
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


@kernel
def _binomial(x: Any, events: Any, others: Any, loglik: Any, curvatures: Any) -> None:
    """Replace the log odds `x` by the slopes, and fill the last two.

    `exp(-|x|)` and its `log1p` are series, exact to rounding: unlike calls, those vectorise.
    """
    for n in range(len(x)):
        own, yes, no = x[n], events[n], others[n]
        low = -abs(own) if abs(own) < 708.0 else -708.0
        rounded = low * (1 / math.log(2)) + _WHOLE
        power = rounded - _WHOLE
        rest, odds = low - power * _LOG_2[0] - power * _LOG_2[1], 0.0
        for k in range(len(_EXP)):
            odds = odds * rest + _EXP[k]
        odds *= np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
        odds = odds if abs(own) < 708.0 else 0.0
        half, series = odds / (2 + odds), 0.0
        for k in range(len(_ATANH)):
            series = series * (half * half) + _ATANH[k]
        likely = 1 / (1 + odds)
        unlikely, against = odds * likely, no if own > 0 else yes
        loglik[n] = -against * abs(own) - (yes + no) * half * series
        x[n] = yes * unlikely - no * likely if own > 0 else yes * likely - no * unlikely
        curvatures[n] = -(yes + no) * likely * unlikely


def logit_chances(predictors: np.ndarray) -> np.ndarray:
    """The chance of each outcome as (P + 1, ...), the reference first."""
    top = predictors.max(axis=0, initial=0.0)
    odds = np.exp(np.concatenate([-top[None], predictors - top]))
    return np.asarray(odds / odds.sum(axis=0))
