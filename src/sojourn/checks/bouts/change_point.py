"""Tests of whether a state's bouts change in the course of a record."""

import numbers

import numpy as np
import pandas as pd

from sojourn.arguments import Label, Seed, check_choice, check_probability
from sojourn.checks.bouts.change_scan import Scan, Scanner
from sojourn.checks.bouts.series import Series
from sojourn.checks.result import TestResult
from sojourn.data.bouts import Bouts
from sojourn.errors import ModelError
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.notes import option

_EVIDENCE = {
    "lengths": ("lengths",),
    "destinations": ("destinations",),
    "both": ("lengths", "destinations"),
}


def change_point(
    bouts: Bouts,
    state: Label,
    *,
    of: str = "lengths",
    method: str = "likelihood_ratio",
    search: str = "single",
    id: Label | None = None,
    min_segment: int = 2,
    alpha: float = 0.05,
    replicates: int | None = None,
    seed: Seed = 0,
) -> TestResult:
    """Test whether a state's bouts change during a record.

    The statistic is the largest likelihood ratio over all splits of the complete bouts, summed over
    individuals, each with a change of its own. The p-value comes from shuffling each individual's
    bouts, so lengths need not be exponential.

    Parameters
    ----------
    bouts
        The records.
    state
        The state whose bouts are used.
    of
        "lengths", "destinations" or "both".
    method
        "rank" takes Pettitt's K for lengths, in place of the likelihood ratio.
    search
        What `table` lists. "single" has the strongest change of each individual, significant or
        not. "binary" goes on splitting while the test rejects at `alpha`. "pelt" gives the best
        exponential fit at a cost of `2 log n` a change, which is not a test. The p-value is the
        same for all.
    id
        The one record to use; by default, all.
    min_segment
        The fewest bouts on each side of a change.
    alpha
        The significance level.
    replicates
        How many data sets to simulate under the null hypothesis.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        In its `table`, `k` bouts lie before a change, and `time` is the start of the next.

    References
    ----------
    Haccou and Meelis (1994). Statistical Analysis of Behavioural Data. Oxford University Press.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.change_point(bouts, "rest", replicates=99).pvalue > 0.05
    True
    """
    check_choice("of", of, _EVIDENCE)
    check_choice("method", method, ("likelihood_ratio", "rank"))
    check_choice("search", search, ("single", "binary", "pelt"))
    check_probability("alpha", alpha)
    if of != "lengths" and (method == "rank" or search == "pelt"):
        raise ModelError(
            f"{option('method', 'rank')} and {option('search', 'pelt')} are for "
            f"{option('of', 'lengths')} only."
        )
    if not isinstance(min_segment, numbers.Integral) or min_segment < 1:
        raise ModelError(f"min_segment is a number of bouts, 1 or more, not {min_segment!r}.")
    series = Series.of(bouts, state, id)
    evidence = ("ranks",) if method == "rank" else _EVIDENCE[of]
    # One record's first bout counts like any other, by convention. Over many its bias adds up.
    several = len(np.unique(series.stretch)) > 1
    scanner = Scanner(series, evidence, int(min_segment), hold_first=several)
    plan = MonteCarlo.for_size(len(series), replicates, seed)
    name = f"Change in the {' and '.join(_EVIDENCE[of])} of {series.state!r}"
    first = scanner.strongest(plan)
    if np.isnan(first.pvalue):
        note = f"Untested: no individual has {2 * min_segment} complete bouts that could differ."
        return TestResult(name, np.nan, np.nan, np.nan, "none", notes=(note,))

    changes = scanner.split(first, plan, alpha) if search == "binary" else first
    if search == "pelt":
        places = scanner.penalised()
        changes = Scan(places, *np.full((2, len(places)), np.nan), first.pvalue)
    table = change_table(series, changes)
    details = {"bouts": len(series.completed), "individuals": len(first.places)}
    notes = []
    if search != "single":
        details["changes"] = len(table)
    elif len(table) == 1:
        details |= table[["k", "time", "rate_before", "rate_after"]].to_dict("records")[0]
    if len(first.places) > 1:
        notes.append("The p-values in the table are not adjusted for the number of individuals.")
    if len(table):
        notes.append("A change is put where the rates differ most, so they are biased apart.")
    statistic, how = float(first.statistics.sum()), plan.describe("permutation")
    return TestResult(name, statistic, np.nan, first.pvalue, how, details, table, tuple(notes))


def change_table(series: Series, changes: Scan) -> pd.DataFrame:
    """Each change, with the termination rates of the segments that it separates."""
    bouts, places = series.completed, changes.places
    starts = np.flatnonzero(np.diff(bouts.subject, prepend=-1))
    bounds = np.union1d(starts, places)
    rates = np.diff(bounds, append=len(bouts)) / np.add.reduceat(bouts.length, bounds)
    after = np.searchsorted(bounds, places)
    return pd.DataFrame(
        {
            "id": series.ids[bouts.subject[places]],
            "k": places - starts[np.searchsorted(starts, places) - 1],
            "time": bouts.start[places],
            "rate_before": rates[after - 1],
            "rate_after": rates[after],
            "statistic": changes.statistics,
            "pvalue": changes.pvalues,
        }
    )
