"""Studies with a known truth, simulated here without sojourn."""

import numpy as np
import pandas as pd
from scipy.linalg import expm

NAMES = np.array(["well", "ill", "dead"])
MOVES = ["well<->ill", "well->dead", "ill->dead"]
ONE_WAY = ["well->ill", "well->dead", "ill->dead"]


def constant(onset=0.2, death=0.05, recovery=0.0, ill_death=0.3):
    """Rates that are the same for everyone, as a function of subjects and times."""
    matrix = np.array([[0, onset, death], [recovery, 0, ill_death], [0, 0, 0]])
    return lambda who, time: np.broadcast_to(matrix, (len(who), 3, 3))


def at_age(age):
    """Rates (n, 3, 3) under which mortality rises by 8% a year."""
    rates = np.zeros((len(age), 3, 3))
    rates[:, 0, 1], rates[:, 1, 0] = 0.04, 0.1
    rates[:, :2, 2] = np.outer(np.exp(0.08 * (age - 70)), [0.02, 0.06])
    return rates


def lives(rng, rates, first, end):
    """Every entry to a state up to `end`, as a frame. `rates(who, time)` is monotone in time."""
    who = np.arange(len(first))
    state, time = np.array(first), np.zeros(len(who))
    bound = np.maximum(rates(who, time), rates(who, time + end)).sum(axis=2).max(axis=1)
    entries = [(who, time.copy(), state.copy())]
    while len(who):
        time[who] += rng.exponential(1 / bound[who])
        who = who[time[who] < end]
        exits = rates(who, time[who])[np.arange(len(who)), state[who]].cumsum(axis=1)
        to = (exits < (rng.random(len(who)) * bound[who])[:, None]).sum(axis=1)
        moved = who[to < 3]
        state[moved] = to[to < 3]
        entries.append((moved, time[moved], state[moved]))
        who = who[state[who] < 2]
    columns = dict(zip(("id", "time", "code"), np.concatenate(entries, axis=1), strict=True))
    return pd.DataFrame(columns).astype({"id": int, "code": int}).sort_values("time", kind="stable")


def visited(entries, times):
    """The state at each of `times` (shared, or a row a subject) while alive, then any death."""
    n = entries["id"].max() + 1
    times = np.broadcast_to(np.asarray(times, dtype=float), (n, np.shape(times)[-1]))
    due = pd.DataFrame({"id": np.repeat(range(n), times.shape[1]), "time": times.ravel()})
    seen = pd.merge_asof(due.dropna().sort_values("time"), entries, on="time", by="id")
    return named(pd.concat([seen[seen["code"] < 2], entries[entries["code"] == 2]]))


def named(rows):
    rows = rows.sort_values(["id", "time"], ignore_index=True)
    return rows.assign(state=NAMES[rows["code"]]).drop(columns="code")


def ageing_study(rng, n, times=range(9)):
    """People of 55 to 88, with their age at each visit and the date of any death."""
    age = rng.uniform(55, 88, n)
    entries = lives(rng, lambda who, time: at_age(age[who] + time), np.zeros(n, int), max(times))
    frame = visited(entries, times)
    return frame.assign(age=age[frame["id"]] + frame["time"])


def true_occupancy(age, years, growth=1.0, step=0.05):
    """From well at this age: the chance of each state after `years`, and the years lived."""
    chances, lived = np.array([1.0, 0.0, 0.0]), 0.0
    for rates in at_age(age + growth * np.arange(step / 2, years, step)):
        half = expm(step / 2 * (rates - np.diag(rates.sum(axis=1))))
        lived += step * (1 - (chances @ half)[2])
        chances = chances @ half @ half
    return chances, lived


def alternating_bouts(rng, length, scale, shape=1.0, lead=0.0):
    """Weibull bouts of rest and walk, watched from 0 after they have run for `lead`."""
    time, state, bouts = -lead, 0, []
    while time < length:
        stop = time + (scale, 5.0)[state] * rng.weibull(shape)
        if stop > 0:
            bouts.append((("rest", "walk")[state], max(time, 0.0), min(stop, length)))
        time, state = stop, 1 - state
    return bouts
