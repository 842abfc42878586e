"""A state that can be left, and whose every entry has a row: no entry can lie between two rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.results.source import Options

RATES = {"well->ill": 0.3, "ill->well": 0.5, "well->dead": 0.05, "ill->dead": 0.4}
MODEL = sj.MultiState(list(RATES), exact_entry=["ill", "dead"], observation_type="type")


def registry(n, seed):
    """Visits every two years, and a row for each illness and death. Recoveries are not timed."""
    rng, rows = np.random.default_rng(seed), []
    for id in range(n):
        now, state = 0.0, "well"
        while state != "dead" and now < 8:
            exits = {move[len(state) + 2 :]: r for move, r in RATES.items() if move[0] == state[0]}
            waits = {to: rng.exponential(1 / rate) for to, rate in exits.items()}
            to = min(waits, key=waits.get)
            end = now + waits[to]
            rows += [(id, t, state, "snapshot") for t in range(0, 9, 2) if now <= t < end]
            rows += [(id, end, to, "entry")] * (to != "well" and end < 8)
            now, state = end, to
    return sj.Panel(pd.DataFrame(rows, columns=["id", "time", "state", "type"]))


def assert_recovers(fit, truth):
    assert (abs(fit.params - truth) < 3 * fit.se).all()


def test_by_hand():
    a, b, c = 0.3, 0.05, 0.8
    model = sj.MultiState(["well->ill", "well->dead", "ill->dead"], exact_entry=["ill", "dead"])
    keys = [f"{move}:Intercept" for move in model.transitions]
    rows = {
        "id": [1, 1, 2, 2, 2, 2],
        "time": [0, 2, 0, 1, 2, 4],
        "state": ["well", "dead", "well", "ill", "ill", "dead"],
    }
    expected = (np.log(b) - 2 * (a + b)) + (np.log(a * c) - (a + b) - 3 * c)
    values = dict(zip(keys, np.log([a, b, c]), strict=True))
    assert model.loglik(sj.Panel(rows), values) == pytest.approx(expected)


def test_rates_are_recovered_from_records_and_from_their_replicas():
    fit = MODEL.fit(registry(4000, 0))
    assert_recovers(fit, np.log(list(RATES.values())))
    assert_allclose(fit.se, 0.04, atol=0.03)
    assert_recovers(MODEL.fit(fit.simulate(seed=1)), fit.params)
    assert_recovers(MODEL.fit(fit.simulate(4000, times=range(9), start="well", seed=1)), fit.params)


def test_derivatives():
    assert_exact_derivatives(MODEL.prepare(registry(20, 1), Options()).likelihood)


def test_a_repeat_that_may_be_a_new_entry_is_refused():
    with pytest.raises(sj.DataError, match="visit during one stay or a new entry"):
        sj.MultiState(list(RATES), exact_entry=["ill", "dead"]).fit(registry(50, 2))


def test_an_entry_with_no_row_is_refused():
    model = sj.MultiState("well->ill->dead", exact_entry=["ill", "dead"])
    rows = {"id": [1, 1, 1, 2, 2], "time": [0, 1, 2, 0, 1]}
    with pytest.raises(sj.DataError, match="needs its own row"):
        model.fit(sj.Panel(rows | {"state": ["well", "ill", "dead", "well", "dead"]}))


@pytest.mark.parametrize("model", [sj.ContinuousMoverStayer, sj.RateFrailty])
def test_models_of_mobility_time_only_final_states(model):
    with pytest.raises(sj.ModelError, match=r"never left.*not 'ill'"):
        model(list(RATES), exact_entry=["ill", "dead"]).fit(registry(50, 2))
