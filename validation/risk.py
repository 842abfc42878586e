"""The marginal model, logistic regression and the risk-factor tests.

All the data are drawn here, from the models' definitions, and none by the library's simulators.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import sojourn as sj
from validation.harness import Study, interval_outcomes, rejects


def both(a, b, psi):
    """P(1, 1) in the table with margins a and b, by the textbook root."""
    s = 1 + (psi - 1) * (a + b)
    return a * b if psi == 1 else (s - np.sqrt(s**2 - 4 * psi * (psi - 1) * a * b)) / (2 * psi - 2)


def given(earlier, a, b, psi):
    """P(later = 1 | earlier) in that table."""
    joint = both(a, b, psi)
    return np.where(earlier, joint / a, (b - joint) / (1 - a))


def marginal_waves(rng, n, length, truth, gaps=0.1):
    """Waves go missing at random, and drop-out is likelier after a 1."""
    group, x, noise = rng.integers(0, 2, (n, 1)), *rng.normal(size=(2, n, length))
    eta = truth["Intercept"] + truth["group"] * group + truth.get("x", 0) * x
    theta = expit(eta + rng.normal(0, np.exp(truth.get("log_var", -np.inf) / 2), (n, 1))).T
    psi, psi2 = np.exp([truth.get("log_psi", 0), truth.get("log_psi2", 0)])
    ys, present = [rng.random(n) < theta[0]], [np.ones(n, dtype=bool)]
    for t in range(1, length):
        chance = given(ys[-1], theta[t - 1], theta[t], psi)
        if t > 1:
            chance = given(ys[-2], given(ys[-1], theta[t - 1], theta[t - 2], psi), chance, psi2)
        seen = rng.random(n) > gaps * (t > 1)
        present.append(present[-1] & (rng.random(n) > 0.05 + 0.1 * (ys[-1] & seen)))
        ys.append(rng.random(n) < chance)
        present[-2] = present[-2] & (seen | (t == 1))
    person, time = np.indices((n, length)).reshape(2, -1)
    state = np.where(np.transpose(present), np.transpose(ys), np.nan).ravel()
    columns = {"group": group[person, 0], "x": x.ravel(), "noise": noise.ravel()}
    return sj.Panel(pd.DataFrame({"id": person, "time": time, "state": state, **columns}))


def covers(rows, truth):
    return float(np.mean((rows["lower"] <= truth) & (truth <= rows["upper"])))


def first_order(n, intercept, rng):
    truth = {"Intercept": intercept, "group": 0.5, "x": 0.4, "noise": 0.0, "log_psi": 1.5}
    panel = marginal_waves(rng, n, 4, truth)
    first, second = (sj.MarginalLogit("~ group + x + noise", order=o).fit(panel) for o in (1, 2))
    return {
        **interval_outcomes("MarginalLogit", first, truth),
        ("order 1 against 2", "size"): rejects(sj.lr_test(first, second)),
        ("term_test", "size"): rejects(sj.term_test(first, "noise")),
    }


def second_order(rng):
    truth = {"Intercept": -0.5, "group": 0.5, "x": 0.4, "log_psi": 1.5, "log_psi2": 0.6}
    panel = marginal_waves(rng, 300, 5, truth)
    first, second = (sj.MarginalLogit("~ group + x", order=o).fit(panel) for o in (1, 2))
    return {
        **interval_outcomes("MarginalLogit, order 2", second, truth),
        ("order 1 against 2, log psi2 0.6", "power"): rejects(sj.lr_test(first, second)),
    }


def random_intercept(log_var, rng):
    truth = {"Intercept": -0.5, "group": 0.5, "log_psi": 1.0, "log_var": log_var}
    panel = marginal_waves(rng, 400, 5, truth)
    plain, mixed = (sj.MarginalLogit("~ group", random_intercept=r).fit(panel) for r in (0, 1))
    rejected = rejects(sj.lr_test(plain, mixed))
    if log_var == -np.inf:
        return {("test of no variance", "size"): rejected}
    outcomes = interval_outcomes("MarginalLogit, random intercept", mixed, truth)
    return {**outcomes, ("test of no variance", "power"): rejected}


def comparison(rng):
    truth = {"Intercept": -0.3, "group": 0.5, "log_psi": 2.0}
    table = sj.compare_marginal(marginal_waves(rng, 300, 4, truth, gaps=0), "~ group").efficiency
    margins = expit([-0.3, 0.2])
    moves = [given(y, margins, margins, np.exp(2.0)) for y in (0, 1)]
    log_odds = np.log([chance / (1 - chance) for chance in (margins, moves[0], 1 - moves[1])])
    errors = table[3:][["marginal", "transition"]].sub(log_odds[:, 1] - log_odds[:, 0], axis=0)
    return {
        (f"compare_marginal, {name}", "coverage"): (
            errors[name].abs() < 1.96 * table[f"{name}_se"][3:]
        ).mean()
        for name in errors
    }


def people(rng, n, intercept):
    """A linear trend in dose, no interaction, and `z` confounding `x`."""
    z, dose = rng.normal(size=n), rng.integers(1, 5, n)
    frame = pd.DataFrame({"z": z, "dose": dose, "x": 1 * (rng.random(n) < expit(z))})
    risks = expit(intercept + 0.5 * z + 0.25 * dose + 0.7 * np.array([[0], [1]]))
    frame["y"] = 1 * (rng.random(n) < risks[frame["x"], np.arange(n)])
    return frame, {"Intercept": intercept, "x": 0.7, "z": 0.5, "dose": 0.25}, risks.mean(axis=1)


def logistic(n, rng):
    frame, truth, risks = people(rng, n, -1.5)
    fit = sj.Logistic("y ~ x + z + dose").fit(frame)
    trend, standardised = sj.trend_test(fit, "dose"), sj.standardised_risks(fit, "x")
    return {
        **interval_outcomes("Logistic", fit, truth),
        ("standardised_risks", "coverage"): covers(
            standardised[:4], [*risks, risks[1] - risks[0], risks[1] / risks[0]]
        ),
        ("departure from trend", "size"): rejects(trend.table.iloc[1]),
        ("interaction_test", "size"): rejects(sj.interaction_test(fit, "x", "z")),
        ("trend, 0.25 a level", "power"): rejects(trend),
    }


def firth(rng):
    frame, truth, _ = people(rng, 100, -3.2)
    if not frame["y"].any():
        return {}
    fit = sj.Logistic("y ~ x + z + dose", firth=True).fit(frame)
    return {
        ("Firth's profile limits", "coverage"): covers(fit.confint(params="x"), truth["x"]),
        ("Firth's estimates", "bias"): ((fit.params - pd.Series(truth)) / fit.se)[1:].mean(),
    }


def clustered(rng):
    cluster = np.repeat(np.arange(30), 12)
    x, z, shared = rng.normal(size=(3, 30))[:, cluster]
    frame = pd.DataFrame({"c": cluster, "x": x, "z": z, "y": rng.random(360) < expit(z + shared)})
    fit = sj.Logistic("y ~ x + z").fit(frame, cluster="c")
    return {("term_test, clustered", "size"): rejects(sj.term_test(fit, "x"))}


def goodness(groups, size, rng):
    x = np.linspace(-2, 2, groups)
    outcomes = {}
    for measure, curve in (("size", 0.0), ("power", 0.3)):
        events = rng.binomial(size, expit(-1 + 0.8 * x + curve * x**2))
        fit = sj.Logistic("y ~ x", trials="n").fit({"x": x, "y": events, "n": [size] * groups})
        if size > 20 or not curve:
            test = sj.deviance_test(fit, replicates=59, seed=rng)
            outcomes["deviance_test" + ", 0.3 x^2 omitted" * bool(curve), measure] = rejects(test)
    return outcomes


def strata(count, size, rng):
    def analysed(log_odds_ratios):
        sizes = rng.integers(size // 2, size, (count, 2))
        base = np.linspace(-1.5, 0.5, count)
        cases = rng.binomial(sizes, expit([base + log_odds_ratios, base]).T)
        return sj.mantel_haenszel(np.stack([cases, sizes - cases], axis=2))

    null, common, varied = analysed(0.0), analysed(0.5), analysed(np.arange(count) % 2)
    pooled = (slice(None), "Mantel-Haenszel")
    return {
        ("Mantel-Haenszel odds ratio", "coverage"): covers(
            common.estimates.loc[pooled, :][:1], np.exp(0.5)
        ),
        ("Mantel-Haenszel risk ratio", "coverage"): covers(null.estimates.loc[pooled, :][1:], 1.0),
        ("Cochran-Mantel-Haenszel", "size"): rejects(null.association),
        ("Cochran-Mantel-Haenszel, log odds ratio 0.5", "power"): rejects(common.association),
        ("Breslow-Day-Tarone", "size"): rejects(common.homogeneity),
        ("Breslow-Day-Tarone, log odds ratios 0 and 1", "power"): rejects(varied.homogeneity),
    }


STUDIES = [
    Study("marginal: 80 subjects, 4 waves, drop-out", partial(first_order, 80, -0.5), 600),
    Study("marginal: 600 subjects, 7% prevalence", partial(first_order, 600, -3.0), 600),
    Study("marginal: 300 subjects, second order", second_order, 600),
    Study("marginal: 400 subjects, variance 1.6", partial(random_intercept, 0.5), 600),
    Study("marginal: 400 subjects, no variance", partial(random_intercept, -np.inf), 250),
    Study("marginal against transition: 300 subjects", comparison, 400),
    Study("logistic: 100 people", partial(logistic, 100), 600),
    Study("logistic: 600 people", partial(logistic, 600), 600),
    Study("logistic: 100 people, about 11 events", firth, 600),
    Study("logistic: 30 clusters of 12", clustered, 1000),
    Study("logistic: 10 groups of 100", partial(goodness, 10, 100), 1000),
    Study("logistic: 40 groups of 5", partial(goodness, 40, 5), 600),
    Study("4 strata of about 90", partial(strata, 4, 60), 1000),
    Study("12 strata of about 20", partial(strata, 12, 14), 1000),
]
