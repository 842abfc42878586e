"""Fitting, simulating, saving and diagnosing models with hidden states."""

import math
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest

import sojourn as sj

RATES = {"well->ill": 0.2, "well->dead": 0.05, "ill->dead": 0.3}
ONCE = sj.Control(restarts=0)


@cache
def cohort():
    """Simulated visits with the true state, a misread one, and a measurement."""
    rng, size = np.random.default_rng(3), 400
    x, age = rng.integers(0, 2, size), rng.uniform(50, 70, size)
    process = sj.ContinuousProcess({move: rate * np.exp(0.4 * x) for move, rate in RATES.items()})
    times = np.cumsum(rng.uniform(0.5, 1.5, (size, 6)), axis=1)
    start = {"well": 0.7, "ill": 0.3}
    frame = process.simulate(size, times, start=start, exact_entry="dead", seed=rng)
    true, own = frame["state"].cat.codes.to_numpy(), frame["id"] - 1
    seen = true ^ ((true < 2) & (rng.random(len(true)) < 0.08))
    return frame.assign(
        true=frame["state"].astype(str),
        state=np.array(["well", "ill", "dead"])[seen],
        y=np.where(true < 2, rng.normal(90 - 30 * true, 10), 999),
        x=x[own],
        age=age[own] + frame["time"],
        copies=1 + own % 2,
    )


def model(formula="~ 1", **options):
    return sj.MultiState(list(RATES), formula, exact_entry="dead", **options)


MISREAD = model(hidden=sj.Misclassified("well<->ill"))
OUTCOMES = {"well": "normal", "ill": "normal", "dead": sj.Outcome("constant", value=999)}
MODELS = {
    "misread": (model({"well->ill": "~ x"}, hidden=sj.Misclassified("well<->ill", "~ x")), "state"),
    "measured": (model(hidden=sj.Hidden(OUTCOMES, initial_formula="~ x")), "y"),
    "cuts": (model(cuts=[3], hidden=sj.Misclassified("well<->ill")), "state"),
    "ageing": (model({"ill->dead": "~ age"}, advancing="age"), "true"),
}


@cache
def fitted(name):
    chosen, column = MODELS[name]
    return chosen.fit(sj.Panel(cohort(), state=column), control=ONCE)


@pytest.mark.parametrize("name", MODELS)
def test_simulating_and_refitting_recovers_the_parameters(name):
    fit = fitted(name)
    new = fit.simulate(seed=1)
    assert new.n_subjects == fit.n_subjects
    refit = fit.model.fit(new, start=fit.params, control=ONCE)
    assert ((refit.params - fit.params).abs() < 4 * refit.se).all()
    fresh = fit.simulate(50, times=[0, 1, 2], start="well", newdata={"x": 1, "age": 60}, seed=1)
    assert fit.viterbi(fresh)["id"].nunique() == 50


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_answers_as_the_original(name, tmp_path):
    fit, panel = fitted(name), sj.Panel(cohort().query("id < 4"), state=MODELS[name][1])
    fit.save(tmp_path / "fit.json")
    loaded = sj.load(tmp_path / "fit.json")
    assert loaded.model == fit.model
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.viterbi(panel), fit.viterbi(panel))
    ours, theirs = (f.predict(times=[2], history=panel) for f in (fit, loaded))
    pd.testing.assert_frame_equal(ours, theirs)
    assert ours.groupby("id")["estimate"].sum().tolist() == pytest.approx([1, 1, 1])


def test_order_units_and_weights_change_only_what_they_should():
    frame = cohort()
    weighted = MISREAD.fit(sj.Panel(frame), weights=sj.Frequency("copies"))
    repeated = pd.concat([frame, frame.query("copies == 2").assign(id=lambda f: -f["id"])])
    days = repeated.assign(time=repeated["time"] * 365).sample(frac=1, random_state=0)
    fit = MISREAD.fit(sj.Panel(days))
    np.testing.assert_allclose(
        fit.params + np.log(365) * (np.arange(6) < 3), weighted.params, atol=1e-5
    )
    np.testing.assert_allclose(fit.se, weighted.se, rtol=1e-4)
    assert (fit.n_obs, fit.n_subjects) == (weighted.n_obs, weighted.n_subjects)
    robust = MISREAD.fit(sj.Panel(frame), cluster="id")
    np.testing.assert_allclose(robust.se, MISREAD.fit(sj.Panel(frame)).se, rtol=0.35)


