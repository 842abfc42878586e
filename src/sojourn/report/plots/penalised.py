"""Plots of smooth terms and of random effects."""

from typing import TYPE_CHECKING

import numpy as np

from sojourn.data.columns import numbers
from sojourn.data.waves import thinned
from sojourn.errors import DataError, ModelError
from sojourn.formulas.design import Variable
from sojourn.report.plots import style
from sojourn.report.plots.predictions import ratio_ticks
from sojourn.results.fit import Fit
from sojourn.results.penalised import blocks_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 400  # in a rug
_MOST_NAMED = 50  # levels


def plot_smooth(
    fit: Fit, block: str | None = None, reference: float | None = None, ax: "Axes | None" = None
) -> "Axes":
    """A smooth term as a hazard or odds ratio, with its 95% band and a rug of the fitted values.

    Parameters
    ----------
    fit
        A fit with `s(x)` in a formula. A loaded one has no rug.
    block
        As for `fit.smooth`. It is not needed where there is only one.
    reference
        The value to compare with; by default, the mean over the fitted rows.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> model = sj.MultiState(sj.illness_death(recovery=True), {"well->dead": "~ s(age)"})
    >>> ax = sj.plot_smooth(model.fit(sj.demo_panel()))
    """
    table = _checked(fit).smooth(block or "*", reference=reference)
    name, colour = table.attrs["block"], style.colours(1)[0]
    variable = blocks_of(fit, False)[name][0]
    ratios = np.exp(np.clip(table[["estimate", "lower", "upper"]], -20, 20))
    ax = style.axes(ax)
    ax.axhline(1, color=style.MUTED, lw=0.8)
    ax.fill_between(table["x"], ratios["lower"], ratios["upper"], color=colour, alpha=0.18, lw=0)
    ax.plot(table["x"], ratios["estimate"], color=colour)
    rug = _fitted_values(fit, name, variable)
    ax.vlines(rug, 0, 0.03, transform=ax.get_xaxis_transform(), color=style.INK, lw=0.5, alpha=0.4)
    ax.set_yscale("log")
    ratio_ticks(ax.yaxis, *ax.get_ylim())
    against = "the mean" if reference is None else f"{reference:g}"
    title = f"{name}, {fit.variances.loc[name, 'edf']:.1f} effective df beyond a line"
    along = variable.expression.curve.removeprefix("s(").removesuffix(")")
    return style.finish(ax, title, along, f"{_ratio(fit)} against {against}")


def _fitted_values(fit: Fit, name: str, variable: Variable) -> np.ndarray:
    if fit.source is None:
        return np.empty(0)
    table, term = fit.source.prepared.table, variable.expression
    try:
        if by := term.options.get("by"):
            codes, levels = table.coded(by)
            is_own = np.array([name.endswith(f"[{level}]") for level in levels] + [False])
            table = table.take(np.flatnonzero(is_own[codes]))
        values = np.sort(term.evaluate(lambda column: numbers(table, column), np.equal))
    except DataError:  # the model derives the column
        return np.empty(0)
    values = values[np.isfinite(values)]
    return np.concatenate([values[:10], thinned(values, _MOST_TICKS), values[-10:]])


def plot_random_effects(fit: Fit, block: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """The levels of a random effect in order, as ratios to a typical level, with 95% intervals.

    Parameters
    ----------
    fit
        A fit with a term such as `(1 | centre)`.
    block
        As for `fit.random_effects`. It is not needed where there is only one.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"ward": list("abcdefgh"), "ill": [4, 9, 15, 8, 16, 27, 11, 20], "n": [50] * 8}
    >>> ax = sj.plot_random_effects(sj.Logistic("ill ~ (1 | ward)", trials="n").fit(rows))
    """
    table = _checked(fit).random_effects(block or "*")
    name, ratios = table.attrs["block"], np.exp(table[["estimate", "lower", "upper"]])
    is_named, ranks = len(table) <= _MOST_NAMED, table["rank"].to_numpy()
    ax = style.axes(ax, (6.4, max(1.2 + 0.17 * len(table), 3.0) if is_named else 5.0))
    differs = (table["lower"] > 0) | (table["upper"] < 0)
    colours = np.where(differs, style.colours(1)[0], style.MUTED)
    ax.axvline(1, color=style.MUTED, lw=0.8)
    ax.hlines(ranks, ratios["lower"], ratios["upper"], colors=colours, lw=1.2 if is_named else 0.5)
    ax.scatter(ratios["estimate"], ranks, c=colours, s=16 if is_named else 3, marker="s", zorder=3)
    ax.set_xscale("log")
    ratio_ticks(ax.xaxis, *ax.get_xlim())
    ax.set_ylim(len(table) + 0.8, 0.2)
    if is_named:
        ax.set_yticks(ranks, [style.text(level, 24, 1) for level in table.index], size="small")
    title = f"{name}, sd {fit.variances.loc[name, 'sd']:.2f}"
    xlabel = f"{_ratio(fit)} against a typical level, with 95% CI"
    return style.finish(ax, title, xlabel, None if is_named else "rank")


def _checked(fit: Fit) -> Fit:
    if not isinstance(fit, Fit):
        raise ModelError(f"This plot takes a fitted model, not {type(fit).__name__}.")
    return fit


def _ratio(fit: Fit) -> str:
    return fit.ratio_name.removesuffix("s").lower()
