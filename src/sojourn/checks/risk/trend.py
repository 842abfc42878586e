"""Linear trend over the levels of an ordered factor, and departure from it."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import ByLabel, Label
from sojourn.checks.result import TestResult
from sojourn.checks.risk.deviance import rows_of
from sojourn.checks.risk.removal import nested_test, removal_test
from sojourn.checks.risk.terms import column_of, keys_of, terms_of, with_term, without
from sojourn.data.columns import numbers
from sojourn.data.labels import in_order, is_number, label, matching
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.formulas.design import Variable
from sojourn.models.logistic.fit import LogisticFit
from sojourn.notes import option
from sojourn.results.fit import Fit
from sojourn.wording import listed, quoted

_MOST_LEVELS = 30


def trend_test(
    fit: Fit, factor: str, *, scores: Sequence[Label | float] | ByLabel[float] | None = None
) -> TestResult:
    """Test for a linear trend in a column, given the other terms, and for departure from it.

    Parameters
    ----------
    fit
        A fitted model.
    factor
        The column. A numeric term is its own score.
    scores
        A number for each level, or the levels in order. Numbered or ordered levels score 1, 2, 3...
        by default, and take a list of numbers too.

    Returns
    -------
    TestResult
        The test of trend. Its `table` adds the departure and the whole factor, which is their sum.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> sj.trend_test(risks, "dose").pvalue < 0.05
    True
    """
    terms = terms_of(fit)
    column = column_of(terms, factor)
    own = [term for term in terms if column in term.columns]
    variable = own[0].variables[0]
    if any(term.variables != (variable,) for term in own) or variable.expression.column is None:
        raise ModelError(
            f"A trend test needs {column!r} in the model once, as a number or a factor, and in no "
            "interaction. Otherwise use term_test, or effect for the trend at stated values."
        )
    table = fit.fitted_from("A trend test").prepared.table
    if variable.levels is None:
        if scores is not None or variable.expression.function is not None:
            raise ModelError(
                f"Put {column} in the formula as it is, or as factor({column}) to score it."
            )
        # A column that the model derives, such as a period, is not in the table.
        values = np.unique(numbers(table, column) if table.has(column) else [])
        if not 0 < len(values) <= _MOST_LEVELS:
            test = removal_test(f"Test of linear trend in {column}", fit, keys_of(own))
            note = (
                f"{column!r} has too many values to test departure. Try a spline: cr({column}, 4)."
            )
            return replace(test, notes=(*test.notes, note))
        scored = {label(value): float(value) for value in values}
        bends = " + ".join(f"I(`{column}` == {value!r})" for value in values[2:].tolist())
        full, curved = with_term(fit, bends, [column]) if bends else (fit, [])
        straight = keys_of(own)
    else:
        if len(own[0].keys) != len(variable.levels) - 1:
            raise ModelError("A trend test needs an intercept, and no level of the factor fixed.")
        scored = _scores(variable, table, column, scores)
        # From the reference's score, the new term follows from the factor's with no intercept.
        zero = scored[variable.levels[0]]
        summands = " + ".join(f"(`{column}` == {k!r}) * {s - zero!r}" for k, s in scored.items())
        full, straight = with_term(fit, f"I({summands})", [column])
        curved = keys_of(own)
    line, flat = without(full, curved), without(full, curved + straight)
    pairs = {"linear trend": (flat, line), "departure": (line, full), "whole factor": (flat, full)}
    tests = [nested_test(f"Test of linear trend in {column}", *pair) for pair in pairs.values()]
    details = {**tests[0].details, "scores": pd.Series(scored)}
    if isinstance(fit, LogisticFit) and not fit.estimate.n_clusters:
        details["Cochran-Armitage, unadjusted"] = _cochran_armitage(fit, column, scored)
    note = f"Scores: {listed((f'{name} = {s:g}' for name, s in scored.items()), _MOST_LEVELS)}."
    rows = rows_of([{"test": name} for name in pairs], tests)
    return replace(tests[0], details=details, table=rows, notes=(note, *tests[0].notes))


def _scores(variable: Variable, table: Table, column: str, scores: Any) -> dict[str, float]:
    levels = variable.levels or ()
    if len(levels) > _MOST_LEVELS:
        raise ModelError(f"A trend test takes {_MOST_LEVELS} levels at most. Use a numeric term.")
    try:
        pairs = _pairs(variable, table, column, scores)
        scored = {matching(label(name), levels) or "": float(score) for name, score in pairs}
    except ModelError:
        raise
    except (TypeError, ValueError):
        scored = {}
    values = list(scored.values())
    if set(scored) != set(levels) or not np.isfinite(values).all() or len(set(values)) < 2:
        raise ModelError(
            f"scores should list {quoted(levels, 12)} in order, or map each to a number, not all "
            "the same."
        )
    return scored


def _pairs(variable: Variable, table: Table, column: str, scores: Any) -> Iterable[tuple[Any, Any]]:
    """Levels and their scores. A list of numbers is of scores, unless it reorders the levels."""
    if hasattr(scores, "items"):
        return list(scores.items())
    if scores is None:
        return zip(_in_order(variable, table, column), itertools.count(1))
    texts = [label(score) for score in scores]
    if all(map(is_number, texts)):
        reorders = set(texts) == set(variable.levels or ()) and tuple(texts) != in_order(texts)
        if not reorders:
            return zip(_in_order(variable, table, column), texts, strict=True)
    return zip(texts, itertools.count(1))


def _in_order(variable: Variable, table: Table, column: str) -> Sequence[Any]:
    levels, stated = variable.levels or (), variable.expression.options.get("levels", ())
    if len(stated) == len(levels):
        return list(stated)
    if table.has(column) and getattr(table.dtype(column), "ordered", False):
        return [name for name in table.coded(column)[1] if name in levels]
    if all(map(is_number, levels)):
        return in_order(levels)
    if len(levels) == 2:
        return levels
    raise ModelError(
        f"The levels of {column!r} have no known order: {quoted(levels, 12)}. Give "
        f"{option('scores')} as a list of them in order, or map each to a number."
    )


def _cochran_armitage(fit: LogisticFit, column: str, scored: dict[str, float]) -> float:
    table, sizes = fit.population()
    outcomes = fit.model.outcomes(table)
    codes, labels = table.coded(column)
    scores = np.array([scored.get(name, np.nan) for name in labels])[codes]
    scores -= np.average(scores, weights=sizes)
    events = sizes * outcomes.events / outcomes.trials
    risk = events.sum() / sizes.sum()
    return float((scores @ events) ** 2 / (risk * (1 - risk) * sizes @ scores**2))
