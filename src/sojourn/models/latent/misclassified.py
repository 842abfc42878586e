"""States that are sometimes recorded as other states (Jackson and others, 2003)."""

import dataclasses
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from sojourn.arguments import Formulas, Normalised, Transitions, default, is_flag
from sojourn.data.graph import ARROW, endpoints, parse_transitions, state_index
from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.labels import categorical
from sojourn.data.panel import Panel
from sojourn.errors import DataError, ModelError
from sojourn.formulas.equations import as_formulas, formula_for_each
from sojourn.formulas.parsing import parse
from sojourn.kernels.logit import logit_probabilities
from sojourn.likelihoods.rows import RowKernel
from sojourn.models.latent.evidence import (
    Emission,
    Evidence,
    Parameter,
    at_their_word,
    category_rows,
)
from sojourn.models.latent.hidden import ByName, HiddenStates
from sojourn.models.latent.known import FLAG, STATE
from sojourn.models.latent.space import Space
from sojourn.notes import Note, option
from sojourn.processes.process import draw_states
from sojourn.results.dynamics import Simulated
from sojourn.results.words import named

_STRAYS = 0.005  # of the first visits


@dataclass(frozen=True)
class Misclassified(HiddenStates):
    """States that are recorded with error.

    Parameters
    ----------
    errors
        The mistakes that can be made, as `"true->observed"`.
    formula
        The log odds of each against a correct reading, keyed `error[a->b]:term`: one string, or a
        dict by error.
    initial
        The distribution of the true state at a first visit. A dict fixes it, and a list of states
        has it estimated over them. By default it is estimated over all that first visits can be in.
    initial_formula
        Covariates on the log odds of each initial state against the first; by default, those of the
        rates.
    known
        A column that holds the true state where it is known, and is blank or 0 elsewhere. Or a 0/1
        flag for the rows whose state column is the true state, in place of a reading.
    known_as
        "state" or "flag", which by default the column's values decide.
    origin
        A time, such as an age, at which `initial` holds instead. Each record is then conditioned on
        survival to its first visit (left truncation).
    first_known
        Whether first visits have no error. By default they have none if all, or all but a stray
        few, show one state.

    References
    ----------
    Jackson, Sharples, Thompson, Duffy and Couto (2003). Multistate Markov models for disease
    progression with classification error. JRSS D 52, 193-209.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.Misclassified(["mild<->severe"], initial={"mild": 1}).errors
    ('mild->severe', 'severe->mild')
    """

    errors: Normalised[Transitions, tuple[str, ...]] = default(dataclasses.MISSING)
    formula: Formulas = "~ 1"
    _: KW_ONLY
    first_known: bool | None = None

    title = "Multi-state Markov model with misclassification"
    usual_coding = FLAG

    def __post_init__(self) -> None:
        super().__post_init__()
        none = isinstance(self.errors, list | tuple) and not self.errors
        object.__setattr__(self, "errors", () if none else parse_transitions(self.errors))
        object.__setattr__(self, "formula", as_formulas(self.formula))
        formula_for_each(self.formula, self.errors)
        if not (self.first_known is None or is_flag(self.first_known)):
            raise ModelError(f"first_known is True or False. For a column, use {option('known')}.")

    def mistakes(self, space: Space) -> dict[int, dict[int, str]]:
        """For each true state with any, the states it can be recorded as, and those errors."""
        found: dict[int, dict[int, str]] = {}
        for error in self.errors:
            true, seen = (state_index(state, space.states) for state in endpoints(error))
            if true == seen or seen in found.setdefault(true, {}):
                raise ModelError(f"The error {error!r} repeats another, or is no error.")
            found[true][seen] = error
        return dict(sorted(found.items()))

    def in_words(self) -> str:
        return f"States were hidden, and could be misclassified as {named(self.errors)}."

    def check(self, space: Space, exact: np.ndarray) -> None:

        for true, errors in self.mistakes(space).items():
            if crossing := [error for seen, error in errors.items() if exact[seen] != exact[true]]:
                raise ModelError(
                    f"Remove the error {crossing[0]!r}: an exactly timed entry cannot be confused "
                    "with a state seen at a visit."
                )

    def settled(self, panel: Panel, labels: tuple[str, ...]) -> Self:
        return self.with_coding(panel, labels)

    def reading(self, panel: Panel, space: Space, scheme: Scheme) -> None:
        return None

    def by_design(self, kept: Intervals) -> tuple[Self, list[str]]:
        """First visits that show one state do so by design, and say nothing about errors.

        A stray cell changes nothing. Between that and a real mix the user must say, so that no
        one cell turns one model into the other.
        """
        firsts = kept.firsts[~np.isin(kept.panel.subject[kept.firsts], kept.late)]
        if self.first_known is not None or not len(firsts):
            return self, []
        counts, as_readings = np.bincount(kept.shown[firsts]), replace(self, first_known=False)
        usual, strays = int(counts.argmax()), max(1, int(_STRAYS * len(firsts)))
        others, states = len(firsts) - counts[usual], kept.scheme.states
        if others > min(2 * strays, len(firsts) / 10) or usual >= len(states):
            return as_readings, []
        which = (
            f"All but {others} of the first visits show" if others else "Every first visit shows"
        )
        shows = f"{which} {states[usual]!r}"
        known = option("first_known", True)
        if self.origin is not None or parse(self.initial_formula or "1").columns:
            return as_readings, []
        if self.initial is not None:
            remedy = (
                "If that is so by design, pass ",
                known,
                ": with ",
                option("initial"),
                " alone, those rows count as readings and make errors look too rare.",
            )
            return as_readings, [Note(f"{shows}.", remedy=remedy)]
        if others > strays:
            raise DataError(
                f"{shows}. If first states were checked on entry, give {known}. If they are "
                f"readings like any other, give {option('first_known', False)}."
            )
        return replace(self, first_known=True), [f"{shows}, so that is taken as known to be true."]

    def equations_of(self, state: str, outcome: str, space: Space) -> list[str]:
        seen = self.mistakes(space).get(space.states.index(state), {})
        return [f"error[{state}{ARROW}{space.states[other]}]" for other in seen]

    @property
    def formulas(self) -> list[str]:
        return list(formula_for_each(self.formula, self.errors).values())

    def is_doubtful(self, state: str, space: Space) -> bool:
        index = space.states.index(state)
        return any(index in (true, *seen) for true, seen in self.mistakes(space).items())

    def evidence(self, kept: Intervals, space: Space) -> Evidence:
        taken, panel = at_their_word(kept), kept.panel
        opens = kept.opens & ~np.isin(panel.subject, kept.late)
        stated = np.where(kept.added, -1, self.stated(panel, kept.scheme.labels))
        known = opens & bool(self.first_known) | kept.added
        if self.known_as != STATE:  # a flagged row is no reading
            known |= stated >= 0
        formulas = formula_for_each(self.formula, self.errors)
        possible, emissions = taken.possible.copy(), []
        for true, errors in self.mistakes(space).items():
            allowed = np.ascontiguousarray(taken.possible.T[[true, *errors]])
            some = allowed.any(axis=0) & ~known
            possible[:, true] |= some
            names = self.equations_of(space.states[true], panel.state, space)
            pairs = zip(names, errors.values(), strict=True)
            parameters = tuple(Parameter(name, formulas[error], "odds") for name, error in pairs)
            start = partial(_rare, len(errors))
            uncertain = some & ~allowed.all(axis=0)
            emissions.append(Emission(true, parameters, uncertain, partial(_rows, allowed), start))
        if self.known_as == STATE:
            possible[stated >= 0] &= kept.scheme.sets[stated[stated >= 0]]
            emissions = [replace(e, visits=e.visits & possible[:, e.state]) for e in emissions]
        return replace(taken, possible=possible, known=known | (stated >= 0), emissions=emissions)

    def record(
        self, space: Space, visits: Simulated, at: ByName, rng: np.random.Generator
    ) -> dict[str, Any]:
        states, (known, stated) = visits.states, self.stated_in(visits, space)
        known |= visits.opens & bool(self.first_known)
        seen = states.copy()
        for true, errors in self.mistakes(space).items():
            if (rows := np.flatnonzero((states == true) & ~known)).size:
                names = self.equations_of(space.states[true], visits.outcome, space)
                probabilities = logit_probabilities(at(names, rows))
                seen[rows] = np.array([true, *errors])[draw_states(probabilities.T, rng)]
        columns = {visits.outcome: categorical(seen, space.states)}
        return columns | stated


def _rows(allowed: np.ndarray, rows: np.ndarray) -> RowKernel:
    return category_rows(allowed.take(rows, axis=1))


def _rare(n_errors: int, rows: np.ndarray) -> list[float]:
    """Starting with errors rare keeps each state's label."""
    return [np.log(0.12 / n_errors)] * n_errors
