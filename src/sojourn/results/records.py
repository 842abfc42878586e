"""The panel behind a fit, and new panels made from its rows."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from sojourn.data.columns import numbers
from sojourn.data.graph import state_index
from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.data.spans import spread
from sojourn.data.table import ReadAlready, Rows, Table
from sojourn.data.weights import Frequency
from sojourn.errors import ModelError
from sojourn.results.fit import Fit
from sojourn.results.source import Partitioned, Source

MOST_VISITS = 100_000_000


def panel_from(table: Table, names: tuple[str, str, str], columns: Mapping[str, Any]) -> Panel:
    """A panel of a table's rows, which may repeat. `names` are of its id, time and state."""
    rows, labels = table.positions(), table.frame.columns.tolist()
    cells = {}
    for name, values in {**table.derived, **columns}.items():
        known = matching(name, table.names)
        labels += [name] if known is None else []
        cells[len(labels) - 1 if known is None else table.names.index(known)] = values
    for place, (_, column) in enumerate(table.frame.items()):
        if place not in cells:
            cells[place] = column.array.take(rows)
    frame = pd.DataFrame(dict(sorted(cells.items())), copy=False)
    frame.columns, frame.attrs = labels, table.frame.attrs
    if not columns:  # the rows are as they were, so messages can still name their lines
        frame.index = table.frame.index[rows]
    return Panel(cast(Rows, ReadAlready(frame)), id=names[0], time=names[1], state=names[2])


def rebuilt(panel: Panel, visits: np.ndarray, columns: Mapping[str, Any] | None = None) -> Panel:
    """A panel of some visits, with some columns set or added."""
    names = panel.id, panel.time, panel.state
    return on_same_clock(panel_from(panel.table.take(visits), names, columns or {}), panel)


def on_same_clock(made: Panel, like: Panel) -> Panel:
    """Calendar months are equal steps only to a panel that knows it holds dates."""
    made.time_unit, made.origin = like.time_unit, like.origin
    return made


def is_among(codes: np.ndarray, chosen: Sequence[str], states: Sequence[str]) -> np.ndarray:
    """Which codes, as positions in `states`, stand for one of `chosen`."""
    return np.isin(codes, [state_index(state, states) for state in chosen])


def weight_column(fit: Fit) -> str | None:
    return None if fit.sample.weights is None else fit.sample.weights.column or None


def refuse_design(fit: Fit, purpose: str) -> None:
    """For checks that count or simulate subjects, each with one weight, and so have no version for
    a survey design or for weights by wave.
    """
    weighting = fit.fitted_from(purpose).solution.weighting
    if weighting.design is not None:
        cause = "a survey design"
    elif weighting.subjects is not None and weighting.given is not None:
        cause = "weights or clusters that change within a subject"
    else:
        return
    raise ModelError(
        f"{purpose} has no version for {cause}. Add terms to the model and use term_test or "
        "wald_test, which follow the design; or check a fit with no weights."
    )


def held_in_memory(fit: Fit, purpose: str) -> Source:
    """What a fit was made from, for work that reads its rows."""
    source = fit.fitted_from(purpose)
    if isinstance(source.data, Partitioned):
        raise ModelError(
            f"{purpose} needs the rows in memory, and these are in partitions. Fit the model to a "
            "Panel of a random sample of the subjects, and use that fit."
        )
    return source


def fitted_panel(fit: Fit, purpose: str) -> Panel:
    """The fitted visits, with a subject of its own for each copy under frequency weights."""
    source = held_in_memory(fit, purpose)
    panel, weights = source.data, source.options["weights"]
    if not isinstance(panel, Panel):
        raise ModelError(f"{purpose} needs a model fitted to a Panel of visits.")
    if not isinstance(weights, Frequency):
        return panel
    firsts = np.flatnonzero(np.diff(panel.subject, prepend=-1))
    lengths = np.diff(firsts, append=len(panel))
    copies = np.nan_to_num(np.fmax.reduceat(numbers(panel.table, weights.column), firsts))
    if (total := copies @ lengths) > MOST_VISITS:
        raise ModelError(f"{purpose} needs {total:,.0f} visits; the limit is {MOST_VISITS:,}.")
    originals = np.repeat(np.arange(len(firsts)), copies.astype(int))
    subject, offset = spread(lengths[originals])
    visits = firsts[originals][subject] + offset
    return rebuilt(panel, visits, {panel.id: subject + 1, weights.column: 1})
