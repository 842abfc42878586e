"""Simulated panels from any fitted model of states."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from sojourn.arguments import Start
from sojourn.data.intervals import ABSENT, UNKNOWN, Intervals
from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.data.spans import spread
from sojourn.data.table import Table, new_rows
from sojourn.errors import DataError, ModelError
from sojourn.formulas.equations import columns_read
from sojourn.formulas.path import CovariatePath, advanced
from sojourn.notes import option
from sojourn.processes.process import Process, Schedule, carried_on
from sojourn.results.dynamics import Simulated
from sojourn.results.penalised import with_drawn_effects
from sojourn.results.prediction.people import starting_probabilities
from sojourn.results.records import MOST_VISITS, is_among, on_same_clock, panel_from
from sojourn.results.schedules import Donors, Planned, gaps_follow_state

if TYPE_CHECKING:
    from sojourn.results.states import StateFit

_GRID = 4  # points in the shortest usual gap, where visits are chosen along a simulated path
_MOST_POINTS = 5_000_000

# Draws each subject's true first state.
FirstStates = Callable[[np.random.Generator], np.ndarray]


class _Course(NamedTuple):
    """The process of some new subjects; and by visit, its row, their covariates and entry time."""

    process: Process
    row: np.ndarray
    given: Table
    entry: np.ndarray


class NewSubjects:
    """Subjects who take the rows of `newdata` in turn, seen at `times`. Each call draws a panel."""

    def __init__(
        self, fit: "StateFit", count: object, times: Any, start: Start, newdata: object
    ) -> None:
        if start is None or not (
            isinstance(count, Integral) or (count is None and newdata is not None)
        ):
            raise ModelError(
                f"With {option('times')}, give {option('start')} and either a number of subjects "
                f"or {option('newdata')}."
            )
        self.fit, self.times, self.table = fit, times, new_rows(newdata)
        self.count = int(count) if isinstance(count, Integral) else len(self.table)
        if self.count * np.shape(np.atleast_1d(times))[-1] > MOST_VISITS:
            raise ModelError(f"At most {MOST_VISITS:,} visits can be simulated at once.")
        self._first = starting_probabilities(self.table, start, fit.states)
        self._growth = {c: g for c, g in fit.clock.advancing.items() if c in fit.process_columns}
        self._course: _Course | None = None

    def __call__(self, rng: np.random.Generator) -> Panel:
        turns = np.arange(max(self.count, 0)) % len(self.table)
        fit, effects = with_drawn_effects(self.fit, self.table.take(turns), rng)
        table, first = self.table, self._first
        if effects:
            table, first = table.take(turns).with_columns(effects), first[turns]
        schedule = Schedule.of(self.count, self.times, first, len(table), rng)
        if (course := self._course) is None:
            course = self._followed(fit, table, schedule)
            self._course = None if effects else course
        when, states = _sampled(fit, course.process, schedule._replace(row=course.row), rng)
        seen = np.flatnonzero(states >= 0)
        table = advanced(course.given.take(seen), self._growth, (when - course.entry)[seen])
        table = table.with_columns({"id": schedule.subject[seen] + 1, "time": when[seen]})
        entered, shown = (when != schedule.times)[seen], np.full(len(seen), ABSENT)
        recorded = fit.recorded(
            Simulated(table, states[seen], schedule.opens[seen], entered, "state", shown), rng
        )
        # A starting duration is not that of later visits.
        supplied = [name for name in fit.dynamics.supplied if name in table.names]
        frame = table.frame.drop(columns=supplied) if supplied else table.frame
        derived = {name: values for name, values in table.derived.items() if name not in effects}
        table = replace(table, frame=frame, derived=derived)
        return panel_from(table, ("id", "time", next(iter(recorded))), recorded)

    def _followed(self, fit: "StateFit", table: Table, schedule: Schedule) -> _Course:
        clock, growth, row = fit.clock, self._growth, schedule.row
        given, entry = table.take(row), schedule.times[schedule.opens][schedule.subject]
        if name := matching(clock.time, list(growth)):
            if given.has(name) and not np.allclose(stated := clock.times_in(given, name), entry):
                at = np.abs(stated - entry).argmax()
                raise ModelError(
                    f"{name!r} is the clock, and is {stated[at]:g} in a row of {option('newdata')} "
                    f"whose {option('times')} begin at {entry[at]:g}. Give the times on that clock."
                )
            given = given.with_columns({name: entry})
        path = fit.path(table)
        if growth:
            lag = {name: clock.lag for name in growth if name not in fit.dynamics.advancing}
            firsts = np.flatnonzero(schedule.opens)
            if np.ptp(entry):
                row = schedule.subject
            else:  # subjects who share a row share its whole path
                firsts = firsts[: len(table)]
            path = fit.path(given.take(firsts), entry[firsts], growth=growth, lag=lag)
        return _Course(_process(fit, path), row, given, entry)


def _process(fit: "StateFit", path: CovariatePath) -> Process:
    return fit.process_from(fit.at_estimate(path)).starting_at(-path.times)


def _sampled(
    fit: "StateFit", process: Process, schedule: Schedule, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A state with no exits that is read with error does not end a record: that would reveal it."""
    exact = process.mask(fit.dynamics.exact)
    if fit.clock.step and exact.any():
        return _wave_by_wave(process, schedule, rng, exact)
    when, states = process.sample(schedule, rng, exact)
    if fit.dynamics.sees_states:
        return when, states
    return when, carried_on(states, process.mask(fit.absorbing_states))


