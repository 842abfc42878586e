"""Between coefficients and linear predictors. Designs are (columns, rows)."""

from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel, summing_kernel
from sojourn.kernels.interpreted import until_compiled

_ROWS = 512  # rows at a time, so that the operands stay in the nearest cache


def _predictors(coefs: Any, index: Any, design: Any, which: Any, out: Any) -> None:
    out[which] = coefs[index] @ design


@until_compiled(_predictors)
@summing_kernel
def fill_predictors(coefs: Any, index: Any, design: Any, which: Any, out: Any) -> None:
    """`out[which[m]] = coefs[index[m]] @ design`."""
    for m in range(len(which)):
        row = out[which[m]]
        for n in range(len(row)):
            row[n] = 0.0
        for i in range(len(design)):
            coef, column = coefs[index[m, i]], design[i]
            for n in range(len(row)):
                row[n] += coef * column[n]


def _products(values: Any, which: Any, weights: Any, left: Any, right: Any, same: bool) -> Any:
    out = np.empty((len(which), len(left), len(right)))
    for i, row in enumerate(left):
        out[:, i] = (values[which] * (weights * row)) @ right.T
    return out


@until_compiled(_products)
@summing_kernel
def weighted_products(
    values: Any, which: Any, weights: Any, left: Any, right: Any, same: bool
) -> Any:
    """`out[m, i, j] = sum_n values[which[m], n] weights[n] left[i, n] right[j, n]`.

    `same` says that left and right are one design, which halves the work.
    """
    out = np.empty((len(which), len(left), len(right)))
    for i in range(out.size):
        out.flat[i] = 0.0
    weighted, product = np.empty(_ROWS), np.empty(_ROWS)
    in_fours = len(which) - len(which) % 4
    for begin in range(0, len(weights), _ROWS):
        at, rows = np.uint64(begin), range(np.uint64(min(_ROWS, len(weights) - begin)))
        for i in range(len(left)):
            width = i + 1 if same else len(right)
            for j in range(width if in_fours else 0):
                for n in rows:
                    product[n] = weights[at + n] * left[i, at + n] * right[j, at + n]
                for m in range(0, in_fours, 4):
                    v0, v1 = np.uint64(which[m]), np.uint64(which[m + 1])
                    v2, v3 = np.uint64(which[m + 2]), np.uint64(which[m + 3])
                    s0 = s1 = s2 = s3 = 0.0
                    for n in rows:
                        s0 += values[v0, at + n] * product[n]
                        s1 += values[v1, at + n] * product[n]
                        s2 += values[v2, at + n] * product[n]
                        s3 += values[v3, at + n] * product[n]
                    out[m, i, j] += s0
                    out[m + 1, i, j] += s1
                    out[m + 2, i, j] += s2
                    out[m + 3, i, j] += s3
            for m in range(in_fours, len(which)):
                v0 = np.uint64(which[m])
                for n in rows:
                    weighted[n] = weights[at + n] * left[i, at + n] * values[v0, at + n]
                for j in range(width):
                    s0 = 0.0
                    for n in rows:
                        s0 += weighted[n] * right[j, at + n]
                    out[m, i, j] += s0
    for m in range(len(which) if same else 0):
        for i in range(len(left)):
            for j in range(i):
                out[m, j, i] = out[m, i, j]
    return out


@kernel
def add_by_level(
    values: np.ndarray,
    which: np.ndarray,
    weights: np.ndarray,
    codes: np.ndarray,
    dense: np.ndarray,
    other_codes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` the `weighted_products` of indicators with `dense` rows and other indicators.

    `codes[b, n]` is the one row of the design that block b sets to 1 at n.
    """
    for m in range(len(which)):
        for b in range(len(codes)):
            for n in range(len(weights)):
                row, value = out[m, codes[b, n]], values[which[m], n] * weights[n]
                for j in range(len(dense)):
                    row[j] += value * dense[j, n]
                for c in range(len(other_codes)):
                    row[other_codes[c, n]] += value
