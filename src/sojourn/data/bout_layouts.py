"""From each layout of a continuous record to spans of time, refusing what cannot be."""

import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.arguments import as_amount, is_real
from sojourn.data import columns
from sojourn.data.far_values import refuse_coded_states
from sojourn.data.graph import check_state_names, state_index
from sojourn.data.labels import case_variants, coded, recoded
from sojourn.data.resolution import noise_in
from sojourn.data.spans import CENSORED, Spans
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.notes import Note, option
from sojourn.wording import counted, quoted


def refuse(table: Table, bad: np.ndarray, what: str, remedy: str) -> None:
    if bad.any():
        raise DataError(f"{what} at {table.where(bad)}. {remedy}")


def state_codes(
    table: Table, column: str, unobserved: Sequence[str], named: Sequence[str] = ()
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's state, with -1 where it is blank or one of `unobserved`; and the states."""
    codes, labels = coded(table.column(column))
    if len(labels) > limits.STATES:
        raise DataError(
            f"Column {column!r} has more than {limits.STATES} distinct values, the limit on "
            "states. Name the column of states."
        )
    if variants := case_variants(labels):
        rarest = min(map(labels.index, variants), key=lambda code: (codes == code).sum())
        what = f"Some states differ only in letter case: {quoted(variants, 12)}; the rarest is"
        refuse(table, codes == rarest, what, "Spell each state one way.")
    check_state_names(labels)
    hidden = [state_index(name, labels) for name in unobserved]
    states = tuple(name for code, name in enumerate(labels) if code not in hidden)
    if table.dtype(column) != "category":
        refuse_coded_states(table, column, codes, labels, [*unobserved, *named])
    return recoded(codes, labels, states), states


Moment: TypeAlias = str | float | datetime.date | np.datetime64 | None  # or a column of them


class BoutTimes(NamedTuple):
    start: np.ndarray
    stop: np.ndarray
    unit: str | None
    origin: pd.Timestamp | None
    notes: tuple[str, ...] = ()
    is_calendar: bool = False  # dates or times of day, whose 0 means nothing
    window: Mapping[str, np.ndarray] = {}  # by row, when its record `begin`s and `end`s
    tie_order: int = 0  # of rows at one time: 1 as they come, -1 if the latest come first, 0 none


@dataclass(frozen=True)
class TimeColumns:
    """Which columns give the times, as passed to `Bouts`."""

    start: str | None = None
    stop: str | None = None
    duration: str | None = None
    time: str | None = None
    epoch: float | None = None
    end: Moment = None
    begin: Moment = None

    def __post_init__(self) -> None:
        given = {name for name, value in vars(self).items() if value is not None} - {"begin"}
        layouts = [
            {"start", "stop", "end"},
            {"start", "duration", "end"},
            {"time", "end"},
            {"time", "epoch"},
        ]
        if not any(given <= layout for layout in layouts):
            raise ModelError(
                f"{quoted(sorted(given))} do not make a layout. Give start and stop; duration, "
                "with start if there are gaps; time, with end; or epoch, with time."
            )
        if self.epoch is not None:
            object.__setattr__(self, "epoch", as_amount("epoch", self.epoch))

    def bound(self, table: Table) -> tuple["TimeColumns", Table]:
        """With the default columns named, and a date for `begin` or `end` made a column."""
        layout = self
        for role in ("begin", "end"):
            value = getattr(self, role)
            is_text = (
                isinstance(value, str)
                and re.search(r"\d[-/:. ]|\d$", value)
                and not table.has(value)
            )
            if (
                is_text
                or isinstance(value, datetime.date | np.datetime64)
                or (is_real(value) and value > 1e7)
            ):
                table, name = table.with_new(
                    role, str(value) if isinstance(value, datetime.date) else value
                )
                layout = (
                    replace(layout, begin=name) if role == "begin" else replace(layout, end=name)
                )
            elif not (value is None or isinstance(value, str) or is_real(value)):
                raise ModelError(f"{role} should be a time, a date or a column, not {value!r}.")
        if self.duration is None and self.time is None and self.epoch is None:
            only_stops = self.stop is not None and not table.has("start")
            layout = replace(
                layout,
                start=self.start or (None if only_stops else "start"),
                stop=self.stop or "stop",
            )
        return layout, table

    @property
    def names(self) -> dict[str, str]:
        """The columns to read, by role."""
        return {role: name for role, name in vars(self).items() if isinstance(name, str)}

    def read(self, table: Table, record: np.ndarray, unit: str | None) -> BoutTimes:
        """Each row's start and stop. Rows without a clock follow each other in the table."""
        values, unit, origin = _clocks(table, self.names, unit)
        notes: tuple[str, ...] = ()
        clock = self.start or self.time
        is_calendar = origin is not None
        if clock and unit and origin is None and _is_time_of_day(table.column(clock)):
            is_calendar = True
            values, notes = _past_midnight(values, record, 1 / columns.DAYS_IN[unit])
        limits = {role: values.get(role, getattr(self, role)) for role in ("begin", "end")}
        window = {role: np.zeros(len(table)) + at for role, at in limits.items() if at is not None}
        length, tie_order = values.get("duration", self.epoch), 0
        start, stop = values.get("start", values.get("time")), values.get("stop")
        if "duration" in values:
            refuse(table, values["duration"] < 0, "A duration is negative", "Correct it.")
        if start is None:
            if "begin" not in window and (origin is not None):
                raise DataError(
                    f"Rows give only stops. Say when each record begins with {option('begin')}."
                )
            begin = window.get("begin", np.zeros(len(table)))
            if stop is None:
                steps = pd.Series(values.get("duration", np.ones(len(table)))).groupby(record)
                stop = begin + steps.cumsum().to_numpy() * (self.epoch or 1.0)
            else:
                notes += (
                    "Rows give only their stops, so each bout starts as the one before stops.",
                )
            start = _neighbours(record, -stop, -begin, -1) * -1 + 0.0
        elif stop is None and length is not None:
            stop = start + length
        elif stop is None:
            final = window.pop("end", start)
            refuse(
                table, ~(start <= final), "An event comes after the end", "Correct it, or the end."
            )
            steps = pd.Series(start).groupby(record).diff()
            tie_order = -1 if (steps < 0).any() and not (steps > 0).any() else 1
            stop = _neighbours(record, start, final, tie_order)
        return BoutTimes(start, stop, unit, origin, notes, is_calendar, window, tie_order)


def _neighbours(
    record: np.ndarray, time: np.ndarray, final: np.ndarray, tie_order: int
) -> np.ndarray:
    """The next time in each row's record, or `final` after its last."""
    order = np.lexsort((tie_order * np.arange(len(time)), time, record))
    last = np.append(np.diff(record[order]) != 0, True)
    following = np.empty(len(time))
    following[order] = np.where(last, final[order], np.roll(time[order], -1))
    return following


def _is_time_of_day(column: pd.Series) -> bool:
    return column.dtype.kind != "m" and ":" in str(column.iloc[0])


def _past_midnight(
    values: dict[str, np.ndarray], record: np.ndarray, day: float
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Times of day, counted on where rows that are in order fall back by over half a day."""
    role = "start" if "start" in values else "time"
    begins, day = values[role], round(day, 9)
    steps = pd.Series(begins).groupby(record).diff().fillna(0.0)
    wraps = steps < -day / 2
    if begins.max() >= day or (steps < 0).sum() > wraps.sum():  # elapsed times, or in no order
        return values, ()
    days = wraps.groupby(record).cumsum().to_numpy()
    later = {role: days}
    if "stop" in values:
        later["stop"] = days + (values["stop"] - begins < -day / 2)
    if "end" in values:
        last = pd.DataFrame({"days": days, "time": begins}).groupby(record).transform("last")
        later["end"] = (last["days"] + (values["end"] - last["time"] < -day / 2)).to_numpy()
    count = len(np.unique(record[np.any(list(later.values()), axis=0)]))
    note = f"The clock passes midnight in {counted(count, 'record')}, and is counted on."
    return values | {k: values[k] + day * n for k, n in later.items()}, (
        (note,) if count > 0 else ()
    )


def _clocks(
    table: Table, names: dict[str, str], unit: str | None
) -> tuple[dict[str, np.ndarray], str | None, pd.Timestamp | None]:
    """Columns of times on one scale. Dates count days, or seconds if they have a time of day."""
    stated = [own for own in map(columns.stated_unit, names.values()) if own]
    unit = unit or (stated[0] if len(set(stated)) > 1 else None)
    read = {role: columns.times(table, name, unit) for role, name in names.items()}
    if unit is None and any(times.unit for times in read.values()):
        values, unit, origin = _clocks(table, names, "seconds")
        if origin is None or any((np.rint(column) % 86400).any() for column in values.values()):
            return values, unit, origin
        return _clocks(table, names, "days")
    origins = {role: times.origin for role, times in read.items() if times.origin is not None}
    if origins and set(origins) != set(read) - {"duration"}:
        raise DataError(f"Of {quoted(names.values())}, some hold dates and some do not.")
    if zone := next((day.tz for day in origins.values() if day.tz), None):
        origins = {role: day if day.tz else day.tz_localize(zone) for role, day in origins.items()}
    origin = min(origins.values(), default=None)
    values = {role: times.values for role, times in read.items()}
    for role, column in values.items():
        refuse(table, np.isnan(column), f"{names[role]!r} is missing", "Fill it in.")
        if origin is not None and unit is not None and role in origins:
            ahead = (origins[role] - origin) / pd.Timedelta(days=1)
            values[role] = column + ahead / columns.DAYS_IN[unit]
    return values, unit, origin


def linked(
    table: Table,
    record: np.ndarray,
    codes: np.ndarray,
    timing: BoutTimes,
    tolerance: float | None,
    gap: int | None,
) -> tuple[Spans, list[str]]:
    """The rows in order, each leading to the state of the row that it touches; and notes.

    A row of no length may close an unbroken run, to mark the state entered. Rows with no state
    are left out, which leaves a gap. Other gaps take the state `gap`, if there is one. Where row
    order settles ties, other rows of no length stay too.
    """
    count = len(record)
    noise = max(noise_in(timing.start), noise_in(timing.stop))
    lengths = timing.stop - timing.start
    if 2 * np.count_nonzero(lengths > noise) <= np.count_nonzero(lengths > 0) and lengths.max() > 0:
        largest = np.maximum(np.abs(timing.start), np.abs(timing.stop))
        what = "Most lengths are lost in rounding beside the huge time"
        refuse(table, largest == largest.max(), what, "Correct it, or count from a later origin.")
    remedy = "Correct the times; a record that passes midnight needs dates, or rows in order."
    refuse(table, timing.stop < timing.start - noise, "A bout stops before it starts", remedy)
    rows = Spans(record, codes, *timing[:2], codes, np.zeros(count), np.arange(count))
    step = np.diff(record)
    if not ((step > 0) | ((step == 0) & (np.diff(rows.start) > 0))).all():
        rows = rows.take(np.lexsort((timing.tie_order * rows.row, rows.stop, rows.start, record)))
    rows, notes = _closed(table, rows, tolerance or 0.0, noise)
    if tolerance != 0 and gap is None:
        _refuse_slivers(table, rows)
    if (blank := rows.codes < 0).any():
        notes.append(Note("Time with no state is unobserved.", where=table.where(rows.row[blank])))
        rows = rows.take(~blank | (rows.stop > rows.start))
    seen = rows.codes >= 0
    follows = rows.touching & seen & np.roll(seen, 1)
    leads, instant = np.roll(follows, -1), rows.stop <= rows.start
    if not timing.tie_order and (inner := instant & leads).any():
        raise DataError(
            f"A bout has no length at {table.where(rows.row[inner])}. Only a last row may have "
            "none, to mark the state entered. Remove the row, or record the times more finely."
        )
    if (alone := instant & ~follows & ~leads).any():
        notes.append(
            Note(
                "Left out {count} with no length and no bout before.",
                count=alone.sum(),
                where=table.where(rows.row[alone]),
            )
        )
    rows = rows._replace(destination=np.where(leads, np.roll(rows.codes, -1), CENSORED))
    rows = rows.take(~instant | leads) if instant.any() else rows
    rows = rows if gap is None else _filled(rows, gap)
    if gap is not None and timing.window and len(rows.row):
        rows = _to_the_ends(table, rows, timing.window, gap, (tolerance or 0.0) + noise)
    return (rows if seen.all() else rows.take(rows.codes >= 0)), notes


def _closed(table: Table, rows: Spans, tolerance: float, noise: float) -> tuple[Spans, list[str]]:
    """Move each stop to the next start if that is within `tolerance`. Refuse other overlaps."""
    following = np.roll(rows.start, -1)
    gap = np.where(np.append(np.diff(rows.record) == 0, False), following - rows.stop, np.inf)
    near = np.abs(gap) <= tolerance + noise
    swallowed = near & (following == rows.start) & (rows.stop > rows.start)
    if (clashes := np.flatnonzero(((gap < 0) & ~near) | swallowed)).size:
        first = clashes[0]
        shared = min(rows.stop[first : first + 2])
        raise DataError(
            f"Two bouts overlap from {following[first]:.10g} to {shared:.10g}: "
            f"{table.where(np.sort(rows.row[first : first + 2]))}."
            + (f" There are {len(clashes):,} such pairs." if len(clashes) > 1 else "")
            + " One record can be in only one state at a time. Correct the times, keep only "
            "states that exclude each other, or set a tolerance if this is rounding."
        )
    moved = int((near & (np.abs(gap) > noise)).sum())
    notes = [f"Closed {counted(moved, 'gap')} of up to {tolerance:g}."] if moved else []
    return rows._replace(stop=np.where(near, following, rows.stop)), notes


def _refuse_slivers(table: Table, rows: Spans) -> None:
    """A state seldom changes in a brief lapse of observation. Where it mostly does, the gaps are
    the coder's delay, and censoring the bouts before them would lose those transitions.
    """
    gaps = rows.start[1:] - rows.stop[:-1]
    pairs = (np.diff(rows.record) == 0) & (rows.codes[1:] >= 0) & (rows.codes[:-1] >= 0)
    if np.count_nonzero(apart := pairs & (gaps > 0)) < 10:
        return
    brief = apart & (gaps < 0.2 * np.median(rows.stop - rows.start))
    changes = pairs & (np.diff(rows.codes) != 0)
    lost = np.flatnonzero(brief & changes)
    if len(lost) >= max(10, 0.05 * changes.sum(), 0.75 * brief.sum()):
        longest = float(f"{1.05 * gaps[lost].max():.2g}")
        raise DataError(
            f"{len(lost):,} of {changes.sum():,} changes of state have a brief gap between the two "
            f"bouts: {table.where(rows.row[lost])}. If these are delays in coding, close them with "
            f"{option('tolerance', longest)}. If the time was really unobserved, so that the bouts "
            f"before are censored, give {option('tolerance', 0)}."
        )


def _filled(rows: Spans, code: int) -> Spans:
    """With a span of the state `code` in every gap that follows a censored span."""
    before = np.flatnonzero(
        (np.diff(rows.record) == 0) & ~rows.touching[1:] & (rows.destination[:-1] == CENSORED)
    )
    destination = rows.destination.copy()
    destination[before] = code
    gaps = rows.take(before)._replace(
        codes=np.full(len(before), code),
        start=rows.stop[before],
        stop=rows.start[before + 1],
        destination=rows.codes[before + 1],
    )
    pairs = zip(rows._replace(destination=destination), gaps, strict=True)
    return Spans(*(np.insert(old, before + 1, new) for old, new in pairs))


def _to_the_ends(
    table: Table, rows: Spans, window: Mapping[str, np.ndarray], code: int, slack: float
) -> Spans:
    """With a span of the state `code` before each record's first bout, and after its last."""
    firsts = np.flatnonzero(np.diff(rows.record, prepend=-1))
    lasts = np.append(firsts[1:], len(rows.record)) - 1
    begin = window["begin"][rows.row[firsts]] if "begin" in window else rows.start[firsts]
    end = window["end"][rows.row[lasts]] if "end" in window else rows.stop[lasts]
    for own, outside, what in (
        (firsts, rows.start[firsts] < begin - slack, "starts before its record begins"),
        (lasts, rows.stop[lasts] > end + slack, "stops after its record ends"),
    ):
        refuse(
            table.take(rows.row[own]), outside, f"A bout {what}", "Correct the one or the other."
        )
    early = rows.start[firsts] > begin + slack
    late = (rows.stop[lasts] < end - slack) & (rows.destination[lasts] == CENSORED)
    head, tail = rows.take(firsts[early]), rows.take(lasts[late])
    head = head._replace(
        codes=0 * head.codes + code,
        start=begin[early],
        stop=head.start,
        destination=np.where(head.codes < 0, CENSORED, head.codes),
    )
    tail = tail._replace(codes=0 * tail.codes + code, start=tail.stop, stop=end[late])
    rows.destination[lasts[late]] = code
    every = Spans(*map(np.concatenate, zip(head, rows, tail, strict=True)))
    return every.take(np.argsort(every.record, kind="stable"))
