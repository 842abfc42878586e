"""Interpolated chains, latent states, mixtures and ordinal models against R's values."""

import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from support import reference, shared

import sojourn as sj

GAPS = ["gaps-muscatine", "gaps-muscatine-sex", "gaps-cav-quarters"]
LATENT = ["errors-cav-half-years", "latent-marijuana", "latent-nlsy", "latent-speed"]
MIXTURES = ["mixture-mvad", "mixture-mvad-membership", "mixture-union-rates"]
ORDINAL = ["ordinal-respdis", "ordinal-trial", "ordinal-trial-gaps"]


def model_and_panel(case):
    spec, frame = case["model"], pd.read_csv(shared(case["data"]))
    arguments = dict(spec["arguments"])
    if "hidden" in spec:
        given = {"initial_formula": "~ 1", **spec["hidden"]}
        outcomes = [sj.Outcome(**outcome) for outcome in given.pop("outcomes")]
        arguments["hidden"] = sj.Hidden(outcomes, **given)
    if "misclassified" in spec:
        arguments["hidden"] = sj.Misclassified(**spec["misclassified"])
    model = getattr(sj, spec["class"])(**arguments)
    if "mixture" in spec:
        model = sj.Mixture(model, **spec["mixture"])
    return model, sj.Panel(frame.query(spec["rows"]) if "rows" in spec else frame, **spec["panel"])


@cache
def fitted(name, seed=0):
    case = reference("latent", name)
    model, panel = model_and_panel(case)
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        return model.fit(panel, control=sj.Control(seed=seed)), panel, case


@pytest.mark.parametrize("name", GAPS + LATENT + MIXTURES + ORDINAL)
def test_estimates_errors_and_answers(name):
    fit, panel, case = fitted(name)
    values, tolerance = case["values"], case["tolerance"]
    assert fit.loglik == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    assert fit.n_params == values.get("n_params", fit.n_params)
    se = pd.Series(values["se"]).dropna()
    errors = (fit.params[se.index] - pd.Series(values["params"])[se.index]) / se
    assert errors.abs().max() < tolerance["params_in_se"]
    np.testing.assert_allclose(fit.se[se.index], se, rtol=tolerance["se_rel"])
    assert fit.se[values.get("boundary", [])].isna().all()
    for call in values.get("answers", ()):
        options = {k: panel if v == "panel" else v for k, v in call["options"].items()}
        ours = getattr(fit, call["method"])(*call["first"], **options).set_index("state")
        se = pd.Series(call["se"])
        errors = (ours["estimate"] - pd.Series(call["estimate"])) / se
        assert errors[se.index].abs().max() < tolerance["answers_in_se"]
        if call["method"] == "contrast":
            widths = (ours["upper"] - ours["lower"])[se.index] / (2 * 1.959964)
            np.testing.assert_allclose(widths, se, rtol=tolerance["se_rel"])


@pytest.mark.parametrize("name", LATENT[1:])
def test_decoding(name):
    fit, _, case = fitted(name)
    ours = fit.posterior()
    keys = ours["id"].astype(str) + ours["time"].map(",{:g},".format) + ours["state"].astype(str)
    expected = pd.Series(case["values"]["posterior"])
    np.testing.assert_allclose(
        ours["probability"].set_axis(keys)[expected.index], expected, atol=5e-3
    )
    assert fit.viterbi()["state"].value_counts().to_dict() == case["values"]["viterbi_counts"]


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("name", LATENT[1:] + MIXTURES)
def test_other_seeds_reach_the_same_labelled_optimum(name, seed):
    fit, first = fitted(name, seed)[0], fitted(name)[0]
    assert fit.loglik == pytest.approx(first.loglik, abs=2e-3)
    free = first.se.dropna().index
    assert ((fit.params - first.params) / first.se)[free].abs().max() < 0.03


@pytest.mark.parametrize("name", MIXTURES)
def test_classes(name):
    fit, panel, case = fitted(name)
    values, close = case["values"], partial(np.testing.assert_allclose, atol=5e-3)
    close(fit.shares, list(values["shares"].values()))
    ours, expected = fit.posterior(), pd.Series(values["posterior"])
    keys = ours["id"].astype(str) + "," + ours["class"].astype(str)
    close(ours["probability"].set_axis(keys)[expected.index], expected)
    pd.testing.assert_frame_equal(fit.posterior(panel), ours, atol=1e-5)
    for number, matrix in values.get("P", {}).items():
        own = fit.component(number).process().transition_matrix(1)
        close(own.loc[values["states"], values["states"]], matrix)


def test_the_numbers_of_states():
    fit, panel, case = fitted("latent-marijuana")
    table = sj.compare_sizes(fit.model, panel, [1, 2, 3, 4])
    expected = pd.DataFrame(case["values"]["sizes"]).T
    np.testing.assert_allclose(table[expected.columns], expected, atol=5e-3)
    assert table["entropy"].between(0, 1).tolist() == [False, True, True, True]
