"""What all models with hidden states share: where records start, and which rows are certain."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from sojourn.arguments import InitialArgument, Normalised, default, is_real
from sojourn.attributes import HidesInternals
from sojourn.data.intervals import Intervals, Reading, Scheme
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.models.latent.evidence import Evidence
from sojourn.models.latent.initial import Initial, InitialStates
from sojourn.models.latent.space import Space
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
    origin: float | None = None

    title: ClassVar[str]

    _internal = (
        "check reading evidence equations_of record formulas is_doubtful final_states settled "
        "by_design in_words by_column mistakes"
    )

    def __post_init__(self) -> None:
        initial = Initial.read(self.initial, self.initial_formula)
        object.__setattr__(self, "initial", initial.states)
        object.__setattr__(self, "initial_formula", initial.formula)
        if not isinstance(self.known, str | None):
            raise ModelError("known should be the name of a column.")
        if not (self.origin is None or is_real(self.origin)):
            raise ModelError("origin should be a number on the time scale.")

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
    def settled(self, panel: Panel) -> Self:
        """The description with whatever it leaves to the columns filled in."""

    @abstractmethod
    def by_design(self, kept: Intervals) -> tuple[Self, list[str]]:
        """With what the first visits show of the study's design, and a note."""