def test_the_recursion_equals_the_rows_and_can_be_tested_against_them():
    panel = sj.Panel(cohort(), state="true")
    plain, cut = model().fit(panel), model(cuts=[3]).fit(panel)
    values = {**plain.params, "*:period[2]": 0}
    assert model(cuts=[3]).loglik(panel, values) == pytest.approx(plain.loglik, abs=1e-8)
    assert sj.lr_test(plain, cut).df == 3
    assert cut.rates().groupby("period").size().tolist() == [3, 3]
    one = model({"ill->dead": "~ period * x"}, cuts=[3]).fit(panel)
    assert one.n_params == 6
    assert "Rates per unit of time" in one.summary()


def test_the_number_of_steps_gives_the_stated_accuracy():
    fit = fitted("ageing")
    assert any("steps an interval" in note for note in fit.notes)
    fine = model(fit.model.formula, advancing="age", steps=24)
    exact = fine.fit(fit.source.data, start=fit.params, control=ONCE)
    assert ((fit.params - exact.params).abs() < 0.01 * exact.se).all()
    assert fit.loglik == pytest.approx(exact.loglik, abs=0.01)


def test_a_spline_in_age_advances_and_predicts():
    spline = model({"ill->dead": "~ cr(age, df=2)"}, advancing="age")
    fit = spline.fit(sj.Panel(cohort(), state="true"), control=ONCE)
    assert fit.loglik >= fitted("ageing").loglik - 0.01
    predicted = fit.predict(times=[3], start="ill", newdata={"age": 60})["estimate"]
    np.testing.assert_allclose(
        predicted, fit.process(age=60).transition_matrix(3).loc["ill"], atol=1e-6
    )


def test_exchangeable_states_come_in_order_of_their_outcome():
    rng = np.random.default_rng(0)
    frame = sj.ContinuousProcess({"a->b": 0.1, "b->a": 0.4}).simulate(
        60, range(12), start="a", seed=0
    )
    panel = sj.Panel(frame.assign(state=rng.poisson(np.where(frame["state"] == "a", 9, 2))))
    fit = sj.MultiState(
        "a<->b", hidden=sj.Hidden(dict.fromkeys("ab", "poisson"), initial=["a", "b"], origin=-30)
    ).fit(panel, fixed={"initial[b]:Intercept": 0})
    assert np.exp(
        fit.params[["state[a]:Intercept", "state[b]:Intercept"]]
    ).tolist() == pytest.approx([2, 9], rel=0.15)
    assert any("could be exchanged" in note for note in fit.notes)


def test_labels_that_have_switched_are_reported():
    frame = cohort().assign(state=lambda f: f["state"].replace({"well": "ill", "ill": "well"}))
    start = {"error*": 2.0}
    with pytest.warns(sj.SojournWarning, match="more often than as itself"):
        fit = MISREAD.fit(sj.Panel(frame), start=start, control=ONCE)
    assert {problem.kind for problem in fit.problems} == {"label_switching"}


def test_a_state_that_shrinks_onto_a_detection_limit_is_reported():
    frame = (
        cohort().query("id < 30").assign(y=lambda f: f["y"].clip(upper=85).mask(f["y"] == 999, 999))
    )
    with pytest.warns(sj.SojournWarning):
        fit = model(hidden=sj.Hidden(OUTCOMES)).fit(
            sj.Panel(frame, state="y"),
            start={"y[well]:Intercept": 85, "y[well]:sd": 0.01},
            control=sj.Control(restarts=0, max_iterations=30),
        )
    assert ("degenerate", ("y[well]:sd",)) in [(p.kind, p.params) for p in fit.problems]


def test_error_rates_that_two_visits_cannot_identify_are_reported():
    frame = sj.ContinuousProcess({"a->b": 0.3, "b->a": 0.3}).simulate(
        500, [0, 1], start={"a": 0.5, "b": 0.5}, seed=0
    )
    with pytest.warns(sj.SojournWarning):
        fit = sj.MultiState("a<->b", hidden=sj.Misclassified("a<->b")).fit(
            sj.Panel(frame), control=ONCE
        )
    flagged = {
        key for p in fit.problems if p.kind in ("not_identified", "boundary") for key in p.params
    }
    assert {"error[a->b]:Intercept", "error[b->a]:Intercept"} <= flagged
    assert fit.se.filter(like="error").isna().all()


