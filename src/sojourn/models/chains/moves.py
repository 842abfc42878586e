"""The transitions in a panel: runs of consecutive waves, checked against the moves allowed."""

import numbers
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sojourn.data.graph import ARROW, edges, parse_transitions, reachable, states_of
from sojourn.data.panel import Panel, as_panel
from sojourn.data.sequences import COUNT, CountPanel, count_panel
from sojourn.data.table import Table
from sojourn.data.waves import Waves, as_step
from sojourn.data.weights import Frequency
from sojourn.errors import DataError, ModelError
from sojourn.notes import left_out
from sojourn.results.sample import Sample, responses
from sojourn.results.weighting import read_weights
from sojourn.wording import counted

MOST_ORDER = 50
_MOST_CELLS = 20_000_000


class ShortRecords(DataError):
    """No record is long enough for what was asked."""


def as_order(order: Any, name: str = "order", least: int = 1) -> int:
    if not (isinstance(order, numbers.Integral) and least <= int(order) <= MOST_ORDER):
        raise ModelError(
            f"{name} should be a whole number, {least} to {MOST_ORDER}, not {order!r}."
        )
    return int(order)


def as_depth(order: int, condition_on: Any) -> int:
    """The waves that must come before a transition."""
    return order if condition_on is None else as_order(condition_on, "condition_on", order)


def settle(model: Any) -> None:
    """Check the options that the descriptions of chains share, and store them in one form."""
    object.__setattr__(model, "order", as_order(model.order))
    object.__setattr__(model, "step", as_step(model.step))
    if hasattr(model, "transitions"):
        object.__setattr__(model, "transitions", as_moves(model.transitions))
    as_depth(model.order, model.condition_on)


def as_moves(transitions: Any) -> tuple[str, ...] | None:
    return None if transitions is None else parse_transitions(transitions, staying=True)


def panel_and_weights(data: Any, weights: Any) -> tuple[Panel, Any]:
    """A panel as it is, or a table of counts as a panel with frequency weights."""
    if isinstance(data, Panel):
        return data, weights
    panel = count_panel(data)
    if weights is not None:
        raise ModelError("A table of counts takes no weights.")
    return panel, Frequency(COUNT)


def allowed_moves(transitions: tuple[str, ...], states: tuple[str, ...]) -> np.ndarray:
    """Staying is allowed everywhere, unless it is listed for a state that can also be left."""
    allowed = np.zeros((len(states), len(states)), dtype=bool)
    allowed[edges(transitions, states)] = True
    stays = allowed.diagonal().copy()
    can_leave = allowed.sum(axis=1) > stays
    np.fill_diagonal(allowed, stays | ~can_leave | ~(stays & can_leave).any())
    return allowed


