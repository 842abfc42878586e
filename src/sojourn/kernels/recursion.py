"""The forward-backward recursion along chains of nodes, whatever their steps and outcomes.

Node j is reached by the matrix `T[:, :, step[j]]`; a step of -1 opens a chain. `logs[s, j]` is the
log weight e of state s at node j. `alpha` is the filtered distribution, `ratio` is e over the
node's likelihood, and `alpha * beta` is the posterior. All three are (nodes, K), and rescaled at
every node, so a chain of any length is safe.
"""

from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel
from sojourn.kernels.lanes import WIDTH, blocks, clear, full, with_lane, zeros

NEGLIGIBLE = 1e-250  # a state less likely than this is dropped, so that beta cannot overflow


@kernel
def forward(T: Any, step: Any, logs: Any, alpha: Any, ratio: Any, loglik: Any) -> None:
    """Fill alpha, ratio and each node's log-likelihood, which is -inf once a chain is lost."""
    K = len(logs)
    for j in range(len(step)):
        top, total = -np.inf, 0.0
        for s in range(K):
            ahead = 1.0
            if step[j] >= 0:
                ahead = 0.0
                for r in range(K):
                    ahead += alpha[j - 1, r] * T[r, s, step[j]]
            alpha[j, s] = ahead if ahead > NEGLIGIBLE else 0.0
            if ahead > NEGLIGIBLE and logs[s, j] > top:
                top = logs[s, j]
        for s in range(K):
            weight = 0.0
            if alpha[j, s] > 0 and logs[s, j] > -np.inf:
                weight = 1.0 if logs[s, j] == top else np.exp(logs[s, j] - top)
            ratio[j, s] = weight
            total += alpha[j, s] * weight
        loglik[j] = np.log(total) + top
        inverse = 1.0 / total if total > 0 else 0.0
        for s in range(K):
            share = alpha[j, s] * ratio[j, s] * inverse
            alpha[j, s] = share if share > NEGLIGIBLE else 0.0
            ratio[j, s] *= inverse if share > NEGLIGIBLE else 0.0


@kernel
def backward(T: Any, step: Any, alpha: Any, ratio: Any, beta: Any) -> None:
    n, K = ratio.shape
    for j in range(n - 1, -1, -1):
        for r in range(K):
            total = 1.0
            if j + 1 < n and step[j + 1] >= 0:
                total = 0.0
                for s in range(K):
                    total += T[r, s, step[j + 1]] * (ratio[j + 1, s] * beta[j + 1, s])
            beta[j, r] = total if alpha[j, r] > 0 else 0.0


@kernel
def score_covariance(
    T: Any,
    step: Any,
    alpha: Any,
    ratio: Any,
    beta: Any,
    weights: Any,
    tangents: Any,
    design: Any,
    rate_slots: Any,
    scores: Any,
    score_slots: Any,
    out: Any,
) -> None:
    """Add to `out` a matrix C, where C + C' is the part of the Hessian that no one step holds.

    By Louis's identity that is the posterior variance of the score of the hidden path, less each
    step's own variance. `u[s]` carries the centred score so far, joint with being in state s,
    and each lane is one coefficient.

    Coefficient i of the rates multiplies `design[column]` in rate p, where `rate_slots[i]` is
    (p, column). `scores[q]` is the slope of log e in one coefficient for a run of states, where
    `score_slots[q]` is (coefficient, first state, end of the run).
    """
    K, P, sums = alpha.shape[1], tangents.shape[1], blocks(out)
    u, ahead, own = zeros((K,)), zeros((K,)), zeros((K,))
    z, pull, unit = zeros((P,)), zeros((P,)), zeros((len(out),))
    for block in range(sums.shape[1]):
        clear(unit)
        for i in range(block * WIDTH, min((block + 1) * WIDTH, len(unit))):
            unit[i] = with_lane(full(0.0), i - block * WIDTH, 1.0)
        for j in range(len(step)):
            if step[j] < 0:
                clear(u)
            else:
                at = np.uint64(step[j])
                for p in range(P):
                    total = full(0.0)
                    for r in range(K):
                        total += u[r] * tangents[1, p, r, at]
                    pull[p], z[p] = total * weights[j], full(0.0)
                for i in range(len(rate_slots)):
                    rate, value = rate_slots[i, 0], design[rate_slots[i, 1], at]
                    sums[i, block] += pull[rate] * value
                    z[rate] += unit[i] * value
                mean = full(0.0)
                for s in range(K):
                    total = full(0.0)
                    if ratio[j, s] > 0:
                        for r in range(K):
                            total += u[r] * T[r, s, at]
                        for p in range(P):
                            total += z[p] * tangents[0, p, s, at]
                    ahead[s] = total * ratio[j, s]
                    mean += ahead[s] * beta[j, s]
                for s in range(K):
                    u[s] = ahead[s] - mean * alpha[j, s]

            clear(own)
            mean = full(0.0)
            for q in range(len(scores)):
                for s in range(score_slots[q, 1], score_slots[q, 2]):
                    own[s] += unit[score_slots[q, 0]] * (scores[q, j] * alpha[j, s])
            for s in range(K):
                mean += own[s] * beta[j, s]
            for s in range(K):
                centred = own[s] - mean * alpha[j, s]
                ahead[s] = (u[s] + 0.5 * centred) * (beta[j, s] * weights[j])
                u[s] += centred
            for q in range(len(scores)):
                for s in range(score_slots[q, 1], score_slots[q, 2]):
                    sums[score_slots[q, 0], block] += ahead[s] * scores[q, j]


@kernel
def best_path(T: Any, step: Any, logs: Any, is_visit: Any, back: Any, path: Any) -> None:
    """Viterbi's algorithm: the likeliest states at the visits, with all other nodes summed over.

    `back` is (nodes, K) scratch. `path` means something only at visits.
    """
    K, n = logs.shape
    score, best = np.empty(K), np.empty(K)
    span, product = np.empty((K, K)), np.empty((K, K))  # the kernel since the last visit
    visited = False
    for j in range(n):
        opens = step[j] < 0
        visited &= not opens
        for r in range(K):
            for s in range(K):
                total = 1.0 * opens
                for k in range(0 if opens else K):
                    total += span[r, k] * T[k, s, step[j]]
                product[r, s] = total if is_visit[j] else total * np.exp(logs[s, j])
        for s in range(K if is_visit[j] else 0):
            best[s], back[j, s] = -np.inf, 0
            for r in range(K):
                value = (score[r] if visited else 0.0) + np.log(product[r, s]) + logs[s, j]
                if value > best[s]:
                    best[s], back[j, s] = value, r
        path[j] = 0
        for r in range(K):
            for s in range(K):
                span[r, s] = 1.0 * (r == s) if is_visit[j] else product[r, s]
            if is_visit[j]:
                score[r] = best[r]
                if best[r] > best[path[j]]:
                    path[j] = r
        visited |= is_visit[j]
    state = -1
    for j in range(n - 1, -1, -1):
        if is_visit[j]:
            if state >= 0:
                path[j] = state
            state = back[j, path[j]]
        if step[j] < 0:
            state = -1
