"""Regression on 100,000 bouts with 6 transitions and 3 covariates, against R's survival."""

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import Result, peak_megabytes, run_r, same_optimum, timed

FORMULA = "~ x1 + x2 + x3"
SIZE = "100,000 bouts, 6 transitions, 3 covariates"

# R is given each state's rows ready-made, with lengths and destinations; we start from the records.
R_FITS = """
library(survival)
rows <- split(bouts, bouts$state)
each <- function(fit) function() sum(unlist(lapply(rows, function(own)
  sapply(setdiff(names(rows), own$state[1]), function(to) {
    own$y <- Surv(own$length, own$to == to)
    fit(own)$loglik[2]
  }))))
result <- timed(each(function(own) %s), repeats = 3)
report(seconds = result$seconds, loglik = result$value)
"""


def records(n_records=2000, n_bouts=50):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n_records, 3))
    x[:, 0] = x[:, 0] > 0
    laws = {
        name: sj.Duration("weibull", shape=shape, scale=np.exp(x @ rng.normal(0, 0.2, 3)))
        for name, shape in zip(
            sj.all_transitions(list("abc")), np.linspace(0.7, 1.5, 6), strict=True
        )
    }
    covariates = pd.DataFrame(x, columns=["x1", "x2", "x3"])
    return sj.simulate_bouts(laws, n_bouts=n_bouts, covariates=covariates, seed=rng).to_frame()


def _against(model, name, peer, call, goal):
    frame = records()
    bouts = sj.Bouts(frame)
    rows = frame[frame["stop"] > frame["start"]]
    rows = rows.assign(length=bouts.length, to=np.array(bouts.states)[bouts.destination])
    for errors, cluster, option in (("", False, ""), (", clustered", None, ", cluster = id")):
        seconds, fit = timed(lambda cluster=cluster: model.fit(sj.Bouts(frame), cluster=cluster))
        theirs = run_r(R_FITS % (call % option), bouts=rows)
        same_optimum(fit.loglik, theirs["loglik"])
        yield Result(f"{name}{errors}: {SIZE}", peer, seconds, theirs["seconds"], goal)


def weibull():
    call = "survreg(y ~ x1 + x2 + x3, own%s)"
    return list(_against(sj.SemiMarkov("weibull", FORMULA), "Weibull", "survreg", call, 10))


def cox():
    # By default coxph ties lengths that differ by 1e-8, which would be another likelihood.
    call = "coxph(y ~ x1 + x2 + x3, own, timefix = FALSE%s)"
    return list(_against(sj.Cox(FORMULA), "Cox", "coxph", call, 3))


def _fit_both():
    bouts = sj.Bouts(records())
    sj.SemiMarkov("weibull", FORMULA).fit(bouts)
    sj.Cox(FORMULA).fit(bouts)


def memory():
    return [
        Result(
            f"Weibull and Cox: {SIZE}: peak memory",
            "the limit",
            peak_megabytes(_fit_both),
            500,
            1,
            "MB",
        )
    ]


CASES = [weibull, cox, memory]
