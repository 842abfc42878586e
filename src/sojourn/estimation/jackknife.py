"""Limits and tests for few or unequal clusters.

This is the one-step delete-a-cluster jackknife (CR3), rescaled to be unbiased under the model, on
Satterthwaite's degrees of freedom. All is on axes where the information is the identity.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from sojourn.estimation.solution import Solution

_LONE = 1 - 1e-4  # a cluster with this share of a direction's information is all that informs it
_MOSTLY_LONE = 0.1  # of a result's variance in such directions, past which it has no error
_MOST_KEPT = 1e5  # cells of the clusters' matrices
_MOST_WORK = 2e9
_STEP = 1e-6  # of a difference quotient, in the predictors


@dataclass(frozen=True, eq=False)
class Jackknife:
    """A result is given by its slopes along the columns of the estimate's root."""

    axes: np.ndarray  # (R, r): from slopes to the model's axes
    filling: np.ndarray  # (R, R): the cross-product of the shifts from deleting each cluster
    expected: np.ndarray  # (R, R): the same under the model
    lone: np.ndarray  # (k, r): from slopes to the directions that one cluster alone informs
    gains: np.ndarray  # (m, R, R): L / (1 - L) of each cluster's information L; none if too many
    copies: np.ndarray  # (m)
    key_df: np.ndarray

    def rests_on_one(self, slopes: np.ndarray) -> np.ndarray:
        whole, lone = (((to @ slopes) ** 2).sum(axis=0) for to in (self.axes, self.lone))
        return np.asarray(lone > _MOSTLY_LONE * whole)

    def errors(self, slopes: np.ndarray) -> np.ndarray:
        """For each column of (r, n)."""
        a = self.axes @ slopes
        found, due = (((matrix @ a) * a).sum(axis=0) for matrix in (self.filling, self.expected))
        variance = (a * a).sum(axis=0) * np.maximum(found, 0.0) / np.maximum(due, 1e-300)
        return np.where(self.rests_on_one(slopes), np.nan, np.sqrt(variance))

    @property
    def least_df(self) -> float:
        return float(np.fmin.reduce(self.key_df, initial=self.copies.sum() - 1))

    def df(self, slopes: np.ndarray) -> np.ndarray:
        """For each column of (r, n)."""
        if not 0 < self.gains.size * slopes.shape[1] <= _MOST_WORK:
            return np.full(slopes.shape[1], self.least_df)
        a = self.axes @ slopes
        with np.errstate(all="ignore"):
            a = (a / np.sqrt(((self.expected @ a) * a).sum(axis=0))).T[..., None]
        size = max(int(4e6 * len(self.axes) / self.gains.size), 1)
        found = [self._satterthwaite(a[i : i + size]) for i in range(0, len(a), size)]
        return np.nan_to_num(np.concatenate(found), nan=self.least_df)

    def joint(self, slopes: np.ndarray) -> tuple[np.ndarray, float]:
        """The covariance of several results, and its degrees of freedom."""
        directions, sizes = np.linalg.qr(self.axes @ slopes)
        scaled = directions @ _power(directions.T @ self.expected @ directions, -0.5)
        covariance = sizes.T @ scaled.T @ self.filling @ scaled @ sizes
        is_affordable = self.gains.size and scaled.size <= 2000
        df = self._satterthwaite(scaled[None])[0] if is_affordable else self.least_df
        return covariance, float(df)

    def _satterthwaite(self, a: np.ndarray) -> np.ndarray:
        """For (n, R, q): sets of q directions, scaled to an expected filling of the identity."""
        n, size, q = a.shape
        y = np.einsum("gij,njq->ngiq", self.gains, a, optimize=True)
        squares = np.swapaxes(y, 2, 3) @ y
        own = np.swapaxes(a, 1, 2)[:, None] @ y + squares
        less = own - 2 * squares
        within = np.einsum("ngab,ngba->ng", own, less)
        within += np.einsum("ngaa->ng", own) * np.einsum("ngaa->ng", less)
        flat = y.reshape(n, -1, size * q)
        pairs = (np.swapaxes(flat, 1, 2) @ (flat * self.copies[:, None])).reshape(
            n, size, q, size, q
        )
        between = (pairs * (pairs + np.swapaxes(pairs, 2, 4))).sum(axis=(1, 2, 3, 4))
        return np.asarray(np.maximum(q * (q + 1) / (within @ self.copies + between), 1.0))


