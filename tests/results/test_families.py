"""The same questions put to every family, and answered again by long simulation."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sojourn as sj

MOVES = sj.illness_death(recovery=True)
WAVES = np.arange(6.0)
PERSON = {"x": 1, "age": 60.0}


@pytest.fixture(scope="module")
def waves():
    """Yearly waves in which a quarter of the subjects never leave their first state."""
    x = np.arange(600) % 2
    rates = {"well->ill": 0.3 + 0.2 * x, "ill->well": 0.3, "well->dead": 0.04, "ill->dead": 0.15}
    moving = np.arange(600) % 8 > 1
    process = sj.ContinuousProcess({move: rate * moving for move, rate in rates.items()})
    frame = process.simulate(600, WAVES, start={"well": 0.6, "ill": 0.4}, seed=2)
    return sj.Panel(frame.assign(x=x[frame["id"] - 1], age=50 + frame["id"] % 21 + frame["time"]))


FAMILIES = {
    "chain": lambda: sj.MarkovChain(),
    "second order": lambda: sj.MarkovChain(order=2),
    "logit": lambda: sj.TransitionLogit("~ x + age"),
    "mover-stayer": lambda: sj.MoverStayer("~ x"),
    "cuts": lambda: sj.MultiState(MOVES, {"well->ill": "~ x"}, cuts=[2.0]),
    "advancing": lambda: sj.MultiState(MOVES, {"ill->dead": "~ age"}, advancing="age"),
    "hidden": lambda: sj.MultiState(
        MOVES,
        {"well->ill": "~ x"},
        hidden=sj.Misclassified(["ill->well"], initial={"well": 0.6, "ill": 0.4}),
    ),
    "phases": lambda: sj.MultiState(["well<->ill", "well->dead", "ill->dead"], phases={"well": 2}),
}


@pytest.fixture(scope="module", params=FAMILIES)
def fit(request, waves):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sj.SojournWarning)  # most of these models are wrong
        return FAMILIES[request.param]().fit(waves)


@pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
def test_predictions_match_a_long_simulation(fit):
    options = {"times": WAVES[1:], "start": "ill", "newdata": PERSON}
    process, n = fit.process(**{k: PERSON[k] for k in fit.process_columns}), 6000
    frame = process.simulate(n, WAVES, start="ill", seed=0)
    seen = frame.pivot(index="id", columns="time", values="state").astype(object).fillna("dead")
    for state, rows in fit.predict("occupancy", **options).groupby("state"):
        assert_allclose(rows["estimate"], (seen == state).mean()[1:], atol=0.025)
        assert not rows.eval("lower > estimate or estimate > upper").any()
    stays = fit.predict("time_in_state", **options).groupby("time")["estimate"].sum()
    assert_allclose(stays, WAVES[1:], rtol=1e-6)
    dying = [
        fit.predict(q, **options).query("state == 'dead'")["estimate"]
        for q in ("occupancy", "expected_visits", "passage_probability")
    ]
    assert_allclose(dying[1:], [dying[0]] * 2, rtol=1e-4)
    if process.step:
        reached = fit.predict("passage_probability", to="well", **options)["estimate"]
        assert_allclose(reached, (seen == "well").cummax(axis=1).mean()[1:], atol=0.025)


@pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
def test_histories_contrasts_and_checks_run_on_every_family(fit, waves):
    few = sj.Panel(waves.table.frame.query("id <= 40"))
    ahead = fit.predict(times=[0, 2], history=few)
    assert_allclose(ahead.groupby(["id", "time"])["estimate"].sum(), 1, rtol=1e-6)
    if "x" in fit.process_columns:
        options = {"times": 2, "newdata": few, "average": True}
        gap = fit.contrast("occupancy", {"x": 1}, {"x": 0}, **options).set_index("state")
        drawn = fit.contrast("occupancy", {"x": 1}, {"x": 0}, **options, interval=fit.draws(100))
        assert gap.loc["well", "upper"] < 0
        assert_allclose(drawn["lower"], gap["lower"], atol=0.03)
    assert len(fit.bootstrap(3)) > 1
    checks = sj.check_fit(fit, ["prevalence", "survival", "pearson", "influence"], replicates=3)
    assert_allclose(checks.survival["expected"], checks.survival["observed"], atol=0.05)
    assert len(checks.influence) == fit.n_subjects
    assert 0 < checks.pearson.pvalue <= 1


def test_a_semi_markov_fit():
    rng = np.random.default_rng(0)
    ends = np.cumsum(rng.weibull(2, (150, 12)), axis=1)
    frame = pd.DataFrame(
        {
            "id": np.repeat(np.arange(150), 12),
            "state": ["a", "b"] * 900,
            "start": np.insert(ends[:, :-1], 0, 0, axis=1).ravel(),
            "stop": np.minimum(ends, 4).ravel(),
        }
    )
    fit = sj.SemiMarkov("weibull").fit(sj.Bouts(frame.query("start < 4")))
    table = fit.predict(times=[0.8, 1.6], start="a").query("state == 'a'")
    long_run = np.cumsum(rng.weibull(2, (20_000, 8)), axis=1)
    truth = [((long_run < t).sum(axis=1) % 2 == 0).mean() for t in (0.8, 1.6)]
    assert ((table["lower"] < truth) & (truth < table["upper"])).all()
    for family, fits in (("weibull", True), ("exponential", False)):
        counts = sj.prevalence_check(
            sj.SemiMarkov(family).fit(fit.source.data), [0.3], replicates=39
        )
        assert counts.eval("lower <= observed <= upper").all() == fits
    drawn = fit.predict(times=[0.8, 1.6], start="a", interval=fit.bootstrap(60))
    assert_allclose(drawn.query("state == 'a'")["upper"], table["upper"], atol=0.02)


def test_continuous_records_with_deaths_and_censoring_are_checked_alike():
    rng = np.random.default_rng(0)
    death, end = 3 * rng.weibull(2, 1000), rng.uniform(0, 6, 1000)
    lives = pd.DataFrame({"state": "alive", "start": 0.0, "stop": np.minimum(death, end)})
    marks = pd.DataFrame({"state": "dead", "start": death, "stop": death})[death < end]
    fit = sj.SemiMarkov("weibull").fit(sj.Bouts(pd.concat([lives, marks]).reset_index(names="id")))
    for check in (sj.prevalence_check, sj.survival_check):
        table = check(fit, [1, 2, 3, 4], replicates=39)
        assert table.eval("lower <= observed <= upper").all()
    assert_allclose(table["observed"], np.exp(-((table["time"] / 3) ** 2)), atol=0.04)
