"""What must hold for every model."""

import json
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
