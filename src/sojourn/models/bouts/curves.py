"""Curves that assume no family: Kaplan-Meier, cumulative incidence and Aalen-Johansen."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Label, Start, check_choice, check_probability
from sojourn.data.bouts import Bouts, aged_bouts, as_bouts, grouped
from sojourn.data.graph import state_index
from sojourn.errors import DataError, ModelError
from sojourn.estimation import aalen_johansen as product_limit
from sojourn.estimation.aalen_johansen import Stays
from sojourn.estimation.kaplan_meier import kaplan_meier as survival_curve
from sojourn.notes import option, warn
from sojourn.processes.process import as_times

VARIANCES = ("larger", "jackknife", "greenwood")
_POINTS = 100  # times in a curve by default
_DESIGN_POINTS = 25  # ages at which the effect of clustering on a Kaplan-Meier curve is found


def _for_each(data: Any, by: str | None, curve: Callable[[Bouts], pd.DataFrame]) -> pd.DataFrame:
    if by is None:
        return curve(as_bouts(data))
    bouts, codes, labels = grouped(data, by)
    tables = {name: curve(bouts.take(codes == code)) for code, name in enumerate(labels)}
    return pd.concat(tables, names=["group", None]).reset_index("group").reset_index(drop=True)


def _on_age(bouts: Bouts, state: int) -> Stays:
    stays = Stays(bouts.record, bouts.codes, bouts.age, bouts.watched_age, bouts.destination)
    return stays.take(bouts.codes == state)


def kaplan_meier(
    bouts: Bouts, state: Label | None = None, *, by: str | None = None, level: float = 0.95
) -> pd.DataFrame:
    """The probability that a bout lasts beyond each time in the state at which one ended.

    The error is Greenwood's, widened where records differ more than independent bouts would.

    Parameters
    ----------
    bouts
        The records.
    state
        By default, each in turn.
    by
        The column that defines groups.
    level
        The confidence level of the intervals.

    Returns
    -------
    pandas.DataFrame
        group (with `by`), state, age, at_risk, events, estimate, se, lower and upper.

    References
    ----------
    Kaplan and Meier (1958). Nonparametric estimation from incomplete observations. JASA 53,
    457-481.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.kaplan_meier(bouts, "rest")["estimate"].is_monotonic_decreasing
    True
    """
    states = as_bouts(bouts).states
    chosen = range(len(states)) if state is None else [state_index(state, states)]

    def curves(group: Bouts) -> pd.DataFrame:
        tables = [_survival(_on_age(group, code), states[code], level) for code in chosen]
        return pd.concat(tables, ignore_index=True)

    return _for_each(aged_bouts(bouts, chosen), by, curves)


def _survival(stays: Stays, state: str, level: float) -> pd.DataFrame:
    ended = stays.destination >= 0
    curve = survival_curve(stays.stop, ended, entry=stays.start)
    with np.errstate(invalid="ignore"):
        greenwood = jackknife = curve.survival**2 * curve.variance
    if (usable := np.flatnonzero(greenwood > 0)).size:
        points = np.unique(usable[np.linspace(0, len(usable) - 1, _DESIGN_POINTS).astype(int)])
        enters, leaves = (np.searchsorted(curve.times, t, side="right") for t in stays[2:4])
        own = 1 / np.maximum(curve.at_risk - curve.events, 1.0)
        expected = np.append(0.0, np.cumsum(own * curve.events / curve.at_risk))
        effects = []
        for k in points + 1:
            shares = expected[np.minimum(enters, k)] - expected[np.minimum(leaves, k)]
            shares += (ended & (leaves <= k)) * own[leaves - 1]
            effects.append((np.bincount(stays.record, shares) ** 2).sum() / curve.variance[k - 1])
        jackknife = greenwood * np.interp(np.arange(len(greenwood)), points, effects)
    counts = {"at_risk": curve.at_risk.astype(int), "events": curve.events.astype(int)}
    limits = _limits(curve.survival, greenwood, jackknife, stays.record, "larger", level)
    return pd.DataFrame({"state": state, "age": curve.times, **counts, **limits})


def cumulative_incidence(
    bouts: Bouts,
    state: Label,
    ages: ArrayLike | None = None,
    *,
    by: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The probability that a bout has given way to each other state, by each time in the state.

    These are competing risks: one minus a Kaplan-Meier curve for a single exit would overstate it.

    Parameters
    ----------
    bouts
        The records.
    state
        The state whose bouts are used.
    ages
        Times in the state.
    by
        The column that defines groups.
    level
        The confidence level of the intervals.

    Returns
    -------
    pandas.DataFrame
        group (with `by`), age, to, estimate, se, lower and upper.

    References
    ----------
    Aalen and Johansen (1978). An empirical transition matrix for non-homogeneous Markov chains
    based on censored observations. Scandinavian Journal of Statistics 5, 141-150.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.cumulative_incidence(bouts, "rest", [2])["estimate"].round(1).tolist()
    [0.6]
    """
    code = state_index(state, as_bouts(bouts).states)
    bouts = aged_bouts(bouts, [code])
    everyone = _on_age(bouts, code)
    if not (everyone.destination >= 0).any():
        raise DataError(f"No bout of {bouts.states[code]!r} is seen to end.")
    asked = _default_times(everyone, 0.0) if ages is None else np.unique(as_times(ages))
    exits = [bouts.states[to] for to in np.unique(everyone.destination) if to >= 0]

    def curve(group: Bouts) -> pd.DataFrame:
        initial = np.eye(len(group.states))[code]
        table = _occupancy(_on_age(group, code), group, 0.0, initial, None, asked, "larger", level)
        table = table[table["state"].isin(exits)].reset_index(drop=True)
        return table.rename(columns={"time": "age", "state": "to"})

    return _for_each(bouts, by, curve)


