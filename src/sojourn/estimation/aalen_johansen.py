"""The Aalen-Johansen estimate of state occupancy, on plain arrays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_CELLS = 1 << 20  # numbers in the transition matrices held at once
_MOST_WORK, _POINTS = 2e7, 200  # times by rows, past which only so many times have exact variances


class Stays(NamedTuple):
    """Rows at risk in `state` on (start, stop], which end by a move to `destination`, or -1."""

    record: np.ndarray
    state: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    destination: np.ndarray

    def take(self, rows: np.ndarray) -> "Stays":
        return Stays(*(array[rows] for array in self))

    def moves_after(self, since: float) -> np.ndarray:
        """The distinct times of the moves, in order."""
        return np.unique(self.stop[(self.destination >= 0) & (self.stop > since)])


class Occupancy(NamedTuple):
    """Arrays of (times, labels)."""

    estimate: np.ndarray
    greenwood: np.ndarray  # variance, if the rows are independent and Markov
    jackknife: np.ndarray  # variance, if only the records are independent


class Product(NamedTuple):
    """The product of the moves after `since`.

    The starting distribution is that of the states `first`, seen in the records `record`; or if
    that is None, `first` is the distribution itself. An answer is occupancy times `values`
    (states, labels), or if `is_area`, the integral of that over time.
    """

    stays: Stays
    since: float
    first: np.ndarray
    record: np.ndarray | None
    values: np.ndarray
    is_area: bool = False

    def at(self, times: np.ndarray) -> Occupancy:
        """Where times and rows are both many, variances are interpolated between some times."""
        exact = np.arange(len(times))
        if not self.is_area:  # nothing changes between moves, as when the times are other groups'
            passed = np.searchsorted(self.stays.moves_after(self.since), times, side="right")
            _, firsts, back = np.unique(passed, return_index=True, return_inverse=True)
            if len(firsts) < len(times):
                return Occupancy(*(values[back] for values in self.at(times[firsts])))
        if len(times) * len(self.stays.record) > _MOST_WORK:
            marks = (1 - np.cos(np.linspace(0, np.pi, _POINTS))) / 2  # denser at both ends
            exact = np.unique(np.rint(marks * (len(times) - 1)).astype(int))
        each = [(path, v, (phi**2).sum(axis=0)) for path, v, phi in self.followed(times, exact)]
        paths, *variances = zip(*each, strict=True)
        spread = (
            np.transpose([np.interp(times, times[exact], own) for own in np.transpose(variance)])
            for variance in variances
        )
        return Occupancy(np.concatenate(paths), *spread)

    def followed(
        self, times: np.ndarray, exact: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """At each of the `exact` among increasing times: the estimates since the last one, and
        its Markov variance and each record's influence.
        """
        stays, size, now = self.stays, len(self.values), self.first
        width = size * (1 + self.is_area)  # the time in each state follows its occupancy
        influence, covariance = np.zeros((stays.record.max() + 1, width)), np.zeros((width, width))
        if self.record is not None:
            count, now = len(self.first), np.bincount(self.first, minlength=size) / len(self.first)
            np.add.at(influence[:, :size], self.record, (np.eye(size)[self.first] - now) / count)
            covariance[:size, :size] = (np.diag(now) - np.outer(now, now)) / count
        moves = stays.moves_after(self.since)
        enters, leaves = (
            np.searchsorted(moves, t, side="right") for t in (stays.start, stays.stop)
        )
        stays = stays._replace(start=enters, stop=leaves).take(leaves > enters)
        clock, goals = np.append(self.since, moves), np.searchsorted(moves, times, side="right")
        path, waits = np.zeros((len(clock), width)), np.diff(clock)
        path[0, :size], done, most = now, 0, max(_CELLS // width**2, 1)
        for last, k in zip([-1, *exact[:-1]], exact, strict=True):
            while done < goals[k]:
                end = min(goals[k], done + most)
                own = stays.take(np.flatnonzero((stays.start < end) & (stays.stop > done)))
                own = own._replace(start=own.start - done, stop=own.stop - done)
                run = path[done : end + 1], waits[done:end]
                influence, covariance = _advance(own, size, *run, influence, covariance)
                done = end
            asked = slice(last + 1, k + 1)
            values = np.broadcast_to(self.values, (k - last, *self.values.shape))
            if self.is_area:
                rest = (times[asked] - clock[goals[asked]])[:, None, None]
                values = np.concatenate([rest * values, values], axis=1)
            variance = (values[-1] * (covariance @ values[-1])).sum(axis=0)
            yield (path[goals[asked], None] @ values)[:, 0], variance, influence @ values[-1]


def _advance(
    stays: Stays,
    size: int,
    path: np.ndarray,
    waits: np.ndarray,
    influence: np.ndarray,
    covariance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the `path` over some move times, which `start` and `stop` now number."""
    count, width, state = len(waits), path.shape[1], stays.state
    enters, leaves = np.maximum(stays.start, 0), np.minimum(stays.stop, count)
    flow = np.zeros((count + 1, size))
    np.add.at(flow, (enters, state), 1.0)
    np.add.at(flow, (leaves, state), -1.0)
    each = 1 / np.maximum(np.cumsum(flow, axis=0)[:-1], 1.0)
    moved = stays.take((stays.destination >= 0) & (stays.stop <= count))
    cell = moved.stop - 1, moved.state
    change = np.zeros((count, size, size))
    np.add.at(change, (*cell, moved.destination), each[cell])
    np.add.at(change, (*cell, moved.state), -each[cell])
    steps = change + np.eye(size)

    whole = np.tile(np.eye(width), (count, 1, 1))
    whole[:, :size, :size] = steps
    if width > size:
        whole[:, range(size), range(size, width)] = waits[:, None]

    onward, carried = np.empty((count, size, width)), np.eye(width)
    for k in range(count):
        onward[-1 - k] = carried[:size]
        path[k + 1], carried = path[k] @ whole[k], whole[-1 - k] @ carried
    before = path[:-1, :size]

    # A row's influence is its own move less the move expected of it, carried to the end.
    pull = before * each
    expected = np.zeros((count + 1, size, width))
    np.cumsum(pull[..., None] * (change @ onward), axis=0, out=expected[1:])
    own = onward[cell[0], moved.destination] - onward[cell]
    influence = influence @ carried
    np.add.at(influence, stays.record, expected[enters, state] - expected[leaves, state])
    np.add.at(influence, moved.record, pull[cell][:, None] * own)

    weighted = (before * pull)[..., None] * steps
    noise = weighted.sum(axis=1)[..., None] * np.eye(size) - weighted.swapaxes(1, 2) @ steps
    covariance = carried.T @ covariance @ carried + (onward.swapaxes(1, 2) @ noise @ onward).sum(0)
    return influence, covariance
