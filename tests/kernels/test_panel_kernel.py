"""The panel kernel against SciPy's matrix exponential, closed forms and differences."""

import numpy as np
import pytest
from scipy.linalg import expm
from support import numerical_jacobian

from sojourn.kernels.panel import Ends, Graph, interval_logliks, transition_matrices


def random_problem(seed, speed):
    rng = np.random.default_rng(seed)
    size, n = rng.integers(2, 7), 21
    allowed = (rng.random((size, size)) < 0.5) | np.eye(size, k=1, dtype=bool)
    allowed[rng.integers(1, size)] = False
    source, target = np.nonzero(allowed & ~np.eye(size, dtype=bool))
    log_rates = rng.normal(-1, 1, (len(source), n))
    log_rates[0] += np.log(speed)
    rows = np.arange(2 * n, dtype=np.int32)
    ends = Ends(rng.random((2 * n, size)), rows[:n], rows[n:], 1.0 * (rng.random(n) < 0.4))
    return Graph.of(source, target, size), log_rates, rng.uniform(0.1, 3, n), ends


def generator(graph, rates):
    size = len(graph.incoming_end)
    flows = np.zeros((size, size))
    flows[graph.source, graph.target] = rates
    return flows - np.diag(flows.sum(axis=1)), flows


@pytest.mark.parametrize("speed", [1, 60, 1e4])
@pytest.mark.parametrize("seed", range(5))
def test_values_and_derivatives(seed, speed):
    graph, log_rates, gaps, ends = random_problem(seed, speed)

    def at(shift):
        return interval_logliks(graph, np.exp(log_rates + shift[:, None]), gaps, ends, 2)

    zero = np.zeros(len(log_rates))
    loglik, gradient, hessian = at(zero)
    for row, gap in enumerate(gaps):
        q, flows = generator(graph, np.exp(log_rates[:, row]))
        step = expm(q * gap) @ flows if ends.entered[row] else expm(q * gap)
        expected = ends.table[ends.first[row]] @ step @ ends.table[ends.last[row]]
        assert loglik[row] == pytest.approx(np.log(expected), abs=1e-9)
    np.testing.assert_allclose(gradient, numerical_jacobian(lambda x: at(x)[0], zero), atol=1e-7)
    differences = numerical_jacobian(lambda x: at(x)[1], zero)[np.tril_indices(len(zero))]
    np.testing.assert_allclose(hessian, differences, atol=1e-7)


def chain_loglik(rates, gap, first, last):
    size = len(rates) + 1
    graph = Graph.of(np.arange(size - 1), np.arange(1, size), size)
    ends = Ends(np.eye(size), np.int32([first]), np.int32([last]), np.zeros(1))
    return interval_logliks(graph, np.array(rates, float)[:, None], np.array([gap]), ends, 0)[0][0]


def test_tiny_probabilities_keep_relative_accuracy():
    # With equal rates, the number of moves is Poisson.
    expected = 4 * np.log(0.4e-6) - 0.4e-6 - np.log(24)
    assert chain_loglik([0.4] * 5, 1e-6, 0, 4) == pytest.approx(expected, abs=1e-11)


@pytest.mark.parametrize("fast", [1e3, 1e9, 1e15])
def test_a_slow_rate_survives_beside_a_fast_one(fast):
    expected = -0.3 * 2 - np.log1p(-0.3 / fast)
    assert chain_loglik([fast, 0.3], 2.0, 0, 1) == pytest.approx(expected, abs=1e-12)


def test_an_overflowed_rate_acts_as_an_infinite_one():
    with np.errstate(all="ignore"):
        assert chain_loglik([np.inf, 0.3], 2.0, 0, 1) == pytest.approx(-0.6, abs=1e-12)


@pytest.mark.parametrize("discount", [0.0, 0.05])
def test_matrices_and_their_integrals(discount):
    graph, log_rates, gaps, _ = random_problem(1, 30)
    matrices, integrals = transition_matrices(graph, np.exp(log_rates), gaps, discount)
    for row, gap in enumerate(gaps):
        q, _ = generator(graph, np.exp(log_rates[:, row]))
        eye = np.eye(len(q))
        block = expm(gap * np.block([[q - discount * eye, eye], [0 * eye, 0 * eye]]))
        np.testing.assert_allclose(matrices[..., row], expm(q * gap), atol=1e-12)
        np.testing.assert_allclose(integrals[..., row], block[: len(q), len(q) :], atol=1e-12)


def test_a_few_fast_rows_among_slow_ones_keep_their_places():
    graph, log_rates, gaps, ends = random_problem(1, 1)
    rows = np.arange(160) % len(gaps)
    rates = np.exp(log_rates[:, rows]) * np.where(np.arange(160) % 15 == 3, 12.0, 0.3)
    together = interval_logliks(graph, rates, gaps[rows], ends.take(rows), 2)
    for at in (0, 3, 18, 159):
        alone = interval_logliks(graph, rates[:, [at]], gaps[rows[[at]]], ends.take(rows[[at]]), 2)
        for whole, own in zip(together, alone, strict=True):
            np.testing.assert_allclose(whole[..., at], own[..., 0], atol=1e-9)
