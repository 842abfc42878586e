"""What must hold for every model."""

import json
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from examples import EXAMPLES, SAVED, answers

import sojourn as sj
from sojourn.models.model import Model
from sojourn.results.saving import VERSION

every_model = pytest.mark.parametrize("name", EXAMPLES)


@cache
def plain(name):
    return EXAMPLES[name].fit()


def effects(fit):
    """Estimates and errors of x, which neither the unit of time nor x's origin may touch."""
    return np.array(
        [values[values.index.str.contains(r"(?:^|:)x$")] for values in (fit.params, fit.se)]
    )


def assert_same(fit, expected):
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-6)
    np.testing.assert_allclose(
        fit.table()[["estimate", "se"]], expected.table()[["estimate", "se"]], rtol=2e-4, atol=1e-6
    )
    free = fit.se.notna()  # a skew is a difference quotient, good to about four digits
    np.testing.assert_allclose(fit.confint()[free], expected.confint()[free], atol=2e-3)


def test_every_model_has_an_example():
    models = {cls for name in sj.__all__ if isinstance(cls := getattr(sj, name), type)}
    assert {cls for cls in models if issubclass(cls, Model)} == {
        type(e.model(str)) for e in EXAMPLES.values()
    }


@every_model
def test_results_answer_to_the_same_names(name):
    fit = plain(name)
    assert fit.converged
    assert fit.aic == pytest.approx(2 * fit.n_params - 2 * fit.loglik)
    np.testing.assert_allclose(np.sqrt(np.diag(fit.cov)), fit.se)
    limits = fit.confint()[fit.se.notna()]
    assert (
        (limits["lower"] < fit.params[limits.index]) & (fit.params[limits.index] < limits["upper"])
    ).all()
    assert f"{fit.loglik:,.3f}" in fit.summary()
    data = EXAMPLES[name].data(EXAMPLES[name].frame())
    assert fit.model.loglik(data, fit.params) == pytest.approx(fit.loglik, abs=1e-6)


@every_model
def test_row_order_and_text_ids(name):
    frame = EXAMPLES[name].frame().sample(frac=1, random_state=0)
    assert_same(EXAMPLES[name].fit(frame.assign(id="p" + frame["id"].astype(str))), plain(name))


@every_model
def test_relabelled_states(name):
    spelling = {"a": "z état", "b": "None", "c": "10"}
    fit = EXAMPLES[name].fit(EXAMPLES[name].frame().replace(spelling), spelling.get)
    assert fit.loglik == pytest.approx(plain(name).loglik, abs=1e-6)
    np.testing.assert_allclose(np.sort(effects(fit)), np.sort(effects(plain(name))), rtol=1e-3)


@pytest.mark.parametrize("name", [n for n in EXAMPLES if n not in ("logistic", "move_counts")])
def test_unit_of_time(name):
    frame = EXAMPLES[name].frame()
    days = {
        column: frame[column] * 365.25 for column in ("time", "start", "stop") if column in frame
    }
    fit = EXAMPLES[name].fit(frame.assign(**days))
    # Each time that is seen exactly adds a density, and so one log of the unit.
    densities = (plain(name).loglik - fit.loglik) / np.log(365.25)
    assert densities == pytest.approx(round(densities) * ("start" in frame), abs=1e-6)
    np.testing.assert_allclose(effects(fit), effects(plain(name)), rtol=2e-4)


@pytest.mark.parametrize(
    "name", [n for n, e in EXAMPLES.items() if "x" in getattr(e.model(str), "formula", "")]
)
def test_shifted_and_scaled_covariates(name):
    fit = EXAMPLES[name].fit(EXAMPLES[name].frame().eval("x = 3e6 + 1e4 * x"))
    assert fit.loglik == pytest.approx(plain(name).loglik, abs=1e-6)
    assert effects(fit).size
    np.testing.assert_allclose(1e4 * effects(fit), effects(plain(name)), rtol=2e-4)


@every_model
def test_frequency_weights_are_repeated_subjects(name):
    frame = EXAMPLES[name].frame()
    copies = [frame[frame["w"] > k].assign(id=frame["id"] + 1000 * k) for k in range(3)]
    fit = EXAMPLES[name].fit(weights=sj.Frequency("w"))
    assert_same(fit, EXAMPLES[name].fit(pd.concat(copies, ignore_index=True)))


@every_model
def test_the_scale_of_sampling_weights(name):
    frames = EXAMPLES[name].frame(), EXAMPLES[name].frame().eval("w = 4 * w")
    first, second = (EXAMPLES[name].fit(frame, weights=sj.Sampling("w")) for frame in frames)
    pd.testing.assert_series_equal(first.se, second.se, rtol=1e-4)
    pd.testing.assert_frame_equal(first.confint(), second.confint(), rtol=1e-4)


@every_model
def test_a_fixed_parameter_stays(name):
    key = plain(name).se.dropna().index[-1]
    value = plain(name).params[key] - 0.5 * plain(name).se[key]
    fit = EXAMPLES[name].fit(fixed={key: value})
    assert (fit.params[key], fit.n_params) == (pytest.approx(value), plain(name).n_params - 1)
    assert 0 < plain(name).loglik - fit.loglik < 2


@every_model
def test_thread_count(name, monkeypatch):
    monkeypatch.setenv("SOJOURN_THREADS", "3")
    threaded = EXAMPLES[name].fit()
    monkeypatch.setenv("SOJOURN_THREADS", "1")
    assert threaded.table().equals(EXAMPLES[name].fit().table())


