"""Crude against adjusted estimates, on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from sojourn.arguments import Label
from sojourn.checks.risk.effects import effect, exposure_values, standardised_risks
from sojourn.checks.risk.terms import (
    column_of,
    formula_columns_of,
    keys_of,
    terms_involving,
    terms_of,
    without,
)
from sojourn.checks.summarised import Summarised
from sojourn.errors import ModelError
from sojourn.notes import option
from sojourn.results.fit import Fit
from sojourn.results.risks import RiskFit
from sojourn.summary import Summary
from sojourn.wording import listed

DESCRIPTIVE = (
    "The ratio of adjusted to crude is a description, not a test, and the data cannot tell a "
    "confounder from a mediator."
)
NOT_COLLAPSIBLE = (
    "Odds and hazard ratios change on adjustment even without confounding, unless the outcome is "
    "rare (non-collapsibility)."
)


@dataclass(frozen=True, eq=False, repr=False)
class Confounding(Summarised):
    """`table` has crude and adjusted estimates with confidence intervals, and `ratio`, adjusted
    over crude.

    Where risks are known, the ratio is the product of `confounding` and `non_collapsibility`.
    `crude` is the fit without the confounders.
    """

    exposure: str
    confounders: tuple[str, ...]
    table: pd.DataFrame
    crude: Fit
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        facts = {"exposure": self.exposure, "adjusted for": listed(self.confounders, 12)}
        changes = ["ratio", "confounding", "non_collapsibility"]
        labels = self.table.filter(["equation", "measure", "contrast"]).columns.tolist()
        tables = {
            "Estimates, with confidence intervals": self.table.drop(
                columns=changes, errors="ignore"
            ),
            "Adjusted over crude": self.table.filter(labels + changes),
        }
        return Summary("Crude and adjusted estimates", facts, tables, notes=self.notes)


def confounding(
    fit: Fit,
    exposure: str,
    *,
    confounders: str | Sequence[str] | None = None,
    values: Sequence[Label | float] | None = None,
    level: float = 0.95,
) -> Confounding:
    """How the effect of an exposure changes when confounders are added.

    A model of a yes-or-no outcome also gives standardised ratios, which change only through
    confounding.

    Parameters
    ----------
    fit
        The adjusted model.
    exposure
        The column whose effect is wanted.
    confounders
        By default, all the other columns.
    values
        Values of the exposure. Each is compared with the first.
    level
        The confidence level of the intervals.

    Returns
    -------
    Confounding
        The crude and adjusted effects.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> change = sj.confounding(risks, "dose")
    """
    every = terms_of(fit)
    column = column_of(every, exposure)
    equations = {term.equation.name for term in every if column in term.columns}
    terms = [term for term in every if term.equation.name in equations]
    if modified := [
        term.name for term in terms if column in term.columns and len(term.columns) > 1
    ]:
        raise ModelError(
            f"The effect of {column!r} varies through {listed(dict.fromkeys(modified))}, so there "
            "is no one adjusted estimate. Use effect or standardised_risks, or drop the "
            "interaction."
        )
    others = [term for term in terms if column not in term.columns]
    if confounders is None:
        stated = formula_columns_of(fit.model)
        removed = [term for term in others if term.columns & stated]
    else:
        names = [confounders] if isinstance(confounders, str) else confounders
        removed = [term for name in names for term in terms_involving(others, name)]
    if not removed:
        raise ModelError(f"The model adjusts {column!r} for nothing. Add the confounders to it.")
    crude = without(fit, keys_of(removed))
    if not (crude.converged and fit.converged):
        raise ModelError("One of the fits did not converge, so the comparison would mean nothing.")
    notes = [DESCRIPTIVE, NOT_COLLAPSIBLE]
    if isinstance(fit, RiskFit):
        values = exposure_values(fit, terms, column, values) or None
    table = _side_by_side(*(effect(f, column, values=values, level=level) for f in (crude, fit)))
    table.insert(
        table.columns.get_loc("contrast"), "measure", fit.ratio_name.lower().removesuffix("s")
    )
    if isinstance(fit, RiskFit) and fit.gives_risks:
        if values is None:
            notes.append(
                f"Give {option('values')} of {column!r} to separate the two, and for risk ratios."
            )
        else:
            both = cast(RiskFit, crude), fit
            pair = (standardised_risks(f, column, values=values, level=level) for f in both)
            table = _with_standardised(table, _side_by_side(*pair))
            notes[1] += " Only the factor `confounding`, from standardised risks, measures it."
    notes += [
        f"In the crude fit: {problem}" for problem in crude.problems if problem not in fit.problems
    ]
    adjusted_for = tuple(dict.fromkeys(term.name for term in removed))
    return Confounding(column, adjusted_for, table, crude, tuple(notes))


def _side_by_side(crude: pd.DataFrame, adjusted: pd.DataFrame) -> pd.DataFrame:
    table = adjusted.filter(["equation", "measure", "contrast"])
    for name, source in (("crude", crude), ("adjusted", adjusted)):
        table[[name, f"{name}_lower", f"{name}_upper"]] = source[["estimate", "lower", "upper"]]
    return table.assign(ratio=table["adjusted"] / table["crude"])


def _with_standardised(conditional: pd.DataFrame, standardised: pd.DataFrame) -> pd.DataFrame:
    ratios = standardised[standardised["measure"].str.endswith("ratio")]
    marginal = ratios["ratio"][ratios["measure"] == "marginal odds ratio"].to_numpy()
    # The outcome's equation comes first; any other has no marginal counterpart.
    unmatched = np.full(len(conditional) - len(marginal), np.nan)
    table = pd.concat([conditional, ratios], ignore_index=True)
    table["confounding"] = np.concatenate([marginal, unmatched, ratios["ratio"]])
    if "equation" in table:
        table["equation"] = table["equation"].fillna("")
    return table.assign(non_collapsibility=table["ratio"] / table["confounding"])
