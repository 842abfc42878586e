"""Choosing between reading a panel whole and leaving it in partitions."""

from pathlib import Path
from typing import Any

import click

import sojourn as sj
from sojourn.cli.options import refuse

STREAM_PAST_ROWS = 10_000_000
_FOR_PARTITIONS = "id time state time_unit ties state_names missing not_missing dates decimal"

scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")


def read_or_partition(
    path: Path | tuple[Path, ...], reading: dict[str, Any], address: str | None
) -> Any:
    """A `Panel`; or with a cluster, or Parquet that is large or a folder, a `PartitionedPanel`."""
    if isinstance(path, tuple):
        if address:
            raise click.UsageError("With --scheduler, give one Parquet file or folder.")
        return sj.read_panel(path, **reading)
    is_data_set = path.is_dir() and any(map(any, (path.rglob("*.parquet"), path.rglob("*.pq"))))
    if not (address or is_data_set or _parquet_rows(path) > STREAM_PAST_ROWS):
        return sj.read_panel(path, **reading)
    refuse(reading, _FOR_PARTITIONS.split(), "does not apply to partitioned Parquet")
    return sj.PartitionedPanel(path.resolve(), client=address, **reading)


def _parquet_rows(path: Path) -> int:
    if path.suffix.lower() not in (".parquet", ".pq"):
        return 0
    try:
        from pyarrow.parquet import read_metadata

        return int(read_metadata(path).num_rows)
    except (ImportError, OSError, ValueError):
        return 0  # the reader explains the fault
