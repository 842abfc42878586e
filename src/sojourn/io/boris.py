"""Aggregated and tabular exports of the event logger BORIS, as rows with a start and a stop."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.bout_layouts import refuse
from sojourn.data.bout_logs import paired
from sojourn.data.table import Table, noted
from sojourn.errors import DataError
from sojourn.io.header import Rows
from sojourn.notes import Note, option
from sojourn.wording import counted, quoted

OBSERVATION, SUBJECT, BEHAVIOR = LABELS = "Observation id", "Subject", "Behavior"
GAP = 0.001  # BORIS stops a state this long before it starts one that excludes it
_NO_SUBJECT = "No focal subject"
_KIND, _OLD_KIND = "Behavior type", "Status"
_LENGTHS = ("Media duration (s)", "Total length", "Total duration", "Observation duration")


def is_export(frame: pd.DataFrame) -> bool:
    table = Table(frame)
    timed = table.has("Time") or table.has("Start (s)")
    return (
        timed
        and table.has(SUBJECT)
        and table.has(BEHAVIOR)
        and any(map(table.has, (_KIND, _OLD_KIND)))
    )


def state_events(frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each state event, with `id` (observation and subject), `start` and `stop`."""
    table = Table(frame)
    if taken := [name for name in ("id", "start", "stop") if name in table.names]:
        raise DataError(f"Rename the variable {taken[0]!r}: the name is needed for the bouts.")
    subjects = _text(table, SUBJECT).replace("", _NO_SUBJECT)
    ids = _text(table, OBSERVATION) + " / " + subjects
    frame = frame.assign(**{table.resolve(SUBJECT): subjects}, id=ids)
    table = Table(frame, id="id")
    kinds = _text(table, _KIND).str.upper().to_numpy()
    known = ["POINT", *["STATE"] * table.has("Start (s)"), *["START", "STOP"] * table.has("Time")]
    refuse(table, ~np.isin(kinds, known), f"An event is none of {quoted(known)}", "Export again.")
    if (points := kinds == "POINT").all():
        raise DataError("There are only point events, which have no length. Bouts need states.")
    start, stop = np.full((2, len(table)), np.nan)
    if (whole := kinds == "STATE").any():
        start[whole], stop[whole] = (
            _times(table.take(whole), n) for n in ("Start (s)", "Stop (s)")
        )
    if len(marks := np.flatnonzero(~points & ~whole)):
        times = _times(table.take(marks), "Time")
        within = ["id", *(name for name in table.names if name.startswith("Modifier"))]
        first, last = paired(
            table.take(marks),
            BEHAVIOR,
            within,
            times,
            kinds[marks] == "STOP",
            lambda row: f"{times[row]:g} s",
        )
        start[marks[first]], stop[marks[first]] = times[first], times[last]
    events = frame.assign(start=start, stop=stop)[~np.isnan(start)]
    notes = ["Read as a BORIS export: a record is one subject in one observation."]
    notes += [f"Left out {counted(points.sum(), 'point event')}."] if points.any() else []
    if frame["id"].nunique() > subjects.nunique() > 1:
        notes.append(
            Note(
                "Some subjects are in several observations.",
                remedy=(
                    "If a name always means one animal, give ",
                    option("cluster", SUBJECT),
                    " to fits and comparisons.",
                ),
            )
        )
    return noted(events, *notes)


def observed_window(events: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """When each row's observation begins and ends, in seconds, from the length of its media."""
    table, lengths, begin = (
        Table(events, id="id"),
        np.full(len(events), np.nan),
        np.zeros(len(events)),
    )
    for name in filter(table.has, _LENGTHS):  # each release has its own name for it
        codes, cells = table.coded(name)
        # Several media are played one after another.
        sums = [table.readings(re.split("[;|]", cell))[0].sum() for cell in cells]
        lengths = np.where(np.isnan(lengths), np.append(sums, np.nan)[codes], lengths)
    remedy = f"Give {option('end')} a time or a column instead."
    refuse(table, np.isnan(lengths), "The export has no length of its observation", remedy)
    if table.has("Time offset (s)"):
        begin = np.nan_to_num(columns.numbers(table, "Time offset (s)"))
    return begin, begin + lengths


def frame_length(frame: pd.DataFrame) -> float:
    """The length of a video frame, or 0 unless all the media share one rate."""
    table = Table(frame)
    names = [name for name in ("FPS", "FPS (frame/s)") if table.has(name)]
    cells = {cell for name in names for cell in _text(table, name).unique()} - {""} or {""}
    parts = [part.replace(",", ".") for cell in cells for part in re.split("[;|]", cell)]
    rates = np.unique(pd.to_numeric(pd.Series(parts), errors="coerce").to_numpy(dtype=float))
    return float(1 / rates[0]) if len(rates) == 1 and 1 <= rates[0] < 1 / (8 * GAP) else 0.0


def _text(table: Table, name: str) -> pd.Series:
    return table.column(name).astype("string").fillna("")


def _times(table: Table, name: str) -> np.ndarray:
    times = columns.times(table, name, "seconds").values
    remedy = "Pair the event in BORIS; an observation of pictures needs a time for each."
    refuse(table, np.isnan(times), f"{name!r} is missing", remedy)
    return times


def as_latest(frame: pd.DataFrame, preamble: Rows, path: Path) -> pd.DataFrame:
    """An export with today's columns. Older tabular ones have some above the header."""
    if not is_export(frame):
        return frame
    if not (table := Table(frame)).has(_KIND):
        frame = frame.rename(columns={table.resolve(_OLD_KIND): _KIND})
    if table.has(OBSERVATION):
        return frame
    cells = [[*map(str.strip, row), "", ""][:2] for row in preamble]
    values: dict[str, str] = {
        OBSERVATION: {row[0]: row[1] for row in cells}.get(OBSERVATION) or path.stem
    }
    values |= {name: value for name, value in cells if name == "Time offset (s)"}
    if ["variable", "value"] in cells:
        listed = cells[cells.index(["variable", "value"]) + 1 :]
        values |= {name: value for name, value in listed if name and name not in frame}
    frame = frame.copy(deep=False)
    for name, value in values.items():
        number = pd.to_numeric(value, errors="coerce")
        is_number = name != OBSERVATION and np.isfinite(number) and not re.match(r"0\d", value)
        frame[name] = number if is_number else value or None
    return frame
