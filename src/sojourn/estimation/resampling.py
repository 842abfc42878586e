"""Seeded replicates: draws of the coefficients, the bootstrap, and folds for cross-validation."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from sojourn.errors import DataError, ModelError
from sojourn.estimation.estimate import FREE, Estimate
from sojourn.estimation.intervals import Probes, interval_from_replicates
from sojourn.estimation.replicating import map_replicates as map_replicates
from sojourn.estimation.replicating import reweighted_maximum
from sojourn.estimation.solution import Solution
from sojourn.notes import option, warn

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_REPLICATES = 1_000_000
_FEW_GROUPS = 20


def map_refits(
    function: Callable[[Solution, "Groups", Item], Result],
    solution: Solution,
    groups: "Groups",
    items: Sequence[Item],
    label: str,
) -> list[Result]:
    """`map_replicates` for refits. Partitions stay where they are, and all serve each refit."""
    travels = solution.objective.likelihood.is_local
    return map_replicates(partial(function, solution, groups), items, label, travels=travels)


def seeds(count: Any, seed: Any) -> list[int]:
    """A seed for each replicate, so that results do not depend on where each one runs."""
    return list(np.random.default_rng(seed).integers(2**63, size=as_count(count)).tolist())


def as_count(count: Any) -> int:
    if not isinstance(count, numbers.Integral) or not 2 <= int(count) <= MOST_REPLICATES:
        raise ModelError(
            f"replicates should be a whole number from 2 to {MOST_REPLICATES:,}, not {count!r}."
        )
    return int(count)


def without_failures(results: Sequence[Result | None]) -> list[Result]:
    """The replicates that succeeded, with a warning that counts the others."""
    kept = [result for result in results if result is not None]
    message = f"{len(results) - len(kept):,} of {len(results):,} refits failed"
    if 2 * len(kept) <= len(results):
        raise ModelError(f"{message}. The model asks too much of these data; simplify it.")
    if len(kept) < len(results):
        warn(f"{message}, and are left out.")
    return kept


@dataclass(frozen=True, eq=False, repr=False)
class Replicates:
    """Resampled parameters of one fit. Pass them to any prediction as `interval=`."""

    estimate: Estimate
    coefficients: np.ndarray  # (replicates, keys)
    method: str
    failed: int = 0
    seeds: tuple[int, ...] = ()  # of a bootstrap's replicates, for `Groups.resampled`

    def __len__(self) -> int:
        return len(self.coefficients)

    def __repr__(self) -> str:
        return f"<Replicates: {len(self):,} by {self.method}, {self.failed:,} failed>"

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.estimate.keys, name="parameter")

    @property
    def params(self) -> pd.DataFrame:
        """A row for each replicate."""
        return pd.DataFrame(self.estimate.reported(self.coefficients.T).T, columns=self._index)

    @property
    def se(self) -> pd.Series:
        """Standard deviations. Replicates that reach a boundary inflate them; prefer `confint`."""
        return self.params.std().where(np.array(self.estimate.status) == FREE).rename("se")

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Percentile intervals. A parameter on a boundary gets its one-sided profile limit."""
        estimate = self.estimate
        probed = Probes.of(estimate)
        probed = probed._replace(unbounded=probed.unbounded[:0])  # as `estimate.limits` tell
        interval = interval_from_replicates(estimate, probed, self.coefficients, "identity", level)
        limits = np.array([interval.lower, interval.upper])
        for side, other in ((0, 1), (1, 0)):
            runs = np.isinf(limits[other]) & ~np.isnan(estimate.limits)
            limits[side, runs] = estimate.limits[runs]
        lower, upper = map(estimate.reported, limits)
        return pd.DataFrame({"lower": lower, "upper": upper}, self._index)


