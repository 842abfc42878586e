"""The panel kernel: `f = a' exp(Qt) b` for many intervals, with derivatives in the log rates.

Q is uniformised: `R = I + Q/L`, with L the largest exit rate, and `f = sum_k w_k a' R^k b` with
Poisson weights. No term is negative, so small probabilities keep their relative accuracy.
Where `L t` is large the series covers a short step, which is then squared.

Letters: K states, P transitions, `v_k = a' R^k`, `g_k = w_k b + R g_{k+1}`. Each local value is
`Lanes`: one number for each row of a block.
"""

from typing import Any, NamedTuple

import numpy as np

from sojourn.kernels.compile import allocating_subroutine, inlined, kernel, subroutine
from sojourn.kernels.interpreted import interpretable
from sojourn.kernels.lanes import (
    WIDTH,
    any_above,
    blocks,
    clear,
    exp,
    full,
    gathered,
    log,
    maximum,
    padded,
    unless_above,
    zeros,
)

TOLERANCE = 1e-12  # bound on the omitted tail, relative to the result
STIFF = 100.0  # past this L t, squaring is cheaper than the series
_UNEVEN = 4.0  # below this L t, no series is long enough to hold up its block
STEP_TERMS = 15  # enough for a step with L h <= 1/2
MAX_SQUARINGS = 200
INSTANT = 1e25  # a rate this many times faster than its interval is infinite to working precision


class Graph(NamedTuple):
    """Allowed transitions. Indices are unsigned, which spares a wrap-around test at each use."""

    source: np.ndarray
    target: np.ndarray
    incoming: np.ndarray  # transitions, sorted by target
    incoming_end: np.ndarray  # where each state's run in `incoming` ends
    n_transient: int  # states from here on have no exits, so no rate depends on being in them

    @classmethod
    def of(cls, source: Any, target: Any, n_states: int) -> "Graph":
        ends = np.cumsum(np.bincount(target, minlength=n_states))
        arrays = source, target, np.argsort(target, kind="stable"), ends
        source, target, incoming, run_ends = (np.array(a, dtype=np.uint64) for a in arrays)
        return cls(source, target, incoming, run_ends, int(source.max()) + 1)

    @property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        return self.source.astype(np.intp), self.target.astype(np.intp)

    @property
    def allowed(self) -> np.ndarray:
        allowed = np.zeros((len(self.incoming_end),) * 2, dtype=bool)
        allowed[self.edges] = True
        return allowed


class Ends(NamedTuple):
    """What is known at both ends of each interval, as rows of a table of state weights."""

    table: np.ndarray  # (m, K)
    first: np.ndarray  # (n,) int32: a = table[first]
    last: np.ndarray  # (n,) int32: b = table[last]
    entered: np.ndarray  # (n,) 1.0 where `last` was entered at that instant, else 0.0

    def take(self, rows: np.ndarray) -> "Ends":
        return Ends(self.table, *(column[rows] for column in self[1:]))


