"""The usable rows of a panel on its clock. Fits, checks, simulations and new data all use these."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.arguments import is_real
from sojourn.data.clock import Clock
from sojourn.data.columns import missing, numbers
from sojourn.data.graph import ARROW, as_labels, reachable, state_index
from sojourn.data.labels import is_number
from sojourn.data.panel import Panel, as_panel
from sojourn.data.table import Table
from sojourn.data.waves import Waves, calendar_slack
from sojourn.data.weights import Weights
from sojourn.errors import DataError, ModelError
from sojourn.notes import CAUTION, LEFT_OUT, Note, option, to_be_heard
from sojourn.wording import listed, quoted

ABSENT, UNKNOWN = -1, -2  # a visit with no outcome; one whose outcome names no single state
_LONGEST_GAP = 10_000  # steps; the cost of an interval grows with its length
_MANY, _SHARE = 10, 0.05  # of the deaths, past which late ones are not by chance
_OVERDUE = 0.1  # of the deaths; so many follow a missed visit in ordinary studies, such as cav


@dataclass(frozen=True, eq=False)
class Scheme:
    """How a model reads a panel."""

    states: tuple[str, ...]
    allowed: np.ndarray | None  # the direct transitions (K, K); None takes any sequence as it is
    absorbing: np.ndarray  # a mask of the states that end a record
    covariates: tuple[str, ...] = ()
    _: KW_ONLY
    optional: tuple[str, ...] = ()  # covariates that only some rows need
    reads_last_rows: bool = False  # otherwise only the row that begins an interval is read
    advancing: Mapping[str, float] = field(default_factory=dict)  # as the user stated it
    censored: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    exact_entry: tuple[str, ...] = ()
    followed_until: float | str | None = None
    in_waves: bool = False
    step: float | None = None
    skips: bool = False  # whether most gaps may span several waves
    rounds: bool = False  # whether a gap of any length is taken as the nearest number of steps

    @property
    def labels(self) -> tuple[str, ...]:
        return *self.states, *self.censored

    @property
    def dated_ends(self) -> list[str]:
        return [
            state for state in self.exact_entry if self.absorbing[state_index(state, self.states)]
        ]

    @cached_property
    def sets(self) -> np.ndarray:
        """The states that each label stands for. The last row is for anyone alive."""
        codes = [self.mask(own) if own else ~self.absorbing for own in self.censored.values()]
        return np.array([*np.eye(len(self.states)), *codes, ~self.absorbing], dtype=bool)

    def mask(self, states: Sequence[str]) -> np.ndarray:
        picked = np.zeros(len(self.states), dtype=bool)
        picked[[state_index(state, self.states) for state in states]] = True
        return picked


class Reading(NamedTuple):
    """What each row shows: a position in `Scheme.sets`, `ABSENT`, or `UNKNOWN` if only measured."""

    shown: np.ndarray
    if_absent: Note  # says what becomes of the rows with no outcome
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Intervals:
    """`panel` has only the usable visits, so each that `continues` begins an interval.

    `source` has every row, with the last known covariates carried forward, and `rows` says which
    of them each visit is. A visit that `followed_until` adds is a copy of the one before it.
    """

    scheme: Scheme
    clock: Clock
    source: Panel
    panel: Panel
    rows: np.ndarray
    shown: np.ndarray
    notes: tuple[str, ...]
    wave: np.ndarray | None = None  # of each visit, in discrete time
    late: Sequence[int] | np.ndarray = ()  # the subjects whose first visits were left out
    wave_by_row: np.ndarray | None = None  # of the source, and -1 in a row that has no wave

    @classmethod
    def of(
        cls,
        data: object,
        scheme: Scheme,
        clock: Clock | None = None,
        reading: Reading | None = None,
    ) -> "Intervals":
        """Refuse impossible moves. Leave out, and count, the rows that cannot be used.

        Given a fit's `clock`, the panel is put on it. Otherwise the clock is read from the panel.
        """
        panel = as_panel(data) if clock is None else clock.aligned(as_panel(data))
        panel = panel.untied(scheme.dated_ends)
        if reading is None:
            codes, respelled = panel.codes_in(scheme.labels)
            reading = Reading(codes, no_outcome(panel.state, scheme.in_waves), respelled)
        shown, notes = reading.shown, (*panel.notes, *reading.notes)
        own = clock or Clock.of(
            panel, scheme.covariates, ~_is_in(shown, scheme.absorbing), scheme.advancing
        )
        kept = cls(scheme, own, panel, panel, np.arange(len(panel)), shown, notes)
        absent = reading.if_absent
        if scheme.in_waves and own.varying and not scheme.skips:
            absent = absent.replace_parts(remedy=("Their covariates still serve the steps there.",))
        kept = kept.without(shown == ABSENT, absent)._possible()._with_covariates()
        if scheme.in_waves:
            kept = kept._in_waves(own.step or scheme.step)
        kept = kept._followed()
        if scheme.in_waves and not scheme.skips and (long := kept.gaps > _LONGEST_GAP).any():
            raise DataError(
                f"A gap of {kept.gaps.max():,.0f} steps ends at "
                f"{kept.panel.table.where(kept.begin[long] + 1)}; the limit is {_LONGEST_GAP:,}. "
                "Correct the time, or use a model in continuous time."
            )
        if clock is not None:
            return kept
        gaps = kept.gaps * (not scheme.in_waves)
        lag = float(gaps @ gaps / (2 * gaps.sum())) if gaps.any() else 0.0
        return replace(kept, clock=replace(kept.clock, lag=lag))

    @cached_property
    def begin(self) -> np.ndarray:
        """The visit at which each interval begins. It ends at the next."""
        return np.flatnonzero(self.panel.continues)

    @cached_property
    def gaps(self) -> np.ndarray:
        """Each interval's length: in time, or in waves."""
        clock = self.panel.times if self.wave is None else self.wave
        return np.asarray(clock[self.begin + 1] - clock[self.begin], dtype=float)

    @cached_property
    def opens(self) -> np.ndarray:
        """Whether each visit is its subject's first."""
        return ~np.roll(self.panel.continues, 1)

    @property
    def firsts(self) -> np.ndarray:
        return np.flatnonzero(self.opens)

    @property
    def lasts(self) -> np.ndarray:
        return np.flatnonzero(~self.panel.continues)

    @cached_property
    def codes(self) -> np.ndarray:
        """Each visit's state, or `UNKNOWN`."""
        return np.where(self.shown < len(self.scheme.states), self.shown, UNKNOWN)

    @property
    def codes_by_row(self) -> np.ndarray:
        """`codes` for every row of the source, and `ABSENT` in those that are no visit."""
        codes = np.full(len(self.source), ABSENT)
        codes[self.rows[~self.added]] = self.codes[~self.added]
        return codes

    @property
    def absorbed(self) -> np.ndarray:
        return _is_in(self.shown, self.scheme.absorbing)

    @property
    def added(self) -> np.ndarray:
        """Which visits only say that a survivor was followed until then."""
        return self.shown == len(self.scheme.labels)

    @property
    def waves(self) -> Waves:
        return Waves(self.panel, self.clock.step or 1.0, (), self.wave)

    @property
    def n_followed(self) -> int:
        """The subjects who have an interval."""
        return int(np.count_nonzero(self.opens & self.panel.continues))

    def take(self, visits: np.ndarray, *notes: str) -> "Intervals":
        return replace(
            self,
            panel=self.panel.take(visits),
            rows=self.rows[visits],
            shown=self.shown[visits],
            notes=(*self.notes, *notes),
            wave=None if self.wave is None else self.wave[visits],
        )

    def without(self, unusable: np.ndarray, note: Note) -> "Intervals":
        if not unusable.any():
            return self
        note = note.replace_parts(count=unusable.sum(), where=self.panel.table.where(unusable))
        if unusable.all():
            raise DataError(" ".join(["No visit is usable.", *to_be_heard(self.notes), note]))
        return self.take(np.flatnonzero(~unusable), note)

    def without_lone_visits(self) -> "Intervals":
        lone = self.opens & ~self.panel.continues
        return self.take(np.flatnonzero(~lone)) if lone.any() else self

    def to_fit(self, weights: Weights, *, lone: bool = False) -> "Intervals":
        """Checked for a fit. `lone` says that a subject's only visit counts in its likelihood."""
        if not (lone or len(self.begin)):
            raise DataError(
                " ".join(["No subject has two usable visits.", *to_be_heard(self.notes)])
            )
        self._refuse_late_deaths()
        notes = [*self.notes, *self.clock.notes]
        if not lone and (idle := self.source.n_subjects - self.n_followed):
            text = "{count} with fewer than two usable rows can add nothing to the fit."
            notes.append(Note(text, count=idle, unit="subject"))
        undated = self.scheme.in_waves and not self.scheme.exact_entry
        if undated and (count := int((self.absorbed[self.begin + 1] & (self.gaps > 1)).sum())):
            text = "After missed waves, {count} may lie in any step of the gap."
            remedy = "If each is known to its step, give ", option("exact_entry"), "."
            notes.append(Note(text, count=count, unit="absorption", remedy=remedy))
        panel = self.panel.with_table(self.panel.table.weighted(weights))
        return replace(self, panel=panel, notes=tuple(notes))

    def _possible(self) -> "Intervals":
        """Rows that repeat an absorbing state have probability 1, so they earn only a note."""
        allowed, states = self.scheme.allowed, self.scheme.states
        if allowed is None:
            return self.without_repeats() if self.scheme.exact_entry else self
        if (reach := reachable(allowed)).all():
            return self
        first, last = self.codes[self.begin], self.codes[self.begin + 1]
        if len(faults := np.flatnonzero(~reach[first, last] & (first >= 0) & (last >= 0))):
            at = faults[0]
            origin, destination = states[first[at]], states[last[at]]
            place = self.panel.table.where(self.begin[at] + np.arange(2))
            others = f" In all, {len(faults):,} moves are impossible." if len(faults) > 1 else ""
            if not allowed[first[at]].any():
                raise DataError(
                    f"An observation after the absorbing state {origin!r}: {destination!r} "
                    f"follows it at {place}. Correct or remove the row, or allow "
                    f"'{origin}->{destination}' if {origin!r} can be left.{others}"
                )
            raise DataError(
                f"A move from {origin!r} to {destination!r} at {place}, which no path of "
                f"transitions allows. Add '{origin}->{destination}' to the model, or correct the "
                f"row.{others}"
            )
        return self.without_repeats()

    def without_repeats(self) -> "Intervals":
        repeats = ~self.opens & self.absorbed & (self.shown == np.roll(self.shown, 1))
        if not repeats.any():
            return self
        note = Note("Left out {count} that repeat an absorbing state.", count=repeats.sum())
        return self.take(np.flatnonzero(~repeats), note)

    def _with_covariates(self) -> "Intervals":
        """The last known value holds until the next. Only rows before a subject's first go."""
        source, scheme, filled, notes = self.source, self.scheme, {}, []
        is_read = self.panel.continues | scheme.reads_last_rows
        lacking: dict[str, np.ndarray] = {}
        for name in scheme.covariates:
            if not (blank := missing(source.table, [name]))[self.rows].any():
                continue
            each = np.arange(len(source))
            known = last_known(blank, source.subject)
            carried = (known != each)[self.rows]
            each[self.rows] = known[self.rows]
            if growth := self.clock.advancing.get(name):
                values = numbers(source.table, name)[each]
                filled[name] = values + growth * (source.times - source.times[each])
            else:
                filled[name] = source.table.column(name).array.take(each)
            if count := int(np.count_nonzero(carried & is_read)):
                how = ", advanced with the clock" if growth else ""
                text = f"In {{count}} with no {name}, the last known value holds{how}."
                notes.append(Note(text, count=count))
            if name not in scheme.optional and (blank[self.rows] & ~carried).any():
                lacking[name] = blank[self.rows] & ~carried
        if not filled:
            return self
        source = source.with_table(source.table.with_columns(filled))
        kept = replace(
            self, source=source, panel=source.take(self.rows), notes=(*self.notes, *notes)
        )
        if not lacking:
            return kept
        unusable = np.any(list(lacking.values()), axis=0)
        text = f"Left out {{count}} with a missing value of {listed(lacking)} and no earlier one."
        kept = replace(kept, late=np.unique(self.panel.subject[unusable]))
        return kept.without(unusable, Note(text, LEFT_OUT))

    def _in_waves(self, step: float | None) -> "Intervals":
        """A dated entry counts in the step in which it fell. Blank rows show the step too."""
        source, is_new = self.source, self.clock.step is not None
        exact = self.scheme.mask(self.scheme.exact_entry)
        dated = _is_in(self.shown, exact) & ~self.opens
        on_grid = np.ones(len(source), dtype=bool)
        if self.scheme.rounds and len(self.rows) < len(source):
            on_grid = ~missing(source.table, self.scheme.covariates)
            on_grid[self.rows] = True
        if dated.any():
            ends = np.full(source.subject.max() + 1, np.inf)
            ends[self.panel.subject[dated]] = self.panel.times[dated]
            on_grid &= source.times < ends[source.subject]
        seen = source if on_grid.all() else source.take(np.flatnonzero(on_grid))
        if self.scheme.rounds and step:
            waves = Waves.rounded(seen, step)
        else:
            waves = Waves.of(seen, step, pairs=not (is_new or dated.any()), skips=self.scheme.skips)
        by_row = waves.number
        if seen is not source:
            by_row = np.full(len(source), -1)
            by_row[on_grid] = waves.number
            entries = self.rows[dated]
            before = np.flatnonzero(on_grid)[np.cumsum(on_grid)[entries] - 1]
            gaps = source.times[entries] - source.times[before] - calendar_slack(source, waves.step)
            by_row[entries] = by_row[before] + np.maximum(np.ceil(gaps / waves.step - 1e-9), 1)
        clock, notes = replace(self.clock, step=waves.step), (*self.notes, *waves.notes)
        return replace(self, clock=clock, wave=by_row[self.rows], wave_by_row=by_row, notes=notes)

    def _followed(self) -> "Intervals":
        """With a last visit for each survivor, at the time until which they were followed."""
        if self.scheme.followed_until is None:
            return self
        lasts, step = self.lasts, self.clock.step
        extra = self.time_left(self.panel.times[lasts])
        goes_on = ~self.absorbed[lasts] & (extra > 0)
        if not goes_on.any():
            return self
        lasts, extra = lasts[goes_on], extra[goes_on]
        text = "{count} who were alive at their last row are taken to live until followed_until."
        note = Note(text, count=len(lasts), unit="subject")
        longer = self.take(np.insert(np.arange(len(self.panel)), lasts + 1, lasts), note)
        added, times = lasts + np.arange(1, len(lasts) + 1), longer.panel.times
        times[added] += extra
        longer.shown[added] = len(self.scheme.labels)
        if longer.wave is not None:
            longer.wave[added] += np.rint(extra / step).astype(np.int64)
        return replace(longer, panel=longer.panel.with_times(times))

    def time_left(self, ends: np.ndarray) -> np.ndarray:
        """From each subject's end to `followed_until`, in whole steps if any; 0 if it is past."""
        left = self.followed_until() - ends
        if step := self.clock.step:
            left = step * np.floor(left / step + 0.02)
        return np.where(left > 1e-9 * np.ptp(self.clock.span), left, 0.0)

    def followed_until(self) -> np.ndarray:
        """For each subject, the time until which a death would be known."""
        until, lasts = self.scheme.followed_until, self.lasts
        if not isinstance(until, str):
            return np.full(len(lasts), until, dtype=float)
        if self.source.table.has(until):
            ends = np.full(self.source.subject.max() + 1, -np.inf)
            np.fmax.at(ends, self.source.subject, self.clock.times_in(self.source.table, until))
            return ends[self.panel.subject[lasts]]
        if not (self.clock.origin and until[:1].isdigit()):
            self.source.table.resolve(until)
        return np.resize(
            self.clock.times_in(Table(pd.DataFrame({"date": [until]})), "date"), len(lasts)
        )

    @property
    def after_the_living(self) -> np.ndarray:
        """The visits that come after the last at which anyone is seen alive."""
        latest = self.panel.times[~(self.absorbed | self.added)].max(initial=-np.inf)
        slack = 1e-9 * np.ptp(self.clock.span) + (self.clock.step or 0.0) / 4
        return np.asarray((self.panel.times > latest + slack) & ~self.added)

    def without_late_deaths(self) -> "Intervals":
        """For counts of moves, in which waves that show only the dead would pass for a change."""
        late = self.after_the_living
        if late.sum() < _MANY or self.absorbed[self.lasts].all():
            return self
        return self.without(late, Note("Left out {count} of death after the last wave.", LEFT_OUT))

    def _refuse_late_deaths(self) -> None:
        """Where deaths are known for longer than survival is, the dead alone add time at risk."""
        absorbed = self.absorbed
        dies = absorbed[self.begin + 1] & ~absorbed[self.begin]
        if absorbed[self.lasts].all() or not dies.any():
            return
        late = self.after_the_living[self.begin + 1] & dies
        if self.scheme.followed_until is not None:
            undated = (
                late
                & ~_is_in(self.shown, self.scheme.mask(self.scheme.exact_entry))[self.begin + 1]
            )
            if self.scheme.in_waves and self.added.any() and undated.sum() >= _MANY:
                raise DataError(
                    f"{undated.sum():,} deaths come after the last wave, so each gives its own "
                    f"step and not a visit. Say so with {option('exact_entry')}."
                )
            return
        latest = self.panel.times[~absorbed].max()
        excess, why = float(late.sum()), f"after the last living row of anyone, at time {latest:g}"
        if not (excess >= _MANY and excess > _SHARE * dies.sum()):
            late, expected = self._unusually_late(dies, ~absorbed[self.begin + 1])
            excess = late.sum() - expected
            why = "longer after a subject's last visit than the living go between two"
            if excess < max(_MANY, _OVERDUE * dies.sum() + 4 * np.sqrt(expected)):
                return
        final = quoted(self.scheme.states[s] for s in np.unique(self.shown[self.begin + 1][late]))
        raise DataError(
            f"{late.sum():,} of {dies.sum():,} entries to {final} come {why}: "
            f"{self.panel.table.where(self.begin[late] + 1)}. If they are from a register, "
            "survivors lived longer than their rows show, and mortality would be overstated. "
            f"Give {option('followed_until')}: the time, or a column of times, until which "
            "survivors are known to have lived. If that is only until their last rows, give "
            f"{option('followed_until', math.floor(self.clock.span[0]))}."
        )

    def _unusually_late(self, dies: np.ndarray, lives: np.ndarray) -> tuple[np.ndarray, float]:
        """The deaths after nearly all gaps between visits, and at most how many to expect there."""
        late, expected, origin = np.zeros(len(dies), dtype=bool), 0.0, self.shown[self.begin]
        for own in (origin == code for code in np.unique(origin[dies])):
            if len(gaps := self.gaps[own & lives]) >= 2 * _MANY:
                longest = _longest_usual(gaps)
                if (own & dies).sum() > len(gaps) / 2:  # few outlive a long gap, to show it
                    longest = max(longest, _longest_usual(self.gaps[lives]))
                late |= own & dies & (self.gaps > longest)
                # A long gap holds more deaths, and those who die in it never show it.
                expected += min(2 * gaps[gaps > longest].sum() / gaps.sum(), 1) * (own & dies).sum()
        return late, expected


