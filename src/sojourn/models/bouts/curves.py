"""Curves that assume no family: Kaplan-Meier, cumulative incidence and Aalen-Johansen."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Label, Start, Totals, check_choice, check_probability
from sojourn.data.bout_layouts import refuse
from sojourn.data.bouts import Bouts, aged_bouts, as_bouts, grouped
from sojourn.data.event_history import EventHistory, record_word, stay_word
from sojourn.data.graph import state_index
from sojourn.data.labels import label, matching
from sojourn.errors import DataError, ModelError
from sojourn.estimation.aalen_johansen import Product, Stays
from sojourn.estimation.kaplan_meier import kaplan_meier as survival_curve
from sojourn.notes import option, warn
from sojourn.processes.process import as_times
from sojourn.results.prediction.quantities import Measure
from sojourn.wording import choices

VARIANCES = ("larger", "jackknife", "greenwood")
QUANTITIES = ("occupancy", "time_in_state")
AT_RISK = "at_risk"  # the key in a table's `attrs` of the rows that its plot prints
_POINTS = 100  # times in a curve by default
_FEW = 30  # records at a landmark that the user chose
_DESIGN_POINTS = 25  # ages at which the effect of clustering on a Kaplan-Meier curve is found


def _for_each(data: Any, by: str | None, curve: Callable[[Bouts], pd.DataFrame]) -> pd.DataFrame:
    """With the numbers at risk that each curve keeps for its plot."""
    bouts, codes, labels = grouped(data, by)
    tables = {
        name: curve(bouts if by is None else bouts.take(codes == k))
        for k, name in enumerate(labels)
    }
    rows = tuple((name, *row) for name, own in tables.items() for row in own.attrs.pop(AT_RISK, ()))
    table = pd.concat(tables, names=["group", None]).reset_index("group", drop=by is None)
    table.attrs = {AT_RISK: rows, "stay": stay_word(bouts), "unit": bouts.time_unit, "by": by}
    return table.reset_index(drop=True)


def _with_numbers(
    table: pd.DataFrame, stays: Stays, bouts: Bouts, begin: float, end: float
) -> pd.DataFrame:
    """For each state: its last time at risk, some round times, and how many are at risk then."""
    if not begin < end < np.inf:
        return table
    unit = 10.0 ** np.floor(np.log10((end - begin) / 2))
    step = unit * next(k for k in (0.5, 1, 2, 5) if (end - begin) / (k * unit) <= 7)
    times = step * np.arange(np.ceil(begin / step), np.floor(end / step) + 1)
    counts = _at_risk(stays, times - bouts.noise, begin + bouts.noise, len(bouts.states))
    table.attrs[AT_RISK] = tuple(
        (
            bouts.states[k],
            float(stays.stop[stays.state == k].max()),
            (*times.tolist(),),
            (*counts[:, k].tolist(),),
        )
        for k in np.unique(stays.state)
    )
    return table


def _on_age(bouts: Bouts, *states: int) -> Stays:
    stays = Stays(bouts.record, bouts.codes, bouts.age, bouts.watched_age, bouts.destination)
    return stays.take(np.isin(bouts.codes, states))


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

    aged = aged_bouts(bouts, chosen)
    end = aged.watched_age[np.isin(aged.codes, chosen)].max(initial=0.0)

    def curves(group: Bouts) -> pd.DataFrame:
        tables = [_survival(_on_age(group, code), states[code], level) for code in chosen]
        table = pd.concat(tables, ignore_index=True)
        return _with_numbers(table, _on_age(group, *chosen), group, 0.0, end)

    return _for_each(aged, by, curves)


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
        group (with `by`), age, to, estimate, se, lower, upper and at_risk.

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
        raise DataError(f"No {stay_word(bouts)} of {bouts.states[code]!r} is seen to end.")
    asked = _default_times(bouts, everyone, 0.0) if ages is None else np.unique(as_times(ages))
    exits = [bouts.states[to] for to in np.unique(everyone.destination) if to >= 0]

    def curve(group: Bouts) -> pd.DataFrame:
        stays, each = _on_age(group, code), np.eye(len(group.states))
        if not len(stays.record):
            raise DataError(f"A group has no {stay_word(group)} of that state.")
        product = Product(stays, group.noise, each[code], None, each)
        measure = Measure.of("occupancy", group.states, asked, 0.0, None, None, None, None)
        table = _tabled(product, group, asked, measure, "larger", level)
        table["at_risk"] = np.repeat(table.pop("at_risk").to_numpy()[code :: len(each)], len(each))
        table = table[table["state"].isin(exits)].reset_index(drop=True)
        table = table.rename(columns={"time": "age", "state": "to"})
        return _with_numbers(table, stays, group, 0.0, asked[-1])

    return _for_each(bouts, by, curve)


def aalen_johansen(
    bouts: Bouts,
    times: ArrayLike | None = None,
    *,
    quantity: str = "occupancy",
    totals: Totals | None = None,
    start: Start = None,
    since: float | None = None,
    markov: bool = False,
    by: str | None = None,
    reference: Label | None = None,
    ratio: bool = False,
    variance: str | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The proportion of records in each state at clock `times`, or the mean time spent there.

    Parameters
    ----------
    bouts
        The records.
    times
        On the records' clock. For an `EventHistory` the default is every event time, and the end.
    quantity
        "occupancy", or "time_in_state": the restricted mean from `since` to each time.
    totals
        Values by state to sum with, as for `predict`.
    start
        Follow only the records that are in this state at `since` (a landmark).
    since
        When to begin; by default, the beginning.
    markov
        Assume that the past does not matter, which lets all records count.
    by
        The column that defines groups.
    reference, ratio
        With `by`: give each other group minus this one, or over it, with a `pvalue`.
    variance
        "jackknife" (by record), "greenwood", or the "larger". By default it is the larger for
        occupancy, and the jackknife for time in state.
    level
        The confidence level of the intervals.

    Returns
    -------
    pandas.DataFrame
        group (with `by`), time, state, estimate, se, lower, upper, and for occupancy at_risk. Past
        the end of follow-up the estimate is NaN.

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
    check_choice("quantity", quantity, QUANTITIES)
    variance = variance or ("larger" if quantity == "occupancy" else "jackknife")
    check_choice("variance", variance, VARIANCES)
    if (reference is not None and by is None) or (ratio and reference is None):
        raise ModelError(f"A contrast of groups needs {option('by')} and {option('reference')}.")
    origin = float(as_bouts(bouts).start.min() if since is None else since)
    asked = (
        _default_times(bouts, _on_clock(bouts), origin)
        if times is None
        else np.unique(as_times(times))
    )
    if not asked[0] >= origin:
        raise ModelError(f"Ask for times from {origin:g} on.")
    measure = Measure.of(quantity, bouts.states, asked - origin, 0.0, None, totals, None, None)

    def curve(group: Bouts) -> pd.DataFrame:
        product = _product(group, measure, origin, since is not None, start, markov)
        table = _tabled(product, group, asked, measure, variance, level)
        if times is not None and table["estimate"].isna().any():
            more = f" With {option('markov', True)}, later entries count too."
            warn(
                f"Follow-up ends at {product.stays.stop.max():g}, so later estimates are NaN."
                + more * (len(product.stays.stop) < len(group))
            )
        return _with_numbers(table, product.stays, group, origin, asked[-1])

    table = _for_each(bouts, by, curve)
    if reference is not None:
        split, codes, _ = grouped(bouts, by)
        moves = (np.diff(codes, prepend=-1) != 0) & (np.diff(split.record, prepend=-1) == 0)
        remedy = "Groups must be independent: compare them by a value that was known at the start."
        refuse(split.table, moves, f"{by!r} changes within a {record_word(bouts)}", remedy)
        table = _against(table, label(reference), ratio, level)
    contrast = "" if reference is None else "ratio of " if ratio else "difference in "
    table.attrs["quantity"] = contrast + quantity.replace("_", " ")
    return table


def pseudo_values(
    bouts: Bouts, times: ArrayLike, *, quantity: str = "occupancy", totals: Totals | None = None
) -> pd.DataFrame:
    """Each subject's part in the Aalen-Johansen estimate, as an outcome with no censoring.

    They are the estimate plus n times the subject's influence on it. A regression of them needs
    robust errors, and censoring that does not depend on its covariates.

    Parameters
    ----------
    bouts
        An `EventHistory` or `Bouts`, with no late entry.
    times, quantity, totals
        As for `aalen_johansen`.

    Returns
    -------
    pandas.DataFrame
        id, time, state and estimate.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.pseudo_values(sj.demo_history(50), [1, 2]).shape
    (400, 4)
    """
    check_choice("quantity", quantity, QUANTITIES)
    opens, asked = np.diff(as_bouts(bouts).record, prepend=-1) != 0, np.unique(as_times(times))
    origin, remedy = float(bouts.start.min()), "Pseudo-values need a common start. Use Cox."
    is_late = opens & (bouts.start > origin + bouts.noise)
    refuse(bouts.table, is_late, f"A {record_word(bouts)} enters late", remedy)
    if not origin <= asked[0] <= asked[-1] <= bouts.stop.max():
        raise ModelError(
            f"Ask for times within follow-up, from {origin:g} to {bouts.stop.max():g}."
        )
    measure = Measure.of(quantity, bouts.states, asked - origin, 0.0, None, totals, None, None)
    product, records = _product(bouts, measure, origin, False, None, False), bouts.record[opens]
    each = product.followed(asked + bouts.noise, np.arange(len(asked)))
    values = np.stack([mean + len(records) * phi[records] for mean, _, phi in each], axis=1)
    levels = [bouts.records[records], asked, measure.labels]
    index = pd.MultiIndex.from_product(levels, names=["id", "time", "state"])
    return pd.DataFrame({"estimate": values.ravel()}, index).reset_index()


def _product(
    group: Bouts, measure: Measure, origin: float, is_landmark: bool, start: Start, markov: bool
) -> Product:
    stays, size, record = _on_clock(group), len(group.states), record_word(group)
    when = origin
    if is_landmark:
        present = (stays.start <= origin + group.noise) & (origin + group.noise < stays.stop)
    else:  # all who arrive before the first move
        when = stays.stop[group.complete].min(initial=stays.stop.max())
        present = (stays.start < when) & (when <= stays.stop)
        if isinstance(group, EventHistory) and np.ptp(stays.start[~group.follows]) == 0:
            present = ~group.follows  # with any who are censored by then
    is_few = 2 * present.sum() < group.n_records and (present.sum() < _FEW or not is_landmark)
    if start is None and is_few:
        warn(
            f"Only {present.sum():,} of {group.n_records:,} {record}s are under observation at "
            f"the time {when:g}, and the curves start from their states. Give a later "
            f"{option('since')}, or count each {record}'s time from its own beginning."
        )
    if start is not None:
        present &= stays.state == state_index(start, group.states)
    if not (present.any() or (markov and start is not None)):
        where = "" if start is None else f" in {start!r}"
        raise DataError(f"No {record} is under observation{where} at the time {origin:g}.")
    values = np.eye(size) if measure.values is None else measure.values
    product = Product(
        stays,
        origin + group.noise,
        stays.state[present],
        stays.record[present],
        values,
        measure.name == "time_in_state",
    )
    if start is None:
        return product
    stays = stays if markov else stays.take(np.isin(stays.record, stays.record[present]))
    return product._replace(
        stays=stays, first=np.eye(size)[state_index(start, group.states)], record=None
    )


def _on_clock(bouts: Bouts) -> Stays:
    return Stays(bouts.record, bouts.codes, *bouts.on_clock(), bouts.destination)


def _default_times(bouts: Bouts, stays: Stays, since: float) -> np.ndarray:
    moves = stays.moves_after(since)
    if isinstance(bouts, EventHistory):
        return np.unique([since, *moves, max(stays.stop.max(), since)])
    if len(moves) > _POINTS:
        moves = moves[np.linspace(0, len(moves) - 1, _POINTS).astype(int)]
    return np.append(since, moves)


def _at_risk(stays: Stays, times: np.ndarray, since: float, size: int) -> np.ndarray:
    """As (times, states). At the origin, the stays that go on from there."""
    counts, times = (
        np.zeros((len(times), size), dtype=int),
        np.maximum(times, np.nextafter(since, np.inf)),
    )
    for state in np.unique(stays.state):
        began, ended = (
            np.searchsorted(np.sort(t[stays.state == state]), times) for t in stays[2:4]
        )
        counts[:, state] = began - ended
    return counts


def _tabled(
    product: Product, bouts: Bouts, times: np.ndarray, measure: Measure, variance: str, level: float
) -> pd.DataFrame:
    stays, size, noise = product.stays, len(bouts.states), bouts.noise
    if np.isinf(times[-1]) and product.is_area:
        raise ModelError("A restricted mean needs a finite time.")
    found = product.at(np.minimum(times, 1e300) + noise)
    if (late := times > stays.stop.max() + noise).any():
        plain = product._replace(values=np.eye(size), is_area=False)
        if (
            plain.at(stays.stop.max(keepdims=True)).estimate[0, np.unique(stays.state)].sum()
            > 1e-12
        ):
            for values in found:
                values[late] = np.nan
    low, high = measure.range
    unit = np.where(high > low, high - low, 1.0)
    scaled = (found.estimate - low) / unit, found.greenwood / unit**2, found.jackknife / unit**2
    share, greenwood, jackknife = (values.ravel() for values in scaled)
    limits = _limits(share, greenwood, jackknife, stays.record, variance, level)
    columns = {
        name: own * unit.ravel() + low.ravel() * (name != "se") for name, own in limits.items()
    }
    if measure.values is None and not product.is_area:
        columns["at_risk"] = _at_risk(stays, times - noise, product.since, size).ravel()
    labels = measure.labels
    return pd.DataFrame(
        {"time": np.repeat(times, len(labels)), "state": np.tile(labels, len(times))} | columns
    )


def _against(table: pd.DataFrame, reference: str, ratio: bool, level: float) -> pd.DataFrame:
    """Groups are independent, so their variances add."""
    from scipy.special import ndtr, ndtri

    groups = list(table["group"].unique())
    if (found := matching(reference, groups)) is None or len(groups) < 2:
        raise ModelError(
            f"Nothing can be compared with a group {reference!r}. {choices(reference, groups)}"
        )
    others = table[table["group"] != found].reset_index(drop=True)
    base, base_se = np.tile(
        table.loc[table["group"] == found, ["estimate", "se"]].T, len(groups) - 1
    )
    own, own_se = others["estimate"].to_numpy(), others["se"].to_numpy()
    with np.errstate(all="ignore"):
        value = np.log(own / base) if ratio else own - base
        se = np.hypot(own_se / own, base_se / base) if ratio else np.hypot(own_se, base_se)
        half, back = ndtri((1 + level) / 2) * se, np.exp if ratio else np.asarray
        return others[["group", "time", "state"]].assign(
            estimate=back(value),
            se=se * back(value) if ratio else se,
            lower=back(value - half),
            upper=back(value + half),
            pvalue=2 * ndtr(-np.abs(value / se)),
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
