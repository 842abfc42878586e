"""Stayers and frailties against the stored reference values."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from support import reference, shared

import sojourn as sj


def loaded(name):
    case = reference("mobility", name)
    frame, model = pd.read_csv(shared(case["data"])), case["model"]
    if "subset" in model:
        frame = frame[frame["keep"] == 1]
    panel = sj.Panel(frame, id=model["id"], time=model["time"], state=model["state"])
    transitions = [move.replace("-", "->") for move in model.get("transitions", ())]
    return panel, transitions, case["values"], case["tolerance"]


def assert_close(ours, theirs, atol=0.0, rtol=0.0):
    if isinstance(theirs, dict):
        ours, theirs = [ours[key] for key in theirs], list(theirs.values())
    np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol)


def by_move(series):
    return {key.removesuffix(":Intercept").replace("->", "-"): v for key, v in series.items()}


@pytest.mark.parametrize(
    "name", ["holson", "union", "region", "industry-boundary", "union-gaps", "region-gaps"]
)
def test_discrete_model(name):
    panel, _, values, tolerance = loaded(f"mover-stayer-{name}")
    near, zeros = tolerance["parameter_abs"], np.array(values["movers"]) == 0
    with pytest.warns(sj.SojournWarning) if zeros.any() else contextlib.nullcontext():
        fit = sj.MoverStayer().fit(panel)
    assert fit.converged
    assert (list(fit.states), fit.n_subjects) == (
        list(map(str, values["states"])),
        values["n_subjects"],
    )
    assert_close(fit.loglik, values["loglik"], tolerance["loglik_abs"])
    assert_close(fit.stayers, values["stayers"], near)
    assert_close(fit.movers, values["movers"], near)
    assert ((fit.movers == 0) == zeros).all(axis=None)
    assert (fit.stayers == 0).tolist() == [share == 0 for share in values["stayers"].values()]
    assert {problem.kind for problem in fit.problems} <= {"boundary"}
    test = sj.stayers_test(fit)
    assert_close(test.statistic, values["lr"], 4 * tolerance["loglik_abs"])
    assert_close(test.details["Markov log-likelihood"], values["markov_loglik"], 1e-6)
    if "markov_matrix" in values:
        markov = sj.MoverStayer(stayers=None)
        with pytest.warns(sj.SojournWarning) if zeros.any() else contextlib.nullcontext():
            assert_close(markov.fit(panel).movers, values["markov_matrix"], near)
    if "transition_counts" in values:
        assert_close(panel.transition_counts(), values["transition_counts"])
    if "lr_p_chibar" in values:
        assert_close(test.pvalue, values["lr_p_chibar"], rtol=1e-5)
    if "se_stayers" in values:
        errors = fit.stayer_shares().set_index("state")["se"]
        assert_close(errors, values["se_stayers"], rtol=tolerance["se_rel"])
        errors = fit.moves()["se"].fillna(0)
        assert_close(errors, np.ravel(values["se_movers"]), rtol=tolerance["se_rel"])
    if "naive_stayers" in values:
        assert_close(sj.MoverStayer().goodman(panel).stayers, values["naive_stayers"], 1e-9)
    if "naive_movers" in values:
        assert_close(sj.MoverStayer().goodman(panel).movers, values["naive_movers"], 1e-9)
        assert_close(fit.process().transition_matrix(values["T"]), values["fitted_P_T"], near)
        last = sj.diagonal_table(panel, {"fitted": fit}).query(f"time == {values['T']}")
        for column in ("observed", "Markov", "fitted"):
            assert_close(last[column], np.diag(values[f"{column.lower()}_P_T"]), near)


def test_covariates():
    panel, _, values, tolerance = loaded("mover-stayer-union-covariates")
    fit = sj.MoverStayer("~ married", stayers="~ black + educ").fit(panel)
    names = {f"stayer_{term}": f"stayers:{term}" for term in ("black", "educ")}
    for a, b in ("01", "10"):
        names[f"stayer_intercept_{a}"] = f"stayers[{a}]:Intercept"
        names[f"move_{a}to{b}_intercept"] = f"{a}->{b}:Intercept"
        names[f"move_{a}to{b}_married"] = f"{a}->{b}:married"
    assert_close(fit.loglik, values["loglik"], tolerance["loglik_abs"])
    for theirs, ours in names.items():
        assert_close(
            fit.params[ours], values["coefficients"][theirs], 0, tolerance["parameter_rel"]
        )
        assert_close(fit.se[ours], values["se"][theirs], 0, tolerance["se_rel"])


@pytest.mark.parametrize("data", ["union-gaps", "psor"])
@pytest.mark.parametrize("kind", ["ct", "generalised"])
def test_continuous_time(kind, data):
    panel, transitions, values, tolerance = loaded(f"{kind}-mover-stayer-{data}")
    fit = sj.ContinuousMoverStayer(transitions, generalised=kind != "ct").fit(panel)
    near, errors = tolerance["parameter_rel"], by_move(fit.se)
    assert not fit.problems
    assert_close(fit.loglik, values["loglik"], tolerance["loglik_abs"])
    assert_close(by_move(np.exp(fit.params)), values["intensities"], rtol=near)
    assert_close(fit.stayers, values["stayers"], rtol=near)
    assert_close(errors, values["se_log_intensities"], rtol=tolerance["se_rel"])
    expected = {f"stayers[{state}]": se for state, se in values["se_logit_stayers"].items()}
    assert_close(errors, expected, rtol=tolerance["se_rel"])
    assert_close(
        sj.stayers_test(fit).details["Markov log-likelihood"], values["markov_loglik"], 1e-6
    )


def test_gamma_frailty():
    panel, transitions, values, tolerance = loaded("gamma-frailty-union-gaps")
    fit = sj.RateFrailty(transitions).fit(panel)
    variance = fit.params["variance"]
    assert_close(fit.loglik, values["loglik"], tolerance["loglik_abs"])
    assert_close(by_move(np.exp(fit.params)), values["intensities"], 0, tolerance["parameter_rel"])
    assert_close(1 / variance, values["shape"], rtol=tolerance["parameter_rel"])
    errors = by_move(fit.se) | {"shape": fit.se["variance"] / variance}
    assert_close(errors, values["se_log"], rtol=tolerance["se_rel"])
    # The population's P(t), multiplied over intervals, redraws the frailty in each of them.
    within, process = np.diff(panel.subject) == 0, fit.process()
    gaps = np.diff(panel.times)[within].astype(int)
    matrices = np.array([process.transition_matrix(gap) for gap in range(gaps.max() + 1)])
    redrawn = np.log(matrices[gaps, panel.codes[:-1][within], panel.codes[1:][within]]).sum()
    assert_close(redrawn, values["wrong_product_of_marginals"], rtol=tolerance["parameter_rel"])


def test_discrete_and_continuous_time_are_not_nested():
    panel, transitions, _, _ = loaded("gamma-frailty-union-gaps")
    with pytest.raises(sj.ModelError, match="no special case"):
        sj.lr_test(sj.MoverStayer(stayers=None).fit(panel), sj.RateFrailty(transitions).fit(panel))
