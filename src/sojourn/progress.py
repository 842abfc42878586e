"""A progress bar that appears only when work turns out to be long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_QUIET_SECONDS = 2.0


@contextmanager
def progress(label: str, unit: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step. Nothing is shown unless stderr is a terminal."""
    due = time.monotonic() + _QUIET_SECONDS
    done = 0
    bar: Any = None

    def advance() -> None:
        nonlocal done, bar
        done += 1
        if bar is not None:
            bar.update()
        elif time.monotonic() > due:
            from tqdm.auto import tqdm

            bar = tqdm(
                desc=label, unit=f" {unit}", total=total, initial=done, leave=False, disable=None
            )

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