def interval_logliks(
    graph: Graph, rates: np.ndarray, gaps: np.ndarray, ends: Ends, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`log f` for each interval (n), its gradient (P, n) and its packed Hessian (P(P+1)/2, n).

    `rates` is (P, n). Derivatives above `order` come back empty. The Hessian is the lower
    triangle, row by row. Rows in order of gap are fastest, as a block runs to its longest series.
    """
    loglik, gradient, hessian = _evaluate(graph, rates, gaps, ends, order, tangents=False)
    return loglik, gradient, hessian


def interval_tangents(
    graph: Graph, rates: np.ndarray, gaps: np.ndarray, ends: Ends
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradient and Hessian of `interval_logliks`, and what links an interval to its neighbours.

    That is the derivatives in each log rate of `a' exp(Qt)` and of `exp(Qt) b`, over f, as
    (2, P, K, n). No interval may end on an entry.
    """
    _, gradient, hessian, tangents = _evaluate(graph, rates, gaps, ends, 2, tangents=True)
    return gradient, hessian, tangents


def _evaluate(
    graph: Graph, rates: np.ndarray, gaps: np.ndarray, ends: Ends, order: int, tangents: bool
) -> list[np.ndarray]:
    """A block runs to its longest series, so a few fast rows among slow ones are put together."""
    if order and (loads := rates.max(axis=0, initial=0.0) * gaps).max(initial=0.0) > _UNEVEN:
        loads[~(loads <= STIFF)] = 0.0
        if padded(loads).reshape(-1, WIDTH).max(axis=1).mean() > 1.5 * loads.mean() + 1:
            rows = np.argsort(loads)
            sorted_rows = rates.take(rows, axis=1), gaps[rows], ends.take(rows)
            back = np.empty_like(rows)
            back[rows] = np.arange(len(rows))
            found = _in_blocks(graph, *sorted_rows, order, tangents)
            return [result.take(back, axis=-1) for result in found]
    return _in_blocks(graph, rates, gaps, ends, order, tangents)


def _in_blocks(
    graph: Graph, rates: np.ndarray, gaps: np.ndarray, ends: Ends, order: int, tangents: bool
) -> list[np.ndarray]:
    def outputs(n: int) -> list[Any]:
        P, K = len(rates), len(graph.incoming_end)
        return [
            np.empty(n),
            np.empty((P * (order > 0), n)),
            np.empty((P * (P + 1) // 2 * (order > 1), n)),
            np.empty((2 * tangents, P, K, n)),
        ]

    n = len(gaps)
    rates, gaps = padded(rates), padded(gaps)
    ends = Ends(ends.table, *map(padded, ends[1:]))
    results, loads = outputs(len(gaps)), np.empty(len(gaps))
    _by_series(graph, rates, gaps, ends, order, loads, *results)
    if not loads.max(initial=0.0) <= STIFF:
        stiff = np.flatnonzero(~(loads <= STIFF))
        results[0][stiff] = -np.inf
        stiff = stiff[~np.isnan(rates[:, stiff]).any(axis=0)]
        if len(stiff):
            rows = padded(stiff[np.argsort(loads[stiff], kind="stable")])
            squared = outputs(len(rows))
            capped = np.minimum(rates.take(rows, axis=1), INSTANT / gaps[rows])
            _by_squaring(graph, capped, gaps[rows], ends.take(rows), order, *squared)
            for result, part in zip(results[: 3 + tangents], squared, strict=False):
                result[..., rows] = part
    return [result[..., :n] for result in results[: 3 + tangents]]


def transition_matrices(
    graph: Graph, rates: np.ndarray, gaps: np.ndarray, discount: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`exp(Qt)` as (K, K, n) and, given a discount rate, `int_0^t exp((Q - discount) u) du`."""
    n, n_states = len(gaps), len(graph.incoming_end)
    rates, gaps = padded(rates), padded(gaps)
    matrices = np.empty((n_states, n_states, len(gaps)))
    integrals = np.empty((0 if discount is None else n_states, n_states, len(gaps)))
    _matrices(graph, rates, gaps, float(discount or 0.0), matrices, integrals)
    return matrices[..., :n], integrals[..., :n]


def carried(
    graph: Graph, rates: np.ndarray, gaps: np.ndarray, initial: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Follow `initial` (K, n) through pieces with `rates` (pieces, P, n) and `gaps` (pieces, n).

    This gives the occupancy at the end of each piece and the time in each state until then, both
    as (pieces, K, n). It forms no matrix, and gives None if a piece is stiff and needs one.
    """
    n, rates, gaps = gaps.shape[1], padded(rates), padded(gaps)
    occupancy, stays = np.empty((2, len(gaps), len(initial), gaps.shape[1]))
    if _carry(graph, rates, gaps, padded(initial), occupancy, stays):
        return occupancy[..., :n], stays[..., :n]
    return None


@subroutine
def _uniformise(graph: Graph, rates: Any, block: int, jump: Any, stay: Any) -> Any:
    """Fill R, as `jump` off the diagonal and `stay` on it, and return L."""
    clear(stay)
    for p in range(len(jump)):
        stay[graph.source[p]] += rates[p, block]
    fastest = full(1e-300)
    for r in range(len(stay)):
        fastest = maximum(fastest, stay[r])
    inverse = 1.0 / fastest
    for p in range(len(jump)):
        jump[p] = rates[p, block] * inverse
    for r in range(len(stay)):
        stay[r] = (fastest - stay[r]) * inverse
    return fastest


@subroutine
def _read_ends(
    graph: Graph, ends: Ends, rates: Any, block: int, a: Any, b: Any, direct: Any
) -> None:
    """Fill a and b. For an exact entry b holds rates, whose derivatives go in `direct`."""
    for r in range(len(a)):
        a[r] = gathered(ends.table, ends.first, block, r)
        b[r] = gathered(ends.table, ends.last, block, r)
    entered = blocks(ends.entered)[block]
    for p in range(len(direct)):
        direct[p] = entered * rates[p, block] * b[graph.target[p]]
    for r in range(len(b)):
        b[r] *= 1.0 - entered
    for p in range(len(direct)):
        b[graph.source[p]] += direct[p]


@inlined
def _advance(graph: Graph, jump: Any, stay: Any, v: Any, k: int) -> None:
    """`v[k + 1] = v[k] R`."""
    begin = np.uint64(0)
    for s in range(len(stay)):
        total = v[k, s] * stay[s]
        end = graph.incoming_end[s]
        for edge in range(begin, end):
            p = graph.incoming[edge]
            total += v[k, graph.source[p]] * jump[p]
        v[k + 1, s] = total
        begin = end


@subroutine
def _series(graph: Graph, jump: Any, stay: Any, load: Any, b: Any, w: Any, v: Any) -> Any:
    """Run v and w forward from `v[0]`; return the number of terms and `f exp(L t)`."""
    largest, total = full(0.0), full(0.0)
    for r in range(len(b)):
        largest = maximum(largest, b[r])
    w[0] = full(1.0)
    for k in range(len(w) - 1):
        term = full(0.0)
        for r in range(len(b)):
            term += v[k, r] * b[r]
        total += w[k] * term
        w[k + 1] = w[k] * load * (1.0 / (k + 1))
        # The tail is below a geometric series of ratio load / (k + 2).
        if not any_above(w[k + 1] * largest, TOLERANCE * total * (1.0 - load * (1.0 / (k + 2)))):
            return k + 1, total
        _advance(graph, jump, stay, v, k)
    return len(w) - 1, total


class _Scratch(NamedTuple):
    g: Any  # (2, K)
    pull: Any  # (P, terms): the derivative of f in log rate p, per unit of v_k[source]
    dv: Any  # (terms, K, 2): derivatives of v in two log rates
    first: Any  # (P,): df
    second: Any  # (P, P): d2f = second + second' + diag(first)
    tangents: Any  # (P, K): the derivatives of a' exp(Qt); empty if not wanted


@allocating_subroutine
def _scratch(n_states: int, n_rates: int, terms: int, n_tangents: Any) -> _Scratch:
    return _Scratch(
        zeros((2, n_states)),
        zeros((n_rates, terms)),
        zeros((terms, n_states, 2)),
        zeros((n_rates,)),
        zeros((n_rates, n_rates)),
        zeros((n_tangents, n_states)),
    )


@subroutine
def _differentiate(
    graph: Graph,
    jump: Any,
    stay: Any,
    terms: int,
    w: Any,
    v: Any,
    b: Any,
    direct: Any,
    order: int,
    scratch: _Scratch,
) -> None:
    """Add the derivatives of `sum_k w_k v_k b` to `scratch.first` and `scratch.second`."""
    g, pull, dv, first, second, tangents = scratch
    source, target = graph.source, graph.target
    clear(g)
    for k in range(terms - 1, -1, -1):
        now, later = k & 1, 1 - (k & 1)
        for r in range(len(stay)):
            g[now, r] = w[k] * b[r] + stay[r] * g[later, r]
        for p in range(len(jump)):
            r, s = source[p], target[p]
            g[now, r] += jump[p] * g[later, s]
            change = jump[p] * (g[later, s] - g[later, r]) + w[k] * direct[p]
            pull[p, np.uint64(k)] = change
            first[p] += v[np.uint64(k), r] * change
    if order < 2:
        return
    # Two tangents at a time share their loads, which are what limits the speed.
    followed = len(stay) if len(tangents) else graph.n_transient
    for even in range(0, len(jump), 2):
        pair: Any = np.uint64(even), np.uint64(min(even + 1, len(jump) - 1))
        p, u = pair
        for k in range(terms - 1):
            begin = np.uint64(0)
            for s in range(followed):
                one, two = dv[k, s, 0] * stay[s], dv[k, s, 1] * stay[s]
                end = graph.incoming_end[s]
                for edge in range(begin, end):
                    q = graph.incoming[edge]
                    one += dv[k, source[q], 0] * jump[q]
                    two += dv[k, source[q], 1] * jump[q]
                dv[k + 1, s, 0], dv[k + 1, s, 1], begin = one, two, end
            for side, q in enumerate(pair):
                flow = v[k, source[q]] * jump[q]
                dv[k + 1, source[q], side] -= flow
                if target[q] < followed:
                    dv[k + 1, target[q], side] += flow
        for q in range(len(jump)):
            one, two, r = second[p, q], second[u, q], source[q]
            for k in range(1, terms):
                one += dv[k, r, 0] * pull[q, k]
                two += dv[k, r, 1] * pull[q, k]
            second[p, q], second[u, q] = one, two
        for r in range(len(stay) if len(tangents) else 0):
            one = two = full(0.0)
            for k in range(1, terms):
                one += dv[k, r, 0] * w[k]
                two += dv[k, r, 1] * w[k]
            tangents[p, r], tangents[u, r] = one, two


@subroutine
def _series_tangents(
    graph: Graph, jump: Any, stay: Any, terms: int, f: Any, scratch: _Scratch, block: int, out: Any
) -> None:
    """Copy out the forward tangents, and run the derivative of g back to give the others."""
    dg, inverse = scratch.g, 1.0 / f
    for p in range(len(jump)):
        clear(dg)
        for k in range(terms - 1, -1, -1):
            now, later = k & 1, 1 - (k & 1)
            for r in range(graph.n_transient):
                dg[now, r] = stay[r] * dg[later, r]
            for q in range(len(jump)):
                dg[now, graph.source[q]] += jump[q] * dg[later, graph.target[q]]
            dg[now, graph.source[p]] += scratch.pull[p, k]
        for r in range(len(stay)):
            out[0, p, r, block] = scratch.tangents[p, r] * inverse
            out[1, p, r, block] = dg[0, r] * inverse


@inlined
def _column_dot(v: Any, r: int, weights: Any, terms: int) -> Any:
    total = full(0.0)
    for k in range(terms):
        total += v[k, r] * weights[k]
    return total


@subroutine
def _write(
    f: Any, shift: Any, scratch: _Scratch, block: int, loglik: Any, gradient: Any, hessian: Any
) -> None:
    """Turn the derivatives of f into those of `log f - shift`, and reset them."""
    first, second = scratch.first, scratch.second
    blocks(loglik)[block] = log(f) - shift
    inverse = 1.0 / f
    for p in range(len(gradient)):
        first[p] *= inverse
        gradient[p, block] = first[p]
    if len(hessian):
        pair = 0
        for p in range(len(first)):
            for q in range(p + 1):
                hessian[pair, block] = (second[p, q] + second[q, p]) * inverse - first[p] * first[q]
                pair += 1
            hessian[pair - 1, block] += first[p]
        clear(second)
    clear(first)


@interpretable
@kernel
def _by_series(
    graph: Graph,
    rates: Any,
    gaps: Any,
    ends: Ends,
    order: int,
    loads: Any,
    loglik: Any,
    gradient: Any,
    hessian: Any,
    tangents: Any,
) -> None:
    """Fill `loads`, and the results of all but the stiff rows."""
    K, P = len(graph.incoming_end), len(rates)
    q, t, slopes, curvatures = blocks(rates), blocks(gaps), blocks(gradient), blocks(hessian)
    jump, direct, stay, a, b = zeros((P,)), zeros((P,)), zeros((K,)), zeros((K,)), zeros((K,))
    room, followed = 32 + K, P if len(tangents) else 0
    w, v, scratch = zeros((room,)), zeros((room, K)), _scratch(K, P, room, followed)
    for block in range(len(t)):
        load = _uniformise(graph, q, block, jump, stay) * t[block]
        blocks(loads)[block] = load
        load = unless_above(load, STIFF)
        _read_ends(graph, ends, q, block, a, b, direct)
        while True:
            for r in range(K):
                v[0, r] = a[r]
            terms, f = _series(graph, jump, stay, load, b, w, v)
            if terms < room - 1 or room > 8 * STIFF:
                break
            room *= 2
            w, v, scratch = zeros((room,)), zeros((room, K)), _scratch(K, P, room, followed)
        if order > 0:
            _differentiate(graph, jump, stay, terms, w, v, b, direct, order, scratch)
        if len(tangents):
            _series_tangents(graph, jump, stay, terms, f, scratch, block, blocks(tangents))
        _write(f, load, scratch, block, loglik, slopes, curvatures)


@subroutine
def _halvings(load: Any) -> int:
    count = 0
    while count < MAX_SQUARINGS and any_above(load, full(0.5)):
        load *= 0.5
        count += 1
    return count


@subroutine
def _poisson(load: Any, w: Any) -> None:
    w[0] = total = full(1.0)
    for k in range(1, len(w)):
        w[k] = w[k - 1] * load * (1.0 / k)
        total += w[k]
    inverse = 1.0 / total
    for k in range(len(w)):
        w[k] *= inverse


@subroutine
def _powers(graph: Graph, jump: Any, stay: Any, v: Any) -> None:
    """`v[r, k]` = row r of `R^k`."""
    for r in range(len(v)):
        row = v[r]
        row[0, r] = full(1.0)
        for k in range(len(row) - 1):
            _advance(graph, jump, stay, row, k)


@subroutine
def _weighted_powers(v: Any, w: Any, out: Any) -> None:
    for r in range(len(out)):
        for s in range(len(out)):
            out[r, s] = _column_dot(v[r], s, w, len(w))


@subroutine
def _add_product(left: Any, right: Any, out: Any) -> None:
    for r in range(len(out)):
        for s in range(len(out)):
            total = out[r, s]
            for u in range(len(out)):
                total += left[r, u] * right[u, s]
            out[r, s] = total


@subroutine
def _transpose(matrix: Any, out: Any) -> None:
    for r in range(len(out)):
        for s in range(len(out)):
            out[r, s] = matrix[s, r]


@inlined
def _row_sum(matrix: Any, r: int) -> Any:
    total = full(0.0)
    for s in range(len(matrix)):
        total += matrix[r, s]
    return total


@subroutine
def _square(matrix: Any, out: Any) -> None:
    """Rows are rescaled to sum to 1, or their rounding error would double at every squaring."""
    clear(out)
    _add_product(matrix, matrix, out)
    for r in range(len(out)):
        inverse = 1.0 / _row_sum(out, r)
        for s in range(len(out)):
            out[r, s] *= inverse


@subroutine
def _adjoints(M: Any, G: Any, levels: int, work: Any) -> None:
    """Carry `G[i] = df/dM[i]` down from `levels`, where `M[i + 1] = M[i]^2`."""
    for i in range(levels - 1, -1, -1):
        _transpose(M[i], work)
        clear(G[i])
        _add_product(G[i + 1], work, G[i])
        _add_product(work, G[i + 1], G[i])
        # Changes in M have rows that sum to 0, so a row's mean only carries rounding error.
        for r in range(len(work)):
            mean = full(0.0)
            for s in range(len(work)):
                mean += M[i, r, s] * G[i, r, s]
            for s in range(len(work)):
                G[i, r, s] -= mean


@subroutine
def _square_tangents(M: Any, G: Any, levels: int, dM: Any, second: Any, work: Any) -> None:
    """Carry the derivatives `dM` of `M[0]` up to `M[levels]`, adding their cross terms."""
    P, K = dM.shape[0], dM.shape[1]
    turned, product = work[0], work[1]
    for i in range(levels):
        for p in range(P):
            _transpose(dM[p], turned)
            clear(product)
            _add_product(turned, G[i + 1], product)
            for q in range(P):
                total = second[p, q]
                for r in range(K):
                    for s in range(K):
                        total += product[r, s] * dM[q, r, s]
                second[p, q] = total
        for p in range(P):
            clear(product)
            _add_product(dM[p], M[i], product)
            _add_product(M[i], dM[p], product)
            for r in range(K):
                drift = _row_sum(product, r)
                for s in range(K):
                    dM[p, r, s] = product[r, s] - drift * M[i + 1, r, s]


@subroutine
def _squared_tangents(dM: Any, a: Any, b: Any, f: Any, block: int, out: Any) -> None:
    for p in range(len(dM)):
        for r in range(len(a)):
            forward = backward = full(0.0)
            for s in range(len(a)):
                forward += a[s] * dM[p, s, r]
                backward += dM[p, r, s] * b[s]
            out[0, p, r, block], out[1, p, r, block] = forward / f, backward / f


@interpretable
@kernel
def _by_squaring(
    graph: Graph,
    rates: Any,
    gaps: Any,
    ends: Ends,
    order: int,
    loglik: Any,
    gradient: Any,
    hessian: Any,
    tangents: Any,
) -> None:
    K, P = len(graph.incoming_end), len(rates)
    q, t, slopes, curvatures = blocks(rates), blocks(gaps), blocks(gradient), blocks(hessian)
    jump, direct, stay, a, b = zeros((P,)), zeros((P,)), zeros((K,)), zeros((K,)), zeros((K,))
    w, v, scratch = zeros((STEP_TERMS,)), zeros((K, STEP_TERMS, K)), _scratch(K, P, STEP_TERMS, P)
    dM, work, no_direct = zeros((P, K, K)), zeros((2, K, K)), zeros((P,))
    M, G = zeros((1, K, K)), zeros((1, K, K))
    for block in range(len(t)):
        load = _uniformise(graph, q, block, jump, stay) * t[block]
        _read_ends(graph, ends, q, block, a, b, direct)
        levels = _halvings(load)
        if levels >= len(M):
            M, G = zeros((levels + 4, K, K)), zeros((levels + 4, K, K))
        _poisson(load * 0.5**levels, w)
        _powers(graph, jump, stay, v)
        _weighted_powers(v, w, M[0])
        for i in range(levels):
            _square(M[i], M[i + 1])
        f = full(0.0)
        for r in range(K):
            for s in range(K):
                G[levels, r, s] = a[r] * b[s]
                f += G[levels, r, s] * M[levels, r, s]
        if order > 0:
            _adjoints(M, G, levels, work[0])
            for r in range(graph.n_transient):
                _differentiate(
                    graph, jump, stay, len(w), w, v[r], G[0, r], no_direct, order, scratch
                )
                for p in range(P):
                    scratch.first[p] += a[r] * M[levels, r, graph.source[p]] * direct[p]
                    for s in range(K):
                        dM[p, r, s] = scratch.tangents[p, s]
        if order > 1:
            _square_tangents(M, G, levels, dM, scratch.second, work)
            for p in range(P):
                for u in range(P):
                    scratch.second[p, u] += _column_dot(dM[p], graph.source[u], a, K) * direct[u]
        if len(tangents):
            _squared_tangents(dM, a, b, f, block, blocks(tangents))
        _write(f, full(0.0), scratch, block, loglik, slopes, curvatures)


@interpretable
@kernel
def _matrices(
    graph: Graph, rates: Any, gaps: Any, discount: float, matrices: Any, integrals: Any
) -> None:
    K, P = len(graph.incoming_end), len(rates)
    q, t, out, out_integral = blocks(rates), blocks(gaps), blocks(matrices), blocks(integrals)
    terms = max(STEP_TERMS, K + 10)  # a move across K states begins at term K - 1
    jump, stay, w, v = zeros((P,)), zeros((K,)), zeros((terms,)), zeros((K, terms, K))
    M, squared, integral = zeros((K, K)), zeros((K, K)), zeros((K, K))
    for block in range(len(t)):
        fastest = _uniformise(graph, q, block, jump, stay)
        levels = _halvings((fastest + discount) * t[block])
        step = t[block] * 0.5**levels
        _powers(graph, jump, stay, v)
        _poisson(fastest * step, w)
        _weighted_powers(v, w, M)
        if len(integrals):
            _time_weights(fastest, discount, step, w)
            _weighted_powers(v, w, integral)
        for _ in range(levels):
            if len(integrals):
                clear(squared)
                _add_product(M, integral, squared)
                decay = exp(-discount * step) if discount else full(1.0)
                for r in range(K):
                    for s in range(K):
                        integral[r, s] += decay * squared[r, s]
                step *= 2.0
            _square(M, squared)
            M, squared = squared, M
        for r in range(K):
            for s in range(K):
                out[r, s, block] = M[r, s]
                if len(integrals):
                    out_integral[r, s, block] = integral[r, s]


@interpretable
@kernel
def _carry(graph: Graph, rates: Any, gaps: Any, initial: Any, occupancy: Any, stays: Any) -> bool:
    K, P, q, t = len(initial), rates.shape[1], blocks(rates), blocks(gaps)
    jump, stay, v = zeros((P,)), zeros((K,)), zeros((int(3 * STIFF) + K, K))
    ends, totals, spent = blocks(occupancy), blocks(stays), zeros((K,))
    for block in range(t.shape[1]):
        for r in range(K):
            v[0, r], spent[r] = blocks(initial)[r, block], full(0.0)
        for piece in range(len(t)):
            load = _uniformise(graph, q[piece], block, jump, stay) * t[piece, block]
            if any_above(load, full(STIFF)):
                return False
            _carry_once(graph, jump, stay, load, t[piece, block], v, spent)
            for r in range(K):
                ends[piece, r, block], totals[piece, r, block] = v[0, r], spent[r]
    return True


@inlined
def _carry_once(
    graph: Graph, jump: Any, stay: Any, load: Any, gap: Any, v: Any, spent: Any
) -> None:
    """Move `v[0]` on by one piece, and add the time in each state to `spent`."""
    weight, total, terms = full(1.0), full(1.0), 0
    while terms < len(stay) + 2 or any_above(weight, 0.01 * TOLERANCE * total):
        _advance(graph, jump, stay, v, terms)
        terms += 1
        weight *= load * (1.0 / terms)
        total += weight
    inverse = 1.0 / total
    for r in range(len(stay)):
        # By Horner's rule. Each of k events' k + 1 sojourns takes an equal share of the gap.
        after, since, held = v[terms, r], full(0.0), full(0.0)
        for k in range(terms, 0, -1):
            after = v[k - 1, r] + after * (load * (1.0 / k))
        weight = inverse * gap
        for k in range(terms):
            since += v[k, r]
            held += weight * since
            weight *= load * (1.0 / (k + 2))
        v[0, r], spent[r] = after * inverse, spent[r] + held


@subroutine
def _time_weights(fastest: Any, discount: float, step: Any, w: Any) -> None:
    """`w_k`: the discounted time in one step that passes between events k and k + 1."""
    rate = fastest + discount
    _poisson(rate * step, w)
    tail = full(0.0)
    for k in range(len(w) - 1, -1, -1):
        tail += w[k] * step * (1.0 / (k + 1))
        w[k] = tail
    undiscounted = full(1.0)
    for k in range(len(w)):
        w[k] *= undiscounted
        undiscounted *= fastest / rate
