"""Sorting rows by subject and time, in time that grows as the rows do."""

import itertools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sojourn.threads import parallel_map

Result = TypeVar("Result")

ROUNDING = 4e-16  # of a time
_SCAN = 1 << 16  # rows that are checked together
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


def by_blocks(function: Callable[[slice], Result], n_rows: int) -> list[Result]:
    """`function` of each run of rows, which stays in the cache through several passes."""
    blocks = [slice(start, min(start + _SCAN, n_rows)) for start in range(0, n_rows, _SCAN)]
    return parallel_map(function, blocks, brief=len(blocks) < 16)


def gathered(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`values[order]`, which for a shuffled table waits mostly on memory."""
    result = np.empty(len(order), values.dtype)
    by_blocks(lambda rows: values.take(order[rows], out=result[rows], mode="clip"), len(order))
    return result


def following(rows: slice) -> slice:
    return slice(rows.start + 1, rows.stop + 1)


def not_later(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Up to rounding."""
    return np.asarray(after - before <= ROUNDING * np.abs(after))


def _is_ordered(subject: np.ndarray, times: np.ndarray) -> bool:
    step = np.diff(subject)
    return bool((step >= 0).all() and ((step > 0) | (times[1:] >= times[:-1])).all())


def _stable_order(codes: np.ndarray) -> np.ndarray:
    # Sorting values is several times faster than `argsort`, so each carries its own position.
    bits = len(codes).bit_length()
    return np.sort((codes.astype(np.int64) << bits) | np.arange(len(codes))) & ((1 << bits) - 1)