def aalen_johansen(
    bouts: Bouts,
    times: ArrayLike | None = None,
    *,
    start: Start = None,
    since: float | None = None,
    markov: bool = False,
    by: str | None = None,
    variance: str = "larger",
    level: float = 0.95,
) -> pd.DataFrame:
    """The proportion of records in each state at clock `times`, allowing for censoring.

    Parameters
    ----------
    bouts
        The records.
    times
        On the records' clock.
    start
        Follow only the records that are in this state at `since` (a landmark).
    since
        When to begin; by default, the beginning.
    markov
        Assume that the past does not matter, which lets all records count.
    by
        The column that defines groups.
    variance
        "jackknife" (by record), "greenwood", or the "larger".
    level
        The confidence level of the intervals.

    Returns
    -------
    pandas.DataFrame
        group (with `by`), time, state, estimate, se, lower and upper. Past the end of follow-up the
        estimate is NaN.

    References
    ----------
    Aalen and Johansen (1978). An empirical transition matrix for non-homogeneous Markov chains
    based on censored observations. Scandinavian Journal of Statistics 5, 141-150.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.aalen_johansen(bouts, [10])["estimate"].round(2).tolist()
    [0.75, 0.25]
    """
    check_choice("variance", variance, VARIANCES)
    origin = float(as_bouts(bouts).start.min() if since is None else since)
    asked = (
        _default_times(_on_clock(bouts), origin) if times is None else np.unique(as_times(times))
    )
    if not asked[0] >= origin:
        raise ModelError(f"Ask for times from {origin:g} on.")

    def curve(group: Bouts) -> pd.DataFrame:
        stays, size = _on_clock(group), len(group.states)
        if since is None:  # all who arrive before the first move
            first_move = stays.stop[group.complete].min(initial=stays.stop.max())
            present = (stays.start < first_move) & (first_move <= stays.stop)
        else:
            present = (stays.start <= origin + group.noise) & (origin + group.noise < stays.stop)
        if start is None and 2 * present.sum() < group.n_records:
            message = (
                f"Only {present.sum():,} of {group.n_records:,} records are under observation at "
                f"the time {origin:g}, and the curves start from their states. Give a later "
                f"{option('since')}, or count each record's time from its own beginning."
            )
            warn(message)
        if start is not None:
            code = state_index(start, group.states)
            present &= stays.state == code
        if not (present.any() or (markov and start is not None)):
            where = "" if start is None else f" in {start!r}"
            raise DataError(f"No record is under observation{where} at the time {origin:g}.")
        first, record = stays.state[present], stays.record[present]
        if start is not None:
            stays = stays if markov else stays.take(np.isin(stays.record, record))
            first, record = np.eye(size)[code], None  # type: ignore[assignment]
        return _occupancy(stays, group, origin, first, record, asked, variance, level)

    return _for_each(bouts, by, curve)


def _on_clock(bouts: Bouts) -> Stays:
    return Stays(bouts.record, bouts.codes, *bouts.on_clock(), bouts.destination)


def _default_times(stays: Stays, since: float) -> np.ndarray:
    moves = np.unique(stays.stop[(stays.destination >= 0) & (stays.stop > since)])
    if len(moves) > _POINTS:
        moves = moves[np.linspace(0, len(moves) - 1, _POINTS).astype(int)]
    return np.append(since, moves)


def _occupancy(
    stays: Stays,
    bouts: Bouts,
    since: float,
    first: np.ndarray,
    record: np.ndarray | None,
    times: np.ndarray,
    variance: str,
    level: float,
) -> pd.DataFrame:
    size, noise = len(bouts.states), bouts.noise
    if not len(stays.record):
        raise DataError("A group has no bout of that state.")
    found = product_limit.aalen_johansen(stays, size, since + noise, first, record, times + noise)
    unfinished = found.estimate[:, np.unique(stays.state)].sum(axis=1) > 1e-12
    for values in found:
        values[(times > stays.stop.max() + noise) & unfinished] = np.nan
    estimate, greenwood, jackknife = (values.ravel() for values in found)
    labels = {"time": np.repeat(times, size), "state": np.tile(bouts.states, len(times))}
    return pd.DataFrame(
        labels | _limits(estimate, greenwood, jackknife, stays.record, variance, level)
    )


def _limits(
    share: np.ndarray,
    greenwood: np.ndarray,
    jackknife: np.ndarray,
    record: np.ndarray,
    variance: str,
    level: float,
) -> dict[str, np.ndarray]:
    """Limits on the logit scale. The jackknife's use t, since records may be few."""
    from scipy.special import expit, logit, ndtri, stdtrit

    check_probability("level", level)
    count = int(np.count_nonzero(np.bincount(record)))
    df, share = max(count - 1, 1), np.clip(share, 0.0, 1.0)
    errors = np.sqrt(np.maximum([greenwood, jackknife], 0.0))
    critical = ndtri((1 + level) / 2), stdtrit(df, (1 + level) / 2) * np.sqrt(max(count, 1) / df)
    halves = errors * np.array(critical)[:, None]
    chosen = {"greenwood": [0], "jackknife": [1], "larger": [0, 1]}[variance]
    se, half = errors[chosen].max(axis=0), halves[chosen].max(axis=0)
    with np.errstate(all="ignore"):  # a proportion of 0 or 1 has no limits
        half = np.where(share * (1 - share) > 1e-12, half / (share * (1 - share)), np.nan)
        lower, upper = expit(logit(share) - half), expit(logit(share) + half)
    return {"estimate": share, "se": se, "lower": lower, "upper": upper}
