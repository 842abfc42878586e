"""The checks of fit against msm, direct computation, and data whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference, shared

import sojourn as sj
from validation.answers import TRANSITIONS
from validation.answers import cohort as simulated

MODEL = sj.MultiState(TRANSITIONS, exact_entry="dead")


def reference_fit(name):
    case = reference("panel", name)
    model = case["model"]
    panel = sj.read_panel(shared(case["data"]), **{k: model[k] for k in ("id", "time", "state")})
    fit = sj.MultiState(model["transitions"], exact_entry=model.get("exact_entry")).fit(panel)
    return fit, case["values"], {"rtol": case["tolerance"]["derived_rel"], "atol": 1e-6}


def test_prevalence_and_a_ratio_of_rates_match_msm():
    fit, values, tolerance = reference_fit("cav_exact_death")
    expected = values["prevalence"]
    table = sj.prevalence_check(fit, expected["times"], replicates=20)
    assert table["observed"].tolist() == np.ravel(expected["observed"]).tolist()
    assert_allclose(table["projected"], np.ravel(expected["expected"]), **tolerance)
    # The dead are overstated alike in data and simulation, but not in msm's projection.
    dead = table.query("time == 16 and state == '4'").iloc[0]
    assert abs(dead["observed"] - dead["expected"]) < 10 < dead["observed"] - dead["projected"]
    ratio = values["intensity_ratio"]
    top, bottom = (
        fit.params.index.get_loc(f"{ratio[side]}:Intercept")
        for side in ("numerator", "denominator")
    )
    ours = fit.derived(lambda c: np.exp(c[[top]] - c[bottom]), {}, "log").iloc[0]
    names = ["estimate", "se", "lower", "upper"]
    assert_allclose(ours[names].astype(float), [ratio[name] for name in names], **tolerance)


def test_pearson_table_matches_msm():
    fit, values, tolerance = reference_fit("psor_pearson")
    expected = values["pearson"]
    test = sj.pearson_test(fit, time_groups=2, length_groups=2, replicates=19)
    table = test.table.sort_values(["length_group", "time_group"], kind="stable")
    assert table["observed"].tolist() == np.ravel(expected["observed"]).tolist()
    assert_allclose(table["expected"], np.ravel(expected["expected"]), **tolerance)
    assert_allclose(test.statistic, expected["statistic"], **tolerance)
    assert (test.details["df_lower"], test.details["df_upper"], test.pvalue) == (21, 24, 0.05)


@pytest.fixture(scope="module")
def five_lives():
    frame = pd.DataFrame(
        {
            "id": np.repeat(list("abcde"), 2),
            "time": [0, 1, 0, 2, 0, 3, 0, 4, 0, 10],
            "state": ["alive", "dead", "alive", "alive", *["alive", "dead"] * 2, "alive", "alive"],
        }
    )
    return sj.MultiState("alive->dead", exact_entry="dead").fit(sj.Panel(frame))


def test_checks_worked_by_hand(five_lives):
    """Three deaths in 20 years give the rate 0.15, whose log has the variance 1/3."""
    survival = sj.survival_check(five_lives, [1, 3, 4], replicates=10)
    assert_allclose(survival["observed"], [4 / 5, 8 / 15, 4 / 15])
    assert survival["at_risk"].tolist() == [5, 3, 2]
    counts = sj.prevalence_check(five_lives, [2, 3], replicates=10)
    assert counts["observed"].tolist() == [4, 1, 2, 2]
    scores = pd.Series([1, 0, 1, 1, 0] - 0.15 * np.array([1, 2, 3, 4, 10]), list("abcde"))
    table = sj.influence(five_lives).set_index("id")
    assert_allclose(
        table["influence"], scores[table.index] ** 2 / 3, rtol=1e-4
    )  # V is from the last step
    assert_allclose(table["shift"], -scores[table.index] / np.sqrt(3), rtol=1e-4)
    assert table.index[0] == "e"
    left_out = (3 - np.array([1, 0, 1, 1, 0])) / (20 - np.array([1, 2, 3, 4, 10]))
    row = sj.compare([five_lives], folds=5).iloc[0]
    cv = np.log(left_out) @ [1, 0, 1, 1, 0] - left_out @ [1, 2, 3, 4, 10]
    assert row["cv_loglik"] == pytest.approx(cv, abs=1e-4)
    assert row["bic"] == pytest.approx(np.log(5) - 2 * (3 * np.log(0.15) - 3))


@pytest.mark.parametrize(
    ("truth", "caught"),
    [
        ({}, ()),
        ({"shape": 2.0}, ("markov", "pearson")),
        ({"trend": 0.2}, ("constant_rates", "pearson")),
    ],
)
def test_checks_pass_a_true_model_and_catch_false_ones(truth, caught):
    fit = MODEL.fit(simulated(np.random.default_rng(1), 400, effects=False, **truth))
    checks = sj.check_fit(fit, replicates=19)
    assert checks.prevalence.equals(sj.prevalence_check(fit, replicates=19))
    assert checks.survival.equals(sj.survival_check(fit, replicates=19))
    inside = checks.prevalence.eval("lower <= observed <= upper").mean()
    assert not checks.skipped
    assert "Pearson-type test" in str(checks)
    if not caught:
        assert min(t.pvalue for t in (checks.pearson, checks.markov, checks.constant_rates)) > 0.05
        assert inside > 0.9
        deaths = checks.pearson.table.query("to == 'dead'")
        assert deaths["expected"].sum() == pytest.approx(deaths["observed"].sum(), rel=0.03)
    else:
        assert all(getattr(checks, name).pvalue <= 0.05 for name in caught)
        assert inside < 0.8


def test_the_trend_test_is_a_likelihood_ratio_in_any_time_unit(cohort):
    fit, frame = MODEL.fit(cohort), cohort.table.frame
    larger = sj.MultiState(TRANSITIONS, "~ time", exact_entry="dead").fit(cohort)
    test = sj.constant_rates_test(fit)
    assert (test.statistic, test.df) == (
        pytest.approx(2 * (larger.loglik - fit.loglik), abs=1e-5),
        4,
    )
    assert np.isnan(sj.constant_rates_test(larger).pvalue)
    in_days = MODEL.fit(
        sj.Panel(frame.assign(time=365 * frame["time"]).sample(frac=1, random_state=0))
    )
    for check in (sj.constant_rates_test, sj.markov_test):
        assert check(in_days).statistic == pytest.approx(check(fit).statistic, abs=1e-4)


def test_frequency_weights_are_repeated_subjects(cohort):
    frame = cohort.table.frame
    twice = MODEL.fit(
        sj.Panel(pd.concat([frame, frame.assign(id=-frame["id"])], ignore_index=True))
    )
    weighted = MODEL.fit(sj.Panel(frame.assign(n=2)), weights=sj.Frequency("n"))
    a, b = (sj.check_fit(fit, replicates=2) for fit in (twice, weighted))
    assert a.prevalence["observed"].tolist() == b.prevalence["observed"].tolist()
    assert a.pearson.statistic == pytest.approx(b.pearson.statistic)
    assert a.markov.statistic == pytest.approx(b.markov.statistic, abs=1e-4)
    assert a.influence["influence"][0] == pytest.approx(b.influence["influence"][0])


def test_comparison(cohort, cohort_fit):
    table = sj.compare({"none": MODEL.fit(cohort), "all": cohort_fit})
    assert table["model"].tolist() == ["all", "none"]
    assert (table["cv_loglik"] < table["loglik"]).all()
    assert table["delta_cv"][0] == 0 < table["delta_cv_se"][1]
    fewer = MODEL.fit(sj.Panel(cohort.table.frame.query("id > 1")))
    with pytest.raises(sj.ModelError, match="different rows"):
        sj.compare([cohort_fit, fewer])


def test_checks_that_do_not_apply_say_so(cohort, cohort_fit, tmp_path):
    living = sj.MultiState("well<->ill").fit(sj.Panel(cohort.table.frame.query("state != 'dead'")))
    assert "Skipped survival" in sj.check_fit(living, replicates=2).skipped[0]
    with pytest.raises(sj.ModelError, match="no check 'residuals'"):
        sj.check_fit(living, "residuals")
    with pytest.raises(sj.ModelError, match="exact times"):
        sj.pearson_test(sj.MultiState(TRANSITIONS, exact_times=True).fit(cohort))
    cohort_fit.save(tmp_path / "fit.json")
    with pytest.raises(sj.SojournError, match="needs the data"):
        sj.check_fit(sj.load(tmp_path / "fit.json"))
    with pytest.warns(sj.SojournWarning, match="No cross-validation"):
        assert "cv_loglik" not in sj.compare([sj.load(tmp_path / "fit.json")])
