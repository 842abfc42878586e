"""Coverage and size for the models of bouts. Records are drawn here, not by our simulator."""

from functools import partial

import numpy as np
import pandas as pd

import sojourn as sj
from validation.harness import Study, interval_outcomes, rejects

LAWS = {
    "weibull": lambda rng, size, eta: (rng.exponential(size=size) * np.exp(-eta)) ** (1 / 1.5),
    "lognormal": lambda rng, size, eta: rng.lognormal(eta, 0.8, size),
    "loglogistic": lambda rng, size, eta: np.exp(rng.logistic(eta, 0.5, size)),
    "gamma": lambda rng, size, eta: rng.gamma(2.0, np.exp(eta), size),
}
EXTRAS = {
    "weibull": ("shape", 1.5),
    "lognormal": ("sdlog", 0.8),
    "loglogistic": ("spread", 0.5),
    "gamma": ("shape", 2.0),
}


def records(rng, n_records, n_bouts, family="weibull", effect=0.0, spread=0.0, step=0.0, one_in=2):
    """Bouts of a alternate with b, or about one time in seven with c. Records stop at random.

    `x` changes from bout to bout and has `effect` on a->b. `group` is constant and has none.
    `spread` is the standard deviation of a record's own predictor, and `step` the frame length.
    """
    size, draw = (n_records, n_bouts // 2), LAWS[family]
    x, own = rng.normal(size=size), rng.normal(0, spread, (n_records, 1))
    rare = -1.8 if family == "weibull" else 1.2
    usual, other = draw(rng, size, effect * x + own), draw(rng, size, rare + own)
    lengths = np.stack([np.minimum(usual, other), draw(rng, size, 0 * own)], axis=2)
    states = np.stack([np.full(size, "a"), np.where(usual < other, "b", "c")], axis=2)
    stop = lengths.reshape(n_records, -1).cumsum(axis=1)
    start = np.pad(stop[:, :-1], ((0, 0), (1, 0)))
    stop = np.minimum(stop, rng.uniform(0.4, 1.2, (n_records, 1)) * np.median(stop[:, -1]))
    if step:
        start, stop = (step * np.ceil(times / step) for times in (start, stop))
    ids = np.repeat(np.arange(n_records), stop.shape[1])
    columns = {"state": states, "start": start, "stop": stop, "x": np.repeat(x, 2)}
    frame = pd.DataFrame(
        {"id": ids, "group": 1 * (ids % one_in == 1)} | {k: v.ravel() for k, v in columns.items()}
    )
    return sj.Bouts(frame[frame["stop"] > frame["start"]])


def leaving_a(bouts):
    return bouts.take(bouts.codes == bouts.states.index("a"))


def regression(family, n_records, step, rng):
    bouts = leaving_a(records(rng, n_records, 30, family, effect=0.5, step=step))
    fit = sj.SemiMarkov(family, {"a->b": "~ x"}).fit(bouts)
    name, extra = EXTRAS[family]
    outcomes = interval_outcomes(f"{family}: effect", fit, {"a->b:x": 0.5})
    outcomes |= interval_outcomes(f"{family}: {name}", fit, {f"a->b:{name}": extra})
    if family == "weibull":
        if "a->c" in fit.transitions:
            outcomes |= interval_outcomes(
                "rare exit", fit, {"a->c:Intercept": -1.8, "a->c:shape": 1.5}
            )
        cox = sj.Cox("~ x", transitions="a->b").fit(bouts)
        outcomes |= interval_outcomes("Cox: effect", cox, {"a->b:x": 0.5})
        outcomes["proportional hazards", "size"] = rejects(sj.proportional_hazards_test(cox))
    return outcomes


def unlike_individuals(n_records, rng, one_in=2):
    bouts = leaving_a(records(rng, n_records, 100, spread=0.3, one_in=one_in))
    fit, cox = (
        sj.SemiMarkov("weibull", {"a->b": "~ group"}).fit(bouts),
        sj.Cox({"a->b": "~ group"}).fit(bouts),
    )
    return {
        ("Weibull: group", "size"): fit.table().loc["a->b:group", "pvalue"] <= 0.05,
        ("Cox: group", "size"): cox.table().loc["a->b:group", "pvalue"] <= 0.05,
        ("proportional hazards", "size"): rejects(sj.proportional_hazards_test(cox)),
        ("log-rank", "size"): rejects(
            sj.log_rank_test(bouts, "a", by="group", replicates=199, seed=rng)
        ),
    }


def slow_covariate(spread, rng):
    """`warmth` has no effect. It changes within each record, but more between them."""
    frame = records(rng, 20, 60, spread=spread).to_frame()
    frame["warmth"] = rng.normal(size=20)[frame["id"]] + rng.normal(0, 0.5, len(frame))
    fit = sj.SemiMarkov("weibull", {"a->b": "~ warmth"}).fit(sj.Bouts(frame))
    return {("Weibull: warmth", "size"): fit.table().loc["a->b:warmth", "pvalue"] <= 0.05}


def covers(table, truth):
    return ((table["lower"] <= truth) & (truth <= table["upper"])).mean()


def curves(rng):
    """With equal shapes and no effects, a bout of a is Weibull and its destination independent."""
    bouts, total = records(rng, 20, 20), 1 + np.exp(-1.8)
    survival = sj.kaplan_meier(bouts, "a").query("age <= 1").iloc[-1:]
    incidence = sj.cumulative_incidence(bouts, "a", [1.0]).query("to == 'b'")
    kinds = [
        sj.SemiMarkov("weibull", kind=k).fit(leaving_a(bouts))
        for k in ("proportional", "cause_specific")
    ]
    return {
        ("Kaplan-Meier", "coverage"): covers(survival, np.exp(-total)),
        ("cumulative incidence", "coverage"): covers(incidence, -np.expm1(-total) / total),
        ("proportional kind", "size"): rejects(sj.lr_test(*kinds)),
    }


def occupancy(rng):
    """Two states left at rate 1, so that a holds at time t with chance (1 + exp(-2t)) / 2."""
    stop = rng.exponential(size=(60, 16)).cumsum(axis=1)
    start = np.pad(stop[:, :-1], ((0, 0), (1, 0)))
    stop = np.minimum(stop, rng.uniform(0.2, 3, (60, 1)))
    ids, order = np.nonzero(stop > start)
    frame = {"id": ids, "state": order % 2, "start": start[ids, order], "stop": stop[ids, order]}
    bouts, truth = sj.Bouts(frame), (1 + np.exp(-1.4)) / 2
    predicted = sj.SemiMarkov("weibull").fit(bouts).predict("occupancy", times=[0.7], start=0)
    return {
        ("Aalen-Johansen", "coverage"): covers(sj.aalen_johansen(bouts, [0.7])[:1], truth),
        ("semi-Markov occupancy", "coverage"): covers(predicted[:1], truth),
    }


def coarse_occupancy(rng):
    """A chain seen in frames half as long as a mean bout of a, which loses a fifth of those."""
    stop = rng.exponential(np.tile([20.0, 2.0], 60), (10, 120)).cumsum(axis=1)
    stop = np.ceil(np.minimum(stop, 600))
    start = np.pad(stop[:, :-1], ((0, 0), (1, 0)))
    ids, order = np.nonzero(stop > start)
    frame = {"id": ids, "state": order % 2, "start": start[ids, order], "stop": stop[ids, order]}
    predicted = sj.SemiMarkov().fit(sj.Bouts(frame)).predict("occupancy", times=[3], start=0)
    truth = -np.expm1(-0.55 * 3) / 11
    return {("semi-Markov occupancy", "coverage"): covers(predicted[1:], truth)}


def criterion(rng):
    fit = sj.ExponentialMixture().fit(rng.exponential(np.where(rng.random(300) < 0.7, 1.0, 20.0)))
    truth = np.log(0.7 / (0.3 * 0.05)) / 0.95
    outcomes = interval_outcomes("rates", fit, {"rate[1]": 1.0, "rate[2]": 0.05})
    return outcomes | {("criterion", "coverage"): covers(fit.criterion(), truth)}


def components(rng):
    fit = sj.ExponentialMixture().fit(rng.exponential(size=100))
    return {("1 against 2", "size"): rejects(sj.mixture_test(fit, replicates=19, seed=rng))}


STUDIES = [
    Study("Weibull, 6 records of about 24 bouts", partial(regression, "weibull", 6, 0.0), 1000),
    Study("Weibull, 60 records in frames of 0.05", partial(regression, "weibull", 60, 0.05), 600),
    *(
        Study(f"{family}, 15 records of about 24 bouts", partial(regression, family, 15, 0.0), 600)
        for family in ("lognormal", "loglogistic", "gamma")
    ),
    Study("4 + 4 unlike individuals", partial(unlike_individuals, 8), 1000),
    Study("15 + 15 unlike individuals", partial(unlike_individuals, 30), 600),
    Study("5 + 20 unlike individuals", partial(unlike_individuals, 25, one_in=5), 1000),
    Study(
        "A covariate that varies mostly between 20 alike records",
        partial(slow_covariate, 0.0),
        1000,
    ),
    Study("The same, in records that differ a little", partial(slow_covariate, 0.15), 1000),
    Study("The same, in records that differ much", partial(slow_covariate, 0.5), 1000),
    Study("Curves, 20 records of about 16 bouts", curves, 600),
    Study("Occupancy, 60 short records", occupancy, 600),
    Study("Occupancy, 10 records in coarse frames", coarse_occupancy, 600),
    Study("Mixture of 300 gaps", criterion, 1000),
    Study("100 exponential gaps", components, 250),
]