def test_phases_that_can_be_swapped_are_reported_and_history_finds_the_phase():
    truth = sj.ContinuousProcess({"1a->1b": 2.0, "1a->2": 0.1, "1b->2": 0.6})
    frame = truth.simulate(1500, [0, 1, 6], start="1a", exact_entry=2, seed=0)
    panel = sj.Panel(frame.assign(state=frame["state"].astype(str).str[0]))
    with pytest.warns(sj.SojournWarning, match="can be swapped"):
        fit = sj.MultiState("1->2", exact_entry=2, phases=1).fit(panel, control=ONCE)
    waiting = sj.Panel(pd.DataFrame({"id": 1, "time": [0, 2], "state": 1}))
    survival = fit.process().occupancy([2, 3], start=1)["1"].to_numpy()
    assert fit.predict(times=[1], history=waiting)["estimate"][0] == pytest.approx(
        survival[1] / survival[0]
    )
    assert set(fit.simulate(seed=0).labels) == {"1", "2"}


def test_a_misread_absorbing_state_does_not_end_simulated_records():
    hidden = sj.Misclassified("a<->b", initial="a")
    panel = sj.Panel(
        pd.DataFrame({"id": np.repeat(range(50), 5), "time": [*range(5)] * 50, "state": "a"})
    )
    fit = sj.MultiState("a->b", hidden=hidden).fit(panel, fixed={"a->b:Intercept": 0, "error*": -2})
    assert len(fit.simulate(seed=0)) == len(panel)


def test_a_row_left_out_makes_an_exact_transition_an_entry():
    frame = pd.DataFrame({"id": 1, "time": [0, 1, 2], "state": ["a", None, "c"]})
    with pytest.warns(sj.SojournWarning, match="Left out 1 row"):
        loglik = sj.MultiState("a->b->c", exact_times=True).loglik(sj.Panel(frame), {"*": 0})
    assert loglik == pytest.approx(math.log(2 * math.exp(-2)))


def test_records_may_start_in_an_absorbing_state_that_is_seen_with_error():
    rng = np.random.default_rng(0)
    frame = sj.ContinuousProcess({"a->b": 0.2}).simulate(800, [0, 2, 3, 4, 5], start="a", seed=0)
    onset = frame[frame["state"] == "b"].groupby("id")["time"].min().reindex(range(1, 801))
    times = np.tile([2.0, 3, 4, 5], 800)
    seen = (times >= onset.to_numpy().repeat(4)) ^ (rng.random(len(times)) < 0.1)
    columns = {"id": np.arange(800).repeat(4), "time": times, "state": np.where(seen, "b", "a")}
    panel = sj.Panel(pd.DataFrame(columns))
    truth = np.log([0.2, 1 / 9, 1 / 9, math.expm1(0.4)])
    for options in {}, {"initial": "a", "origin": 0}:
        fit = sj.MultiState("a->b", hidden=sj.Misclassified("a<->b", **options)).fit(panel)
        assert fit.n_params == 4 - bool(options)
        assert (abs(fit.params - truth[: fit.n_params]) < 3 * fit.se).all()


def test_a_later_visit_never_stands_in_for_an_unusable_first_one():
    frame = pd.DataFrame(
        {
            "id": [1, 1, 2, 2, 2, 3, 3, 3, 3],
            "time": [0, 1, 0, 1, 2, 0, 1, 2, 3],
            "state": ["well", "ill", "well", "ill", "dead", "well", "ill", "ill", "dead"],
            "x": [0, 1, None, 1, 1, None, 1, 2, 1],
            "sure": [0, 0, 0, 0, 0, 0, 0, 1, 0],
        }
    )
    chosen = model("~ x", hidden=sj.Misclassified("well<->ill", initial="well", known="sure"))
    with pytest.warns(sj.SojournWarning) as caught:
        loglik = chosen.loglik(sj.Panel(frame), {"*": -1})
    assert "3 rows of subjects whose first visit is unusable" in str(caught[-1].message)
    assert loglik == pytest.approx(chosen.loglik(sj.Panel(frame.loc[[0, 1, 7, 8]]), {"*": -1}))


