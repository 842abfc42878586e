"""Formulas for bouts, which may be given by state as well as by transition."""

from collections.abc import Mapping
from typing import Any

from sojourn.data.graph import ARROW, endpoints
from sojourn.data.labels import label
from sojourn.formulas.equations import as_formulas, formula_columns, formula_for_each
from sojourn.formulas.parsing import parse


def as_bout_formulas(formula: Any) -> str | dict[str, str]:
    """`as_formulas`, where a key may also be a state."""
    if not isinstance(formula, Mapping):
        return as_formulas(formula)
    moves = {k: text for k, text in formula.items() if isinstance(k, tuple) or ARROW in str(k)}
    states = {label(k): parse(text).text for k, text in formula.items() if k not in moves}
    return states | dict(as_formulas(moves))  # type: ignore[arg-type]


def bout_formulas(formula: str | Mapping[str, str], names: list[str]) -> dict[str, str]:
    """Each equation's formula. A state's formula serves those of its exits that have none."""
    if isinstance(formula, Mapping):
        origins = {name: endpoints(name)[0] for name in names}
        inherited = {name: formula[state] for name, state in origins.items() if state in formula}
        formula = inherited | {k: v for k, v in formula.items() if k not in origins.values()}
    return formula_for_each(formula, names)


def columns_of(*formulas: str | Mapping[str, str]) -> tuple[str, ...]:
    """The columns that any of the formulas, or dicts of them, reads."""
    return formula_columns(
        [t for f in formulas for t in ([f] if isinstance(f, str) else f.values())]
    )
