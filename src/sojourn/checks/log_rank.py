"""Whether groups differ in how soon bouts end, whatever the law of their lengths."""

import numpy as np
import pandas as pd

from sojourn.arguments import Label, Seed
from sojourn.checks.bouts.replicates import ExchangeableUnits
from sojourn.checks.bouts.tallies import ExitRate, individuals
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.data.bouts import Bouts, aged_bouts, as_bouts, grouped
from sojourn.data.event_history import stay_word
from sojourn.data.graph import state_index
from sojourn.errors import DataError
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.likelihoods.risk_sets import RiskSets


def log_rank_test(
    bouts: Bouts,
    state: Label,
    *,
    by: str,
    to: Label | None = None,
    cluster: str | None = None,
    replicates: int | None = None,
    seed: Seed = 0,
) -> TestResult:
    """Compare groups on the end of a state's bouts.

    Where individuals have several bouts each, those are not replicates. The p-value then comes from
    the shuffles of `compare_rates`, with each bout's expected events as its exposure.

    Parameters
    ----------
    bouts
        The records.
    state
        The state whose bouts are used.
    by
        The column that defines groups.
    to
        Count only the exit to this state.
    cluster
        The column that says which records are one individual.
    replicates
        How many data sets to simulate under the null hypothesis.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.log_rank_test(bouts, "rest", by="arm", replicates=99).pvalue > 0.05
    True
    """
    source = state_index(state, as_bouts(bouts).states)
    bouts, groups, labels = grouped(aged_bouts(bouts, [source]), by)
    target = None if to is None else state_index(to, bouts.states)
    rows = np.flatnonzero(bouts.codes == source)
    rows = rows[np.argsort(bouts.watched_age[rows])]
    event = (bouts.complete if to is None else bouts.destination == target)[rows]
    present, group = np.unique(groups[rows], return_inverse=True)
    if len(present) < 2 or not event.any():
        raise DataError(
            f"The test needs {stay_word(bouts)}s of {state!r} in two groups, and some that end so."
        )
    sets = RiskSets.of(bouts.age[rows], bouts.watched_age[rows], event)
    at_risk = np.vstack([sets.totals(1.0 * (group == g)[None]) for g in range(len(present))])
    total, ended = at_risk.sum(axis=0), np.bincount(sets.last[sets.events] - 1)
    expected = np.zeros(len(bouts))
    expected[rows] = sets.while_at_risk(ended / total)
    shares = at_risk / total
    spread = shares * (ended * (total - ended) / np.maximum(total - 1, 1))
    precision = np.linalg.pinv(np.diag(spread.sum(axis=1)) - spread @ shares.T, 1e-10)
    observed, excess = np.bincount(group, event), np.bincount(group, event - expected[rows])
    statistic, df = float(excess @ precision @ excess), int(np.linalg.matrix_rank(precision))
    counts = {"events": observed.astype(int), "expected": observed - excess}
    table = pd.DataFrame({"group": [labels[g] for g in present], **counts})

    name = f"Log-rank test of {ExitRate(source, target).name(bouts)!r} by {by}"
    who = individuals(bouts, cluster)
    if np.bincount(who[rows], ~bouts.resumes[rows]).max() <= 1:
        return TestResult(name, statistic, df, chi_square_tail(statistic, df), table=table)
    units = ExchangeableUnits.of(bouts, who, groups, [ExitRate(source, target)], expected)
    plan = MonteCarlo.for_size(units.size, replicates, seed)
    pvalue, how = float(units.pvalues(plan)[0]), plan.describe(f"permutation of {units.shuffled}")
    details = {"pooled pvalue": chi_square_tail(statistic, df)}
    return TestResult(name, statistic, df, pvalue, how, details, table, units.notes)
