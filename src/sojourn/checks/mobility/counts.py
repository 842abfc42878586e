"""How well a family fits counts of moves, and which fits best."""

import itertools
from collections.abc import Iterable
from typing import Unpack

import numpy as np
import pandas as pd

from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.errors import ModelError
from sojourn.models.counts.fit import MoveCountsFit
from sojourn.models.counts.model import MoveCounts, as_counts
from sojourn.notes import warn
from sojourn.processes.counts.families import FAMILIES
from sojourn.results.refits import quiet_fit
from sojourn.results.source import Data, FitOptions

_LEAST_EXPECTED = 5.0


def count_fit_test(fit: MoveCountsFit) -> TestResult:
    """Pearson's chi-square of observed against expected counts, pooled to expect 5 or more each.

    Cells are merged from the right until the open one is large enough, then from the left. The
    pooling differs between families, so rank them by AIC and not by this statistic.

    Parameters
    ----------
    fit
        A fitted model.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    Examples
    --------
    >>> import sojourn as sj
    >>> moves = {0: 120, 1: 45, 2: 20, 3: 9, 4: 4, 5: 2}
    >>> round(sj.count_fit_test(sj.MoveCounts("poisson").fit(moves)).pvalue, 3)
    0.0
    """
    if not isinstance(fit, MoveCountsFit):
        raise ModelError("This test is for a fit of MoveCounts.")
    cells = fit.frequencies()
    starts = _pooled_starts(cells["expected"].to_numpy())
    observed, expected = np.add.reduceat(cells[["observed", "expected"]].to_numpy(), starts).T
    names = [str(a) if b == a + 1 else f"{a}-{b - 1}" for a, b in itertools.pairwise(starts)]
    table = pd.DataFrame(
        {"moves": [*names, f"{starts[-1]}+"], "observed": observed, "expected": expected}
    )
    statistic = float(((observed - expected) ** 2 / expected).sum())
    statistic = statistic if len(starts) > 1 else np.nan
    df = max(len(starts) - 1 - fit.n_params, 0)
    pvalue, notes = chi_square_tail(statistic, df), []
    if not df:
        notes.append("Too few cells remain after pooling to test this many parameters.")
    if fit.estimate.n_clusters:
        pvalue = np.nan
        notes.append("With sampling weights or clusters the statistic is not chi-square.")
    name = f"Fit of the counts: {fit.law.title}"
    return TestResult(name, statistic, df, pvalue, "Pearson chi-square", {}, table, tuple(notes))


def _pooled_starts(expected: np.ndarray) -> list[int]:
    last = max(int((np.cumsum(expected[::-1]) >= _LEAST_EXPECTED).sum()) - 1, 0)
    starts, gathered = [0], 0.0
    for count in range(last):
        gathered += expected[count]
        if gathered >= _LEAST_EXPECTED:
            starts.append(count + 1)
            gathered = 0.0
    return starts


def rank_count_families(
    data: Data, families: Iterable[str | MoveCounts] | None = None, **options: Unpack[FitOptions]
) -> pd.DataFrame:
    """Fit several families to the same counts, and list them from the lowest AIC.

    Parameters
    ----------
    data
        `Counts`, or anything that it accepts.
    families
        By default every family, and the Poisson and negative binomial with stayers.
    **options
        As for `Model.fit`.

    Returns
    -------
    pandas.DataFrame
        The column `fit` holds the fits, and `problems` what each could not estimate.

    Examples
    --------
    >>> import sojourn as sj
    >>> moves = {0: 120, 1: 45, 2: 20, 3: 9, 4: 4, 5: 2}
    >>> sj.rank_count_families(moves, ["poisson", "negative_binomial"])["parameters"].tolist()
    [2, 1]
    """
    counts, options["weights"] = as_counts(data, options.get("weights"))
    if families is None:
        # At one exposure the two forms of Polya-Aeppli are the same law.
        names = [n for n in FAMILIES if n != "polya_aeppli_compound" or np.ptp(counts.times) > 0]
        names = [n for n in names if counts.moves.max() <= FAMILIES[n].largest_count] or names
        families = [
            *names,
            *(MoveCounts(n, stayers=True) for n in ("poisson", "negative_binomial")),
        ]
    chosen = [families] if isinstance(families, str | MoveCounts) else list(families)
    if not chosen:
        raise ModelError("Name one or more families.")
    warn(*counts.dropped)
    rows = []
    for family in chosen:
        model = family if isinstance(family, MoveCounts) else MoveCounts(family)
        fit = quiet_fit(model, counts, **options)  # its problems are listed in the table
        test = count_fit_test(fit)
        rows.append(
            {
                "family": fit.law.title,
                "parameters": fit.n_params,
                "loglik": fit.loglik,
                "aic": fit.aic,
                "chi2": test.statistic,
                "df": test.df,
                "pvalue": test.pvalue,
                "problems": ", ".join(dict.fromkeys(problem.kind for problem in fit.problems)),
                "fit": fit,
            }
        )
    table = pd.DataFrame(rows).sort_values("aic", kind="stable", ignore_index=True)
    table.insert(4, "delta_aic", table["aic"] - table["aic"].min())
    return table
