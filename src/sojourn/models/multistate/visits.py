"""A panel checked against a transition graph, and the intervals that remain."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sojourn.data.columns import missing
from sojourn.data.graph import ARROW, reachable
from sojourn.data.labels import coded
from sojourn.data.ordering import continuing
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.notes import CAUTION, Note, left_out
from sojourn.wording import counted, listed

if TYPE_CHECKING:
    from sojourn.models.multistate.model import MultiState

SNAPSHOT, ENTRY, TRANSITION = 0, 1, 2
_TYPES = {"1": SNAPSHOT, "2": TRANSITION, "3": ENTRY}
_TYPES |= {"snapshot": SNAPSHOT, "transition": TRANSITION, "entry": ENTRY}


class Intervals(NamedTuple):
    """Pairs of consecutive usable visits: those that are `kept`."""

    kept: "Selection"
    codes: np.ndarray  # of every visit in the panel, in the model's states
    n_subjects: int
    notes: tuple[str, ...]


def pairs_seen(panel: Panel) -> tuple[str, ...]:
    """The changes of state between consecutive visits."""
    moves = np.argwhere(panel.pair_counts() * ~np.eye(len(panel.states), dtype=bool))
    if not len(moves):
        raise DataError("Nobody changes state, so there are no transitions to estimate.")
    return tuple(panel.states[r] + ARROW + panel.states[s] for r, s in moves)


def guess_note(transitions: Sequence[str]) -> str:
    """What the user is told when `pairs_seen` stands in for a list of transitions."""
    return Note(
        "No transitions were given, so the pairs seen at consecutive visits are used: "
        f"{listed(transitions, 40)}. Leave out any that only happens by way of another state.",
        CAUTION,
    )


class Selection:
    """The visits of a panel that are still in use, and a sentence on each kind left out.

    `continues` says whether each is followed by another of its subject.
    """

    def __init__(self, panel: Panel, recorded: np.ndarray, outcome: str) -> None:
        self.panel, self.continues, self.dropped = panel, panel.continues, list(panel.dropped)
        self._visits: np.ndarray | None = None
        self.leave_out(~recorded, f"with no {outcome}, and joined the visits either side")

    @property
    def is_whole(self) -> bool:
        return len(self.continues) == len(self.panel)

    @property
    def visits(self) -> np.ndarray:
        if self._visits is None:
            self._visits = np.arange(len(self.panel))
        return self._visits

    @visits.setter
    def visits(self, visits: np.ndarray) -> None:
        self._visits = visits
        self.continues = continuing(self.panel.subject[visits])

    def of(self, values: np.ndarray) -> np.ndarray:
        """Values for all the panel's visits, at those in use."""
        return values if self.is_whole else values[self.visits]

    def positions(self, chosen: np.ndarray) -> np.ndarray:
        """Positions among the visits in use, as positions in the panel."""
        return chosen if self.is_whole else self.visits[chosen]

    def leave_out(self, unusable: np.ndarray, reason: str) -> None:
        if unusable.any():
            place = self.panel.table.where(self.visits[unusable])
            self.dropped.append(left_out(unusable.sum(), reason, place))
            self.visits = self.visits[~unusable]

    def pass_over(self, repeats: np.ndarray) -> list[str]:
        """Rows that repeat an absorbing state have probability 1, so they earn only a note."""
        if not repeats.any():
            return []
        self.visits = self.visits[~repeats]
        return [Note("Left out {count} that repeat an absorbing state.", count=repeats.sum())]

    def require(self, columns: Sequence[str], needed: Callable[[np.ndarray], np.ndarray]) -> None:
        """Leave out visits that lack a value. `needed` narrows a mask of such visits."""
        gaps = {name: self.of(missing(self.panel.table, [name])) for name in columns}
        if any(gap.any() for gap in gaps.values()):
            unusable = needed(np.any(list(gaps.values()), axis=0))
            names = listed(name for name, gap in gaps.items() if (gap & unusable).any())
            reason = f"with a missing value of {names}, and joined the visits either side"
            self.leave_out(unusable, reason)

    def require_for_rates(self, columns: Sequence[str]) -> None:
        self.require(columns, lambda gaps: gaps & self.continues)  # a last row's are never used

    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions in the panel at which each interval begins and ends."""
        opens = np.flatnonzero(self.continues)
        return self.positions(opens), self.positions(opens + 1)

    def followed(self) -> tuple[int, list[str]]:
        """The number of subjects with an interval, which must be some, and a note on the rest."""
        if not (n_subjects := int(np.count_nonzero(self.continues[:-1] > self.continues[1:]))):
            raise DataError(" ".join(["No subject has two usable visits.", *self.dropped]))
        idle = self.panel.n_subjects - n_subjects
        verb = "adds" if idle == 1 else "add"
        note = f"{counted(idle, 'subject')} with only one usable row {verb} nothing to the fit."
        return n_subjects, [note] * bool(idle)

    @property
    def notes(self) -> list[str]:
        return [note for note in self.panel.notes if note not in self.dropped]


def usable_intervals(
    panel: Panel, states: tuple[str, ...], allowed: np.ndarray, covariates: Sequence[str]
) -> Intervals:
    """Refuse impossible moves. Leave out, and count, the rows that cannot be used."""
    codes, notes = panel.codes_in(states)
    kept = Selection(panel, codes >= 0, panel.state)
    if not reachable(allowed).all():
        _refuse_impossible(kept, states, allowed, kept.of(codes))
        absorbed = kept.continues & (allowed.sum(axis=1) == 0).take(kept.of(codes))
        notes += kept.pass_over(np.roll(absorbed, 1))
    kept.require_for_rates(covariates)
    n_subjects, idle = kept.followed()
    return Intervals(kept, codes, n_subjects, (*kept.notes, *notes, *idle))


def observation_types(
    model: "MultiState",
    panel: Panel,
    begin: np.ndarray,
    end: np.ndarray,
    changed: np.ndarray,
    exact: np.ndarray,
) -> tuple[np.ndarray, list[str]]:
    """How each interval's end was observed, and notes on any that is read otherwise than given.

    `changed` marks a state that is certainly new, and `exact` one in `exact_entry`.
    """
    types = np.full(len(end), TRANSITION if model.exact_times else SNAPSHOT, dtype=np.int8)
    notes = []
    if model.observation_type is not None:
        types[:] = _types_in(panel.table.take(end), model.observation_type)
    if (joined := (types == TRANSITION) & (end - begin > 1)).any():
        types[joined] = np.where(changed[joined], ENTRY, SNAPSHOT)
        notes.append("Where a row was left out, the path between its neighbours is unknown.")
    if (exact & ~changed & (types == SNAPSHOT)).any():
        notes.append("A row that repeats an exact_entry state is read as a visit, not a new entry.")
    types[exact & changed & (types == SNAPSHOT)] = ENTRY
    return types, notes


def _types_in(table: Table, column: str) -> np.ndarray:
    codes, labels = coded(table.column(column))
    types = np.array([*(_TYPES.get(name.casefold(), -1) for name in labels), -1])[codes]
    if (types < 0).any():
        raise DataError(
            f"The observation type {column!r} should be 1 or 'snapshot', 2 or 'transition', or 3 "
            f"or 'entry'. Correct {table.where(types < 0)}."
        )
    return types


def refuse_inexact(
    panel: Panel, states: tuple[str, ...], allowed: np.ndarray, at: Intervals, types: np.ndarray
) -> None:
    """An exact transition needs a direct move, and an exact entry a path that ends on one."""
    timed = np.flatnonzero(types)
    begin, end = (visits[timed] for visits in at.kept.intervals())
    first, last = at.codes[begin], at.codes[end]
    direct, entered = allowed | np.eye(len(states), dtype=bool), reachable(allowed) @ allowed
    possible = np.where(types[timed] == ENTRY, entered[first, last], direct[first, last])
    if not possible.all():
        bad = int(possible.argmin())
        origin, destination = states[first[bad]], states[last[bad]]
        raise DataError(
            f"An exactly timed move from {origin!r} to {destination!r} at "
            f"{panel.table.where([begin[bad], end[bad]])}, which the model "
            "does not allow. Add the transition, or mark the row as a snapshot."
        )


def _refuse_impossible(
    kept: Selection, states: tuple[str, ...], allowed: np.ndarray, seen: np.ndarray
) -> None:
    possible = reachable(allowed).take(seen[:-1] * len(states) + seen[1:])
    impossible = np.flatnonzero(kept.continues[:-1] & ~possible)
    if not len(impossible):
        return
    at = impossible[0]
    origin, destination = states[seen[at]], states[seen[at + 1]]
    place = kept.panel.table.where(kept.visits[at : at + 2])
    others = f" In all, {len(impossible):,} moves are impossible." * (len(impossible) > 1)
    if not allowed[seen[at]].any():
        raise DataError(
            f"An observation after the absorbing state {origin!r}: {destination!r} follows it at "
            f"{place}. Correct or remove the row, or allow '{origin}->{destination}' if {origin!r} "
            f"can be left.{others}"
        )
    raise DataError(
        f"A move from {origin!r} to {destination!r} at {place}, which no path of transitions "
        f"allows. Add '{origin}->{destination}' to the model, or correct the row.{others}"
    )
