"""Choosing between reading a panel whole and leaving it in partitions."""

from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli.options import refuse

STREAM_PAST_ROWS = 10_000_000
DATA_SET = click.Path(exists=True, path_type=Path)  # a file, or a folder of Parquet files

scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")


def read_or_partition(path: Path, reading: dict[str, Any], address: str | None) -> Any:
    """A `Panel`; or with a cluster, a folder or a large Parquet file, a `PartitionedPanel`."""
    if not (address or path.is_dir() or _parquet_rows(path) > STREAM_PAST_ROWS):
        return sj.read_panel(path, **reading)
    refuse(reading, ("id", "time", "state", "time_unit"), "does not apply to partitioned Parquet")
    return sj.PartitionedPanel(path.resolve(), client=address, **reading)


def _parquet_rows(path: Path) -> int:
    if path.suffix.lower() not in (".parquet", ".pq"):
        return 0
    try:
        from pyarrow.parquet import read_metadata

        return int(read_metadata(path).num_rows)
    except (ImportError, OSError, ValueError):
        return 0  # the reader explains the fault
