"""Movers, stayers, frailties and counts, on data simulated without the library."""

from functools import partial

import numpy as np
import pandas as pd

import sojourn as sj
from validation.harness import Study, interval_outcomes, rejects

MOVERS = np.array([[0.75, 0.2, 0.05], [0.15, 0.65, 0.2], [0.02, 0.28, 0.7]])  # 2->0 is rare
STAYERS = np.array([0.5, 0.25, 0.35])
RATES = {"0->1": 0.4, "1->0": 0.3, "1->2": 0.15}
Q = np.array([[-0.4, 0.4, 0], [0.3, -0.45, 0.15], [0, 0, 0]])
LOG_RATES = {f"{move}:Intercept": np.log(rate) for move, rate in RATES.items()}
VARIANCE = 0.8
# Under the null most fits end on a boundary, where the default restarts would take most time.
ONE_CLIMB = sj.Control(restarts=0)


def logits(shares):
    return {f"stayers[{k}]:Intercept": np.log(s / (1 - s)) for k, s in enumerate(shares)}


def as_panel(rng, times, states, lossy, absorbing=None, **covariates):
    """If `lossy`, a tenth drop out at each visit and a fifth of the visits are missed."""
    seen = np.ones(states.shape, dtype=bool)
    if lossy:
        present = np.cumprod(rng.random(states.shape) > 0.1, axis=1) > 0
        seen[:, 1:] &= (present & (rng.random(states.shape) > 0.2))[:, 1:]
    absorbed = seen & (states == absorbing)
    seen &= np.cumsum(absorbed, axis=1) <= absorbed  # a record ends when absorption is first seen
    subject = np.nonzero(seen)[0]
    columns = {"id": subject, "time": times[seen], "state": states[seen]}
    return sj.Panel(pd.DataFrame(columns | {k: v[subject] for k, v in covariates.items()}))


def waves(rng, n, shares, lossy, effect=0.0):
    x, states = rng.normal(size=n), [rng.integers(3, size=n)]
    odds = (shares / (1 - shares))[states[0]] * np.exp(effect * x)
    stays = rng.random(n) < odds / (1 + odds)
    for _ in range(7):
        drawn = (MOVERS.cumsum(axis=1)[states[-1], :-1] < rng.random((n, 1))).sum(axis=1)
        states.append(np.where(stays, states[-1], drawn))
    return as_panel(rng, np.tile(np.arange(8), (n, 1)), np.transpose(states), lossy, x=x)


def visits(rng, first, factors):
    """Irregular visits, by jumping; `factors` (n, 2) multiply the rates out of each live state."""
    n = len(first)
    times = np.cumsum(rng.uniform(0.5, 1.5, (n, 8)), axis=1)
    states, state, clock = np.tile(first[:, None], 8), first, times[:, 0]
    exits = np.column_stack([factors, np.zeros(n)]) * -Q.diagonal()
    while (clock < times[:, -1]).any():
        clock = clock + rng.exponential(size=n) / np.maximum(exits[np.arange(n), state], 1e-200)
        state = np.where(state == 0, 1, np.where(rng.random(n) < 0.3 / 0.45, 0, 2))
        states = np.where(times > clock[:, None], state[:, None], states)
    return as_panel(rng, times, states, True, absorbing=2)


def discrete(n, lossy, rng):
    fit = sj.MoverStayer().fit(waves(rng, n, STAYERS, lossy))
    odds = MOVERS / MOVERS.diagonal()[:, None]
    moves = {f"{r}->{s}:Intercept": np.log(odds[r, s]) for r, s in np.argwhere(1 - np.eye(3))}
    truth = STAYERS[1] + (1 - STAYERS[1]) * np.linalg.matrix_power(MOVERS, 10)[1, 1]
    limits = fit.predict(times=[10], start=1).iloc[1]
    return {
        **interval_outcomes("shares of stayers", fit, logits(STAYERS)),
        **interval_outcomes("movers' moves", fit, moves),
        ("ten-step diagonal", "coverage"): limits["lower"] <= truth <= limits["upper"],
    }


def covariate(rng):
    fit = sj.MoverStayer(stayers="~ x").fit(waves(rng, 500, STAYERS, True, effect=0.6))
    return interval_outcomes("effect on being a stayer", fit, {"stayers:x": 0.6})


def discrete_test(share, lossy, rng):
    fit = sj.MoverStayer().fit(waves(rng, 400, np.full(3, share), lossy), control=ONE_CLIMB)
    return {("stayers_test", "power" if share else "size"): rejects(sj.stayers_test(fit))}


def continuous(generalised, rng, n=600):
    first, shares = rng.integers(2, size=n), np.array([0.4, 0.25])
    factors = rng.random((n, 2)) > shares
    if not generalised:
        factors[:] = factors[np.arange(n), first, None]
    model = sj.ContinuousMoverStayer(list(RATES), generalised=generalised)
    fit = model.fit(visits(rng, first, factors))
    return interval_outcomes("shares and rates", fit, logits(shares) | LOG_RATES)


