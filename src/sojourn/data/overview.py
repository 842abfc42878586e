"""What was read, in tables for a user to look over before fitting."""

from collections.abc import Iterable, Mapping
from itertools import repeat

import numpy as np
import pandas as pd
from pandas.api import types

from sojourn.data import columns, dates
from sojourn.data.far_values import refuse_codes
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.wording import counted

_MOST_LEVELS = 8  # more are only counted
_MOST_LISTED = 15  # the same, where each level has a row
_FEW_NUMBERS = 2
ALL, MISSING = "(all)", "(missing)"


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
        if dates.any_order(dates.readings(some, None)).notna().mean() > 0.5:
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


def characteristics(
    table: Table,
    names: Iterable[str],
    copies: np.ndarray,
    weights: np.ndarray | None = None,
    by: str | None = None,
    levels: int = _FEW_NUMBERS,
) -> pd.DataFrame:
    """From a row for each subject: each column's levels or quartiles, in all and in each group.

    `n` counts `copies`. Percentages are of those with a value, and they and the quartiles follow
    any `weights`. A number with at most `levels` values is shown as a factor.
    """
    weights, groups = copies if weights is None else weights, {ALL: copies > 0}
    if by is not None:
        codes, labels = table.coded(by)
        groups = {name: groups[ALL] & (codes == code) for code, name in enumerate(labels)} | groups
    rows: list[list[object]] = []
    for name in names:
        values = columns.numbers(table, name) if columns.is_numeric(table, name) else None
        is_factor = values is None or pd.Series(values).nunique() <= levels
        codes, labels = table.coded(name) if is_factor else (-1 * np.isnan(np.asarray(values)), ())
        if len(labels) > _MOST_LISTED:
            codes, labels = np.minimum(codes, 0), (counted(len(labels), "level"),)
        for group, members in groups.items():
            known = members & (codes >= 0)
            if values is not None and not is_factor:
                spread = _weighted_quartiles(values[known], weights[known])
                rows.append([name, "", group, copies[known].sum(), np.nan, *spread])
            counts, shares = (
                np.bincount(codes[known], own[known], len(labels)) for own in (copies, weights)
            )
            shares = 100 * shares / (shares.sum() or np.nan)
            rows += [[name, *own] for own in zip(labels, repeat(group), counts, shares)]
            if (groups[ALL] & (codes < 0)).any():
                rows.append([name, MISSING, group, copies[members & ~known].sum()])
    heads = ["characteristic", "level", "group", "n", "percent"]
    heads += ["lower quartile", "median", "upper quartile"]
    return pd.DataFrame([dict(zip(heads, row, strict=False)) for row in rows], columns=heads)


def _weighted_quartiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Midway between two values where a quarter falls between them, as for repeated rows."""
    if not weights.any():
        return np.full(3, np.nan)
    order = np.argsort(values)
    shares, points = np.cumsum(weights[order]) / weights.sum(), np.array([0.25, 0.5, 0.75])
    ends = [values[order][np.searchsorted(shares, points + slack)] for slack in (-1e-12, 1e-12)]
    return np.asarray(np.mean(ends, axis=0))
