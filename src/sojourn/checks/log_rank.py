"""Whether groups differ in how soon bouts end, whatever the law of their lengths."""

from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.bouts.monte_carlo import MonteCarlo
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.graph import state_index
from sojourn.errors import DataError
from sojourn.estimation.partial_likelihood import RiskSets
from sojourn.models.bouts.curves import groups_of


def log_rank_test(
    bouts: Bouts, state: Any, *, by: str, to: Any = None, draws: int | None = None, seed: Any = 0
) -> TestResult:
    """Compare the groups in the column `by` on the end of `state`, or on its exit `to` alone.

    Where whole records belong to groups and have several bouts each, those bouts are not
    replicates, and the p-value comes from shuffling the records among the groups.
    """
    bouts, group, labels = groups_of(as_bouts(bouts), by)
    rows = np.flatnonzero(bouts.codes == state_index(state, bouts.states))
    rows = rows[np.argsort(bouts.final_age[rows])]
    event = bouts.complete if to is None else bouts.destination == state_index(to, bouts.states)
    event, (present, group) = event[rows], np.unique(group[rows], return_inverse=True)
    if len(present) < 2 or not event.any():
        raise DataError(f"The test needs bouts of {state!r} in two groups, and some that end so.")
    sets = RiskSets.of(bouts.age[rows], bouts.final_age[rows], event)
    at_risk = np.vstack([sets.totals(1.0 * (group == g)[None]) for g in range(len(present))])
    total, ended = at_risk.sum(axis=0), np.bincount(sets.last[sets.events] - 1)
    surplus = event - sets.while_at_risk(ended / total)
    shares = at_risk / total
    spread = shares * (ended * (total - ended) / np.maximum(total - 1, 1))
    precision = np.linalg.pinv(np.diag(spread.sum(axis=1)) - spread @ shares.T, 1e-10)
    observed, excess = np.bincount(group, event), np.bincount(group, surplus)
    statistic, df = float(excess @ precision @ excess), int(np.linalg.matrix_rank(precision))
    counts = {"events": observed.astype(int), "expected": observed - excess}
    table = pd.DataFrame({"group": [labels[g] for g in present], **counts})

    _, first, record = np.unique(bouts.record[rows], return_index=True, return_inverse=True)
    if len(first) == (bouts.age[rows] == 0).sum() or (group[first][record] != group).any():
        return TestResult(
            "Log-rank test", statistic, df, chi_square_tail(statistic, df), table=table
        )
    plan = MonteCarlo.for_size(len(first), draws, seed)
    pvalue = _shuffled(plan, group[first], np.bincount(record, surplus))
    method = plan.describe("permutation of records")
    return TestResult("Log-rank test", statistic, df, pvalue, method, table=table)


def _shuffled(plan: MonteCarlo, group: np.ndarray, surplus: np.ndarray) -> float:
    """From the spread between groups of each record's observed less expected events."""
    sizes = np.bincount(group)
    starts, ordered = np.cumsum(sizes) - sizes, surplus[np.argsort(group)][None]

    def between(values: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(values, starts, axis=1) ** 2 / sizes).sum(axis=1, keepdims=True)

    def simulate(count: int) -> np.ndarray:
        return between(plan.rng.permuted(np.repeat(ordered, count, axis=0), axis=1))

    return float(plan.pvalues(between(ordered)[0], simulate, len(group))[0])
