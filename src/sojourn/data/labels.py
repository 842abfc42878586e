"""Labels are text: `1`, `1.0` and `"1"` name one state or level."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_WHOLE = re.compile(r"([+-]?\d+)\.0+")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_DIGITS = re.compile(r"(?<![\d.])\d+")  # but not decimals
_UNSEEN = "\0\ufeff\u200b"  # padding that `str.strip` leaves
_SPACES = dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000], " ")


def tidy(text: str) -> str:
    """Without padding, and with each accent and space stored one way."""
    return unicodedata.normalize("NFC", text.strip().strip(_UNSEEN).strip()).translate(_SPACES)


def tidied(texts: list[str]) -> list[str]:
    """`tidy` for many texts, which seldom need it."""
    joined = "".join(texts)
    if not joined.isascii() or "\0" in joined:
        return list(map(tidy, texts))
    return list(map(str.strip, texts))


@lru_cache(maxsize=4096)
def folded(text: str) -> str:
    """Equal for texts that differ only in padding, letter case or the width of letters."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def label(value: object) -> str:
    """The text that names `value`."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = tidy(str(value))
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def in_order(labels: Iterable[str]) -> tuple[str, ...]:
    """Sorted by value if all are numbers, and otherwise as text, but with G2 before G10."""
    ordered = sorted(labels)
    if all(map(is_number, ordered)):
        return tuple(sorted(ordered, key=float))
    return tuple(sorted(ordered, key=partial(_DIGITS.sub, lambda run: run[0].zfill(20))))


def integers(column: pd.Series) -> np.ndarray | None:
    """The cells of a plain column of whole numbers, which has shortcuts; else None."""
    is_plain = column.dtype.kind == "i" and isinstance(column.dtype, np.dtype) and len(column)
    return column.to_numpy() if is_plain else None


def distinct(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """A code for each cell (-1 if missing), and the values in the order of their codes."""
    if isinstance(cells := column.array, pd.Categorical):
        is_used = (
            np.bincount(cells.codes.astype(np.intp) + 1, None, len(cells.categories) + 1)[1:] > 0
        )
        if is_used.all():
            return cells.codes.astype(np.intp), cells.categories
        return np.append(np.cumsum(is_used) - 1, -1)[cells.codes], cells.categories[is_used]
    codes, values = pd.factorize(column)
    return codes, pd.Index(values)


def coded(column: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """A code for each cell (-1 if missing or blank), and the labels in order.

    A categorical column keeps its own order.
    """
    codes, values = distinct(column)
    texts = [label(value) for value in values.tolist()]
    names = dict.fromkeys(filter(None, texts))
    labels = tuple(names) if isinstance(column.dtype, pd.CategoricalDtype) else in_order(names)
    return recoded(codes, texts, labels), labels


def recoded(codes: np.ndarray, old: Sequence[str | None], new: Sequence[str]) -> np.ndarray:
    """Codes into `old` as codes into `new`; -1 for a label that `new` lacks."""
    position = {name: code for code, name in enumerate(new)}
    lookup = [-1 if name is None else position.get(name, -1) for name in old]
    return np.array([*lookup, -1], dtype=np.int32)[codes]


def categorical(codes: ArrayLike, labels: Iterable[str]) -> pd.Categorical:
    """A column from its codes (-1 if missing), with the labels in this order."""
    return pd.Categorical.from_codes(codes, dtype=_dtype(tuple(labels)))


@lru_cache(64)
def _dtype(labels: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(labels))


def matching(name: str, known: Sequence[str]) -> str | None:
    """The one of `known` that `name` means, ignoring case only where that leaves no doubt."""
    if name in known:
        return name
    key = folded(name)
    alike = [other for other in known if folded(other) == key]
    return alike[0] if len(alike) == 1 else None


def case_variants(labels: Iterable[str]) -> list[str]:
    """The labels that differ from another only in letter case or a final full stop."""
    groups = defaultdict(list)
    for name in labels:
        groups[folded(name).rstrip(".")].append(name)
    return [name for group in groups.values() if len(group) > 1 for name in group]
