"""Equations with the whitened designs that a likelihood multiplies."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

import numpy as np

from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Predictor
from sojourn.formulas.design import ByLevel, Encoder, learn, learn_by_level
from sojourn.formulas.equations import Equation
from sojourn.formulas.parsing import parse
from sojourn.formulas.screening import screen
from sojourn.likelihoods.indicators import Design, columns_of_design, whitened_by_level
from sojourn.likelihoods.rows import Wiring

Learned = tuple[Encoder, Basis, Design]
Matrix = TypeVar("Matrix", bound=Design, covariant=True)


def _learned(formulas: Mapping[str, str], table: Table, by_level: bool) -> list[Learned]:
    designs: list[Learned] = []
    for text in formulas.values():
        encoder, design = (learn_by_level if by_level else learn)(parse(text), table)
        if isinstance(design, ByLevel):
            designs.append((encoder, *whitened_by_level(*design)))
        elif not design.any():
            raise DataError(f"Every term of {text!r} is 0 in the rows used.")
        else:
            designs.append((encoder, *Basis.of(design)))
    return designs


# What makes a design for each distinct formula. On one partition of larger data it is replaced
# by a function that uses the levels, knots and centring agreed over all of them.
designer: ContextVar[Callable[[Mapping[str, str], Table, bool], list[Learned]]] = ContextVar(
    "designer", default=_learned
)


@dataclass(frozen=True, eq=False)
class Designs(Generic[Matrix]):
    """Equations with their predictors, and the whitened design (columns, rows) of each basis.

    `matrices` is in the order of first use, which is the order that `Wiring` expects.
    """

    equations: tuple[Equation, ...]
    predictors: tuple[Predictor, ...]
    matrices: tuple[Matrix, ...]

    @classmethod
    def of(
        cls, formulas: Mapping[str, str], table: Table, quantity: str = "rate"
    ) -> "Designs[np.ndarray]":
        """Keys are `name:term`, or just `term` for the name "". Equal formulas share a design."""
        return cast(Designs[np.ndarray], cls._made(formulas, table, quantity, False))

    @classmethod
    def by_level(
        cls, formulas: Mapping[str, str], table: Table, quantity: str = "rate"
    ) -> "Designs[Design]":
        """`of`, for a `RowPart`, which can sum a factor of many levels without writing it out."""
        return cls._made(formulas, table, quantity, True)

    @staticmethod
    def _made(
        formulas: Mapping[str, str], table: Table, quantity: str, by_level: bool
    ) -> "Designs[Design]":
        first_use = {text: name for name, text in reversed([*formulas.items()])}
        wanted = {first_use[text]: text for text in formulas.values()}
        for text in wanted.values():
            screen(parse(text), table)
        shared = dict(zip(wanted.values(), designer.get()(wanted, table, by_level), strict=True))
        equations, predictors = [], []
        for name, text in formulas.items():
            encoder, basis, _ = shared[text]
            keys = tuple(f"{name}:{term}" if name else term for term in encoder.names)
            equations.append(Equation(name, keys, encoder))
            predictors.append(Predictor(name or "the outcome", keys, basis, quantity=quantity))
        return Designs(tuple(equations), tuple(predictors), tuple(z for _, _, z in shared.values()))

    @property
    def columns(self) -> list[np.ndarray]:
        """Values by row that settle every design, for `pool`."""
        return [row for matrix in self.matrices for row in columns_of_design(matrix)]

    def take(self, rows: np.ndarray | slice, wiring: Wiring | None = None) -> list[Matrix]:
        """Some rows of each design, or of those that a `wiring` reads, as a part needs them."""
        bases = list(dict.fromkeys(predictor.basis for predictor in self.predictors))
        chosen = [
            self.matrices[bases.index(basis)] for basis in (wiring.bases if wiring else bases)
        ]
        rows = np.arange(*rows.indices(chosen[0].shape[1])) if isinstance(rows, slice) else rows
        return [cast(Matrix, matrix.take(rows, axis=1)) for matrix in chosen]
