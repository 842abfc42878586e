"""Intervals for any function of the coefficients."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.errors import SojournWarning
from sojourn.estimation.estimate import Estimate
from sojourn.estimation.links import LINKS

_STEP = 1e-5  # in standard errors
_EDGES = {"identity": (-np.inf, np.inf), "log": (1e-300, 1e300), "logit": (1e-300, 1 - 1e-15)}


class Interval(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def delta_interval(
    estimate: Estimate,
    function: Callable[[np.ndarray], np.ndarray],
    link: str = "identity",
    level: float = 0.95,
) -> Interval:
    """The delta method for `function(coefficients)`, on the scale of `link`.

    A boundary coefficient has no error, so its share is the distance that the function moves
    at that coefficient's 95% profile limit. A value that the data cannot determine has no limits.
    """
    scale, centre = LINKS[link], estimate.coefficients
    critical = estimate.critical(level)

    def freed(values: np.ndarray) -> np.ndarray:
        return np.asarray(scale.free(np.clip(values, *_EDGES[link])))

    with np.errstate(all="ignore"):
        value = np.asarray(function(centre), dtype=float)
        middle, variance = freed(value), np.zeros(value.shape)
        for direction in estimate.root.T:
            variance += ((function(centre + _STEP * direction) - value) / _STEP) ** 2
        is_fixed = (
            (value <= _EDGES[link][0])
            | (value >= _EDGES[link][1])
            | (link == "logit") & (value > 1 - 1e-9)
        )
        se = np.where(np.isfinite(value), np.sqrt(variance), np.nan)
        half = np.where(is_fixed, 0.0, critical * se / scale.slope(value))

        down, up = np.zeros(value.shape), np.zeros(value.shape)
        for point in estimate.limit_points:
            shift = freed(function(point)) - middle
            down, up = np.fmax(down, -shift), np.fmax(up, shift)
        lower = np.where(
            is_fixed & (down == 0), value, scale.natural(middle - np.hypot(half, down))
        )
        upper = np.where(is_fixed & (up == 0), value, scale.natural(middle + np.hypot(half, up)))

        running = np.zeros(value.shape, dtype=bool)
        for outward in estimate.asymptotes:
            drift = freed(function(centre + outward)) - middle
            runs = (np.abs(drift) > 0.1) & ((link != "logit") | (drift * middle > 0))
            end = scale.natural(np.copysign(np.inf, drift))
            lower, upper = (
                np.where(runs & (drift < 0), end, lower),
                np.where(runs & (drift > 0), end, upper),
            )
            value, running = np.where(runs, end, value), running | runs

        unknown = np.zeros(value.shape, dtype=bool)
        for ridge in estimate.ridges:
            unknown |= np.abs(freed(function(centre + 1e-3 * ridge)) - middle) > 1e-6
        unknown &= ~(running | is_fixed)
    if unknown.any():
        message = "Some results depend on parameters that are not identified, and have no interval."
        warnings.warn(message, SojournWarning, stacklevel=3)
    lower, upper = np.minimum(lower, value), np.maximum(upper, value)
    return Interval(
        value,
        np.where(running | unknown, np.nan, se),
        np.where(unknown, np.nan, lower),
        np.where(unknown, np.nan, upper),
    )
