"""Smooths, random effects and priors, fitted with defaults to studies with a known truth."""

import numpy as np
import pandas as pd
from scipy.special import expit

import sojourn as sj
from validation.harness import Study, interval_outcomes, rejects
from validation.simulators import ONE_WAY, constant, lives, visited

ONSET, LEAVING, SPREAD, EFFECT = 0.2, 0.05, 0.4, -0.3


def with_onset(onset):
    """Rates as `lives` takes them, with the onset of each subject at each time."""

    def rates(who, time):
        matrices = constant(death=LEAVING)(who, time).copy()
        matrices[:, 0, 1] = onset(who, time)
        return matrices

    return rates


def centre_study(rng, centres, size, spread=SPREAD, effect=EFFECT):
    """Illness-death at five visits, with treatment given to whole centres; and their effects."""
    centre, effects = np.repeat(range(centres), size), rng.normal(0, spread, centres)
    onset = ONSET * np.exp(effects[centre] + effect * (centre % 2))
    entries = lives(rng, with_onset(lambda who, _: onset[who]), np.zeros(len(centre), int), 4.0)
    frame = visited(entries, range(5))
    return frame.assign(centre=centre[frame["id"]], treated=centre[frame["id"]] % 2), effects


def covers(table, truth):
    return np.mean((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy()))


def still_well(effects):
    return np.exp(-3 * (ONSET * np.exp(effects) + LEAVING))


def centres(count, size):
    def replicate(rng):
        frame, effects = centre_study(rng, count, size)
        model = sj.MultiState(
            ONE_WAY, {"well->ill": "~ treated + (1 | centre)"}, exact_entry="dead"
        )
        fit = model.fit(sj.Panel(frame))
        if not fit.converged:
            return {("converged", "share"): 0.0}

        def well(random, **more):
            asked = {"times": 3, "start": "well", "newdata": {"treated": 0, **more}}
            return fit.predict(random=random, **asked).query("state == 'well'")

        nodes, weights = np.polynomial.hermite_e.hermegauss(31)
        levels = fit.random_effects("*").loc[list(map(str, range(count)))]
        found = {
            "sd": covers(fit.variances, SPREAD),
            "centres": covers(levels, effects),
            "known centre": covers(well("known", centre=0), still_well(effects[0])),
            "new centre": covers(well("new"), still_well(rng.normal(0, SPREAD, 200))),
            "marginal": covers(
                well("marginal"), np.average(still_well(SPREAD * nodes), weights=weights)
            ),
        }
        return {
            **interval_outcomes("treatment", fit, {"well->ill:treated": EFFECT}),
            **{(what, "coverage"): value for what, value in found.items()},
            ("converged", "share"): 1.0,
        }

    return replicate


def null_centres(rng):
    model = sj.MultiState(ONE_WAY, {"well->ill": "~ treated + (1 | centre)"}, exact_entry="dead")
    alike = model.fit(sj.Panel(centre_study(rng, 30, 20, spread=0.0)[0]))
    untreated = model.fit(sj.Panel(centre_study(rng, 10, 40, effect=0.0)[0]))
    return {
        ("centres differ", "size"): rejects(sj.term_test(alike, "centre")),
        ("treatment by centre", "size"): rejects(sj.term_test(untreated, "treated")),
    }


def rise(age):
    """A log rate that climbs between 60 and 75, and is level on either side."""
    return 1.2 * expit((age - 67) / 3)


def ageing_smooth(rng):
    age = rng.uniform(50, 85, 600)
    rates = with_onset(lambda who, time: 0.1 * np.exp(rise(age[who] + time)))
    frame = visited(lives(rng, rates, np.zeros(600, int), 4.0), range(5))
    frame["age"] = age[frame["id"]] + frame["time"]
    model = sj.MultiState(ONE_WAY, {"well->ill": "~ s(age)"}, exact_entry="dead", advancing="age")
    if not (fit := model.fit(sj.Panel(frame))).converged:
        return {("converged", "share"): 0.0}
    at, years = np.arange(52, 87, 4.0), np.linspace(0, 3, 601)
    begun = frame["age"][frame["id"].duplicated(keep="last")]
    starts = np.array([55.0, 65, 75])
    onsets = np.trapezoid(0.1 * np.exp(rise(starts[:, None] + years)), years)
    well = fit.predict(times=3, start="well", newdata={"age": starts}).query("state == 'well'")
    return {
        ("curve", "coverage"): covers(fit.smooth("*", at), rise(at) - rise(begun).mean()),
        ("curve against its steepest point", "coverage"): covers(
            fit.smooth("*", at, 67), rise(at) - rise(67)
        ),
        ("predictions", "coverage"): covers(well, np.exp(-onsets - 3 * LEAVING)),
        ("converged", "share"): 1.0,
    }


