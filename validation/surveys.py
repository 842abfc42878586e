"""Survey designs, crossed clusters and imputations, on populations simulated without sojourn."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.linalg import expm, hadamard
from scipy.special import expit

import sojourn as sj
from validation.harness import Study, interval_outcomes, rejects
from validation.visits import covers

MODEL = sj.MultiState(["well->ill", "well->dead", "ill->well", "ill->dead"])
STATES = np.array(["well", "ill", "dead"])
ALIVE = {"alive": ["well", "ill"]}


def yearly_matrices(frailty):
    rates = np.array([[0, 0.15, 0.05], [0.2, 0, 0.2], [0, 0, 0]])
    rates = rates * np.exp(np.multiply.outer(frailty, [0, 1, 1]))[:, None]
    return expm(rates - np.eye(3) * rates.sum(axis=2, keepdims=True))


@cache
def population():
    """30 strata of 100 PSUs of 100 people, at five waves. PSUs and people differ in frailty."""
    rng = np.random.default_rng(0)
    psu = np.arange(300_000) // 100
    is_poor = rng.random(len(psu)) < 0.25
    frailty = rng.normal(0, 0.2, 30).repeat(100) + rng.normal(0, 0.3, 3000)
    steps = yearly_matrices(np.add.outer(frailty, [0, 0.7]).ravel()).cumsum(axis=2)
    states = [1 * (rng.random(len(psu)) < expit(frailty[psu] + is_poor - 1.5))]
    for _ in range(4):
        states.append(
            (rng.random((len(psu), 1)) > steps[2 * psu + is_poor, states[-1]]).sum(axis=1)
        )
    return np.transpose(states), is_poor


@cache
def census():
    """What the model says of the whole population: life expectancy, and prevalence in a year."""
    states = population()[0]
    counts = np.bincount((3 * states[:, :-1] + states[:, 1:]).ravel()).reshape(3, 3)
    step = counts / counts.sum(axis=1, keepdims=True)  # the model has a rate for each free cell
    values, vectors = np.linalg.eig(step[:2, :2])
    rates = vectors * np.log(values) @ np.linalg.inv(vectors)
    return np.linalg.inv(-rates).sum(axis=1)[0], step[states[:, 0], 1].mean()


def sample(rng):
    """Two PSUs in each stratum. The poor are sampled four times as often, and the ill drop out."""
    states, is_poor = population()
    psus = 100 * np.arange(30).repeat(2) + rng.integers(100, size=60)
    people = (100 * psus[:, None] + np.arange(100)).ravel()
    rate = np.where(is_poor[people], 0.6, 0.15)
    ids = np.flatnonzero(rng.random(len(people)) < rate)
    own, weight, waves = states[people], 1 / rate[ids], []
    for wave in range(5):
        columns = {"id": ids, "time": wave, "state": STATES[own[ids, wave]], "w": weight}
        waves.append(pd.DataFrame(columns | {"stratum": ids // 200, "psu": ids // 100 % 2}))
        if wave < 4:
            responds = np.array([0.95, 0.75, 1.0])[own[ids, wave + 1]]
            stays = (own[ids, wave] < 2) & (rng.random(len(ids)) < responds)
            ids, weight = ids[stays], (weight / responds)[stays]
    return pd.concat(waves, ignore_index=True)


def survey(replicated, rng):
    frame = sample(rng)
    design = sj.Survey("w", strata="stratum", psu="psu", at="destination")
    if replicated:
        signs = hadamard(32)[:, 1 + frame["stratum"]] * (2 * frame["psu"].to_numpy() - 1)
        frame = frame.join(
            pd.DataFrame((1 + signs.T / 2) * frame[["w"]].to_numpy()).add_prefix("r")
        )
        design = sj.ReplicateWeights("w", "r*", method="fay", at="destination")
    frame["null"] = rng.random((30, 2))[frame["stratum"], frame["psu"]]
    panel, (years, prevalence) = sj.Panel(frame), census()
    fit = MODEL.fit(panel, weights=design)
    life = {"quantity": "time_in_state", "start": "well", "totals": ALIVE}
    ill = fit.predict(times=1, totals={"ill": ["ill"]}, average="design")
    found = {
        ("life expectancy", "coverage"): covers(fit.predict(**life), years),
        ('prevalence, `average="design"`', "coverage"): covers(ill, prevalence),
    }
    if replicated:
        return found
    larger = sj.MultiState(MODEL.transitions, {"well->ill": "~ null", "ill->dead": "~ null"})
    larger = larger.fit(panel, weights=design)
    return found | {
        ("`wald_test`", "size"): rejects(sj.wald_test(larger, "*:null")),
        ("`lr_test`", "size"): rejects(sj.lr_test(fit, larger)),
        ("covered with no design", "share"): covers(MODEL.fit(panel).predict(**life), years),
    }


def loan_book(quarters, rng):
    """1,000 loans share a shock in each quarter. The macro series has no effect."""
    shocks, macro, score = (
        rng.normal(0, 0.3, quarters),
        rng.normal(size=quarters + 1),
        rng.normal(size=1000),
    )
    pace, late = rng.normal(0, 0.5, 1000), [rng.random(1000) < 0.2]
    for shock in shocks:
        late.append(rng.random(1000) < np.where(late[-1], 0.6, expit(shock + pace - 2.2)))
    quarter, loan = np.divmod(np.arange(1000 * (quarters + 1)), 1000)
    frame = pd.DataFrame({"id": loan, "time": quarter, "state": 1 * np.concatenate(late)})
    panel = sj.Panel(frame.assign(quarter=quarter, macro=macro[quarter], score=score[loan]))
    model = sj.TransitionLogit({"0->1": "~ macro + score"})
    ways = ["id", "quarter"], "quarter", None
    both, one, none = (model.fit(panel, cluster=way).table()["pvalue"] <= 0.05 for way in ways)
    return {
        ("macro series, by quarter", "size"): one["0->1:macro"],
        ("macro series, two-way", "size"): both["0->1:macro"],
        ("borrower's trait, two-way", "size"): both["0->1:score"],
        ("macro series rejected with no clusters", "share"): none["0->1:macro"],
    }


def imputed(rng):
    """A binary covariate is missing at random for 30%, and is drawn from its posterior."""
    x, z = 1 * (rng.random((2, 500)) < 0.5)
    y = 1 * (rng.random(500) < expit(0.8 * x - 0.5))
    is_known, cell = rng.random(500) > np.where(y, 0.4, 0.2), 2 * y + z
    counts = [np.bincount(cell[is_known & (x == value)], minlength=4) + 0.5 for value in (1, 0)]
    draws = (np.where(is_known, x, rng.random(500) < rng.beta(*counts)[cell]) for _ in range(10))
    fit = sj.Logistic("y ~ x + z").fit(sj.Imputations({"y": y, "x": own, "z": z} for own in draws))
    return {
        **interval_outcomes("log odds ratio", fit, {"x": 0.8}),
        ("risk", "coverage"): covers(fit.risk({"x": 1, "z": 0}), expit(0.3)),
        ("`wald_test`", "size"): rejects(sj.wald_test(fit, "z")),
    }


STUDIES = [
    Study("Survey: 30 strata of 2 PSUs, informative sampling and drop-out", partial(survey, False)),
    Study("The same survey, with 32 Fay replicates", partial(survey, True), 500),
    Study("Loan book: 24 quarters with shared shocks", partial(loan_book, 24), 600),
    Study("10 imputations of a covariate, 500 subjects", imputed, 400),
]
