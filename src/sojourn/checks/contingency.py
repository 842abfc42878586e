"""G2 and X2 for tables of counts, with a simulated p-value where chi-square would mislead.

Each test takes `method`: `"chi-square"`, `"simulated"`, or `"auto"`, which simulates when the
table is sparse. The statistic is G2; `details` holds Pearson's X2 and both chi-square p-values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Seed, check_choice
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.errors import ModelError
from sojourn.estimation.monte_carlo import MonteCarlo

Draw = Callable[[int, np.random.Generator], np.ndarray]  # given a number of replicates

METHODS = ("auto", "chi-square", "simulated")
_WORST_SIZE = 0.055  # a table is sparse if a nominal 5% test would reject more often than this
_REPLICATES = (199, 4999)  # the fewest, for huge tables, and the usual number
_ENOUGH = 150  # draws as extreme as the data, which give the p-value to about 8% of itself
_DRAWS = 4_000_000  # cells over all replicates, past which there are fewer replicates


@dataclass(frozen=True)
class _Null:
    """A fitted null hypothesis. `draw(replicates, rng)` gives values of G2 under it."""

    expected: np.ndarray
    df: int
    excess: float  # Williams' estimate of how far the mean of G2 lies above df
    draw: Draw


def independence(
    counts: Any,
    name: str = "Test of independence",
    *,
    strata: Sequence[str] | None = None,
    method: str = "auto",
    seed: Any = 0,
) -> TestResult:
    """Independence of rows and columns in a table (R, C), or within each of a stack (S, R, C).

    Degrees of freedom count only rows and columns that are not empty. Simulated tables keep all
    the margins. Given names for the `strata`, `table` shows each one's share.

    >>> round(independence([[30, 10], [20, 40]]).details["X2"], 3)
    16.667
    """
    tables = np.array(counts, dtype=float, ndmin=3)
    rows, columns = tables.sum(axis=2), tables.sum(axis=1)
    sizes = rows.sum(axis=1)
    expected = rows[:, :, None] * (columns * _reciprocal(sizes)[:, None])[:, None]
    df = ((rows > 0).sum(axis=1) - 1) * ((columns > 0).sum(axis=1) - 1) * (sizes > 0)
    used = df > 0
    spreads = [sizes * _reciprocal(margin).sum(axis=1) - 1 for margin in (rows, columns)]
    excess = (spreads[0] * spreads[1] * _reciprocal(6 * sizes))[used].sum()
    null = _Null(expected, int(df.sum()), excess, partial(_shuffled, rows[used], columns[used]))
    result = _tested(name, tables, null, method, seed)
    if strata is None:
        return result
    shares = {"stratum": strata, "n": sizes.round().astype(int), "G2": _g2(tables, expected)}
    return replace(result, table=pd.DataFrame(shares | {"df": df})[used].reset_index(drop=True))


def quasi_independence(
    counts: Any,
    allowed: np.ndarray,
    name: str = "Test of quasi-independence",
    *,
    method: str = "auto",
    seed: Any = 0,
) -> TestResult:
    """Independence on the `allowed` cells of a table (R, C). Other cells are ignored.

    Degrees of freedom leave out any cell that the margins force to be empty.
    """
    from scipy.sparse.csgraph import connected_components

    table = np.asarray(counts, dtype=float) * allowed
    n_rows, n_columns = table.shape
    # A count can move into a cell only round a cycle that takes from cells that have some.
    moves = np.zeros((n_rows + n_columns,) * 2, dtype=bool)
    moves[:n_rows, n_rows:], moves[n_rows:, :n_rows] = allowed, table.T > 0
    n_blocks, block = connected_components(moves, connection="strong")
    free = allowed & (block[:n_rows, None] == block[n_rows:])
    expected = _scaled(table, free, 10_000)

    def draw(replicates: int, rng: np.random.Generator) -> np.ndarray:
        tables = _redrawn(expected, replicates, rng)
        return _g2(tables, _scaled(tables, free, 50))

    df = int(free.sum()) - n_rows - n_columns + n_blocks
    return _tested(name, table, _Null(expected, df, _excess(expected), draw), method, seed)


def given_probabilities(
    counts: Any,
    probabilities: np.ndarray,
    name: str = "Test of given probabilities",
    *,
    method: str = "auto",
    seed: Any = 0,
) -> TestResult:
    """Whether each row of counts (R, C) is a sample from its row of `probabilities`.

    A count in a cell of probability 0 gives an infinite statistic and a p-value of 0.
    """
    table = np.asarray(counts, dtype=float)
    expected = table.sum(axis=1, keepdims=True) * probabilities
    df = int((expected > 0).sum() - expected.any(axis=1).sum())
    if table[expected == 0].any():
        return TestResult(name, np.inf, df, 0.0, "exact", {"X2": np.inf, "n": int(table.sum())})

    def draw(replicates: int, rng: np.random.Generator) -> np.ndarray:
        return _g2(_redrawn(expected, replicates, rng), expected)

    return _tested(name, table, _Null(expected, df, _excess(expected), draw), method, seed)


def _tested(name: str, counts: np.ndarray, null: _Null, method: str, seed: Any) -> TestResult:
    from scipy.special import chdtri

    check_choice("method", method, METHODS)
    statistic, df = float(_g2(counts, null.expected).sum()), null.df
    pearson = float(((counts - null.expected) ** 2 * _reciprocal(null.expected)).sum())
    pvalue = chi_square_tail(statistic, df)
    details = {"X2": pearson, "X2 pvalue": chi_square_tail(pearson, df), "n": round(counts.sum())}
    result = TestResult(name, statistic, df, pvalue, details=details)
    if df == 0:
        note = "No table has two rows and two columns with counts, so there is nothing to test."
        return replace(result, notes=(note,))
    sparse = chi_square_tail(chdtri(df, 0.05) * df / (df + null.excess), df) > _WORST_SIZE
    can_draw = (counts == np.round(counts)).all() and counts.sum() < 1e9
    if method == "simulated" and not can_draw:
        raise ModelError("A simulated p-value needs whole counts, fewer than a billion in all.")
    if method == "chi-square" or not can_draw or (method == "auto" and not sparse):
        note = "The table is sparse, so the chi-square p-value may be far off."
        return replace(result, notes=(note,) * sparse)
    simulated, how = simulated_pvalue(
        null.draw, statistic, int(np.count_nonzero(null.expected)), seed
    )
    note = "The table is sparse, so the p-value is simulated rather than read from chi-square."
    details = {"chi-square pvalue": pvalue, **details}
    return replace(result, pvalue=simulated, method=how, details=details, notes=(note,) * sparse)


def simulated_pvalue(draw: Draw, statistic: float, cells: int, seed: Seed) -> tuple[float, str]:
    """The p-value and its method, from draws under the null that each cost so many `cells`."""
    rng = np.random.default_rng(seed)
    plan = MonteCarlo(int(np.clip(_DRAWS // cells, *_REPLICATES)), _ENOUGH, rng)
    # Tables are drawn a cell at a time for all replicates, so batches should be large.
    return plan.chi_square_like(statistic, lambda count: draw(count, rng), 1 + cells // 80)


def _reciprocal(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 0)


def _g2(tables: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """G2 of each table in a stack."""
    ratios = np.where(tables > 0, tables * _reciprocal(expected), 1.0)
    return np.asarray(np.maximum(2 * (tables * np.log(ratios)).sum(axis=(-2, -1)), 0.0))


def _excess(expected: np.ndarray) -> float:
    """Williams' term for independent multinomial rows."""
    return float((_reciprocal(expected).sum() - _reciprocal(expected.sum(axis=1)).sum()) / 6)


