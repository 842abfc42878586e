"""Robust errors, and their corrections where events or clusters are too few to show a spread."""

from typing import NamedTuple

import numpy as np

from sojourn.estimation.solution import Solution
from sojourn.wording import listed

_FEW_EVENTS = 10.0
_COLLAPSED = 0.25  # of the model's variance
_MOST_LEVERED = 200  # clusters and parameters; a parameter can cost a pass over the data
_MOST_LEVERAGE = 0.75  # Fay and Graubard's bound
_STEP = 1e-6  # of a difference quotient, in the predictors


class Sandwich(NamedTuple):
    root: np.ndarray  # (keys, r): the covariance of the coefficients is root @ root.T
    plain_root: np.ndarray | None  # the same without leverage, if `root` allows for that
    excess: float  # Takeuchi's penalty, less the number of parameters
    n_clusters: int
    df: int
    notes: tuple[str, ...]


def sandwich(solution: Solution) -> Sandwich:
    likelihood, coordinates = solution.objective.likelihood, solution.objective.coordinates
    bread, notes = solution.spectrum.root, []
    axes = coordinates.directions @ bread  # on which the information is the identity
    scores, n_clusters = solution.weighting.cluster_scores(likelihood, solution.working)
    scores = scores @ axes
    root, floored = _root(solution, scores)
    if floored:
        notes.append(
            f"With so few events, the robust errors of {listed(floored)} would be too small. "
            "They are kept at least as large as the model's own."
        )
    widest = max(span.stop - span.start for span in likelihood.layout.spans)
    if n_clusters <= 2 * widest:
        notes.append(f"Only {n_clusters} clusters: robust errors are themselves very uncertain.")
    plain = None
    if max(n_clusters, axes.shape[1]) <= _MOST_LEVERED and axes.size:
        plain, root = root, _root(solution, _levered(solution, widest / n_clusters))[0]
    excess, df = float((scores**2).sum()) - bread.shape[1], max(n_clusters - widest, 1)
    return Sandwich(root, plain, excess, n_clusters, df, tuple(notes))


def _root(solution: Solution, scores: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A root of the covariance, and the predictors for which the model's is a floor."""
    layout = solution.objective.likelihood.layout
    model_root = solution.objective.coordinates.basis @ solution.spectrum.root
    root, floored = model_root @ np.asarray(np.linalg.qr(scores, mode="r")).T, []
    # Scores sum to 0 at the estimate, so those of a few events show almost no spread.
    for predictor, keys, events in zip(
        layout.predictors, layout.key_spans, solution.events, strict=True
    ):
        if events < _FEW_EVENTS:
            wider, least = _no_narrower(root, model_root, keys)
            if least < _COLLAPSED:
                root = wider
                floored.append(predictor.name)
    return root, floored


def _levered(solution: Solution, even: float) -> np.ndarray:
    """The clusters' scores, raised where one has more than an `even` share of the information.

    A cluster with the share h pulls the fit towards itself, and keeps only 1 - h of its score.
    """
    from scipy.sparse.csgraph import connected_components

    weighting, likelihood = solution.weighting, solution.objective.likelihood
    directions, bread = solution.objective.coordinates.directions, solution.spectrum.root
    groups, weights = weighting.groups(likelihood), weighting.weights
    copies = np.ones(groups.max() + 1)
    if weights is not None and weighting.are_copied:
        copies[groups], weights = weights[: len(groups)], 1.0 * (weights > 0)

    def scores_at(move: np.ndarray) -> np.ndarray:
        working = solution.working + directions @ move
        return np.asarray(likelihood.grouped_scores(working, groups, weights)[1] @ directions)

    # Blocks of parameters that the information does not link can be moved in the same pass.
    block = connected_components(solution.optimum.point.information != 0)[1]
    linked = block[:, None] == block
    place, scores = np.tril(linked, -1).sum(axis=1), scores_at(np.zeros(len(block)))
    used = np.flatnonzero(scores.any(axis=1))
    falls = [(scores - scores_at(_STEP * (place == k)))[used] for k in range(place.max() + 1)]
    shares = bread.T @ (np.stack(falls, axis=1)[:, place] * linked / _STEP) @ bread
    leverage, own = np.linalg.eigh(np.nan_to_num(shares + shares.transpose(0, 2, 1)) / 2)
    factors = np.maximum((1 - even) / (1 - np.minimum(leverage, _MOST_LEVERAGE)), 1.0)
    raised = np.einsum(
        "cij,cj->ci", own, factors * np.einsum("cij,ci->cj", own, scores[used] @ bread)
    )
    return np.asarray(raised * np.sqrt(copies[used, None]))


def _no_narrower(root: np.ndarray, model_root: np.ndarray, keys: slice) -> tuple[np.ndarray, float]:
    """A root of a covariance that is at least the model's for every combination of some keys.

    Also the smallest ratio of the two variances that there was.
    """
    scale = np.maximum(np.linalg.norm(model_root, axis=1, keepdims=True), 1e-300)
    _, sizes, axes = np.linalg.svd((model_root / scale)[keys], full_matrices=False)
    axes = axes[sizes > 1e-9]
    spread = axes @ np.linalg.lstsq(model_root / scale, root / scale)[0]
    ratios, directions = np.linalg.eigh(spread @ spread.T)
    short = ratios < 1
    more = model_root @ axes.T @ directions[:, short] * np.sqrt(1 - ratios[short])
    return np.hstack([root, more]), float(ratios.min(initial=1.0))
