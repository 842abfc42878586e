"""The three things that can happen between two nodes of a chain.

Each kind holds some steps. Given their rates (P, n) it gives their matrices (K, K, n) and, given
the vectors a and b at their ends too, the derivatives of `log a'Tb` in the log rates, with the
tangents that `kernels.panel.interval_tangents` describes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.kernels.panel import (
    Ends,
    Graph,
    interval_logliks,
    interval_tangents,
    transition_matrices,
)


@dataclass(frozen=True, eq=False)
class Moves:
    """Time passes, and any path may be taken: `T = exp(Q t)`."""

    graph: Graph
    gaps: np.ndarray

    def matrices(self, rates: np.ndarray) -> np.ndarray:
        return transition_matrices(self.graph, rates, self.gaps)[0]

    def derivatives(self, rates: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        if order < 2:
            return interval_logliks(self.graph, rates, self.gaps, ends, order)[1:2]
        return interval_tangents(self.graph, rates, self.gaps, ends)


@dataclass(frozen=True, eq=False)
class BarredMoves(Moves):
    """Time passes, and some moves are not made. They lead to one extra state, of weight 0."""

    def matrices(self, rates: np.ndarray) -> np.ndarray:
        return super().matrices(rates)[:-1, :-1]

    def derivatives(self, rates: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        padded = ends._replace(table=np.pad(ends.table, ((0, 0), (0, 1))))
        results = super().derivatives(rates, padded, order)
        return (*results[:2], *(tangents[:, :, :-1] for tangents in results[2:]))


@dataclass(frozen=True, eq=False)
class Jumps:
    """An instant at which a state is entered: T holds the rates, and `optional` on its diagonal."""

    source: np.ndarray
    target: np.ndarray
    visible: np.ndarray  # by rate: false for a move between the phases of one state
    n_states: int
    optional: np.ndarray  # 1 where the state may also be the one before, else 0

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(len(self.source))

    def matrices(self, rates: np.ndarray) -> np.ndarray:
        matrices = np.eye(self.n_states)[:, :, None] * self.optional
        matrices[self.source, self.target] = rates * self.visible[:, None]
        return matrices

    def derivatives(self, rates: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        """As the recursion scales them, `a'Tb` is 1."""
        rates = rates * self.visible[:, None]
        after = ends.table[ends.last].T[self.target]
        flows = ends.table[ends.first].T[self.source] * rates
        shares = flows * after
        if order < 2:
            return (shares,)
        (rows, columns), each = self._pairs, np.arange(len(rates))
        hessian = -shares[rows] * shares[columns]
        hessian[rows == columns] += shares
        tangents = np.zeros((2, len(rates), self.n_states, len(self.optional)))
        tangents[0, each, self.target] = flows
        tangents[1, each, self.source] = rates * after
        return shares, hessian, tangents
