"""The marginal model against its own likelihood in NumPy and geepack; Logistic against peers."""

import numpy as np
import pandas as pd
from scipy.special import expit

import sojourn as sj
from benchmarks.harness import Result, run_r, same_optimum, timed

TERMS = ["x1", "x2", "x3"]
FORMULA = "~ " + " + ".join(TERMS)
TRUTH = {"Intercept": -0.5, "x1": 0.5, "x2": -0.3, "x3": 0.2, "log_psi": 1.5}


def waves(n_subjects, n_waves=4):
    """Three continuous covariates that change at every wave, so that no two subjects pool."""
    rng, size = np.random.default_rng(0), n_subjects * n_waves
    frame = pd.DataFrame(rng.normal(size=(size, 3)), columns=TERMS)
    frame["id"], frame["time"] = np.divmod(np.arange(size), n_waves)
    frame["state"] = rng.integers(0, 2, size)
    drawn = sj.MarginalLogit(FORMULA).fit(sj.Panel(frame), fixed=TRUTH).simulate(seed=1)
    return frame.assign(state=drawn.codes)


def fitted(frame):
    fit = sj.MarginalLogit(FORMULA).fit(sj.Panel(frame))
    return fit, fit.se


def joint_chance(a, not_a, b, not_b, psi):
    """One cell of the table with margins a and b, accurate for any psi."""
    u = psi - 1
    if u >= 0:
        s, d = 1 + u * (a + b), np.where(a + b < 1, a - b, not_b - not_a)
        root = np.sqrt(1 + 2 * u * (a * not_b + b * not_a) + (u * d) ** 2)
    else:
        s = np.where(a > b, not_a - b, not_b - a) + psi * (a + b)
        root = np.sqrt(s**2 - 4 * psi * u * a * b)
    return np.where(s >= 0, 2 * psi * a * b / (s + root), (s - root) / (2 * u))


def plain_loglik(design, outcomes, params):
    """One vectorised evaluation for complete data, with no derivatives, from whole tables."""
    eta, psi = design @ params[:-1], np.exp(params[-1])
    margins, seen = (expit(-eta), expit(eta)), outcomes.astype(int)
    cells = [
        joint_chance(
            margins[i][:, :-1],
            margins[1 - i][:, :-1],
            margins[j][:, 1:],
            margins[1 - j][:, 1:],
            psi if i == j else 1 / psi,
        )
        for i in (0, 1)
        for j in (0, 1)
    ]
    own, cell = np.choose(seen, margins), np.choose(2 * seen[:, :-1] + seen[:, 1:], cells)
    return np.log(own[:, 0]).sum() + np.log(cell / own[:, :-1]).sum()


def marginal_logit():
    frame = waves(10_000)
    ours, (fit, _) = timed(lambda: fitted(frame))
    design = np.column_stack([np.ones(len(frame)), frame[TERMS]]).reshape(-1, 4, 4)
    outcomes, params = frame["state"].to_numpy(float).reshape(-1, 4), fit.params.to_numpy()
    plain, loglik = timed(lambda: plain_loglik(design, outcomes, params), repeats=25)
    same_optimum(fit.loglik, loglik)
    gee = run_r(
        f"""
        library(geepack)
        run <- timed(function() summary(
          geeglm(state {FORMULA}, binomial, d, id = id, corstr = "ar1"))$coefficients)
        report(seconds = run$seconds, params = run$value$Estimate)
        """,
        d=frame,
    )
    # Estimating equations are another estimator of the same coefficients, so they agree roughly.
    if not (np.abs(gee["params"] - params[:-1]) < fit.se.to_numpy()[:-1]).all():
        raise RuntimeError(f"geepack found {gee['params']}, and we found {params}")
    work = "MarginalLogit, 10,000 subjects x 4 waves x 3 covariates"
    return [
        Result(work, "ten plain NumPy evaluations of its likelihood", ours, 10 * plain, 1),
        Result(work, "geepack, AR(1) estimating equations", ours, gee["seconds"], None),
    ]


def logistic():
    import statsmodels.api as sm

    frame = waves(250_000)

    def ours():
        fit = sj.Logistic("state " + FORMULA).fit(frame)
        return fit.loglik, fit.se

    def theirs():
        fit = sm.Logit(frame["state"], sm.add_constant(frame[TERMS])).fit(disp=0)
        return fit.llf, fit.bse

    (own, (loglik, _)), (other, (expected, _)) = timed(ours), timed(theirs)
    same_optimum(loglik, expected)
    return [Result("Logistic, a million rows x 3 covariates", "statsmodels", own, other, 1)]


CASES = [marginal_logit, logistic]
