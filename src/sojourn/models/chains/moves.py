"""The transitions in a panel: runs of consecutive waves, checked against those allowed."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from sojourn.arguments import check_choice
from sojourn.data.columns import missing
from sojourn.data.graph import (
    ARROW,
    as_labels,
    censoring_codes,
    edges,
    parse_transitions,
    reachable,
    states_of,
)
from sojourn.data.intervals import Intervals, Scheme, as_followed_until, growth_rates, last_known
from sojourn.data.labels import matching
from sojourn.data.panel import Panel, as_panel
from sojourn.data.sequences import COUNT, CountPanel, count_panel
from sojourn.data.table import Table
from sojourn.data.terms import Pairs, term_weights
from sojourn.data.waves import Waves, as_step, thinned
from sojourn.data.weights import Frequency, Weights, as_weights
from sojourn.errors import DataError, ModelError
from sojourn.models.chains.registers import with_register
from sojourn.notes import LEFT_OUT, Note, left_out, option, to_be_heard
from sojourn.results.sample import Sample, responses
from sojourn.results.weighting import read_weights, refuse_changes
from sojourn.wording import listed, quoted

Fitted = TypeVar("Fitted")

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
    stored = vars(model)
    if "order" in stored:
        object.__setattr__(model, "order", as_order(model.order))
    object.__setattr__(model, "step", as_step(model.step))
    if "transitions" in stored:
        object.__setattr__(model, "transitions", as_moves(model.transitions))
    as_depth(model.order, model.condition_on)
    if model.gaps is not None:
        check_choice("gaps", model.gaps, ("sum", "drop"))
    if hasattr(model, "censored"):
        object.__setattr__(model, "censored", censoring_codes(model.censored))
        if model.exact_entry is not None:
            object.__setattr__(model, "exact_entry", as_labels(model.exact_entry))
        object.__setattr__(model, "followed_until", as_followed_until(model.followed_until))
    if getattr(model, "advancing", None) is not None:
        object.__setattr__(model, "advancing", growth_rates(model.advancing))
    if hasattr(model, "covariates_at"):
        check_choice("covariates_at", model.covariates_at, ("origin", "destination"))


def check_advancing(model: Any, read: Sequence[str]) -> None:
    for column in model.advancing or ():
        if not matching(column, read):
            raise ModelError(f"{column!r} is advancing, but no transition's formula uses it.")


def observation(model: Any) -> dict[str, Any]:
    """The options of a chain that belong in its `Scheme`."""
    given = {name: getattr(model, name) for name in ("censored", "followed_until")}
    advancing = getattr(model, "advancing", None) or {}
    return given | {"exact_entry": model.exact_entry or (), "advancing": advancing}


def as_read(model: Any, kept: Intervals, result: Callable[..., Fitted]) -> Callable[..., Fitted]:
    """Makes a fit whose model holds what was decided from the data."""
    if (scheme := kept.scheme).exact_entry and model.exact_entry is None:
        model = replace(model, exact_entry=scheme.exact_entry, followed_until=scheme.followed_until)
    return partial(_of_model, model, result)


def _of_model(settled: Any, result: Callable[..., Fitted], /, **fields: Any) -> Fitted:
    return result(**fields | {"model": settled})


def sums_gaps(model: Any) -> bool:
    """Whether a model sums over unseen waves, unless it also reads the duration."""
    return model.gaps != "drop" and as_depth(model.order, model.condition_on) == 1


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
    """Transition i ends at the usable visit `ends[i]`, and the waves before it are all seen.

    Where missed waves are summed over, it may span several steps, and either end may be censored.
    """

    kept: Intervals
    declared: np.ndarray | None  # the transitions allowed (K, K), if the user listed them
    ends: np.ndarray
    notes: tuple[str, ...]

    @classmethod
    def of(cls, kept: Intervals, declared: np.ndarray | None, depth: int, sums: bool) -> "Moves":
        """The transitions with `depth` waves before them. What cannot be used is counted."""
        if (vague := kept.codes < 0)[kept.firsts].any():
            text = "Left out {count} with a censoring code, before the subject's first known state."
            before = vague[last_known(vague, kept.panel.subject)]
            kept = kept.without(before, Note(text, LEFT_OUT))
        panel, notes, end = kept.panel, kept.notes, kept.begin + 1
        depth = max(depth, panel.order) if isinstance(panel, CountPanel) else depth
        if declared is not None:
            _refuse_undeclared(kept, declared)
        apart = (kept.gaps > 1) | (kept.codes[end] < 0) | (kept.codes[kept.begin] < 0)
        if sums and depth == 1:
            apart &= ~kept.absorbed[kept.begin]  # the dead stay dead for certain
            if apart.any():
                text = "Summed over the unseen states in {count} of visits."
                notes += (Note(text, count=apart.sum(), unit="pair"),)
            ends = end[apart | (kept.gaps == 1)]
        else:
            if apart.any():
                where = f"those ending at {panel.table.where(end[apart])}"
                notes += (
                    left_out(apart.sum(), "of visits with a missed wave between", where, "pair"),
                )
            ends = np.flatnonzero(kept.waves.depth(kept.codes >= 0) >= depth)
        if not len(ends):
            raise ShortRecords(
                " ".join([f"No subject has {depth + 1} waves in a row.", *to_be_heard(notes)])
            )
        return cls(kept, declared, ends, notes)

    @classmethod
    def to_fit(
        cls, model: Any, data: object, weights: Weights, memory: str = "", **scheme: Any
    ) -> "Moves":
        """As a model's options ask. `memory` names whatever keeps it from summing over gaps."""
        depth = as_depth(model.order, model.condition_on)
        memory = memory or ("a longer memory than one wave" if depth > 1 else "")
        sums = sums_gaps(model) and not memory
        scheme["rounds"] = sums and model.step is not None
        scheme["infers"] = sums and model.gaps is None and getattr(model, "exact_entry", ()) is None
        kept, declared = read_waves(data, getattr(model, "transitions", None), model.step, **scheme)
        if memory and (model.gaps == "sum" or scheme.get("censored") or kept.added.any()):
            raise ModelError(f"Unseen waves cannot be summed over in a model with {memory}.")
        moves = cls.of(kept.to_fit(weights, lone=True), declared, depth, sums)
        missed = np.count_nonzero(kept.gaps > 1)
        if (
            memory
            and model.gaps is None
            and kept.absorbed.any()
            and missed > max(10, 0.05 * len(kept.gaps))
        ):
            final = quoted(kept.scheme.states[s] for s in np.unique(kept.codes[kept.absorbed]))
            raise DataError(
                f"{missed:,} pairs of visits have a missed wave between, which a model with "
                f"{memory} must leave out. If entries to {final} are known even when a wave is "
                "missed, that overstates them. Fit a first-order model, which sums over the "
                f"unseen waves, or accept the loss with {option('gaps', 'drop')}."
            )
        return moves.weighted(weights)[0]

    @property
    def panel(self) -> Panel:
        return self.kept.panel

    @cached_property
    def waves(self) -> Waves:
        return self.kept.waves

    @property
    def states(self) -> tuple[str, ...]:
        return self.kept.scheme.states

    @property
    def codes(self) -> np.ndarray:
        return self.kept.codes

    @cached_property
    def steps(self) -> np.ndarray:
        return np.asarray(self.waves.number[self.ends] - self.waves.number[self.ends - 1])

    @property
    def usual_steps(self) -> float:
        return float(np.median(thinned(self.steps, 500)))

    @cached_property
    def is_direct(self) -> np.ndarray:
        """Whether each transition is one step between states that are seen."""
        return (self.steps == 1) & (self.codes[self.ends] >= 0) & self.begins_known

    @cached_property
    def begins_known(self) -> np.ndarray:
        return np.asarray(self.codes[self.ends - 1] >= 0)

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
        """For counting, a censored end stands as no change."""
        codes = self.codes
        if (codes < 0).any():
            codes = codes[last_known(codes < 0, self.panel.subject)]
        return codes[self.ends], codes[self.ends - 1]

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
        example[kinds] = np.arange(len(kinds))
        seen = [self.lagged(lag)[example] for lag in lags.tolist()]
        return kinds, np.array(seen, dtype=np.int64).reshape(len(lags), len(example)).T

    def tallied(self, order: int, copies: Any = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`histories` of this order, and how often each is followed by each state, as (H, K)."""
        (kinds, histories), size = self.histories(order), len(self.states)
        if len(histories) * size > _MOST_CELLS:
            raise ModelError(f"There are {len(histories):,} histories. Lower the order.")
        counts = np.bincount(kinds * size + self.lagged(0), copies, len(histories) * size)
        return kinds, histories, 1.0 * counts.reshape(-1, size)

    @cached_property
    def made(self) -> np.ndarray:
        """Whether anyone makes an allowed move from each state (row) to each."""
        size = len(self.states)
        pairs = self.lagged(1) * size + self.lagged(0)
        return self.allowed & (np.bincount(pairs, minlength=size**2).reshape(size, size) > 0)

    def without(self, unusable: np.ndarray, reason: str) -> "Moves":
        if not unusable.any():
            return self
        run = np.cumsum(self.begins_known)  # those joined by a censored visit go together
        unusable = np.bincount(run, unusable)[run] > 0
        message = left_out(
            unusable.sum(), reason, f"those from {self.table.where(unusable)}", "transition"
        )
        if unusable.all():
            raise DataError(f"No transition is left. {message}")
        return replace(self, ends=self.ends[~unusable], notes=(*self.notes, message))

    def with_covariates(self, readers: Mapping[str, np.ndarray], ahead: bool) -> "Moves":
        """Those with a value in each column; `readers` masks the states whose moves read it."""
        panel, gaps = self.panel, {}
        for name, reads in readers.items():
            if ahead and panel.table.resolve(name) == panel.state:
                raise ModelError(f"{name!r} at the destination is the outcome itself. Remove it.")
            if (lacking := missing(panel.table, [name])).any():
                direct = lacking[self.ends - (not ahead)] & reads[self.lagged(1)]
                first_step = self.ends - 1 + (ahead & (self.steps == 1))
                gaps[name] = np.where(self.is_direct, direct, lacking[first_step])
        if not (names := [name for name, gap in gaps.items() if gap.any()]):
            return self
        reason = f"with a missing value of {listed(names)} and no earlier one"
        return self.without(np.any(list(gaps.values()), axis=0), reason)

    @property
    def pairs(self) -> Pairs:
        return Pairs(self.kept, self.ends - 1)

    def terms(self, *rows: np.ndarray) -> np.ndarray | None:
        """The `rows` of a likelihood; None if a censored visit joins some transitions in one."""
        return np.concatenate(rows) if self.begins_known.all() else None

    def weighted(self, weights: Any) -> tuple["Moves", Any]:
        """The transitions that have any weight, and those weights; None if there are none."""
        if weights is None:
            return self, None
        kind = as_weights(weights)
        copies = term_weights(self.table, kind, self.pairs)
        if isinstance(kind, Frequency):
            read_weights(self.table, self.subject, kind)  # which must be constant
        elif not self.begins_known.all():  # or the loss of one move would join two chains
            refuse_changes(self.table, self.subject, kind, copies)
        return replace(self, ends=self.ends[copies > 0]), copies[copies > 0]

    def sample(self, *notes: str) -> Sample:
        n_subjects = int(np.count_nonzero(np.diff(self.subject))) + 1
        if idle := self.kept.source.n_subjects - n_subjects:
            text = "{count} with no usable transition can add nothing."
            notes += (Note(text, count=idle, unit="subject"),)
        begin = self.ends - 1
        # Other models leave out the repeats of an absorbing state.
        explained = responses(self.kept, begin=begin[~self.kept.absorbed[begin]])
        return Sample(n_subjects, len(self.ends), "transitions", explained, self.notes + notes)


def read_waves(
    data: object,
    transitions: tuple[str, ...] | None,
    step: float | None,
    listed_states: tuple[str, ...] = (),
    infers: bool = False,
    **scheme: Any,
) -> tuple[Intervals, np.ndarray | None]:
    """A panel in waves, and any moves declared. Without them, a state nobody leaves is final.

    If it `infers`, the data say whether deaths come from a register.
    """
    panel, declared = as_panel(data), None
    codes = [name for name in panel.labels if matching(name, [*scheme.get("censored", ())])]
    if transitions is None:
        panel.refuse_codes(codes)
        states = tuple(state for state in panel.states if state not in codes)
        rows = [panel.labels.index(state) for state in states]
        exits = (panel.pair_counts() * ~np.eye(len(panel.labels), dtype=bool))[rows]

        absorbing = ~exits.any(axis=1)
    else:
        states = listed_states or states_of(transitions)
        declared = allowed_moves(transitions, states)
        absorbing = ~(declared & ~np.eye(len(states), dtype=bool)).any(axis=1)
    read = Scheme(
        states, scheme.pop("allowed", None), absorbing, in_waves=True, step=step, **scheme
    )
    if not absorbing[read.mask(read.exact_entry)].all():
        raise ModelError("In waves, exact_entry takes only states that are never left.")
    return (with_register if infers else Intervals.of)(panel, read), declared


def run_lengths(kept: Intervals, known_start: bool) -> tuple[np.ndarray, np.ndarray]:
    """The waves so far in each visit's state, 1 on entry, and whether that entry was seen.

    With `known_start`, a subject's first visit is an entry.
    """
    codes, opens = kept.codes, kept.opens & ~np.isin(kept.panel.subject, kept.late)
    opens &= (kept.rows == 0) | ~kept.source.continues[kept.rows - 1]
    linked = kept.waves.linked(codes >= 0)
    visits = np.arange(len(codes))
    began = np.maximum.accumulate(np.where(linked & (codes == np.roll(codes, 1)), 0, visits))
    return visits - began + 1.0, (linked | opens & known_start)[began]


def renumbered(codes: np.ndarray) -> np.ndarray:
    """Codes from 0 with no gaps, in the same order."""
    if codes.max() > 4 * len(codes) + 10_000:
        return np.unique(codes, return_inverse=True)[1]
    present = np.bincount(codes) > 0
    return codes if present.all() else (np.cumsum(present) - 1)[codes]


def _refuse_undeclared(kept: Intervals, allowed: np.ndarray) -> None:
    first, shown, sets = kept.shown[kept.begin], kept.shown[kept.begin + 1], kept.scheme.sets
    possible = np.ones(len(first), dtype=bool)
    for steps in np.unique(kept.gaps):
        own, joined = kept.gaps == steps, np.linalg.matrix_power(allowed, int(steps))
        possible[own] = (sets @ joined @ sets.T)[first[own], shown[own]]
    if possible.all():
        return
    at, count = int(possible.argmin()), np.count_nonzero(~possible)
    origin, destination = ((*kept.scheme.labels, "alive")[own[at]] for own in (first, shown))
    remedy = f"Add '{origin}{ARROW}{destination}', or correct the row."
    if origin == destination:
        remedy = f"Staying is listed for some states, so it must be for all. {remedy}"
    elif (sets @ reachable(allowed) @ sets.T)[first[at], shown[at]]:
        remedy += f" If it went by way of another state, give a shorter {option('step')}."
    others = f" In all, {count:,} moves are not allowed." if count > 1 else ""
    raise DataError(
        f"A move from {origin!r} to {destination!r} at "
        f"{kept.panel.table.where(kept.begin[at] + np.arange(2))}, which the transitions do not "
        f"allow. {remedy}{others}"
    )
