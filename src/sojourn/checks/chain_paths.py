"""A p-value for differences between many small groups, from paths of the pooled chain."""

from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.checks import contingency
from sojourn.checks.result import TestResult
from sojourn.data.spans import spread
from sojourn.kernels.chain import walk_chain
from sojourn.models.chains.moves import Moves, renumbered
from sojourn.processes.memory import Memory


def by_paths(
    result: TestResult, moves: Moves, order: int, groups: np.ndarray, seed: Any
) -> TestResult:
    """The test, with its p-value from paths that keep each run's start, group and length.

    That is the p-value of X2 / df, which unlike G2 hardly depends on how many moves are made.
    """
    if result.df == 0:
        return result
    (kinds, histories, counts), size = moves.tallied(order), len(moves.states)
    memory = Memory.of(histories, counts.sum(axis=1), size)
    probabilities = np.eye(size)[memory.last]
    probabilities[: len(counts)] = counts / counts.sum(axis=1, keepdims=True)
    bounds, absorbing = probabilities.cumsum(axis=1)[None], memory.counts == 0

    firsts = np.flatnonzero(np.diff(moves.ends, prepend=-2) > 1)
    seen = np.diff(firsts, append=len(kinds))
    lasts = firsts + seen - 1
    absorbed = absorbing[memory.after[kinds[lasts], moves.lagged(0)[lasts]]]
    # A path has one slot for its start, and one for the end of each transition.
    run, place = spread(_planned(seen, absorbed, np.random.default_rng(seed)) + 1)
    opens, group = place == 0, groups[np.minimum(firsts[run] + place - 1, lasts[run])]
    row, steps = np.zeros(len(run), dtype=np.int64), np.ones(len(run), dtype=np.int64)

    def draw(replicates: int, rng: np.random.Generator) -> np.ndarray:
        ratios, path = np.empty(replicates), kinds[firsts][run]
        for replicate in range(replicates):
            walk_chain(bounds, memory.after, absorbing, row, opens, steps, rng, path)
            made = np.flatnonzero((path >= 0) & ~opens)
            ratios[replicate] = _pearson_ratio(
                path[made - 1], group[made], memory.last[path[made]], size
            )
        return ratios

    observed = result.details["X2"] / result.df
    pvalue, method = contingency.simulated_pvalue(draw, observed, len(run), seed)
    note = "The groups are small, so the p-value is that of X2 in paths of the pooled chain."
    details = {"chi-square pvalue": result.pvalue, **result.details}
    return replace(result, pvalue=pvalue, method=method, details=details, notes=(note,))


def _planned(seen: np.ndarray, absorbed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How long each run would have lasted: an absorbed one goes on at the others' drop-out rate."""
    planned, going = seen.copy(), np.zeros(len(seen), dtype=bool)
    for length in np.unique(seen):
        going |= absorbed & (seen == length)
        planned[going] = length
        at_risk = (seen > length).sum() + (stops := ((seen == length) & ~absorbed).sum())
        going &= rng.random(len(seen)) * at_risk >= stops
    return planned


def _pearson_ratio(strata: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int) -> float:
    """X2 / df for independence within strata, from each observation's codes."""
    rows = renumbered(strata * (int(rows.max()) + 1) + rows)
    cells = np.bincount(rows * size + columns, minlength=(rows.max() + 1) * size).reshape(-1, size)
    owner = np.empty(len(cells), dtype=np.int64)
    owner[rows] = strata
    totals = np.bincount(strata * size + columns, minlength=(strata.max() + 1) * size)
    totals = totals.reshape(-1, size)
    expected = totals[owner] * (cells.sum(axis=1) / totals.sum(axis=1)[owner])[:, None]
    df = np.maximum(np.bincount(owner) - 1, 0) @ ((totals > 0).sum(axis=1) - 1)
    return float(((cells**2 / np.where(cells > 0, expected, 1)).sum() - len(rows)) / max(df, 1))
