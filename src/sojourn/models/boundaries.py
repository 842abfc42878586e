"""The likelihood region of a fit with a boundary, along the rows that it was fitted to."""

from typing import TYPE_CHECKING

import numpy as np

from sojourn.data.design import missing
from sojourn.estimation.estimate import HIGH, LOW
from sojourn.estimation.region import Region, Rows, explore
from sojourn.models.equations import Covariates

if TYPE_CHECKING:
    from sojourn.models.fit import Fit


def region_of(fit: "Fit") -> Region | None:
    """None without a boundary, or without the rows; only the profile limits then serve."""
    estimate, source = fit.estimate, fit.source
    if source is None or not len(estimate.asymptotes):
        return None
    on_edge = set(np.compress(np.isin(estimate.status, (LOW, HIGH)), estimate.keys).tolist())
    equations = [equation for equation in fit.equations if on_edge.intersection(equation.keys)]
    table, designs = source.prepared.table, []
    if not on_edge <= {key for equation in equations for key in equation.keys}:
        return None
    for equation in equations:
        names = equation.encoder.columns
        if not all(map(table.has, names)):
            return None
        rows = table.take(np.flatnonzero(~missing(table, names))) if names else None
        own = Covariates([equation], estimate.keys, rows)
        designs.append(Rows(own.slots[equation.name], own.designs[equation.name]))
    return explore(source.solution, designs)
