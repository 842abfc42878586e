"""A column as numbers, times or subjects."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from sojourn.data.labels import label
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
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


def numbers(table: Table, name: str) -> np.ndarray:
    """Floats, with NaN for missing cells. A cell that is not a finite number is an error."""
    column = table.column(name)
    if types.is_numeric_dtype(column.dtype):
        values = column.to_numpy(dtype=float, na_value=np.nan)
        bad = np.isinf(values)
    else:
        text = column.astype("string").str.strip().replace("", pd.NA)
        values = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        bad = ~np.isfinite(values) & text.notna().to_numpy()
    if bad.any():
        raise DataError(
            f"Column {name!r} should hold numbers, but has {str(column.iloc[bad.argmax()])!r} at "
            f"{table.where(bad)}. Correct the cell, or leave it empty if the value is missing."
        )
    return values


class Times(NamedTuple):
    values: np.ndarray
    unit: str | None  # None where the column held plain numbers
    origin: pd.Timestamp | None  # the date at time 0


def times(table: Table, name: str, unit: str | None = None) -> Times:
    """Numbers as they are; dates and durations in `unit` (years), dates from the earliest."""
    if unit is not None and unit not in DAYS_IN:
        raise ModelError(f"Unknown time unit {unit!r}. {choices(unit, list(DAYS_IN))}")
    column: Any = table.column(name)
    if column.dtype.kind not in "mM":
        sample = column.iloc[:0] if column.dtype.kind in "iufb" else column.dropna().iloc[:100]
        if sample.empty or pd.to_numeric(sample.astype(str), errors="coerce").notna().any():
            return Times(numbers(table, name), unit, None)
        column = _dates(table, name, column)
    unit = unit or "years"
    origin = column.min() if column.dtype.kind == "M" else None
    elapsed = column if origin is None else column - origin
    days = (elapsed / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)
    return Times(days / DAYS_IN[unit], unit, origin)


def _dates(table: Table, name: str, column: pd.Series) -> pd.Series:
    text = column.astype("string").str.strip().replace("", pd.NA)
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if (bad := (dates.isna() & text.notna()).to_numpy()).any():
        raise DataError(
            f"Column {name!r} should hold numbers or dates such as 2020-04-03, but has "
            f"{text.iloc[bad.argmax()]!r} at {table.where(bad)}."
        )
    return dates.dt.tz_localize(None)


def groups(table: Table, name: str) -> tuple[np.ndarray, pd.Index]:
    """A code for each row's subject or cluster (-1 if missing), and their sorted names."""
    column = table.column(name)
    if column.dtype.kind == "i" and isinstance(column.dtype, np.dtype) and len(column):
        cells = column.to_numpy()
        if (cells[1:] >= cells[:-1]).all():
            starts = np.concatenate([[True], cells[1:] != cells[:-1]])
            return np.cumsum(starts) - 1, pd.Index(cells[starts])
    if types.is_numeric_dtype(column.dtype):
        return pd.factorize(column, sort=True)
    codes, values = pd.factorize(column)
    if not types.is_string_dtype(values):
        values = pd.Index([v if isinstance(v, str) else label(v) for v in values], dtype=object)
    text = values.astype("string").str.strip()
    merged, names = pd.factorize(text.where(text != ""), sort=True)
    return np.append(merged, -1)[codes], pd.Index(names)
