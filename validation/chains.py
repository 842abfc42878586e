"""Chains, their tests and transition regression, on data from a simulator of this file's own."""

from functools import partial

import numpy as np
import pandas as pd

import sojourn as sj
from validation.harness import Study, interval_outcomes, rejects

DENSE = np.array([[0.5, 0.3, 0.2], [0.25, 0.45, 0.3], [0.3, 0.2, 0.5]])
STICKY = np.array([[0.9, 0.1], [0.1, 0.9]])
# Rare moves, structural zeros and an absorbing state.
ILLNESS = np.array(
    [[0.8, 0.17, 0, 0.03], [0.2, 0.55, 0.2, 0.05], [0, 0.15, 0.7, 0.15], [0, 0, 0, 1]]
)


def simulated(rng, chances, n, n_waves, first, drop_out=0.0, **columns):
    """`chances(past)` gives each subject's next-state probabilities from their states so far."""
    past = np.empty((n, n_waves), dtype=int)
    past[:, 0] = rng.integers(first, size=n)
    uniform = rng.random((n_waves, n, 1))
    for wave in range(1, n_waves):
        past[:, wave] = (chances(past[:, :wave]).cumsum(axis=1)[:, :-1] < uniform[wave]).sum(axis=1)
    subject, time = np.nonzero(np.arange(n_waves) <= rng.geometric(drop_out or 1e-12, (n, 1)))
    own = {name: values[subject] for name, values in columns.items()}
    return sj.Panel(
        pd.DataFrame({"id": subject, "time": time, "state": past[subject, time], **own})
    )


def markov(rng, matrix, n, n_waves, drop_out):
    living = int((matrix.diagonal() < 1).sum())
    group = np.arange(n) % 2
    return simulated(
        rng, lambda past: matrix[past[:, -1]], n, n_waves, living, drop_out, group=group
    )


def sizes(matrix, n, n_waves, drop_out, rng):
    panel = markov(rng, matrix, n, n_waves, drop_out)
    how = {"seed": rng}
    fit = sj.MarkovChain().fit(panel)
    inside = np.argwhere((matrix > 0) & (matrix < 1))
    truth = {f"{i}->{j}": matrix[i, j] for i, j in inside if f"{i}->{j}" in fit.params}
    outcomes = {
        **interval_outcomes("MarkovChain", fit, truth),
        ("order_test", "size"): rejects(sj.order_test(panel, **how)),
        ("stationarity_test", "size"): rejects(sj.stationarity_test(panel, **how)),
        ("homogeneity_test", "size"): rejects(sj.homogeneity_test(panel, "group", **how)),
        ("matrix_test", "size"): rejects(sj.matrix_test(panel, pd.DataFrame(matrix), **how)),
    }
    if n > 2:
        outcomes["association_test", "size"] = rejects(sj.association_test(panel, "group"))
    return outcomes


def independent(rng):
    shares = np.array([0.6, 0.25, 0.1, 0.05])
    free = simulated(rng, lambda past: np.tile(shares, (len(past), 1)), 25, 4, 4)
    others = shares * (1 - np.eye(4))
    others /= others.sum(axis=1, keepdims=True)
    restless = simulated(rng, lambda past: others[past[:, -1]], 40, 6, 4)
    return {
        ("independence_test", "size"): rejects(sj.independence_test(free, seed=rng)),
        ("independence_test, no staying", "size"): rejects(
            sj.independence_test(restless, seed=rng)
        ),
    }


def subjects_alike(rng):
    frame = markov(rng, ILLNESS, 60, 8, 0.05).table.frame
    panel = sj.Panel(frame[frame.groupby("id")["state"].shift() != 3])
    return {
        ("homogeneity_test by subject", "size"): rejects(sj.homogeneity_test(panel, "id", seed=rng))
    }


def powers(rng):
    """In each alternative, a fifth of some rows' probability is moved to the first state."""
    n, group = 200, np.arange(200) % 2
    tilted = 0.8 * DENSE + [0.2, 0, 0]

    def panel(where):
        def chances(past):
            return np.where(
                np.reshape(where(past), (-1, 1)), tilted[past[:, -1]], DENSE[past[:, -1]]
            )

        return simulated(rng, chances, n, 5, 3, 0.1, group=group)

    groups = panel(lambda past: group == 1)
    tests = {
        "order_test": sj.order_test(panel(lambda past: past[:, -2:][:, 0] == 0)),
        "stationarity_test": sj.stationarity_test(panel(lambda past: past.shape[1] > 2)),
        "homogeneity_test": sj.homogeneity_test(groups, "group"),
        "association_test": sj.association_test(groups, "group"),
        "matrix_test": sj.matrix_test(groups, DENSE),
        "independence_test": sj.independence_test(groups),
    }
    return {(name, "power"): rejects(test) for name, test in tests.items()}


