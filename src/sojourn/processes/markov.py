"""What discrete and continuous time share: all that depends only on the flows between states.

A flow is an off-diagonal entry of Q or of P. Since `P - I` is a generator, classes, stationary
distributions, absorption and mean passage times have the same formulas in both.
"""

from abc import abstractmethod

import numpy as np
import pandas as pd

from sojourn.arguments import Labels
from sojourn.data.graph import reachable
from sojourn.errors import ModelError
from sojourn.processes.flows import Flows
from sojourn.processes.process import Process


class MarkovProcess(Flows, Process):
    @abstractmethod
    def _stepped(
        self, initial: np.ndarray, times: np.ndarray, discount: float | None
    ) -> np.ndarray:
        """Occupancy, or with a discount the sojourns, at each finite time; as (n, times, K)."""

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

    def _named(self, members: np.ndarray) -> tuple[str, ...]:
        return tuple(self.states[i] for i in np.flatnonzero(members))

    def communicating_classes(self) -> list[tuple[str, ...]]:
        """The sets of states that can all reach each other."""
        return [self._named(members) for members in self._classes]

    def recurrent_classes(self) -> list[tuple[str, ...]]:
        """The communicating classes that cannot be left."""
        return [self._named(members) for members in self._closed]

    def transient_states(self) -> tuple[str, ...]:
        """The states that are in the end left for good."""
        return self._named(self._transient)

    def absorbing_states(self) -> tuple[str, ...]:
        """The states that are never left."""
        return self._named(self._reach.sum(axis=1) == 1)

    def mean_sojourn(self) -> pd.Series:
        """The mean length of one sojourn in each state; infinite if it is absorbing."""
        with np.errstate(divide="ignore"):
            return self._by_state(1 / self.flows.sum(axis=2), "mean_sojourn")

    def jump_probabilities(self) -> pd.DataFrame:
        """The probability that a sojourn in each state (row) leads to each (column)."""
        exits = self.flows.sum(axis=2, keepdims=True)
        return self._square(np.swapaxes(self.flows / np.where(exits > 0, exits, 1.0), 0, 1))

    def stationary_distributions(self) -> pd.DataFrame:
        """One row for each recurrent class. Every mixture of the rows is stationary too."""
        return pd.DataFrame(self._only(self._stationary()), columns=self._labels("state"))

    def absorption_probabilities(self) -> pd.DataFrame:
        """The probability of ending in each recurrent class (column), from each state (row)."""
        names = pd.Index(["+".join(members) for members in self.recurrent_classes()], name="to")
        return pd.DataFrame(self._only(self._absorption()), self._labels("from"), names)

    def mean_first_passage(self, to: Labels) -> pd.Series:
        """The mean time to reach any of the states `to`; infinite where they can be missed.

        Parameters
        ----------
        to
            One state or several.
        """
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
