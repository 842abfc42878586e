"""What a default costs where its assumption fails. The share is that of intervals that cover."""

import numpy as np
import pandas as pd
from scipy.linalg import expm

import sojourn as sj
from validation.harness import Study, interval_outcomes
from validation.whole_studies import judged, state


def costs(outcomes):
    return {
        (what, measure.replace("coverage", "share")): v for (what, measure), v in outcomes.items()
    }


def alternating(rng, records, bouts, shape, spread=0.0):
    """Two states in turn, with Weibull lengths whose scale may differ between records."""
    lengths = rng.weibull(shape, (records, bouts)) * rng.lognormal(0, spread, (records, 1))
    stop = lengths.cumsum(axis=1)
    rows = {"id": np.repeat(np.arange(records), bouts), "start": (stop - lengths).ravel()}
    frame = pd.DataFrame(rows).assign(stop=stop.ravel(), state=["a", "b"] * (records * bouts // 2))
    return frame.assign(start=frame.groupby("id")["stop"].shift(fill_value=0.0))


def shape_of(bouts, truth):
    fit = sj.SemiMarkov("weibull").fit(bouts)
    return costs(interval_outcomes("shape", fit, {"a->b:shape": truth, "b->a:shape": truth}))


def begun_earlier(length):
    def replicate(rng):
        frame = alternating(rng, 20, 2 * length + 60, 2.0).query(
            f"stop > 10 and start < {10 + length}"
        )
        times = {name: frame[name].clip(10, 10 + length) - 10 for name in ("start", "stop")}
        return shape_of(sj.Bouts(frame.assign(**times)), 2.0)

    return replicate


def unlike_individuals(rng):
    return shape_of(sj.Bouts(alternating(rng, 20, 40, 1.0, spread=0.5)), 1.0)


def coarse_grid(rng):
    seen = sj.simulate_bouts({"a->b": 1.0, "b->a": 1.0}, 20, duration=40, resolution=0.1, seed=rng)
    return costs(interval_outcomes("rate", sj.SemiMarkov().fit(seen), {"a->b:Intercept": 0.0}))


def transitions_seen(rng):
    process = sj.ContinuousProcess({"1->2": 0.3, "2->3": 0.4})
    panel = sj.Panel(process.simulate(500, range(6), start=1, seed=rng))
    risk = state(sj.MultiState(exact_entry=[]).fit(panel).predict(times=5, start=1), "3")
    truth = expm(5 * np.array([[-0.3, 0.3, 0], [0, -0.4, 0.4], [0, 0, 0]]))[0, 2]
    return costs(judged("5-year risk", risk, truth))


def misread_first_visits(rng):
    process = sj.ContinuousProcess({"1->2": 0.2, "2->3": 0.3})
    frame = process.simulate(600, range(7), start=1, seed=rng).astype({"state": int})
    wrong = (rng.random(len(frame)) < 0.1) & (frame["state"] < 3)
    frame.loc[wrong, "state"] = 3 - frame["state"]
    enrolled = frame.groupby("id")["state"].transform("first") == 1
    fit = sj.MultiState("1->2->3", hidden=sj.Misclassified("1<->2")).fit(sj.Panel(frame[enrolled]))
    return costs(
        interval_outcomes(
            "rates", fit, {"1->2:Intercept": np.log(0.2), "2->3:Intercept": np.log(0.3)}
        )
    )


STUDIES = [
    Study("First bouts began before their records, of about 11 bouts", begun_earlier(10), 300),
    Study("First bouts began before their records, of about 110 bouts", begun_earlier(100), 300),
    Study("Individuals' mean lengths differ by a factor of 1.6", unlike_individuals, 300),
    Study("Epochs a tenth as long as a bout hide the shortest", coarse_grid, 300),
    Study("Transitions are not listed, and visits skip a stage", transitions_seen, 300),
    Study("Subjects are enrolled on a first reading that can be wrong", misread_first_visits, 300),
]
