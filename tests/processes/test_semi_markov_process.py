"""Semi-Markov processes: the renewal equation, and the simulator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gamma
from support import reference

import sojourn as sj
from sojourn import Duration
from sojourn.processes.process import Schedule


def test_asthma_occupancy():
    case = reference("bouts", "asthma-semi-markov-occupancy")
    params, values, laws = case["model"]["params"], case["values"], {}
    for name in {key.split(":")[0] for key in params}:
        shape = params[f"{name}:shape"]
        laws[name] = Duration(
            "weibull", shape=shape, scale=np.exp(-params[f"{name}:Intercept"] / shape)
        )
    process = sj.SemiMarkovProcess(laws, states=case["model"]["states"])
    for time, matrix in values["P"].items():
        assert_allclose(process.transition_matrix(float(time)), matrix, atol=1e-5)
    assert_allclose(process.jump_probabilities(), values["embedded"], atol=1e-6)
    assert_allclose(process.mean_sojourn(), values["mean_bout"], rtol=1e-6)
    assert_allclose(process.long_run(), values["long_run"], atol=1e-6)


@pytest.mark.parametrize("time", [0.0, 1e-4, 3.0, 100.0, 1e6, np.inf])
def test_exponential_lengths_give_the_markov_answers(time):
    rates = {"a->b": 1.0, "b->a": 30.0, "b->c": 0.1, "c->a": 0.01, "c->d": 0.001}
    ours, exact = sj.SemiMarkovProcess(rates), sj.ContinuousProcess(rates)
    assert_allclose(ours.transition_matrix(time), exact.transition_matrix(time), atol=5e-5)
    assert_allclose(ours.passage_probabilities(time), exact.passage_probabilities(time), atol=5e-5)
    for name, options in [
        ("expected_visits", {}),
        ("time_in_state", {}),
        ("time_in_state", {"discount": 0.01}),
    ]:
        found, expected = (getattr(p, name)(time, start="a", **options) for p in (ours, exact))
        assert_allclose(found, expected, rtol=2e-4, atol=1e-5 * min(time, 100))
    assert_allclose(ours.mean_first_passage("d"), exact.mean_first_passage("d"), rtol=1e-5)


def test_means_by_hand():
    laws = {
        "a": Duration("weibull", shape=0.5, scale=2, minimum=1),
        "b": Duration("lognormal", meanlog=0, sdlog=2),
        "c": Duration("gamma", shape=0.3, scale=10),
        "d": Duration("loglogistic", median=1, spread=0.5),
        "e": Duration("fixed", length=7),
        "f": Duration("loglogistic", median=1, spread=1.5),
    }
    process = sj.SemiMarkovProcess(laws, dict.fromkeys(zip("abcdef", "bcdefa", strict=True), 1.0))
    assert_allclose(process.mean_sojourn(), [5, np.exp(2), 3, np.pi / 2, 7, np.inf], rtol=1e-5)
    with pytest.raises(sj.ModelError, match="infinite mean"):
        process.long_run()


def test_simulation_agrees_with_the_renewal_equation():
    process = sj.SemiMarkovProcess(
        {
            "a": Duration("gamma", shape=3, scale=0.4),
            "b->a": Duration("exponential", rate=1, minimum=0.5),
            "b->c": Duration("lognormal", meanlog=0, sdlog=1),
            "b->d": Duration("fixed", length=1.2),
            "c->a": Duration("weibull", shape=0.6, scale=1),
            "c->b": Duration("loglogistic", median=2, spread=0.4),
        },
        {"a->b": 0.7, "a->c": 0.3},
    )
    bouts = process.simulate(20_000, duration=6, start="a", seed=1)
    assert bouts.states == process.states
    times = [0.5, 2, 5]
    seen = sj.aalen_johansen(bouts, times[:1])["estimate"]
    expected = process.occupancy(times, "a").to_numpy()
    assert_allclose(seen, expected[0], atol=0.012)
    rng = np.random.default_rng(1)
    schedule = Schedule.of(20_000, [0, *times], process.distribution("a"), 1, rng)
    states = process.sample(schedule, rng, process.mask("d"))[1].reshape(-1, 4)[:, 1:]
    states[states < 0] = process.states.index("d")
    assert_allclose((states[..., None] == np.arange(4)).mean(axis=0), expected, atol=0.012)


def test_a_change_of_rates_acts_within_a_bout():
    later = {"a->b": Duration("weibull", shape=2, scale=1)}
    bouts = sj.simulate_bouts({"a->b": 0.2}, 20_000, from_time={1.0: later}, seed=1)
    ages = np.array([0.5, 1.0, 1.5])
    expected = np.exp(-np.array([0.1, 0.2, 0.2 + 1.5**2 - 1]))
    assert_allclose((bouts.length[:, None] > ages).mean(axis=0), expected, atol=0.012)


def test_a_change_after_a_bout_number():
    def cycle(length):
        return {"a<->b": Duration("fixed", length=length)}

    changes = {2: cycle(2), 4: cycle(0.1)}
    assert_allclose(
        sj.simulate_bouts(cycle(1), n_bouts=5, after_bout=changes).length, [1, 1, 2, 2, 0.1]
    )
    assert_allclose(
        sj.simulate_bouts(cycle(1), duration=3.5, after_bout=changes).length, [1, 1, 1.5]
    )


def test_long_records_are_seeded_and_complete():
    first, again = (sj.simulate_bouts({"a<->b": 1.0}, 3, n_bouts=50_000, seed=4) for _ in range(2))
    assert np.bincount(first.record, first.complete).tolist() == [50_000] * 3
    assert (first.stop == again.stop).all()


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: Duration("weibull", shape=1),
        lambda: Duration("gamma", shape=-1, scale=1),
        lambda: sj.SemiMarkovProcess({"a": 1.0}, {"a->b": 0.5}),
        lambda: sj.SemiMarkovProcess({"a": 1.0, "a->b": 1.0}),
        lambda: sj.simulate_bouts({"a<->b": 1.0}),
        lambda: sj.simulate_bouts({"a<->b": 1.0}, n_bouts=2.5),
        lambda: sj.simulate_bouts({"a<->b": 1.0}, 10**6, n_bouts=10**6),
    ],
)
def test_mistakes_are_refused(attempt):
    with pytest.raises(sj.ModelError):
        attempt()


@pytest.mark.parametrize("time", [0, 1, 7, 256, 257, 3000])
def test_recorded_exponentials_are_a_chain_in_discrete_time(time):
    rates = {"a->b": 1.0, "a->c": 0.5, "b->a": 0.01, "c->a": 0.2}
    process = sj.SemiMarkovProcess(rates).recorded(1.0, 0.5)
    leave = -np.expm1(-np.array([1.5, 0.01, 0.2]))
    step = np.diag(1 - leave) + leave[:, None] * np.array([[0, 2 / 3, 1 / 3], [1, 0, 0], [1, 0, 0]])
    assert_allclose(process.transition_matrix(time), np.linalg.matrix_power(step, time), atol=1e-4)
    spent = sum((np.linalg.matrix_power(step, k)[0] for k in range(time)), np.zeros(3))
    # Past 256 steps lengths are spread over a step, which moves a total by a small part of one.
    slack = 1e-7 if time <= 256 else 0.05
    assert_allclose(process.time_in_state(time, start="a"), spent, atol=slack)
    assert_allclose(process.mean_sojourn(), 1 / leave, rtol=1e-4)


def test_recorded_bouts_are_simulated_from_their_law():
    laws = {"a->b": Duration("gamma", shape=0.4, scale=3)}
    process = sj.SemiMarkovProcess(laws).recorded(0.5, 0.25)
    ages = np.array([0, 0.5, 1, 4, np.inf])
    expected = gamma.sf(ages + 0.25, 0.4, scale=3) / gamma.sf(0.25, 0.4, scale=3)
    assert_allclose(process.survival(ages)["a"], expected)
    lengths = process.simulate(20_000, seed=1).length
    assert_allclose((lengths[:, None] > ages).mean(axis=0), expected, atol=0.01)
