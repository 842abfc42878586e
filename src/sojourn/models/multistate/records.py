"""A panel as chains for the recursion: which visits are used, and the points between them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sojourn.data import columns
from sojourn.data.graph import reachable
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.formulas.equations import formula_columns
from sojourn.models.multistate.evidence import Emission, Evidence, read_labels
from sojourn.models.multistate.space import Space
from sojourn.models.multistate.timing import Timing
from sojourn.models.multistate.visits import SNAPSHOT, Selection, observation_types
from sojourn.notes import option
from sojourn.wording import listed

if TYPE_CHECKING:
    from sojourn.models.multistate.model import MultiState

VISIT, ORIGIN, SURVIVAL = 0, 1, 2


class Marks(NamedTuple):
    """The points at which something is known, in order of chain and time.

    Under late entry a subject's chain opens at the origin, and a second chain, from the origin to
    survival until the first visit, is divided out.
    """

    row: np.ndarray  # the visit whose covariates hold from here on
    time: np.ndarray
    kind: np.ndarray
    opens: np.ndarray
    types: np.ndarray  # how the interval that ends here was observed
    watched: np.ndarray  # whether that interval is known to hold no entry to a timed state


class Stretches(NamedTuple):
    """The intervals between marks, split at the cuts."""

    mark: np.ndarray  # the one that ends the interval
    row: np.ndarray
    elapsed: np.ndarray  # from the time of `row` to the start of the stretch
    gap: np.ndarray
    period: np.ndarray


@dataclass(frozen=True, eq=False)
class Records:
    model: "MultiState"  # with all that it left to the data filled in
    space: Space
    panel: Panel
    timing: Timing
    formulas: dict[str, str]
    evidence: Evidence
    kept: Selection
    types: np.ndarray  # by interval
    notes: tuple[str, ...]

    @cached_property
    def opens(self) -> np.ndarray:
        """Whether each kept visit is its subject's first."""
        return ~np.roll(self.kept.continues, 1)

    @cached_property
    def final(self) -> np.ndarray:
        exact = self.space.mask(self.model.exact_entry)
        return np.asarray(self.model.hidden.final_states(self.space, exact))

    @cached_property
    def timed(self) -> np.ndarray:
        return self.model.timed_states(self.space)

    def refuse_possible_reentries(self) -> None:
        """A row that repeats a timed state is ambiguous if that state can be left unseen."""
        if self.model.observation_type is not None or not self.timed.any():
            return
        allowed, end = self.space.allowed, self.kept.intervals()[1]
        recurs = self.timed & (reachable(allowed & ~self.timed) @ allowed).diagonal()
        if len(rows := end[(self.types == SNAPSHOT) & ~(self.evidence.possible[end] @ ~recurs)]):
            raise DataError(
                f"A state in exact_entry repeats at {self.panel.table.where(rows)}. Such a row may "
                "be a visit during one stay or a new entry. Say which, with a column of 'snapshot' "
                f"and 'entry' named in {option('observation_type')}."
            )

    @cached_property
    def _watched(self) -> np.ndarray:
        """By interval. A row that was left out may have been an entry."""
        begin, end = self.kept.intervals()
        if not self.timed.any():
            return np.zeros(len(end), dtype=bool)
        shown = np.cumsum(self.evidence.recorded & ~(self.evidence.possible @ ~self.timed))
        return np.asarray(shown[end - 1] == shown[begin])

    @cached_property
    def unsure_starts(self) -> np.ndarray:
        """The first visits that the initial distribution applies to."""
        firsts, hidden = self.kept.visits[self.opens], self.model.hidden
        if hidden is None:
            return firsts[:0]
        return np.asarray(firsts[~self.evidence.certain[firsts] | self._is_late])

    @cached_property
    def starts_mask(self) -> np.ndarray:
        return np.bincount(self.unsure_starts, minlength=len(self.panel)) > 0

    @cached_property
    def initial_emissions(self) -> list[Emission]:
        hidden = self.model.hidden
        return [] if hidden is None else hidden.initial_emissions(self.space, self.starts_mask)

    @cached_property
    def _is_late(self) -> np.ndarray:
        """By subject: whether the first visit comes after the origin."""
        firsts = self.kept.visits[self.opens]
        origin = getattr(self.model.hidden, "origin", None)
        if origin is None:
            return np.zeros(len(firsts), dtype=bool)
        if (early := firsts[self.panel.times[firsts] < origin]).size:
            place = self.panel.table.where(early)
            raise DataError(f"A visit comes before the origin, {origin:g}, at {place}.")
        return np.asarray(self.panel.times[firsts] > origin)

    @cached_property
    def marks(self) -> Marks:
        rows = self.kept.visits
        types = np.full(len(rows), SNAPSHOT, dtype=np.int8)
        kinds, watched = np.full_like(types, VISIT), np.zeros(len(rows), dtype=bool)
        types[~self.opens], watched[~self.opens] = self.types, self._watched
        marks = Marks(rows, self.panel.times[rows], kinds, self.opens, types, watched)
        late = np.flatnonzero(self.opens)[self._is_late]
        if not len(late):
            return marks
        origin = np.full(len(late), self.model.hidden.origin, dtype=float)
        added = Marks(
            np.repeat(rows[late], 3),
            np.column_stack([origin, marks.time[late], origin]).ravel(),
            np.tile([ORIGIN, SURVIVAL, ORIGIN], len(late)),
            np.tile([True, False, True], len(late)),
            np.full(3 * len(late), SNAPSHOT),
            np.zeros(3 * len(late), dtype=bool),
        )
        opens = self.opens.copy()
        opens[late] = False
        pairs = zip(marks._replace(opens=opens), added, strict=True)
        return Marks(*(np.insert(old, np.repeat(late, 3), new) for old, new in pairs))

    @cached_property
    def stretches(self) -> Stretches:
        marks, cuts = self.marks, np.array([-np.inf, *self.timing.cuts, np.inf])
        ends = np.flatnonzero(~marks.opens)
        first = self.timing.period_of(marks.time[ends - 1])
        counts = np.searchsorted(cuts[1:], marks.time[ends], side="left") - first + 1
        mark = np.repeat(ends, counts)
        period = np.repeat(first - np.cumsum(counts) + counts, counts) + np.arange(len(mark))
        begin = np.maximum(marks.time[mark - 1], cuts[period])
        gap = np.minimum(marks.time[mark], cuts[period + 1]) - begin
        row = marks.row[mark - 1]
        return Stretches(mark, row, begin - self.panel.times[row], gap, period)

    @cached_property
    def evenness(self) -> np.ndarray:
        """By stretch, for `gauss_pieces`."""
        name, own = self.timing.steep_column(self.formulas), self.stretches
        if name is None:
            return np.ones(len(own.gap))
        rate = self.timing.advancing[name]
        first = columns.numbers(self.panel.table.take(own.row), name) + rate * own.elapsed
        first[np.abs(first) < 1e-12 * rate * own.gap] = 0.0
        with np.errstate(all="ignore"):
            return np.where(first >= 0, first / (first + rate * own.gap), 1.0) ** 0.25

    def covariates(self, stretch: np.ndarray, share: Any) -> Table:
        """The covariates some share of the way through some stretches."""
        own = self.stretches
        elapsed = own.elapsed[stretch] + share * own.gap[stretch]
        table = self.panel.table.take(own.row[stretch])
        return self.timing.later(table, elapsed, own.period[stretch])

    def rate_covariates(self) -> Table:
        """A row for each stretch; or, if covariates advance, rows that span them all."""
        each = np.arange(len(self.stretches.gap))
        if not self.timing.advancing:
            return self.covariates(each, 0.0)
        # Knots and scaling then do not depend on the number of steps.
        shares = np.concatenate([0.5 * (self.evenness == 0), np.ones(len(each))])
        return self.covariates(np.tile(each, 2), shares)


