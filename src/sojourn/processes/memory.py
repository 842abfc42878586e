"""The histories that a chain of higher order tells apart, and how one leads to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.errors import ModelError

_MOST_HISTORIES = 250_000


@dataclass(frozen=True, eq=False)
class Memory:
    """`histories` (H, order) are the last states, oldest first, and `counts` how often seen.

    A history that is not listed behaves as the commonest one that shares its longest ending.
    """

    histories: np.ndarray
    counts: np.ndarray
    n_states: int

    @classmethod
    def of(cls, histories: np.ndarray, counts: np.ndarray, n_states: int) -> "Memory":
        """These histories, then one of count 0 for each state that ends none of them."""
        lacking = np.setdiff1d(np.arange(n_states), histories[:, -1])
        added = np.repeat(lacking[:, None], histories.shape[1], axis=1)
        return cls(
            np.concatenate([histories, added]), np.append(counts, np.zeros(len(added))), n_states
        )

    @property
    def order(self) -> int:
        return int(self.histories.shape[1])

    @property
    def last(self) -> np.ndarray:
        return self.histories[:, -1]

    @cached_property
    def shares(self) -> np.ndarray:
        """The probability of each history given only its last state, as in the data."""
        weights = self.counts + (np.bincount(self.last, self.counts) == 0)[self.last]
        return np.asarray(weights / np.bincount(self.last, weights)[self.last])

    @cached_property
    def after(self) -> np.ndarray:
        """The history (H, K) that follows each on a transition to each state."""
        return self.ending_in_each_state(self.histories[:, 1:])

    @cached_property
    def complete(self) -> "Memory":
        """The same with every possible history listed."""
        shape = (self.n_states,) * self.order
        if self.n_states**self.order > _MOST_HISTORIES:
            raise ModelError(
                f"Predictions must follow all {self.n_states**self.order:,} histories; the limit "
                f"is {_MOST_HISTORIES:,}. Lower the order."
            )
        counts = np.zeros(shape)
        counts[tuple(self.histories.T)] = self.counts
        return Memory(np.indices(shape).reshape(self.order, -1).T, counts.ravel(), self.n_states)

    def ending_in_each_state(self, earlier: np.ndarray) -> np.ndarray:
        """The histories (n, K) made of `earlier` states (n, order - 1) and then each state.

        An earlier state of -1 is unknown, and matches none.
        """
        size = self.n_states
        commonest = np.argsort(-self.counts, kind="stable")
        known, asked = self.last[commonest], np.tile(np.arange(size), (len(earlier), 1))
        found = commonest[np.unique(known, return_index=True)[1]][asked]
        for back in range(1, self.order):
            # Endings one state longer, numbered afresh so that the codes stay small.
            longer = known * size + self.histories[commonest, -1 - back]
            endings, first, known = np.unique(longer, return_index=True, return_inverse=True)
            state = earlier[:, -back, None]
            wanted = asked * size + state
            at = np.searchsorted(endings[:-1], wanted)
            asked = np.where((endings[at] == wanted) & (asked >= 0) & (state >= 0), at, -1)
            found = np.where(asked >= 0, commonest[first][at], found)
        return np.asarray(found)

    def names(self, states: Sequence[str]) -> list[str]:
        return [",".join(states[i] for i in history) for history in self.histories.tolist()]
