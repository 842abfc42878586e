"""States as boxes and transitions as arrows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba

from sojourn.errors import ModelError
from sojourn.processes.process import Process
from sojourn.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LABELLED = 30  # arrows; past this, numbers would hide each other
NEXT_TO_NOTHING = 1e-300  # an entry that has an arrow, labelled 0
_BEND = 0.14
_ALONG = np.linspace(0.25, 0.75, 21)[:, None]  # where on its arrow a number may stand


def plot_diagram(
    matrix: pd.DataFrame | Process, ax: "Axes | None" = None, *, title: str | None = None
) -> "Axes":
    """The state diagram of a labelled square matrix (rows = from), or of a process.

    Each positive entry off the diagonal is an arrow, labelled with it and thicker the larger it
    is. A positive diagonal, as in a matrix of probabilities, is written in the state's box. With
    more than 30 arrows the numbers are left out.

    Parameters
    ----------
    matrix
        A labelled square matrix, or a process.
    ax
        Where to draw; by default, in a new figure.
    title
        Above the diagram.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> ax = sj.plot_diagram(sj.ContinuousProcess({"well->ill": 0.2, "ill->dead": 0.5}))
    """
    table = _as_matrix(matrix)
    values, size = table.to_numpy(dtype=float), len(table)
    side = float(np.clip(2.8 + 0.38 * size, 4.4, 11.0))
    ax = style.axes(ax, (1.15 * side, side if size > 2 else 2.4))
    angles = np.pi * (0.5 + (1 - 2 * np.arange(size)) / size)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    boxes = []
    for name, place, stay, colour in zip(
        table.index, places, values.diagonal(), style.colours(size), strict=True
    ):
        label = style.text(name, 16 if size < 10 else 12) + (
            f"\nstay {stay:.3g}" if stay > 0 else ""
        )
        box = {"boxstyle": "round,pad=0.5", "fc": to_rgba(colour, 0.2), "ec": colour, "lw": 1.5}
        font = "medium" if size < 10 else "small"
        written = ax.text(*place, label, ha="center", va="center", size=font, bbox=box, zorder=2)
        boxes.append(written.get_bbox_patch())
    moves = (values > 0) & ~np.eye(size, dtype=bool)
    largest = values[moves & np.isfinite(values)].max(initial=1e-300)
    labelled = moves.sum() <= MOST_LABELLED
    curves = {}
    for r, s in np.argwhere(moves):
        strength, step = min(values[r, s] / largest, 1.0), places[s] - places[r]
        bend = moves[s, r] * _BEND * max(1.0, 1 / np.hypot(*step))
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": f"arc3,rad={bend}",
            "patchA": boxes[r],
            "patchB": boxes[s],
            "color": to_rgba("#555555", 1.0 if labelled else 0.1 + 0.7 * strength),
            "lw": 0.7 + 1.8 * strength,
            "mutation_scale": 14,
        }
        ax.annotate("", places[s], places[r], arrowprops=arrow, zorder=3)
        curves[r, s] = (
            places[r] + _ALONG * step + 2 * _ALONG * (1 - _ALONG) * bend * step[::-1] * [1, -1]
        )
    if labelled:
        backing = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none"}
        for move, at in _label_places(curves).items():
            digits = ",.0f" if 100 <= values[move] < 1e9 else ".3g"  # a count stays whole
            number = format(values[move], digits) if values[move] > NEXT_TO_NOTHING else "0"
            ax.text(*at, number, ha="center", va="center", size="small", bbox=backing, zorder=4)
    low, high = places.min(axis=0) - [0.42, 0.28], places.max(axis=0) + np.array([0.42, 0.28])
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    return style.finish(ax, title)


def _label_places(curves: dict[Any, np.ndarray]) -> dict[Any, np.ndarray]:
    """For each arrow, a point near its middle that is clear of other numbers and arrows."""
    chosen: dict[Any, np.ndarray] = {}
    for move, points in curves.items():
        others = [own for other, own in curves.items() if other != move]
        score = -0.05 * np.abs(_ALONG[:, 0] - 0.5)
        if others:
            score += (
                np.linalg.norm(points[:, None] - np.vstack(others), axis=2).min(1).clip(0, 0.08)
            )
        for taken in chosen.values():  # numbers are wider than they are tall
            score -= (np.abs(points - taken) < [0.38, 0.1]).all(axis=1)
        chosen[move] = points[score.argmax()]
    return chosen


def _as_matrix(source: Any) -> pd.DataFrame:
    if hasattr(source, "rate_matrix"):
        return source.rate_matrix()
    if getattr(source, "step", None) and hasattr(source, "transition_matrix"):
        return source.transition_matrix(source.step)
    if not isinstance(source, pd.DataFrame) or set(source.index) != set(source.columns):
        raise ModelError(
            "Give a process with constant rates, such as fit.process(age=60), or a frame with the "
            "same states as its rows and columns."
        )
    return source[list(source.index)]
