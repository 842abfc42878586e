"""States seen without error, against the values of R's msm."""

import warnings

import numpy as np
import pytest
from support import reference, shared

import sojourn as sj

CASES = [
    "cav_snapshots",
    "cav_exact_death",
    "cav_sex",
    "cav_transition_covariates",
    "cav_fixed",
    "psor_constraints",
    "psor_equal_rates",
    "psor_pearson",
]


@pytest.fixture(scope="module", params=CASES)
def case(request):
    case = reference("panel", request.param)
    spec = case["model"]
    panel = sj.read_panel(shared(case["data"]), **{k: spec[k] for k in ("id", "time", "state")})
    model = sj.MultiState(spec["transitions"], spec["formula"], exact_entry=spec.get("exact_entry"))
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        fit = model.fit(panel, equal=spec.get("equal"), fixed=spec.get("fixed"))
    return fit, case["values"], case["tolerance"]


def test_estimates(case):
    fit, values, tolerance = case
    assert fit.converged
    assert fit.loglik == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    assert fit.aic == pytest.approx(values["aic"], abs=2 * tolerance["loglik_abs"])
    counts = values["n_params"], values["n_subjects"], values["n_intervals"]
    assert (fit.n_params, fit.n_subjects, fit.n_obs) == counts
    running = values.get("at_minus_infinity", [])
    assert [(p.kind, list(p.params)) for p in fit.problems] == [("boundary", running)] * len(
        running
    )
    assert set(fit.params.index) == set(values["params"]) | set(running)
    assert set(fit.se.dropna().index) == set(values["se"])
    for key, error in values["se"].items():
        allowed = tolerance["params_in_se"] * error
        assert fit.params[key] == pytest.approx(values["params"][key], abs=allowed)
        assert fit.se[key] == pytest.approx(error, rel=tolerance["se_rel"])


def test_derived_quantities(case):
    fit, values, tolerance = case
    fit = fit.with_limits("wald")  # as msm's are

    def check(ours, theirs):
        limits = {"rtol": tolerance["derived_rel"], "atol": tolerance["derived_abs"]}
        np.testing.assert_allclose(np.array(ours, float), np.array(theirs, float), **limits)

    zero = {name: 0 for equation in fit.equations for name in equation.encoder.columns}
    for block in [values, *filter(None, [values.get("at")])]:
        at = block.get("covariates", zero)
        process, rates = fit.process(**at), fit.rates(**at)
        check(process.rate_matrix(), block["Q"])
        for time, matrix in block.get("P", {}).items():
            check(process.transition_matrix(float(time)), matrix)
        if block is values:
            cells = tuple(np.array([t.split("->") for t in rates["transition"]], int).T - 1)
            check(rates["lower"], np.array(block["Q_lower"])[cells])
            check(rates["upper"], np.array(block["Q_upper"])[cells])
            for column in ("estimate", "se", "lower", "upper"):
                check(fit.mean_sojourn(**at)[column], block["mean_sojourn"][column])
    for key, expected in values.get("hazard_ratios", {}).items():
        check(fit.hazard_ratios().loc[key, ["estimate", "lower", "upper"]], expected)
    if "covariance" in values:
        check(fit.cov, values["covariance"])
    if "total_stay" in values:
        process, horizon = fit.process(), values["total_stay"]["horizon"]
        check(process.jump_probabilities(), values["jump_probs"])
        check(process.time_in_state(horizon, start=1), values["total_stay"]["value"])
        discounted = values["total_stay_discounted"]
        check(
            process.time_in_state(horizon, start=1, discount=discounted["rate"]),
            discounted["value"],
        )
        check(process.time_in_state(start=1), [*values["total_stay_forever"]["value"], np.inf])
        check(process.expected_visits(horizon, start=1), values["expected_visits"]["value"])
        check(process.passage_probabilities(horizon), values["passage_prob"]["value"])
        for passage in values["mean_first_passage"]:
            check(process.mean_first_passage(passage["to"]), passage["value"])
        check(fit.source.data.transition_counts()[:3], values["transition_counts"])


def test_cav_with_three_covariates_in_years_and_days():
    frame = sj.read_panel(shared("data/cav.csv"), id="PTNUM", time="years").table.frame
    model = sj.MultiState(
        sj.progressive([1, 2, 3], recovery=True, death=4), "~ dage + sex + age", exact_entry=4
    )
    with pytest.warns(sj.SojournWarning, match="2->4:sex.*too few events"):
        years, days = (
            model.fit(sj.Panel(frame.assign(time=frame["years"] * unit), id="PTNUM"))
            for unit in (1, 365.25)
        )
    assert -2 * years.loglik == pytest.approx(3889.19, abs=0.005)
    assert [(p.kind, p.params) for p in years.problems] == [("boundary", ("2->4:sex",))]
    ratios = [fit.hazard_ratios()["estimate"] for fit in (years, days)]
    np.testing.assert_allclose(*ratios, rtol=1e-6)
