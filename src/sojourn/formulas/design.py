"""Design matrices, stored as (columns, rows), and the recipe that makes them again."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pandas.api import types

from sojourn import limits
from sojourn.data.columns import is_numeric, missing, numbers, row_weights
from sojourn.data.labels import case_variants, folded, label, matching, recoded
from sojourn.data.table import Table
from sojourn.data.weights import Frequency
from sojourn.errors import DataError, ModelError
from sojourn.formulas.expressions import (
    FACTORS,
    LEARNED,
    OFFSET,
    RANDOM,
    SMOOTH,
    Expression,
    expression,
)
from sojourn.formulas.parsing import Formula, Product, codings, learned_basis
from sojourn.formulas.smooths import KNOTS, at_knots, chosen_knots, interpolated
from sojourn.notes import option
from sojourn.wording import choices, counted, quoted

INTERCEPT = "Intercept"
UNNAMED = "(reference)"  # the level of a stated model that none of its keys names
_MEASUREMENT = re.compile(r"[^\w\s]?\s?\d[\d.,:/ -]*\D{0,6}")  # 12%, $1,200, 70 kg, 2020-04-03
_MOST_REPEATED = 2_000_000
_MANY_LEVELS = 16  # with fewer, products of whole columns are as fast as sums by level
_FEW_LEVELS = 25  # doses and age bands look the same, but there are not many


@dataclass(frozen=True)
class Variable:
    """One factor of a term, with what was learned from the data: levels, or a basis's state."""

    text: str
    is_code: bool
    levels: tuple[str, ...] | None = None
    state: Mapping[str, Any] = field(default_factory=dict)
    width: int = 1
    code: str | None = None  # what is computed, if that is not `text`
    is_read: bool = True  # if not, a random effect gives every row its first level

    @property
    def expression(self) -> Expression:
        return expression(self.code or self.text, self.is_code)

    @property
    def name(self) -> str:
        own = self.expression
        if own.function == SMOOTH:
            return own.curve + (f":{own.options['by']}" if "by" in own.options else "")
        return (self.levels is not None and not self.is_random and own.column) or self.text

    @property
    def is_random(self) -> bool:
        return self.expression.function == RANDOM

    @property
    def blocks(self) -> dict[str, list[str]]:
        """The columns of a random effect, or of each curve of a smooth, by the block's name."""
        if self.is_random:
            return {self.name: self.column_names(False)}
        if self.expression.function != SMOOTH:
            return {}
        curves = [f"{self.name}[{level}]" for level in self.state["levels"]] or [self.name]
        return {c: [f"{c}[{i + 1}]" for i in range(self.width // len(curves))] for c in curves}

    def column_names(self, reduced: bool) -> list[str]:
        if self.expression.function == SMOOTH:
            return [name for names in self.blocks.values() for name in names]
        if self.levels is not None:
            return [f"{self.name}[{level}]" for level in self.levels[self.skipped(reduced) :]]
        return (
            [f"{self.name}[{i + 1}]" for i in range(self.width)] if self.width > 1 else [self.name]
        )

    def skipped(self, reduced: bool) -> int:
        # A factor with one level keeps its column, so that it is reported as having no effect.
        return int(reduced and len(self.levels or ()) > 1)


@dataclass(frozen=True)
class Encoder:
    """Turns rows into the design matrix that a model was fitted with."""

    variables: tuple[Variable, ...] = ()
    products: tuple[tuple[Product, ...], ...] = (((),),)  # for each term
    means: tuple[float, ...] = (1.0,)  # of the columns, in the fitted rows

    @property
    def is_consistent(self) -> bool:
        """Whether the parts fit together, as those from a file may not."""
        used = {index for term in self.products for product in term for index, _ in product}
        return (
            used <= set(range(len(self.variables)))
            and all(0 < v.width <= limits.PARAMETERS and v.expression for v in self.variables)
            and self.width == len(self.means)
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of data that are needed."""
        return tuple(
            dict.fromkeys(c for v in self.variables if v.is_read for c in v.expression.columns)
        )

    @property
    def offsets(self) -> list[str]:
        """The columns of the design whose coefficient is 1."""
        return [v.text for v in self.variables if v.is_code and v.text.startswith(f"{OFFSET}(")]

    def without_levels(self) -> "Encoder":
        """One whose random effects read no column."""
        return replace(
            self, variables=tuple(replace(v, is_read=not v.is_random) for v in self.variables)
        )

    def without_intercept(self) -> "Encoder":
        return replace(self, products=self.products[1:], means=self.means[1:])

    @cached_property
    def terms(self) -> dict[str, tuple[str, ...]]:
        """The names of the design's columns, by the formula's term."""
        return {
            ":".join(self.variables[i].name for i, _ in max(term, key=len)) or INTERCEPT: tuple(
                ":".join(parts) or INTERCEPT
                for product in term
                for parts in itertools.product(
                    *(self.variables[i].column_names(reduced) for i, reduced in product)
                )
            )
            for term in self.products
            if term
        }

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for names in self.terms.values() for name in names)

    @property
    def width(self) -> int:
        return sum(
            math.prod(len(self.variables[i].column_names(reduced)) for i, reduced in product)
            for term in self.products
            for product in term
        )

    def matrix(self, table: Table) -> np.ndarray:
        """The design for new rows. A missing value or an unseen level is an error."""
        if absent := [name for name in self.columns if not table.has(name)]:
            raise DataError(not_given(absent, [self]))
        for name in self.columns:
            if (gaps := missing(table, [name])).any():
                raise DataError(
                    f"The model needs {name!r}, which is missing at {table.where(gaps)}."
                )
        return self._assembled([_applied(v, table) for v in self.variables], len(table))

    def _assembled(self, values: list[np.ndarray], n_rows: int) -> np.ndarray:
        def columns(index: int, reduced: bool) -> Any:
            variable = self.variables[index]
            if variable.levels is None:
                return values[index]
            return [
                values[index] == i for i in range(variable.skipped(reduced), len(variable.levels))
            ]

        if self.width * n_rows > limits.DESIGN_CELLS:
            raise DataError(
                f"The formula makes {self.width:,} columns for {n_rows:,} rows; the limit in "
                f"memory is {limits.DESIGN_CELLS:,} cells. Merge levels, or fit a PartitionedPanel."
            )
        design = np.empty((self.width, n_rows))
        rows = iter(design)
        for product in itertools.chain(*self.products):
            for parts in itertools.product(*(columns(*factor) for factor in product)):
                row = next(rows)
                row[:] = parts[0] if parts else 1.0
                for part in parts[1:]:
                    row *= part
        return design


def not_given(absent: Sequence[str], encoders: Iterable[Encoder]) -> str:
    """The message for columns that new rows lack."""
    text = f"The model needs a value for {quoted(absent)}; none is assumed."
    if any(v.is_random and v.expression.column in absent for e in encoders for v in e.variables):
        new, marginal = (option("random", how) for how in ("new", "marginal"))
        text += f" For a level that was not fitted, give {new}; for all of them, {marginal}."
    return text


class ByLevel(NamedTuple):
    """A design that opens with an intercept, with its widest factor kept as codes."""

    others: np.ndarray  # the columns after the intercept, less those of the factor
    codes: np.ndarray
    factor: slice  # where its columns belong


# While imputations are fitted, what gives the encoder that was learned from all of them.
agreed_encoder: ContextVar[Callable[[Formula, Table], Encoder] | None] = ContextVar(
    "agreed_encoder", default=None
)


def learn_encoder(formula: Formula, table: Table) -> Encoder:
    """Levels, knots and scales, with no design made and so no means."""
    return _encoder(formula, table)[0]


def learn(formula: Formula, table: Table) -> tuple[Encoder, np.ndarray]:
    """The encoder and design for rows that have no missing values in the formula's columns."""
    return _with_design(*_encoder(formula, table), len(table))


def learn_by_level(formula: Formula, table: Table) -> tuple[Encoder, np.ndarray | ByLevel]:
    """`learn`, but a factor of many levels is not written out."""
    encoder, values = _encoder(formula, table)
    widths = [len(names) for names in encoder.terms.values()]
    factors = [
        (widths[t], t, term[0][0][0])
        for t, term in enumerate(term for term in encoder.products if term)
        if len(term) == len(term[0]) == 1 and encoder.variables[term[0][0][0]].levels
    ]
    width, term, variable = max(factors, default=(0, 0, 0))
    if width < _MANY_LEVELS or encoder.names[0] != INTERCEPT:
        return _with_design(encoder, values, len(table))
    terms, codes = [term for term in encoder.products if term], values[variable]
    rest = replace(encoder, products=(*terms[1:term], *terms[term + 1 :]))
    others, first = rest._assembled(values, len(table)), sum(widths[:term])
    shares = np.bincount(codes)[-width:] / len(table)
    means = np.insert(np.append(1.0, others.mean(axis=1)), first, shares)
    return replace(encoder, means=tuple(means.tolist())), ByLevel(
        others, codes, slice(first, first + width)
    )


def _with_design(
    encoder: Encoder, values: list[np.ndarray], n_rows: int
) -> tuple[Encoder, np.ndarray]:
    design = encoder._assembled(values, n_rows)
    return replace(encoder, means=tuple(design.mean(axis=1).tolist())), design


def _encoder(formula: Formula, table: Table) -> tuple[Encoder, list[np.ndarray]]:
    """With the values of each variable."""
    if formula.columns and (agreed := agreed_encoder.get()) is not None:
        encoder = agreed(formula, table)
        return encoder, [_applied(variable, table) for variable in encoder.variables]
    pairs = [_learned(factor, table) for factor in formula.factors]
    variables = tuple(variable for variable, _ in pairs)
    encoder = Encoder(
        variables,
        codings(formula.terms, tuple(bool(v.levels) and not v.is_random for v in variables)),
    )
    if encoder.width > limits.PARAMETERS:
        raise ModelError(
            f"{formula.text!r} makes {encoder.width:,} columns; the limit is {limits.PARAMETERS:,}."
        )
    if len(set(encoder.names)) < encoder.width:
        raise ModelError(f"{formula.text!r} gives two terms one name. Remove or rename one.")
    return encoder, [values for _, values in pairs]


def _learned(factor: Expression, table: Table) -> tuple[Variable, np.ndarray]:
    variable = Variable(factor.text, factor.column != factor.text)
    if factor.function == SMOOTH:
        return _learned_smooth(variable, table)
    if factor.function == RANDOM:
        codes, seen = _labels(factor, table)
        if not 3 <= len(seen) <= limits.RANDOM_LEVELS:
            remedy = (
                f"Write {factor.column} as a factor"
                if len(seen) < 3
                else f"Use {option('cluster')}"
            )
            raise DataError(
                f"{factor.text} has {counted(len(seen), 'level')}, and a random effect takes 3 to "
                f"{limits.RANDOM_LEVELS:,}. {remedy}."
            )
        return replace(variable, levels=seen), codes
    if factor.function in FACTORS or (factor.function is None and _holds_labels(factor, table)):
        codes, seen = _labels(factor, table)
        if factor.function is None:
            _check_is_factor(factor.text, table, codes, seen)
        levels = _levels(factor, seen)
        return replace(variable, levels=levels), recoded(codes, seen, levels)
    values = _finite(factor, table, learning=True)
    if factor.function not in LEARNED:
        return variable, values[None]
    state = {} if table.weights is None else _weighted_state(factor, values, table)
    basis, state = learned_basis(factor, values, state)
    if not np.isfinite(basis).all():
        raise DataError(f"{factor.text} needs more distinct values than the data have.")
    return replace(variable, state=state, width=len(basis)), basis


def _learned_smooth(variable: Variable, table: Table) -> tuple[Variable, np.ndarray]:
    """The curves of a `by` share their knots, and each is centred on its own rows."""
    factor, weights = variable.expression, row_weights(table)
    values, codes = _finite(factor, table, learning=True), np.zeros(len(table), int)
    levels: tuple[str, ...] = ()
    if (by := factor.options.get("by")) is not None:
        if table.dtype(by).kind == "f" or (is_numeric(table, by) and len(table.coded(by)[1]) > 10):
            raise ModelError(f"by in {factor.text} should be a factor, and {by!r} is a quantity.")
        codes, levels = table.coded(by)
    knots = chosen_knots(
        factor.text, values, factor.options.get("k", KNOTS), factor.options.get("knots")
    )
    curves = [
        at_knots(knots, values[codes == c], weights[codes == c]) for c in range(len(levels) or 1)
    ]
    state = {"knots": knots.tolist(), "levels": levels, "columns": np.array(curves).tolist()}
    variable = replace(variable, state=state, width=len(curves) * (len(knots) - 1))
    return variable, _applied(variable, table)


def _weighted_state(factor: Expression, values: np.ndarray, table: Table) -> dict[str, Any]:
    """Knots, centres and scales as if each row were repeated in proportion to its weight."""
    weights, order = row_weights(table), np.argsort(values)
    total = weights.sum() if isinstance(table.weights, Frequency) else len(values)
    size = int(np.clip(total, 2, _MOST_REPEATED))
    shares = np.cumsum(weights[order]) / weights.sum()
    repeated = values[order][np.searchsorted(shares[:-1], (np.arange(size) + 0.5) / size)]
    repeated[[0, -1]] = values.min(), values.max()
    state = learned_basis(factor, repeated, {})[1]
    if factor.function in ("center", "scale"):
        state["center"] = float(np.average(values, weights=weights))
    if factor.function == "scale":
        spread = np.average((values - state["center"]) ** 2, weights=weights)
        state["scale"] = float(np.sqrt(spread * total / max(total - 1, 1)))
    return state


def _applied(variable: Variable, table: Table) -> np.ndarray:
    factor = variable.expression
    if not variable.is_read:
        return np.zeros(len(table), dtype=int)
    if variable.levels is not None:
        return _known_levels(variable.name, variable.levels, *_labels(factor, table), table)
    values = _finite(factor, table)
    if factor.function == SMOOTH:
        knots, curves = (np.array(variable.state[name]) for name in ("knots", "columns"))
        basis = interpolated(knots, curves.reshape(-1, len(knots)), values)
        if by := factor.options.get("by"):
            codes = _known_levels(by, variable.state["levels"], *table.coded(by), table)
            basis *= np.repeat(np.arange(len(curves)), curves.shape[1])[:, None] == codes
        return basis
    if factor.function not in LEARNED:
        return values[None]
    basis = learned_basis(factor, values, dict(variable.state))[0]
    if len(basis) != variable.width or not np.isfinite(basis).all():
        raise DataError(f"{factor.text} cannot be computed for these rows.")
    return basis


def _known_levels(
    name: str, levels: Sequence[str], codes: np.ndarray, seen: tuple[str, ...], table: Table
) -> np.ndarray:
    found = [matching(level, levels) for level in seen]
    if levels[0] == UNNAMED and None in found:
        found[found.index(None)] = UNNAMED
    known = recoded(codes, found, levels)
    if (unseen := known < 0).any():
        level = seen[codes[unseen.argmax()]]
        new = f" For a new level, give {option('random', 'new')}." if name.startswith("(1|") else ""
        raise DataError(
            f"The fit never saw the level {level!r} of {name!r}, at {table.where(unseen)}. "
            f"{choices(level, levels)}{new}"
        )
    return known


def _holds_labels(factor: Expression, table: Table) -> bool:
    if factor.column is None:
        return False
    dtype = table.dtype(factor.column)
    if dtype.kind in "fiub" or dtype.name in ("str", "string", "category"):
        return dtype.kind not in "fiub"
    kind = types.infer_dtype(table.column(factor.column))
    if kind.startswith(("date", "time", "period")):
        raise DataError(
            f"Column {factor.column!r} holds dates. Make it a number first, such as the year."
        )
    return kind not in ("boolean", "integer", "floating", "mixed-integer-float", "decimal")


def _labels(factor: Expression, table: Table) -> tuple[np.ndarray, tuple[str, ...]]:
    if factor.column is None:
        table = table.with_columns({factor.text: _finite(factor, table)})
    return table.coded(factor.column or factor.text)


def _check_is_factor(name: str, table: Table, codes: np.ndarray, seen: tuple[str, ...]) -> None:
    """Refuse text that is more likely a slip than a set of levels."""
    if table.dtype(name).name == "category":
        return
    remedy = f"Correct the cells, or write factor({name}) if each value is a level of its own."
    values, *others = table.readings(seen)
    numeric = np.isfinite(values)
    if numeric.sum() > max(1, (~numeric).sum()) and not numeric.all():
        words = ~numeric[codes]
        raise DataError(
            f"Column {name!r} holds numbers, but also {seen[codes[words.argmax()]]!r} at "
            f"{table.where(words)}. {remedy}"
        )
    if numeric.all() and others:
        numbers(table, name)  # which explains the doubt about the decimal mark
    if numeric.all() and len(seen) > 2:
        raise DataError(
            f"Column {name!r} holds numbers stored as text. Write I({name}) for a quantity, "
            f"or factor({name}) for categories."
        )
    measured = [level for level in seen if _MEASUREMENT.fullmatch(level)]
    if len(measured) > max(_FEW_LEVELS, len(seen) / 2):
        raise DataError(
            f"Column {name!r} has {len(seen):,} different texts such as {measured[0]!r}, which "
            f"look like amounts or dates. Make them plain numbers, or write factor({name})."
        )
    if variants := case_variants(seen):
        raise DataError(
            f"Levels of {name!r} differ only in case or a final stop: {quoted(variants)}. {remedy}"
        )


def _levels(factor: Expression, seen: tuple[str, ...]) -> tuple[str, ...]:
    if len(seen) > limits.FACTOR_LEVELS:
        raise DataError(
            f"{factor.text!r} has {len(seen):,} levels; the limit is {limits.FACTOR_LEVELS:,}."
        )
    order = factor.options.get("levels", ())
    if not isinstance(order, list | tuple):
        raise ModelError(f"levels in {factor.text} should be a list.")
    first = [label(factor.options["ref"])] if "ref" in factor.options else []
    if unknown := [name for name in [*first, *map(label, order)] if name not in seen]:
        raise DataError(
            f"No row has the level {unknown[0]!r} in {factor.text}. {choices('', seen)}"
        )
    return tuple(dict.fromkeys([*first, *map(label, order), *seen]))


def _finite(factor: Expression, table: Table, learning: bool = False) -> np.ndarray:
    def equals(name: str, text: str) -> np.ndarray:
        codes, seen = table.coded(name)
        same = np.array([folded(level) == folded(label(text)) for level in seen] + [False])
        if learning and not same.any():
            raise DataError(f"No row has {name!r} equal to {text!r}. {choices(text, seen)}")
        return same[codes]

    values = np.asarray(factor.evaluate(lambda name: numbers(table, name), equals), dtype=float)
    if not (finite := np.isfinite(values)).all():
        raise DataError(f"{factor.text} is infinite or undefined at {table.where(~finite)}.")
    return values
