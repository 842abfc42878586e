"""The one reader behind every command and `read_` function."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from sojourn.arguments import Labels
from sojourn.data import numerals
from sojourn.data.labels import label, tidy
from sojourn.data.table import LINE, Table, origin_of, with_origin
from sojourn.errors import DataError, ModelError
from sojourn.io import ragged, stored
from sojourn.io.cells import Grid, ReadOptions, Words, sheet_errors, typed
from sojourn.io.delimited import read_delimited
from sojourn.io.header import Rows, Wanted
from sojourn.io.non_data_rows import non_data_rows
from sojourn.notes import Note, option, warn
from sojourn.wording import counted, quoted

SHEET_ERRORS = "spreadsheet errors"  # a kind of note
_READERS: dict[str, Callable[[Path, ReadOptions], Grid]] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], stored.read_workbook),
    **dict.fromkeys([".parquet", ".pq"], stored.read_parquet),
    **dict.fromkeys(stored.STATISTICAL, stored.read_statistical),
}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class TableOptions(TypedDict, total=False):
    """The options of `read_table` that describe a file."""

    sheet: str | int | None
    delimiter: str | None
    decimal: str | None
    dates: str | None
    missing: Labels
    not_missing: Labels
    encoding: str | None
    codes: bool
    short_rows: bool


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
    missing: Labels = (),
    not_missing: Labels = (),
    encoding: str | None = None,
    codes: bool = False,
    short_rows: bool = False,
) -> pd.DataFrame:
    """A text, Excel, Parquet, Stata, SPSS or SAS file as a frame.

    A column becomes numbers only if every cell is one beyond doubt.

    Parameters
    ----------
    path
        The file.
    columns
        The header is the first row that holds all of these. A tuple stands for any one of its
        names.
    text
        Columns that stay as written; all, if True.
    labels
        Columns that stay as written unless they hold only plain integers.
    sheet
        A name, or a number from 1.
    delimiter, encoding
        Of a text file, if they should not be detected.
    decimal
        "." or ",", for numbers that read two ways.
    dates
        "dmy", "mdy" or "ymd", for dates that read two ways.
    missing
        Further codes for a missing value.
    not_missing
        Words such as `NA` to keep as labels.
    codes
        Ignore a file's value labels.
    short_rows
        A row with too few cells lacks its last ones, where that is in doubt.

    Returns
    -------
    pandas.DataFrame
        Indexed by line number.

    Examples
    --------
    >>> import sojourn as sj
    >>> frame = sj.read_table("survey.sav", missing=[-99])  # doctest: +SKIP
    """
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected the name of a file, not {type(path).__name__}.")
    delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n' or delimiter > "~"):
        raise ModelError(f"The delimiter should be one character or 'tab', not {delimiter!r}.")
    with_origin(pd.DataFrame(), decimal=decimal, dates=dates)  # to check them before the work
    request = ReadOptions(
        [columns] if isinstance(columns, str) else columns,
        [text] if isinstance(text, str) else text,
        [labels] if isinstance(labels, str) else labels,
        sheet,
        delimiter,
        decimal,
        encoding,
        (numerals.MISSING | _words(missing)) - _words(not_missing),
        _words(not_missing),
        codes,
    )
    grid = _grid(Path(path).expanduser(), request)
    notes = list(grid.notes)
    if above := sum(any(map(str.strip, row)) for row in grid.preamble):
        notes.append(f"Skipped {counted(above, 'line')} of text above the header.")
    alerts = [*grid.warnings, *_blank_errors(grid, request)]
    frame = _frame(grid, request)
    if frame.index.name == LINE and not frame.empty:
        frame, dropped = _only_data_rows(frame, grid, request, short_rows)
        alerts += dropped
    if len(grid.short) and not short_rows and (short := frame.index.isin(grid.short.index)).any():
        if (doubtful := ragged.in_doubt(frame, short)).any():
            raise DataError(
                f"Cannot read {path}. There are fewer cells than in the header at "
                f"{Table(frame).where(doubtful)}, so values may be cut short or in the wrong "
                "columns. Restore the cells, or if only empty ones at the end are left off, give "
                f"{option('short_rows', True)}."
            )
        alerts.append(
            f"Took {counted(short.sum(), 'row')} with too few cells to end in empty ones: "
            f"{Table(frame).where(short)}. If that is right, {option('short_rows', True)} says so."
        )
    warn(*alerts)
    if frame.empty:
        raise DataError(f"{path} has a header, but no rows below it.")
    return with_origin(
        frame,
        decimal=grid.decimal,
        dates=dates,
        notes=(*notes, *alerts),
        preamble=json.dumps(grid.preamble),
    )


def preamble(frame: pd.DataFrame) -> Rows:
    """The rows above the header of a frame from `read_table`."""
    return json.loads(origin_of(frame).preamble)


def _blank_errors(grid: Grid, request: ReadOptions) -> list[str]:
    """Empty the cells such as #REF!, which are neither values nor labels, and say where."""
    names, found, rows = [], [], np.zeros(len(grid.index), dtype=bool)
    for name, column in zip(grid.header, grid.columns, strict=True):
        if codes := sheet_errors(column, request):
            names.append(tidy(name))
            rows |= np.isin(column.codes, codes)
            for code in codes:
                found.append(tidy(column.texts[code]))
                column.texts[code] = ""
    if not names:
        return []
    place = Table(pd.DataFrame(index=grid.index)).where(rows)
    what = f"{quoted(dict.fromkeys(found))} in {quoted(names)}"
    return [Note("Read a spreadsheet's errors as missing.", SHEET_ERRORS, where=f"{what}: {place}")]


def _only_data_rows(
    frame: pd.DataFrame, grid: Grid, request: ReadOptions, short_rows: bool
) -> tuple[pd.DataFrame, list[str]]:
    lone = grid.short.index[(grid.short == 1) & (not short_rows)].to_numpy()
    found = [(rows, what) for rows, what in non_data_rows(frame, lone) if rows.any()]
    if not found:
        return frame, []
    notes = [f"Left out {Table(frame).where(rows)}: {what}." for rows, what in found]
    frame = frame[~np.any([rows for rows, _ in found], axis=0)].copy()
    for position, (name, column) in enumerate(list(frame.items())):
        if column.dtype.kind == "O":  # perhaps only because of those rows
            frame.isetitem(position, typed(name, Words.of(column), request, grid.decimal))
    return frame, notes


def _words(words: Any) -> frozenset[str]:
    several = isinstance(words, Iterable) and not isinstance(words, str)
    return frozenset(map(label, words if several else [words]))


def _grid(path: Path, request: ReadOptions) -> Grid:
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
            "Its text is not in the encoding tried. Name the right one, as in "
            f"{option('encoding', 'cp1252')}, or save it as UTF-8."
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


def _frame(grid: Grid, request: ReadOptions) -> pd.DataFrame:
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
