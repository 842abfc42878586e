"""From cells to typed columns. Text, workbooks, frames and partitions all take this one route."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypedDict

import numpy as np
import pandas as pd
from pandas.api import types

from sojourn.arguments import Labels, check_choice
from sojourn.data import dates, numerals
from sojourn.data.dates import ORDERS
from sojourn.data.labels import folded, label, matching, tidied
from sojourn.errors import DataError
from sojourn.wording import choices

EVERY = "*"  # among columns
Missing: TypeAlias = Labels | float | Iterable[float] | Mapping[str, Labels | Iterable[float]]
_TEXT = pd.Series(["text"]).dtype  # object before pandas 3


class CellOptions(TypedDict, total=False):
    """How cells are written, as `read_table` describes it."""

    missing: Missing
    not_missing: Labels
    decimal: str | None
    dates: str | None


class Words(NamedTuple):
    """A column whose format gives it no type: a code for each cell (-1 if empty) into `texts`."""

    codes: np.ndarray
    texts: list[str]

    @classmethod
    def of(cls, cells: pd.Series | np.ndarray) -> "Words":
        codes, values = pd.factorize(cells)
        return cls(codes, values.tolist())


class Typed(NamedTuple):
    cells: pd.Series | np.ndarray
    n_coded: int = 0  # cells that held one of the user's codes for a missing value
    errors: Mapping[str, np.ndarray] = {}  # a spreadsheet's, with their rows


@dataclass(frozen=True)
class CellRules:
    """`CellOptions`, checked, with the columns that stay as written."""

    missing: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by column
    not_missing: frozenset[str] = frozenset()
    decimal: str | None = None
    dates: str | None = None
    text: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        missing: Missing = (),
        not_missing: Labels = (),
        decimal: str | None = None,
        dates: str | None = None,
        text: Sequence[str] = (),
    ) -> "CellRules":
        for name, value, known in (("decimal", decimal, numerals.MARKS), ("dates", dates, ORDERS)):
            if value is not None:
                check_choice(name, value, known)
        by_column = missing if isinstance(missing, Mapping) else {EVERY: missing}
        codes = {str(name): _words(words) for name, words in by_column.items()}
        return cls(codes, _words(not_missing), decimal, dates, text)

    def check_columns(self, names: Sequence[str]) -> None:
        for name in self.missing.keys() - {EVERY}:
            if matching(name, names) is None:
                raise DataError(
                    f"A missing code is given for {name!r}, but there is no such column. "
                    f"{choices(name, names)}"
                )

    def keeps_text(self, name: str) -> bool:
        return EVERY in self.text or folded(name) in map(folded, self.text)

    def codes_for(self, name: str) -> frozenset[str]:
        own = (c for key, c in self.missing.items() if folded(key) in (EVERY, folded(name)))
        return frozenset[str]().union(*own) - self.not_missing


def _words(words: object) -> frozenset[str]:
    several = words if isinstance(words, Iterable) and not isinstance(words, str) else [words]
    return frozenset(label(word) for word in several if word is not None)


def typed(name: str, column: Words | pd.Series, rules: CellRules) -> Typed:
    """A column with its missing cells emptied. `Words` become numbers if all are, beyond doubt.

    A column in doubt stays text, so that it is refused only if it is used.
    """
    declared = rules.codes_for(name)
    if isinstance(column, Words):
        codes, texts = column.codes, tidied(column.texts)
    else:
        column = _plain(column)
        if rules.keeps_text(name) and column.dtype.kind in "iufb":
            codes, values = pd.factorize(column)
            return typed(name, Words(codes, list(map(label, values.tolist()))), rules)
        kind = types.infer_dtype(column)
        if not (declared or kind in ("string", "mixed", "mixed-integer")):
            return Typed(column)
        try:
            codes, values = pd.factorize(column)
        except (TypeError, NotImplementedError):  # lists or records, which no model can use
            return Typed(column)
        texts = tidied(
            list(map(str, values.array if values.dtype == "float32" else values.tolist()))
        )

    coded, errors = is_code(texts, declared, rules.decimal), _sheet_errors(texts, declared, rules)
    blank = np.append(coded, True)
    # A category is a level by the user's own word, whatever it is called.
    if isinstance(column, Words) or column.dtype != "category":
        blank[:-1] |= pd.Index(texts, dtype=object).isin(numerals.MISSING - rules.not_missing)
    blank[errors] = True
    n_coded = int(np.append(coded, False)[codes].sum()) if coded.any() else 0
    found = n_coded, {texts[code]: codes == code for code in errors}
    is_kept = not (numerals.MISSING & rules.not_missing).isdisjoint(
        texts if rules.not_missing else ()
    )
    if isinstance(column, Words):
        for code in np.flatnonzero(blank[:-1]).tolist():
            texts[code] = ""
        numbers = None if is_kept or rules.keeps_text(name) else _numbers(texts, rules.decimal)
        if numbers is not None:
            cells = np.append(numbers, np.nan)[codes]
            is_whole = (np.abs(cells) < 2**53).all() and (cells == np.round(cells)).all()
            return Typed(cells.astype(np.int64) if is_whole else cells, *found)
        if rules.decimal == ",":
            texts = [re.sub(r"^(\d+),00?$", r"\1", text) if "," in text else text for text in texts]
        distinct = pd.array([text or None for text in texts] + [None], dtype=_TEXT)
        column = pd.Series(distinct.take(codes), copy=False)
    elif blank[:-1].any():
        is_long = column.dtype.kind in "iu" and np.abs(column).max() >= 2**53
        column = _plain((column.astype("Int64") if is_long else column).mask(blank[codes]))
    return Typed(column.astype("category") if is_kept else column, *found)


def _plain(column: pd.Series) -> pd.Series:
    """Numbers and factors in pandas's own types, however they were stored."""
    if isinstance(column.dtype, pd.ArrowDtype) and "dictionary" in column.dtype.name:
        return column.array.__arrow_array__().to_pandas().set_axis(column.index)  # type: ignore[attr-defined]
    kind = types.infer_dtype(column) if column.dtype.kind == "O" else None
    if kind in ("integer", "decimal"):
        known = column.dropna().tolist()
        if all(abs(value) < 2**63 and value == int(value) for value in known):
            cells = [None if pd.isna(value) else int(value) for value in column.tolist()]
            return pd.Series(pd.array(cells, dtype="Int64"), column.index)
    if kind in ("floating", "mixed-integer-float", "decimal"):
        return column.astype(object).where(column.notna(), np.nan).astype(float)
    return column


