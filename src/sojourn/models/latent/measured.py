"""Hidden states that are seen only through measurements."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sojourn import limits
from sojourn.arguments import ByLabel, Normalised, default, is_count
from sojourn.data import columns
from sojourn.data.columns import missing
from sojourn.data.far_values import refuse_codes
from sojourn.data.graph import state_index
from sojourn.data.intervals import ABSENT, UNKNOWN, Intervals, Reading, Scheme, no_outcome
from sojourn.data.labels import coded, is_number, label, matching, recoded
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.models.latent.evidence import Evidence
from sojourn.models.latent.hidden import ByName, HiddenStates
from sojourn.models.latent.known import FLAG, STATE
from sojourn.models.latent.outcomes import CATEGORICAL, CONSTANT, Outcome
from sojourn.models.latent.space import Space
from sojourn.notes import option
from sojourn.results.dynamics import Simulated
from sojourn.wording import listed, quoted

_MOST_STATES = 20

Outcomes = Outcome | str | Sequence[Outcome | str]  # of one state


@dataclass(frozen=True)
class Hidden(HiddenStates):
    """Hidden states that show only through outcomes: a hidden Markov, or latent Markov, model.

    Outcomes are independent given the state, and any may be missing. Keys are `column[state]:term`
    and `column[state]:sd` or the like. A state such as death, which a constant marks, needs no
    outcome for the other columns.

    Parameters
    ----------
    outcomes
        For each state: an `Outcome`, a family's name, or a list with one a column. With
        `states`, just one of these, which then serves every state.
    states
        The number of states, which are then called "1", "2" and so on.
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

    Examples
    --------
    >>> import sojourn as sj
    >>> outcomes = {"well": "normal", "ill": "normal", "dead": sj.Outcome("constant", value=999)}
    >>> model = sj.MultiState("well->ill->dead", hidden=sj.Hidden(outcomes))
    """

    outcomes: Normalised[ByLabel[Outcomes] | Outcomes, dict[str, tuple[Outcome, ...]]] = default(
        dataclasses.MISSING
    )
    _: KW_ONLY
    states: int | None = None

    title = "Hidden Markov model"
    usual_coding = STATE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.states is not None:
            self._number_states(self.states)
        if not isinstance(self.outcomes, Mapping):
            raise ModelError(
                "Give outcomes by state, as in {'well': 'normal', 'ill': 'normal'}, or give the "
                f"number of states with {option('states')}."
            )
        outcomes = {}
        for state, given in self.outcomes.items():
            several = given if isinstance(given, list | tuple) else [given]
            outcomes[label(state)] = tuple(
                item if isinstance(item, Outcome) else Outcome(item) for item in several
            )
        object.__setattr__(self, "outcomes", outcomes)

    def _number_states(self, size: int) -> None:
        if not is_count(size, 1, _MOST_STATES):
            raise ModelError(f"states should be a whole number from 1 to {_MOST_STATES}.")
        names = [str(number + 1) for number in range(size)]
        if not isinstance(self.outcomes, Mapping):
            object.__setattr__(self, "outcomes", dict.fromkeys(names, self.outcomes))
        if [label(state) for state in self.outcomes] != names:
            raise ModelError("With states, give the outcomes once, and not by state.")
        object.__setattr__(self, "states", int(size))

    def in_words(self) -> str:
        return "States were hidden, and outcomes were independent given the state."

    def check(self, space: Space, exact: np.ndarray) -> None:

        given = space.mask(tuple(state for state, own in self.outcomes.items() if own))
        if not given.all() or len(self.outcomes) > len(given):
            raise ModelError(f"Give each of {quoted(space.states, 12)} its outcome, once.")
        for state, own in self.outcomes.items():
            marked = self.known or any(outcome.family == CONSTANT for outcome in own)
            if exact[state_index(state, space.states)] and not marked:
                raise ModelError(
                    f"{state!r} is in exact_entry, so it must be seen without error. Give it "
                    "Outcome('constant', value=...), or name it in a column of known states."
                )

    def settled(self, panel: Panel, labels: tuple[str, ...]) -> "Hidden":
        """With every column named, and every categorical outcome's categories listed."""
        table = panel.table
        named = {
            state: [replace(o, column=table.resolve(o.column or panel.state)) for o in own]
            for state, own in self.outcomes.items()
        }
        every = [outcome for own in named.values() for outcome in own]
        if any(outcome.column == "initial" for outcome in every):
            raise ModelError("Rename the column 'initial': its keys are the initial states'.")

        def listing(outcome: Outcome) -> Outcome:
            if outcome.family != CATEGORICAL or outcome.categories:
                return outcome
            marks = [o.value for o in every if o.column == outcome.column and o.value]
            seen = coded(table.column(str(outcome.column)))[1]
            if len(seen) > limits.STATES:
                raise DataError(f"{outcome.column!r} has over {limits.STATES} categories.")
            return replace(outcome, categories=[c for c in seen if not matching(c, marks)])

        outcomes = {state: list(map(listing, own)) for state, own in named.items()}
        return replace(self, outcomes=outcomes).with_coding(panel, labels)

    def resized(self, size: int) -> "Hidden":
        """The same outcomes in another number of states."""
        first, *others = self.outcomes.values()
        if self.states is None or self.known or any(own != first for own in others):
            raise ModelError(
                "To vary the number of hidden states, describe them alike, as in "
                "sj.Hidden(outcomes, states=2), with none known."
            )
        if self.initial not in (None, tuple(self.outcomes)):
            raise ModelError("To vary the number of hidden states, leave initial to be estimated.")
        return replace(self, outcomes=first, states=size, initial=None)

    def by_column(self, space: Space) -> dict[str, dict[int, Outcome]]:
        """A settled description's outcomes, by column and then by state."""
        found: dict[str, dict[int, Outcome]] = {}
        for name, own in self.outcomes.items():
            state = state_index(name, space.states)
            for outcome in own:
                if (
                    found.setdefault(str(outcome.column), {}).setdefault(state, outcome)
                    is not outcome
                ):
                    raise ModelError(f"{name!r} has two outcomes for {outcome.column!r}.")
        return {column: dict(sorted(own.items())) for column, own in found.items()}

    def equations_of(self, state: str, outcome: str, space: Space) -> list[str]:
        index = space.states.index(state)
        return [
            parameter.name
            for column, own in self.by_column(space).items()
            if index in own
            for parameter in own[index].parameters(column, state)
        ]

    @property
    def formulas(self) -> list[str]:
        return [outcome.formula for own in self.outcomes.values() for outcome in own]

    def is_doubtful(self, state: str, space: Space) -> bool:
        index = space.states.index(state)
        codes = (_codes(outcomes, space) for outcomes in self.by_column(space).values())
        return not any(list(own.values()).count(own.get(index, "")) == 1 for own in codes)

    def by_design(self, kept: Intervals) -> tuple[Self, list[str]]:
        return self, []

    def reading(self, panel: Panel, space: Space, scheme: Scheme) -> Reading:
        recorded, evidence = self._read(panel, space, scheme)
        sole = evidence.possible.sum(axis=1) == 1
        stated = np.where(evidence.shown >= 0, evidence.shown, UNKNOWN)
        shown = np.where(sole, evidence.possible.argmax(axis=1), stated)
        return Reading(np.where(recorded, shown, ABSENT), no_outcome(listed(evidence.measurements)))

    def evidence(self, kept: Intervals, space: Space) -> Evidence:
        found, added = self._read(kept.panel, space, kept.scheme)[1], kept.added
        return Evidence(
            np.where(added[:, None], kept.scheme.sets[-1], found.possible),
            found.known | added,
            np.where(added, kept.shown, found.shown),
            [replace(emission, visits=emission.visits & ~added) for emission in found.emissions],
            {column: np.where(added, np.nan, y) for column, y in found.measurements.items()},
        )

    def _read(self, panel: Panel, space: Space, scheme: Scheme) -> tuple[np.ndarray, Evidence]:
        """Which rows record anything, and what."""
        table, by_column = panel.table, self.by_column(space)
        cells = {column: _Cells(table, column) for column in by_column}
        labels, censored, exact = scheme.labels, scheme.censored, scheme.mask(scheme.exact_entry)
        sets = np.vstack([scheme.sets, np.ones(len(space.states), dtype=bool)])
        shown = self.stated(panel, labels)
        if self.known_as == FLAG and panel.state in cells:
            cells[panel.state].present &= shown < 0
        named = sets[shown]
        for code in censored if panel.state in cells else ():
            rows = cells[panel.state].set_aside(code)
            named[rows] &= sets[labels.index(code)]
            shown[rows & (shown < 0)] = labels.index(code)
        recorded = np.any([shown >= 0, *(own.present for own in cells.values())], axis=0)

        marks = _marks(space, exact, by_column, cells)
        marked: Any = np.any([np.zeros(len(panel), dtype=bool), *marks.values()], axis=0)
        possible = named & ~marked[:, None]
        for state, mark in marks.items():
            possible[:, state] = named[:, state] & (mark | (shown >= 0) & ~marked)
        emissions, measurements = [], {}
        for column, outcomes in by_column.items():
            own = cells[column]
            # A marked row's other cells are read only if the marked state has outcomes for them.
            ignored = [mark for state, mark in marks.items() if state not in outcomes]
            present = own.present & ~np.any([np.zeros_like(marked), *ignored], axis=0)
            y = measurements[column] = own.values(outcomes, _codes(outcomes, space), present)
            spread = float(np.nanstd(y)) if np.isfinite(y).any() else 1.0
            for state, outcome in outcomes.items():
                parameters = outcome.parameters(column, space.states[state], spread or 1.0)
                if outcome.family == CONSTANT:
                    possible[:, state] &= own.shows(outcome.value) | ~present
                    continue
                if outcome.family == CATEGORICAL:
                    codes = np.where(present, own.positions(outcome.categories), -1)
                    emission = outcome.classified(state, parameters, codes)
                else:
                    emission = outcome.measured(state, parameters, table, y)
                emissions.append(replace(emission, column=column))
                possible[:, state] &= emissions[-1].visits | ~present
        if (ruled_out := ~possible.any(axis=1)).any():
            raise DataError(
                f"No state can give what is recorded at {table.where(ruled_out)}. Correct the "
                "row, or choose a family that allows the value."
            )
        emissions = [replace(e, visits=e.visits & possible[:, e.state]) for e in emissions]
        return recorded, Evidence(possible, shown >= 0, shown, emissions, measurements)

    def record(
        self, space: Space, visits: Simulated, at: ByName, rng: np.random.Generator
    ) -> dict[str, Any]:
        table, states = visits.table, visits.states
        made: dict[str, Any] = {}
        for column, outcomes in self.by_column(space).items():
            textual = any(o.categories or not is_number(o.value or "0") for o in outcomes.values())
            values = made[column] = np.full(len(states), np.nan, object if textual else float)
            taken = ~missing(table, [column]) if table.has(column) else True
            for state, own in outcomes.items():
                names = [p.name for p in own.parameters(column, space.states[state])]
                if own.family == CONSTANT:
                    values[states == state] = own.value
                elif (rows := np.flatnonzero((states == state) & taken)).size:
                    values[rows] = own.draw(table.take(rows), at(names, rows), rng)
        is_true, known = self.stated_in(visits, space)
        if is_true.any():
            cells = np.array(made.get(visits.outcome, np.nan * states), dtype=object)
            cells[is_true] = np.take(space.states, states[is_true])
            made[visits.outcome] = cells
        return made | known


