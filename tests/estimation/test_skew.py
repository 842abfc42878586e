"""The default intervals where a likelihood is skewed, against algebra and the profile."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support import shared

import sojourn as sj

RATES = {"1->2": 0.25, "1->3": 0.02, "2->1": 0.2, "2->3": 0.25}
EVENTS = np.array([3, 7])


def watched():
    """Two arms of 20 subjects, each watched for one unit of time, with `EVENTS` deaths."""
    dies = (np.arange(20) < EVENTS[:, None]).ravel()
    first = pd.DataFrame({"id": range(40), "time": 0, "state": "a", "x": np.repeat([0, 1], 20)})
    return pd.concat([first, first.assign(time=1, state=np.where(dies, "b", "a"))])


def cube_root_limits(events, exposure, level=0.95):
    """A Poisson likelihood has no third derivative in the cube root of the rate."""
    z = norm.ppf(0.5 + level / 2) * np.array([-1, 1])
    return events / exposure * (1 + z / (3 * np.sqrt(events))) ** 3


def counted(frame=None, **options):
    model = sj.MultiState("a->b", "~ x", exact_times=True)
    return model.fit(sj.Panel(watched() if frame is None else frame), **options)


@pytest.fixture(scope="module")
def unseen():
    """Deaths from state 1 are rare, and any of them might have passed through state 2."""
    frame = sj.ContinuousProcess(RATES).simulate(400, range(7), start=1, seed=4)
    return sj.MultiState(list(RATES)).fit(sj.Panel(frame))


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (3e5, -40)])
def test_each_arm_has_the_limits_of_its_own_count(level, shift, scale):
    fit = counted(watched().eval(f"x = {shift} + {scale} * x"))
    for arm, events in enumerate(EVENTS):
        limits = fit.rates(level, x=shift + scale * arm).loc[0, ["lower", "upper"]].astype(float)
        np.testing.assert_allclose(limits, cube_root_limits(events, 20, level), rtol=1e-3)


def test_the_intercept_agrees_with_its_rate_and_the_ratio_stays_wald():
    fit = counted()
    limits = np.exp(fit.confint())
    np.testing.assert_allclose(limits.iloc[0], cube_root_limits(3, 20), rtol=1e-3)
    wald = 7 / 3 * np.exp(norm.ppf([0.025, 0.975]) * np.sqrt(1 / 3 + 1 / 7))
    np.testing.assert_allclose(limits.iloc[1], wald, rtol=1e-6)
    ratio = fit.contrast("occupancy", {"x": 1}, {"x": 0}, ratio=True, times=[1e-6], start="a")
    np.testing.assert_allclose(ratio.loc[1, ["lower", "upper"]].astype(float), wald, rtol=1e-3)


def test_a_stay_and_a_short_risk_follow_their_rate():
    fit, rate = counted(), cube_root_limits(3, 20)
    stay = fit.mean_sojourn(x=0).loc[0, ["upper", "lower"]].astype(float)
    np.testing.assert_allclose(1 / stay, rate, rtol=1e-3)
    risk = fit.predict(times=[1e-4], start="a", newdata={"x": 0}).loc[1, ["lower", "upper"]]
    np.testing.assert_allclose(1e4 * risk.astype(float), rate, rtol=1e-3)


def test_a_shared_rate_has_the_limits_of_the_pooled_count():
    frame = watched().assign(state=lambda f: f["state"] + f["x"].astype(str))
    model = sj.MultiState(["a0->b0", "a1->b1"], exact_times=True)
    fit = model.fit(sj.Panel(frame), equal="*:Intercept")
    np.testing.assert_allclose(np.exp(fit.confint()), [cube_root_limits(10, 40)] * 2, rtol=1e-3)


def test_robust_errors_keep_the_scale():
    fit = counted(watched().assign(w=3.0), weights=sj.Sampling("w"))
    plain = np.ptp(fit.confint(method="wald").iloc[0]) / 2
    expected = 3 / 20 * (1 + np.array([-1, 1]) * plain / 3) ** 3
    np.testing.assert_allclose(np.exp(fit.confint().iloc[0]), expected, rtol=1e-3)


def test_an_unseen_move_is_close_to_its_profile_and_the_rest_stay_wald(unseen):
    adjusted, wald, profile = (
        np.exp(unseen.confint(method=method)) for method in (None, "wald", "profile")
    )
    key, error = "1->3:Intercept", unseen.rates()["se"][1]
    assert (abs(adjusted - profile).loc[key] < 0.15 * error).all()
    assert (abs(wald - profile).loc[key] > 0.3 * error).all()
    assert adjusted.drop(key).equals(wald.drop(key))
    np.testing.assert_allclose(unseen.rates()[["lower", "upper"]], adjusted, rtol=1e-4)
    assert "skewed in 1->3," in unseen.summary().notes[-1]


def test_with_limits_reaches_every_table(unseen):
    for method in ("wald", "profile"):
        shown = unseen.with_limits(method).table()[["lower", "upper"]]
        assert shown.equals(unseen.confint(method=method))
    rates = unseen.with_limits("wald").rates()[["lower", "upper"]]
    np.testing.assert_allclose(rates, np.exp(unseen.confint(method="wald")), rtol=1e-4)
    with pytest.raises(sj.ModelError, match="'adjusted', 'wald'"):
        unseen.with_limits("wilson")


def test_a_fit_without_its_data_gives_the_same_limits(unseen, tmp_path):
    unseen.save(tmp_path / "fit.json")
    for copy in (sj.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(unseen))):
        assert copy.confint(0.9).equals(unseen.confint(0.9))
        assert copy.rates().equals(unseen.rates())


def test_cav_does_not_rule_out_a_rate_of_zero():
    panel = sj.read_panel(shared("data/cav.csv"), id="PTNUM", time="years")
    full = sj.progressive([1, 2, 3], recovery=True, death=4)
    fit, without = (
        sj.MultiState(moves, exact_entry=4).fit(panel)
        for moves in (full, [move for move in full if move != "2->4"])
    )
    assert 2 * (fit.loglik - without.loglik) < 3.84
    limits = [fit.confint(method=m, params="2->4:Intercept") for m in (None, "profile")]
    np.testing.assert_allclose(*np.exp(limits), rtol=0.01)
    assert limits[0]["lower"].item() == -np.inf


def test_a_rate_with_many_terms_is_adjusted_at_their_means():
    sites = watched().assign(site=lambda f: f["id"] % 20)
    model = sj.MultiState("a->b", "~ factor(site)", exact_times=True)
    fit = model.fit(sj.Panel(sites), fixed={"a->b:site*": 0})
    limits = fit.rates(site=3).loc[0, ["lower", "upper"]].astype(float)
    np.testing.assert_allclose(limits, cube_root_limits(10, 40), rtol=1e-3)


def test_the_predictors_that_are_not_examined_have_no_skew_to_speak_of(monkeypatch):
    rng = np.random.default_rng(5)
    frame = sj.ContinuousProcess(RATES).simulate(2500, range(7), start=1, seed=rng)
    frame["x"], frame["rare"] = rng.normal(size=2501)[frame["id"]], frame["id"] % 40 == 0
    model = sj.MultiState(list(RATES), {"1->2": "~ x", "2->1": "~ x", "2->3": "~ rare"})
    fit = model.fit(sj.Panel(frame))
    screened = fit.rates(x=3, rare=True)
    assert "2->3" in [skew.name for skew in fit.measured_skews]  # for its rare group
    monkeypatch.setattr("sojourn.estimation.skew._NORMAL_TAIL", np.inf)
    whole = model.fit(sj.Panel(frame)).rates(x=3, rare=True)
    ends = ["lower", "upper"]
    assert ((screened[ends] - whole[ends]).abs().max(axis=1) < 0.02 * whole["se"]).all()


def test_a_weak_frailty_has_the_limits_of_its_exact_likelihood(monkeypatch):
    model = sj.RateFrailty(sj.illness_death(recovery=True), "~ treated", exact_entry="dead")
    panel = sj.demo_panel(300, seed=2)
    limits = model.fit(panel).confint()
    monkeypatch.setattr("sojourn.estimation.objective.Objective.roughened", lambda self: None)
    np.testing.assert_allclose(limits, model.fit(panel).confint(), atol=0.003)
