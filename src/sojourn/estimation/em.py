"""Many cheap runs of EM, and shakes of the best, which give Newton its starts.

Runs are the columns of one array and go forward together, so that each pass over the data
serves them all.
"""

from typing import NamedTuple, Protocol

import numpy as np

PSEUDO = 1e-8  # added to every expected count, so that a cell at 0 can open again
_STARTS, _SHORT, _LONG = 40, 30, 500
_GAIN = 1e-4  # in one iteration, below which a run has arrived
_SAME = 0.05  # in log-likelihood
_NEAR = 2.0  # how far behind a shaken run may be, and still go on


class Landscape(Protocol):
    """A model whose E and M steps are cheap. Points are (parameters, runs)."""

    @property
    def batch(self) -> int:
        """The runs that it takes at once."""

    @property
    def shaking(self) -> tuple[int, int]:
        """The rounds of shakes, a batch in each, and the iterations that a shake gets."""

    def drawn(self, numbers: range, rng: np.random.Generator) -> np.ndarray: ...

    def shaken(self, point: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
        """One point, with two labels merged and one split, or the like."""

    def improved(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One iteration, and the log-likelihoods before it."""


class Summits(NamedTuple):
    """Distinct optima, the best first."""

    points: list[np.ndarray]
    logliks: np.ndarray
    runs: int
    agreeing: int  # the runs that reached the best


def summits(landscape: Landscape, restarts: int | None, rng: np.random.Generator) -> Summits:
    """With `restarts` of 0 there is one run, from the first start."""
    wanted, size, batches = _STARTS if restarts is None else max(restarts, 1), landscape.batch, []
    for begin in range(0, wanted, size):
        drawn = landscape.drawn(range(begin, min(begin + size, wanted)), rng)
        batches.append(_climbed(landscape, drawn, _SHORT))
        short = np.concatenate([logliks for _, logliks in batches])
        if restarts is None and np.mean(short > short.max() - 1) >= 0.75:
            break
    leading = np.argsort(-short)[: max(size, wanted // 10)]
    points, logliks = _climbed(landscape, np.hstack([p for p, _ in batches])[:, leading], _LONG)
    runs, every = len(short), np.append(logliks, np.delete(short, leading))
    is_easy = np.ptp(np.sort(logliks)[-4:]) < _SAME and np.mean(short > logliks.max() - 1) >= 0.25
    rounds, iterations = landscape.shaking
    left = 0 if is_easy or restarts == 0 else rounds
    while left and runs < len(short) + 3 * rounds * size:
        top, best = logliks.max(), points[:, logliks.argmax()]
        shaken = np.column_stack([landscape.shaken(best, runs + k, rng) for k in range(size)])
        shaken, values = _climbed(landscape, shaken, iterations)
        if (hopeful := (values > top - _NEAR) & (np.abs(values - top) > 0.01)).any():
            further, values[hopeful] = _climbed(landscape, shaken[:, hopeful], _LONG)
            points, logliks = np.hstack([points, further]), np.append(logliks, values[hopeful])
        runs, every = runs + size, np.append(every, values)
        # A new best deserves its own shakes.
        left = max(left - 1, rounds // 2) if values.max() > top + _SAME else left - 1
    order = np.argsort(-logliks)
    order = order[np.diff(logliks[order], prepend=np.inf) < -_SAME]
    agreeing = int((every > logliks.max() - _SAME).sum())
    return Summits([*points.T[order]], logliks[order], runs, agreeing)


def _climbed(
    landscape: Landscape, points: np.ndarray, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    """A run stops when it has arrived, or when at its pace it could not catch the best."""
    points, logliks = points.copy(), np.full(points.shape[1], -np.inf)
    going = np.arange(len(logliks))
    for done in range(iterations):
        points[:, going], values = landscape.improved(points[:, going])
        gains, logliks[going] = values - logliks[going], values
        behind = logliks.max() - values > 3 * gains * (iterations - done) + _NEAR
        if not len(going := going[(gains > _GAIN) & ~(behind & (done >= _SHORT))]):
            break
    return points, logliks
