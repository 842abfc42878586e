"""The plot of a sensitivity analysis."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sojourn.checks.sensitivity.table import AS_FITTED, Sensitivity
from sojourn.errors import ModelError
from sojourn.report.plots import style
from sojourn.report.plots.predictions import ratio_ticks
from sojourn.wording import choices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS, _COLUMNS = 9, 3


def plot_sensitivity(result: Sensitivity, quantities: Sequence[str] | None = None) -> "list[Axes]":
    """A panel for each quantity, with its 95% interval under each model.

    The band is the fitted model's interval, and an estimate that `changed` is orange.

    Parameters
    ----------
    result
        From `sensitivity`.
    quantities
        Which to show. By default all, or of more than nine those that move most.

    Returns
    -------
    list of matplotlib.axes.Axes
        The panels.

    Examples
    --------
    >>> import sojourn as sj
    >>> model = sj.MultiState(sj.illness_death(recovery=True), {"well->ill": "~ treated"})
    >>> panels = sj.plot_sensitivity(sj.sensitivity(model.fit(sj.demo_panel(400)), only="prior"))
    """
    if not isinstance(result, Sensitivity):
        raise ModelError("This plot takes the result of sensitivity().")
    table = result.table
    known = table["quantity"].unique().tolist()
    if quantities is None:
        moves = (
            (table["shift"].abs().fillna(0) + 100 * table["changed"])
            .groupby(table["quantity"])
            .max()
        )
        quantities = [name for name in known if name in moves.nlargest(_MOST_PANELS).index]
    quantities = [quantities] if isinstance(quantities, str) else quantities
    if unknown := [name for name in quantities if name not in known]:
        raise ModelError(f"There is no quantity {unknown[0]!r}. {choices(unknown[0], known)}")
    aics = table.groupby("model", sort=False)["delta_aic"].first()
    labels = [
        style.text(
            name if name == AS_FITTED or np.isnan(aic) else f"{name} (AIC {aic:+.0f})", 46, 2
        )
        for name, aic in aics.items()
    ]
    columns, rows = min(len(quantities), _COLUMNS), -(-len(quantities) // _COLUMNS)
    tall = 0.3 if any("\n" in label for label in labels) else 0.22
    panels = style.grid(
        len(quantities), columns, (4.6 + 1.6 * columns, 0.4 + rows * (0.7 + tall * len(aics)))
    )
    for number, (ax, name) in enumerate(zip(panels, quantities, strict=True)):
        _panel(
            ax,
            table[table["quantity"] == name].set_index("model").reindex(aics.index),
            result.is_ratio,
        )
        ax.set_yticks(range(len(aics)), labels if number % columns == 0 else [], size="small")
        ax.set_title(style.text(name, 26, 2), loc="left", fontsize="small")
    panels[0].figure.supxlabel(f"{result.quantity}, with 95% CI", fontsize="medium")
    style.finish(panels[0].figure)
    return panels


def _panel(ax: "Axes", rows: pd.DataFrame, is_ratio: bool) -> None:
    scale, back = (np.log, np.exp) if is_ratio else (np.asarray, np.asarray)
    with np.errstate(divide="ignore"):
        values = scale(rows[["estimate", "lower", "upper"]].to_numpy(dtype=float))
    shown = values[np.isfinite(values) & (np.abs(values) < 7 if is_ratio else True)]
    low, high = (shown.min(), shown.max()) if len(shown) else (-1.0, 1.0)
    ends = np.array([low, high]) + np.array([-0.06, 0.06]) * max(high - low, 1e-6)
    estimate, lower, upper = back(np.clip(values, *ends)).T
    blue, orange = style.colours(2)
    colours, places = np.where(rows["changed"].eq(True), orange, blue), np.arange(len(rows))
    colours[0] = style.INK
    ax.axvspan(lower[0], upper[0], color=style.FAINT, alpha=0.6, lw=0)
    ax.axvline(float(is_ratio), color=style.MUTED, lw=0.8)
    ax.hlines(places, lower, upper, colors=colours.tolist())
    ax.scatter(estimate, places, c=colours, s=18, marker="s", zorder=3)
    if is_ratio:
        ax.set_xscale("log")
        ratio_ticks(ax.xaxis, np.exp(ends[0]), np.exp(ends[1]), most=4)
    ax.set(xlim=back(ends), ylim=(len(rows) - 0.4, -0.6))
    ax.tick_params(axis="y", length=0)
    ax.tick_params(axis="x", labelsize="small")
