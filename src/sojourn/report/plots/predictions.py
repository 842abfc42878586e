"""Plots of predictions and of effects."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from sojourn.checks.result import TestResult
from sojourn.errors import ModelError
from sojourn.report.plots import style
from sojourn.results.fit import Fit
from sojourn.results.increments import Per, per_words
from sojourn.wording import quoted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_MOST_EFFECTS = 150
_TICKS = (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3)  # within a factor of 10


def columns_of(table: Any, names: list[str], source: str) -> pd.DataFrame:
    """The table, if it has these columns."""
    if not isinstance(table, pd.DataFrame) or not set(names) <= set(table.columns) or table.empty:
        raise ModelError(f"This plot takes the table from {source}, with columns {quoted(names)}.")
    return table


def _curves(table: Any) -> tuple[str, dict[str, pd.DataFrame]]:
    """The name of the horizontal axis, and each state's rows along it."""
    along = "age" if "age" in getattr(table, "columns", ()) else "time"
    label = "transition" if "transition" in getattr(table, "columns", ()) else "state"
    table = columns_of(table, [along, label, "estimate", "lower", "upper"], "predict")
    for who in ("row", "id"):
        if who in table and table[who].nunique() > 1:
            raise ModelError(
                f"The table has several values of {who!r}. Pick one, or use average=True."
            )
    table = table[np.isfinite(table[along])]
    if table.empty:
        raise ModelError("There is no finite time to plot. Give predict several times.")
    return along, {str(s): rows.sort_values(along) for s, rows in table.groupby(label, sort=False)}


