"""The basis of `s(x)`: a natural cubic spline, as a line and columns that are shrunk alike."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from sojourn.arguments import is_count
from sojourn.errors import DataError, ModelError

KNOTS = 10
_ROUGHNESS = 420.0  # makes a block's sd about the root-mean-square departure from a line


def chosen_knots(
    term: str, values: np.ndarray, count: object, given: Sequence[float] | None
) -> np.ndarray:
    """By default, quantiles of the distinct values."""
    distinct = np.unique(values)
    if len(distinct) < 4:
        raise DataError(f"{term} needs 4 or more distinct values. Use a line or a factor.")
    if given is None:
        if not is_count(count, 3, 100):
            raise ModelError(f"k in {term} should be a whole number from 3 to 100.")
        return np.quantile(distinct, np.linspace(0, 1, min(cast(int, count), len(distinct))))
    if not (3 <= len(given) <= 100 and (np.diff(given) > 0).all()):
        raise ModelError(
            f"The knots of {term} should be 3 to 100 increasing numbers, ends included."
        )
    return np.array(given, dtype=float)


def at_knots(knots: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's values at the knots, as (columns, knots). The first is the centred line."""
    differences, bands = _second_differences((knots - knots[0]) / np.ptp(knots))
    roughness, shapes = np.linalg.eigh(
        differences.T @ np.linalg.solve(bands, differences) / _ROUGHNESS
    )
    shapes = (shapes[:, 2:] / np.sqrt(roughness[2:])).T
    shapes *= np.copysign(1.0, shapes[:, :1])  # the same on every machine
    mean, roots = np.average(values, weights=weights), np.sqrt(weights)[:, None]
    line = np.column_stack([np.ones(len(values)), values - mean])
    fitted = np.linalg.lstsq(roots * line, roots * interpolated(knots, shapes, values).T)[0]
    return np.vstack(
        [knots - mean, shapes - fitted[0, :, None] - np.outer(fitted[1], knots - mean)]
    )


def interpolated(knots: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Natural splines through `columns` at the knots, and linear beyond, as (columns, values)."""
    differences, bands = _second_differences(knots)
    bends = np.pad(np.linalg.solve(bands, differences @ columns.T).T, ((0, 0), (1, 1)))
    i = np.clip(np.searchsorted(knots, values) - 1, 0, len(knots) - 2)
    gap = np.diff(knots)[i]
    after = (values - knots[i]) / gap
    # Past an end the bend there is 0, and the other's term goes on along its tangent.
    left, right = ((np.maximum(t, 0.0) ** 3 - t) * gap**2 / 6 for t in (1 - after, after))
    straight = columns[:, i] * (1 - after) + columns[:, i + 1] * after
    return np.asarray(straight + bends[:, i] * left + bends[:, i + 1] * right)


def _second_differences(knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """D and B, where B times the second derivatives at the inner knots is D times the values."""
    gaps = np.diff(knots)
    slopes = np.diff(np.eye(len(knots)), axis=0) / gaps[:, None]
    beside = np.diag(gaps[1:-1] / 6, 1)
    return np.diff(slopes, axis=0), np.diag((gaps[:-1] + gaps[1:]) / 3) + beside + beside.T
