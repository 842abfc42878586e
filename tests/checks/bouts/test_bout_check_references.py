"""The rates and tests against values from R, on the therapy and sleep records."""

import numpy as np
import pandas as pd
import pytest
from support import reference, shared

import sojourn as sj


def load(case_id, **options):
    case = reference("bouts", case_id)
    bouts = sj.Bouts(pd.read_csv(shared(case["data"])), **options)
    return bouts, case["values"], case["tolerance"]


def close(value, tolerance):
    return pytest.approx(value, rel=tolerance["rel"])


@pytest.mark.parametrize("interval", ["gamma", "garwood", "log", "wald"])
def test_rates_and_intervals(interval):
    bouts, values, tolerance = load("therapy-ctmc")
    rates = sj.bout_rates(bouts, interval=interval)
    assert rates.loglik == close(values["loglik"], tolerance)
    tables = [table.set_index(table.columns[0]) for table in (rates.termination, rates.transitions)]
    ours = pd.concat(tables)
    for key, known in (values["termination"] | values["transition"]).items():
        expected = [known[name] for name in ("n", "exposure", "rate", "se")]
        assert ours.loc[key].tolist() == close(expected + known[f"ci_{interval}"], tolerance)
    chances = rates.probabilities.set_index("transition")[["estimate", "lower", "upper"]]
    for key, known in values["transition"].items():
        expected = [known["probability"], *known["probability_ci_wilson"]]
        assert chances.loc[key].tolist() == close(expected, tolerance)


@pytest.mark.parametrize("of", ["speak", "silent->speak"])
def test_comparisons(of):
    bouts, values, tolerance = load("therapy-compare-rates")
    known = values[of]
    test = sj.compare_rates(bouts, "anxiety", of)
    assert test.table["events"].tolist() == known["n"]
    assert test.table["exposure"].tolist() == known["exposure"]
    ours = {
        "lr": test.statistic,
        "lr_p": test.details["pooled pvalue"],
        "log_ratio": np.log(test.details["rate ratio"]),
        "se": test.details["pooled se of its log"],
        "f_p": test.details["pooled F pvalue"],
        "binomial_p": test.details["pooled binomial pvalue"],
    }
    assert ours == close({name: known[name] for name in ours}, tolerance)
    ids = sj.compare_rates(bouts, "id", of, method="chi-square")
    ours = {"lr": ids.statistic, "df": ids.df, "p": ids.pvalue}
    assert ours == close(known["between_ids"], tolerance)

    known, fit = known["ancova"], sj.rate_ancova(bouts, of, "~ anxiety", weights="events")
    q, df = fit.details["Q"], fit.details["residual df"]
    assert [q, df, fit.pvalue] == close([known["Q"], 8, known["p_estimated_scale"]], tolerance)
    assert fit.table["estimate"].tolist() == close(known["coef"], tolerance)
    assert fit.table["se"].tolist() == close(known["se_estimated_scale"], tolerance)
    assert list(fit.table["se"] / np.sqrt(q / df)) == close(known["se_known_variance"], tolerance)


@pytest.mark.parametrize("state", ["backchannel", "silent", "speak"])
def test_exponentiality(state):
    bouts, values, tolerance = load("therapy-exponentiality", resolution=0)
    known = values[state]
    exact = sj.exponentiality_test(bouts, state, pooled=True, replicates=1)
    assert exact.details["bouts"] == known["n"]
    expected = [known[name] for name in ("ks", "moran", "cox_oakes", "minimum_f")]
    assert exact.table["statistic"].tolist() == close(expected, tolerance)
    weibull = sj.exponentiality_test(bouts.take(bouts.complete), state, method="weibull_lr")
    expected = [known["weibull_lr"], known["weibull_shape"]]
    assert [weibull.statistic, weibull.details["shape"]] == close(expected, tolerance)

    # Near 1 a doubled tail has an error of 1/sqrt(draws), which must be well inside the tolerance.
    grid = sj.exponentiality_test(
        load("therapy-exponentiality")[0], state, pooled=True, replicates=40_000
    )
    assert grid.statistic == close(known["ks_geometric"], tolerance)
    expected = [known["grid_p"][name] for name in ("ks_geometric", "moran", "cox_oakes")]
    assert grid.table["pvalue"][:3].tolist() == pytest.approx(expected, abs=tolerance["grid_p_abs"])


@pytest.mark.parametrize("night", ["o06", "o23", "o25"])
def test_change_point(night):
    bouts, values, tolerance = load("sleep-changepoint")
    known = values[night]
    test = sj.change_point(bouts, "N2", id=night)
    assert test.statistic == close(known["statistic"], tolerance)
    assert test.statistic == close(2 * (known["loglik"] - known["loglik_null"]), tolerance)
    assert test.pvalue == pytest.approx(known["p_permutation"], abs=tolerance["p_abs"])
    assert test.details["bouts"] == known["n"]
    for name in ("k", "rate_before", "rate_after"):
        assert test.details[name] == close(known[name], tolerance)
    ranks = sj.change_point(bouts, "N2", id=night, method="rank", replicates=1)
    assert (ranks.statistic, ranks.details["k"]) == (known["pettitt_K"], known["pettitt_k"])
    several = sj.change_point(bouts, "N2", id=night, search="pelt", replicates=1)
    assert several.table["k"].tolist() == known["pelt"]


@pytest.mark.parametrize("case_id", ["therapy-sequential", "sleep-sequential"])
def test_second_order(case_id):
    bouts, values, tolerance = load(case_id)
    table = sj.sequence_test(bouts, replicates=1).table.set_index("state")
    for state, known in values["xay"].items():
        ours = table.loc[state, ["pooled G2", "pooled X2", "df"]].tolist()
        assert ours == close([known["G2"], known["chisq"], known["df"]], tolerance)


def test_first_order():
    bouts, values, tolerance = load("sleep-sequential")
    test = sj.sequence_test(bouts, against="first_order")
    ours = {"G2": test.statistic, "chisq": test.details["X2"], "df": test.df}
    assert ours == close(values["quasi_independence"], tolerance)


def test_dependence_of_lengths():
    bouts, values, tolerance = load("therapy-sequential")

    def pooled(state, against, **options):
        return sj.sequence_test(bouts, state, against=against, replicates=1, **options).details

    for state, known in values["kruskal"].items():
        for side in ("following", "preceding"):
            ours = [pooled(state, side)[f"pooled {name}"] for name in ("statistic", "pvalue")]
            assert ours == close([known[side], known[f"{side}_p"]], tolerance)
    for state, known in values["acf_id6"].items():
        for name, scores in (("lag1", "exponential"), ("lag1_ranks", "ranks")):
            ours = pooled(state, "autocorrelation", id=6, scores=scores)
            assert ours["bouts"] == known["n"]
            assert ours["pooled correlation"] == close(known[name], tolerance)
    ours = pooled("silent", "cross_correlation", id=6)["pooled correlation with speak"]
    assert ours == close(values["cross_id6"]["spearman"], tolerance)
