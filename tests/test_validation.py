"""A quick subset of the validation study: one design of each suite, with fewer replicates."""

import zlib

import numpy as np
import pytest

import sojourn as sj
from validation import penalised
from validation.__main__ import studies, suites
from validation.harness import Study, run
from validation.random_problems import outcome

QUICK = {
    "answers": "Predictions, 120 subjects",
    "bout_checks": "Bouts: rates, 1 x 60",
    "bout_models": "lognormal, 15 records of about 24 bouts",
    "chains": "3 states, 400 subjects x 5 waves, drop-out",
    "hidden": "Misclassification, 150 subjects, drop-out, a rare move",
    "mobility": "MoverStayer, 600 subjects, drop-out and gaps",
    "risk": "marginal: 80 subjects, 4 waves, drop-out",
    "sensitivity": "Visits come sooner once illness is seen, 150 subjects",
    "visits": "MultiState, 500 subjects, drop-out",
    "whole_studies": "Gaps in a covariate: 800 people",
}


@pytest.mark.parametrize("suite", [name for name in suites() if name != "assumptions"])
def test_error_rates(suite):
    """One study of each suite: the one named above, or else the first."""
    table = run(next(s for s in studies(suite) if s.design == QUICK.get(suite, s.design)), 100)
    assert table["measure"].isin(["coverage", "size"]).any()
    assert table[~table["met"]].to_dict("records") == []


def test_a_wrong_rate_would_be_caught():
    table = run(Study("", lambda rng: {("a test", "size"): rng.random() < 0.2}), 100)
    assert not table["met"].any()


def test_defaults_reach_the_best_optimum_of_random_problems():
    assert np.max([outcome(seed)["short"] for seed in range(5)]) < 0.01


def test_an_sd_whose_steps_overshoot_still_settles():
    """In this replicate the working model's sd swings from 0.17 to 0.40 about a fixed point."""
    seed = np.random.SeedSequence(zlib.crc32(b"... with one effect pooled")).spawn(306)[-1]
    replicate = penalised.sparse({"*": "weak", "*:dose": sj.Pooled()})
    assert replicate(np.random.default_rng(seed))["converged", "share"]
