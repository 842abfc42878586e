"""Multi-state models for visit data, against R's msm."""

import os
import warnings
from unittest import mock

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import (
    SHARED,
    NotComparable,
    Result,
    peak_megabytes,
    run_r,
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
    """msm from its own crude estimates."""
    return f"""
    library(msm)
    allowed <- rbind(c(0, 1, 0, 1), c(1, 0, 1, 1), c(0, 1, 0, 1), c(0, 0, 0, 0))
    fit <- function() {{
      start <- crudeinits.msm(state ~ time, id, data = visits, qmatrix = allowed)
      msm(state ~ time, subject = id, data = visits, qmatrix = start, {arguments})
    }}
    """


def fastest_msm(code, loglik, frame, settings):
    """The name and time of the fastest of `settings` with which msm reaches `loglik`.

    `code` makes, from a setting, the R code that defines `fit()`.
    """
    reporting = """run <- try(timed(fit))
    if (inherits(run, "try-error")) report(failed = TRUE) else
    report(seconds = run$seconds, loglik = as.numeric(logLik(run$value)),
           version = as.character(packageVersion("msm")))"""
    runs = {name: run_r(code(own) + reporting, visits=frame) for name, own in settings.items()}
    reached = [name for name, run in runs.items() if abs(run.get("loglik", 0) - loglik) <= 0.01]
    if not reached:
        raise NotComparable(f"msm did not reach our log-likelihood of {loglik}: {runs}")
    best = min(reached, key=lambda name: runs[name]["seconds"])
    return f"msm {runs[best]['version']}, {best}", runs[best]["seconds"]


def scalings(*fnscales):
    """msm's speed depends on how its objective is scaled, where 1 is its default."""
    return {f"fnscale {n:,}": f"control = list(fnscale = {n}, maxit = 10000)" for n in fnscales}


def against_msm(work, frame, formula, exact_entry, settings, goal):
    ours, (loglik, _) = timed(lambda: fit(frame, formula, exact_entry), repeats=21)
    common = f"covariates = {formula}, " * (formula != "~ 1") + "deathexact = 4, " * len(
        exact_entry
    )
    peer, theirs = fastest_msm(lambda own: msm_call(common + own), loglik, frame, settings)
    return Result(work, peer, ours, theirs, goal)


MAIN = "2,000 subjects x 8 visits, 7 transitions, 3 covariates"


def exact_deaths():
    frame, settings = cohort(2000), scalings(300, 700, 1500)
    main = against_msm(f"{MAIN}, exact deaths", frame, FORMULA, [4], settings, 1000)
    yield main
    model = sj.MultiState(TRANSITIONS, FORMULA, exact_entry=4)
    whole, _ = timed(lambda: str(model.fit(sj.Panel(frame)).summary()), repeats=21)
    yield Result("The same with its printed summary", "our fit alone", whole, main.ours, 0.5)


def snapshots():
    """Without the Hessian, msm's standard errors are those of the expected information."""
    settings = {"Fisher scoring, no Hessian": "opt.method = 'fisher', hessian = FALSE"}
    frame, work = cohort(2000, exact=False), f"{MAIN}, as snapshots"
    yield against_msm(work, frame, FORMULA, [], settings | scalings(700), 2)


def cav():
    frame = pd.read_csv(SHARED / "data/cav.csv").rename(columns={"PTNUM": "id", "years": "time"})
    yield against_msm("cav, no covariates", frame, "~ 1", [4], scalings(1, 30, 300, 1500), 20)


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


CASES = [exact_deaths, snapshots, cav, threads, scaling, memory]