def _codes(outcomes: dict[int, Outcome], space: Space) -> dict[int, str]:
    """By state, those of one column's constants that no distribution there can give."""
    varying = [outcome for outcome in outcomes.values() if outcome.family != CONSTANT]
    constants = {state: o.value for state, o in outcomes.items() if o.family == CONSTANT}
    absorbing = {value for state, value in constants.items() if space.absorbing[state]}
    return {
        state: value
        for state, value in constants.items()
        if not any(outcome.can_give(value, value in absorbing) for outcome in varying)
    }


def _marks(
    space: Space,
    exact: np.ndarray,
    by_column: dict[str, dict[int, Outcome]],
    cells: dict[str, "_Cells"],
) -> dict[int, np.ndarray]:
    """For each state that is never in doubt, the visits at which a constant marks it."""
    marks = {}
    for state, name in enumerate(space.states):
        own = {column: outcomes.get(state) for column, outcomes in by_column.items()}
        shown = [cells[c].shows(o.value) for c, o in own.items() if o and o.family == CONSTANT]
        if None in own.values() and not shown:
            raise ModelError(f"Give {name!r} an outcome for each of {quoted(own)}, or a constant.")
        if exact[state] or None in own.values():
            marks[state] = np.any([np.zeros_like(next(iter(cells.values())).present), *shown], 0)
    return marks


