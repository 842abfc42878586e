"""Questions about terms, checked on each kind of regression against fits written out in full."""

import numpy as np
import pandas as pd
import pytest

import sojourn as sj

MOVES = ["0->1", "1->0"]
KINDS = {
    "logistic": lambda terms: sj.Logistic(f"state ~ {terms}"),
    "marginal": lambda terms: sj.MarginalLogit(f"~ {terms}"),
    "transition": lambda terms: sj.TransitionLogit(f"~ {terms}"),
    "shared": lambda terms: sj.TransitionLogit(shared=f"~ {terms}"),
    "multistate": lambda terms: sj.MultiState(MOVES, f"~ {terms}"),
    "one move": lambda terms: sj.MultiState(MOVES, {"0->1": f"~ {terms}"}),
}


@pytest.fixture(scope="module")
def frame():
    frame = sj.ageing_cohort(4000).table.frame
    return frame.assign(score=1 + frame["bmi"].cat.codes, z=np.sin(frame["id"]))


@pytest.fixture(params=KINDS)
def fit_of(request, frame):
    data = frame if request.param == "logistic" else sj.Panel(frame)
    return lambda terms, **options: KINDS[request.param](terms).fit(data, **options)


def assert_same(test, small, large):
    expected = [2 * (large.loglik - small.loglik), large.n_params - small.n_params]
    assert [test.statistic, test.df] == pytest.approx(expected, abs=1e-5)


def test_terms_trend_and_interaction(fit_of):
    none, line, full, crossed = map(fit_of, ["sex", "sex + score", "sex + bmi", "sex * bmi"])
    assert_same(sj.term_test(full, "bmi"), none, full)
    assert_same(sj.term_test(crossed, "bmi"), none, crossed)
    assert sj.term_tests(crossed)["term"].tolist() == ["sex:bmi"]
    for fit, column in ((full, "bmi"), (line, "score")):
        test = sj.trend_test(fit, column)
        assert_same(test, none, line)
        assert_same(test.table.iloc[1], line, full)
    for fit in (full, crossed):
        assert_same(sj.interaction_test(fit, "bmi", "sex"), full, crossed)
    in_turn, given = sj.analysis_of_deviance(full), sj.analysis_of_deviance(fit_of("1"), none, full)
    pd.testing.assert_frame_equal(in_turn.iloc[:, 1:], given.iloc[:, 1:], atol=1e-5)


def test_crude_against_adjusted_and_effects(fit_of):
    crude, adjusted = fit_of("sex"), fit_of("sex + bmi")
    expected = [fit.ratios().query("term == 'sex[M]'")["estimate"] for fit in (crude, adjusted)]
    table = sj.confounding(adjusted, "sex").table[: len(expected[0])]
    np.testing.assert_allclose(table[["crude", "adjusted"]].T, expected, rtol=1e-5)
    crossed, shifted = (
        fit_of("sex * z"),
        fit_of("sex * I(z - 0.5)").ratios().query("term == 'sex[M]'"),
    )
    columns = ["estimate", "lower", "upper", "pvalue"]
    np.testing.assert_allclose(
        sj.effect(crossed, "sex", at={"z": 0.5})[columns], shifted[columns], rtol=1e-4
    )
    with pytest.raises(sj.ModelError, match="no one adjusted estimate"):
        sj.confounding(crossed, "sex")


def test_constraints_carry_over(frame):
    def fit_of(terms, equal):
        return sj.MultiState(MOVES, f"~ {terms}").fit(
            sj.Panel(frame), equal=equal, fixed={"0->1:z": 0.1}
        )

    levels = ["*:bmi[overweight]", "*:bmi[obese]"]
    full = fit_of("z + bmi", levels)
    assert_same(sj.trend_test(full, "bmi"), fit_of("z", None), fit_of("z + score", "*:score"))
    assert sj.term_test(full, "z").df == 1
    # The pattern must not catch the new keys, which end in the same way.
    tied = [[f"{move}:score" for move in MOVES]]
    test = sj.interaction_test(fit_of("z + score", "*:score"), "z", "score")
    assert_same(test, fit_of("z + score", tied), fit_of("z * score", tied))


def test_one_equation_at_a_time(frame):
    fit = sj.TransitionLogit("~ sex + bmi").fit(sj.Panel(frame))
    table = sj.term_tests(fit, by_equation=True).set_index(["term", "equation"])["statistic"]
    assert table["bmi"].sum() == pytest.approx(sj.term_test(fit, "bmi").statistic)
    assert table["bmi", "1->0"] == pytest.approx(
        sj.term_test(fit, "bmi", equation="1->0").statistic
    )


def test_text_levels_need_an_order(frame):
    fit = sj.Logistic("state ~ `body mass`").fit(
        frame.assign(**{"body mass": frame["bmi"].astype(str)})
    )
    with pytest.raises(sj.ModelError, match="no known order"):
        sj.trend_test(fit, "body mass")
    with pytest.raises(sj.ModelError, match="scores should list"):
        sj.trend_test(fit, "body mass", scores=["normal", "obese"])
    test = sj.trend_test(fit, "body mass", scores=["normal", "overweight", "obese"])
    assert_same(test, *(sj.Logistic(f"state ~ {terms}").fit(frame) for terms in ("1", "score")))


