"""CSV, TSV and the like."""

import csv
import gzip
import io
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.data import numerals
from sojourn.data.labels import tidied
from sojourn.data.table import LINE
from sojourn.errors import DataError
from sojourn.io import ragged
from sojourn.io.cells import Grid, ReadOptions, Words, decimal_mark
from sojourn.io.header import Rows, find_header
from sojourn.notes import option

_HEAD = 1 << 20  # bytes in which the header is looked for
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_DELIMITERS = "\t;|,"  # a comma last, as it may be a decimal mark
# Among more code pages than these, a short file with few accents is often misread.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


class _Layout(NamedTuple):
    """How a file is laid out."""

    delimiter: str
    decimal: str | None
    preamble: Rows
    header: list[str]
    width: int

    lines: list[str]  # down to the header's last


def read_delimited(path: Path, request: ReadOptions) -> Grid:
    """Every cell as text. What kind of thing a column holds is decided later, for all formats."""
    data = path.read_bytes()
    if path.suffix.lower() == ".gz":
        data = gzip.decompress(data)
    encoding = request.encoding or _encoding(data)
    data = str(data, encoding).removeprefix("\ufeff").encode()
    layout = _layout(data, request)
    body = data[len("".join(layout.lines).encode()) :].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    del data
    cells = _parsed(body, layout, request)
    index, notes = _lines(cells, len(layout.lines) + 1, len(cells[0].codes))
    ragged.refuse_overflow(cells[len(layout.header) :], index)
    if notes:
        ragged.refuse_swallowed(cells[: len(layout.header)], index, layout.delimiter)
    named = max(i for i, name in enumerate(layout.header) if name.strip()) + 1
    short = pd.Series(dtype=int)
    if named > 1 and (cells[named - 1].codes < 0).any():  # pandas fills a short row without a word
        sizes = ragged.row_sizes(body, layout.delimiter, index)
        short = sizes[sizes < named]
    if not request.encoding and encoding.lower() == "windows-1252":
        notes.append("Read as Windows-1252 text. If letters look wrong, name the encoding.")
    decimal = layout.decimal or decimal_mark(column.texts for column in cells)
    names = layout.header + [""] * (layout.width - len(layout.header))
    columns = [_as_label(*pair, request) for pair in zip(names, cells, strict=True)]
    return Grid(names, columns, index, decimal, layout.preamble, notes, short)


def _as_label(name: str, column: Words, request: ReadOptions) -> Words | np.ndarray:
    """A text file cannot say that an id or a state is text, so plain integers are numbers."""
    if request.keeps_text(name, whole=True) or not request.keeps_text(name):
        return column
    texts = tidied(column.texts)
    if (column.codes < 0).any() or not all(map(_INTEGER.fullmatch, texts)):
        return column
    return np.array(list(map(int, texts)), dtype=np.int64)[column.codes]


def _parsed(body: bytes, layout: _Layout, request: ReadOptions) -> list[Words]:
    try:
        frame = pd.read_csv(
            io.BytesIO(b"\n" + body),  # a line to skip, so that an empty body is no error
            sep=layout.delimiter,
            names=range(layout.width),
            skiprows=1,
            dtype=object,
            keep_default_na=False,
            na_values=list(request.missing & numerals.MISSING),
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ragged.explained(error, len(layout.lines) - 1) from None
    return [Words.of(frame.pop(name)) for name in list(frame)]


def _encoding(data: bytes) -> str:
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    if found is None:
        raise DataError(
            "It does not look like text. Give a workbook its usual ending, such as .xlsx; for "
            f"text, name the encoding, as in {option('encoding', 'utf-8')}."
        )
    return found


def _layout(data: bytes, request: ReadOptions) -> _Layout:
    first = data[:_HEAD].splitlines(keepends=True)
    whole = first[:-1] if len(data) > _HEAD else first
    lines = [line.decode() for line in whole[: limits.PREAMBLE_LINES]]
    delimiters = request.delimiter or _DELIMITERS
    if not request.delimiter and len(request.columns) != 1:  # one word may be in a title
        delimiters += " "
    views = {key: _rows(lines, key) for key in delimiters if key == "," or key in "".join(lines)}
    views = views or {delimiters[0]: _rows(lines, delimiters[0])}
    delimiter, at = find_header({key: rows for key, (rows, _) in views.items()}, request.columns)
    rows, ends = views[delimiter]
    cells = set(itertools.chain(*rows[at + 1 :]))
    if delimiter == "," and not any("," in cell for cell in cells):
        cells.clear()  # the mark is then a point, and reading them would show nothing else
    decimal = request.decimal or decimal_mark([cells]) or ("." if delimiter == "," else None)
    width = max(map(len, rows[at:]))

    return _Layout(delimiter, decimal, rows[:at], rows[at], width, lines[: ends[at]])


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
    if delimiter != "," and _has_row_names(lines, rows):
        rows[0].insert(0, "")
    return rows, ends


def _has_row_names(lines: list[str], rows: Rows) -> bool:
    """R's write.table starts each row with a quoted name, and gives those no heading."""
    return (
        all(line.startswith('"') for line in lines)
        and len({row[0] for row in rows[1:] if len(row) == len(rows[0]) + 1 > 2}) == len(rows) - 1
        and any(row[-1] for row in rows[1:])
    )


def _lines(cells: list[Words], first: int, length: int) -> tuple[pd.Index, list[str]]:
    """The line on which each row starts, given that a quoted cell may hold line breaks."""
    index = pd.RangeIndex(first, first + length, name=LINE)
    breaks = [
        np.array([text.count("\n") for text in column.texts] + [0])[column.codes]
        for column in cells
        if "\n" in "".join(column.texts)
    ]
    if not breaks:
        return index, []
    extra = np.sum(breaks, axis=0)
    index = pd.Index(index + np.cumsum(extra) - extra, name=LINE)
    longest = extra.argmax()
    start = index[longest]
    return index, [f"Quotes make one row of lines {start} to {start + extra[longest]}."]
