"""Intervals for any function of the coefficients.

An interval has two sources. The free coefficients give a spread, by the delta method or from
replicates. The rest are examined at `probes`: a coefficient on a boundary has no error, so its
share is the distance that the function moves at its profile limit, and a function that moves
along a ridge has no limits at all.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sojourn.errors import SojournWarning
from sojourn.estimation.estimate import Estimate
from sojourn.estimation.links import LINKS

STEP = 1e-5  # of a difference quotient, in standard errors
_EDGES = {"identity": (-np.inf, np.inf), "log": (1e-300, 1e300), "logit": (1e-300, 1 - 1e-15)}
_RANGES = {"identity": (-np.inf, np.inf), "log": (0.0, np.inf), "logit": (0.0, 1.0)}
_Z_95 = 1.959963984540054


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
    """The delta method for `function(coefficients)`, on the scale of `link`."""
    with np.errstate(all="ignore"):
        probed = np.array([function(point) for point in probes(estimate)], dtype=float)
        variance = np.zeros(probed.shape[1:])
        for direction in estimate.root.T:
            moved = function(estimate.coefficients + STEP * direction)
            variance += ((moved - probed[0]) / STEP) ** 2
    return interval_from_variance(estimate, probed, variance, link, level)


def probes(estimate: Estimate) -> np.ndarray:
    """The coefficients at which an interval needs its function, as rows. The estimate is first."""
    centre = estimate.coefficients
    return np.vstack(
        [
            centre,
            estimate.limit_points,
            estimate.direct_limit_points,
            centre + estimate.asymptotes,
            centre + 1e-3 * estimate.ridges,
        ]
    )


def interval_from_variance(
    estimate: Estimate, probed: np.ndarray, variance: np.ndarray, link: str, level: float
) -> Interval:
    """Limits symmetric on the scale of `link`, from a function's values at `probes`."""
    scale, value = LINKS[link], probed[0]
    with np.errstate(all="ignore"):
        middle, se = _freed(value, link), np.where(np.isfinite(value), np.sqrt(variance), np.nan)
        half = np.where(
            _at_edge(value, link), 0.0, estimate.critical(level) * se / scale.slope(value)
        )
        limits = []
        for sign, reached in zip((-1, 1), _reach(estimate, probed, link, level), strict=True):
            distance = np.hypot(half, np.nan_to_num(_freed(reached, link) - middle))
            limits.append(np.where(distance == 0, value, scale.natural(middle + sign * distance)))
        return _qualified(estimate, probed, Interval(value, se, *limits), link)


def interval_from_replicates(
    estimate: Estimate, probed: np.ndarray, replicates: np.ndarray, link: str, level: float
) -> Interval:
    """Percentile limits from a function's values at `probes` and at resampled coefficients."""
    scale, value = LINKS[link], probed[0]
    widening = estimate.critical(level) / _normal_point(estimate, level)  # for few clusters
    rank = max(round((len(replicates) + 1) * (1 - level) / 2), 1)
    ends = np.sort(replicates, axis=0)[[rank - 1, -rank]]
    with np.errstate(all="ignore"):
        middle, limits = _freed(value, link), []
        for sign, end, reached in zip(
            (-1, 1), ends, _reach(estimate, probed, link, level), strict=True
        ):
            if widening != 1:
                widened = scale.natural(middle + widening * (_freed(end, link) - middle))
                end = np.where(_at_edge(value, link), end, widened)
            # On the natural scale, as replicates on a boundary are infinitely far on the link's.
            limit = value + sign * np.hypot(end - value, reached - value)
            limits.append(np.clip(np.where(reached == value, end, limit), *_RANGES[link]))
        return _qualified(estimate, probed, Interval(value, replicates.std(axis=0), *limits), link)


def _normal_point(estimate: Estimate, level: float) -> float:
    return replace(estimate, df=None).critical(level)


def _freed(values: np.ndarray, link: str) -> np.ndarray:
    return np.asarray(LINKS[link].free(np.clip(values, *_EDGES[link])))


def _at_edge(value: np.ndarray, link: str) -> np.ndarray:
    low, high = _EDGES[link]
    return np.asarray((value <= low) | (value >= (1 - 1e-9 if link == "logit" else high)))


def _reach(
    estimate: Estimate, probed: np.ndarray, link: str, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest values at the profile limits of the boundaries that are involved."""
    count, value = len(estimate.limit_points), probed[0]
    lowest = highest = value
    # Near a boundary the log-likelihood is linear in the rate, so other levels follow from 95%.
    factor = (_normal_point(estimate, level) / _Z_95) ** 2
    for at_limit, direct in zip(probed[1 : 1 + count], probed[1 + count :], strict=False):
        involved = np.abs(_freed(direct, link) - _freed(value, link)) > 1e-4
        if level != 0.95:
            at_limit = np.clip(value + factor * (at_limit - value), *_RANGES[link])
        reached = np.where(involved, at_limit, value)
        lowest, highest = np.fmin(lowest, reached), np.fmax(highest, reached)
    return lowest, highest


def _qualified(estimate: Estimate, probed: np.ndarray, plain: Interval, link: str) -> Interval:
    """Send values that run with a boundary to their limit, and blank those on a ridge."""
    value, se, lower, upper = plain
    middle, count = _freed(value, link), len(estimate.limit_points)
    running = np.zeros(value.shape, dtype=bool)
    for further in probed[1 + 2 * count : 1 + 3 * count]:
        drift = _freed(further, link) - middle
        runs = (np.abs(drift) > 0.1) & ((link != "logit") | (drift * middle > 0))
        end = LINKS[link].natural(np.copysign(np.inf, drift))
        lower = np.where(runs & (drift < 0), end, lower)
        upper = np.where(runs & (drift > 0), end, upper)
        # A probability can run while still far from its end, and must keep its share till then.
        arrived = runs & ((link != "logit") | (np.abs(value - end) < 1e-4))
        value, running = np.where(arrived, end, value), running | runs
    unknown = (np.abs(_freed(probed[1 + 3 * count :], link) - middle) > 1e-6).any(axis=0)
    unknown &= ~(running | _at_edge(probed[0], link))
    if unknown.any():
        message = "Some results depend on parameters that are not identified, and have no interval."
        warnings.warn(message, SojournWarning, stacklevel=4)
    return Interval(
        value,
        np.where(running | unknown, np.nan, se),
        np.where(unknown, np.nan, np.minimum(lower, value)),
        np.where(unknown, np.nan, np.maximum(upper, value)),
    )
