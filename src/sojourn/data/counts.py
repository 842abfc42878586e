"""Counts of moves: one for each subject, or a frequency table."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import ByLabel
from sojourn.data import columns
from sojourn.data.table import Rows, Table, as_frame, origin_of
from sojourn.errors import DataError, ModelError
from sojourn.notes import in_python, left_out, option
from sojourn.wording import counted, quoted

_USUAL = {
    "count": ("count", "counts", "moves"),
    "frequency": ("frequency", "freq"),
    "exposure": ("exposure",),
    "or_more": ("or_more",),
}
_ID = re.compile(r"(^|[\W_])(id|subject|person|row|index|unnamed)($|[\W_])|^$")
_MOST_CLASSES = 200  # rows of what may be a frequency table
_OPEN = r"^\s*(?:(?:>=|≥)\s*(\d+)|(\d+)\s*(?:\+|or more))\s*$"


class Counts:
    """How many moves each subject made.

    Columns with the very names of these arguments are used unless others are named. Rows with a
    missing value are left out and counted in `dropped`. `moves`, `copies`, `times` and `is_open`
    run over the rows of `table`.

    Parameters
    ----------
    data
        A list, array or Series of counts, a dict from count to frequency, or a frame.
    count
        The column of counts.
    frequency
        The column with the number of subjects in each row.
    exposure
        The column of times at risk; by default 1.
    or_more
        A column that is 1 where the count is only a lower bound, as one written `6+` is.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.Counts({0: 120, 1: 45, "2+": 35}).is_open.tolist()
    [False, False, True]
    """

    def __init__(
        self,
        data: ArrayLike | ByLabel[float] | Rows,
        *,
        count: str | None = None,
        frequency: str | None = None,
        exposure: str | None = None,
        or_more: str | None = None,
    ) -> None:
        table = Table(_frame(data))
        given = {"count": count, "frequency": frequency, "exposure": exposure, "or_more": or_more}
        names = _chosen(table, given)
        _refuse_tabulated(table, names, count is not None)
        self.count, self.frequency = names["count"], names.get("frequency")
        self.notes = [*origin_of(table.frame).notes]
        self.notes += [
            f"The column {name!r} is read as the "
            f"{role.replace('or_more', 'mark of an open class')}."
            for role, name in names.items()
            if given[role] is None and role in ("exposure", "or_more")
        ]
        moves, is_open = _with_open_classes(table, self.count)
        values = {role: columns.numbers(table, n) for role, n in names.items() if role != "count"}
        copies, times = (
            values.get(role, np.ones(len(table))) for role in ("frequency", "exposure")
        )
        marks = np.nan_to_num(values.get("or_more", np.zeros(len(table))))

        def refuse(role: str, bad: np.ndarray, fault: str) -> None:
            if bad.any():
                name = names[role]
                cell = table.column(name).iloc[bad.argmax()]
                raise DataError(f"{name!r} is {cell} at {table.where(bad)}. {fault}")

        refuse(
            "count",
            moves < 0,
            "A count of moves cannot be negative, and net changes do not identify how often "
            "people move. Correct it, or leave it empty if it is a code for a missing value.",
        )
        refuse(
            "count",
            moves % 1 > 0,
            "Counts are whole numbers. Rates and averages identify the mean rate, but not how "
            "people differ: give the count itself, with the time watched as the exposure.",
        )
        refuse("frequency", (copies < 0) | (copies % 1 > 0), "It should be a number of subjects.")
        refuse(
            "exposure",
            (times < 0) | (times == 0) & (moves > 0),
            "It should be the time watched, which is above 0 for anyone who moved.",
        )
        refuse("or_more", (marks != 0) & (marks != 1), "It should be 1 for an open class, else 0.")

        self.dropped: list[str] = []
        lacking = np.isnan(moves + copies + times)
        is_open |= marks == 1
        empty = ~lacking & ((times == 0) | is_open & (moves == 0))
        for rows, reason in ((lacking, "a missing value"), (empty, "no exposure, or '0 or more'")):
            if rows.any():
                self.dropped.append(left_out(rows.sum(), f"with {reason}", table.where(rows)))
        keep = ~(lacking | empty) & (copies > 0)
        if not keep.any():
            raise DataError(" ".join(["There are no counts to fit.", *self.dropped]))
        self.table, self.moves = table.take(keep), moves[keep]
        self.copies, self.times, self.is_open = copies[keep], times[keep], is_open[keep]

    def __repr__(self) -> str:
        return f"<Counts of {counted(self.copies.sum(), 'subject')}>"


def _frame(data: Any) -> pd.DataFrame:
    if isinstance(data, Mapping) and all(np.ndim(value) == 0 for value in data.values()):
        return pd.DataFrame({"count": list(data), "frequency": list(data.values())})
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return as_frame(data)
    if isinstance(data, pd.Series):
        if _from_value_counts(data):
            raise DataError(
                "This Series may have come from value_counts(). If it is a frequency table, pass "
                "dict(series); if it has a count for each subject, pass list(series)."
            )
        return data.to_frame("count")
    try:
        cells: Any = data if hasattr(data, "__array__") else np.array(list(data), dtype=object)
    except (TypeError, ValueError):
        cells = None
    if isinstance(data, str) or np.ndim(cells) != 1:
        raise DataError(
            "Expected counts: a flat list, array or Series, a dict from count to frequency, or a "
            f"frame; not this {type(data).__name__}. For a file, use {in_python('sj.read_counts')}."
        )
    return pd.DataFrame({"count": pd.Series(cells).infer_objects()})


def _from_value_counts(series: pd.Series) -> bool:
    index = series.index
    if series.name != "count" or series.dtype.kind != "i" or len(series) < 2:
        return False
    # A column of a frame keeps the numbers of its rows, and `value_counts` has no zeros.
    is_plain = index.name is None and index.is_monotonic_increasing and index[-1] == len(index) - 1
    falls = series.is_monotonic_decreasing and series.iloc[0] > 3 * series.iloc[-1]
    is_numbered = index.dtype.kind in "if" and index.is_unique and index.min() <= 1
    return bool(is_numbered and series.min() > 0 and (falls or not is_plain))


def _refuse_tabulated(table: Table, names: dict[str, str], named: bool) -> None:
    """Refuse a frequency table that would be read as a row for each subject."""
    if "frequency" in names or not 3 <= len(table) <= _MOST_CLASSES:
        return
    whole = {}
    for name in table.names:
        with contextlib.suppress(DataError):
            values = _with_open_classes(table, name)[0]
            if (values[~np.isnan(values)] % 1 == 0).all() and (values > 0).any():
                whole[name] = values[~np.isnan(values)]

    def lists_counts(name: str) -> bool:
        values = whole[name]
        return len(np.unique(values)) == len(values) and values.min() in (0, 1)

    count = names["count"]
    others = [n for n in whole if n not in names.values() and not _ID.search(n.casefold())]
    if count not in whole:
        return
    if lists_counts(count) and np.isin([1, 2], whole[count]).all():
        pairs = [(count, name) for name in others if whole[name].sum() > 4 * len(table)]
    else:  # a column called 'count' often holds the frequencies
        pairs = [(name, count) for name in others if lists_counts(name) and not named]
    if pairs:
        moves, people = pairs[0]
        other = people if moves == count else moves
        raise DataError(
            f"This looks like a frequency table, with the number of moves in {moves!r} and of "
            f"subjects in {people!r}. If so, give {option('count', moves)} and "
            f"{option('frequency', people)}. If each row is a subject, remove {other!r}."
        )


def _chosen(table: Table, given: dict[str, str | None]) -> dict[str, str]:
    """The column for each role: the one named, else one with the usual name."""
    names = {role: table.resolve(name) for role, name in given.items() if name is not None}
    if len(set(names.values())) < len(names):
        raise ModelError("count, frequency, exposure and or_more must name different columns.")
    for role in [role for role in _USUAL if role not in names]:
        free = [name for name in table.names if name not in names.values()]
        usual = [name for name in free if name.strip().casefold() in _USUAL[role]]
        if len(usual) == 1:
            names[role] = usual[0]
    if "count" not in names:
        free = [name for name in table.names if name not in names.values()]
        if len(free) != 1:
            raise DataError(
                f"Which of {quoted(free, 12)} holds the counts of moves? Name it, and any column "
                "of frequencies, as in sj.Counts(frame, count=..., frequency=...) or with --count."
            )
        names["count"] = free[0]
    return names


def _with_open_classes(table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A column's numbers, and which were written as `6+`, `>=6` or `6 or more`."""
    column = table.column(name)
    if column.dtype.kind in "iufb":
        return columns.numbers(table, name), np.zeros(len(table), dtype=bool)
    text = column.astype("string")
    bare = text.str.replace(_OPEN, r"\1\2", regex=True)
    is_open = (bare != text).fillna(False).to_numpy(dtype=bool, copy=True)
    return columns.numbers(table.with_columns({name: bare.to_numpy()}), name), is_open
