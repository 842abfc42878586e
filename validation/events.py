"""Event histories: an illness-death model with Weibull hazards, simulated here without sojourn."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.integrate import trapezoid

import sojourn as sj
from validation.harness import Study, interval_outcomes, rejects

# The shape, the cumulative hazard at time 1, and the effects of treatment and of x.
TRUTH = {
    "well->ill": (1.3, 0.25, -0.5, 0.3),
    "well->dead": (0.9, 0.12, 0.0, 0.4),
    "ill->dead": (0.8, 0.50, -0.3, 0.2),
}
EFFECTS = {
    f"{name}:{term}": value
    for name, own in TRUTH.items()
    for term, value in zip(("treated", "x"), own[2:], strict=True)
}
PATIENT, HORIZON = {"treated": 1, "x": 0.5}, 3.0
EVENTS = {"ill": "onset", "dead": ("time", "died")}


def _levels(treated, x):
    return [level * np.exp(a * treated + b * x) for _, level, a, b in TRUTH.values()]


def _history(rng, n, clock, late=False):
    treated, x, site = rng.integers(0, 2, n), rng.normal(size=n), rng.integers(0, 2, n)
    shapes = [own[0] for own in TRUTH.values()]
    ill, dead, after = (rng.exponential(size=n) / level for level in _levels(treated, x))
    ill, dead = ill ** (1 / shapes[0]), dead ** (1 / shapes[1])
    if clock == "reset":
        later = ill + after ** (1 / shapes[2])
    else:
        later = (ill ** shapes[2] + after) ** (1 / shapes[2])
    death, end = np.where(ill < dead, later, dead), rng.uniform(2, 7, n)
    time = np.minimum(death, end)
    columns = {"treated": treated, "x": x, "site": site, "time": time, "died": death < end}
    frame = pd.DataFrame(columns).assign(onset=np.where(ill < time, ill, np.nan))
    frame["entry"] = late * treated * (site == 0) * rng.uniform(0, 2, n)
    return sj.EventHistory.from_wide(frame, list(TRUTH), EVENTS, id=None, entry="entry")


def _occupancy(time, treated, x, clock):
    """By the midpoint rule over the time of onset, as (rows, states)."""
    (k1, k2, k3), (a, b, c) = [own[0] for own in TRUTH.values()], _levels(treated, np.c_[x])
    u = time * (np.arange(300) + 0.5) / 300
    onset = a * k1 * u ** (k1 - 1) * np.exp(-a * u**k1 - b * u**k2)
    spent = (time - u) ** k3 if clock == "reset" else time**k3 - u**k3
    ill, well = (
        time * (onset * np.exp(-c * spent)).mean(axis=1),
        np.exp(-a * time**k1 - b * time**k2),
    )
    return np.column_stack([well, ill, 1 - well[:, 0] - ill])


@cache
def _gains(clock):
    """The effect of treatment on the time in each state, over a grid of x."""
    x, times = np.linspace(-5, 5, 101), np.linspace(0, HORIZON, 121)
    each = [_occupancy(t, 1, x, clock) - _occupancy(t, 0, x, clock) for t in times]
    return x, trapezoid(each, times, axis=0)


@cache
def _population(clock):
    """Over both arms and all x: the time in each state."""
    x, w = np.polynomial.hermite_e.hermegauss(30)
    times = np.linspace(0, HORIZON, 241)
    each = [[w @ _occupancy(t, arm, x, clock) / w.sum() for arm in (0, 1)] for t in times]
    return trapezoid(each, times, axis=0)


def _covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).mean()


def _cox(rng, clock, n=300, late=False, **options):
    history = _history(rng, n, clock, late)
    fit = sj.Cox("~ treated + x", clock=clock).fit(history, **options)
    asked = {"times": HORIZON, "start": "well"}
    x, (grid, gains) = rng.normal(size=12 if clock == "reset" else n), _gains(clock)
    gain = fit.contrast(
        "time_in_state", {"treated": 1}, {"treated": 0}, newdata={"x": x}, average=True, **asked
    )
    truths = (
        _occupancy(HORIZON, 1, [0.5], clock)[0],
        [np.interp(x, grid, g).mean() for g in gains.T],
    )
    return interval_outcomes("effects", fit, EFFECTS) | {
        ("a patient's occupancy", "coverage"): _covers(
            fit.predict(newdata=PATIENT, **asked), truths[0]
        ),
        ("standardised difference in time in state", "coverage"): _covers(gain, truths[1]),
    }


def _curves(rng):
    history, truth = _history(rng, 300, "reset"), _population("reset")
    asked = {"times": HORIZON, "quantity": "time_in_state"}
    gain = sj.aalen_johansen(history, by="treated", reference=0, **asked)
    return {
        ("restricted mean", "coverage"): _covers(
            sj.aalen_johansen(history, **asked), truth.mean(axis=0)
        ),
        ("its difference between arms", "coverage"): _covers(gain, truth[1] - truth[0]),
        ("Gray's test", "size"): rejects(sj.gray_test(history, "well->ill", by="site")),
    }


def _fine_gray(rng, n=300):
    """The incidence of the first cause is 1 - (1 - 0.4 (1 - exp(-t)))^exp(0.5 x)."""
    x, u, end = rng.normal(size=n), rng.random(n), rng.uniform(0.5, 4, n)
    reached = (1 - (1 - u) ** np.exp(-0.5 * x)) / 0.4
    time = np.where(
        reached < 1, -np.log1p(-np.minimum(reached, 1 - 1e-12)), rng.exponential(size=n)
    )
    event = np.where(time > end, "none", np.where(reached < 1, "relapse", "dead"))
    history = sj.EventHistory(
        {"stop": np.minimum(time, end), "event": event, "x": x}, id=None, start=0
    )
    fit = sj.FineGray("entry->relapse", "~ x").fit(history)
    truth = 1 - (1 - 0.4 * (1 - np.exp(-1.5))) ** np.exp(0.5)
    return interval_outcomes("effect", fit, {"entry->relapse:x": 0.5}) | {
        ("cumulative incidence", "coverage"): _covers(
            fit.predict(times=1.5, newdata={"x": 1}), truth
        )
    }


def _flexible(rng):
    families = {
        "well->ill": sj.RoystonParmar(3),
        "well->dead": "gengamma",
        "ill": sj.RoystonParmar(2),
    }
    fit = sj.SemiMarkov(families, "~ treated + x", clock="forward").fit(
        _history(rng, 600, "forward")
    )
    hazards = [
        k * level * 2.0 ** (k - 1)
        for (k, *_), level in zip(TRUTH.values(), _levels(1, 0.5), strict=True)
    ]
    occupancy = fit.predict(times=HORIZON, start="well", newdata=PATIENT)
    return {
        ("hazards", "coverage"): _covers(fit.predict("hazard", times=2, newdata=PATIENT), hazards),
        ("a patient's occupancy", "coverage"): _covers(
            occupancy, _occupancy(HORIZON, 1, [0.5], "forward")[0]
        ),
    }


STUDIES = [
    Study("Cox, clock forward, 300 subjects", partial(_cox, clock="forward")),
    Study("Cox, clock reset, 300 subjects", partial(_cox, clock="reset"), 500),
    Study(
        "Cox, late entry, robust errors, 400 subjects",
        partial(_cox, clock="forward", n=400, late=True, cluster="subject"),
        500,
    ),
    Study("Aalen-Johansen, 300 subjects", _curves),
    Study("Fine-Gray, 300 subjects", _fine_gray),
    Study("Splines and generalised gamma, clock forward, 600 subjects", _flexible, 300),
]
