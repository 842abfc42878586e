"""A column as numbers, times or subjects."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from sojourn.data import dates, numerals
from sojourn.data.labels import integers, label, tidied, tidy
from sojourn.data.table import ROW, Table, origin_of
from sojourn.errors import DataError, ModelError
from sojourn.notes import option
from sojourn.wording import choices

DAYS_IN = {
    "years": 365.25,
    "months": 365.25 / 12,
    "weeks": 7.0,
    "days": 1.0,
    "hours": 1 / 24,
    "minutes": 1 / 1440,
    "seconds": 1 / 86400,
}
_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_CORRECT = "Correct the cell, or leave it empty if the value is missing."
SERIAL_DAYS = (25_569, 55_153)  # 1970 to 2050, as spreadsheets count
_DAY_ZERO = pd.Timestamp("1899-12-30")
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?[eE]\+(?:1[1-9]|[2-9]\d)")


class _Cells(NamedTuple):
    """A column's distinct texts, apart from those that mean no value."""

    table: Table
    name: str
    codes: np.ndarray
    texts: list[str]

    @classmethod
    def of(cls, table: Table, name: str) -> "_Cells":
        codes, values = pd.factorize(table.column(name))
        texts = [tidy(str(value)) for value in values.tolist()]
        kept = np.array([not numerals.is_no_value(text) for text in texts] + [False])
        codes = np.where(kept, np.cumsum(kept) - 1, -1)[codes]
        return cls(table, name, codes, [t for t, keep in zip(texts, kept, strict=False) if keep])

    def spread(self, values: np.ndarray) -> np.ndarray:
        return np.append(values, np.nan)[self.codes]

    def example(self, which: np.ndarray) -> str:
        """Such as `'x' at line 3`, for a mask over `texts`."""
        rows = np.append(which, False)[self.codes]
        return f"{self.texts[self.codes[rows.argmax()]][:80]!r} at {self.table.where(rows)}"

    def require(self, good: np.ndarray, kind: str) -> None:
        if not good.all():
            remedy = _CORRECT
            if self.table.frame.index.name == ROW:
                remedy += f" If it is a value label, give {option('codes', True)}."
            raise DataError(
                f"Column {self.name!r} should hold {kind}, but has {self.example(~good)}. {remedy}"
            )


def numbers(table: Table, name: str) -> np.ndarray:
    """Floats, with NaN for missing cells. A cell that is not a finite number is an error."""
    column = table.column(name)
    if column.dtype == object and types.infer_dtype(column) in _NUMERIC_OBJECTS:
        column = column.where(column.notna(), np.nan).astype(float)
    if column.dtype.kind in "iufb":
        values = column.to_numpy(dtype=float, na_value=np.nan)
        if not np.isinf(values).any():
            return values
    cells = _Cells.of(table, name)
    values, *others = table.readings(cells.texts)
    cells.require(np.isfinite(values), "numbers")
    if others:
        raise DataError(
            f"Column {name!r} reads two ways: {cells.example(values != others[0])} may have a "
            "decimal mark or a thousands separator. Give the decimal mark: "
            f"{option('decimal', '.')} or {option('decimal', ',')}."
        )
    return cells.spread(values)


class Times(NamedTuple):
    values: np.ndarray
    unit: str | None  # None where the column held plain numbers
    origin: pd.Timestamp | None  # the date at time 0


def times(table: Table, name: str, unit: str | None = None) -> Times:
    """Numbers as they are; dates and durations in `unit`, dates from the earliest.

    The unit is years by default, or seconds for clock times such as 01:02:03.
    """
    if unit is not None and unit not in DAYS_IN:
        raise ModelError(f"Unknown time unit {unit!r}. {choices(str(unit), list(DAYS_IN))}")
    found = _times(table, name, unit)
    if found.origin is not None and not pd.isna(found.origin):
        _refuse_placeholders(table, name, found)
    return found


def _refuse_placeholders(table: Table, name: str, found: Times) -> None:
    """Programs write their day zero, or the year 9999, where there is no date."""
    origin: Any = found.origin
    years = found.values * (DAYS_IN[str(found.unit)] / DAYS_IN["years"])
    false = years > 9000 - origin.year
    if f"{origin:%Y-%m-%d}" in ("1899-12-30", "1899-12-31", "1900-01-01"):
        later = years[years > 0.01]
        false |= (years <= 0.01) & (len(later) > 0 and later.min() > 30)
    if false.any():
        raise DataError(
            f"Column {name!r} has {str(table.column(name).iloc[false.argmax()])!r} at "
            f"{table.where(false)}, which stands for no date. {_CORRECT}"
        )


