"""Logs that have one row when a state starts, and another when it stops."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.bout_layouts import refuse
from sojourn.data.labels import folded
from sojourn.data.table import Table, noted
from sojourn.errors import DataError
from sojourn.notes import Note

_PLAIN = (("start", "stop"), ("start", "end"), ("begin", "end"), ("onset", "offset"))
_OTHERS = (("on", "off"), ("1", "0"), ("true", "false"))  # which a covariate could hold too
_POINT = "point"


def marking_column(table: Table, others: Sequence[str]) -> str | None:
    """The column that plainly says of each row whether a state starts or stops."""
    for name in table.names:
        if name not in others and table.names.count(name) == 1 and table.dtype(name).kind == "O":
            some = table.take(np.arange(min(len(table), 1000))).column(name).dropna()
            words = {folded(str(cell)) for cell in some.tolist()} - {_POINT}
            if any(words == set(pair) for pair in _PLAIN):
                return name
    return None


def log_as_bouts(table: Table, state: str, time: str, marks: str) -> tuple[Table, str]:
    """A row for each start, and the name of its new column with the time of the stop."""
    codes, labels = table.coded(marks)
    words = np.array([*map(folded, labels), ""])[codes]
    starts, stops = (np.isin(words, own) for own in zip(*_PLAIN, *_OTHERS, strict=True))
    what = f"{marks!r} says neither start nor stop"
    refuse(table, ~(starts | stops | (words == _POINT)), what, "Correct it.")
    events = table.take(starts | stops)
    times = columns.times(events, time, "minutes").values
    refuse(events, np.isnan(times), f"{time!r} is missing", "Fill it in.")
    first, last = paired(
        events,
        state,
        [str(table.id)],
        times,
        stops[starts | stops],
        events.column(time).iloc.__getitem__,
    )
    stop = f"{time} at stop"
    frame = table.frame.take(events.positions()[first]).drop(columns=table.resolve(marks))
    frame[stop] = events.column(time).array.take(last)
    notes: list[str] = [f"Paired each start in {marks!r} with the next stop of its state."]
    if points := (words == _POINT).sum():
        notes.append(Note("Left out {count}.", count=points, unit="point event"))
    return Table(noted(frame, *notes), id=table.id), stop


def paired(
    table: Table,
    state: str,
    within: Sequence[str],
    times: np.ndarray,
    stops: np.ndarray,
    when: Callable[[int], object],
) -> tuple[np.ndarray, np.ndarray]:
    """Each start, and the next stop that has the same state and the same values `within`.

    `when` gives a row's time for a message.
    """
    keys = pd.DataFrame({k: table.coded(name)[0] for k, name in enumerate([*within, state])})
    kind = keys.groupby(list(keys)).ngroup().to_numpy()
    # At one time, the k-th stop goes after the k-th start and before the next.
    rank = pd.Series(times).groupby(2 * kind + stops).rank(method="first").to_numpy()
    order = np.lexsort((stops, rank, times, kind))
    opens = np.append(~stops[order[:-1]] & stops[order[1:]] & (np.diff(kind[order]) == 0), False)
    lone = np.zeros(len(order), dtype=bool)
    lone[order] = ~opens & ~np.roll(opens, 1)
    if lone.any():
        first = int(lone.argmax())
        fault = "stops at {} but never started" if stops[first] else "starts at {} and never stops"
        raise DataError(
            f"{str(table.column(state).iloc[first])!r} {fault.format(when(first))}: unpaired at "
            f"{table.where(lone)}. Give each start its stop, where the log was made if you can."
        )
    return order[opens], order[np.roll(opens, 1)]
