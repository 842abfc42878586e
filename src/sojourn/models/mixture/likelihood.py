"""`L = sum_c w_c(z) pi_c(first state) L_c`, for the likelihoods L_c of any model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from sojourn.estimation.em import summits
from sojourn.estimation.likelihood import Explored, Likelihood
from sojourn.estimation.newton import newton
from sojourn.estimation.objective import Objective
from sojourn.kernels.logit import logit_probabilities
from sojourn.likelihoods.mixed import InClasses, posterior
from sojourn.models.mixture.tallies import TallyLandscape

_MOST_EXPLORED = 5000  # distinct records
_MOST_SUMMITS, _BEHIND = 3, 20.0  # of EM's optima, those that the whole model climbs from
_SPLITS, _SPLIT_ITERATIONS = 8, 3
_MOST_CLIMBS = 6


def members_of(inner: Likelihood, subjects: np.ndarray) -> csr_array:
    """How often each of the sorted `subjects` has each record."""
    records = np.arange(len(inner.units)) if inner.records is None else inner.records
    cells = np.searchsorted(subjects, inner.units), records
    return csr_array((np.ones(len(records)), cells), (len(subjects), inner.bounds[-1]))


@dataclass(frozen=True, eq=False)
class Classes:
    """The terms of a `MixedPart`.

    Each class has its model's working coefficients and then its initial log odds. Those of
    membership follow, for each class but the first.
    """

    inners: Sequence[Likelihood]
    members: Sequence[csr_array]  # (records of the mixture, records of each inner likelihood)
    first: np.ndarray  # (records, starting states): 1 at the first state, if it is explained
    design: np.ndarray  # (columns, records) of membership

    @cached_property
    def spans(self) -> list[tuple[slice, slice]]:
        spans, at = [], 0
        for inner in self.inners:
            middle = at + inner.layout.size
            spans.append((slice(at, middle), slice(middle, at := middle + self.first.shape[1] - 1)))
        return spans

    @property
    def membership(self) -> slice:
        return slice(self.spans[-1][1].stop, None)

    def prior(self, working: np.ndarray) -> np.ndarray:
        """As (classes, records)."""
        coefficients = working[self.membership].reshape(-1, len(self.design))
        return logit_probabilities(coefficients @ self.design)

    def weights_in(self, number: int, weights: np.ndarray) -> list[np.ndarray]:
        return np.split(weights @ self.members[number], self.inners[number].bounds[1:-1])

    def __call__(self, working: np.ndarray, order: int) -> InClasses:
        prior = self.prior(working)
        logs, scores = np.log(prior.T + 1e-300), []
        for number, (inner, (own, odds)) in enumerate(zip(self.inners, self.spans, strict=True)):
            logliks, slopes = zip(*(part.scores(working[own]) for part in inner.parts), strict=True)
            logs[:, number] += self.members[number] @ np.concatenate(logliks)
            logs[:, number] += self.first @ np.log(logit_probabilities(working[odds]) + 1e-300)
            scores.append(slopes)
        gradients = partial(self._gradients, working, prior, scores)
        return InClasses(logs, gradients, partial(self._hessian, working, prior))

    def _gradients(
        self, working: np.ndarray, prior: np.ndarray, scores: Sequence[Sequence[np.ndarray]]
    ) -> np.ndarray:
        gradients = np.zeros((*prior.T.shape, len(working)))
        is_explained = self.first.sum(axis=1, keepdims=True)
        for number, (own, odds) in enumerate(self.spans):
            # A record that one class cannot give has no score there, and no weight.
            slopes = np.nan_to_num(np.concatenate(scores[number]), posinf=0.0, neginf=0.0)
            gradients[:, number, own] = self.members[number] @ slopes
            expected = is_explained * logit_probabilities(working[odds])
            gradients[:, number, odds] = (self.first - expected)[:, 1:]
            misses = (np.eye(len(prior))[number] - prior.T)[:, 1:, None] * self.design.T[:, None]
            gradients[:, number, self.membership] = misses.reshape(len(misses), -1)
        return gradients

    def _hessian(self, working: np.ndarray, prior: np.ndarray, shares: np.ndarray) -> np.ndarray:
        hessian = np.zeros((len(working),) * 2)
        for number, (inner, (own, odds)) in enumerate(zip(self.inners, self.spans, strict=True)):
            weights = self.weights_in(number, shares[:, number])
            hessian[own, own] = inner.evaluate(working[own], weights, 2).hessian
            p, total = logit_probabilities(working[odds])[1:], shares[:, number] @ self.first
            hessian[odds, odds] = total.sum() * (np.outer(p, p) - np.diag(p))
        rows = (prior[1:, None] * self.design).reshape(-1, len(shares))
        weighted, width = rows * shares.sum(axis=1), len(self.design)
        block = weighted @ rows.T
        for begin in range(0, len(rows), width):
            own = slice(begin, begin + width)
            block[own, own] -= weighted[own] @ self.design.T
        hessian[self.membership, self.membership] = block
        return hessian


@dataclass(frozen=True, eq=False)
class ClassLabels:
    """A `Labelling`. EM on the counts of moves sorts subjects into classes, whatever the model."""

    classes: Classes
    counts: csr_array  # see `tallies`
    group: np.ndarray
    is_exact: bool  # whether those counts are all that the likelihood depends on

    @property
    def unbounded(self) -> bool:
        labels = self.classes.inners[0].labels
        return labels is not None and labels.unbounded

    def ordered(self, working: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """By decreasing share."""
        classes, working = self.classes, working.copy()
        for number, (inner, (own, _)) in enumerate(zip(classes.inners, classes.spans, strict=True)):
            if inner.labels is not None:
                working[own] = inner.labels.ordered(working[own], weights @ classes.members[number])
        return self._permuted(working, np.argsort(-classes.prior(working) @ weights, kind="stable"))

    def matched(self, working: np.ndarray, like: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """By the overlap of posteriors, since classes of like size change places by chance."""
        from scipy.optimize import linear_sum_assignment

        overlap = self._posterior(like)[1].T * weights @ self._posterior(working)[1]
        return self._permuted(working, linear_sum_assignment(np.nan_to_num(overlap), True)[1])

    def _permuted(self, working: np.ndarray, order: np.ndarray) -> np.ndarray:
        classes = self.classes
        if len({inner.layout.keys for inner in classes.inners}) > 1:
            return working
        blocks = working[: classes.membership.start].reshape(len(order), -1)[order]
        odds = np.append(np.zeros(len(classes.design)), working[classes.membership])
        odds = odds.reshape(len(order), -1)[order]
        return np.append(blocks, odds[1:] - odds[0])

    def explored(
        self, weights: np.ndarray, restarts: int | None, rng: np.random.Generator, plain: bool
    ) -> Explored:
        classes, size = self.classes, len(self.classes.inners)
        pooled = self._pooled(weights, restarts, rng)
        if size == 1:
            return Explored([self._fitted(pooled, weights[:, None], 30)], 1, 1)
        starts: list[np.ndarray] = []
        runs = agreeing = 0
        is_exact = self.is_exact and plain and len(weights) <= _MOST_EXPLORED
        if len(self.group):
            whole = TallyLandscape(self.counts, self.group, classes.design, weights, size)
            some = np.sort(rng.permutation(np.flatnonzero(weights))[:_MOST_EXPLORED])
            own = self.counts[some], self.group, classes.design[:, some], weights[some]
            points, logliks, runs, agreeing = summits(TallyLandscape(*own, size), restarts, rng)
            count = min(int((logliks > logliks[0] - _BEHIND).sum()), _MOST_SUMMITS)
            for point in points[: 1 if is_exact else count]:
                shares = whole.posterior(point[:, None])[0][..., 0] + (1e-9 if is_exact else 1e-3)
                starts.append(self._fitted(pooled, shares * weights[:, None], 30))
                odds = whole.membership(point[:, None])[..., 0].T
                starts[-1][classes.membership] = (odds[1:] - odds[0]).ravel()
        if starts and (is_exact or restarts == 0):
            return Explored(starts, runs, agreeing)
        is_large = len(weights) > _MOST_EXPLORED
        count = max(restarts // 5, 1) if restarts is not None else _SPLITS // (1 + 3 * is_large)
        starts += self._splits(pooled, weights, count, rng)
        starts.sort(key=lambda working: -self._value(working, weights))
        climbs = max(2 if is_large else _MOST_CLIMBS, (restarts or 0) // 10)
        return Explored(starts[:climbs], runs, agreeing)

    def _pooled(
        self, weights: np.ndarray, restarts: int | None, rng: np.random.Generator
    ) -> np.ndarray:
        """A point at which every class has the fit to all the subjects."""
        classes = self.classes
        working = np.zeros(
            classes.membership.start + (len(classes.inners) - 1) * len(classes.design)
        )
        for inner, (own, _) in zip(classes.inners, classes.spans, strict=True):
            working[own] = inner.start
        if (labels := classes.inners[0].labels) is not None:
            best = labels.explored(weights @ classes.members[0], restarts, rng, False).starts[0]
            for own, _ in classes.spans:
                working[own] = best
        return self._fitted(working, np.tile(weights[:, None], len(classes.inners)), 8)

    def _fitted(self, working: np.ndarray, shares: np.ndarray, iterations: int) -> np.ndarray:
        """An M step: each class is fitted with its `shares` (records, classes) as weights."""
        classes, working = self.classes, working.copy()
        for number, (own, odds) in enumerate(classes.spans):
            weights = classes.weights_in(number, shares[:, number])
            objective = replace(self._objectives[number], weights=weights)
            u = objective.coordinates.nearest(working[own])
            u = newton(objective, u, tolerance=1e-6, max_iterations=iterations).u
            working[own] = objective.coordinates.working(u)
            logs = np.log(shares[:, number] @ classes.first + 1e-12)
            working[odds] = logs[1:] - logs[0]
        logs = np.log(shares.sum(axis=0))
        levels = np.outer(logs[1:] - logs[0], classes.design.mean(axis=1))
        working[classes.membership] = levels.ravel()
        return working

    @cached_property
    def _objectives(self) -> list[Objective]:
        return [Objective.of(inner) for inner in self.classes.inners]

    def _posterior(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            return posterior(self.classes(working, 0).logs)

    def _value(self, working: np.ndarray, weights: np.ndarray) -> float:
        return float(np.nan_to_num(self._posterior(working)[0] @ weights, nan=-np.inf))

    def _splits(
        self, pooled: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Classes cut along the directions in which subjects' scores vary more than the model
        allows, which finds those that differ in effects or outcomes.
        """
        classes, size = self.classes, len(self.classes.inners)
        own, shares = classes.spans[0][0], np.zeros((len(weights), size))
        shares[:, 0] = weights
        with np.errstate(all="ignore"):
            terms = classes(pooled, 2)
            scores, information = terms.gradients()[:, 0, own], -terms.hessian(shares)[own, own]
        curvature, axes = np.linalg.eigh(np.nan_to_num(information))
        scores = scores @ (axes / np.sqrt(np.abs(curvature) + 1.0))
        excess, axes = np.linalg.eigh(scores.T * weights @ scores)
        for number in range(count):
            mixed = rng.normal(size=len(excess)) * excess**2 if number else np.eye(len(excess))[-1]
            order = np.argsort(scores @ (axes @ mixed))
            widths = rng.dirichlet(np.full(size, 3.0)) if number else np.full(size, 1 / size)
            ranks = np.cumsum(weights[order]) / weights.sum()
            shares[order] = np.eye(size)[np.searchsorted(np.cumsum(widths)[:-1], ranks)]
            working = self._fitted(pooled, (shares + 0.05) * weights[:, None], 4)
            for _ in range(_SPLIT_ITERATIONS):
                found = np.nan_to_num(self._posterior(working)[1]) + 1e-3
                working = self._fitted(working, found * weights[:, None], 1)
            yield working
