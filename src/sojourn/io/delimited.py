"""CSV, TSV and the like."""

import csv
import gzip
import io
import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.data.cells import Words
from sojourn.data.labels import folded, tidied
from sojourn.data.numerals import decimal_mark
from sojourn.data.table import LINE
from sojourn.errors import DataError
from sojourn.io import ragged
from sojourn.io.grid import Grid, Request
from sojourn.io.header import Rows, find_header
from sojourn.notes import option

_HEAD = 1 << 20  # characters in which the header is looked for
_INTEGERS = re.compile(r"([+-]?(0|[1-9][0-9]{0,17}) )*+")
_DELIMITERS = "\t;|,"  # a comma last, as it may be a decimal mark
# Among more code pages than these, a short file with few accents is often misread.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_delimited(path: Path, request: Request) -> Grid:
    """Every cell as text. What kind of thing a column holds is decided later, for all formats."""
    import chardet

    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    encoding = (
        request.encoding
        or chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    )
    if encoding is None:
        raise DataError(
            "It does not look like text. Give a workbook its usual ending, such as .xlsx; for "
            f"text, name the encoding, as in {option('encoding', 'utf-8')}."
        )
    text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    lines = list(itertools.islice(io.StringIO(text[:_HEAD]), limits.PREAMBLE_LINES))
    delimiters = request.delimiter or _DELIMITERS
    if not request.delimiter and len(request.columns) != 1:  # one word may be in a title
        delimiters += " "
    used = [key for key in delimiters if key == "," or key in "".join(lines)] or delimiters[:1]
    views = {key: _rows(lines, key) for key in used}
    delimiter, at = find_header({key: rows for key, (rows, _) in views.items()}, request.columns)
    rows, ends = views[delimiter]
    header, width = rows[at], max(map(len, rows[at:]))

    body = text[len("".join(lines[: ends[at]])) :]
    try:
        frame = pd.read_csv(
            io.BytesIO(b"\n" + body.encode()),  # a line to skip, so that an empty body is no error
            sep=delimiter,
            names=range(width),
            skiprows=1,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ragged.explained(error, ends[at] - 1) from None
    cells = [Words.of(frame.pop(name)) for name in list(frame)]
    index, notes = _lines(cells, ends[at] + 1, len(frame))
    ragged.refuse_overflow(cells[len(header) :], index)
    cells, short = cells[: len(header)], None
    if notes:
        ragged.refuse_swallowed(cells, index, delimiter)
    named = max(i for i, name in enumerate(header) if name.strip()) + 1
    if named > 1 and "" in cells[named - 1].texts:  # pandas fills a short row without a word
        short = ragged.row_sizes(body, delimiter, index).loc[lambda sizes: sizes < named]
    if not request.encoding and encoding.lower() == "windows-1252":
        notes.append("Read as Windows-1252 text. If letters look wrong, name the encoding.")
    decimal = decimal_mark(itertools.chain(*rows[at + 1 :])) or ("." if delimiter == "," else None)
    decimal = decimal or decimal_mark(text for column in cells for text in column.texts)
    columns = [_as_label(*pair, request) for pair in zip(header, cells, strict=True)]
    return Grid(header, columns, index, decimal, rows[:at], notes, short)


def _as_label(name: str, column: Words, request: Request) -> Words | pd.Series:
    """A text file cannot say that an id or a state is text, so plain integers are numbers."""
    if folded(name) not in map(folded, request.labels) or request.rules.keeps_text(name):
        return column
    texts = tidied(column.texts)
    if not (_INTEGERS.fullmatch(" ".join([*texts, ""])) and " " not in "".join(texts)):
        return column
    return pd.Series(np.array(texts, dtype=np.int64)[column.codes])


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
