"""A Markov process whose rates change smoothly with time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sojourn.data.graph import edges
from sojourn.errors import ModelError
from sojourn.notes import option
from sojourn.processes.continuous import ContinuousProcess
from sojourn.processes.piecewise import PiecewiseProcess
from sojourn.processes.process import Process, Schedule

_GAUSS = 0.5 + np.array([-1, 1]) / np.sqrt(12)
_LEAN = 0.5 + 1 / np.sqrt(3)  # toward the nearer Gauss point, in each half of a step
_CHANGE = 0.1  # of a rate between a step's two points, past which the step is halved
_MOST_STEPS, _VISITS = 4096, 4096
_GONE = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class SmoothProcess(Process):
    """`rates(rows, times)` gives (transitions, n) for n rows at n times. They may jump at `cuts`.

    Answers come from the fourth-order commutator-free Magnus method (Blanes and Moan, 2006), whose
    steps are pieces with constant rates. Steps are halved where a rate changes quickly.
    """

    transitions: tuple[str, ...]
    states: tuple[str, ...]
    rates: Callable[[np.ndarray, np.ndarray], np.ndarray]
    origins: np.ndarray  # by row: where this process's time 0 lies on the clock of `rates`
    cuts: np.ndarray  # (1 or rows, jumps), on that clock
    stopped: Any = False  # a mask of states that are made absorbing

    def __repr__(self) -> str:
        return f"<SmoothProcess: {len(self.states)} states, rates that change with time>"

    @property
    def n_rows(self) -> int:
        return len(self.origins)

    def starting_at(self, time: Any) -> "SmoothProcess":
        return replace(self, origins=self.origins + time)

    def stopped_at(self, targets: np.ndarray) -> "SmoothProcess":
        return replace(self, stopped=self.stopped | targets)

    def piece_at(self, time: float) -> ContinuousProcess:
        """The constant-rate process that has the rates of this instant."""
        return self._piece(self._rates(self._rows, np.full((self.n_rows, 1), time))[..., 0])

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._until(initial, times).occupancies(initial, times)

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        return self._until(initial, times, discount).stays(initial, times, discount)

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._until(initial, times).entries(initial, times)

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        opens, times = schedule.opens, schedule.times
        ends = np.where(np.roll(opens, -1), times, np.roll(times, -1))
        # An exact entry to a state that can be left brings the next interval's start forward.
        first = np.maximum.accumulate(opens * np.arange(len(opens)))
        begins = times[first] if (exact & self._can_leave).any() else times
        bounds, results = np.unique(first[::_VISITS])[1:], []
        for run in np.split(np.arange(len(opens)), bounds):
            grid = np.linspace(begins[run], ends[run], 5, axis=1)
            own = Schedule(schedule.subject[run], times[run], run - run[0], schedule.states[run])
            results.append(self._pieces(schedule.row[run], grid, 1e-5).sample(own, rng, exact))
        when, states = map(np.concatenate, zip(*results, strict=True))
        return when, states

    @property
    def _rows(self) -> np.ndarray:
        return np.arange(self.n_rows)

    @property
    def _can_leave(self) -> np.ndarray:
        source = edges(self.transitions, self.states)[0]
        return np.asarray(np.isin(np.arange(len(self.states)), source) & ~np.array(self.stopped))

    def _rates(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """As (transitions, rows, times)."""
        clock = (times + self.origins[rows, None]).ravel()
        rates = self.rates(np.repeat(rows, times.shape[1]), clock).reshape(-1, *times.shape)
        return np.asarray(
            rates * self._can_leave[edges(self.transitions, self.states)[0], None, None]
        )

    def _piece(self, rates: np.ndarray) -> ContinuousProcess:
        return ContinuousProcess(dict(zip(self.transitions, rates, strict=True)), self.states)

    def _until(
        self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0
    ) -> PiecewiseProcess:
        finite = times[np.isfinite(times)]
        horizon = max(
            finite.max(initial=0.0), self._end(initial, discount) if np.isinf(times[-1]) else 0.0
        )
        grid = np.union1d(np.linspace(0.0, horizon or 1e-9, 17), finite)
        return self._pieces(self._rows, np.tile(grid, (self.n_rows, 1)), 1e-7)

    def _end(self, initial: np.ndarray, discount: float) -> float:
        """A time by which nearly everyone is absorbed. It is a power of 2, so it seldom moves."""
        trials = np.tile(2.0 ** np.arange(-30, 40), (self.n_rows, 1))
        rates = self._rates(self._rows, trials)
        loads = np.maximum(rates.sum(axis=0), discount) * trials
        source = edges(self.transitions, self.states)[0]
        moving = (rates > 0).any(axis=2).T @ (source[:, None] == np.arange(len(self.states)))
        if not moving.any():  # such as the stayers of a mixture
            return 0.0
        for horizon in trials[0, (loads.max(axis=0) > 8).argmax() :][:24].tolist():
            grid = np.tile(np.linspace(0.0, horizon, 9), (self.n_rows, 1))
            rough = self._pieces(self._rows, grid, 1e-2, 0.8)
            left = rough.occupancies(initial, np.array([horizon]))[:, 0] * moving
            if left.max(initial=0.0) * np.exp(-discount * horizon) < _GONE:
                return float(horizon)
        raise ModelError(
            "The rates change with time, and not everyone is absorbed in the end, so there is no "
            "answer for all time. Give a finite time or a maximum age, or hold the covariates "
            f"still with {option('ageing', False)}."
        )

    def _pieces(
        self, rows: np.ndarray, grid: np.ndarray, floor: float, change: float = _CHANGE
    ) -> PiecewiseProcess:
        """Pieces that span each row's `grid`. A change in hazard below `floor` is let be."""
        cuts = self.cuts[rows % len(self.cuts)] - self.origins[rows, None]
        cuts = np.clip(cuts, grid[:, :1], grid[:, -1:])
        grid = np.sort(np.column_stack([grid, cuts]), axis=1)
        begins, gaps = grid[:, :-1], np.diff(grid, axis=1)
        done: list[list[np.ndarray]] = []
        places, width = np.arange(gaps.shape[1], dtype=float), 1.0
        while len(places):
            if len(places) + sum(len(own[0]) for own in done) > _MOST_STEPS + grid.shape[1]:
                raise ModelError("The rates change too often over so long. Give a shorter time.")
            early, late = (self._rates(rows, begins + point * gaps) for point in _GAUSS)
            rough = np.abs(late - early) * gaps > change * np.maximum(early, late) * gaps + floor
            halve = rough.any(axis=(0, 1)) & (width > 1e-13 * places + 1e-40)
            done.append([x[..., ~halve] for x in (places, begins, gaps, early, late)])
            places, begins, gaps, width = (
                places[halve],
                begins[:, halve],
                gaps[:, halve] / 2,
                width / 2,
            )
            places = np.append(places, places + width)
            begins, gaps = np.column_stack([begins, begins + gaps]), np.column_stack([gaps, gaps])
        places, begins, gaps, early, late = (
            np.concatenate(x, axis=-1) for x in zip(*done, strict=True)
        )
        order = np.argsort(places)
        pieces = [
            self._piece(np.maximum(_LEAN * near[..., k] + (1 - _LEAN) * far[..., k], 0.0))
            for k in order
            for near, far in ((early, late), (late, early))
        ]
        starts = np.stack([begins, begins + gaps / 2], axis=2)[:, order].reshape(len(rows), -1)
        return PiecewiseProcess(pieces, np.maximum.accumulate(starts, axis=1)[:, 1:])
