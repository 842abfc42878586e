"""Subjects followed from a time 0, whose transitions have exact times."""

from collections.abc import Iterable
from typing import Self, Unpack

import numpy as np
import pandas as pd

from sojourn.arguments import ByLabel, Label, Labels, Transitions
from sojourn.data import event_layouts as layouts
from sojourn.data import overview
from sojourn.data.bouts import Bouts
from sojourn.data.cells import CellOptions
from sojourn.data.columns import groups
from sojourn.data.event_layouts import Counting, EventColumns, Scale, Timeline
from sojourn.data.event_times import as_same_time, parted
from sojourn.data.graph import edges, parse_transitions, states_of
from sojourn.data.resolution import noise_in
from sojourn.data.spans import CENSORED, Spans, begin_unseen
from sojourn.data.states import StateNames
from sojourn.data.table import Rows, Table, as_frame, origin_of
from sojourn.errors import DataError
from sojourn.notes import Note, left_out, option
from sojourn.summary import Summary
from sojourn.wording import counted

ENTERED = "entered"  # the covariate that says when the present stay began


class EventHistory(Bouts):
    """Transitions at exact times, from one row for each interval at risk (start, stop].

    Time 0 has a meaning, such as diagnosis, and a first start after it is late entry. Covariates
    may change between rows, and a gap is time not at risk. Formulas may also use `entered`, the
    time at which the present stay began. All that takes `Bouts` takes this.

    Parameters
    ----------
    frame
        A pandas or polars frame, or a dict of columns.
    id
        The column of subjects, or None if each row is one.
    start, stop
        The columns of each interval's times. With `start=0` there is no column of starts: each
        row follows the one before. That reads (from, to, time) rows, and days with a status.
    event
        The column of the state entered at `stop`. Blank, 0, "none", "cens", "censor" and
        "censored" mean no move.
    state
        The column of the state held in the interval. By default it is the one last entered.
    initial
        Without `state`: the state in which subjects begin, or a column of them.
    censored
        The values of `event` that mean no move, in place of the usual ones.
    origin
        A column to subtract from all times. Dates need one.
    same_time
        A subject's moves at one time are rows of no length. "shift" keeps them all, a tenth of
        the data's finest step apart; a number sets that distance; "error" refuses them.
    time_unit
        The unit of time. Dates count days by default.
    state_names
        Names for the codes of states, as in `{1: "relapse", 2: "dead"}`, or a list for those
        numbered from 1. Either gives their order.
    **cells
        `missing`, `not_missing`, `dates` and `decimal`, as for `read_table`.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"id": [1, 1, 2], "start": [0, 4, 0], "stop": [4, 9, 6], "event": ["ill", "dead", 0]}
    >>> sj.EventHistory(rows, initial="well").events()
      transition  events  time_at_risk
    0  well->ill       1          10.0
    1  ill->dead       1           5.0
    """

    _internal = "made_up supplies"

    def __init__(
        self,
        frame: Rows,
        *,
        id: str | None = "id",
        start: str | float | None = "start",
        stop: str = "stop",
        event: str = "event",
        state: str | None = None,
        initial: Label = "entry",
        censored: Labels = None,
        origin: str | float | None = None,
        same_time: str | float = "shift",
        time_unit: str | None = None,
        state_names: StateNames = None,
        **cells: Unpack[CellOptions],
    ) -> None:
        table, record, self.records = layouts.subjects(Table(as_frame(frame, **cells)), id)
        layout = Counting(start, stop, event, state, initial, censored)
        self._follow(
            layouts.from_counting(table, record, layout, Scale(origin, time_unit)),
            same_time,
            state_names,
        )

    @classmethod
    def from_wide(
        cls,
        frame: Rows,
        transitions: Transitions,
        events: ByLabel[EventColumns],
        *,
        id: str | None = "id",
        initial: Label | None = None,
        entry: str | float = 0,
        end: str | None = None,
        origin: str | float | None = None,
        same_time: str | float = "shift",
        time_unit: str | None = None,
        state_names: StateNames = None,
        **cells: Unpack[CellOptions],
    ) -> Self:
        """From one row a subject, with a time and a status for each event.

        A subject moves to the earliest event among the exits of their state, and if there is
        none, is censored at the earliest of those exits' times.

        Parameters
        ----------
        frame, id, origin, same_time, time_unit, state_names, **cells
            As for `EventHistory`.
        transitions
            Those that can happen, as in `["well->ill", "well->dead", "ill->dead"]`.
        events
            For each state that can be entered: the columns (time, status), where 1 is the event
            and 0 censoring; or one column of times, blank if it never happened. Among events at
            one time, absorbing states go last and the rest in this order.
        initial
            The state at time 0, or a column of them. By default, the first transition's source.
        entry
            When observation began: a time or a column. Earlier events only set the first state.
        end
            A column with the end of follow-up, for events that have no status.

        Returns
        -------
        EventHistory
            The stays.

        Examples
        --------
        >>> import sojourn as sj
        >>> rows = {"id": [1, 2], "onset": [4, None], "time": [9, 6], "status": [1, 0]}
        >>> events = {"ill": "onset", "dead": ("time", "status")}
        >>> sj.EventHistory.from_wide(rows, sj.illness_death(), events)
        <EventHistory: 2 subjects, 2 events>
        """
        history = cls.__new__(cls)
        table, record, history.records = layouts.subjects(Table(as_frame(frame, **cells)), id)
        graph, scale = parse_transitions(transitions), Scale(origin, time_unit)
        timeline = layouts.from_wide(table, record, graph, events, initial, (entry, end), scale)
        history._follow(timeline, same_time, state_names)
        return history

    @classmethod
    def from_long(
        cls,
        frame: Rows,
        *,
        id: str = "id",
        state: str | None = None,
        to: str | None = None,
        start: str | None = None,
        stop: str | None = None,
        status: str | None = None,
        origin: str | float | None = None,
        same_time: str | float = "shift",
        time_unit: str | None = None,
        state_names: StateNames = None,
        **cells: Unpack[CellOptions],
    ) -> Self:
        """From a row for each transition that a stay is at risk of, as mstate and msset write.

        Parameters
        ----------
        frame, id, origin, same_time, time_unit, state_names, **cells
            As for `EventHistory`.
        state, to, start, stop, status
            The columns. By default mstate's (from, to, Tstart, Tstop, status) or Stata's (_from,
            _to, _start, _stop, _status).

        Returns
        -------
        EventHistory
            The stays.

        Examples
        --------
        >>> import sojourn as sj
        >>> rows = {"id": 1, "from": 1, "to": [2, 3], "Tstart": 0, "Tstop": 5, "status": [0, 1]}
        >>> history = sj.EventHistory.from_long(rows, state_names=["well", "ill", "dead"])
        >>> history.transitions
        ('well->dead',)
        """
        history = cls.__new__(cls)
        table, record, history.records = layouts.subjects(Table(as_frame(frame, **cells)), id)
        given, scale = (state, to, start, stop, status), Scale(origin, time_unit)
        history._follow(layouts.from_long(table, record, given, scale), same_time, state_names)
        return history

    def _follow(self, timeline: Timeline, same_time: str | float, names: StateNames) -> None:
        timeline = layouts.named(timeline, names)
        table = timeline.table
        rows, notes, self._made_up = parted(table, timeline.rows, as_same_time(same_time))
        if not len(rows.record):
            raise DataError("No subject has any time at risk.")
        self.notes = [*origin_of(table.frame).notes, *timeline.notes, *notes]
        if (lost := np.bincount(rows.record, minlength=len(self.records)) == 0).any():
            where = table.where(lost[groups(table, str(table.id))[0]])
            self.notes.append(left_out(lost.sum(), "with no time at risk", where, "subject"))
        if (gaps := (np.diff(rows.record, prepend=-1) == 0) & ~rows.touching).any():
            text, where = "Nobody is at risk in {count} between rows.", table.where(rows.row[gaps])
            self.notes.append(Note(text, count=gaps.sum(), unit="gap", where=where))

        self.id, self.states, self._allowed = str(table.id), timeline.states, timeline.transitions
        self.state = "state_" if table.has("state") and "state" not in timeline.read else "state"
        self.time_columns = ["start", "stop", *filter(table.has, timeline.read)]
        self.time_unit, self.origin = timeline.unit, None
        self.noise = max(noise_in(rows.start), noise_in(rows.stop))
        self.resolution, self.resolution_given, self._epoch, self._periods = 0.0, True, 0.0, {}

        # Each interval gets a row of its own, since a subject's one row may serve several stays.
        self._since = _entry_times(rows, timeline.entered)
        self._source = table.take(rows.row)
        if not table.has(ENTERED):
            self._source = self._source.with_columns({ENTERED: self._since})
        goes_on = (rows.destination == CENSORED) & np.roll(rows.touching, -1)
        to = np.where(goes_on, rows.codes, rows.destination)
        spans, self._joins = rows._replace(destination=to, row=np.arange(len(to))).merged()
        self._hold(spans)

    def __repr__(self) -> str:
        events = counted(self.complete.sum(), "event")
        return f"<EventHistory: {counted(self.n_records, 'subject')}, {events}>"

    def carried(self, covariates: Iterable[str]) -> Bouts:
        """An unknown time of entry is not that of the stay before."""
        return super().carried(name for name in covariates if not self.supplies(name))

    def supplies(self, column: str) -> bool:
        """Whether a covariate is our own `entered`."""
        return column == ENTERED and ENTERED in self._source.derived

    @property
    def made_up(self) -> np.ndarray:
        """The stays whose length we chose, because two moves came at one time."""
        return np.asarray(self.complete & (self.final_age < 2 * self._made_up))

    def on_clock(self) -> tuple[np.ndarray, np.ndarray]:
        return self.start, self.stop

    def by_age(self, among: np.ndarray | None = None) -> Bouts:
        """With each stay's time counted from its beginning, even if that came before entry."""
        spans = self._spans
        opening = np.maximum.accumulate(np.where(self.resumes, 0, np.arange(len(self))))
        earlier = np.maximum(spans.start - spans.age - self._since[spans.row], 0.0)[opening]
        earlier[(earlier <= self.noise) | (False if among is None else ~among[self.codes])] = 0.0
        if not earlier.any():
            return self
        history: Bouts = self
        unknown, aged = np.isnan(earlier), spans._replace(age=spans.age + np.nan_to_num(earlier))
        if count := int(((earlier > 0) & ~self.resumes).sum()):
            text = "Time in state is left-truncated in {count} that began before observation did."
            history = self._with(aged, Note(text, count=count, unit="stay"))
        if not unknown.any():
            return history
        note = left_out(
            int((unknown & ~self.resumes).sum()),
            "that began at an unknown time",
            self.table.where(unknown),
            "stay",
        ).replace_parts(
            remedy=(
                "Use ",
                option("clock", "forward"),
                ", or if they began at entry, count from there with ",
                option("origin"),
                ".",
            )
        )
        if unknown.all():
            raise DataError(note)
        return history._with(aged.take(~unknown), note)

    @property
    def recurring(self) -> str | None:
        """The id, if some subject has two stays in one state. A gap does not end a stay."""
        key = self.record * len(self.states) + self.codes
        stays = key[(np.diff(key, prepend=-1) != 0) | np.roll(self.complete, 1)]
        return self.id if self.n_records > 1 and np.bincount(stays).max() > 1 else None

    def events(self) -> pd.DataFrame:
        """Each transition's events, and the time at risk of it.

        Returns
        -------
        pandas.DataFrame
            transition, events and time_at_risk.
        """
        is_as_read = self._allowed and set(states_of(self._allowed)) == set(self.states)
        names = self._allowed if is_as_read else self.transitions
        if not names:
            return pd.DataFrame(columns=["transition", "events", "time_at_risk"])
        source, target = edges(names, self.states)
        time = np.bincount(self.codes, self.stop - self.start, len(self.states))
        counts = self.transition_counts().to_numpy()[source, target]
        return pd.DataFrame({"transition": names, "events": counts, "time_at_risk": time[source]})

    def describe(self, covariates: Iterable[str] | None = None) -> Summary:
        """Subjects, events and time at risk, where follow-up began and ended, and each covariate.

        Parameters
        ----------
        covariates
            The columns to show; by default, all.
        """
        opens = np.diff(self.record, prepend=-1) != 0
        closes, size = np.roll(opens, -1), len(self.states)
        last = np.where(self.complete, self.destination, self.codes)[closes]
        by_state = {
            "state": self.states,
            "first seen in": np.bincount(self.codes[opens], minlength=size),
            "entries": np.bincount(self.destination[self.complete], minlength=size),
            "last seen in": np.bincount(last, minlength=size),
        }
        facts = {
            "subjects": self.n_records,
            "events": int(self.complete.sum()),
            "time at risk": float((self.stop - self.start).sum()),
            "last time": float(self.stop.max()),
        }
        if late := int((self.start[opens] > 0).sum()):
            facts["late entries"] = late
        tables = {"Transitions": self.events(), "States": pd.DataFrame(by_state)}
        rows = self._with(self._spans.cut(self._joins))
        rows = rows.take(np.diff(rows.table.positions(), prepend=-1) != 0)  # as the file has them
        others = self.id, self.state, *self.time_columns, *[ENTERED] * self.supplies(ENTERED)
        tables["Covariates"], faults = overview.covariates(
            rows.table, rows.record, covariates, others
        )
        unit = f", in {self.time_unit}" if self.time_unit else ""
        return Summary(f"Event history{unit}", facts, tables, faults, self.notes)


def _entry_times(rows: Spans, known: np.ndarray | None) -> np.ndarray:
    """When each interval's stay began, or NaN if that was not seen."""
    opens = np.diff(rows.record, prepend=-1) != 0
    moved = ~opens & (np.roll(rows.destination, 1) == rows.codes)
    goes_on = (
        ~opens & np.roll(rows.destination == CENSORED, 1) & (np.roll(rows.codes, 1) == rows.codes)
    )
    since = np.where(moved, np.roll(rows.stop, 1), np.nan)
    if known is not None:
        since[opens] = known[rows.record[opens]]
    else:
        starts = rows.start[opens]
        unseen = np.where(np.isin(rows.codes[opens], rows.destination), np.nan, 0.0)
        since[opens] = np.where(begin_unseen(starts, False), unseen, starts)
    return since[np.maximum.accumulate(np.where(goes_on, 0, np.arange(len(since))))]


def stay_word(bouts: Bouts) -> str:
    """What the user calls a stretch of time in one state."""
    return "stay" if isinstance(bouts, EventHistory) else "bout"


def record_word(bouts: Bouts) -> str:
    return "subject" if isinstance(bouts, EventHistory) else "record"
