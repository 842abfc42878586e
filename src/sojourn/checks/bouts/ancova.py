"""Weighted analysis of covariance on the log rates of individuals."""

from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Label, check_choice, check_probability
from sojourn.checks.bouts.strata import Strata
from sojourn.checks.bouts.tallies import ExitRate, individuals, tally
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.data.bout_layouts import refuse
from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.columns import missing
from sojourn.data.labels import matching
from sojourn.errors import DataError, ModelError
from sojourn.formulas.design import INTERCEPT, Encoder, learn
from sojourn.formulas.parsing import parse
from sojourn.wording import counted, quoted


def rate_ancova(
    bouts: Bouts,
    of: Label,
    formula: str,
    *,
    cluster: str | None = None,
    weights: str = "random",
    level: float = 0.95,
) -> TestResult:
    """Regress each individual's log rate on covariates, and test them all by F.

    A log rate from n events has variance 1/n. The scale is estimated from the residuals, so
    individuals are the replicates.

    Parameters
    ----------
    bouts
        The records.
    of
        A state, for its termination rate, or `"from->to"`.
    formula
        The covariates.
    cluster
        The column that says which records are one individual.
    weights
        "events" weights by n. "random" first adds the variance between individuals (DerSimonian and
        Laird), which keeps the level when n is very unequal.
    level
        The confidence level of the intervals.

    Returns
    -------
    TestResult
        `table` has the coefficients, which are log rate ratios. `details` has a test of each term
        given the others, and `Q`, which tests for variation between individuals beyond the formula.

    References
    ----------
    Haccou and Meelis (1994). Statistical Analysis of Behavioural Data. Oxford University Press.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.rate_ancova(bouts, "rest", "~ arm").pvalue > 0.05
    True
    """
    from scipy.special import fdtrc, stdtr, stdtrit

    check_choice("weights", weights, ("random", "events"))
    check_probability("level", level)
    quantity = ExitRate.named(of, as_bouts(bouts))
    encoder, design, events, time, notes = _rows(bouts, quantity, formula, cluster)
    log_rates, residual_df = np.log(events / time), len(design) - design.shape[1]
    _, inverse, q = _least_squares(design, log_rates, events)
    leverages = events * np.einsum("ij,jk,ik->i", design, inverse, design)
    between = max(q - residual_df, 0.0) / (events @ (1 - leverages))
    weight = events if weights == "events" else 1 / (1 / events + between)
    estimate, inverse, squares = _least_squares(design, log_rates, weight)
    if squares < 1e-20 * weight.sum():
        raise DataError("The formula fits the rates exactly, so their scatter cannot be estimated.")
    cov = inverse * squares / residual_df

    def f_test(names: Any) -> tuple[float, float]:
        own = [encoder.names.index(name) for name in names]
        value = estimate[own] @ np.linalg.solve(cov[np.ix_(own, own)], estimate[own]) / len(own)
        return float(value), float(fdtrc(len(own), residual_df, value))

    se = np.sqrt(np.diag(cov))
    reach = stdtrit(residual_df, 0.5 + level / 2) * se
    table = pd.DataFrame(
        {
            "term": encoder.names,
            "estimate": estimate,
            "se": se,
            "lower": estimate - reach,
            "upper": estimate + reach,
            "pvalue": 2 * stdtr(residual_df, -np.abs(estimate / se)),
        }
    )
    terms = {term: names for term, names in encoder.terms.items() if term != INTERCEPT}
    details = {
        "residual df": residual_df,
        **{f"{term} pvalue": f_test(names)[1] for term, names in terms.items()},
        "Q": q,
        "Q pvalue": chi_square_tail(q, residual_df),
        "sd between individuals": float(np.sqrt(between)),
    }
    tested = [name for names in terms.values() for name in names]
    statistic, pvalue = f_test(tested) if tested else (np.nan, np.nan)
    name = f"Analysis of covariance on the log rate of {quantity.name(bouts)!r}"
    return TestResult(name, statistic, len(tested), pvalue, "F", details, table, notes)


def _rows(
    bouts: Bouts, quantity: ExitRate, formula: str, cluster: str | None
) -> tuple[Encoder, np.ndarray, np.ndarray, np.ndarray, tuple[str, ...]]:
    """The design, events and time, with a row for each individual and setting of the covariates."""
    parsed, name = parse(formula), cluster or bouts.id
    bouts = bouts.pieces(parsed.columns)
    everyone = len(np.unique(individuals(bouts, cluster)))
    if not (bouts.codes == quantity.source).any():
        raise DataError(f"No time is spent in {bouts.states[quantity.source]!r}.")
    bouts = bouts.take(bouts.codes == quantity.source)
    remedy = "Fill it in, or remove those records."
    refuse(bouts.table, missing(bouts.table, parsed.columns), "A covariate is missing", remedy)
    who = Strata(individuals(bouts, cluster))
    cells = Strata(who.codes, *(pd.factorize(bouts.table.column(c))[0] for c in parsed.columns))
    rows = bouts.table.take(cells.firsts)
    if len(cells) > len(who) and matching(name, parsed.columns) is None:
        raise ModelError(
            "The covariates change within individuals, whose rows are then not independent. Add "
            f"factor({name}) to the formula, or fit SemiMarkov('exponential', formula)."
        )
    events, time = (part[:, 0] for part in tally(bouts, cells, [quantity], bouts.exposure))
    if not events.all():
        raise DataError(
            f"A log rate needs an event, and {quantity.name(bouts)!r} has none at "
            f"{rows.where(events == 0)}. Use compare_rates or SemiMarkov('exponential', formula)."
        )
    encoder, design = learn(parsed, rows)
    if len(cells) <= len(design):
        raise DataError(
            f"{counted(len(cells), 'log rate')} cannot support "
            f"{counted(len(design), 'coefficient')} and an error. Use fewer terms or more "
            "individuals."
        )
    pivots = np.abs(np.diag(np.linalg.qr(design.T, mode="r")))
    if (redundant := pivots <= 1e-9 * np.linalg.norm(design, axis=1)).any():
        names = np.array(encoder.names)[redundant]
        raise ModelError(f"{quoted(names)} adds nothing to the terms before it. Remove it.")
    absent = everyone - len(who)
    notes = (
        (f"Left out {counted(absent, 'individual')} never seen in the state.",)
        if absent > 0
        else ()
    )
    return encoder, design.T, events, time, notes


def _least_squares(
    design: np.ndarray, response: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The coefficients, the inverse of X'WX, and the weighted sum of squared residuals."""
    q, r = np.linalg.qr(design * np.sqrt(weights)[:, None])
    inverse_root = np.linalg.inv(r)
    estimate = inverse_root @ (q.T @ (response * np.sqrt(weights)))
    return (
        estimate,
        inverse_root @ inverse_root.T,
        float(weights @ (response - design @ estimate) ** 2),
    )
