"""Predictions from Cox models, against enumeration, differences and resampling."""

import dataclasses
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.formulas import design
from sojourn.likelihoods.partial import PartialByLevel
from sojourn.models.bouts import forecast
from sojourn.results.source import Options

PATIENT = {"age": 60.0, "arm": "new", "site": "b"}
ASKED = {"times": [0.5, 2.0], "start": "treated", "newdata": PATIENT}
NUMBERS = ["estimate", "se", "lower", "upper"]


@cache
def rows(n=300):
    history = sj.demo_history(n)
    frame = (
        history.to_frame().query("stop > start").drop(columns=["entered", "end"], errors="ignore")
    )
    event = np.array([*history.states, "none"])[history.destination]
    site = np.array(list("ab"))[frame["id"] % 2]
    return frame.assign(event=event, site=site, centre=frame["id"] % 20, w=1 + frame["id"] % 3)


def history(frame=None):
    return sj.EventHistory(rows() if frame is None else frame, state="state")


@cache
def fitted(clock="forward"):
    return sj.Cox("~ age + arm", clock=clock).fit(history())


def increments(fit, **patient):
    table = fit.cumulative_hazard(**patient)
    steps = table["estimate"] - table.groupby("transition")["estimate"].shift(fill_value=0.0)
    return table.assign(step=steps).sort_values("age")


def test_a_product_of_matrix_exponentials_gives_every_quantity():
    fit, rate, begin, end = fitted(), 0.1, 0.25, 2.25
    now, last = np.eye(4)[0], begin
    lived, entries = np.zeros((2, 4))
    for name, time, _, step in (
        increments(fit, age=60, arm="new").query("@begin < age <= @end").to_numpy()
    ):
        source, target = map(fit.states.index, name.split("->"))
        lived += now * (np.exp(-rate * (last - begin)) - np.exp(-rate * (time - begin))) / rate
        move = np.outer(np.eye(4)[source], np.eye(4)[target] - np.eye(4)[source])
        after = now @ expm(step * move)
        entries[target] += (after - now)[target] * np.exp(-rate * (time - begin))
        now, last = after, time
    lived += now * (np.exp(-rate * (last - begin)) - np.exp(-rate * (end - begin))) / rate
    asked = ASKED | {"times": end - begin, "start_time": begin}
    assert_allclose(fit.predict(**asked)["estimate"], now, atol=1e-9)
    assert_allclose(
        fit.predict("time_in_state", discount=rate, **asked)["estimate"], lived, atol=1e-9
    )
    found = fit.predict("expected_visits", discount=rate, **asked)
    assert_allclose(found["estimate"], entries, atol=1e-9)


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_passage_is_occupancy_of_an_absorbing_state(clock):
    fit = fitted(clock)
    dead, alive = {"dead": ["dead"]}, {"alive": ["treated", "response", "relapse"]}
    for passage, quantity, totals in (
        ("passage_probability", "occupancy", dead),
        ("passage_probability", "expected_visits", dead),
        ("passage_time", "time_in_state", alive),
    ):
        one, other = (
            fit.predict(passage, to="dead", **ASKED),
            fit.predict(quantity, totals=totals, **ASKED),
        )
        assert_allclose(one[["estimate", "se"]], other[["estimate", "se"]], rtol=2e-3)
    mean = fit.predict("passage_time_if_reached", to="dead", **ASKED)["estimate"]
    risk, lost = (
        fit.predict(q, totals=dead, **ASKED)["estimate"] for q in ("occupancy", "time_in_state")
    )
    assert_allclose(mean, ASKED["times"] - lost / risk, rtol=1e-6)


def test_a_stay_under_way_is_conditioned_on_its_age():
    fit, asked = fitted("reset"), ASKED | {"start": "relapse", "times": [0, 1.0]}
    steps = increments(fit, age=60, arm="new").query("transition == 'relapse->dead'")
    expected = np.exp(-steps.query("0.5 < age <= 1.5")["step"].sum())
    found = fit.predict(bout_age=0.5, **asked).query("state == 'relapse'")["estimate"]
    assert_allclose(found, [1, expected], rtol=1e-6)


