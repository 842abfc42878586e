"""The likelihood of whole records, by the forward-backward recursion over the panel kernel.

A record is a chain of nodes: its visits, and any points between them at which the rates change.
Given the recursion's vectors, each step and each outcome is an ordinary row with its own
derivatives. `score_covariance` adds the terms that link them, which makes the Hessian exact.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.estimation.layout import Predictor
from sojourn.estimation.likelihood import Derivatives
from sojourn.kernels import recursion
from sojourn.kernels.lanes import WIDTH
from sojourn.kernels.panel import Ends
from sojourn.likelihoods.indicators import columns_of_design
from sojourn.likelihoods.rows import RowPart, Wiring
from sojourn.likelihoods.steps import Step


class OutcomeTerm(NamedTuple):
    """The log density of an outcome at some nodes, if the chain is in a run of states there."""

    rows: RowPart
    nodes: np.ndarray
    states: slice
    slots: np.ndarray  # see `coefficient_slots`


class _Pass(NamedTuple):
    """What the forward recursion was given, and what it leaves."""

    predictors: np.ndarray
    matrices: np.ndarray
    logs: np.ndarray
    outcomes: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    alpha: np.ndarray
    ratio: np.ndarray
    loglik: np.ndarray  # by node


@dataclass(frozen=True, eq=False)
class ChainPart:
    """A `Part` whose records are chains. Steps are numbered through `kinds` in order."""

    wiring: Wiring  # of the rates, which come first in the layout
    slots: np.ndarray
    designs: Sequence[np.ndarray]  # by step
    kinds: Sequence[tuple[slice, Step]]
    step: np.ndarray  # by node: the step that leads to it, or -1 if it opens a chain
    fixed_logs: np.ndarray  # (K, nodes): the part of each state's log weight with no parameters
    terms: Sequence[OutcomeTerm]
    signs: np.ndarray  # by chain: -1 for an event that the likelihood is conditional on
    visit: np.ndarray  # by node: its position in the panel, or -1

    @property
    def size(self) -> int:
        return len(self.signs)

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        done = self._forward(working, order)
        weights = np.repeat(weights * self.signs, self._lengths)
        lost = ~np.isfinite(done.loglik)
        gradient, hessian = np.zeros(len(working)), np.zeros((len(working),) * 2)
        if weights[lost].any():
            return Derivatives(-np.inf, gradient, hessian)
        loglik = float(np.where(lost, 0.0, done.loglik) @ weights)
        if order == 0:
            return Derivatives(loglik, gradient, hessian)

        beta = self._backward(done)
        slopes, *second = self._step_derivatives(done, beta, order)
        if lost.any():  # an impossible record of weight 0 counts for nothing
            for values in (slopes, *second):
                values[..., weights[self._node] == 0] = 0.0
        rows: list[Any] = [(self.wiring, self.designs, weights[self._node], slopes, *second[:1])]
        for term, outcome, shares in zip(
            self.terms, done.outcomes, self._shares(done, beta), strict=True
        ):
            own = shares * weights[term.nodes]
            rows.append((term.rows.wiring, term.rows.designs, own, *outcome[1 : 1 + order]))
        for wiring, designs, own, *derivatives in rows:
            gradient[wiring.span] += wiring.gradient(derivatives[0], own, designs)
            if order > 1:
                hessian[wiring.span, wiring.span] += wiring.hessian(derivatives[1], own, designs)
        if order > 1:
            hessian += self._links(done, beta, weights, second[1])
        return Derivatives(loglik, gradient, hessian)

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        done = self._forward(working, 1)
        beta = self._backward(done)
        scores = np.zeros((len(self.step), len(working)))
        slopes = self._step_derivatives(done, beta, 1)[0]
        scores[self._node] = self.wiring.row_gradients(slopes, self.designs)
        for term, outcome, shares in zip(
            self.terms, done.outcomes, self._shares(done, beta), strict=True
        ):
            scores[term.nodes] += term.rows.wiring.row_gradients(
                outcome[1] * shares, term.rows.designs
            )
        return (
            np.add.reduceat(done.loglik, self._opens) * self.signs,
            np.add.reduceat(scores, self._opens) * self.signs[:, None],
        )

    def logliks(self, working: np.ndarray) -> np.ndarray:
        return np.asarray(
            np.add.reduceat(self._forward(working, 0).loglik, self._opens) * self.signs
        )

    def impossible(self, working: np.ndarray) -> np.ndarray:
        """In each record of probability 0, the first visit that cannot follow those before."""
        lost = ~np.isfinite(self._forward(working, 0).loglik) & (self.visit >= 0)
        chain = np.repeat(np.arange(self.size), self._lengths)[lost]
        return self.visit[lost][np.diff(chain, prepend=-1) != 0]

    def filtered(self, working: np.ndarray) -> np.ndarray:
        """Each state's probability at each visit, given the record up to it."""
        return self._forward(working, 0).alpha[self.visit >= 0]

    def posterior(self, working: np.ndarray) -> np.ndarray:
        """Each state's probability at each visit, given the whole record."""
        done = self._forward(working, 0)
        probabilities = (done.alpha * self._backward(done))[self.visit >= 0]
        return np.asarray(
            probabilities / probabilities.sum(axis=1, keepdims=True)
        )  # rounding could pass 1

    def best_path(self, working: np.ndarray) -> np.ndarray:
        """The likeliest sequence of states at the visits."""
        done, is_visit = self._forward(working, 0), self.visit >= 0
        back, path = np.empty(done.alpha.shape, np.int32), np.empty(len(is_visit), np.int32)
        recursion.best_path(done.matrices, self.step, done.logs, is_visit, back, path)
        return path[is_visit]

    @cached_property
    def _opens(self) -> np.ndarray:
        return np.flatnonzero(self.step < 0)

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.diff(self._opens, append=len(self.step))

    @cached_property
    def _node(self) -> np.ndarray:
        """The node that each step leads to."""
        return np.argsort(self.step)[self.size :].astype(np.int32)

    def _forward(self, working: np.ndarray, order: int) -> _Pass:
        predictors = self.wiring.predictors(working, self.designs)
        matrices = _joined([kind.matrices(predictors[:, span]) for span, kind in self.kinds])
        logs, outcomes = self.fixed_logs.copy(), []
        for rows, nodes, states, _ in self.terms:
            outcomes.append(rows.kernel(rows.wiring.predictors(working, rows.designs), order))
            for own in logs[states]:
                own[nodes] += outcomes[-1][0]
        alpha, ratio = np.empty((2, *logs.T.shape))
        loglik = np.empty(len(alpha))
        recursion.forward(matrices, self.step, logs, alpha, ratio, loglik)
        loglik[np.isnan(logs.max(axis=0))] = -np.inf
        return _Pass(predictors, matrices, logs, outcomes, alpha, ratio, loglik)

    def _backward(self, done: _Pass) -> np.ndarray:
        beta = np.empty_like(done.alpha)
        recursion.backward(done.matrices, self.step, done.alpha, done.ratio, beta)
        return beta

    def _shares(self, done: _Pass, beta: np.ndarray) -> list[np.ndarray]:
        """For each term, the posterior probability that it applies at each of its nodes."""
        posterior = (done.alpha * beta).T
        return [posterior[states].sum(axis=0)[nodes] for _, nodes, states, _ in self.terms]

    def _step_derivatives(self, done: _Pass, beta: np.ndarray, order: int) -> list[np.ndarray]:
        table, results = np.concatenate([done.alpha, done.ratio * beta]), []
        for span, kind in self.kinds:
            node = self._node[span]
            ends = Ends(table, node - 1, node + len(beta), np.zeros(len(node)))
            results.append(kind.derivatives(done.predictors[:, span], ends, order))
        return [_joined(pieces) for pieces in zip(*results, strict=True)]

    @cached_property
    def _score_slots(self) -> np.ndarray:
        slots = [
            (slot, states.start, states.stop)
            for rows, _, states, _ in self.terms
            for slot in range(rows.wiring.span.start, rows.wiring.span.stop)
        ]
        return np.array(slots, np.uint64).reshape(-1, 3)

    def _links(
        self, done: _Pass, beta: np.ndarray, weights: np.ndarray, tangents: np.ndarray
    ) -> np.ndarray:
        scores = np.zeros((len(self._score_slots), len(beta)))
        free = iter(scores)
        for (rows, nodes, _, slots), outcome in zip(self.terms, done.outcomes, strict=True):
            columns = [column for design in rows.designs for column in columns_of_design(design)]
            for predictor, column in slots.tolist():
                next(free)[nodes] = outcome[1][predictor] * columns[column]
        size = self.wiring.n_working
        half = np.zeros((size, size + -size % WIDTH))
        recursion.score_covariance(
            *(done.matrices, self.step, done.alpha, done.ratio, beta, weights, tangents),
            *(np.concatenate(self.designs), self.slots, scores, self._score_slots, half),
        )
        return np.asarray(half[:, :size] + half[:, :size].T)