def mixture(rng):
    weights, matrix = (0.6, 0.4), np.array([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.1, 0.2, 0.7]])

    def chances(past):
        return weights[0] * matrix[past[:, -1]] + weights[1] * matrix[past[:, -2:][:, 0]]

    fit = sj.MixtureTransition(2).fit(simulated(rng, chances, 100, 10, 3, 0.05))
    truth = {f"{i}->{j}": p for (i, j), p in np.ndenumerate(matrix)} | {"lag[1]": weights[0]}
    return interval_outcomes("MixtureTransition", fit, truth)


def regression(size, n, level, rng):
    x, z = rng.normal(size=n), rng.integers(2, size=n)
    moving = 1 - np.eye(size)

    def chances_at(state, x):
        odds = np.exp(moving[state] * (level + 0.5 * np.reshape(x, (-1, 1))))
        return odds / odds.sum(axis=1, keepdims=True)

    panel = simulated(rng, lambda past: chances_at(past[:, -1], x), n, 5, size, 0.1, x=x, z=z)
    fit, small = (sj.TransitionLogit(formula).fit(panel) for formula in ("~ x + z", "~ x"))
    effects = {"Intercept": level, "x": 0.5, "z": 0.0}
    truth = {key: effects[key.partition(":")[2]] for key in fit.params.index}
    forecast = fit.predict(times=[3], start=0, newdata={"x": 1.0, "z": 0})
    occupancy = np.linalg.matrix_power(chances_at(np.arange(size), 1.0), 3)[0]
    covered = (forecast["lower"] <= occupancy) & (occupancy <= forecast["upper"])
    return {
        **interval_outcomes("TransitionLogit", fit, truth),
        ("TransitionLogit, occupancy", "coverage"): covered.mean(),
        ("TransitionLogit, lr_test", "size"): rejects(sj.lr_test(small, fit)),
    }


def durations(rng):
    x = rng.normal(size=150)

    def chances(past):
        state = past[:, -1]
        lasted = np.cumprod(past[:, ::-1] == state[:, None], axis=1).sum(axis=1)
        leaves = 1 / (1 + np.exp(0.3 + 0.6 * np.log(lasted)))
        odds = np.where(state == 0, leaves / (1 - leaves), (1 - leaves) / leaves) * np.exp(0.4 * x)
        return np.column_stack([1 / (1 + odds), odds / (1 + odds)])

    panel = simulated(rng, chances, 150, 10, 2, 0.05, x=x)
    fit = sj.TransitionLogit("~ log(duration)", shared="~ x").fit(panel)
    effects = {"Intercept": -0.3, "log(duration)": -0.6, "x": 0.4}
    truth = {key: effects[key.partition(":")[2]] for key in fit.params.index}
    return interval_outcomes("TransitionLogit, duration and shared terms", fit, truth)


STUDIES = [
    Study("3 states, 30 subjects x 5 waves, drop-out", partial(sizes, DENSE, 30, 5, 0.1), 1000),
    Study("3 states, 400 subjects x 5 waves, drop-out", partial(sizes, DENSE, 400, 5, 0.1), 1000),
    Study("rare moves and death, 100 x 6, drop-out", partial(sizes, ILLNESS, 100, 6, 0.1), 1000),
    Study("2 sticky states, 2 sequences of 300", partial(sizes, STICKY, 2, 300, 0.0), 1000),
    Study("independent states, some rare, 25 x 4 and 40 x 6", independent, 1000),
    Study("records that end at death, 60 x 8, drop-out", subjects_alike, 400),
    Study("a fifth of the chance moved, 200 x 5", powers, 600),
    Study("mixture of 2 lags, 100 x 10, drop-out", mixture, 600),
    Study("logit, 2 states, 80 x 5, drop-out", partial(regression, 2, 80, -1.0), 1000),
    Study("logit, 3 states, rare moves, 400 x 5", partial(regression, 3, 400, -2.7), 1000),
    Study("logit with duration, 150 x 10, drop-out", durations, 600),
]
