"""CSV, TSV and the like."""

import csv
import gzip
import io
import itertools
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from sojourn import limits
from sojourn.data import numerals, ragged, scans
from sojourn.data.cells import Grid, Request, Words, decimal_mark, may_be_numbers
from sojourn.data.header import Rows, find_header
from sojourn.data.labels import tidied
from sojourn.data.table import LINE
from sojourn.errors import DataError
from sojourn.notes import foreign_warnings, option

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
    padded: bool  # whether a space may start or end a cell; pandas is slower if told so
    lines: list[str]  # down to the header's last


def read_delimited(path: Path, request: Request) -> Grid:
    """pandas types the cells; any column that it may have changed is read again as text."""
    data = scans.contents(path)
    if packed := path.suffix.lower() == ".gz":
        data = gzip.decompress(data)
    telling = scans.first_past_ascii(data)
    encoding = request.encoding or _encoding(telling or data[: scans.HEAD])
    if recoded := encoding not in ("ascii", "utf-8"):
        data = str(data, encoding).removeprefix("\ufeff").encode()
    layout = _layout(data, request)
    # Whether ASCII text needs no tidying: it has no padding, line break or code to replace.
    signs = [sign for sign in (*'"\t\0', *numerals.ERROR_SIGNS) if sign != layout.delimiter]
    bare = not layout.padded and not any(scans.holds(data, sign) for sign in signs)
    bare &= request.missing <= numerals.MISSING
    skipped = len(layout.lines)
    source: Path | bytes = path  # which pandas reads fastest, with no copy in memory
    if packed or recoded or skipped > 1 or not layout.lines[0].endswith("\n"):
        body = data[len("".join(layout.lines).encode()) :]
        source = b"\n" + body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    del data

    @cache
    def zeros() -> bool:
        return scans.has_leading_zero(scans.contents(source), layout.delimiter, layout.padded)

    names = layout.header + [""] * (layout.width - len(layout.header))
    text = [i for i, name in enumerate(names) if request.keeps_text(name, whole=True)]
    columns = _parsed(source, layout, request, text)
    changed = [
        i
        for i, (name, column) in enumerate(zip(names, columns, strict=True))
        if i not in text
        and not _is_text(column)
        and not _is_exact(name, column, request, layout.decimal, zeros)
    ]
    if changed:
        text += changed
        columns = _parsed(source, layout, request, text)
    cells = [
        _words(column, request.keeps_text(names[i]), bare, not telling, layout.decimal)
        if i in text or _is_text(column)
        else column.array
        for i, column in enumerate(columns)
    ]
    index, notes = _lines(cells, skipped + 1, len(columns[0]))
    ragged.refuse_overflow(cells[len(layout.header) :], index)
    if notes:
        ragged.refuse_swallowed(cells[: len(layout.header)], index, layout.delimiter)
    named = max(i for i, name in enumerate(layout.header) if name.strip()) + 1
    short = pd.Series(dtype=int)
    if named > 1 and columns[named - 1].hasnans:  # pandas fills a short row without a word
        data = scans.contents(source)
        sizes = ragged.row_sizes(data, layout.delimiter, layout.padded, index, layout.width)
        short = sizes[sizes < named]
    if not request.encoding and encoding.lower() == "windows-1252":
        notes.append("Read as Windows-1252 text. If letters look wrong, name the encoding.")
    decimal = layout.decimal or decimal_mark(c.texts for c in cells if isinstance(c, Words))
    return Grid(names, cells, index, decimal, layout.preamble, notes, short)


def _encoding(data: bytes) -> str:
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=scans.HEAD)["encoding"]
    if found is None:
        raise DataError(
            "It does not look like text. Give a workbook its usual ending, such as .xlsx; for "
            f"text, name the encoding, as in {option('encoding', 'utf-8')}."
        )
    return found


def _layout(data: bytes, request: Request) -> _Layout:
    first = data[: scans.HEAD].splitlines(keepends=True)
    whole = first[:-1] if len(data) > scans.HEAD else first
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
    padded = scans.has_padding(data, delimiter)
    return _Layout(delimiter, decimal, rows[:at], rows[at], width, padded, lines[: ends[at]])


def _parsed(
    source: Path | bytes, layout: _Layout, request: Request, as_text: list[int]
) -> list[pd.Series]:
    try:
        with foreign_warnings():  # of columns with mixed types, which are read again
            frame = pd.read_csv(
                io.BytesIO(source) if isinstance(source, bytes) else source.resolve(),
                sep=layout.delimiter,
                names=range(layout.width),
                skiprows=1,
                compression=None,
                dtype=dict.fromkeys(as_text, object) or None,
                decimal=layout.decimal or ".",
                keep_default_na=False,
                na_values=list(request.missing & numerals.MISSING),
                skip_blank_lines=False,
                skipinitialspace=layout.padded,
            )
    except pd.errors.ParserError as error:
        raise ragged.explained(error, len(layout.lines) - 1) from None
    return [column for _, column in frame.items()]


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and types.infer_dtype(column) == "string"


def _is_exact(
    name: str, column: pd.Series, request: Request, decimal: str | None, zeros: Callable[[], bool]
) -> bool:
    """Whether pandas's numbers say all that the cells did."""
    values = column.to_numpy()
    if values.dtype.kind not in "if" or request.keeps_text(name, whole=values.dtype.kind == "i"):
        return False
    if values.dtype.kind == "i":
        return not zeros()
    if not decimal:
        return False
    has_fraction = (values[:1000] != np.round(values[:1000]))[np.isfinite(values[:1000])].any()
    return has_fraction or not (zeros() or (np.abs(values) >= 1e15).any())


def _words(
    column: pd.Series, as_text: bool, bare: bool, is_ascii: bool, decimal: str | None
) -> Any:
    """Text as `Words`, unless it is plainly finished as it stands."""
    first = column.iloc[:20].dropna().tolist()
    finished = bare and column.dtype != object and (as_text or not may_be_numbers(first))
    if finished and not (is_ascii or ("".join(first).isascii() and column.str.isascii().all())):
        texts = pd.Series(column.unique()).dropna().tolist()
        finished = tidied(texts) == texts
    finished = finished and not (decimal == "," and column.str.endswith((",0", ",00")).any())
    return column.array if finished else Words.of(column)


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
