"""Latent Markov models against hmmlearn, and ordinal transitions against VGAM and MASS."""

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import Result, run_r, same_optimum, timed
from validation.latent import SCALE, TRIAL, hidden_paths, trial

MATRIX = np.array([[0.95, 0.04, 0.01], [0.01, 0.94, 0.05], [0.01, 0.03, 0.96]])
RESPONSES = np.array(
    [[0.42, 0.47, 0.09, 0.01, 0.01], [0.02, 0.3, 0.56, 0.11, 0.01], [0.01, 0.02, 0.15, 0.53, 0.29]]
)
MEANS = np.array([0.0, 2.0, 4.0])

VGLM = """
suppressMessages(library(VGAM))
run <- timed(function() vglm(ordered(y) ~ factor(previous) + time + trt,
  cumulative(parallel = TRUE, reverse = TRUE), data = moves))
report(seconds = run$seconds, loglik = as.numeric(logLik(run$value)))
"""
# R is spared the simulation: polr only fits one trial.
POLR = """
run <- timed(function() MASS::polr(ordered(y) ~ factor(previous) + time + trt, moves, Hess = TRUE))
report(seconds = run$seconds, loglik = as.numeric(logLik(run$value)))
"""


def _frame(values):
    subject, wave = np.indices(values.shape).reshape(2, -1)
    return pd.DataFrame({"id": subject, "time": wave, "state": values.ravel()})


def _against_hmmlearn(work, values, family, theirs, **start):
    def one_start():
        model = theirs(3, n_iter=5000, tol=1e-4, init_params="", implementation="scaling")
        vars(model).update(startprob_=np.full(3, 1 / 3), transmat_=0.8 * np.eye(3) + 0.2 / 3)
        for name, value in start.items():
            setattr(model, name, value.copy())
        return model.fit(values.reshape(-1, 1), [values.shape[1]] * len(values))

    frame, hidden = _frame(values), sj.Hidden(family, states=3)
    seconds, peer = timed(one_start)
    models = {"waves": sj.TransitionLogit(hidden=hidden)}
    if family == "normal":
        models["continuous time"] = sj.MultiState(hidden=hidden)
    for kind, model in models.items():
        ours, fit = timed(lambda model=model: model.fit(sj.Panel(frame)))
        same_optimum(fit.loglik, peer.monitor_.history[-1])
        yield Result(f"{work}, {kind}: search and errors", "hmmlearn, one start", ours, seconds, 2)


def categorical():
    from hmmlearn.hmm import CategoricalHMM

    rng = np.random.default_rng(1)
    bounds = RESPONSES.cumsum(axis=1)[hidden_paths(rng, 7000, 8, MATRIX), :-1]
    values = (bounds <= rng.random((7000, 8, 1))).sum(axis=2)
    work, start = "Latent Markov, 7,000 subjects x 8", 0.7 * RESPONSES + 0.06
    yield from _against_hmmlearn(work, values, "categorical", CategoricalHMM, emissionprob_=start)


def gaussian():
    from hmmlearn.hmm import GaussianHMM

    rng = np.random.default_rng(2)
    values = rng.normal(MEANS[hidden_paths(rng, 2000, 8, 0.85 * np.eye(3) + 0.05)])
    start = {"means_": MEANS[:, None] + 0.3, "covars_": np.full((3, 1), 1.5)}
    work = "Gaussian hidden states, 16,000 rows"
    yield from _against_hmmlearn(work, values, "normal", GaussianHMM, **start)


def _moves(frame):
    codes = frame["state"].map(SCALE.index).astype(int)
    return frame.assign(y=codes, previous=codes.shift())[frame["time"] > 0]


MODEL = sj.OrdinalTransition("~ time + trt", states=SCALE, absorbing="dead")


def ordinal():
    frame = trial(np.random.default_rng(3), 300)
    ours, fit = timed(lambda: MODEL.fit(sj.Panel(frame)))
    theirs = run_r(VGLM, moves=_moves(frame))
    same_optimum(fit.loglik, theirs["loglik"])
    yield Result(f"Ordinal trial, {fit.n_obs:,} transitions", "vglm", ours, theirs["seconds"], 5)


def simulated_trial():
    people = {"trt": [0, 1, 0, 1], "first": ["ward", "ward", "ventilator", "ventilator"]}
    design = {"newdata": people, "start": "first", "times": range(29), "test": "trt"}
    ours, _ = timed(lambda: sj.power(MODEL.given(TRIAL), 200, **design))  # of 1,000 trials
    theirs = run_r(POLR, moves=_moves(trial(np.random.default_rng(4), 200)))
    work = "One ordinal trial of 200, simulated and fitted"
    yield Result(work, "polr, the fit alone", ours / 1000, theirs["seconds"], 20)


CASES = [categorical, gaussian, ordinal, simulated_trial]
