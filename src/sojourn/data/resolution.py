"""The time grid of a recording: finding it, and taking rounding error out of lengths."""

import numpy as np

FEWEST = 20  # complete bouts; with fewer, a common divisor may be chance
# Steps in one unit of time: frames in a second, seconds or minutes in longer units, days in a year.
_USUAL = (12, 15, 24, 30, 60, 120, 240, 365, 365.25, 1440, 3600, 86400)
_DISTINCT = 4096  # lengths from which a grid is guessed, before it is checked on all


def noise_in(times: np.ndarray) -> float:
    """How far apart two equal times can be after arithmetic, or after printing 15 digits."""
    return 2e-14 * float(np.abs(times).max(initial=0.0))


def detect(lengths: np.ndarray, noise: float) -> float:
    """The largest step that divides every length, or 0 if the lengths are continuous.

    A step need not be a decimal: frames of 1/30 s written to the millisecond give 1/30.
    """
    if len(lengths) < FEWEST:
        return 0.0
    quantum = _last_decimal(lengths, noise)
    if not quantum:
        return _common_step(lengths, noise)
    divisor = int(np.gcd.reduce(np.rint(lengths / quantum).astype(np.int64)))
    if lengths.max() < 1.5 * divisor * quantum:  # one length only: a fixed duration, not a grid
        return 0.0
    if divisor > 1:
        return _tidy(divisor * quantum, 1e-14)
    return _common_step(lengths, 1.001 * quantum) or _usual_step(lengths, quantum) or quantum


def on_grid(lengths: np.ndarray, step: float, slack: float) -> np.ndarray:
    """Whether each length is within `slack` of one or more whole steps."""
    return np.abs(lengths - step * np.maximum(np.rint(lengths / step), 1)) <= slack


def snapped(lengths: np.ndarray, step: float, noise: float, loose: np.ndarray) -> np.ndarray:
    """Lengths as whole steps, or without a grid, made equal where they differ by `noise`.

    Those in the mask `loose` stay as they are unless they lie on the grid already.
    """
    if step:
        whole = step * np.maximum(np.rint(lengths / step), 1)
        return np.where(loose & ~on_grid(lengths, step, step / 8), lengths, whole)
    ordered = np.sort(lengths)
    gaps = np.diff(ordered, prepend=-np.inf)
    apart = gaps > np.minimum(noise, 1e-6 * ordered)
    if (apart | (gaps == 0)).all():
        return lengths
    smallest = ordered[apart]
    return smallest[np.searchsorted(smallest, lengths, side="right") - 1]


def _last_decimal(lengths: np.ndarray, noise: float) -> float:
    """The power of ten to which the lengths were written, or 0."""
    for power in range(int(np.log10(lengths.min())) + 1, -300, -1):
        quantum = float(f"1e{power}")
        if quantum < 50 * noise:
            break
        if all(on_grid(part, quantum, noise).all() for part in (lengths[:FEWEST], lengths)):
            return quantum
    return 0.0


def _common_step(lengths: np.ndarray, slack: float) -> float:
    """A step well above `slack` that divides every length to within `slack`, or 0."""
    values = np.unique(lengths[:_DISTINCT])
    values = values[np.diff(values, prepend=-np.inf) > 2 * slack]
    closest = np.diff(values, prepend=0.0).min()
    for parts in range(1, 13):
        step, error = closest / parts, 2 * slack / parts
        # Each distinct length fits a wrong step with a probability of 2 slack / step.
        if step < 8 * slack or (len(values) - 1) * np.log(2 * slack / step) > np.log(1e-5):
            break
        step = _refined(values, step, error, slack)
        for near in (_tidy(step, slack / values[-1]), step) if step else ():
            if on_grid(lengths, near, 1.5 * slack).all():
                return near
    return 0.0


def _usual_step(lengths: np.ndarray, quantum: float) -> float:
    """A usual step that is only a few times the last decimal, as 1/30 is of 0.01; or 0."""
    values = np.unique(np.rint(lengths / quantum)) * quantum
    for step in 1 / np.outer(_USUAL, [1, 1 / 1.001]).ravel():  # television runs a thousandth slow
        by_chance = len(values) * np.log(2.4 * quantum / step) > np.log(1e-6)
        if not by_chance and on_grid(values, step, 1.001 * quantum).all():
            return float(step)
    return 0.0


def _refined(values: np.ndarray, step: float, error: float, slack: float) -> float:
    """Sharpen a step on ever longer lengths, each of which it can still count without doubt."""
    known = 0
    while known < len(values):
        known = max(known + 1, int(np.searchsorted(values, step * step / (4 * error))))
        counts = np.rint(values[:known] / step)
        if counts[0] < 1:
            return 0.0
        step, error = float(counts @ values[:known] / (counts @ counts)), 2 * slack / counts[-1]
        if not on_grid(values[:known], step, 2 * slack).all():
            return 0.0
    return step


def _tidy(step: float, precision: float) -> float:
    """The simplest decimal, or reciprocal of one, within a relative `precision` of `step`."""
    for digits in range(16):
        for near in (float(f"{step:.{digits}e}"), 1 / float(f"{1 / step:.{digits}e}")):
            if abs(near - step) <= precision * step:
                return near
    return step
