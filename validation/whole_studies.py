"""Studies with their usual mess, analysed with defaults, and what each would publish."""

import numpy as np
import pandas as pd
from scipy.linalg import expm

import sojourn as sj
from validation.harness import Study
from validation.simulators import (
    MOVES,
    ONE_WAY,
    ageing_study,
    constant,
    lives,
    named,
    true_occupancy,
    visited,
)


def judged(what, row, truth):
    """Coverage, and the error over the standard error that the limits imply."""
    error = (row["upper"] - row["lower"]) / 3.92
    return {
        (what, "coverage"): row["lower"] <= truth <= row["upper"],
        (what, "bias"): (row["estimate"] - truth) / error,
    }


def state(table, name):
    return table[table["state"] == name].iloc[0]


def death_by(years, rates):
    matrix = rates(np.zeros(1), 0)[0]
    return expm(years * (matrix - np.diag(matrix.sum(axis=1))))[0, 2]


RISK_AT_65, LIFE_AT_65 = true_occupancy(65, 20)[0][2], true_occupancy(65, 70)[1]
BY_AGE = {"well->dead": "~ age", "ill->dead": "~ age"}


def ageing(rng):
    """Age in whole years, a sixth of visits missed, and deaths dated though nobody says so."""
    frame = ageing_study(rng, 1500)
    missed = (rng.random(len(frame)) < 1 / 6) & frame["time"].between(1, 7)
    frame = frame[~missed | (frame["state"] == "dead")]
    ages = frame["age"].round().mask(frame["state"] == "dead")
    fit = sj.MultiState(MOVES, BY_AGE).fit(sj.Panel(frame.assign(age=ages)))
    risk = fit.predict(times=20, start="well", newdata={"age": 65})
    life = fit.life_expectancy([65], start="well")
    return judged("20-year risk", state(risk, "dead"), RISK_AT_65) | judged(
        "life expectancy", state(life, "total"), LIFE_AT_65
    )


def waves(rng):
    """The living miss a quarter of the inner waves, and a death shows at the next."""
    frame = visited(lives(rng, constant(), np.zeros(800, int), 8), range(9))
    frame["time"] = np.ceil(frame["time"])
    missed = (rng.random(len(frame)) < 0.25) & frame["time"].between(1, 7)
    fit = sj.MarkovChain(exact_entry="dead").fit(
        sj.Panel(frame[~missed | (frame["state"] == "dead")])
    )
    risk = state(fit.predict(times=5, start="well"), "dead")
    life = state(fit.life_expectancy([0], age=None, start="well"), "total")
    whole_steps = sum(1 - death_by(k, constant()) for k in range(200))
    return judged("5-wave risk", risk, death_by(5, constant())) | judged(
        "life expectancy", life, whole_steps - 0.5
    )


def register(rng):
    """Visits end at year 5, and a register gives deaths until year 10."""
    panel = sj.Panel(visited(lives(rng, constant(), np.zeros(600, int), 10), range(6)))
    try:
        sj.MultiState(ONE_WAY).fit(panel)
        refused = False
    except sj.DataError as error:
        refused = "followed_until" in str(error)
    fit = sj.MultiState(ONE_WAY, followed_until=10).fit(panel)
    risk = state(fit.predict(times=10, start="well"), "dead")
    return judged("10-year risk", risk, death_by(10, constant())) | {("refused", "share"): refused}


def covariate_gaps(rng):
    """A treatment that halves onset is blank at a third of later visits, and at every death."""
    treated = np.arange(800) % 2

    def rates(who, time):
        own = constant()(who, time).copy()
        own[:, 0, 1] *= 0.5 ** treated[who]
        return own

    frame = visited(lives(rng, rates, np.zeros(800, int), 6), range(7))
    blank = (rng.random(len(frame)) < 1 / 3) & (frame["time"] > 0) | (frame["state"] == "dead")
    frame["treated"] = pd.Series(treated[frame["id"]]).mask(blank)
    fit = sj.MultiState(ONE_WAY, {"well->ill": "~ treated"}).fit(sj.Panel(frame))
    risk = state(fit.predict(times=5, start="well", newdata={"treated": 0}), "dead")
    return judged("hazard ratio", fit.ratios().iloc[0], 0.5) | judged(
        "5-year risk", risk, death_by(5, constant())
    )


def late_entry(rng):
    """Gompertz lives. The exposed enter ten years older, and have 1.5 times the hazard."""
    exposed = np.arange(600) % 2
    start = rng.uniform(50, 65, 600) + 10 * exposed
    hazard = 0.01 * 1.5**exposed * np.exp(0.09 * (start - 60))
    wait = np.log1p(0.09 * rng.exponential(size=600) / hazard) / 0.09
    alive = pd.DataFrame({"id": range(600), "start": start, "stop": start + np.minimum(wait, 15)})
    alive = alive.assign(state="alive", exposed=exposed)
    dead = alive[wait < 15].assign(state="dead", start=lambda rows: rows["stop"])
    fit = sj.Cox("~ exposed").fit(sj.Bouts(pd.concat([alive, dead], ignore_index=True)))
    return judged("hazard ratio", fit.ratios().iloc[0], 1.5)


def centres(rng):
    """Twenty centres of 5 to 80 patients differ in onset. Half use a protocol with no effect."""
    centre = np.repeat(range(20), np.tile(np.geomspace(5, 80, 10).astype(int), 2))
    pace = np.exp(rng.normal(0, 0.3, 20))[centre]

    def rates(who, time):
        own = constant()(who, time).copy()
        own[:, 0, 1] *= pace[who]
        return own

    frame = visited(lives(rng, rates, np.zeros(len(centre), int), 6), range(7))
    frame = frame.assign(centre=centre[frame["id"]], protocol=centre[frame["id"]] // 10)
    fit = sj.MultiState(ONE_WAY, {"well->ill": "~ protocol"}).fit(sj.Panel(frame), cluster="centre")
    return {("hazard ratio", "coverage"): fit.ratios().eval("lower <= 1 <= upper").iloc[0]}


def misread_entry(rng):
    """One reading in ten is wrong. A group is more often ill at entry, but has the same rates."""
    group = np.arange(800) % 2
    first = 1 * (rng.random(800) < 0.1 + 0.4 * group)
    entries = lives(rng, constant(), first, 5)
    frame = visited(entries, range(6))
    code = frame["state"].map({"well": 0, "ill": 1, "dead": 2})
    wrong = (rng.random(len(frame)) < 0.1) & (code < 2)
    frame = named(frame.assign(code=code ^ (1 * wrong), group=group[frame["id"]]))
    model = sj.MultiState(ONE_WAY, {"well->ill": "~ group"}, hidden=sj.Misclassified("well<->ill"))
    return judged("hazard ratio", model.fit(sj.Panel(frame)).ratios().loc["well->ill:group"], 1.0)


STUDIES = [
    Study("Age at each visit, missed visits, dated deaths: 1,500 people", ageing, 400),
    Study("Missed waves, every death known: 800 people", waves),
    Study("Register deaths after the last visit: 600 people", register, 400),
    Study("Gaps in a covariate: 800 people", covariate_gaps),
    Study("Late entry on the age scale: 600 people", late_entry),
    Study("20 unequal centres", centres),
    Study("Misread states, unlike groups at entry: 800 people", misread_entry, 400),
]
