"""What discrete and continuous time share: all that depends only on the flows between states.

A flow is an off-diagonal entry of Q or of P. Since `P - I` is a generator, classes, stationary
distributions, absorption and mean passage times have the same formulas in both.
"""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.graph import reachable
from sojourn.errors import ModelError
from sojourn.processes.process import Process


class MarkovProcess(Process):
    @property
    @abstractmethod
    def flows(self) -> np.ndarray:
        """Rates or one-step probabilities as (n, K, K), with zeros on the diagonal."""

    @abstractmethod
    def _stepped(
        self, initial: np.ndarray, times: np.ndarray, discount: float | None
    ) -> np.ndarray:
        """Occupancy, or with a discount the stays, at each finite time; as (n, times, K)."""

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        values = self._stepped(initial, times, None)
        if np.isinf(times[-1]):
            values[:, -1] = self.long_run_occupancy(initial)
        return values

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        values = self._stepped(initial, times, discount)
        if np.isinf(times[-1]):
            # Discrete time discounts a wave from its start.
            step = self.step or 0.0
            leak = np.expm1(discount * step) / step if step else discount
            values[:, -1] = (1 + leak * step) * self.lifetime_stays(initial, leak)
        return values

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

    def _named(self, members: np.ndarray) -> tuple[str, ...]:
        return tuple(self.states[i] for i in np.flatnonzero(members))

    def communicating_classes(self) -> list[tuple[str, ...]]:
        """The sets of states that can all reach each other."""
        return [self._named(members) for members in self._classes]

    def recurrent_classes(self) -> list[tuple[str, ...]]:
        """The communicating classes that cannot be left."""
        return [self._named(members) for members in self._closed]

    def transient_states(self) -> tuple[str, ...]:
        return self._named(self._transient)

    def absorbing_states(self) -> tuple[str, ...]:
        return self._named(self._reach.sum(axis=1) == 1)

    def mean_sojourn(self) -> pd.Series:
        """The mean length of one stay in each state; infinite if it is absorbing."""
        with np.errstate(divide="ignore"):
            return self._by_state(1 / self.flows.sum(axis=2), "mean_sojourn")

    def jump_probabilities(self) -> pd.DataFrame:
        """The chance that a stay in each state (row) ends by a move to each (column)."""
        exits = self.flows.sum(axis=2, keepdims=True)
        return self._square(np.swapaxes(self.flows / np.where(exits > 0, exits, 1.0), 0, 1))

    def stationary_distributions(self) -> pd.DataFrame:
        """One row for each recurrent class. Every mixture of the rows is stationary too."""
        return pd.DataFrame(self._only(self._stationary()), columns=self._labels("state"))

    def absorption_probabilities(self) -> pd.DataFrame:
        """The chance of ending in each recurrent class (column), from each state (row)."""
        names = pd.Index(["+".join(members) for members in self.recurrent_classes()], name="to")
        return pd.DataFrame(self._only(self._absorption()), self._labels("from"), names)

    def mean_first_passage(self, to: Any) -> pd.Series:
        """The mean time to reach any of the states `to`; infinite where they can be missed."""
        targets = self.mask(to)
        if not targets.any():
            raise ModelError("Name one or more states to reach.")
        return self._by_state(self.passage_times(targets), "mean_first_passage")

    def passage_times(self, targets: np.ndarray) -> np.ndarray:
        """`mean_first_passage` to a mask of states, as (n, K)."""
        reach = reachable((self.flows > 0).any(axis=0) & ~targets[:, None])
        can_miss = reach[:, ~reach[:, targets].any(axis=1)].any(axis=1)
        certain = ~(targets | can_miss)
        means = np.tile(np.where(can_miss, np.inf, 0.0), (self.n_rows, 1))
        means[:, certain] = self._fundamental(certain).sum(axis=2)
        return means

    def long_run_occupancy(self, initial: np.ndarray) -> np.ndarray:
        """The long-run share of time in each state, as (n, K)."""
        return (initial[..., None, :] @ self._absorption() @ self._stationary())[:, 0]

    def lifetime_stays(self, initial: np.ndarray, leak: float = 0.0) -> np.ndarray:
        """`initial (leak I - Q)^-1` as (n, K); with no leak, infinite in recurrent states."""
        initial = np.broadcast_to(initial, (self.n_rows, len(self.states)))
        left = self._transient | (leak > 0)
        stays = np.where((initial > 0) @ self._reach, np.inf, 0.0)
        stays[:, left] = (initial[:, None, left] @ self._fundamental(left, leak))[:, 0]
        return stays

    def advance(
        self, initial: np.ndarray, gaps: np.ndarray, discount: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Occupancy (n, K) after a finite gap for each row; with a discount, the stays as well."""
        times, which = np.unique(np.broadcast_to(gaps, self.n_rows), return_inverse=True)
        own = np.arange(self.n_rows), which
        stays = np.empty(0) if discount is None else self.stays(initial, times, discount)[own]
        return self.occupancies(initial, times)[own], stays

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self.entries_during(self.stays(initial, times))

    def entries_during(self, stays: np.ndarray) -> np.ndarray:
        """The expected entries to each state that go with expected stays of shape (n, times, K)."""
        endless = np.isinf(stays)
        return np.where(
            endless @ (self.flows > 0), np.inf, np.where(endless, 0.0, stays) @ self.flows
        )

    def _fundamental(self, inside: np.ndarray, leak: float = 0.0) -> np.ndarray:
        """The expected time in each of a set of states before it is left, from each of them."""
        leaving = self.flows[:, inside]
        return _inverse(leaving[:, :, inside], leaving[:, :, ~inside].sum(axis=2) + leak)

    def _absorption(self) -> np.ndarray:
        transient, member = self._transient, 1.0 * np.transpose(self._closed)
        chances = np.tile(member, (self.n_rows, 1, 1))
        chances[:, transient] = self._fundamental(transient) @ self.flows[:, transient] @ member
        return chances

    def _stationary(self) -> np.ndarray:
        shares = np.zeros((self.n_rows, len(self._closed), len(self.states)))
        for number, members in enumerate(self._closed):
            # The time in each other state, for each unit of time in the first.
            first = members.argmax()
            others = members & (np.arange(len(members)) != first)
            shares[:, number, first] = 1.0
            shares[:, number, others] = (
                self.flows[:, first][:, None, others] @ self._fundamental(others)
            )[:, 0]
        return shares / shares.sum(axis=2, keepdims=True)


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
