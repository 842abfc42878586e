"""Cuts, epochs, grids and missing covariates must change a fit only as far as they inform it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sojourn as sj

LAWS = {
    "a->b": sj.Duration("weibull", shape=1.6, scale=4),
    "a->c": sj.Duration("weibull", shape=1.6, scale=7),
    "b->a": 0.4,
    "c->a": 0.3,
}


@pytest.mark.parametrize("grid", ["nearest", "up", "exact"])
@pytest.mark.parametrize("cuts", [[20, 21, 50], [20.3, 20.6, 50.5]])
def test_cutting_bouts_on_or_between_steps_changes_nothing(grid, cuts):
    bouts = sj.simulate_bouts(LAWS, 30, duration=100, resolution=1, seed=0)
    model = sj.SemiMarkov("weibull", grid=grid)
    whole, pieces = model.fit(bouts), model.fit(bouts.split(cuts))
    assert_allclose(pieces.params, whole.params, atol=0.002)


def test_the_last_epoch_of_a_record_is_no_time_at_risk():
    """An end would show only in the epoch after it."""
    rows = {"id": [1] * 6 + [2] * 4, "state": list("aabbaa") + list("abbb")}
    bouts = sj.Bouts(rows, epoch=30)
    assert_allclose(sj.bout_rates(bouts).termination["estimate"], [2 / 120, 1 / 120])
    fit = sj.SemiMarkov(grid="up").fit(bouts)
    assert_allclose(-np.expm1(-30 * np.exp(fit.params)), [2 / 4, 1 / 4], rtol=1e-5)


@pytest.mark.parametrize("step", [1 / 30, 1 / 24, 1.001 / 30])
def test_frames_written_to_two_decimals(step):
    frames = np.random.default_rng(0).geometric(0.02, 400).cumsum()
    times = np.round(np.append(0, frames) * step, 2)
    rows = {"id": 1, "state": np.arange(400) % 2, "start": times[:-1], "stop": times[1:]}
    assert sj.Bouts(pd.DataFrame(rows)).resolution == pytest.approx(step, rel=1e-4)


def test_a_list_of_coarse_lengths_is_fitted_on_its_grid():
    rng = np.random.default_rng(0)
    lengths = np.ceil(rng.exponential(np.where(rng.random(5000) < 0.7, 1.5, 30)))
    fit = sj.ExponentialMixture().fit(lengths)
    assert_allclose(fit.rates, [1 / 1.5, 1 / 30], rtol=0.08)


@pytest.mark.parametrize("model", [sj.Cox, lambda formula: sj.SemiMarkov("weibull", formula)])
def test_a_covariate_is_needed_only_in_the_states_that_read_it(model):
    frame = sj.simulate_bouts(LAWS, 5, duration=300, seed=1).to_frame()
    frame["x"] = np.random.default_rng(1).normal(size=len(frame))
    blank = frame.assign(x=frame["x"].where(frame["state"] == "a"))
    full, part = (model({"a": "~ x"}).fit(sj.Bouts(rows)) for rows in (frame, blank))
    assert_allclose(part.params, full.params, atol=1e-6)


def test_a_forecast_from_part_way_through_a_bout():
    fit = sj.SemiMarkov("weibull").fit(sj.simulate_bouts(LAWS, 20, duration=200, seed=2))
    times, age = np.array([1.0, 3.0]), 2.5

    def survival(t):
        laws = ((fit.params[f"a->{to}:Intercept"], fit.params[f"a->{to}:shape"]) for to in "bc")
        return np.exp(-sum(np.exp(eta) * t**shape for eta, shape in laws))

    left = fit.predict("passage_probability", times=times, start="a", to=["b", "c"], bout_age=age)
    assert_allclose(left["estimate"], 1 - survival(age + times) / survival(age), atol=1e-4)
    with pytest.raises(sj.ModelError, match="unit of bout_age"):
        fit.predict("occupancy", times=1, start="a", bout_age=1e4)


def test_exponential_bouts_forget_their_age():
    fit = sj.SemiMarkov().fit(sj.simulate_bouts(LAWS, 20, duration=200, seed=2))
    new, old = (
        fit.predict("time_in_state", times=[2, 9], start="a", bout_age=age) for age in (0, 5)
    )
    pd.testing.assert_frame_equal(old, new, rtol=1e-3)


def two_sessions(seed=3):
    """Twelve unlike animals, each watched twice."""
    pace = np.repeat(stats.lognorm.ppf(np.linspace(0.05, 0.95, 12), 0.5), 2)
    columns = {"animal": np.arange(24) // 2, "arm": np.arange(24) // 2 % 2}
    rates = {"a->b": pace, "b->a": 1.0}
    return sj.simulate_bouts(rates, duration=100, covariates=columns, seed=seed)


def test_clustered_records_count_as_one_individual():
    bouts = two_sessions()
    frame = bouts.to_frame()
    later = 1000 * (frame["id"].astype(int) % 2)
    joined = frame.assign(
        id=frame["animal"], start=frame["start"] + later, stop=frame["stop"] + later
    )
    joined = sj.Bouts(joined)
    pd.testing.assert_frame_equal(
        sj.bout_rates(bouts, cluster="animal").termination, sj.bout_rates(joined).termination
    )
    for test in (
        lambda data, **k: sj.compare_rates(data, "arm", "a", **k),
        lambda data, **k: sj.rate_ancova(data, "a", "~ arm", **k),
        lambda data, **k: sj.log_rank_test(data, "a", by="arm", **k),
    ):
        assert test(bouts, cluster="animal").pvalue == pytest.approx(test(joined).pvalue)
        assert test(bouts).pvalue != pytest.approx(test(joined).pvalue)


@pytest.mark.parametrize("spread", [0, 0.7])
def test_errors_are_clustered_where_states_recur_however_alike_the_records(spread):
    pace = np.random.default_rng(4).lognormal(0, spread, 20)
    frame = sj.simulate_bouts({"a->b": pace, "b->a": 1.0}, n_bouts=60, seed=4).to_frame()
    frame["x"] = np.random.default_rng(5).normal(size=len(frame))
    assert sj.SemiMarkov(formula="~ x").fit(sj.Bouts(frame)).estimate.n_clusters == 20


def test_errors_are_clustered_where_a_covariate_goes_by_record():
    rng = np.random.default_rng(6)
    frame = sj.simulate_bouts({"a->b": 1.0, "b->a": 1.0}, 20, n_bouts=60, seed=6).to_frame()
    frame["x"] = rng.normal(size=21)[frame["id"].astype(int)] + rng.normal(size=len(frame))
    assert sj.SemiMarkov(formula="~ x").fit(sj.Bouts(frame)).estimate.n_clusters == 20
