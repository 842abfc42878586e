"""The baseline hazards of a Cox fit, as it keeps them, and their uncertainty."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from sojourn.estimation.estimate import Estimate
from sojourn.estimation.resampling import Groups, Replicates
from sojourn.estimation.weights import Replication, Strata, Weighting
from sojourn.models.bouts.stacks import AtRisk, Stack, StackedLikelihood
from sojourn.results.source import Source

_CELLS = 1 << 22  # influences that are held at once


@dataclass(frozen=True, eq=False)
class Baseline:
    """One entry for each event time, in order of stratum and time, for covariates of 0."""

    transitions: tuple[str, ...]
    times: np.ndarray
    stratum: np.ndarray
    log_steps: np.ndarray
    spreads: np.ndarray  # the variance of each step, over its square
    slots: np.ndarray  # the coefficients that it depends on
    means: np.ndarray  # (slots, blocks): minus the log steps' derivatives in those
    block: np.ndarray

    def between(self, stratum: int, begin: float, end: float) -> slice:
        """The event times in (begin, end]."""
        low, high = np.searchsorted(self.stratum, [stratum, stratum + 1])
        return slice(*(low + np.searchsorted(self.times[low:high], [begin, end], side="right")))


@dataclass(frozen=True, eq=False)
class Baselines:
    each: tuple[Baseline, ...]
    watched: np.ndarray  # rows of (stratum, state, from, to): when someone is at risk
    ends: np.ndarray  # by stratum: the longest follow-up

    @classmethod
    def of(cls, source: Source, estimate: Estimate, is_forward: bool) -> "Baselines":
        likelihood = cast(StackedLikelihood, source.prepared.likelihood)
        working, risk = source.solution.working, likelihood.risk
        each = tuple(_baseline(stack, working, estimate) for stack in likelihood.stacks)
        bouts = risk.bouts
        stratum = np.zeros(len(bouts), dtype=int) if risk.stratum is None else risk.stratum
        reached, ends = risk.end, np.full(stratum.max() + 1, -np.inf)
        if not is_forward:
            opens = np.searchsorted(bouts.record, bouts.record)
            reached = np.maximum(bouts.stop - (bouts.start - bouts.age)[opens], risk.end)
        np.maximum.at(ends, stratum, reached)
        return cls(each, _watched(risk, stratum), ends)


def _centres(stack: Stack) -> np.ndarray:
    """What whitening took from each key's column, as (keys, times or 1)."""
    if not stack.part.n_timed:
        return stack.centre[:, None]
    is_timed = np.array([key.endswith(":log(time)") for key in stack.keys])[:, None]
    return np.asarray(stack.centre[:, None] * np.where(is_timed, np.log(stack.part.sets.ages), 1.0))


def _baseline(stack: Stack, working: np.ndarray, estimate: Estimate) -> Baseline:
    place = {key: slot for slot, key in enumerate(estimate.keys)}
    slots, sets = np.array([place[key] for key in stack.keys], dtype=np.intp), stack.part.sets
    found, centres = stack.part.increments(working), _centres(stack)
    steps = np.maximum(found.steps, 1e-150)  # an event of weight 0 has none
    return Baseline(
        stack.transitions,
        sets.ages,
        sets.stratum,
        np.log(steps) - found.shift - estimate.coefficients[slots] @ centres,
        found.variances / steps**2,
        slots,
        stack.loadings.T @ (found.falls / np.bincount(found.block, steps)) + centres,
        found.block,
    )


