"""A population in which everyone moves by one matrix, but not equally often."""

from typing import Any

import numpy as np

from sojourn.errors import ModelError
from sojourn.processes.counts.forms import Form
from sojourn.processes.discrete import DiscreteProcess
from sojourn.processes.process import Process, Schedule


class PopulationProcess(Process):
    """`P(t) = E M^N(t)`, from time 0, with the number of moves N independent of the first state."""

    def __init__(self, form: Form, per_move: Any, states: Any = None) -> None:
        self.form, self.chain = form, DiscreteProcess(per_move, states)
        self.states, self.per_move = self.chain.states, self._only(self.chain.matrices)
        self._leaving = np.eye(len(self.states)) - self.per_move

    def __repr__(self) -> str:
        return f"PopulationProcess with per-move matrix\n{self.chain.transition_matrix(1)}"

    @property
    def n_rows(self) -> int:
        return 1

    def _matrix(self, time: float) -> np.ndarray:
        if time < np.inf:
            return np.maximum(self.form.matrix(self._leaving, time), 0.0)
        each, staying = np.eye(len(self.states)), self.form.never_moving
        settled = np.concatenate([self.chain.long_run_occupancy(row) for row in each])
        return staying * each + (1 - staying) * settled

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.stack([np.atleast_2d(initial) @ self._matrix(time) for time in times], axis=1)

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        from scipy.integrate import quad_vec

        if not discount:
            _require_finite(times)
        ends = np.minimum(times, 40 / discount) if discount else times
        pieces = [
            quad_vec(lambda u: np.exp(-discount * u) * self._matrix(u), begin, end)[0]
            for begin, end in zip([0.0, *ends], ends, strict=False)
        ]
        return np.swapaxes(np.atleast_2d(initial) @ np.cumsum(pieces, axis=0), 0, 1)

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        _require_finite(times)
        size, each = len(self.states), np.eye(len(self.states))
        # The corner of [[M, I], [0, I]]^N sums the powers of M below N: the states moved from.
        paired = np.block([[self._leaving, -each], [np.zeros((size, 2 * size))]])
        origins = np.array([self.form.matrix(paired, time)[:size, size:] for time in times])
        return np.swapaxes(np.atleast_2d(initial) @ origins @ (self.per_move * (1 - each)), 0, 1)

    def stopped_at(self, targets: np.ndarray) -> "PopulationProcess":
        return PopulationProcess(self.form, self.chain.stopped_at(targets).matrices, self.states)

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if exact.any():
            raise ModelError("A law of counts does not give the times of moves: omit exact_entry.")
        opens = schedule.opens
        gaps = np.where(opens, 0.0, np.diff(schedule.times, prepend=0.0))
        moves = rng.poisson(self.form.intensities(gaps, np.cumsum(opens) - 1, rng))
        # The chain's clock counts moves, so a visit with none repeats the one before.
        by_move, new = schedule._replace(times=np.cumsum(moves, dtype=float)), opens | (moves > 0)
        states = self.chain.sample(Schedule(*(column[new] for column in by_move)), rng, exact)[1]
        states = states[np.cumsum(new) - 1]
        absorbed = np.roll(self.per_move.diagonal()[states] == 1, 1) & ~opens
        return schedule.times.astype(float), np.where(absorbed & ~new, -1, states)


def _require_finite(times: np.ndarray) -> None:
    if np.isinf(times).any():
        raise ModelError("Give a finite time: over an endless one the slowest movers decide this.")
