"""Where time in the state matters: late entry with phases, and semi-Markov models with ageing."""

import numpy as np
import pandas as pd
import pytest

import sojourn as sj
from sojourn.estimation import variance

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")


def test_late_entry_to_phases_is_asked_about_and_allowed_for():
    rng = np.random.default_rng(1)
    entry, death = rng.uniform(0, 8, 20_000), rng.exponential([3, 5], (20_000, 2)).sum(axis=1)
    entry, death = entry[entry < death], death[entry < death]
    rows = {"id": np.repeat(np.arange(len(entry)), 2), "time": np.ravel([entry, death], "F")}
    panel = sj.Panel(pd.DataFrame(rows).assign(state=["ill", "dead"] * len(entry)))
    options = {"exact_entry": "dead", "phases": {"ill": 2}}
    with pytest.raises(sj.DataError, match="known_start=False"):
        sj.MultiState("ill->dead", **options).fit(panel)
    fit = sj.MultiState("ill->dead", known_start=False, **options).fit(panel)
    assert fit.mean_sojourn()["estimate"].item() == pytest.approx(8, rel=0.025)


def lives(ages, rng, horizon=np.inf):
    """Weibull sojourns whose hazards depend on the age at which each began."""
    who, state, now, rows = np.arange(len(ages)), np.zeros(len(ages), int), 0.0 * ages, []
    while len(who):
        age = ages[who] + now
        rates = np.where(state, [[0.4], [0.05]], [[0.1], [0.01]]) * np.exp(
            [[0.0], [0.08]] * (age - 60)
        )
        lengths = (rng.exponential(size=rates.shape) / rates) ** (1 / 1.3)
        stop, dies = np.minimum(now + lengths.min(axis=0), horizon), lengths.argmin(axis=0) == 1
        names = np.array(["well", "ill"])[state]
        rows.append(
            pd.DataFrame({"id": who, "state": names, "start": now, "stop": stop, "age": age})
        )
        rows.append(
            rows[-1].assign(state="dead", start=stop, age=age + stop - now)[dies & (stop < horizon)]
        )
        who, state, now = (x[~dies & (stop < horizon)] for x in (who, 1 - state, stop))
    return pd.concat(rows)


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(2)
    frame = lives(rng.uniform(50, 90, 12_000), rng, horizon=15.0)
    return frame, sj.SemiMarkov("weibull", "~ age").fit(sj.Bouts(frame))


def test_age_advances_in_a_semi_markov_prediction(study):
    fit, truth = study[1], lives(np.full(200_000, 60.0), np.random.default_rng(3))
    deaths = truth.loc[truth["state"] == "dead", "start"]
    found = (
        fit.predict(times=[20], start="well", newdata={"age": 60}).set_index("state").loc["dead"]
    )
    assert found["lower"] - 0.005 < (deaths < 20).mean() < found["upper"] + 0.005
    assert found["upper"] - found["lower"] < 0.04
    total = fit.life_expectancy([60], start="well", interval=None).set_index("state").loc["total"]
    assert total["estimate"] == pytest.approx(deaths.mean(), rel=0.02)


@pytest.mark.parametrize("quantity", ["occupancy", "time_in_state", "expected_visits"])
def test_the_slowest_ageing_is_none(study, quantity):
    asked = {
        "times": [3, 10],
        "start": "ill",
        "newdata": {"age": 70},
        "bout_age": 2,
        "interval": None,
    }
    slow, still = (study[1].predict(quantity, ageing=a, **asked) for a in ({"age": 1e-9}, False))
    assert np.allclose(slow["estimate"], still["estimate"], atol=2e-4)


def test_age_updated_within_sojourns_gives_the_markov_forecast(study):
    frame = sj.Bouts(study[0].query("id < 1500")).split(np.arange(1, 15)).to_frame()
    frame["age"] = frame.groupby("id")["age"].transform("first") + frame["start"]
    bouts = sj.Bouts(frame[["id", "state", "start", "stop", "age"]])
    fit = sj.SemiMarkov("exponential", "~ age").fit(bouts)
    ends = frame.groupby("id").tail(1).query("state != 'dead'")
    visits = pd.concat([frame, ends.assign(start=15.0, age=ends["age"] + 15 - ends["start"])])
    markov = sj.MultiState(fit.transitions, "~ age", exact_times=True).fit(
        sj.Panel(visits, time="start")
    )
    a, b = (
        f.predict(times=[20], start="well", newdata={"age": 60}, interval=None)
        for f in (fit, markov)
    )
    assert np.allclose(*(t.set_index("state")["estimate"].sort_index() for t in (a, b)), atol=1e-3)
    again = fit.simulate(seed=1).to_frame()
    assert (again["state"] == "dead").sum() == pytest.approx(
        (frame["state"] == "dead").sum(), rel=0.06
    )


def test_simulated_records_age(study):
    again = sj.SemiMarkov("weibull", "~ age").fit(study[1].simulate(seed=1))
    assert (np.abs(again.params - study[1].params) < 4 * again.se).all()


def test_a_missing_age_advances_in_bouts(study):
    frame = study[0].query("id < 1500")
    blank = frame.assign(age=frame["age"].mask((frame["start"] > 0) & (frame["id"] % 2 == 0)))
    whole, gapped = (sj.SemiMarkov("weibull", "~ age").fit(sj.Bouts(f)) for f in (frame, blank))
    assert np.allclose(gapped.params, whole.params, atol=1e-5)


def test_a_level_in_one_cluster_has_no_error_in_a_large_study(monkeypatch):
    monkeypatch.setattr(variance, "_MOST_CELLS", 0)
    rng = np.random.default_rng(4)
    site = rng.integers(40, size=8000)
    rows = {
        "y": rng.integers(2, size=8000),
        "x": rng.normal(size=8000),
        "site": site,
        "own": site == 0,
    }
    table = sj.Logistic("y ~ x + own").fit(rows, cluster="site").table()
    assert table["lower"].isna().tolist() == [False, False, True]


def test_delays_in_coding_do_not_censor_bouts():
    frame = sj.simulate_bouts({"a->b": 0.1, "b->a": 0.1}, 5, n_bouts=200, seed=1).to_frame()
    late = (frame.index % 3 == 0) & (frame["stop"] - frame["start"] > 1)
    slow = frame.assign(stop=frame["stop"] - 0.3 * late)
    with pytest.raises(sj.DataError, match=r"tolerance=0\.32"):
        sj.Bouts(slow)
    assert sj.Bouts(slow, tolerance=0.32).complete.sum() == 1000
    assert sj.Bouts(slow, tolerance=0).complete.sum() == 1000 - late.sum()
