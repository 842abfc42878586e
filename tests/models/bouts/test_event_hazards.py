"""Flexible parametric hazards, restricted means and results for each replicate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import sojourn as sj
from sojourn.processes.semi_markov.families import FAMILIES, SplineFamily

HISTORY = sj.demo_history(500)
ASKED = {"times": [1.0, 3.0], "start": "treated", "newdata": {"arm": "new"}}


def survival_data(times, died, **columns):
    frame = {"stop": times, "event": np.where(died, "dead", "none"), **columns}
    return sj.EventHistory(frame, id=None, start="start" if "start" in columns else 0)


@pytest.mark.parametrize("q", [-1.5, -0.1, -5e-5, 0.0, 2e-4, 0.7, 3.0])
def test_the_generalised_gamma_agrees_with_scipy(q):
    law = stats.lognorm(0.8, scale=np.exp(0.3))
    if abs(q) > 0.01:
        law = stats.gengamma(q**-2, q / 0.8, scale=np.exp(0.3 + 0.8 * np.log(q * q) / q))
    params = {"*:Intercept": 0.3, "*:sigma": 0.8, "*:Q": q}
    found = sj.SemiMarkov("gengamma").loglik(survival_data([0.4, 2.0, 3.0], [1, 1, 0]), params)
    expected = law.logpdf([0.4, 2.0]).sum() + law.logsf(3.0)
    assert found == pytest.approx(expected, abs=1e-9 if abs(q) > 0.01 else 1e-9 + 2 * abs(q))


def test_gompertz_on_the_age_scale_with_late_entry():
    rng = np.random.default_rng(1)
    entry = rng.uniform(50, 85, 3000)
    death = np.log(np.exp(0.1 * entry) + rng.exponential(size=3000) * 0.1 / 2e-5) / 0.1
    for unit in (1, 365.25):
        data = survival_data(
            unit * np.minimum(death, entry + 10), death < entry + 10, start=unit * entry
        )
        fit = sj.SemiMarkov("gompertz", clock="forward").fit(data)
        assert not fit.problems
        assert (np.abs(fit.params - [np.log(2e-5 / unit), 0.1 / unit]) < 3 * fit.se).all()
    level, shape = fit.params

    def alive(t):
        return np.exp(-np.exp(level + shape * 70 * unit) * np.expm1(shape * t) / shape)

    left = fit.predict("time_in_state", start="entry", start_time=70 * unit)["estimate"][0]
    assert left == pytest.approx(integrate.quad(alive, 0, 60 * unit)[0], rel=1e-4)


def test_some_never_leave_a_falling_gompertz():
    process = sj.SemiMarkovProcess({"a->b": sj.Duration("gompertz", shape=-0.5, rate=0.4)})
    assert process.mean_sojourn()["a"] == np.inf
    assert process.jump_probabilities().loc["a", "b"] == pytest.approx(1 - np.exp(-0.8), rel=1e-4)
    ended = sj.simulate_bouts(process, 4000, duration=50, seed=1).complete.mean()
    assert ended == pytest.approx(1 - np.exp(-0.8), abs=0.025)


def test_a_spline_with_one_df_is_the_weibull():
    spline, weibull, wider = (
        sj.SemiMarkov(family, "~ arm").fit(HISTORY)
        for family in (
            sj.RoystonParmar(1),
            "weibull",
            {"treated": sj.RoystonParmar(3)} | dict.fromkeys(["response", "relapse"], "weibull"),
        )
    )
    assert_allclose(spline.params, weibull.params, atol=1e-6)
    assert_allclose(
        spline.predict(**ASKED)["estimate"], weibull.predict(**ASKED)["estimate"], atol=1e-5
    )
    assert sj.lr_test(weibull, wider).df == 6
    assert not wider.hazard_ratios()["term"].str.contains("spline|shape").any()


@pytest.mark.parametrize("clock", ["forward", "reset"])
def test_predictions_agree_with_simulation_and_survive_saving(clock, tmp_path):
    families = {"treated": sj.RoystonParmar(2), "treated->dead": "gengamma", "response": "gompertz"}
    fit = sj.SemiMarkov(families | {"relapse": "weibull"}, clock=clock).fit(HISTORY)
    many = sj.EventHistory(
        {"stop": np.full(20_000, 4.0), "event": 0}, id=None, start=0, initial="treated"
    )
    drawn = sj.aalen_johansen(fit.simulate(many, seed=1), [3]).set_index("state")
    found = fit.predict(times=3, start="treated").set_index("state")
    assert (np.abs(found["estimate"] - drawn["estimate"]) < 4 * drawn["se"]).all()
    fit.save(tmp_path / "fit.json")
    loaded = sj.load(tmp_path / "fit.json")
    assert (loaded.model, loaded.knots) == (fit.model, fit.knots)
    assert loaded.predict("hazard", times=[1]).equals(fit.predict("hazard", times=[1]))


def test_hazard_curves_have_limits_on_the_log_scale():
    fit = sj.SemiMarkov("weibull").fit(HISTORY)
    keys = ["relapse->dead:Intercept", "relapse->dead:shape"]
    (level, shape), row = fit.params[keys], fit.predict("hazard", times=2).iloc[-1]
    slopes = np.array([1, 1 / shape + np.log(2)])
    half = 1.959964 * np.sqrt(slopes @ fit.cov.loc[keys, keys] @ slopes) * np.array([0, -1, 1])
    expected = shape * 2 ** (shape - 1) * np.exp(level + half)
    assert_allclose(row[["estimate", "lower", "upper"]].astype(float), expected, rtol=1e-4)


def test_hazards_of_a_panel_model_follow_its_periods():
    fit = sj.MultiState(sj.illness_death(recovery=True), "~ period", cuts=[2]).fit(
        sj.demo_panel(300)
    )
    early, late = fit.predict("hazard", times=[1, 3])["estimate"].to_numpy().reshape(2, -1)
    assert_allclose(early, np.exp(fit.params[[f"{name}:Intercept" for name in fit.transitions]]))
    assert_allclose(fit.predict("cumulative_hazard", times=5)["estimate"], 2 * early + 3 * late)


def test_a_made_up_length_is_a_caution_on_the_reset_clock():
    frame = {"onset": [2, 3, 1, 4, 2], "time": [2, 7, 6, 9, 3], "died": 1}
    events = {"ill": "onset", "dead": ("time", "died")}
    histories = (
        sj.EventHistory.from_wide(frame, "well->ill->dead", events, id=None, same_time=gap)
        for gap in ("shift", 0.5)
    )
    with pytest.warns(sj.SojournWarning, match="same_time"):
        sj.SemiMarkov("weibull").fit(next(histories))
    sj.SemiMarkov("weibull").fit(next(histories))


def test_restricted_means_and_pseudo_values_without_censoring_are_plain_means():
    times = np.random.default_rng(2).exponential(size=40)
    data = survival_data(times, True * (times > 0), arm=["a", "b"] * 20)
    lived = np.minimum(times, 1.0)
    asked = {"quantity": "time_in_state", "totals": {"cost": {"entry": 10}}}
    assert_allclose(sj.pseudo_values(data, [1], **asked)["estimate"], 10 * lived)
    a, b = lived.reshape(-1, 2).T
    found = sj.aalen_johansen(data, [1], by="arm", reference="a", **asked).iloc[0]
    assert found["estimate"] == pytest.approx(10 * (b.mean() - a.mean()))
    assert found["se"] == pytest.approx(10 * np.sqrt((a.var() + b.var()) / 20))
    ratio = sj.aalen_johansen(data, [1], by="arm", reference="a", ratio=True, **asked).iloc[0]
    error = np.sqrt((a.var() / a.mean() ** 2 + b.var() / b.mean() ** 2) / 20)
    assert ratio["upper"] == pytest.approx(b.mean() / a.mean() * np.exp(1.959964 * error))


def test_curves_run_to_the_end_of_follow_up_with_numbers_at_risk():
    table = sj.aalen_johansen(HISTORY)
    assert table["time"].nunique() == HISTORY.complete.sum() + 2
    ax = sj.plot_curves(table)
    assert ax.lines[0].get_xdata()[-1] == HISTORY.stop.max()
    at_two = ((HISTORY.start < 2) & (HISTORY.stop >= 2) & (HISTORY.codes == 1)).sum()
    assert {"At risk", "500", str(at_two)} <= {text.get_text() for text in ax.texts}
    ax = sj.plot_curves(sj.kaplan_meier(HISTORY, "response"))
    assert ax.lines[0].get_xdata()[-1] == pytest.approx(HISTORY.length[HISTORY.codes == 1].max())


@pytest.mark.parametrize(
    "model",
    [sj.SemiMarkov("exponential", "~ arm"), sj.SemiMarkov("exponential", "~ arm", clock="forward")],
)
def test_discounted_costs_on_entry_by_hand_and_for_each_draw(model):
    fit, rate = model.fit(HISTORY), 0.035
    draws = fit.draws(6)
    asked = {"times": 5, "start": "relapse", "newdata": {"arm": "standard"}, "discount": rate}
    each = fit.predict(
        "expected_visits", totals={"dead": 100}, interval=draws, by_replicate=True, **asked
    )
    hazard = np.exp(draws.params["relapse->dead:Intercept"])
    expected = 100 * hazard / (hazard + rate) * -np.expm1(-5 * (hazard + rate))
    assert each["replicate"].tolist() == list(range(6))
    assert_allclose(each["estimate"], expected, rtol=2e-4)


def test_discounted_entries_and_paired_contrasts_in_panel_models():
    counts = pd.DataFrame([[80, 20], [0, 50]], list("ab"), list("ab"))
    chain = (
        sj.MarkovChain().fit(counts).predict("expected_visits", times=3, start="a", discount=0.1)
    )
    assert chain["estimate"][1] == pytest.approx(
        sum(0.2 * 0.8**k * np.exp(-0.1 * (k + 1)) for k in range(3))
    )
    fit = sj.MultiState(sj.illness_death(recovery=True), "~ treated").fit(sj.demo_panel(300))
    asked = {"times": 5, "start": "well", "interval": fit.draws(4), "by_replicate": True}
    one, other = (fit.predict("time_in_state", newdata={"treated": k}, **asked) for k in (1, 0))
    difference = fit.contrast("time_in_state", {"treated": 1}, {"treated": 0}, **asked)
    assert_allclose(difference["estimate"], one["estimate"] - other["estimate"], atol=1e-9)


@pytest.mark.parametrize("q", [-6, -0.3, 5e-5, 2, 8])
def test_lengths_are_drawn_by_inverting_the_cumulative_hazard(q):
    spline = SplineFamily.at((0.5, 1.0, 4.0))
    goals = np.array([1e-5, 0.01, 1.0, 20.0])
    for family, extra in ((FAMILIES["gengamma"], (-0.2, q)), (spline, (1.2, 0.01 * q))):
        with np.errstate(all="ignore"):
            found = family.cumulative(family.inverse(goals, 0.3, extra), 0.3, extra)
        assert_allclose(found, goals, rtol=1e-5)


@pytest.mark.parametrize("family", ["weibull", sj.RoystonParmar(2)])
def test_a_hazard_that_falls_too_fast_for_late_entry_is_a_boundary(family):
    rng = np.random.default_rng(3)
    entry = rng.uniform(1, 3, 800)
    # The hazard is 4 / t^2, which no cumulative hazard from time 0 can have.
    death = 1 / np.maximum(1 / entry - rng.exponential(size=800) / 4, 1e-9)
    data = survival_data(np.minimum(death, 20), death < 20, start=entry)
    with pytest.warns(sj.SojournWarning):
        fit = sj.SemiMarkov(family, clock="forward").fit(data)
    assert fit.converged
    assert "boundary" in {problem.kind for problem in fit.problems}
