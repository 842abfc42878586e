"""A Markov process in continuous time with constant rates."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import ByTransition, Label, Transitions, as_amount
from sojourn.data.graph import (
    ARROW,
    as_labels,
    edges,
    endpoints,
    parse_transitions,
    state_index,
    states_of,
)
from sojourn.data.matrices import printable
from sojourn.data.transition_tables import as_square
from sojourn.errors import ModelError
from sojourn.kernels.panel import Graph, transition_matrices
from sojourn.processes.generators import as_shares, checked_rates, nearest_generator
from sojourn.processes.markov import MarkovProcess
from sojourn.processes.paths import Chain, sample_chain
from sojourn.processes.process import Schedule

_MANY_TIMES, _MOST_TERMS = 8, 400
_CURVE = 1, 2, 3, 5, 7, 10  # horizons
_INSTANT = 1e40  # a faster rate, as separation can give, has the same effect


class ContinuousProcess(MarkovProcess):
    """A Markov process in continuous time, given by its generator.

    Parameters
    ----------
    rates
        By transition: a number, or an array with one for each row of covariates. Or a matrix with
        rows = from, whose diagonal is 0 or minus the rest of its row.
    states
        The states, in order.

    Examples
    --------
    >>> import sojourn as sj
    >>> process = sj.ContinuousProcess({"well->ill": 0.2, "ill->dead": 0.5})
    >>> float(process.mean_first_passage("dead")["well"])
    7.0
    """

    def __init__(
        self,
        rates: ByTransition[ArrayLike] | pd.DataFrame | ArrayLike,
        states: Sequence[Label] | None = None,
    ) -> None:
        if isinstance(rates, pd.Series):
            rates = rates.to_dict()
        if not isinstance(rates, Mapping):
            table = as_square(rates, states)
            matrix, states = checked_rates(table), list(table.index)
            rates = _by_transition(matrix, matrix > 0, table.index)
        self.transitions = parse_transitions(list(rates))
        if len(self.transitions) != len(rates):
            raise ModelError("Give each transition once, with its own rate.")
        self.states = as_labels(states) or states_of(self.transitions)
        for transition in self.transitions:
            for state in endpoints(transition):
                state_index(state, self.states)
        self.rates = np.array(np.broadcast_arrays(*map(np.atleast_1d, rates.values())), dtype=float)
        if not (np.isfinite(self.rates).all() and (self.rates >= 0).all()):
            raise ModelError(
                "Rates should be finite and not negative. If they come from a fit, check that "
                "the covariates are in the units of the data."
            )
        self._source, self._target = edges(self.transitions, self.states)

    @classmethod
    def from_matrix(
        cls,
        shares: pd.DataFrame | ArrayLike,
        horizon: float = 1.0,
        transitions: Transitions | None = None,
        *,
        states: Sequence[Label] | None = None,
    ) -> "ContinuousProcess":
        """The rates that come nearest to a published transition matrix.

        They are nearest in Kullback-Leibler distance, with each row counting once. A warning names
        the worst cell if it is missed by over 0.001. For another cycle length, such as a month, use
        `transition_matrix(1 / 12)` of the result.

        Parameters
        ----------
        shares
            Proportions or percentages, with rows = from. An empty row is an absorbing state.
        horizon
            The time that the matrix spans.
        transitions
            The direct moves allowed; by default, all from the states that are ever left.
        states
            The labels of an array; by default 0, 1, ...

        Examples
        --------
        >>> import sojourn as sj
        >>> yearly = sj.ContinuousProcess.from_matrix([[0.8, 0.2], [0, 1]])
        >>> round(float(yearly.transition_matrix(1 / 12).iloc[0, 1]), 4)
        0.0184
        """
        table, horizon = as_shares(as_square(shares, states)), as_amount("horizon", horizon)
        names = tuple(table.index)
        allowed = (table.to_numpy().diagonal() < 1)[:, None] & ~np.eye(len(names), dtype=bool)
        if transitions is not None:
            listed = np.zeros_like(allowed)
            for move in parse_transitions(transitions):
                listed[tuple(state_index(state, names) for state in endpoints(move))] = True
            allowed &= listed
        rates = nearest_generator(table, allowed) / horizon
        return cls(_by_transition(rates, allowed, table.index), names)

    def _with_rates(self, rates: np.ndarray) -> "ContinuousProcess":
        """The same transitions with other rates (transitions, rows), which are not checked."""
        other = object.__new__(ContinuousProcess)
        other.transitions, other.states, other.rates = self.transitions, self.states, rates
        other._source, other._target, other._graph = self._source, self._target, self._graph
        return other

    def __repr__(self) -> str:
        if self.n_rows > 1:
            return f"<ContinuousProcess: {len(self.states)} states, {self.n_rows:,} rows>"
        return f"ContinuousProcess with rates\n{self.rate_matrix()}"

    @property
    def n_rows(self) -> int:
        return int(self.rates.shape[1])

    @cached_property
    def flows(self) -> np.ndarray:
        flows = np.zeros((self.n_rows, len(self.states), len(self.states)))
        flows[:, self._source, self._target] = self.rates.T
        return flows

    def rate_matrix(self) -> pd.DataFrame:
        """Q: the rate from each state (row) to each other (column). Rows sum to 0."""
        exits = self.flows.sum(axis=2, keepdims=True) * np.eye(len(self.states))
        return self._square(np.swapaxes(self.flows - exits, 0, 1))

    def advance(
        self, initial: np.ndarray, gaps: np.ndarray, discount: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        now = np.broadcast_to(initial, (self.n_rows, len(self.states))).T
        gaps = np.full(self.n_rows, gaps, dtype=float)
        matrix, integral = transition_matrices(self._graph, self._capped, gaps, discount)
        stays = np.empty(0) if discount is None else np.einsum("rn,rsn->sn", now, integral).T
        return np.einsum("rn,rsn->sn", now, matrix).T, stays

    @cached_property
    def _capped(self) -> np.ndarray:
        return np.minimum(self.rates, _INSTANT)

    @cached_property
    def _graph(self) -> Graph:
        return Graph.of(self._source, self._target, len(self.states))

    def _stepped(
        self, initial: np.ndarray, times: np.ndarray, discount: float | None
    ) -> np.ndarray:
        values = np.zeros((len(times), len(self.states), self.n_rows))
        now = np.broadcast_to(initial, (self.n_rows, len(self.states))).T
        finite = times[np.isfinite(times)]
        if (shared := self._by_shared_powers(now, finite, discount)) is not None:
            values[: len(finite)] = shared
            return values.transpose(2, 0, 1)
        clock, gap, total = 0.0, np.nan, 0.0
        for index, time in enumerate(finite.tolist()):
            if not abs(time - clock - gap) <= 1e-14 * time:  # an even grid needs one matrix
                gap = time - clock
                gaps = np.full(self.n_rows, gap)
                matrix, integral = transition_matrices(self._graph, self._capped, gaps, discount)
            if discount is not None:
                total = total + np.exp(-discount * clock) * np.einsum("rn,rsn->sn", now, integral)
            now, clock = np.einsum("rn,rsn->sn", now, matrix), time
            values[index] = now if discount is None else total
        return values.transpose(2, 0, 1)

    def _by_shared_powers(
        self, initial: np.ndarray, times: np.ndarray, discount: float | None
    ) -> np.ndarray | None:
        """The same for many times at once, as (times, K, n); None if stepping is cheaper.

        With one uniformisation rate for all rows, each time is a Poisson mixture of the same
        vectors `initial R^k`, and the mixing is one matrix product.
        """
        if len(times) < _MANY_TIMES or np.ptp(np.diff(times)) < 1e-14 * times[-1]:
            return None
        size, exits = len(self.states), self.flows.sum(axis=2).T
        fastest = max(exits.max(), 1e-100)
        rate = fastest + (discount or 0.0)
        loads = rate * times[:, None]
        terms = loads.max() + 9 * np.sqrt(loads.max()) + 15 + size
        if not terms < min(8 * len(times), _MOST_TERMS):
            return None
        jumps = np.ascontiguousarray(self.flows.transpose(1, 2, 0)) / fastest
        jumps[range(size), range(size)] = (fastest - exits) / fastest
        powers = np.empty((int(terms), size, self.n_rows))
        powers[0] = initial
        for k in range(1, len(powers)):
            np.einsum("rn,rsn->sn", powers[k - 1], jumps, out=powers[k])
        counts = np.arange(len(powers))
        weights = np.cumprod(np.hstack([np.exp(-loads), loads / (counts + 1)]), axis=1)
        if discount is None:
            weights = weights[:, :-1]
        else:  # the discounted time between events k and k + 1
            weights = (
                np.cumsum(weights[:, :0:-1], axis=1)[:, ::-1] * (fastest / rate) ** counts / rate
            )
        return np.tensordot(weights, powers, 1)

    def stopped_at(self, targets: np.ndarray) -> "ContinuousProcess":
        return self._with_rates(self.rates * ~targets[self._source, None])

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return sample_paths([self], np.empty((1, 0)), schedule, rng, exact)


def _by_transition(rates: np.ndarray, kept: np.ndarray, states: pd.Index) -> dict[str, float]:
    if not kept.any():
        raise ModelError("The matrix has no move from one state to another.")
    return {states[i] + ARROW + states[j]: rates[i, j] for i, j in np.argwhere(kept)}


def matrix_tables(
    process: ContinuousProcess, cycle: float, horizon: float, whom: str = ""
) -> dict[str, pd.DataFrame]:
    """By caption: the rates, the matrix of one `cycle`, and each state's curve of absorption."""
    tables = {
        f"Rates per unit of time{whom}": process.rate_matrix(),
        f"Transition probabilities over {cycle:.4g}{whom}": process.transition_matrix(cycle),
    }
    tables = {name: printable(table) for name, table in tables.items()}
    finals = list(process.absorbing_states())
    later = {f"{k * horizon:g}": process.transition_matrix(k * horizon) for k in _CURVE}
    for state in finals:
        curves = pd.DataFrame({time: matrix[state] for time, matrix in later.items()})
        curves = curves.drop(index=finals).rename_axis("starting in").reset_index()
        tables[f"Probability of {state} within each time{whom}"] = curves
    return tables


def sample_paths(
    pieces: Sequence[ContinuousProcess],
    cuts: np.ndarray,
    schedule: Schedule,
    rng: np.random.Generator,
    exact: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`Process.sample` for processes with the same transitions that take over at `cuts`."""
    source, target = map(np.ascontiguousarray, (pieces[0]._source, pieces[0]._target))
    rates = np.ascontiguousarray([piece.rates.T for piece in pieces])
    return sample_chain(
        Chain(source, target, rates, np.array(cuts, order="C")), schedule, rng, exact
    )