class _Cells:
    """A column that may mix numbers with labels."""

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name = table, name
        self.present = ~missing(table, [name])

    @cached_property
    def _coded(self) -> tuple[np.ndarray, tuple[str, ...]]:
        return coded(self.table.column(self.name))

    def positions(self, labels: tuple[str, ...]) -> np.ndarray:
        codes, seen = self._coded
        return recoded(codes, [matching(name, labels) for name in seen], labels)

    def shows(self, value: str) -> np.ndarray:
        if self.table.column(self.name).dtype.kind not in "fiu":
            return np.asarray(self.present & (self.positions((value,)) == 0))
        number = float(value) if is_number(value) else np.nan
        return np.asarray(self.present & (columns.numbers(self.table, self.name) == number))

    def set_aside(self, code: str) -> np.ndarray:
        rows = self.shows(code)
        self.present = self.present & ~rows
        return rows

    def values(
        self, outcomes: dict[int, Outcome], codes: dict[int, str], present: np.ndarray
    ) -> np.ndarray:
        """Numbers or category codes, with NaN in the cells that only a constant can give."""
        varying = [o for o in outcomes.values() if o.family != CONSTANT]
        kinds = {o.family == CATEGORICAL or o.distribution.discrete for o in varying}
        if len(kinds) > 1:
            raise ModelError(f"{self.name!r} cannot be discrete in one state and not in another.")
        for code in codes.values():
            present = present & ~self.shows(code)
        values = np.full(len(present), np.nan)
        if all(o.family == CATEGORICAL for o in varying):
            values[present] = self._coded[0][present]
        else:
            values[present] = columns.numbers(self.table.take(present), self.name)
            if kinds == {False}:  # counts have no range
                refuse_codes(self.table, self.name, values)
        return values
