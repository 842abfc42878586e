"""A panel as chains for the recursion: which visits are used, and the points between them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sojourn.data import columns
from sojourn.data.clock import Clock
from sojourn.data.graph import reachable
from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.panel import Panel
from sojourn.data.spans import begin_unseen
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.formulas.equations import formula_columns
from sojourn.likelihoods.markov import SNAPSHOT
from sojourn.models.latent.evidence import Emission, Evidence, at_their_word
from sojourn.models.latent.space import Space
from sojourn.models.multistate.timing import Timing
from sojourn.models.multistate.visits import observation_types
from sojourn.notes import option

if TYPE_CHECKING:
    from sojourn.models.multistate.model import MultiState

VISIT, ORIGIN, SURVIVAL = 0, 1, 2


class Nodes(NamedTuple):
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
class VisitRecords:
    model: "MultiState"  # with all that it left to the data filled in
    space: Space
    kept: Intervals
    timing: Timing
    formulas: dict[str, str]
    evidence: Evidence
    types: np.ndarray  # by interval
    notes: tuple[str, ...]
    by_interval: bool = False  # whether each interval is a chain, as a weight of its own needs

    @property
    def factorises(self) -> bool:
        """Whether every interval begins in a known state, so that it is a term of its own."""
        is_latent = self.model.hidden or self.model.phases
        return not is_latent and bool(self.evidence.certain[self.kept.begin].all())

    @property
    def panel(self) -> Panel:
        return self.kept.panel

    @cached_property
    def timed(self) -> np.ndarray:
        return self.model.timed_states(self.space)

    def refuse_possible_reentries(self) -> None:
        """A row that repeats a timed state is ambiguous if that state can be left unseen."""
        if self.model.observation_type is not None or not self.timed.any():
            return
        allowed, end = self.space.allowed, self.kept.begin + 1
        recurs = self.timed & (reachable(allowed & ~self.timed) @ allowed).diagonal()
        if len(rows := end[(self.types == SNAPSHOT) & ~(self.evidence.possible[end] @ ~recurs)]):
            raise DataError(
                f"A state in exact_entry repeats at {self.panel.table.where(rows)}. Such a row may "
                "be a visit during one stay or a new entry. Say which, with a column of 'snapshot' "
                f"and 'entry' named in {option('observation_type')}."
            )

    @cached_property
    def unsure_starts(self) -> np.ndarray:
        """The first visits that the initial distribution applies to.

        A known state is conditioned on. But where others are censored, the known ones are a random
        sample of all, and so they count towards an estimate of the distribution.
        """
        firsts, initial = self.kept.firsts, self.model.first_states
        if initial is None:
            return firsts[:0]
        unsure = ~self.evidence.certain[firsts]
        if self.model.hidden is not None:
            return firsts[unsure | (self.is_late & (initial.origin is not None))]
        if unsure.any() and not initial.is_fixed:
            given = self.space.mask(tuple(initial.states or self.space.states))
            return firsts[self.evidence.possible[firsts] @ (given & ~self.space.absorbing)]
        return firsts[unsure]

    @cached_property
    def starts_mask(self) -> np.ndarray:
        return np.bincount(self.unsure_starts, minlength=len(self.panel)) > 0

    @cached_property
    def initial_emissions(self) -> list[Emission]:
        initial = self.model.first_states
        return [] if initial is None else initial.emissions(self.space, self.starts_mask)

    @property
    def origin(self) -> float | None:
        return None if self.model.hidden is None else self.model.hidden.origin

    @cached_property
    def _begins_in_phases(self) -> np.ndarray:
        """By subject: whether the first visit may be in a state that has phases."""
        phased = np.bincount(self.space.group) > 1
        return np.asarray(self.evidence.possible[self.kept.firsts] @ phased)

    def refuse_unseen_starts(self) -> None:
        """Time in the state matters with phases, and a record that begins late does not show it."""
        if not self.model.phases or self.model.known_start is not None or self.origin is not None:
            return
        firsts = self.kept.firsts
        late = begin_unseen(self.panel.times[firsts], self.kept.clock.origin is not None)
        if (rows := firsts[late & self._begins_in_phases]).size:
            raise DataError(
                "Records begin after time 0 in a state with phases: "
                f"{self.panel.table.where(rows)}. If such a sojourn has lasted since time 0, give "
                f"{option('late_entry', True, 'known_start=False')}. If it begins with the "
                "record, as msm assumes, give "
                f"{option('known_start', True)}."
            )

    @cached_property
    def is_late(self) -> np.ndarray:
        """By subject: whether the first visit comes after the origin."""
        firsts = self.kept.firsts
        entry = self.panel.times[firsts]
        if self.origin is None:
            return self._begins_in_phases & (entry > 0) & (self.model.known_start is False)
        if (early := firsts[entry < self.origin]).size:
            place = self.panel.table.where(early)
            raise DataError(f"A visit comes before the origin, {self.origin:g}, at {place}.")
        return np.asarray(entry > self.origin)

    @cached_property
    def marks(self) -> Nodes:
        rows, opens = np.arange(len(self.panel)), self.kept.opens
        types = np.full(len(rows), SNAPSHOT, dtype=np.int8)
        kinds, watched = np.full_like(types, VISIT), np.zeros(len(rows), dtype=bool)
        types[~opens], watched[~opens] = self.types, self.timed.any()
        marks = Nodes(rows, self.panel.times, kinds, opens, types, watched)
        if self.by_interval:
            ends = (self.kept.begin[:, None] + np.arange(2)).ravel()
            marks, opens = Nodes(*(values[ends] for values in marks)), np.arange(len(ends)) % 2 == 0
            types = np.where(opens, SNAPSHOT, marks.types).astype(np.int8)
            return marks._replace(opens=opens, types=types, watched=marks.watched & ~opens)
        late = self.kept.firsts[self.is_late]
        if not len(late):
            return marks
        origin = np.full(len(late), self.origin or 0.0)
        added = Nodes(
            np.repeat(rows[late], 3),
            np.column_stack([origin, marks.time[late], origin]).ravel(),
            np.tile([ORIGIN, SURVIVAL, ORIGIN], len(late)),
            np.tile([True, False, True], len(late)),
            np.full(3 * len(late), SNAPSHOT),
            np.zeros(3 * len(late), dtype=bool),
        )
        opens = opens.copy()
        opens[late] = False
        pairs = zip(marks._replace(opens=opens), added, strict=True)
        return Nodes(*(np.insert(old, np.repeat(late, 3), new) for old, new in pairs))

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


def read_intervals(
    model: "MultiState", space: Space, panel: Panel, clock: Clock | None = None
) -> Intervals:
    """The usable visits, for a model whose hidden states are `settled`."""
    hidden, exact, initial = model.hidden, model.exact_entry or (), model.first_states
    timing = Timing(model.cuts, model.advancing)
    others = [] if initial is None else [initial.formula or "~ 1"]
    others += [] if hidden is None else hidden.formulas
    rates = timing.needs(timing.formulas(space.formulas(model.formula), panel.table))
    living = tuple(itertools.compress(space.states, ~space.absorbing))
    scheme = Scheme(
        space.states,
        space.allowed if hidden is None else None,
        model.final_states(space),
        tuple(dict.fromkeys([*rates, *formula_columns(others)])),
        reads_last_rows=bool(hidden and formula_columns(hidden.formulas)),
        advancing=model.advancing,
        censored={code: states or living for code, states in model.censored.items()},
        exact_entry=exact,
        followed_until=model.followed_until,
    )
    # A death on the day of a visit is dated, unless the model says that it is not.
    ends = list(itertools.compress(space.states, space.absorbing))
    is_dated = model.exact_entry is None or model.exact_times
    panel = panel.untied(ends if is_dated else scheme.dated_ends, model.exact_times)
    if hidden is None:
        return Intervals.of(panel, scheme, clock)
    return hidden.intervals(panel, space, scheme, clock)


def read_records(model: "MultiState", space: Space, kept: Intervals) -> VisitRecords:
    """What the visits say, and the model with the initial distribution that they call for."""
    timing = Timing(model.cuts, model.advancing)
    notes: Sequence[str] = ()
    formulas = timing.formulas(space.formulas(model.formula), kept.panel.table)
    if model.hidden is None:
        evidence = at_their_word(kept)
    else:
        hidden, notes = model.hidden.by_design(kept)
        model, evidence = replace(model, hidden=hidden), hidden.evidence(kept, space)
    if model.exact_times:  # a survivor's state lasted, since no change is recorded
        evidence.possible[kept.added] = evidence.possible[np.roll(kept.added, -1)]
    exact = space.mask(model.exact_entry or ())
    before, after = evidence.possible[kept.begin], evidence.possible[kept.begin + 1]
    is_exact = ~(after @ ~exact)
    # Nobody can be in an exact state unseen, so after a row that may be another, it is new.
    changed = ~(before & after).any(axis=1) | is_exact & (before @ ~exact)
    how = model.exact_times, model.observation_type
    types, reread = observation_types(kept, *how, changed, is_exact)
    types[~(before @ ~space.absorbing)] = SNAPSHOT
    records = VisitRecords(model, space, kept, timing, formulas, evidence, types, (*notes, *reread))
    if (initial := model.first_states) is None:
        return records
    initial, told = initial.settled(
        kept, evidence.possible, records.unsure_starts, formulas.values()
    )
    return replace(records, model=model.starting(initial), notes=(*records.notes, *told))
