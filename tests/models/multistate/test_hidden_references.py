"""The cases of msm 1.8.2 that need more than snapshots and exact deaths, from default starts."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import reference, shared

import sojourn as sj

CASES = [
    *("cav_censored", "cav_mixed_obstype", "cav_cuts", "psor_cuts", "psor_two_phase"),
    *("bos_exact_times", "cav_misclassification", "cav_misclassification_initial"),
    *("cav_misclassification_covariate", "fev_normal", "fev_normal_initial"),
    "aneur_misclassification",
]


def hidden_of(spec):
    initial = spec.get("initial_estimated") or dict(enumerate(spec.get("initial_probs", ()), 1))
    if "misclassification" in spec:
        return sj.Misclassified(
            spec["misclassification"],
            spec.get("misclassification_formula", "~ 1"),
            initial=initial,
            known=spec.get("true_state_known"),
            first_known=spec.get("first_state_known", False),
        )
    outcomes = {
        state: sj.Outcome(own["family"], own.get("mean", "~ 1"), value=own.get("value"))
        for state, own in spec.get("emissions", {}).items()
    }
    return sj.Hidden(outcomes, initial=initial) if outcomes else None


def our_key(block, key):
    name, _, term = key.partition(":")
    prefix = {"misclassification_": "error", "emission_": "fev", "initial_": "initial"}.get(block)
    return f"{prefix}[{name}]:{term.removeprefix('log_')}" if prefix else key


@cache
def fitted(case_id):
    case = reference("panel", case_id)
    spec = case["model"]
    panel = sj.Panel(
        pd.read_csv(shared(case["data"])), **{k: spec[k] for k in ("id", "time", "state")}
    )
    model = sj.MultiState(
        spec["transitions"],
        spec["formula"],
        observation_type=spec.get("obstype"),
        hidden=hidden_of(spec),
        known_start=True if "phases" in spec else None,  # as msm assumes
        **{
            k: spec[k]
            for k in ("exact_entry", "exact_times", "censored", "cuts", "phases")
            if k in spec
        },
    )
    equal = [[our_key("emission_", key) for key in group] for group in spec.get("equal", ())]
    return model.fit(panel, equal=equal), case["values"], case["tolerance"]


def assert_close(ours, theirs, tolerance):
    np.testing.assert_allclose(ours, theirs, tolerance["derived_rel"], tolerance["derived_abs"])


@pytest.mark.parametrize("case_id", CASES)
def test_estimates_and_errors(case_id):
    fit, values, tolerance = fitted(case_id)
    assert fit.converged
    assert fit.problems == []
    assert fit.loglik == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    assert fit.aic == pytest.approx(values["aic"], abs=2 * tolerance["loglik_abs"])
    assert (fit.n_params, fit.n_subjects) == (values["n_params"], values["n_subjects"])
    assert fit.n_obs == values["n_intervals"] + fit.n_subjects * (fit.model.hidden is not None)
    for block in ("", "misclassification_", "emission_", "initial_"):
        for key, value in values.get(block + "params", {}).items():
            ours, error = fit.params[our_key(block, key)], fit.se[our_key(block, key)]
            if key.endswith("log_sd"):
                ours, error = math.log(ours), error / ours
            theirs = values[block + "se"][key]
            assert ours == pytest.approx(value, abs=tolerance["params_in_se"] * theirs), key
            assert error == pytest.approx(theirs, rel=tolerance["se_rel"]), key


@pytest.mark.parametrize("case_id", CASES)
def test_derived_quantities(case_id):
    fit, values, tolerance = fitted(case_id)
    process = fit.process()
    constant = process.piece_at(0) if fit.model.cuts else getattr(process, "latent", process)
    assert_close(constant.rate_matrix(), values["Q"], tolerance)
    for time, matrix in values.get("P", {}).items():
        assert_close(process.transition_matrix(float(time)), matrix, tolerance)
    for span in values.get("P_between", ()):
        later = process.starting_at(span["from"])
        assert_close(later.transition_matrix(span["to"] - span["from"]), span["value"], tolerance)
    if "mean_sojourn" in values:
        wald, cells = fit.with_limits("wald"), (fit.space.source, fit.space.target)  # as msm's
        stays, rates = wald.mean_sojourn(), wald.rates()
        for column in ("estimate", "se", "lower", "upper"):
            assert_close(stays[column], values["mean_sojourn"][column], tolerance)
        for side in ("lower", "upper"):
            assert_close(rates[side], np.array(values["Q_" + side])[cells], tolerance)
    if "E" in values:
        errors = fit.misclassification(**({"dage": 0} if "covariate" in case_id else {}))
        matrix = errors.pivot(index="true", columns="observed", values="estimate").fillna(0)
        assert_close(matrix, values["E"], tolerance)


def test_functions_of_the_exactly_timed_process():
    fit, values, tolerance = fitted("bos_exact_times")
    process = fit.process()
    discounted = process.time_in_state(60, start=1, discount=0.035)
    for ours, theirs in [
        (process.jump_probabilities(), values["jump_probs"]),
        (process.time_in_state(60, start=1), values["total_stay"]["value"]),
        (discounted, values["total_stay_discounted"]["value"]),
        (process.time_in_state(start=1)[:4], values["total_stay_forever"]["value"]),
        (process.expected_visits(60, start=1), values["expected_visits"]["value"]),
        (process.passage_probabilities(60), values["passage_prob"]["value"]),
        (fit.source.data.transition_counts()[:4], values["transition_counts"]),
    ]:
        assert_close(ours, theirs, tolerance)
    for passage in values["mean_first_passage"]:
        theirs = [float(value) for value in passage["value"]]
        assert_close(process.mean_first_passage(passage["to"]), theirs, tolerance)


def test_phase_means():
    fit, values, tolerance = fitted("psor_two_phase")
    assert list(fit.process().latent.states) == values["latent_states"]
    ours, theirs = fit.phase_means().set_index(["of", "phase"])["estimate"], values["phase_means"]
    assert_close(
        ours["mean stay"], [theirs["short_stay_mean"], theirs["long_stay_mean"]], tolerance
    )
    assert_close(ours["share", "1b"], theirs["long_stay_prob"], tolerance)
    mean = ours["share"] @ ours["mean stay"]
    assert fit.mean_sojourn()["estimate"][0] == pytest.approx(mean)
    assert fit.process().time_in_state(start=1)["1"] == pytest.approx(mean)


@pytest.mark.parametrize("subjects", ["viterbi", "viterbi_exact_death"])
def test_decoding_treats_an_exact_death_as_exact_unlike_msm(subjects):
    fit, values, tolerance = fitted("cav_misclassification")
    paths, chances = fit.viterbi(), fit.posterior()
    for subject in values[subjects]:
        path = paths[paths["id"] == subject["id"]]
        assert path["observed"].tolist() == subject["observed"]
        assert path["state"].astype(int).tolist() == subject["path"]
        own = chances.loc[chances["id"] == subject["id"], "probability"]
        assert_close(own, np.ravel(subject["posterior"]), tolerance)


def test_absorption_may_come_before_a_cut_unlike_msm():
    assert -2 * fitted("psor_cuts")[0].loglik == pytest.approx(1241.865, abs=1e-3)  # msm: 1256.904


def test_time_in_state_carries_occupancy_across_a_cut_unlike_msm():
    fit = fitted("cav_cuts")[0]
    right = [5.692, 1.271, 0.699, 2.338]  # msm: 5.113, 1.231, 0.737, 2.919
    np.testing.assert_allclose(fit.process().time_in_state(10, start=1), right, atol=6e-4)
    predicted = fit.predict("time_in_state", times=[10], start=1)
    np.testing.assert_allclose(predicted["estimate"], right, atol=6e-4)


def test_limits_of_error_rates_follow_the_delta_method_unlike_msm():
    fit = fitted("cav_misclassification")[0]
    keys = ["error[2->1]:Intercept", "error[2->3]:Intercept"]
    down, up = fit.params[keys]
    # logit E[2, 1] = down - log(1 + exp(up))
    logit, slope = down - np.log1p(np.exp(up)), np.array([1, -1 / (1 + np.exp(-up))])
    half = 1.959964 * np.sqrt(slope @ fit.cov.loc[keys, keys] @ slope)
    row = fit.misclassification().set_index(["true", "observed"]).loc["2", "1"]
    limits = 1 / (1 + np.exp(-logit - np.array([-half, half])))
    np.testing.assert_allclose(row[["lower", "upper"]], limits, rtol=1e-4)
