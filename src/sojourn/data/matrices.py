"""Tables of transitions: long ones as matrices, and matrices as they are published."""

import re

import numpy as np
import pandas as pd

from sojourn.data.columns import numbers
from sojourn.data.graph import ARROW, endpoints, states_of
from sojourn.data.labels import case_variants, folded, in_order, label, matching
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.summary import Summary, cell
from sojourn.wording import choices, quoted

CORNER = "from \\ to"
_FROM = re.compile(r"(state_?)?from(_?state)?|origin|source|before|previous|current")
_TO = re.compile(r"(state_?)?to(_?state)?|destination|target|after|next(_?state)?")


def printable(matrix: pd.DataFrame) -> pd.DataFrame:
    """With its rows' names as a column, since a `Summary` shows no index."""
    shown = matrix.rename_axis(index=None, columns=None)
    shown.insert(0, CORNER, shown.index, allow_duplicates=True)
    return shown


def as_matrix(
    table: pd.DataFrame, value: str = "estimate", *, intervals: bool = False
) -> pd.DataFrame:
    """A table with a row for each transition, as a matrix with rows = from and columns = to.

    Parameters
    ----------
    table
        With a column `transition`, or `from` and `to`, as `rates()` and `probabilities()` give.
    value
        The column to show. A transition that is not in the table is NaN.
    intervals
        Give text instead, with `lower` and `upper` after each value.

    Returns
    -------
    pandas.DataFrame
        Labelled by the states.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True)).fit(sj.demo_panel(300))
    >>> list(sj.as_matrix(fit.rates()).columns)
    ['well', 'ill', 'dead']
    """
    if (pairs := _pairs(table)) is None:
        raise ModelError(
            "A matrix needs one row for each transition. Pick the rows of one time or group."
        )
    for name in [value, *(["lower", "upper"] if intervals else [])]:
        if name not in table:
            raise ModelError(f"There is no column {name!r}. {choices(name, list(map(str, table)))}")
    states = states_of([ARROW.join(pair) for pair in pairs])
    cells = table[value].tolist()
    if intervals:
        ends = zip(cells, table["lower"].tolist(), table["upper"].tolist(), strict=True)
        cells = [cell(x) + (f" ({cell(a)}, {cell(b)})" if cell(a) else "") for x, a, b in ends]
    matrix = pd.Series(cells, pd.MultiIndex.from_tuples(pairs, names=["from", "to"])).unstack()
    matrix = matrix.reindex(index=[s for s in states if s in matrix.index], columns=states)
    return matrix.fillna("") if intervals else matrix


def _pairs(table: pd.DataFrame) -> list[tuple[str, str]] | None:
    """Each row's two states, if the rows are distinct transitions."""
    if "from" in table and "to" in table:
        pairs = list(zip(map(label, table["from"]), map(label, table["to"]), strict=True))
    else:
        pairs = [endpoints(str(name)) for name in table.get("transition", table.get("move", ()))]
    return pairs if pairs and all(map(all, pairs)) and len(set(pairs)) == len(pairs) else None


def with_matrices(summary: Summary) -> Summary:
    """With each table that has one estimate and interval for each transition as a matrix."""
    tables = {
        name: printable(as_matrix(table, intervals=True))
        if {"estimate", "lower", "upper"} <= set(table) and "term" not in table and _pairs(table)
        else table
        for name, table in summary.tables.items()
    }
    return Summary(summary.title, summary.facts, tables, summary.problems, summary.notes)


def from_long(frame: pd.DataFrame) -> pd.DataFrame | None:
    """The matrix of a table whose three columns are from, to and an amount; else None.

    Under other names, it is known by its second column of text, or by its repeated first.
    """
    table = Table(frame)
    if len(set(table.names)) != len(table.names) or len(table.names) < 3:
        return None
    keys = [folded(name).replace(" ", "_").replace(".", "_") for name in table.names]
    found = [
        [n for n, key in zip(table.names, keys, strict=True) if form.fullmatch(key)]
        for form in (_FROM, _TO)
    ]
    if all(found):
        origin, destination = found[0][0], found[1][0]
    elif (
        len(keys) == 3
        and frame.index.name in (None, "line", "row")
        and frame.index.dtype.kind == "i"
    ):
        origin, destination = table.names[:2]
        (codes, starts), ends = table.coded(origin), table.coded(destination)[1]
        is_square = set(map(label, frame.index)) <= set(map(label, table.names))
        if (
            is_square
            or not set(starts) & set(ends)
            or (len(starts) == len(codes) and table.dtype(destination).kind != "O")
        ):
            return None
    else:
        return None
    amounts = [name for name in table.names if name not in (origin, destination, "column 1")]
    amounts = [name for name in amounts if table.dtype(name).kind in "iuf"] or amounts
    if len(amounts) != 1:
        raise DataError(
            f"Beside {origin!r} and {destination!r} there should be one column, of counts, but "
            f"there are {len(amounts)}. Keep one, and the rows of one group."
        )
    (rows, starts), (columns, ends) = table.coded(origin), table.coded(destination)
    if variants := case_variants({*starts, *ends}):
        raise DataError(f"The states {quoted(sorted(variants))} look alike. Spell each one way.")
    values = numbers(table, amounts[0])
    if (blank := (rows < 0) | (columns < 0) | np.isnan(values)).any():
        raise DataError(f"A state or its count is missing at {table.where(blank)}. Fill it in.")
    if (again := pd.Series(rows * len(ends) + columns).duplicated(keep=False).to_numpy()).any():
        raise DataError(
            f"A transition is listed twice, at {table.where(again)}. Add those rows up."
        )
    cells = np.zeros((len(starts), len(ends)))
    cells[rows, columns] = values
    order = list(dict.fromkeys([*starts, *ends]))
    order = list(in_order(order)) if table.dtype(origin).kind in "iuf" else order
    matrix = pd.DataFrame(cells, list(starts), list(ends))
    if any("," in start for start in starts):  # histories, for a chain of higher order
        return matrix
    return matrix.reindex(index=order, columns=order, fill_value=0.0)


def with_every_state(counts: pd.DataFrame) -> pd.DataFrame:
    """A cross-table has no column for a state that nobody enters or stays in. This adds it."""
    columns = list(counts.columns)
    rows = [matching(row, columns) or row for row in counts.index]
    absent = [row for row in rows if row not in columns and "," not in row]
    if not absent or len(absent) == len(rows):
        return counts.set_axis(rows)
    order = list(dict.fromkeys([*(row for row in rows if "," not in row), *columns]))
    return counts.set_axis(rows).reindex(columns=order, fill_value=0.0)


def rounding_slack(matrix: np.ndarray) -> float:
    """How far from 1 a row of probabilities can sum because of the decimals that were written."""
    places = next((d for d in range(2, 7) if np.allclose(matrix, matrix.round(d), 0, 1e-12)), 7)
    return float(np.clip(0.499 * 10.0**-places * matrix.shape[-1], 1e-6, 0.025))
