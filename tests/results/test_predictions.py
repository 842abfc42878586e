"""Predictions against hand calculation, differential equations and plain differences."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.special import expit, logit, ndtr
from support import numerical_jacobian

import sojourn as sj
from sojourn.results.prediction import results

Z = 1.959963984540054
WOMAN = {"age": 60, "sex": "F", "treated": 1}
PEOPLE = pd.DataFrame({"age": [50, 60, 75], "sex": ["F", "M", "F"], "treated": [0, 1, 1]})
LIMITS = ["estimate", "lower", "upper"]


def generator(coefficients, age, sex, treated):
    q = np.zeros((3, 3))
    q[[0, 0, 1, 1], [1, 2, 0, 2]] = np.exp(
        coefficients.reshape(4, 4) @ [1, age, sex == "M", treated]
    )
    return q - np.diag(q.sum(axis=1))


def occupancy(coefficients, people, time):
    return np.array([expm(time * generator(coefficients, *row))[0] for row in people.to_numpy()])


def errors(fit, function):
    slopes = numerical_jacobian(function, fit.params.to_numpy(), 1e-6)
    return np.sqrt(np.einsum("i...,ij,j...->...", slopes, fit.cov.to_numpy(), slopes))


@pytest.fixture(scope="module")
def deaths():
    """Four deaths in 20 years: a rate of 0.2 whose log has the standard error 1/2."""
    ends = {"time": [1, 2, 3, 4, 10], "state": ["dead"] * 4 + ["alive"]}
    frame = pd.concat([pd.DataFrame({"time": [0] * 5, "state": "alive"}), pd.DataFrame(ends)])
    panel = sj.Panel(frame.assign(id=frame.index).reset_index(drop=True))
    return sj.MultiState("alive->dead", exact_entry="dead").fit(panel)


def test_a_case_worked_by_hand(deaths):
    def first(quantity, **options):
        return (
            deaths.with_limits("wald").predict(quantity, start="alive", **options)[LIMITS].iloc[0]
        )

    assert_allclose(first("time_in_state"), 5 * np.exp([0, -Z / 2, Z / 2]), rtol=1e-5)
    alive = np.exp(-1)  # at 5 years; its error is 0.2 * 5 * alive / 2
    expected = expit(logit(alive) + np.array([0, -Z, Z]) * 0.5 / (1 - alive))
    assert_allclose(first("occupancy", times=5), expected, rtol=1e-5)
    assert first("time_in_state", discount=0.05)["estimate"] == pytest.approx(4)
    assert first("passage_probability", times=5, to="dead")["estimate"] == pytest.approx(1 - alive)
    assert first("passage_time", times=5, to="dead")["estimate"] == pytest.approx(5 * (1 - alive))
    early = first("passage_time_if_reached", times=5, to="dead")["estimate"]
    assert early == pytest.approx(5 - 5 * alive / (1 - alive))
    visits = first("expected_visits", times=5, totals={"dead": 100})["estimate"]
    assert visits == pytest.approx(100 * (1 - alive))


def test_rows_and_times_keep_their_order_and_limits(cohort_fit):
    table = cohort_fit.predict("occupancy", times=[5, 0, 1], start="well", newdata=PEOPLE)
    assert list(table) == ["row", "time", "state", *LIMITS]
    assert table["time"][:9].tolist() == [5] * 3 + [0] * 3 + [1] * 3
    assert_allclose(table.query("time == 0")[LIMITS], np.tile([[1], [0], [0]], (3, 3)))
    value = occupancy(cohort_fit.params.to_numpy(), PEOPLE, 5)
    half = Z * errors(cohort_fit, lambda c: logit(occupancy(c, PEOPLE, 5)))
    expected = expit(logit(value).ravel()[:, None] + half.ravel()[:, None] * [0, -1, 1])
    assert_allclose(table.query("time == 5")[LIMITS], expected, rtol=1e-4)


@pytest.mark.parametrize("ratio", [False, True])
def test_a_weighted_contrast_of_averages(cohort_fit, ratio):
    free, natural = (np.log, np.exp) if ratio else (np.arctanh, np.tanh)

    def contrast(c):
        a, b = ([0.2, 0.3, 0.5] @ occupancy(c, PEOPLE.assign(treated=x), 4) for x in (1, 0))
        return free(a / b if ratio else a - b)

    options = {"times": 4, "start": "well", "average": True, "weights": "w", "ratio": ratio}
    table = cohort_fit.contrast(
        "occupancy", {"treated": 1}, {"treated": 0}, newdata=PEOPLE.assign(w=[2, 3, 5]), **options
    )
    middle, half = contrast(cohort_fit.params.to_numpy()), Z * errors(cohort_fit, contrast)
    assert list(table) == ["time", "state", *LIMITS]
    assert_allclose(table[LIMITS], natural(middle[:, None] + half[:, None] * [0, -1, 1]), rtol=1e-4)


@pytest.mark.parametrize("average", [False, True])
def test_blocks_and_threads_do_not_matter(cohort_fit, cohort, monkeypatch, average):
    options = {"times": [2, np.inf], "history": cohort, "average": average}
    whole = cohort_fit.predict("time_in_state", **options)
    monkeypatch.setattr(results, "_ROWS", 150)
    monkeypatch.setenv("SOJOURN_THREADS", "2")
    pd.testing.assert_frame_equal(cohort_fit.predict("time_in_state", **options), whole, rtol=1e-6)


def test_totals_and_their_bounds(cohort_fit):
    options = {"times": [10, np.inf], "start": "well", "newdata": WOMAN, "discount": 0.03}
    each = cohort_fit.predict("time_in_state", **options)["estimate"].to_numpy().reshape(2, 3)
    totals = {
        "qaly": {"well": 1, "ill": 0.6},
        "net": {"well": 10, "ill": -90},
        "all": cohort_fit.states,
    }
    table = cohort_fit.predict("time_in_state", totals=totals, **options)
    assert_allclose(table["estimate"], (each @ [[1, 10, 1], [0.6, -90, 1], [0, 0, 1]]).ravel())
    everything = (1 - np.exp([-0.3, -np.inf])) / 0.03
    assert_allclose(table.query("state == 'all'")[LIMITS], np.tile(everything, (3, 1)).T)
    assert (table.query("state != 'all'").eval("lower < estimate < upper")).all()


def test_passage_to_a_state_that_can_be_missed(cohort_fit):
    options = {"start": "well", "newdata": PEOPLE, "to": "ill", "average": True}
    rates = np.array(
        [generator(cohort_fit.params.to_numpy(), *row)[0] for row in PEOPLE.to_numpy()]
    )
    ever, wait = -rates[:, 1] / rates[:, 0], -1 / rates[:, 0]
    estimates = [
        cohort_fit.predict(quantity, **options)["estimate"][0]
        for quantity in ("passage_probability", "passage_time", "passage_time_if_reached")
    ]
    assert_allclose(estimates, [ever.mean(), np.inf, ever @ wait / ever.sum()])


def test_starts_from_columns_panels_and_histories(cohort_fit, cohort):
    frame = cohort.table.frame
    for keyword, rows in (
        ("newdata", frame.groupby("id").head(1)),
        ("history", frame.groupby("id").tail(1)),
    ):
        by_panel = cohort_fit.predict(times=2, **{keyword: cohort})
        by_column = cohort_fit.predict(times=2, newdata=rows, start="state")
        assert by_panel["id"].unique().tolist() == rows["id"].tolist()
        assert_allclose(by_panel[LIMITS], by_column[LIMITS], atol=1e-6)
    change = {"quantity": "occupancy", "scenario": {"sex": "M"}, "reference": {}, "times": 2}
    assert_allclose(
        cohort_fit.contrast(**change, history=cohort)[LIMITS],
        cohort_fit.contrast(**change, newdata=rows, start="state")[LIMITS],
        atol=1e-6,
    )


def test_a_path_multiplies_its_pieces(cohort_fit):
    c, path = cohort_fit.params.to_numpy(), {"time": [0, 2], "treated": [0, 1]}
    table = cohort_fit.predict(times=5, start="well", newdata={"age": 60, "sex": "F"}, path=path)
    expected = expm(2 * generator(c, 60, "F", 0)) @ expm(3 * generator(c, 60, "F", 1))
    assert_allclose(table["estimate"], expected[0])


@pytest.mark.parametrize("max_age", [85, np.inf])
def test_life_expectancy_solves_the_forward_equation(aged_fit, max_age):
    lag, c = aged_fit.clock.lag, aged_fit.params.to_numpy()

    def forward(age, y):
        return [*(y[:3] @ generator(c, age - lag, "F", 1)), *y[:2]]

    table = aged_fit.life_expectancy([60, 75], start="well", newdata=WOMAN, max_age=max_age)
    assert table["state"].tolist() == ["well", "ill", "total"] * 2
    for age, rows in table.groupby("age"):
        years = solve_ivp(forward, (age, min(max_age, 150)), np.eye(5)[0], "LSODA", rtol=1e-8).y[
            3:, -1
        ]
        assert_allclose(rows["estimate"], [*years, years.sum()], rtol=5e-4)
    assert table.eval("lower < estimate < upper").all()


def test_the_three_kinds_of_interval_agree(cohort_fit):
    options = {"times": 5, "start": "well", "newdata": PEOPLE, "average": True}
    delta = cohort_fit.predict(**options)
    for interval in ("draws", cohort_fit.bootstrap(200)):
        other = cohort_fit.predict(**options, interval=interval)
        assert_allclose(other[LIMITS], delta[LIMITS], atol=0.02)
    assert cohort_fit.predict(**options, interval=None)["lower"].isna().all()


def test_a_rate_of_zero_still_has_an_upper_limit():
    """With no event in 100 years, the profile limit of the rate is 1.92 / 100."""
    frame = pd.DataFrame({"id": np.repeat(range(50), 2), "time": [0, 2] * 50, "state": "a"})
    with pytest.warns(sj.SojournWarning):
        fit = sj.MultiState("a->b").fit(sj.Panel(frame))
    for interval in ("delta", "draws", fit.bootstrap(20)):
        risk = fit.predict(times=10, start="a", interval=interval)[LIMITS].iloc[1]
        assert_allclose(risk, [0, 0, 1 - np.exp(-0.19207)], atol=1e-3)
    assert fit.predict(times=1, start="a", level=0.99)["upper"][1] == pytest.approx(
        0.0326, rel=0.02
    )
    assert fit.predict("time_in_state", start="a")[LIMITS].iloc[0].tolist() == pytest.approx(
        [np.inf, 100 / 1.9207, np.inf], rel=1e-2
    )


def test_age_at_entry_is_not_taken_for_age(cohort_fit, tmp_path):
    cohort_fit.save(tmp_path / "fit.json")
    for fit in (cohort_fit, sj.load(tmp_path / "fit.json")):
        with pytest.raises(sj.ModelError, match="age at entry"):
            fit.life_expectancy(70, start="ill", newdata=WOMAN, max_age=72)


def test_a_saved_fit_predicts_alike(aged_fit, tmp_path):
    aged_fit.save(tmp_path / "fit.json")
    loaded, options = sj.load(tmp_path / "fit.json"), {"start": "ill", "newdata": WOMAN}
    pd.testing.assert_frame_equal(
        loaded.life_expectancy(70, **options), aged_fit.life_expectancy(70, **options)
    )
    with pytest.raises(sj.SojournError, match="needs the data"):
        loaded.predict(times=1, interval="bootstrap", **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"newdata": {"age": 60, "sex": "F"}}, "needs a value for 'treated'"),
        ({"newdata": None}, "none is assumed"),
        ({"newdata": PEOPLE.assign(age=[50, None, 60])}, "missing at row 1"),
        ({"newdata": WOMAN | {"sex": "X"}}, "never saw the level 'X'"),
        ({"quantity": "prevalence"}, "Cannot predict"),
        ({"start": None}, "Give start="),
        ({"start": "sex"}, "not one of"),
        ({"times": [-1]}, "none negative"),
        ({"discount": 0.1}, "does not apply"),
        ({"totals": {"well": "much"}}, "finite numbers"),
        ({"weights": "age"}, "average=True"),
        ({"weights": [-1], "average": True}, "not be negative"),
        ({"ageing": "height"}, "no covariate 'height'"),
        ({"ageing": {"age": -1}, "times": np.inf}, "not everyone is absorbed"),
        ({"path": {"time": [1, 2], "treated": [0, 1]}}, "start at 0"),
        ({"interval": "exact"}, "no interval"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_questions(cohort_fit, change, message):
    with pytest.raises(sj.SojournError, match=message):
        cohort_fit.predict(**{"times": 1, "start": "well", "newdata": WOMAN} | change)


@pytest.mark.parametrize("argument", ["history", "newdata"])
def test_a_subject_with_no_state_is_not_dropped_in_silence(argument):
    fit = sj.MultiState(sj.illness_death(recovery=True)).fit(sj.demo_panel(200))
    panel = sj.Panel({"id": [1, 2], "time": [0, 0], "state": ["ill", None]})
    with pytest.warns(sj.SojournWarning, match=r"1 subject .*\(subject 2\)"):
        assert set(fit.predict("occupancy", times=[1], **{argument: panel})["id"]) == {1}


def test_age_in_years_with_time_in_months(aged_fit, cohort):
    months = cohort.table.frame.eval("age = age + time").eval("time = 12 * time")
    fit, asked = aged_fit.model.fit(sj.Panel(months)), {"start": "well", "newdata": WOMAN}
    monthly = fit.life_expectancy([70], **asked)
    assert_allclose(
        monthly[LIMITS], 12 * aged_fit.life_expectancy([70], **asked)[LIMITS], rtol=1e-3
    )


def test_a_scenario_goes_on_from_each_history_while_age_advances(cohort):
    frame = cohort.table.frame.eval("age = age + time")
    model = sj.MultiState(
        sj.illness_death(recovery=True), "~ age + treated", exact_entry="dead", advancing="age"
    )
    fit, asked = model.fit(panel := sj.Panel(frame)), {"times": 3, "average": True}
    last = frame.groupby("id").tail(1)
    ours = fit.contrast("occupancy", {"treated": 1}, {"treated": 0}, history=panel, **asked)
    treated, others = (
        fit.predict(newdata=last.assign(treated=arm), start="state", **asked) for arm in (1, 0)
    )
    assert_allclose(ours["estimate"], treated["estimate"] - others["estimate"], atol=1e-6)


def _with_centres():
    frame = sj.demo_panel(400).table.frame
    panel = sj.Panel(frame.assign(centre=frame["id"] % 12))
    formula = {"well->ill": "~ sex + treated + (1 | centre)", "ill->dead": "~ sex + treated"}
    return sj.MultiState(sj.illness_death(recovery=True), formula).fit(panel), panel


def _weibull_history():
    history = sj.demo_history(150)
    return sj.SemiMarkov("weibull", "~ arm + age").fit(history), history


@pytest.mark.parametrize(
    ("study", "options"),
    [
        (_with_centres, {}),
        (_with_centres, {"random": "marginal"}),
        (_weibull_history, {"start": "treated"}),
    ],
)
def test_slopes_by_predictor_are_those_by_each_direction(study, options, monkeypatch):
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        fit, data = study()
    quick = fit.predict(times=2, newdata=data, average=True, **options)
    usual = type(fit).dynamics
    slow = property(lambda own: usual.__get__(own)._replace(by_predictors=False))
    monkeypatch.setattr(type(fit), "dynamics", slow)
    whole = fit.predict(times=2, newdata=data, average=True, **options)
    assert not quick.equals(whole)
    pd.testing.assert_frame_equal(quick, whole, atol=2e-5)


def _lifetimes(lengths, event="dead", **covariates):
    rows = {"id": range(len(lengths)), "state": "entry", "start": 0.0, "stop": lengths}
    return sj.EventHistory(pd.DataFrame(rows | {"event": event} | covariates), event="event")


def test_a_gompertz_interval_is_the_same_in_years_and_in_seconds():
    rng = np.random.default_rng(1)
    x = rng.normal(size=400)
    years = np.log1p(5 * rng.exponential(size=400) * np.exp(-0.4 * x)) * 10
    found = [
        sj.SemiMarkov("gompertz", "~ x")
        .fit(_lifetimes(years * unit, x=x))
        .predict(times=20 * unit, start="entry", newdata={"x": 0})[["lower", "upper"]]
        for unit in (1, 31_557_600)
    ]
    np.testing.assert_allclose(*found, atol=1e-5)


def test_herds_that_differ_as_much_as_their_members_add_to_the_spread_of_log_lengths():
    rng, herd = np.random.default_rng(1), np.arange(1200) % 30
    lengths = 280 * np.exp(0.03 * rng.normal(size=30)[herd] + 0.02 * rng.normal(size=1200))
    fit = sj.SemiMarkov("lognormal", "~ (1 | herd)").fit(_lifetimes(lengths, herd=herd))
    found = fit.predict(times=[267, 276, 293], start="entry", random="marginal")
    logs = np.log(lengths)
    expected = ndtr((logs.mean() - np.log([267, 276, 293])) / logs.std())
    np.testing.assert_allclose(found.query("state == 'entry'")["estimate"], expected, atol=0.005)


def test_fixed_rates_give_a_prediction_no_width_whatever_else_is_estimated():
    rng = np.random.default_rng(0)
    frame = sj.ContinuousProcess({"a->b": 0.3}).simulate(
        200, range(5), start={"a": 0.8, "b": 0.2}, seed=rng
    )
    frame["state"] = rng.normal(4.0 * frame["state"].cat.codes)
    hidden = sj.Hidden({"a": "normal", "b": "normal"})
    model = sj.MultiState("a->b", hidden=hidden)
    fit = model.fit(sj.Panel(frame), fixed={"a->b:Intercept": np.log(0.3)})
    found = fit.predict(times=2, start="a").iloc[0]
    np.testing.assert_allclose(found[LIMITS].astype(float), np.exp(-0.6), rtol=1e-9)
