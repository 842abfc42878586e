"""One subject who could exist, for the tables that hold at a single set of covariates."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sojourn.data.columns import comparable, is_numeric, row_weights
from sojourn.data.labels import label
from sojourn.data.table import Table
from sojourn.formulas.equations import Equation, columns_read

_FEW_VALUES = 5  # of a numeric column that is a set of codes

Typical = dict[str, float | str]


def typical_subject(equations: Sequence[Equation], table: Table) -> Typical:
    """The commonest combination of the categorical covariates, and the means of the others in it.

    A mean of 0s and 1s describes nobody, and where one group has no events its rate is 0.
    """
    names = [name for name in columns_read(equations) if table.has(name)]
    if not names:
        return {}
    variables = [v for equation in equations for v in equation.encoder.variables]
    groups = {v.expression.column for v in variables if v.is_random}
    factors = {v.expression.column for v in variables if v.levels}
    values, weights = {name: comparable(table, name) for name in names}, row_weights(table)
    group, discrete = np.zeros(len(table), dtype=np.int64), []
    for name, own in values.items():
        codes, seen = pd.factorize(own, sort=True)
        if name in groups:  # a summary is at a random effect of 0, whatever the level
            discrete.append(name)
        elif name in factors or not is_numeric(table, name) or len(seen) <= _FEW_VALUES:
            group = pd.factorize(group * (len(seen) + 1) + codes + 1, sort=True)[0]
            discrete.append(name)
    complete = np.all([~np.isnan(own) for own in values.values()], axis=0)
    if complete.any():  # otherwise some columns are only read in some states
        weights = weights * complete
    members = group == np.bincount(group, weights).argmax()
    typical: Typical = {}
    for name, own in values.items():
        known = ~np.isnan(own)
        rows = np.flatnonzero(known & members if (known & members).any() else known)
        if name not in discrete:
            mean = float(np.average(own[rows], weights=weights[rows] + 1e-300))
            typical[name] = float(round(mean)) if not (own[known] % 1).any() else mean
        elif table.dtype(name).kind in "iufb" and name not in factors:
            typical[name] = float(own[rows[0]])
        else:
            typical[name] = label(table.column(name).iloc[rows[0]])
    return typical
