"""The weight of each term of a likelihood, and the rows that it is read from."""

from typing import NamedTuple, TypeVar

import numpy as np

from sojourn.data import columns
from sojourn.data.bouts import Bouts
from sojourn.data.intervals import Intervals
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.data.weights import Frequency, Weighted, Weights, as_weights
from sojourn.errors import DataError
from sojourn.notes import option

Rows = TypeVar("Rows")


class Pairs(NamedTuple):
    """Terms that each explain one visit, given the one before."""

    kept: Intervals
    begin: np.ndarray

    def at(self, end: str) -> Table:
        return self.kept.panel.table.take(self.begin + (end == "destination"))

    @property
    def enter_absorbing(self) -> np.ndarray:
        absorbed = self.kept.absorbed
        return np.asarray(absorbed[self.begin + 1] & ~absorbed[self.begin])


def term_weights(table: Table, kind: Weighted, pairs: Pairs | None = None) -> np.ndarray:
    """One for each row of `table`, which is each of any `pairs`; 0 outside a subpopulation."""
    inside = in_subpopulation(table if pairs is None else pairs.at("origin"), kind)
    if not kind.column:
        return 1.0 * inside
    table = table if pairs is None else pairs.at(kind.at)
    if pairs is not None and kind.at == "destination":
        _refuse_weightless_deaths(table.take(pairs.enter_absorbing & inside), kind.column)
    values = weight_column(table, kind.column, inside)
    if not values.any():
        raise DataError(f"The weight {kind.column!r} is 0 in every row.")
    if isinstance(kind, Frequency) and (fraction := values != np.round(values)).any():
        sampling = option("weights", kind.column, f"sj.Sampling({kind.column!r})")
        raise DataError(
            f"Frequency weights are counts, but {kind.column!r} is a fraction at "
            f"{table.where(fraction)}. For survey weights use {sampling}."
        )
    return values


def weight_column(table: Table, name: str, is_read: np.ndarray) -> np.ndarray:
    """0 in the rows that are not read, where it may be missing."""
    values = np.where(is_read, columns.numbers(table, name), 0.0)
    if (bad := ~(values >= 0)).any():
        raise DataError(f"The weight {name!r} is missing or negative at {table.where(bad)}.")
    return values


def _refuse_weightless_deaths(deaths: Table, name: str) -> None:
    lacking = ~(columns.numbers(deaths, name) > 0) if len(deaths) else np.zeros(0, dtype=bool)
    if 2 * lacking.sum() > len(lacking):
        origin = option("weights_at", "origin", "at='origin'")
        raise DataError(
            f"The weight {name!r} is 0 or missing at {lacking.sum():,} of {len(lacking):,} entries "
            f"to an absorbing state: {deaths.where(lacking)}. Those moves would not count. Carry "
            f"each subject's last weight forward to that row, or use {origin}."
        )


def in_subpopulation(table: Table, kind: Weighted) -> np.ndarray:
    if (name := kind.subpopulation) is None:
        return np.ones(len(table), dtype=bool)
    if (unknown := np.isnan(flags := columns.membership(table, name))).any():
        raise DataError(
            f"The subpopulation {name!r} is missing at {table.where(unknown)}. Give 1 or 0 there."
        )
    if not flags.any():
        raise DataError(f"No usable row is in the subpopulation {name!r}.")
    return flags > 0


def subpopulation_of(data: Rows, weights: Weights) -> Rows:
    """Without the subjects who are never in it, so that they shape no level, knot or count.

    Their rows stay in the frame, from which a design's PSUs are counted.
    """
    if (kind := as_weights(weights)) is None or kind.subpopulation is None:
        return data
    if isinstance(data, Table):
        return data.take(in_subpopulation(data, kind))  # type: ignore[return-value]
    if not isinstance(data, Panel | Bouts):
        return data
    flags = columns.membership(data.table, kind.subpopulation)
    subject = data.subject if isinstance(data, Panel) else data.record
    highest = np.full(subject.max() + 1, np.nan)
    np.fmax.at(highest, subject, flags)
    kept = highest[subject] != 0  # one with no flag at all is refused later, by its lines
    if not kept.any():
        raise DataError(f"No row is in the subpopulation {kind.subpopulation!r}.")
    return data.take(np.flatnonzero(kept) if isinstance(data, Panel) else kept)  # type: ignore[return-value]


def population_weights(table: Table, kind: Weighted) -> np.ndarray:
    """What each row counts for in an average, as far as the table has the fit's columns."""
    inside = np.ones(len(table), dtype=bool)
    if kind.subpopulation is not None and table.has(kind.subpopulation):
        inside = in_subpopulation(table, kind)
    if not kind.column or not table.has(kind.column):
        return 1.0 * inside
    return weight_column(table, kind.column, inside)
