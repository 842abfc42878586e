"""Simulations give the same results wherever they run."""

import os

import pandas as pd
import pytest

import sojourn as sj
from sojourn.estimation import replicating

MODEL = sj.MultiState("well<->ill", "~ treated")
TRUTH = {"well->ill:Intercept": -1, "well->ill:treated": -0.7}
TRUTH |= {"ill->well:Intercept": -1, "ill->well:treated": 0}
PLAN = {"newdata": {"treated": [0, 1]}, "start": "well", "times": range(4), "replicates": 30}


@pytest.fixture
def impatient(monkeypatch):
    def begin(large=float("inf")):
        monkeypatch.setenv("SOJOURN_THREADS", "2")
        monkeypatch.setattr(replicating, "_PATIENCE", 0.0)
        monkeypatch.setattr(replicating, "_LARGE", large)

    return begin


def places(count):
    return replicating.map_replicates(
        lambda item: (item, os.getpid()), range(count), "", simulates=True
    )


def test_small_simulations_go_to_processes_and_keep_their_order(impatient):
    impatient()
    items, processes = zip(*places(9), strict=True)
    assert items == tuple(range(9))
    assert os.getpid() not in processes[1:]


def test_large_ones_share_the_data_of_this_process(impatient):
    impatient(large=0.0)
    assert places(5) == [(item, os.getpid()) for item in range(5)]


def test_power_and_checks_are_the_same_in_processes(impatient):
    truth = MODEL.given(TRUTH)
    panel = truth.simulate(150, times=range(4), start="well", newdata={"treated": [0, 1]}, seed=1)
    fit = MODEL.fit(panel)

    def results():
        power = sj.power(truth, 100, test="well->ill:treated", **PLAN)
        return power, sj.prevalence_check(fit, replicates=9), sj.pearson_test(fit, replicates=9)

    *tables, test = results()
    impatient()
    *others, other = results()
    for table, own in zip(tables, others, strict=True):
        pd.testing.assert_frame_equal(table, own)
    assert other.details == test.details


def test_a_users_function_sees_every_trial(impatient):
    impatient()
    fits = []
    sj.power(MODEL.given(TRUTH), 100, test=lambda fit: fits.append(fit) or 0.5, **PLAN)
    assert len(fits) == PLAN["replicates"]


def test_a_worker_of_another_pool_starts_none_of_its_own(impatient, monkeypatch):
    impatient()
    monkeypatch.setattr("multiprocessing.parent_process", object)
    assert places(5) == [(item, os.getpid()) for item in range(5)]
