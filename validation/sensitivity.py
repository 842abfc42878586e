"""The sensitivity table and the test of visits, on studies that break one assumption or none."""

import numpy as np
import pandas as pd

import sojourn as sj
from validation.harness import Study, rejects
from validation.simulators import ONE_WAY, constant, lives, visited

EFFECT, SIZE, TIMES = -0.5, 800, range(7)
MODEL = sj.MultiState(
    "well<->ill,well->dead,ill->dead", {"well->ill": "~ treated"}, exact_entry="dead"
)
BASE = constant(onset=0.3, death=0.03, recovery=0.25, ill_death=0.1)


def cohort(rng, broken=None, size=SIZE):
    """Illness, recovery and death at seven visits. Treatment goes by centre, and lowers onset."""
    centre = np.arange(size) % 20
    treated = centre % 2
    onset = np.exp(EFFECT * treated)
    if broken == "centres":
        onset = onset * rng.lognormal(0, 0.5, 20)[centre]
    frailty = rng.gamma(1, 1, size) if broken == "subjects" else np.ones(size)

    def rates(who, time):
        matrices = BASE(who, time) * frailty[who, None, None]
        matrices[:, 0, 1] *= onset[who] * np.exp(0.25 * (time - 3) * (broken == "time"))
        return matrices

    first = np.zeros(size, int)
    entries = _two_speeds(rng, onset) if broken == "sojourns" else lives(rng, rates, first, 6.0)
    frame = visited(entries, TIMES)
    if broken == "misreading":
        wrong = (rng.random(len(frame)) < 0.12) & (frame["time"] > 0) & (frame["state"] != "dead")
        frame.loc[wrong, "state"] = frame["state"].map({"well": "ill", "ill": "well"})
    return frame.assign(centre=centre[frame["id"]], treated=treated[frame["id"]])


def _two_speeds(rng, onset):
    """An illness ends soon, or else turns chronic: a Coxian sojourn."""
    rows = []
    for who, own in enumerate(onset):
        exits = [[0, 0.3 * own, 0.03, 0], [0.9, 0, 0.1, 0.6], None, [0.03, 0, 0.1, 0]]
        state, time = 0, 0.0
        while time < 6:
            rows.append((who, time, 1 if state == 3 else state))
            if state == 2:
                break
            waits = rng.exponential(1 / np.maximum(exits[state], 1e-300))
            state, time = waits.argmin(), time + waits.min()
    return pd.DataFrame(rows, columns=["id", "time", "code"]).sort_values("time", kind="stable")


def one_broken(assumption):
    def replicate(rng):
        found = sj.sensitivity(MODEL.fit(sj.Panel(cohort(rng, assumption))), centre="centre")
        table = found.table
        best = table.loc[table["delta_aic"].idxmin()]
        own = table[table["assumption"] == assumption].nsmallest(1, "delta_aic")

        def covers(rows):
            return float(
                ((rows["lower"] <= np.exp(EFFECT)) & (np.exp(EFFECT) <= rows["upper"])).any()
            )

        return {
            ("singled out", "power"): float(
                best["assumption"] == assumption and best["delta_aic"] < -6
            ),
            ("relaxed model", "coverage"): covers(own),
            ("covered as fitted", "share"): covers(table[:1]),
        }

    return replicate


def true_model(rng):
    table = sj.sensitivity(MODEL.fit(sj.Panel(cohort(rng))), centre="centre").table
    return {
        ("a change is flagged", "share"): float(table["changed"].any()),
        ("another model fits better", "share"): float(table["delta_aic"].min() < -6),
    }


def called_back(rng, size=600, prompted=0.0):
    """Visits come sooner after illness is seen. Some onsets `prompted` a visit within weeks."""
    entries = lives(rng, constant(), np.zeros(size, int), 6.0)
    when = entries.pivot(index="id", columns="code", values="time").reindex(columns=[1, 2])
    onset = when.fillna(np.inf)[1].to_numpy()
    extra = np.where(rng.random(size) < prompted, onset + rng.exponential(0.1, size), np.inf)
    time, rows = np.zeros(size), []
    while (time < 6).any():
        rows.append(np.where(time < 6, time, np.nan))
        due = time + rng.uniform(0.6, 1.4, size) * np.where(time >= onset, 0.5, 1.0)
        time = np.where((time < onset) & (extra < due), extra, due)
    frame = visited(entries, np.transpose(rows))
    return sj.MultiState(ONE_WAY, exact_entry="dead", followed_until=6).fit(sj.Panel(frame))


def visit_timing(measure, **design):
    return lambda rng: {
        ("visit_timing_test", measure): rejects(sj.visit_timing_test(called_back(rng, **design)))
    }


STUDIES = [
    Study("Sensitivity: a true model, 800 subjects", true_model, 100),
    Study("... onset rises 28% a year", one_broken("time"), 60),
    Study("... an illness ends soon or turns chronic", one_broken("sojourns"), 60),
    Study("... subjects' rates vary by a gamma frailty", one_broken("subjects"), 60),
    Study("... centres differ, and are treated whole", one_broken("centres"), 60),
    Study("... 12% of states are misread", one_broken("misreading"), 60),
    Study("Visits come sooner once illness is seen, 600 subjects", visit_timing("size"), 1000),
    Study(
        "Visits come sooner once illness is seen, 150 subjects",
        visit_timing("size", size=150),
        1000,
    ),
    Study("Half of onsets prompt a visit, 600 subjects", visit_timing("power", prompted=0.5), 200),
    Study("A tenth do", visit_timing("power", prompted=0.1), 200),
]
