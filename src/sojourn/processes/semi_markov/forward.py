"""A Markov process whose hazards follow laws on one clock, which no transition resets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from sojourn.errors import ModelError
from sojourn.processes.process import Process, Schedule
from sojourn.processes.semi_markov import renewal
from sojourn.processes.semi_markov.exits import Exits
from sojourn.processes.stepped import ClockForward, Payoff, Steps

_GONE = 1e-9  # the probability of not yet being absorbed, at which a lifetime is over


@dataclass(frozen=True, eq=False, repr=False)
class ForwardProcess(Process):
    """`exits_at(rows, times)` gives the laws of n rows, with their covariates at n times.

    Answers are products over short steps. Each has the rise in the cumulative hazards, so a hazard
    that is infinite at time 0 does no harm.
    """

    states: tuple[str, ...]
    exits_at: Callable[[np.ndarray, np.ndarray], Exits]
    starts: np.ndarray  # by row, on the clock of the laws
    jumps: np.ndarray  # the times from the start at which covariates jump
    changes: bool  # whether they move at all
    stopped: np.ndarray | bool = False  # a mask of states that are made absorbing

    def __repr__(self) -> str:
        return f"<Markov process: {len(self.states)} states, hazards that change with time>"

    @property
    def n_rows(self) -> int:
        return len(self.starts)

    def starting_at(self, time: ArrayLike) -> "ForwardProcess":
        return replace(self, starts=self.starts + np.asarray(time, dtype=float))

    def stopped_at(self, targets: np.ndarray) -> "ForwardProcess":
        return replace(self, stopped=self.stopped | targets)

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        values = self._values(initial, times, renewal.OCCUPANCY)
        return np.asarray(values / values.sum(axis=2, keepdims=True))

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        values = self._values(initial, times, renewal.STAYS, discount)
        if np.isinf(times[-1]) and not discount:
            values[:, -1] = np.where(~self._can_leave & (values[:, -1] > 0), np.inf, values[:, -1])
        return values

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._values(initial, times, renewal.ENTRIES)

    def sample(self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray) -> NoReturn:
        raise ModelError("On the forward clock, simulate from the fit.")

    def cumulative_hazards(
        self, source: np.ndarray, target: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        grid = self._grid(times, 256 if self.changes else 1)
        rises = self._rises(np.arange(self.n_rows), grid, source, target)
        return np.pad(rises.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))[
            :, np.searchsorted(grid, times)
        ]

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        exits, size = self.exits_at(np.zeros(1, dtype=int), np.zeros(1)), len(self.states)
        allowed = np.zeros((size, size), dtype=bool)
        for j, state in enumerate(exits.source):
            allowed[state] |= exits.leads_to(j)[0] > 0
        source, target = np.nonzero(allowed & ~np.broadcast_to(self.stopped, size)[:, None])
        return source.copy(), target.copy()

    @property
    def _can_leave(self) -> np.ndarray:
        return np.isin(np.arange(len(self.states)), self._edges[0])

    def _grid(self, times: np.ndarray, steps: int) -> np.ndarray:
        """The points crowd in at the start, where a hazard may change fastest."""
        crowded = times[-1] * np.linspace(0, 1, steps + 1) ** 4
        return np.unique([*crowded, *times, *self.jumps[self.jumps < times[-1]]])

    def _rises(
        self, rows: np.ndarray, grid: np.ndarray, source: np.ndarray, target: np.ndarray
    ) -> np.ndarray:
        """As (rows, steps, transitions)."""
        clock, count = self.starts[rows, None] + grid, len(grid) - 1
        if self.changes and count:
            middles = np.tile((grid[1:] + grid[:-1]) / 2, len(rows))
            exits = self.exits_at(np.repeat(rows, count), middles)
            clock = np.column_stack([clock[:, :-1].ravel(), clock[:, 1:].ravel()])
        else:
            exits = self.exits_at(rows, np.zeros(len(rows)))
        totals = np.array([law.take((slice(None), None)).cumulative(clock) for law in exits.laws])
        with np.errstate(invalid="ignore"):
            rises = np.maximum(np.fmin(np.diff(totals), 1e100), 0.0)
        return exits.by_transition(rises, source, target).reshape(len(rows), count, len(source))

    def _values(
        self, initial: np.ndarray, times: np.ndarray, what: int, discount: float = 0.0
    ) -> np.ndarray:
        initial = np.broadcast_to(initial, (self.n_rows, len(self.states)))
        if np.isinf(times[-1]):
            end = max(self._lifetime(initial, discount), times[:-1].max(initial=0.0))
            times = np.append(times[:-1], end)
        floor = np.maximum(times[:, None], 1e-300) if what == renewal.STAYS else 1.0
        solve = partial(self._on_grid, initial, times, what, discount)
        return renewal.settled(solve, partial(np.maximum, floor))

    def _lifetime(self, initial: np.ndarray, discount: float) -> float:
        for end in 2.0 ** np.arange(-20, 60):
            now = self._on_grid(initial, np.array([end]), renewal.OCCUPANCY, 0.0, 16)[:, 0]
            left = now[:, self._can_leave | (discount > 0)].sum(axis=1).max()
            if left * np.exp(-discount * end) < _GONE:
                return float(end)
        raise ModelError("Not everyone is absorbed in the end. Ask for a finite time.")

    def _on_grid(
        self, initial: np.ndarray, times: np.ndarray, what: int, discount: float, steps: int
    ) -> np.ndarray:
        grid, (source, target) = self._grid(times, 2 * steps), self._edges
        final, stay, entry = (np.eye(len(self.states)) * (kind == what) for kind in range(3))
        product = ClockForward(source, target, Payoff(final, stay, entry, discount))
        middles, ones = (grid[1:] + grid[:-1]) / 2, np.ones((len(grid) - 1, len(source)))

        def solve(run: slice) -> np.ndarray:
            rises = np.moveaxis(
                self._rises(np.arange(self.n_rows)[run], grid, source, target), 0, 2
            )
            return product.values(
                Steps(middles, ones, rises, np.arange(len(ones))), initial[run], times
            )

        return renewal.in_batches(solve, self.n_rows, 4 * len(grid) * (len(source) + 1))