def is_code(texts: list[str], codes: frozenset[str], decimal: str | None) -> np.ndarray:
    """Which texts are one of `codes`, however the number or the date is written."""
    if not (codes and texts):
        return np.zeros(len(texts), dtype=bool)
    found = pd.Index(texts, dtype=object).isin(codes)
    values = [numerals.number(code, mark) for code in codes for mark in "." + (decimal or "")]
    if not np.isnan(values).all():
        found |= np.isin(numerals.readings(texts, decimal)[0], values)
    days = [code for code in codes if re.search(r"\d[-/.]\w+[-/.]\d", code)]
    if days and re.search(r"\d[-/.]\w+[-/.]\d", " ".join(texts[:20])):
        found |= _as_days(texts).isin(_as_days(days).dropna())
    return found


def _sheet_errors(texts: list[str], declared: frozenset[str], rules: CellRules) -> list[int]:
    """Those such as #REF!, which are neither values nor labels, unless the user has spoken."""
    joined = "".join(texts)
    if not any(sign in joined for sign in numerals.ERROR_SIGNS):
        return []
    settled = declared | rules.not_missing
    return [
        i for i, text in enumerate(texts) if numerals.is_sheet_error(text) and text not in settled
    ]


def _numbers(texts: list[str], decimal: str | None) -> np.ndarray | None:
    for some in (texts[:20], texts):  # a few first, as most text shows itself at once
        values, *others = numerals.readings(some, decimal)
        if not all(numerals.is_no_value(some[i]) for i in np.flatnonzero(~np.isfinite(values))):
            return None
    only_signs = np.isnan(values).all() and any(texts)
    return None if others or only_signs or numerals.any_code(texts) else values


def stacked(parts: Sequence[pd.Series]) -> pd.Series:
    """Columns end to end. If some hold numbers and some text, all are text."""
    filled = [part for part in parts if part.notna().any()] or list(parts)
    if all(part.dtype == "category" for part in filled):
        levels = dict.fromkeys(level for part in filled for level in part.cat.categories)
        dtype = pd.CategoricalDtype(list(levels))
        parts = [part.astype(object).astype(dtype) for part in parts]
    elif len({part.dtype.kind == "O" for part in filled}) > 1:
        parts = [part.astype(object).map(label, na_action="ignore") for part in parts]
    elif len(filled) < len(parts):  # an empty column says nothing about the type
        like = filled[0].iloc[:0].reset_index(drop=True)
        parts = [p if p.notna().any() else like.reindex(range(len(p))) for p in parts]
    return pd.concat(parts, ignore_index=True)


def _as_days(texts: Sequence[str]) -> pd.DatetimeIndex:
    """For comparing only. The year 9999 is a common code, and pandas 2 reads none after 2262."""
    early = [text.replace("9999", "2261") for text in texts]
    return dates.any_order(dates.readings(early, None))
