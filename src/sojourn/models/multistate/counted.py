"""What differs in a multi-state model when its data are tables of counts."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sojourn.errors import ModelError
from sojourn.estimation.estimate import HIGH, LOW
from sojourn.estimation.problems import Problem
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.notes import Note, as_note, option
from sojourn.results.weighting import WEIGHTS
from sojourn.wording import listed

if TYPE_CHECKING:
    from sojourn.models.multistate.model import MultiState

_FOR_VISITS = (
    *("hidden", "censored", "phases", "exact_entry", "exact_times", "observation_type"),
    *("followed_until", "cuts", "advancing"),
)


def refuse_options(model: "MultiState") -> None:
    if given := [name for name in _FOR_VISITS if getattr(model, name)]:
        raise ModelError(
            f"A table shows only the states at the two ends of its horizon, so {option(given[0])} "
            "cannot go with it. Leave that out, or fit a Panel of the subjects' own records."
        )


def with_one_boundary(fit: MultiStateFit) -> MultiStateFit:
    """Rates of 0 are routine in a table, so together they make one problem."""
    estimate = fit.estimate
    status = dict(zip(estimate.keys, estimate.status, strict=True))
    names = {e.keys[0]: e.name for e in fit.equations if e.keys[0].endswith(":Intercept")}
    zeros, others = list[Problem](), list[Problem]()
    for problem in estimate.problems:
        first = problem.params[0]
        is_level = problem.kind == "boundary" and first in names and status[first] == LOW
        is_zero = is_level and not {status[key] for key in problem.params[1:]} & {LOW, HIGH}
        (zeros if is_zero else others).append(problem)
    if len(zeros) > 1:
        message = Note(
            f"{len(zeros)} of the {len(fit.transitions)} rates are estimated at 0: "
            f"{listed((names[problem.params[0]] for problem in zeros), 50)}.",
            remedy=(
                "That is usual for rare moves, which can still be made by way of other states. "
                "Each has an upper limit, and the intervals of predictions allow for it.",
            ),
        )
        zeros = [Problem("boundary", tuple(k for p in zeros for k in p.params), message)]
    notes = tuple(note for note in fit.sample.notes if as_note(note).kind != WEIGHTS)
    return replace(
        fit,
        estimate=replace(estimate, problems=(*zeros, *others)),
        sample=replace(fit.sample, notes=notes),
    )