@every_model
def test_save_then_load(name, tmp_path):
    plain(name).save(tmp_path / "fit.json")
    loaded = sj.load(tmp_path / "fit.json")
    np.testing.assert_equal(answers(loaded), answers(plain(name)))
    assert loaded.model == plain(name).model


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.json")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_fits_saved_by_each_format_version_open(path):
    ours = answers(sj.load(path))
    for name, expected in json.loads(path.with_suffix(".answers").read_text()).items():
        np.testing.assert_allclose(ours[name], expected, rtol=1e-5, atol=1e-10)


@every_model
def test_a_new_fit_gives_the_recorded_answers(name):
    recorded = json.loads((SAVED / f"version-{VERSION}/{name}.answers").read_text())
    for what, ours in answers(plain(name)).items():
        np.testing.assert_allclose(ours, recorded[what], rtol=2e-3, atol=1e-6)


OF_STATES = [
    name
    for name in EXAMPLES
    if EXAMPLES[name].data is not pd.DataFrame
    and name not in ("cox", "fine_gray", "semi_markov", "exponential_mixture", "move_counts")
]
LIMITS = ["estimate", "lower", "upper"]


@every_model
def test_a_loaded_fit_shows_the_same_summary(name, tmp_path):
    plain(name).save(tmp_path / "fit.json")
    assert sj.load(tmp_path / "fit.json").summary() == plain(name).without_data().summary()


@pytest.mark.parametrize("name", OF_STATES)
def test_a_new_panel_in_another_unit_of_time_forecasts_alike(name):
    example, frame = EXAMPLES[name], EXAMPLES[name].frame()
    dated = frame.assign(
        time=pd.Timestamp("2001-01-01") + pd.to_timedelta((7 * frame["time"]).round(), "D")
    )
    state = example.data(frame).state
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        fit = example.model(str).fit(sj.Panel(dated, state=state, time_unit="weeks"))
        later = dated[dated["id"].between(5, 9) & (dated["time"] > "2001-01-09")]
        in_weeks, in_days = (
            fit.predict(times=2, history=sj.Panel(later, state=state, time_unit=unit))[LIMITS]
            for unit in ("weeks", "days")
        )
    np.testing.assert_allclose(in_days, in_weeks, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(
    "models",
    [
        (
            sj.MarkovChain(),
            sj.TransitionLogit(),
            sj.MoverStayer(stayers=None),
            sj.MultiState("a<->b"),
        ),
        (sj.TransitionLogit("~ x + time"), sj.MoverStayer("~ x + time", stayers=None)),
        (
            sj.MultiState("a<->b", "~ x + time"),
            sj.ContinuousMoverStayer("a<->b", "~ x + time", stayers=None),
            sj.MultiState("a<->b", "~ x + time", censored="either"),
        ),
    ],
)
def test_equal_models_forecast_alike(models):
    frame = EXAMPLES["chain"].frame()
    panel = sj.Panel(frame[(frame["time"] != 3) | (frame["id"] % 3 > 0)])
    asked = {"times": [1, 6], "start": "a", "newdata": {"x": 0.5, "time": 1}}
    first, *others = (model.fit(panel).predict(**asked)[LIMITS] for model in models)
    for other in others:
        np.testing.assert_allclose(other, first, atol=2e-3)


@pytest.mark.parametrize("name", OF_STATES)
def test_rows_that_the_fit_ignores_change_no_check(name):
    frame = EXAMPLES[name].frame()
    blank = frame.query("id < 30").groupby("id").tail(1).eval("time = time + 1")
    blank = blank.assign(**dict.fromkeys({"state", "reading", "level"} & set(frame), np.nan))
    fits = plain(name), EXAMPLES[name].fit(pd.concat([frame, blank], ignore_index=True))
    drawn = [fit.simulate(seed=0).table.frame.dropna().reset_index(drop=True) for fit in fits]
    pd.testing.assert_frame_equal(*drawn, check_dtype=False, check_categorical=False)
    if name not in ("hidden", "latent_markov"):  # which records no states to count
        pd.testing.assert_frame_equal(*(sj.prevalence_check(fit, replicates=5) for fit in fits))


@every_model
def test_no_saved_field_holds_an_id(name, tmp_path):
    frame = EXAMPLES[name].frame()
    frame = frame.assign(
        id="patient" + frame["id"].astype(str), x=frame["x"].mask(frame.index == 0)
    )
    clustered = {} if name in ("move_counts", "logistic") else {"cluster": "id"}
    EXAMPLES[name].fit(frame.drop(index=[3, 30]), **clustered).save(tmp_path / "fit.json")
    assert "patient" not in (tmp_path / "fit.json").read_text()


def fields_in(node, place):
    if isinstance(node, list):
        return set().union(*(fields_in(item, place) for item in node))
    if not isinstance(node, dict) or "type" in node:
        return {place}
    return set().union(*(fields_in(item, f"{place}.{key}") for key, item in node.items()))


@every_model
def test_the_schema_keeps_its_fields(name, tmp_path):
    plain(name).save(tmp_path / "fit.json")
    now, released = (
        fields_in(json.loads(path.read_text())["fit"], "fit")
        for path in (tmp_path / "fit.json", SAVED / f"version-{VERSION}/{name}.json")
    )
    assert released <= now
