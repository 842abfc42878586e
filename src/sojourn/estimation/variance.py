"""Robust errors: for clusters and surveys, and where events or clusters are too few."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sojourn.estimation.jackknife import WithBaseline, clusters_of, jackknife
from sojourn.estimation.problems import Problem
from sojourn.estimation.rules import Rule, null_directions, power
from sojourn.estimation.solution import Solution
from sojourn.estimation.surveys import Deviations, deviations
from sojourn.estimation.weights import Weighting
from sojourn.notes import Note, option
from sojourn.wording import listed

_FEW_EVENTS = 10.0
_COLLAPSED = 0.25  # of the model's variance
_NIL = 1e-4  # of the model's variance: scores with no more are those of a lone cluster
_MOST_CELLS = 1e7  # clusters times parameters squared, for the jackknife
_MANY = 2000  # clusters, past which it changes nothing unless one of them stands out
_FEW_DF = 4


@dataclass(frozen=True, eq=False)
class Variance:
    """What a fit with robust errors needs beside its root."""

    n_clusters: int
    df: float  # a design's, or clusters less the coefficients that they must determine
    model_root: np.ndarray  # of the inverse information
    plain_root: np.ndarray | None = None  # the plain sandwich's, if the estimate's root is another
    rule: Rule | None = None  # with none, m clusters give t on `df` and a factor m / df
    # A survey's, from slopes to a row for each PSU or replicate. None if those are its subjects.
    deviations: np.ndarray | None = None
    scale: float = 1.0  # what makes any sampling weights sum to the effective sample size

    def joint(self, slopes: np.ndarray) -> tuple[np.ndarray, float]:
        """The covariance of several results, from their slopes along the root, and its df."""
        if self.rule is None:
            return slopes.T @ slopes * self.n_clusters / self.df, self.df
        return self.rule.joint(slopes)


class Sandwich(NamedTuple):
    root: np.ndarray  # (keys, r): the covariance of the coefficients is root @ root.T
    variance: Variance
    excess: float  # Takeuchi's penalty, less the number of parameters
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]


class _Found(NamedTuple):
    """On the model's axes."""

    scores: np.ndarray  # rows whose cross-product is the plain sandwich, but for any penalty
    plain: np.ndarray  # (r, any): a root of the covariance to report
    n_clusters: int
    df: float
    rule: Rule | None
    where: str = ""  # the lone clusters
    notes: tuple[str, ...] = ()


def sandwich(solution: Solution) -> Sandwich:
    weighting, prior = solution.weighting, _prior(solution)
    model_root = solution.objective.coordinates.basis @ solution.spectrum.root
    if weighting.design is not None:
        found = _for_survey(solution, deviations(solution), prior)
    elif weighting.crossed is not None:
        found = _two_way(solution, weighting.crossed, prior)
    else:
        found = _one_way(solution, prior)
    plain, notes = model_root @ found.plain, found.notes
    excess = float((found.scores**2).sum()) - model_root.shape[1]
    variance = Variance(found.n_clusters, found.df, model_root * np.sqrt(weighting.scale))
    variance = replace(variance, scale=weighting.scale)
    if found.rule is None or not model_root.size:
        return Sandwich(plain, variance, excess, notes, ())
    root, rule = found.rule.rooted(model_root)
    keys = np.array(solution.objective.likelihood.layout.keys)
    if weighting.design is None and (few := keys[rule.key_df < _FEW_DF]).size:
        notes += (
            f"Few clusters inform {listed(few.tolist())}: the intervals have under {_FEW_DF} "
            "degrees of freedom, and err on the wide side.",
        )
    problems = _one_cluster(tuple(keys[rule.rests_on_one(root.T)].tolist()), found.where, weighting)
    variance = replace(variance, plain_root=plain, rule=rule)
    if weighting.design is not None and not weighting.by_subject:
        variance = replace(variance, deviations=found.scores @ rule.axes)
    return Sandwich(root, variance, excess, notes, problems)


