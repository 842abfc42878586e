"""The effect of an exposure: at stated values of the others, or averaged over them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Label
from sojourn.checks.risk.terms import Term, column_of, terms_of
from sojourn.data.columns import numbers
from sojourn.data.labels import is_number, label, matching
from sojourn.data.table import Rows, Table, as_frame
from sojourn.errors import DataError, ModelError
from sojourn.formulas.design import Encoder
from sojourn.formulas.equations import Covariates, Equation
from sojourn.notes import option
from sojourn.results.fit import Fit
from sojourn.results.risks import RiskFit
from sojourn.wording import choices

_MOST_ROWS = 100_000
_TRUTHS = {"false": False, "0": False, "true": True, "1": True}


def effect(
    fit: Fit,
    exposure: str,
    *,
    values: Sequence[Label | float] | None = None,
    at: Mapping[str, object] | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The odds or hazard ratio for an exposure in each equation, at stated values of its modifiers.

    Parameters
    ----------
    fit
        A fitted model.
    exposure
        The column whose effect is wanted.
    values
        Each is compared with the first. By default a factor's levels, or one unit of a linear term.
    at
        One or more values for the columns that interact with the exposure. By default every level,
        or a quantity's quartiles.
    level
        The confidence level of the intervals.

    Returns
    -------
    pandas.DataFrame
        A row for each equation, contrast and setting of the modifiers.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> sj.effect(risks, "dose", values=[0, 2])["estimate"].round(1).tolist()
    [5.5]
    """
    known = terms_of(fit)
    column = column_of(known, exposure)
    terms = [term for term in known if column in term.columns]
    compared = compared_values(terms, column, values) or _one_unit(terms, column)
    modifiers = sorted({name for term in terms for name in term.columns} - {column})
    stated = {matching(name, modifiers): value for name, value in (at or {}).items()}
    if None in stated:
        stray = next(name for name in at or {} if matching(name, modifiers) is None)
        raise ModelError(
            f"The effect of {column!r} does not depend on {stray!r}. {choices(stray, modifiers)}"
        )
    axes = [
        list(np.atleast_1d(np.array(stated[name], dtype=object)))
        if name in stated
        else typical_values(fit, terms, name, (25, 50, 75))
        for name in modifiers
    ]
    if not 0 < np.prod([len(axis) for axis in axes], dtype=float) * len(compared) <= _MOST_ROWS:
        raise ModelError(
            f"Give between 1 and {_MOST_ROWS:,} combinations of values in {option('at')}."
        )
    rows = pd.DataFrame(itertools.product(*axes, compared[1:]), columns=[*modifiers, column])
    base = rows.assign(**{column: compared[0]})
    contrasts, labels = [], []
    for equation in {term.equation.name: term.equation for term in terms}.values():
        encoder, slots = _terms_with(fit, equation, column)
        contrast = np.zeros((len(rows), len(fit.estimate.keys)))
        contrast[:, slots] = (encoder.matrix(Table(rows)) - encoder.matrix(Table(base))).T
        contrasts.append(contrast)
        labels += [equation.name] * len(rows)
    matrix, shown = np.concatenate(contrasts), pd.concat([rows] * len(contrasts), ignore_index=True)
    names = {"contrast": [contrast_name(column, value, compared[0]) for value in shown[column]]}
    table = fit.derived(
        lambda c: matrix @ c, {"equation": labels, **names}, level=level, tested=True
    )
    with np.errstate(all="ignore"):
        table[["estimate", "lower", "upper"]] = np.exp(table[["estimate", "lower", "upper"]])
    for place, name in enumerate(modifiers):
        table.insert(2 + place, f"at {name}", shown[name])
    return table.rename(columns={"se": "se_log"}).drop(columns=[] if any(labels) else ["equation"])


def contrast_name(column: str, value: Any, base: Any) -> str:
    value, base = (float(f"{v:.7g}") if isinstance(v, float) else v for v in (value, base))
    return f"{column} {label(value)} vs {label(base)}"


def compared_values(terms: Sequence[Term], column: str, values: Any) -> list[Any]:
    """`values`, or the column's levels; empty for a quantity when none are given."""
    if values is None:
        variables = (variable for term in terms for variable in term.variables)
        return list(
            next((v.levels for v in variables if v.levels and v.expression.column == column), ())
        )
    if isinstance(values, str) or np.ndim(values) != 1 or len(values) < 2:
        raise ModelError(
            f"values should list two or more values of {column!r}, the reference first."
        )
    return list(values)


def _one_unit(terms: Sequence[Term], column: str) -> list[int]:
    texts = {v.text for term in terms for v in term.variables if column in v.expression.columns}
    if texts != {column}:
        raise ModelError(
            f"The effect of {column!r} is not linear. Give the {option('values')} to compare."
        )
    return [0, 1]


def typical_values(
    fit: Fit, terms: Sequence[Term], column: str, percentiles: Sequence[int]
) -> list[Any]:
    """A column's levels or few values, or else these percentiles of it in the fitted rows."""
    if levels := compared_values(terms, column, None):
        return levels
    table = fit.fitted_from(f"Choosing values of {column!r} without {option('at')}").prepared.table
    if _kind(table, column) == "boolean":
        return [False, True]
    if _kind(table, column) != "number":
        return list(table.coded(column)[1])
    values = numbers(table, column)
    if len(distinct := np.unique(values[~np.isnan(values)])) <= 3:
        return list(distinct)
    return list(np.unique(np.nanpercentile(values, percentiles, method="nearest")))


