"""One table of results from the same table of each imputation's fit.

Results are pooled on the scale of their intervals. Each side of an interval is pooled in its turn,
so that a skew or a boundary's reach carries over; for Wald intervals these are Rubin's rules.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.estimation.estimate import FREE
from sojourn.estimation.rubin import pooled

LOWEST, HIGHEST, DF = "(lowest possible)", "(highest possible)", "(df)"
_RESULTS = ("estimate", "lower", "upper")
_LABELS = ("time", "age", "row", "id", "period")  # numbers that must agree

_is_pooling: ContextVar[bool] = ContextVar("pooling", default=False)


@contextmanager
def for_pooling() -> Iterator[None]:
    """Within this, tables keep the columns that `with_scale` adds."""
    token = _is_pooling.set(True)
    try:
        yield
    finally:
        _is_pooling.reset(token)


def with_scale(
    table: pd.DataFrame, low: ArrayLike, high: ArrayLike, df: ArrayLike | None = None
) -> pd.DataFrame:
    """If the table is to be pooled, with the range that each interval's scale spans, and its df."""
    if not _is_pooling.get():
        return table
    return table.assign(**{LOWEST: low, HIGHEST: high}, **({} if df is None else {DF: df}))


def can_pool(tables: Sequence[object]) -> bool:
    """Whether these are tables of the same results, with intervals."""
    frames = [t for t in tables if isinstance(t, pd.DataFrame) and set(_RESULTS) <= set(t.columns)]
    if len(frames) < len(tables):
        return False
    first = frames[0]
    labels = [c for c in first if c in _LABELS or first[c].dtype.kind not in "fiu"]
    labels = [name for name in labels if name != "status"]
    return all(
        set(labels) <= set(own.columns) and own[labels].equals(first[labels]) for own in frames
    )


def pooled_table(
    tables: Sequence[pd.DataFrame], level: float, usual_df: float, details: bool = False
) -> pd.DataFrame:
    """`usual_df` is the fits' own, for a table with none. `details` adds `df` and the fraction of
    `missing_information`.
    """
    from scipy.special import stdtr, stdtrit

    def stacked(name: str) -> np.ndarray:
        return np.array([own[name].to_numpy(dtype=float) for own in tables])

    first, (values, lower, upper) = tables[0], map(stacked, _RESULTS)
    scale = _Scale.of(first, np.vstack([values, lower, upper]))
    each_df = np.nan_to_num(stacked(DF) if DF in first else usual_df, nan=usual_df, posinf=np.inf)
    df, point = np.broadcast_to(each_df, values.shape).mean(axis=0), 0.5 + level / 2
    with np.errstate(all="ignore"):
        middle, ends = scale.free(values), [scale.free(lower), scale.free(upper)]
        errors = [np.abs(end - middle) / stdtrit(each_df, point) for end in ends]
        whole = pooled(middle, np.mean(errors, axis=0), df)
        # At the end of its range a result has no error, and the interval spans those of the fits.
        is_inside = np.isfinite(middle).all(axis=0)
        is_same = (values == values[0]).all(axis=0)
        estimate = np.where(is_inside, scale.natural(whole.estimate), values.mean(axis=0))
        found = {"estimate": np.where(is_same, values[0], estimate)}
        for name, sign, limits, error in zip(
            _RESULTS[1:], (-1, 1), (lower, upper), errors, strict=True
        ):
            side = pooled(middle, error, df)
            limit = scale.natural(side.estimate + sign * stdtrit(side.df, point) * side.error)
            widest = sign * (sign * limits).max(axis=0)
            found[name] = np.where(is_inside & (side.error > 0), limit, widest)
        if "se" in first:
            spread = pooled(middle, stacked("se") / scale.slope(values), df).error
            found["se"] = spread * scale.slope(found["estimate"])
        if "pvalue" in first:  # of 0, or of a ratio of 1
            is_tested = np.isfinite(stacked("pvalue")).all(axis=0) & (LOWEST in first)
            pvalue = 2 * stdtr(whole.df, -np.abs(whole.estimate) / whole.error)
            found["pvalue"] = np.where(is_tested, pvalue, np.nan)
    if any("status" in own for own in tables):
        statuses = zip(*(own["status"] for own in tables if "status" in own), strict=True)
        found["status"] = np.array(
            [max(own, key=lambda s: s not in (FREE, "")) for own in statuses]
        )
    for name in first.columns.difference([*found, LOWEST, HIGHEST, DF]):
        if not all(own[name].equals(first[name]) for own in tables):
            found[name] = stacked(name).mean(axis=0)  # such as a count
    if details:
        has_error = np.isfinite(stacked("se")).all(axis=0)
        found["df"] = np.where(has_error, whole.df, np.nan)
        found["missing_information"] = np.where(has_error, whole.missing_information, np.nan)
    return first.drop(columns=[LOWEST, HIGHEST, DF], errors="ignore").assign(**found)


class _Scale:
    """The logit of a bounded range, the log of one with no upper end, or else the identity."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self.is_logit, self.is_log = np.isfinite(high), np.isfinite(low) & np.isinf(high)
        self.low, self.high = low, high

    @classmethod
    def of(cls, table: pd.DataFrame, numbers: np.ndarray) -> "_Scale":
        """As the table states it, or else the narrowest range that holds all its numbers."""
        least, most = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        low = np.where((least < 0).any(), -np.inf, np.zeros(len(table)))
        high = np.where((least < 0).any() | (most > 1).any(), np.inf, np.ones(len(table)))
        if LOWEST not in table or HIGHEST not in table:
            return cls(low, high)
        stated = table[LOWEST].to_numpy(dtype=float), table[HIGHEST].to_numpy(dtype=float)
        is_wrong = (least < stated[0] - 1e-9) | (most > stated[1] + 1e-9) | np.isnan(stated[0])
        return cls(np.where(is_wrong, low, stated[0]), np.where(is_wrong, high, stated[1]))

    def free(self, x: np.ndarray) -> np.ndarray:
        above, below = np.log(np.maximum(x - self.low, 0)), np.log(np.maximum(self.high - x, 0))
        return np.select([self.is_logit, self.is_log], [above - below, above], x)

    def natural(self, y: np.ndarray) -> np.ndarray:
        bounded = self.low + (self.high - self.low) / (1 + np.exp(-y))
        return np.select([self.is_logit, self.is_log], [bounded, self.low + np.exp(y)], y)

    def slope(self, x: np.ndarray) -> np.ndarray:
        bounded = (x - self.low) * (self.high - x) / (self.high - self.low)
        return np.select([self.is_logit, self.is_log], [bounded, x - self.low], 1.0)