MODELS = {
    "strata": sj.Cox("~ age", strata="site"),
    "shared": sj.Cox("~ arm", shared_baseline="*->dead", varying={"arm": [0.6]}),
    "log": sj.Cox({"treated": "~ age + arm"}, varying={"age": "log"}),
    "reset": sj.Cox("~ arm", clock="reset", varying={"arm": [0.6]}, strata=["site"]),
}


@pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
@pytest.mark.parametrize("name", MODELS)
def test_clustered_errors_are_those_of_reweighting_each_cluster(name):
    frame, model = rows().eval("block = id % 20"), MODELS[name]
    assert_exact_derivatives(model.prepare(history(frame), Options()).likelihood)
    fit, step, moves = model.fit(history(frame), cluster="block"), 1e-4, []
    asked = ASKED | {"times": 2.0}
    for block in range(20):
        weighted = history(frame.assign(w=1 + step * (frame["block"] == block)))
        again = model.fit(weighted, weights=sj.Sampling("w"), start=fit.params)
        moves.append(again.predict(interval=None, **asked)["estimate"])
    plain = dataclasses.replace(fit.estimate.variance, rule=None)
    estimate = dataclasses.replace(fit.estimate, root=fit.estimate.plain_root, variance=plain)
    found = dataclasses.replace(fit, estimate=estimate).predict(**asked)
    expected = np.linalg.norm(np.array(moves) - found["estimate"].to_numpy(), axis=0) / step
    assert_allclose(found["se"], expected, rtol=0.02)


def test_an_effect_in_log_time_is_a_row_for_each_event_time():
    frame = rows(80).query("state == 'treated'")
    times = np.sort(frame["stop"][frame["event"] == "response"].to_numpy())
    fit = sj.Cox("~ age", transitions="treated->response", varying={"age": "log"}).fit(
        history(frame)
    )
    b, g = fit.params
    risks = np.exp(np.outer(b + g * np.log(times), frame["age"] - 50))
    totals = (risks * (frame["stop"].to_numpy() >= times[:, None])).sum(axis=1)
    own = risks[frame["stop"].to_numpy() == times[:, None]]
    assert fit.loglik == pytest.approx(np.log(own / totals).sum())
    expected = (np.exp(10 * (b + g * np.log(times))) / totals)[times <= 2].sum()
    found = fit.predict("cumulative_hazard", times=2, newdata=PATIENT)["estimate"]
    assert found[0] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(sj.ModelError, match="needs every exit"):
        fit.predict(**ASKED)


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_a_sample_of_rows_and_blocks_of_times_stand_for_a_population(clock, monkeypatch):
    fit, people = fitted(clock), pd.DataFrame({"age": np.linspace(25, 75, 700), "arm": "new"})
    asked = ASKED | {"newdata": people, "times": 2.0}
    each = fit.predict("time_in_state", interval=None, **asked).groupby("state", sort=False)[
        "estimate"
    ]
    whole = fit.predict("time_in_state", average=True, **asked)
    monkeypatch.setattr(forecast, "_SAMPLE", 200)
    monkeypatch.setattr(forecast, "_EXACT", 0)
    sampled = fit.predict("time_in_state", average=True, **asked)
    assert_allclose(sampled["estimate"], each.mean(), atol=5e-4)
    assert_allclose(sampled["se"], whole["se"], rtol=0.01)


def test_rows_keep_their_own_strata_and_landmarks():
    fit = MODELS["strata"].fit(history())
    people = pd.DataFrame({"age": [40, 60, 50], "site": list("bab"), "since": [0.5, 0.5, 0.0]})
    asked = {"times": 1.0, "start": "treated", "start_time": "since"}
    alone = pd.concat(fit.predict(newdata=people.iloc[[k]], **asked) for k in range(3))
    assert_allclose(fit.predict(newdata=people, **asked)[NUMBERS], alone[NUMBERS], rtol=1e-6)
    mean = fit.predict(newdata=people, average=True, **asked)["estimate"]
    assert_allclose(mean, alone.groupby("state", sort=False)["estimate"].mean())
    with pytest.raises(sj.DataError, match="no stratum"):
        fit.predict(newdata=people.assign(site="c"), **asked)


