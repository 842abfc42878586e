"""Generators from matrices: of rates, or of the proportions that move within a horizon."""

import numpy as np
import pandas as pd

from sojourn.data.graph import ARROW, reachable
from sojourn.data.transition_tables import cell_named
from sojourn.errors import DataError, ModelError
from sojourn.notes import Note, warn

_MOST_STEPS = 20_000
_SETTLED, _NIL = 1e-10, 1e-8  # in expected moves over the horizon
_NOTABLE = 1e-3  # a difference in a proportion


def checked_rates(table: pd.DataFrame) -> np.ndarray:
    """The rates off the diagonal, which may be 0 or minus the sum of its row."""
    cells = table.to_numpy()
    rates, diagonal = cells * ~np.eye(len(cells), dtype=bool), cells.diagonal()
    exits = rates.sum(axis=1)
    # A printed matrix may be rounded to as few as three decimals.
    is_wrong = (diagonal != 0) & (np.abs(diagonal + exits) > 0.01 * exits + 5e-4 * len(cells))
    if (bad := (rates < 0) | np.diag(is_wrong | (diagonal > 0))).any():
        raise ModelError(
            "In a matrix of rates each row is one state's, no rate is negative, and the diagonal "
            f"is 0 or minus the rest of its row; but {cell_named(table, bad)}. For probabilities, "
            "use ContinuousProcess.from_matrix."
        )
    return np.asarray(rates)


def as_shares(table: pd.DataFrame) -> pd.DataFrame:
    """Rows that sum to 1, from proportions or percentages. An empty row stays where it is."""
    cells = table.to_numpy()
    sums = cells.sum(axis=1)
    if (cells < 0).any():
        raise DataError(f"A proportion cannot be negative, but {cell_named(table, cells < 0)}.")
    whole = 100.0 if np.median(sums[sums > 0] if sums.any() else 0) > 10 else 1.0
    stays = cells.diagonal() == sums
    if (bad := (np.abs(sums / whole - 1) > 0.01 + 1e-9) & ~(stays & (sums <= 1))).any():
        raise DataError(
            f"Each row should sum to 1, or each to 100, but {table.index[bad][0]!r} sums to "
            f"{sums[bad][0]:.4g}. Rows are the states moved from. If some are lost, as with "
            "withdrawn ratings, add their column or rescale. For counts, fit a TransitionTable."
        )
    shares = np.where(stays[:, None], np.eye(len(cells)), cells / np.maximum(sums, 1e-300)[:, None])
    return pd.DataFrame(shares, table.index, table.columns)


def nearest_generator(shares: pd.DataFrame, allowed: np.ndarray) -> np.ndarray:
    """The rates over one horizon whose matrix is nearest in Kullback-Leibler distance."""
    from scipy.linalg import expm

    p, states = shares.to_numpy(), shares.index
    if (impossible := (p > 0) & ~reachable(allowed)).any():
        i, j = np.argwhere(impossible)[0]
        raise DataError(
            f"In the matrix, {cell_named(shares, impossible)}, but no transitions lead that way. "
            f"Add '{states[i]}{ARROW}{states[j]}'."
        )
    rates = _logarithm(p, allowed)
    rates = _by_em(p, allowed) if rates is None else rates
    misses = expm(_generator(rates)) - p
    i, j = np.unravel_index(np.abs(misses).argmax(), p.shape)
    if abs(misses[i, j]) > _NOTABLE:
        text = (
            "No constant rates give this matrix exactly. The nearest miss most for "
            f"{states[i]}{ARROW}{states[j]}, with {p[i, j] + misses[i, j]:.4f} for {p[i, j]:.4f}."
        )
        warn(Note(text))
    return rates


def _generator(rates: np.ndarray) -> np.ndarray:
    return np.asarray(rates - np.diag(rates.sum(axis=1)))


def _logarithm(p: np.ndarray, allowed: np.ndarray) -> np.ndarray | None:
    """The principal logarithm's rates, if they are valid."""
    from scipy.linalg import logm

    values = np.linalg.eigvals(p)
    if ((values.real < 1e-12) & (np.abs(values.imag) < 1e-12)).any():
        return None
    rates = np.real(logm(p)) * ~np.eye(len(p), dtype=bool)
    if rates.min() < -_SETTLED or (rates * ~allowed).max() > _SETTLED:
        return None
    return np.where(allowed & (rates > _SETTLED), rates, 0.0)


def _by_em(p: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    from scipy.linalg import expm

    size, rates, halfway = len(p), allowed * (p + 0.01), np.inf
    block = np.zeros((2 * size, 2 * size))
    for step in range(_MOST_STEPS):
        block[:size, :size] = block[size:, size:] = transposed = _generator(rates).T
        block[:size, size:] = p / np.maximum(expm(transposed).T, 1e-300)
        slopes = expm(block)[:size, size:]  # the Frechet derivative of the exponential
        earlier, rates = rates, rates * slopes / slopes.diagonal()[:, None]
        if np.abs(rates - earlier).max() < _SETTLED:
            break
        if step == _MOST_STEPS // 2:
            halfway = rates.max()
    if not rates.max() < 1.01 * halfway:
        raise DataError(
            "No finite rates come near this matrix: it leaves a state more surely than constant "
            "rates can, as when states alternate. Use it as it is, in a DiscreteProcess."
        )
    return np.where(rates < _NIL, 0.0, rates)
