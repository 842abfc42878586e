"""Phases that can trade places."""

from collections.abc import Iterator

import numpy as np

from sojourn.estimation.problems import Problem
from sojourn.models.latent.problems import hidden_problems
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.notes import Note


def label_problems(fit: MultiStateFit) -> tuple[Problem, ...]:
    has_twins = fit.converged and fit.space.has_phases
    return (*hidden_problems(fit), *(_twins(fit) if has_twins else ()))


def _twins(fit: MultiStateFit) -> Iterator[Problem]:
    """With one exit, two phases in either order give the same distribution of sojourns."""
    space, predictors = fit.space, fit.at_estimate(fit.held_still()).at()
    status = dict(zip(fit.estimate.keys, fit.estimate.status, strict=True))
    for state in range(len(space.states)):
        moves = [
            m for m, r in zip(space.moves, space.source, strict=True) if space.group[r] == state
        ]
        keys = tuple(key for e in fit.dynamics.equations if e.name in moves for key in e.keys)
        if len(moves) != 3 or any(status[key] != "free" for key in keys):
            continue
        onward, first, second = (float(np.exp(predictors[move][0])) for move in moves)
        if second > first and not (fit.source and fit.source.options["equal"]):
            message = Note(
                f"The phases of {space.states[state]!r} can be swapped: rates of "
                f"{second - first:.4g} for {moves[0]} and {onward + first:.4g} for {moves[2]} give "
                "the same lengths of stay. Report the stays and predictions, not those two rates."
            )
            yield Problem("label_switching", keys, message)
