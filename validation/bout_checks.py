"""Size and power of the bout tests and the decision procedure, and coverage of the rates."""

from contextlib import suppress
from functools import partial

import numpy as np

import sojourn as sj
from validation.bout_records import CHANCES, MEANS, RARE, STATES, record_frame, records
from validation.harness import Study, rejects

DRAWS = 99  # a Monte Carlo test has its exact level with any number of draws
SEQUENCE = ("second_order", "autocorrelation", "cross_correlation", "preceding", "following")


def slower_halfway(now):
    return np.where((now["state"] == 0) & (now["share"] > 0.5), 3.0, 1.0)


def false_alarm(rng, *sizes, **design):
    check = sj.check_bouts(records(rng, *sizes, **design), seed=rng)
    return {("check_bouts flags a Markov chain (at most 7%)", "share"): check.flagged}


def naming(rng, model, named_law=None, **design):
    verdict = (
        sj.check_bouts(records(rng, **design), seed=rng).verdicts.set_index("state").loc["rest"]
    )
    right = verdict["model"] == model and named_law in (None, verdict["law"])
    return {("check_bouts names the departure (at least 80%)", "power"): right}


def changes(rng, measure, *sizes, **design):
    test = partial(
        sj.change_point, records(rng, *sizes, **design), "rest", replicates=DRAWS, seed=rng
    )
    tests = {
        "lengths": test(),
        "ranks": test(method="rank"),
        "destinations": test(of="destinations"),
    }
    return {(f"change_point, {name}", measure): rejects(test) for name, test in tests.items()}


def exponentiality(rng, measure, *sizes, **design):
    bouts = records(rng, *sizes, **design)
    table = sj.exponentiality_test(bouts, "rest", replicates=2 * DRAWS + 1, seed=rng).table
    return {
        (f"exponentiality_test, {row.test}", measure): rejects(row)
        for row in table.itertuples()
        # On a coarse grid the shortest bout is nearly always one step, so that test cannot reject.
        if row.test != "minimum" or not design.get("step")
    }


def sequence(rng, measure, *sizes, **design):
    test = partial(
        sj.sequence_test, records(rng, *sizes, **design), "rest", replicates=DRAWS, seed=rng
    )
    return {(f"sequence_test, {name}", measure): rejects(test(against=name)) for name in SEQUENCE}


def linked_lengths(now):
    by_neighbours = 1.6 ** (1.0 * (now["before"] == 1) + (now["next"] == 1))
    return np.where(now["state"] == 0, by_neighbours, 1) * now["last"] ** 0.4


def comparisons(rng, measure, *sizes, **design):
    bouts = records(rng, *sizes, **design)
    test = partial(sj.compare_rates, bouts, "treated", replicates=DRAWS, seed=rng)
    tests = {
        "compare_rates, termination": test("rest"),
        "compare_rates, probability": test("rest->feed", probabilities=True),
        "compare_rates, whole chain": test(),
    }
    with suppress(sj.DataError):  # an individual that never ends a rest has no log rate
        tests["rate_ancova"] = sj.rate_ancova(bouts, "rest", "~ treated")
    outcomes = {(name, measure): rejects(test) for name, test in tests.items()}
    textbook = tests["compare_rates, whole chain"].details["pooled pvalue"] <= 0.05
    return outcomes | {("textbook chi-square rejects, whole chain", "share"): textbook}


def uneven_comparisons(rng):
    frame = record_frame(rng, 15, 150, unlike=0.3, chances=RARE)
    frame["arm"] = np.digitize(frame["id"], [3, 7])
    bouts = sj.Bouts(frame[(frame["arm"] == 0) | (frame["start"] < 250)])
    test = partial(sj.compare_rates, replicates=DRAWS, seed=rng)
    tests = {
        "three arms, termination": test(bouts, "arm", "rest"),
        "three arms, whole chain": test(bouts, "arm"),
        "two periods of each individual": test(bouts.split(25), "period", "rest"),
        "two periods of one individual": test(bouts.take(bouts.record == 0).split(400), "period"),
    }
    outcomes = {(f"compare_rates, {name}", "size"): rejects(test) for name, test in tests.items()}
    periods = sj.log_rank_test(bouts.split(100), "rest", by="period", replicates=DRAWS, seed=rng)
    return outcomes | {("log_rank_test, two periods of each individual", "size"): rejects(periods)}


def coverage(rng, *sizes, unlike=0.0, chances=CHANCES):
    rates = sj.bout_rates(records(rng, *sizes, unlike=unlike, chances=chances))
    truth = POPULATIONS[unlike] if unlike else chances / MEANS[:, None]
    code = {name: i for i, name in enumerate(STATES)}
    outcomes = {}
    for name, true in (
        ("transitions", truth),
        ("probabilities", truth / truth.sum(1, keepdims=True)),
    ):
        table = getattr(rates, name)
        values = [true[tuple(map(code.get, move.split("->")))] for move in table["transition"]]
        covered = (table["lower"] <= values) & (table["upper"] >= values)
        outcomes[f"bout_rates, {name}", "coverage"] = covered.mean()
    return outcomes