def coefficient_slots(predictors: Sequence[Predictor]) -> np.ndarray:
    """For each working coefficient, its predictor and its row in the stacked designs."""
    bases = list(dict.fromkeys(predictor.basis for predictor in predictors))
    begins = np.cumsum([0] + [len(basis.reach) for basis in bases])
    slots = [
        (number, begins[bases.index(predictor.basis)] + column)
        for number, predictor in enumerate(predictors)
        for column in range(len(predictor.basis.reach))
    ]
    return np.array(slots, dtype=np.uint64)


def distinct_records(
    columns: Sequence[np.ndarray], bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One record of each kind, and each record's kind. Record i is rows `bounds[i:i + 2]`."""
    codes, count = np.zeros(bounds[-1], dtype=np.int64), 1
    for column in columns:
        own, seen = pd.factorize(column, use_na_sentinel=False)
        if 2 * len(seen) > len(own):
            return np.arange(len(bounds) - 1), np.arange(len(bounds) - 1)
        if count * len(seen) > 2**62:
            codes = pd.factorize(codes)[0]
            count = int(codes.max()) + 1
        codes, count = codes * len(seen) + own, count * len(seen)
    text, known = codes.tobytes(), dict[bytes, int]()
    spans = itertools.pairwise((codes.itemsize * bounds).tolist())
    kinds = np.array([known.setdefault(text[begin:end], len(known)) for begin, end in spans])
    return np.unique(kinds, return_index=True)[1], kinds


def _joined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1))
