"""Hidden states that have lost their meaning."""

from collections.abc import Iterator

import numpy as np

from sojourn.data.graph import ARROW
from sojourn.estimation.problems import Problem
from sojourn.models.latent.fit import DecodingFit
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.misclassified import Misclassified
from sojourn.notes import Note, option

# The power of each parameter that grows with a distribution's width.
_WIDTH = {"sd": 1.0, "sdlog": 1.0, "scale": 1.0, "shape": -0.5, "precision": -0.5}


def hidden_problems(fit: DecodingFit) -> tuple[Problem, ...]:
    if isinstance(fit.model.hidden, Hidden):
        return tuple(_collapsed(fit))
    is_misread = isinstance(fit.model.hidden, Misclassified)
    return tuple(_switched(fit)) if is_misread and fit.converged else ()


def _collapsed(fit: DecodingFit) -> Iterator[Problem]:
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


def _switched(fit: DecodingFit) -> Iterator[Problem]:
    matrix = fit.error_matrix(fit.at_estimate(fit.held_still()))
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
