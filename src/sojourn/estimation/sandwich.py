"""Robust errors, and a floor under them where events are too few to show their own spread."""

from typing import NamedTuple

import numpy as np

from sojourn.estimation.solution import Solution
from sojourn.wording import listed

_FEW_EVENTS = 10.0
_COLLAPSED = 0.25  # of the model's variance


class Sandwich(NamedTuple):
    root: np.ndarray  # (keys, r): the covariance of the coefficients is root @ root.T
    excess: float  # Takeuchi's penalty, less the number of parameters
    n_clusters: int
    df: int
    notes: tuple[str, ...]


def sandwich(solution: Solution) -> Sandwich:
    likelihood, coordinates = solution.objective.likelihood, solution.objective.coordinates
    layout, bread = likelihood.layout, solution.spectrum.root
    scores, n_clusters = solution.weighting.cluster_scores(likelihood, solution.working)
    spread = np.asarray(np.linalg.qr(scores @ (coordinates.directions @ bread), mode="r"))
    model_root = coordinates.basis @ bread
    root, floored, notes = model_root @ spread.T, [], []
    # Scores sum to 0 at the estimate, so those of a few events show almost no spread.
    for predictor, keys, events in zip(
        layout.predictors, layout.key_spans, solution.events, strict=True
    ):
        if events < _FEW_EVENTS:
            wider, least = _no_narrower(root, model_root, keys)
            if least < _COLLAPSED:
                root = wider
                floored.append(predictor.name)
    if floored:
        notes.append(
            f"With so few events, the robust errors of {listed(floored)} would be too small. "
            "They are kept at least as large as the model's own."
        )
    widest = max(span.stop - span.start for span in layout.spans)
    if n_clusters <= 2 * widest:
        notes.append(f"Only {n_clusters} clusters: robust errors are themselves very uncertain.")
    excess = float((spread**2).sum()) - bread.shape[1]
    return Sandwich(root, excess, n_clusters, max(n_clusters - widest, 1), tuple(notes))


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
