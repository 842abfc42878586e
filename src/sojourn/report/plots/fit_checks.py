"""Plots of the checks of a fit. Each takes the result of its check."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from sojourn.checks.result import TestResult
from sojourn.report.plots import style
from sojourn.report.plots.predictions import columns_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BANDED = ["time", "observed", "expected", "lower", "upper"]
_NAMED = 5  # of the most influential subjects
_MOST_MOVES = 40


def _against_band(ax: Any, rows: pd.DataFrame, colour: str, dash: str = "-") -> Any:
    ax.fill_between(rows["time"], rows["lower"], rows["upper"], color=colour, alpha=0.18, lw=0)
    ax.plot(rows["time"], rows["observed"], "o", color=colour, ms=3.5)
    return ax.plot(rows["time"], rows["expected"], color=colour, ls=dash, lw=1.2)[0]


def _dot() -> Any:
    return Line2D([], [], color=style.INK, marker="o", ms=3.5, ls="")


def plot_prevalence(table: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """Observed proportions in each state, as dots, against the model's line and band.

    Parameters
    ----------
    table
        From `prevalence_check`.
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
    >>> ax = sj.plot_prevalence(sj.prevalence_check(fit, replicates=19))
    """
    table = columns_of(table, [*_BANDED, "state", "subjects"], "prevalence_check")
    shares = table.assign(**{name: table[name] / table["subjects"] for name in _BANDED[1:]})
    groups = list(shares.groupby("state", sort=False))
    ax = style.axes(ax, (7.0 + 2.0 * (len(groups) > 6), 4.2))
    looks = zip(groups, style.colours(len(groups)), style.dashes(len(groups)), strict=True)
    lines = [_against_band(ax, rows, colour, dash) for (_, rows), colour, dash in looks]
    style.legend(ax, [*lines, _dot()], [*(state for state, _ in groups), "observed"])
    ax.set_ylim(bottom=0)
    return style.finish(ax, "Observed prevalence and the model's band", "time", "share of subjects")


def plot_survival(table: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """The Kaplan-Meier estimate, as dots, against the model's line and band.

    Parameters
    ----------
    table
        From `survival_check`.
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
    >>> ax = sj.plot_survival(sj.survival_check(fit, replicates=19))
    """
    table, ax, colour = (
        columns_of(table, _BANDED, "survival_check"),
        style.axes(ax),
        style.colours(1)[0],
    )
    line = _against_band(ax, table, colour)
    dot = _dot()
    dot.set_color(colour)
    style.legend(ax, [dot, line], ["Kaplan-Meier", "model"], loc="lower left")
    ax.set_ylim(0, 1.02)
    title = "Observed survival and the model's band"
    return style.finish(
        ax, title, "time since the first visit", "probability of not being absorbed"
    )


def plot_residuals(test: TestResult, ax: "Axes | None" = None) -> "Axes":
    """The residual of each cell of a `pearson_test`, by move, coloured by time group.

    Parameters
    ----------
    test
        From `pearson_test`.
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
    >>> ax = sj.plot_residuals(sj.pearson_test(fit, replicates=2))
    """
    table = columns_of(getattr(test, "table", None), ["from", "to", "residual"], "pearson_test")
    moves = table["from"] + " → " + table["to"]
    worst = table["residual"].abs().groupby(moves, sort=False).max()
    names = pd.Index(worst.index[worst.rank(ascending=False, method="first") <= _MOST_MOVES])
    texts = [style.text(name, 36, 2) for name in names]
    tall = 0.36 if any("\n" in text for text in texts) else 0.26
    ax = style.axes(ax, (7.2, 1.2 + tall * max(len(names), 5)))
    groups, dots = table["time_group"].drop_duplicates().sort_values().tolist(), []
    for offset, group, colour in zip(
        np.linspace(-0.3, 0.3, len(groups) + 2)[1:],
        groups,
        style.colours(len(groups)),
        strict=False,
    ):
        rows = (table["time_group"] == group) & moves.isin(names)
        places = names.get_indexer(moves[rows]) + offset
        dots += ax.plot(table["residual"][rows], places, "o", color=colour, ms=4, alpha=0.85)
    ax.axvspan(-2, 2, color=style.FAINT, alpha=0.5, lw=0, zorder=0)
    ax.set_yticks(range(len(names)), texts, size="small")
    ax.set_ylim(len(names) - 0.5, -0.5)
    style.legend(ax, dots, [f"{group} visits" for group in groups])
    cut = f": the {_MOST_MOVES} furthest" if len(worst) > _MOST_MOVES else ""
    title = f"Moves between visits{cut} (p = {test.pvalue:.3g})"
    return style.finish(ax, title, "(observed - expected) / √expected")


def plot_influence(table: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """Each subject's influence against their rank, with the largest named.

    Parameters
    ----------
    table
        From `influence`.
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
    >>> ax = sj.plot_influence(sj.influence(fit))
    """
    table = columns_of(table, ["influence"], "influence").sort_values("influence", ascending=False)
    ax, ranks = style.axes(ax), np.arange(1, len(table) + 1)
    # Past the first thousand, points overlap on this scale.
    shown = np.unique(np.geomspace(1, len(table), 4000).astype(int)) - 1
    ax.plot(ranks[shown], table["influence"].iloc[shown], "o", color=style.colours(1)[0], ms=3.5)
    for rank, name, value in zip(
        range(1, _NAMED + 1), table.iloc[:, 0], table["influence"], strict=False
    ):
        place = {"xytext": (3, 4), "textcoords": "offset points", "rotation": 45}
        ax.annotate(style.text(name, 14, 1), (rank, value), size="small", **place)
    ax.set(xscale="log", ylim=(0, 1.25 * table["influence"].max() or 1))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("")
    return style.finish(ax, "Influence of each subject", "rank", "squared shift in standard errors")


def plot_comparison(table: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """How far each model falls short of the best by AIC, BIC and cross-validation.

    Parameters
    ----------
    table
        From `compare`.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> ax = sj.plot_comparison(sj.compare({"model": risks}, folds=None))
    """
    table = columns_of(table, ["model", "delta_aic", "delta_bic"], "compare")
    ax, places = style.axes(ax, (7.2, 1.3 + 0.5 * max(len(table), 3))), np.arange(len(table))
    series = {"AIC": (table["delta_aic"], None), "BIC": (table["delta_bic"], None)}
    if "delta_cv" in table:
        series["cross-validation ± 1 SE"] = (2 * table["delta_cv"], 2 * table["delta_cv_se"])
    marks = []
    for offset, colour, marker, (values, errors) in zip(
        (-0.18, 0, 0.18), style.colours(3), "osD", series.values(), strict=False
    ):
        values = values.where(np.isfinite(values))
        marks.append(
            ax.errorbar(values, places + offset, xerr=errors, fmt=marker, color=colour, ms=5)
        )
    ax.axvline(0, color=style.MUTED, lw=0.8, zorder=0)
    ax.set_yticks(places, [style.text(name, 28, 2) for name in table["model"]])
    ax.set_ylim(len(table) - 0.5, -0.5)
    style.legend(ax, marks, series)
    return style.finish(
        ax, "Comparison of models", "shortfall from the best, on the scale of -2 log L"
    )
