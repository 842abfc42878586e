"""Cells that lie far from all others: codes for a missing value, and mistyped dates."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from sojourn.data.cells import is_code
from sojourn.data.labels import is_number, label
from sojourn.data.table import Table, origin_of
from sojourn.errors import DataError
from sojourn.notes import option

# What surveys and registers write for refused, unknown or not asked.
_CODE = re.compile(r"-?(9+[6-9](\.9+)?|9\.9+|88+|77+|666+)|9|-[1-9]|-1000+")


def far_codes(
    values: np.ndarray, counts: np.ndarray, vouched: Iterable[str] = (), reach: float = 1.0
) -> np.ndarray:
    """Which of some sorted, distinct `values` look like codes and outweigh the rest in a fit.

    Each lies over `reach` times the range of the rest from them. A code of one digit could be a
    count or a score, so it must lie twice as far, and not at the end of a thinning tail.
    """
    ends = np.unique(np.clip(np.r_[0:9, len(values) - 6 : len(values)], 0, len(values) - 1))
    far = np.zeros(len(values), dtype=bool)
    far[ends] = [_CODE.fullmatch(f"{value:.12g}") is not None for value in values[ends].round(3)]
    far &= ~np.isin(values, [float(word) for word in vouched if is_number(word)])
    is_short = np.abs(values) < 10
    while far.any() and (~far).sum() > 1:
        rest, often = values[~far], counts[~far]
        gap = np.maximum(rest[0] - values, values - rest[-1])
        # Where nothing else is negative, a negative code needs less distance to show.
        is_plain = (values < 0) & (rest[0] >= 0) & (gap >= 5)
        needed = np.ptp(rest) * reach * np.select([is_plain, is_short], [0.5, 2], 1)
        is_tail = (rest % 1 == 0).all() and often[-1] < 0.05 * often.sum()
        still = far & (gap > needed) & ~(is_short & (values > 0) & is_tail)
        if (still == far).all():
            apart = _squares(values, counts) > 1.1 * _squares(rest, often)
            return far & apart & (counts[far].sum() < often.sum())
        far = still
    return np.zeros(len(values), dtype=bool)


def _squares(values: np.ndarray, counts: np.ndarray) -> float:
    return float(counts @ (values - np.average(values, weights=counts)) ** 2)


def refuse_codes(
    table: Table,
    name: str,
    values: np.ndarray,
    named: Iterable[str] = (),
    *,
    reach: float = 1.0,
    otherwise: str = "",
) -> None:
    """Refuse an undeclared code, such as an age of 999. Those `named` by a model are declared."""
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    if not any(_CODE.fullmatch(f"{round(end, 3):.12g}") for end in (low, high)):
        return
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    far = far_codes(distinct, counts, [*named, *origin_of(table.frame).not_missing], reach)
    if far.any():
        codes, rest = [f"{code:.12g}" for code in distinct[far].round(3)], distinct[~far]
        by_column = option(
            "missing", f"{name}={','.join(codes)}", f"missing={{{name!r}: [{', '.join(codes)}]}}"
        )
        vouch = option("not_missing", codes, f"not_missing=[{', '.join(codes)}]")
        raise DataError(
            f"Column {name!r} has {' and '.join(codes)} at "
            f"{table.where(np.isin(values, distinct[far]))}, while all other values lie between "
            f"{rest[0]:.6g} and {rest[-1]:.6g}. If that stands for a missing value, read the data "
            f"with {by_column}. If it is a true value, give {vouch}{otherwise}."
        )


def refuse_coded_states(
    table: Table, name: str, codes: np.ndarray, labels: Sequence[str], named: Iterable[str] = ()
) -> None:
    """`refuse_codes` for states that no model lists. 9 and -1 are common as true states."""
    values = np.array([float(text) if is_number(text) else np.nan for text in labels] + [np.nan])
    if np.isfinite(values[:-1]).all():
        otherwise = ", or name the state"
        refuse_codes(
            table, name, values[codes], [*named, "9", "-1", "-2"], reach=2, otherwise=otherwise
        )


def refuse_stray_dates(table: Table, name: str, years: np.ndarray) -> None:
    """Refuse the few dates that lie beyond a gap several times as long as the whole study.

    A subject whose rows all lie there was merely studied at another time, which changes nothing.
    """
    known = years[~np.isnan(years)]
    if len(known) < 8 or np.ptp(known) < 0.8:
        return
    few = max(1, len(known) // 50)
    ordered = np.partition(known, [few, -few - 1])
    low, high = ordered[few], ordered[-few - 1]
    if low == high:
        return
    longest = min(max(3 * (high - low), 5.0), max(10 * (high - low), 0.8))
    stray = np.zeros(len(years), dtype=bool)
    for sign, tail in ((-1, ordered[: few + 1]), (1, ordered[-few - 1 :])):
        outwards = np.sort(sign * tail)
        if (gaps := np.flatnonzero(np.diff(outwards) > longest)).size:
            stray |= sign * years > outwards[gaps[0]]
    if not stray.any():
        return
    cells = table.column(name)
    texts = [label(cell) for cell in cells[stray].tolist()]
    stray[stray] = ~is_code(texts, frozenset(origin_of(table.frame).not_missing), None)
    if table.id is not None:
        subject = pd.factorize(replace(table, twins=None).column(table.id))[0] + 1
        rows, strays = (np.bincount(subject, weights) for weights in (~np.isnan(years), stray))
        stray &= ((strays < rows) | (rows == 1))[subject]
    if stray.any():
        cell = label(cells.iloc[stray.argmax()]).removesuffix(" 00:00:00")
        distance = max(low - years[stray.argmax()], years[stray.argmax()] - high)
        raise DataError(
            f"Column {name!r} has {cell!r} at {table.where(stray)}, {distance:,.0f} years from "
            "nearly all the other dates. Correct it, or leave it empty. If it is right, give "
            f"{option('not_missing', cell)}."
        )
