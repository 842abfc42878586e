"""What each visit says about the true state, in the one form that the recursion takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.data.intervals import Intervals
from sojourn.kernels.logit import LogitRows
from sojourn.likelihoods.rows import RowKernel
from sojourn.results.sample import checksum, responses


class Parameter(NamedTuple):
    """A linear predictor. One with no formula is a positive number, keyed by its name."""

    name: str
    formula: str | None
    quantity: str
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Emission:
    """The density of what was recorded at some visits, if the true state there is `state`.

    `kernel` and `start` take positions in the panel. `start` gives a level for each parameter,
    from visits that are guessed to be in the state.
    """

    state: int
    parameters: tuple[Parameter, ...]
    visits: np.ndarray  # a mask over the panel
    kernel: Callable[[np.ndarray], RowKernel]
    start: Callable[[np.ndarray], Sequence[float]]
    column: str = ""  # of `Evidence.measurements`
    categories: np.ndarray | None = None  # for a categorical outcome, the one that each visit shows

    def started(self, guess: np.ndarray, is_banded: bool) -> np.ndarray:
        """The levels of the parameters, from a `guess` at each visit's state."""
        own = np.flatnonzero(self.visits)
        likely = own[guess[own] == self.state]
        levels = np.array(self.start(likely if len(likely) > 2 else own))
        if is_banded and len(likely) > 2:
            # A band is narrower than its state, so spreads start nearer to the whole column's.
            shapes = np.array([p.formula is None for p in self.parameters])
            levels += 0.5 * shapes * (np.array(self.start(own)) - levels)
        return levels


@dataclass(frozen=True, eq=False)
class Evidence:
    """Arrays run over the usable visits."""

    possible: np.ndarray  # (visits, states): not ruled out by the visit alone
    known: np.ndarray  # stated without error: a single state, or a set
    shown: np.ndarray  # the position in `Scheme.labels` of a recorded label; else below 0

    emissions: Sequence[Emission] = ()
    measurements: Mapping[str, np.ndarray] = field(default_factory=dict)  # NaN if there is none

    @property
    def certain(self) -> np.ndarray:
        """The visits that state one true state, without error."""
        return np.asarray(self.known & (self.possible.sum(axis=1) == 1))

    def checksum(self, kept: Intervals, types: np.ndarray | None = None) -> int:
        """Of the intervals, and of all that was measured."""
        total = responses(kept, types, self.shown)
        for _, values in sorted(self.measurements.items()):
            total = checksum(values, previous=total)
        return total


def at_their_word(kept: Intervals) -> Evidence:
    return Evidence(kept.scheme.sets[kept.shown], np.ones(len(kept.shown), dtype=bool), kept.shown)


def category_rows(allowed: np.ndarray) -> RowKernel:
    """The log probability of any `allowed` category (categories, n). The base is first."""
    if (allowed.sum(axis=0) == 1).all():
        return LogitRows(np.ascontiguousarray(allowed[1:], dtype=float))
    return partial(_any_category, allowed)


def _any_category(
    allowed: np.ndarray, logits: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    every = np.concatenate([np.zeros((1, logits.shape[1])), logits])
    rows, columns = np.tril_indices(len(logits))

    def log_total(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        total = np.logaddexp.reduce(values, axis=0)
        shares = np.exp(values[1:] - total)
        return total, shares, shares[rows] * ((rows == columns)[:, None] - shares[columns])

    some, whole = log_total(np.where(allowed, every, -np.inf)), log_total(every)
    return some[0] - whole[0], some[1] - whole[1], some[2] - whole[2]
