import numpy as np
import pandas as pd
import pytest
from scipy.special import chdtrc
from support import reference, shared

import sojourn as sj

LOGISTIC = [
    "housing-logistic",
    "esoph-main-effects",
    "esoph-trend",
    "ucb-logistic",
    "birthwt-logistic",
    "birthwt-interaction",
]


def fitted(name):
    case = reference("risk", name)
    spec = case["model"]
    model = sj.Logistic(
        spec["outcome"] + spec["formula"], trials=spec.get("trials"), firth=spec["kind"] == "firth"
    )
    return model.fit(pd.read_csv(shared(case["data"]))), case["values"], case["tolerance"]


def assert_test(test, expected):
    assert [test.statistic, test.df] == pytest.approx([expected["G2"], expected["df"]], rel=1e-5)
    assert test.pvalue == pytest.approx(expected["p"], rel=1e-5, abs=0)


@pytest.mark.parametrize("name", [*LOGISTIC, "firth-separated", "firth-birthwt"])
def test_fit(name):
    fit, values, tolerance = fitted(name)
    assert fit.params.to_dict() == pytest.approx(values["params"], abs=tolerance["params_abs"])
    assert fit.se.to_dict() == pytest.approx(values["se"], rel=tolerance["se_rel"])
    scalars = [
        "loglik",
        "penalised_loglik",
        "loglik_kernel",
        "deviance",
        "null_deviance",
        "aic",
        "df_residual",
    ]
    for scalar in set(scalars) & set(values):
        assert getattr(fit, scalar) == pytest.approx(values[scalar], abs=tolerance["loglik_abs"])
    if "profile_lower" in values:
        for side, limits in fit.confint(method="profile").items():
            assert limits.to_dict() == pytest.approx(
                values[f"profile_{side}"], abs=tolerance["profile_abs"]
            )


@pytest.mark.parametrize("name", ["firth-separated", "firth-birthwt"])
def test_penalised_tests(name):
    fit, values, tolerance = fitted(name)
    expected = pd.Series(values["p_penalised_lr"])
    np.testing.assert_allclose(fit.table()["pvalue"], expected, rtol=tolerance["other_rel"])
    np.testing.assert_allclose(
        sj.term_tests(fit)["pvalue"], expected[1:], rtol=tolerance["other_rel"]
    )


@pytest.mark.parametrize("name", ["firth-separated", "firth-birthwt"])
def test_our_risks_give_logistfs_errors(name):
    """logistf weights each row by 1 plus its leverage, where we use the plain information."""
    fit, values, tolerance = fitted(name)
    frame = fit.source.data
    design = frame.assign(Intercept=1.0)[fit.params.index].to_numpy()
    risks = fit.risk(frame)["estimate"].to_numpy()
    weights = risks * (1 - risks)
    leverage = weights * (design @ fit.cov.to_numpy() * design).sum(axis=1)
    errors = np.sqrt(np.linalg.inv(design.T * weights * (1 + leverage) @ design).diagonal())
    np.testing.assert_allclose(errors, list(values["se_logistf"].values()), tolerance["se_rel"])


def test_stratified_rows_with_frequencies():
    cells = [(s, e, y) for s in "ab" for e in (1, 0) for y in (1, 0)]
    frame = pd.DataFrame(cells, columns=["s", "e", "y"]).assign(n=[50, 50, 20, 80, 80, 20, 50, 50])
    result = sj.mantel_haenszel(frame, "y", "e", "s", weights=sj.Frequency("n"))
    assert result.estimates.loc[("odds ratio", "Mantel-Haenszel"), "estimate"] == pytest.approx(4)
    repeated = sj.mantel_haenszel(frame.loc[frame.index.repeat(frame["n"])], "y", "e", "s")
    assert result.summary() == repeated.summary()


def test_separation_is_named():
    with pytest.warns(sj.SojournWarning, match="Separation on x:.*firth=True"):
        fit = sj.Logistic("y ~ x + z").fit(pd.read_csv(shared("data/risk_separated.csv")))
    assert [problem.params for problem in fit.problems] == [("x",)]
    assert fit.se.isna().tolist() == [False, True, False]
    assert fit.confint().loc["x", "upper"] == np.inf


@pytest.mark.parametrize("name", LOGISTIC[:4])
@pytest.mark.filterwarnings("ignore:.*expected counts are below 5")
def test_goodness_of_fit(name):
    fit, values, tolerance = fitted(name)
    test = sj.deviance_test(fit, method="chi-square")
    found = [test.statistic, test.df, test.pvalue, test.details["Pearson X2"]]
    expected = [values[key] for key in ("deviance", "df_residual", "gof_p", "pearson")]
    assert found == pytest.approx(expected, rel=tolerance["other_rel"])


def test_goodness_of_fit_only_where_valid():
    fit, values, _ = fitted("esoph-main-effects")
    with pytest.warns(sj.SojournWarning, match=f"{values['cells_expected_below_5']} of 176"):
        sj.deviance_test(fit, method="chi-square")
    assert sj.deviance_test(fit, replicates=99).method.startswith("simulated")
    individual = fitted("birthwt-logistic")[0]
    assert np.isnan(sj.deviance_test(individual).pvalue)
    assert np.isnan(sj.deviance_test(individual, merge=True).pvalue)