def are_serial_days(values: np.ndarray) -> bool:
    return _all_between(values, *SERIAL_DAYS)


def _all_between(values: np.ndarray, low: float, high: float) -> bool:
    """Apart from missing ones. The first few usually settle it."""
    if (values[:100] <= low).any():
        return False
    return bool(
        low < np.fmin.reduce(values, initial=np.inf) <= np.fmax.reduce(values, initial=0) < high
    )


def _times(table: Table, name: str, unit: str | None) -> Times:
    column: Any = table.column(name)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "mM":
        return _elapsed(column, unit)
    if column.dtype.kind in "iufb" or _mostly_numbers(column):
        values = numbers(table, name)
        if unit in ("years", "months", "weeks") and are_serial_days(values):
            return _elapsed(_DAY_ZERO + pd.to_timedelta(values, unit="D"), unit)
        if (cells := _packed_dates(table, name, values)) is None:
            return Times(values, unit, None)
    elif types.infer_dtype(column) == "timedelta":
        return _elapsed(pd.to_timedelta(column), unit)
    elif column.dtype != "category" and (stamps := dates.timestamps(column)) is not None:
        return _elapsed(stamps, unit)
    else:
        cells = _Cells.of(table, name)
    if 2 * np.isfinite(dates.clock_seconds(cells.texts[:100])[0]).sum() > len(cells.texts[:100]):
        return _clock_times(cells, unit)
    elapsed = _elapsed(_dates(cells), unit)
    return elapsed._replace(values=cells.spread(elapsed.values))


def _mostly_numbers(column: pd.Series) -> bool:
    first = column.iloc[np.flatnonzero(column.notna())[:100]]
    texts = [text for text in map(label, first.tolist()) if not numerals.is_no_value(text)]
    return 2 * np.isfinite(numerals.readings(texts, None)[0]).sum() >= len(texts)


def _elapsed(column: Any, unit: str | None) -> Times:
    unit = unit or "years"
    origin = column.min() if column.dtype.kind == "M" else None
    elapsed = column if origin is None else column - origin
    days = (elapsed / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)
    return Times(days / DAYS_IN[unit], unit, origin)


def _packed_dates(table: Table, name: str, values: np.ndarray) -> _Cells | None:
    """Numbers such as 20200403 or 202004 as dates, since their differences would mean nothing."""
    if not _all_between(values, 1e5, 1e8):
        return None

    def written(numbers: np.ndarray) -> list[str]:
        return [label(number).zfill(8 if number > 1e6 else 6) for number in numbers]

    codes, distinct = pd.factorize(values)
    first, *_ = dates.readings(written(distinct[:100]), origin_of(table.frame).dates).values()
    if first.notna().mean() < 0.75:  # a few slips among dates are errors, not a sign of numbers
        return None
    return _Cells(table, name, codes, written(distinct))


def _dates(cells: _Cells) -> pd.DatetimeIndex:
    readings = dates.readings(cells.texts, origin_of(cells.table.frame).dates)
    first, *others = readings.values()
    if dates.are_seasons(cells.texts):
        raise DataError(
            f"Column {cells.name!r} holds spans of years, such as {cells.texts[0]!r}. Write each "
            "as one year, or as a full date."
        )
    cells.require(first.notna(), "numbers, or dates written one way such as 2020-04-03")
    if others:
        raise DataError(
            f"The dates in {cells.name!r} read more than one way, such as "
            f"{cells.example(first != others[0])}. Give the order of day, month and year: "
            f"{' or '.join(str(option('dates', order)) for order in readings)}."
        )
    if (swapped := dates.swapped(cells.texts, first)).any():
        raise DataError(
            f"In {cells.name!r}, a spreadsheet seems to have exchanged day and month: dates up to "
            f"the 12th are converted, such as {cells.example(swapped)}, and later ones are still "
            "text. Import the dates again in the right order, or write them all one way."
        )
    return first


def _clock_times(cells: _Cells, unit: str | None) -> Times:
    seconds, short = dates.clock_seconds(cells.texts)
    cells.require(np.isfinite(seconds), "times such as 01:02:03")
    if short.any() and unit not in ("hours", "minutes"):
        raise DataError(
            f"Column {cells.name!r} reads two ways: {cells.example(short)} may start with hours "
            f"or minutes. Say which: {option('time_unit', 'hours')} or "
            f"{option('time_unit', 'minutes')}."
        )
    unit = unit or "seconds"
    seconds[short] /= 60 if unit == "minutes" else 1
    return Times(cells.spread(seconds / round(86400 * DAYS_IN[unit])), unit, None)


