"""Ordinary but awkward data reach the best optimum by default, with the right diagnosis."""

import json
import re
import warnings

import numpy as np
import pytest
from support import shared

import sojourn as sj

NAMES = [
    "time_days",
    "time_seconds",
    "unscaled",
    "rare",
    "never_seen",
    "separation",
    "collinear",
    "long_gaps",
    "equal_rates",
    "cyclic",
    "many_states",
    "two_visits",
    "infinite_rate",
    "tiny_gaps",
]


def key_of(transition, term="Intercept"):
    return transition.replace("-", "->") + ":" + re.sub("^site(.)", r"site[\1]", term)


@pytest.mark.parametrize("name", NAMES)
def test_hard_case(name):
    document = json.loads(shared("inputs/hard/cases.json").read_text())
    case = next(case for case in document["cases"] if case["name"] == name)
    tolerance, values, expect = document["conventions"]["tolerance"], case["values"], case["expect"]
    panel = sj.read_panel(shared(f"inputs/hard/{case['data']}"))
    model = sj.MultiState(case["transitions"], case["formula"], exact_entry=case["exact_entry"])
    with warnings.catch_warnings(record=True, action="always") as raised:
        fit = model.fit(panel)

    assert fit.converged
    assert fit.loglik == pytest.approx(case["best_loglik"], abs=1e-6)
    assert [str(w.message) for w in raised] == [p.message for p in fit.problems]
    assert {p.kind for p in fit.problems} == {expect["status"]} - {"interior"}
    free = [
        (key_of(t), np.log(values["rates"][t]), se) for t, se in values["se_log_rate"].items() if se
    ]
    for term, errors in values.get("se_log_hr", {}).items():
        free += [(key_of(t, term), values["log_hr"][term][t], se) for t, se in errors.items() if se]
    for key, estimate, error in free:
        assert fit.params[key] == pytest.approx(estimate, abs=1e-3 * error)
        assert fit.se[key] == pytest.approx(error, rel=1e-3)

    named = {
        key for problem in fit.problems if problem.kind == "boundary" for key in problem.params
    }
    assert len(named) == len(expect.get("boundary", []))
    for entry in expect.get("boundary", []):
        key = key_of("{}-{}".format(*entry["transition"]), entry.get("term", "Intercept"))
        assert key in named
        assert np.isnan(fit.se[key])
        limits = [entry.get("profile95_lower", 0.0), entry.get("profile95_upper", np.inf)]
        np.testing.assert_allclose(np.exp(fit.confint().loc[key]), limits, rtol=1e-3)
    for column in expect.get("dependent_columns", []):
        assert column in fit.problems[0].message
    for point in case.get("loglik_at", []):
        params = {key_of(t): np.log(rate) for t, rate in point["rates"].items()}
        assert model.loglik(panel, params) == pytest.approx(
            point["loglik"], abs=tolerance["loglik_at"]
        )
