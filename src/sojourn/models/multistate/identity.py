"""Hidden states and phases that can trade places, or that have lost their meaning."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.data.graph import ARROW, endpoints
from sojourn.estimation.problems import Problem
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.misclassified import Misclassified
from sojourn.models.latent.space import Space
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.models.multistate.tables import error_matrix
from sojourn.notes import Note, option

# The power of each parameter that grows with a distribution's width.
_WIDTH = {"sd": 1.0, "sdlog": 1.0, "scale": 1.0, "shape": -0.5, "precision": -0.5}


def label_problems(fit: Any) -> tuple[Problem, ...]:
    if collapsed := tuple(_collapsed(fit) if isinstance(fit.model.hidden, Hidden) else ()):
        return collapsed
    if not fit.converged:
        return ()
    switched = _switched(fit) if isinstance(fit.model.hidden, Misclassified) else ()
    return (*switched, *(_twins(fit) if fit.space.has_phases else ()))


def _collapsed(fit: Any) -> Iterator[Problem]:
    """A continuous outcome's likelihood has no bound where a state shrinks onto one value."""
    for column, outcomes in fit.model.hidden.by_column(fit.space).items():
        widths = {
            parameter.name: fit.params[parameter.name] ** _WIDTH[parameter.quantity]
            for state, own in outcomes.items()
            for parameter in own.parameters(column, fit.states[state])
            if parameter.formula is None
            and parameter.quantity in _WIDTH
            and not own.distribution.discrete
        }
        for key in (key for key, width in widths.items() if width < 1e-3 * max(widths.values())):
            message = Note(
                f"A state has shrunk onto one value of {column!r} ({key} is "
                f"{fit.params[key]:.3g}), where the likelihood has no maximum.",
                remedy=(
                    "Look for a value that repeats, such as a detection limit or a code. Give it "
                    "a constant state, or share the spread with ",
                    option("equal"),
                    ".",
                ),
            )
            yield Problem("degenerate", (key,), message)


def _switched(fit: Any) -> Iterator[Problem]:
    matrix = error_matrix(fit, fit.at_estimate(fit.held_still()))
    for true in np.flatnonzero(matrix.argmax(axis=1) != np.arange(len(matrix))):
        state, other = fit.states[true], fit.states[matrix[true].argmax()]
        keys = tuple(k for k in fit.estimate.keys if k.startswith(f"error[{state}{ARROW}"))
        message = Note(
            f"The hidden state {state!r} is read as {other!r} more often than as itself "
            f"({matrix[true].max():.0%} against {matrix[true, true]:.0%}), so it may no longer "
            "mean what its label says.",
            remedy=(
                "Mark rows of known state, allow fewer errors, or fix the error rates from a "
                "validation study with ",
                option("fixed"),
                ".",
            ),
        )
        yield Problem("label_switching", keys, message)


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


def symmetries(model: Any, space: Space, formulas: dict[str, str]) -> list[np.ndarray]:
    """Orders of the states that leave a model of measurements as it was.

    Only swaps of two states, and reversal of all that are measured, are looked for.
    """
    hidden = model.hidden
    if not isinstance(hidden, Hidden) or hidden.known or model.censored or space.has_phases:
        return []
    by_column, shares = hidden.by_column(space), model.first_states.shares(space)
    states = range(len(space.states))
    measured = [s for s in states if hidden.equations_of(space.states[s], "", space)]
    traits = [([own.get(s) for own in by_column.values()], shares[s]) for s in states]
    found = []
    for group in [*itertools.combinations(measured, 2), measured][: 400 * (len(measured) > 1)]:
        order = np.arange(len(states))
        order[list(group)] = group[::-1]
        same_rates = all(formulas.get(renamed(m, space, order)) == f for m, f in formulas.items())
        if same_rates and all(traits[s] == traits[order[s]] for s in states):
            found.append(order)
    return found


def renamed(move: str, space: Space, order: np.ndarray) -> str:
    return ARROW.join(space.states[order[space.states.index(end)]] for end in endpoints(move))


def with_findings(
    fit: MultiStateFit, problems: tuple[Problem, ...], notes: tuple[str, ...] = ()
) -> MultiStateFit:
    estimate = fit.estimate
    return replace(
        fit,
        estimate=replace(
            estimate, problems=estimate.problems + problems, notes=estimate.notes + notes
        ),
    )
