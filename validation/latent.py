"""Interpolated chains, latent states, mixtures and ordinal trials, simulated without sojourn."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import sojourn as sj
from validation.harness import Study, interval_outcomes
from validation.whole_studies import judged, state

SCALE = ["home", "ward", "ventilator", "dead"]
TRIAL = {">=ward:Intercept": -3.1, ">=ventilator:Intercept": -8.5, ">=dead:Intercept": -12.5}
TRIAL |= {"previous[ward]": 6.0, "previous[ventilator]": 10.0, "time": -0.03, "trt": -0.3}
MORTAL = np.array([[0.8, 0.15, 0.05], [0.2, 0.6, 0.2], [0.0, 0.0, 1.0]])


def drawn(rng, probabilities):
    return (probabilities.cumsum(axis=-1)[:, :-1] <= rng.random((len(probabilities), 1))).sum(1)


def hidden_paths(rng, n, waves, matrix, first=None):
    """As (subjects, waves). `matrix` is one for all, or one for each subject."""
    size = matrix.shape[-1]
    matrix = np.broadcast_to(matrix, (n, size, size))
    paths = [rng.integers(size, size=n) if first is None else first]
    for _ in range(waves - 1):
        paths.append(drawn(rng, matrix[np.arange(n), paths[-1]]))
    return np.transpose(paths)


def long(paths, **columns):
    subject, wave = np.indices(paths.shape).reshape(2, -1)
    frame = pd.DataFrame({"id": subject, "time": wave, "state": paths.ravel()})
    return frame.assign(**{name: values[subject] for name, values in columns.items()})


def until_death(frame, dead):
    return frame[frame.groupby("id")["state"].shift() != dead]


def switching(onset, recovery):
    onset, recovery = np.broadcast_arrays(onset, recovery)
    return np.moveaxis(np.array([[1 - onset, onset], [recovery, 1 - recovery]]), (0, 1), (-2, -1))


def trial_matrices(day, treated, effect):
    values = list(TRIAL.values())
    logits = np.add.outer(effect * treated, np.add.outer([0, *values[3:5]], values[:3]))
    cells = -np.diff(expit(logits + values[5] * day), prepend=1.0, append=0.0)
    return np.concatenate([cells, np.tile([0, 0, 0, 1.0], (len(cells), 1, 1))], axis=1)


def trial(rng, n, effect=-0.3):
    treated, paths = np.arange(n) % 2, [1 + np.arange(n) // 2 % 2]
    for day in range(1, 29):
        paths.append(drawn(rng, trial_matrices(day, treated, effect)[np.arange(n), paths[-1]]))
    frame = until_death(long(np.transpose(paths), trt=treated), 3)
    return frame.assign(state=np.take(SCALE, frame["state"]))


def days_at_home(treated):
    now, days = np.array([0, 0.5, 0.5, 0]), 0.0
    for day in range(1, 29):
        now = now @ trial_matrices(day, np.array([treated]), -0.3)[0]
        days += now[0]
    return days


def ordinal(rng):
    """A fifth of the inner days are blank, and `noise` has no effect."""
    frame = trial(rng, 200)
    frame["noise"] = rng.normal(size=200)[frame["id"]]
    blank = (rng.random(len(frame)) < 0.2) & frame["time"].between(1, 27)
    panel = sj.Panel(frame[~blank | (frame["state"] == "dead")])
    options = {"states": SCALE, "absorbing": "dead", "exact_entry": "dead"}
    fit = sj.OrdinalTransition("~ time + trt + noise", **options).fit(panel)
    people = {"first": ["ward", "ventilator"], "noise": [0, 0], "time": [0, 0]}
    asked = {"times": 28, "newdata": people, "start": "first", "average": True}
    days = state(fit.contrast("time_in_state", {"trt": 1}, {"trt": 0}, **asked), "home")
    return {
        **interval_outcomes("coefficients", fit, TRIAL),
        **judged("days at home", days, days_at_home(1) - days_at_home(0)),
        ("Wald test", "size"): fit.table()["pvalue"]["noise"] <= 0.05,
    }


def registered(rng, n):
    """The living miss 30% of the waves, the last one too, and every death is found at the next."""
    frame = until_death(long(hidden_paths(rng, n, 6, MORTAL, rng.integers(2, size=n))), 2)
    return frame[(rng.random(len(frame)) > 0.3) | (frame["time"] == 0) | (frame["state"] == 2)]


def register(rng):
    fit = sj.MarkovChain().fit(sj.Panel(registered(rng, 1500)))
    life = state(fit.life_expectancy([0], age=None, start=0), "total")
    truth = np.linalg.inv(np.eye(2) - MORTAL[:2, :2])[0].sum() - 0.5
    outcomes = interval_outcomes("mortality", fit, {"0->2": 0.05, "1->2": 0.2})
    return outcomes | judged("life expectancy", life, truth)


def interpolated(rng):
    """Steps of a quarter, with interviews 3 to 9 quarters apart and dates of death."""
    n, matrix = 800, np.array([[0.95, 0.04, 0.01], [0.05, 0.9, 0.05], [0, 0, 1]])
    frame = until_death(long(hidden_paths(rng, n, 25, matrix, rng.integers(2, size=n))), 2)
    due = np.zeros((n, 80), dtype=bool)
    due[np.arange(n)[:, None], rng.integers(3, 10, (n, 8)).cumsum(axis=1)] = due[:, [0, 24]] = True
    frame = frame[due[frame["id"], frame["time"]] | (frame["state"] == 2)]
    early = (frame["state"] == 2) * rng.uniform(0, 0.99, len(frame))
    fit = sj.TransitionLogit(step=0.25).fit(
        sj.Panel(frame.assign(time=(frame["time"] - early) / 4))
    )
    moves = [(0, 1), (0, 2), (1, 0), (1, 2)]
    truth = {f"{r}->{s}:Intercept": np.log(matrix[r, s] / matrix[r, r]) for r, s in moves}
    life = state(fit.life_expectancy([0], age=None, start=0), "total")
    years = (np.linalg.inv(np.eye(2) - matrix[:2, :2])[0].sum() - 0.5) / 4
    return interval_outcomes("log odds", fit, truth) | judged("life expectancy", life, years)


def items(rng, n):
    """Three yes-or-no items, each missing a tenth of the time."""
    x = rng.normal(size=n)
    paths = hidden_paths(rng, n, 5, switching(expit(-1.5 + 0.5 * x), 0.15))
    frame = long(paths, x=x)
    for name in "abc":
        answers = 1.0 * (rng.random(len(frame)) < np.where(frame["state"], 0.8, 0.15))
        frame[name] = np.where(rng.random(len(frame)) < 0.1, np.nan, answers)
    return frame.drop(columns="state")


def latent(rng):
    hidden = sj.Hidden([sj.Outcome("categorical", column=name) for name in "abc"], states=2)
    fit = sj.TransitionLogit("~ x", hidden=hidden).fit(sj.Panel(items(rng, 500), state="a"))
    truth = {"1->2:Intercept": -1.5, "1->2:x": 0.5, "2->1:Intercept": logit(0.15)}
    truth |= {"a[1->1]:Intercept": logit(0.15), "b[2->1]:Intercept": logit(0.8)}
    size = {("Wald test", "size"): fit.table()["pvalue"]["2->1:x"] <= 0.05}
    return interval_outcomes("coefficients", fit, truth) | size


def classes(rng, n):
    z = rng.normal(size=n)
    restless = rng.random(n) < expit(-0.8 + 0.7 * z)
    matrices = switching(np.where(restless, 0.5, 0.05), np.where(restless, 0.6, 0.15))
    first = 1 * (rng.random(n) < np.where(restless, 0.6, 0.2))
    return long(hidden_paths(rng, n, 10, matrices, first), z=z, noise=rng.normal(size=n))


def mixture(rng):
    model = sj.Mixture(sj.MarkovChain(), 2, membership="~ z + noise")
    fit = model.fit(sj.Panel(classes(rng, 600)))
    truth = {"class[1]/0->1": 0.05, "class[1]/1->0": 0.15, "class[2]/0->1": 0.5}
    truth |= {"class[2]/initial[1]:Intercept": logit(0.6), "class[2]:z": 0.7}
    size = {("Wald test", "size"): fit.table()["pvalue"]["class[2]:noise"] <= 0.05}
    return interval_outcomes("coefficients", fit, truth) | size


STUDIES = [
    Study("Ordinal trial, blank days: 200 patients x 28 days", ordinal, 1000),
    Study("Deaths from a register, 30% of waves missed, defaults: 1,500 people", register, 2000),
    Study("Quarterly steps, uneven interviews, dates of death: 800 people", interpolated, 300),
    Study("Latent Markov, 3 items with gaps: 500 people x 5 waves", latent, 300),
    Study("Two classes with covariates of membership: 600 people x 10 waves", mixture, 300),
]