def _watched(risk: AtRisk, stratum: np.ndarray) -> np.ndarray:
    key, found = stratum * len(risk.bouts.states) + risk.bouts.codes, []
    order = np.argsort(key, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
        entry, end = np.sort(risk.entry[rows]), np.sort(risk.end[rows])
        opens = np.append(True, entry[1:] > end[:-1])
        names = np.tile(divmod(key[rows[0]], len(risk.bouts.states)), (opens.sum(), 1))
        found.append(np.column_stack([names, entry[opens], end[np.roll(opens, -1)]]))
    return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class Clustered:
    """The errors of the baselines and coefficients together, from each unit's influence."""

    source: Source

    @property
    def _stacks(self) -> Sequence[Stack]:
        return cast(StackedLikelihood, self.source.prepared.likelihood).stacks

    @property
    def _units(self) -> np.ndarray:
        return self.source.prepared.units

    @cached_property
    def _influences(self) -> list:  # type: ignore[type-arg]
        return [stack.part.influence(self.source.solution.working) for stack in self._stacks]

    @cached_property
    def root(self) -> np.ndarray:
        """Of the inverse information. The units' `_scores` are along its columns."""
        solution = self.source.solution
        return np.asarray(solution.objective.coordinates.basis @ solution.spectrum.root)

    @cached_property
    def _scores(self) -> np.ndarray:
        solution, units = self.source.solution, np.arange(self._units.max() + 1)
        scores = solution.objective.likelihood.grouped_scores(solution.working, units)[1]
        return np.asarray(
            scores @ solution.objective.coordinates.directions @ solution.spectrum.root
        )

    @cached_property
    def _ways(self) -> list[tuple[float, csr_array]]:
        """Matrices from units to independent totals, and how each counts in the variance."""
        weighting, count = self.source.solution.weighting, len(self._scores)
        if isinstance(design := weighting.design, Replication):
            changes = (design.weights - weighting.given)[:, :count] * weighting.scale
            return [(1.0, csr_array(np.sqrt(design.factors)[:, None] * changes))]

        def totals(way: Weighting, groups: np.ndarray) -> csr_array:
            weights = np.ones(count) if way.weights is None else way.weights[:count]
            weights = np.sqrt(weights) if way.are_copied else weights
            return csr_array((weights, (groups, np.arange(count))))

        own = np.arange(count) if weighting.clusters is None else weighting.clusters[:count]
        ways = [(1.0, totals(weighting, own))]
        if (other := weighting.crossed) is not None and other.clusters is not None:
            second = other.clusters[:count]
            cells = np.unique(own * (second.max() + 1) + second, return_inverse=True)[1]
            ways += [(1.0, totals(other, second)), (-1.0, totals(weighting, cells))]
        return ways

    def _centred(self, totals: np.ndarray) -> np.ndarray:
        design = self.source.solution.weighting.design
        return design.deviations(totals) if isinstance(design, Strata) else totals

    def added(
        self,
        by_time: Sequence[csr_array],
        along: np.ndarray,
        slopes: np.ndarray,
        sampled: np.ndarray,
    ) -> np.ndarray:
        """The variance that the baselines add to that of the coefficients.

        Results have slopes (r, n) `along` the root, and `by_time[b] @ slopes` in baseline b's log
        steps. A survey's PSUs or replicates may also move them directly, by `sampled`.
        """
        count, variance = len(self._scores), np.zeros(slopes.shape[1])

        def influences(columns: np.ndarray) -> np.ndarray:
            each = np.zeros((count, columns.shape[1]))
            for stack, own, spread in zip(self._stacks, self._influences, by_time, strict=True):
                units = self._units[stack.rows]
                for k in np.flatnonzero(columns[np.unique(spread.indices)].any(axis=0)):
                    each[:, k] += np.bincount(units, own.on_rows(spread @ columns[:, k]), count)
            return each

        is_kept = len(slopes) < slopes.shape[1] and count * len(slopes) <= 4 * _CELLS
        kept, size = influences(np.eye(len(slopes))) if is_kept else None, max(_CELLS // count, 1)
        for run in (slice(at, at + size) for at in range(0, slopes.shape[1], size)):
            plain = self._scores @ along[:, run]
            whole = plain + (influences(slopes[:, run]) if kept is None else kept @ slopes[:, run])
            for sign, way in self._ways:
                with_them, without = (self._centred(way @ values) for values in (whole, plain))
                with_them = with_them + (sampled[:, run] if len(sampled) else 0.0)
                variance[run] += sign * (with_them**2 - without**2).sum(axis=0)
        return variance

    def drawn(
        self, estimate: Estimate, baselines: Baselines, draws: np.ndarray
    ) -> Iterator[list[np.ndarray]]:
        """Factors for each step, by perturbing the clusters so as to give those coefficients."""
        way = self._ways[0][1]
        axes, sizes = np.linalg.qr(self._centred(way @ self._scores))
        to_axes = np.linalg.pinv(self.root @ sizes.T, 1e-13)
        for coefficients in draws:
            noise = generator(coefficients).standard_normal(len(axes))
            noise += axes @ (to_axes @ (coefficients - estimate.coefficients) - noise @ axes)
            changes = (self._centred(noise[:, None])[: way.shape[0], 0] @ way)[self._units]
            factors = []
            for stack, own, baseline in zip(
                self._stacks, self._influences, baselines.each, strict=True
            ):
                steps = np.exp(baseline.log_steps - baseline.log_steps.max()) + 1e-300
                # A cumulative hazard cannot fall, so a negative step waits for later ones.
                total = np.cumsum(np.append(0.0, steps * (1 + own.on_steps(changes[stack.rows]))))
                factors.append(np.diff(np.maximum.accumulate(total)) / steps)
            yield factors


def generator(coefficients: np.ndarray, stream: int = 0) -> np.random.Generator:
    """A replicate has the same baselines in every question, so that its answers are paired."""
    return np.random.default_rng([zlib.crc32(coefficients.tobytes()), stream])


def drawn(baselines: Baselines, draws: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each draw, a factor for each step with a mean of 1 and that step's own variance."""
    shapes = [1 / np.maximum(baseline.spreads, 1e-12) for baseline in baselines.each]
    for rng in map(generator, draws):
        yield [rng.standard_gamma(shape) / shape for shape in shapes]


def resampled(
    source: Source, estimate: Estimate, baselines: Baselines, replicates: Replicates
) -> Iterator[list[np.ndarray]]:
    """For each bootstrap sample, its own steps over those that its coefficients would give."""
    likelihood, groups = (
        cast(StackedLikelihood, source.prepared.likelihood),
        Groups.of(source.solution),
    )
    for seed, coefficients in zip(replicates.seeds, replicates.coefficients, strict=True):
        units, working = source.prepared.units, likelihood.layout.to_working @ coefficients
        weights = np.pad(groups.resampled(seed), (0, units.max() + 1))[units]
        factors = []
        for stack, own in zip(likelihood.stacks, baselines.each, strict=True):
            with np.errstate(all="ignore"):
                logs = stack.part.log_steps(working, weights[stack.rows])
            logs -= coefficients[own.slots] @ _centres(stack) + own.log_steps
            moved = (coefficients - estimate.coefficients)[own.slots] @ own.means
            factors.append(np.exp(logs + moved[own.block]))
        yield factors
