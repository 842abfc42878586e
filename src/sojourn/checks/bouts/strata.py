"""Groups within which values are compared, centred, ranked and shuffled."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.kernels.shuffles import shuffle_within


class Strata:
    """Rows that agree on every key, numbered in the order of the keys.

    Each row marked in `held` is a stratum of its own, so it never moves.
    """

    def __init__(self, *keys: np.ndarray, held: np.ndarray | None = None) -> None:
        if held is not None:
            keys = (*keys, np.where(held, np.arange(len(held)), -1))
        self.members = np.lexsort(keys[::-1])
        opens = np.arange(len(self.members)) == 0
        for key in keys:
            opens[1:] |= np.diff(key[self.members]) != 0
        self.bounds = np.append(np.flatnonzero(opens), len(opens))
        self.sizes = np.diff(self.bounds)
        self.codes = np.empty(len(opens), dtype=np.int64)
        self.codes[self.members] = np.cumsum(opens) - 1

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def freedom(self) -> int:
        """Rows less strata: how much is left to compare."""
        return len(self.codes) - len(self)

    @property
    def firsts(self) -> np.ndarray:
        """The first row of each stratum."""
        return self.members[self.bounds[:-1]]

    @cached_property
    def peers(self) -> np.ndarray:
        """The size of each row's stratum."""
        return self.sizes[self.codes]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Totals by stratum, along the first axis."""
        return np.add.reduceat(values[self.members], self.bounds[:-1], dtype=float)

    def means(self, values: np.ndarray) -> np.ndarray:
        """The mean of each row's stratum."""
        return np.asarray((self.sums(values).T / self.sizes).T[self.codes])

    def ranks(self, values: np.ndarray) -> np.ndarray:
        """Midranks within strata, less their mean."""
        ties = Strata(self.codes, values)
        middles = ties.bounds[:-1] + (ties.sizes - 1) / 2
        return np.asarray(middles[ties.codes] - self.bounds[self.codes] - (self.peers - 1) / 2)

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Centred ranks between -1/2 and 1/2, so that strata of any size can be added."""
        return np.asarray(self.ranks(values) / (self.peers + 1))

    def unshuffled(self) -> np.ndarray:
        """The observed order, in the shape that `shuffles` has."""
        return np.arange(len(self.codes))[None]

    def shuffles(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random orders (count, rows) that move rows only within their strata."""
        orders = np.empty((count, len(self.codes)), dtype=np.int64)
        shuffle_within(self.members, self.bounds, int(rng.integers(2**63)), orders)
        return orders


def count_each(cells: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """`bincount` of each row of (draws, rows), as (draws, size)."""
    apart = cells + size * np.arange(len(cells))[:, None]
    repeated = None if weights is None else np.tile(weights, len(cells))
    return np.bincount(apart.ravel(), repeated, size * len(cells)).reshape(-1, size)


def permuted(
    plan: MonteCarlo, strata: Strata, statistic: Callable[[np.ndarray], np.ndarray]
) -> tuple[float, float]:
    """The observed value and upper tail of `statistic`, which maps orders to values."""
    observed = statistic(strata.unshuffled())
    pvalues = plan.pvalues(
        observed,
        lambda count: statistic(strata.shuffles(count, plan.rng))[:, None],
        len(strata.codes),
    )
    return float(observed[0]), float(pvalues[0])
