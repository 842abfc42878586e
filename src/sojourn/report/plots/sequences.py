"""A panel's states over time, whole or by class or group."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from sojourn.data.labels import coded
from sojourn.data.panel import Panel, as_panel
from sojourn.errors import DataError, ModelError
from sojourn.models.latent.fit import DecodingFit
from sojourn.models.mixture.fit import LatentClassFit
from sojourn.report.plots import style
from sojourn.results.records import fitted_panel
from sojourn.results.states import StateFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TIMES = 200
_MOST_GROUPS = 12
_MOST_ROWS = 600  # of an image, which is about its height in pixels


class _Grid(NamedTuple):
    """Each subject's state (rows) at each time (columns), or -1."""

    codes: np.ndarray
    edges: np.ndarray  # of the columns
    states: tuple[str, ...]
    groups: dict[str, np.ndarray]  # each one's rows, by its title
    time: str


def plot_state_distribution(data: Panel | StateFit, by: str | None = None) -> "list[Axes]":
    """The proportion of subjects in each state at each time, among those seen then.

    Subjects stay in a state that nobody leaves. At uneven visits, a state holds until the next.

    Parameters
    ----------
    data
        A panel, or a fit. A mixture is drawn by each subject's likeliest class, and hidden states
        by their likeliest paths.
    by
        A column to group subjects by, read from their first rows.

    Returns
    -------
    list of matplotlib.axes.Axes
        One for each group.

    Examples
    --------
    >>> import sojourn as sj
    >>> len(sj.plot_state_distribution(sj.ageing_cohort(200), by="sex"))
    2
    """
    grid = _gridded(data, by)
    panels, size = _panels(grid), len(grid.states)
    for ax, rows in zip(panels, grid.groups.values(), strict=True):
        counts = np.array([(grid.codes[rows] == state).sum(axis=0) for state in range(size)])
        tops = np.cumsum(counts, axis=0) / np.maximum(counts.sum(axis=0), 1)
        for top, colour in zip(tops[::-1], style.colours(size)[::-1], strict=True):
            ax.stairs(top, grid.edges, fill=True, color=colour, linewidth=0)
        ax.set_ylim(0, 1)
    return _finished(panels, grid, "proportion of subjects")


