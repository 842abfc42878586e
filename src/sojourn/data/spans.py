"""Stretches of time in one state, as arrays: linking, merging and cutting them."""

from typing import NamedTuple

import numpy as np

CENSORED, GOES_ON = -1, -2  # destinations: not seen, and known to be the same state


class Marks(NamedTuple):
    """Instants within records, each with the row of the table that is in force from then on."""

    record: np.ndarray
    time: np.ndarray
    row: np.ndarray


class Spans(NamedTuple):
    """In order of record and time, without overlaps. `Bouts` documents the arrays."""

    record: np.ndarray
    codes: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    destination: np.ndarray
    age: np.ndarray
    row: np.ndarray

    def take(self, which: np.ndarray) -> "Spans":
        return Spans(*(array[which] for array in self))

    @property
    def touching(self) -> np.ndarray:
        """Whether each span begins as the one before it ends."""
        touches = np.zeros(len(self.record), dtype=bool)
        touches[1:] = (self.record[1:] == self.record[:-1]) & (self.start[1:] == self.stop[:-1])
        return touches

    def merged(self) -> tuple["Spans", Marks]:
        """Join each span that leads to its own state with the next, and say where they joined."""
        stays = self.destination == self.codes
        joins = self.touching & np.roll(stays, 1)
        destination = np.where(stays, GOES_ON, self.destination)
        marks = Marks(self.record[joins], self.start[joins], self.row[joins])
        if not joins.any():
            return self._replace(destination=destination), marks
        last = ~np.roll(joins, -1)
        whole = self.take(~joins)._replace(stop=self.stop[last], destination=destination[last])
        return whole, marks

    def containing(self, record: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The span with start <= time < stop for each instant, or -1."""
        # Complex numbers sort by their real part and then by their imaginary part.
        found = np.searchsorted(self.record + 1j * self.start, record + 1j * time, side="right") - 1
        return np.where((self.record[found] == record) & (time < self.stop[found]), found, -1)

    def cut(self, marks: Marks) -> "Spans":
        """Divide spans at the marks inside them. Early pieces go on; later ones have age."""
        owner = self.containing(marks.record, marks.time)
        inside = (owner >= 0) & (marks.time > self.start[owner])
        owner = np.concatenate([np.arange(len(self.start)), owner[inside]])
        start = np.concatenate([self.start, marks.time[inside]])
        order = np.lexsort((start, owner))
        owner, start = owner[order], start[order]
        whole, goes_on = self.take(owner), np.append(owner[1:] == owner[:-1], False)
        return whole._replace(
            start=start,
            stop=np.where(goes_on, np.roll(start, -1), whole.stop),
            destination=np.where(goes_on, GOES_ON, whole.destination),
            age=whole.age + (start - whole.start),
            row=np.concatenate([self.row, marks.row[inside]])[order],
        )


def counting(counts: np.ndarray) -> np.ndarray:
    """0, 1, ... up to each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def spread(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of these lengths laid end to end: each item's run, and its place in that run."""
    return np.repeat(np.arange(len(lengths)), lengths), counting(lengths)


def begin_unseen(starts: np.ndarray, is_calendar: bool) -> np.ndarray:
    """Which records begin after 0 and not with all the others, and so perhaps during a sojourn.

    Dates, times of day and calendar years have no 0 that means anything.
    """
    is_calendar = is_calendar or bool(starts.min() > 1700 and starts.max() < 2200)
    return (starts > 0) & (np.ptp(starts) > 1e-9 * np.abs(starts).max()) & (not is_calendar)
