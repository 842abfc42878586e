"""Intervals for predictions, and the checks of fit. Data come from a simulator of their own."""

import numpy as np
import pandas as pd
from scipy.linalg import expm

import sojourn as sj
from validation.harness import Study, rejects

TRANSITIONS = ["well->ill", "well->dead", "ill->well", "ill->dead"]
SOURCE, TARGET = np.array([0, 0, 1, 1]), np.array([1, 2, 0, 2])
RATES = np.array([0.25, 0.05, 0.2, 0.2])
RARE = np.array([0.25, 0.004, 0.2, 0.2])
TREATED = np.array([0.6, 1.0, 1.5, 0.8])
AGED = np.array([1.3, 1.0, 0.9, 1.4])  # for a standard deviation of age
POPULATION = pd.DataFrame({"x": [-1.0, 0.0, 0.5, 1.5]})


def cohort(rng, n, rates=RATES, shape=1.0, trend=0.0, effects=True, exact=True):
    """Latent Weibull times to each exit, seen at uneven visits with drop-out.

    With `trend`, all rates are multiplied by exp(trend * time).
    """
    x, treated = rng.normal(size=n), rng.integers(0, 2, n)
    own = rates * (TREATED ** treated[:, None] * AGED ** x[:, None]) ** effects
    visits = np.cumsum(rng.uniform(0.6, 1.4, (n, 9)), axis=1)
    visits -= visits[:, :1]
    due = np.arange(9) <= rng.geometric(0.08, n)[:, None]
    state, clock = (rng.random(n) < 0.25).astype(int), np.zeros(n)
    seen, death = np.tile(state[:, None], 9), np.full(n, np.inf)
    while (going := np.flatnonzero((state < 2) & (clock < visits[:, -1]))).size:
        exits = own[going] * (state[going, None] == SOURCE)
        total = exits.sum(axis=1)
        wait = rng.weibull(shape, len(going)) / total
        if trend:
            wait = np.log1p(trend * wait * np.exp(-trend * clock[going])) / trend
        clock[going] += wait
        pick = (exits.cumsum(axis=1) < (rng.random(len(going)) * total)[:, None]).sum(axis=1)
        state[going] = TARGET[pick]
        seen[going] = np.where(visits[going] > clock[going, None], state[going, None], seen[going])
        death[going] = np.where(state[going] == 2, clock[going], np.inf)
    who, visit = np.nonzero(due & (np.cumsum(seen == 2, axis=1) <= 1))
    times = np.minimum(visits[who, visit], death[who]) if exact else visits[who, visit]
    states = pd.Categorical.from_codes(seen[who, visit], ["well", "ill", "dead"])
    columns = {"id": who, "time": times, "state": states, "x": x[who], "treated": treated[who]}
    return sj.Panel(pd.DataFrame(columns))


def truth(rates, x, treated, time):
    """Occupancy at `time` and the time in each state up to it, from well."""
    block = np.zeros((6, 6))
    block[SOURCE, TARGET] = rates * TREATED**treated * AGED**x
    block[:3, :3] -= np.diag(block.sum(axis=1)[:3])
    block[:3, 3:] = np.eye(3)
    return expm(time * block)[0].reshape(2, 3)


def covers(table, values):
    return ((table["lower"] <= values) & (values <= table["upper"])).mean()


