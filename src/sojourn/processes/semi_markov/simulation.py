"""Simulated continuous records."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.bout_tables import with_covariates
from sojourn.data.bouts import Bouts
from sojourn.data.columns import numbers
from sojourn.data.event_history import ENTERED, EventHistory
from sojourn.data.graph import state_index
from sojourn.data.labels import categorical
from sojourn.data.table import Table
from sojourn.processes.semi_markov.paths import Paths

_ORIGIN = "origin of the first sojourn"
_EVENT = "state entered"


def simulate_like(
    draw: Callable[[Table, np.ndarray, np.ndarray, np.ndarray], Paths],
    states: tuple[str, ...],
    absorbing: tuple[str, ...],
    like: Bouts,
    growth: Mapping[str, float],
    is_forward: bool,
) -> Bouts:
    """A record for each of `like`. `draw` takes their first rows, states and ages, and lengths.

    A record that was absorbed could have gone on, so it gets the length of the longest one.
    """
    opens = np.diff(like.record, prepend=-1) != 0
    closes = np.roll(opens, -1)
    known = np.array([state_index(state, states) for state in like.states])
    spans, origin = like.stop[closes] - like.start[opens], like.start[opens]
    last = np.where(like.complete, like.destination, like.codes)[closes]
    is_final, first, ages = np.isin(states, absorbing), like.table.take(opens), like.age[opens]
    spans[is_final[known[last]]] = spans.max()
    paths = draw(first, known[like.codes[opens]], origin if is_forward else ages, spans)
    ends = np.where(is_final[paths.state], paths.entered, spans)
    rows = path_rows(paths, ends, states, like.resolution)
    record = rows["id"].to_numpy()
    frame = with_covariates(
        like,
        np.flatnonzero(opens)[record],
        rows["state"].array,
        **{name: rows[name].to_numpy() + origin[record] for name in ("start", "stop")},
    )
    for name, rate in growth.items():
        frame[first.resolve(name)] = numbers(first, name)[record] + rate * rows["start"].to_numpy()
    if isinstance(like, EventHistory):
        return _as_history(frame, like, states)
    if is_late := (origin != ages).any() or ages.any():
        frame[_ORIGIN] = (origin - ages)[record]
    return Bouts(
        frame,
        id=like.id,
        state=like.state,
        resolution=like.resolution if like.resolution_given else None,
        time_unit=like.time_unit,
        origin=_ORIGIN if is_late else None,
    )


def _as_history(frame: pd.DataFrame, like: EventHistory, states: tuple[str, ...]) -> EventHistory:
    event = frame[like.state].shift(-1).where(frame[like.id].duplicated(keep="last"))
    rows = frame.assign(**{_EVENT: event})[frame["stop"] > frame["start"]]
    rows = rows.drop(columns=[ENTERED] * like.supplies(ENTERED))
    return EventHistory(
        rows,
        id=like.id,
        event=_EVENT,
        state=like.state,
        censored=(),
        state_names=states,
        time_unit=like.time_unit,
    )


def path_rows(paths: Paths, ends: np.ndarray, states: tuple[str, ...], resolution: float) -> Any:
    """Finished paths as a frame of id (from 0), state, start and stop."""
    record, state, start = paths.entries()
    start = np.maximum(start, 0.0)  # a sojourn that was under way
    closed = (ends == paths.entered)[record]  # by an entry, which a row of no length then marks
    if resolution:
        start = resolution * np.ceil(start / resolution - 1e-9)
        ends = resolution * np.ceil(ends / resolution - 1e-9)
    last = np.append(np.diff(record) != 0, True)
    stop = np.where(last, ends[record], np.roll(start, -1))
    seen = (stop > start) | (last & closed)
    labels = categorical(state[seen], states)
    columns = {"id": record[seen], "state": labels, "start": start[seen], "stop": stop[seen]}
    return pd.DataFrame(columns, copy=False)
