"""The table of the subjects' characteristics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.data.overview import ALL, MISSING, characteristics
from sojourn.data.table import Table
from sojourn.data.terms import population_weights
from sojourn.data.weights import Frequency, Weighted
from sojourn.report.blocks import Blocks
from sojourn.report.phrases import number
from sojourn.report.tables import TableBlock

_MOST_ARMS = 4


class Subjects(NamedTuple):
    """A row for each subject, or for as many like ones as `copies` says."""

    table: Table
    names: Sequence[str]  # the columns to describe
    copies: np.ndarray
    weights: np.ndarray | None  # of sampling

    @classmethod
    def of(cls, table: Table, names: Sequence[str], kind: Weighted | None) -> "Subjects":
        names = [name for name in dict.fromkeys(names) if table.has(name)]
        weights = np.ones(len(table)) if kind is None else population_weights(table, kind)
        if kind is None or isinstance(kind, Frequency):
            return cls(table, names, weights, None)
        return cls(table, names, 1.0 * (weights > 0), weights if kind.column else None)

    def arms(self, compared: Sequence[str]) -> str | None:
        """The first of the covariates that are `compared` that has few values."""
        known = (name for name in compared if name in self.names)
        return next((n for n in known if 1 < len(self.table.coded(n)[1]) <= _MOST_ARMS), None)

    def median(self, name: str) -> float:
        found = characteristics(self.table, [name], self.copies, self.weights, levels=0)
        return float(found["median"].iloc[0])


def described(subjects: Subjects, noun: str, compared: Sequence[str]) -> Blocks:
    """With a column for each value of the first covariate that is `compared`, if it has few."""
    table, by = subjects.table, subjects.arms(compared)
    names = [name for name in subjects.names if name != by]
    if not names:
        return
    frame = characteristics(table, names, subjects.copies, subjects.weights, by=by)
    frame = frame.assign(cell=[_cell(row) for _, row in frame.iterrows()])
    shown = frame.drop_duplicates(["characteristic", "level"])[["characteristic", "level"]]
    for group, rows in frame.groupby("group", sort=False):
        size = rows["n"][rows["characteristic"] == names[0]].sum()
        header = f"{'all' if group == ALL else f'{by} = {group}'} (n = {size:,.0f})"
        shown[header] = rows["cell"].to_numpy()
    shown["characteristic"] = shown["characteristic"].mask(shown["characteristic"].duplicated(), "")
    caption = f"Characteristics of the {noun}s: number (%), or median (quartiles)"
    if subjects.weights is not None:
        caption += ". The numbers are of the sample; percentages and quartiles are weighted"
    yield TableBlock(caption, frame.drop(columns="cell"), shown=shown.rename(columns={"level": ""}))


def _cell(row: pd.Series) -> str:
    if np.isnan(row["median"]):
        is_share = not np.isnan(row["percent"]) and (row["n"] or row["level"] != MISSING)
        return f"{row['n']:,.0f}" + (f" ({row['percent']:.1f}%)" if is_share else "")
    values = row[["median", "lower quartile", "upper quartile"]].tolist()
    is_whole = not any(value % 1 for value in values)
    return "{} ({} to {})".format(*(f"{v:.0f}" if is_whole else number(v) for v in values))
