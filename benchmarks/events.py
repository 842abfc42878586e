"""Cox models for event histories, with predictions and random centres, against R's survival."""

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import NotComparable, Result, peak_megabytes, run_r, same_optimum, timed

FORMULA, PATIENT = "~ x1 + x2 + x3", {"x1": 1, "x2": 0.5, "x3": -0.5}
SIZE, TIMES = "100,000 patients, 3 transitions, 9 terms", np.arange(1, 11) / 2

# R gets its counting-process rows ready-made, and no robust errors to work out.
R_CURVE = """
library(survival)
rows$event <- factor(rows$event, c("none", "ill", "dead"))
rows$state <- factor(rows$state, c("well", "ill", "dead"))
fit <- timed(function() coxph(Surv(start, stop, event) ~ x1 + x2 + x3, rows, id = id,
  istate = state, ties = "breslow", robust = FALSE, timefix = FALSE), repeats = 1)
curve <- timed(function() survfit(fit$value, data.frame(x1 = 1, x2 = 0.5, x3 = -0.5)), repeats = 1)
report(fit = fit$seconds, curve = curve$seconds, loglik = fit$value$loglik[2],
  dead = curve$value$pstate[findInterval(5, curve$value$time), 1, 3])
"""
R_FRAILTY = """
library(survival)
fit <- timed(function() coxph(Surv(time, status) ~ x1 + x2 +
  frailty(centre, distribution = "gaussian"), rows, timefix = FALSE), repeats = 3)
report(seconds = fit$seconds, effect = unname(coef(fit$value)[1]))
"""


def patients(n=100_000):
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.integers(0, 2, n), rng.normal(size=(n, 2))])
    risks = np.exp(x @ rng.normal(0, 0.3, (3, 3))) * [0.2, 0.08, 0.3]
    ill, dead, after = (rng.exponential(size=(n, 3)) / risks).T
    end, death = rng.uniform(2, 10, n), np.where(ill < dead, ill + after, dead)
    time = np.minimum(death, end)
    frame = pd.DataFrame(x, columns=list(PATIENT)).assign(id=np.arange(n), time=time)
    return frame.assign(onset=np.where(ill < time, ill, np.nan), died=1 * (death < end))


def _history(frame):
    events = {"ill": "onset", "dead": ("time", "died")}
    return sj.EventHistory.from_wide(frame, sj.illness_death(), events)


def _contrast(fit, frame):
    asked = {"times": [5], "start": "well", "newdata": frame, "average": True}
    return fit.contrast("time_in_state", {"x1": 1}, {"x1": 0}, **asked)


def _everything():
    frame = patients()
    _contrast(sj.Cox(FORMULA).fit(_history(frame)), frame)


def predictions():
    frame, model = patients(), sj.Cox(FORMULA, ties="breslow")
    history = _history(frame)

    def fit_and_curve():
        fit = model.fit(history)
        return fit, fit.predict(times=TIMES, start="well", newdata=PATIENT)

    seconds, (fit, curve) = timed(fit_and_curve)
    names, ids = np.array([*history.states, "none"]), history.record
    rows = frame.iloc[ids][["id", *PATIENT]].assign(start=history.start, stop=history.stop)
    rows = rows.assign(state=names[history.codes], event=names[history.destination])
    theirs = run_r(R_CURVE, rows=rows)
    same_optimum(fit.loglik, theirs["loglik"])
    if abs(curve["estimate"].iloc[-1] - theirs["dead"]) > 1e-5:
        raise NotComparable("The curves differ")
    work, both = (
        f"Cox and a patient's curves with intervals: {SIZE}",
        theirs["fit"] + theirs["curve"],
    )
    contrast = timed(lambda: _contrast(fit, frame), 3)[0]
    return [
        Result(work, "coxph and survfit, with no intervals", seconds, both, 20),
        Result("... a contrast standardised over all", "coxph alone", contrast, theirs["fit"], 1),
        Result("... its peak memory", "the limit", peak_megabytes(_everything), 1000, 1, "MB"),
    ]


def _centres(count, n=20_000):
    rng = np.random.default_rng(2)
    centre, (x1, x2) = rng.integers(0, count, n), rng.normal(size=(2, n))
    death = rng.exponential(np.exp(-0.5 * x1 + 0.3 * x2 - rng.normal(0, 0.4, count)[centre]))
    end = rng.uniform(0, 4, n)
    times = {"time": np.minimum(death, end), "status": 1 * (death < end)}
    return pd.DataFrame({"id": range(n), "centre": centre, "x1": x1, "x2": x2, **times})


def _frailty(frame):
    history = sj.EventHistory.from_wide(frame, "alive->dead", {"dead": ("time", "status")})
    return sj.Cox("~ x1 + x2 + (1 | centre)").fit(history)


def _fit_centres(count):
    _frailty(_centres(count))


def centres():
    frame = _centres(200)
    seconds, fit = timed(lambda: _frailty(frame))
    theirs = run_r(R_FRAILTY, rows=frame)
    same_optimum(fit.params["alive->dead:x1"], theirs["effect"], 0.002)
    few, many = (peak_megabytes(_fit_centres, count) for count in (20, 1000))
    work = "Cox with 200 random centres: 20,000 patients"
    return [
        Result(work, "coxph with a frailty", seconds, theirs["seconds"], 2),
        Result(
            "... peak memory that 1,000 centres add", "the fit with 20", many - few, few, 1, "MB"
        ),
    ]


CASES = [predictions, centres]
