"""Censored, time-varying, phase-type and hidden models, on data simulated here from scratch."""

import numpy as np
import pandas as pd

import sojourn as sj
from validation.harness import Study, interval_outcomes, rejects

RATES = {"1->2": 0.2, "1->3": 0.03, "2->3": 0.25}
ONCE = sj.Control(restarts=0)


def logs(rates):
    return {f"{name}:Intercept": np.log(rate) for name, rate in rates.items()}


def visits(rng, onset, direct, after, entry=0.0):
    """Up to 8 uneven visits, with 5% lost at each, of illness at `onset` and an exact death.

    Death comes at `direct` if that is before the onset, and otherwise at `after`.
    """
    size = len(onset)
    death = np.where(direct < onset, direct, after)[:, None]
    gaps = rng.uniform(0.5, 1.5, (size, 8)) * (np.arange(8) > 0)
    times = np.reshape(entry, (-1, 1)) + gaps.cumsum(axis=1)
    followed = np.arange(8) <= rng.geometric(0.05, (size, 1))
    kept = followed & ((times > death).cumsum(axis=1) <= 1) & (times[:, :1] < death)
    state = np.where(times > death, 3, 1 + (times > onset[:, None]))
    return pd.DataFrame(
        {"id": np.nonzero(kept)[0], "time": np.minimum(times, death)[kept], "state": state[kept]}
    )


def exponential(rng, size, effect=0.0, ill=0.0, entry=0.0):
    x = rng.normal(size=size)
    onset, direct, stay = (rng.exponential(1 / rate, size) for rate in RATES.values())
    onset = onset * np.exp(-effect * x) * (rng.random(size) >= ill)
    frame = visits(rng, onset - 1e-12, direct, onset + stay, entry)
    return frame.assign(x=x[frame["id"]])


def misread(rng, frame, first_known=True):
    state = frame["state"].to_numpy()
    wrong = rng.random(len(state)) < np.array([0, 0.06, 0.15, 0])[state]
    wrong &= frame["id"].duplicated().to_numpy() | (not first_known)
    return sj.Panel(frame.assign(state=np.where(wrong, 3 - state, state)))


def model(formula="~ 1", **options):
    return sj.MultiState(list(RATES), formula, exact_entry=3, **options)


ERRORS = logs({"error[1->2]": 0.06 / 0.94, "error[2->1]": 0.15 / 0.85})


def misclassification(size):
    def replicate(rng):
        hidden = sj.Misclassified("1<->2", first_known=True)
        fit = model({"1->2": "~ x"}, hidden=hidden).fit(misread(rng, exponential(rng, size, 0.4)))
        return {
            **interval_outcomes("log rates", fit, logs(RATES)),
            **interval_outcomes("log hazard ratio", fit, {"1->2:x": 0.4}),
            **interval_outcomes("log odds of errors", fit, ERRORS),
        }

    return Study(f"Misclassification, {size} subjects, drop-out, a rare move", replicate, 600)


def late_entry(rng):
    panel = misread(rng, exponential(rng, 600, entry=rng.uniform(0, 6, 600)), first_known=False)
    fit = model(hidden=sj.Misclassified("1<->2", initial=1, origin=0)).fit(panel)
    return interval_outcomes("all parameters", fit, logs(RATES) | ERRORS)


def measurements(rng):
    frame = exponential(rng, 200, ill=0.3)
    y = rng.normal(np.array([0, 90, 65, 0])[frame["state"]], 12)
    outcomes = {1: "normal", 2: "normal", 3: sj.Outcome("constant", value=999)}
    panel = sj.Panel(frame.assign(y=np.where(frame["state"] == 3, 999, y)), state="y")
    fit = model(hidden=sj.Hidden(outcomes)).fit(panel, control=ONCE)
    truth = {"y[1]:Intercept": 90, "y[2]:Intercept": 65, "y[1]:sd": 12, "y[2]:sd": 12}
    return {
        **interval_outcomes("log rates", fit, logs(RATES)),
        **interval_outcomes("means and deviations", fit, truth),
        **interval_outcomes("initial log odds", fit, logs({"initial[2]": 0.3 / 0.7})),
    }


def censoring_and_cuts(rng):
    frame = exponential(rng, 300)
    vague = (frame["state"] < 3) & frame["id"].duplicated() & (rng.random(len(frame)) < 0.25)
    panel = sj.Panel(frame.assign(state=frame["state"].mask(vague, 99)))
    constant = model(censored=99).fit(panel)
    changing = model({"1->2": "~ period", "2->3": "~ period"}, censored=99, cuts=[3.5]).fit(panel)
    return {
        **interval_outcomes("log rates", constant, logs(RATES)),
        ("likelihood-ratio test of a cut", "size"): rejects(sj.lr_test(constant, changing)),
    }


def gompertz(rng):
    size, slope = 300, 0.1

    def next_event(begin, rate):
        return np.log(np.exp(slope * begin) + slope * rng.exponential(size=size) / rate) / slope

    entry = rng.uniform(-5, 5, size)
    onset, direct = (
        next_event(entry, RATES["1->2"]),
        entry + rng.exponential(1 / RATES["1->3"], size),
    )
    panel = sj.Panel(visits(rng, onset, direct, next_event(onset, RATES["2->3"]), entry))
    fit = model({"1->2": "~ time", "2->3": "~ time"}, advancing="time").fit(panel)
    return {
        **interval_outcomes("log rates", fit, logs(RATES)),
        **interval_outcomes("slopes in age", fit, {"1->2:time": slope, "2->3:time": slope}),
        ("likelihood-ratio test of the slopes", "power"): rejects(
            sj.lr_test(model().fit(panel), fit)
        ),
    }


def two_phases(rng):
    size, rates = 1000, {"1a->1b": 0.5, "1a->2": 0.7, "1b->2": 0.08, "2->3": 0.25}
    onset = rng.exponential(1 / 1.2, size)
    onset += (rng.random(size) < 0.5 / 1.2) * rng.exponential(1 / 0.08, size)
    frame = visits(rng, onset, np.full(size, np.inf), onset + rng.exponential(4, size))
    fit = sj.MultiState("1->2->3", exact_entry=3, phases=1).fit(sj.Panel(frame), control=ONCE)
    return interval_outcomes("log rates", fit, logs(rates))


def timed_onset(rng):
    """Every illness has a row of its own, between the visits."""
    onset, direct, stay = (rng.exponential(1 / rate, 300) for rate in RATES.values())
    frame = visits(rng, onset, direct, onset + stay)
    ill = np.flatnonzero((onset < direct) & (onset < frame.groupby("id")["time"].max()))
    frame = pd.concat([frame, pd.DataFrame({"id": ill, "time": onset[ill], "state": 2})])
    fit = sj.MultiState(list(RATES), exact_entry=[2, 3]).fit(sj.Panel(frame))
    return interval_outcomes("log rates", fit, logs(RATES))


STUDIES = [
    misclassification(150),
    misclassification(600),
    Study("Misclassification with late entry, 600 subjects", late_entry, 600),
    Study("Hidden normal outcomes, 200 subjects", measurements, 600),
    Study("Censored states and a cut, 300 subjects", censoring_and_cuts, 600),
    Study("Onset and death both timed, 300 subjects", timed_onset, 600),
    Study("Gompertz rates on the age scale, 300 subjects", gompertz, 400),
    Study("Two phases, 1,000 subjects", two_phases, 400),
]
