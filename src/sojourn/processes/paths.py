"""Sampling a continuous-time chain at visits: jump by jump, or by leaps where jumps are many."""

from typing import NamedTuple

import numpy as np

from sojourn.kernels.panel import Graph, transition_matrices
from sojourn.kernels.paths import walk
from sojourn.processes.process import Schedule, draw_states

_JUMPS_PER_VISIT = 300  # past this average, leaping is cheaper than walking
_HALVINGS = 40  # of the interval that holds an exact entry


class Chain(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    rates: np.ndarray  # (pieces, rows, transitions)
    cuts: np.ndarray  # (1 or rows, pieces - 1)


def edges_of(cuts: np.ndarray) -> np.ndarray:
    """Where each piece begins and ends, for each row of cuts."""
    return np.pad(cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))


def sample_chain(
    chain: Chain, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`Process.sample` for a chain. The time taken does not grow with the rates."""
    times, states = schedule.times.astype(float), schedule.states.astype(np.int64)
    row, budget = schedule.row.astype(np.int64), 100_000 + _JUMPS_PER_VISIT * len(times)
    if not walk(*chain, row, schedule.opens, exact, rng, budget, times, states):
        times = schedule.times.astype(float)
        _leap(chain, schedule, rng, exact, times, states)
    # A wait can be below the spacing of floats, and a panel has one state at one time.
    tied = np.flatnonzero(~schedule.opens[1:] & (np.diff(times) < 1e-14 * np.abs(times[1:])))
    times[tied + 1] = times[tied] + 1e-14 * np.abs(times[tied])
    return times, states


def _leap(
    chain: Chain,
    schedule: Schedule,
    rng: np.random.Generator,
    exact: np.ndarray,
    times: np.ndarray,
    states: np.ndarray,
) -> None:
    """Draw each visit's state from P(t), and the time of an exact entry by bisection."""
    size, opens = len(exact), schedule.opens
    # Entry to an exact state leads to an absorbing copy of it, which records that it happened.
    graph = Graph.of(chain.source, chain.target + size * exact[chain.target], 2 * size)
    edges = edges_of(chain.cuts)

    def matrices(rows: np.ndarray, begin: np.ndarray, end: np.ndarray) -> np.ndarray:
        product, own = np.eye(2 * size), edges[rows % len(edges)]
        for k, rates in enumerate(chain.rates):
            gaps = np.maximum(np.minimum(end, own[:, k + 1]) - np.maximum(begin, own[:, k]), 0.0)
            step = transition_matrices(graph, np.ascontiguousarray(rates[rows].T), gaps)[0]
            product = product @ step.transpose(2, 0, 1)
        return product

    states[~opens] = -1
    continues, visits = np.append(~opens[1:], False), np.flatnonzero(opens)
    while len(visits := visits[continues[visits] & np.isin(states[visits], chain.source)]):
        rows, begin, end = schedule.row[visits], times[visits], times[visits + 1]
        before = states[visits]
        after = draw_states(matrices(rows, begin, end)[np.arange(len(rows)), before], rng)
        visits = visits + 1
        states[visits] = after % size
        if (entered := after >= size).any():
            rows, begin, end, before, after = (
                array[entered] for array in (rows, begin, end, before, after)
            )
            each = np.arange(len(rows))
            for _ in range(_HALVINGS):
                middle = (begin + end) / 2
                forward = matrices(rows, begin, middle)[each, before]
                between = draw_states(forward * matrices(rows, middle, end)[each, :, after], rng)
                later = between != after
                begin, end = np.where(later, middle, begin), np.where(later, end, middle)
                before = np.where(later, between, before)
            times[visits[entered]] = end
