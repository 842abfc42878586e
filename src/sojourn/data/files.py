"""The one reader behind every command and `read_` function."""

import os
from collections.abc import Sequence

import pandas as pd

from sojourn.data.labels import matching
from sojourn.data.table import LINE
from sojourn.errors import DataError


def read_table(
    path: str | os.PathLike[str], *, columns: Sequence[str] = (), text: Sequence[str] = ()
) -> pd.DataFrame:
    """A file as a frame whose index holds line numbers.

    `columns` are the names that the header must hold; those in `text` are never retyped.
    """
    try:
        header = list(pd.read_csv(path, nrows=0).columns)
        frame = pd.read_csv(
            path,
            dtype={found: str for name in text if (found := matching(name, header))},
            keep_default_na=False,
            na_values=["", "NA"],
            skip_blank_lines=False,
        )
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path}: {error}") from None
    frame.index = pd.RangeIndex(2, len(frame) + 2, name=LINE)
    return frame.dropna(how="all")
