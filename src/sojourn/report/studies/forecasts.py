"""Predictions for any model of states, averaged over the study's subjects."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from sojourn.errors import ModelError
from sojourn.report.blocks import Blocks, Method, Paragraph, attempted, drawn
from sojourn.report.plots import style
from sojourn.report.plots.predictions import plot_prediction
from sojourn.report.tables import TableBlock
from sojourn.results.words import joined

_MOST_STARTS = 6
_POINTS = 40  # of a curve
_STAYS = 5  # mean sojourns, after which a process has settled


def sampled(count: int, most: int, seed: int) -> tuple[np.ndarray, str]:
    """The positions of the subjects to average over, and words for how many."""
    if count <= most:
        return np.arange(count), f"the {count:,}"
    chosen = np.random.default_rng(seed).choice(count, most, replace=False)
    return np.sort(chosen), f"a random {most:,} of the {count:,}"


def default_times(lengths: np.ndarray, changes: int, step: float | None) -> np.ndarray:
    """About three round times, within most of the records whose `lengths` are given."""
    lengths = lengths[lengths > 0]
    reach = min(np.quantile(lengths, 0.9), _STAYS * lengths.sum() / max(changes, 1))
    if step:
        waves = MaxNLocator(4, integer=True, steps=[1, 2, 5]).tick_values(1, max(reach / step, 2))
        return step * np.union1d(1, [n for n in waves if 1 <= n <= reach / step + 1e-6])
    ticks = MaxNLocator(5, steps=[1, 2, 2.5, 5]).tick_values(0, reach)
    return np.array([float(f"{time:.6g}") for time in ticks if 0 < time <= reach * (1 + 1e-6)])


def saved_times(fit: Any, times: np.ndarray | None) -> np.ndarray:
    """The times for a fit without its data, which must then need no covariates."""
    if fit.process_columns or times is None:
        raise ModelError(
            "This fit does not hold its subjects in memory, so there is nobody to average over. "
            "Use its predict method, or without covariates give the times."
        )
    return times


def forecasts(
    fit: Any,
    times: np.ndarray,
    seen: np.ndarray,
    whom: str,
    step: float | None = None,
    **people: Any,
) -> Blocks:
    """`seen` counts how often each state was seen, and `people` are arguments of `predict`."""
    left = [s for s, state in enumerate(fit.states) if state not in fit.absorbing_states]
    most = _MOST_STARTS if len(left) <= _MOST_STARTS else 2  # or the tables run to pages
    starts = [fit.states[s] for s in sorted(sorted(left, key=lambda s: -seen[s])[:most])]
    times = np.unique(times)
    if not (np.isfinite(times).all() and times[-1] > 0):
        raise ModelError("The times of the predictions should be finite, and not all 0.")
    grid = np.linspace(0, times[-1], _POINTS + 1)
    grid = np.union1d(np.rint(grid / step) * step if step else grid, times)
    unit = fit.time_unit or "the data's units"

    def predicted(quantity: str, at: np.ndarray) -> pd.DataFrame:
        tables = {
            s: fit.predict(quantity, times=at, start=s, average=True, **people) for s in starts
        }
        return pd.concat(tables, names=["from", None]).reset_index(level=0).reset_index(drop=True)

    curves = predicted("occupancy", grid)
    yield Paragraph(
        joined(
            f"Time is counted from the start, in {unit}.",
            whom,
            len(starts) < len(left) and f"The starts are the {len(starts)} commonest states.",
        )
    )
    caption = "Probability of being in each state. The bands are pointwise 95% CI."
    yield from drawn(caption, _plot_starts, curves, f"time, in {unit}")
    table = curves[curves["time"].isin(times)]
    yield TableBlock("Probability of being in each state, with 95% CI", table, across="time")
    caption = "Expected time spent in each state so far, with 95% CI"
    caption += ". Each wave's state counts until the next wave" if step else ""
    yield from attempted(
        "Time in each state",
        lambda: [TableBlock(caption, predicted("time_in_state", times), "time")],
    )
    yield Method(joined("State probabilities were predicted from the fitted model.", whom))


def _plot_starts(curves: pd.DataFrame, xlabel: str) -> Any:
    groups, states = list(curves.groupby("from", sort=False)), curves["state"].unique()
    columns, rows = min(len(groups), 2), -(-len(groups) // 2)
    lines = sum(style.text(state).count("\n") + 1 for state in states)
    height = max(0.9 + 2.4 * rows, 0.5 + 0.2 * min(lines, 36))
    panels = style.grid(len(groups), columns, (8.0 if columns > 1 else 6.4, height))
    figure = panels[0].figure
    for ax, (start, table) in zip(panels, groups, strict=True):
        plot_prediction(table, ax)
        handles = ax.get_legend().legend_handles
        ax.get_legend().remove()
        ax.set(xlabel="", ylabel="", ylim=(0, 1.02), xlim=(0, None))
        ax.set_title(style.text(f"From {start}", 30, 2), loc="left", fontsize="medium")
    figure.supxlabel(xlabel, fontsize="medium")
    figure.supylabel("probability", fontsize="medium")
    style.legend(figure, handles, states, loc="outside right upper", ncols=-(-lines // 36))
    style.finish(figure)
    return panels
