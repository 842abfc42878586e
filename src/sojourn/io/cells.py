"""From a file's cells to typed columns, with nothing lost on the way."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.data import numerals
from sojourn.data.labels import folded, tidied
from sojourn.io.header import Rows, Wanted

_TEXT = pd.Series(["text"]).dtype  # object before pandas 3


@dataclass(frozen=True)
class ReadOptions:
    """The checked arguments of `read_table`."""

    columns: Wanted
    text: Sequence[str] | bool
    labels: Sequence[str]
    sheet: str | int | None
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    missing: frozenset[str]  # in any column
    not_missing: frozenset[str]
    codes: bool

    def keeps_text(self, name: str, whole: bool = False) -> bool:
        """Whether a column must stay text, given whether it holds only plain whole numbers."""
        if self.text is True:
            return True
        return folded(name) in map(folded, [*(self.text or ()), *(() if whole else self.labels)])

    @property
    def missing_numbers(self) -> list[float]:
        values = (numerals.number(word, self.decimal or ".") for word in self.missing)
        return [value for value in values if not np.isnan(value)]


class Words(NamedTuple):
    """A column of text, held as a code for each cell (-1 if missing) into `texts`."""

    codes: np.ndarray
    texts: list[str]
    untyped: bool = True  # False where the file itself says that these are text

    @classmethod
    def of(cls, cells: Any) -> "Words":
        codes, values = pd.factorize(cells)
        return cls(codes, values.tolist())


@dataclass(frozen=True)
class Grid:
    """What a reader found. Columns are `Words`, or arrays if the format settles their type."""

    header: list[str]
    columns: list[Any]
    index: pd.Index
    decimal: str | None = None  # the file's decimal mark, if it is known
    preamble: Rows = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # By line, the number of cells in each row that has fewer than the header.
    short: pd.Series = field(default_factory=lambda: pd.Series(dtype=int))
    warnings: list[str] = field(default_factory=list)


def decimal_mark(columns: Iterable[Iterable[str]]) -> str | None:
    """The decimal mark that a file's cells show, if they show one and no other."""
    shown = set().union(*map(numerals.marks_shown, columns))
    return shown.pop() if len(shown) == 1 else None


def sheet_errors(column: Any, request: ReadOptions) -> list[int]:
    """The codes of a column's spreadsheet errors, apart from those the user has spoken for."""
    joined = "".join(column.texts) if isinstance(column, Words) else ""
    if not any(sign in joined for sign in numerals.ERROR_SIGNS):
        return []
    settled = request.missing | request.not_missing
    texts = enumerate(tidied(column.texts))
    return [code for code, text in texts if numerals.is_sheet_error(text) and text not in settled]


def typed(name: str, column: Any, request: ReadOptions, decimal: str | None) -> Any:
    """A column as numbers if every cell is one beyond doubt, and otherwise as tidied text.

    A column in doubt stays text, so that it is refused only if it is used.
    """
    if not isinstance(column, Words):
        if column.dtype.kind in "iuf" and request.missing_numbers:
            gaps = pd.Series(column).isin(request.missing_numbers).to_numpy(dtype=bool)
            return pd.Series(column).mask(gaps).array if gaps.any() else column
        return column
    texts = [text if text not in request.missing else "" for text in tidied(column.texts)]
    if (
        column.untyped
        and not request.keeps_text(name)
        and (values := _numbers(texts, decimal)) is not None
    ):
        values[np.isin(values, request.missing_numbers)] = np.nan
        cells = np.append(values, np.nan)[column.codes]
        is_whole = (np.abs(cells) < 2**53).all() and (cells == np.round(cells)).all()
        return cells.astype(np.int64) if is_whole else cells
    if decimal == ",":
        texts = [re.sub(r"^(\d+),00?$", r"\1", text) if "," in text else text for text in texts]
    return pd.Series([text or None for text in texts] + [None], dtype=_TEXT).array.take(
        column.codes
    )


def may_be_numbers(texts: list[str]) -> bool:
    return _all_read(texts, numerals.readings(texts, None)[0])


def _all_read(texts: list[str], values: np.ndarray) -> bool:
    return all(numerals.is_no_value(texts[i]) for i in np.flatnonzero(~np.isfinite(values)))


def _numbers(texts: list[str], decimal: str | None) -> np.ndarray | None:
    if not may_be_numbers(texts[:20]):  # a few first, as most text shows itself at once
        return None
    values, *others = numerals.readings(texts, decimal)
    only_signs = np.isnan(values).all() and any(texts)
    in_doubt = others or only_signs or numerals.any_code(texts)
    return values if _all_read(texts, values) and not in_doubt else None
