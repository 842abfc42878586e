"""What a format's reader is asked for, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from sojourn.data.cells import CellRules, Words
from sojourn.io.header import Rows, Wanted


@dataclass(frozen=True)
class Request:
    """The checked arguments of `read_table`. `rules` keep both `text` and `labels` as written."""

    rules: CellRules
    columns: Wanted
    labels: Sequence[str]
    sheet: str | int | None
    delimiter: str | None
    encoding: str | None
    codes: bool
    short_rows: bool


@dataclass(frozen=True)
class Grid:
    """Cells as the file holds them. `data.cells` types them, whatever the format."""

    header: list[str]
    columns: list[Words | pd.Series]
    index: pd.Index
    decimal: str | None = "."  # None if the file does not show its mark
    preamble: Rows = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    short: pd.Series | None = None  # by line, the cells in rows that have fewer than the header
