"""Tests of whether a bout depends on its neighbours."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Label, Seed, check_choice
from sojourn.checks.bouts import dependence
from sojourn.checks.bouts.series import Series
from sojourn.checks.contingency import quasi_independence
from sojourn.checks.result import TestResult
from sojourn.data.bouts import Bouts
from sojourn.errors import ModelError
from sojourn.estimation.monte_carlo import MonteCarlo, holm
from sojourn.notes import option

# Each test, and what its rejection says about a state.
TESTS: dict[str, tuple[Callable[..., dependence.Dependence], str]] = {
    "second_order": (dependence.second_order, "the next state depends on the state before"),
    "autocorrelation": (dependence.autocorrelation, "successive lengths are correlated"),
    "cross_correlation": (
        dependence.cross_correlation,
        "a length is correlated with that of the next bout",
    ),
    "preceding": (dependence.by_preceding, "lengths depend on the state before"),
    "following": (dependence.by_following, "lengths depend on the state after"),
}


def sequence_test(
    bouts: Bouts,
    state: Label | None = None,
    *,
    against: str = "second_order",
    scores: str = "ranks",
    lag: int = 1,
    id: Label | None = None,
    replicates: int | None = None,
    seed: Seed = 0,
) -> TestResult:
    """Test the bouts of a state, or of every state, for one kind of dependence.

    P-values come from shuffles within each individual, and hold for any lengths. Figures called
    `pooled` are the textbook's, which ignore individuals.

    Parameters
    ----------
    bouts
        The records.
    state
        By default all. The statistics are then added, and the p-value is the smallest after Holm's
        adjustment.
    against
        "second_order" (the next state depends on the state before), "autocorrelation" (of the
        state's lengths), "cross_correlation" (with the length of the next bout), "preceding" or
        "following" (lengths differ by that state), or "first_order" (for the whole chain: the next
        state depends on the present one).
    scores
        Lengths are compared by "ranks", as in Kruskal-Wallis and Spearman, or by "exponential"
        scores.
    lag
        Of the autocorrelation.
    id
        The one record to use; by default, all.
    replicates
        How many data sets to simulate under the null hypothesis.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Haccou and Meelis (1994). Statistical Analysis of Behavioural Data. Oxford University Press.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.sequence_test(bouts, "rest", against="autocorrelation", replicates=99).pvalue > 0.05
    True
    """
    check_choice("against", against, ["first_order", *TESTS])
    check_choice("scores", scores, ("ranks", "exponential"))
    if not isinstance(lag, numbers.Integral) or lag < 1:
        raise ModelError(f"lag is a whole number, 1 or more, not {lag!r}.")
    if lag != 1 and against != "autocorrelation":
        raise ModelError(f"lag is for {option('against', 'autocorrelation')} only.")
    every = Series.each(bouts, id) if state is None else [Series.of(bouts, state, id)]
    if against == "first_order":
        if state is not None:
            raise ModelError(
                f"{option('against', 'first_order')} is a test of the whole chain: give no state."
            )
        return _first_order(every, seed)

    test, claim = TESTS[against]
    options: dict[str, Any] = {} if against == "second_order" else {"ranks": scores == "ranks"}
    options |= {"lag": int(lag)} if against == "autocorrelation" else {}
    plan = MonteCarlo.for_size(sum(map(len, every)), replicates, seed)
    found = [test(s, plan, **options) if len(s) else dependence.Dependence() for s in every]
    table = pd.DataFrame(
        {"state": series.state, "bouts": len(series.completed), "statistic": one.statistic}
        | {"df": one.df, "pvalue": one.pvalue, "effect": one.effect}
        | {f"pooled {name}": value for name, value in one.textbook.items()}
        for series, one in zip(every, found, strict=True)
    )
    table.insert(5, "adjusted pvalue", holm(table["pvalue"]))
    untested = [
        f"{name!r} is untested: within individuals, its bouts offer nothing to compare."
        for name in table["state"][table["pvalue"].isna()]
    ]
    result = TestResult(
        f"Test of whether {claim}" + (f", for {every[0].state!r}" if state is not None else ""),
        *table[["statistic", "df"]].sum(min_count=1).tolist(),
        float(table["adjusted pvalue"].min()),
        plan.describe("permutation within individuals"),
        notes=tuple(untested),
    )
    if state is None:
        return replace(result, table=table)
    shown = table.drop(columns=["state", "statistic", "df", "pvalue", "adjusted pvalue"])
    return replace(result, details=shown.to_dict("records")[0])


def _first_order(every: list[Series], seed: Any) -> TestResult:
    """A state cannot follow itself, so the null is independence off the diagonal."""
    size = len(every)
    counts = [np.bincount(series.completed.destination, minlength=size) for series in every]
    name = "Test of whether the next state depends on the present one"
    return quasi_independence(counts, ~np.eye(size, dtype=bool), name, seed=seed)
