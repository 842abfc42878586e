"""Mover-stayer fits against pandas counting and a vectorised EM."""

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import Result, peak_megabytes, same_optimum, timed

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


def em(frame, tolerance=1e-6):
    """Fuchs and Greenhouse's EM over all intervals at once, until the gains fall to `tolerance`."""
    id, time, state = frame.sort_values(["id", "time"])[["id", "time", "state"]].to_numpy().T
    within = id[1:] == id[:-1]
    a, b, gap = state[:-1][within], state[1:][within], np.diff(time)[within]
    _, opens, subject = np.unique(id[1:][within], return_index=True, return_inverse=True)
    first, constant = a[opens], np.bincount(subject, a != b) == 0
    size, longest = state.max() + 1, gap.max()
    cell = (gap * size + a) * size + b
    stayers, movers, last = np.full(size, 0.5), (np.eye(size) + 1 / size) / 2, -np.inf
    while True:
        powers = np.array([np.linalg.matrix_power(movers, d) for d in range(longest + 1)])
        as_mover = np.exp(np.bincount(subject, np.log(powers.ravel()[cell])))
        as_stayer = stayers[first] * constant
        likelihood = as_stayer + (1 - stayers[first]) * as_mover
        loglik = np.log(likelihood).sum()
        if loglik - last < tolerance:
            return loglik
        posterior, last = as_stayer / likelihood, loglik
        seen = np.bincount(cell, (1 - posterior)[subject], powers.size).reshape(powers.shape)
        moves = movers * sum(
            powers[u].T @ (seen[d] / powers[d]) @ powers[d - 1 - u].T
            for d in range(1, longest + 1)
            for u in range(d)
        )
        stayers = np.bincount(first, posterior) / np.bincount(first)
        movers = moves / moves.sum(axis=1, keepdims=True)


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


def gapped():
    """EM needs few passes where constant records are nearly all stayers', and many otherwise."""
    large = [(1_000_000, 10, 1.0, shuffled) for shuffled in (False, True)]
    small = [(100_000, n_waves, pace, False) for pace in (1.0, 0.25) for n_waves in (10, 5)]
    for n, n_waves, pace, shuffled in (*large, *small):
        frame = waves(n, n_waves, missing=0.3, shuffled=shuffled, pace=pace)
        ours, fit = timed(lambda frame=frame: fitted(frame))
        theirs, loglik = timed(lambda frame=frame: em(frame), repeats=3)
        same_optimum(fit.loglik, loglik, 1e-3)
        moving = pace * (1 - MOVERS.diagonal().mean())
        work = f"MoverStayer, {n:,} x {n_waves} waves, 30% missing, {moving:.0%} moves a wave"
        work += ", shuffled" * shuffled
        yield Result(work, "NumPy EM, no standard errors", ours, theirs, 20)


CASES = [million, memory, gapped]
