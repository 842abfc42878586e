"""Observed against expected numbers in each state, and survival against Kaplan-Meier."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Seed
from sojourn.checks.visits.continuous_records import RecordSimulator
from sojourn.checks.visits.observed import Visits
from sojourn.checks.visits.replicas import Replicas, bands, replicas_of, time_grid
from sojourn.errors import ModelError, SojournError
from sojourn.estimation.kaplan_meier import kaplan_meier
from sojourn.results.fit import Fit
from sojourn.results.states import StateFit

_FOLLOWED = 0.95  # by default, time runs until this share of the records has ended
_ROUNDING = 1e-12


class _Comparison(NamedTuple):
    summary: Callable[[Visits], np.ndarray]
    table: Callable[[np.ndarray], pd.DataFrame]  # from the summary's band


@dataclass(frozen=True, eq=False)
class Banded:
    """The checks "prevalence" and "survival". Those that are `wanted` share their simulations."""

    fit: Fit
    wanted: Sequence[str]
    times: ArrayLike | None = None
    replicates: int = 200
    level: float = 0.95
    seed: Seed = 0
    _tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    def table(self, name: str) -> pd.DataFrame:
        if name not in self._tables:
            replicas = replicas_of(self.fit, f"A {name} check")
            kinds = {"prevalence": _prevalence, "survival": _absorption}
            chosen = {name: kinds.pop(name)(replicas, self.times)}
            for other in kinds.keys() & self.wanted:
                with suppress(ModelError):  # it says why when it is asked for
                    chosen[other] = kinds[other](replicas, self.times)
            summaries = [own.summary for own in chosen.values()]
            found = bands(replicas, summaries, self.replicates, self.level, self.seed)
            for (each, own), band in zip(chosen.items(), found, strict=True):
                self._tables[each] = own.table(band)
        return self._tables[name]


def prevalence_check(
    fit: StateFit,
    times: ArrayLike | None = None,
    *,
    replicates: int = 200,
    level: float = 0.95,
    seed: Seed = 0,
) -> pd.DataFrame:
    """The number last seen in each state at each time, beside what the model leads one to expect.

    A subject counts from their first visit to their last, and for ever once absorbed. That
    overstates the absorbed, so `expected`, `lower` and `upper` come from simulated panels that are
    counted in the same way, scaled to the real number of `subjects`. The band is pointwise.

    Where everyone starts together, `projected` is `subjects` times the model's own occupancy. It
    is the comparison that msm makes, and it differs from `observed` even under a true model.

    Parameters
    ----------
    fit
        A fitted model.
    times
        On the data's clock; by default, about 20.
    replicates
        How many data sets to simulate under the null hypothesis.
    level
        The confidence level of the intervals.
    seed
        For the random numbers.

    Returns
    -------
    pandas.DataFrame
        A row for each time and state.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> sj.prevalence_check(fit, [2], replicates=19)["state"].tolist()
    ['well', 'ill', 'dead']
    """
    return Banded(fit, ["prevalence"], times, replicates, level, seed).table("prevalence")


def _prevalence(replicas: "Replicas | RecordSimulator", times: ArrayLike | None) -> _Comparison:
    visits, size = replicas.observed, len(replicas.fit.states)
    if not (visits.codes[~visits.absorbed] >= 0).any():
        raise ModelError("The visits record measurements, not states. Use survival_check.")
    last = np.quantile(visits.times[visits.closes], _FOLLOWED, method="higher")
    grid = time_grid(times, visits.times, last)
    return _Comparison(partial(_shares, grid, size), partial(_prevalence_table, replicas, grid))


def _prevalence_table(
    replicas: "Replicas | RecordSimulator", grid: np.ndarray, band: np.ndarray
) -> pd.DataFrame:
    fit, visits, size = replicas.fit, replicas.observed, len(replicas.fit.states)
    observed = _counts(grid, size, visits)
    subjects = observed.sum(axis=1, keepdims=True)
    columns = dict(zip(("expected", "lower", "upper"), subjects * band, strict=True))
    first = visits.take(visits.opens)
    together = fit.dynamics.sees_states and not np.ptp(first.times) and (first.codes >= 0).all()
    if together and isinstance(replicas, Replicas):
        columns["projected"] = subjects * _projected(replicas, grid - first.times[0])
    table = pd.DataFrame(
        {
            "time": np.repeat(grid, size),
            "state": list(fit.states) * len(grid),
            "subjects": np.repeat(subjects, size),
            "observed": observed.ravel(),
            **{name: values.ravel() for name, values in columns.items()},
        }
    )
    is_count = (visits.weights == 1).all()
    return table.astype({"subjects": int, "observed": int}) if is_count else table


def _counts(grid: np.ndarray, size: int, visits: Visits) -> np.ndarray:
    visits = visits.take(visits.codes >= 0)
    slack = _ROUNDING * np.abs(grid).max()
    begin = np.searchsorted(grid, visits.times - slack)
    stops = np.where(
        visits.absorbed, len(grid), np.searchsorted(grid, visits.times + slack, "right")
    )
    end = np.where(visits.closes, stops, np.roll(begin, -1))
    arrivals, departures = (
        np.bincount(at * size + visits.codes, visits.weights, (len(grid) + 1) * size)
        for at in (begin, end)
    )
    return np.asarray((arrivals - departures).reshape(-1, size).cumsum(axis=0)[:-1].round(9))


def _shares(grid: np.ndarray, size: int, visits: Visits) -> np.ndarray:
    counts = _counts(grid, size, visits)
    with np.errstate(invalid="ignore"):
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))


def _projected(replicas: Replicas, elapsed: np.ndarray) -> np.ndarray:
    shares = np.full((len(elapsed), len(replicas.fit.states)), np.nan)
    try:
        table = replicas.fit.predict(
            times=elapsed[elapsed >= 0], newdata=replicas.like.panel, average=True, interval=None
        )
    except SojournError:  # such as a time between two waves
        return shares
    shares[elapsed >= 0] = table["estimate"].to_numpy().reshape(-1, shares.shape[1])
    return shares


def survival_check(
    fit: StateFit,
    times: ArrayLike | None = None,
    *,
    replicates: int = 200,
    level: float = 0.95,
    seed: Seed = 0,
) -> pd.DataFrame:
    """The Kaplan-Meier curve of the time from first visit to absorption, beside the model's.

    `expected`, `lower` and `upper` are the mean and pointwise intervals of the same curve in panels
    simulated from the fit, so absorption that is seen only at visits is equally late in both.

    Parameters
    ----------
    fit
        A fitted model.
    times
        Since the first visit; by default, about 20.
    replicates
        How many data sets to simulate under the null hypothesis.
    level
        The confidence level of the intervals.
    seed
        For the random numbers.

    Returns
    -------
    pandas.DataFrame
        A row for each time.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> len(sj.survival_check(fit, [2, 4], replicates=19))
    2
    """
    return Banded(fit, ["survival"], times, replicates, level, seed).table("survival")


def _absorption(replicas: "Replicas | RecordSimulator", times: ArrayLike | None) -> _Comparison:
    if not replicas.observed.absorbed.any():
        raise ModelError("Nobody reaches an absorbing state, so there is no survival to check.")
    lengths = _lifetimes(replicas.observed)[0]
    last = np.quantile(lengths, _FOLLOWED, method="higher")
    grid = time_grid(times, np.append(0.0, lengths), last)
    return _Comparison(partial(_survival, grid), partial(_survival_table, replicas.observed, grid))


def _survival_table(visits: Visits, grid: np.ndarray, band: np.ndarray) -> pd.DataFrame:
    (lengths, _, weights), (expected, lower, upper) = _lifetimes(visits), band
    order = np.argsort(lengths)
    remaining = np.append(np.cumsum(weights[order][::-1])[::-1], 0.0)
    at_risk = remaining[np.searchsorted(lengths[order], grid * (1 - _ROUNDING))]
    return pd.DataFrame(
        {
            "time": grid,
            "at_risk": at_risk.astype(int) if (weights == 1).all() else at_risk,
            "observed": _survival(grid, visits),
            "expected": expected,
            "lower": lower,
            "upper": upper,
        }
    )


def _lifetimes(visits: Visits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    first, last = np.flatnonzero(visits.opens), np.flatnonzero(visits.closes)
    first, last = first[first < last], last[first < last]
    return visits.times[last] - visits.times[first], visits.absorbed[last], visits.weights[last]


def _survival(grid: np.ndarray, visits: Visits) -> np.ndarray:
    lengths, ended, weights = _lifetimes(visits)
    # An event just before a censoring at the same wave must not be put after it by rounding.
    curve = kaplan_meier(lengths * (1 - 1e3 * _ROUNDING * ended), ended, weights=weights)
    values = curve.at(grid)
    return np.where(
        (grid * (1 - _ROUNDING) <= lengths.max(initial=0)) | (values == 0), values, np.nan
    )
