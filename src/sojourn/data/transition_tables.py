"""Published tables as data: counts of moves over a horizon, and square matrices in general."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like

from sojourn.arguments import Label, Labels, as_amount
from sojourn.data.graph import ARROW, as_labels, reachable
from sojourn.data.labels import label, matching
from sojourn.data.matrices import from_long
from sojourn.data.panel import Panel
from sojourn.data.sequences import COUNT, without_totals
from sojourn.errors import DataError, ModelError
from sojourn.notes import Note, in_python, option
from sojourn.wording import quoted

_OWN_COLUMNS = "(cell)", "(time)", "(state)"
_FROM_MATRIX = "ContinuousProcess.from_matrix (the command `sojourn rates`)"


def as_square(table: object, states: Sequence[Label] | None = None) -> pd.DataFrame:
    """Numbers with rows = from, in the table's own order. A row or column that it lacks is 0."""
    try:
        if isinstance(table, pd.DataFrame):
            frame = without_totals(table if (matrix := from_long(table)) is None else matrix)
        else:
            frame = pd.DataFrame(np.array(table, dtype=float))
        cells = frame.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        raise DataError(
            "Expected a table of numbers with a row for each state moved from, and a column for "
            "each moved to. For a frame of visits use sj.Panel(frame, id=..., time=..., state=...)."
        ) from None
    rows, columns = ([label(name) for name in axis] for axis in frame.axes)
    is_bare = [isinstance(axis, pd.RangeIndex) for axis in frame.axes]
    if is_bare[0] and (is_bare[1] or not set(rows) & set(columns)):
        if len(rows) != len(columns):
            raise DataError(
                f"The table has {len(rows)} rows and {len(columns)} columns. Make it square, or "
                "name its rows and columns."
            )
        rows = columns = list(as_labels(states) or columns) if is_bare[1] else columns
        if len(rows) != len(cells):
            raise ModelError(f"Name {len(cells)} states, one for each row, not {len(rows)}.")
    rows = [matching(name, columns) or name for name in rows]
    if len(set(rows)) < len(rows) or len(set(columns)) < len(columns) or not {*rows} & {*columns}:
        raise DataError("The table's rows and columns should name the same states, each once.")
    if (blank := ~np.isfinite(cells)).any():
        i, j = np.argwhere(blank)[0]
        raise DataError(f"Row {rows[i]!r}, column {columns[j]!r} has no value. Give 0 for none.")
    order = columns if set(rows) <= set(columns) else list(dict.fromkeys(rows + columns))
    if states is not None:
        if unknown := [name for name in order if name not in as_labels(states)]:
            raise ModelError(f"The table has {quoted(unknown)}, which states does not list.")
        order = list(as_labels(states))
    return pd.DataFrame(cells, rows, columns).reindex(index=order, columns=order, fill_value=0.0)


def cell_named(table: pd.DataFrame, mask: np.ndarray) -> str:
    """The first cell of a mask, and what it holds."""
    i, j = np.argwhere(mask)[0]
    return f"row {table.index[i]!r}, column {table.columns[j]!r} holds {table.iloc[i, j]:g}"


class TransitionTable:
    """Counts of subjects by their states at the start (rows) and end of one span of time.

    Give `MultiState.fit` one, or a list of them. A state whose row is empty is absorbing.

    Parameters
    ----------
    counts
        A labelled frame, as from `read_matrix` or `pandas.crosstab`, a square array, or a frame of
        from, to and count.
    horizon
        The time between the two states.
    covariates
        The value of each covariate for everyone in this table.
    states
        The labels of an array; by default 0, 1, ...

    Examples
    --------
    >>> import sojourn as sj
    >>> table = sj.TransitionTable([[90, 10], [0, 0]], horizon=2, states=["alive", "dead"])
    >>> round(float(sj.MultiState("alive->dead").fit(table).rates()["estimate"][0]), 4)
    0.0527
    """

    def __init__(
        self,
        counts: pd.DataFrame | ArrayLike,
        horizon: float = 1.0,
        covariates: Mapping[str, object] | None = None,
        *,
        states: Sequence[Label] | None = None,
    ) -> None:
        self.counts, self.horizon = as_square(counts, states), as_amount("horizon", horizon)
        cells = self.counts.to_numpy()
        if (bad := (cells < 0) | (cells != np.round(cells))).any():
            raise DataError(
                f"Counts are whole numbers, 0 or more, but {cell_named(self.counts, bad)}. For "
                f"proportions or percentages, use {_FROM_MATRIX}."
            )
        if not cells.any():
            raise DataError("The table has no counts.")
        if not isinstance(covariates, Mapping | None) or any(
            map(is_list_like, (covariates or {}).values())
        ):
            raise ModelError("covariates gives one value for each, as in {'recession': 1}.")
        self.covariates = {str(name): value for name, value in (covariates or {}).items()}
        if matching(COUNT, list(self.covariates)):
            raise ModelError(f"A table's covariate cannot be called {COUNT!r}. Rename it.")

    def __repr__(self) -> str:
        return f"TransitionTable with horizon {self.horizon:g}\n{self.counts.astype(int)}"


