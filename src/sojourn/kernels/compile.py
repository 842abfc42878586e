"""The one way a kernel is compiled."""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])


class _SparingCache(FunctionCache):
    """A cache that only ever saves time: one that is damaged or full is done without."""

    def load_overload(self, signature: object, context: object) -> object:
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, compiled)


def _compiled(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no folder can be written to, so there is no cache
        dispatcher._cache = _SparingCache(function)
    return cast(Function, dispatcher)


def is_cached(dispatcher: Any) -> bool:
    """Whether a kernel has been compiled, in this process or an earlier one."""
    with suppress(Exception):  # there may be no cache, or a damaged one
        return bool(dispatcher.signatures or dispatcher._cache._cache_file._load_index())
    return False


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and cache on disk."""
    return _compiled(function, fastmath={"contract"})


def summing_kernel(function: Function) -> Function:
    """A `kernel` whose sums may be reordered, which lets them use vector instructions."""
    return _compiled(function, fastmath={"contract", "reassoc"})


def _internal(function: Function, **options: Any) -> Function:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "fastmath": {"contract"}}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def allocating_subroutine(function: Function) -> Function:
    """A part of a kernel that Python never calls, and so needs no wrapper."""
    return _internal(function)


def subroutine(function: Function) -> Function:
    """The same for a part that allocates no array, which spares it all reference counting."""
    return _internal(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A `subroutine` in a hot loop, where the cost of a call would show."""
    return _internal(function, _nrt=False, forceinline=True)


class _FirstCompilation(event.Listener):
    """Explains the pause, once, when a kernel is not in the cache."""

    announced = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if not self.announced and module.startswith("sojourn."):
            self.announced = True
            print("sojourn: compiling kernels for first use; later runs skip this", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())