def read_records(model: "MultiState", space: Space, panel: Panel, *, lone: bool) -> Records:
    """`lone` keeps the subjects who have only one usable visit."""
    hidden, exact = model.hidden, space.mask(model.exact_entry)
    timing = Timing(model.cuts, model.advancing)
    formulas = timing.formulas(space.formulas(model.formula), panel.table)
    if hidden is None:
        evidence = read_labels(panel, space, model.censored)
    else:
        hidden = hidden.settled(panel)
        evidence = hidden.read(panel, space, model.censored, exact)
    kept = Selection(panel, evidence.recorded, listed(evidence.measurements) or panel.state)
    repeats = kept.pass_over(_repeats(kept, space, evidence))
    _require_covariates(kept, evidence, timing.needs(formulas), hidden)
    begin, end = kept.intervals()
    notes = [*kept.notes, *evidence.notes, *repeats]
    if not lone:
        notes += kept.followed()[1]
        kept.visits = np.union1d(begin, end)
    timing.check_growth(panel.table, begin, end, panel.times[end] - panel.times[begin])

    before, after = evidence.possible[begin], evidence.possible[end]
    is_exact = ~(after @ ~exact)
    # Nobody can be in an exact state unseen, so after a row that may be another, it is new.
    changed = ~(before & after).any(axis=1) | is_exact & (before @ ~exact)
    if (timed := model.timed_states(space)).any():  # the entry may be a row that was left out
        latest = np.maximum.accumulate(evidence.recorded * np.arange(len(panel)))[end - 1]
        changed &= (evidence.possible[latest] != after).any(axis=1) | (after @ ~timed)
    types, reread = observation_types(model, panel, begin, end, changed, is_exact)
    types[~(before @ ~space.absorbing)] = SNAPSHOT
    model = replace(model, hidden=hidden)
    records = Records(model, space, panel, timing, formulas, evidence, kept, types, ())
    if hidden is not None:
        firsts = kept.visits[records.opens], records.unsure_starts
        chosen, told = hidden.with_initial(space, records.final, evidence, *firsts)
        model, reread = replace(model, hidden=chosen), reread + told
        if chosen != replace(hidden, initial=chosen.initial):  # first visits are read otherwise
            records = read_records(model, space, panel, lone=lone)
    return replace(records, model=model, notes=(*notes, *reread))


