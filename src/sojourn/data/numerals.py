"""Numbers and missing values as people write them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

# Missing in any column. `None`, `-` and `?` are not here, as they can be states.
MISSING = frozenset(["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", ".", "<NA>"])
# Missing among numbers or dates, in any letter case.
_NO_VALUE = {word.lower() for word in MISSING} | {"n.a.", "nat", "..", "?", "-", "--"}
_NO_VALUE |= {"#n/a", "#null!", "\N{EN DASH}", "\N{EM DASH}"}

MARKS = (".", ",")


def _grammar(mark: str, other: str) -> re.Pattern[str]:
    thousands = rf"[1-9]\d{{0,2}}(?:[{other} '\u2019]\d{{3}})+"
    digits = rf"(?:\d+|{thousands})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[+-]?(?:{digits})(?:[eE][+-]?\d+)?")


_GRAMMAR = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_AS_PYTHON = {
    ".": str.maketrans("", "", ", '\u2019"),
    ",": str.maketrans(",", ".", ". '\u2019"),
}
_CODE = re.compile(r"^[+-]?(0\d+|\d{16,})$", re.MULTILINE)
# Spreadsheets translate their errors. Most end in ! or ?, but #N/A does not in any language.
_SHEET_ERROR = re.compile(r"#(\S{2,15}[!?]|[^\W\d]/[^\W\d]|NV|GETTING_DATA|##+)|Err:\d{3}")
ERROR_SIGNS = ("#", "Err:")  # one of which starts every error


def is_sheet_error(text: str) -> bool:
    """Whether a cell is a spreadsheet's error, such as #REF!, and so neither value nor label."""
    return _SHEET_ERROR.fullmatch(text) is not None


def is_no_value(text: str) -> bool:
    return text.lower() in _NO_VALUE


def any_code(texts: Iterable[str]) -> bool:
    """Whether some digits would lose something as a float: a leading zero, or their last places."""
    return _CODE.search("\n".join(texts)) is not None


def number(text: str, mark: str) -> float:
    """The value of `text` where `mark` is the decimal mark; NaN if it is not a number."""
    if not text.isascii():
        # Wide digits and no-break spaces, but not superscripts, which would pass for digits.
        text = "".join(
            c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text
        ).replace("\N{MINUS SIGN}", "-")
    return float(text.translate(_AS_PYTHON[mark])) if _GRAMMAR[mark].fullmatch(text) else np.nan


def _values(texts: Sequence[str], mark: str) -> np.ndarray:
    """`number` of each. Python itself reads plain figures as the grammar does, and far faster."""
    if re.fullmatch(rf"[0-9eE+{mark}-]*", "".join(texts)):
        with suppress(ValueError):
            return np.array([float(text.replace(",", ".") or "nan") for text in texts])
    return np.array([number(text, mark) for text in texts], dtype=float)


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that cells show, if they show no other. 1.5 shows one, and 1.500 does not."""
    shown: set[str] = set()
    for text in texts:
        if "." in text or "," in text:
            fitting = [mark for mark in MARKS if _GRAMMAR[mark].fullmatch(text)]
            shown.update(fitting if len(fitting) == 1 else ())
    return shown.pop() if len(shown) == 1 else None


def readings(texts: Sequence[str], mark: str | None) -> list[np.ndarray]:
    """The values of a column's cells: two arrays if they read as well with either decimal mark.

    `mark` is that of the rest of the file, if known. It yields only to one that reads more cells.
    """
    if any(text.endswith("%") for text in texts) and all(
        text.endswith("%") or is_no_value(text) for text in texts
    ):  # as fractions, which is how a workbook stores them
        return [values / 100 for values in readings([t.rstrip("% ") for t in texts], mark)]
    best: list[np.ndarray] = []
    fewest = len(texts) + 1
    for trial in sorted(MARKS, key=lambda other: other != mark):
        values = _values(texts, trial)
        unread = sum(not is_no_value(texts[i]) for i in np.flatnonzero(np.isnan(values)).tolist())
        if unread < fewest:
            best, fewest = [values], unread
        elif unread == fewest and not mark and not np.array_equal(values, best[0], equal_nan=True):
            best.append(values)
        if mark and not fewest:
            break
    return best
