"""What can happen between two nodes of a chain.

Each kind holds some steps. Given their predictors (P, n) it gives their matrices (K, K, n) and,
given the vectors a and b at their ends too, the derivatives of `log a'Tb` in the predictors, with
the tangents that `kernels.panel.interval_tangents` describes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import expit

from sojourn.kernels.panel import (
    Ends,
    Graph,
    interval_logliks,
    interval_tangents,
    transition_matrices,
)
from sojourn.kernels.steps import step_logliks
from sojourn.likelihoods.rows import RowDerivatives


class Step(Protocol):
    def matrices(self, predictors: np.ndarray) -> np.ndarray: ...

    def derivatives(self, predictors: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        """The gradients; and for `order` 2, the packed Hessians and the tangents."""


@dataclass(frozen=True, eq=False)
class ContinuousStep:
    """Time passes, and any path may be taken: `T = exp(Q t)`."""

    graph: Graph
    gaps: np.ndarray

    def logliks(self, predictors: np.ndarray, ends: Ends, order: int) -> RowDerivatives:
        return interval_logliks(self.graph, np.exp(predictors, order="C"), self.gaps, ends, order)

    def start(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(crude_rates(self.graph, self.gaps, first, last)))

    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        return transition_matrices(self.graph, np.exp(predictors), self.gaps)[0]

    def derivatives(self, predictors: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        if order < 2:
            return self.logliks(predictors, ends, order)[1:2]
        return interval_tangents(self.graph, np.exp(predictors), self.gaps, ends)


@dataclass(frozen=True, eq=False)
class PinnedStep(ContinuousStep):
    """One between two known states. No doubt passes through it, so it needs no tangents."""

    def derivatives(self, predictors: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        if order < 2:
            return super().derivatives(predictors, ends, order)
        _, gradient, hessian = self.logliks(predictors, ends, order)
        shape = 2, len(predictors), ends.table.shape[1], len(self.gaps)
        return gradient, hessian, np.zeros(shape)


@dataclass(frozen=True, eq=False)
class BarredStep(ContinuousStep):
    """Time passes, and some moves are not made. They lead to one extra state, of weight 0."""

    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        return super().matrices(predictors)[:-1, :-1]

    def derivatives(self, predictors: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        padded = ends._replace(table=np.pad(ends.table, ((0, 0), (0, 1))))
        results = super().derivatives(predictors, padded, order)
        return (*results[:2], *(tangents[:, :, :-1] for tangents in results[2:]))


@dataclass(frozen=True, eq=False)
class JumpStep:
    """An instant at which a state is entered: T holds the rates, and `optional` on its diagonal."""

    source: np.ndarray
    target: np.ndarray
    visible: np.ndarray  # by rate: false for a transition between the phases of one state
    n_states: int
    optional: np.ndarray  # 1 where the state may also be the one before, else 0

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(len(self.source))

    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        matrices = np.eye(self.n_states)[:, :, None] * self.optional
        matrices[self.source, self.target] = np.exp(predictors) * self.visible[:, None]
        return matrices

    def derivatives(self, predictors: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        """As the recursion scales them, `a'Tb` is 1."""
        rates = np.exp(predictors) * self.visible[:, None]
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


@dataclass(frozen=True, eq=False)
class DiscreteStep:
    """One wave passes. Each transition has log odds against the `reference` of its origin.

    Those are `mixing @ predictors`.
    """

    source: np.ndarray
    target: np.ndarray
    reference: np.ndarray  # by state
    mixing: np.ndarray

    @classmethod
    def against_staying(cls, graph: Graph) -> "DiscreteStep":
        return cls(*graph.edges, np.arange(len(graph.incoming_end)), np.eye(len(graph.source)))

    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        size = len(self.reference)
        logits = np.full((size, size, predictors.shape[1]), -np.inf)
        logits[np.arange(size), self.reference] = 0.0
        logits[self.source, self.target] = self._logits(predictors)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def _logits(self, predictors: np.ndarray) -> np.ndarray:
        # A predictor of -inf shuts its move, and would make a product undefined.
        is_plain = len(self.mixing) == len(predictors)
        return predictors if is_plain else np.asarray(self.mixing @ predictors)

    def derivatives(self, predictors: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        """As the recursion scales them, `a'Tb` is 1."""
        source, target, pulled = self.source, self.target, self.mixing.T
        matrices, after = self.matrices(predictors), ends.table[ends.last].T
        probabilities, before = matrices[source, target], ends.table[ends.first].T[source]
        gains = probabilities * (after[target] - np.einsum("rsn,sn->rn", matrices, after)[source])
        slopes = before * gains
        if order < 2:
            return (pulled @ slopes,)
        each, (i, j) = np.arange(len(source)), np.tril_indices(len(source))
        hessian = -slopes[i] * slopes[j]
        rivals = np.flatnonzero(source[i] == source[j])
        i, j = i[rivals], j[rivals]
        hessian[rivals] -= slopes[i] * probabilities[j] + slopes[j] * probabilities[i]
        hessian[rivals[i == j]] += slopes
        tangents, flows = np.zeros((2, len(source), *matrices.shape[1:])), before * probabilities
        np.multiply(matrices[source], -flows[:, None], out=tangents[0])
        tangents[0, each, target] += flows
        tangents[1, each, source] = gains
        if len(self.mixing) == len(predictors):
            return slopes, hessian, tangents
        return pulled @ slopes, mixed_hessian(self.mixing, hessian), _pulled(pulled, tangents)


def mixed_hessian(mixing: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Packed Hessians in `mixing @ predictors`, as ones in the predictors."""
    (a, b), (i, j) = (np.tril_indices(size) for size in mixing.shape)
    left, right = mixing.T[i], mixing.T[j]
    return np.asarray((left[:, a] * right[:, b] + (a != b) * left[:, b] * right[:, a]) @ packed)


