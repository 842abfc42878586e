"""Bringing each subject's rows together, with their types, order and row numbers as they were."""

import os
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.cells import stacked
from sojourn.data.labels import label
from sojourn.data.table import ROW, Table, in_pandas
from sojourn.distributed.shards import Shards
from sojourn.errors import DataError
from sojourn.io.stored import parquet_data_set

_ROWS_PER_PIECE = 500_000


def pieces_of(
    source: Any, wanted: Sequence[str] | None, client: Any
) -> tuple[pd.DataFrame, list[Any], list[int]]:
    """A frame of no rows, the pieces that will be read as frames, and their lengths."""
    import dask
    import dask.dataframe as dd

    def chosen(header: pd.DataFrame) -> list[str]:
        return list(dict.fromkeys(map(Table(header).resolve, wanted or list(header))))

    if isinstance(source, dd.DataFrame):
        if source.index.name not in (None, *source.columns):
            source = source.reset_index()
        frame = source[chosen(source._meta)]
        sizes = client.compute(frame.map_partitions(len), sync=True)
        return frame._meta, frame.to_delayed(), list(map(int, sizes))
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"Expected a Parquet path or a Dask frame, not {type(source).__name__}.")
    try:
        found, groups, sizes = parquet_data_set(os.fspath(source)), [], []
        for file in found.get_fragments():
            ends = np.cumsum([0, *(group.num_rows for group in file.row_groups)])
            for _, ids in pd.Series(range(len(ends) - 1)).groupby(ends[:-1] // _ROWS_PER_PIECE):
                groups.append(file.subset(row_group_ids=ids.tolist()))
                sizes.append(int(ends[ids.iloc[-1] + 1] - ends[ids.iloc[0]]))
    except (OSError, ValueError, TypeError, IndexError) as error:
        raise DataError(f"Cannot read {source} as Parquet: {error}") from None
    header = pd.DataFrame(columns=found.schema.names)
    read = dask.delayed(_read, pure=False)
    return (
        header,
        [read(pickle.dumps((own, found.schema)), chosen(header)) for own in groups],
        sizes,
    )


def _read(piece: bytes, columns: list[str]) -> pd.DataFrame:
    fragment, schema = pickle.loads(piece)
    return in_pandas(fragment.to_table(schema=schema, columns=columns))


def by_subject(
    client: Any, pieces: list[Any], sizes: list[int], id: str, partitions: int
) -> Shards:
    """Frames that stay on the workers, and that each hold all the rows of their subjects."""
    import dask
    import dask.dataframe as dd
    import distributed

    firsts = np.cumsum([1, *sizes]).tolist()
    parcel = dask.delayed(_parcels, pure=False)
    parcels = [
        parcel(piece, first, id, partitions) for piece, first in zip(pieces, firsts, strict=False)
    ]
    frame = dd.from_delayed(
        parcels, meta=_parcels(pd.DataFrame({id: []}), 0, id, 1), verify_meta=False
    )
    divisions = [*range(partitions), partitions]
    sent = frame.set_index("partition", divisions=divisions, shuffle_method="p2p")
    arrived = Shards(client, distributed.futures_of(client.persist(sent)))
    filled = [f for f, size in zip(arrived.futures, arrived.gather(len), strict=True) if size]
    return Shards(client, filled).map(_unpacked)


def _parcels(frame: pd.DataFrame, first: int, id: str, partitions: int) -> pd.DataFrame:
    """A piece's rows for each partition. They travel sealed, since Dask would recast columns."""
    import pyarrow as pa

    frame = frame.set_axis(pd.RangeIndex(first, first + len(frame), name=ROW))
    codes, ids = pd.factorize(frame[id])
    if pd.api.types.infer_dtype(ids) in ("integer", "floating"):
        keys = ids.to_numpy(dtype=float) + 0.0
    else:
        keys = np.array(list(map(label, ids.tolist())), dtype=object)
    target = np.append(pd.util.hash_array(keys) % np.uint64(partitions), np.uint64(0))[codes]
    rows = {int(k): pickle.dumps(own, 5) for k, own in frame.groupby(target)}  # type: ignore[call-overload]
    return pd.DataFrame(
        {
            "partition": np.array(list(rows), dtype=np.int64),
            "first": np.full(len(rows), first),
            "rows": pd.arrays.ArrowExtensionArray(pa.array(rows.values(), pa.large_binary())),
        }
    )


def _unpacked(parcels: pd.DataFrame) -> pd.DataFrame:
    frames = list(map(pickle.loads, parcels.sort_values("first")["rows"]))
    whole = pd.DataFrame({name: stacked([own[name] for own in frames]) for name in frames[0]})
    return whole.set_axis(pd.Index(np.concatenate([own.index for own in frames]), name=ROW))
