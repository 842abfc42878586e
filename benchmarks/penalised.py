"""Random effects and smooths, against lme4 and msm."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import sojourn as sj
from benchmarks.harness import SHARED, NotComparable, Result, peak_megabytes, run_r, timed


def patients(rows, centres):
    rng = np.random.default_rng(0)
    centre, x, z = (
        rng.integers(centres, size=rows),
        rng.normal(size=rows),
        rng.integers(2, size=rows),
    )
    risk = rng.normal(0, 0.4, centres)[centre] + 0.3 * x - 0.4 * z
    columns = {"centre": centre, "x": x, "z": z, "y": 1 * (rng.random(rows) < expit(risk - 1))}
    return pd.DataFrame(columns)


def logistic(frame):
    fit = sj.Logistic("y ~ x + z + (1 | centre)").fit(frame)
    return fit.variances["sd"].iloc[0]


def _compared(work, peer, ours, frame, call, sd, goal):
    seconds, found = timed(lambda: ours(frame))
    code = f"run <- timed(function() {call})\nreport(seconds = run$seconds, sd = {sd})"
    theirs = run_r(f"suppressMessages(library(lme4))\n{code}", d=frame)
    if abs(found / theirs["sd"] - 1) > 0.03:
        raise NotComparable(f"The sds differ: ours {found}, theirs {theirs['sd']}")
    return Result(work, peer, seconds, theirs["seconds"], goal)


def centres():
    frame = patients(20_000, 200)
    glmer = (
        "glmer(y ~ x + z + (1 | centre), d, binomial, control = glmerControl(calc.derivs = FALSE))"
    )
    work = "20,000 rows with 200 random centres"
    yield _compared(
        f"Logistic, {work}",
        "lme4 `glmer`",
        logistic,
        frame,
        glmer,
        'unname(getME(run$value, "theta"))',
        10,
    )


def cav_smooths():
    frame = pd.read_csv(SHARED / "data" / "cav.csv")
    panel = sj.Panel(frame, id="PTNUM", time="years", state="state")
    moves = "1<->2,2<->3,1->4,2->4,3->4"
    model = sj.MultiState(moves, "~ s(years)", exact_entry=4, advancing="years")
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        seconds, fit = timed(lambda: model.fit(panel))
    if not fit.converged:
        raise NotComparable("Our fit did not converge")
    theirs = run_r(
        """suppressMessages(library(msm))
        q <- rbind(c(0, 1, 0, 1), c(1, 0, 1, 1), c(0, 1, 0, 1), 0)
        run <- timed(function() msm(state ~ years, PTNUM, d, q, gen.inits = TRUE, deathexact = 4,
          covariates = ~ sex + dage, control = list(fnscale = 300, maxit = 1000)))
        report(seconds = run$seconds)""",
        d=frame,
    )
    work = "cav, a smooth of advancing time on all 7 transitions"
    yield Result(work, "msm, constant rates with 2 covariates", seconds, theirs["seconds"], 1)


def _fitted(rows, count):
    logistic(patients(rows, count))


def growth():
    small, large = patients(50_000, 1000), patients(500_000, 1000)
    seconds = [timed(lambda own=own: logistic(own), 3)[0] for own in (small, large)]
    yield Result(
        "500,000 rows, 1,000 centres", "12 times 50,000 rows", seconds[1], 12 * seconds[0], 1
    )
    bare, few, many = (
        peak_megabytes(_fitted, *size) for size in ((500, 20), (500_000, 20), (500_000, 1000))
    )
    yield Result(
        "Memory for 1,000 centres",
        "that for their 500,000 rows",
        max(many - few, 1),
        few - bare,
        1,
        "MB",
    )


CASES = [centres, cav_smooths, growth]
