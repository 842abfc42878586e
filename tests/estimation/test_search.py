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


def illness(n, seed):
    rng = np.random.default_rng(seed)
    factor, age = rng.gamma(2, 0.5, n), rng.uniform(50, 80, n)
    rates = {"1->2": 0.25, "1->3": 0.02, "2->1": 0.2, "2->3": 0.25}
    truth = sj.ContinuousProcess(
        {m: r * factor * np.exp((age - 65) / 30) for m, r in rates.items()}
    )
    times = rng.uniform(0.5, 1.5, (n, 6)).cumsum(axis=1)
    frame = truth.simulate(n, times, start=1, exact_entry=3, seed=rng)
    return list(rates), sj.Panel(frame.assign(age=age[frame["id"] - 1] + frame["time"]))


@pytest.mark.parametrize(
    ("kind", "options"),
    [(sj.MultiState, {"formula": "~ age", "advancing": "age"}), (sj.RateFrailty, {})],
)
def test_a_rough_likelihood_changes_neither_the_optimum_nor_the_intervals(
    kind, options, monkeypatch
):
    moves, panel = illness(500, 3)
    model = kind(moves, exact_entry=3, **options)
    fit = model.fit(panel)
    limits = fit.confint()
    assert fit.source.solution.objective.roughened() is not None
    monkeypatch.setattr(Objective, "roughened", lambda self: None)
    exact = model.fit(panel)
    assert fit.loglik == pytest.approx(exact.loglik, abs=1e-7)
    np.testing.assert_allclose(fit.se, exact.se, rtol=1e-5)
    # The intervals allow for skew, and the rough likelihood gets nearly all of that.
    adjustment = (exact.confint() - exact.confint(method="wald")).abs().max(axis=None)
    assert (limits - exact.confint()).abs().max(axis=None) < 0.05 * adjustment


def hills(heights):
    """Hills at 0, 10, 20 and so on. Restarts begin on each in turn, and are counted."""

    def kernel(x, order):
        hill = np.clip(np.rint(x[0] / 10), 0, len(heights) - 1).astype(int)
        return np.array(heights)[hill] - (x[0] - 10 * hill) ** 2, 20 * hill - 2 * x, -2 + 0 * x

    def draw(rng):
        drawn.append(np.array([10.0 * (len(drawn) % len(heights)) + 0.1]))
        return drawn[-1]

    layout, drawn = Layout([Predictor("x", ("x",))]), []
    part = RowPart(Wiring(layout), [np.ones((1, 1))], kernel)
    likelihood = Likelihood(
        layout, [part], np.zeros(1, int), np.ones(1), draw_start=draw, suspect=lambda _: True
    )
    return search(Objective.of(likelihood), np.ones(1), sj.Control()).optimum.loglik, len(drawn)


def test_restarts_end_early_only_where_the_best_optimum_has_no_rival():
    assert hills([0, -50]) == (pytest.approx(0), 5)  # the first climb and three more agree
    assert hills([0, -2]) == (pytest.approx(0), 12)  # ten follow the one that found the rival
    assert hills([0, -50, -2, -60, -70, 1]) == (pytest.approx(1), 16)


def test_a_profile_that_stays_level_for_ever_has_no_limit():
    """Held anywhere from -1 to 6, this log rate costs only 1.55 in log-likelihood."""
    phases = {"well": 2, "ill": 2}
    model = sj.MultiState(sj.illness_death(recovery=True), exact_entry="dead", phases=phases)
    with pytest.warns(sj.SojournWarning):
        fit = model.fit(sj.demo_panel(80, seed=2))
    assert fit.confint().loc["ill_a->dead:Intercept", "upper"] == np.inf
