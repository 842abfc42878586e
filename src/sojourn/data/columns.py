"""A column as numbers, times or subjects."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from sojourn.data import dates, far_values, numerals
from sojourn.data.labels import folded, integers, label, tidied, tidy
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
_SHORT_UNITS = {"s": "seconds", "h": "hours", "d": "days", "y": "years", "sec": "seconds"}
_SHORT_UNITS |= {"min": "minutes", "hr": "hours", "wk": "weeks", "mo": "months", "yr": "years"}
_UNITS = _SHORT_UNITS | {unit[:-1]: unit for unit in DAYS_IN}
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
    if (plain := table.plain(name)) is not None and not np.isinf(plain).any():
        return plain.astype(float, copy=False)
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

    The unit is years by default, or seconds for clock times such as 01:02:03. Numbers whose column
    is named for another unit, as `Start (s)` is, are converted.
    """
    if unit is not None and unit not in DAYS_IN:
        raise ModelError(f"Unknown time unit {unit!r}. {choices(str(unit), list(DAYS_IN))}")
    found = _times(table, name, unit)
    if found.origin is not None and not pd.isna(found.origin):
        _refuse_placeholders(table, name, found)
        far_values.refuse_stray_dates(table, name, found.values * in_years(found.unit))
    elif found.origin is None and len(found.values) >= 20 and name not in table.derived:
        if is_numeric(table, name):
            far_values.refuse_codes(table, name, numbers(table, name), ["9", "-1"], reach=3)
        if (
            found.unit in (None, "years")
            and 1900 < np.median(found.values[:100]) < 2100
            and stated_unit(name) == "years"
        ):
            far_values.refuse_stray_dates(table, name, found.values)
    return found


def in_years(unit: str | None) -> float:
    return DAYS_IN[unit or "years"] / DAYS_IN["years"]


def stated_unit(name: str) -> str | None:
    """The unit in a name such as `days`, `time_min` or `Start (s)`."""
    word = re.search(r"[(\[](\w+)[)\]]$|(?:^|[\W_])([a-z]{3,})$", folded(name))
    if word is None:
        return None
    return _UNITS.get(word[1] or word[2]) or _UNITS.get((word[1] or word[2]).removesuffix("s"))


def require_dates(order: str | None, origin: pd.Timestamp | None, name: str) -> None:
    if order is not None and origin is None:
        raise DataError(
            f"{option('dates', order)} is given, but {name!r} holds no dates in that order. Give "
            "the right order, or none if the times are plain numbers."
        )


def _refuse_placeholders(table: Table, name: str, found: Times) -> None:
    """Programs write their day zero, or the year 9999, where there is no date."""
    origin: Any = found.origin
    years = found.values * in_years(found.unit)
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
    elif isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "mM":
        column = column.array.__arrow_array__().to_pandas(date_as_object=False)
    if column.dtype.kind in "mM":
        return _elapsed(column, unit)
    if column.dtype.kind in "iufb" or _mostly_numbers(column):
        return _figures(table, name, unit)
    if types.infer_dtype(column) == "timedelta":
        return _elapsed(pd.to_timedelta(column), unit)
    if column.dtype != "category" and (stamps := dates.timestamps(column)) is not None:
        return _elapsed(stamps, unit)
    cells = _Cells.of(table, name)
    if 2 * np.isfinite(dates.clock_seconds(cells.texts[:100])[0]).sum() > len(cells.texts[:100]):
        return _clock_times(cells, unit)
    if (span := re.fullmatch(r"-?[\d.]+ ?([a-z]+)( \+?\d\d:\d\d:.*)?", cells.texts[0])) and (
        own := stated_unit(f"({span[1]})")
    ) in ("days", "hours", "minutes", "seconds"):
        spans = [re.sub("(min|sec|hr)s$", r"\1", text) for text in cells.texts]  # as R writes them
        unit = unit or (None if own == "days" else own)
        elapsed = _elapsed(
            pd.to_timedelta(
                [t if t[-1].isalpha() or ":" in t else "?" for t in spans], errors="coerce"
            ),
            unit,
        )
        cells.require(np.isfinite(elapsed.values), "lengths of time")
        return elapsed._replace(values=cells.spread(elapsed.values))
    return _dates(cells, dates.readings(cells.texts, origin_of(table.frame).dates), unit)


