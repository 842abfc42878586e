"""Plots for movers, stayers and counts of moves."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sojourn.arguments import Labels
from sojourn.checks.mobility.diagonal import FIXED_COLUMNS
from sojourn.data.graph import as_labels, state_index
from sojourn.errors import ModelError
from sojourn.models.counts.fit import MoveCountsFit
from sojourn.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_STATES = 24
_MOST_BARS = 60


def plot_diagonal(
    table: pd.DataFrame, states: Labels = None, *, ax: "Axes | np.ndarray | None" = None
) -> "Axes | np.ndarray":
    """Observed proportions in the first state as points with intervals, and a line for each model.

    Parameters
    ----------
    table
        From `diagonal_table`.
    states
        Those that get a panel; by default, the 24 most observed.
    ax
        One axes, or one for each state.

    Returns
    -------
    matplotlib.axes.Axes | np.ndarray
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> axes = sj.plot_diagonal(sj.diagonal_table(jobs))
    """
    if not isinstance(table, pd.DataFrame) or not set(FIXED_COLUMNS) <= set(table.columns):
        raise ModelError("plot_diagonal draws the result of diagonal_table(panel, fits).")
    sizes = table.groupby("state", sort=False)["n"].sum()
    known = sizes.index.tolist()
    shown = [known[state_index(state, known)] for state in as_labels(states)]
    shown = shown or [state for state in known if state in sizes.nlargest(_MOST_STATES).index]
    panels = _grid(len(shown)) if ax is None else np.asarray(ax).ravel()
    if len(panels) != len(shown):
        raise ModelError(f"Give {len(shown)} axes, one for each state, or choose with states=.")
    models = [name for name in table.columns if name not in FIXED_COLUMNS]
    looks: list[dict[str, Any]] = [{"color": style.MUTED, "linestyle": "--"}]
    looks += [{"color": colour} for colour in style.colours(len(models) - 1)]
    lowest = table.loc[table["state"].isin(shown), ["lower", *models]].min(axis=None)
    bottom = np.floor(10 * min(lowest, 0.99)) / 10 if lowest > 0.4 else 0.0
    for panel, state in zip(panels, shown, strict=True):
        rows = table[table["state"] == state]
        for name, look in zip(models, looks, strict=False):
            panel.plot([0, *rows["time"]], [1, *rows[name]], **look)
        panel.vlines(rows["time"], rows["lower"], rows["upper"], color=style.INK, linewidth=0.8)
        panel.plot(rows["time"], rows["observed"], "o", color=style.INK, ms=3.5, clip_on=False)
        panel.set(ylim=(bottom, 1 + 0.02 * (1 - bottom)), xlim=(0, None))
        panel.set_title(style.text(f"From {state}", 28, 2), loc="left", fontsize="medium")
    handles = [Line2D([], [], color=style.INK, marker="o", linestyle="", markersize=3.5)]
    handles += [Line2D([], [], **look) for look in looks]
    labels = "Time since entry", "Share in their first state"
    if ax is None and len(panels) > 1:
        figure = panels[0].figure
        figure.supxlabel(labels[0], fontsize="medium")
        figure.supylabel(labels[1], fontsize="medium")
        style.legend(figure, handles, ["Observed", *models], loc="outside right upper")
    else:
        style.finish(panels[0], None, *labels)
        style.legend(panels[-1], handles, ["Observed", *models])
    style.finish(panels[0].figure)
    return panels if len(panels) > 1 else panels[0]


def _grid(count: int) -> np.ndarray:
    columns = count if count <= 3 else min(int(np.ceil(np.sqrt(count))), 4)
    rows = -(-count // columns)
    figure = style.new_figure((max(2.7 * columns, 4.2) + 2.2, max(2.2 * rows + 0.6, 3.6)))
    panels = np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return panels


def plot_counts(
    fits: MoveCountsFit | Sequence[MoveCountsFit] | Mapping[str, MoveCountsFit],
    *,
    ax: "Axes | None" = None,
) -> "Axes":
    """Observed numbers of moves as bars, and those that one or more fits expect as points.

    The scale is the square root, on which chance variation is the same for rare and common counts.

    Parameters
    ----------
    fits
        A fit of `MoveCounts`, several, or a dict of them by name.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> moves = {0: 120, 1: 45, 2: 20, 3: 9, 4: 4, 5: 2}
    >>> ax = sj.plot_counts(sj.MoveCounts().fit(moves))
    """
    named: list[tuple[str | None, MoveCountsFit]]
    if isinstance(fits, Mapping):
        named = list(fits.items())
    else:
        named = [(None, fit) for fit in ([fits] if isinstance(fits, MoveCountsFit) else fits)]
    if not named or not all(isinstance(fit, MoveCountsFit) for _, fit in named):
        raise ModelError("plot_counts draws one or more fits of MoveCounts.")
    if len({fit.sample.responses for _, fit in named}) > 1:
        raise ModelError("These fits are of different counts, so they cannot share the bars.")
    tables = [fit.frequencies() for _, fit in named]
    width = -(-len(tables[0]) // _MOST_BARS)
    starts = np.arange(0, len(tables[0]), width)
    middles, ax = starts + (width - 1) / 2, style.axes(ax, (7.2, 4.0))
    observed = np.add.reduceat(tables[0]["observed"].to_numpy(), starts)
    handles = [ax.bar(middles, observed, 0.85 * width, color=style.FAINT)]
    for table, colour in zip(tables, style.colours(len(tables)), strict=True):
        expected = np.add.reduceat(table["expected"].to_numpy(), starts)
        handles += ax.plot(middles, expected, "o-", color=colour, markersize=3.5, linewidth=1)
    ax.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
    ax.set_ylim(0, None)
    top = ax.get_ylim()[1]
    ax.set_yticks(sorted({float(f"{top * (k / 8) ** 2:.1g}") for k in range(8)}))
    ax.set_ylim(0, top)
    ticks = np.array(MaxNLocator(integer=True).tick_values(0, starts[-1]))
    ticks = ticks[(ticks >= 0) & (ticks < 0.94 * starts[-1])]
    ax.set_xticks([*ticks, middles[-1]], [*(f"{t:.0f}" for t in ticks), f"{starts[-1]}+"])
    names = [fit.law.title if name is None else name for name, fit in named]
    style.legend(ax, handles, ["Observed", *names])
    xlabel = "Moves" + (f", in bands of {width}" if width > 1 else "")
    return style.finish(ax, "Observed and expected counts", xlabel, "Subjects (square-root scale)")
