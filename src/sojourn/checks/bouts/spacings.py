"""Statistics of exponentiality, with their exact null law given each stratum's total time.

Given their total, exponential lengths are equally likely to split it in any way, whatever their
rate. On a grid the same holds for whole numbers of steps. So the rates of individuals, the end
of a record and the resolution all drop out.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from sojourn.checks.bouts.series import Series
from sojourn.checks.bouts.strata import Strata
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.kernels.shuffles import split_totals


class Spacings:
    """A state's complete bouts, in strata that may each have a rate of their own."""

    def __init__(self, series: Series, pooled: bool = False) -> None:
        bouts = series.take((series.destination >= 0) & (series.age == 0))
        keys = np.zeros(len(bouts)) if pooled else bouts.stretch
        several = Strata(keys).peers > 1
        bouts, self.strata = bouts.take(several), Strata(keys[several])
        self.n = len(bouts)
        self.step = 1.0 if series.resolution else 0.0
        self.lengths = np.round(bouts.length / series.resolution) if self.step else bouts.length
        self.totals = self.strata.sums(self.lengths)
        self.means = self.strata.means(self.lengths)
        # A bout already under way when first seen may be shorter than any minimum.
        self.begun_unseen = np.flatnonzero((bouts.preceding < 0) & (not pooled))

    @property
    def testable(self) -> bool:
        """False if nothing can vary: each stratum has one bout, or only bouts of one step."""
        return bool((self.lengths > self.step).any())

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Lengths (count, n) under the null."""
        bounds = self.strata.bounds
        if self.step:
            parts = np.empty((count, self.n))
            split_totals(self.totals.astype(np.int64), bounds, int(rng.integers(2**63)), parts)
            return parts
        parts = rng.standard_exponential((count, self.n))
        factors = self.totals / np.add.reduceat(parts, bounds[:-1], axis=1)
        return np.asarray(parts * np.repeat(factors, self.strata.sizes, axis=1))

    def test(self, names: Sequence[str], plan: MonteCarlo) -> tuple[np.ndarray, np.ndarray]:
        """The named statistics, and their p-values."""

        def statistics(lengths: np.ndarray) -> np.ndarray:
            return np.column_stack([STATISTICS[name][0](self, lengths) for name in names])

        (observed,) = statistics(self.lengths[None])
        two_sided = [STATISTICS[name][1] for name in names]
        return observed, plan.pvalues(
            observed, lambda count: statistics(self.draw(count, plan.rng)), self.n, two_sided
        )

    @property
    def relative_spread(self) -> float:
        """The standard deviation within strata over that of exponential lengths."""
        sizes = self.strata.peers
        expected = ((sizes - 1) / (sizes + 1) * (1 - self.step / self.means)).sum()
        return float(np.sqrt(((self.lengths / self.means - 1) ** 2).sum() / expected))

    def kolmogorov_smirnov(self, lengths: np.ndarray) -> np.ndarray:
        """The largest distance from the fitted law, which on a grid is geometric."""
        ordered, below = np.sort(lengths, axis=1), np.arange(self.n) / self.n
        fitted = self._distribution(ordered)
        just_before = self._distribution(ordered - self.step) if self.step else fitted
        too_many = (below - fitted).max(axis=1) + 1 / self.n
        return np.asarray(np.maximum(too_many, (just_before - below).max(axis=1)))

    @cached_property
    def _distribution(self) -> Callable[[np.ndarray], np.ndarray]:
        """The fitted distribution function, averaged over the bouts' strata."""
        means = self.totals / self.strata.sizes
        rates = -np.log1p(-np.minimum(1 / means, 1 - 1e-12)) if self.step else 1 / means
        if len(rates) == 1:
            return lambda times: 1 - np.exp(-rates[0] * times)
        knots = np.append(0.0, np.geomspace(means.min() / 100, 15 * means.max(), 300))
        knots = np.unique(knots.round()) if self.step else knots
        values = 1 - np.exp(-knots[:, None] * rates) @ self.strata.sizes / self.n
        if self.step and knots[-1] < 1e6:  # looking up whole steps is faster
            by_step = np.interp(np.arange(knots[-1] + 1), knots, values)
            return lambda times: by_step.take(times.astype(np.intp), mode="clip")
        return lambda times: np.interp(times, knots, values)

    def moran(self, lengths: np.ndarray) -> np.ndarray:
        """With Bartlett's factor. Large values mean lengths that vary too much."""
        return np.asarray(
            -2 * np.log(lengths / self.means).sum(axis=1) / (7 / 6 + 1 / (6 * self.n))
        )

    def cox_oakes(self, lengths: np.ndarray) -> np.ndarray:
        """The score for a Weibull shape. Large values mean a rising hazard."""
        scaled = lengths / self.means
        score = self.n + np.einsum("ij,ij->i", 1 - scaled, np.log(scaled))
        return np.asarray(score * np.sqrt(6 / self.n) / np.pi)

    def minimum(self, lengths: np.ndarray) -> np.ndarray:
        """The F ratio for a minimum duration, which rises with the shortest bout."""
        lengths = lengths.copy()
        lengths[:, self.begun_unseen] = np.inf
        shortest, total = lengths.min(axis=1), self.totals.sum()
        excess = np.maximum(total - self.n * shortest, 1e-12 * total)
        return np.asarray(self.n * (self.n - 1) * shortest / excess)


# Each statistic, and whether both of its tails are evidence.
STATISTICS = {
    "ks": (Spacings.kolmogorov_smirnov, False),
    "moran": (Spacings.moran, True),
    "weibull": (Spacings.cox_oakes, True),
    "minimum": (Spacings.minimum, False),
}
