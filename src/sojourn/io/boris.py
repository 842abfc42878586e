"""Aggregated and tabular exports of the event logger BORIS, as rows with a start and a stop."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.bout_layouts import refuse
from sojourn.data.table import Table, origin_of, with_origin
from sojourn.errors import DataError
from sojourn.io.files import preamble
from sojourn.notes import Note, option
from sojourn.wording import counted, quoted

OBSERVATION, SUBJECT, BEHAVIOR = LABELS = "Observation id", "Subject", "Behavior"
GAP = 0.001  # BORIS stops a state this long before it starts one that excludes it
_NO_SUBJECT = "No focal subject"
_KINDS = ("Status", "Behavior type")


def is_export(frame: pd.DataFrame) -> bool:
    table = Table(frame)
    timed = table.has("Time") or table.has("Start (s)")
    return timed and table.has(SUBJECT) and table.has(BEHAVIOR) and any(map(table.has, _KINDS))


def state_events(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """A row for each state event, with `id` (observation and subject), `start` and `stop`."""
    frame = _with_preamble(frame, path)
    table = Table(frame)
    if taken := [name for name in ("id", "start", "stop") if name in table.names]:
        raise DataError(f"Rename the variable {taken[0]!r}: the name is needed for the bouts.")
    subjects = _text(table, SUBJECT).replace("", _NO_SUBJECT)
    frame[table.resolve(SUBJECT)] = subjects
    frame["id"] = _text(table, OBSERVATION) + " / " + subjects
    table = Table(frame, id="id")
    kinds = _text(table, next(filter(table.has, _KINDS))).str.upper().to_numpy()
    known = ["STATE", "POINT"] if table.has("Start (s)") else ["START", "STOP", "POINT"]
    refuse(table, ~np.isin(kinds, known), f"An event is none of {quoted(known)}", "Export again.")
    points = kinds == "POINT"
    if points.all():
        raise DataError("There are only point events, which have no length. Bouts need states.")
    table = table.take(~points)
    if "STATE" in known:
        start, stop = _times(table, "Start (s)"), _times(table, "Stop (s)")
    else:
        times = _times(table, "Time")
        starts, stops = _pairs(table, times, kinds[~points] == "STOP")
        table, start, stop = table.take(starts), times[starts], times[stops]
    events = frame.take(table.positions()).assign(start=start, stop=stop)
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
    return with_origin(events, notes=(*origin_of(frame).notes, *notes))


def frame_length(frame: pd.DataFrame) -> float:
    """The length of a video frame, or 0 unless all the media share one rate."""
    table = Table(frame)
    names = [name for name in ("FPS", "FPS (frame/s)") if table.has(name)]
    cells = _text(table, names[0]).unique() if names else [""]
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


def _with_preamble(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Older tabular exports give the observation and its variables above the header."""
    if Table(frame).has(OBSERVATION):
        return frame.copy(deep=False)
    cells = [[*map(str.strip, row), "", ""][:2] for row in preamble(frame)]
    values: dict[str, str] = {
        OBSERVATION: {row[0]: row[1] for row in cells}.get(OBSERVATION) or path.stem
    }
    if ["variable", "value"] in cells:
        listed = cells[cells.index(["variable", "value"]) + 1 :]
        values |= {name: value for name, value in listed if name and name not in frame}
    frame = frame.copy(deep=False)
    for name, value in values.items():
        number = pd.to_numeric(value, errors="coerce")
        is_number = name != OBSERVATION and np.isfinite(number) and not re.match(r"0\d", value)
        frame[name] = number if is_number else value or None
    return frame


def _pairs(table: Table, times: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each START, and the next STOP of the same record, behaviour and modifiers."""
    names = ["id", BEHAVIOR, *(name for name in table.names if name.startswith("Modifier"))]
    keys = pd.DataFrame({k: _text(table, name).array for k, name in enumerate(names)})
    kind = keys.groupby(list(keys)).ngroup().to_numpy()
    # At one time, the k-th STOP goes after the k-th START and before the next.
    rank = pd.Series(times).groupby(2 * kind + stops).rank(method="first").to_numpy()
    order = np.lexsort((stops, rank, times, kind))
    paired = np.append(~stops[order[:-1]] & stops[order[1:]] & (np.diff(kind[order]) == 0), False)
    lone = np.zeros(len(order), dtype=bool)
    lone[order] = ~paired & ~np.roll(paired, 1)
    if lone.any():
        first = int(lone.argmax())
        fault = (
            "stops at {:g} s but never started"
            if stops[first]
            else "starts at {:g} s and never stops"
        )
        raise DataError(
            f"{keys.iloc[first, 1]!r} {fault.format(times[first])}: unpaired at "
            f"{table.where(lone)}. Pair the events in BORIS, and export again."
        )
    return order[paired], order[np.roll(paired, 1)]
