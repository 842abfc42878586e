"""MultiState on visit data: intervals, weights, clusters and the likelihood-ratio test."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import expm, logm

import sojourn as sj
from validation.harness import Study, interval_outcomes, rejects

ILLNESS = {"1->2": 0.25, "1->3": 0.08, "2->1": 0.2, "2->3": 0.25}
RARE = ILLNESS | {"1->3": 0.01}
EFFECT = 0.4


def yearly_visits(rng, n, rates, effect=EFFECT, affected="1->2"):
    """Drawn from SciPy's `expm`, not our simulator. Drop-out depends on the last state seen."""
    group = np.arange(n) % 2
    steps = []
    for level in (0, 1):
        q = np.zeros((3, 3))
        for name, rate in rates.items():
            q[int(name[0]) - 1, int(name[-1]) - 1] = rate * np.exp(
                effect * level * (name == affected)
            )
        steps.append(expm(q - np.diag(q.sum(axis=1))))
    ids, state, waves = np.arange(n), (rng.random(n) < 0.3).astype(int), []
    for year in range(7):
        waves.append(pd.DataFrame({"id": ids, "time": year, "state": state + 1, "x": group[ids]}))
        stays = rng.random(len(ids)) > np.array([0.05, 0.15, 1.0])[state]
        ids, chances = ids[stays], np.array(steps)[group[ids[stays]], state[stays]]
        state = (rng.random((len(ids), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    return pd.concat(waves, ignore_index=True), steps[0]


def plain(n, rates, rng):
    frame, step = yearly_visits(rng, n, rates)
    panel = sj.Panel(frame)
    fit = sj.MultiState(list(rates), {"1->2": "~ x"}).fit(panel)
    larger = sj.MultiState(list(rates), {"1->2": "~ x", "2->3": "~ x"}).fit(panel)
    truth = {f"{name}:Intercept": np.log(rate) for name, rate in rates.items()}
    five = fit.predict("occupancy", times=[5], start=1, newdata={"x": 0})
    true_five = np.linalg.matrix_power(step, 5)[0]
    return {
        **interval_outcomes("log rates", fit, truth),
        **interval_outcomes("log hazard ratio", fit, {"1->2:x": EFFECT}),
        ("five-year occupancy", "coverage"): covers(five, true_five),
        ("`lr_test`", "size"): rejects(sj.lr_test(fit, larger)),
        ("`lr_test`, hazard ratio 1.5", "power"): rejects(
            sj.lr_test(sj.MultiState(list(rates)).fit(panel), fit)
        ),
    }


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).mean()


def rare(rate, rng):
    """A move that is rare, and is never seen directly as death may follow an unseen illness."""
    rates = ILLNESS | {"1->3": rate}
    frame, step = yearly_visits(rng, 500, rates, 0.0)
    fit = sj.MultiState(list(rates)).fit(sj.Panel(frame))
    wald = np.exp(fit.confint(method="wald", params="1->3:Intercept"))
    risk = fit.predict("occupancy", times=[0.1], start=1)[2:]
    return {
        **interval_outcomes("the rare rate", fit, {"1->3:Intercept": np.log(rate)}),
        ("early risk of death", "coverage"): covers(risk, expm(0.1 * logm(step))[0, 2]),
        ("plain Wald limits cover", "share"): covers(wald, rate),
    }


def rare_in_groups(rng):
    """The same with a covariate on the rare move, which doubles it."""
    rates = ILLNESS | {"1->3": 0.02}
    frame, _ = yearly_visits(rng, 500, rates, np.log(2), "1->3")
    fit = sj.MultiState(list(rates), {"1->3": "~ x"}).fit(sj.Panel(frame))
    by_group = [covers(fit.rates(x=x)[1:2], 0.02 * 2**x) for x in (0, 1)]
    return {
        ("the rare rate in each group", "coverage"): np.mean(by_group),
        **interval_outcomes("its log hazard ratio", fit, {"1->3:x": np.log(2)}),
    }


def weighted(rng):
    """The ill are sampled three times as often, judged by their last visit."""
    frame, _ = yearly_visits(rng, 1200, ILLNESS)
    chance = np.where(frame.groupby("id")["state"].last() == 2, 0.6, 0.2)
    frame = frame.assign(w=1 / chance[frame["id"]])[(rng.random(1200) < chance)[frame["id"]]]
    fit = sj.MultiState(list(ILLNESS), {"1->2": "~ x"}).fit(
        sj.Panel(frame), weights=sj.Sampling("w")
    )
    truth = {f"{name}:Intercept": np.log(rate) for name, rate in ILLNESS.items()}
    return interval_outcomes("log rates and ratio", fit, truth | {"1->2:x": EFFECT})


def clustered(n_clinics, rng, uneven=False):
    """Clinics differ, and are assigned whole to a treatment with no effect."""
    clinic = np.repeat(np.arange(n_clinics), rng.integers(5, 80, n_clinics) if uneven else 30)
    treated = clinic % (4 if uneven else 2) == 1
    frailty = np.exp(rng.normal(0, 0.3, n_clinics))[clinic]
    process = sj.ContinuousProcess({name: rate * frailty for name, rate in ILLNESS.items()})
    frame = process.simulate(len(clinic), range(6), start=1, exact_entry=3, seed=rng)
    panel = sj.Panel(frame.assign(clinic=clinic[frame["id"] - 1], x=1 * treated[frame["id"] - 1]))
    small, large = (
        sj.MultiState(list(ILLNESS), {"1->2": formula}, exact_entry=3).fit(panel, cluster="clinic")
        for formula in ("~ 1", "~ x")
    )
    outcomes = interval_outcomes("log hazard ratio", large, {"1->2:x": 0.0})
    return outcomes | {("`lr_test`", "size"): rejects(sj.lr_test(small, large))}


STUDIES = [
    Study("MultiState, 80 subjects, drop-out", partial(plain, 80, ILLNESS), 1000),
    Study("MultiState, 500 subjects, drop-out", partial(plain, 500, ILLNESS), 1000),
    Study("MultiState, 500 subjects, a rare transition", partial(plain, 500, RARE), 1000),
    Study("MultiState, 500 subjects, a rare transition alone", partial(rare, 0.01), 1000),
    Study("MultiState, the same at half that rate", partial(rare, 0.005), 1000),
    Study("MultiState, the same at three times that rate", partial(rare, 0.03), 1000),
    Study("MultiState, a rare transition with a covariate", rare_in_groups, 1000),
    Study("MultiState, informative sampling weights", weighted, 1000),
    Study("MultiState, 12 clusters", partial(clustered, 12), 1000),
    Study("MultiState, 5 + 15 clusters of 5 to 80", partial(clustered, 20, uneven=True), 1000),
    Study("MultiState, 40 clusters", partial(clustered, 40), 1000),
]
