"""One subject's hidden states over their visits."""

from typing import TYPE_CHECKING

import numpy as np

from sojourn.arguments import Label
from sojourn.data.labels import label
from sojourn.data.panel import Panel, as_panel
from sojourn.errors import ModelError
from sojourn.models.latent.decoding import one_subject
from sojourn.models.latent.fit import DecodingFit
from sojourn.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_subject(
    fit: DecodingFit, subject: Label, panel: Panel | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Each state's posterior probability at each visit, with the likeliest path through them.

    A disc's area is the probability, and a cross marks a recorded state.

    Parameters
    ----------
    fit
        A fitted model.
    subject
        An id.
    panel
        By default, the fitted one.
    ax
        Where to draw; by default, in a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import sojourn as sj
    >>> hidden = sj.Misclassified(["well<->ill"], initial_formula="~ 1")
    >>> fit = sj.MultiState(sj.illness_death(), hidden=hidden).fit(sj.demo_panel(600))
    >>> ax = sj.plot_subject(fit, 1)
    """
    if not isinstance(fit, DecodingFit) or fit.is_plain:
        raise ModelError("Every state of this fit is seen, so there is nothing to decode.")
    panel = as_panel(fit.fitted_from("Plotting a fitted subject").data if panel is None else panel)
    panel = fit.clock.aligned(panel)
    own, size = one_subject(panel, subject), len(fit.states)
    path, probabilities = fit.viterbi(own), fit.posterior(own)
    ax = style.axes(ax, (7.0, 1.8 + 0.45 * size))
    largest = float(np.clip(3e5 / len(path) ** 2, 30, 420))
    rows = probabilities["state"].cat.codes.to_numpy()
    areas, colours = largest * probabilities["probability"], np.take(style.colours(size), rows)
    ax.scatter(probabilities["time"], rows, areas, colours, alpha=0.55, linewidths=0)
    (line,) = ax.plot(path["time"], path["state"].cat.codes, color=style.INK, lw=1.2)
    handles = {
        "posterior probability": ax.scatter([], [], 120, style.MUTED, alpha=0.55, linewidths=0),
        "likeliest path": line,
    }
    if (seen := (recorded := fit.intervals(own).codes_by_row) >= 0).any():
        handles["recorded"] = ax.scatter(
            own.times[seen], recorded[seen], 28, style.INK, marker="x", zorder=3
        )
    ax.set_yticks(range(size), [style.text(state, 20, 2) for state in fit.states])
    ax.set_ylim(size - 0.4, -0.6)
    ax.grid(axis="y", color=style.FAINT, linewidth=0.6)
    ax.set_axisbelow(True)
    style.legend(ax, handles.values(), handles)
    unit = f" ({panel.time_unit})" if panel.time_unit else ""
    return style.finish(ax, f"Subject {label(subject)}", panel.time + unit)
