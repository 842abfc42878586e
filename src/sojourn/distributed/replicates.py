"""Replicates on a Dask cluster, for data that fit in each worker's memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from sojourn.distributed.panel import connected
from sojourn.distributed.shards import Shards
from sojourn.estimation.replicating import ELSEWHERE, run_batch

if TYPE_CHECKING:
    from distributed import Client

_BATCHES_PER_THREAD = 4


@contextmanager
def on_cluster(client: "Client | str | None") -> Iterator[None]:
    """Run bootstraps, cross-validation and simulation checks on a Dask cluster.

    Parameters
    ----------
    client
        A `dask.distributed.Client` or a scheduler's address; None changes nothing.

    Yields
    ------
    None
        Each replicate has its own seed, so the results are those of one machine.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> with sj.on_cluster("tcp://scheduler:8786"): drawn = fit.bootstrap()  # doctest: +SKIP
    """
    opened = connected(client)
    token = ELSEWHERE.set(partial(map_on_cluster, opened) if client else ELSEWHERE.get())
    try:
        yield
    finally:
        ELSEWHERE.reset(token)
        if client and isinstance(client, str):
            opened.close()


def map_on_cluster(
    client: Any, function: Callable[[Any], Any], items: Sequence[Any], advance: Callable[[], None]
) -> list[Any]:
    """`function` of each item, in order. The function, with the data it holds, is sent once."""
    import cloudpickle

    results = []
    # A cluster that is still starting its workers has no threads yet.
    threads = max(sum(client.nthreads().values()), 1)
    step = -(-len(items) // (_BATCHES_PER_THREAD * threads))
    batches = [items[begin : begin + step] for begin in range(0, len(items), step)]
    # A task, unlike scattered data, can be run again if its worker is lost.
    sent = client.submit(cloudpickle.loads, cloudpickle.dumps(function), pure=False)
    for future in Shards(client, [sent] * len(batches)).map(run_batch, batches).futures:
        for result in Shards(client, [future]).gather(list)[0]:
            results.append(result)
            advance()
    return results
