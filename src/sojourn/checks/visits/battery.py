"""All the checks that apply to a fit, in one call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from sojourn.arguments import Seed
from sojourn.checks.influence import influence
from sojourn.checks.proportional_hazards import proportional_hazards_test
from sojourn.checks.result import TestResult
from sojourn.checks.visits.assumptions import constant_rates_test, markov_test
from sojourn.checks.visits.pearson import pearson_test
from sojourn.checks.visits.prevalence import Banded
from sojourn.checks.visits.timing import visit_timing_test
from sojourn.errors import ModelError, SojournError
from sojourn.estimation.resampling import as_count
from sojourn.models.bouts.cox_fit import BaselineFit
from sojourn.results.fit import Fit
from sojourn.results.records import held_in_memory
from sojourn.summary import Summary
from sojourn.wording import choices

_SHOWN = 8  # rows of a long table


@dataclass(frozen=True, eq=False, repr=False)
class FitChecks:
    """Each check's result, or None with the reason in `skipped`."""

    prevalence: pd.DataFrame | None = None
    survival: pd.DataFrame | None = None
    pearson: TestResult | None = None
    markov: TestResult | None = None
    constant_rates: TestResult | None = None
    visit_timing: TestResult | None = None
    proportional_hazards: TestResult | None = None
    influence: pd.DataFrame | None = None
    skipped: tuple[str, ...] = ()

    def summary(self) -> Summary:
        every = self.pearson, self.markov, self.constant_rates, self.visit_timing
        tests = [test for test in (*every, self.proportional_hazards) if test is not None]
        rows = [
            (t.name, t.statistic, (f"{t.df:g}" if t.df > 0 else ""), t.pvalue, t.method)
            for t in tests
        ]
        tables = {
            "Tests": pd.DataFrame(rows, columns=["test", "statistic", "df", "pvalue", "method"])
        }
        for test in tests:
            if test is self.pearson and test.table is not None:
                worst = test.table.sort_values("residual", key=abs, ascending=False)
                tables["Moves furthest from what the model expects"] = worst.head(_SHOWN)
            elif test is self.visit_timing and test.table is not None:
                tables["Changes of state at the visits that came early"] = test.table
            elif test is self.proportional_hazards and test.table is not None:
                tables["Proportional hazards, by term"] = test.table
            elif test.table is not None:
                tables[f"{test.name}: hazard ratios"] = test.table
        notes = [f"{test.name}. {note}" for test in tests for note in test.notes]
        if self.prevalence is not None:
            outside = self.prevalence[_is_outside(self.prevalence)]
            furthest = (outside["observed"] - outside["expected"]).abs().nlargest(_SHOWN).index
            shown = outside.loc[sorted(furthest)].drop(columns="projected", errors="ignore")
            tables["Numbers in a state furthest outside the simulated band"] = shown
        for name, table in (("Prevalence", self.prevalence), ("Survival", self.survival)):
            if table is not None:
                count = _is_outside(table).sum()
                notes.append(
                    f"{name}: {count} of {len(table)} points lie outside the pointwise 95% band."
                )
        if self.survival is not None:
            step = -(-len(self.survival) // _SHOWN)
            tables["Survival against Kaplan-Meier"] = self.survival.iloc[::-step].iloc[::-1]
        if self.influence is not None:
            tables["The most influential subjects"] = self.influence.head(5).astype(
                {self.influence.columns[0]: str}
            )
        return Summary("Model checks", tables=tables, notes=[*notes, *self.skipped])

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _is_outside(table: pd.DataFrame) -> pd.Series:
    return (table["observed"] < table["lower"] - 1e-9) | (table["observed"] > table["upper"] + 1e-9)


_UNSIMULATED: dict[str, Callable[..., Any]] = {
    "markov": markov_test,
    "constant_rates": constant_rates_test,
    "visit_timing": visit_timing_test,
    "proportional_hazards": proportional_hazards_test,
    "influence": influence,
}
_CHECKS = ("prevalence", "survival", "pearson", *_UNSIMULATED)


def _usual(fit: Fit) -> list[str]:
    if isinstance(fit, BaselineFit):
        return ["proportional_hazards", "influence"]
    return [name for name in _CHECKS if name != "proportional_hazards"]


def check_fit(
    fit: Fit,
    only: Sequence[str] | str | None = None,
    *,
    replicates: int | None = None,
    seed: Seed = 0,
) -> FitChecks:
    """Run every check that suits the fit.

    Parameters
    ----------
    fit
        A fitted model.
    only
        The checks to run, which must then suit it. The names are the fields of the result.
    replicates
        For each check that simulates. By default 200 for a band, and for a test as many as settle
        its verdict.
    seed
        For the random numbers.

    Returns
    -------
    FitChecks
        Each check's result, or None with the reason in `skipped`.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> sj.check_fit(fit, only="markov").markov.name
    'Test of the Markov property'
    """
    names = [only] if isinstance(only, str) else list(only or _usual(fit))
    if unknown := [name for name in names if name not in _CHECKS]:
        raise ModelError(f"There is no check {unknown[0]!r}. {choices(unknown[0], list(_CHECKS))}")
    held_in_memory(fit, "Checking a fit")
    results, skipped = {}, []
    options: dict[str, Any] = {"seed": seed}
    if replicates is not None:
        options["replicates"] = as_count(replicates)
    banded = Banded(fit, names, **options)
    checks: dict[str, Callable[..., Any]] = {"pearson": partial(pearson_test, **options)}
    checks |= _UNSIMULATED
    for name in names:
        try:
            results[name] = checks[name](fit) if name in checks else banded.table(name)
        except SojournError as error:
            if only:
                raise
            skipped.append(f"Skipped {name}. {error}")
    return FitChecks(**results, skipped=tuple(skipped))
