"""Simulated paths, as lists of entries to states."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sojourn.errors import ModelError
from sojourn.kernels.bouts import run_records
from sojourn.processes.process import draw_states
from sojourn.processes.semi_markov.exits import Exits

MOST_BOUTS = 30_000_000
_CHUNK = 1 << 16


@dataclass(eq=False)
class Paths:
    """Records being simulated: each one's current state, when it was entered, and bouts done."""

    row: np.ndarray  # of the exits
    state: np.ndarray
    entered: np.ndarray
    rng: np.random.Generator
    origin: np.ndarray | None = None  # where ages count from, if the clock is never reset
    done: np.ndarray = field(init=False)
    _entries: list[np.ndarray] = field(init=False)

    def __post_init__(self) -> None:
        self.row, self.state = self.row.astype(np.int64), self.state.astype(np.int64)
        self.entered, self.done = self.entered.astype(float), np.zeros_like(self.state)
        self._entries = [np.array([np.arange(len(self.state)), self.state, self.entered])]

    def run(
        self, exits: Exits, until: np.ndarray, bouts: int = MOST_BOUTS, since: float = -np.inf
    ) -> None:
        """Go on until the clock times `until`, or until a record has `bouts` complete bouts.

        A bout that began before `since` is known to have lasted until then.
        """
        row = self.row % exits.n_rows
        if self.origin is not None or not all(law.family.is_placed for law in exits.laws):
            going = np.flatnonzero(self.done < bouts)
            while len(going):
                going = np.setdiff1d(going, self._finish(exits, going, row, since, until), True)
                going = going[self.done[going] < bouts]
                _check_count(self.done.sum())
            return
        under_way = (self.entered < since) & (self.done < bouts)
        waiting = self._finish(exits, np.flatnonzero(under_way), row, since, until)
        left = np.maximum(bouts - self.done, 0)
        left[waiting] = 0
        self.done += left
        tables, first, total = _tables(exits), 0, self.done.sum() - left.sum()
        while True:
            out = np.empty((3, _CHUNK))
            records = (array[first:] for array in (row, until, self.state, self.entered, left))
            arguments: list[Any] = [*tables, *records, self.rng, out]
            count = run_records(*arguments)
            out[0, :count] += first
            self._entries.append(out[:, :count])
            _check_count(total := total + count)
            if count < _CHUNK:
                break
            first = int(out[0, -1])
        self.done -= left

    def _finish(
        self, exits: Exits, records: np.ndarray, row: np.ndarray, since: float, until: np.ndarray
    ) -> np.ndarray:
        """End the bouts that are under way, given their age. Returns those that outlast `until`."""
        ends, winner = np.full(len(records), np.inf), np.zeros(len(records), dtype=int)
        for j, whole in enumerate(exits.laws):
            own = np.flatnonzero(self.state[records] == exits.source[j])
            law, entered = whole.take(row[records[own]]), self.entered[records[own]]
            origin = entered if self.origin is None else self.origin[records[own]]
            now = np.maximum(entered, since)
            spent = law.cumulative(np.maximum(now - origin, exits.unseen))
            age = law.minimum + law.excess_at(spent + self.rng.standard_exponential(len(own)))
            # Where the new law allows no bout of this age, it ends at once.
            end = np.maximum(np.where(spent < 600, origin + age, now), now + 1e-13 * np.abs(now))
            sooner = end < ends[own]
            ends[own[sooner]], winner[own[sooner]] = end[sooner], j
        if step := exits.step:
            lengths = np.maximum(np.ceil((ends - self.entered[records] - exits.unseen) / step), 1.0)
            ends = np.maximum(self.entered[records] + step * lengths, since)
        over = ends < until[records]
        for j in np.unique(winner[over]):
            own = records[over & (winner == j)]
            self.state[own] = draw_states(exits.leads_to(j)[row[own]], self.rng)
        ended = records[over]
        self.entered[ended] = ends[over]
        self.done[ended] += 1
        self._entries.append(np.array([ended, self.state[ended], ends[over]]))
        return records[~over]

    def entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The record, state and time of every entry, in order of record and time."""
        record, state, time = np.concatenate(self._entries, axis=1)
        order = np.argsort(record, kind="stable")
        return record[order].astype(np.int64), state[order].astype(np.int64), time[order]


def _check_count(total: int) -> None:
    if total >= MOST_BOUTS:
        raise ModelError(
            f"That would make over {MOST_BOUTS:,} bouts. Simulate fewer or shorter records."
        )


def _tables(exits: Exits) -> tuple[Any, ...]:
    """The exits as the kernel takes them."""
    laws = np.empty((exits.n_rows, len(exits.laws), 4))
    for j, law in enumerate(exits.laws):
        location, spread = law.family.placement(law.eta, law.extra)
        for k, value in enumerate((law.minimum, location, spread, np.exp(law.extra))):
            laws[:, j, k] = value
    first_law = np.searchsorted(exits.source, np.arange(exits.n_states + 1))
    base = np.array([law.family.standard.code for law in exits.laws], dtype=np.int64)
    probabilities = exits.probabilities.cumsum(axis=2)
    probabilities[probabilities >= probabilities[..., -1:]] = 1.0
    return (
        first_law,
        exits.target,
        base,
        laws,
        probabilities,
        float(exits.step),
        float(exits.unseen),
    )
