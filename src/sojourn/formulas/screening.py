"""Slips in a formula's columns that would give a wrong fit, or an endless one."""

import re
from dataclasses import replace

import numpy as np

from sojourn.data.columns import groups
from sojourn.data.far_values import refuse_codes
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.formulas.expressions import FACTORS, OFFSET, RANDOM
from sojourn.formulas.parsing import Formula
from sojourn.notes import option

_MANY_LEVELS = 50
_ROWS_FOR_AN_EFFECT = 30  # with records this long, an effect for each subject may be meant


def screen(formula: Formula, table: Table) -> None:
    """Refuse an id used as a factor, and an undeclared code such as 999 in a quantity."""
    named = re.findall(r"(?:[=!]=|in%?)[\s(\[c]*((?:-?[\d.]+[\s,]*)+)", formula.text)
    named = re.findall(r"-?[\d.]+", " ".join(named))
    as_read = replace(table, derived={})  # an age of 999 is no longer that once it has advanced
    for factor in formula.factors:
        for name in factor.columns:
            if factor.function == RANDOM or not as_read.has(name):
                continue
            is_quantity = as_read.dtype(name).kind in "iuf"
            if factor.column and (
                factor.function in FACTORS or (factor.function is None and not is_quantity)
            ):
                _refuse_id(table, name)
            elif is_quantity and not factor.text.startswith((f"I({name})", f"{OFFSET}(")):
                values = as_read.column(name).to_numpy(dtype=float, na_value=np.nan)
                otherwise = f", or write I({name})"
                refuse_codes(as_read, name, values, named, otherwise=otherwise)


def _refuse_id(table: Table, name: str) -> None:
    if table.dtype(name).kind in "fmM":
        return
    levels = len(table.coded(name)[1])
    if levels <= _MANY_LEVELS or len(table) >= _ROWS_FOR_AN_EFFECT * levels:
        return
    subjects = len(table) if table.id is None else len(groups(table, table.id)[1])
    if (levels > 0.8 * subjects and table.weights is None) or (levels == subjects and table.id):
        raise DataError(
            f"{name!r} has {levels:,} different values for {subjects:,} subjects, so it is an id "
            "and not a factor. Take it out of the formula. To allow for differences between "
            f"subjects, give {option('cluster', name)} or write (1|{name})."
        )
