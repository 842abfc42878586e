"""Simulated continuous records."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import as_amount
from sojourn.data.bout_tables import with_covariates
from sojourn.data.bouts import Bouts
from sojourn.data.graph import state_index
from sojourn.data.table import as_frame
from sojourn.errors import ModelError
from sojourn.processes.continuous import ContinuousProcess
from sojourn.processes.semi_markov.exits import Exits
from sojourn.processes.semi_markov.paths import MOST_BOUTS, Paths
from sojourn.processes.semi_markov.process import SemiMarkovProcess
from sojourn.wording import quoted


def simulate_bouts(
    process: Any,
    n_records: int | None = None,
    *,
    duration: float | None = None,
    n_bouts: int | None = None,
    start: Any = None,
    from_time: Mapping[float, Any] | None = None,
    after_bout: Mapping[int, Any] | None = None,
    covariates: Any = None,
    resolution: float = 0.0,
    seed: Any = None,
) -> Bouts:
    """Simulate records until the time `duration`, for `n_bouts` complete bouts, or to absorption.

    `process` is a `SemiMarkovProcess`, a `ContinuousProcess`, or a dict of rates or `Duration`s by
    transition. Records take its rows, and those of the frame `covariates`, in turn; by default
    there is one for each row. They begin a bout at time 0, in `start`: a state (by default the
    first) or probabilities by state.

    `from_time` maps clock times to processes that then take over, even within a bout, which keeps
    its age. `after_bout` maps numbers of bouts to them instead. With a `resolution`, the state is
    seen only at its multiples, so bouts that fall between them are lost. For a lumped chain, call
    `lump` on the result.

    >>> simulate_bouts({"rest->walk": 0.5, "walk->rest": 2.0}, 3, n_bouts=10, seed=1)
    <Bouts: 30 bouts in 3 records>
    """
    first = _as_process(process)
    frame = None if covariates is None else as_frame(covariates)
    if n_records is None:
        n_records = max(first.n_rows, 1 if frame is None else len(frame))
    n_records = _as_count("n_records", n_records)
    most = MOST_BOUTS if n_bouts is None else _as_count("n_bouts", n_bouts)
    if n_bouts is not None and duration is None and not first.exits.always_ends:
        _as_count("The number of bouts in all", most * n_records)
    horizon = np.inf if duration is None else as_amount("duration", duration)
    resolution = as_amount("resolution", resolution, zero=True) or first.exits.step
    if from_time and after_bout:
        raise ModelError("Give from_time or after_bout, not both.")
    phases = [(0.0, 0, first.exits)]
    for time, later in (from_time or {}).items():
        phases.append((as_amount("A time of change", time), 0, _exits(later, first)))
    for number, later in (after_bout or {}).items():
        phases.append((0.0, _as_count("A bout number", number), _exits(later, first)))
    phases.sort(key=lambda phase: phase[:2])
    last = phases[-1][2]
    if duration is None and n_bouts is None and not last.always_ends:
        raise ModelError("A record might never be absorbed, so give duration or n_bouts to end it.")

    rng = np.random.default_rng(seed)
    initial = first.distribution(first.states[0] if start is None else start)
    states = rng.choice(len(initial), n_records, p=initial)
    paths = Paths(np.arange(n_records), states, np.zeros(n_records), rng)
    until, going = np.empty(n_records), np.ones(n_records, dtype=bool)
    for (since, _, exits), (time, number, _) in zip(
        phases, [*phases[1:], (0.0, 0, last)], strict=True
    ):
        until[:] = np.where(going, min(time or np.inf, horizon), -np.inf)
        paths.run(exits, until, min(number or most, most), since)
        going &= paths.done >= number  # the others have met the horizon
    over = (paths.done >= most) | last.absorbing[paths.state] | np.isinf(horizon)
    ends = np.where(over, paths.entered, horizon)
    rows = _rows(paths, ends, first.states, resolution)
    if frame is not None:
        others = frame.drop(columns=list(rows), errors="ignore")
        rows = rows.join(others.take(rows["id"] % len(others)).reset_index(drop=True))
    return Bouts(rows.assign(id=rows["id"] + 1), resolution=resolution)


def simulate_like(process: SemiMarkovProcess, like: Bouts, seed: Any) -> Bouts:
    """A record for each of `like`, from a process with one row or with a row for each.

    A record that was absorbed could have gone on, so it gets the length of the longest one.
    """
    opens = np.diff(like.record, prepend=-1) != 0
    closes = np.roll(opens, -1)
    known = np.array([state_index(state, process.states) for state in like.states])
    spans, origin = like.stop[closes] - like.start[opens], like.start[opens]
    last = np.where(like.complete, like.destination, like.codes)[closes]
    spans[process.exits.absorbing[known[last]]] = spans.max()
    rng = np.random.default_rng(seed)
    paths = Paths(np.arange(len(spans)), known[like.codes[opens]], np.zeros(len(spans)), rng)
    paths.run(process.exits, spans)
    ends = np.where(process.exits.absorbing[paths.state], paths.entered, spans)
    rows = _rows(paths, ends, process.states, like.resolution)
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


def _rows(paths: Paths, ends: np.ndarray, states: tuple[str, ...], resolution: float) -> Any:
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


def _as_process(process: Any, states: tuple[str, ...] | None = None) -> SemiMarkovProcess:
    if isinstance(process, ContinuousProcess):
        rates = dict(zip(process.transitions, process.rates, strict=True))
        return SemiMarkovProcess(rates, states=states or process.states)
    if isinstance(process, SemiMarkovProcess):
        return process
    return SemiMarkovProcess(process, states=states)


def _exits(later: Any, first: SemiMarkovProcess) -> Exits:
    process = _as_process(later, first.states)
    if process.states != first.states:
        raise ModelError(f"Every process needs the same states in order: {quoted(first.states)}.")
    return process.exits


def _as_count(name: str, value: Any) -> int:
    number = as_amount(name, value)
    if not number.is_integer() or number > MOST_BOUTS:
        raise ModelError(f"{name} should be a whole number up to {MOST_BOUTS:,}, not {value!r}.")
    return int(number)
