"""Running a study many times, and judging its rates against their targets."""

import warnings
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import sojourn as sj

TARGETS = {"coverage": (0.93, 0.97), "size": (0.03, 0.07)}


class Study(NamedTuple):
    """`replicate(rng)` simulates once, and returns outcomes keyed by `(what, measure)`.

    Measures are "coverage", "size" and "power" (true or false, or a share of several), "bias"
    (error over standard error) and "share" (any other proportion). NaN means no answer.
    """

    design: str
    replicate: Callable
    replicates: int = 1000


def interval_outcomes(what, fit, truth):
    """Coverage and bias, averaged over the true values by key."""
    truth = pd.Series(truth, dtype=float)
    limits = fit.confint().loc[truth.index]
    errors = ((fit.params[truth.index] - truth) / fit.se[truth.index]).dropna()
    return {
        (what, "coverage"): ((limits["lower"] <= truth) & (truth <= limits["upper"])).mean(),
        (what, "bias"): errors.mean() if len(errors) else np.nan,
    }


def rejects(test):
    """Whether a test rejects at 5%; NaN if it gave no p-value."""
    return np.nan if np.isnan(test.pvalue) else float(test.pvalue <= 0.05)


def run(study, replicates=None):
    """A row for each outcome: its mean, Monte Carlo error, and whether it meets its target."""
    seeds = np.random.SeedSequence(zlib.crc32(study.design.encode()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sj.SojournWarning)
        outcomes = [
            study.replicate(np.random.default_rng(seed))
            for seed in seeds.spawn(replicates or study.replicates)
        ]
    rows = []
    for key in dict.fromkeys(key for outcome in outcomes for key in outcome):
        values = pd.Series([outcome.get(key) for outcome in outcomes], dtype=float).dropna()
        mean, error = values.mean(), values.sem()
        low, high = TARGETS.get(key[1], (-np.inf, np.inf))
        # The error at the nominal rate stands in where few replicates all agree.
        slack = 2 * (error if error > 0 else np.sqrt(0.05 * 0.95 / max(len(values), 1)))
        rows.append(
            (study.design, *key, mean, error, len(values), low - slack <= mean <= high + slack)
        )
    return pd.DataFrame(rows, columns=["design", "what", "measure", "value", "error", "n", "met"])
