"""The unseen classes that subjects belong to."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sojourn.data.graph import reachable
from sojourn.kernels.panel import Graph
from sojourn.models.mobility.frailties import EXACT, ROUGH, FrailtyLaw, nodes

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
    graph: Graph

    @abstractmethod
    def classes(self, predictors: np.ndarray, load: float, moves: float) -> Classes:
        """For predictors (n, S), and records of at most `load` expected and `moves` seen moves."""

    @property
    @abstractmethod
    def typical_size(self) -> int:
        """About how many classes there are."""

    @property
    def rough(self) -> "Mixing | None":
        """An approximation with fewer classes."""
        return None


@dataclass(frozen=True, eq=False)
class Stayers(Mixing):
    """Each of S independent probabilities, as logits, shuts the moves in its row of `shuts`."""

    shuts: np.ndarray  # (S, P)

    @cached_property
    def patterns(self) -> np.ndarray:
        """(C, S): which probabilities came up in each class. Class 0 is the movers."""
        return np.array(list(itertools.product((0.0, 1.0), repeat=len(self.shuts))))

    @property
    def typical_size(self) -> int:
        return len(self.patterns)

    @cached_property
    def _moves(self) -> tuple[np.ndarray, np.ndarray]:
        is_open = self.patterns @ self.shuts == 0
        allowed = np.zeros((len(is_open), *self.graph.allowed.shape), dtype=bool)
        allowed[:, *self.graph.edges] = is_open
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
    depth: float = EXACT

    @property
    def rough(self) -> "Frailty":
        return replace(self, depth=ROUGH)

    @property
    def typical_size(self) -> int:
        return 80

    def classes(self, predictors: np.ndarray, load: float, moves: float) -> Classes:
        log_z, log_weights = nodes(self.law, float(predictors[0, 0]), load, moves, self.depth)
        value, slope, curve = log_weights.parts
        allowed = self.graph.allowed
        reach = np.where(
            log_z[:, None, None] > -np.inf, reachable(allowed), np.eye(len(allowed)) > 0
        )
        shifts = np.broadcast_to(log_z, (len(self.graph.source), len(log_z)))
        return Classes(value[None], slope[None], curve[None, :, 0], shifts, reach)
