"""Objects that stay on the workers of a Dask cluster, and functions sent to them."""

import logging
import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from sojourn.errors import SojournError

STREAMING_MEMORY = "1GB"  # with no cluster, partitions past 60% of this wait on disk


def require_dask() -> None:
    try:
        import dask.dataframe  # noqa: F401
        import distributed  # noqa: F401
    except ImportError:
        raise SojournError("This needs Dask. Install sojourn with its `dask` extra.") from None


@cache
def streaming_client() -> Any:
    """One worker inside this process, which spills to disk whatever does not fit its allowance."""
    import dask
    from distributed import Client

    # These three watch the whole process, whose other memory is the user's own affair.
    watchers = {
        f"distributed.worker.memory.{rule}": False for rule in ("spill", "pause", "terminate")
    }
    with dask.config.set(watchers):
        return Client(
            processes=False,
            n_workers=1,
            memory_limit=STREAMING_MEMORY,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            set_as_default=False,
            silence_logs=logging.ERROR,
        )


class _Held:
    """A value with its size, so that a worker knows when to spill it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @cached_property
    def _size(self) -> int:
        buffers: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(self.value, protocol=5, buffer_callback=buffers.append)
        return len(rest) + sum(buffer.raw().nbytes for buffer in buffers)

    def __sizeof__(self) -> int:
        return self._size


def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    values = [a.value if isinstance(a, _Held) else a for a in arguments]
    try:
        return values[0] if isinstance(values[0], SojournError) else function(*values)
    except SojournError as error:
        return error  # raised by the client alone, which spares the user a worker's traceback


def _hold(function: Callable[..., Any], *arguments: Any) -> _Held:
    return _Held(_apply(function, *arguments))


@dataclass(frozen=True, eq=False)
class Shards:
    """A future for each partition. Dask recomputes any that a lost worker took with it.

    Functions get one partition's value, then that partition's item from each of `others`.
    """

    client: Any
    futures: Sequence[Any]

    def __len__(self) -> int:
        return len(self.futures)

    def map(self, function: Callable[..., Any], *others: Iterable[Any]) -> "Shards":
        """Results that stay on the workers."""
        return Shards(self.client, self._submit(_hold, function, others))

    def gather(self, function: Callable[..., Any], *others: Iterable[Any]) -> list[Any]:
        """Results that travel to the client, in order."""
        results = list(self.client.gather(self._submit(_apply, function, others)))
        if error := next((r for r in results if isinstance(r, SojournError)), None):
            raise error
        return results

    def _submit(self, how: Any, function: Any, others: Sequence[Iterable[Any]]) -> list[Any]:
        if self.client.status in ("closing", "closed"):
            raise SojournError(
                "This needs the rows, which were on workers that have been shut down. Ask for it "
                "while the Dask client is open."
            )
        task = partial(how, function)
        return list(self.client.map(task, self.futures, *map(list, others), pure=False))
