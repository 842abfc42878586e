"""The one reader behind every command and `read_` function."""

import json
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data import numerals, stored
from sojourn.data.cells import Grid, Request, Words, typed
from sojourn.data.delimited import read_delimited
from sojourn.data.header import Rows, Wanted
from sojourn.data.labels import folded, label, tidy
from sojourn.data.table import origin_of, with_origin
from sojourn.errors import DataError, ModelError, SojournWarning
from sojourn.wording import counted

_READERS: dict[str, Callable[[Path, Request], Grid]] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], stored.read_workbook),
    **dict.fromkeys([".parquet", ".pq"], stored.read_parquet),
    **dict.fromkeys(stored.STATISTICAL, stored.read_statistical),
}
_TOTALS = ("total", "totals", "grand total")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Wanted = (),
    text: Sequence[str] | bool = (),
    labels: Sequence[str] = (),
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Any = (),
    not_missing: Any = (),
    encoding: str | None = None,
    codes: bool = False,
) -> pd.DataFrame:
    """A text, Excel, Parquet, Stata, SPSS or SAS file as a frame indexed by line number.

    The header is the first row that holds all of `columns`; a tuple among them stands for any one
    of its names. A column becomes numbers only if every cell is one beyond doubt. Those in `text`
    (all, if True) stay as written, as do those in `labels` unless they hold only plain integers.

    `decimal` (`"."` or `","`) and `dates` (`"dmy"`, `"mdy"` or `"ymd"`) settle cells that read two
    ways. `missing` adds codes for a missing value, and `not_missing` keeps words such as `NA` as
    labels. `sheet` is a name, or a number from 1. `codes` ignores a file's value labels.
    """
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected the name of a file, not {type(path).__name__}.")
    delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n' or delimiter > "~"):
        raise ModelError(f"The delimiter should be one character or 'tab', not {delimiter!r}.")
    with_origin(pd.DataFrame(), decimal=decimal, dates=dates)  # to check them before the work
    request = Request(
        [columns] if isinstance(columns, str) else columns,
        [text] if isinstance(text, str) else text,
        [labels] if isinstance(labels, str) else labels,
        sheet,
        delimiter,
        decimal,
        encoding,
        (numerals.MISSING | _words(missing)) - _words(not_missing),
        codes,
    )
    grid = _grid(Path(path).expanduser(), request)
    notes = list(grid.notes)
    if above := sum(any(map(str.strip, row)) for row in grid.preamble):
        notes.append(f"Skipped {counted(above, 'line')} of text above the header.")
    frame = _frame(grid, request)
    if len(frame) > 1 and _ends_in_totals(frame.iloc[:, 0]):
        message = f"Left out {frame.index.name} {frame.index[-1]} of {path}, a row of totals."
        warnings.warn(message, SojournWarning, stacklevel=2)
        frame = frame.iloc[:-1].copy()
        frame.isetitem(
            0, typed(frame.columns[0], Words.of(frame.iloc[:, 0]), request, grid.decimal)
        )
    if frame.empty:
        raise DataError(f"{path} has a header, but no rows below it.")
    return with_origin(
        frame,
        decimal=grid.decimal,
        dates=dates,
        notes=tuple(notes),
        preamble=json.dumps(grid.preamble),
    )


def preamble(frame: pd.DataFrame) -> Rows:
    """The rows above the header of a frame from `read_table`."""
    return json.loads(origin_of(frame).preamble)


def _ends_in_totals(first: pd.Series) -> bool:
    last = first.iloc[-1]
    is_title = isinstance(last, str) and folded(last).rstrip(":") in _TOTALS
    return is_title and first.dtype != "category" and (first == last).sum() == 1


def _words(words: Any) -> frozenset[str]:
    several = isinstance(words, Iterable) and not isinstance(words, str)
    return frozenset(map(label, words if several else [words]))


def _grid(path: Path, request: Request) -> Grid:
    reader = _READERS.get(path.suffix.lower(), read_delimited)
    try:
        if not path.is_file() and not (reader is stored.read_parquet and path.is_dir()):
            raise DataError(
                "It is not an ordinary file." if path.exists() else "There is no such file."
            )
        if request.sheet is not None and reader is not stored.read_workbook:
            raise DataError("Only a workbook has sheets.")
        return reader(path, request)
    except UnicodeError:
        reason = (
            "Its text is not in the encoding tried. Name the right one, as in --encoding cp1250 "
            "(encoding='cp1250' in Python), or save it as UTF-8."
        )
    except OSError as error:
        reason = f"{error.strerror or error}."
    except (EOFError, zlib.error):
        reason = "It is damaged or cut short."
    except LookupError:
        if request.encoding is None:
            raise
        reason = f"There is no encoding {request.encoding!r}."
    except DataError as error:
        reason = str(error)
    raise DataError(f"Cannot read {path}. {reason}")


def _frame(grid: Grid, request: Request) -> pd.DataFrame:
    """Typed columns, without the rows and the unnamed columns that hold nothing."""
    names, arrays = [], []
    empty = np.ones(len(grid.index), dtype=bool)
    for position, title in enumerate(grid.header):
        name = tidy(title)
        array = typed(name, grid.columns[position], request, grid.decimal)
        grid.columns[position] = None  # frees the text as we go
        if name or not pd.isna(array).all():
            names.append(name or f"column {position + 1}")
            arrays.append(array)
            if empty.any():
                empty &= np.asarray(pd.isna(array))
    frame = pd.DataFrame(dict(enumerate(arrays)), copy=False)
    frame.index, frame.columns = grid.index[: len(frame)], names
    return frame[~empty] if len(frame) and empty.any() else frame
