"""A panel too large for one machine's memory."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from sojourn.data.clock import Clock
from sojourn.data.panel import Panel, PanelOptions
from sojourn.data.table import Table
from sojourn.distributed.preparing import prepare_partitioned
from sojourn.distributed.shards import require_dask, streaming_client
from sojourn.distributed.shuffling import by_subject, pieces_of
from sojourn.errors import DataError
from sojourn.results.source import Partitioned, Prepared, Result

ROWS_PER_PARTITION = 400_000

if TYPE_CHECKING:
    from dask.dataframe import DataFrame
    from distributed import Client


class PartitionedPanel(Partitioned):
    """A Parquet data set or Dask frame that models are fitted to where it lies.

    Parameters
    ----------
    source
        Rows may be in any order and any partition. Each subject's are brought together.
    id, time, state
        As for `Panel`.
    columns
        The covariates to read; by default, all.
    client
        A `dask.distributed.Client` or a scheduler's address. The rows stay on its workers. With
        none, they stream through this machine in bounded memory.
    partitions
        How many to make.
    **options
        Those of `Panel`, such as `time_unit`, `missing` and `ties`.

    Examples
    --------
    >>> import sojourn as sj
    >>> panel = sj.PartitionedPanel("visits/", client="tcp://scheduler:8786")  # doctest: +SKIP
    """

    def __init__(
        self,
        source: "str | os.PathLike[str] | DataFrame",
        *,
        id: str = "id",
        time: str = "time",
        state: str = "state",
        columns: Sequence[str] | None = None,
        client: "Client | str | None" = None,
        partitions: int | None = None,
        **options: Unpack[PanelOptions],
    ) -> None:
        require_dask()
        client = connected(client) if client else streaming_client()
        wanted = None if columns is None else [id, time, state, *columns]
        header, pieces, sizes = pieces_of(source, wanted, client)
        self.id, self.time, self.state = map(Table(header).resolve, (id, time, state))
        self.n_rows = sum(sizes)
        if not self.n_rows:
            raise DataError("The data have no rows.")
        threads = sum(client.nthreads().values())
        partitions = partitions or max(
            -(-self.n_rows // ROWS_PER_PARTITION), min(threads, self.n_rows // 20_000), 1
        )
        frames = by_subject(client, pieces, sizes, self.id, int(partitions))
        self.shards = frames.map(
            partial(Panel, id=self.id, time=self.time, state=self.state, **options)
        )
        origins, units = zip(
            *self.shards.gather(lambda own: (own.origin, own.time_unit)), strict=True
        )
        if len(set(units)) > 1 or len({origin is None for origin in origins}) > 1:
            raise DataError(
                f"Some of {self.time!r} reads as dates, and some does not. Store it one way."
            )
        self.origin = None if origins[0] is None else min(origins)
        if self.origin is not None:  # every partition counts from the earliest date in all of them
            self.shards = self.shards.map(
                Clock(self.time, units[0], self.origin.isoformat()).aligned
            )
        self.n_subjects = sum(self.shards.gather(lambda panel: panel.n_subjects))

    def prepared(self, prepare: Callable[[Panel], Prepared[Result]]) -> Prepared[Result]:
        return prepare_partitioned(prepare, self)

    def __repr__(self) -> str:
        return f"<PartitionedPanel: {self.n_rows:,} rows in {len(self.shards):,} partitions>"


def connected(client: Any) -> Any:
    """A Dask client, from one or from a scheduler's address."""
    if not isinstance(client, str):
        return client
    require_dask()
    from distributed import Client

    try:
        return Client(client, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot reach a Dask scheduler at {client}: {error}") from None
