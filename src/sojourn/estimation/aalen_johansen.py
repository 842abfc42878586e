"""The Aalen-Johansen estimate of state occupancy, on plain arrays."""

from typing import Any, NamedTuple

import numpy as np

_CELLS = 1 << 20  # numbers in the transition matrices held at once


class Stays(NamedTuple):
    """Rows at risk in `state` on (start, stop], which end by a move to `destination`, or -1."""

    record: np.ndarray
    state: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    destination: np.ndarray

    def take(self, rows: np.ndarray) -> "Stays":
        return Stays(*(array[rows] for array in self))


class Occupancy(NamedTuple):
    """Arrays of (times, states)."""

    estimate: np.ndarray
    greenwood: np.ndarray  # variance, if the rows are independent and Markov
    jackknife: np.ndarray  # variance, if only the records are independent


def aalen_johansen(
    stays: Stays, size: int, since: float, first: np.ndarray, record: Any, times: np.ndarray
) -> Occupancy:
    """Occupancy at increasing `times`, from the moves after `since`.

    The starting distribution is that of the states `first`, seen in the records `record`; or if
    that is None, `first` is the distribution itself.
    """
    influence, covariance = np.zeros((stays.record.max() + 1, size)), np.zeros((size, size))
    now = first
    if record is not None:
        now = np.bincount(first, minlength=size) / len(first)
        np.add.at(influence, record, (np.eye(size)[first] - now) / len(first))
        covariance = (np.diag(now) - np.outer(now, now)) / len(first)
    moves = np.unique(stays.stop[(stays.destination >= 0) & (stays.stop > since)])
    enters, leaves = (np.searchsorted(moves, t, side="right") for t in (stays.start, stays.stop))
    stays = stays._replace(start=enters, stop=leaves).take(leaves > enters)
    done, most, results = 0, max(_CELLS // size**2, 1), []
    for goal in np.searchsorted(moves, times, side="right").tolist():
        while done < goal:
            count = min(goal - done, most)
            own = stays.take(np.flatnonzero((stays.start < done + count) & (stays.stop > done)))
            own = own._replace(start=own.start - done, stop=own.stop - done)
            now, influence, covariance = _advance(own, count, now, influence, covariance)
            done += count
        results.append((now, np.diag(covariance), (influence**2).sum(axis=0)))
    return Occupancy(*map(np.array, zip(*results, strict=True)))


def _advance(
    stays: Stays, count: int, now: np.ndarray, influence: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Carry the estimate through `count` move times, which `start` and `stop` now number."""
    size, state = len(now), stays.state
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

    before, onward = np.empty((count, size)), np.empty((count, size, size))
    carried = np.eye(size)
    for k in range(count):
        before[k], onward[-1 - k] = now, carried
        now, carried = now @ steps[k], steps[-1 - k] @ carried

    # A row's influence is its own move less the move expected of it, carried to the end.
    pull = before * each
    expected = np.zeros((count + 1, size, size))
    np.cumsum(pull[..., None] * (change @ onward), axis=0, out=expected[1:])
    own = onward[cell[0], moved.destination] - onward[cell]
    influence = influence @ carried
    np.add.at(influence, stays.record, expected[enters, state] - expected[leaves, state])
    np.add.at(influence, moved.record, pull[cell][:, None] * own)

    weighted = (before * pull)[..., None] * steps
    noise = weighted.sum(axis=1)[..., None] * np.eye(size) - weighted.swapaxes(1, 2) @ steps
    covariance = carried.T @ covariance @ carried + (onward.swapaxes(1, 2) @ noise @ onward).sum(0)
    return now, influence, covariance
