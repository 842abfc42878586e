"""A panel as whole-number steps, for models in discrete time."""

import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sojourn.data.columns import DAYS_IN
from sojourn.data.panel import Panel
from sojourn.errors import DataError, ModelError
from sojourn.notes import CAUTION, Note, option
from sojourn.wording import counted

_ROUNDING = 0.02  # of a step: how far times written with few decimals may be off
_STATED = 0.25  # of a step: how far visits may stray once the user has stated the step
_CALENDAR_DAYS = 3.5  # how far a run of calendar months is from as many mean months
_DAY_COUNTS = (28, 30, 60, 63, 90, 91, 120, 180, 182, 364)  # schedules in days, close to months
_MOST_STEPS = 2.0**52
_EARLY = 300  # visits
_DISTORTED = 0.05  # of all the time followed, if rounding adds or loses more


@dataclass(frozen=True, eq=False)
class Waves:
    """Visits that are whole steps apart; `step` is in the panel's unit of time.

    Subjects need not share a calendar: only the gaps within a subject must be whole steps.
    """

    panel: Panel
    step: float
    notes: tuple[str, ...] = ()
    numbered: np.ndarray | None = None  # `number`, if that does not follow from the times

    @classmethod
    def of(
        cls, panel: Panel, step: float | None = None, *, pairs: bool = True, skips: bool = False
    ) -> "Waves":
        """By default the step is the commonest gap, and dates may follow calendar months.

        With a stated `step`, a gap may be a quarter of a step from a whole number of them.
        Unless `pairs` is False, some subject must have two visits. With `skips`, most gaps may
        span several steps, so long as somebody is seen at every wave.
        """
        within = panel.continues[:-1]
        if not within.any() and (pairs or step is None):
            raise DataError("No subject has two visits, so there are no transitions.")
        stated = as_step(step)
        # Most panels lie exactly on a grid, which their first visits show.
        early = slice(at := int(within.argmax()) if len(within) else 0, at + _EARLY)
        step = (
            stated
            or _usual_step(panel, np.diff(panel.times[early])[panel.continues[early][:-1]])[0]
        )
        if _lies_on_grid(panel, step):
            return cls(panel, step, _step_notes(panel, step))

        gaps = np.diff(panel.times)[within]
        step, slack = (stated, _STATED * stated) if stated else _usual_step(panel, gaps)
        elapsed, steps = _elapsed(panel, step), np.rint(gaps / step)
        stray, notes = np.abs(gaps - steps * step), _step_notes(panel, step)
        skips = skips and bool((np.diff(np.unique(np.rint(elapsed))) == 1).all())
        _refuse_uneven(panel, within, gaps, steps, stray > slack, step, bool(stated), skips)
        if stated and (moved := int((stray > _ROUNDING * step).sum())):
            notes += (f"Rounded {counted(moved, 'gap')} between visits to whole steps.",)
        return cls(panel, step, notes)

    @classmethod
    def rounded(cls, panel: Panel, step: float) -> "Waves":
        """Each gap, however uneven, as the nearest whole number of steps, and at least one."""
        if _lies_on_grid(panel, step):
            return cls(panel, step, _step_notes(panel, step))
        within, elapsed = panel.continues[:-1], _elapsed(panel, step)
        gaps = np.diff(elapsed) * within
        steps = np.maximum(np.floor(gaps + 0.5 + 1e-9), within)
        stray, notes = np.abs(steps - gaps)[within], _step_notes(panel, step)
        if moved := int((stray > _ROUNDING + calendar_slack(panel, step) / step).sum()):
            notes += (
                f"Rounded {counted(moved, 'gap')} between visits to whole steps. The mean "
                f"rounding was {stray.mean():.2g} of a step.",
            )
        if abs(steps.sum() - gaps.sum()) > _DISTORTED * gaps.sum():
            text = f"Rounding changes the time followed by {steps.sum() / gaps.sum() - 1:+.0%}."
            notes += (Note(text, CAUTION, remedy=("Give a shorter ", option("step"), ".")),)
        return cls(panel, step, notes, _numbered(panel, elapsed, steps))

    @cached_property
    def number(self) -> np.ndarray:
        """The wave of each visit, those with no state included. The earliest is 0."""
        if self.numbered is not None:
            return self.numbered
        elapsed = _elapsed(self.panel, self.step)
        if ((number := elapsed.astype(np.int64)) == elapsed).all():
            return number
        steps = np.rint(np.diff(self.panel.times) / self.step) * self.panel.continues[:-1]
        return _numbered(self.panel, elapsed, steps)

    @cached_property
    def opens(self) -> np.ndarray:
        """Whether each visit is its subject's first."""
        return np.roll(self.closes, 1)

    @property
    def closes(self) -> np.ndarray:
        """Whether each visit is its subject's last."""
        return ~self.panel.continues

    @cached_property
    def follows(self) -> np.ndarray:
        """Whether each visit is exactly one step after the same subject's last."""
        return np.append(False, np.diff(self.number) == 1) & ~self.opens

    def linked(self, seen: np.ndarray) -> np.ndarray:
        """Whether each visit and the wave just before it are both `seen`."""
        return np.asarray(self.follows & seen & np.append(False, seen[:-1]))

    def depth(self, seen: np.ndarray) -> np.ndarray:
        """How many waves in a row just before each `seen` visit are seen too; 0 if it is not.

        Visit i ends a transition of order r where `depth[i] >= r`, from visits `i - r ... i - 1`.
        """
        visits = np.arange(len(seen))
        return np.asarray(visits - np.maximum.accumulate(np.where(self.linked(seen), 0, visits)))