def _figures(table: Table, name: str, unit: str | None) -> Times:
    """Numbers, unless they are dates or clock times, whose differences would mean nothing."""
    values, order = numbers(table, name), origin_of(table.frame).dates
    own = None if name in table.derived else stated_unit(name)
    rows = np.arange(0, len(values), len(values) // 2000 + 1)
    some = values[rows := rows[~np.isnan(values[rows])]]
    if len(some) and np.median(some) >= (1e4 if order is None else 100):
        texts = list(map(label, _Cells.of(table.take(rows), name).texts))
        if _are_packed(table, name, texts, order):
            cells = _Cells.of(table, name)
            cells = cells._replace(texts=list(map(label, cells.texts)))
            return _dates(cells, dates.packed(cells.texts, order), unit)
    is_named = unit is None and re.search(r"(^|[\W_])(date|datum|fecha)|date$", folded(name))
    if (order or is_named or unit in ("years", "months", "weeks")) and are_serial_days(values):
        return _elapsed(_DAY_ZERO + pd.to_timedelta(values, unit="D"), unit)
    if own is None and _are_clock_stamps(values, some):
        cells, width = _Cells.of(table, name), 6 if some.max() > 2400 else 4
        pairs = (re.findall("..", label(text).zfill(width)) for text in cells.texts)
        return _clock_times(cells._replace(texts=list(map(":".join, pairs))), unit)
    if unit and own and own != unit:
        values = values * round(86400 * DAYS_IN[own]) / round(86400 * DAYS_IN[unit])
    return Times(values, unit, None)


def _are_packed(table: Table, name: str, texts: list[str], order: str | None) -> bool:
    """A few slips among dates, or 99 for an unknown day, are errors and not a sign of numbers."""

    def share(order: str | None) -> float:
        return float(dates.any_order(dates.packed(mended, order)).notna().mean())

    mended = [re.sub(r"^(\d{6})(99|00)$", r"\g<1>01", text) for text in texts]
    if share(order) >= 0.75:
        return True
    may_be_short = order is None and len(texts) >= 10 and max(map(len, texts)) in (5, 6, 12)
    if orders := [order for order in dates.ORDERS if may_be_short and share(order) >= 0.95]:
        raise DataError(
            f"Column {name!r} looks like dates with years of two digits, such as {texts[0]}. "
            f"Give their order: {' or '.join(str(option('dates', order)) for order in orders)}."
        )
    return False


def _are_clock_stamps(values: np.ndarray, some: np.ndarray) -> bool:
    """As in 90059 and 90100: the last two digits take most values below 60, and never one above."""
    if not len(some) or (some % 1 != 0).any() or (some % 100 >= 60).any() or some.min() < 0:
        return False
    values = np.unique(values[~np.isnan(values)])
    is_long = values[-1] > 2400
    fits = (values % 100 < 60) & (values % 1 == 0) & (values < 240_000)
    fits &= not is_long or values // 100 % 100 < 60
    spread = len(np.unique(values % 100)) >= (15 if is_long else 40)
    return bool(fits.all() and spread and len(np.unique(values // 100)) >= (10 if is_long else 4))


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


def _dates(cells: _Cells, readings: dates.Readings, unit: str | None) -> Times:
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
    elapsed = _elapsed(first, unit)
    return elapsed._replace(values=cells.spread(elapsed.values))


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
            plain = table.plain(name)
            gaps |= pd.isna(table.column(name).array if plain is None else plain)
    return gaps


def is_numeric(table: Table, name: str) -> bool:
    return table.dtype(name).kind in "iuf"


def comparable(table: Table, name: str) -> np.ndarray:
    """A column as numbers, or as codes if it holds labels; NaN where it is missing."""
    if table.dtype(name).kind in "iufb":
        return numbers(table, name)
    codes = table.coded(name)[0]
    return np.where(codes < 0, np.nan, codes)
