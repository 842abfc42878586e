"""`log (M^d)[a, b]` for many intervals, with derivatives in the logits of M against staying.

Letters: K states, P moves, `v_k = e_a' M^k`, `g_k = M^(d - k) e_b`.
"""

from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel
from sojourn.kernels.panel import Ends


def step_logliks(
    source: np.ndarray,
    target: np.ndarray,
    logits: np.ndarray,
    steps: np.ndarray,
    ends: Ends,
    order: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For `logits` (P, n): each interval's log-likelihood, gradient and packed Hessian."""
    (P, n), K = logits.shape, ends.table.shape[1]
    source, target, steps, first, last = (
        np.ascontiguousarray(x, dtype=np.uint64)
        for x in (source, target, steps, ends.first, ends.last)
    )
    odds, depth = np.exp(np.ascontiguousarray(logits.T)), int(steps.max()) + 1
    pairs = P * (P + 1) // 2
    results = np.empty(n), np.empty((P * (order > 0), n)), np.empty((pairs * (order > 1), n))
    work = np.empty((3, depth, K)), np.empty((depth, P)), np.empty((P, P))
    _fill(source, target, odds, steps, first, last, ends.entered, ends.table, *work, *results)
    return results


@kernel
def _fill(
    source: Any,
    target: Any,
    odds: Any,
    steps: Any,
    first: Any,
    last: Any,
    entered: Any,
    table: Any,
    vectors: Any,
    pull: Any,
    second: Any,
    loglik: Any,
    gradient: Any,
    hessian: Any,
) -> None:
    v, g, dv = vectors[0], vectors[1], vectors[2]
    K, P = v.shape[1], len(source)
    stay = np.empty(K)
    for row in range(len(odds)):
        move, d = odds[row], np.int64(steps[row])
        for r in range(K):
            stay[r], v[0, r], g[d, r], dv[0, r] = 1.0, r == first[row], table[last[row], r], 0.0
        for p in range(P):
            stay[source[p]] += move[p]
        for r in range(K):
            stay[r] = 1.0 / stay[r]
        for p in range(P):
            move[p] *= stay[source[p]]
        for k in range(d):
            back = d - 1 - k
            for r in range(K):
                v[k + 1, r], g[back, r] = v[k, r] * stay[r], stay[r] * g[back + 1, r]
            for p in range(P):
                v[k + 1, target[p]] += v[k, source[p]] * move[p]
                g[back, source[p]] += move[p] * g[back + 1, target[p]]
            if k == 0 and entered[row]:  # the last state, which is absorbing, is new in this step
                g[back, last[row]] = 0.0
        f = g[0, first[row]]
        loglik[row] = np.log(f)
        for p in range(len(gradient)):
            total = 0.0
            for k in range(d):
                pull[k, p] = move[p] * (g[k + 1, target[p]] - g[k, source[p]]) / f
                total += v[k, source[p]] * pull[k, p]
            gradient[p, row] = total
        if len(hessian) == 0:
            continue
        for p in range(P):  # the effect of logit p at one step on that of each at a later step
            for q in range(P):
                second[p, q] = 0.0
            for k in range(d - 1):
                flow, origin = v[k, source[p]] * move[p], source[p]
                dv[k, origin] -= flow
                for r in range(K):
                    dv[k + 1, r] = dv[k, r] * stay[r]
                for q in range(P):
                    dv[k + 1, target[q]] += dv[k, source[q]] * move[q]
                dv[k + 1, target[p]] += flow
                dv[0, origin] = 0.0
                for q in range(P):
                    second[p, q] += dv[k + 1, source[q]] * pull[k + 1, q]
        pair = 0
        for p in range(P):
            for q in range(p + 1):
                mine, other = gradient[p, row], gradient[q, row]
                total = second[p, q] + second[q, p] - mine * other
                if source[p] == source[q]:
                    total += mine * (p == q) - move[q] * mine - move[p] * other
                hessian[pair, row] = total
                pair += 1
