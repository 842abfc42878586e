"""Analysis of deviance: tests of the terms of any regression."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Labels
from sojourn.checks.likelihood_ratio import lr_test
from sojourn.checks.result import TestResult
from sojourn.checks.risk.removal import kind_of_test, nested_test, removal_test
from sojourn.checks.risk.terms import (
    Term,
    column_of,
    keys_of,
    terms_involving,
    terms_of,
    with_term,
    without,
)
from sojourn.errors import ModelError
from sojourn.notes import warn
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit
from sojourn.wording import listed


def rows_of(labels: Sequence[dict[str, Any]], tests: Sequence[TestResult]) -> pd.DataFrame:
    """Tests as a table: `labels`, then statistic, df and pvalue."""
    pairs = zip(labels, tests, strict=True)
    rows = [
        {**own, "statistic": t.statistic, "df": int(t.df), "pvalue": t.pvalue} for own, t in pairs
    ]
    return pd.DataFrame(rows, columns=None if rows else ["term", "statistic", "df", "pvalue"])


def term_test(fit: Fit, terms: str | Sequence[str], *, equation: Labels = None) -> TestResult:
    """Test whether one or more terms matter, by refitting the same rows without them.

    In a penalised fit the test is Wald's, plus that of the sd for a smooth or a random effect. In
    one that pools imputations it is Wald's too (D1).

    Parameters
    ----------
    fit
        A fitted model.
    terms
        Each is a column, a term of the formula, or a product such as `"age:sex"`. It goes whole,
        with every interaction that contains it.
    equation
        The equations to drop it from; by default, all.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> sj.term_test(fit, "sex").df
    4
    """
    names = [terms] if isinstance(terms, str) else list(terms)
    known = terms_of(fit, equation)
    chosen = [term for name in names for term in terms_involving(known, name)]
    test = removal_test(f"{kind_of_test(fit)} of {listed(names)}", fit, keys_of(chosen))
    removed = list(dict.fromkeys(term.name for term in chosen))
    note = f"The test removes {listed(removed, 12)}."
    return replace(test, notes=((note,) if len(removed) > len(names) else ()) + test.notes)


def term_tests(fit: Fit, *, by_equation: bool = False) -> pd.DataFrame:
    """Each term tested given all the others, leaving out those within an interaction.

    Parameters
    ----------
    fit
        A fitted model.
    by_equation
        Drop a term from one equation at a time, not from all at once.

    Returns
    -------
    pandas.DataFrame
        term, statistic, df, pvalue, and the `aic` of the model without it.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> sj.term_tests(risks)["term"].tolist()
    ['dose', 'old']
    """
    terms = terms_of(fit)
    groups = {
        label: group
        for label, group in _grouped(terms, by_equation).items()
        if not any(term.is_within(other) for term in group for other in terms)
    }
    aics, tests = [], []
    for (_, name), group in groups.items():
        smaller = cache(partial(without, fit, keys_of(group)))
        aics.append(fit.aic if isinstance(fit, PooledFit) else smaller().aic)
        tests.append(removal_test(name, fit, keys_of(group), smaller))
    labels = [
        {"equation": e, "term": name} if by_equation else {"term": name} for e, name in groups
    ]
    warn(*(f"{t.name}: {note}" for t in tests if t.method == "none" for note in t.notes))
    return rows_of(labels, tests).assign(aic=aics)


def _grouped(terms: Sequence[Term], by_equation: bool) -> dict[tuple[str, str], list[Term]]:
    groups: dict[tuple[str, str], list[Term]] = {}
    for term in terms:
        groups.setdefault((term.equation.name * by_equation, term.name), []).append(term)
    return groups


def analysis_of_deviance(*fits: Fit) -> pd.DataFrame:
    """Nested fits, each tested against the one before.

    Parameters
    ----------
    *fits
        The smallest first. Given one, its terms are added in turn.

    Returns
    -------
    pandas.DataFrame
        model, parameters, loglik, aic, then the statistic (the fall in deviance), df and pvalue.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> sj.analysis_of_deviance(risks)["parameters"].tolist()
    [1, 2, 3]
    """
    if not fits:
        raise ModelError("Give one fit, or several nested ones.")
    names = [str(number) for number in range(1, len(fits) + 1)]
    if len(fits) == 1:
        ordered = sorted(terms_of(fits[0]), key=lambda term: len(term.variables))
        groups = _grouped(ordered, False)
        later = [itertools.chain(*list(groups.values())[i:]) for i in range(len(groups))]
        fits = (*(without(fits[0], keys_of(terms)) for terms in later), fits[0])
        names = ["no terms", *(f"+ {name}" for _, name in groups)]
    compare = nested_test if names[0] != "1" else lambda _, small, large: lr_test(small, large)
    tests = [compare("", *pair) for pair in itertools.pairwise(fits)]
    labels = [
        {"model": name, "parameters": fit.n_params, "loglik": fit.loglik, "aic": fit.aic}
        for name, fit in zip(names, fits, strict=True)
    ]
    return rows_of(labels, [TestResult("", np.nan, 0, np.nan), *tests])


def interaction_test(fit: Fit, first: str, second: str) -> TestResult:
    """Test whether the effect of one column depends on another, on the model's own scale.

    If the model lacks their product, it is added to each formula that has both. See `effect` for
    the effect at stated values.

    Parameters
    ----------
    fit
        A fitted model.
    first, second
        The two columns.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> sj.interaction_test(risks, "dose", "old").df
    1
    """
    terms = terms_of(fit)
    columns = [column_of(terms, name) for name in (first, second)]
    if columns[0] == columns[1]:
        raise ModelError("An interaction needs two different columns.")
    name = f"Test of interaction between {columns[0]} and {columns[1]}"
    if present := [term for term in terms if set(columns) <= term.columns]:
        _require_margins(terms, present, columns)
        return removal_test(name, fit, keys_of(present))
    sides = [
        dict.fromkeys(
            variable.text if variable.is_code else f"`{variable.text}`"
            for term in terms
            for variable in term.variables
            if variable.expression.columns == (column,)
        )
        for column in columns
    ]
    if not all(sides):
        raise ModelError(f"The model needs a term of its own for each of {listed(columns)}.")
    larger, added = with_term(fit, " + ".join(map(":".join, itertools.product(*sides))), columns)
    # A penalised likelihood compares only with itself, so the smaller fit comes from the larger.
    return removal_test(name, larger, added)


def _require_margins(terms: Sequence[Term], products: Sequence[Term], columns: list[str]) -> None:
    """In `a + a:b` the product holds the main effect of b too, and its test would be of both."""
    own = {(term.equation.name, *term.columns) for term in terms if len(term.columns) == 1}
    for product, column in itertools.product(products, columns):
        equation = product.equation
        # A main effect that is fixed is not among the terms, but is stated.
        if (equation.name, column) not in own and column not in equation.encoder.terms:
            raise ModelError(
                f"The model has {product.name} but no term in {column!r} alone, so the product "
                f"holds more than the interaction. Write {' * '.join(columns)} in the formula."
            )
