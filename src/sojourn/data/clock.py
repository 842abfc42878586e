"""The time scale of a fit, and which covariates run with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.columns import DAYS_IN, Times, comparable, is_numeric, numbers
from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.data.waves import thinned
from sojourn.errors import DataError
from sojourn.notes import Note, option
from sojourn.wording import listed, quoted

_SAMPLED = 2000  # rows looked at to see how a covariate changes
_ODD = 0.1  # the proportion of rows that may be miscoded
_SCATTER = 0.35  # of a gap: how far the dates of one wave's interviews may spread
# How fast one calendar unit runs in another, and the usual years between waves.
_CALENDAR = np.unique([a / b for a in DAYS_IN.values() for b in DAYS_IN.values()])
_USUAL = np.union1d(_CALENDAR, [0.25, 0.5, *range(2, 11)])


class Trend(NamedTuple):
    """How a column changes within subjects."""

    growth: float  # per unit of time, without miscoded rows
    error: float  # of that, from rounding and scatter
    changes: bool
    runs: bool  # with the clock, as age does

    def contradicts(self, growth: float) -> bool:
        return abs(self.growth - growth) > 0.2 * abs(growth) + 3 * self.error


@dataclass(frozen=True)
class Clock:
    """Where time 0 lies, in what unit, and what moves on with it.

    Each numeric covariate is `advancing`, with its growth per unit of time; `steady`, if it keeps
    its value at entry; or neither, and then with any labels that change it is `varying`.
    """

    time: str = "time"  # the column
    unit: str | None = None
    origin: str | None = None  # the date at time 0
    step: float | None = None  # None in continuous time
    span: tuple[float, float] = (0.0, 0.0)  # the earliest and latest times fitted
    advancing: Mapping[str, float] = field(default_factory=dict)
    steady: tuple[str, ...] = ()
    varying: tuple[str, ...] = ()
    lag: float = 0.0  # from a row to a typical moment at risk after it

    @classmethod
    def of(
        cls,
        panel: Panel,
        covariates: Sequence[str],
        living: np.ndarray,
        stated: Mapping[str, float],
    ) -> "Clock":
        """From the `living` rows, since a row of death often has the last visit's values.

        `stated` holds any growth that the user gave, which the data must not contradict.
        """
        origin = None if panel.origin is None else panel.origin.isoformat()
        span = float(panel.times.min()), float(panel.times.max())
        clock = cls(panel.time, panel.time_unit, origin, span=span)
        return clock.reading(panel.table, panel.subject, panel.times, covariates, living, stated)

    def reading(
        self,
        table: Table,
        subject: np.ndarray,
        times: np.ndarray,
        covariates: Sequence[str],
        living: np.ndarray,
        stated: Mapping[str, float],
    ) -> "Clock":
        """This clock with the covariates of these rows, which are in order of subject and time."""
        if not covariates:
            return self
        later = thinned(np.flatnonzero(living & (np.diff(subject, prepend=-1) == 0)), _SAMPLED)
        first = np.searchsorted(subject, subject[later])
        pairs, elapsed = table.take(np.concatenate([first, later])), times[later] - times[first]
        gap = float(np.median(times[later] - times[later - 1])) if len(later) else 0.0
        advancing, steady, varying = {}, [], []
        for name in covariates:
            given = stated.get(matching(name, list(stated)) or "")
            is_number = given is not None or is_numeric(table, name)
            if matching(name, [self.time]):
                trend = Trend(1.0, 0.0, True, True)
            else:
                values = numbers(pairs, name) if is_number else comparable(pairs, name)
                trend = _trend(values[: len(later)], values[len(later) :], elapsed, gap)
            if given is not None and trend.contradicts(given):
                raise DataError(
                    f"{name!r} should grow by {given:g} per unit of time, but in the data it "
                    f"grows by {trend.growth:.4g}. Give its value at each visit, not at baseline; "
                    f"if its units differ, give them as in {option('advancing', {name: 0.0833})}."
                )
            if given is not None or (is_number and trend.runs):
                advancing[name] = trend.growth if given is None else given
            elif trend.changes:
                varying.append(name)
            elif is_number:
                steady.append(name)
        return replace(self, advancing=advancing, steady=tuple(steady), varying=tuple(varying))

    @property
    def notes(self) -> list[Note]:
        notes = []
        if self.advancing:
            gains = listed(f"{name} by {self._gain(name):.4g}" for name in self.advancing)
            each = "step" if self.step else self.unit[:-1] if self.unit else "unit of time"
            remedy = "With ", option("ageing", False), " nothing advances."
            notes.append(Note(f"Each {each} of a prediction advances {gains}.", remedy=remedy))
        if self.varying:
            text = (
                f"{quoted(self.varying)} can change within a subject, but predictions keep the "
                "value given unless they are given a path or ageing for it."
            )
            notes.append(Note(text))
        return notes

    @property
    def begins_late(self) -> bool:
        """Whether 0 lies too far before the data to be a default start, as with age or year."""
        return self.span[0] > (self.span[1] - self.span[0]) / 2

    def _gain(self, name: str) -> float:
        return self.advancing[name] * (self.step or 1.0)

    def aligned(self, panel: Panel) -> Panel:
        """Another panel on this clock. Each counts its dates from its own earliest."""
        if not (self.unit and panel.time_unit):
            return panel
        times = self._converted(Times(panel.times, panel.time_unit, panel.origin))
        if times is panel.times:
            return panel
        moved = panel.with_times(times)
        moved.time_unit = self.unit
        if self.origin and panel.origin is not None:
            moved.origin = pd.Timestamp(self.origin)
        return moved

    def times_in(self, table: Table, name: str) -> np.ndarray:
        """A column of numbers or dates, on this clock."""
        if not self.unit:
            return numbers(table, name)
        found = columns.times(table, name, self.unit if is_numeric(table, name) else None)
        if found.origin is not None and self.origin is None and is_numeric(table, name):
            return numbers(table, name)
        return found.values if found.unit is None else self._converted(found)

    def _converted(self, times: Times) -> np.ndarray:
        days = 0.0
        if self.origin is not None and times.origin is not None:
            origin = pd.Timestamp(self.origin)
            if (origin.tz is None) != (times.origin.tz is None):
                origin = origin.tz_localize(times.origin.tz)
            days = (times.origin - origin) / pd.Timedelta(days=1)
        if not days and self.unit == times.unit:
            return times.values
        return (times.values * DAYS_IN[str(times.unit)] + days) / DAYS_IN[str(self.unit)]


def _trend(first: np.ndarray, later: np.ndarray, elapsed: np.ndarray, gap: float) -> Trend:
    """From a column's values at subjects' first rows and at later ones.

    A column runs with the clock if it gains at one rate for everyone, to within what rounding and
    scattered dates explain. A count or a score that merely tends to rise strays further.
    """
    known = ~np.isnan(later - first)
    gains, elapsed, values = (later - first)[known], elapsed[known], later[known]
    if not len(gains):
        return Trend(0.0, np.inf, False, False)
    unit, slopes = _resolution(np.append(first[known], values)), gains / elapsed
    if np.count_nonzero(gains) <= _ODD * len(gains):
        # Whole years of age need not change in a short study.
        return Trend(0.0, _ODD * unit / elapsed.mean(), False, False)
    growth = np.average(np.clip(slopes, *np.quantile(slopes, [0.05, 0.95])), weights=elapsed)
    for _ in range(2):
        near = np.abs(gains - growth * elapsed) <= unit + abs(growth) * gap
        if not near.any():
            return Trend(float(growth), 0.0, True, False)
        growth = gains[near].sum() / elapsed[near].sum()
    spread = float(np.std(gains[near] - growth * elapsed[near]))
    error = 2 * spread / np.sqrt(near.sum()) / elapsed.mean()
    runs = near.mean() >= 1 - _ODD and spread <= np.hypot(unit / 2, _SCATTER * growth * gap)
    if spread <= 1e-7 * abs(growth) * gap:
        return Trend(float(f"{growth:.12g}"), 0.0, True, bool(runs))
    usual = _USUAL
    if abs(growth) * np.quantile(elapsed, 0.9) < 2.5 * unit:
        # Over so few units any switch or small count passes, so it must also look like an age.
        usual = _CALENDAR
        runs &= np.median(values) >= 10 * unit and len(np.unique(values)) > 3
        runs &= np.abs(usual - growth).min() <= 0.1 * growth + 3 * error
    nearest = usual[np.abs(usual - growth).argmin()]
    if abs(nearest - growth) <= 0.005 * growth + 3 * error:
        growth = nearest
    return Trend(float(growth), error, True, bool(runs))


def _resolution(values: np.ndarray) -> float:
    """The unit to which values are rounded, or next to 0."""
    steps = np.diff(np.unique(values.round(9)))
    return float(steps.min()) if len(steps) else 1.0
