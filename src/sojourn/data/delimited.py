"""CSV, TSV and the like."""

import csv
import gzip
import io
import itertools
import mmap
import re
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from sojourn import limits
from sojourn.data import numerals
from sojourn.data.cells import Grid, Request, Words, decimal_mark, may_be_numbers
from sojourn.data.header import Rows, find_header
from sojourn.data.table import LINE
from sojourn.errors import DataError

_DELIMITERS = "\t;|,"  # a comma last, as it may be a decimal mark
# Among more code pages than these, a short file with few accents is often misread.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_HEAD = 1 << 20  # bytes in which the header is looked for, and which settle the encoding
_BLOCK = 1 << 17  # bytes scanned at a time, which stay in the cache
_ADVICE = "Put quotes around a cell that holds the delimiter, and double any quote inside it."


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
    data = _mapped(path)
    if packed := path.suffix.lower() == ".gz":
        data = gzip.decompress(data)
    telling = _first_past_ascii(data)
    encoding = request.encoding or _encoding(telling or data[:_HEAD])
    if recoded := encoding not in ("ascii", "utf-8"):
        data = str(data, encoding).removeprefix("\ufeff").encode()
    layout = _layout(data, request)
    spaced = layout.padded or layout.delimiter == " "
    zeros = _occurs(data, layout.delimiter, partial(_leading_zero, spaced=spaced))
    # Whether ASCII text needs no tidying: it has no padding, line break or code to replace.
    signs = [sign for sign in '"\t\0' if sign != layout.delimiter]
    bare = not layout.padded and all(data.find(sign.encode()) < 0 for sign in signs)
    bare &= request.missing <= numerals.MISSING
    skipped = len(layout.lines)
    source: Path | bytes = path  # which pandas reads fastest, with no copy in memory
    if packed or recoded or skipped > 1 or not layout.lines[0].endswith("\n"):
        body = data[len("".join(layout.lines).encode()) :]
        source = b"\n" + body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    del data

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
    _refuse_overflow(cells[len(layout.header) :], index)
    if notes:
        _refuse_swallowed(cells[: len(layout.header)], index, layout.delimiter)
    named = max(i for i, name in enumerate(layout.header) if name.strip()) + 1
    short = pd.Series(dtype=int)
    if named > 1 and columns[named - 1].hasnans:  # pandas fills a short row without a word
        short = _short_rows(source, layout, index, named)
    if not request.encoding and encoding.lower() == "windows-1252":
        notes.append("Read as Windows-1252 text. If letters look wrong, name the encoding.")
    decimal = layout.decimal or decimal_mark(c.texts for c in cells if isinstance(c, Words))
    return Grid(names, cells, index, decimal, layout.preamble, notes, short)


def _mapped(path: Path) -> Any:
    """A file's bytes, without the cost of a copy."""
    with path.open("rb") as file:
        is_large = path.stat().st_size > _HEAD
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()


def _first_past_ascii(data: bytes) -> bytes:
    """The first stretch that is not plain ASCII, if there is one."""
    whole, starts = np.frombuffer(data, dtype=np.uint8), range(0, len(data), _HEAD)
    at = next((at for at in starts if whole[at : at + _HEAD].max() > 127), None)
    return b"" if at is None else data[at : at + _HEAD + 1]


def _encoding(data: bytes) -> str:
    import chardet

    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=_HEAD)["encoding"]
    if found is None:
        raise DataError(
            "It does not look like text. Give a workbook its usual ending, such as .xlsx; for "
            "text, name the encoding, as in encoding='utf-8'."
        )
    return found


def _layout(data: bytes, request: Request) -> _Layout:
    first = data[:_HEAD].splitlines(keepends=True)
    whole = first[:-1] if len(data) > _HEAD else first
    lines = [line.decode() for line in whole[: limits.PREAMBLE_LINES]]
    delimiters = request.delimiter or _DELIMITERS
    if not request.delimiter and len(request.columns) > 1:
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
    padded = data.find(b" ") >= 0 and (data[-1:] == b" " or _occurs(data, delimiter, _padding))
    return _Layout(delimiter, decimal, rows[:at], rows[at], width, padded, lines[: ends[at]])


def _parsed(
    source: Path | bytes, layout: _Layout, request: Request, as_text: list[int]
) -> list[pd.Series]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # such columns are read again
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
        raise DataError(_explained(str(error), len(layout.lines) - 1)) from None
    return [column for _, column in frame.items()]


