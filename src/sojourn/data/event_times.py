"""The times of an event history: reading them, and parting moves that share one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.arguments import as_amount, is_real
from sojourn.data import columns
from sojourn.data.bout_layouts import refuse
from sojourn.data.resolution import noise_in
from sojourn.data.spans import CENSORED, Spans
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.notes import Note, left_out, option
from sojourn.wording import quoted

_MOST_AT_ONCE = 4  # moves, which then fit within half of the gap to the next time


class EventTimes(NamedTuple):
    values: dict[str, np.ndarray]  # by column, with NaN where it is blank
    unit: str | None


def read_times(
    table: Table, names: Iterable[str], origin: str | float | None, unit: str | None
) -> EventTimes:
    """Columns as times since the `origin`. Dates count days, unless there is a `unit`."""
    if not (origin is None or isinstance(origin, str) or is_real(origin)):
        raise ModelError(f"origin should be a column or a number, not {origin!r}.")
    names = list(dict.fromkeys(names))
    every = [*names, origin] if isinstance(origin, str) else names
    read = {name: columns.times(table, name, unit) for name in every}
    dated = [name for name, times in read.items() if not pd.isna(times.origin)]
    if dated or (unit is None and any(times.unit for times in read.values())):
        # Whole days are exact, so events on one day stay tied whatever the unit.
        read |= {n: columns.times(table, n, "days") for n in (dated if unit else every)}
        unit = unit or "days"
    values = {name: times.values for name, times in read.items()}
    if dated:
        if not isinstance(origin, str):
            raise DataError(
                f"{dated[0]!r} holds dates. Name the column with each subject's time 0, such as "
                f"the date of diagnosis, as {option('origin')}."
            )
        if plain := [n for n in every if n not in dated and not np.isnan(values[n]).all()]:
            raise DataError(f"There are dates in {quoted(dated)}, but not in {quoted(plain)}.")
        for name in dated:
            ahead = pd.Timestamp(str(read[name].origin)) - pd.Timestamp(str(read[dated[0]].origin))
            values[name] = values[name] + ahead / pd.Timedelta(days=1)

    zero = values[origin] if isinstance(origin, str) else np.full(len(table), origin or 0.0)
    refuse(table, np.isnan(zero), f"The origin {origin!r} is missing", "Fill it in.")
    size = columns.DAYS_IN[str(unit)] if dated else 1.0
    raw = np.array([values[name] for name in names])
    noise = noise_in(raw[~np.isnan(raw)]) / size
    return EventTimes(dict(zip(names, tied((raw - zero) / size, noise), strict=True)), unit)


def tied(times: np.ndarray, noise: float) -> np.ndarray:
    """With those that differ only by rounding error, from each other or from 0, made equal."""
    times = np.where(np.abs(times) <= noise, 0.0, times)
    distinct = np.unique(times[~np.isnan(times)])
    apart = np.diff(distinct, prepend=-np.inf) > noise
    if apart.all():
        return times
    kept = distinct[apart]
    return np.where(np.isnan(times), np.nan, kept[np.searchsorted(kept, times, "right") - 1])


def as_same_time(same_time: str | float) -> str | float:
    if isinstance(same_time, str) and same_time in ("shift", "error"):
        return same_time
    if not is_real(same_time):
        raise ModelError(f"same_time should be 'shift', 'error' or a time, not {same_time!r}.")
    return as_amount("same_time", same_time)


def parted(table: Table, rows: Spans, same_time: str | float) -> tuple[Spans, list[str], float]:
    """Rows that all have a length, notes, and the length that had to be made up, or 0.

    A subject's moves at one time are put just before it, in order, so that the last keeps its
    time. Those at time 0 are put just after it.
    """
    rows = rows.take((rows.stop > rows.start) | (rows.destination >= 0))
    if not (rows.stop == rows.start).any():
        return rows, [], 0.0

    # A move that follows a row with no move is simply that row's.
    own = (rows.stop == rows.start) & rows.touching & np.roll(rows.destination == CENSORED, 1)
    destination = np.where(np.roll(own, -1), np.roll(rows.destination, -1), rows.destination)
    rows = rows._replace(destination=destination).take(~own)

    instant, notes = rows.stop == rows.start, []
    run = np.cumsum(~(instant & rows.touching)) - 1  # a row, and the moves at once after it
    heads = np.flatnonzero(np.diff(run, prepend=-1))
    unwatched = instant[heads][run]  # no time at risk leads up to the move
    if (unseen := unwatched & (rows.start > 0)).any():
        why = "at the instant of a late entry, which only set the state"
        notes.append(left_out(unseen.sum(), why, table.where(rows.row[unseen]), "event"))
        rows, more, made_up = parted(table, rows.take(~unseen), same_time)
        return rows, [*notes, *more], made_up
    if not instant.any():
        return rows, [], 0.0

    place, size = np.arange(len(run)) - heads[run], np.bincount(run)[run]
    source = table.take(rows.row)
    if same_time == "error":
        remedy = f"Correct the times, or keep every move with {option('same_time', 'shift')}."
        refuse(source, instant, "A stay has no length", remedy)
    what = f"A subject has over {_MOST_AT_ONCE} moves at one time"
    refuse(source, instant & (size > _MOST_AT_ONCE), what, "Correct the times.")
    gaps = np.diff(np.unique([rows.start, rows.stop]))
    step = (gaps.min() if len(gaps) else 1.0) / 10 if isinstance(same_time, str) else same_time

    stop = rows.stop + step * np.where(unwatched, place + 1, place + 1 - size)
    start = np.where(rows.touching, np.roll(stop, 1), rows.start)
    what = f"Moves {step:g} apart would pass another time"
    refuse(source, stop <= start, what, f"Give a smaller {option('same_time')}.")
    note = Note(
        f"Kept {{count}} of no length by putting moves at one time {step:g} apart, in order.",
        count=instant.sum(),
        unit="stay",
        where=source.where(instant),
    )
    start, stop = tied(np.array([start, stop]), min(noise_in(stop), step / 4))
    return (
        rows._replace(start=start, stop=stop),
        [note],
        step if isinstance(same_time, str) else 0.0,
    )
