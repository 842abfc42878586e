"""How far the joint maximum is from integrating random effects out."""

from dataclasses import replace

import numpy as np

from sojourn.estimation.estimate import Estimate
from sojourn.estimation.priors import LEVELS
from sojourn.estimation.problems import Problem
from sojourn.estimation.solution import Solution
from sojourn.notes import Note, in_python, option
from sojourn.wording import listed

_TOO_FEW_EVENTS = 0.1  # the bias of a log rate's intercept, past which the sd is too small
_STEP = 1e-3  # of a difference quotient, in standard errors


def _levels(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates that are levels of a random effect, and the block of each."""
    coordinates = solution.objective.coordinates
    if (penalty := coordinates.constraints.penalty) is None:
        return np.empty(0, dtype=int), np.empty(0, dtype=int)
    is_level = np.array([block.kind == LEVELS for block in penalty.blocks], bool)[penalty.block_of]
    return coordinates.members.start + np.flatnonzero(is_level), penalty.block_of[is_level]


def with_inaccuracies(estimate: Estimate, solution: Solution) -> Estimate:
    """With a problem for each random effect whose levels have too few events."""
    levels, block_of = _levels(solution)
    if estimate.smoothing is None or not estimate.converged:
        return estimate
    biases, problems = 0.5 / solution.optimum.point.information.diagonal()[levels], []
    for number in np.unique(block_of):
        if biases[block_of == number].mean() > _TOO_FEW_EVENTS:
            names = estimate.smoothing.blocks[number].names
            remedy = (
                "RateFrailty and ",
                in_python("MarginalLogit(random_intercept=True)"),
                " integrate a subject's effect properly. Or leave it out, and give ",
                option("cluster"),
                ".",
            )
            text = (
                f"Levels of {listed(names)} have few events, so its sd and effects are too small."
            )
            problems.append(Problem("inaccurate", names, Note(text, remedy=remedy)))
    return replace(estimate, problems=(*estimate.problems, *problems))


def shift(solution: Solution) -> np.ndarray:
    """What to add to each coefficient for a level that was not fitted.

    The joint maximum overstates a log rate's intercept, which a known level's effect makes up for.
    """
    objective, point, root = solution.objective, solution.optimum.point, solution.spectrum.root
    levels = _levels(solution)[0]
    others, moved = np.delete(np.arange(len(point.u)), levels), np.zeros(len(point.u))
    own = np.ix_(levels, levels)
    inverse = np.linalg.inv(point.information[own])
    for k in others:
        if (error := np.linalg.norm(root[k])) > 1e-3:  # or it is shrunk to nothing
            size = _STEP / error
            change = (
                objective.point(point.u + size * root @ root[k]).information - point.information
            )
            moved[k] = -0.5 * (inverse * change[own]).sum() / size
    return objective.coordinates.basis @ moved