class TablePanel(Panel):
    """Each subject is one cell of a table, seen at its start and end, with its count in `COUNT`."""

    def __init__(self, tables: Sequence[TransitionTable], origins: Labels, *notes: str) -> None:
        """`origins` are the states that the model lets anyone leave, if it lists them."""
        self.order = tuple(dict.fromkeys(s for table in tables for s in table.counts.columns))
        self.horizon = min(table.horizon for table in tables)
        each = [
            t.counts.reindex(index=self.order, columns=self.order, fill_value=0) for t in tables
        ]
        self.total = sum(each[1:], each[0])
        if len({frozenset(table.covariates) for table in tables}) > 1:
            raise DataError("Give every table a value for the same covariates.")
        # Those who begin in an absorbing state, as in a row for default, tell nothing.
        moves = self.total.sum(axis=1) - self.total.to_numpy().diagonal()
        final = [s for s in moves.index[moves == 0] if not matching(s, as_labels(origins))]
        if len(final) == len(self.order):
            raise DataError("Nobody in the table moves, so there is no rate to estimate.")
        frame = pd.concat(_cells(table, n, final) for n, table in enumerate(tables, 1))
        frame = frame.reset_index(drop=True)
        cell, time, state = _OWN_COLUMNS
        frame[state] = pd.Categorical(frame[state], self.order)
        super().__init__(frame, id=cell, time=time, state=state)
        self._said = [*notes, _independence(len(tables)), *_percentages(tables)]

    @property
    def notes(self) -> list[str]:
        return list(self._said)

    def in_order(self, states: tuple[str, ...]) -> tuple[str, ...]:
        """A model's states, as the tables have them and then any others."""
        known = [matching(name, states) for name in self.order]
        return tuple(dict.fromkeys([*filter(None, known), *states]))

    def check(self, states: tuple[str, ...], allowed: np.ndarray) -> None:
        """Refuse a model that cannot give these counts, or in which an empty row can be left."""
        if unknown := [s for s in self.states if matching(s, states) is None]:
            raise DataError(f"The table has counts for {quoted(unknown)}, which the model lacks.")
        names = {name: matching(name, states) or name for name in self.order}
        total = self.total.rename(index=names, columns=names)
        total = total.reindex(index=states, columns=states, fill_value=0)
        counts = total.to_numpy()
        if (impossible := (counts > 0) & ~reachable(allowed)).any():
            i, j = np.argwhere(impossible)[0]
            raise DataError(
                f"In the table, {cell_named(total, impossible)}, but no transitions lead that "
                f"way. Add '{states[i]}{ARROW}{states[j]}', or correct the count."
            )
        is_listed = np.isin(states, list(names.values()))
        if (final := is_listed & ~counts.any(axis=1) & allowed.any(axis=1)).any():
            ends = [states[index] for index in np.flatnonzero(final)]
            every = in_python(f"sj.all_transitions(states, absorbing={ends!r})")
            raise ModelError(
                f"The row of {quoted(ends)} is empty, so it is absorbing, but the model lets it be "
                f"left. Remove those transitions, as {every} does."
            )


def _cells(table: TransitionTable, number: int, final: list[str]) -> pd.DataFrame:
    states = table.counts.columns.to_numpy()
    counts = table.counts.to_numpy() * ~table.counts.index.isin(final)[:, None]
    ends = np.argwhere(counts)
    names = [f"{states[i]}{ARROW}{states[j]} of table {number}" for i, j in ends]
    own = np.repeat(names, 2), np.tile([0.0, table.horizon], len(ends)), states[ends.ravel()]
    cells = dict(zip(_OWN_COLUMNS, own, strict=True))
    return pd.DataFrame(cells | {COUNT: counts[counts > 0].repeat(2)} | table.covariates)


def _independence(n_tables: int) -> str:
    text = "From counts of moves: the errors take every move as independent of the others."
    shocks = " Tables of successive years share shocks, so the true errors are larger."
    return text + (shocks if n_tables > 1 else " Shocks that many share would make them larger.")


def _percentages(tables: Sequence[TransitionTable]) -> list[Note]:
    sums = np.concatenate([table.counts.sum(axis=1) for table in tables])
    if (sums > 0).sum() < 2 or not (np.abs(sums[sums > 0] - 100) <= 1).all():
        return []
    text = "Every row sums to about 100. If these are percentages, the errors mean nothing."
    return [Note(text, remedy=("Use ", _FROM_MATRIX, " for those."))]


def as_table_panel(data: object, origins: Labels) -> TablePanel | None:
    """Tables, or a bare square table, as a panel. None for anything else."""
    if isinstance(data, TablePanel):
        return data
    tables = list(data) if isinstance(data, list | tuple) else [data]
    if tables and all(isinstance(table, TransitionTable) for table in tables):
        return TablePanel(tables, origins)  # type: ignore[arg-type]
    if any(isinstance(table, TransitionTable) for table in tables):
        raise DataError("Give every table of the list as a sj.TransitionTable.")
    if isinstance(data, pd.DataFrame):
        is_table = bool({*map(label, data.index)} & {*map(label, data.columns)})
    else:
        is_table = isinstance(data, list | tuple | np.ndarray)
    if not is_table:
        return None
    horizon = option("horizon", python="sj.TransitionTable(counts, horizon=...)")
    note = Note(
        "The table is taken to span one unit of time.", remedy=("Otherwise give ", horizon, ".")
    )
    return TablePanel([TransitionTable(data)], origins, note)  # type: ignore[arg-type]
