"""Limits and tests for few or unequal clusters.

This is the one-step delete-a-cluster jackknife (CR3), rescaled to be unbiased under the model, on
Satterthwaite's degrees of freedom. All is on axes where the information is the identity.
"""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from sojourn.estimation.rules import Rule, power
from sojourn.estimation.solution import Solution

_LONE = 1 - 1e-4  # a cluster with this share of a direction's information is all that informs it
_STEP = 1e-6  # of a difference quotient, in the predictors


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
    clusters = _uncentred(solution)
    if solution.objective.sds is not None:
        clusters.scores[:, : len(solution.pull)] -= solution.pull / clusters.copies.sum()
    return clusters


def _uncentred(solution: Solution) -> Clusters:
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
    whitening = power(np.tensordot(copies, raw, 1), -0.5)
    used = np.flatnonzero(raw.any(axis=(1, 2)))
    uncentred = whitening @ raw[used] @ whitening, whitening[:, :r]
    return Clusters(used, scores[used], centred[used], copies[used], uncentred)


def jackknife(clusters: Clusters, floor: np.ndarray, prior: np.ndarray) -> tuple[Rule, np.ndarray]:
    """The rule for slopes along the model's axes, and the codes of any lone clusters.

    `floor` (r, r) is variance to add where a few events show no spread, and `prior` the share of
    the information that is a penalty's.
    """
    r, copies = len(floor), clusters.copies
    lone, shares, directions = _lone(clusters.information)
    # Without a cluster, nothing is known along its lone directions, and they are held still.
    identity, rest = np.eye(clusters.scores.shape[1]), -clusters.information
    np.add.at(rest, lone, shares[:, None, None] * directions[:, None] * directions[..., None])
    gains = np.linalg.inv(rest + identity) - identity
    shifts = clusters.scores + np.einsum("gij,gj->gi", gains, clusters.scores)
    np.subtract.at(shifts, lone, directions * np.vecdot(directions, clusters.scores[lone])[:, None])
    filling, expected = (shifts.T * copies) @ shifts, np.tensordot(copies, gains, 1)
    filling[:r, :r] += floor + prior
    expected[:r, :r] += prior
    to_lone = axes = np.eye(len(filling), r)
    if clusters.uncentred is not None:
        (lone, _, directions), to_lone = _lone(clusters.uncentred[0]), clusters.uncentred[1]
    rule = Rule(axes, filling, expected, directions @ to_lone, gains, copies, np.empty(0))
    return rule, clusters.codes[np.unique(lone)]


def _lone(information: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each direction that one cluster alone informs: the cluster, its share, and the direction."""
    large = np.flatnonzero(np.linalg.norm(information, axis=(1, 2)) > _LONE)
    shares, axes = np.linalg.eigh(information[large])
    is_lone = shares > _LONE
    return large[np.nonzero(is_lone)[0]], shares[is_lone], axes.mT[is_lone]
