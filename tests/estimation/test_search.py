"""Short cuts in the search must lead to the optimum that the long way finds."""

import numpy as np
import pytest

import sojourn as sj
from sojourn.estimation.constraints import find_keys
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.objective import Objective
from sojourn.estimation.search import search
from sojourn.likelihoods.rows import RowPart, Wiring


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


def test_a_key_is_found_whatever_its_spaces():
    keys = ["a->b:Intercept", "a->b:I(age / 10)", "b->c:I(age / 10)"]
    assert find_keys("*:I(age/10)", keys) == [1, 2]
    assert find_keys("b -> c:I(age/ 10)", keys) == [2]


def two_hills(runaway):
    """A hill at 0. Past 3 lies either a higher hill, or a slope that rises for ever."""

    def kernel(x, order):
        near = x[0] < 3
        far = (x[0] - 7.5, 1 + 0 * x, 0 * x) if runaway else (9 - (x[0] - 6) ** 2, 12 - 2 * x, -2)
        return tuple(
            np.where(near, a, b)
            for a, b in zip((-(x[0] ** 2), -2 * x, -2 + 0 * x), far, strict=True)
        )

    layout = Layout([Predictor("x", ("x",))])
    part = RowPart(Wiring(layout), [np.ones((1, 1))], kernel)
    return Objective.of(
        Likelihood(layout, [part], np.zeros(1, int), np.ones(1), other_starts=[np.array([5.0])])
    )


def test_only_a_climb_that_converges_displaces_a_maximum():
    control = sj.Control(restarts=0, max_iterations=8)
    higher, endless = (search(two_hills(r), np.ones(1), control) for r in (False, True))
    assert (higher.optimum.loglik, higher.remarks.passed_over) == pytest.approx((9, 0))
    assert endless.optimum.converged
    assert endless.optimum.loglik == pytest.approx(0, abs=1e-9)
    assert endless.remarks.passed_over > 10


def test_limits_within_one_origin_are_those_of_the_whole_likelihood():
    rng = np.random.default_rng(1)
    moves = {f"{a}->{b}": 0.1 / (1 + b) for a in range(6) for b in range(6) if a != b}
    frame = sj.DiscreteProcess(moves).simulate(150, range(6), start=0, seed=rng)
    frame["x"] = rng.normal(size=151)[frame["id"]]
    frame["rare"] = frame["id"] % 4 == 0
    with pytest.warns(sj.SojournWarning):
        fit = sj.TransitionLogit("~ rare + x").fit(sj.Panel(frame))
    solution = fit.source.solution
    key = next(key for key, limit in solution.limits.items() if np.isfinite(limit.coefficient))
    assert not solution.blocks.holding(solution.objective.coordinates.basis[key])[1].all()
    held = {fit.estimate.keys[key]: solution.limits[key].coefficient}
    with pytest.warns(sj.SojournWarning):
        at_limit = fit.model.fit(sj.Panel(frame), fixed=held)
    assert fit.loglik - at_limit.loglik == pytest.approx(1.9207, abs=2e-3)