def test_splines_and_bad_names(frame):
    fit = sj.Logistic("state ~ sex + cr(z, df=3)").fit(frame)
    assert sj.term_test(fit, "z").df == 3
    assert sj.interaction_test(fit, "sex", "z").df == 3
    with pytest.raises(sj.ModelError, match="not linear"):
        sj.effect(fit, "z")
    risks = fit.risk({"sex": ["F", "F"], "z": [0, 0.5]})["estimate"]
    odds = risks / (1 - risks)
    assert sj.effect(fit, "z", values=[0, 0.5])["estimate"][0] == pytest.approx(odds[1] / odds[0])
    with pytest.raises(sj.ModelError, match="no term 'age'"):
        sj.term_test(fit, "age")
    with pytest.raises(sj.ModelError, match="does not depend on 'z'"):
        sj.effect(fit, "sex", at={"z": 0})


def test_names_that_differ_only_in_case_stay_apart(frame):
    frame = frame.assign(Z=np.cos(frame["id"]), state=frame["state"].map(lambda s: "aA"[int(s)]))
    small, large = (
        sj.TransitionLogit(terms, transitions=["a->A", "A->a"]).fit(sj.Panel(frame))
        for terms in ("~ Z", "~ Z + z")
    )
    assert_same(sj.term_test(large, "z"), small, large)
    assert sj.term_test(large, "z", equation="a->A").df == 1


def test_a_factor_that_holds_the_intercept_leaves_it(fit_of, request):
    if "shared" in request.node.name:
        with pytest.raises(sj.ModelError, match="intercept"):
            fit_of("0 + bmi")
        return
    fit, crude = fit_of("0 + bmi + z"), fit_of("z")
    assert_same(sj.term_test(fit, "bmi"), crude, fit)
    assert sj.confounding(fit, "z").crude.loglik == pytest.approx(crude.loglik, abs=1e-5)


def test_a_product_without_its_main_effect_is_no_interaction(frame):
    fit = sj.Logistic("state ~ bmi + bmi:z").fit(frame)
    with pytest.raises(sj.ModelError, match=r"bmi \* z"):
        sj.interaction_test(fit, "bmi", "z")


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_an_exposure_may_be_true_or_false(frame, dtype):
    male = frame["sex"] == "M"
    tables = [
        sj.confounding(sj.Logistic("state ~ male + bmi").fit(frame.assign(male=own)), "male").table
        for own in (male.astype(dtype), 1 * male)
    ]
    pd.testing.assert_frame_equal(*(table.drop(columns="contrast") for table in tables))


def test_trend_reads_the_rows_that_a_transition_regression_reads(frame):
    panel = sj.Panel(frame)
    ahead = sj.TransitionLogit("~ time", covariates_at="destination").fit(panel)
    assert sj.trend_test(ahead, "time").details["scores"].tolist() == [2, 3, 4]
    line, full = (
        sj.TransitionLogit(terms, known_start=True).fit(panel)
        for terms in ("~ duration", "~ factor(duration)")
    )
    departure = sj.trend_test(line, "duration").table.set_index("test").loc["departure"]
    assert_same(departure, line, full)


@pytest.mark.parametrize(
    "labels", [("well", "ill"), ("untreated", "treated"), ("No disease", "Disease"), ("a", "b")]
)
def test_the_event_is_the_one_that_the_labels_mean(labels):
    fit = sj.Logistic("y ~ 1").fit({"y": [labels[0]] * 3 + [labels[1]]})
    assert fit.params["Intercept"] == pytest.approx(-np.log(3))


def test_scores_given_as_numbers_are_the_scores(frame):
    frame = frame.assign(dose=frame["score"].map({1: 0, 2: 0.5, 3: 2, 4: 10}))
    doses = sorted(set(frame["dose"]))
    none, line, full = (sj.Logistic(f"state ~ {t}").fit(frame) for t in ("1", "dose", "C(dose)"))
    for scores in (doses, [2 * dose for dose in doses], pd.Series(doses, doses)):
        assert_same(sj.trend_test(full, "dose", scores=scores), none, line)
    ranked = frame.assign(dose=pd.Categorical(frame["dose"], np.roll(doses, 1), ordered=True))
    test = sj.trend_test(sj.Logistic("state ~ dose").fit(ranked), "dose")
    assert test.details["scores"][f"{doses[-1]:g}"] == 1


def test_a_collinear_column_changes_no_penalised_pvalue(frame):
    frame = frame[:300].assign(twice=lambda f: 2 * f["z"])
    plain = sj.Logistic("state ~ z", firth=True).fit(frame).table()
    with pytest.warns(sj.SojournWarning, match="collinear"):
        padded = sj.Logistic("state ~ z + twice", firth=True).fit(frame).table()
    assert padded["pvalue"].iloc[:2].tolist() == pytest.approx(plain["pvalue"].tolist(), rel=1e-4)


def test_standardised_risks_are_means_of_fitted_risks(frame):
    fit = sj.Logistic("state ~ bmi * z + sex").fit(frame)
    table = sj.standardised_risks(fit, "bmi").query("measure == 'risk'")
    means = [fit.risk(frame.assign(bmi=name), average=True) for name in frame["bmi"].cat.categories]
    np.testing.assert_allclose(
        table[["estimate", "se"]], pd.concat(means)[["estimate", "se"]], 1e-6
    )
