"""How sojourns end, and two states at one time."""

import datetime

import numpy as np
import pandas as pd
import pytest

import sojourn as sj

STAYS = pd.DataFrame(
    {
        "id": [1, 1, 2, 3, 3, 4],
        "start": [0, 2, 0, 0, 1, 0],
        "stop": [2, 5, 3, 1, 6, 7],
        "state": ["well", "ill", "well", "well", "ill", "well"],
    }
)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("event", ["ill", "dead", "dead", "ill", "censored", "censored"]),
        ("to", ["ill", "home", None, "ill", None, None]),
        ("status", [1, 1, 1, 1, 0, 0]),
        ("Status", [2, 2, 2, 2, 1, 1]),
        ("died", [False, True, True, False, False, False]),
        ("censored", [0, 0, 0, 0, 1, 1]),
        ("ende", ["ill", "tot", "tot", "ill", "censored", "censored"]),
    ],
)
def test_a_column_of_ends_is_not_ignored(name, cells):
    rows = STAYS.assign(**{name: cells})
    with pytest.raises(sj.DataError, match=rf"Column '{name}'.* rows? 1\b.*EventHistory"):
        sj.Bouts(rows)
    assert sj.Bouts(rows, ignore=name).complete.sum() == 2


def test_columns_that_add_nothing_may_stay():
    rows = STAYS.assign(to=["ill", None, "well", "ill", "none", None], censored=[0, 1, 1, 0, 1, 1])
    assert len(sj.Bouts(rows.assign(status=["dominant"] * 3 + ["subordinate"] * 3))) == 6


@pytest.mark.parametrize(
    "end",
    [
        pd.Timestamp("2020-01-31"),
        "2020-01-31",
        "31 Jan 2020",
        datetime.date(2020, 1, 31),
        20200131,
        30,
    ],
)
def test_the_end_is_a_date(end):
    dates = pd.to_datetime(["2020-01-01", "2020-01-11", "2020-01-06"])
    changes = {"id": [1, 1, 2], "date": dates, "state": ["A", "B", "A"]}
    assert sj.Bouts(changes, time="date", end=end).length.tolist() == [10, 20, 25]


@pytest.mark.parametrize("order", [1, -1])
def test_changes_on_one_day_come_in_row_order(order):
    rows = pd.DataFrame(
        {
            "id": [1] * 3 + [2] * 3,
            "day": [0, 40, 90, 0, 60, 60],
            "state": ["well", "ill", "dead"] * 2,
        }
    )
    bouts = sj.Bouts(rows[::order], time="day")
    assert bouts.transition_counts().stack().loc[lambda n: n > 0].to_dict() == {
        ("well", "ill"): 2,
        ("ill", "dead"): 2,
    }
    assert bouts.length.sum() == 150


def test_logs_with_a_row_for_each_stop():
    log = {
        "id": 1,
        "t": [0, 5, 5, 7, 9, 12],
        "state": list("aabbaa"),
        "what": ["START", "Stop"] * 3,
    }
    for bouts in (
        sj.Bouts(log, time="t"),
        sj.Bouts(log | {"what": [1, 0] * 3}, time="t", marks="what"),
    ):
        assert (bouts.length.tolist(), bouts.complete.tolist()) == ([5, 2, 3], [True, False, False])
    with pytest.raises(sj.DataError, match="'a' starts at 9 and never stops"):
        sj.Bouts(pd.DataFrame(log)[:-1], time="t")
    stops = {"id": 1, "until": [12, 5, 7], "state": list("aab")}
    assert sj.Bouts(stops, stop="until").length.tolist() == [5, 2, 5]
    assert sj.Bouts(stops, stop="until", begin=1).length.tolist() == [4, 2, 5]


@pytest.mark.parametrize("model", [sj.MultiState("a<->b"), sj.MarkovChain(), sj.MoverStayer()])
@pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
def test_ties_first_or_last(model):
    frame = sj.ContinuousProcess({"a->b": 0.3, "b->a": 0.2}).simulate(
        60, range(5), start="a", seed=1
    )
    again = frame.query("time == 2 and id <= 20")
    both = pd.concat([frame, again.assign(state=again["state"].map({"a": "b", "b": "a"}))])
    with pytest.raises(sj.DataError, match=r"20 such times.*ties='first'"):
        model.fit(sj.Panel(both))
    for keep in ("first", "last"):
        right = model.fit(sj.Panel(both.drop_duplicates(["id", "time"], keep=keep)))
        assert model.fit(sj.Panel(both, ties=keep)).loglik == pytest.approx(right.loglik)


RATES = {"well->ill": 0.3, "well->dead": 0.05, "ill->dead": 0.4}
PARAMS = {f"{move}:Intercept": np.log(rate) for move, rate in RATES.items()}


@pytest.mark.parametrize("last", [["ill", "dead"], ["dead", "ill"]])
def test_a_visit_on_the_day_of_death(last):
    panel = sj.Panel({"id": 1, "time": [0, 1, 1], "state": ["well", *last]})
    ill_after_a_year = 0.3 * (np.exp(-0.35) - np.exp(-0.4)) / 0.05
    got = sj.MultiState(list(RATES), exact_entry="dead").loglik(panel, PARAMS)
    assert got == pytest.approx(np.log(ill_after_a_year * 0.4), abs=1e-6)
    with pytest.raises(sj.DataError, match="Two states at one time"):
        sj.MultiState(list(RATES), exact_entry=[]).loglik(panel, PARAMS)


def test_with_exact_times_row_order_settles_it():
    panel = sj.Panel({"id": 1, "time": [0, 2, 2, 3], "state": list("abaa")})
    params = {"a->b:Intercept": np.log(0.3), "b->a:Intercept": np.log(0.2)}
    got = sj.MultiState("a<->b", exact_times=True).loglik(panel, params)
    assert got == pytest.approx(np.log(0.3 * 0.2) - 0.3 * 3, abs=1e-6)