def _occurs(data: bytes, delimiter: str, test: Callable[..., np.ndarray]) -> bool:
    """Whether `test` holds anywhere, given the bytes and which of them may border a cell."""
    whole = np.frombuffer(data, dtype=np.uint8)
    parts = (whole[start : start + _BLOCK + 2] for start in range(0, len(whole), _BLOCK))
    # Line ends, spaces, quotes and the plus sign all come before the comma in ASCII.
    if delimiter == ",":
        return any(test(part, part <= ord(",")).any() for part in parts)
    return any(test(part, (part < ord(",")) | (part == ord(delimiter))).any() for part in parts)


def _leading_zero(part: np.ndarray, edge: np.ndarray, spaced: bool) -> np.ndarray:
    digits = part - np.uint8(ord("0"))
    found = digits[1:-1] == 0
    found &= edge[:-2]
    found &= digits[2:] < 10
    # Unless a cell can start after a space, such a zero is inside one, as in a time of day.
    return found & (part[:-2] != ord(" ")) if not spaced and found.any() else found


def _padding(part: np.ndarray, edge: np.ndarray) -> np.ndarray:
    return (part[1:-1] == ord(" ")) & (edge[:-2] | edge[2:])


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and types.infer_dtype(column) == "string"


def _is_exact(
    name: str, column: pd.Series, request: Request, decimal: str | None, zeros: bool
) -> bool:
    """Whether pandas's numbers say all that the cells did."""
    values = column.to_numpy()
    if values.dtype.kind not in "if" or request.keeps_text(name, whole=values.dtype.kind == "i"):
        return False
    if values.dtype.kind == "i":
        return not zeros
    if not decimal:
        return False
    has_fraction = (values[:1000] != np.round(values[:1000]))[np.isfinite(values[:1000])].any()
    return has_fraction or not (zeros or (np.abs(values) >= 1e15).any())


def _words(
    column: pd.Series, as_text: bool, bare: bool, is_ascii: bool, decimal: str | None
) -> Any:
    """Text as `Words`, unless it is plainly finished as it stands."""
    first = column.iloc[:20].dropna().tolist()
    finished = bare and column.dtype != object and (as_text or not may_be_numbers(first))
    finished = finished and (is_ascii or ("".join(first).isascii() and column.str.isascii().all()))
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
    return rows, ends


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
            filled = ~pd.isna(column)
        if filled.any():
            raise DataError(
                f"Line {index[filled.argmax()]} has more cells than the header. {_ADVICE}"
            )


def _refuse_swallowed(cells: list[Any], index: pd.Index, delimiter: str) -> None:
    """Two stray quotes in a column, such as ditto marks, make one cell of the rows between."""
    last = len(cells) - 1
    for position, column in enumerate(cells):
        for code, text in enumerate(column.texts if isinstance(column, Words) else ()):
            counts = [line.count(delimiter) for line in text.split("\n")] if "\n" in text else []
            if last > 1 and counts == [last - position, *[last] * (len(counts) - 2), position]:
                start = index[(column.codes == code).argmax()]
                raise DataError(
                    f"A quote on line {start} is closed on line {start + len(counts) - 1}, which "
                    f"makes one cell of several rows. Remove those quotes. {_ADVICE}"
                )


def _short_rows(source: Path | bytes, layout: _Layout, index: pd.Index, named: int) -> pd.Series:
    """By line, the number of cells in each row that has fewer than `named`."""
    data = source if isinstance(source, bytes) else _mapped(source)
    start = data.find(b"\n") + 1
    body = np.frombuffer(data, dtype=np.uint8)[start:]
    total, quoted = 0, False
    for at in range(0, len(body), _BLOCK):
        part = body[at : at + _BLOCK]
        marks = part == ord(layout.delimiter)
        if (quotes := part == ord('"')).any() or quoted:
            inside = np.logical_xor.accumulate(quotes) ^ quoted
            marks, quoted = marks & ~inside, bool(inside[-1])
        total += int(np.count_nonzero(marks))
    if layout.delimiter != " " and total == len(index) * (layout.width - 1):
        return pd.Series(dtype=int)
    lines = io.TextIOWrapper(io.BytesIO(data[start:]), encoding="utf-8")
    rows = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.padded)
    try:
        sizes = pd.Series(np.fromiter(map(len, rows), dtype=int), index)
    except (csv.Error, ValueError):
        raise DataError(f"Its quotes do not pair up. {_ADVICE}") from None
    return sizes[sizes < named]


def _explained(message: str, skipped: int) -> str:
    if long := re.search(r"in line (\d+), saw", message):
        return f"Line {int(long[1]) + skipped} has more cells than the header. {_ADVICE}"
    if unclosed := re.search(r"inside string starting at row (\d+)", message):
        return f"A quote on line {int(unclosed[1]) + skipped + 1} is never closed. {_ADVICE}"
    return message.strip()
