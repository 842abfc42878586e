"""How the end of each interval was observed: at a visit, on entry, or in a continuous record."""

import numpy as np

from sojourn.data.graph import reachable
from sojourn.data.intervals import Intervals
from sojourn.data.labels import coded
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.likelihoods.markov import ENTRY, SNAPSHOT, TRANSITION

_TYPES = {"1": SNAPSHOT, "2": TRANSITION, "3": ENTRY}
_TYPES |= {"snapshot": SNAPSHOT, "transition": TRANSITION, "entry": ENTRY}


def observation_types(
    kept: Intervals, exact_times: bool, column: str | None, changed: np.ndarray, exact: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Each interval's type, and notes on any that is read otherwise than given.

    `changed` marks a state that is certainly new, and `exact` one in `exact_entry`.
    """
    end, notes = kept.begin + 1, []
    types = np.full(len(end), TRANSITION if exact_times else SNAPSHOT, dtype=np.int8)
    if column is not None:
        real = ~kept.added[end]
        types[real] = _types_in(kept.panel.table.take(end[real]), column)
    if (
        types.any()
        and (joined := (types == TRANSITION) & (np.diff(kept.rows)[kept.begin] > 1)).any()
    ):
        types[joined] = np.where(changed[joined], ENTRY, SNAPSHOT)
        notes.append("Where a row was left out, the path between its neighbours is unknown.")
    if (exact & ~changed & (types == SNAPSHOT)).any():
        notes.append("A row that repeats an exact_entry state is read as a visit, not a new entry.")
    types[exact & changed & (types == SNAPSHOT)] = ENTRY
    return types, notes


def _types_in(table: Table, column: str) -> np.ndarray:
    codes, labels = coded(table.column(column))
    types = np.array([*(_TYPES.get(name.casefold(), -1) for name in labels), -1])[codes]
    if (types < 0).any():
        raise DataError(
            f"The observation type {column!r} should be 1 or 'snapshot', 2 or 'transition', or 3 "
            f"or 'entry'. Correct {table.where(types < 0)}."
        )
    return types


def refuse_inexact(kept: Intervals, allowed: np.ndarray, types: np.ndarray) -> None:
    """An exact transition needs a direct transition, and an exact entry a path that ends on one."""
    timed = np.flatnonzero((types != SNAPSHOT) & ~kept.added[kept.begin + 1])
    begin, states = kept.begin[timed], kept.scheme.states
    first, last = kept.codes[begin], kept.codes[begin + 1]
    direct, entered = allowed | np.eye(len(states), dtype=bool), reachable(allowed) @ allowed
    possible = np.where(types[timed] == ENTRY, entered[first, last], direct[first, last])
    if not possible.all():
        bad = int(possible.argmin())
        raise DataError(
            f"An exactly timed move from {states[first[bad]]!r} to {states[last[bad]]!r} at "
            f"{kept.panel.table.where(begin[bad] + np.arange(2))}, which the model does not "
            "allow. Add the transition, or mark the row as a snapshot."
        )
