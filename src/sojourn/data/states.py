"""The names and the order of the states in some data."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from sojourn.arguments import ByLabel, Label
from sojourn.data.graph import check_state_names
from sojourn.data.labels import categorical, folded, is_number, label, matching, recoded
from sojourn.data.table import Table, noted
from sojourn.errors import DataError, ModelError
from sojourn.wording import quoted

StateNames: TypeAlias = ByLabel[Label] | Sequence[Label] | None
DEATH = re.compile(r"dead|death|died|deceased")


def with_names(table: Table, column: str, names: StateNames) -> Table:
    """The whole table, with its states renamed and in the order given. Any others come last."""
    if names is None:
        return table
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise ModelError("state_names should be like {1: 'well', 2: 'ill'}, or a list in order.")
    pairs = names.items() if isinstance(names, Mapping) else ((name, name) for name in names)
    given = {label(code): label(name) for code, name in pairs}
    check_state_names(given.values())
    codes, labels = table.coded(column)
    new = [given.get(matching(old, list(given)) or "", old) for old in labels]
    others = [name for name in new if name not in given.values()]
    if len(others) == len(new):
        raise DataError(
            f"No row of {column!r} has {quoted(given)}. Its states are {quoted(labels, 12)}."
        )
    levels = list(dict.fromkeys([*given.values(), *others]))
    cells = categorical(recoded(codes, new, levels), levels)
    table.frame.isetitem(table.names.index(column), cells)
    notes = [f"No name is given for {quoted(others)} in {column!r}."] if others else []
    return replace(table, frame=noted(table.frame, *notes), _columns={}, _codings={})


def pair_counts(codes: np.ndarray, subject: np.ndarray, size: int) -> np.ndarray:
    """How often each state (row) is followed by each, passing over rows with none."""
    if not (seen := codes >= 0).all():
        codes, subject = codes[seen], subject[seen]
    pairs = (codes[:-1] * size + codes[1:] + 1) * (subject[1:] == subject[:-1])
    return np.bincount(pairs, minlength=size * size + 1)[1:].reshape(size, size)


def absorbing_last(labels: Sequence[str], counts: np.ndarray) -> tuple[str, ...]:
    """With the states that are entered and never left at the end. Numbers keep their order.

    A single entry shows nothing, except into a state that is called death.
    """
    if all(map(is_number, labels)):
        return tuple(labels)
    moves = counts * ~np.eye(len(labels), dtype=bool)
    is_death = np.array([DEATH.fullmatch(folded(name)) is not None for name in labels], dtype=bool)
    final = ~moves.any(axis=1) & ((moves.sum(axis=0) > 1) | is_death)
    return tuple(labels[code] for code in np.lexsort((final & is_death, final)))


def count_matrix(counts: np.ndarray, states: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(counts, pd.Index(states, name="from"), pd.Index(states, name="to"))