def _longest_usual(gaps: np.ndarray) -> float:
    return 1.1 * float(np.quantile(gaps, 0.95, method="higher"))


def no_outcome(outcome: str, in_waves: bool = False) -> Note:
    joined = "" if in_waves else ", and joined the visits either side"
    return Note(f"Left out {{count}} with no {outcome}{joined}.", LEFT_OUT)


def last_known(blank: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """For each row, its subject's latest so far that is not blank; or itself, if there is none."""
    each = np.arange(len(blank))
    latest = np.maximum.accumulate(np.where(blank, 0, each))
    return np.where(~blank[latest] & (subject[latest] == subject), latest, each)


def _is_in(shown: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Which rows show one of a mask of states."""
    padded = np.concatenate([[False], states, [False]])  # for the codes either side
    return padded.take(shown + 1, mode="clip")


def as_followed_until(value: object) -> float | str | None:
    """A time, a date, or the name of a column."""
    if value is None or (isinstance(value, str) and not is_number(value)):
        return value
    if hasattr(value, "isoformat"):
        return str(value.isoformat())
    if not (isinstance(value, str) or is_real(value)):
        raise ModelError(f"followed_until should be a time or a column's name, not {value!r}.")
    return float(value)  # type: ignore[arg-type]


def growth_rates(advancing: Any) -> dict[str, float]:
    """How much each advancing column grows in one unit of time."""
    if not isinstance(advancing, Mapping):
        return dict.fromkeys(as_labels(advancing), 1.0)
    if not all(is_real(rate) and rate > 0 for rate in advancing.values()):
        raise ModelError("Give each advancing column's growth per unit of time, a positive number.")
    return {str(column): float(rate) for column, rate in advancing.items()}


def pairs_seen(panel: Panel) -> tuple[str, ...]:
    """The changes of state between consecutive visits."""
    panel.refuse_codes()
    moves = np.argwhere(panel.pair_counts() * ~np.eye(len(panel.states), dtype=bool))
    if not len(moves):
        raise DataError("Nobody changes state, so there are no transitions to estimate.")
    return tuple(panel.states[r] + ARROW + panel.states[s] for r, s in moves)


def guess_note(transitions: Sequence[str]) -> Note:
    """What the user is told when `pairs_seen` stands in for a list of transitions."""
    pairs = listed(transitions, 40)
    text = f"No transitions were given, so the pairs seen at consecutive visits are used: {pairs}."
    return Note(text, CAUTION, remedy=("Leave out any that only happens by way of another state.",))
