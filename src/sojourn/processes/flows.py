"""Where a chain ends up, from the flows between its states alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from sojourn.data.graph import reachable


class Flows(ABC):
    @property
    @abstractmethod
    def flows(self) -> np.ndarray:
        """Rates or one-step probabilities as (n, K, K), with zeros on the diagonal."""

    @cached_property
    def _reach(self) -> np.ndarray:
        return reachable(np.asarray((self.flows > 0).any(axis=0)))

    @cached_property
    def _transient(self) -> np.ndarray:
        return np.asarray((self._reach & ~self._reach.T).any(axis=1))

    @cached_property
    def _classes(self) -> list[np.ndarray]:
        mutual = self._reach & self._reach.T
        return [mutual[first] for first in np.unique(mutual.argmax(axis=1))]

    @cached_property
    def _closed(self) -> list[np.ndarray]:
        return [members for members in self._classes if not self._transient[members].any()]

    def long_run_occupancy(self, initial: np.ndarray) -> np.ndarray:
        """The long-run proportion of time in each state, as (n, K)."""
        if self._is_mixed:
            return self._by_pattern(Flows.long_run_occupancy, initial)
        return (initial[..., None, :] @ self._absorption() @ self._stationary())[:, 0]

    def lifetime_stays(self, initial: np.ndarray, leak: float = 0.0) -> np.ndarray:
        """`initial (leak I - Q)^-1` as (n, K); with no leak, infinite in recurrent states."""
        if self._is_mixed:
            return self._by_pattern(partial(Flows.lifetime_stays, leak=leak), initial)
        initial = np.broadcast_to(initial, (len(self.flows), self.flows.shape[1]))
        left = self._transient | (leak > 0)
        stays = np.where((initial > 0) @ self._reach, np.inf, 0.0)
        stays[:, left] = (initial[:, None, left] @ self._fundamental(left, leak))[:, 0]
        return stays

    @cached_property
    def _is_mixed(self) -> bool:
        """Whether some rows lack a flow that others have, and so have other classes."""
        possible = self.flows[: 1 if self.flows.strides[0] == 0 else None] > 0
        return bool((possible != possible[0]).any())

    def _by_pattern(
        self, answer: Callable[["Flows", np.ndarray], np.ndarray], initial: np.ndarray
    ) -> np.ndarray:
        initial = np.broadcast_to(initial, self.flows.shape[:2])
        possible, values = self.flows.reshape(len(initial), -1) > 0, np.empty(initial.shape)
        patterns = np.unique(possible, axis=0, return_inverse=True)[1].ravel()
        for pattern in range(patterns.max() + 1):
            rows = patterns == pattern
            values[rows] = answer(_Rows(self.flows[rows]), initial[rows])
        return values

    def _fundamental(self, inside: np.ndarray, leak: float = 0.0) -> np.ndarray:
        """The expected time in each of a set of states before it is left, from each of them."""
        leaving = self.flows[:, inside]
        return _inverse(leaving[:, :, inside], leaving[:, :, ~inside].sum(axis=2) + leak)

    def _absorption(self) -> np.ndarray:
        transient, member = self._transient, 1.0 * np.transpose(self._closed)
        probabilities = np.tile(member, (len(self.flows), 1, 1))
        probabilities[:, transient] = (
            self._fundamental(transient) @ self.flows[:, transient] @ member
        )
        return probabilities

    def _stationary(self) -> np.ndarray:
        shares = np.zeros((len(self.flows), len(self._closed), self.flows.shape[1]))
        for number, members in enumerate(self._closed):
            # The time in each other state, for each unit of time in the first.
            first = members.argmax()
            others = members & (np.arange(len(members)) != first)
            shares[:, number, first] = 1.0
            shares[:, number, others] = (
                self.flows[:, first][:, None, others] @ self._fundamental(others)
            )[:, 0]
        return shares / shares.sum(axis=2, keepdims=True)


class _Rows(Flows):
    def __init__(self, flows: np.ndarray) -> None:
        self._flows = flows

    @property
    def flows(self) -> np.ndarray:
        return self._flows


def _inverse(flows: np.ndarray, leaks: np.ndarray) -> np.ndarray:
    """`(diag(row sums + leaks) - flows)^-1` for a stack of matrices.

    States are eliminated as Grassmann, Taksar and Heyman do, with no subtraction, so a set that
    is very rarely left keeps its relative accuracy.
    """
    flows, leaks = flows.copy(), leaks.copy()
    size = flows.shape[1]
    result = np.tile(np.eye(size), (len(flows), 1, 1))
    exits = np.empty_like(leaks)
    for k in range(size):
        later = slice(k + 1, None)
        exits[:, k] = flows[:, k, later].sum(axis=1) + leaks[:, k]
        through = (flows[:, later, k] / exits[:, k, None])[:, :, None]
        flows[:, later, later] += through * flows[:, None, k, later]
        leaks[:, later] += through[:, :, 0] * leaks[:, k, None]
        result[:, later] += through * result[:, None, k]
    for k in reversed(range(size)):
        result[:, k] += (flows[:, k, None, k + 1 :] @ result[:, k + 1 :])[:, 0]
        result[:, k] /= exits[:, k, None]
    return result