@pytest.mark.parametrize("name", ["housing-logistic", "ucb-logistic", "birthwt-logistic"])
def test_standardised(name):
    fit, values, tolerance = fitted(name)
    table = sj.standardised_risks(fit, reference("risk", name)["model"]["exposure"])
    found = dict(zip(["risk0", "risk1", "rd", "rr", "marginal_or"], table["estimate"], strict=True))
    found |= {"se_rd": table["se"][2], "se_log_rr": table["se"][3] / found["rr"]}
    assert found == pytest.approx(values["standardised"], rel=tolerance["other_rel"])


def test_esoph_terms():
    fit, values, _ = fitted("esoph-main-effects")
    for row in sj.term_tests(fit).itertuples():
        assert_test(row, values["drop"][row.term])
    assert_test(
        sj.interaction_test(fit, "alcohol", "tobacco"), values["interaction_alcohol_tobacco"]
    )


@pytest.mark.parametrize("term", ["alcohol", "factor(alcohol)"])
def test_esoph_trend(term):
    fit, values, _ = fitted("esoph-trend")
    test = sj.trend_test(
        sj.Logistic(f"cases ~ factor(age) + {term}", trials="n").fit(fit.source.data), "alcohol"
    )
    assert_test(test, values["trend"])
    assert_test(test.table.iloc[1], values["departure"])
    assert test.details["Cochran-Armitage, unadjusted"] == pytest.approx(
        values["cochran_armitage_unadjusted"]
    )


def test_ucb_terms():
    fit, values, _ = fitted("ucb-logistic")
    assert_test(sj.analysis_of_deviance(fit).iloc[1], values["male_crude"])
    assert_test(sj.term_test(fit, "male"), values["male_adjusted"])
    assert_test(sj.interaction_test(fit, "male", "dept"), values["interaction"])


def test_birthwt_terms():
    fit, values, _ = fitted("birthwt-logistic")
    assert_test(sj.term_test(fit, "factor(race)"), values["drop_race"])
    row = sj.confounding(fit, "smoke").table.iloc[0]
    assert [row["crude"], row["ratio"]] == pytest.approx(
        [values["crude_or_smoke"], values["ec_over_e_or"]], rel=1e-5
    )
    fit, values, _ = fitted("birthwt-interaction")
    assert_test(sj.term_test(fit, "smoke:lwt"), values["drop_lwt_smoke"])
    assert_test(sj.interaction_test(fit, "lwt", "age"), values["drop_lwt_age"])
    row = sj.effect(fit, "smoke", at={"lwt": 120}).iloc[0]
    expected = [values["log_or_smoke_at_lwt_120"], values["se_log_or_smoke_at_lwt_120"]]
    assert [np.log(row["estimate"]), row["se_log"]] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "name", ["housing-stratified", "esoph-stratified", "ucb-stratified", "non-collapsibility"]
)
def test_stratified(name):
    case = reference("risk", name)
    spec = case["model"]
    if case["data"]:
        frame = pd.read_csv(shared(case["data"]))
        result = sj.mantel_haenszel(
            frame, spec["outcome"], spec["exposure"], spec["strata"], trials="n"
        )
    else:
        result = sj.mantel_haenszel(spec["table"])
    odds, risk = result.estimates.loc["odds ratio"], result.estimates.loc["risk ratio"]
    cmh, homogeneity = result.association, result.homogeneity
    plain = homogeneity.details["without Tarone's correction"]
    found = {
        "table": result.strata.iloc[:, 1:5],
        "stratum_rr": result.strata["risk_ratio"],
        "cmh": [cmh.statistic, cmh.df, cmh.pvalue],
        "cmh_corrected": cmh.details["with continuity correction"],
        "breslow_day": [
            plain,
            homogeneity.statistic,
            homogeneity.df,
            chdtrc(homogeneity.df, plain),
            homogeneity.pvalue,
        ],
        "rr_standardised_total": risk.loc["standardised to everyone", "estimate"],
        "rr_standardised_exposed": risk.loc["standardised to the exposed", "estimate"],
        "standardised_marginal_or": odds.loc["standardised to everyone", "estimate"],
    }
    for key, table in (("or", odds), ("rr", risk)):
        found[f"crude_{key}"], found[f"se_log_crude_{key}"] = table.loc[
            "crude", ["estimate", "se_log"]
        ]
        found[f"mh_{key}"], found[f"ec_over_e_{key}"] = table.loc[
            "Mantel-Haenszel", ["estimate", "ratio"]
        ]
        found[f"mh_{key}_ci"] = table.loc["Mantel-Haenszel", ["lower", "upper"]]
    for key, value in case["values"].items():
        expected = list(value.values()) if isinstance(value, dict) else value
        np.testing.assert_allclose(found[key], expected, case["tolerance"]["rel"], err_msg=key)
