"""Freshly simulated awkward data, and cases small enough to work by hand."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

import sojourn as sj

SEEDS = range(4)
ILLNESS = {"1->2": 0.25, "1->3": 0.08, "2->1": 0.2, "2->3": 0.25}


def simulated(rates, seed, *, n=400, gaps=(0.5, 1.5), start=1, exact=()):
    rng = np.random.default_rng(seed)
    times = rng.uniform(*gaps, (n, 7)).cumsum(axis=1)
    process = sj.ContinuousProcess(rates)
    return process.simulate(n, times, start=start, exact_entry=exact, seed=rng)


def quiet_fit(model, frame, **options):
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        fit = model.fit(sj.Panel(frame), **options)
    assert fit.converged
    return fit


def findings(fit):
    return {(problem.kind, *problem.params) for problem in fit.problems}


def test_one_rate_by_hand():
    # Three survive a year and one dies at half a year: the rate is 1 / 3.5, with error 1 in logs.
    frame = pd.DataFrame(
        {
            "id": [4, 1, 2, 3, 1, 2, 3, 4, 1],
            "time": [0.5, 0, 0, 0, 1, 1, 1, 0, 0.3],
            "state": ["dead"] + ["alive"] * 7 + [None],
        }
    )
    with pytest.warns(sj.SojournWarning, match="Left out 1 row with no state"):
        fit = sj.MultiState(["alive->dead"], exact_entry="dead").fit(sj.Panel(frame))
    assert fit.params.item() == pytest.approx(np.log(1 / 3.5))
    assert fit.se.item() == pytest.approx(1, rel=1e-4)
    assert fit.loglik == pytest.approx(np.log(1 / 3.5) - 1)

    def loss(x):  # of log-likelihood, at x from the estimate, less the 95% threshold
        return np.exp(x) - x - 1 - 1.9207294

    expected = fit.params.item() + np.array([brentq(loss, -9, 0), brentq(loss, 0, 9)])
    np.testing.assert_allclose(fit.confint(method="profile").iloc[0], expected, atol=1e-6)


def test_no_events_by_hand():
    frame = pd.DataFrame({"id": [1, 1, 2, 2], "time": [0, 4, 0, 6], "state": "alive"})
    fit = quiet_fit(sj.MultiState(["alive->dead"]), frame)
    assert findings(fit) == {("boundary", "alive->dead:Intercept")}
    np.testing.assert_allclose(np.exp(fit.confint().iloc[0]), [0, 1.9207294 / 10], rtol=1e-6)
    np.testing.assert_allclose(np.exp(fit.confint(0.9).iloc[0]), [0, 1.3527717 / 10], rtol=1e-6)
    dead = fit.predict("occupancy", times=[5], start="alive").iloc[1]
    assert (dead.lower, dead.upper) == pytest.approx((0, 1 - np.exp(-0.96036)), abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("rates", "gaps"),
    [
        ({"1->2": 1.4, "2->3": 1.7, "3->4": 1.1, "4->1": 1.4}, (0.3, 2.5)),
        ({"1->2": 3.0, "2->3": 3.0, "3->4": 3.0, "4->5": 3.0, "5->1": 3.0}, (0.8, 1.2)),
        ({"1->2": 0.4, "2->3": 0.4, "3->4": 0.4}, (0.5, 1.5)),
        ({name: rate * 3e-8 for name, rate in ILLNESS.items()}, (1e7, 5e7)),
    ],
    ids=["cyclic", "fast cycle", "equal rates", "seconds"],
)
def test_clean_fits_beat_a_start_at_the_truth(rates, gaps, seed):
    frame, model = simulated(rates, seed, gaps=gaps), sj.MultiState(list(rates))
    truth = {f"{name}:Intercept": np.log(rate) for name, rate in rates.items()}
    fit = model.fit(sj.Panel(frame))
    assert fit.loglik >= quiet_fit(model, frame, start=truth).loglik - 1e-6
    assert fit.problems == []


@pytest.mark.parametrize("seed", SEEDS)
def test_stiff_rates_with_short_and_long_gaps(seed):
    rng = np.random.default_rng(seed)
    rates = {"1->2": 30, "2->1": 40, "2->3": 0.06, "3->4": 0.04}
    gaps = np.hstack([rng.uniform(0.003, 0.03, (300, 4)), rng.uniform(1, 30, (300, 3))])
    frame = sj.ContinuousProcess(rates).simulate(300, gaps.cumsum(axis=1), start=1, seed=rng)
    fit = sj.MultiState(list(rates)).fit(sj.Panel(frame))
    assert (np.abs(fit.params - np.log(list(rates.values()))) < 4 * fit.se).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rate_of_zero_leaves_the_others_as_without_it(seed):
    frame = simulated(ILLNESS | {"2->1": 0}, seed, exact=3)
    frame["x"] = np.random.default_rng(seed).normal(50, 10, 401)[frame["id"]]
    fit = quiet_fit(sj.MultiState(list(ILLNESS), "~ x", exact_entry=3), frame)
    without = quiet_fit(sj.MultiState("1->2,1->3,2->3", "~ x", exact_entry=3), frame)
    assert findings(fit) == {("boundary", "2->1:Intercept", "2->1:x")}
    if fit.loglik > without.loglik + 1e-6:  # by a rate for the one most extreme subject
        assert "too few events" in fit.problems[0].message
    else:
        pd.testing.assert_series_equal(fit.se.dropna(), without.se, rtol=1e-4)
        assert 0 < np.exp(fit.confint().loc["2->1:Intercept", "upper"]) < 0.02


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("spared", ["A", "C"])
def test_a_separated_level(seed, spared):
    site = np.array(list("ABC"))[np.arange(600) % 3]
    rates = {name: rate * ((site != spared) | ("3" not in name)) for name, rate in ILLNESS.items()}
    frame = simulated(rates, seed, n=600, exact=3).assign(site=lambda f: site[f["id"] - 1])
    fit = quiet_fit(sj.MultiState(list(ILLNESS), "~ site", exact_entry=3), frame)
    terms = ["site[C]"] if spared == "C" else ["Intercept", "site[B]", "site[C]"]
    assert findings(fit) == {("boundary", *(f"{t}:{x}" for x in terms)) for t in ("1->3", "2->3")}
    alone = quiet_fit(sj.MultiState(list(ILLNESS), exact_entry=3), frame[frame["site"] == "B"])
    pd.testing.assert_frame_equal(fit.rates(site="B"), alone.rates(), rtol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_infinite_rate(seed):
    rates = {"1->2": 1e3, "2->3": 0.3, "2->4": 0.1, "3->2": 0.2, "3->4": 0.2}
    frame = simulated(rates, seed, start={1: 0.05, 2: 0.95})
    fit = quiet_fit(sj.MultiState(list(rates)), frame)
    # A finite rate can fit better by chance, as it delays the later moves.
    limit = quiet_fit(sj.MultiState(list(rates)), frame, fixed={"1->2:Intercept": 25})
    runs_off = fit.loglik < limit.loglik + 1e-6
    assert fit.loglik > limit.loglik - 1e-6
    assert findings(fit) == ({("boundary", "1->2:Intercept")} if runs_off else set())
    assert fit.se.drop("1->2:Intercept").lt(0.5).all()


def test_collinear_columns_are_named_unless_one_is_fixed():
    frame = simulated({"1->2": 0.3, "2->1": 0.3}, 0)
    age, year = np.random.default_rng(0).integers(30, 60, (2, 401))[:, frame["id"]]
    frame = frame.assign(age=age, year=1950 + year, born=1950 + year - age, site="A")
    model = sj.MultiState("1<->2", "~ age + year + born")
    fit, reduced = quiet_fit(model, frame), quiet_fit(sj.MultiState("1<->2", "~ age + year"), frame)
    assert "'age', 'year' and 'born' are collinear" in fit.problems[0].message
    assert (fit.loglik, fit.n_params) == (pytest.approx(reduced.loglik), 6)
    pd.testing.assert_series_equal(fit.se.dropna(), reduced.se)
    assert model.fit(sj.Panel(frame), fixed={"*:age": 0}).loglik == pytest.approx(fit.loglik)
    constant = quiet_fit(sj.MultiState("1<->2", "~ site"), frame)
    assert "does not vary" in constant.problems[0].message


def test_a_curved_ridge_is_not_identified():
    # Everyone is seen once more, a year on and still in 1 or 2: one proportion for two rates.
    frame = pd.DataFrame({"id": np.repeat(range(100), 2), "time": [0, 1] * 100, "state": 1})
    frame.loc[1:60:2, "state"] = 2
    fit = quiet_fit(sj.MultiState("1<->2"), frame)
    assert fit.loglik == pytest.approx(30 * np.log(0.3) + 70 * np.log(0.7))
    assert findings(fit) == {("not_identified", "1->2:Intercept", "2->1:Intercept")}
    assert fit.se.isna().all()


def test_running_out_of_iterations_is_loud():
    panel = sj.Panel(simulated(ILLNESS, 0))
    with pytest.warns(sj.SojournWarning, match="did not converge"):
        fit = sj.MultiState(list(ILLNESS)).fit(
            panel, control=sj.Control(max_iterations=1, restarts=0)
        )
    assert not fit.converged
    assert "did not converge" in fit.summary()


def test_transitions_default_to_the_pairs_seen():
    with pytest.warns(sj.SojournWarning, match="pairs seen"):
        fit = sj.MultiState().fit(sj.Panel(simulated(ILLNESS, 0)))
    assert fit.transitions == tuple(ILLNESS)
    assert "pairs seen" in fit.summary()
