"""Panels from bare sequences of states, and from tables of transition counts."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd

from sojourn.arguments import ByLabel
from sojourn.data.labels import label
from sojourn.data.matrices import from_long, with_every_state
from sojourn.data.numerals import MISSING
from sojourn.data.panel import Panel
from sojourn.data.table import in_pandas
from sojourn.errors import DataError
from sojourn.wording import quoted

COUNT = "count"  # the column of `count_panel` that holds its frequency weights
_TOTAL = re.compile(r"((row|column|grand) )?(totals?|all|sum)", re.IGNORECASE)
_FORMS = (
    "Expected a Panel, or a table of counts with rows = from and columns = to. For a frame of "
    "visits use sj.Panel(frame, id=..., time=..., state=...), and for lists of states "
    "sj.sequence_panel(sequences)."
)


class CountPanel(Panel):
    """Each subject is one cell of a table. Only its last move counts; the rest is history."""

    @property
    def order(self) -> int:
        return len(self) // self.n_subjects - 1


def sequence_panel(sequences: Iterable[object] | ByLabel[Iterable[object]]) -> Panel:
    """A panel from sequences of states, with times that count from 0.

    Parameters
    ----------
    sequences
        One sequence, a list of them, or a dict of them by subject. Lengths may differ, and None or
        NaN is a missed wave. A string is a sequence of letters, but a list of strings is one
        sequence of states.

    Returns
    -------
    Panel
        A visit for each element.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.sequence_panel([["a", "a", "b"], ["b", None, "a", "a"]])
    <Panel: 7 visits of 2 subjects>
    """

    def is_sequence(item: Any) -> bool:
        return isinstance(item, Iterable) and not isinstance(item, str)

    if not isinstance(sequences, Iterable) or isinstance(sequences, pd.DataFrame):
        raise DataError("Give lists of states. For a column for each wave use Panel.from_wide.")
    if not isinstance(sequences, Mapping):
        items = list(sequences)
        sequences = dict(enumerate(items if items and is_sequence(items[0]) else [items], 1))
    if bare := [name for name, states in sequences.items() if not isinstance(states, Iterable)]:
        raise DataError(f"Sequence {bare[0]} is not a list of states.")
    lists = [list(cast(Iterable[object], states)) for states in sequences.values()]
    lengths = np.array([len(states) for states in lists], dtype=int)
    if not lengths.any():
        raise DataError("The sequences are empty.")
    columns = {
        "id": pd.Index(list(sequences), tupleize_cols=False).repeat(lengths),
        "time": np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths),
        "state": pd.Series([state for states in lists for state in states], dtype=object),
    }
    return Panel(pd.DataFrame(columns), not_missing=MISSING - {""})


def without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Without a last column or row that is named as a total and is one, up to rounding."""
    for _ in range(2):
        if frame.shape[1] > 1 and _TOTAL.fullmatch(str(frame.columns[-1]).strip()):
            cells = frame.to_numpy(dtype=float, na_value=np.nan)
            if np.allclose(cells[:, :-1].sum(axis=1), cells[:, -1], rtol=0.03):
                frame = frame.iloc[:, :-1]
            elif (cells[:, -1] >= cells.max(axis=1)).mean() > 0.5:  # unlike a state of that name
                raise DataError(
                    f"{frame.columns[-1]!r} is not the sum of the other cells. Correct or remove "
                    "it, and give anyone else whom it counts a state."
                )
        frame = frame.T
    return frame


def as_counts(table: Any, otherwise: str = _FORMS) -> pd.DataFrame:
    """A checked table of whole counts with text labels, which are 0, 1, ... for a bare array."""
    if isinstance(table, Mapping) or hasattr(table, "columns"):
        table = table if isinstance(table, pd.DataFrame) else in_pandas(table)
        table = table if (matrix := from_long(table)) is None else matrix
    elif isinstance(table, pd.Series) and table.index.nlevels == 2:  # as `groupby().size()` gives
        table = table.unstack(fill_value=0)
    try:
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(np.array(table, float))
        frame = without_totals(frame)
        counts = frame.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        raise DataError(otherwise) from None
    rows, columns = (
        [",".join(map(label, name)) if isinstance(name, tuple) else label(name) for name in axis]
        for axis in frame.axes
    )
    if (bad := ~(np.isfinite(counts) & (counts >= 0) & (counts == np.round(counts)))).any():
        i, j = np.argwhere(bad)[0]
        raise DataError(
            f"Counts are whole numbers, 0 or more, but row {rows[i]!r}, column {columns[j]!r} "
            f"holds {counts[i, j]:g}. {otherwise}"
        )
    if len(set(rows)) < len(rows) or len(set(columns)) < len(columns) or not counts.any():
        raise DataError(f"The table repeats a label, or has no counts. {otherwise}")
    return pd.DataFrame(counts, rows, columns)


def count_panel(table: Any) -> CountPanel:
    """A subject for each cell of a table of transitions, with its count in the column `COUNT`.

    Rows are named by states, or for a higher order by histories such as `a,b`, oldest first.
    """
    counts = with_every_state(as_counts(table))
    states = list(counts.columns)
    histories = [
        [row] if row in states else list(map(label, row.split(","))) for row in counts.index
    ]
    if unknown := sorted({state for history in histories for state in history} - set(states)):
        raise DataError(f"The table has rows for {quoted(unknown)}, but no columns. {_FORMS}")
    if len({len(history) for history in histories}) > 1:
        raise DataError("The table's rows name histories of different lengths.")
    rows, columns = np.nonzero(counts.to_numpy())
    visits = np.column_stack([np.array(histories)[rows], np.array(states)[columns]])
    names = [f"{counts.index[i]}->{states[j]}" for i, j in zip(rows, columns, strict=True)]
    length = visits.shape[1]
    frame = {
        "id": np.repeat(names, length),
        "time": np.tile(np.arange(length), len(visits)),
        "state": pd.Categorical(visits.ravel(), states),
        COUNT: np.repeat(counts.to_numpy()[rows, columns], length),
    }
    return CountPanel(pd.DataFrame(frame))
