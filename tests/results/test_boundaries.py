"""Predictions from fits with infinite coefficients, against profile limits found another way."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize_scalar

import sojourn as sj

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")

LOSS = 1.920729
GROUP, PLACE = np.repeat(list("ABC"), [40, 40, 20]), np.arange(100) % 40
MODELS = {"rates": lambda f: sj.MultiState(["a->b"], f), "odds": sj.TransitionLogit}


def one_step(moved, **covariates):
    first = pd.DataFrame({"id": range(len(moved)), "time": 0, "state": "a", **covariates})
    return sj.Panel(pd.concat([first, first.assign(time=1, state=np.where(moved, "b", "a"))]))


def risks(fit, **newdata):
    table = fit.predict(times=1, start="a", newdata=pd.DataFrame(newdata))
    return table.query("state == 'b'")[["estimate", "lower", "upper"]].to_numpy()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("everyone", [False, True])
def test_each_group_has_the_limit_of_its_own_size(model, everyone, tmp_path):
    moved = (GROUP == "B") & (PLACE < 10) | (GROUP == "C") & everyone
    fit = MODELS[model]("~ g").fit(one_step(moved, g=GROUP))
    a, c = 1 - np.exp(-LOSS / np.array([40, 20]))
    expected = [[0, 0, a], [1, 1 - c, 1] if everyone else [0, 0, c]]
    fit.save(tmp_path / "fit.json")
    for same in (fit, sj.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(risks(same, g=["A", "C"]), expected, atol=2e-4)
    if not everyone:
        options = {"times": 1, "start": "a", "scenario": {"g": "C"}, "reference": {"g": "A"}}
        gap, ratio = (fit.contrast("occupancy", ratio=r, **options).iloc[1] for r in (False, True))
        assert_allclose([gap["lower"], gap["upper"]], [-a, c], atol=2e-4)
        assert_allclose(ratio[["estimate", "lower", "upper"]].astype(float), [np.nan, 0, np.inf])


@pytest.mark.parametrize("model", MODELS)
def test_two_boundaries_at_once(model):
    moved = (GROUP != "C") & (PLACE % 2 == 0) & (PLACE < 20)
    fit = MODELS[model]("~ g + h").fit(one_step(moved, g=GROUP, h=PLACE % 2))
    rows = pd.DataFrame({"g": list("CAC"), "h": [0, 1, 1]})
    assert (risks(fit, **rows)[:, 2] > 1e-3).all()
    stays = fit.predict("time_in_state", start="a", newdata=rows).query("state == 'a'")
    assert np.isinf(stays["estimate"]).all()
    assert stays["lower"].between(1, 1e3).all()


def test_complete_separation():
    x = np.linspace(-2, 2, 40)
    fit = sj.TransitionLogit("~ x").fit(one_step(x > 0.5, x=x))

    def spare(logit, at):
        def loss(slope):
            return np.logaddexp(0, np.where(x > 0.5, -1, 1) * (logit + slope * (x - at))).sum()

        return LOSS - minimize_scalar(loss, bounds=(0, 500), method="bounded").fun

    below = [0.0, 0.25, 0.4]
    limits = [1 / (1 + np.exp(-brentq(spare, -30, 5, args=(at,)))) for at in below]
    assert_allclose(risks(fit, x=below)[:, 2], limits, rtol=0.1)
    plain = sj.Logistic("y ~ x").fit(pd.DataFrame({"x": x, "y": 1 * (x > 0.5)}))
    assert_allclose(plain.risk(pd.DataFrame({"x": below}))["upper"], limits, rtol=0.1)
    _, lower, upper = risks(fit, x=[0.51])[0]  # in the gap, where the data say nothing
    assert lower < 0.15 < 0.85 < upper


def test_a_rate_too_large_to_matter():
    x = np.linspace(-2, 2, 40)
    fit = sj.MultiState(["a->b"], "~ x").fit(one_step(x > 0.5, x=x))
    assert_allclose(risks(fit, x=[2.0]), 1.0)


@pytest.mark.parametrize("model", MODELS)
def test_a_rate_of_zero_never_acts(model):
    fit = MODELS[model]("~ g").fit(one_step((GROUP != "A") & (PLACE < 10), g=GROUP))
    rows = pd.DataFrame({"g": ["A", "B"]})
    ever = fit.predict("passage_probability", to="b", start="a", newdata=rows)
    assert_allclose(ever[["estimate", "lower", "upper"]], [[0, 0, 1], [1, 1, 1]], atol=1e-6)


def test_with_no_stayers_a_lifetime_is_that_of_the_chain():
    moves = {"a->b": 0.3, "b->a": 0.3, "a->dead": 0.2, "b->dead": 0.2}
    frame = sj.DiscreteProcess(moves).simulate(80, range(40), start="a", seed=0)
    mixed, plain = (
        model.fit(sj.Panel(frame)).predict("time_in_state", start="a").iloc[0]
        for model in (sj.MoverStayer(), sj.MarkovChain())
    )
    assert mixed["estimate"] == pytest.approx(plain["estimate"], rel=1e-4)
    assert mixed["lower"] == pytest.approx(plain["lower"], rel=0.02)
    assert mixed["upper"] == np.inf


def test_rows_can_lack_different_moves():
    process = sj.ContinuousProcess({"a->b": [0.0, 2.0], "b->c": [1.0, 0.0]})
    start, never = np.array([1.0, 0, 0]), np.array([np.inf])
    assert_allclose(process.occupancies(start, never)[:, 0], [[1, 0, 0], [0, 1, 0]])
    assert_allclose(process.stays(start, never)[:, 0], [[np.inf, 0, 0], [0.5, np.inf, 0]])


def test_periods_without_events():
    """Nobody moves in the first year or the third, and 10 of 40 in the second."""
    frame = pd.DataFrame({"id": np.repeat(range(40), 4), "time": [0, 1, 2, 3] * 40})
    frame["state"] = np.where((frame["id"] < 10) & (frame["time"] >= 2), "b", "a")
    panel = sj.Panel(frame.query("id >= 10 or time < 3"))
    fit = sj.MultiState(["a->b"], cuts=[1, 2]).fit(panel)
    uppers = [fit.predict(times=1, start="a", start_time=t)["upper"][1] for t in (0, 2)]
    assert_allclose(uppers, 1 - np.exp(-LOSS / np.array([40, 30])), atol=2e-4)


def test_a_move_of_a_chain_that_was_never_seen():
    fit = sj.MarkovChain(["a->b", "a->c"]).fit(one_step(PLACE < 10))
    stays = fit.predict("time_in_state", start="a").set_index("state")
    assert_allclose(stays.loc["c", ["estimate", "lower", "upper"]].astype(float), [0, 0, np.inf])
