"""Robust errors, and their corrections where events or clusters are too few to show a spread."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sojourn.estimation.jackknife import (
    Jackknife,
    WithBaseline,
    clusters_of,
    jackknife,
    without_lone_directions,
)
from sojourn.estimation.problems import Problem
from sojourn.estimation.solution import Solution
from sojourn.notes import Note, option
from sojourn.wording import listed

_FEW_EVENTS = 10.0
_COLLAPSED = 0.25  # of the model's variance
_MOST_CELLS = 1e7  # clusters times parameters squared, for the jackknife
_MANY = 2000  # clusters, past which it changes nothing unless one of them stands out
_FEW_DF = 4


@dataclass(frozen=True, eq=False)
class Variance:
    """What a fit with robust errors needs beside its root."""

    n_clusters: int
    df: int  # clusters less the coefficients that they must determine
    model_root: np.ndarray  # of the inverse information
    plain_root: np.ndarray | None = None  # the plain sandwich's, if the estimate's root is another
    jackknife: Jackknife | None = None


class Sandwich(NamedTuple):
    root: np.ndarray  # (keys, r): the covariance of the coefficients is root @ root.T
    variance: Variance
    excess: float  # Takeuchi's penalty, less the number of parameters
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]


def sandwich(solution: Solution) -> Sandwich:
    likelihood, coordinates = solution.objective.likelihood, solution.objective.coordinates
    weighting, bread, notes = solution.weighting, solution.spectrum.root, []
    axes = coordinates.directions @ bread  # on which the information is the identity
    model_root, size = coordinates.basis @ bread, bread.shape[1]
    scores, n_clusters = weighting.cluster_scores(likelihood, solution.working)
    scores = scores @ axes
    plain, floored = _root(solution, scores)
    if floored:
        notes.append(
            f"With so few events, the robust errors of {listed(floored)} would be too small. "
            "They are kept at least as large as the model's own."
        )
    widest = max(span.stop - span.start for span in likelihood.layout.spans)
    widest += isinstance(likelihood.parts[0], WithBaseline)
    df, excess = max(n_clusters - widest, 1), float((scores**2).sum()) - size
    variance = Variance(n_clusters, df, model_root * np.sqrt(weighting.scale))
    scale = np.maximum(np.linalg.norm(model_root, axis=1, keepdims=True), 1e-300)
    spread, lone = np.linalg.lstsq(model_root / scale, plain / scale)[0], np.empty(0, dtype=int)
    if size and _needs_jackknife(solution, scores, n_clusters):
        root, rule, lone = jackknife(
            clusters_of(solution), model_root, spread[:, min(scores.shape) :]
        )
    elif n_clusters > 2 * size and (
        found := without_lone_directions(spread, n_clusters, df, model_root)
    ):
        root, rule = found
    else:
        return Sandwich(plain, variance, excess, tuple(notes), ())
    keys = np.array(likelihood.layout.keys)
    if (few := keys[rule.key_df < _FEW_DF]).size:
        notes.append(
            f"Few clusters inform {listed(few.tolist())}: the intervals have under {_FEW_DF} "
            "degrees of freedom, and err on the wide side."
        )
    problems = _one_cluster(tuple(keys[rule.rests_on_one(root.T)].tolist()), weighting.named(lone))
    variance = replace(variance, plain_root=plain, jackknife=rule)
    return Sandwich(root, variance, excess, tuple(notes), problems)


def _needs_jackknife(solution: Solution, scores: np.ndarray, n_clusters: int) -> bool:
    """With many clusters, only a direction that few of them inform makes it matter."""
    likelihood, weighting = solution.objective.likelihood, solution.weighting
    cells = min(n_clusters, likelihood.n_units) * scores.shape[1] ** 2
    if cells > _MOST_CELLS or n_clusters <= _MANY:
        return cells <= _MOST_CELLS
    variances, directions = np.linalg.eigh(scores.T @ scores)
    if variances[0] < 1e-4:
        return True
    axes = solution.objective.coordinates.directions @ solution.spectrum.root
    one_copy = replace(weighting, given=None) if weighting.are_copied else weighting
    each = one_copy.scores(likelihood, solution.working) @ (axes @ directions)
    return bool((each**2 / variances).sum(axis=1).max() > 0.1)


def _one_cluster(keys: tuple[str, ...], where: str) -> tuple[Problem, ...]:
    text = f"No error can be given for {listed(keys)}, which only one cluster informs."
    remedy = option("cluster", False), " compares that cluster with the rest, not the level."
    return (Problem("one_cluster", keys, Note(text, where=where, remedy=remedy)),) if keys else ()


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