def test_a_covariate_can_change_on_the_way():
    fit, asked = fitted(), {"start": "treated", "interval": None}
    first = fit.predict(times=1, newdata=PATIENT | {"arm": "standard"}, **asked)
    then = asked | {"start": dict(zip(first["state"], first["estimate"], strict=True))}
    expected = fit.predict(times=1, start_time=1, newdata=PATIENT, **then)
    path = {"time": [0, 1], "arm": ["standard", "new"]}
    found = fit.predict(times=2, newdata={"age": 60}, path=path, **asked)
    assert_allclose(found["estimate"], expected["estimate"], atol=1e-9)


@pytest.mark.parametrize(
    ("how", "cluster"), [("draws", None), ("draws", "id"), ("bootstrap", None)]
)
def test_replicates_include_the_baselines_and_are_paired(how, cluster):
    fit = sj.Cox("~ arm").fit(history(), cluster=cluster)
    replicates, asked = getattr(fit, how)(300), ASKED | {"times": 2.0}

    def each(quantity, **more):
        table = fit.predict(quantity, interval=replicates, by_replicate=True, **asked | more)
        return table.pivot(index="replicate", columns="state", values="estimate")

    delta = fit.predict("time_in_state", **asked).set_index("state")
    assert_allclose(each("time_in_state").std()[delta.index], delta["se"], rtol=0.15)
    deaths = each("expected_visits", times=[2.0])["dead"]
    assert_allclose(deaths, each("occupancy")["dead"], atol=1e-6)


def test_a_saved_fit_predicts_alike_unless_it_was_clustered(tmp_path):
    for model in MODELS.values():
        with warnings.catch_warnings(action="ignore"):
            (fit := model.fit(history())).save(tmp_path / "fit.json")
            loaded = sj.load(tmp_path / "fit.json")
            assert loaded.model == model
            assert_allclose(loaded.predict(**ASKED)[NUMBERS], fit.predict(**ASKED)[NUMBERS])
    sj.Cox("~ age").fit(history(), cluster="centre").save(tmp_path / "fit.json")
    with pytest.warns(sj.SojournWarning, match="needs its data"):
        found = sj.load(tmp_path / "fit.json").predict(**ASKED)
    assert found["estimate"].notna().all()
    assert found["upper"].isna().all()


@pytest.mark.parametrize("strata", [None, "site"])
def test_levels_that_are_summed_give_the_dense_fit(strata, monkeypatch):
    frame = rows().query("state == 'treated'").assign(stop=lambda f: np.ceil(f["stop"] * 20) / 20)
    frame = frame.assign(
        start=0.5 * (frame["id"] % 3 == 0) * (frame["stop"] > 0.5), centre=frame["id"] % 19
    )
    model = sj.Cox({"treated->response": "~ age + factor(centre)"}, strata=strata)
    likelihood = model.prepare(history(frame), Options()).likelihood
    assert isinstance(likelihood.parts[0], PartialByLevel)
    assert_exact_derivatives(likelihood)
    summed, asked = model.fit(history(frame)), ASKED | {"newdata": PATIENT | {"centre": 3}}
    monkeypatch.setattr(design, "_MANY_LEVELS", 99)
    dense = model.fit(history(frame))
    assert_allclose(summed.cov, dense.cov, atol=1e-8)
    assert_allclose(summed.predict(**asked)[NUMBERS], dense.predict(**asked)[NUMBERS], rtol=5e-3)