def population_rates(unlike):
    """Expected events over expected time, among individuals that are each in equilibrium."""
    rates = CHANCES / MEANS[:, None] * np.random.default_rng(0).lognormal(0, unlike, (50_000, 3, 3))
    balance = rates - rates.sum(axis=2, keepdims=True) * np.eye(3) + 1
    time = np.linalg.inv(balance).sum(axis=1)[:, :, None]
    return (time * rates).mean(axis=0) / time.mean(axis=0)


POPULATIONS = {0.3: population_rates(0.3)}


def study(design, replicates, replicate, *arguments, **options):
    return Study(f"Bouts: {design}", lambda rng: replicate(rng, *arguments, **options), replicates)


HARD = {"unlike": 0.4, "step": 1.0, "drop_out": True}
UNLIKE = {"unlike": 0.3, "step": 0.5}
STUDIES = [
    study("Markov, 20 x 100 bouts", 300, false_alarm),
    study("Markov, 20 x 100, rounded, unlike, drop-out", 300, false_alarm, **HARD),
    study("Markov, 100 x 12, unlike", 300, false_alarm, 100, 12, unlike=0.4),
    study("Markov, 1 x 200, rounded, a rare act", 300, false_alarm, 1, 200, step=1, chances=RARE),
    study("20 x 100, two acts lumped, means 1:9", 40, naming, "lumped", law="lumped"),
    study("20 x 100, Weibull shape 0.6", 40, naming, "semi-Markov", "weibull", law="falling"),
    study("20 x 100, Weibull shape 1.5", 40, naming, "semi-Markov", "weibull", law="rising"),
    study("20 x 100, minimum 0.2 of the mean", 40, naming, "semi-Markov", "minimum", law="minimum"),
    study("20 x 100, rate falls threefold", 40, naming, "time-varying", stretch=slower_halfway),
    study(
        "20 x 100, Weibull 0.6, rounded, unlike",
        40,
        naming,
        "semi-Markov",
        "weibull",
        law="falling",
        **UNLIKE,
    ),
    study("20 x 100, lumped, rounded, unlike", 40, naming, "lumped", law="lumped", **UNLIKE),
    study(
        "20 x 100, minimum, rounded, unlike",
        40,
        naming,
        "semi-Markov",
        "minimum",
        law="minimum",
        **UNLIKE,
    ),
    study(
        "20 x 100, rate falls, rounded, unlike",
        40,
        naming,
        "time-varying",
        stretch=slower_halfway,
        **UNLIKE,
    ),
    study("1 x 60, no change, rounded", 500, changes, "size", 1, 60, step=1.0),
    study(
        "30 x 25, no change, Weibull, unlike", 500, changes, "size", 30, 25, law="falling", **HARD
    ),
    study(
        "5 x 100, lengths and odds triple",
        100,
        changes,
        *("power", 5, 100),
        stretch=slower_halfway,
        steer=lambda now: np.where(now["share"] > 0.5, 3.0, 1.0),
    ),
    study("40 x 10, exponential, unlike", 500, exponentiality, "size", 40, 10, unlike=0.4),
    study("5 x 50, exponential, rounded, unlike", 500, exponentiality, "size", 5, 50, **HARD),
    study("5 x 50, Weibull shape 1.5", 100, exponentiality, "power", 5, 50, law="rising"),
    study(
        "40 x 15, first order, Weibull, unlike",
        500,
        sequence,
        "size",
        40,
        15,
        law="falling",
        **HARD,
    ),
    study(
        "10 x 100, bouts depend on neighbours",
        100,
        sequence,
        *("power", 10, 100),
        stretch=linked_lengths,
        steer=lambda now: np.where(now["before"] == 2, 2.5, 1.0),
    ),
    study(
        "8 + 8 x 60, Weibull, unlike", 500, comparisons, "size", 16, 60, law="falling", unlike=0.3
    ),
    study(
        "8 + 8 x 60, rate halved and odds doubled",
        100,
        comparisons,
        *("power", 16, 60),
        unlike=0.3,
        stretch=lambda now: 2.0 ** (now["treated"] * (now["state"] == 0)),
        steer=lambda now: 2.0 ** now["treated"],
    ),
    study("3 long + 12 short records, unlike, a rare act", 300, uneven_comparisons),
    study("rates, 1 x 60", 200, coverage, 1, 60),
    study("rates, 20 x 40, a rare act", 200, coverage, 20, 40, chances=RARE),
    study("rates, 8 x 150, unlike", 200, coverage, 8, 150, unlike=0.3),
]
