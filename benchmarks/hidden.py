"""Hidden Markov models against msm, from data frame to standard errors."""

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import SHARED, Result, peak_megabytes, timed
from benchmarks.visits import fastest_msm, scalings

RATES = {"1->2": 0.1, "1->4": 0.04, "2->3": 0.25, "2->4": 0.06, "3->4": 0.3}
ERRORS = ["1<->2", "2<->3"]
READINGS = np.array([[0.95, 0.05, 0, 0], [0.15, 0.77, 0.08, 0], [0, 0.12, 0.88, 0], [0, 0, 0, 1]])

# msm is given starts near the optimum.
MSM = """
library(msm)
Q <- rbind(c(0, .1, 0, .04), c(0, 0, .25, .05), c(0, 0, 0, .3), 0)
E <- rbind(c(0, .1, 0, 0), c(.1, 0, .1, 0), c(0, .1, 0, 0), 0)
fit <- function() msm(state ~ time, subject = id, data = visits, qmatrix = Q, ematrix = E,
  deathexact = 4, obstrue = first, covariates = %s, %s)
"""


def simulated(n_subjects, seed=1):
    """Up to 8 uneven visits, two continuous covariates, misread stages and exact deaths."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(2, n_subjects))
    process = sj.ContinuousProcess(
        {move: rate * np.exp(0.3 * x[0] - 0.2 * x[1]) for move, rate in RATES.items()}
    )
    times = np.cumsum(rng.uniform(0.5, 1.5, (n_subjects, 8)), axis=1)
    frame = process.simulate(n_subjects, times, start=1, exact_entry=4, seed=rng)
    true, first = frame["state"].cat.codes.to_numpy(), ~frame["id"].duplicated()
    seen = (READINGS.cumsum(axis=1)[true, :-1] <= rng.random((len(true), 1))).sum(axis=1)
    x1, x2 = x[:, frame["id"] - 1]
    return frame.assign(state=np.where(first, true, seen) + 1, first=1 * first, x1=x1, x2=x2)


def fit(frame, formula):
    hidden = sj.Misclassified(ERRORS, known="first")
    model = sj.MultiState(list(RATES), formula, exact_entry=4, hidden=hidden)
    return model.fit(sj.Panel(frame))


def against_msm(work, frame, formula, goal):
    ours, result = timed(lambda: fit(frame, formula))
    terms, settings = "NULL" if formula == "~ 1" else formula, scalings(1, 100, 300, 1500)
    peer, theirs = fastest_msm(lambda own: MSM % (terms, own), result.loglik, frame, settings)
    return Result(work, peer, ours, theirs, goal)


def cav():
    names = {"PTNUM": "id", "years": "time", "state": "state", "firstobs": "first"}
    frame = pd.read_csv(SHARED / "data/cav.csv")[list(names)].rename(columns=names)
    yield against_msm("Misclassification on cav", frame, "~ 1", 100)


def covariates():
    work = "Misclassification, 2,000 subjects, 2 continuous covariates"
    yield against_msm(work, simulated(2_000), "~ x1 + x2", 300)


def fit_a_million():
    fit(simulated(150_000), "~ x1 + x2")


def memory():
    work = "Misclassification, a million visits: peak memory"
    yield Result(work, "the limit", peak_megabytes(fit_a_million), 1500, 1, "MB")


CASES = [cav, covariates, memory]
