"""The polynomials behind the Poisson-Tweedie probabilities.

`B_v(z) = sum_j c(v, j) exp((j - v) z)` over 1 <= j <= v, where `c(v, v) = 1` and
`c(v + 1, j) = c(v, j - 1) + (j + (v - j) g) c(v, j)`. With g = 0 the c are Stirling numbers of the
second kind. No term is negative, and only ratios of neighbours are stored, so nothing overflows.
"""

from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel

_NEGLIGIBLE = -45.0  # a term's log, relative to the largest


def log_polynomials(counts: np.ndarray, z: np.ndarray, g: float) -> np.ndarray:
    """`log B_v(z)` and its derivatives in z, g, zz, zg and gg, as (6, ...)."""
    counts, z = np.broadcast_arrays(counts, z)
    flat = counts.ravel().astype(np.int64)
    out, work = np.zeros((6, flat.size)), np.zeros((4, flat.max(initial=0) + 2))
    _fill(flat, np.argsort(flat, kind="stable"), z.astype(float).ravel(), float(g), work, out)
    return out.reshape(6, *counts.shape)


@kernel
def _fill(counts: Any, order: Any, z: Any, g: float, work: Any, out: Any) -> None:
    ratio, first, second, logs = work[0], work[1], work[2], work[3]  # c(j-1)/c(j); log c by g
    v = 1
    for row in order:
        if counts[row] < 2:
            continue
        if v < counts[row]:
            while v < counts[row]:
                growth_below, first_below, second_below = 1.0, 0.0, 0.0
                for j in range(1, v + 1):
                    own = j + (v - j) * g
                    growth = ratio[j] + own
                    share, pull = own / growth, (v - j) / own
                    gap = first[j] + pull - first_below
                    bend = second_below + share * (second[j] - pull * pull - second_below)
                    second_below, second[j] = second[j], bend + share * (1 - share) * gap * gap
                    first_below, first[j] = first[j], first_below + share * gap
                    ratio[j] *= growth_below / growth
                    growth_below = growth
                v += 1
                ratio[v] = growth_below
            for j in range(v, 1, -1):
                logs[j - 1] = logs[j] + np.log(ratio[j])
        peak = v
        for j in range(1, v):
            if logs[j] + j * z[row] > logs[peak] + peak * z[row]:
                peak = j
        total = a = b = aa = ab = bb = 0.0
        for j in range(1, v + 1):
            height = logs[j] - logs[peak] + (j - peak) * z[row]
            if height > _NEGLIGIBLE:
                term, dz, dg = np.exp(height), j - peak, first[j] - first[peak]
                total += term
                a, b = a + term * dz, b + term * dg
                aa, ab = aa + term * dz * dz, ab + term * dz * dg
                bb += term * (dg * dg + second[j])
        a, b = a / total, b / total
        out[0, row] = logs[peak] + (peak - v) * z[row] + np.log(total)
        out[1, row], out[2, row] = a + (peak - v), b + first[peak]
        out[3, row], out[4, row] = aa / total - a * a, ab / total - a * b
        out[5, row] = bb / total - b * b
