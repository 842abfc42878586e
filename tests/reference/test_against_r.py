"""msm's and survival's values on simulated studies, kept here so that these tests need no R."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import sojourn as sj

HERE = Path(__file__).parent
R = json.loads((HERE / "values.json").read_text())


@pytest.fixture(scope="module")
def bouts():
    return sj.read_bouts(HERE / "simulated_bouts.csv")


def test_msm():
    moves = ["well->ill", "well->dead", "ill->well", "ill->dead"]
    model = sj.MultiState(moves, "~ x", exact_entry="dead")
    fit = model.fit(sj.read_panel(HERE / "simulated_visits.csv"))
    keys = [f"{move}:{term}" for term in ("Intercept", "x") for move in moves]
    assert fit.loglik == pytest.approx(R["msm"]["loglik"], abs=1e-6)
    assert_allclose(fit.params[keys], R["msm"]["estimates"], atol=1e-3)
    assert_allclose(fit.se[keys], R["msm"]["se"], rtol=2e-3)  # msm's Hessian is numerical
    occupancy = fit.predict(times=5, start="well", newdata={"x": 1})["estimate"]
    assert_allclose(occupancy, R["msm"]["five_years"], atol=1e-4)


@pytest.mark.parametrize("clock", ["reset", "forward"])
def test_coxph(bouts, clock):
    fit = sj.Cox({"rest": "~ x"}, clock=clock).fit(bouts)
    assert {"estimate": fit.params.item(), "se": fit.se.item()} == pytest.approx(R[clock], rel=1e-5)


def test_survreg(bouts):
    params = sj.SemiMarkov("weibull", "~ x").fit(bouts).params
    found = {"shape": params["rest->walk:shape"], "effect": params["rest->walk:x"]}
    assert found == pytest.approx(R["weibull"], rel=1e-5)


def test_survfit(bouts):
    assert_allclose(sj.kaplan_meier(bouts, "rest")["estimate"][:10], R["kaplan_meier"], atol=1e-9)
