"""Simulated records of three acts, made without sojourn's own simulators."""

import numpy as np
import pandas as pd

import sojourn as sj

STATES = np.array(["rest", "walk", "feed"])
MEANS = np.array([10.0, 4.0, 7.0])
CHANCES = np.array([[0.0, 0.6, 0.4], [0.5, 0.0, 0.5], [0.7, 0.3, 0.0]])
SHARES = np.linalg.matrix_power(CHANCES, 100)[0]  # of bouts, in the long run
RARE = np.array([[0.0, 0.97, 0.03], [0.95, 0.0, 0.05], [0.7, 0.3, 0.0]])

# Laws of length, each with mean 1 or near it.
LAWS = {
    "exponential": lambda rng, n: rng.exponential(size=n),
    "falling": lambda rng, n: rng.weibull(0.6, n) / 1.5046,
    "rising": lambda rng, n: rng.weibull(1.5, n) / 0.9027,
    "minimum": lambda rng, n: 0.2 + 0.8 * rng.exponential(size=n),
    "lumped": lambda rng, n: rng.exponential(np.where(rng.random(n) < 0.5, 0.2, 1.8)),
}


def record_frame(
    rng,
    individuals=20,
    each=100,
    *,
    law="exponential",
    unlike=0.0,
    step=0.0,
    drop_out=False,
    chances=CHANCES,
    stretch=None,
    steer=None,
):
    """About `each` bouts for each individual, watched for a fixed time from part-way through.

    `law` is that of `rest`. `unlike` is the standard deviation, between individuals, of each log
    rate. Times are rounded to `step`. `stretch(now)` multiplies lengths and `steer(now)` the odds
    of going to `feed`, where `now` has the `state`, the one `before`, the `last` length, the `next`
    state (for `stretch` only), the `share` of the time gone, and `treated`.
    """
    window = each * SHARES @ MEANS
    ends = window * (rng.uniform(0.2, 1.8, individuals) if drop_out else np.ones(individuals))
    rates = chances / MEANS[:, None] * rng.lognormal(0, unlike, (individuals, 3, 3))
    ids = np.arange(individuals)
    clock = -rng.uniform(20, 40, individuals)
    now = {"state": ids % 3, "before": ids % 3, "last": np.ones(individuals), "treated": ids % 2}
    rows = []
    while (clock < ends).any():
        state, now["share"] = now["state"], clock / ends
        exits = rates[ids, state]
        mean = 1 / exits.sum(axis=1)
        exits[:, 2] *= steer(now) if steer else 1
        now["next"] = (exits / rng.exponential(size=exits.shape)).argmax(axis=1)
        length = np.where(
            state == 0, LAWS[law](rng, individuals), rng.exponential(size=individuals)
        )
        length *= stretch(now) if stretch else 1
        rows.append((ids, state, clock, clock + mean * length))
        clock = rows[-1][3]
        now |= {"state": now["next"], "before": state, "last": length}
    ids, state, start, stop = (np.array(column).T.ravel() for column in zip(*rows, strict=True))
    start, stop = (np.clip(time, 0, ends[ids]) for time in (start, stop))
    if step:
        start, stop = (np.round(time / step) * step for time in (start, stop))
    columns = {"id": ids, "state": STATES[state], "start": start, "stop": stop, "treated": ids % 2}
    return pd.DataFrame({name: values[stop > start] for name, values in columns.items()})


def records(rng, *sizes, **design):
    return sj.Bouts(record_frame(rng, *sizes, **design))
