"""From formulas to linear predictors: for the fit, and again for new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.data.graph import parse_transitions
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.formulas.design import Encoder
from sojourn.formulas.parsing import parse
from sojourn.saving import saved
from sojourn.wording import choices


@saved
@dataclass(frozen=True)
class Equation:
    """A predictor as a fit remembers it. The default encoder is an intercept alone."""

    name: str
    keys: tuple[str, ...]
    encoder: Encoder = Encoder()  # noqa: RUF009


def as_formulas(formula: Any) -> str | dict[str, str]:
    """One formula, or a dict of them by `from->to`, checked and with its keys normalised."""
    if not isinstance(formula, Mapping):
        return parse(formula).text
    by_transition: dict[str, str] = {}
    for names, text in formula.items():
        for name in parse_transitions([names]):
            if name in by_transition:
                raise ModelError(f"There are two formulas for {name!r}.")
            by_transition[name] = parse(text).text
    return by_transition


def formula_for_each(formula: str | Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Each name's formula. One that a dict leaves out has an intercept only."""
    if isinstance(formula, str):
        return dict.fromkeys(names, formula)
    if unknown := [name for name in formula if name not in names]:
        raise ModelError(
            f"There is a formula for {unknown[0]!r}, which the model lacks. "
            f"{choices(unknown[0], names)}"
        )
    return {name: formula.get(name, "~ 1") for name in names}


def formula_columns(formulas: Sequence[str] | Mapping[str, str]) -> tuple[str, ...]:
    """The columns that any of the formulas reads."""
    texts = formulas.values() if isinstance(formulas, Mapping) else formulas
    return tuple(
        dict.fromkeys(name for text in dict.fromkeys(texts) for name in parse(text).columns)
    )


class Covariates:
    """New rows encoded for some equations, or the fitted rows' means if `table` is None."""

    def __init__(
        self, equations: Sequence[Equation], keys: Sequence[str], table: Table | None
    ) -> None:
        position = {key: index for index, key in enumerate(keys)}
        self.table, self.n_rows = table, 1 if table is None else len(table)
        self.slots = {e.name: np.array([position[key] for key in e.keys]) for e in equations}
        self.designs: dict[str, np.ndarray] = {}
        made: dict[tuple[object, ...], np.ndarray] = {}
        for equation in equations:
            encoder = equation.encoder
            identity = (encoder.names, encoder.means)
            if identity not in made:
                made[identity] = (
                    np.array(encoder.means)[:, None] if table is None else encoder.matrix(table)
                )
            self.designs[equation.name] = made[identity]

    def predictors(self, coefficients: np.ndarray) -> dict[str, np.ndarray]:
        """Each equation's value in each row."""
        return {
            name: coefficients[self.slots[name]] @ design for name, design in self.designs.items()
        }


def rare_levels(equations: Sequence[Equation], table: Table, units: np.ndarray) -> list[str]:
    """The factor levels that under ten subjects have, with their numbers."""
    factors = (v for equation in equations for v in equation.encoder.variables if v.levels)
    found = []
    for name in dict.fromkeys(v.expression.column for v in factors):
        if name and table.has(name):
            codes, labels = table.coded(name)
            pairs = np.unique((units * len(labels) + codes)[codes >= 0])
            counts = np.bincount(pairs % len(labels), minlength=len(labels)).tolist()
            found += [
                f"{name}[{x}] ({n})" for x, n in zip(labels, counts, strict=True) if 0 < n < 10
            ]
    return found
