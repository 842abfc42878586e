"""What all models with hidden states share: where records start, and which rows are certain."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sojourn.data.graph import as_labels, state_index
from sojourn.data.labels import label
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.formulas.parsing import parse
from sojourn.models.multistate.arguments import is_real
from sojourn.models.multistate.evidence import Emission, Evidence, Parameter, category_rows
from sojourn.models.multistate.space import Space
from sojourn.wording import quoted

Censored = Mapping[str, tuple[str, ...]]


class Simulated(NamedTuple):
    """Visits whose true states have been drawn."""

    table: Table
    states: np.ndarray
    opens: np.ndarray  # a mask of subjects' first visits
    timed: np.ndarray  # a mask of those in a state of exact_entry
    outcome: str  # the state column
    predictors: Callable[[list[str], np.ndarray], np.ndarray]  # (names, rows) gives (names, n)


@dataclass(frozen=True, kw_only=True)
class HiddenStates(ABC):
    """`initial` is the distribution of the true state at a subject's first visit.

    A dict fixes it. A list of states has it estimated over them, with `initial_formula` on the
    log odds against the first. By default it is estimated over the states that first visits can
    be in. A first visit whose state is known is conditioned on.

    With `origin`, the distribution holds at that time instead, such as an age, and each record is
    conditioned on the subject not having died before their first visit (late entry).
    """

    initial: Any = None
    initial_formula: str = "~ 1"
    known: str | None = None
    origin: float | None = None

    title: ClassVar[str]

    def __post_init__(self) -> None:
        initial = self.initial
        if hasattr(initial, "items"):
            initial = {label(state): share for state, share in initial.items()}
            shares = list(initial.values())
            if not all(is_real(p) and p >= 0 for p in shares) or abs(sum(shares) - 1) > 1e-6:
                raise ModelError("Initial probabilities should not be negative, and sum to 1.")
        elif initial is not None and not (initial := as_labels(initial)):
            raise ModelError("initial should name one or more states.")
        object.__setattr__(self, "initial", initial)
        object.__setattr__(self, "initial_formula", parse(self.initial_formula).text)
        is_fixed = isinstance(initial, dict) or len(initial or ()) == 1
        if is_fixed and parse(self.initial_formula).columns:
            raise ModelError("With initial_formula, give initial as a list of two or more states.")
        if not isinstance(self.known, str | None):
            raise ModelError("known should be the name of a column.")
        if not (self.origin is None or is_real(self.origin)):
            raise ModelError("origin should be a number on the time scale.")

    def check(self, space: Space, exact: np.ndarray) -> None:
        """Refuse what does not suit the model's states. `exact` marks those in exact_entry."""
        if space.mask(tuple(self.initial or ())).sum() < len(self.initial or ()):
            raise ModelError("initial names a state twice.")

    @abstractmethod
    def read(self, panel: Panel, space: Space, censored: Censored, exact: np.ndarray) -> Evidence:
        """What each visit says about the true state."""

    @abstractmethod
    def equations_of(self, state: str, outcome: str, space: Space) -> list[str]:
        """The names of the predictors for what is recorded in a state."""

    @abstractmethod
    def record(self, space: Space, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        """The columns that would be recorded."""

    @abstractmethod
    def is_doubtful(self, state: str, space: Space) -> bool:
        """Whether a record can fail to show for certain that the state was reached."""

    def final_states(self, space: Space, exact: np.ndarray) -> np.ndarray:
        """A mask of the states that end a record. One that is seen with error need not."""
        sure = [not self.is_doubtful(state, space) for state in space.states]
        return np.asarray(space.absorbing & (exact | sure))

    def settled(self, panel: Panel) -> Self:
        """The description with whatever it leaves to the data filled in, except `initial`."""
        return self

    def with_initial(
        self,
        space: Space,
        final: np.ndarray,
        evidence: Evidence,
        everyone: np.ndarray,
        firsts: np.ndarray,
    ) -> tuple[Self, list[str]]:
        """With `initial` chosen, and a note. Of `everyone`'s first visits, `firsts` need it."""
        if self.initial is not None:
            return self, []
        possible = evidence.possible[firsts]
        if self.origin is not None:
            candidates = ~final
        elif not len(firsts):  # the likelihood has no use for it, but other panels may
            if parse(self.initial_formula).columns:
                raise ModelError("Every first state is known, so initial_formula has no effect.")
            shares = evidence.possible[everyone].mean(axis=0).tolist()
            return replace(self, initial=dict(zip(space.states, shares, strict=True))), []
        else:
            # A final state is a place to start only if a first visit can be nothing else.
            stuck = ~(possible & ~final).any(axis=1)
            candidates = possible.any(axis=0) & ~final | possible[stuck].any(axis=0)
        states = tuple(np.array(space.states, dtype=object)[candidates])
        note = f"The chances of starting in {quoted(states)} are estimated."
        return replace(self, initial=states), [note] * (len(states) > 1)

    def initial_shares(self, space: Space) -> np.ndarray:
        """The fixed probabilities, or 1 for each state whose probability is estimated."""
        if not isinstance(self.initial, dict):
            return 1.0 * space.mask(self.initial)
        shares = np.zeros(len(space.states))
        shares[[state_index(s, space.states) for s in self.initial]] = list(self.initial.values())
        return np.asarray(shares / shares.sum())

    def initial_equations(self, space: Space) -> dict[int, str]:
        """The predictor of each estimated state. The first, the base, has none of its own."""
        if isinstance(self.initial, dict) or len(self.initial) < 2:
            return {}
        states = [state_index(state, space.states) for state in self.initial]
        return {state: f"initial[{space.states[state]}]" for state in states}

    def initial_emissions(self, space: Space, firsts: np.ndarray) -> list[Emission]:
        """The estimated probabilities, as a density of each state at the visits in a mask."""
        names = self.initial_equations(space)
        parameters = tuple(Parameter(n, self.initial_formula, "odds") for n in names.values())[1:]
        return [
            Emission(
                state,
                parameters,
                firsts,
                lambda rows, own=own: category_rows(np.tile(own[:, None], len(rows))),  # type: ignore[misc]
                lambda rows: [0.0] * len(parameters),
            )
            for state, own in zip(names, np.eye(len(names), dtype=bool), strict=True)
        ]
