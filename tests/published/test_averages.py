"""Averages are over the people whom the data stand for, with the errors that belong to them."""

import numpy as np
import pandas as pd
import pytest

import sojourn as sj
from sojourn.estimation import rules

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")


def test_the_average_risk_of_groups_is_the_share_of_events():
    rows = pd.DataFrame({"x": [0, 1, 2], "ill": [10, 8, 6], "n": [500, 100, 20]})
    fit = sj.Logistic("ill ~ x", trials="n").fit(rows)
    assert fit.risk(rows, average=True)["estimate"][0] == pytest.approx(24 / 620)
    with pytest.raises(sj.DataError, match="'n' should hold counts"):
        fit.risk(rows.assign(n=[500, -100, 20]), average=True)


def test_the_average_risk_of_a_survey_is_weighted():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=400)
    rows = pd.DataFrame({"x": x, "ill": 1 * (rng.random(400) < 0.2 + 0.5 * x), "w": 1 + 9 * x})
    found = sj.Logistic("ill ~ x").fit(rows, weights="w").risk(rows, average=True)
    assert found["estimate"][0] == pytest.approx(np.average(rows["ill"], weights=rows["w"]))


def test_a_report_averages_over_centres():
    rng, centre = np.random.default_rng(0), np.arange(3000) % 30
    death = rng.exponential(10 * np.exp(rng.normal(0, 0.8, 30))[centre])
    rows = {"id": range(3000), "centre": centre, "stop": death, "event": "dead"}
    fit = sj.SemiMarkov("weibull", "~ (1 | centre)").fit(sj.EventHistory(rows, start=0))
    finding = sj.build_report(fit, checks=False, times=[10]).findings[-1]
    dead = float(finding.split("probability is ")[1].split("%")[0]) / 100
    assert dead == pytest.approx((death < 10).mean(), abs=0.02)


def test_a_key_that_few_clusters_inform_leaves_other_results_their_df(monkeypatch):
    rates = {"rest->walk": 0.5, "walk->rest": 2.0}
    groom = rates | {"rest->groom": 0.3, "groom->rest": 1.0}
    many, few = (
        sj.simulate_bouts(own, count, duration=60, seed=1).to_frame()
        for own, count in ((rates, 40), (groom, 3))
    )
    rows = pd.concat([many, few.assign(id=few["id"] + 100)])[["id", "state", "start", "stop"]]

    def width():
        fit = sj.SemiMarkov("weibull").fit(sj.Bouts(rows))
        return np.ptp(fit.mean_sojourn().set_index("state").loc["walk", ["lower", "upper"]])

    exact = width()
    monkeypatch.setattr(rules, "_MOST_KEPT", 0)
    assert width() == pytest.approx(exact, rel=0.03)
