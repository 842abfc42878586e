"""Ten times the rows should take at most twelve times as long, for every model, test and reader."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import sojourn as sj
from benchmarks.harness import Result, timed
from tests.examples import EXAMPLES, bouts, waves

ROWS = 30_000


def visit_file(rows, text):
    """Simulated visits; with `text`, ids are words and times are dates."""
    rng, row = np.random.default_rng(0), np.arange(rows)
    days = 365 * (row % 8) + rng.integers(365, size=rows)
    ids = pd.Series(row // 8 + 1)
    return pd.DataFrame(
        {
            "id": "P" + ids.astype(str) if text else ids,
            "time": np.datetime64("2010-01-01") + days if text else (days / 365.25).round(4),
            "state": rng.choice(["well", "ill", "dead"], rows),
            "age": rng.normal(60, 9, rows).round(1),
            "sex": rng.choice(["F", "M"], rows),
            "score": rng.normal(size=rows).round(4),
        }
    )


def enlarged(frame, rows):
    """Copies of the subjects, each with its own value of x so that none can be pooled."""
    copies = round(rows / len(frame))
    large = frame.iloc[np.tile(np.arange(len(frame)), copies)].reset_index(drop=True)
    large["id"] += 1000 * np.repeat(np.arange(copies), len(frame))
    noise = np.random.default_rng(0).normal(0, 0.1, 1000 * copies)
    return large.assign(x=large["x"] + noise[large["id"]], group=large["id"] % 2)


def growth(name, call, small, large, rows=ROWS):
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        few, many = (timed(partial(call, data), 5, 2.0)[0] for data in (small, large))
    return Result(f"{name}, {10 * rows:,} rows", "ten times a tenth", many, 10 * few, 10 / 12)


def both_sizes(frame):
    return [enlarged(frame, rows) for rows in (ROWS, 10 * ROWS)]


def models():
    for name, example in EXAMPLES.items():
        yield growth(f"Fit: {name.replace('_', ' ')}", example.fit, *both_sizes(example.frame()))


def tests_of_panels():
    def fitted(panel):
        return sj.MultiState("a<->b", "~ x").fit(panel)

    calls = {
        "check_chain": partial(sj.check_chain, by="group"),
        "association_test": partial(sj.association_test, by="group"),
        "check_fit": lambda panel: sj.check_fit(fitted(panel), replicates=19),
        "term_tests": lambda panel: sj.term_tests(fitted(panel)),
        "diagonal_table": sj.diagonal_table,
    }
    panels = list(map(sj.Panel, both_sizes(waves())))
    for name, call in calls.items():
        yield growth(f"`{name}`", call, *panels)


def tests_of_bouts():
    calls = {
        "change_point": partial(sj.change_point, state="a", replicates=199),
        "exponentiality_test": partial(sj.exponentiality_test, state="a", replicates=199),
        "sequence_test": partial(sj.sequence_test, replicates=199),
        "compare_rates": partial(sj.compare_rates, by="group", replicates=199),
        "log_rank_test": partial(sj.log_rank_test, state="a", by="group", replicates=199),
        "kaplan_meier": sj.kaplan_meier,
        "aalen_johansen": sj.aalen_johansen,
    }
    records = list(map(sj.Bouts, both_sizes(bouts())))
    for name, call in calls.items():
        yield growth(f"`{name}`", call, *records)


def readers(rows=100_000):
    shapes = {
        "`read_panel`": (sj.read_panel, partial(visit_file, text=False)),
        "`read_panel`, shuffled text ids and dates": (
            sj.read_panel,
            lambda n: visit_file(n, text=True).sample(frac=1, random_state=0),
        ),
        "`read_bouts`": (sj.read_bouts, partial(enlarged, bouts())),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, (read, make) in shapes.items():
            paths = [Path(folder, f"{n}.csv") for n in (rows, 10 * rows)]
            for path in paths:
                make(int(path.stem)).to_csv(path, index=False)
            yield growth(name, read, *paths, rows)


CASES = [models, tests_of_panels, tests_of_bouts, readers]
