"""What all models with hidden states share: where records start, and which rows are certain."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from sojourn.arguments import InitialArgument, Normalised, check_choice, default, is_real
from sojourn.attributes import HidesInternals
from sojourn.data.clock import Clock
from sojourn.data.intervals import Intervals, Reading, Scheme, last_known
from sojourn.data.labels import categorical
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.models.latent.evidence import Evidence
from sojourn.models.latent.initial import Initial, InitialStates
from sojourn.models.latent.known import FLAG, STATE, coding_of, flagged, known_states, positions
from sojourn.models.latent.space import Space
from sojourn.notes import LEFT_OUT, Note
from sojourn.results.dynamics import Simulated

# The predictors of some equations, by name, at some simulated visits; as (names, visits).
ByName = Callable[[list[str], np.ndarray], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class HiddenStates(HidesInternals, ABC):
    """`initial` is the distribution of the true state at a subject's first visit.

    A dict fixes it. A list of states has it estimated over them, with `initial_formula` on the
    log odds against the first. By default it is estimated over the states that first visits can
    be in, with the rates' covariates. A first visit whose state is known is conditioned on.

    With `origin`, the distribution holds at that time instead, such as an age, and each record is
    conditioned on the subject not having died before their first visit (late entry).
    """

    initial: Normalised[InitialArgument, InitialStates] = default(None)
    initial_formula: str | None = None
    known: str | None = None
    known_as: str | None = None
    origin: float | None = None

    title: ClassVar[str]
    usual_coding: ClassVar[str]  # of `known`, where both suit it

    _internal = (
        "check reading evidence equations_of record formulas is_doubtful final_states settled "
        "by_design in_words by_column mistakes first_states starting intervals usual_coding "
        "with_coding stated stated_in resized"
    )

    def __post_init__(self) -> None:
        initial = Initial.read(self.initial, self.initial_formula)
        object.__setattr__(self, "initial", initial.states)
        object.__setattr__(self, "initial_formula", initial.formula)
        if not isinstance(self.known, str | None):
            raise ModelError("known should be the name of a column.")
        if self.known_as is not None:
            check_choice("known_as", self.known_as, (FLAG, STATE))
        if not (self.origin is None or is_real(self.origin)):
            raise ModelError("origin should be a number on the time scale.")

    @property
    def first_states(self) -> Initial:
        return Initial(self.initial, self.initial_formula, self.origin)

    def starting(self, initial: Initial) -> Self:
        return replace(self, initial=initial.states, initial_formula=initial.formula)

    def with_coding(self, panel: Panel, labels: tuple[str, ...]) -> Self:
        """With `known_as` settled, so that other panels are read as this one is."""
        if self.known is None or self.known_as is not None:
            return self
        coding = coding_of(panel.table, self.known, panel.state, labels, self.usual_coding)
        return replace(self, known_as=coding)

    def stated(self, panel: Panel, labels: tuple[str, ...]) -> np.ndarray:
        """Each row's true state where `known` gives it, as a position in `labels`; or else -1."""
        if self.known is None:
            return np.full(len(panel), -1)
        coding = self.known_as or self.usual_coding
        return known_states(panel.table, self.known, coding, panel.state, labels)

    def stated_in(self, visits: Simulated, space: Space) -> tuple[np.ndarray, dict[str, Any]]:
        """The simulated visits whose state column is true by a flag, and the `known` column."""
        table, rows = visits.table, np.zeros(len(visits.states), dtype=bool)
        if self.known is None:
            return rows, {}
        if (self.known_as or self.usual_coding) == FLAG:
            if table.has(self.known):
                rows = flagged(table, self.known)
            return rows, {self.known: 1 * rows}
        stated = visits.entered
        if table.has(self.known):
            stated = stated | (positions(table, self.known, space.states) >= 0)
        states = np.where(stated, visits.states, -1)
        return rows, {self.known: categorical(states, space.states)}

    def intervals(
        self, panel: Panel, space: Space, scheme: Scheme, clock: Clock | None
    ) -> Intervals:
        """The usable visits, for a description that is `settled`."""
        reading, initial = self.reading(panel, space, scheme), self.first_states
        kept = Intervals.of(panel, scheme, clock, reading).without_repeats()
        if not (len(kept.late) and (initial.is_fixed or initial.origin is not None)):
            return kept
        # A stated distribution is wrong for a later visit, by which the subject may have moved.
        begins = self.evidence(kept, space).certain & (initial.origin is None)
        begins |= kept.opens & ~np.isin(kept.panel.subject, kept.late)
        text = (
            "Left out {count} of subjects whose first visit is unusable, so that their starting "
            "state is not described."
        )
        unusable = ~begins[last_known(~begins, kept.panel.subject)]
        return kept.without(unusable, Note(text, LEFT_OUT))

    @abstractmethod
    def in_words(self) -> str:
        """A sentence for the methods."""

    @abstractmethod
    def check(self, space: Space, exact: np.ndarray) -> None:
        """Refuse what does not suit the model's states. `exact` marks those in exact_entry."""

    @abstractmethod
    def reading(self, panel: Panel, space: Space, scheme: Scheme) -> Reading | None:
        """What each row shows, if that is not the label in its state column."""

    @abstractmethod
    def evidence(self, kept: Intervals, space: Space) -> Evidence:
        """What each visit says about the true state."""

    @abstractmethod
    def equations_of(self, state: str, outcome: str, space: Space) -> list[str]:
        """The names of the predictors for what is recorded in a state."""

    @abstractmethod
    def record(
        self, space: Space, visits: Simulated, at: ByName, rng: np.random.Generator
    ) -> dict[str, Any]:
        """The columns that would be recorded."""

    @property
    @abstractmethod
    def formulas(self) -> list[str]:
        """Those of what is recorded."""

    @abstractmethod
    def is_doubtful(self, state: str, space: Space) -> bool:
        """Whether a record can fail to show for certain that the state was reached."""

    def final_states(self, space: Space, exact: np.ndarray) -> np.ndarray:
        """A mask of the states that end a record. One that is seen with error need not."""
        sure = [not self.is_doubtful(state, space) for state in space.states]
        return np.asarray(space.absorbing & (exact | sure))

    @abstractmethod
    def settled(self, panel: Panel, labels: tuple[str, ...]) -> Self:
        """The description with whatever it leaves to the columns filled in."""

    @abstractmethod
    def by_design(self, kept: Intervals) -> tuple[Self, list[str]]:
        """With what the first visits show of the study's design, and a note."""