def _prior(solution: Solution) -> np.ndarray:
    """A penalty's share of the information, which belongs to no cluster but is in the filling."""
    objective = solution.objective
    root = solution.spectrum.root
    if (penalty := objective.likelihood.penalty) is None:
        return np.asarray(root.T @ objective.precision @ root)
    axes = objective.coordinates.directions @ root
    own = penalty(solution.working, objective.weights, 2)
    return power(-axes[own.span].T @ own.hessian @ axes[own.span], 1.0)


def _scores(solution: Solution) -> np.ndarray:
    objective = solution.objective
    scores = solution.weighting.scores(objective.likelihood, solution.working, condensed=True)
    scores = scores @ objective.coordinates.directions @ solution.spectrum.root
    if objective.sds is None:
        return np.asarray(scores)
    pull, count = solution.pull, solution.weighting.n_clusters(objective.likelihood)
    return power(scores.T @ scores - np.outer(pull, pull) / count, 0.5)


def _one_way(solution: Solution, prior: np.ndarray) -> _Found:
    likelihood, weighting = solution.objective.likelihood, solution.weighting
    n_clusters, scores = weighting.n_clusters(likelihood), _scores(solution)
    plain, floor, notes = _floored(solution, scores, prior)
    widest = max(span.stop - span.start for span in likelihood.layout.spans)
    widest += isinstance(likelihood.parts[0], WithBaseline)
    df, size = max(n_clusters - widest, 1), len(plain)
    found = _Found(scores, np.hstack([plain, floor]), n_clusters, df, None, "", notes)
    if size and _needs_jackknife(solution, scores, n_clusters):
        rule, lone = jackknife(clusters_of(solution), floor @ floor.T, prior)
        return found._replace(rule=rule, where=weighting.named(lone))
    filling = found.plain @ found.plain.T
    if n_clusters > 2 * size and len(lone := null_directions(filling, _NIL)):
        return found._replace(rule=Rule.plain(filling, df, lone, n_clusters / df))
    return found


def _two_way(solution: Solution, other: Weighting, prior: np.ndarray) -> _Found:
    """The kind with fewer clusters has its rule, and the other adds what their crossing lacks."""
    likelihood, weighting = solution.objective.likelihood, solution.weighting
    ways = sorted([weighting, other], key=lambda way: way.n_clusters(likelihood))
    few, many = (_one_way(replace(solution, weighting=way), prior) for way in ways)
    first, second = (way.groups(likelihood).astype(np.int64) for way in ways)
    cells = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
    crossing = replace(
        weighting, clusters=cells, by_subject=other.are_copied or weighting.are_copied
    )
    shared = _scores(replace(solution, weighting=crossing))
    both = shared.T @ shared
    scores = power(few.scores.T @ few.scores + many.scores.T @ many.scores - both, 0.5)
    plain, floor, notes = _floored(solution, scores, prior)
    own, added = (
        way.rule or Rule.plain(way.plain @ way.plain.T, way.df, None, way.n_clusters / way.df)
        for way in (few, many)
    )
    return few._replace(
        scores=scores,
        plain=np.hstack([plain, floor]),
        rule=own.crossed_with(added, Rule.plain(both + prior, few.df)),
        where=few.where or many.where,
        notes=notes,
    )


