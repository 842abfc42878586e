"""CSV, TSV and the like."""

import csv
import gzip
import itertools
import re
import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.data import numerals
from sojourn.data.cells import Grid, Request, Words, decimal_mark
from sojourn.data.header import Rows, find_header
from sojourn.data.table import LINE
from sojourn.errors import DataError

_DELIMITERS = "\t;|,"  # a comma last, as it may be a decimal mark
# Among more code pages than these, a short file with few accents is often misread.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ADVICE = "Put quotes around a cell that holds the delimiter, and double any quote inside it."


def read_delimited(path: Path, request: Request) -> Grid:
    encoding = request.encoding or _encoding(path)
    with _opened(path, "rt", encoding=encoding, newline="") as file:
        lines = list(itertools.islice(file, limits.PREAMBLE_LINES))
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]
    delimiters = request.delimiter or _DELIMITERS
    if not request.delimiter and not any(d in line for line in lines[-5:] for d in delimiters):
        delimiters += " " * (len(request.columns) > 1)
    views = {delimiter: _rows(lines, delimiter) for delimiter in delimiters}
    delimiter, at = find_header({key: rows for key, (rows, _) in views.items()}, request.columns)
    rows, ends = views[delimiter]
    header, width = rows[at], max(map(len, rows[at:]))
    sample = [set(cells) for cells in itertools.zip_longest(*rows[at + 1 :], fillvalue="")]
    sample += [set()] * (width - len(sample))
    decimal = request.decimal or decimal_mark(sample) or ("." if delimiter == "," else None)

    def parsed(as_text: list[int], only: list[int] | None = None) -> pd.DataFrame:
        with _opened(path, "rt", encoding=encoding) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again
            for _ in range(ends[at]):
                file.readline()
            return pd.read_csv(
                file,
                sep=delimiter,
                names=range(width),
                usecols=only,
                dtype=dict.fromkeys(as_text, object),
                decimal=decimal or ".",
                keep_default_na=False,
                na_values=[word for word in request.missing if word in numerals.MISSING],
                skip_blank_lines=False,
                skipinitialspace=True,
            )

    # pandas types only the columns whose first cells are plain numbers. The rest start as text.
    names = header + [""] * (width - len(header))
    as_text = [
        i for i in range(width) if request.keeps_text(names[i]) or not _plain(sample[i], decimal)
    ]
    try:
        columns = dict(parsed(as_text).items())
        kinds = "if" if decimal else "i"
        if again := [i for i in columns if i not in as_text and columns[i].dtype.kind not in kinds]:
            columns |= dict(parsed(again, again).items())
    except pd.errors.ParserError as error:
        raise DataError(_explained(str(error), ends[at])) from None
    length = len(columns[0])
    cells = [
        Words.of(columns.pop(i).to_numpy()) if i in as_text + again else columns.pop(i).to_numpy()
        for i in range(width)
    ]
    index, notes = _lines(cells, ends[at] + 1, length)
    _refuse_overflow(cells[len(header) :], index)
    if not request.encoding and encoding.lower() == "windows-1252":
        notes.append("Read as Windows-1252 text. If letters look wrong, name the encoding.")
    if not decimal:
        decimal = decimal_mark(column.texts for column in cells if isinstance(column, Words))
    return Grid(names, cells, index, decimal, rows[:at], notes)


def _opened(path: Path, mode: str, **options: Any) -> IO[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def _encoding(path: Path) -> str:
    import chardet

    with _opened(path, "rb") as file:
        data = file.read()
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    if found is None:
        raise DataError(
            "It does not look like text. Give a workbook its usual ending, such as .xlsx; for "
            "text, name the encoding, as in --encoding utf-8 (encoding='utf-8' in Python)."
        )
    return found


def _rows(lines: list[str], delimiter: str) -> tuple[Rows, list[int]]:
    """The cells of each row, and the line on which it ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:
        pass  # a cell too long for this delimiter to be right; the rows before it stand
    return rows, ends


def _plain(cells: set[str], decimal: str | None) -> bool:
    fraction = rf"([{decimal}]\d+)?([eE][+-]?\d+)?" if decimal else ""
    plain = re.compile(rf"-?(0|[1-9]\d{{0,14}}){fraction}", re.ASCII)
    return all(map(plain.fullmatch, cells - numerals.MISSING))


def _lines(cells: list[Any], first: int, length: int) -> tuple[pd.Index, list[str]]:
    """The line on which each row starts, given that a quoted cell may hold line breaks."""
    index = pd.RangeIndex(first, first + length, name=LINE)
    breaks = [
        np.array([text.count("\n") for text in column.texts] + [0])[column.codes]
        for column in cells
        if isinstance(column, Words) and "\n" in "".join(column.texts)
    ]
    if not breaks:
        return index, []
    extra = np.sum(breaks, axis=0)
    index = pd.Index(index + np.cumsum(extra) - extra, name=LINE)
    longest = extra.argmax()
    start = index[longest]
    return index, [f"Quotes make one row of lines {start} to {start + extra[longest]}."]


def _refuse_overflow(beyond_header: list[Any], index: pd.Index) -> None:
    for column in beyond_header:
        if isinstance(column, Words):
            filled = np.array([bool(text.strip()) for text in column.texts] + [False])[column.codes]
        else:
            filled = ~np.isnan(column)
        if filled.any():
            raise DataError(
                f"Line {index[filled.argmax()]} has more cells than the header. {_ADVICE}"
            )


def _explained(message: str, skipped: int) -> str:
    if long := re.search(r"in line (\d+), saw", message):
        return f"Line {int(long[1]) + skipped} has more cells than the header. {_ADVICE}"
    if unclosed := re.search(r"inside string starting at row (\d+)", message):
        return f"A quote on line {int(unclosed[1]) + skipped + 1} is never closed. {_ADVICE}"
    return message.strip()
