"""A chain whose next move depends on more than the state: on history, duration or the wave."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.errors import ModelError
from sojourn.kernels.chain import walk_chain
from sojourn.processes.discrete import DiscreteProcess, distinct
from sojourn.processes.memory import Memory
from sojourn.processes.process import Process, Schedule, draw_states
from sojourn.processes.steps import steps_between, whole_steps

# probabilities(rows, waves, durations) gives (m, H, K): the probability of each next state after
# each
# history, for m rows that are so many waves on from their start and have lasted so many waves.
Probabilities = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_MOST_WAVES = 100_000
_AT_ONCE = 2_000_000  # probabilities, which cost less together than a wave at a time
_MOST_LIFE = 2_000  # waves to wait for everyone to be absorbed
_MOST_HISTORIES = 3_000  # of a dense matrix between histories
_GONE = 1e-11


class _Wave(NamedTuple):
    occupancy: np.ndarray  # (n, K), as are the sums over the waves before
    stays: np.ndarray
    entries: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class EvolvingProcess(Process):
    """The distribution over histories and durations, carried forward a wave at a time.

    Results are by state, and times are multiples of `step`. `durations` are the waves that each
    row has spent in its starting state, if that matters. `openings` (n, K) gives the history of
    a row that starts in each state; by default the histories are mixed as `memory` has them.
    """

    states: tuple[str, ...]
    memory: Memory
    probabilities: Probabilities
    absorbing: np.ndarray  # a mask of states
    rows: int = 1
    step: float = 1.0
    by_wave: bool = False  # whether the probabilities change from wave to wave
    durations: np.ndarray | None = None
    openings: np.ndarray | None = None
    reads_ahead: bool = False  # a simulated move takes the row of the visit that it leads to
    _last: dict[object, _Wave] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        causes = {
            f"the last {self.memory.order} states": self.memory.order > 1,
            "duration": self.durations is not None,
            "the wave": self.by_wave,
        }
        depends = " and ".join(cause for cause, holds in causes.items() if holds) or "the state"
        return f"<EvolvingProcess: {len(self.states)} states; moves depend on {depends}>"

    @property
    def n_rows(self) -> int:
        return self.rows

    @property
    def is_constant(self) -> bool:
        return not self.by_wave and self.durations is None

    @cached_property
    def constant_chances(self) -> np.ndarray:
        """The probabilities (n, H, K) of a process in which they do not change."""
        rows = np.arange(self.rows)
        return self._chances(rows, np.zeros_like(rows), np.ones_like(rows))

    def _chances(self, rows: np.ndarray, waves: np.ndarray, durations: np.ndarray) -> np.ndarray:
        last = self.memory.last
        stays = np.eye(len(self.states))[last]
        probabilities = np.where(
            self.absorbing[last, None], stays, self.probabilities(rows, waves, durations)
        )
        return np.broadcast_to(probabilities, (len(rows), *stays.shape))

    def simplest(self) -> "DiscreteProcess | EvolvingProcess":
        """A plain chain, which can answer more, where the next move depends on the state alone."""
        if self.memory.order > 1 or not self.is_constant or self.reads_ahead:
            return self
        by_state = distinct(self.constant_chances)[:, np.argsort(self.memory.last)]
        return DiscreteProcess(by_state, self.states, step=self.step).for_rows(self.rows)

    def history_chain(self) -> DiscreteProcess:
        """The same process as an ordinary chain, whose states are the histories."""
        size = len(self.memory.last)
        if not self.is_constant:
            raise ModelError(
                "The probabilities change with time or duration, so no one matrix has them."
            )
        if size > _MOST_HISTORIES:
            raise ModelError(f"There are {size:,} histories; the limit is {_MOST_HISTORIES:,}.")
        probabilities = distinct(self.constant_chances)
        matrices = np.zeros((len(probabilities), size, size))
        matrices[:, np.arange(size)[:, None], self.memory.after] = probabilities
        return DiscreteProcess(matrices, self.memory.names(self.states), step=self.step).for_rows(
            self.rows
        )

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._at(initial, times, 0.0).occupancy

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        return self._at(initial, times, discount).stays

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._at(initial, times, 0.0).entries

    def stopped_at(self, targets: np.ndarray) -> "EvolvingProcess":
        return replace(self, absorbing=self.absorbing | targets)

    def _opening(self, initial: np.ndarray) -> np.ndarray:
        """A distribution over states as one over histories, (n, H)."""
        last = self.memory.last
        given = np.broadcast_to(initial, (self.rows, len(self.states)))[:, last]
        if self.openings is None:
            return np.asarray(given * self.memory.shares)
        return np.asarray(given * (self.openings[:, last] == np.arange(len(last))))

    def _at(self, initial: np.ndarray, times: np.ndarray, discount: float) -> _Wave:
        """The three results, each as (n, times, K). A corrected total asks for two in turn."""
        if (asked := (initial.tobytes(), times.tobytes(), discount)) not in self._last:
            self._last.clear()
            self._last[asked] = self._followed(initial, times, discount)
        return _Wave(*(values.copy() for values in self._last[asked]))

    def _followed(self, initial: np.ndarray, times: np.ndarray, discount: float) -> _Wave:
        steps = whole_steps(times[np.isfinite(times)], self.step)
        if steps.max(initial=0) > _MOST_WAVES:
            raise ModelError(f"This process is followed for {_MOST_WAVES:,} waves at most.")
        opening = self._opening(initial)
        waves = self._waves(opening, discount)
        found, now, done = [], next(waves), 0
        for wanted in steps.astype(int).tolist():
            for _ in range(wanted - done):
                now = next(waves)
            found.append(now)
            done = wanted
        if np.isinf(times[-1]):
            limit = self._limit if self.is_constant else self._lifetime
            found.append(limit(opening, discount))
        return _Wave(*(np.stack(values, axis=1) for values in zip(*found, strict=True)))

    def _waves(self, opening: np.ndarray, discount: float) -> Iterator[_Wave]:
        from scipy.sparse import csr_array

        memory, size = self.memory, len(self.states)
        by_state = np.eye(size)[memory.last]
        cells = np.arange(memory.after.size)
        onward = csr_array(
            (np.ones(len(cells)), (cells, memory.after.ravel())), (len(cells), len(memory.last))
        )
        # Stays are told apart by when they began: first the one in progress at the start.
        mass = opening[:, None]
        stays = entries = np.zeros((self.rows, size))
        for wave in range(_MOST_WAVES + 1):
            occupancy = mass.sum(axis=1) @ by_state
            yield _Wave(occupancy, stays, entries)
            flow = mass[..., None] * self._chances_at(wave)
            moving = flow.sum(axis=1) * (1 - by_state)
            stays = stays + occupancy * self.step * np.exp(-discount * self.step * wave)
            entries = entries + moving.sum(axis=1)
            if self.durations is not None:
                flow = np.concatenate([flow * by_state, moving[:, None]], axis=1)
            mass = (flow.reshape(-1, len(cells)) @ onward).reshape(flow.shape[:3])

    def _chances_at(self, wave: int) -> np.ndarray:
        """As (n, stays, H, K)."""
        if self.is_constant:
            return self.constant_chances[:, None]
        durations = np.ones((self.rows, 1))
        if self.durations is not None:
            durations = durations * np.arange(wave + 1, 0, -1)
            durations[:, 0] = self.durations + wave
        rows = np.repeat(np.arange(self.rows), durations.shape[1])
        probabilities = self._chances(rows, np.full(len(rows), wave), durations.ravel())
        return probabilities.reshape(*durations.shape, *probabilities.shape[1:])

    def _limit(self, opening: np.ndarray, discount: float) -> _Wave:
        chain, never = self.history_chain(), np.array([np.inf])
        last = self.memory.last
        by_state = np.eye(len(self.states))[last]

        def summed(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return np.asarray((np.where(weights > 0, values[:, 0, :, None], 0) * weights).sum(1))

        moves = self.constant_chances * (1 - by_state) / self.step
        return _Wave(
            summed(chain.occupancies(opening, never), by_state),
            summed(chain.stays(opening, never, discount), by_state),
            summed(chain.stays(opening, never), moves),
        )

    def _lifetime(self, opening: np.ndarray, discount: float) -> _Wave:
        """The results once nobody is left outside the absorbing states."""
        waves = range(_MOST_LIFE * bool(self.absorbing.any()))
        for wave, now in zip(waves, self._waves(opening, discount), strict=False):
            if now.occupancy[:, ~self.absorbing].max(initial=0.0) < _GONE:
                ended = now.occupancy * self.absorbing
                rate = discount * self.step
                rest = self.step * np.exp(-rate * wave) / -np.expm1(-rate) if rate else np.inf
                return _Wave(ended, now.stays + ended * np.where(ended > 0, rest, 0), now.entries)
        raise ModelError(
            "The probabilities change with time or duration, and not everyone is absorbed within "
            f"{_MOST_LIFE:,} waves, so there is no answer for all time. Give a finite time or a "
            "maximum age."
        )

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        opens, last = schedule.opens, self.memory.last
        first, row = schedule.states[opens], schedule.row.astype(np.int64)
        histories = np.zeros(len(opens), dtype=np.int64)
        if self.openings is not None:
            histories[opens] = self.openings[row[opens], first]
        else:
            for state in np.unique(first):
                visits = np.flatnonzero(opens)[first == state]
                shares = self.memory.shares * (last == state)
                histories[visits] = rng.choice(len(last), len(visits), p=shares)
        if self.reads_ahead:
            row = np.where(np.roll(opens, -1), row, np.roll(row, -1))
        steps, stopped = steps_between(schedule, self.step), self.absorbing[last]
        if self.is_constant:
            bounds = distinct(self.constant_chances).cumsum(axis=2)
            walk_chain(
                bounds, self.memory.after, stopped, row % len(bounds), opens, steps, rng, histories
            )
        else:
            self._walk(schedule, row, steps, rng, histories)
        return schedule.times.astype(float), np.where(histories < 0, -1, last[histories])

    def _walk(
        self,
        schedule: Schedule,
        row: np.ndarray,
        steps: np.ndarray,
        rng: np.random.Generator,
        histories: np.ndarray,
    ) -> None:
        """As `walk_chain`, for all subjects at once, with the probabilities worked out at each
        wave.
        """
        opens, last = schedule.opens, self.memory.last
        reached = np.cumsum(steps)
        # A row's covariates are as at the first visit that has it.
        fresh = opens | (np.diff(schedule.row, prepend=-1) != 0)
        anchor = np.maximum.accumulate(np.where(fresh, reached, 0))
        continues = ~np.roll(opens, -1)
        visit = np.flatnonzero(opens & continues & ~self.absorbing[last[histories]])
        histories[~opens] = -1
        history, wave = histories[visit], reached[visit]
        lasted = np.ones(self.rows) if self.durations is None else self.durations
        lasted = lasted[schedule.row[visit]]
        ahead = self._for_every_wave(row, steps, anchor)
        while len(visit):
            if ahead is None:
                since = wave - anchor[visit + self.reads_ahead]
                chances, own = self._chances(row[visit], since, lasted), np.arange(len(visit))
            else:
                chances, own = ahead[0], ahead[1][wave]
            state = draw_states(chances[own, history], rng)
            lasted = np.where(state == last[history], lasted + 1, 1)
            history, wave = self.memory.after[history, state], wave + 1
            arrived = wave >= reached[visit + 1]
            visit = visit + arrived
            histories[visit[arrived]] = history[arrived]
            going = ~arrived | continues[visit] & ~self.absorbing[state]
            visit, history, wave, lasted = (x[going] for x in (visit, history, wave, lasted))

    def _for_every_wave(
        self, row: np.ndarray, steps: np.ndarray, anchor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The distinct probabilities that a walk may need, and which of them each wave takes."""
        if self.durations is not None or not 0 < steps.sum() <= _AT_ONCE:
            return None
        visit = np.repeat(np.arange(len(steps)) - 1, steps)
        since = np.arange(len(visit)) - anchor[visit + self.reads_ahead]
        kind, kinds = pd.factorize((since - since.min()) * self.rows + row[visit])
        if len(kinds) * self.memory.after.size > _AT_ONCE:
            return None
        waves, rows = np.divmod(kinds, self.rows)
        return self._chances(rows, waves + since.min(), np.ones(len(rows))), kind
