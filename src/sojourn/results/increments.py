"""Ratios for a readable rise in a number, such as ten years of age, in place of one unit."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from sojourn.arguments import as_amount
from sojourn.data.columns import is_numeric, numbers, row_weights
from sojourn.data.labels import matching
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.formulas.design import Encoder
from sojourn.formulas.equations import Equation
from sojourn.notes import option
from sojourn.results.pooling import HIGHEST, LOWEST
from sojourn.wording import choices

Per: TypeAlias = Mapping[str, float] | Literal["auto"] | None

_WIDEST = 1.5  # standard deviations


def _lines(encoder: Encoder) -> dict[int, str]:
    """The variables that are one number each, by position."""
    return {
        index: v.name
        for index, v in enumerate(encoder.variables)
        if v.levels is None and v.width == 1 and not v.blocks and v.text not in encoder.offsets
    }


def _names(equations: Sequence[Equation]) -> list[str]:
    return list(dict.fromkeys(name for e in equations for name in _lines(e.encoder).values()))


def readable_increments(equations: Sequence[Equation], table: Table) -> dict[str, float]:
    """For each numeric column, the largest of ... 1, 5, 10, 50 ... that is usual between two rows.

    Whole numbers never go below 1, and a column of two values takes the gap between them.
    """
    found = {}
    for name in _names(equations):
        if not (table.has(name) and is_numeric(table, name)):
            continue
        values = numbers(table, name)
        is_known = np.isfinite(values)
        values, weights = values[is_known], row_weights(table)[is_known]
        if not (weights.any() and np.ptp(values) > 0):
            continue
        if ((values == values.min()) | (values == values.max())).all():
            step = float(np.ptp(values))
        else:
            deviations = values - np.average(values, weights=weights)
            most = _WIDEST * math.sqrt(np.average(deviations**2, weights=weights)) or 1.0
            power = 10.0 ** math.floor(math.log10(most))
            step = max(5 * power if 5 * power <= most else power, float(not (values % 1).any()))
        found[name] = float(f"{step:.6g}")
    return found


def as_increments(per: object, equations: Sequence[Equation]) -> dict[str, float]:
    """The user's steps, under the model's spelling of each number."""
    if not isinstance(per, Mapping):
        example = option("per", {"age": 10})._replace(typed="age=10")
        raise ModelError(f"Give each number's step, as in {example}, or 'auto'; not {per!r}.")
    known, found = _names(equations), {}
    for name, step in per.items():
        if (own := matching(str(name), known)) is None:
            raise ModelError(
                f"{name!r} is not a number that enters the model as a straight line, so it has no "
                f"ratio for a step. {choices(str(name), known)}"
            )
        found[own] = as_amount(f"The step of {own}", step)
    return found


def increments_by_key(equations: Sequence[Equation], steps: Mapping[str, float]) -> pd.Series:
    """The rise in each parameter's column. That of an interaction is the product of its parts'."""
    found: dict[str, float] = {}
    for equation in equations:
        encoder = equation.encoder
        own = {index: steps.get(name, 1.0) for index, name in _lines(encoder).items()}
        rises = [
            math.prod(own.get(index, 1.0) for index, _ in product)
            for term in encoder.products
            for product in term
            for _ in range(
                math.prod(len(encoder.variables[i].column_names(cut)) for i, cut in product)
            )
        ]
        found |= dict(zip(equation.keys, rises, strict=False))
    return pd.Series(found, dtype=float)


def per_increment(ratios: pd.DataFrame, rises: pd.Series) -> pd.DataFrame:
    """A table of ratios by key, for those rises, which the column `per` then states."""
    per = rises.reindex(ratios.index, fill_value=1.0).to_numpy()
    scaled = ratios.columns.intersection(["estimate", "lower", "upper", LOWEST, HIGHEST])
    with np.errstate(over="ignore"):
        table = ratios.assign(**{name: ratios[name] ** per for name in scaled})
    table.insert(list(table.columns).index("estimate"), "per", per)
    return table


def per_words(term: str, per: float) -> str:
    return term if per == 1 else f"{term}, per {per:,g}"
