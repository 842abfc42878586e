"""The decision procedure and its parts. R has no peer, so each is held to a time limit."""

from functools import partial

import numpy as np

import sojourn as sj
from benchmarks.harness import Result, peak_megabytes, timed
from validation.bout_records import record_frame


def unruly(now):
    """Lengths that drift and depend on their neighbours, so that no test can stop early."""
    return (1 + now["share"]) * 1.5 ** (now["next"] - now["before"]) * now["last"] ** 0.2 / 2


def frame(individuals, each, **design):
    return record_frame(np.random.default_rng(0), individuals, each, **design)


def check(rows):
    return sj.check_bouts(sj.Bouts(rows))


def procedure():
    designs = {
        "a Markov chain": frame(50, 200),
        "one long record": frame(1, 10_000),
        "every stage rejects, rounded times": frame(
            50, 270, law="falling", stretch=unruly, step=0.1
        ),
    }
    return [
        Result(
            f"check_bouts, 10,000 bouts: {name}",
            "the limit",
            timed(partial(check, rows[:10_000]), 3)[0],
            3.0,
            1,
        )
        for name, rows in designs.items()
    ]


def large_procedure():
    rows = frame(500, 200, law="falling")
    work = "check_bouts, 100,000 Weibull bouts"
    return [
        Result(work, "the limit", timed(lambda: check(rows), 1)[0], 30.0, 1),
        Result(f"{work}: peak memory", "the limit", peak_megabytes(check, rows), 500, 1, "MB"),
    ]


CASES = [procedure, large_procedure]
