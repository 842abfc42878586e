import itertools
import json

import numpy as np
import pandas as pd
import pytest
from support import reference, shared

import sojourn as sj
from sojourn.kernels.marginal import odds_ratio_tables

CASES = [
    *(f"wheeze-order{order}{kind}" for order in range(3) for kind in ("", "-random")),
    *(f"{data}-order{order}" for data in ("muscatine", "locust", "gaps") for order in (1, 2)),
    "locust-order1-random",
]


def test_every_case_is_listed():
    cases = json.loads(shared("reference/discrete.json").read_text())["cases"]
    ids = {case["id"] for case in cases if case["model"]["kind"] == "marginal"}
    assert ids == {f"marginal-{name}" for name in CASES}


@pytest.mark.parametrize("name", CASES)
def test_fit(name):
    case = reference("discrete", f"marginal-{name}")
    spec, values, tolerance = case["model"], case["values"], case["tolerance"]
    panel = sj.read_panel(shared(case["data"]))
    model = sj.MarginalLogit(
        spec["formula"], order=spec["order"], random_intercept=spec["random_intercept"]
    )
    fit = model.fit(panel)
    assert fit.loglik == pytest.approx(values["loglik"], abs=tolerance["loglik_abs"])
    assert fit.params.to_dict() == pytest.approx(values["params"], abs=tolerance["params_abs"])
    assert fit.se.to_dict() == pytest.approx(values["se"], rel=tolerance["se_rel"])
    robust = model.fit(panel, cluster="id").se.to_dict()
    assert robust == pytest.approx(values["se_robust"], rel=tolerance["se_rel"])
    assert (fit.n_subjects, fit.n_obs) == (values["n_subjects"], values["n_obs"])


def test_every_cell_keeps_its_relative_accuracy():
    case = reference("discrete", "marginal-cells")
    for point in case["values"]["points"]:
        table = odds_ratio_tables(*np.exp([point["eta_prev"], point["eta"], point["log_psi"]]))
        np.testing.assert_allclose(table, point["table"], rtol=case["tolerance"]["rel"])


def test_absent_rows_equal_empty_states():
    case = reference("discrete", "marginal-muscatine-order2")
    frame = pd.read_csv(shared(case["data"])).dropna()
    fit = sj.MarginalLogit(case["model"]["formula"], order=2).fit(sj.Panel(frame))
    assert fit.loglik == pytest.approx(case["values"]["loglik"], abs=1e-6)


def expected_patterns(psi, size):
    """Each pattern of four outcomes for x = 0 and 1, with its expected count."""
    rows = []
    for number, (x, *ys) in enumerate(itertools.product((0, 1), repeat=5)):
        odds = np.exp(0.7 + 0.3 * x)
        table = odds_ratio_tables(odds, odds, psi)
        margin = table.sum(axis=1)
        chance = margin[ys[0]] * np.prod(
            [table[i, j] / margin[i] for i, j in itertools.pairwise(ys)]
        )
        rows += [(number, t, y, x, round(size * chance / 2)) for t, y in enumerate(ys)]
    return sj.Panel(pd.DataFrame(rows, columns=["id", "time", "state", "x", "n"]))


@pytest.mark.parametrize("cluster", [None, False])
def test_efficiency_for_a_common_estimand(cluster):
    case, size = reference("discrete", "efficiency-common-estimand"), 1e10
    for point in case["values"]["points"]:
        panel = expected_patterns(point["psi"], size)
        result = sj.compare_marginal(panel, "~ x", weights=sj.Frequency("n"), cluster=cluster)
        rows = result.efficiency.set_index(["contrast", "estimand"]).loc["x 1 vs 0"]
        prevalence, onset = rows.loc["prevalence of 1"], rows.loc["0->1"]
        found = {
            "var_marginal_coef": size * result.marginal.se["x"] ** 2,
            "var_01_coef": size * result.transition.se["0->1:x"] ** 2,
            "var_10_coef": size * result.transition.se["1->0:x"] ** 2,
            "true_01_coef": result.transition.params["0->1:x"],
            "true_10_coef": result.transition.params["1->0:x"],
            "var_marginal_log_or_from_transition_model": size * prevalence["transition_se"] ** 2,
            "var_01_log_or_from_marginal_model": size * onset["marginal_se"] ** 2,
            "ratio_on_marginal_log_or": prevalence["variance_ratio"],
            "ratio_on_01_log_or": onset["variance_ratio"],
        }
        for move in ("01", "10"):  # of different estimands, and so never shown
            found[f"naive_ratio_{move}"] = found["var_marginal_coef"] / found[f"var_{move}_coef"]
        assert found == pytest.approx({k: point[k] for k in found}, rel=case["tolerance"]["rel"])
        assert f"{point['naive_ratio_01']:.4f}" not in result.summary()
        assert rows["agree"].all()
