"""Intervals for any function of the coefficients.

An interval has two sources. The free coefficients give a spread, by the delta method with any skew,
or from replicates. The rest are examined at `Probes`: a coefficient on a boundary has no error, so
its share is the distance that the function moves within the likelihood region, and a function that
moves along a ridge has no limits at all.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sojourn.estimation.estimate import HIGH, LOW, Estimate, normal_point
from sojourn.estimation.links import LINKS
from sojourn.estimation.region import Region
from sojourn.estimation.skew import Skew, loadings, skew_of, stretched
from sojourn.notes import warn

STEP = 1e-5  # of a difference quotient, in standard errors
_EDGES = {"identity": (-np.inf, np.inf), "log": (1e-300, 1e300), "logit": (1e-300, 1 - 1e-15)}
RANGES = {"identity": (-np.inf, np.inf), "log": (0.0, np.inf), "logit": (0.0, 1.0)}
_FAR = 7.0  # on the scale of the link: a factor of 1,000
Z_95 = 1.959963984540054


class Interval(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    df: np.ndarray | None = None  # with few clusters


class SampledAverage(NamedTuple):
    """An average over a survey's subjects, whose own sampling adds to its variance."""

    deviations: np.ndarray  # (PSUs or replicates, r): how each moves the coefficients
    own: np.ndarray  # (PSUs or replicates, *results): how each moves the average, given those

    def added_variance(self, slopes: np.ndarray) -> np.ndarray:
        through = np.tensordot(self.deviations, slopes, 1)
        return np.asarray((self.own * (self.own + 2 * through)).sum(axis=0))


class Probes(NamedTuple):
    """The coefficients at which an interval needs its function, as rows; or its values there."""

    centre: np.ndarray
    limits: np.ndarray  # on the edge of the 95% likelihood region
    direct: np.ndarray  # the same, with only the boundaries' own directions moved
    further: np.ndarray  # out along the boundaries
    unbounded: np.ndarray  # far along boundaries for which no limit is known
    ridges: np.ndarray

    @classmethod
    def of(cls, estimate: Estimate, region: Region | None = None) -> "Probes":
        centre, steps = estimate.coefficients[None], estimate.asymptotes
        keys = np.flatnonzero(np.isin(estimate.status, (LOW, HIGH)))
        known = np.isfinite(estimate.limits[keys])
        limits, direct = estimate.limit_points[known], estimate.direct_limit_points[known]
        ridges = centre + 1e-3 * estimate.ridges
        if region is None:
            back = centre[0, keys] / steps[np.arange(len(keys)), keys]
            unbounded = (centre - back[:, None] * steps)[~known]
            return cls(centre, limits, direct, centre + steps, unbounded, ridges)
        limits, direct = np.vstack([limits, region.extremes]), np.vstack([direct, region.direct])
        return cls(centre, limits, direct, centre + region.outward, centre[:0], ridges)

    @property
    def points(self) -> np.ndarray:
        return np.concatenate(self)

    def holding(self, values: np.ndarray) -> "Probes":
        """A function's values at `points`, sorted by kind."""
        return Probes(*np.split(values, np.cumsum([len(kind) for kind in self[:-1]])))


def delta_interval(
    estimate: Estimate,
    function: Callable[[np.ndarray], np.ndarray],
    link: str = "identity",
    level: float = 0.95,
    region: Region | None = None,
    skews: Sequence[Skew] = (),
    sampling: SampledAverage | None = None,
) -> Interval:
    """The delta method for `function(coefficients)`, on the scale of `link`."""
    probes = Probes.of(estimate, region)
    with np.errstate(all="ignore"):
        values = np.array([function(point) for point in probes.points], dtype=float)
        moved = estimate.coefficients + STEP * estimate.root.T
        slopes = ((function(point) - values[0]) / STEP for point in moved)
        probed = probes.holding(values)
        return interval_from_slopes(estimate, probed, slopes, link, level, skews, sampling)


