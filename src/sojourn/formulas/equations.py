"""From formulas to linear predictors: for the fit, and again for new rows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.graph import parse_transitions
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.formulas.design import Encoder, Variable
from sojourn.formulas.expressions import FACTORS
from sojourn.formulas.parsing import parse
from sojourn.wording import choices


@dataclass(frozen=True)
class Equation:
    """A predictor as a fit remembers it. The default encoder is an intercept alone."""

    name: str
    keys: tuple[str, ...]
    encoder: Encoder = Encoder()  # noqa: RUF009

    @property
    def blocks(self) -> dict[str, tuple[Variable, list[str]]]:
        """Each smooth curve and random effect by its full name, with its variable and keys."""
        keys, prefix = (
            dict(zip(self.encoder.names, self.keys, strict=False)),
            self.name and self.name + ":",
        )
        return {
            prefix + name: (variable, [keys[column] for column in columns])
            for variable in self.encoder.variables
            for name, columns in variable.blocks.items()
        }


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
    """Rows encoded for some equations: each one's design, and where its coefficients are."""

    def __init__(self, equations: Sequence[Equation], keys: Sequence[str], table: Table) -> None:
        position = {key: index for index, key in enumerate(keys)}
        self.slots = {e.name: np.array([position[key] for key in e.keys]) for e in equations}
        self.designs: dict[str, np.ndarray] = {}
        made: dict[tuple[object, ...], np.ndarray] = {}
        for equation in equations:
            encoder = equation.encoder
            if (identity := (encoder.names, encoder.means, encoder.columns)) not in made:
                made[identity] = encoder.matrix(table)
            self.designs[equation.name] = made[identity]

    @classmethod
    def at_means(
        cls, equations: Sequence[Equation], keys: Sequence[str], periods: np.ndarray | None
    ) -> "Covariates":
        """The designs' means, in each of any `periods`. Formats 1 and 2 kept no typical subject."""
        made = cls([Equation(e.name, e.keys) for e in equations], keys, Table(pd.DataFrame()))
        for e in equations:
            means = dict(zip(e.encoder.names, e.encoder.means, strict=True))
            rows = [e.encoder.means] if periods is None else [_in_period(means, k) for k in periods]
            made.designs[e.name] = np.transpose(rows)
        return made

    def predictors(self, coefficients: np.ndarray) -> dict[str, np.ndarray]:
        """Each equation's value in each row."""
        return {
            name: coefficients[self.slots[name]] @ design for name, design in self.designs.items()
        }


def _in_period(means: Mapping[str, float], period: int) -> list[float]:
    """A term that holds the period takes its mean within that period, or else 0."""
    own = f"period[{period + 1}]"
    others = [mean for name, mean in means.items() if re.fullmatch(r"period\[\d+]", name)]
    share = means.get(own, 1 - sum(others))
    return [
        mean / share * (own in name.split(":")) if "period[" in name else mean
        for name, mean in means.items()
    ]


def columns_read(equations: Iterable[Equation]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for e in equations for name in e.encoder.columns))


def rare_levels(equations: Sequence[Equation], table: Table, units: np.ndarray) -> list[str]:
    """The factor levels that under ten subjects have, with their numbers."""
    factors = (
        v
        for equation in equations
        for v in equation.encoder.variables
        if v.levels and not v.is_random
    )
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


def factor_columns(formulas: Iterable[str]) -> set[str]:
    """The columns that some formula wraps in `factor`."""
    factors = (factor for text in formulas for factor in parse(text).factors)
    return {name for factor in factors if factor.function in FACTORS for name in factor.columns}
