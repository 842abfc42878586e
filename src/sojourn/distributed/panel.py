"""A panel too large for one machine's memory."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.distributed.preparing import prepare_partitioned
from sojourn.distributed.shards import Shards, require_dask, streaming_client
from sojourn.errors import DataError
from sojourn.results.source import Partitioned, Prepared, Result

ROWS_PER_PARTITION = 400_000
_SUBJECT = "sojourn subject"  # the column that rows are brought together by


if TYPE_CHECKING:
    from dask.dataframe import DataFrame
    from distributed import Client


class PartitionedPanel(Partitioned):
    """A Parquet data set or Dask frame that models are fitted to where it lies.

    Parameters
    ----------
    source
        Rows may be in any order and any partition. Each subject's are brought together.
    id, time, state, time_unit
        As for `Panel`.
    columns
        The covariates to read; by default, all.
    client
        A `dask.distributed.Client` or a scheduler's address. The rows stay on its workers. With
        none, they stream through this machine in bounded memory.
    partitions
        How many to make.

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
        time_unit: str | None = None,
        columns: Sequence[str] | None = None,
        client: "Client | str | None" = None,
        partitions: int | None = None,
    ) -> None:
        require_dask()
        import distributed

        client = connected(client) if client else streaming_client()
        frame = _as_dask_frame(source)
        header = Table(frame._meta)
        self.id, self.time, self.state = (header.resolve(name) for name in (id, time, state))
        if columns is not None:
            wanted = [self.id, self.time, self.state, *map(header.resolve, columns)]
            frame = frame[list(dict.fromkeys(wanted))]
        kind = frame[self.time].dtype.kind
        if kind not in "iufmM":
            raise DataError(f"In partitioned data, store {self.time!r} as numbers or timestamps.")
        n_rows, earliest = client.compute(
            [frame[self.time].size, frame[self.time].min()], sync=True
        )
        if not n_rows:
            raise DataError("The data have no rows.")
        self.n_rows, self.origin = int(n_rows), earliest if kind == "M" else None
        threads = sum(client.nthreads().values())
        partitions = partitions or max(
            -(-n_rows // ROWS_PER_PARTITION), min(threads, n_rows // 20_000), 1
        )
        ids = frame[self.id]
        if ids.dtype.kind not in "iuf":
            ids = ids.astype("string").str.strip()
        together = frame.assign(**{_SUBJECT: ids})
        together = together.shuffle(
            _SUBJECT, npartitions=int(partitions), shuffle_method="p2p", force=True
        )
        pieces = Shards(client, distributed.futures_of(client.persist(together)))
        filled = [f for f, size in zip(pieces.futures, pieces.gather(len), strict=True) if size]
        names = {"id": self.id, "time": self.time, "state": self.state, "time_unit": time_unit}
        self.shards = Shards(client, filled).map(partial(_panel, self.origin, names))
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


def _as_dask_frame(source: Any) -> Any:
    import dask.dataframe as dd

    if isinstance(source, dd.DataFrame):
        return source
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"Expected a Parquet path or a Dask frame, not {type(source).__name__}.")
    try:
        return dd.read_parquet(os.fspath(source), blocksize="32MiB", index=False)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {source} as Parquet: {error}") from None


def _panel(origin: pd.Timestamp | None, names: dict[str, Any], frame: pd.DataFrame) -> Panel:
    frame = frame.drop(columns=_SUBJECT)
    if origin is None:
        return Panel(frame, **names)
    # Every partition counts time from the earliest date in all of them.
    elapsed = frame.assign(**{names["time"]: frame[names["time"]] - origin})
    panel = Panel(elapsed, **names)
    panel.origin = origin
    return panel