FRAILTIES = {
    "gamma": lambda rng, n: rng.gamma(1 / VARIANCE, VARIANCE, n),
    "inverse_gaussian": lambda rng, n: rng.wald(1, 1 / VARIANCE, n),
    "compound_poisson": lambda rng, n: rng.gamma(rng.poisson(2 / VARIANCE, n), VARIANCE / 2),
}


def frailty(family, rng, n=150):
    factors = np.tile(FRAILTIES[family](rng, n)[:, None], 2)
    panel = visits(rng, rng.integers(2, size=n), factors)
    fit = sj.RateFrailty(list(RATES), family=family).fit(panel)
    return {
        **interval_outcomes("variance and rates", fit, LOG_RATES | {"variance": VARIANCE}),
        ("stayers_test", "power"): rejects(sj.stayers_test(fit)),
    }


def continuous_test(kind, rng, n=150):
    fit = kind(list(RATES)).fit(
        visits(rng, rng.integers(2, size=n), np.ones((n, 2))), control=ONE_CLIMB
    )
    return {("stayers_test", "size"): rejects(sj.stayers_test(fit))}


def bursts(rng, n):
    number = rng.poisson(1.0, n)
    return number + rng.negative_binomial(np.maximum(number, 1), 0.6) * (number > 0)


COUNTS = {
    "poisson": ({"mean": 1.5}, lambda rng, n: rng.poisson(1.5, n)),
    "negative_binomial": (
        {"mean": 1.5, "shape": 1.0},
        lambda rng, n: rng.negative_binomial(1.0, 0.4, n),
    ),
    "polya_aeppli": ({"lambda": 1.0, "rho": 0.4}, bursts),
    "poisson_inverse_gaussian": (
        {"mean": 1.5, "d": 1.5},
        lambda rng, n: rng.poisson(rng.wald(1.5, 1.5, n)),
    ),
    "neyman_a": (
        {"theta": 1.0, "phi": 1.5},
        lambda rng, n: rng.poisson(1.5 * rng.poisson(1.0, n)),
    ),
    "poisson_mixture": (
        {"rate[1]": 0.5, "rate[2]": 4.0, "weight[1]": 0.7},
        lambda rng, n: rng.poisson(np.where(rng.random(n) < 0.7, 0.5, 4.0)),
    ),
    "compound_poisson_gamma": (
        {"theta": 1.0, "nu": 2.0, "b": 2.0},
        lambda rng, n: rng.poisson(rng.gamma(2.0 * rng.poisson(1.0, n), 2.0)),
    ),
}


def counts(family, n, rng):
    truth, draw = COUNTS[family]
    fit = sj.MoveCounts(family).fit(draw(rng, n))
    test = {("count_fit_test", "size"): rejects(sj.count_fit_test(fit))}
    return interval_outcomes("parameters", fit, truth) | test


def counts_with_stayers(rng, n=300):
    times = rng.uniform(0.5, 3, n)
    moves = rng.poisson(1.5 * times) * (rng.random(n) > 0.3)
    frame = {"moves": np.minimum(moves, 6), "exposure": times, "or_more": moves >= 6}
    fit, wrong = (sj.MoveCounts("poisson", stayers=s).fit(frame) for s in (True, False))
    return {
        **interval_outcomes("parameters", fit, {"stayers": 0.3, "mover_mean": 1.5}),
        ("count_fit_test", "size"): rejects(sj.count_fit_test(fit)),
        ("count_fit_test of a plain Poisson", "power"): rejects(sj.count_fit_test(wrong)),
    }


STUDIES = [
    Study("MoverStayer, 150 subjects, balanced", partial(discrete, 150, False), 600),
    Study("MoverStayer, 600 subjects, drop-out and gaps", partial(discrete, 600, True), 600),
    Study("MoverStayer with a covariate, 500 subjects", covariate, 600),
    Study("No stayers, 400 subjects, balanced", partial(discrete_test, 0.0, False), 600),
    Study("No stayers, 400 subjects, drop-out and gaps", partial(discrete_test, 0.0, True), 400),
    Study("A tenth are stayers, 400 subjects", partial(discrete_test, 0.1, False), 400),
    Study("ContinuousMoverStayer, 600 subjects", partial(continuous, False), 400),
    Study("Generalised mover-stayer, 600 subjects", partial(continuous, True), 400),
    *(Study(f"RateFrailty {f}, 150 subjects", partial(frailty, f), 250) for f in FRAILTIES),
    Study("No stayers, continuous time", partial(continuous_test, sj.ContinuousMoverStayer), 400),
    Study("No frailty, 150 subjects", partial(continuous_test, sj.RateFrailty), 250),
    Study("MoveCounts polya_aeppli, 80 subjects", partial(counts, "polya_aeppli", 80), 600),
    *(Study(f"MoveCounts {f}, 500 subjects", partial(counts, f, 500), 400) for f in COUNTS),
    Study("Poisson with stayers, exposures and an open class", counts_with_stayers, 400),
]