def intervals(n, rates, methods):
    on, off = (np.mean([truth(rates, x, t, 8) for x in POPULATION["x"]], axis=0) for t in (1, 0))
    formulas = dict.fromkeys(TRANSITIONS, "~ x + treated")
    if rates is RARE:  # about two events, and often none
        del formulas["well->dead"]
    model = sj.MultiState(TRANSITIONS, formulas, exact_entry="dead")
    arms = {"treated": 1}, {"treated": 0}

    def replicate(rng):
        fit, outcomes = model.fit(cohort(rng, n, rates)), {}
        for method in methods:
            interval = {
                "draws": lambda: fit.draws(400, seed=rng),
                "bootstrap": lambda: fit.bootstrap(79, seed=rng),
            }.get(method, lambda: "delta")()
            options = {
                "times": 8,
                "start": "well",
                "newdata": POPULATION,
                "average": True,
                "interval": interval,
            }
            gain = fit.contrast("time_in_state", *arms, **options)
            outcomes[f"averaged difference in time in state, {method}", "coverage"] = covers(
                gain, on[1] - off[1]
            )
            if method == "delta":
                ratio = fit.contrast("occupancy", *arms, ratio=True, **options)
                outcomes["averaged ratio of occupancy, delta", "coverage"] = covers(
                    ratio, on[0] / off[0]
                )
                one = fit.predict(times=3, start="well", newdata={"x": 0.5, "treated": 1})
                outcomes["occupancy for one person, delta", "coverage"] = covers(
                    one, truth(rates, 0.5, 1, 3)[0]
                )
        return outcomes

    return replicate


def small_group(rng):
    """Twelve treated subjects, who often lack one of the moves altogether."""
    frame = cohort(rng, 200).table.frame
    frame = frame[
        (frame["treated"] == 0) | frame["id"].isin(frame.query("treated == 1")["id"].unique()[:12])
    ]
    fit = sj.MultiState(TRANSITIONS, "~ x + treated", exact_entry="dead").fit(sj.Panel(frame))
    one = fit.predict(times=3, start="well", newdata={"x": 0.0, "treated": 1})
    return {("occupancy in that group, delta", "coverage"): covers(one, truth(RATES, 0, 1, 3)[0])}


def assumptions(n, measure, **truths):
    def replicate(rng):
        model = sj.MultiState(TRANSITIONS, exact_entry="dead")
        fit = model.fit(cohort(rng, n, effects=False, **truths))
        tests = {"markov_test": sj.markov_test, "constant_rates_test": sj.constant_rates_test}
        return {(name, measure): rejects(test(fit)) for name, test in tests.items()}

    return replicate


def pearson(n, measure, exact=True, **truths):
    def replicate(rng):
        model = sj.MultiState(TRANSITIONS, exact_entry=["dead"] * exact)
        fit = model.fit(cohort(rng, n, effects=False, exact=exact, **truths))
        return {("pearson_test", measure): rejects(sj.pearson_test(fit, replicates=19, seed=rng))}

    return replicate


def bands(rng):
    fit = sj.MultiState(TRANSITIONS, exact_entry="dead").fit(cohort(rng, 200, effects=False))
    return {
        (f"{check.__name__}: points inside the band", "share"): covers(table, table["observed"])
        for check in (sj.prevalence_check, sj.survival_check)
        for table in [check(fit, [1.5, 3, 4.5, 6], replicates=39, seed=rng)]
    }


STUDIES = [
    Study("Predictions, 500 subjects", intervals(500, RATES, ["delta", "draws"]), 1000),
    Study("Predictions, 120 subjects", intervals(120, RATES, ["delta"]), 600),
    Study("Predictions, 200 subjects, a rare transition", intervals(200, RARE, ["delta"]), 600),
    Study("Predictions, a group of 12 that is often separated", small_group, 400),
    Study("Predictions, 250 subjects, bootstrap", intervals(250, RATES, ["bootstrap"]), 250),
    Study("Checks, true model, 400 subjects", assumptions(400, "size"), 1000),
    Study("Checks, true model, 80 subjects", assumptions(80, "size"), 1000),
    Study(
        "Checks, Weibull stays of shape 1.5, 200 subjects",
        assumptions(200, "power", shape=1.5),
        200,
    ),
    Study(
        "Checks, rates rise 15% a year, 200 subjects", assumptions(200, "power", trend=0.14), 200
    ),
    Study("Pearson test, true model, exact deaths, 150 subjects", pearson(150, "size"), 400),
    Study(
        "Pearson test, Weibull stays of shape 2, 200 subjects", pearson(200, "power", shape=2), 60
    ),
    Study(
        "Pearson test, rates rise 15% a year, 300 subjects", pearson(300, "power", trend=0.14), 60
    ),
    Study("Simulated bands, true model, 200 subjects", bands, 60),
]
