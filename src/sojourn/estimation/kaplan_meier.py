"""The Kaplan-Meier estimate of a survivor function, on plain arrays."""

from typing import Any, NamedTuple

import numpy as np


class SurvivalCurve(NamedTuple):
    """One entry for each distinct event time. `variance` is Greenwood's, of log survival."""

    times: np.ndarray
    at_risk: np.ndarray
    events: np.ndarray
    survival: np.ndarray
    variance: np.ndarray

    def at(self, times: Any) -> np.ndarray:
        """The probability of lasting beyond each of `times`."""
        return np.append(1.0, self.survival)[np.searchsorted(self.times, times, side="right")]


def kaplan_meier(
    times: np.ndarray,
    events: np.ndarray,
    *,
    entry: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> SurvivalCurve:
    """The curve for `times`, which are censored where `events` is False.

    A row is at risk on (entry, time]. `weights` count identical rows. Ties must be exact.
    """
    events = np.asarray(events, dtype=bool)
    ages, place = np.unique(times, return_inverse=True)
    shares = np.ones(len(place)) if weights is None else weights
    ended = np.bincount(place, shares * events, len(ages))
    leaving = np.bincount(place, shares, len(ages))
    if entry is not None:
        unseen_until = np.searchsorted(ages, entry, side="right")
        leaving -= np.bincount(unseen_until, shares, len(ages) + 1)[1:]
    at_risk = np.cumsum(leaving[::-1])[::-1]
    ages, at_risk, ended = (values[ended > 0] for values in (ages, at_risk, ended))
    left = np.maximum(at_risk - ended, 0.0)
    with np.errstate(divide="ignore"):
        variance = np.cumsum(ended / (at_risk * left))
    return SurvivalCurve(ages, at_risk, ended, np.cumprod(left / at_risk), variance)
