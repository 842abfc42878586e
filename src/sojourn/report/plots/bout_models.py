"""Plots for models of bouts: proportional hazards, product-limit curves and mixtures."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, NullFormatter

from sojourn.arguments import Label
from sojourn.data.bouts import Bouts, aged_bouts, as_bouts, grouped
from sojourn.data.graph import ARROW, state_index
from sojourn.data.resolution import detect, noise_in
from sojourn.errors import DataError, ModelError
from sojourn.estimation.kaplan_meier import kaplan_meier
from sojourn.models.bouts.curves import AT_RISK
from sojourn.models.bouts.mixture import ExponentialMixtureFit
from sojourn.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES = 40
_DASHES = ("-", "--", ":", "-.")  # for groups, where colour tells the states apart
_MOST_AT_RISK = 8  # rows of numbers under a plot
_MOST_BANDS = 6  # more than this hide each other


def _looks(count: int) -> list[dict[str, str]]:
    if count > _MOST_CURVES:
        raise ModelError(f"That is {count:,} curves; a plot holds {_MOST_CURVES}. Choose fewer.")
    pairs = zip(style.colours(count), style.dashes(count), strict=True)
    return [{"color": colour, "linestyle": dash} for colour, dash in pairs]


def _plain_ticks(*axes: Any) -> None:
    """Label logarithmic axes as 0.2, 0.5 and 1, not in powers of ten."""
    for axis in axes:
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1e3 * low else (1,)))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(NullFormatter())


def plot_proportional_hazards(
    bouts: Bouts, state: Label, *, by: str, to: Label | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Each group's cumulative hazard of leaving `state` (for `to`, if given) on log scales.

    The curves are parallel if hazards are proportional, and straight if they are Weibull.

    Parameters
    ----------
    bouts
        The records.
    state
        The state whose bouts are used.
    by
        The column that defines groups.
    to
        Count only the exit to this state.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> ax = sj.plot_proportional_hazards(bouts, "rest", by="arm")
    """
    code = state_index(state, as_bouts(bouts).states)
    bouts, group, labels = grouped(aged_bouts(bouts, [code]), by)
    name, event = bouts.states[code], bouts.complete
    if to is not None:
        target = state_index(to, bouts.states)
        name, event = name + ARROW + bouts.states[target], bouts.destination == target
    if not (event & (bouts.codes == code)).any():
        raise DataError(f"There is nothing to plot: nothing ends by {name}.")
    ax, lines = style.axes(ax), []
    for number, look in enumerate(_looks(len(labels))):
        own = (bouts.codes == code) & (group == number)
        curve = kaplan_meier(bouts.final_age[own], event[own], entry=bouts.age[own])
        shown = curve.survival > 0
        lines += ax.step(curve.times[shown], -np.log(curve.survival[shown]), where="post", **look)
    ax.set(xscale="log", yscale="log")
    _plain_ticks(ax.xaxis, ax.yaxis)
    style.legend(ax, lines, labels, title=style.text(by))
    title = f"{name}: parallel if hazards are proportional"
    return style.finish(ax, title, "Time in the state", "Cumulative hazard")


