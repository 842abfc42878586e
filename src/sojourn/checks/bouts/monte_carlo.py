"""Exact p-values from draws under the null, stopping early once a p-value is plainly large."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.checks.bouts.strata import Strata
from sojourn.errors import ModelError

_BATCH = 50_000  # values drawn at a time, so that they stay in the cache
_MOST_DRAWS = 10_000_000


@dataclass(frozen=True)
class MonteCarlo:
    """Draw at most `draws` times, and stop when `enough` draws are as extreme as the data.

    Besag and Clifford's rule: the p-value is exact at every level, with a relative error of about
    `enough ** -0.5`.
    """

    draws: int
    enough: int
    rng: np.random.Generator

    @classmethod
    def for_size(cls, n: int, replicates: int | None, seed: Any) -> "MonteCarlo":
        """The plan for one test on `n` values: all of `replicates` if given, else 999 to 9,999."""
        rng = np.random.default_rng(seed)
        if replicates is None:
            affordable = int(np.clip(30_000_000 // max(n, 1), 999, 9_999))
            return cls(affordable, max(1_000_000 // max(n, 1), 100), rng)
        if not isinstance(replicates, numbers.Integral) or not 1 <= replicates <= _MOST_DRAWS:
            raise ModelError(
                f"replicates is a whole number from 1 to {_MOST_DRAWS:,}, not {replicates!r}."
            )
        return cls(int(replicates), int(replicates) + 1, rng)

    def pvalues(
        self,
        observed: np.ndarray,
        simulate: Callable[[int], np.ndarray],
        n: int,
        two_sided: Sequence[bool] | bool = False,
    ) -> np.ndarray:
        """A p-value for each of several statistics that share their draws.

        `simulate(count)` returns (count, statistics) and handles `n` values a draw. A two-sided
        p-value doubles the smaller tail.
        """
        slack = 1e-9 * (1 + np.abs(observed))  # equal values can differ by rounding
        upper_only = ~np.broadcast_to(two_sided, observed.shape)
        beyond = np.zeros((2, len(observed)), dtype=np.int64)
        tail = np.full(len(observed), np.nan)
        done = 0
        while done < self.draws and np.isnan(tail).any():
            count = min(self.draws - done, max(_BATCH // n, 4), max(done, 3 * self.enough))
            values = simulate(count)
            tails = [values >= observed - slack, (values <= observed + slack) | upper_only]
            running = beyond[:, None] + np.cumsum(tails, axis=1)
            reached = running.min(axis=0) >= self.enough
            stops = np.isnan(tail) & reached[-1]
            tail[stops] = self.enough / (done + 1 + reached.argmax(axis=0)[stops])
            beyond, done = running[:, -1], done + count
        tail = np.where(np.isnan(tail), (1 + beyond.min(axis=0)) / (1 + done), tail)
        return np.asarray(np.minimum(np.where(upper_only, tail, 2 * tail), 1.0))

    def permute(
        self, strata: Strata, statistic: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[float, float]:
        """The observed value and upper tail of `statistic`, which maps orders to values."""
        observed = statistic(strata.unshuffled())
        pvalues = self.pvalues(
            observed,
            lambda count: statistic(strata.shuffles(count, self.rng))[:, None],
            len(strata.codes),
        )
        return float(observed[0]), float(pvalues[0])

    def describe(self, what: str) -> str:
        return f"{what}, up to {self.draws:,} draws"


def holm(pvalues: Any) -> np.ndarray:
    """Holm's adjustment for the number of tests. NaN is not a test, and stays NaN.

    >>> holm([0.01, 0.04, 0.03]).round(2).tolist()
    [0.03, 0.06, 0.06]
    """
    raw = np.asarray(pvalues, dtype=float)
    order = np.argsort(raw)[: np.count_nonzero(~np.isnan(raw))]
    adjusted = np.full(len(raw), np.nan)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)