def _for_survey(solution: Solution, found: Deviations, prior: np.ndarray) -> _Found:
    """The errors are the design's alone. Only the limits have a floor."""
    plain, floor, notes = _floored(solution, found.rows, prior, "intervals")
    if not found.may_have_floor:
        floor, notes = floor[:, :0], ()
    lone, codes, size = plain[:, :0].T, np.empty(0, dtype=int), len(plain)
    if found.n_clusters > size + 1:
        lone = null_directions(found.uncentred.T @ found.uncentred + prior, _NIL / 100)
    clusters = solution.weighting.clusters
    is_cheap = clusters is not None and (clusters.max() + 1) * size**2 <= _MOST_CELLS
    if size and is_cheap and (len(lone) or found.n_clusters <= size + 1):
        by_leverage, codes = jackknife(clusters_of(solution), 0 * prior, prior)
        if not len(lone) and len(codes):
            lone = null_directions(np.eye(size) - by_leverage.lone.T @ by_leverage.lone, 0.5)
    rule = Rule.plain(plain @ plain.T + floor @ floor.T, found.df, lone)
    where = solution.weighting.named(codes)
    return _Found(found.rows, plain, found.n_clusters, found.df, rule, where, found.notes + notes)


def _needs_jackknife(solution: Solution, scores: np.ndarray, n_clusters: int) -> bool:
    """With many clusters, only a direction that few of them inform makes it matter."""
    likelihood, weighting = solution.objective.likelihood, solution.weighting
    cells = min(n_clusters, likelihood.n_units) * scores.shape[1] ** 2
    if cells > _MOST_CELLS or n_clusters <= _MANY:
        return cells <= _MOST_CELLS
    variances, directions = np.linalg.eigh(scores.T @ scores)
    if variances[0] < _NIL:
        return True
    axes = solution.objective.coordinates.directions @ solution.spectrum.root
    one_copy = replace(weighting, given=None) if weighting.are_copied else weighting
    each = one_copy.scores(likelihood, solution.working) @ (axes @ directions)
    return bool((each**2 / variances).sum(axis=1).max() > 0.1)


def _one_cluster(keys: tuple[str, ...], where: str, weighting: Weighting) -> tuple[Problem, ...]:
    if not keys:
        return ()
    text = f"No error can be given for {listed(keys)}, which only one cluster informs."
    note = Note(text, where=where, remedy=("Merge that level with another.",))
    if weighting.sampling and weighting.design is None:
        note = note.replace_parts(remedy=("Merge that level with another, or use fewer terms.",))
    elif weighting.design is None:
        remedy = option("cluster", False), " compares that cluster with the rest, not the level."
        note = note.replace_parts(remedy=remedy)
    return (Problem("one_cluster", keys, note),)


def _floored(
    solution: Solution, scores: np.ndarray, prior: np.ndarray, what: str = "errors"
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """A root of the sandwich, and one of what it lacks where the model's variance is a floor."""
    layout = solution.objective.likelihood.layout
    model_root = solution.objective.coordinates.basis @ solution.spectrum.root
    scores = np.vstack([scores, power(prior, 0.5)]) if prior.any() else scores
    plain = root = np.asarray(np.linalg.qr(scores, mode="r")).T
    floored = []
    # Scores sum to 0 at the estimate, so those of a few events show almost no spread.
    for predictor, keys, events in zip(
        layout.predictors, layout.key_spans, solution.events, strict=True
    ):
        if events < _FEW_EVENTS:
            more, least = _shortfall(root, model_root[keys])
            if least < _COLLAPSED:
                root = np.hstack([root, more])
                floored.append(predictor.name)
    note = (
        f"With so few events, the robust {what} of {listed(floored)} would be too small. "
        "They are kept at least as large as the model's own."
    )
    return plain, root[:, plain.shape[1] :], (note,) if floored else ()


def _shortfall(root: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, float]:
    """A root of what must be added so that no combination of `keys` has less than the model's
    variance. Also the smallest ratio of the two variances that there was.
    """
    scale = np.maximum(np.linalg.norm(keys, axis=1, keepdims=True), 1e-300)
    _, sizes, axes = np.linalg.svd(keys / scale, full_matrices=False)
    axes = axes[sizes > 1e-9]
    ratios, directions = np.linalg.eigh(axes @ root @ root.T @ axes.T)
    short = ratios < 1
    more = axes.T @ directions[:, short] * np.sqrt(1 - ratios[short])
    return more, float(ratios.min(initial=1.0))
