"""Between coefficients and linear predictors. Designs are (columns, rows)."""

from typing import Any

import numpy as np

from sojourn.kernels.compile import summing_kernel

_ROWS = 512  # rows at a time, so that the operands stay in the nearest cache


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


@summing_kernel
def weighted_products(
    values: Any, which: Any, weights: Any, left: Any, right: Any, same: bool
) -> Any:
    """`out[m, i, j] = sum_n values[which[m], n] weights[n] left[i, n] right[j, n]`.

    `same` says that left and right are one design, which halves the work.
    """
    last = len(which) - 1
    out = np.empty((last + 4, len(left), len(right)))
    for i in range(out.size):
        out.flat[i] = 0.0
    product = np.empty(_ROWS)
    for begin in range(0, len(weights), _ROWS):
        size = min(_ROWS, len(weights) - begin)
        at = np.uint64(begin)
        for i in range(len(left)):
            for j in range(i + 1 if same else len(right)):
                for n in range(np.uint64(size)):
                    product[n] = weights[at + n] * left[i, at + n] * right[j, at + n]
                for m in range(0, last + 1, 4):
                    v0, v1 = np.uint64(which[m]), np.uint64(which[min(m + 1, last)])
                    v2, v3 = np.uint64(which[min(m + 2, last)]), np.uint64(which[min(m + 3, last)])
                    s0 = s1 = s2 = s3 = 0.0
                    for n in range(np.uint64(size)):
                        s0 += values[v0, at + n] * product[n]
                        s1 += values[v1, at + n] * product[n]
                        s2 += values[v2, at + n] * product[n]
                        s3 += values[v3, at + n] * product[n]
                    out[m, i, j] += s0
                    out[m + 1, i, j] += s1
                    out[m + 2, i, j] += s2
                    out[m + 3, i, j] += s3
    for m in range(last + 1 if same else 0):
        for i in range(len(left)):
            for j in range(i):
                out[m, j, i] = out[m, i, j]
    return out[: last + 1]