def _refuse_rounded(table: Table, name: str, rows: np.ndarray) -> None:
    if rows.any():
        raise DataError(
            f"Column {name!r} has {str(table.column(name).iloc[rows.argmax()])!r} at "
            f"{table.where(rows)}: a long number that has lost its last digits, so different ids "
            "may have become one. Take the ids from their source again, as text."
        )


def groups(table: Table, name: str) -> tuple[np.ndarray, pd.Index]:
    """A code for each row's subject or cluster (-1 if missing), and their sorted names."""
    column = table.column(name)
    if (cells := integers(column)) is not None:
        if (cells[1:] >= cells[:-1]).all():
            starts = np.concatenate([[True], cells[1:] != cells[:-1]])
            return np.cumsum(starts) - 1, pd.Index(cells[starts])
        if cells.min() >= 0 and cells.max() < 4 * len(cells):  # a table is faster than hashing
            seen = np.zeros(int(cells.max()) + 1, dtype=bool)
            seen[cells] = True
            return (np.cumsum(seen) - 1)[cells], pd.Index(np.flatnonzero(seen))
    if types.is_numeric_dtype(column.dtype):
        if column.dtype.kind == "f":
            sizes = np.abs(column.to_numpy(dtype=float, na_value=np.nan))
            _refuse_rounded(table, name, np.isfinite(sizes) & (sizes >= 2**53))
        return pd.factorize(column, sort=True)
    codes, values = pd.factorize(column)
    written = values.tolist()
    plain = types.infer_dtype(values) == "string" and ".0" not in "".join(written)
    texts = tidied(written) if plain else list(map(label, written))
    if texts != written or "" in texts:
        merged, values = pd.factorize(pd.Index([text or None for text in texts]))
        codes, texts = np.append(merged, -1)[codes], values.tolist()
    if "+" in "".join(texts):
        rounded = [_ROUNDED.fullmatch(text) is not None for text in texts]
        _refuse_rounded(table, name, np.array([*rounded, False])[codes])
    order = np.array(sorted(range(len(texts)), key=texts.__getitem__), dtype=np.intp)
    if "".join(texts).isdecimal():  # in order of value, so that a file and a frame agree
        order = order[np.argsort(np.fromiter(map(len, texts), np.intp)[order], kind="stable")]
    rank = np.full(len(texts) + 1, -1)
    rank[order] = np.arange(len(texts))
    names = values if values.dtype.name != "category" else pd.Index(texts)
    return rank[codes], names.take(order)


def row_weights(table: Table) -> np.ndarray:
    """What each row counts for in a mean. A fit refuses faulty weights, with their lines."""
    weights, kind = np.ones(len(table)), table.weights
    if kind is not None and kind.column:
        weights = np.fmax(numbers(table, kind.column), 0.0)
    if kind is not None and kind.subpopulation:
        weights = weights * (membership(table, kind.subpopulation) == 1)
    return weights if weights.any() else np.ones(len(table))


def membership(table: Table, name: str) -> np.ndarray:
    """1 in a subpopulation's rows, 0 in the others, and NaN where the column does not say."""
    if table.dtype(name).kind not in "fiub":
        codes, labels = table.coded(name)
        answers = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
        if all(text.casefold() in answers for text in labels):
            return np.asarray(np.array([*(answers[t.casefold()] for t in labels), np.nan])[codes])
    values = numbers(table, name)
    if (other := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
        raise DataError(
            f"The subpopulation {name!r} should be 1 in its rows and 0 in the others, but is "
            f"{values[other][0]:g} at {table.where(other)}."
        )
    return values


def missing(table: Table, columns: Iterable[str]) -> np.ndarray:
    """Which rows lack a value in any of the columns."""
    gaps = np.zeros(len(table), dtype=bool)
    for name in columns:
        dtype = table.dtype(name)
        if dtype.kind not in "fiubmM":
            gaps |= table.coded(name)[0] < 0
        elif dtype.kind not in "iub" or not isinstance(dtype, np.dtype):
            gaps |= np.asarray(table.column(name).array.isna())
    return gaps


def is_numeric(table: Table, name: str) -> bool:
    return table.dtype(name).kind in "iuf"


def comparable(table: Table, name: str) -> np.ndarray:
    """A column as numbers, or as codes if it holds labels; NaN where it is missing."""
    if table.dtype(name).kind in "iufb":
        return numbers(table, name)
    codes = table.coded(name)[0]
    return np.where(codes < 0, np.nan, codes)
