"""Sorting rows by subject and time, in time that grows as the rows do."""

import itertools

import numpy as np
import pandas as pd

from sojourn.data.blocks import by_blocks, following, gathered
from sojourn.data.labels import integers
from sojourn.threads import parallel_map

_ROUNDING = 4e-16  # of a time
_BLOCK = 1 << 15  # rows that are sorted together, within the cache


def visit_order(subject: np.ndarray, times: np.ndarray) -> np.ndarray | None:
    """The order by subject and time, or None if the rows already have it."""
    if _is_ordered(subject, times):
        return None
    order = _stable_order(subject)
    subject, times = gathered(subject, order), gathered(times, order)
    cuts = np.unique(np.searchsorted(subject, subject[::_BLOCK])).tolist()

    def sort(block: slice) -> None:
        if not _is_ordered(subject[block], times[block]):
            by_time = np.argsort(times[block])
            order[block] = order[block][by_time[_stable_order(subject[block][by_time])]]

    parallel_map(sort, list(itertools.starmap(slice, itertools.pairwise([*cuts, len(order)]))))
    return order


def continuing(subject: np.ndarray) -> np.ndarray:
    """Whether each row is followed by another of its subject."""
    continues = np.zeros(len(subject), dtype=bool)
    np.equal(subject[1:], subject[:-1], out=continues[:-1])
    return continues


def continuing_if_tidy(ids: pd.Series, times: np.ndarray) -> np.ndarray | None:
    """`continuing`, if the ids are numbers and no row needs to be moved or left out."""
    if (cells := integers(ids)) is None or np.isnan(times[-1]):
        return None
    continues = np.zeros(len(cells), dtype=bool)

    def is_tidy(rows: slice) -> bool:
        later, before = following(rows), times[rows]
        same = np.equal(cells[rows], cells[later], out=continues[rows])
        # As in `not_later`, but of the block's largest time, which is NaN if any is.
        rounding = _ROUNDING * np.maximum(-before.min(), before.max())
        stalls = same & (times[later] - before <= rounding)
        return not (np.isnan(rounding) or stalls.any() or (cells[later] < cells[rows]).any())

    return continues if all(by_blocks(is_tidy, len(cells) - 1)) else None


def not_later(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Up to rounding."""
    return np.asarray(after - before <= _ROUNDING * np.abs(after))


def _is_ordered(subject: np.ndarray, times: np.ndarray) -> bool:
    step = np.diff(subject)
    return bool((step >= 0).all() and ((step > 0) | (times[1:] >= times[:-1])).all())


def _stable_order(codes: np.ndarray) -> np.ndarray:
    # Sorting values is several times faster than `argsort`, so each carries its own position.
    bits = len(codes).bit_length()
    return np.sort((codes.astype(np.int64) << bits) | np.arange(len(codes))) & ((1 << bits) - 1)
