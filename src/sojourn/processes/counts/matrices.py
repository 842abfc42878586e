"""Matrix functions that stay accurate near 0, and need no eigenvectors."""

import numpy as np

from sojourn.notes import foreign_warnings

_SMALL = 0.1  # below this norm a power series is used
_TERMS = 17


def exp(x: np.ndarray) -> np.ndarray:
    return expm1(x) + np.eye(len(x))


def expm1(x: np.ndarray) -> np.ndarray:
    """`exp(x) - I`, by scaling and squaring.

    SciPy's `expm` loses every digit of some cells of a triangular matrix whose diagonal entries
    differ only by rounding, as those of a progressive chain do.
    """
    if not np.isfinite(norm := float(np.linalg.norm(x, np.inf))):
        return np.full(x.shape, np.nan)
    halvings = int(np.ceil(np.log2(max(norm, _SMALL)) - np.log2(_SMALL)))
    total = _series(x * 0.5**halvings, 1 / np.cumprod(np.arange(1.0, 11)))
    for _ in range(halvings):
        total = total @ total + 2 * total
    return total


def log1p(x: np.ndarray) -> np.ndarray:
    """The principal logarithm of `I + x`, which may be complex."""
    from scipy.linalg import logm

    if not np.isfinite(x).all():
        return np.full(x.shape, np.nan)
    if np.linalg.norm(x, np.inf) < _SMALL:
        return _series(x, -((-1.0) ** np.arange(1, _TERMS)) / np.arange(1, _TERMS))
    with foreign_warnings():  # of a singular matrix; an inversion checks its own result
        return np.real_if_close(logm(np.eye(len(x)) + x), tol=1e6)


def _series(x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    total = np.zeros_like(x)
    for coefficient in coefficients[::-1]:
        total = x @ total + coefficient * x
    return total
