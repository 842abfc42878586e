"""Lines below the header that are not data: repeated headers, remarks and totals."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sojourn.data.labels import folded, is_number

_FOOT = 30  # the last rows, among which footnotes are looked for
_TOTAL = re.compile(r"(grand )?totals?:?")
_STATISTIC = re.compile(r"(mean|average|median|sum|count|sd|min|max|n):?")  # or a group's name
_REMARK = re.compile(r"(sources?|notes?) ?:|[*#†].*\s")


def non_data_rows(frame: pd.DataFrame, lone: pd.Index) -> Iterator[tuple[np.ndarray, str]]:
    """Masks over the rows, each with what those rows are. `lone` lines hold no delimiter."""
    headers = _headers(frame)
    yield headers, "the header again"
    foot = _foot(frame) & ~headers
    yield foot, "totals or notes below the data"
    if len(lone) and frame.shape[1] > 2:
        yield frame.index.isin(lone) & ~foot, "text that is not split into cells"


def _headers(frame: pd.DataFrame) -> np.ndarray:
    found = np.zeros(len(frame), dtype=bool)
    named = [(name, column) for name, column in frame.items() if not name.startswith("column ")]
    # One such row makes every column text.
    if len(named) > 1 and all(column.dtype.kind == "O" for _, column in named):
        rows = np.arange(len(frame))
        for name, column in reversed(named):  # ids, which have the most values, tend to be first
            codes, texts = pd.factorize(column.iloc[rows])
            alike = np.array([folded(text) == folded(name) for text in texts.tolist()] + [False])
            rows = rows[alike[codes]]
        found[rows] = True
    return found


def _foot(frame: pd.DataFrame) -> np.ndarray:
    found = np.zeros(len(frame), dtype=bool)
    first = frame.iloc[:, 0]
    if first.dtype.kind != "O":
        return found
    numbered = is_number(str(first.iloc[0]))
    for row in range(len(frame) - 1, max(len(frame) - _FOOT, 0), -1):
        if not isinstance(cell := first.iloc[row], str):
            break
        text = folded(cell)
        is_alone = frame.shape[1] > 1 and frame.iloc[row, 1:].isna().all()
        is_apart = frame.index[row] > frame.index[row - 1] + 1
        is_word = numbered and not re.search(r"\d\S*$", text)  # unlike the class 6+
        is_remark = _REMARK.match(text) or (is_alone and (is_word or (is_apart and " " in text)))
        is_summary = _TOTAL.fullmatch(text) or (numbered and _STATISTIC.fullmatch(text))
        if not (is_remark or is_summary) or (first == cell).sum() > 1:
            break
        found[row] = True
    return found
