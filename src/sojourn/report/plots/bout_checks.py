"""Plots of continuously observed bouts: the record, its lengths, and its changes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from sojourn.arguments import Label, Labels
from sojourn.checks.bouts.change_point import change_point
from sojourn.checks.bouts.series import Series, select
from sojourn.checks.bouts.tallies import ratio
from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.event_history import record_word
from sojourn.data.graph import as_labels, state_index
from sojourn.data.labels import label
from sojourn.estimation.kaplan_meier import kaplan_meier
from sojourn.report.plots import style
from sojourn.report.plots.diagram import plot_diagram

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RECORDS = 40  # in a timeline
_MOST_NAMED = 10  # lines that a legend tells apart
_MOST_SHAPES = 5_000  # past which a vector file holds the bouts as an image


def plot_timeline(bouts: Bouts, *, id: Label | None = None, ax: "Axes | None" = None) -> "Axes":
    """Bouts as coloured bars: a row for each individual, or for each state if there is only one.

    Unobserved time is blank, and a cross marks a last transition, such as a death. The first 40
    individuals are shown, and the title says so.

    Parameters
    ----------
    bouts
        The records.
    id
        The one record to use; by default, all.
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
    >>> ax = sj.plot_timeline(bouts)
    """
    bouts = select(bouts, id)
    records, row = np.unique(bouts.record, return_inverse=True)
    alone, shown = len(records) == 1, row < _MOST_RECORDS
    names = bouts.states if alone else [label(bouts.records[r]) for r in records[:_MOST_RECORDS]]
    ax = style.axes(ax, (9.0, max(1.4 + 0.22 * len(names), 1.0 + 0.2 * min(len(bouts.states), 20))))
    left, right, codes = bouts.start[shown], bouts.stop[shown], bouts.codes[shown]
    height = (codes if alone else row[shown]) + np.array([[-0.4], [0.4], [0.4], [-0.4]])
    colours = np.array(style.colours(len(bouts.states)))
    corners: Any = np.stack([[left, left, right, right], height]).T
    ax.add_collection(
        PolyCollection(
            corners, facecolors=colours[codes], linewidths=0, rasterized=len(left) > _MOST_SHAPES
        )
    )
    last = np.flatnonzero(shown & bouts.complete & ~np.roll(bouts.follows, -1))
    to, handles = bouts.destination[last], [Patch(color=colour) for colour in colours]
    for state in np.unique(to):
        own = last[to == state]
        at = bouts.stop[own], bouts.destination[own] if alone else row[own]
        (mark,) = ax.plot(
            *at, "X", color=colours[state], mec=style.INK, mew=0.6, ms=7, clip_on=False
        )
        handles[state] = handles[state] if (bouts.codes == state).any() else mark
    ax.set(xlim=(left.min(), right.max()), ylim=(len(names) - 0.4, -0.6))
    ax.set_yticks(range(len(names)), [style.text(name, lines=1) for name in names], size="small")
    if alone:
        title = f"Record of {label(bouts.records[records[0]])}"
    else:
        style.legend(ax, handles, bouts.states)
        who = record_word(bouts) + "s"
        title = (
            who.capitalize() if shown.all() else f"The first {len(names)} of {len(records):,} {who}"
        )
    return style.finish(ax, title, _with_unit("Time", bouts))


def plot_log_survivor(
    bouts: Bouts, states: Labels = None, *, id: Label | None = None, ax: "Axes | None" = None
) -> "Axes":
    """The proportion of bouts that outlast each length (Kaplan-Meier), on a log scale.

    Exponential lengths follow the thin straight line. A curve that sags below it and then rises
    above suggests a mixture or a falling hazard; one that starts flat, a minimum duration.

    Parameters
    ----------
    bouts
        The records.
    states
        Those to show; by default, all.
    id
        The one record to use; by default, all.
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
    >>> ax = sj.plot_log_survivor(bouts)
    """
    every = Series.each(bouts, id)
    picked = [state_index(name, bouts.states) for name in as_labels(states)] or range(len(every))
    ax, lines, lowest = style.axes(ax, (6.4 if len(picked) <= _MOST_NAMED else 9.0, 4.0)), {}, 0.5
    colours, dashes = style.colours(len(every)), style.dashes(len(every))
    for code in picked:
        series = every[code]
        if not len(series.completed):
            continue
        ages = series.age + series.length
        curve = kaplan_meier(ages, series.destination >= 0, entry=series.age)
        floor = curve.survival[curve.survival > 0].min(initial=1.0)
        times, shares = np.append(0, curve.times), np.append(1, np.maximum(curve.survival, floor))
        look = {"color": colours[code], "linestyle": dashes[code]}
        (lines[series.state],) = ax.step(times, shares, where="post", **look)
        ends = times[[0, -1]]
        ax.plot(ends, np.exp(-_slope(series) * ends), color=colours[code], linewidth=0.6, alpha=0.7)
        lowest = min(lowest, floor)
    ax.set(yscale="log", ylim=(lowest / 1.5, 1.1), xlim=(0, None))
    style.legend(ax, lines.values(), lines)
    title = "Log-survivor plot; thin lines are exponential"
    return style.finish(
        ax, title, _with_unit("Bout length", bouts), "Share of bouts that last longer"
    )


def _slope(series: Series) -> float:
    """The fitted rate; on a grid, that of the geometric law through the corners of the steps."""
    rate, step = len(series.completed) / series.length.sum(), series.resolution
    return float(-np.log1p(-rate * step) / step if 0 < rate * step < 1 else rate)


def plot_cumulative_length(
    bouts: Bouts,
    state: Label,
    *,
    id: Label | None = None,
    changes: pd.DataFrame | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Time in a state against its number of complete bouts, a line for each individual.

    A kink is a change of rate.

    Parameters
    ----------
    bouts
        The records.
    state
        The state whose bouts are used.
    id
        The one record to use; by default, all.
    changes
        Where to put dots: a table with `id` and `k`, such as that of `change_point` or
        `check_bouts`. By default, those that binary segmentation finds at 5%.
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
    >>> ax = sj.plot_cumulative_length(bouts, "rest", id=1)
    """
    series = Series.of(bouts, state, id).completed
    if changes is None:
        changes = change_point(bouts, state, id=id, search="binary", replicates=999).table
    marks: dict[str, list[int]] = {}
    for change in [] if changes is None else changes.to_dict("records"):
        if change.get("state", series.state) == series.state:
            marks.setdefault(label(change["id"]), []).append(change["k"])
    subjects, starts = np.unique(series.subject, return_index=True)
    ax, lines, few = style.axes(ax), {}, len(subjects) <= _MOST_NAMED
    records = zip(subjects, np.split(series.length, starts)[1:], strict=True)
    for (subject, lengths), colour in zip(records, style.colours(len(subjects)), strict=True):
        name, time = label(series.ids[subject]), np.append(0, np.cumsum(lengths))
        (lines[name],) = ax.plot(time, color=colour if few else style.MUTED, lw=1.4 if few else 0.5)
        if name in marks:
            dots = {"color": colour if few else style.colours(1)[0], "markeredgecolor": style.INK}
            ax.plot(marks[name], time[marks[name]], "o", markersize=5, zorder=3, **dots)
    if few and len(lines) > 1:
        style.legend(ax, lines.values(), lines)
    ax.set(xlim=(0, None), ylim=(0, None))
    ax.xaxis.get_major_locator().set_params(integer=True)
    found = "dots mark changes" if marks.keys() & lines.keys() else "no change found"
    title = f"Cumulative length of {series.state}; {found}"
    return style.finish(ax, title, "Bout number", _with_unit("Time in the state", bouts))


def plot_rates(bouts: Bouts, *, ax: "Axes | None" = None) -> "Axes":
    """The state diagram, with each arrow as thick as its transition rate.

    Parameters
    ----------
    bouts
        The records.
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
    >>> ax = sj.plot_rates(bouts)
    """
    counts = as_bouts(bouts).transition_counts()
    time = np.bincount(bouts.codes, bouts.length, len(counts))
    rates = counts * ratio(1, time)[:, None]
    return plot_diagram(
        rates,
        ax,
        title=f"Transition rates, per {(bouts.time_unit or 'unit of time').removesuffix('s')}",
    )


def _with_unit(text: str, bouts: Bouts) -> str:
    return f"{text} ({bouts.time_unit})" if bouts.time_unit else text
