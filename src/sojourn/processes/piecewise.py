"""A process whose rates change at given times."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sojourn.errors import ModelError
from sojourn.processes.continuous import ContinuousProcess, sample_paths
from sojourn.processes.markov import MarkovProcess
from sojourn.processes.paths import edges_of
from sojourn.processes.process import Process, Schedule


class PiecewiseProcess(Process):
    """A Markov process whose rates change at set times.

    Answers run from time 0 on the clock of the cuts, which may be negative; `starting_at` moves
    that origin.

    Parameters
    ----------
    pieces
        `pieces[k]` holds from `cuts[k - 1]` until `cuts[k]`, and the last for ever.
    cuts
        One increasing list, or an array with such a list for each row.

    Examples
    --------
    >>> import sojourn as sj
    >>> slow, fast = sj.ContinuousProcess({"a->b": 0.0}), sj.ContinuousProcess({"a->b": 0.5})
    >>> process = sj.PiecewiseProcess([slow, fast], cuts=[10])
    >>> float(process.starting_at(4).time_in_state(start="a")["a"])
    8.0
    """

    def __init__(self, pieces: Sequence[MarkovProcess], cuts: ArrayLike) -> None:
        self.pieces, self.cuts = tuple(pieces), np.atleast_2d(np.asarray(cuts, dtype=float))
        if self.cuts.ndim > 2 or self.cuts.shape[1] != len(self.pieces) - 1:
            raise ModelError("Give one more piece than there are cuts.")
        if not np.isfinite(self.cuts).all() or (np.diff(self.cuts) < 0).any():
            raise ModelError("Cuts should be finite and increasing.")
        self.states, self.step = self.pieces[0].states, self.pieces[0].step
        if any(p.states != self.states or p.n_rows != self.n_rows for p in self.pieces):
            raise ModelError("Every piece needs the same states, in one order, and the same rows.")
        if len(self.cuts) not in (1, self.n_rows):
            raise ModelError("Give one list of cuts, or one for each row.")

    def __repr__(self) -> str:
        return f"<PiecewiseProcess: {len(self.states)} states, {len(self.pieces)} periods>"

    @property
    def n_rows(self) -> int:
        return self.pieces[0].n_rows

    def starting_at(self, time: ArrayLike) -> "PiecewiseProcess":
        return PiecewiseProcess(self.pieces, self.cuts - np.reshape(time, (-1, 1)))

    def piece_at(self, time: float) -> MarkovProcess:
        """The constant-rate process in force at `time`; at a cut, the later one.

        Parameters
        ----------
        time
            The time from the start.
        """
        return self.pieces[int(np.searchsorted(self._only(self.cuts), time, side="right"))]

    def stopped_at(self, targets: np.ndarray) -> "PiecewiseProcess":
        pieces: list[Any] = [piece.stopped_at(targets) for piece in self.pieces]
        return PiecewiseProcess(pieces, self.cuts)

    def advance(self, initial: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray]:
        """Occupancy (n, K) after a finite gap for each row, as `MarkovProcess.advance` gives it."""
        edges = edges_of(self.cuts)
        spent = np.diff(np.clip(edges, 0.0, gaps[:, None]))
        for piece, own in zip(self.pieces, spent.T, strict=True):
            initial = piece.advance(initial, own)[0] if own.any() else initial
        return (initial,)

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        values = np.empty((self.n_rows, len(times), len(self.states)))
        now = initial
        for index, piece, _, gaps in self._legs(times):
            if gaps is None:
                now = piece.occupancies(now, times[-1:])[:, 0]
            else:
                now = piece.advance(now, gaps)[0]
            values[:, index] = now
        return values

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        values = np.zeros((self.n_rows, len(times), len(self.states)))
        for index, _, stays in self._stays_by_leg(initial, times, discount):
            values[:, index] += stays
        return values.cumsum(axis=1)

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        values = np.zeros((self.n_rows, len(times), len(self.states)))
        for index, piece, stays in self._stays_by_leg(initial, times, 0.0):
            values[:, index] += piece.entries_during(stays[:, None])[:, 0]
        return values.cumsum(axis=1)

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        pieces = [piece for piece in self.pieces if isinstance(piece, ContinuousProcess)]
        if len(pieces) < len(self.pieces) or len({p.transitions for p in pieces}) > 1:
            raise ModelError("Simulation needs continuous-time pieces with the same transitions.")
        return sample_paths(pieces, self.cuts, schedule, rng, exact)

    def _stays_by_leg(
        self, initial: np.ndarray, times: np.ndarray, discount: float
    ) -> Iterator[tuple[int, MarkovProcess, np.ndarray]]:
        now = initial
        for index, piece, begin, gaps in self._legs(times):
            if gaps is None:
                stays = piece.stays(now, times[-1:], discount)[:, 0]
            else:
                now, stays = piece.advance(now, gaps, discount)
            yield index, piece, np.exp(-discount * begin)[:, None] * stays

    def _legs(
        self, times: np.ndarray
    ) -> Iterator[tuple[int, MarkovProcess, np.ndarray, np.ndarray | None]]:
        """Stretches under one piece: the time they lead to, the piece, their start and length.

        Every time has at least one. The length is None for the stretch that never ends.
        """
        edges = edges_of(self.cuts)
        clock = 0.0
        for index, time in enumerate(times.tolist()):
            begins = np.maximum(edges[:, :-1], clock)
            gaps = np.maximum(np.minimum(edges[:, 1:], time) - begins, 0.0)
            for k in np.flatnonzero(gaps.any(axis=0)).tolist() or [0]:
                endless = np.isinf(gaps[0, k])
                yield index, self.pieces[k], begins[:, k], None if endless else gaps[:, k]
            clock = time
