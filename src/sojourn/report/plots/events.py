"""Whether a Cox model's effects stay the same over time."""

from typing import TYPE_CHECKING

import numpy as np

from sojourn.arguments import Labels
from sojourn.data.graph import as_labels, parse_transitions
from sojourn.errors import ModelError
from sojourn.models.bouts.cox_fit import BaselineFit
from sojourn.notes import in_python
from sojourn.report.plots import style
from sojourn.wording import choices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 36
_MOST_DOTS = 1500
_WIDTH = 0.15  # of the smoother's kernel, as a proportion of the events


def plot_schoenfeld(
    fit: BaselineFit, transition: str | None = None, terms: Labels = None
) -> "list[Axes]":
    """Scaled Schoenfeld residuals, whose smooth is the log hazard ratio over time.

    The dashed line is the fitted constant. Events are spaced evenly along the axis, and the band
    is pointwise.

    Parameters
    ----------
    fit
        A fit of `Cox` or `FineGray`.
    transition, terms
        Which to show; by default, all.

    Returns
    -------
    list[matplotlib.axes.Axes]
        A panel for each term of each transition.

    Examples
    --------
    >>> import sojourn as sj
    >>> len(sj.plot_schoenfeld(sj.Cox("~ arm + age").fit(sj.demo_history()), "treated->relapse"))
    2
    """
    if not isinstance(fit, BaselineFit):
        raise ModelError(f"Give a fit of {in_python('sj.Cox')}.")
    table = fit.schoenfeld()
    chosen = {
        "transition": parse_transitions([transition]) if transition else (),
        "term": as_labels(terms),
    }
    for column, names in chosen.items():
        known = table[column].unique().tolist()
        for name in names:
            if not any(own == name or own.startswith(name + "[") for own in known):
                raise ModelError(f"There is no {column} {name!r}. {choices(name, known)}")
        if names:
            table = table[
                table[column].isin(names)
                | table[column].str.startswith(tuple(n + "[" for n in names))
            ]
    groups = table.groupby(["transition", "term"], sort=False)
    if not 0 < groups.ngroups <= _MOST_PANELS:
        raise ModelError(
            f"That is {groups.ngroups} panels; a plot holds 1 to {_MOST_PANELS}. Choose a "
            "transition or some terms."
        )
    columns, colour = min(groups.ngroups, 3), style.colours(1)[0]
    panels = style.grid(
        groups.ngroups, columns, (0.6 + 2.8 * columns, 0.5 + 2.0 * -(-groups.ngroups // columns))
    )
    for ax, ((name, term), rows) in zip(panels, groups, strict=True):
        rows = rows.sort_values("time")
        x, y = (rows["time"].rank().to_numpy() - 0.5) / len(rows), rows["scaled"].to_numpy()
        shown = slice(None, None, 1 + len(x) // _MOST_DOTS)
        ax.plot(x[shown], y[shown], ".", color=style.MUTED, ms=2, alpha=0.4, rasterized=True)
        grid, curve, error = _smoothed(x, y)
        ax.fill_between(
            grid, curve - 1.96 * error, curve + 1.96 * error, color=colour, alpha=0.25, lw=0
        )
        ax.plot(grid, curve, color=colour)
        ax.axhline(fit.params[f"{name}:{term}"], color=style.INK, ls="--", lw=0.9)
        low, high = (curve - 3.5 * error).min(), (curve + 3.5 * error).max()
        if low < high:  # the residuals are far wider than any trend in them
            ax.set_ylim(1.5 * low - high / 2, 1.5 * high - low / 2)
        ticks = np.unique(
            [float(f"{t:.2g}") for t in rows["time"].quantile([0.05, 0.35, 0.65, 0.95])]
        )
        ax.set_xticks(np.interp(ticks, rows["time"], x), [f"{tick:g}" for tick in ticks])
        ax.set_title(
            f"{style.text(name, 34, 1)}\n{style.text(term, 34, 1)}", loc="left", size="small"
        )
    figure = panels[0].figure
    figure.supxlabel("Time" + (f" ({fit.time_unit})" if fit.time_unit else ""), fontsize="medium")
    figure.supylabel("Log hazard ratio", fontsize="medium")
    style.finish(figure)
    return panels


def _smoothed(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A local linear fit with a normal kernel, and its error."""
    grid = np.linspace(x[0], x[-1], 40)
    away = x - grid[:, None]
    kernel = np.exp(-0.5 * (away / _WIDTH) ** 2)
    first, second = ((kernel * away**k).sum(axis=1, keepdims=True) for k in (1, 2))
    weights = kernel * (second - first * away + 1e-9)
    weights /= weights.sum(axis=1, keepdims=True)
    return grid, weights @ y, np.linalg.norm(weights, axis=1) * y.std()
