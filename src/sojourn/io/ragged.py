"""Rows of a delimited file that do not match its header: too long, too short, or run together."""

import csv
import io
import re

import numpy as np
import pandas as pd

from sojourn.data.cells import Words
from sojourn.errors import DataError

_ADVICE = "Put quotes around a cell that holds the delimiter, and double any quote inside it."
_FIGURES = re.compile(r"[+-]?[\d.,]*\d(?:[eE][+-]?\d+)?")


def _too_long(line: int) -> DataError:
    return DataError(f"Line {line} has more cells than the header. {_ADVICE}")


def explained(error: pd.errors.ParserError, skipped: int) -> DataError:
    """pandas's complaint in plain words, given the lines of the file that it did not count."""
    if long := re.search(r"in line (\d+), saw", str(error)):
        return _too_long(int(long[1]) + skipped)
    if unclosed := re.search(r"inside string starting at row (\d+)", str(error)):
        line = int(unclosed[1]) + skipped + 1
        return DataError(f"A quote on line {line} is never closed. {_ADVICE}")
    return DataError(str(error).strip())


def refuse_overflow(beyond_header: list[Words], index: pd.Index) -> None:
    for column in beyond_header:
        filled = np.array([bool(text.strip()) for text in column.texts] + [False])[column.codes]
        if filled.any():
            raise _too_long(index[filled.argmax()])


def refuse_swallowed(cells: list[Words], index: pd.Index, delimiter: str) -> None:
    """Two stray quotes in a column, such as ditto marks, make one cell of the rows between."""
    last = len(cells) - 1
    for position, column in enumerate(cells):
        for code, text in enumerate(column.texts):
            counts = [line.count(delimiter) for line in text.split("\n")] if "\n" in text else []
            if last > 1 and counts == [last - position, *[last] * (len(counts) - 2), position]:
                start = index[(column.codes == code).argmax()]
                raise DataError(
                    f"A quote on line {start} is closed on line {start + len(counts) - 1}, which "
                    f"makes one cell of several rows. Remove those quotes. {_ADVICE}"
                )


def row_sizes(body: str, delimiter: str, index: pd.Index) -> pd.Series:
    """By line, the number of cells in each row."""
    rows = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True)
    try:
        return pd.Series(np.fromiter(map(len, rows), dtype=int), index)
    except (csv.Error, ValueError):
        raise DataError(f"Its quotes do not pair up. {_ADVICE}") from None


def in_doubt(frame: pd.DataFrame, short: np.ndarray) -> np.ndarray:
    """Which `short` rows may have lost a cell, and not merely left off empty ones at the end.

    A lost cell moves the row's last value to the left. So that value must look like one that a
    longer row has there, in a column that is like no later one. An empty column may be like any.
    """
    filled = frame.notna().to_numpy()
    last = filled.shape[1] - 1 - filled[:, ::-1].argmax(axis=1)
    doubtful, later = short.copy(), set[str]()
    for position in range(frame.shape[1] - 1, last[short].min() - 1, -1):
        if not filled[:, position].any():
            break
        codes, looks = _looks(frame.iloc[:, position])
        if later.isdisjoint(looks):
            ending = short & (last == position)
            known = {looks[code] for code in np.unique(codes[filled[:, position] & ~ending])}
            doubtful[ending] = np.array([look not in known for look in looks])[codes[ending]]
        later.update(looks)
    # A last row that is like no other may be where the file was cut.
    doubtful[-1] |= short[-1] and (last[short] == last[-1]).sum() == 1
    return doubtful


def _looks(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """A code for each filled cell, and what its text looks like if all numbers look alike."""
    if column.dtype.kind in "if":
        return np.zeros(len(column), dtype=int), ["0"]
    codes, texts = pd.factorize(column)
    return codes, [_FIGURES.sub("0", text).casefold() for text in texts.tolist()]
