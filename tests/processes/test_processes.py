"""Processes against SciPy, closed forms and their own simulations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad_vec
from scipy.linalg import expm, null_space

import sojourn as sj
from sojourn.processes import paths

INF = np.array([np.inf])


def random_process(seed, size=5, absorbing=1):
    rng = np.random.default_rng(seed)
    pairs = [(r, s) for r in range(size - absorbing) for s in range(size) if r != s]
    process = sj.ContinuousProcess({p: rng.lognormal(-1.5, 1.0) for p in pairs})
    return process, process.rate_matrix().to_numpy()


@pytest.mark.parametrize("seed", range(3))
def test_finite_times_agree_with_the_matrix_exponential(seed):
    process, q = random_process(seed)
    for time in (0.0, 0.3, 7.0, 400.0):
        assert_allclose(process.transition_matrix(time), expm(q * time), rtol=1e-9, atol=1e-15)
    times = [2.0, 0.5, 1.0, 1.5, 0.5]
    assert_allclose(process.occupancy(times, 1), [expm(q * t)[1] for t in times], rtol=1e-10)
    for discount in (0.0, 0.2):
        stays = quad_vec(lambda u, d=discount: np.exp(-d * u) * expm(q * u)[0], 0, 6)[0]
        assert_allclose(process.time_in_state(6, start=0, discount=discount), stays, rtol=1e-8)
    entries = process.time_in_state(6, start=0).to_numpy() @ (q - np.diag(q.diagonal()))
    assert_allclose(process.expected_visits(6, start=0), entries)
    stopped = q * (np.arange(5) != 2)[:, None]
    assert_allclose(process.passage_probabilities(3)["2"], expm(3 * stopped)[:, 2], atol=1e-12)


@pytest.mark.parametrize("discount", [0.0, 0.3])
def test_many_times_at_once_equal_one_at_a_time(discount):
    process, start = random_process(9)[0], np.eye(5)[1]
    times = np.concatenate([[0], np.geomspace(1e-6, 8, 40), INF])
    for answer in (process.occupancies, lambda *given: process.stays(*given, discount)):
        singly = [answer(start, time[None])[0, 0] for time in times]
        assert_allclose(answer(start, times)[0], singly, rtol=1e-11)


def test_lifetimes_agree_with_linear_algebra():
    process, q = random_process(3, absorbing=2)
    inverse = np.linalg.inv(-q[:3, :3])
    assert_allclose(process.time_in_state(start=1), [*inverse[1], np.inf, np.inf])
    assert_allclose(process.absorption_probabilities()[:3], inverse @ q[:3, 3:])
    assert_allclose(process.mean_first_passage([3, 4]), [*inverse.sum(axis=1), 0, 0])
    assert np.isinf(process.mean_first_passage(3)[["0", "4"]]).all()
    resolvent = np.linalg.inv(0.1 * np.eye(5) - q)
    assert_allclose(process.time_in_state(start=0, discount=0.1), resolvent[0])
    assert process.absorbing_states() == ("3", "4")


def test_long_run_of_recurrent_classes():
    process, q = random_process(4, absorbing=0)
    stationary = null_space(q.T)[:, 0]
    assert_allclose(process.stationary_distributions().iloc[0], stationary / stationary.sum())
    split = sj.ContinuousProcess({"s->a": 1.0, "s->z": 3.0, "a->b": 1.0, "b->a": [2.0, 4.0]})
    shares = split.occupancies(split.distribution("s"), INF)[:, 0]
    assert_allclose(shares, [[0, 1 / 6, 1 / 12, 0.75], [0, 0.2, 0.05, 0.75]])
    assert split.recurrent_classes() == [("a", "b"), ("z",)]


def test_a_rarely_left_set_keeps_its_accuracy():
    process = sj.ContinuousProcess({"a->b": 1.0, "b->a": 1.0, "b->c": 1e-15})
    assert process.mean_first_passage("c")["b"] == pytest.approx(2e15, rel=1e-12)


def test_pieces_multiply_in_order():
    (first, q1), (second, q2) = random_process(5), random_process(6)
    process = sj.PiecewiseProcess([first, second], [2.0])

    def matrix(time, begin=0.0):
        early = np.clip(2 - begin, 0, time)
        return expm(q1 * early) @ expm(q2 * (time - early))

    assert_allclose(
        process.occupancy([0, 1, 2, 5], 0), [matrix(t)[0] for t in (0, 1, 2, 5)], atol=1e-12
    )
    for begin in (-1.0, 1.5, 3.0):
        assert_allclose(
            process.starting_at(begin).transition_matrix(4), matrix(4, begin), atol=1e-12
        )
    stays = quad_vec(lambda u: np.exp(-0.5 * u) * matrix(u)[0], 0, 60, points=[2])[0]
    assert_allclose(process.time_in_state(start=0, discount=0.5), stays, rtol=1e-7)
    assert process.expected_visits(start=0)["4"] == pytest.approx(1)
    assert process.piece_at(2) is second


def test_each_row_can_have_its_own_cuts():
    pieces = [sj.ContinuousProcess({"a->b": [rate] * 3}) for rate in (0.1, 0.5)]
    process = sj.PiecewiseProcess(pieces, [10.0]).starting_at([0.0, 9.0, 12.0])
    alive = np.exp([-0.2, -0.6, -1.0])
    assert_allclose(process.occupancies(np.eye(2)[0], np.array([2.0]))[:, 0, 0], alive)
    assert_allclose(process.advance(np.eye(2)[0], np.full(3, 2.0))[0][:, 0], alive)
    lasting = np.exp([-1.0, -0.1, 0.0])
    assert_allclose(process.stays(np.eye(2)[0], INF)[:, 0, 0], 10 * (1 - lasting) + 2 * lasting)


@pytest.mark.parametrize("leaping", [False, True])
def test_simulation_follows_the_process(leaping, monkeypatch):
    if leaping:
        monkeypatch.setattr(paths, "walk", lambda *arguments: False)
    process = sj.PiecewiseProcess([random_process(7, 3)[0], random_process(8, 3)[0]], [1.5])
    n = 4000
    visits = process.simulate(n, [0, 1, 3], start=0, exact_entry=2, seed=1)
    deaths = visits.loc[visits["state"] == "2", "time"]
    for time in (0.4, 1.7, 3.0):
        assert (deaths <= time).sum() / n == pytest.approx(
            process.occupancy(time, 0).iloc[0, 2], abs=0.025
        )
    last = visits.loc[visits["time"] == 3, "state"].value_counts()[["0", "1"]] / n
    assert_allclose(last, process.occupancy(3, 0).iloc[0, :2], atol=0.025)


def test_rates_too_fast_to_walk_are_simulated_all_the_same():
    process = sj.ContinuousProcess({"a->b": 1e15, "b->a": 3e15, "b->c": 2.0})
    visits = process.simulate(1500, [0, 1, 100], start="a", exact_entry="c", seed=0)
    assert visits.loc[visits["state"] == "c", "time"].mean() == pytest.approx(2, rel=0.08)
    assert (visits.loc[visits["time"] == 1, "state"] == "a").mean() == pytest.approx(0.75, abs=0.05)


def test_an_instant_death_still_makes_a_panel():
    visits = sj.ContinuousProcess({"a->b": 1e30}).simulate(3, [5, 6], start="a", exact_entry="b")
    assert len(sj.Panel(visits)) == 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: sj.ContinuousProcess({"a->b": -1}), "not negative"),
        (lambda p: p.occupancy([-1], "a"), "none negative"),
        (lambda p: p.occupancy([1], pd.Series({"a": 0.5})), "sum to 1"),
        (lambda p: p.occupancy([1], "z"), "no state 'z'"),
        (lambda p: p.simulate(2, [1, 1], start="a"), "increasing"),
        (lambda p: sj.PiecewiseProcess([p, p], [1, 2]), "one more piece"),
        (lambda p: sj.PiecewiseProcess([p, p, p], [2, 1]), "increasing"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(sj.ModelError, match=message):
        call(sj.ContinuousProcess({"a->b": 1.0}))