def _terms_with(fit: Fit, equation: Equation, column: str) -> tuple[Encoder, np.ndarray]:
    """The part of an equation that reads `column`, and the positions of its coefficients."""
    encoder = equation.encoder
    reading = {i for i, v in enumerate(encoder.variables) if column in v.expression.columns}
    kept = [term for term in encoder.products if any(i in reading for p in term for i, _ in p)]
    used = sorted({i for term in kept for product in term for i, _ in product})
    products = tuple(
        tuple(tuple((used.index(i), reduced) for i, reduced in product) for product in term)
        for term in kept
    )
    part = replace(encoder, variables=tuple(encoder.variables[i] for i in used), products=products)
    keys = dict(zip(encoder.names, equation.keys, strict=True))
    return part, np.array([fit.estimate.keys.index(keys[name]) for name in part.names])


def _kind(table: Table, column: str) -> str:
    if table.dtype(column).kind in "fiu":
        return "number"
    return pd.api.types.infer_dtype(table.column(column))


def _truth(column: str, value: Any) -> bool:
    if (truth := _TRUTHS.get(label(value).casefold())) is None:
        raise ModelError(f"{column!r} is true or false, and cannot be {value!r}.")
    return truth


def everyone_at(table: Table, column: str, value: Any) -> Table:
    """The same rows with one value of `column`."""
    kind = _kind(table, column) if table.has(column) else ""
    cells: Any = pd.Categorical.from_codes(np.zeros(len(table), dtype=np.int8), [label(value)])
    if kind == "boolean":
        cells = np.full(len(table), _truth(column, value))
    elif kind == "number" and is_number(label(value)):
        cells = np.full(len(table), float(value))
    return table.with_columns({table.resolve(column) if table.has(column) else column: cells})


def exposure_values(fit: RiskFit, terms: Sequence[Term], column: str, values: Any) -> list[Any]:
    """`compared_values`, or the two values of a column that has no more."""
    if compared := compared_values(terms, column, values):
        return compared
    typical = typical_values(fit, terms, column, ())
    return typical if len(typical) == 2 else []


def _mean_risks(
    fit: RiskFit, table: Table, shares: np.ndarray, column: str, values: Sequence[Any]
) -> Callable[[np.ndarray], np.ndarray]:
    """With everyone at each value. They share one design for the other terms, to save memory."""
    equation = fit.equations[0]
    encoder, slots = _terms_with(fit, equation, column)
    others = Covariates([equation], fit.estimate.keys, everyone_at(table, column, values[0]))
    rows = table if len(encoder.columns) > 1 else table.take(np.arange(1))
    designs = []
    for value in values:
        design = encoder.matrix(everyone_at(rows, column, value))
        used = design.any(axis=1)
        designs.append((slots[used], design[used]))

    def means(coefficients: np.ndarray) -> np.ndarray:
        rest = coefficients.copy()
        rest[slots] = 0.0
        base = others.predictors(rest)[equation.name]
        log_odds = (base + coefficients[own] @ design for own, design in designs)
        return np.array([shares @ fit.risks_from(each, coefficients) for each in log_odds])

    return means


def standardised_risks(
    fit: RiskFit,
    exposure: str,
    *,
    values: Sequence[Label | float] | None = None,
    newdata: Rows | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The mean risk if everyone had each value of an exposure, with differences and ratios.

    Parameters
    ----------
    fit
        A fitted model.
    exposure
        The column whose effect is wanted.
    values
        Values of the exposure. Each is compared with the first.
    newdata
        The rows to average over, whose covariates count as fixed; by default, the fitted ones.
    level
        The confidence level of the intervals.

    Returns
    -------
    pandas.DataFrame
        measure, contrast, estimate, se, lower and upper.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> sj.standardised_risks(risks, "old", values=[0, 1])["estimate"].round(2).tolist()
    [0.19, 0.34, 0.15, 1.82, 2.24]
    """
    if not isinstance(fit, RiskFit):
        raise ModelError(
            "Standardised risks need a Logistic or MarginalLogit fit. For a model of transitions, "
            f"use predict(..., {option('average', True)})."
        )
    terms = terms_of(fit, [fit.equations[0].name])
    column = column_of(terms, exposure)
    if not (compared := exposure_values(fit, terms, column, values)):
        raise ModelError(f"{column!r} is a quantity. Give the {option('values')} to compare.")
    table = None if newdata is None else Table(as_frame(newdata))
    table, weights = fit.population() if table is None else (table, np.ones(len(table)))
    if not len(table):
        raise DataError("newdata has no rows.")
    means = _mean_risks(fit, table, weights / weights.sum(), column, compared)
    found: dict[bytes, np.ndarray] = {}

    def risks(coefficients: np.ndarray) -> np.ndarray:
        # The four measures ask at the same points, and each answer is a pass over the rows.
        if (point := coefficients.tobytes()) not in found:
            found[point] = means(coefficients)
        return found[point]

    def odds(coefficients: np.ndarray) -> np.ndarray:
        return risks(coefficients) / (1 - risks(coefficients))

    versus = [contrast_name(column, value, compared[0]) for value in compared[1:]]
    measures = {
        "risk": (risks, [f"{column} {label(value)}" for value in compared], "logit"),
        "risk difference": (lambda c: risks(c)[1:] - risks(c)[0], versus, "identity"),
        "risk ratio": (lambda c: risks(c)[1:] / risks(c)[0], versus, "log"),
        "marginal odds ratio": (lambda c: odds(c)[1:] / odds(c)[0], versus, "log"),
    }
    tables = [
        fit.derived(function, {"measure": measure, "contrast": names}, link, level)
        for measure, (function, names, link) in measures.items()
    ]
    return pd.concat(tables, ignore_index=True)
