"""Multi-state models for visit data, against R's msm."""

import os
import subprocess
import sys
import tempfile
import warnings
from unittest import mock

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import (
    SHARED,
    Result,
    peak_megabytes,
    run_r,
    same_optimum,
    timed,
)

TRANSITIONS = sj.progressive([1, 2, 3], recovery=True, death=4)
RATES = dict(zip(TRANSITIONS, [0.20, 0.03, 0.15, 0.25, 0.06, 0.12, 0.20], strict=True))
FORMULA = "~ age + bmi + sex"


def cohort(n_subjects, rates=RATES, *, exact=True, seed=2):
    """Simulated subjects with 8 irregular visits and three covariates on every rate."""
    rng = np.random.default_rng(seed)
    covariates = np.vstack([rng.normal(size=(2, n_subjects)), rng.integers(0, 2, n_subjects)])
    process = sj.ContinuousProcess(
        {name: rate * np.exp(rng.normal(0, 0.2, 3) @ covariates) for name, rate in rates.items()}
    )
    gaps = rng.uniform(0.4, 1.6, (n_subjects, 8))
    *living, dead = process.states
    start = dict.fromkeys(living, 0.4 / len(living)) | {living[0]: 0.6 + 0.4 / len(living)}
    visits = process.simulate(
        n_subjects, gaps.cumsum(axis=1), start=start, exact_entry=[dead] * exact, seed=rng
    )
    age, bmi, sex = covariates[:, visits["id"] - 1]
    return visits.astype({"state": int}).assign(age=60 + 10 * age, bmi=26 + 4 * bmi, sex=sex)


def fit(frame, formula=FORMULA, exact_entry=(4,), transitions=TRANSITIONS):
    """From data frame to standard errors."""
    result = sj.MultiState(transitions, formula, exact_entry=exact_entry).fit(sj.Panel(frame))
    return result.loglik, result.se


def msm_call(arguments):
    """msm from its own crude estimates, with the likelihood scaled as its manual advises."""
    return f"""
    library(msm)
    allowed <- rbind(c(0, 1, 0, 1), c(1, 0, 1, 1), c(0, 1, 0, 1), c(0, 0, 0, 0))
    fit <- function() {{
      start <- crudeinits.msm(state ~ time, id, data = visits, qmatrix = allowed)
      msm(state ~ time, subject = id, data = visits, qmatrix = start, {arguments})
    }}
    """


def against_msm(work, frame, formula, exact_entry, method, arguments, goal):
    ours, (loglik, _) = timed(lambda: fit(frame, formula, exact_entry), repeats=21)
    reporting = """run <- timed(fit)
    report(seconds = run$seconds, loglik = as.numeric(logLik(run$value)),
           version = as.character(packageVersion("msm")))"""
    theirs = run_r(msm_call(arguments) + reporting, visits=frame)
    same_optimum(loglik, theirs["loglik"])
    return Result(work, f"msm {theirs['version']}, {method}", ours, theirs["seconds"], goal)


BFGS = "deathexact = 4, control = list(fnscale = nrow(visits), maxit = 10000, reltol = 1e-10)"
MAIN = "2,000 subjects x 8 visits, 7 transitions, 3 covariates"


def exact_deaths():
    arguments = f"covariates = {FORMULA}, {BFGS}"
    yield against_msm(f"{MAIN}, exact deaths", cohort(2000), FORMULA, [4], "BFGS", arguments, 2000)


def snapshots():
    """Without the Hessian, msm gives other standard errors: those of the expected information."""
    frame, fisher = cohort(2000, exact=False), f"covariates = {FORMULA}, opt.method = 'fisher'"
    for method, arguments, goal in (
        ("Fisher scoring", fisher, 1000),
        ("Fisher scoring, no Hessian", f"{fisher}, hessian = FALSE", None),
    ):
        yield against_msm("The same as snapshots", frame, FORMULA, [], method, arguments, goal)


def cav():
    frame = pd.read_csv(SHARED / "data/cav.csv").rename(columns={"PTNUM": "id", "years": "time"})
    yield against_msm("cav, no covariates", frame, "~ 1", [4], "BFGS", BFGS, 20)


def first_run():
    def cold():
        with tempfile.TemporaryDirectory() as cache:
            call = [sys.executable, "-m", "sojourn", "demo", "--json"]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run(call, capture_output=True, check=True, env=environment, cwd=cache)

    yield Result("The main job with an empty kernel cache", "the limit", timed(cold, 1)[0], 20, 1)


def threads():
    frame = cohort(170_000)
    seconds = []
    for count in ("2", "1"):
        with mock.patch.dict(os.environ, SOJOURN_THREADS=count):
            seconds.append(timed(lambda: fit(frame))[0])
    yield Result("A million intervals, two threads", "one thread", *seconds, 1.7)


def scaling():
    def scale(n_states):
        stages = sj.progressive(range(1, n_states), recovery=True, death=n_states)
        return {name: 0.03 if name.endswith(f">{n_states}") else 0.3 for name in stages}

    nine = dict(list(scale(9).items())[:19]) | {"8->9": 0.2}
    shapes = [
        ("4 states, 7 transitions", RATES, 170_000, FORMULA),
        ("9 states, 20 transitions", nine, 42_000, FORMULA),
        ("a 20-level scale, 55 transitions", scale(20), 42_000, "~ sex"),
    ]
    for name, rates, n_subjects, formula in shapes:
        large, last = cohort(n_subjects, rates), sj.ContinuousProcess(rates).states[-1]
        with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
            seconds = [
                timed(lambda a=(frame, formula, [last], list(rates)): fit(*a), 3)[0]
                for frame in (large, large[large["id"] <= n_subjects // 10])
            ]
        work = f"{len(large):,} rows, {name}"
        yield Result(work, "ten times a tenth of the rows", seconds[0], 10 * seconds[1], 10 / 12)


def fit_many(n_intervals, n_subjects=34_000):
    """Fit copies of one cohort, so that the peak is the fit's and not the simulator's."""
    piece = cohort(n_subjects)
    copies = -(-n_intervals // (len(piece) - n_subjects))
    columns = {name: np.tile(column, (copies, 1)) for name, column in piece.items()}
    columns["id"] += n_subjects * np.arange(copies)[:, None]
    columns["time"] *= 1 + 1e-6 * np.arange(copies)[:, None]  # or they would be pooled
    fit(pd.DataFrame({name: column.ravel() for name, column in columns.items()}, copy=False))


def memory():
    for n_intervals, limit in ((10**6, 1000), (10**7, 3000)):
        peak = peak_megabytes(fit_many, n_intervals)
        yield Result(f"{n_intervals:,} intervals, whole process", "the limit", peak, limit, 1, "MB")


CASES = [exact_deaths, snapshots, cav, first_run, threads, scaling, memory]
