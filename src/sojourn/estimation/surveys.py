"""How a survey's PSUs or replicate weights move the estimates, on the model's axes."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.estimation.flatness import Spectrum
from sojourn.estimation.replicating import map_replicates, reweighted_maximum
from sojourn.estimation.solution import Solution
from sojourn.estimation.weights import Replication, Strata


class Deviations(NamedTuple):
    rows: np.ndarray  # one for each PSU or replicate; their cross-product is the covariance
    uncentred: np.ndarray  # rows that are 0 in a direction which one PSU alone informs
    n_clusters: int  # the PSUs that the fit uses, or as many as the replicates can tell apart
    df: float
    may_have_floor: bool  # not in a finite population, whose variance can truly be 0
    notes: tuple[str, ...] = ()


def deviations(solution: Solution) -> Deviations:
    objective, weighting = solution.objective, solution.weighting
    axes = objective.coordinates.directions @ solution.spectrum.root
    if isinstance(design := weighting.design, Replication):
        return _replicated(solution, design, axes)
    assert isinstance(design, Strata)
    totals = weighting.scores(objective.likelihood, solution.working) @ axes
    count = weighting.n_clusters(objective.likelihood)
    return Deviations(
        design.deviations(totals), totals, count, design.df, not design.fractions.any()
    )


def _replicated(solution: Solution, design: Replication, axes: np.ndarray) -> Deviations:
    """One Newton step for all replicates at once, and from there a refit of each."""
    likelihood, weighting = solution.objective.likelihood, solution.weighting
    assert weighting.given is not None
    units = np.arange(likelihood.n_units)
    is_used = weighting.given[units] > 0
    scores = likelihood.grouped_scores(solution.working, units, weighting.scale * is_used)[1] @ axes
    moves = steps = design.weights[:, units] @ scores - weighting.given[units] @ scores
    notes: tuple[str, ...] = ()
    if design.refit and solution.optimum.converged and axes.size:
        pairs = list(zip(design.weights, steps, strict=True))
        refits = map_replicates(partial(_refitted, solution), pairs, "replicating", travels=False)
        if failed := sum(move is None for move in refits):
            notes = (
                f"Under {failed} of {len(refits)} replicate weights the fit failed or met a "
                "boundary, so all the replicates take one Newton step from the estimate.",
            )
        else:
            moves = np.array(refits)
    factors = np.sqrt(design.factors)[:, None]
    return Deviations(factors * moves, factors * steps, design.rank, design.df, True, notes)


def _refitted(solution: Solution, replicate: tuple[np.ndarray, np.ndarray]) -> np.ndarray | None:
    (weights, step), spectrum = replicate, solution.spectrum
    best = reweighted_maximum(solution, weights * solution.weighting.scale, spectrum.root @ step)
    flat = Spectrum(solution.objective.coordinates, best.point).flat
    if not best.converged or flat.shape[1] > spectrum.flat.shape[1]:
        return None
    return np.asarray((best.u - solution.optimum.u) @ spectrum.root * spectrum.curvature)
