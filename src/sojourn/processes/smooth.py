"""A Markov process whose rates change smoothly with time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sojourn.errors import ModelError
from sojourn.kernels.panel import carried
from sojourn.notes import option
from sojourn.processes.continuous import ContinuousProcess
from sojourn.processes.piecewise import PiecewiseProcess
from sojourn.processes.process import Process, Schedule

_GAUSS = 0.5 + np.array([-1, 1]) / np.sqrt(12)
_LEAN = 0.5 + 1 / np.sqrt(3)  # toward the nearer Gauss point, in each half of a step
_CHANGE = 0.1  # of a rate between a step's two points, past which the step is halved
_MOST_STEPS, _VISITS = 4096, 4096
_GONE = 1e-10
_SCOUTS = 16  # rows on which a grid is first refined, when there are many


class _Pieces(NamedTuple):
    rates: np.ndarray  # (pieces, transitions, rows)
    begins: np.ndarray  # (pieces, rows), as are the gaps
    gaps: np.ndarray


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
        return self._piece(self._rates(self._rows, np.full((1, self.n_rows), time))[:, 0])

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        pieces = self._until(initial, times)
        found = self._carried(pieces, initial, times)
        return found[0] if found else self._piecewise(pieces).occupancies(initial, times)

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        pieces = self._until(initial, times, discount)
        found = None if discount else self._carried(pieces, initial, times)
        return found[1] if found else self._piecewise(pieces).stays(initial, times, discount)

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._piecewise(self._until(initial, times)).entries(initial, times)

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
            grid = np.linspace(begins[run], ends[run], 5)
            own = Schedule(schedule.subject[run], times[run], run - run[0], schedule.states[run])
            pieces = self._piecewise(self._pieces(schedule.row[run], grid, 1e-5))
            results.append(pieces.sample(own, rng, exact))
        when, states = map(np.concatenate, zip(*results, strict=True))
        return when, states

    @property
    def _rows(self) -> np.ndarray:
        return np.arange(self.n_rows)

    @cached_property
    def _still(self) -> ContinuousProcess:
        """The transitions, with no rates."""
        return ContinuousProcess(dict.fromkeys(self.transitions, 0.0), self.states)

    @cached_property
    def _can_leave(self) -> np.ndarray:
        has_exit = np.isin(np.arange(len(self.states)), self._still._source)
        return np.asarray(has_exit & ~np.array(self.stopped))

    def _rates(self, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        """For `times` (m, rows), as (transitions, m, rows)."""
        clock = (times + self.origins[rows]).ravel()
        rates = self.rates(np.tile(rows, len(times)), clock).reshape(-1, *times.shape)
        is_open = self._can_leave[self._still._source]
        return rates if is_open.all() else rates * is_open[:, None, None]

    def _piece(self, rates: np.ndarray) -> ContinuousProcess:
        return ContinuousProcess(dict(zip(self.transitions, rates, strict=True)), self.states)

    def _piecewise(self, pieces: _Pieces) -> PiecewiseProcess:
        cuts = np.maximum.accumulate(pieces.begins)[1:].T
        return PiecewiseProcess([self._still._with_rates(own) for own in pieces.rates], cuts)

    def _carried(
        self, pieces: _Pieces, initial: np.ndarray, times: np.ndarray
    ) -> list[np.ndarray] | None:
        """Occupancy and stays in one sweep, unless a time is 0 or infinite or a piece is stiff."""
        if not 0 < times[0] <= times[-1] < np.inf:
            return None
        now = np.broadcast_to(initial, (self.n_rows, len(self.states))).T.astype(float)
        if (found := carried(self._still._graph, pieces.rates, pieces.gaps, now)) is None:
            return None
        middles = pieces.begins + pieces.gaps / 2
        last = np.array([np.maximum((middles < time).sum(axis=0) - 1, 0) for time in times]).T
        return [values[last, :, self._rows[:, None]] for values in found]

    def _until(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> _Pieces:
        finite = times[np.isfinite(times)]
        horizon = max(
            finite.max(initial=0.0), self._end(initial, discount) if np.isinf(times[-1]) else 0.0
        )
        grid = np.union1d(np.linspace(0.0, horizon or 1e-9, 17), finite)[:, None]
        if self.n_rows > 8 * _SCOUTS and not self.cuts.size:
            scouts = self._rows[:: self.n_rows // _SCOUTS]
            begins = self._pieces(scouts, np.tile(grid, len(scouts)), 1e-7).begins
            grid = np.vstack([begins[::2, :1], grid[-1:]])
        return self._pieces(self._rows, np.tile(grid, self.n_rows), 1e-7)

    def _end(self, initial: np.ndarray, discount: float) -> float:
        """A time by which nearly everyone is absorbed. It is a power of 2, so it seldom moves."""
        trials = np.tile(2.0 ** np.arange(-30, 40)[:, None], self.n_rows)
        rates = self._rates(self._rows, trials)
        loads = np.maximum(rates.sum(axis=0), discount) * trials
        source = self._still._source
        moving = (rates > 0).any(axis=1).T @ (source[:, None] == np.arange(len(self.states)))
        if not moving.any():  # such as the stayers of a mixture
            return 0.0
        for horizon in trials[(loads.max(axis=1) > 8).argmax() :, 0][:24].tolist():
            grid = np.tile(np.linspace(0.0, horizon, 9)[:, None], self.n_rows)
            rough = self._piecewise(self._pieces(self._rows, grid, 1e-2, 0.8))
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
    ) -> _Pieces:
        """Pieces that span the `grid` (points, rows). Changes in hazard below `floor` pass."""
        cuts = self.cuts[rows % len(self.cuts)].T - self.origins[rows]
        if cuts.size:
            grid = np.sort(np.vstack([grid, np.clip(cuts, grid[0], grid[-1])]), axis=0)
        begins, gaps = grid[:-1], np.diff(grid, axis=0)
        done: list[tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = []
        places, width = np.arange(len(gaps), dtype=float), 1.0
        while len(places):
            if len(places) + len(done) > _MOST_STEPS + len(grid):
                raise ModelError("The rates change too often over so long. Give a shorter time.")
            early, late = (self._rates(rows, begins + point * gaps) for point in _GAUSS)
            excess = np.maximum((1 - change) * early - late, (1 - change) * late - early).max(0)
            if np.isnan(excess).any():
                raise ModelError("Rates should be finite. Check the covariates along the way.")
            halve = (excess * gaps > floor).any(axis=1) & (width > 1e-13 * places + 1e-40)
            for k in np.flatnonzero(~halve):
                done.append((places[k], begins[k], gaps[k] / 2, early[:, k], late[:, k]))
            places, begins, gaps, width = places[halve], begins[halve], gaps[halve] / 2, width / 2
            places = np.append(places, places + width)
            begins, gaps = np.vstack([begins, begins + gaps]), np.vstack([gaps, gaps])
        done.sort(key=lambda step: step[0])
        rates = np.empty((len(done), 2, len(self.transitions), len(rows)))
        for halves, (_, _, _, early, late) in zip(rates, done, strict=True):
            lean = (_LEAN - 1) * (late - early)
            np.subtract(early, lean, out=halves[0])
            np.add(late, lean, out=halves[1])
        return _Pieces(
            np.maximum(rates, 0.0, out=rates).reshape(-1, *rates.shape[2:]),
            np.array([begin + own * half for _, begin, half, _, _ in done for own in (0, 1)]),
            np.array([half for _, _, half, _, _ in done for _ in (0, 1)]),
        )
