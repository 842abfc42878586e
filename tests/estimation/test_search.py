"""Short cuts in the search must lead to the optimum that the long way finds."""

import numpy as np
import pytest

import sojourn as sj


def test_many_transitions_are_climbed_by_gradients_to_the_same_top(monkeypatch):
    moves = sj.progressive(range(1, 10), recovery=True, death=10)
    truth = sj.ContinuousProcess({move: 0.03 if move.endswith(">10") else 0.3 for move in moves})
    rng = np.random.default_rng(0)
    times = rng.uniform(0.4, 1.6, (4000, 8)).cumsum(axis=1)
    start = dict.fromkeys(truth.states[:-1], 1 / 9)
    panel = sj.Panel(truth.simulate(4000, times, start=start, exact_entry=10, seed=rng))
    model = sj.MultiState(moves, exact_entry=10)
    fit = model.fit(panel)
    monkeypatch.setattr("sojourn.estimation.search.sampled", lambda objective: None)
    direct = model.fit(panel)
    assert fit.estimate.iterations <= 1 < direct.estimate.iterations
    np.testing.assert_allclose(fit.params, direct.params, rtol=1e-7)
    np.testing.assert_allclose(fit.se, direct.se, rtol=1e-6)


def test_the_better_of_two_ways_to_merge_four_states_into_two():
    """Restarts on a third of these subjects stop 64 units short."""
    rng = np.random.default_rng(8)
    pairs = [f"{a}->{b}" for a in range(4) for b in range(4) if a != b]
    truth = sj.ContinuousProcess({move: rng.uniform(0.03, 0.3) for move in pairs})
    frame = truth.simulate(2000, range(6), start=dict.fromkeys(truth.states, 0.25), seed=rng)
    means = np.cumsum(rng.uniform(2, 5, 4))[frame["state"].cat.codes]
    panel = sj.Panel(frame.assign(state=rng.normal(means)))
    fit = sj.MultiState("a<->b", hidden=sj.Hidden({"a": "normal", "b": "normal"})).fit(panel)
    assert fit.loglik == pytest.approx(-29269.42, abs=0.01)
