"""The unseen classes that subjects belong to, and the chance of a record in each."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sojourn.data.graph import reachable
from sojourn.models.mobility.frailties import FrailtyLaw, nodes
from sojourn.models.mobility.motion import IntervalKinds, Motion

HORIZON = 1000.0  # the expected moves up to which a frailty's nodes serve a prediction


class Classes(NamedTuple):
    """C classes for n subjects, given S predictors of class. n or C may be 1 where all agree."""

    log_weights: np.ndarray  # (n, C)
    slopes: np.ndarray  # (n, C, S)
    curves: np.ndarray  # (n, C, S): the second derivatives; there are no cross terms
    shifts: np.ndarray  # (P, C): added to the predictors of the moves; -inf shuts one
    reach: np.ndarray  # (C, K, K): which states can lead to which


@dataclass(frozen=True, eq=False)
class Mixing(ABC):
    motion: Motion

    @abstractmethod
    def classes(self, predictors: np.ndarray, load: float, moves: float) -> Classes:
        """For predictors (n, S), and records of at most `load` expected and `moves` seen moves."""

    @property
    @abstractmethod
    def typical_size(self) -> int:
        """About how many classes there are."""


@dataclass(frozen=True, eq=False)
class Stayers(Mixing):
    """Each of S independent chances, given as logits, shuts the moves in its row of `shuts`."""

    shuts: np.ndarray  # (S, P)

    @cached_property
    def patterns(self) -> np.ndarray:
        """(C, S): which chances came up in each class. Class 0 is the movers."""
        return np.array(list(itertools.product((0.0, 1.0), repeat=len(self.shuts))))

    @property
    def typical_size(self) -> int:
        return len(self.patterns)

    @cached_property
    def _moves(self) -> tuple[np.ndarray, np.ndarray]:
        is_open = self.patterns @ self.shuts == 0
        allowed = np.zeros((len(is_open), *self.motion.allowed.shape), dtype=bool)
        allowed[:, self.motion.edges[0], self.motion.edges[1]] = is_open
        return np.where(is_open.T, 0.0, -np.inf), np.array([reachable(a) for a in allowed])

    def classes(self, predictors: np.ndarray, load: float, moves: float) -> Classes:
        log_moving = -np.logaddexp(0.0, predictors)
        staying = np.exp(log_moving + predictors)[:, None]
        moving = np.exp(log_moving)[:, None]
        return Classes(
            log_moving.sum(axis=1, keepdims=True) + predictors @ self.patterns.T,
            np.where(self.patterns > 0, moving, -staying),
            -staying * moving,
            *self._moves,
        )


@dataclass(frozen=True, eq=False)
class Frailty(Mixing):
    """Each class is a node of the law of a factor on all rates. The predictor is a log variance."""

    law: FrailtyLaw

    @property
    def typical_size(self) -> int:
        return 80

    def classes(self, predictors: np.ndarray, load: float, moves: float) -> Classes:
        log_z, log_weights = nodes(self.law, float(predictors[0, 0]), load, moves)
        value, slope, curve = log_weights.parts
        allowed = self.motion.allowed
        reach = np.where(
            log_z[:, None, None] > -np.inf, reachable(allowed), np.eye(len(allowed)) > 0
        )
        shifts = np.broadcast_to(log_z, (len(self.motion.transitions), len(log_z)))
        return Classes(value[None], slope[None], curve[None, :, 0], shifts, reach)


class Joint(NamedTuple):
    """Subjects' records set against the classes. `cells` are the (class, span) pairs computed."""

    loglik: np.ndarray  # (n,)
    posterior: np.ndarray  # (n, C)
    classes: Classes
    cells: tuple[np.ndarray, ...]
    slopes: np.ndarray  # (P, cells)
    curvatures: np.ndarray  # (P(P+1)/2, cells)


@dataclass(frozen=True, eq=False)
class PooledRecords:
    """Subjects, as a sparse table `counts` of how often each had each of some `spans`.

    Those `known` to be movers belong to class 0, even with none of their spans here.
    """

    motion: Motion
    spans: IntervalKinds
    counts: Any
    known: np.ndarray | bool = False

    @cached_property
    def by_span(self) -> Any:
        return self.counts.T

    @cached_property
    def most_moves(self) -> float:
        """The fewest moves that explain the busiest record."""
        allowed, ends = self.motion.allowed, (self.spans.first, self.spans.last)
        within, fewest = np.eye(len(allowed), dtype=bool), np.zeros(len(self.spans.gaps))
        while (further := ~within[ends]).any():
            fewest, within = fewest + further, within | within @ allowed
        return float((self.counts @ fewest).max())

    def load(self, moving: np.ndarray) -> float:
        """A bound on the moves expected of any one subject."""
        loads = self.counts @ (np.exp(moving).sum(axis=0) * self.spans.gaps)
        return float(np.fmin(loads.max(), 1e6))

    def joint(self, moving: np.ndarray, classes: Classes, order: int) -> Joint:
        """For the predictors of the moves, as (P, spans)."""
        spans, motion = self.spans, self.motion
        possible = classes.reach[:, spans.first, spans.last]
        # A state that a class cannot leave is kept with certainty.
        cells = np.nonzero(possible & (classes.reach.sum(axis=2) > 1)[:, spans.first])
        logliks, size = np.where(possible, 0.0, -np.inf), len(moving)
        slopes, curvatures = np.empty((size, 0)), np.empty((size * (size + 1) // 2, 0))
        if len(cells[0]):
            shifted = moving[:, cells[1]] + classes.shifts[:, cells[0]]
            logliks[cells], slopes, curvatures = motion.kernel(spans.take(cells[1]))(shifted, order)
            if (lost := logliks[cells] < -690).any():  # underflow, with no usable derivatives
                for derivatives in (slopes, curvatures):
                    derivatives[:, lost] = 0.0
        terms = classes.log_weights + self.counts @ logliks.T
        terms[np.flatnonzero(self.known), 1:] = -np.inf
        top = np.maximum(terms.max(axis=1, keepdims=True), -1e300)
        shares = np.exp(terms - top)
        total = shares.sum(axis=1, keepdims=True)
        posterior = shares / np.maximum(total, 1e-300)
        return Joint((top + np.log(total))[:, 0], posterior, classes, cells, slopes, curvatures)


def tally(lengths: np.ndarray, spans: np.ndarray, n_spans: int) -> Any:
    """`PooledRecords.counts`, from each subject's number of intervals and each one's span."""
    from scipy.sparse import csr_array

    bounds = np.append(0, np.cumsum(lengths))
    return csr_array((np.ones(len(spans)), spans, bounds), (len(lengths), n_spans))