def _pulled(pulled: np.ndarray, tangents: np.ndarray) -> np.ndarray:
    return np.array([np.tensordot(pulled, own, 1) for own in tangents])


@dataclass(frozen=True, eq=False)
class TransferStep:
    """One wave passes. Each of `mixing @ predictors` is the logit of a probability that is taken
    from the cell (source, donor) of `base` and given to (source, target).
    """

    source: np.ndarray
    target: np.ndarray
    donor: np.ndarray
    base: np.ndarray  # (K, K)
    mixing: np.ndarray

    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        matrices = np.repeat(self.base[..., None], predictors.shape[1], axis=2)
        shares = expit(self.mixing @ predictors)
        matrices[self.source, self.target] += shares
        np.subtract.at(matrices, (self.source, self.donor), shares)
        return matrices

    def derivatives(self, predictors: np.ndarray, ends: Ends, order: int) -> tuple[np.ndarray, ...]:
        """As the recursion scales them, `a'Tb` is 1."""
        source, pulled, logits = self.source, self.mixing.T, self.mixing @ predictors
        before, after = ends.table[ends.first].T[source], ends.table[ends.last].T
        shares, rests = expit(logits), expit(-logits)
        gains = shares * rests * (after[self.target] - after[self.donor])
        slopes = pulled @ (before * gains)
        if order < 2:
            return (slopes,)
        each, (i, j) = np.arange(len(source)), np.tril_indices(len(pulled))
        bends = (pulled[i] * pulled[j]) @ (before * gains * (rests - shares))
        tangents = np.zeros((2, len(source), *after.shape))
        tangents[0, each, self.target] = before * shares * rests
        tangents[0, each, self.donor] = -before * shares * rests
        tangents[1, each, source] = gains
        return slopes, bends - slopes[i] * slopes[j], _pulled(pulled, tangents)


@dataclass(frozen=True, eq=False)
class RepeatedStep:
    """`gaps` waves pass, all with the same log odds against staying: `T = P^d`."""

    graph: Graph
    gaps: np.ndarray

    def logliks(self, predictors: np.ndarray, ends: Ends, order: int) -> RowDerivatives:
        return step_logliks(*self.graph.edges, predictors, self.gaps, ends, order)

    def start(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        size, edges = len(self.graph.incoming_end), self.graph.edges
        pairs = np.bincount(first * size + last, None, size**2).reshape(size, size)
        stays = np.bincount(first, self.gaps, size) + pairs.diagonal() - pairs.sum(axis=1)
        return np.asarray(np.log((pairs[edges] + 0.3) / (stays[edges[0]] + 0.3)))


# The steps that can span a whole interval between two visits, with no recursion.
WholeStep = type[ContinuousStep] | type[RepeatedStep]


def crude_rates(graph: Graph, gaps: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Moves over time at risk, as if each change took a shortest path at an even pace."""
    size = len(graph.incoming_end)
    source, target = graph.source.astype(int), graph.target.astype(int)
    pairs = first * size + last
    counts = np.bincount(pairs, None, size**2).reshape(size, size)
    lengths = np.bincount(pairs, gaps, size**2).reshape(size, size)
    steps = np.where(np.eye(size), 0.0, np.inf)
    steps[source, target] = 1
    for state in range(size):
        steps = np.minimum(steps, steps[:, state, None] + steps[state])
    moves, exposure = np.zeros(len(source)), np.zeros(size)
    for r, s in np.argwhere(counts * np.isfinite(steps)).tolist():
        on_path = steps[r] + steps[:, s] == steps[r, s]
        exposure += on_path * lengths[r, s] / on_path.sum()
        used = steps[r, source] + 1 + steps[target, s] == steps[r, s]
        moves += used * counts[r, s] * steps[r, s] / max(used.sum(), 1)
    return np.asarray((moves + 0.3) / (exposure[source] + lengths.sum() / counts.sum()))