class Clusters(NamedTuple):
    """Each cluster's score (m, R) and information (m, R, R). The first r axes are the model's."""

    codes: np.ndarray
    scores: np.ndarray
    information: np.ndarray
    copies: np.ndarray
    # Where lone levels show, if not in `information`; and how its axes follow from the model's.
    uncentred: tuple[np.ndarray, np.ndarray] | None = None


@runtime_checkable
class WithBaseline(Protocol):
    """A part whose baseline has no parameter, so that an intercept must stand in for it."""

    span: slice

    def by_cluster(
        self, working: np.ndarray, cluster: np.ndarray, weights: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scores, and information with covariates centred and not. The intercept comes first."""


def clusters_of(solution: Solution) -> Clusters:
    from scipy.sparse.csgraph import connected_components

    weighting, likelihood = solution.weighting, solution.objective.likelihood
    directions, bread = solution.objective.coordinates.directions, solution.spectrum.root
    groups, weights = weighting.groups(likelihood), weighting.weights
    copies = np.ones(groups.max() + 1)
    if weights is not None and weighting.are_copied:
        copies[groups], weights = weights[: len(groups)], 1.0 * (weights > 0)
    if isinstance(likelihood.parts[0], WithBaseline):
        return _with_baselines(solution, groups, weights, copies)

    def scores_at(move: np.ndarray) -> np.ndarray:
        working = solution.working + directions @ move
        return likelihood.grouped_scores(working, groups, weights)[1]

    # Blocks of parameters that the information does not link can be moved in the same pass.
    block = connected_components(solution.optimum.point.information != 0)[1]
    linked = block[:, None] == block
    place, raw = np.tril(linked, -1).sum(axis=1), scores_at(np.zeros(len(block)))
    moved = (scores_at(_STEP * (place == k)) for k in range(place.max() + 1))
    scores, falls = raw @ directions, np.stack([(raw - own) @ directions for own in moved], 1)
    used = np.flatnonzero(scores.any(axis=1) | falls.any(axis=(1, 2)))
    shares = np.nan_to_num(bread.T @ (falls[used][:, place] * linked / _STEP) @ bread)
    # A cluster's information depends on the parameters' scale. In a Weibull shape itself, unlike
    # in its log, a change of time unit is linear, and so leaves the limits as they are.
    for predictor, span in zip(likelihood.layout.predictors, likelihood.layout.spans, strict=True):
        if predictor.link == "log":
            axis = directions[span.start] @ bread
            shares += np.multiply.outer(raw[used, span.start], np.outer(axis, axis))
    return Clusters(used, scores[used] @ bread, (shares + shares.mT) / 2, copies[used])


def _with_baselines(
    solution: Solution, groups: np.ndarray, weights: np.ndarray | None, copies: np.ndarray
) -> Clusters:
    likelihood = solution.objective.likelihood
    axes = solution.objective.coordinates.directions @ solution.spectrum.root
    count, r = len(copies), axes.shape[1]
    size = r + len(likelihood.parts)
    scores, centred, raw = np.zeros((count, size)), *np.zeros((2, count, size, size))
    members = np.split(likelihood.units, likelihood.bounds[1:-1])
    for index, (part, units) in enumerate(zip(likelihood.parts, members, strict=True)):
        assert isinstance(part, WithBaseline)
        each = np.ones(len(units)) if weights is None else weights[units]
        own, *informations = part.by_cluster(solution.working, groups[units], each, count)
        to = np.zeros((own.shape[1], size))
        to[1:, :r], to[0, r + index] = axes[part.span], (copies @ informations[0][:, 0, 0]) ** -0.5
        scores += own @ to
        centred += to.T @ informations[0] @ to
        raw += to.T @ informations[1] @ to
    whitening = _power(np.tensordot(copies, raw, 1), -0.5)
    used = np.flatnonzero(raw.any(axis=(1, 2)))
    uncentred = whitening @ raw[used] @ whitening, whitening[:, :r]
    return Clusters(used, scores[used], centred[used], copies[used], uncentred)


def jackknife(
    clusters: Clusters, model_root: np.ndarray, floor: np.ndarray
) -> tuple[np.ndarray, Jackknife, np.ndarray]:
    """A root of the coefficients' covariance, the rule, and the codes of any lone clusters.

    `floor` (r, any) is a root of variance to add where a few events show no spread.
    """
    r, copies = model_root.shape[1], clusters.copies
    shares, own = np.linalg.eigh(clusters.information)
    is_lone = shares > _LONE
    inverse = np.where(is_lone, 0.0, 1 / (1 - np.minimum(shares, _LONE)))
    gains = (own * (shares * inverse)[:, None]) @ own.mT
    shifts = np.einsum("gij,gj->gi", own, inverse * np.einsum("gij,gi->gj", own, clusters.scores))
    filling, expected = (shifts.T * copies) @ shifts, np.tensordot(copies, gains, 1)
    filling[:r, :r] += floor @ floor.T
    to_lone = np.eye(len(filling), r)
    if clusters.uncentred is not None:
        shares, own = np.linalg.eigh(clusters.uncentred[0])
        is_lone, to_lone = shares > _LONE, clusters.uncentred[1]
    lone = own.mT[is_lone] @ to_lone

    root, rule = _rule(filling, expected, lone, gains, copies, model_root)
    return root, rule, clusters.codes[is_lone.any(axis=1)]


def without_lone_directions(
    spread: np.ndarray, n_clusters: int, df: int, model_root: np.ndarray
) -> tuple[np.ndarray, Jackknife] | None:
    """The plain sandwich, `spread @ spread.T`, with no error where it collapses, if it does.

    Scores sum to 0, so they are 0 in a direction that one cluster alone informs.
    """
    variances, directions = np.linalg.eigh(filling := spread @ spread.T)
    if not len(lone := directions[:, variances < 1 - _LONE].T):
        return None
    expected = (np.eye(len(filling)) - lone.T @ lone) * df / n_clusters
    return _rule(
        filling, expected, lone, np.empty((0, *filling.shape)), np.array([df + 1.0]), model_root
    )


def _rule(
    filling: np.ndarray,
    expected: np.ndarray,
    lone: np.ndarray,
    gains: np.ndarray,
    copies: np.ndarray,
    model_root: np.ndarray,
) -> tuple[np.ndarray, Jackknife]:
    r = model_root.shape[1]
    # Draws use the root. Its floor keeps slopes along it from losing any direction.
    scaling = _power(expected[:r, :r] + lone.T @ lone, -0.5)
    variances, turns = np.linalg.eigh(scaling @ (filling[:r, :r] + lone.T @ lone) @ scaling)
    spread = np.sqrt(np.maximum(variances, 1e-4))
    back = np.eye(len(filling), r) @ (turns / spread)
    root = model_root @ (turns * spread)
    rule = Jackknife(back, filling, expected, lone @ back[:r], gains, copies, np.empty(0))
    key_df = np.where(root.any(axis=1) & ~rule.rests_on_one(root.T), rule.df(root.T), np.nan)
    if gains.size > _MOST_KEPT:
        rule = replace(rule, gains=gains[:0], copies=copies.sum(keepdims=True))
    return root, replace(rule, key_df=key_df)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.maximum(values, 1e-10) ** exponent) @ vectors.T)
