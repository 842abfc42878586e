"""The one reader behind every command and `read_` function."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sojourn.arguments import Labels
from sojourn.data.cells import EVERY, CellOptions, CellRules, Missing, Words, typed
from sojourn.data.labels import folded, tidy
from sojourn.data.table import LINE, Table, noted, origin_of, typed_frame
from sojourn.errors import DataError, ModelError
from sojourn.io import ragged, stored
from sojourn.io.copies import by_copy
from sojourn.io.delimited import read_delimited
from sojourn.io.grid import Grid, Request
from sojourn.io.header import Rows, Wanted
from sojourn.io.many import FILE, Files, joined, listed_files
from sojourn.io.non_data_rows import non_data_rows
from sojourn.notes import CAUTION, Note, option, quietly, to_be_heard, warn

_READERS: dict[str, Callable[[Path, Request], Grid]] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], stored.read_workbook),
    **dict.fromkeys([".parquet", ".pq"], stored.read_parquet),
    **dict.fromkeys(stored.STATISTICAL, stored.read_statistical),
}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class TableOptions(CellOptions, total=False):
    """The options of `read_table` that describe a file."""

    sheet: str | int | None
    delimiter: str | None
    encoding: str | None
    codes: bool
    short_rows: bool


@by_copy
def read_table(
    path: Files,
    *,
    columns: Wanted = (),
    text: Sequence[str] | bool = (),
    labels: Sequence[str] = (),
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Missing = (),
    not_missing: Labels = (),
    encoding: str | None = None,
    codes: bool = False,
    short_rows: bool = False,
    prepare: Callable[[pd.DataFrame, Rows, Path], pd.DataFrame] | None = None,
) -> pd.DataFrame:
    """A text, Excel, Parquet, Stata, SPSS or SAS file as a frame.

    A column becomes numbers only if every cell is one beyond doubt.

    Parameters
    ----------
    path
        A file. A list, a pattern such as `"pens/*.csv"` or a folder is read as one table, with a
        column `file`.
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
        Further codes for a missing value: a list, or lists by column, where `"*"` is every column.
    not_missing
        Words such as `NA`, or values such as 999, that mean what they say.
    codes
        Ignore a file's value labels.
    short_rows
        A row with too few cells lacks its last ones, where that is in doubt.
    prepare
        Applied to each file's frame, with its rows above the header and its path.

    Returns
    -------
    pandas.DataFrame
        Indexed by line number.

    Examples
    --------
    >>> import sojourn as sj
    >>> frame = sj.read_table("survey.sav", missing={"age": [-99]})  # doctest: +SKIP
    """
    delimiter = _DELIMITER_NAMES.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n' or delimiter > "~"):
        raise ModelError(f"The delimiter should be one character or 'tab', not {delimiter!r}.")
    paths, several, notes = listed_files(path, _READERS)
    columns = [columns] if isinstance(columns, str) else columns
    text = [EVERY] if text is True else [text] if isinstance(text, str) else text or ()
    labels = [labels] if isinstance(labels, str) else labels
    if several:
        columns = [names for names in columns if FILE not in map(folded, np.ravel(names))]
    rules = CellRules.of(missing, not_missing, decimal, dates, text)
    request = Request(rules, columns, labels, sheet, delimiter, encoding, codes, short_rows)
    frames = []
    for each in paths:
        with quietly():
            frame, preamble = _read(each, request)
        frames.append(prepare(frame, preamble, each) if prepare and len(frame) else frame)
    if all(frame.empty for frame in frames):
        raise DataError(f"{paths[0]} has a header, but no rows below it.")
    frame = noted(joined(frames, paths), *notes) if several else frames[0]
    rules.check_columns(list(frame))
    warn(*to_be_heard(origin_of(frame).notes))
    return frame


def _read(path: Path, request: Request) -> tuple[pd.DataFrame, Rows]:
    reader = stored.read_parquet if path.is_dir() else _READERS.get(path.suffix.lower())
    try:
        if not (path.is_file() or path.is_dir()):
            raise DataError(
                "It is not an ordinary file." if path.exists() else "There is no such file."
            )
        if request.sheet is not None and reader is not stored.read_workbook:
            raise DataError("Only a workbook has sheets.")
        grid = (reader or read_delimited)(path, request)
        return _frame(grid, request), grid.preamble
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


def _frame(grid: Grid, request: Request) -> pd.DataFrame:
    """Typed columns, without the rows and the unnamed columns that hold no data."""
    names = [tidy(title) or f"column {i + 1}" for i, title in enumerate(grid.header)]
    untyped = [n for n, cells in zip(names, grid.columns, strict=True) if isinstance(cells, Words)]
    labels = [name for name in untyped if folded(name) in map(folded, request.labels)]
    rules = request.rules
    rules = replace(rules, decimal=rules.decimal or grid.decimal, text=[*rules.text, *labels])
    frame, notes = typed_frame(names, grid.columns, grid.index, rules), grid.notes
    filled = frame.notna().to_numpy()
    used = filled.any(axis=0) | [bool(tidy(title)) for title in grid.header]
    if not (used.all() and filled.any(axis=1).all()):
        frame = frame.loc[filled.any(axis=1), used]
    if above := sum(any(map(str.strip, row)) for row in grid.preamble):
        notes.append(Note("Skipped {count} of text above the header.", count=above, unit="line"))
    if frame.index.name != LINE or frame.empty:
        return noted(frame, *notes)

    short = pd.Series(dtype=int) if grid.short is None or request.short_rows else grid.short
    found = [pair for pair in non_data_rows(frame, short.index[short == 1]) if pair[0].any()]
    if found:
        notes += [
            Note(f"Left out {Table(frame).where(rows)}: {what}.", CAUTION) for rows, what in found
        ]
        frame = frame[~np.any([rows for rows, _ in found], axis=0)].copy()
        for position, (name, column) in enumerate(list(frame.items())):
            if column.dtype.kind == "O":  # perhaps only because of those rows
                frame.isetitem(
                    position,
                    pd.Series(typed(str(name), Words.of(column), rules).cells).set_axis(
                        frame.index
                    ),
                )
    if len(short) and (rows := frame.index.isin(short.index)).any():
        if (doubtful := ragged.in_doubt(frame, rows)).any():
            raise DataError(
                f"There are fewer cells than in the header at {Table(frame).where(doubtful)}, so "
                "values may be cut short or in the wrong columns. Restore the cells, or if only "
                f"empty ones at the end are left off, give {option('short_rows', True)}."
            )
        text = "Took {count} with too few cells to end in empty ones."
        remedy = "If that is right, ", option("short_rows", True), " says so."
        notes.append(Note(text, CAUTION, rows.sum(), where=Table(frame).where(rows), remedy=remedy))
    return noted(frame, *notes)