def draws(estimate: Estimate, count: int, seed: Any) -> Replicates:
    """Coefficients from their normal approximation, in mirrored pairs to cut the noise."""
    shape = (-(-as_count(count) // 2), estimate.root.shape[1])
    moves = np.random.default_rng(seed).standard_normal(shape) @ estimate.root.T
    return Replicates(estimate, estimate.coefficients + np.vstack([moves, -moves])[:count], "draws")


@dataclass(frozen=True, eq=False)
class Groups:
    """The independent parts of the data: clusters, or else subjects.

    A subject with a frequency weight is one group with that many `copies`.
    """

    of_unit: np.ndarray
    copies: np.ndarray  # of each group
    unit_weights: np.ndarray  # in one copy; 0 for a unit that is not in the likelihood

    @classmethod
    def of(cls, solution: Solution) -> "Groups":
        weighting, likelihood = solution.weighting, solution.objective.likelihood
        if weighting.design is not None or weighting.crossed is not None:
            raise ModelError(
                "Resampling would treat the clusters as one simple random sample, which a survey "
                f"design or two-way clusters are not. Use the default intervals, or "
                f"{option('interval', 'draws')}."
            )
        size = likelihood.n_units
        weights = 1.0 * likelihood.is_present(size)
        if weighting.weights is not None:
            weights *= weighting.weights[:size]
        codes, present = np.arange(size), weights > 0
        if weighting.clusters is not None:
            codes = weighting.clusters[:size]
        of_unit = np.zeros(size, dtype=np.intp)
        of_unit[present] = np.unique(codes[present], return_inverse=True)[1]
        copies = np.ones(of_unit.max() + 1, dtype=np.int64)
        if not weighting.sampling and (weighting.clusters is None or weighting.by_subject):
            copies[of_unit[present]], weights = weights[present], 1.0 * present
        if copies.sum() < 2:
            raise DataError("Resampling needs two or more subjects or clusters; the data have one.")
        return cls(of_unit, copies, weights)

    def weights(self, counts: np.ndarray) -> np.ndarray:
        """The units' weights in data that hold each group `counts` times."""
        return np.asarray(self.unit_weights * counts[self.of_unit])

    def resampled(self, seed: int) -> np.ndarray:
        """The units' weights in one bootstrap sample."""
        total = self.copies.sum()
        return self.weights(np.random.default_rng(seed).multinomial(total, self.copies / total))

    def folds(self, count: int, seed: Any) -> np.ndarray:
        """How many copies of each group (column) each fold (row) holds."""
        rng, size = np.random.default_rng(seed), len(self.copies)
        order = rng.permutation(size)
        # Copies are dealt round the folds like cards, one group after another.
        ends = np.empty(size, dtype=np.int64)
        ends[order] = np.cumsum(self.copies[order])
        fold = np.arange(count)[:, None]
        dealt = (ends - 1 - fold) // count - (ends - self.copies - 1 - fold) // count
        several = self.copies > 1  # whose even split would make every fold a copy of the data
        dealt[:, several] = rng.multinomial(self.copies[several], np.full(count, 1 / count)).T
        return np.asarray(dealt)


def bootstrap(estimate: Estimate, solution: Solution, count: int, seed: Any) -> Replicates:
    """Refit to subjects, or clusters if the fit has them, drawn with replacement."""
    groups = Groups.of(solution)
    if (total := groups.copies.sum()) < _FEW_GROUPS:
        message = f"With only {total} subjects or clusters, a bootstrap understates uncertainty."
        warn(message)
    each = seeds(count, seed)
    results = map_refits(_resampled, solution, groups, each, "bootstrap")
    used = tuple(own for own, result in zip(each, results, strict=True) if result is not None)
    kept = without_failures(results)
    return Replicates(estimate, np.array(kept), "bootstrap", count - len(kept), used)


def _resampled(solution: Solution, groups: Groups, seed: int) -> np.ndarray | None:
    best = reweighted_maximum(solution, groups.resampled(seed))
    objective, u = solution.objective, best.u
    if best.converged and (labels := objective.likelihood.labels) is not None:
        reached, weights = objective.coordinates.working(u), np.concatenate(objective.weights)
        matched = labels.matched(reached, solution.working, weights)
        other = objective.coordinates.nearest(matched)
        if np.allclose(objective.coordinates.working(other), matched):  # constraints allow it
            u = other
    return objective.coordinates.coefficients(u) if best.converged else None