def plot_prediction(table: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """A curve with its confidence band for each state, or for each transition's hazard.

    Parameters
    ----------
    table
        From `predict`, `contrast` or `life_expectancy`.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> ax = sj.plot_prediction(fit.predict(times=range(11), start="well", newdata={"sex": "F"}))
    """
    along, curves = _curves(table)
    ax, lines = style.axes(ax, _size(curves)), []
    looks = zip(style.colours(len(curves)), style.dashes(len(curves)), strict=True)
    for rows, (colour, dash) in zip(curves.values(), looks, strict=True):
        marker = "o" if len(rows) < 8 else None
        step = "post" if table.attrs.get("steps") and not marker else None
        look = {"color": colour, "ls": dash, "drawstyle": "steps-post" if step else "default"}
        lines += ax.plot(rows[along], rows["estimate"], marker=marker, ms=4, **look)
        if len(rows) == 1:
            ax.vlines(rows[along], rows["lower"], rows["upper"], color=colour)
        ax.fill_between(
            rows[along], rows["lower"], rows["upper"], step=step, color=colour, alpha=0.18, lw=0
        )
    no_effect = float(table.attrs.get("quantity", "").startswith("ratio"))
    if table["lower"].min() < no_effect < table["upper"].max():
        ax.axhline(no_effect, color=style.MUTED, lw=0.8, zorder=1)
    style.legend(ax, lines, curves)
    return style.finish(ax, xlabel=along, ylabel=table.attrs.get("quantity", "estimate"))


def plot_stacked(table: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """Predicted occupancy, or time in state, with the states stacked in their order.

    Parameters
    ----------
    table
        From `predict`.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> ax = sj.plot_stacked(fit.predict(times=range(11), start="well", newdata={"sex": "F"}))
    """
    along, curves = _curves(table)
    heights = np.array([rows["estimate"] for rows in curves.values()])
    if heights.shape[1] < 2 or not (np.isfinite(heights) & (heights >= 0)).all():
        raise ModelError(
            "Stacking needs two or more times, and finite values that are not negative."
        )
    ax, times = style.axes(ax, _size(curves)), next(iter(curves.values()))[along]
    areas = ax.stackplot(times, heights, colors=style.colours(len(curves)), ec="white", lw=0.5)
    ax.set(xlim=(times.min(), times.max()), ylim=(0, heights.sum(axis=0).max()))
    style.legend(ax, areas[::-1], list(curves)[::-1])
    return style.finish(ax, xlabel=along, ylabel=table.attrs.get("quantity", "estimate"))


def _size(curves: dict[str, pd.DataFrame]) -> tuple[float, float]:
    """Wider for each column that the legend needs."""
    rows = sum(style.text(name).count("\n") + 1 for name in curves)
    return 5.4 + (0.5 + 0.065 * min(max(map(len, curves)), 24)) * -(-rows // 20), 4.2


def plot_forest(
    source: Fit | pd.DataFrame | TestResult, ax: "Axes | None" = None, *, per: Per = None
) -> "Axes":
    """Hazard or odds ratios with 95% confidence intervals, on a log scale, grouped by term.

    An arrow marks an end that lies off the scale.

    Parameters
    ----------
    source
        A fit, some rows of its `ratios()`, or the result of `markov_test` or `constant_rates_test`.
    ax
        Where to draw; by default, in a new figure.
    per
        For a fit: steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> ax = sj.plot_forest(fit)
    """
    name = getattr(source, "ratio_name", "Ratios").removesuffix("s").lower()
    if per is not None and not isinstance(source, Fit):
        raise ModelError("per goes with a fit. For some of its rows, give per to ratios().")
    table: Any = source.ratios(per=per) if isinstance(source, Fit) else source
    if isinstance(table, pd.DataFrame):
        name = table.attrs.get("quantity", name)
    if hasattr(table, "pvalue") and not isinstance(table, pd.DataFrame):
        table, name = table.table, "hazard ratio"
    if table is None or (isinstance(table, pd.DataFrame) and table.empty):
        raise ModelError("There are no covariate effects to plot.")
    table = columns_of(table, ["estimate", "lower", "upper"], "ratios()")
    if len(table) > _MOST_EFFECTS:
        raise ModelError(
            f"There are {len(table):,} effects. Pass {_MOST_EFFECTS} rows of ratios() at most."
        )
    terms = table["term"] if "term" in table else pd.Series("", table.index)
    if "per" in table:
        terms = pd.Series(list(map(per_words, terms, table["per"])), table.index)
    owners = next((table[c] for c in ("transition", "equation") if c in table), terms.str[:0])
    labels: list[str] = []
    headings, places = [], np.empty(len(table))
    for term in dict.fromkeys(terms):
        if term and owners.any():
            headings.append(len(labels))
            labels.append(term)
        for row in np.flatnonzero(terms == term):
            places[row] = len(labels)
            labels.append(owners.iloc[row] or term)
    texts = [style.text(label, 36, 2) for label in labels]
    tall = 0.36 if any("\n" in text for text in texts) else 0.24
    ax = style.axes(ax, (7.2, 1.0 + tall * max(len(labels), 4)))
    _intervals(ax, places, table[["estimate", "lower", "upper"]].to_numpy(dtype=float))
    ax.set_yticks(range(len(labels)), texts, size="small")
    for heading in headings:
        ax.get_yticklabels()[heading].set_fontweight("bold")
        ax.axhline(heading, color=style.FAINT, lw=0.8, zorder=0)
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return style.finish(ax, xlabel=f"{name}, with 95% CI")


def _intervals(ax: Any, places: np.ndarray, values: np.ndarray) -> None:
    shown = np.append(values[(values > 1e-3) & (values < 1e3)], 1.0)
    margin = max(shown.max() / shown.min(), 1.01) ** 0.06
    low, high = shown.min() / margin, shown.max() * margin
    colour, (estimate, lower, upper) = style.colours(1)[0], values.T
    ax.set_xscale("log")
    ax.axvline(1, color=style.MUTED, lw=0.8)
    ax.hlines(places, np.clip(lower, low, high), np.clip(upper, low, high), color=colour)
    inside = (low < estimate) & (estimate < high)
    ax.plot(estimate[inside], places[inside], "s", color=colour, ms=4.5)
    for marker, edge, beyond in (("<", low, lower < low), (">", high, upper > high)):
        ax.plot(
            np.full(beyond.sum(), edge), places[beyond], marker, color=colour, ms=5, clip_on=False
        )
    for place, row in zip(places, values, strict=True):
        words = "not estimable" if np.isnan(row).any() else "{:.3g} ({:.3g} to {:.3g})".format(*row)
        ax.text(1.03, place, words, transform=ax.get_yaxis_transform(), va="center", size="small")
    ax.set_xlim(low, high)
    ratio_ticks(ax.xaxis, low, high)


def ratio_ticks(axis: "Axis", low: float, high: float, most: int = 8) -> None:
    """Plain numbers along a log scale, and about `most` of them."""
    decades = np.log10(high / low)
    subs = next((s for s in _TICKS if len(s) * decades <= most), (1.0,))
    axis.set_major_locator(LogLocator(subs=subs, numticks=2 * most))
    if high / low < 2.5:
        axis.set_major_locator(MaxNLocator(min(most - 1, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
