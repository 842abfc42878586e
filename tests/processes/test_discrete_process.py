import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sojourn as sj
from sojourn.processes.memory import Memory

A, B = 0.25, 0.5
WEATHER = {"dry->wet": A, "wet->dry": B}


def test_two_states_by_hand():
    chain = sj.DiscreteProcess(WEATHER, step=2)
    settled = np.array([[B, A], [B, A]]) / (A + B)
    assert_allclose(chain.transition_matrix(14), settled + (1 - A - B) ** 7 * (np.eye(2) - settled))
    assert_allclose(chain.transition_matrix(2e15), settled)
    assert_allclose(chain.mean_sojourn(), [2 / A, 2 / B])
    assert_allclose(chain.mean_recurrence(), 2 / settled[0])
    assert_allclose(chain.first_passage("wet", [6, 0, 2], start="dry"), [0.75**2 * A, 0, A])
    assert_allclose(chain.first_passage("dry", [2, 4, 6], start="dry"), [0.75, A * B, A * 0.5 * B])
    with pytest.raises(sj.ModelError, match=r"steps of 2.*no time 3.*2 or 4"):
        chain.transition_matrix(3)


def test_sums_agree_with_adding_up_each_wave():
    matrices = np.random.default_rng(0).dirichlet(np.ones(4), (3, 4))
    chain, start = sj.DiscreteProcess(matrices, step=0.5), np.eye(4)[0]
    each = np.array([start @ np.linalg.matrix_power(matrices, k) for k in range(600)])
    discounted = 0.5 * np.exp(-0.05 * np.arange(600))[:, None, None] * each
    expected = np.stack([discounted[:k].sum(axis=0) for k in (0, 3, 14, 600)], axis=1)
    assert_allclose(chain.stays(start, np.array([0, 1.5, 7, np.inf]), 0.1), expected)
    entries = np.einsum("kni,nij->nj", each[:14], matrices * (1 - np.eye(4)))
    assert_allclose(chain.entries(start, np.array([7.0]))[:, 0], entries)


def test_a_periodic_chain_cycles_but_has_long_run_shares():
    chain = sj.DiscreteProcess({"in->a": 1, "a->b": 1, "b->c": 1, "c->a": 1})
    assert chain.periods().tolist() == [pd.NA, 3, 3, 3]
    assert_allclose(chain.occupancy([301, np.inf], "in"), [[0, 1, 0, 0], [0, 1 / 3, 1 / 3, 1 / 3]])
    assert "periodic" in chain.describe()


def test_time_to_absorption_is_geometric():
    times = sj.DiscreteProcess({"alive->dead": 0.2}, step=3).time_to_absorption()
    assert_allclose(times.loc["alive"], [3 / 0.2, 3 * np.sqrt(0.8) / 0.2])


def test_simulation_follows_the_matrix_and_ends_on_absorption():
    chain = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.2, "b->end": 0.1})
    frame = chain.simulate(20_000, [0, 3, 4], start="a", seed=1)
    shares = frame[frame["time"] == 3]["state"].value_counts(normalize=True, sort=False)
    assert_allclose(shares, chain.transition_matrix(3).loc["a"], atol=0.012)
    assert frame[frame["state"] == "end"]["id"].is_unique


def test_a_labelled_matrix_is_read_by_its_labels():
    chain = sj.DiscreteProcess(pd.DataFrame([[0.1, 0.9], [0.6, 0.4]], [1, 2], ["2", "1"]))
    assert_allclose(chain.matrices[0], [[0.9, 0.1], [0.4, 0.6]])


@pytest.mark.parametrize(
    "matrix",
    [[[0.5, 0.4], [0, 1]], [[1, 0, 0], [0, 1, 0]], {"a->b": 1.2}, [[np.nan, 1], [0, 1]], "ab"],
)
def test_a_bad_matrix_is_refused(matrix):
    with pytest.raises(sj.ModelError):
        sj.DiscreteProcess(matrix)


def test_an_unseen_history_follows_the_commonest_with_its_ending():
    memory = Memory.of(
        np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 0]]), np.array([1, 2, 9, 4]), 3
    )
    earlier = np.array([[0, 0], [2, 0], [2, 2], [-1, 0]])
    assert memory.ending_in_each_state(earlier).tolist() == [
        [3, 0, 4],
        [3, 1, 4],
        [3, 2, 4],
        [3, 1, 4],
    ]
