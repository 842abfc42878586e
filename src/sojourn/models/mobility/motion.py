"""How a mover moves: in whole steps, or in continuous time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sojourn.data.graph import edges
from sojourn.formulas.equations import Equation
from sojourn.formulas.path import Predictors
from sojourn.kernels.panel import Ends, Graph, interval_logliks
from sojourn.kernels.steps import step_logliks
from sojourn.likelihoods.continuous import crude_rates
from sojourn.likelihoods.rows import RowKernel
from sojourn.processes.evolving import EvolvingProcess
from sojourn.processes.memory import Memory
from sojourn.processes.process import Process
from sojourn.results.dynamics import rate_process


class IntervalKinds(NamedTuple):
    """Intervals: their lengths (in steps, if time is discrete), end states and exact entries."""

    gaps: np.ndarray
    first: np.ndarray
    last: np.ndarray
    entered: np.ndarray
    alive: np.ndarray  # whether the end is only known not to be absorbing; `last` is then `first`

    def take(self, rows: np.ndarray) -> "IntervalKinds":
        return IntervalKinds(*(column[rows] for column in self))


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

    def ends(self, spans: IntervalKinds) -> Ends:
        table = np.vstack([np.eye(len(self.states)), self.allowed.any(axis=1)])
        last = np.where(spans.alive, len(self.states), spans.last)
        return Ends(table, spans.first.astype(np.int32), last.astype(np.int32), 1.0 * spans.entered)

    @abstractmethod
    def kernel(self, spans: IntervalKinds) -> RowKernel: ...

    @abstractmethod
    def crude(self, spans: IntervalKinds, copies: np.ndarray) -> np.ndarray:
        """Rough predictors, for a start."""

    @abstractmethod
    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        """The one-step matrices or the rate matrices (n, K, K) for predictors (P, n)."""

    @abstractmethod
    def process(
        self, predictors: Predictors, equations: Sequence[Equation], shifts: np.ndarray
    ) -> Process:
        """The Markov process of the rows in each class, whose `shifts` are (P, C, rows or 1)."""


@dataclass(frozen=True, eq=False)
class DiscreteTime(Motion):
    """Predictors are the log odds of each move against staying."""

    def kernel(self, spans: IntervalKinds) -> RowKernel:
        ends = self.ends(spans)
        return lambda logits, order: step_logliks(*self.edges, logits, spans.gaps, ends, order)

    def crude(self, spans: IntervalKinds, copies: np.ndarray) -> np.ndarray:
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

    def process(
        self, predictors: Predictors, equations: Sequence[Equation], shifts: np.ndarray
    ) -> Process:
        size, path, n_rows = len(self.states), predictors.path, predictors.n_rows

        def chances(rows: np.ndarray, waves: np.ndarray, durations: np.ndarray) -> np.ndarray:
            classes, rows = np.divmod(rows, n_rows)
            values = predictors.at(rows, waves * (path.step or 1.0), equations)
            return self.matrices(list(values.values()) + shifts[:, classes, rows % shifts.shape[2]])

        memory = Memory.of(np.arange(size)[:, None], np.ones(size), size)
        stuck = ~np.isin(np.arange(size), self.edges[0][np.isfinite(shifts[:, 0, 0])])
        rows, step = n_rows * shifts.shape[1], path.step or 1.0
        return EvolvingProcess(
            self.states, memory, chances, stuck, rows, step, not path.is_constant
        ).simplest()


@dataclass(frozen=True, eq=False)
class ContinuousTime(Motion):
    """Predictors are log rates."""

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(*self.edges, len(self.states))

    def kernel(self, spans: IntervalKinds) -> RowKernel:
        ends = self.ends(spans)
        return lambda log_rates, order: interval_logliks(
            self.graph, np.exp(log_rates, order="C"), spans.gaps, ends, order
        )

    def crude(self, spans: IntervalKinds, copies: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(crude_rates(self.graph, *spans[:3], copies)))

    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        flows = np.zeros((len(predictors.T), *self.allowed.shape))
        flows[:, self.edges[0], self.edges[1]] = np.exp(predictors.T)
        return np.asarray(flows - flows.sum(axis=2, keepdims=True) * np.eye(len(self.states)))

    def process(
        self, predictors: Predictors, equations: Sequence[Equation], shifts: np.ndarray
    ) -> Process:
        return rate_process(predictors, self.transitions, self.states, equations, shifts)
