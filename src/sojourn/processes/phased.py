"""A process whose states are each a run of phases of a Markov process."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sojourn.processes.process import Process, Schedule


@dataclass(frozen=True, eq=False, repr=False)
class PhasedProcess(Process):
    """Results are by state; `latent` gives them by phase.

    `group` is the state of each phase, in order. A row begins a new sojourn, in its state's first
    phase, unless `shares` (rows, phases) says how each state's probability is split.
    """

    latent: Process
    states: tuple[str, ...]
    group: np.ndarray
    shares: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<PhasedProcess: {len(self.states)} states in {len(self.group)} phases>"

    @property
    def n_rows(self) -> int:
        return self.latent.n_rows

    def starting_at(self, time: Any) -> "PhasedProcess":
        return replace(self, latent=self.latent.starting_at(time))

    def stopped_at(self, targets: np.ndarray) -> "PhasedProcess":
        return replace(self, latent=self.latent.stopped_at(targets[self.group]))

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._summed(self.latent.occupancies(self._split(initial), times))

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        return self._summed(self.latent.stays(self._split(initial), times, discount))

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self.latent.entries(self._split(initial), times)[..., self._is_first]

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A record that begins partway, in phase j, has the first state `len(states) + j`."""
        opening = np.append(np.flatnonzero(self._is_first), np.arange(len(self.group)))
        schedule = schedule._replace(states=opening[schedule.states])
        times, phases = self.latent.sample(schedule, rng, exact[self.group] & self._is_first)
        return times, np.append(self.group, -1)[phases]

    @property
    def _is_first(self) -> np.ndarray:
        return np.diff(self.group, prepend=-1) != 0

    def _split(self, initial: np.ndarray) -> np.ndarray:
        shares = self._is_first if self.shares is None else self.shares
        return np.asarray(initial[..., self.group] * shares)

    def _summed(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, np.flatnonzero(self._is_first), axis=-1)
