"""The chi-square test of state against a factor, for subjects who are seen more than once."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.arguments import Seed, SquareMatrix
from sojourn.checks import contingency
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.checks.tally import as_frequency
from sojourn.data.binary import as_groups
from sojourn.data.panel import Panel
from sojourn.data.sequences import as_counts
from sojourn.data.weights import Weights
from sojourn.errors import DataError, ModelError
from sojourn.notes import option, warn
from sojourn.results.weighting import read_weights
from sojourn.wording import counted

_FEWEST_SUBJECTS = 10
_CHUNK_CELLS = 2**21


def association_test(
    data: Panel | SquareMatrix,
    by: str | None = None,
    *,
    repeated: bool = True,
    weights: Weights = None,
    method: str = "auto",
    seed: Seed = 0,
) -> TestResult:
    """Test whether the state is independent of a column, over all visits of a panel.

    A subject's visits are not independent, so Pearson's X2 is divided by its design effect, found
    from the differences between subjects (Rao and Scott's second-order correction).

    Parameters
    ----------
    data
        A `Panel`, or a table of counts.
    by
        The column that defines groups.
    repeated
        False gives the textbook test, which a table of counts gets too. Its statistic is G2, with
        X2 in `details`.
    weights
        Frequency or sampling weights.
    method
        "chi-square", "simulated", or "auto", which simulates if the table is sparse.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Rao and Scott (1984). On chi-squared tests for multiway contingency tables with cell proportions
    estimated from survey data. Annals of Statistics 12, 46-60.

    Examples
    --------
    >>> import sojourn as sj
    >>> waves = sj.ageing_cohort(500)
    >>> round(sj.association_test(waves, "sex").pvalue, 1)
    0.0
    """
    if not isinstance(data, Panel):
        if by is not None or weights is not None:
            raise ModelError(
                "by and weights name columns of a Panel; a table of counts takes neither."
            )
        counts = as_counts(data, "Expected a Panel, or a table of counts.").to_numpy()
        return contingency.independence(counts, "Test of association", method=method, seed=seed)
    if by is None:
        raise ModelError(f"Name the column to test the state against, as {option('by', 'sex')}.")
    factor, levels = as_groups(data.table, by)
    if len(levels) * len(data.states) > limits.PARAMETERS:
        raise DataError(f"{by!r} has {len(levels):,} levels. Group its values into a few.")
    usable, notes = (factor >= 0) & (data.codes >= 0), list(data.dropped)
    if not usable.any():
        raise DataError(f"No row has both {data.state!r} and {by!r}.")
    for name, lacking in ((data.state, data.codes < 0), (by, (factor < 0) & (data.codes >= 0))):
        if lacking.any():
            rows = counted(lacking.sum(), "row")
            notes.append(f"Left out {rows} with no {name}: {data.table.where(lacking)}.")
    warn(*notes)

    shape = len(levels), len(data.states)
    cells = factor[usable] * shape[1] + data.codes[usable]
    subject = np.cumsum(np.diff(data.subject[usable], prepend=-1) != 0) - 1
    copies = np.ones(subject[-1] + 1)
    if as_frequency(weights) is not None:
        copies = read_weights(data.table.take(usable), subject, weights)[1]
    counts = np.bincount(cells, copies[subject], shape[0] * shape[1]).reshape(shape).astype(int)
    table = pd.DataFrame(counts, columns=list(data.states))
    table.insert(0, by, levels, allow_duplicates=True)
    name, has_repeats = f"Test of {data.state} against {by}", int(subject[-1]) + 1 < len(subject)
    if repeated and has_repeats:
        result = _corrected(
            contingency.independence(counts, name, method="chi-square"),
            counts,
            cells,
            subject,
            copies,
        )
    else:
        result = contingency.independence(counts, name, method=method, seed=seed)
        notes += [
            "Repeated visits are counted as independent, so the p-value is not valid."
        ] * has_repeats
    return replace(result, table=table, notes=(*result.notes, *notes))


def _corrected(
    naive: TestResult,
    counts: np.ndarray,
    cells: np.ndarray,
    subject: np.ndarray,
    copies: np.ndarray,
) -> TestResult:
    """X2 is `|sum u|^2` over subjects' residuals u, which under the null are independent.

    Its mean and variance come from those residuals, and give a scaled chi-square.
    """
    n_subjects, n, pearson = int(copies.sum()), int(counts.sum()), naive.details["X2"]
    details = {"X2": pearson, "uncorrected pvalue": naive.details["X2 pvalue"]}
    details |= {"n": n, "subjects": n_subjects}
    if naive.df == 0:
        return naive
    rows, columns = counts.sum(axis=1) / n, counts.sum(axis=0) / n
    expected = n * np.outer(rows, columns).ravel()
    scale = np.divide(1, np.sqrt(expected), out=np.zeros(counts.size), where=expected > 0)
    products, own = np.zeros((counts.size, counts.size)), 0.0
    size = _CHUNK_CELLS // counts.size
    for first in range(0, len(copies), size):
        run = slice(*np.searchsorted(subject, [first, first + size]))
        places = (subject[run] - first) * counts.size + cells[run]
        u = np.bincount(places, minlength=(subject[run][-1] - first + 1) * counts.size)
        u = u.reshape(-1, *counts.shape)
        u = u - u.sum(axis=2, keepdims=True) * columns
        u = (u - u.sum(axis=1, keepdims=True) * rows[:, None]).reshape(len(u), -1) * scale
        products += u.T * copies[first : first + size] @ u
        own += float(copies[first : first + size] @ (u**2).sum(axis=1) ** 2)
    mean, half_variance = float(products.trace()), float((products**2).sum()) - own
    if n_subjects < _FEWEST_SUBJECTS or not half_variance > 1e-12 * mean**2 > 0:
        note = (
            "Too few subjects differ to allow for repeated visits. For a few long records, test "
            "the moves with homogeneity_test."
        )
        return TestResult(naive.name, np.nan, naive.df, np.nan, "Rao-Scott", details, notes=(note,))
    effect, df = mean / naive.df, mean**2 / half_variance
    details |= {"design effect": effect, "adjusted df": df}
    pvalue = chi_square_tail(df * pearson / mean, df)
    return TestResult(naive.name, pearson / effect, naive.df, pvalue, "Rao-Scott", details)