def interval_from_slopes(
    estimate: Estimate,
    probed: Probes,
    slopes: Iterable[np.ndarray],
    link: str,
    level: float,
    skews: Sequence[Skew],
    sampling: SampledAverage | None = None,
    beyond: np.ndarray | None = None,
) -> Interval:
    """From a function's values at the probes, and its slope along each column of the root.

    Limits are symmetric on the scale of `link`, unless that is a log or logit with a skew.
    `beyond` is variance from outside the coefficients, such as a baseline hazard's.
    """
    scale, value, df = LINKS[link], probed.centre[0], None
    skews = () if link == "identity" else skews
    rows = loadings(skews, estimate.root.shape[1])
    variance, along = np.zeros(value.shape), np.zeros((len(rows), *value.shape))
    with np.errstate(all="ignore"):
        stacked = np.empty(0)
        if estimate.jackknife or estimate.smoothing:
            slopes = stacked = np.array(list(slopes))
        for slope, column in zip(slopes, rows.T, strict=False):
            variance += slope * slope
            along += np.multiply.outer(column, slope)
        if len(stacked):  # which is empty too where no interval was asked for
            flat = np.nan_to_num(stacked.reshape(len(stacked), -1), posinf=0, neginf=0)
            if rule := estimate.jackknife:
                variance = rule.errors(flat).reshape(value.shape) ** 2 + 0 * variance
            if sampling is not None:
                variance = np.maximum(variance + sampling.added_variance(stacked), 0.0)
            df = estimate.least_df(flat, rule.df(flat, estimate.root) if rule else None)
            df = None if df is None else df.reshape(value.shape)
        if beyond is not None:
            variance = np.maximum(variance + beyond, 0.0)
        z = estimate.critical(level, df)
        middle, se = _freed(value, link), np.where(np.isfinite(value), np.sqrt(variance), np.nan)
        error = np.where(_at_edge(value, link), 0.0, se / scale.slope(value))
        skew = skew_of(skews, along / scale.slope(value), error) if skews else np.zeros(1)
        limits = []
        for sign, reached in zip((-1, 1), _reach(estimate, probed, link, level), strict=True):
            half = error * stretched(sign * z, skew)
            distance = np.hypot(half, np.nan_to_num(_freed(reached, link) - middle))
            limit = np.where(distance == 0, value, scale.natural(middle + sign * distance))
            limits.append(np.where(np.isinf(reached), reached, limit))
        return _qualified(probed, Interval(value, se, limits[0], limits[1], df), link)


def interval_from_replicates(
    estimate: Estimate, probed: Probes, replicates: np.ndarray, link: str, level: float
) -> Interval:
    """Percentile intervals from a function's values at the probes and at resampled coefficients."""
    scale, value = LINKS[link], probed.centre[0]
    widening = estimate.critical(level) / normal_point(level)  # for few clusters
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
            limits.append(np.clip(np.where(reached == value, end, limit), *RANGES[link]))
        return _qualified(probed, Interval(value, replicates.std(axis=0), *limits), link)


def _freed(values: np.ndarray, link: str) -> np.ndarray:
    return np.asarray(LINKS[link].free(np.clip(values, *_EDGES[link])))


def _at_edge(value: np.ndarray, link: str) -> np.ndarray:
    low, high = _EDGES[link]
    return np.asarray((value <= low) | (value >= (1 - 1e-9 if link == "logit" else high)))


def _reach(
    estimate: Estimate, probed: Probes, link: str, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest values at the limits of the boundaries that are involved."""
    lowest = highest = value = probed.centre[0]
    # Near a boundary the log-likelihood is linear in the rate, so other levels follow from 95%.
    factor = (normal_point(level) / Z_95) ** 2
    for at_limit, direct in zip(probed.limits, probed.direct, strict=True):
        involved = np.abs(_freed(direct, link) - _freed(value, link)) > 1e-4
        if level != 0.95:
            at_limit = np.clip(value + factor * (at_limit - value), *RANGES[link])
        reached = np.where(involved, at_limit, value)
        lowest, highest = np.fmin(lowest, reached), np.fmax(highest, reached)
    return lowest, highest


def _qualified(probed: Probes, plain: Interval, link: str) -> Interval:
    """Send values that run with a boundary to their limit, and blank those on a ridge."""
    value, se, lower, upper, df = plain
    middle = _freed(value, link)
    _, _, direct, further, unbounded, ridges = (_freed(kind, link) - middle for kind in probed)
    running, lost = np.zeros(value.shape, dtype=bool), (np.abs(unbounded) > 1e-3).any(axis=0)
    limits = [lower, upper]
    for side, sign in enumerate((-1, 1)):
        runs = (sign * further > 0.1).any(axis=0) & ((link != "logit") | (sign * middle > 0))
        end = LINKS[link].natural(np.array(sign * np.inf))
        limits[side] = np.where(runs, end, limits[side])
        if link == "logit":  # it can run while still far from its end
            arrived = np.abs(value - end) < 1e-4
        else:  # where the region lies on both sides of it, it may run either way
            ahead, behind = (np.fmax.reduce(s * direct, initial=0.0) for s in (sign, -sign))
            arrived = (ahead < 0.1) | (behind > _FAR)
        value, running = np.where(runs & arrived & ~lost, end, value), running | runs
    lower, upper = limits
    if link == "log":  # a rate with a slope can vanish everywhere along no single direction
        gone = (direct > 3 * _FAR).any(axis=0) & np.isfinite(upper) & ~lost
        value, lower, running = (
            np.where(gone, 0.0, value),
            np.where(gone, 0.0, lower),
            running | gone,
        )
    unknown = (np.abs(ridges) > 1e-6).any(axis=0) & ~(running | _at_edge(plain.estimate, link))
    unknown |= lost
    if unknown.any():
        message = "Some results depend on parameters that are not identified, and have no interval."
        warn(message)
    return Interval(
        value,
        np.where(running | unknown, np.nan, se),
        np.where(unknown, np.nan, np.minimum(lower, value)),
        np.where(unknown, np.nan, np.maximum(upper, value)),
        df,
    )
