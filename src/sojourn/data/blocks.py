"""Passes over a long column, in runs of rows that threads share."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sojourn.threads import parallel_map

Result = TypeVar("Result")

_SCAN = 1 << 16  # rows that are checked together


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