@pytest.mark.parametrize("column", ["y", "error"])
def test_a_code_for_death_is_not_read_as_a_count(column):
    true = cohort()["true"]
    counts = np.random.default_rng(0).poisson(np.where(true == "ill", 7, 2))
    panel = sj.Panel(
        cohort().assign(**{column: np.where(true == "dead", 999, counts)}), state=column
    )
    hidden = sj.Hidden(OUTCOMES | dict.fromkeys(["well", "ill"], "poisson"))
    fit = sj.MultiState(list(RATES), hidden=hidden).fit(panel, control=ONCE)
    means = np.exp(fit.params.filter(like=column + "["))
    assert means.tolist() == pytest.approx([2, 7], rel=0.05)
    assert f"{column}[ill]:Intercept" in fit.summary()
    assert fit.absorbing_states == ("dead",)


def test_a_constant_zero_can_also_be_a_count():
    hidden = sj.Hidden({"a": "poisson", "b": sj.Outcome("constant", value=0)}, initial="a")
    panel = sj.Panel(pd.DataFrame({"id": 1, "time": [0, 1], "state": [1, 0]}))
    fit = sj.MultiState("a->b", hidden=hidden).fit(panel, fixed={"*": 0})
    assert math.exp(fit.loglik) == pytest.approx((math.exp(-2) + 1 - math.exp(-1)) / math.e)
    assert fit.absorbing_states == ()


def test_simulation_reveals_only_the_known_and_the_exactly_timed():
    frame = cohort().assign(truth=lambda f: f["true"].where(f["true"] == "dead"))
    frame["y"] = frame["y"].replace(999, 20)
    hidden = sj.Hidden(dict.fromkeys(["well", "ill", "dead"], "normal"), known="truth")
    values = {"*->*": -1, "y*:Intercept": 0, "y*:sd": 1, "initial*": 0}
    chosen = sj.MultiState("well->ill,well->dead", exact_entry="dead", hidden=hidden)
    new = chosen.fit(sj.Panel(frame, state="y"), fixed=values).simulate(seed=0).table.frame
    assert set(new["truth"].dropna()) == {"dead"}
    assert not new.dropna(subset="truth")["id"].duplicated().any()


def test_a_panel_of_dates_is_decoded_on_the_fitted_clock():
    days = pd.to_timedelta((cohort()["time"] + cohort()["id"] % 5) * 365, "D")
    frame = cohort().assign(time=pd.Timestamp("2001-01-01") + days)
    fit = MODELS["cuts"][0].fit(sj.Panel(frame), fixed={"*": -1})
    own = sj.Panel(frame.query("id == 4"), time_unit="days")
    for answer in fit.posterior, lambda panel: fit.predict(times=[1], history=panel):
        whole = answer(fit.source.data).query("id == 4").reset_index(drop=True)
        pd.testing.assert_frame_equal(answer(own), whole)


def test_repeats_of_an_absorbing_state_are_a_note_and_change_nothing():
    deaths = cohort().query("state == 'dead'")
    frame = pd.concat([cohort(), deaths.assign(time=deaths["time"] + 1, x=np.nan)])
    fit = MODELS["misread"][0].fit(sj.Panel(frame), control=ONCE)
    assert fit.loglik == pytest.approx(fitted("misread").loglik)
    assert f"Left out {len(deaths)} rows that repeat an absorbing state." in fit.notes


def test_a_censoring_code_that_the_fitted_data_lack_can_be_decoded():
    fit = model(censored="alive").fit(sj.Panel(cohort(), state="true"))
    assert fit.loglik == pytest.approx(model().fit(fit.source.data).loglik)
    new = sj.Panel(pd.DataFrame({"id": 1, "time": [0, 1], "state": ["ill", "alive"]}))
    assert fit.viterbi(new)["state"].tolist() == ["ill", "ill"]


