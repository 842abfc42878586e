"""What was read, in tables for a user to look over before fitting."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from pandas.api import types

from sojourn.data import columns, dates
from sojourn.data.far_values import refuse_codes
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.wording import counted

_MOST_LEVELS = 8  # more are only counted


def quartiles(spreads: Mapping[str, np.ndarray]) -> pd.DataFrame:
    rows = [[of, *np.percentile(x, [0, 25, 50, 75, 100])] for of, x in spreads.items() if len(x)]
    return pd.DataFrame(rows, columns=["of", "min", "25%", "median", "75%", "max"])


def covariates(
    table: Table, subject: np.ndarray, names: Iterable[str] | None, others: Iterable[str]
) -> tuple[pd.DataFrame, list[str]]:
    """A row for each column named, or by default for all but `others`; and what a fit would refuse.

    Rows are in order of `subject`.
    """
    if names is None:
        names = [name for name in dict.fromkeys(table.names) if name not in set(others)]
    rows = []
    faults: list[str] = []
    for name in filter(table.has, [names] if isinstance(names, str) else names):
        try:
            codes = pd.factorize(table.column(name))[0]
            kind, values = _kind_and_values(table, name, faults)
        except DataError as error:
            faults.append(str(error))
        except (TypeError, NotImplementedError):
            rows.append([name, "other", "", int(table.column(name).isna().sum()), ""])
        else:
            own, known = subject[codes >= 0], codes[codes >= 0]
            changing = len(np.unique(own[1:][(np.diff(own) == 0) & (np.diff(known) != 0)]))
            changes = f"in {changing:,}" if changing else "no"
            rows.append([name, kind, values, int((codes < 0).sum()), changes])
    heads = ["column", "kind", "values", "missing", "changes within subjects"]
    return pd.DataFrame(rows, columns=heads), faults


def _kind_and_values(table: Table, name: str, faults: list[str]) -> tuple[str, str]:
    column = table.column(name).dropna()
    if column.empty:
        return "empty", ""
    if column.dtype.kind in "iuf":
        values = table.column(name).to_numpy(dtype=float, na_value=np.nan)
        try:
            refuse_codes(table, name, values)
        except DataError as error:
            faults.append(str(error))
        return "number", f"{column.min():.6g} to {column.max():.6g}, median {column.median():.6g}"
    if column.dtype.kind in "mM" or types.infer_dtype(column) in ("date", "datetime"):
        ends = (str(end).removesuffix(" 00:00:00") for end in (column.min(), column.max()))
        return "duration" if column.dtype.kind == "m" else "date", " to ".join(ends)
    codes, levels = table.coded(name)
    if column.dtype != "category":
        some = list(levels[:: len(levels) // 50 + 1])
        if np.isfinite(table.readings(some)[0]).sum() > max(len(some) / 2, 2):
            try:
                columns.numbers(table, name)
            except DataError as error:
                faults.append(str(error))
            return "text of numbers", counted(len(levels), "value")
        if next(iter(dates.readings(some, None).values())).notna().mean() > 0.5:
            try:
                found = columns.times(table, name, "days")
            except DataError as error:
                faults.append(str(error))
                return "date", counted(len(levels), "value")
            if found.origin is not None:
                last = found.origin + pd.Timedelta(days=1) * np.nanmax(found.values)
                return "date", f"{found.origin:%Y-%m-%d} to {last:%Y-%m-%d}"
    if len(levels) > _MOST_LEVELS:
        return "factor", counted(len(levels), "level")
    counts = zip(levels, np.bincount(codes[codes >= 0]), strict=True)
    return "factor", ", ".join(f"{level[:20]} ({count:,})" for level, count in counts)
