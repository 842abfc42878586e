"""The column that says where the true state is known."""

import numpy as np

from sojourn.data.labels import coded, matching, recoded
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.wording import quoted

FLAG, STATE = "flag", "state"
_FLAGS = dict.fromkeys(["1", "true", "yes"], 1) | dict.fromkeys(["0", "false", "no"], 0)


def positions(table: Table, column: str, labels: tuple[str, ...]) -> np.ndarray:
    """Of each cell among the `labels`, or -1."""
    codes, seen = coded(table.column(column))
    return recoded(codes, [matching(name, labels) for name in seen], labels)


def coding_of(table: Table, column: str, outcome: str, labels: tuple[str, ...], usual: str) -> str:
    """Whether a column flags the rows whose `outcome` is the true state, or holds that state.

    Only a column of blanks and states that are called 0 or 1 can be either, and is then `usual`.
    """
    codes, seen = coded(table.column(column))
    if not all(name.casefold() in _FLAGS for name in seen):
        return STATE
    if not all(matching(name, labels) or name == "0" for name in seen):
        return FLAG
    if (positions(table, outcome, labels)[_flags(table, column) > 0] < 0).any():
        return STATE
    return usual if (codes < 0).any() and all(matching(name, labels) for name in seen) else FLAG


def known_states(
    table: Table, column: str, coding: str | None, outcome: str, labels: tuple[str, ...]
) -> np.ndarray:
    """Each row's true state as a position in `labels`, or -1."""
    if coding == FLAG:
        if ((flags := _flags(table, column)) < 0).any():
            raise DataError(
                f"{column!r} should be 1 where the state is known and 0 elsewhere. Correct "
                f"{table.where(flags < 0)}."
            )
        return np.where(flags > 0, positions(table, outcome, labels), -1)
    known = positions(table, column, labels)
    is_given = (coded(table.column(column))[0] >= 0) & (positions(table, column, ("0",)) < 0)
    if (strange := is_given & (known < 0)).any():
        raise DataError(
            f"{column!r} should be one of {quoted(labels, 12)}, or blank or 0 where the state is "
            "not known. As a flag, it should be 1 where the recorded state is true, or else 0. "
            f"Correct {table.where(strange)}."
        )
    return known


def flagged(table: Table, column: str) -> np.ndarray:
    return np.asarray(_flags(table, column) > 0)


def _flags(table: Table, column: str) -> np.ndarray:
    codes, seen = coded(table.column(column))
    return np.asarray(np.array([*(_FLAGS.get(name.casefold(), -1) for name in seen), 0])[codes])
