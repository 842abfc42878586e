"""Simulated continuous records."""

from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.bout_tables import with_covariates
from sojourn.data.bouts import Bouts
from sojourn.data.graph import state_index
from sojourn.processes.semi_markov.exits import Exits
from sojourn.processes.semi_markov.paths import Paths


def simulate_like(exits: Exits, states: tuple[str, ...], like: Bouts, seed: Any) -> Bouts:
    """A record for each of `like`, from exits with one row or with a row for each.

    A record that was absorbed could have gone on, so it gets the length of the longest one.
    """
    opens = np.diff(like.record, prepend=-1) != 0
    closes = np.roll(opens, -1)
    known = np.array([state_index(state, states) for state in like.states])
    spans, origin = like.stop[closes] - like.start[opens], like.start[opens]
    last = np.where(like.complete, like.destination, like.codes)[closes]
    spans[exits.absorbing[known[last]]] = spans.max()
    rng = np.random.default_rng(seed)
    paths = Paths(np.arange(len(spans)), known[like.codes[opens]], np.zeros(len(spans)), rng)
    paths.run(exits, spans)
    ends = np.where(exits.absorbing[paths.state], paths.entered, spans)
    rows = path_rows(paths, ends, states, like.resolution)
    record = rows["id"].to_numpy()
    frame = with_covariates(
        like,
        np.flatnonzero(opens)[record],
        rows["state"].array,
        **{name: rows[name].to_numpy() + origin[record] for name in ("start", "stop")},
    )
    resolution = like.resolution if like.resolution_given else None
    return Bouts(
        frame, id=like.id, state=like.state, resolution=resolution, time_unit=like.time_unit
    )


def path_rows(paths: Paths, ends: np.ndarray, states: tuple[str, ...], resolution: float) -> Any:
    """Finished paths as a frame of id (from 0), state, start and stop."""
    record, state, start = paths.entries()
    closed = (ends == paths.entered)[record]  # by an entry, which a row of no length then marks
    if resolution:
        start = resolution * np.ceil(start / resolution - 1e-9)
        ends = resolution * np.ceil(ends / resolution - 1e-9)
    last = np.append(np.diff(record) != 0, True)
    stop = np.where(last, ends[record], np.roll(start, -1))
    seen = (stop > start) | (last & closed)
    labels = pd.Categorical.from_codes(state[seen], pd.Index(states))
    columns = {"id": record[seen], "state": labels, "start": start[seen], "stop": stop[seen]}
    return pd.DataFrame(columns, copy=False)
