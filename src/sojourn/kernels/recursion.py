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
    z, unit = zeros((P,)), zeros((len(out),))
    live, scored = np.empty((2, K), np.uint64), np.empty(len(scores), np.uint64)
    for block in range(sums.shape[1]):
        clear(unit)
        first, end = block * WIDTH, min((block + 1) * WIDTH, len(unit))
        for i in range(first, end):
            unit[i] = with_lane(full(0.0), i - first, 1.0)
        n_now = 0
        for j in range(np.uint64(len(step))):
            # u is 0 in a state that is ruled out, and in all of them where one is certain.
            now, before, at = j & np.uint64(1), ~j & np.uint64(1), np.uint64(step[j])
            n_before, n_now = n_now if n_now > 1 and step[j] >= 0 else 0, 0
            for s in range(K):
                live[now, n_now] = s
                n_now += alpha[j, s] > 0
            if n_before:
                for p in range(P):
                    total = full(0.0)
                    for k in range(n_before):
                        total += u[live[before, k]] * tangents[1, p, live[before, k], at]
                    z[p] = total * weights[j]
                for i in range(len(rate_slots)):
                    sums[i, block] += z[rate_slots[i, 0]] * design[rate_slots[i, 1], at]
            if n_now < 2:
                continue

            n_rates = P if step[j] >= 0 and first < len(rate_slots) else 0
            if n_rates:
                clear(z)
                for i in range(first, min(end, len(rate_slots))):
                    z[rate_slots[i, 0]] += unit[i] * design[rate_slots[i, 1], at]
            n_scored = 0
            for slot in range(len(scores)):  # few outcomes apply at any one node
                scored[n_scored] = slot
                n_scored += scores[slot, j] != 0
            clear(own)
            for k in range(n_scored):
                q = scored[k]
                for s in range(score_slots[q, 1], score_slots[q, 2]):
                    own[s] += unit[score_slots[q, 0]] * (scores[q, j] * alpha[j, s])
            mean = own_mean = full(0.0)
            for m in range(n_now):
                state, total = live[now, m], full(0.0)
                for k in range(n_before):
                    total += u[live[before, k]] * T[live[before, k], state, at]
                for p in range(n_rates):
                    total += z[p] * tangents[0, p, state, at]
                ahead[state] = total = total * ratio[j, state]
                mean += total * beta[j, state]
                own_mean += own[state] * beta[j, state]
            for m in range(n_now):
                state = live[now, m]
                centred = own[state] - own_mean * alpha[j, state]
                u[state] = total = ahead[state] - mean * alpha[j, state] + centred
                own[state] = (total - 0.5 * centred) * (beta[j, state] * weights[j])
            for k in range(n_scored):
                q = scored[k]
                for s in range(score_slots[q, 1], score_slots[q, 2]):
                    sums[score_slots[q, 0], block] += own[s] * scores[q, j]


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
