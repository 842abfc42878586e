"""Dates and fractional times, in all the models of waves."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sojourn as sj

REGRESSIONS = pytest.mark.parametrize("family", [sj.TransitionLogit, sj.MarginalLogit])


@pytest.fixture(scope="module")
def binary(waves):
    return waves.assign(state=(waves["state"] == "b").astype(int))


def monthly(frame):
    return frame.assign(time=pd.date_range("2001-01-01", periods=6, freq="MS")[frame["time"]])


@REGRESSIONS
@pytest.mark.parametrize("unit", ["years", "days"])
def test_other_records_are_put_on_the_fitted_clock(binary, family, unit, tmp_path):
    dated = monthly(binary)
    family("~ time").fit(sj.Panel(dated)).save(tmp_path / "fit.json")
    fit = sj.load(tmp_path / "fit.json")
    whole, late = (
        fit.predict(times=[1 / 12, 1], history=panel)["estimate"]
        for panel in (sj.Panel(dated), sj.Panel(dated[binary["time"] > 2], time_unit=unit))
    )
    assert_allclose(late, whole)


@pytest.mark.parametrize("model", [sj.MarkovChain(), sj.TransitionLogit("~ x"), sj.MarginalLogit()])
def test_a_simulated_monthly_panel_can_be_refitted(binary, model):
    fit = model.fit(sj.Panel(monthly(binary)))
    again = model.fit(fit.simulate(seed=1))
    assert (again.n_obs, again.time_unit) == (fit.n_obs, "years")
    assert again.step == pytest.approx(1 / 12)


@REGRESSIONS
def test_a_factor_of_time_advances_through_its_levels(binary, family):
    frames = {1: binary, 0.1: binary.assign(time=binary["time"] / 10), 1 / 12: monthly(binary)}
    plain, *others = (
        family("~ factor(time)")
        .fit(sj.Panel(frame))
        .predict(times=[4 * step], start=0, newdata={"time": 0})["estimate"]
        for step, frame in frames.items()
    )
    assert_allclose(others, [plain, plain], rtol=1e-6)


@REGRESSIONS
def test_covariates_advance_in_new_subjects_and_as_asked(binary, family):
    fit = family("~ age").fit(sj.Panel(binary), fixed={"*age": 0.02})
    new = fit.simulate(2, times=range(3), start=0, newdata={"age": 60}, seed=0)
    assert_allclose(new.table.column("age"), [60, 61, 62] * 2)
    asked = {"times": [2], "start": 0, "newdata": {"age": 60}}
    path = {"time": [0, 1, 2], "age": [60, 65, 70]}
    assert_allclose(
        fit.predict(**asked, ageing={"age": 5})["estimate"],
        fit.predict(**asked, path=path)["estimate"],
    )


def test_a_filled_covariate_gains_no_levels_by_rounding(binary):
    frame = binary.assign(grade=(binary["time"] + binary["id"] % 3) / 10)
    gapped = frame[(frame["time"] != 2) | (frame["id"] % 2 == 0)]
    fit = sj.MarginalLogit("~ factor(grade)").fit(sj.Panel(gapped))
    assert len(fit.params) == frame["grade"].nunique() + 1


def test_the_comparison_reads_the_first_wave_at_its_own_time(binary):
    frame = binary.assign(time=binary["time"] + 1)
    comparison = sj.compare_marginal(sj.Panel(frame), "~ log(time)")
    first = frame.loc[frame["time"] == 1, "state"].value_counts()
    whole = comparison.transition.loglik + first @ np.log(first / first.sum())
    assert comparison.fit["loglik"].iloc[1] == pytest.approx(whole)


def test_periods_begin_at_their_wave_on_a_calendar(binary):
    expected = sj.stationarity_test(sj.Panel(binary), [2]).statistic
    panel = sj.Panel(monthly(binary))
    for cut in (2 / 12, "2001-03-01", pd.Timestamp("2001-02-10")):
        assert sj.stationarity_test(panel, [cut]).statistic == pytest.approx(expected)
    with pytest.raises(sj.ModelError, match="one period"):
        sj.stationarity_test(panel, [2001])


@REGRESSIONS
def test_a_start_time_of_zero_is_a_time(binary, family):
    fit = family("~ time").fit(sj.Panel(binary))
    assert_allclose(
        fit.predict(times=[2], start=0, start_time=0)["estimate"],
        fit.predict(times=[2], start=0, newdata={"time": 0})["estimate"],
    )


def test_the_marginal_model_takes_records_with_most_waves_absent(binary):
    seen = np.random.default_rng(0).random(len(binary)) < 0.25
    assert (binary[seen].groupby("id")["time"].diff().dropna() > 1).mean() > 0.5
    absent, empty = binary[seen], binary.assign(state=binary["state"].where(seen))
    fits = [sj.MarginalLogit("~ sex").fit(sj.Panel(frame)) for frame in (absent, empty)]
    assert fits[0].loglik == pytest.approx(fits[1].loglik)
    with pytest.raises(sj.DataError, match="Unequal time steps"):
        sj.MarginalLogit().fit(sj.Panel(binary.assign(time=2 ** binary["time"])))
