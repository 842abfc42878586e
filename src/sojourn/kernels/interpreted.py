"""Kernels that NumPy runs until compiling them is worth the wait.

Compiling takes seconds, and a small fit milliseconds. So a kernel that is not in the cache starts
as NumPy, and is compiled once that has used a second. Code over `Lanes` needs no second version:
its own source runs, with all the rows as one block.
"""

import os
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from sojourn.kernels.compile import is_cached

_PATIENCE = 1.0  # seconds


class WhenWorthwhile:
    """Calls `compiled` if that is ready or has become worth compiling, and until then `plain`."""

    def __init__(self, compiled: Any, plain: Callable[..., Any]) -> None:
        self.compiled, self.plain = compiled, plain
        self._spare: float | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self._spare is None:
            at_once = os.environ.get("SOJOURN_COMPILE") or is_cached(self.compiled)
            self._spare = 0.0 if at_once else _PATIENCE
        if self._spare <= 0:
            return self.compiled(*arguments)
        began = time.thread_time()
        with np.errstate(all="ignore"):
            result = self.plain(*arguments)
        self._spare -= time.thread_time() - began
        return result


def until_compiled(plain: Callable[..., Any]) -> Callable[[Any], WhenWorthwhile]:
    """For a kernel that NumPy can say in a line."""
    return lambda compiled: WhenWorthwhile(compiled, plain)


def interpretable(compiled: Any) -> WhenWorthwhile:
    """For a kernel over `Lanes` whose second argument has the rows on its last axis."""

    def plain(*arguments: Any) -> Any:
        source = compiled.py_func
        names = {**source.__globals__, **_lanes(arguments[1].shape[-1])}
        for name, value in names.items():
            if isinstance(value, Dispatcher):
                names[name] = FunctionType(value.py_func.__code__, names)
        return FunctionType(source.__code__, names)(*arguments)

    return WhenWorthwhile(compiled, plain)


class _Values(np.ndarray):
    """Like a number, it is never changed in place: another name may hold it too."""

    __iadd__, __isub__ = np.ndarray.__add__, np.ndarray.__sub__  # type: ignore[assignment]
    __imul__ = np.ndarray.__mul__  # type: ignore[assignment]


def _lanes(width: int) -> dict[str, Any]:
    """What `lanes.py` provides, for one block of `width` rows."""
    return {
        "full": lambda x: np.full(width, x).view(_Values),
        "zeros": lambda shape: np.zeros((*shape, width)).view(_Values),
        "blocks": lambda array: array[..., None, :].view(_Values),
        "clear": lambda array: array.fill(0.0),
        "maximum": np.fmax,
        "any_above": lambda u, v: (u > v).any(),
        "log": np.log,
        "exp": np.exp,
        "unless_above": lambda u, limit: np.where(u <= limit, u, 0.0).view(_Values),
        "gathered": lambda table, rows, block, column: table[rows, column],
    }
