"""The bouts of one state in order, each with what is known of its neighbours."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.graph import state_index
from sojourn.data.labels import label
from sojourn.errors import ModelError
from sojourn.wording import choices

_SHARED = ("state", "states", "ids", "resolution")


@dataclass(frozen=True, eq=False)
class Series:
    """A stretch is a part of one individual's record with no gap. An unseen state has code -1."""

    state: str
    states: tuple[str, ...]
    ids: np.ndarray
    resolution: float
    row: np.ndarray  # the position in the Bouts
    subject: np.ndarray
    stretch: np.ndarray
    start: np.ndarray
    length: np.ndarray
    age: np.ndarray
    preceding: np.ndarray
    destination: np.ndarray
    next_length: np.ndarray  # NaN unless the next bout is complete
    returns: np.ndarray  # whether the state has a later bout in this stretch

    @classmethod
    def of(cls, bouts: Bouts, state: Any, id: Any = None) -> "Series":
        code = state_index(state, as_bouts(bouts).states)
        return cls._of_states(select(bouts, id), [code])[0]

    @classmethod
    def each(cls, bouts: Bouts, id: Any = None, breaks: Any = ()) -> list["Series"]:
        """One for every state. A new stretch also begins at each position in `breaks`."""
        return cls._of_states(select(bouts, id), range(len(bouts.states)), breaks)

    @classmethod
    def _of_states(cls, bouts: Bouts, codes: Any, breaks: Any = ()) -> list["Series"]:
        opens = ~bouts.follows
        opens[np.asarray(breaks, dtype=np.int64)] = True
        stretch = np.cumsum(opens)
        preceding = np.where(bouts.follows, np.roll(bouts.codes, 1), -1)
        next_length = np.roll(np.where(bouts.follows & bouts.complete, bouts.length, np.nan), -1)
        columns = (bouts.record, stretch, bouts.start, bouts.length, bouts.age, preceding)
        columns += (bouts.destination, next_length)  # type: ignore[assignment]
        shared = (bouts.states, np.asarray(bouts.records), bouts.resolution)

        def one(code: int) -> "Series":
            rows = np.flatnonzero(bouts.codes == code)
            returns = np.diff(stretch[rows], append=-1) == 0
            return cls(bouts.states[code], *shared, rows, *(c[rows] for c in columns), returns)  # type: ignore[call-arg]

        return [one(code) for code in codes]

    def __len__(self) -> int:
        return len(self.row)

    def take(self, which: np.ndarray) -> "Series":
        names = [field.name for field in fields(self) if field.name not in _SHARED]
        return replace(self, **{name: getattr(self, name)[which] for name in names})

    @cached_property
    def completed(self) -> "Series":
        """The bouts whose end was seen."""
        return self.take(self.destination >= 0)

    @cached_property
    def whole(self) -> "Series":
        """The bouts whose beginning and end were both seen."""
        return self.take((self.destination >= 0) & (self.preceding >= 0))


def select(bouts: Bouts, id: Any) -> Bouts:
    """The bouts of one individual, or all if `id` is None."""
    bouts = as_bouts(bouts)
    if id is None:
        return bouts
    names = [label(name) for name in bouts.records]
    if label(id) not in names:
        raise ModelError(f"There is no individual {label(id)!r}. {choices(label(id), names)}")
    return bouts.take(bouts.record == names.index(label(id)))
