"""The likelihood region of a fit with a boundary, along the rows that it was fitted to."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sojourn.data.columns import missing
from sojourn.data.table import Table
from sojourn.estimation.estimate import HIGH, LOW, Estimate
from sojourn.estimation.region import DesignRows, Region, explore
from sojourn.formulas.equations import Covariates, Equation
from sojourn.results.source import Source

_MOST_ROWS = 20_000_000


def region_of(estimate: Estimate, equations: Sequence[Equation], source: Source) -> Region | None:
    """None without a boundary, or without the rows; only the profile limits then serve."""
    if not len(estimate.asymptotes):
        return None
    on_edge = np.flatnonzero(np.isin(estimate.status, (LOW, HIGH)))
    loose, designs = {estimate.keys[slot]: slot for slot in on_edge}, []
    for equation in equations:
        if loose.keys() & equation.keys:
            loose = {key: slot for key, slot in loose.items() if key not in equation.keys}
            if (rows := _fitted_rows(equation, source.prepared.table)) is None:
                return None
            own = Covariates([equation], estimate.keys, rows)
            designs.append(DesignRows(own.slots[equation.name], own.designs[equation.name]))
    designs += [DesignRows(np.array([slot]), np.ones((1, 1))) for slot in loose.values()]
    return explore(source.solution, designs)


def _fitted_rows(equation: Equation, table: Table) -> Table | None:
    """A factor that the table lacks, such as the period, takes each of its levels in turn."""
    held = tuple(name for name in equation.encoder.columns if table.has(name))
    if held:
        table = table.take(np.flatnonzero(~missing(table, held)))
    else:
        table = Table(pd.DataFrame(index=[0]))
    levels = {variable.name: variable.levels for variable in equation.encoder.variables}
    for name in equation.encoder.columns:
        if name not in held:
            if not (own := levels.get(name)) or len(own) * len(table) > _MOST_ROWS:
                return None
            column = pd.Categorical.from_codes(
                np.repeat(range(len(own)), len(table)), pd.Index(own)
            )
            table = table.take(np.tile(np.arange(len(table)), len(own))).with_columns(
                {name: column}
            )
    return table