def plot_sequences(data: Panel | StateFit, by: str | None = None) -> "list[Axes]":
    """A line of colours for each subject's states, with like sequences together.

    A time at which the state is not known is white. Of a large group, an even sample is drawn.

    Parameters
    ----------
    data, by
        As for `plot_state_distribution`.

    Returns
    -------
    list of matplotlib.axes.Axes
        One for each group.

    Examples
    --------
    >>> import sojourn as sj
    >>> len(sj.plot_sequences(sj.ageing_cohort(200)))
    1
    """
    from matplotlib.colors import to_rgba_array

    grid = _gridded(data, by)
    panels, colours = _panels(grid), to_rgba_array([*style.colours(len(grid.states)), "white"])
    for ax, rows in zip(panels, grid.groups.values(), strict=True):
        codes = grid.codes[rows]
        shown = codes[np.lexsort(codes.T[::-1])][:: -(-len(rows) // _MOST_ROWS)]
        heights = np.linspace(0, len(rows), len(shown) + 1)
        ax.pcolorfast(grid.edges, heights, colours[shown])
        ax.set_ylim(len(rows), 0)
    return _finished(panels, grid, "subjects, sorted by their states")


def _gridded(data: Panel | StateFit, by: str | None) -> _Grid:
    panel = fitted_panel(data, "This plot") if isinstance(data, StateFit) else as_panel(data)
    subject, times = np.cumsum(~np.roll(panel.continues, 1)) - 1, panel.times
    firsts = np.flatnonzero(np.diff(subject, prepend=-1))
    ids, groups = pd.Index(panel.subjects.take(panel.subject[firsts])), {"": np.unique(subject)}
    if isinstance(data, DecodingFit) and data.model.hidden is not None:
        path, states = data.viterbi(panel), data.states
        subject, times = ids.get_indexer(path["id"]), path["time"].to_numpy()
        codes = path["state"].cat.codes.to_numpy()
    else:
        is_seen = isinstance(data, StateFit) and data.dynamics.records_states
        states = data.states if isinstance(data, StateFit) and is_seen else panel.states
        labels = (*states, *(name for name in panel.labels if name not in states))
        codes = panel.codes_in(labels)[0]
        codes = np.where(codes < len(states), codes, -1)
    if by is not None:
        kinds, names = coded(panel.table.take(firsts).column(by))
        titles = [*(f"{by} = {name}" for name in names), f"no {by}"]
        groups = {titles[kind]: np.flatnonzero(kinds == kind) for kind in np.unique(kinds)}
    elif isinstance(data, LatentClassFit):
        table = data.posterior(None if panel is data.fitted_from("").data else panel)
        best = table.loc[table.groupby("id", sort=False)["probability"].idxmax()]
        each = best.groupby("class", observed=True)["id"]
        groups = {f"Class {name}": ids.get_indexer(own) for name, own in each}
    if len(groups) > _MOST_GROUPS:
        raise ModelError(f"There are {len(groups):,} groups; a plot takes {_MOST_GROUPS} at most.")
    seen = codes >= 0
    if len(np.unique(times[seen])) < 2:
        raise DataError("The states are seen at fewer than two times, so there is nothing to draw.")
    cells, edges = _on_grid(subject[seen], times[seen], codes[seen], len(ids), len(states))
    unit = f" ({panel.time_unit})" if panel.time_unit else ""
    return _Grid(cells, edges, tuple(states), groups, panel.time + unit)


def _on_grid(
    subject: np.ndarray, times: np.ndarray, codes: np.ndarray, n_subjects: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    points = np.unique(times)
    if is_uneven := len(points) > _MOST_TIMES:
        points = np.linspace(points[0], points[-1], _MOST_TIMES)
    column = np.searchsorted(points, times).clip(max=len(points) - 1)
    cells, ends = np.full((n_subjects, len(points)), -1, np.int16), np.zeros(n_subjects, int)
    cells[subject, column], ends[subject] = codes, column
    is_left = np.zeros(size + 1, dtype=bool)
    is_left[codes[:-1][(np.diff(subject) == 0) & (np.diff(codes) != 0)]] = True
    for at in range(1, len(points)):
        holds = (cells[:, at] < 0) & (~is_left[cells[:, at - 1]] | (is_uneven & (ends >= at)))
        cells[holds, at] = cells[holds, at - 1]
    middles = (points[1:] + points[:-1]) / 2
    return cells, np.array([2 * points[0] - middles[0], *middles, 2 * points[-1] - middles[-1]])


def _panels(grid: _Grid) -> "list[Axes]":
    count = len(grid.groups)
    columns = 2 if count == 4 else min(count, 3)
    return style.grid(count, columns, (8.0, 1.0 + 2.4 * -(-count // columns)))


def _finished(panels: "list[Axes]", grid: _Grid, ylabel: str) -> "list[Axes]":
    from matplotlib.patches import Patch

    for ax, (title, rows) in zip(panels, grid.groups.items(), strict=True):
        ax.set_xlim(grid.edges[0], grid.edges[-1])
        if title:
            ax.set_title(
                style.text(f"{title} ({len(rows):,})", 28, 2), loc="left", fontsize="small"
            )
    figure = panels[0].get_figure(root=True)
    if figure is not None:
        handles = [Patch(color=colour) for colour in style.colours(len(grid.states))]
        style.legend(figure, handles, grid.states, loc="outside right upper")
        figure.supxlabel(style.text(grid.time, 70, 2), fontsize="medium")
        figure.supylabel(ylabel, fontsize="medium")
        style.finish(figure)
    return panels
