"""Exact p-values from draws under the null, stopping early once a p-value is plainly large."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sojourn.arguments import Seed
from sojourn.errors import ModelError
from sojourn.estimation.resampling import map_replicates, seeds, without_failures

_BATCH = 50_000  # values drawn at a time, so that they stay in the cache
_MOST_DRAWS = 10_000_000
_ROUNDING = 1e-9  # equal values can differ by this share
_REFITS = 32  # at a time, between looks at the p-value
_LEVEL, _DOUBT = 0.05, 0.005  # a verdict at this level is settled when that unlikely to be wrong
_FAR_OUT = 1e-7  # an extrapolated tail that needs no more draws


class Refits(NamedTuple):
    pvalue: float
    values: np.ndarray  # of the statistic under the null
    failed: int
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class MonteCarlo:
    """Draw at most `draws` times, and stop when `enough` draws are as extreme as the data.

    Besag and Clifford's rule: the p-value is exact at every level, with a relative error of about
    `enough ** -0.5`.
    """

    draws: int
    enough: int
    rng: np.random.Generator
    settles: bool = False  # whether refits stop as soon as the verdict at 5% is plain

    @classmethod
    def for_refits(cls, replicates: int | None, seed: Seed, most: int = 999) -> "MonteCarlo":
        """All of `replicates` if given, else as many as the verdict needs, up to `most`."""
        plan = cls.for_size(1, most if replicates is None else replicates, seed)
        return replace(plan, settles=replicates is None)

    @classmethod
    def for_size(cls, n: int, replicates: int | None, seed: Seed) -> "MonteCarlo":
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
        slack = _ROUNDING * (1 + np.abs(observed))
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

    def by_refits(
        self, observed: float, replicate: Callable[[int], float | None], label: str
    ) -> "Refits":
        """For a statistic that needs a fit to each simulated data set, on threads or a cluster.

        `replicate` takes a seed, and gives None if its fit fails. Those are counted and left out.
        """
        found: list[float | None] = []
        least = observed - 1e-6 * (1 + abs(observed))  # a fit stops short of its maximum
        each = seeds(max(self.draws, 2), self.rng)[: self.draws]
        size, is_settled = _REFITS if self.settles else max(_REFITS, self.enough), not self.settles
        for begin in range(0, self.draws, size):
            found += map_replicates(replicate, each[begin : begin + size], label, simulates=True)
            beyond = np.cumsum([value is not None and value >= least for value in found])
            if beyond[-1] >= self.enough:
                found = found[: int(np.searchsorted(beyond, self.enough)) + 1]
                break
            if self.settles and (is_settled := _is_plain(least, found)):
                break
        values = np.array(without_failures(found))
        count, extra = int((values >= least).sum()), int(beyond[-1] < self.enough)
        pvalue, notes = (count + extra) / (len(values) + extra), []
        if self.settles and (tail := extrapolated(pvalue, observed, values)[0]) < pvalue:
            pvalue = tail
            notes.append(
                f"The data lie beyond all {len(values)} replicates; the p-value is extrapolated."
            )
        if not is_settled:
            notes.append(f"After {len(values)} replicates, the p-value is too near 0.05 to call.")
        return Refits(pvalue, values, len(found) - len(values), tuple(notes))

    def chi_square_like(
        self, observed: float, simulate: Callable[[int], np.ndarray], n: int
    ) -> tuple[float, str]:
        """`pvalues` for one statistic, and the method in words. See `extrapolated`."""
        batches: list[np.ndarray] = []

        def kept(count: int) -> np.ndarray:
            batches.append(simulate(count))
            return batches[-1][:, None]

        pvalue = float(self.pvalues(np.array([observed]), kept, n)[0])
        return extrapolated(pvalue, observed, np.concatenate(batches))

    def describe(self, what: str) -> str:
        return f"{what}, up to {self.draws:,} draws"


def _is_plain(observed: float, found: Sequence[float | None]) -> bool:
    """Whether more replicates could hardly take the p-value across the level."""
    from scipy.special import bdtr, bdtrc

    values = np.array([value for value in found if value is not None])
    count, beyond = len(values), int((values >= observed).sum())
    if count < _REFITS / 2:
        return False
    if not beyond and extrapolated(1 / (1 + count), observed, values)[0] < _FAR_OUT:
        return True
    return bool(min(bdtr(beyond, count, _LEVEL), bdtrc(beyond - 1, count, _LEVEL)) < _DOUBT)


def extrapolated(pvalue: float, observed: float, values: np.ndarray) -> tuple[float, str]:
    """Beyond all the `values` of a chi-square-like statistic, the p-value is the tail of a scaled
    chi-square with their mean and variance. Also says which it is.
    """
    from scipy.special import chdtrc

    method = f"simulated, {len(values):,} replicates"
    if pvalue > 1 / (1 + len(values)) or not values.var() > 0:
        return pvalue, method
    scale = values.var() / (2 * values.mean())
    tail = float(chdtrc(values.mean() / scale, observed / scale))
    return min(pvalue, tail), method + ", tail extrapolated"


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
