"""Every case of the reference file: R's survey, sandwich, mice, mitml and ctmcd."""

import numpy as np
import pandas as pd
import pytest
from support import reference, shared

import sojourn as sj

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")

FITTED = [
    *("nhanes_strata", "nhanes_subpopulation", "nhanes_lonely", "schools_fpc", "nhanes_jackknife"),
    *("waves_weighted_by_wave", "visits_design", "visits_fay", "cox_design", "wagepan_two_way"),
    *("wagepan_few_clusters", "nhanes_imputed", "lung_imputed"),
]


def described(settings):
    settings = {name: value for name, value in settings.items() if name not in ("time", "state")}
    return getattr(sj, settings.pop("kind"))(**settings)


def data_of(case):
    """The data, and any scale of the jackknife weights made for them."""
    frame, scale, model = pd.read_csv(shared(case["data"])), {}, case["model"]
    frame = frame.query(case["rows"]) if "rows" in case else frame
    frame = frame.merge(pd.read_csv(shared(case["join"]))) if "join" in case else frame
    if case.get("make_jackknife"):
        sizes, scale = frame.groupby("stratum")["psu"].nunique(), {"scale": []}
        for number, (stratum, psu) in enumerate(frame.groupby(["stratum", "psu"]).groups):
            n = sizes[stratum]
            factor = np.where(frame["stratum"] == stratum, (frame["psu"] != psu) * n / (n - 1), 1)
            frame[f"rep{number}"] = frame["weight"] * factor
            scale["scale"].append((n - 1) / n)
    if name := case.get("imputed_column"):
        return sj.Imputations(frame.assign(**{name: frame[f"{name}_{j}"]}) for j in range(1, 6)), {}
    if "imputed_rows" in case:
        return sj.Imputations.from_long(frame, case["imputed_rows"]), {}
    if model["kind"] == "Logistic":
        return frame, scale
    if model["kind"] == "Cox":
        return sj.Bouts(frame), scale
    return sj.Panel(frame, **{k: model[k] for k in ("time", "state") if k in model}), scale


def options_of(case, scale, **changes):
    if "survey" in case:
        return {"weights": sj.Survey(**case["survey"] | changes)}
    if "replicates" in case:
        return {"weights": sj.ReplicateWeights(**case["replicates"] | scale | changes)}
    return {"cluster": case.get("cluster")}


def assert_matches(fit, values):
    wanted = pd.DataFrame({k: v for k, v in values.items() if k in ("se", "df", "lower", "upper")})
    wanted, fit = wanted.astype(float), fit.with_limits("wald")
    keys, width = wanted.index, wanted["upper"] - wanted["lower"]
    if "params" in values:
        assert (abs(fit.params[keys] - pd.Series(values["params"])) < 0.02 * wanted["se"]).all()
    np.testing.assert_allclose(fit.se[keys], wanted["se"], rtol=0.005)
    np.testing.assert_allclose(fit.df[keys], wanted["df"], rtol=0.02)
    for limits in (fit.confint(), fit.table()):
        for side in ("lower", "upper"):
            np.testing.assert_allclose(limits[side][keys] / width, wanted[side] / width, atol=0.01)
    for key, pvalue in fit.table()["pvalue"][keys].dropna().items():
        assert "pvalue" not in values or pvalue == pytest.approx(values["pvalue"][key], 0.05, 1e-4)
    for key, share in values.get("missing_information", {}).items():
        assert fit.missing_information[key] == pytest.approx(share, rel=0.01)


def assert_test(test, wanted):
    assert test.statistic == pytest.approx(wanted["statistic"], rel=0.01)
    assert test.details["denominator df"] == pytest.approx(wanted["denominator_df"], rel=0.02)
    assert test.pvalue == pytest.approx(wanted["pvalue"], rel=0.03)


@pytest.mark.parametrize("name", FITTED)
def test_a_fit_fresh_and_loaded(name, tmp_path):
    case = reference("survey", name)
    (data, scale), model, values = data_of(case), described(case["model"]), case["values"]
    fit = model.fit(data, **options_of(case, scale))
    fit.save(tmp_path / "fit.json")
    for own in (fit, sj.load(tmp_path / "fit.json")):
        assert_matches(own, values)
        if "wald" in case:
            assert_test(sj.wald_test(own, case["wald"]), values["wald"])
        asked = zip(case.get("predictions", ()), values.get("predictions", ()), strict=True)
        for question, wanted in asked:
            question = ({"newdata": data} if "average" in question else {}) | question
            row = getattr(own.with_limits("wald"), question.pop("call"))(**question).iloc[0]
            for column in {"estimate", "lower", "upper", "se"} & set(row.index):
                width = wanted["upper"] - wanted["lower"]
                assert row[column] == pytest.approx(wanted[column], abs=0.002 * width)
    if "smaller" in case:
        small = described(case["model"] | {"formula": case["smaller"]})
        test = sj.lr_test(small.fit(data, **options_of(case, scale)), fit)
        assert_test(test, values["rao_scott"])
    for changes, wanted in zip(case.get("variants", ()), values.get("variants", ()), strict=True):
        assert_matches(model.fit(data, **options_of(case, scale, **changes)), wanted)
    if "lone" in case:
        assert_matches(described(case["lone"]).fit(data, cluster=case["cluster"]), values["lone"])


@pytest.fixture(scope="module")
def ratings():
    return pd.read_csv(shared("data/survey_ratings.csv"), index_col=0)


def test_a_table_of_ratings(ratings, tmp_path):
    values, grades = reference("survey", "ratings_counts")["values"], list(ratings.columns)
    fit = sj.MultiState(sj.all_transitions(grades, absorbing="D")).fit(sj.TransitionTable(ratings))
    assert fit.loglik == pytest.approx(values["loglik"], abs=1e-3)
    assert [len(problem.params) for problem in fit.problems] == [18]
    fit.save(tmp_path / "fit.json")
    loaded = sj.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    np.testing.assert_allclose(loaded.process().rate_matrix(), values["Q"], atol=1e-4)
    curves = loaded.summary().tables["Probability of D within each time"]
    assert list(curves["starting in"]) == grades[:-1]
    for time, wanted in values["default_within"].items():
        np.testing.assert_allclose(curves[time], wanted[:7], atol=1e-4)


@pytest.mark.parametrize("name", ["ratings", "disease"])
def test_the_nearest_generator(name, ratings):
    case = reference("survey", "nearest_generator")
    values = case["values"][name]
    shares = values.get("matrix") or ratings.div(ratings.sum(axis=1).clip(lower=1), axis=0)
    process = sj.ContinuousProcess.from_matrix(shares, values["horizon"])
    np.testing.assert_allclose(process.rate_matrix(), values["Q"], atol=case["tolerance"]["Q"])
    monthly = process.transition_matrix(1 / 12)
    np.testing.assert_allclose(monthly, values["monthly"], atol=case["tolerance"]["monthly"])