def _repeats(kept: Selection, space: Space, evidence: Evidence) -> np.ndarray:
    """The visits that only repeat an absorbing state."""
    possible = evidence.possible
    settled = (possible.sum(axis=1) == 1) & (possible @ space.absorbing)
    for emission in evidence.emissions:
        settled &= ~emission.visits
    state = np.where(settled, possible.argmax(axis=1), -1)[kept.visits]
    return np.asarray(np.roll(kept.continues, 1) & (state >= 0) & (state == np.roll(state, 1)))


def _require_covariates(
    kept: Selection, evidence: Evidence, for_rates: tuple[str, ...], hidden: Any
) -> None:
    firsts = kept.visits[~np.roll(kept.continues, 1)]
    for emission in evidence.emissions:
        needed = formula_columns([p.formula for p in emission.parameters if p.formula])
        kept.require(needed, lambda gaps, own=emission.visits: gaps & own[kept.visits])  # type: ignore[misc]
    kept.require_for_rates(for_rates)
    if hidden is not None:
        _require_starts(kept, firsts, evidence.certain, hidden, for_rates)
    if not len(kept.visits):
        raise DataError(" ".join(["No visit is usable.", *kept.dropped]))


def _require_starts(
    kept: Selection,
    firsts: np.ndarray,
    certain: np.ndarray,
    hidden: Any,
    for_rates: tuple[str, ...],
) -> None:
    """A record must begin at one of `firsts`, or at a visit whose state can be conditioned on.

    The initial distribution is wrong for any later visit, by which the subject may have moved on.
    """
    can_begin = certain & (hidden.origin is None)
    described = np.bincount(firsts, minlength=len(certain)).astype(bool) & ~can_begin
    late = for_rates if hidden.origin is not None else ()
    needed = (*formula_columns([hidden.initial_formula]), *late)
    kept.require(needed, lambda gaps: gaps & described[kept.visits])
    begins = (can_begin | described)[kept.visits]
    so_far, opens = np.cumsum(begins), ~np.roll(kept.continues, 1)
    kept.leave_out(
        so_far == np.maximum.accumulate(opens * (so_far - begins)),
        "of subjects whose first visit is unusable, so that their starting state is not described",
    )