def _wave_by_wave(
    process: Process, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With every wave drawn, so that an `exact` entry can bring the next visit forward."""
    step = process.step or 1.0
    steps = np.rint(np.diff(schedule.times, append=0.0) / step).astype(np.int64)
    visit, later = spread(np.where(np.roll(schedule.opens, -1), 1, np.maximum(steps, 1)))
    times = schedule.times[visit] + step * later
    waves = Schedule(schedule.subject[visit], times, schedule.row[visit], schedule.states[visit])
    states = process.sample(waves, rng, exact)[1]
    own = np.flatnonzero(later == 0)
    entries = np.append(np.flatnonzero((states >= 0) & exact[states]), len(states))
    entry = entries[np.searchsorted(entries, np.roll(own, 1), side="right")]
    shown = np.where(~schedule.opens & (entry < own), entry, own)
    return times[shown], states[shown]


class Simulator:
    """Panels from a fit under the visit and censoring pattern of a real one.

    Subjects keep their own visits, unless the real ones came sooner or later by the state seen.
    Then each path is simulated on a fine grid, and visited as real subjects in its states were.
    """

    def __init__(self, fit: "StateFit", like: Intervals, first: FirstStates | None = None) -> None:
        self.fit, self.like, self._first = fit, like, first
        panel, firsts = like.panel, like.firsts
        if first is None and (unknown := firsts[like.codes[firsts] < 0]).size:
            raise DataError(f"The first state is not known at {panel.table.where(unknown)}.")
        exact = is_among(like.codes, fit.dynamics.exact, fit.states)
        are_visits = fit.dynamics.at_visits and set(fit.dynamics.exact) <= set(fit.absorbing_states)
        self._adapts = are_visits and gaps_follow_state(like)
        group = self._groups(like.codes) if self._adapts else 0
        times = panel.times
        if step := fit.clock.step:  # an entry lies within its step, before that step's visit
            gaps = np.diff(cast(np.ndarray, like.wave), prepend=0) - 0.5
            times = np.where(exact & ~like.opens, np.roll(times, 1) + step * gaps, times)
        self._donors = Donors(panel.subject, times, like.absorbed, exact, group)
        self._growth = {
            c: rate
            for c, rate in fit.clock.advancing.items()
            if panel.table.resolve(c) != panel.time
        }

    def __call__(self, rng: np.random.Generator) -> Panel:
        like, panel = self.like, self.like.panel
        if self._adapts:
            plan, process, rows = self._on_grid
        else:
            plan, process, rows = self._along(self._to_the_end(self._donors.continued(rng)))
        subject = panel.subject[plan.row]
        opens, states = np.diff(subject, prepend=-1) != 0, np.zeros(len(subject), dtype=np.int64)
        states[opens] = like.codes[like.firsts] if self._first is None else self._first(rng)
        schedule = Schedule(subject, plan.times, rows, states)
        when, states = _sampled(self.fit, process, schedule, rng)
        seen, shown = np.flatnonzero(states >= 0), like.shown[plan.like]

        def simulated(visits: np.ndarray) -> Simulated:
            table, entered = self._table(plan.row[visits], when[visits], False), when != plan.times
            return Simulated(
                table, states[visits], opens[visits], entered[visits], panel.state, shown[visits]
            )

        if self._adapts:
            seen = self._visited(plan, when, states, shown, rng)
        # A survivor's end of follow-up is no row of the data.
        alive = ~np.append(like.scheme.absorbing, False)[states]
        visits = simulated(seen[~((shown == len(like.scheme.labels)) & alive)[seen]])
        drawn = panel_from(
            visits.table, (panel.id, panel.time, panel.state), self.fit.recorded(visits, rng)
        )
        return on_same_clock(drawn, panel)

    def _along(self, plan: Planned) -> tuple[Planned, Process, np.ndarray]:
        """With a process, and its row for each visit."""
        if self._standing is None:
            return plan, self._at(plan.row, plan.times), np.arange(len(plan.row))
        rows, process = self._standing
        return plan, process, np.searchsorted(rows, plan.row)

    def _at(self, rows: np.ndarray, times: np.ndarray) -> Process:
        return _process(self.fit, self.fit.path(self._table(rows, times), times))

    @cached_property
    def _standing(self) -> tuple[np.ndarray, Process] | None:
        """If no covariate runs with time, the real visits and a process that serves every plan."""
        clock, panel = self.fit.clock, self.like.panel
        read = map(panel.table.resolve, filter(panel.table.has, columns_read(self.fit.equations)))
        if clock.step or clock.advancing or panel.time in read:
            return None
        rows = self._donors.scheduled
        return rows, self._at(rows, panel.times[rows])

    def _table(self, rows: np.ndarray, times: np.ndarray, clipped: bool = True) -> Table:
        """The covariates of these real visits, with any that run with time moved on to `times`."""
        like = self.like
        held = self.fit.path(
            replace(like.panel.table.take(rows), twins=None), 0 * times, growth=self._growth
        )
        table = held.later(times - like.source.times[like.rows[rows]], clipped)
        return table.with_columns({like.panel.time: times})

    def _to_the_end(self, plan: Planned) -> Planned:
        """Each subject's own `followed_until`, in place of a donor's."""
        like = self.like
        if like.scheme.followed_until is None or not like.added.any():
            return plan
        until, lasts = like.followed_until(), like.lasts
        own = plan.row == plan.like
        record = np.cumsum(like.opens)[plan.row] - 1
        kept = own | (~like.added[plan.like] & (plan.times < until[record]))
        row, times, kind = (values[kept] for values in plan)
        ends = np.flatnonzero(np.diff(record[kept], append=-1))
        extra = like.time_left(times[ends])
        more = like.absorbed[lasts] & (extra > 0)
        added = row[ends], times[ends] + extra, np.full(len(ends), like.added.argmax())
        pairs = zip((row, times, kind), added, strict=True)
        return Planned(*(np.insert(old, ends[more] + 1, new[more]) for old, new in pairs))

    def _groups(self, codes: np.ndarray) -> np.ndarray:
        """Visits by state. One that nobody was seen in goes with the commonest."""
        like = self.like
        counts = np.bincount(
            np.maximum(like.codes, -1)[~like.absorbed] + 1, None, len(like.scheme.states) + 1
        )
        return np.where(counts > 0, np.arange(len(counts)), counts.argmax())[
            np.maximum(codes, -1) + 1
        ]

    @cached_property
    def _offsets(self) -> np.ndarray:
        """The grid's times since entry. They run one gap past the longest record."""
        like, span = self.like, self._donors.horizon
        gaps, origin = np.diff(like.panel.times)[like.begin], like.codes[like.begin]
        visited = ~like.absorbed[like.begin + 1]
        usual = min(np.median(gaps[visited & (origin == s)]) for s in np.unique(origin[visited]))
        spacing = like.clock.step or max(usual / _GRID, span * len(like.firsts) / _MOST_POINTS)
        return spacing * np.arange(np.ceil((span + np.quantile(gaps, 0.99)) / spacing) + 1)

    @cached_property
    def _on_grid(self) -> tuple[Planned, Process, np.ndarray]:
        like, panel = self.like, self.like.panel
        firsts = np.repeat(like.firsts, len(self._offsets))
        times = panel.times[firsts] + np.tile(self._offsets, len(like.firsts))
        living = np.flatnonzero(~like.absorbed | like.opens)
        # Complex numbers sort by their real part and then by their imaginary part.
        visits = (panel.subject + 1j * panel.times)[living]
        nudged = times + 1e-6 * self._offsets[1]
        row = living[np.searchsorted(visits, panel.subject[firsts] + 1j * nudged, "right") - 1]
        return self._along(Planned(row, times, firsts))

    def _visited(
        self,
        plan: Planned,
        when: np.ndarray,
        states: np.ndarray,
        shown: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The points of the grid that are visits. It fills in `states` and `shown` there."""
        like, offsets = self.like, self._offsets
        absorbing = like.scheme.absorbing
        firsts = np.arange(len(like.firsts)) * len(offsets)
        ends = firsts + (states >= 0).reshape(len(firsts), -1).sum(axis=1) - 1
        at, visited = firsts, [firsts]
        while len(at := at[~absorbing[states[at]]]):
            record, point = np.divmod(at, len(offsets))
            seen = np.where(shown[at] >= len(absorbing), UNKNOWN, states[at])
            gaps, kind = self._donors.next_visits(offsets[point], self._groups(seen), rng)
            point += np.maximum(
                np.floor(gaps / offsets[1] + rng.uniform(1e-6, 1 - 1e-6, len(at))), 1
            ).astype(int)
            goes_on = (gaps > 0) & (point < len(offsets))
            at, end = (firsts[record] + point)[goes_on], ends[record[goes_on]]
            is_dated = when[end] != plan.times[end]
            at = np.where((at > end) & is_dated, end, at)
            states[at], shown[at] = states[np.minimum(at, end)], like.shown[kind[goes_on]]
            visited.append(at)
        return np.sort(np.concatenate(visited))
