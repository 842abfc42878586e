"""A chain whose moves depend on the duration of the sojourn, but not on the wave."""

from dataclasses import dataclass

import numpy as np

from sojourn.processes.evolving import EvolvingProcess, _Wave

_AT_ONCE, _LONGEST = 32, 2048  # waves of one sojourn
_MOST_HISTORIES = 32  # each is followed on its own
_GONE = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class DurationProcess(EvolvingProcess):
    """Every move is a fresh start, so a lifetime follows from one sojourn in each history."""

    def _lifetime(self, opening: np.ndarray, discount: float) -> _Wave:
        if len(self.memory.last) <= _MOST_HISTORIES and self.absorbing.any():
            try:
                return self._renewed(opening, discount * self.step)
            except np.linalg.LinAlgError:  # perhaps only in states that nobody reaches
                pass
        return super()._lifetime(opening, discount)

    def _renewed(self, opening: np.ndarray, rate: float) -> _Wave:
        last = self.memory.last
        each, by_state = np.eye(len(last)), np.eye(len(self.states))[last]
        first_time, first_exits = self._stay(opening[:, None], self.durations, rate)
        time, exits = self._stay(np.tile(each, (self.rows, 1, 1)), np.ones(self.rows), rate)
        entered, discounted = (first_exits @ np.linalg.inv(each - exits))[:, :, 0]
        ended = (opening + entered) @ by_state * self.absorbing
        if not np.allclose(ended.sum(axis=1), opening.sum(axis=1), rtol=1e-8):
            raise np.linalg.LinAlgError("Some are never absorbed.")
        rest = (opening + discounted) @ by_state * self.absorbing
        rest *= np.where(rest > 0, -1 / np.expm1(-rate) if rate else np.inf, 0.0)
        stays = (first_time + discounted[:, None] @ time)[:, 0] @ by_state + rest
        return _Wave(ended, stays * self.step, entered @ by_state)

    def _stay(
        self, mass: np.ndarray, durations: np.ndarray | None, rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """For sojourns that begin as `mass` (n, m, H): the discounted waves spent in each history,
        and the probability of leaving for each, plain and discounted, as (2, n, m, H).
        """
        last, each = self.memory.last, np.eye(len(self.memory.last))
        onward = each[self.memory.after]  # (H, K, H)
        same = (last[:, None] == np.arange(len(self.states)))[..., None]
        rows = np.repeat(np.arange(self.rows), _AT_ONCE)
        mass = mass * ~self.absorbing[last]
        time, exits = np.zeros(mass.shape), np.zeros((2, *mass.shape))
        for begin in range(0, _LONGEST, _AT_ONCE):
            waves = np.arange(begin, begin + _AT_ONCE)
            lasted = np.add.outer(np.asarray(durations), waves).ravel()
            probabilities = self._chances(rows, np.zeros_like(rows), lasted)
            staying, leaving = (
                np.einsum("nhk,hkg->nhg", probabilities, moves).reshape(self.rows, -1, *each.shape)
                for moves in (onward * same, onward * ~same)
            )
            path = np.empty((self.rows, _AT_ONCE, *mass.shape[1:]))
            for wave in range(_AT_ONCE):
                path[:, wave], mass = mass, mass @ staying[:, wave]
            time += np.einsum("w,nwmh->nmh", np.exp(-rate * waves), path)
            worth = np.exp(np.outer([0.0, -rate], waves + 1))
            exits += np.einsum("dw,nwmh->dnmh", worth, path @ leaving)
            if mass.max() < _GONE:
                return time, exits
        raise np.linalg.LinAlgError("Some stays do not end.")