def _numbered(panel: Panel, elapsed: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """From each subject's first wave, by the `steps` from each visit to the next."""
    number = np.append(0, np.cumsum(steps.astype(np.int64)))
    opens = np.flatnonzero(~np.roll(panel.continues, 1))
    first = np.rint(elapsed[opens]).astype(np.int64)
    return np.asarray(number + np.repeat(first - number[opens], np.diff(opens, append=len(number))))


def _lies_on_grid(panel: Panel, step: float) -> bool:
    """Whether every gap is exactly a whole number of steps, and at least half are one."""
    steps = np.diff(panel.times)[panel.continues[:-1]] / step
    return bool((steps == np.rint(steps)).all() and 2 * np.count_nonzero(steps == 1) >= len(steps))


def _elapsed(panel: Panel, step: float) -> np.ndarray:
    if not np.ptp(panel.times) < _MOST_STEPS * step:
        raise DataError(f"The times span too many steps of {step:g}. Check {panel.time!r}.")
    return np.asarray((panel.times - panel.times.min()) / step)


def _step_notes(panel: Panel, step: float) -> tuple[str, ...]:
    return (f"One step is {step_text(step, panel.time_unit)}.",) if step != 1 else ()


def calendar_slack(panel: Panel, step: float) -> float:
    """How far dates may lie from whole steps, if those are calendar months; otherwise 0."""
    if panel.origin is None or not panel.time_unit:
        return 0.0
    months = step * DAYS_IN[panel.time_unit] / DAYS_IN["months"]
    return (
        _CALENDAR_DAYS / DAYS_IN[panel.time_unit] * (abs(months / max(round(months), 1) - 1) < 1e-6)
    )


def snapped(values: np.ndarray, known: np.ndarray, slack: float) -> np.ndarray:
    """Values moved to the nearest of the sorted `known` ones, where that is within `slack`."""
    nearest = known[np.searchsorted((known[1:] + known[:-1]) / 2, values)]
    return np.where(np.abs(nearest - values) <= slack, nearest, values)


def thinned(values: np.ndarray, most: int) -> np.ndarray:
    """A fixed random sample, in order. Every k-th visit could be the same wave of each subject."""
    if (stride := 1 + len(values) // most) == 1:
        return values
    count = len(values) // stride
    return values[stride * np.arange(count) + np.random.default_rng(0).integers(stride, size=count)]


def as_step(step: Any) -> float | None:
    if step is not None and not (isinstance(step, numbers.Real) and 0 < float(step) < np.inf):
        raise ModelError(f"step should be the time between waves, above 0, not {step!r}.")
    return None if step is None else float(step)


def step_text(step: float, unit: str | None) -> str:
    """Such as `2 units of time`, or `3 months` for a quarter of a year."""
    if unit is None:
        return f"{step:.6g} unit{'' if step == 1 else 's'} of time"
    for name, days in DAYS_IN.items():
        count = step * DAYS_IN[unit] / days
        if count > 0.5 and abs(count - round(count)) < 1e-6:
            return counted(round(count), name[:-1]) + (
                f" ({step:.6g} {unit})" if name != unit else ""
            )
    return f"{step:.6g} {unit}"


def _usual_step(panel: Panel, gaps: np.ndarray) -> tuple[float, float]:
    """The commonest gap (the shortest of equals), and how far from its multiples a gap may be."""
    sample = np.sort(thinned(gaps, 50_000))
    lengths = np.unique(sample)
    day = 1 / DAYS_IN[panel.time_unit] if panel.origin is not None and panel.time_unit else np.nan
    month = DAYS_IN["months"] * day
    months = np.rint(lengths / month)
    monthly = (months > 0) & (np.abs(lengths - months * month) <= _CALENDAR_DAYS * day)
    slack = np.where(monthly, _CALENDAR_DAYS * day, _ROUNDING * lengths)
    low, high = np.searchsorted(sample, [lengths - slack, lengths + slack])
    best = int((high - low).argmax())
    near = sample[low[best] : high[best]]
    # A visit every four weeks without fail is not a calendar month.
    constant = np.allclose(sample / lengths[best], np.rint(sample / lengths[best]), 0, 1e-6)
    if monthly[best] and (not constant or round(lengths[best] / day) not in _DAY_COUNTS):
        return float(months[best] * month), _CALENDAR_DAYS * day
    median = float(near[len(near) // 2])
    exact = np.isclose(near, median, 1e-9, 0).mean() > 0.9
    step = float(f"{median if exact else near.mean():.12g}")
    # Where clocks change, a day is an hour longer or shorter.
    return step, max(_ROUNDING * step, day / 23 if step > 0.99 * day else 0.0)


def _refuse_uneven(
    panel: Panel,
    within: np.ndarray,
    gaps: np.ndarray,
    steps: np.ndarray,
    off_grid: np.ndarray,
    step: float,
    stated: bool,
    skips: bool,
) -> None:
    def first_of(faulty: np.ndarray) -> str:
        at = int(faulty.argmax())
        visit = np.flatnonzero(within)[at]
        others = (
            f"; {faulty.sum():,} of the {len(gaps):,} gaps are like that"
            if faulty.sum() > 1
            else ""
        )
        place = panel.table.where(np.array([visit, visit + 1]))
        return f"{place} are {gaps[at]:.6g} apart{others}"

    usual = f"{'the' if stated else 'the usual'} step is {step_text(step, panel.time_unit)}"
    if (twice := gaps < _STATED * step).any():
        raise DataError(
            f"Two visits in one wave: {usual}, but {first_of(twice)}. Remove one, or give "
            f"{option('step')}."
        )
    remedy = "For visits at any times, use a continuous-time model (MultiState)."
    if off_grid.any():
        advice = "" if stated else f", give {option('step')} to round visits to the nearest wave"
        raise DataError(
            f"Unequal time steps: {usual}, but {first_of(off_grid)}. Correct the times{advice}, "
            f"or number the waves in a column and use that as the time. {remedy}"
        )
    if not (stated or skips) and 2 * (steps == 1).sum() < len(steps):
        raise DataError(
            f"Unequal time steps: {usual}, but {first_of(steps > 1)}. Give step={step:g} if the "
            "waves between are missing, or number the waves in a column and use that as the time. "
            f"{remedy}"
        )
