"""A file as a panel, as counts, or as a matrix."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Labels
from sojourn.data import wide as wide_layout
from sojourn.data.columns import numbers
from sojourn.data.counts import Counts
from sojourn.data.labels import is_number, label, matching
from sojourn.data.matrices import from_long
from sojourn.data.panel import Panel
from sojourn.data.sequences import without_totals
from sojourn.data.states import StateNames
from sojourn.data.table import SHEET_ERRORS, Table, origin_of
from sojourn.errors import DataError, ModelError
from sojourn.io.files import TableOptions, read_table
from sojourn.io.many import Files
from sojourn.notes import as_note, warn
from sojourn.wording import counted, quoted


def read_panel(
    path: Files,
    *,
    id: str | None = "id",
    time: str | None = "time",
    state: str = "state",
    time_unit: str | None = None,
    ties: str | None = None,
    state_names: StateNames = None,
    wide: Labels = None,
    wave_times: ArrayLike | None = None,
    varying: Labels | Mapping[str, Sequence[str]] = None,
    **how: Unpack[TableOptions],
) -> Panel:
    """Read a `Panel` from a file. Messages then name the file's lines.

    Parameters
    ----------
    path
        A file; or a list, a pattern or a folder, as for `read_table`.
    id, time, state, time_unit, ties, state_names
        As for `Panel`.
    wide, wave_times, varying
        For a file with a column for each wave, as for `Panel.from_wide`.
    **how
        Options of `read_table`, such as `sheet`, `dates` and `missing`.

    Returns
    -------
    Panel
        The visits.

    Examples
    --------
    >>> import sojourn as sj
    >>> panel = sj.read_panel("visits.xlsx", id="patient", time="date")  # doctest: +SKIP
    """
    names: dict[str, Any] = {"time": time, "state": state, "time_unit": time_unit}
    names |= {"ties": ties, "state_names": state_names, "dates": how.get("dates")}
    ids = [] if id is None else [id]
    if wide is None:
        if wave_times is not None or varying is not None:
            raise ModelError(
                "The waves' times and covariates need `wide`, their columns of states."
            )
        frame = read_table(
            path, columns=[*ids, *filter(None, [time]), state], labels=[*ids, state], **how
        )
        return Panel(frame, id=id, **names)
    waves, own_id = wide_layout.named_columns(wide), None if id == "id" else id
    frame = read_table(
        path, columns=[*waves, *filter(None, [own_id])], labels=[*ids, *waves], **how
    )
    if fractional := wide_layout.fractional_columns(frame, wide):
        frame = read_table(path, labels=[*ids, *waves, *fractional], **how)
    names["time"] = time or "time"
    return Panel.from_wide(frame, wide, id=own_id, times=wave_times, varying=varying, **names)


def read_counts(
    path: Files,
    *,
    count: str | None = None,
    frequency: str | None = None,
    exposure: str | None = None,
    or_more: str | None = None,
    **how: Unpack[TableOptions],
) -> Counts:
    """Read `Counts` from a file. Messages then name the file's lines.

    Parameters
    ----------
    path
        The file.
    count
        The column of counts.
    frequency
        The column with the number of subjects in each row.
    exposure
        The column of times at risk.
    or_more
        A column that is 1 where the count is only a lower bound, as one written `6+` is.
    **how
        Options of `read_table`, such as `sheet`, `dates` and `missing`.

    Returns
    -------
    Counts
        The counts.

    Examples
    --------
    >>> import sojourn as sj
    >>> counts = sj.read_counts("moves.csv", count="moves", frequency="people")  # doctest: +SKIP
    """
    named = [name for name in (count, frequency, exposure, or_more) if name is not None]
    frame = read_table(path, columns=named, **how)
    if not named and all(map(is_number, frame.columns)):
        raise DataError(f"{path} begins with a number, not a header. Name its columns above it.")
    return Counts(frame, count=count, frequency=frequency, exposure=exposure, or_more=or_more)


def read_matrix(path: Files, **how: Unpack[TableOptions]) -> pd.DataFrame:
    """Counts or probabilities from a file whose first column and header name the states.

    A square table needs no first column. Empty cells are 0 unless other zeros are written out, and
    totals are left out. The file may instead have a row for each transition: from, to and a count.

    Parameters
    ----------
    path
        The file.
    **how
        Options of `read_table`, such as `sheet`, `dates` and `missing`.

    Returns
    -------
    pandas.DataFrame
        With rows = from.

    Examples
    --------
    >>> import sojourn as sj
    >>> chain = sj.MarkovChain().fit(sj.read_matrix("counts.csv"))  # doctest: +SKIP
    """
    table = Table(read_table(path, **how))
    for note in map(as_note, origin_of(table.frame).notes):
        if note.text == SHEET_ERRORS:  # a missing cell would be read as 0
            raise DataError(f"{path} has errors, {note.where}. Correct them.")
    if (matrix := from_long(table.frame)) is not None:
        return matrix
    if all(map(is_number, table.names)) and set(np.diff(np.array(table.names, float))) != {1}:
        raise DataError(f"{path} begins with numbers, not a header. Name the states above them.")
    if _is_bare_square(table):
        message = f"No column names the rows, so they are taken to be {quoted(table.names)}."
        warn(message)
        table.frame.insert(0, "", table.names)
        table = Table(table.frame)
    corner, *names = table.names
    if not names or (unnamed := table.coded(corner)[0] < 0).all():
        raise DataError(f"{path} should have a column of states, then a column for each state.")
    if unnamed.any():
        raise DataError(f"No state is named at {table.where(unnamed)}.")
    cells = np.column_stack([numbers(table, name) for name in names])
    if (empty := np.isnan(cells)).any():
        place = f"{quoted(itertools.compress(names, empty.any(axis=0)))}, "
        place += table.where(empty.any(axis=1))
        if (cells == 0).any():
            raise DataError(f"There is no value for {place}. Fill it in, with 0 if it is none.")
        message = f"Read {counted(empty.sum(), 'empty cell')} as 0: {place}."
        warn(message)
    rows = [label(name) for name in table.frame.iloc[:, 0]]
    columns = [matching(name, rows) or name for name in names]
    return without_totals(pd.DataFrame(np.nan_to_num(cells), rows, columns))


def _is_bare_square(table: Table) -> bool:
    """Whether the first column holds numbers that are not states, nor rise or fall as codes do."""
    first = [label(cell) for cell in table.frame.iloc[:, 0]]
    if not (len(first) == len(table.names) > 1 and all(map(is_number, first))):
        return False
    steps = np.diff(np.array(first, dtype=float))
    are_codes = len(first) > 2 and ((steps > 0).all() or (steps == -1).all())
    return not (are_codes or set(table.names[1:]) <= set(first))
