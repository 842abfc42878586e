"""Mover-stayer fits against pandas counting ."""

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import Result, peak_megabytes, timed

STAYERS = np.array([0.5, 0.3, 0.4, 0.2])
MOVERS = np.array(
    [[0.8, 0.1, 0.06, 0.04], [0.1, 0.7, 0.15, 0.05], [0.05, 0.1, 0.75, 0.1], [0.1, 0.1, 0.1, 0.7]]
)


def waves(n_subjects, n_waves=10, missing=0.0, shuffled=False, pace=1.0):
    """A simulated frame of id, time and state. Waves after the first go `missing` at random."""
    rng = np.random.default_rng(0)
    bounds = (pace * MOVERS + (1 - pace) * np.eye(len(MOVERS))).cumsum(axis=1)[:, :-1]
    states = np.empty((n_subjects, n_waves), dtype=np.int64)
    states[:, 0] = rng.integers(len(STAYERS), size=n_subjects)
    stays = rng.random(n_subjects) < STAYERS[states[:, 0]]
    for wave in range(1, n_waves):
        before = states[:, wave - 1]
        drawn = (bounds[before] < rng.random((n_subjects, 1))).sum(axis=1)
        states[:, wave] = np.where(stays, before, drawn)
    rows = np.flatnonzero((rng.random(states.shape) >= missing) | (np.arange(n_waves) == 0))
    if shuffled:
        rng.shuffle(rows)
    columns = {"id": rows // n_waves, "time": rows % n_waves, "state": states.ravel()[rows]}
    return pd.DataFrame(columns, copy=False)


def fitted(frame):
    fit = sj.MoverStayer().fit(sj.Panel(frame))
    assert fit.converged
    assert fit.se.notna().all()
    return fit


def sorted_and_counted(frame):
    ordered = frame.sort_values(["id", "time"])
    following = ordered.groupby("id")["state"].shift(-1)
    return ordered.groupby([ordered["state"], following]).size()


def million():
    """Fitting should take at most three times as long as counting, whatever the order of rows."""
    for order, shuffled in (("in order", False), ("shuffled", True)):
        frame = waves(1_000_000, shuffled=shuffled)
        ours = timed(lambda frame=frame: fitted(frame), repeats=3)[0]
        theirs = timed(lambda frame=frame: sorted_and_counted(frame), repeats=3)[0]
        work = f"MoverStayer, a million subjects x 10 waves, {order}"
        yield Result(work, "pandas, sorting and counting", ours, theirs, 1 / 3)


def _fit_a_million():
    fitted(waves(1_000_000, shuffled=True))


def memory():
    work = "MoverStayer, a million subjects x 10 waves, whole process"
    yield Result(work, "the limit", peak_megabytes(_fit_a_million), 2000, 1, "MB")


CASES = [million, memory]
