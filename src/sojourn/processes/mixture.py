"""A population of classes, each of which follows its own process for good."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sojourn.errors import ModelError
from sojourn.processes.process import Process, Schedule, carried_on, draw_states


class MixtureProcess(Process):
    """`weights` (classes, n, K) is the probability of each class, in each row and from each first
    state.

    Each of `groups` holds n rows for each of its classes, one class after another. `absorbing`
    masks the states that nobody can leave. Where the classes are the `nodes` of a quadrature,
    they cannot measure an endless stay.
    """

    def __init__(
        self, groups: Sequence[Process], weights: np.ndarray, absorbing: np.ndarray, nodes: bool
    ) -> None:
        self.groups, self.weights, self.absorbing, self.nodes = groups, weights, absorbing, nodes
        self.states, self.step = groups[0].states, groups[0].step
        self._bounds = np.cumsum([0, *(group.n_rows // self.n_rows for group in groups)])

    def __repr__(self) -> str:
        return f"<MixtureProcess: {len(self.states)} states, {len(self.weights)} classes>"

    @property
    def n_rows(self) -> int:
        return int(self.weights.shape[1])

    def _summed(
        self, initial: np.ndarray, answer: Callable[[Process, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Every answer is linear in the initial distribution, which is shared out by class."""
        total = np.zeros(())
        for group, begin, end in zip(self.groups, self._bounds, self._bounds[1:], strict=False):
            values = answer(group, (self.weights[begin:end] * initial).reshape(group.n_rows, -1))
            total = total + values.reshape(end - begin, self.n_rows, *values.shape[1:]).sum(axis=0)
        return total

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._summed(initial, lambda group, share: group.occupancies(share, times))

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        if self.nodes and not discount and np.isinf(times[-1]):
            raise ModelError(
                "Give a finite time or a discount: under a frailty the slowest few decide the "
                "mean of an endless stay, and it is often infinite."
            )
        return self._summed(initial, lambda group, share: group.stays(share, times, discount))

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._summed(initial, lambda group, share: group.entries(share, times))

    def starting_at(self, time: Any) -> "MixtureProcess":
        times = np.broadcast_to(time, self.n_rows)
        groups = [group.starting_at(np.resize(times, group.n_rows)) for group in self.groups]
        return MixtureProcess(groups, self.weights, self.absorbing, self.nodes)

    def stopped_at(self, targets: np.ndarray) -> "MixtureProcess":
        groups = [group.stopped_at(targets) for group in self.groups]
        return MixtureProcess(groups, self.weights, self.absorbing | targets, self.nodes)

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        opens = schedule.opens
        probabilities = self.weights[:, schedule.row[opens], schedule.states[opens]].T
        classes = draw_states(probabilities, rng)[np.cumsum(opens) - 1]
        times, states = schedule.times.astype(float), schedule.states.astype(np.int64)
        for group, begin, end in zip(self.groups, self._bounds, self._bounds[1:], strict=False):
            if (own := (classes >= begin) & (classes < end)).any():
                rows = schedule.row[own] + (classes[own] - begin) * self.n_rows
                part = Schedule(schedule.subject[own], times[own], rows, states[own])
                times[own], states[own] = group.sample(part, rng, exact)
        # A state that only a stayer cannot leave does not end the record.
        return times, carried_on(states, self.absorbing)
