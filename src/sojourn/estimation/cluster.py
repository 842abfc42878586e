"""Replicates on a Dask cluster, for data that fit in each worker's memory."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from sojourn.data.partitioned import connected
from sojourn.data.shards import Shards
from sojourn.errors import SojournWarning

_BATCHES_PER_THREAD = 4

active_client: ContextVar[Any] = ContextVar("active_client", default=None)


@contextmanager
def on_cluster(client: Any) -> Iterator[None]:
    """Run bootstraps, cross-validation and simulation checks on a Dask cluster.

    `client` is a `dask.distributed.Client` or a scheduler's address; None changes nothing. Each
    replicate has its own seed, so the results are those of one machine.
    """
    token = active_client.set(client and connected(client))
    try:
        yield
    finally:
        active_client.reset(token)


def map_on_cluster(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function` of each item, in order. The function, with the data it holds, is sent once."""
    import cloudpickle

    client = active_client.get()
    step = -(-len(items) // (_BATCHES_PER_THREAD * max(sum(client.nthreads().values()), 1)))
    batches = [items[begin : begin + step] for begin in range(0, len(items), step)]
    # A task, unlike scattered data, can be run again if its worker is lost.
    sent = client.submit(partial(cloudpickle.loads, cloudpickle.dumps(function)), pure=False)
    results = Shards(client, [sent] * len(batches)).gather(_batch, batches)
    return [result for batch in results for result in batch]


def _batch(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    with warnings.catch_warnings(action="ignore", category=SojournWarning):
        return [function(item) for item in items]
