"""Tests of whether a state's lengths are exponential, as a Markov chain requires."""

from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import check_choice
from sojourn.checks.bouts.monte_carlo import MonteCarlo
from sojourn.checks.bouts.series import Series
from sojourn.checks.bouts.spacings import STATISTICS, Spacings
from sojourn.checks.result import TestResult
from sojourn.data.bouts import Bouts


def exponentiality_test(
    bouts: Bouts,
    state: Any,
    *,
    method: str = "ks",
    pooled: bool = False,
    id: Any = None,
    draws: int | None = None,
    seed: Any = 0,
) -> TestResult:
    """Test that a state's lengths are exponential, or geometric if the bouts have a resolution.

    `method` picks the headline from the four tests in `table`: `"ks"` (Kolmogorov-Smirnov),
    `"moran"`, `"weibull"` (the Cox-Oakes score) or `"minimum"` (against a minimum duration). Their
    p-values are simulated given each individual's total time in complete bouts, so they are exact
    whatever the individuals' rates, the resolution and the length of the records. `pooled` assumes
    one rate for all, as textbooks do, and that few bouts are censored.

    `"weibull_lr"` is the likelihood ratio against a Weibull law, with censored bouts and one rate
    for all. It suits records with only one or two bouts of the state.
    """
    check_choice("method", method, [*STATISTICS, "weibull_lr"])
    series = Series.of(bouts, state, id)
    if method == "weibull_lr":
        from sojourn.checks.bouts.length_laws import weibull_likelihood_ratio

        return weibull_likelihood_ratio(series)
    name = f"Test of exponential lengths for {series.state!r} ({method})"
    spacings = Spacings(series, pooled)
    plan = MonteCarlo.for_size(4 * spacings.n, draws, seed)
    if not spacings.testable:
        note = (
            "Untested: no individual has two complete bouts whose lengths could differ. For short "
            "records, use method='weibull_lr'."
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
        notes.append("The records are short, so this test is weak. Try method='weibull_lr'.")
    how = plan.describe("simulated given " + ("the total" if pooled else "each individual's total"))
    chosen = list(STATISTICS).index(method)
    statistic, pvalue = float(statistics[chosen]), float(pvalues[chosen])
    return TestResult(name, statistic, np.nan, pvalue, how, details, table, tuple(notes))