def test_the_plot_shows_the_path_and_the_posterior():
    fit = fitted("misread")
    ax, path = sj.plot_subject(fit, 2), fit.viterbi().query("id == 2")
    assert ax.lines[0].get_ydata().tolist() == path["state"].cat.codes.tolist()
    assert len(ax.collections[0].get_sizes()) == 3 * len(path)
    with pytest.raises(sj.DataError, match="no subject 'nobody'"):
        sj.plot_subject(fit, "nobody")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: model(cuts=[3, 1]), "increasing"),
        (lambda: model(censored={"well": ["ill"]}), "is a state"),
        (lambda: model(censored={"x": ["sick"]}), "no state 'sick'"),
        (lambda: model(phases="dead"), "never left"),
        (lambda: model(advancing="age"), "no rate's formula"),
        (lambda: model(steps=4), "needs advancing"),
        (lambda: model(exact_times=True, observation_type="how"), "not both"),
        (lambda: model(hidden=sj.Misclassified("ill->dead")), "exactly timed"),
        (lambda: model(hidden=sj.Misclassified("well->ill", initial={"well": 0.5})), "sum to 1"),
        (lambda: model(hidden=sj.Hidden({"well": "normal"})), "its outcome"),
        (lambda: model(hidden=sj.Hidden(OUTCOMES | {"dead": "normal"})), "without error"),
        (lambda: sj.Outcome("gaussian"), "no family"),
        (lambda: sj.Outcome("binomial"), "needs trials"),
        (lambda: sj.MultiState(censored="alive"), "list the transitions"),
    ],
)
def test_a_faulty_model_is_refused(build, message):
    with pytest.raises(sj.ModelError, match=message):
        build()


@pytest.mark.parametrize(
    ("faulty", "column", "message"),
    [
        (model(cuts=[100]), "true", "Nobody is followed between the times 100 and inf"),
        (model("~ x", advancing="x"), "true", "'x' should grow by 1"),
        (model(observation_type="age"), "true", "should be 1 or 'snapshot'"),
        (
            model(hidden=sj.Misclassified([], initial=["well", "ill"])),
            "state",
            r"cannot give .* rows? \d+",
        ),
        (model(hidden=sj.Misclassified("well<->ill", known="age")), "state", "should be 1 where"),
        (model(hidden=sj.Misclassified("well<->ill", origin=1)), "state", "before the origin"),
        (
            model(hidden=sj.Hidden(OUTCOMES | dict.fromkeys(["well", "ill"], "beta"))),
            "y",
            "No state can give",
        ),
        (
            sj.MultiState("well->ill->dead", exact_times=True),
            "true",
            "exactly timed move from 'well' to 'dead'",
        ),
    ],
)
def test_faulty_data_are_refused_with_the_place(faulty, column, message):
    with warnings.catch_warnings(), pytest.raises(sj.DataError, match=message):
        faulty.fit(sj.Panel(cohort(), state=column))


def test_first_visits_that_all_show_one_state_say_nothing_about_errors():
    frame = cohort()
    starts_well = frame.groupby("id")["true"].transform("first") == "well"
    frame = frame.assign(state=frame["state"].where(frame["id"].duplicated(), "well"))[starts_well]
    guessed, told = (
        model(hidden=sj.Misclassified("well<->ill", **known)).fit(sj.Panel(frame))
        for known in ({}, {"first_known": True})
    )
    assert "taken as known" in " ".join(guessed.sample.notes)
    pd.testing.assert_series_equal(guessed.params, told.params)


def test_a_simulated_record_keeps_the_phase_that_it_has_reached():
    """Ill from time 0 and seen from time 5, so those still ill are nearly all in the slow phase."""
    rates = {"1a->1b": 1.0, "1a->2": 1.0, "1b->2": 0.05}
    frame = sj.ContinuousProcess(rates).simulate(3000, [0, 0.3, 1, 5, 6], start="1a", seed=0)
    frame["state"] = frame["state"].astype(str).str[0]
    alive = frame.query("time == 5 and state == '1'")["id"]
    late = frame["id"].isin(alive[::2])
    frame = frame.assign(late=late)[~late | (frame["time"] >= 5)]
    hidden = sj.Misclassified([], origin=0, initial=["1"])
    fit = sj.MultiState("1->2", phases={1: 2}, hidden=hidden).fit(sj.Panel(frame))
    replica = fit.simulate(sj.Panel(frame.query("late")), seed=1).table.frame
    assert (replica.query("time == 6")["state"] == "2").mean() == pytest.approx(0.05, abs=0.03)
