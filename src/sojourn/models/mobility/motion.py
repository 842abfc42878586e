"""How a mover moves: in whole steps, or in continuous time."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sojourn.data.graph import edges
from sojourn.kernels.panel import Ends, Graph, interval_logliks
from sojourn.kernels.steps import step_logliks
from sojourn.likelihoods.continuous import crude_rates
from sojourn.likelihoods.rows import RowKernel
from sojourn.processes.continuous import ContinuousProcess
from sojourn.processes.discrete import DiscreteProcess
from sojourn.processes.process import Process
from sojourn.saving import saved


class Spans(NamedTuple):
    """Intervals: their lengths (in steps, if time is discrete), end states and exact entries."""

    gaps: np.ndarray
    first: np.ndarray
    last: np.ndarray
    entered: np.ndarray

    def take(self, rows: np.ndarray) -> "Spans":
        return Spans(*(column[rows] for column in self))


@dataclass(frozen=True, eq=False)
class Motion(ABC):
    """Each transition has one predictor. One of -inf shuts its transition."""

    transitions: tuple[str, ...]
    states: tuple[str, ...]
    exact_entry: tuple[str, ...] = field(default=(), kw_only=True)

    @cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        return edges(self.transitions, self.states)

    @cached_property
    def allowed(self) -> np.ndarray:
        allowed = np.zeros((len(self.states),) * 2, dtype=bool)
        allowed[self.edges] = True
        return allowed

    @abstractmethod
    def kernel(self, spans: Spans) -> RowKernel: ...

    @abstractmethod
    def crude(self, spans: Spans, copies: np.ndarray) -> np.ndarray:
        """Rough predictors, for a start."""

    @abstractmethod
    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        """The one-step matrices or the rate matrices (n, K, K) for predictors (P, n)."""

    @abstractmethod
    def process(self, predictors: np.ndarray) -> Process:
        """The Markov process for predictors (P, n)."""


@saved
@dataclass(frozen=True, eq=False)
class Stepwise(Motion):
    """Predictors are the log odds of each move against staying."""

    step: float

    def kernel(self, spans: Spans) -> RowKernel:
        ends = spans.first, spans.last
        return lambda logits, order: step_logliks(*self.edges, logits, spans.gaps, ends, order)

    def crude(self, spans: Spans, copies: np.ndarray) -> np.ndarray:
        size = len(self.states)
        pairs = np.bincount(spans.first * size + spans.last, copies, size**2).reshape(size, size)
        stays = np.bincount(spans.first, spans.gaps * copies, size)
        stays += pairs.diagonal() - pairs.sum(axis=1)
        return np.asarray(np.log((pairs[self.edges] + 0.3) / (stays[self.edges[0]] + 0.3)))

    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        logits = np.tile(np.where(np.eye(len(self.states)), 0, -np.inf), (len(predictors.T), 1, 1))
        logits[:, self.edges[0], self.edges[1]] = predictors.T
        odds = np.exp(logits - logits.max(axis=2, keepdims=True))
        return np.asarray(odds / odds.sum(axis=2, keepdims=True))

    def process(self, predictors: np.ndarray) -> DiscreteProcess:
        return DiscreteProcess(self.matrices(predictors), self.states, step=self.step)


@saved
@dataclass(frozen=True, eq=False)
class Anytime(Motion):
    """Predictors are log rates."""

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(*self.edges, len(self.states))

    def kernel(self, spans: Spans) -> RowKernel:
        first, last = spans.first.astype(np.int32), spans.last.astype(np.int32)
        ends = Ends(np.eye(len(self.states)), first, last, 1.0 * spans.entered)
        return lambda log_rates, order: interval_logliks(
            self.graph, np.exp(log_rates, order="C"), spans.gaps, ends, order
        )

    def crude(self, spans: Spans, copies: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(crude_rates(self.graph, *spans[:3], copies)))

    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        flows = np.zeros((len(predictors.T), *self.allowed.shape))
        flows[:, self.edges[0], self.edges[1]] = np.exp(predictors.T)
        return np.asarray(flows - flows.sum(axis=2, keepdims=True) * np.eye(len(self.states)))

    def process(self, predictors: np.ndarray) -> ContinuousProcess:
        with np.errstate(over="ignore"):
            rates = dict(zip(self.transitions, np.exp(predictors), strict=True))
        return ContinuousProcess(rates, self.states)