def logistic_smooths(rng):
    frame = pd.DataFrame(rng.uniform(-1, 1, (800, 3)), columns=["bent", "straight", "none"])
    log_odds = np.sin(2.5 * frame["bent"]) + 0.7 * frame["straight"]
    frame["y"] = 1 * (rng.random(800) < expit(log_odds))
    fit = sj.Logistic("y ~ s(bent) + s(straight) + s(none)").fit(frame)
    at = np.linspace(-0.9, 0.9, 10)
    return {
        ("curve", "coverage"): covers(fit.smooth("s(bent)", at, 0), np.sin(2.5 * at)),
        ("a line is a line", "size"): float(fit.variances.loc["s(straight)", "pvalue"] <= 0.05),
        ("no effect", "size"): rejects(sj.term_test(fit, "none")),
        ("converged", "share"): float(fit.converged),
    }


def sparse(prior):
    def replicate(rng):
        rare, dose = 1 * (rng.random(120) < 0.12), rng.normal(size=120)

        def rates(who, time):
            return constant()(who, time) * np.exp(0.4 * rare + 0.3 * dose)[who, None, None]

        frame = visited(lives(rng, rates, np.zeros(120, int), 4.0), range(5))
        frame = frame.assign(rare=rare[frame["id"]], dose=dose[frame["id"]])
        model = sj.MultiState(ONE_WAY, "~ rare + dose", exact_entry="dead")
        fit = model.fit(sj.Panel(frame), prior=prior)
        truth = {f"{m}:{x}": b for m in ONE_WAY for x, b in (("rare", 0.4), ("dose", 0.3))}
        found = {
            ("converged", "share"): float(fit.converged),
            ("with a problem", "share"): float(bool(fit.problems)),
            ("ratios covered", "share"): covers(
                fit.confint().loc[list(truth)], np.array([*truth.values()])
            ),
        }
        if len(fit.variances):
            found["effects differ", "size"] = float(fit.variances["pvalue"].iloc[0] <= 0.05)
        return found

    return replicate


def unlike_animals(rng):
    """Exponential bouts, whose rate differs between animals by a factor of 1.6."""
    lengths = rng.exponential(1, (20, 40)) * rng.lognormal(0, 0.5, (20, 1))
    stop = lengths.cumsum(axis=1)
    start = np.column_stack([np.zeros(20), stop[:, :-1]])
    rows = {"id": np.repeat(range(20), 40), "start": start.ravel(), "stop": stop.ravel()}
    bouts = sj.Bouts(pd.DataFrame(rows).assign(state=["a", "b"] * 400))
    fit = sj.SemiMarkov("weibull", "~ (1 | id)").fit(bouts, equal="*:(1|id)")
    return {
        **interval_outcomes("shape", fit, {"a->b:shape": 1.0, "b->a:shape": 1.0}),
        ("sd", "coverage"): covers(fit.variances[:1], 0.5),
        ("converged", "share"): float(fit.converged),
    }


STUDIES = [
    Study("Visits, 10 centres of 40, treated by centre", centres(10, 40), 600),
    Study("Visits, 60 centres of 15, treated by centre", centres(60, 15), 400),
    Study("Visits, true nulls about centres", null_centres, 500),
    Study("Visits, 600 subjects, a smooth of advancing age", ageing_smooth, 200),
    Study("Logistic, 800 rows, three smooths", logistic_smooths, 500),
    Study("Visits, 120 subjects, a 12% group: no prior", sparse(None), 200),
    Study("... the weak prior", sparse("weak"), 400),
    Study("... with one effect pooled", sparse({"*": "weak", "*:dose": sj.Pooled()}), 400),
    Study("Bouts of 20 unlike animals, with a random effect", unlike_animals, 400),
]