def _redrawn(expected: np.ndarray, replicates: int, rng: np.random.Generator) -> np.ndarray:
    """Tables (replicates, R, C) with these expected counts and fixed row totals."""
    totals = expected.sum(axis=1)
    chances = expected * _reciprocal(totals)[:, None]
    shape = (replicates, len(totals))
    return 1.0 * rng.multinomial(totals.round().astype(np.int64), chances, shape)


def _scaled(tables: np.ndarray, free: np.ndarray, most: int) -> np.ndarray:
    """The tables `u_i v_j` on the free cells that have the same margins, by iterative scaling."""
    rows, columns, cells = tables.sum(axis=-1), tables.sum(axis=-2), 1.0 * free
    u = rows
    for _ in range(most):
        v = columns * _reciprocal(u @ cells)
        u, before = rows * _reciprocal(v @ cells.T), u
        if np.allclose(u, before, rtol=1e-13, atol=0):
            break
    return np.asarray(u[..., None] * v[..., None, :] * cells)


def _shuffled(
    rows: np.ndarray, columns: np.ndarray, replicates: int, rng: np.random.Generator
) -> np.ndarray:
    """G2 of random tables with these margins, drawn a cell at a time for all strata at once."""
    from scipy.special import xlogy

    def entropy(counts: np.ndarray) -> np.ndarray:
        return np.asarray(xlogy(counts, counts).sum(axis=0))

    fixed = entropy(rows.sum(axis=1)) - entropy(rows.ravel()) - entropy(columns.ravel())
    total = np.full(replicates, fixed)
    # With the empty rows and columns last, each cell is drawn only in the strata that have it.
    rows, columns = (-np.sort(-margin.astype(np.int64), axis=1) for margin in (rows, columns))
    widths = (columns > 0).sum(axis=1)
    for width in np.unique(widths):
        own = rows[widths == width]
        left = np.repeat(columns[widths == width, :width].T[:, :, None], replicates, axis=2)
        for i in range((own > 0).sum(axis=1).max()):
            active = np.flatnonzero(own[:, i])
            wanted, later = own[active, i, None], own[active, i:].sum(axis=1, keepdims=True)
            for column in left:
                available = column[active]
                later = later - available
                cell = rng.hypergeometric(available, later, wanted) if later.any() else wanted
                column[active], wanted = available - cell, wanted - cell
                total += entropy(cell)
    return 2 * total
