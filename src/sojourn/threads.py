"""One shared thread pool. Work is split the same way for any number of threads."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from sojourn.errors import ModelError

Item = TypeVar("Item")
Result = TypeVar("Result")


# Set in a worker that has one processor's share of some replicates.
ALONE: ContextVar[bool] = ContextVar("alone", default=False)


def thread_count() -> int:
    """`SOJOURN_THREADS`, or else the processors that this process may use."""
    setting = "1" if ALONE.get() else os.environ.get("SOJOURN_THREADS")
    if not setting:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not setting.isdecimal() or int(setting) < 1:
        raise ModelError(f"SOJOURN_THREADS should be a positive whole number, not {setting!r}.")
    return int(setting)


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="sojourn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


class _SingleThreadedBlas:
    """Keeps BLAS to one thread while any fit runs.

    Its idle threads spin on the cores that ours need, and its sums vary with their number.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._controller: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._controller = self._controller or ThreadpoolController()
            if not self._users:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


single_threaded_blas = _SingleThreadedBlas()


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`function` of each item, in order."""
    results: list[Result] = []
    parallel_feed(function, items, results.append)
    return results


def parallel_feed(
    function: Callable[[Item], Result], items: Sequence[Item], take: Callable[[Result], object]
) -> None:
    """Hand `function` of each item to `take`, in order, so that few results are held at once.

    The caller works too, so calls can nest.
    """
    spare = thread_count() - 1 if len(items) > 1 else 0
    if not spare:
        for item in items:
            take(function(item))
        return
    waiting: dict[int, Result] = {}
    tickets, lock = itertools.count(), threading.Lock()
    failed, due = False, 0

    def work() -> None:
        nonlocal failed, due
        try:
            while not failed and (index := next(tickets)) < len(items):
                waiting[index] = function(items[index])
                with lock:
                    while due in waiting:
                        take(waiting.pop(due))
                        due += 1
        except BaseException:
            failed = True
            raise

    futures = [
        _pool(spare).submit(copy_context().run, work) for _ in range(min(spare, len(items) - 1))
    ]
    try:
        work()
    finally:
        started = [future for future in futures if not future.cancel()]
    for future in started:
        future.result()
