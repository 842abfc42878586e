"""Matrix functions that stay accurate near 0, and need no eigenvectors."""

import warnings

import numpy as np

_SMALL = 0.1  # below this norm a power series is used
_TERMS = 17


def exp(x: np.ndarray) -> np.ndarray:
    from scipy.linalg import expm

    return np.asarray(expm(x)) if np.isfinite(x).all() else np.full(x.shape, np.nan)


def expm1(x: np.ndarray) -> np.ndarray:
    """`exp(x) - I`."""
    if np.linalg.norm(x, np.inf) < _SMALL:
        return _series(x, 1 / np.cumprod(np.arange(1.0, _TERMS)))
    return exp(x) - np.eye(len(x))


def log1p(x: np.ndarray) -> np.ndarray:
    """The principal logarithm of `I + x`, which may be complex."""
    from scipy.linalg import logm

    if not np.isfinite(x).all():
        return np.full(x.shape, np.nan)
    if np.linalg.norm(x, np.inf) < _SMALL:
        return _series(x, -((-1.0) ** np.arange(1, _TERMS)) / np.arange(1, _TERMS))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a singular matrix; an inversion checks its own result
        return np.real_if_close(logm(np.eye(len(x)) + x), tol=1e6)


def _series(x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    total = np.zeros_like(x)
    for coefficient in coefficients[::-1]:
        total = x @ total + coefficient * x
    return total
