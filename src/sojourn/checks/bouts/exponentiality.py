"""Tests of whether a state's lengths are exponential, as a Markov chain requires."""

import numpy as np
import pandas as pd

from sojourn.arguments import Label, Seed, check_choice
from sojourn.checks.bouts.series import Series
from sojourn.checks.bouts.spacings import STATISTICS, Spacings
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.data.bouts import Bouts
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.notes import option
from sojourn.results.refits import quiet_fit


def exponentiality_test(
    bouts: Bouts,
    state: Label,
    *,
    method: str = "ks",
    pooled: bool = False,
    id: Label | None = None,
    replicates: int | None = None,
    seed: Seed = 0,
) -> TestResult:
    """Test that a state's lengths are exponential, or geometric if the bouts have a resolution.

    The p-values are simulated given each individual's total time in complete bouts, so they are
    exact whatever the individuals' rates, the resolution and the length of the records.

    Parameters
    ----------
    bouts
        The records.
    state
        The state whose bouts are used.
    method
        Picks the headline from the four tests in `table`: "ks" (Kolmogorov-Smirnov), "moran",
        "weibull" (the Cox-Oakes score) or "minimum" (against a minimum duration). "weibull_lr" is
        the likelihood ratio against a Weibull, with censored bouts and one rate for all; it suits
        records with only one or two bouts of the state.
    pooled
        Assume one rate for all, as textbooks do, and that few bouts are censored.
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
    >>> sj.exponentiality_test(bouts, "rest", replicates=99).pvalue > 0.05
    True
    """
    check_choice("method", method, [*STATISTICS, "weibull_lr"])
    series = Series.of(bouts, state, id)
    if method == "weibull_lr":
        return weibull_likelihood_ratio(series)
    name = f"Test of exponential lengths for {series.state!r} ({method})"
    spacings = Spacings(series, pooled)
    plan = MonteCarlo.for_size(4 * spacings.n, replicates, seed)
    if not spacings.testable:
        note = (
            "Untested: no individual has two complete bouts whose lengths could differ. For short "
            f"records, use {option('method', 'weibull_lr')}."
        )
        return TestResult(name, np.nan, np.nan, np.nan, "none", notes=(note,))
    statistics, pvalues = spacings.test(list(STATISTICS), plan)
    table = pd.DataFrame({"test": list(STATISTICS), "statistic": statistics, "pvalue": pvalues})
    details = {"bouts": spacings.n, "spread relative to exponential": spacings.relative_spread}
    notes = []
    if series.resolution:
        notes.append(
            f"Lengths are whole steps of {series.resolution:.6g}, so the null law is geometric, "
            "and a minimum duration of one step or less cannot be seen."
        )
    if pooled:
        notes.append("Pooling assumes that individuals are alike, and that few bouts are censored.")
    elif 2 * spacings.strata.freedom < len(series.completed):
        notes.append(
            f"The records are short, so this test is weak. Try {option('method', 'weibull_lr')}."
        )
    how = plan.describe("simulated given " + ("the total" if pooled else "each individual's total"))
    chosen = list(STATISTICS).index(method)
    statistic, pvalue = float(statistics[chosen]), float(pvalues[chosen])
    return TestResult(name, statistic, np.nan, pvalue, how, details, table, tuple(notes))


def weibull_likelihood_ratio(series: Series) -> TestResult:
    """Exponential against Weibull lengths, with one law for all individuals."""
    from sojourn.models.bouts.model import SemiMarkov

    name = f"Test of exponential lengths for {series.state!r} (weibull_lr)"
    series = series.take(series.age == 0)
    if len(np.unique(series.completed.length)) > 2:
        # Each bout is a record of its own with one way to end, so destinations play no part.
        each, ends = np.arange(len(series)), np.array([None, "end"])[1 * (series.destination >= 0)]
        rows = {
            "id": np.tile(each, 2),
            "state": np.append(np.full(len(each), "bout"), ends),
            "length": np.append(series.length, 0 * each),
        }
        lengths = Bouts(rows, duration="length", resolution=series.resolution)
        small, large = (
            quiet_fit(SemiMarkov(family, grid="nearest"), lengths)
            for family in ("exponential", "weibull")
        )
        if small.converged and large.converged:
            statistic = max(2 * (large.loglik - small.loglik), 0.0)
            details = {"bouts": len(series), "shape": float(large.params.iloc[-1])}
            note = "Individuals with unlike rates would also give a shape below 1."
            pvalue = chi_square_tail(statistic, 1)
            return TestResult(name, statistic, 1, pvalue, details=details, notes=(note,))
    note = "Untested: the lengths vary too little to fit a Weibull law."
    return TestResult(name, np.nan, np.nan, np.nan, "none", notes=(note,))
