"""Limits for a proportion."""

from statistics import NormalDist
from typing import Any

import numpy as np

from sojourn.arguments import check_probability


def wilson_interval(events: Any, trials: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's score limits, which unlike Wald's do not collapse at 0 or 1. NaN with no trials.

    >>> [round(float(limit), 4) for limit in wilson_interval(0, 10)]
    [0.0, 0.2775]
    """
    check_probability("level", level)
    return score_limits(events, trials, NormalDist().inv_cdf(0.5 + level / 2))


def score_limits(events: Any, trials: Any, z: float) -> tuple[np.ndarray, np.ndarray]:
    """The proportions from which `events / trials` lies `z` standard errors away."""
    events, trials = np.asarray(events, dtype=float), np.asarray(trials, dtype=float)
    with np.errstate(invalid="ignore", divide="ignore"):
        reach = z * z / 2 + z * np.sqrt(events * (trials - events) / trials + z * z / 4)
        # The product of the roots gives each limit without cancellation.
        lower, short = (
            count**2 / (trials * (count + reach)) for count in (events, trials - events)
        )
    return lower, 1 - short
