"""Columns that say how a sojourn ended, which `Bouts` must not pass over."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from sojourn.data.labels import folded, is_number
from sojourn.data.spans import Spans
from sojourn.data.states import DEATH
from sojourn.data.table import Table
from sojourn.data.waves import thinned
from sojourn.errors import DataError
from sojourn.notes import in_python, option

_DESTINATION = re.compile(r"to|events?(type)?|destination|stateto|(to|next|end|exit|final)state")
_OUTCOME = re.compile(
    r"(vital|end|exit|final)?(status|outcome)|died|dead|death|failure|failed|ended"
)
_CENSORING = re.compile(r"(is|right)?cens(or(ed|ing)?)?")
_NO_MOVE = {"0", "no", "false", "none", "alive", "cens", "censor", "censored", "censoring"}
_FLAGS = {"1", "yes", "true"}
_SAMPLE, _MOST_VALUES = 500, 30


def refuse_unused_ends(
    table: Table, rows: Spans, states: Sequence[str], used: Sequence[str]
) -> None:
    """A column that agrees with the rows' own order adds nothing, and so may stay unused."""
    for name in table.names:
        if name in used or table.names.count(name) > 1:
            continue
        with suppress(TypeError, NotImplementedError):  # lists or records
            if (lost := _lost(table, name, rows, states)).any():
                call = in_python(f"sj.EventHistory(frame, event={name!r})")
                raise DataError(
                    f"Column {name!r} seems to say how each sojourn ended, but bouts end only "
                    f"where the next row begins, so it would be overruled at "
                    f"{table.where(np.sort(rows.row[lost]))}. Read such rows with {call}. If it "
                    f"says nothing of the kind, give {option('ignore', name)}."
                )


def _lost(table: Table, name: str, rows: Spans, states: Sequence[str]) -> np.ndarray:
    """The rows whose end the column tells otherwise."""
    key, nothing = re.sub(r"[\W_]", "", folded(name)), np.zeros(0, dtype=bool)
    some = rows.take(thinned(np.arange(len(rows.row)), _SAMPLE))
    if table.take(some.row).column(name).nunique() > _MOST_VALUES + len(states):
        return nothing
    codes, labels = table.coded(name)
    words, known = [*map(folded, labels), ""], list(map(folded, states))
    told = np.array([known.index(word) if word in known else -1 for word in words])[codes[rows.row]]
    moves = (rows.destination >= 0) & (rows.destination != rows.codes)
    is_open = rows.destination < 0
    no_move = (
        _NO_MOVE | {""} | ({"1"} if set(words) == {"1", "2", ""} and "1" not in known else set())
    )
    ended = np.array([word not in no_move for word in words])[codes[rows.row]]
    if _CENSORING.fullmatch(key):
        agrees = (ended == is_open).all() or (moves.any() and (ended == moves).all())
        return nothing if agrees else (ended != is_open) & (moves | is_open)
    foretells = moves.any() and (told == rows.destination)[moves].mean() >= 0.9
    is_flag = set(words) <= _NO_MOVE | _FLAGS | {""} and not foretells
    lost = is_open & (
        ended & (is_flag | (told != rows.codes)) | (foretells & (told >= 0) & (told != rows.codes))
    )
    if _DESTINATION.fullmatch(key) or "censored" in words:
        return lost
    if _OUTCOME.fullmatch(key):  # unless it is a social status, say
        telling = (w in _NO_MOVE or w in known or is_number(w) or DEATH.fullmatch(w) for w in words)
        return lost if any(telling) else nothing
    # Of two states, the one before is also the one after.
    recalls = (told == np.roll(rows.codes, 1))[np.roll(moves, 1)].all()
    return lost if foretells and moves.sum() >= 5 and not recalls else nothing