@dataclass(frozen=True, eq=False)
class Moves:
    """Transition i ends at the panel's visit `ends[i]`, and the waves before it are all seen."""

    waves: Waves
    states: tuple[str, ...]
    declared: np.ndarray | None  # the moves allowed (K, K), if the user listed them
    codes: np.ndarray  # of every visit in the panel, in `states`
    ends: np.ndarray
    notes: tuple[str, ...]
    dropped: tuple[str, ...]

    @classmethod
    def of(
        cls, data: Any, transitions: tuple[str, ...] | None, depth: int, step: float | None
    ) -> "Moves":
        """The transitions with `depth` waves before them. What cannot be used is counted."""
        panel = as_panel(data)
        waves = Waves.of(panel, step)
        depth = max(depth, panel.order) if isinstance(panel, CountPanel) else depth
        states = panel.states if transitions is None else states_of(transitions)
        declared = None if transitions is None else allowed_moves(transitions, states)
        codes, respelled = panel.codes_in(states)
        seen, dropped = codes >= 0, list(panel.dropped)
        linked = waves.linked(seen)
        if declared is not None or not (linked | waves.opens).all():
            visits = np.flatnonzero(seen)
            paired = panel.subject[visits[1:]] == panel.subject[visits[:-1]]
            adjacent = linked[visits[1:]]
            if declared is not None:
                _refuse_undeclared(panel, states, declared, codes, visits, paired, adjacent)
            broken = visits[1:][paired & ~adjacent]
        else:
            broken = np.empty(0, dtype=np.intp)
        if not seen.all():
            dropped.append(
                left_out((~seen).sum(), f"with no {panel.state}", panel.table.where(~seen))
            )
        if len(broken):
            dropped.append(
                left_out(
                    len(broken),
                    "of visits with a missed wave between",
                    f"those ending at {panel.table.where(broken)}",
                    "pair",
                )
            )
        ends = np.flatnonzero(linked if depth == 1 else waves.depth(seen) >= depth)
        if not len(ends):
            raise ShortRecords(" ".join([f"No subject has {depth + 1} waves in a row.", *dropped]))
        notes = [note for note in panel.notes if note not in dropped]
        return cls(
            waves, states, declared, codes, ends, (*notes, *waves.notes, *respelled), tuple(dropped)
        )

    @property
    def panel(self) -> Panel:
        return self.waves.panel

    @property
    def allowed(self) -> np.ndarray:
        size = len(self.states)
        return np.ones((size, size), dtype=bool) if self.declared is None else self.declared

    @cached_property
    def subject(self) -> np.ndarray:
        return self.panel.subject[self.ends]

    @cached_property
    def table(self) -> Table:
        """The row that each transition starts from."""
        return self.panel.table.take(self.ends - 1)

    @cached_property
    def _end_states(self) -> tuple[np.ndarray, np.ndarray]:
        return self.codes[self.ends], self.codes[self.ends - 1]

    def lagged(self, lag: int) -> np.ndarray:
        """The state `lag` waves before each transition's end: 0 is where to, and 1 where from."""
        return self._end_states[lag] if lag < 2 else self.codes[self.ends - lag]

    def histories(self, oldest: int, newest: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Each transition's kind of history over these lags, and the kinds seen, in order."""
        size, lags = len(self.states), np.arange(oldest, newest - 1, -1)
        kinds = np.zeros(len(self.ends), dtype=np.int64)
        for lag in lags.tolist():
            kinds = renumbered(kinds * size + self.lagged(lag))
        example = np.empty(kinds.max() + 1, dtype=np.int64)
        example[kinds] = self.ends
        return kinds, self.codes[example[:, None] - lags].astype(np.int64)

    def tallied(self, order: int, copies: Any = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`histories` of this order, and how often each is followed by each state, as (H, K)."""
        (kinds, histories), size = self.histories(order), len(self.states)
        if len(histories) * size > _MOST_CELLS:
            raise ModelError(f"There are {len(histories):,} histories. Lower the order.")
        counts = np.bincount(kinds * size + self.lagged(0), copies, len(histories) * size)
        return kinds, histories, 1.0 * counts.reshape(-1, size)

    @cached_property
    def made(self) -> np.ndarray:
        """Whether anyone moves from each state (row) to each."""
        size = len(self.states)
        pairs = self.lagged(1) * size + self.lagged(0)
        return np.bincount(pairs, minlength=size**2).reshape(size, size) > 0

    def without(self, unusable: np.ndarray, reason: str) -> "Moves":
        if not unusable.any():
            return self
        message = left_out(
            unusable.sum(), reason, f"those from {self.table.where(unusable)}", "transition"
        )
        if unusable.all():
            raise DataError(f"No transition is left. {message}")
        return replace(self, ends=self.ends[~unusable], dropped=(*self.dropped, message))

    def weighted(self, weights: Any) -> tuple["Moves", Any]:
        """The transitions that have any weight, and those weights; None if there are none."""
        if weights is None:
            return self, None
        copies = read_weights(self.table, self.subject, weights)[1][self.subject]
        return replace(self, ends=self.ends[copies > 0]), copies[copies > 0]

    def sample(self, *notes: str) -> Sample:
        n_subjects = int(np.count_nonzero(np.diff(self.subject))) + 1
        if idle := self.panel.n_subjects - n_subjects:
            verb = "adds" if idle == 1 else "add"
            notes += (f"{counted(idle, 'subject')} with no usable transition {verb} nothing.",)
        first, last = self.lagged(1), self.lagged(0)
        is_left = np.bincount(first[first != last], minlength=len(self.states)) > 0
        if not is_left.all():  # other models leave out the repeats of an absorbing state
            first, last = first[is_left[first]], last[is_left[first]]
        gaps, types = np.full(len(first), self.waves.step, np.float32), np.zeros(len(first), bool)
        explained = responses(gaps, first, last, self.states, types)
        return Sample(
            n_subjects, len(self.ends), "transitions", explained, self.notes + notes + self.dropped
        )


def run_lengths(
    waves: Waves, codes: np.ndarray, known_start: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The waves so far in each visit's state, 1 on entry, and whether that entry was seen.

    With `known_start`, a subject's first visit is an entry.
    """
    linked = waves.linked(codes >= 0)
    visits = np.arange(len(codes))
    began = np.maximum.accumulate(np.where(linked & (codes == np.roll(codes, 1)), 0, visits))
    return visits - began + 1.0, (linked | waves.opens & known_start)[began]


def renumbered(codes: np.ndarray) -> np.ndarray:
    """Codes from 0 with no gaps, in the same order."""
    if codes.max() > 4 * len(codes) + 10_000:
        return np.unique(codes, return_inverse=True)[1]
    present = np.bincount(codes) > 0
    return codes if present.all() else (np.cumsum(present) - 1)[codes]


def _refuse_undeclared(
    panel: Panel,
    states: tuple[str, ...],
    allowed: np.ndarray,
    codes: np.ndarray,
    visits: np.ndarray,
    paired: np.ndarray,
    adjacent: np.ndarray,
) -> None:
    pairs = codes[visits[:-1]], codes[visits[1:]]
    possible = np.where(adjacent, allowed[pairs], reachable(allowed)[pairs])
    if not (impossible := np.flatnonzero(paired & ~possible)).size:
        return
    at = impossible[0]
    origin, destination = (states[side[at]] for side in pairs)
    why = " Staying is listed for some states, so it must be for all." * (origin == destination)
    others = f" In all, {len(impossible):,} moves are not allowed." * (len(impossible) > 1)
    raise DataError(
        f"A move from {origin!r} to {destination!r} at {panel.table.where(visits[at : at + 2])}, "
        f"which the transitions do not allow.{why} Add '{origin}{ARROW}{destination}', or correct "
        f"the row.{others}"
    )
