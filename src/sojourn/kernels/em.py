"""The E step of a hidden chain with categorical outcomes, for a block of runs at once."""

from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel
from sojourn.kernels.lanes import WIDTH, any_above, blocks, full, lane, maximum, zeros

_LEAST = 1e-100


@kernel
def expected_counts(
    matrices: Any,
    tables: Any,
    rows: Any,
    bounds: Any,
    weights: Any,
    moves: Any,
    counts: Any,
    logliks: Any,
) -> None:
    """Add up the expected `moves` (K, K, WIDTH) and `counts` (as `tables`), and the `logliks`.

    Chain i is the nodes `bounds[i:i + 2]`. The weight of each state at node j is the product of
    `tables[rows[j]]`, where `tables` is (rows, K, WIDTH). `moves` lacks the factor `matrices`.
    """
    T, table, xi, seen = blocks(matrices), blocks(tables), blocks(moves), blocks(counts)
    K, longest = len(T), 0
    for i in range(len(weights)):
        longest = max(longest, bounds[i + 1] - bounds[i])
    alpha, ratio = zeros((longest, K)), zeros((longest, K))
    beta, ahead = zeros((K,)), zeros((K,))
    for i in range(len(weights)):
        first, n, product = bounds[i], bounds[i + 1] - bounds[i], full(1.0)
        for j in range(n):
            total = full(0.0)
            for s in range(K):
                weight = table[rows[first + j, 0], s, 0]
                for item in range(1, rows.shape[1]):
                    weight *= table[rows[first + j, item], s, 0]
                reached = full(0.0 if j else 1.0)
                for r in range(K if j else 0):
                    reached += alpha[j - 1, r] * T[r, s, 0]
                ratio[j, s], alpha[j, s] = weight, reached * weight
                total += reached * weight
            total = maximum(total, full(_LEAST))
            inverse = 1.0 / total
            for s in range(K):
                alpha[j, s] *= inverse
                ratio[j, s] *= inverse
            product *= total
            if j == n - 1 or any_above(full(_LEAST), product):
                for k in range(WIDTH):
                    logliks[k] += weights[i] * np.log(lane(product, k))
                product = full(1.0)
        for s in range(K):
            beta[s] = full(weights[i])
        for j in range(n - 1, -1, -1):
            for s in range(K):
                posterior = alpha[j, s] * beta[s]
                for item in range(rows.shape[1]):
                    seen[rows[first + j, item], s, 0] += posterior
                ahead[s] = ratio[j, s] * beta[s]
            for r in range(K if j else 0):
                total, before = full(0.0), alpha[j - 1, r]
                for s in range(K):
                    total += T[r, s, 0] * ahead[s]
                    xi[r, s, 0] += before * ahead[s]
                beta[r] = total
