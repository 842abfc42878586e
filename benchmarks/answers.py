"""The bootstrap, population predictions and simulation, against msm."""

from functools import cache

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import SHARED, Result, peak_megabytes, run_r, same_optimum, timed

TRANSITIONS = ["1->2", "1->4", "2->1", "2->3", "2->4", "3->2", "3->4"]
MSM_CAV = """
library(msm)
Q <- rbind(c(0, .25, 0, .25), c(.166, 0, .166, .166), c(0, .25, 0, .25), c(0, 0, 0, 0))
run <- timed(function() msm(state ~ years, PTNUM, data = visits, qmatrix = Q, deathexact = 4))
report(seconds = run$seconds, loglik = -run$value$minus2loglik / 2)
"""
MSM_SIMULATE = """
library(msm)
Q <- matrix(0, 4, 4)
Q[cbind(rates$from, rates$to)] <- rates$rate
set.seed(1)
run <- timed(function() simmulti.msm(visits, Q, covariates = list(dage = rates$effect), death = 4))
report(seconds = run$seconds, rows = nrow(run$value))
"""


def cav_fit(formula="~ 1"):
    panel = sj.read_panel(SHARED / "data/cav.csv", id="PTNUM", time="years", state="state")
    return sj.MultiState(TRANSITIONS, formula, exact_entry=4).fit(panel)


@cache
def msm_seconds():
    """One fit of cav without covariates, from the starting values of msm's manual."""
    theirs = run_r(MSM_CAV, visits=pd.read_csv(SHARED / "data/cav.csv"))
    same_optimum(cav_fit().loglik, theirs["loglik"])
    return theirs["seconds"]


def bootstrap():
    fit = cav_fit()
    seconds, replicates = timed(lambda: fit.bootstrap(1000), repeats=3)
    work = f"1,000 bootstrap refits of cav ({replicates.failed} failed)"
    return [Result(work, "25 msm fits", seconds, 25 * msm_seconds(), 1)]


def population(fit, times, ageing=None):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"dage": rng.uniform(15, 55, 10_000), "age": rng.uniform(30, 65, 10_000)})
    return fit.predict(
        "occupancy", times=times, start=1, newdata=people, average=True, ageing=ageing
    )


def _fit_and_predict():
    population(cav_fit("~ dage + age"), np.linspace(0.2, 10, 50))


def averaged_occupancy():
    fit, work = cav_fit("~ dage + age"), "Averaged occupancy with limits, 10,000 people at 50"
    even, uneven = np.linspace(0.2, 10, 50), np.geomspace(0.2, 10, 50)
    grids = {
        "times, age advancing": (even, None),
        "times, age held": (even, False),
        "uneven times, age held": (uneven, False),
    }
    results = [
        Result(
            f"{work} {name}",
            "one msm fit of cav",
            timed(lambda t=times: population(fit, *t))[0],
            msm_seconds(),
            1,
        )
        for name, times in grids.items()
    ]
    peak = peak_megabytes(_fit_and_predict)
    return [*results, Result(f"{work} times: the whole process", "the limit", peak, 500, 1, "MB")]


def simulation():
    fit, n, times = cav_fit("~ dage"), 2000, np.arange(8.0)
    people = pd.DataFrame({"dage": np.random.default_rng(0).uniform(15, 55, n)})
    seconds, panel = timed(lambda: fit.simulate(times=times, start=1, newdata=people, seed=1))
    rates = pd.DataFrame([t.split("->") for t in TRANSITIONS], columns=["from", "to"])
    levels, effects = fit.params.to_numpy().reshape(-1, 2).T
    visits = (
        people.rename_axis("subject").reset_index().merge(pd.Series(times, name="time"), "cross")
    )
    theirs = run_r(
        MSM_SIMULATE, visits=visits, rates=rates.assign(rate=np.exp(levels), effect=effects)
    )
    if abs(theirs["rows"] / len(panel) - 1) > 0.05:
        raise RuntimeError(f"The panels differ: {len(panel)} rows against {theirs['rows']}")
    work = "Simulating 2,000 subjects x 8 visits, a covariate, exact deaths"
    return [Result(work, "simmulti.msm", seconds, theirs["seconds"], 200)]


CASES = [bootstrap, averaged_occupancy, simulation]