def test_random_centres_predict_as_a_parametric_model_does():
    rng, n = np.random.default_rng(1), 3000
    centre, x = rng.integers(0, 20, n), rng.normal(size=n)
    death = rng.exponential(np.exp(-0.5 * x - rng.normal(0, 0.5, 20)[centre]))
    frame = {"stop": np.minimum(death, 2), "event": 1 * (death < 2), "x": x, "centre": centre}
    data, formula = sj.EventHistory(frame, id=None, start=0), "~ x + (1 | centre)"
    fits = sj.Cox(formula).fit(data), sj.SemiMarkov("weibull", formula).fit(data)
    asked = {"times": 0.7, "start": "entry", "newdata": {"x": 0.3, "centre": 4}}

    def logs(fit, **how):
        """Of the cumulative hazard."""
        return np.log(
            -np.log(
                fit.predict(**asked, **how).loc[0, ["estimate", "lower", "upper"]].astype(float)
            )
        )

    # The two baselines differ by chance, and by as much for every centre.
    chance = (logs(fits[0]) - logs(fits[1]))["estimate"]
    for random in ("known", "new", "marginal"):
        cox, weibull = (logs(fit, random=random) for fit in fits)
        assert_allclose(cox - chance, weibull, atol=0.025)
    drawn, delta = (fits[0].predict(random="new", interval=i, **asked) for i in ("draws", "delta"))
    assert_allclose(drawn["se"], delta["se"], rtol=0.15)


def test_what_follow_up_cannot_tell_is_said():
    with pytest.warns(sj.SojournWarning, match="Follow-up ends"):
        late = fitted().predict(**ASKED | {"times": [1, 99]})
    assert late["estimate"].isna().tolist() == [False] * 4 + [True] * 4
    with pytest.raises(sj.ModelError, match="finite"):
        fitted().predict(start="treated", newdata=PATIENT)
    frame = rows().query("stop > 1").assign(start=lambda f: np.maximum(f["start"], 1))
    with pytest.warns(sj.SojournWarning, match="Nobody is at risk in 'treated' from time 0 to 1"):
        sj.Cox({"treated": "~ age"}).fit(history(frame)).predict(**ASKED)
    fit = sj.Cox({"relapse": "~ entered"}).fit(history())
    with pytest.raises(sj.ModelError, match="Markov assumption"):
        fit.predict(**ASKED | {"newdata": {"entered": 0}})


def test_hazard_ratios_have_reference_rows_and_events():
    table = fitted().hazard_ratios(references=True).query("transition == 'treated->relapse'")
    counts = rows().query("state == 'treated' and event == 'relapse'")["arm"].value_counts()
    assert table["term"].tolist() == ["age", "arm[standard]", "arm[new]"]
    assert table["events"].tolist() == [counts.sum(), counts["standard"], counts["new"]]
    assert "bout" not in fitted().summary() + fitted().in_words()


def test_a_survey_of_independent_subjects_gives_the_sandwich():
    model = sj.Cox("~ arm")
    weighted, surveyed = (
        model.fit(history(), weights=kind("w")) for kind in (sj.Sampling, sj.Survey)
    )
    assert_allclose(surveyed.predict(**ASKED)["se"], weighted.predict(**ASKED)["se"], rtol=0.04)


def test_fine_gray_without_censoring_is_cox_with_competing_exits_kept_at_risk():
    frame = rows().query("state == 'treated' and event != 'none'")
    kept = frame.assign(stop=frame["stop"].where(frame["event"] == "relapse", 99))
    kept = kept.assign(event=kept["event"].where(kept["event"] == "relapse"))
    cox = sj.Cox("~ age + arm").fit(history(kept), cluster="id")
    fit = sj.FineGray("treated->relapse", "~ age + arm").fit(history(frame))
    assert_allclose(fit.confint(), cox.confint(), rtol=1e-6)
    found = fit.predict(times=ASKED["times"], newdata=PATIENT)
    assert_allclose(
        found[NUMBERS], cox.predict(**ASKED).query("state == 'relapse'")[NUMBERS], rtol=1e-5
    )
    with pytest.raises(sj.ModelError, match="no likelihood-ratio"):
        sj.lr_test(sj.FineGray("treated->relapse", "~ age").fit(history(frame)), fit)
    with pytest.raises(sj.DataError, match="enters late"):
        fit.model.fit(history(frame.assign(start=frame["stop"] / 2)))


def test_a_transition_with_no_terms_is_nested_in_one_with_them():
    smaller = sj.Cox({"treated": "~ age + arm"}).fit(history())
    rest = fitted().by_transition().query("not transition.str.startswith('treated')")
    test = sj.lr_test(smaller, fitted())
    assert test.df == 6
    assert test.statistic == pytest.approx(2 * (rest["loglik"] - rest["null_loglik"]).sum())