def plot_curves(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Step curves with their confidence intervals, and the numbers at risk under the axis.

    Parameters
    ----------
    table
        From `kaplan_meier`, `cumulative_incidence` or `aalen_johansen`.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> ax = sj.plot_curves(sj.kaplan_meier(bouts, "rest", by="arm"))
    """
    columns = set(getattr(table, "columns", ()))
    if not ({"estimate", "lower", "upper"} <= columns and {"time", "age"} & columns):
        raise ModelError("Give a table from kaplan_meier, cumulative_incidence or aalen_johansen.")
    x, surviving = "time" if "time" in columns else "age", {"age", "state"} <= columns
    quantity = table.attrs.get("quantity", "occupancy")
    is_share = quantity == "occupancy" and bool(table["estimate"].dropna().between(0, 1).all())
    numbers = _shown(table, surviving)
    ends = {(state, group): end for group, state, end, *_ in numbers}
    curves = table.groupby([c for c in ("state", "to", "group") if c in columns], sort=False)
    ax, lines, labels = style.axes(ax, (7.2, 4.0 + 0.2 * len(numbers))), [], []
    looks = _looks(curves.ngroups)
    states, groups = (list(dict.fromkeys(key[k] for key, _ in curves)) for k in (0, -1))
    if "group" in columns and len(states) > 1 and len(groups) <= len(_DASHES):
        looks = [
            {
                "color": looks[states.index(key[0])]["color"],
                "linestyle": _DASHES[groups.index(key[-1])],
            }
            for key, _ in curves
        ]
    for (names, curve), look in zip(curves, looks, strict=True):
        points = curve[[x, "estimate", "lower", "upper"]].to_numpy()
        if surviving:  # on to the end of follow-up
            end = ends.get((names[0], names[-1] if "group" in columns else "all"), points[-1, 0])
            points = np.vstack([[0.0, 1.0, 1.0, 1.0], points, [end, *points[-1, 1:]]])
        at, value, lower, upper = points.T
        step = None if "time in state" in quantity else "post"
        lines += ax.plot(at, value, drawstyle="steps-post" if step else "default", **look)
        labels.append(f", {table.attrs.get('by') or 'group'} ".join(names))
        if curves.ngroups <= _MOST_BANDS:
            ax.fill_between(at, lower, upper, step=step, color=look["color"], alpha=0.15, lw=0)
    if is_share:
        ax.set_ylim(0, 1.02)
    style.legend(ax, lines, labels)
    if numbers:
        _print_at_risk(ax, numbers, "group" in columns)
    unit = f" ({table.attrs['unit']})" if table.attrs.get("unit") else ""
    if x == "time":
        what = "Probability of each state" if is_share else quantity.capitalize()
        return style.finish(ax, None, "Time" + unit, what)
    share = "Probability of still being there" if surviving else "Cumulative incidence"
    return style.finish(ax, None, "Time in the state" + unit, share)


AtRiskRow = tuple[str, str, float, tuple[float, ...], tuple[int, ...]]


def _shown(table: pd.DataFrame, surviving: bool) -> list[AtRiskRow]:
    """The numbers at risk for the groups, and the survival curves, that are still in the table."""
    rows = list(table.attrs.get(AT_RISK, ()))
    if "group" in table and "pvalue" not in table:
        rows = [row for row in rows if row[0] in set(table["group"])]
    return [row for row in rows if not surviving or row[1] in set(table["state"])]


def _print_at_risk(ax: Any, rows: list[AtRiskRow], by_group: bool) -> None:
    """Where there are too many rows, each group's states are added up."""
    times = rows[0][3]
    counts: dict[str, np.ndarray] = {}
    is_summed = len(rows) > _MOST_AT_RISK
    for group, state, _, _, own in rows:
        name = ", ".join([*[state] * (not is_summed), *[group] * by_group]) or "all states"
        counts[name] = counts.get(name, 0) + np.array(own)
    if len(counts) > _MOST_AT_RISK:
        return
    ax.set_xticks(times)
    place = {"textcoords": "offset points", "va": "top", "size": "small"}
    ax.annotate("At risk", (0, 0), (-8, -38), "axes fraction", ha="right", weight="bold", **place)
    for line, (name, values) in enumerate(counts.items()):
        down = -51 - 12 * line
        ax.annotate(
            style.text(name, 22, 1), (0, 0), (-8, down), "axes fraction", ha="right", **place
        )
        for time, count in zip(times, values, strict=True):
            ax.annotate(
                f"{count:,}", (time, 0), (0, down), ("data", "axes fraction"), ha="center", **place
            )


def plot_mixture(fit: ExponentialMixtureFit, *, ax: "Axes | None" = None) -> "Axes":
    """The lengths and the fitted components on a log scale, with each bout criterion.

    Parameters
    ----------
    fit
        A fitted model.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> import numpy as np
    >>> gaps = np.random.default_rng(1).exponential([0.5, 0.5, 20.0] * 100)
    >>> ax = sj.plot_mixture(sj.ExponentialMixture().fit(gaps))
    """
    if not isinstance(fit, ExponentialMixtureFit):
        raise ModelError("Give a fit of sj.ExponentialMixture.")
    lengths, minimum = fit.model.read(fit.fitted_from("This plot").data)[0], fit.model.minimum
    # The bars are drops in the Kaplan-Meier curve, so that censored lengths count too.
    curve = kaplan_meier(lengths.survived + lengths.step, lengths.complete)
    edges = np.geomspace(0.9 * curve.times[0], 1.1 * curve.times[-1], 30)
    if step := lengths.step or detect(curve.times, noise_in(curve.times)):
        edges = np.unique(np.ceil(np.append(step, edges) / step)) * step
        edges = np.append(step / 2, edges + step / 2)
    ax = style.axes(ax)
    heights = -np.diff(curve.at(edges)) / np.diff(np.log(edges))
    handles = [ax.stairs(heights, edges, fill=True, color=style.FAINT)]
    x = np.geomspace(edges[0], edges[-1], 300)
    parts = (
        fit.weights * fit.rates * x[:, None] * np.exp(-np.outer(x - lengths.step / 2, fit.rates))
    )
    for part, look in zip(parts.T, _looks(len(fit.rates)), strict=True):
        handles += ax.plot(x, part, linewidth=1, **look)
    handles += ax.plot(x, parts.sum(axis=1), color=style.INK)
    labels = ["data", *(f"mean {minimum + 1 / rate:,.4g}" for rate in fit.rates), "mixture"]
    for criterion in fit.criterion()["estimate"].dropna():
        handles.append(ax.axvline(criterion - minimum, color=style.MUTED, linestyle=":"))
        labels.append(f"criterion {criterion:,.4g}")
    ax.set_xscale("log")
    _plain_ticks(ax.xaxis)
    style.legend(ax, handles, labels)
    length = f"Length beyond {minimum:g}" if minimum else "Length"
    return style.finish(ax, None, length, "Share per unit of log length")
