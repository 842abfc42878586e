"""Azzalini's marginal model: 2x2 tables from margins and an odds ratio, chained over waves.

A table is four cells, numbered `2 * earlier + later`. A *window* is a value of the outcomes at a
wave and the `order` waves before it, as bits with the newest lowest. A wave has one window for
each way of filling in what is missing. Missing waves and the random intercept are summed out in
the same way: the Hessian is the mean of the complete data's Hessian plus the variance of its
score (Louis's identity).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from sojourn.kernels.compile import inlined, kernel, subroutine

# What one wave's factor depends on, as (predictor, waves back). The predictors are the marginal
# log odds, log psi and log psi2. A factor of order r uses the first `N_LOCAL[r]`.
LOCALS = ((0, 0), (0, 1), (1, 0), (0, 2), (1, 1), (2, 0))
N_LOCAL = (1, 3, 6)
_EXTREME = 1e130  # odds past this would underflow a cell
_NEGLIGIBLE = 36.0  # a node whose log weight is this far below the largest ends the grid


class BinaryHistories(NamedTuple):
    """Subjects' runs of consecutive waves, each beginning and ending with one that was seen."""

    order: int
    starts: np.ndarray  # (subjects + 1) into the waves
    offsets: np.ndarray  # (waves + 1) into `windows`
    windows: np.ndarray
    design: np.ndarray  # (waves, coefficients): the three predictors' designs side by side
    spans: np.ndarray  # (4), unsigned: where each predictor's coefficients begin


class _Scratch(NamedTuple):
    tables: np.ndarray  # (waves, 3, 4): adjacent waves, then two apart given a middle 0 or 1
    share: np.ndarray  # each window's share of the history that it leads to
    posterior: np.ndarray  # each window's probability, given all that was seen
    chance: np.ndarray  # (2, 4): of each history, before and after a wave
    means: np.ndarray  # (2, 4, coefficients): the mean score given each history
    paths: np.ndarray  # (8, coefficients): the same given each window
    slope: np.ndarray  # (3, 6): gradients in the locals of the factor and of its two margins
    curve: np.ndarray  # (6, 6): the factor's Hessian, in the lower triangle


@inlined
def _table(first: float, second: float, psi: float) -> tuple[float, float, float, float]:
    """The cells, from the odds of the two margins. None is found by subtraction."""
    first = min(max(first, 1 / _EXTREME), _EXTREME)
    second = min(max(second, 1 / _EXTREME), _EXTREME)
    not_a, not_b = 1 / (1 + first), 1 / (1 + second)
    a, b = first * not_a, second * not_b
    flipped = psi < 1
    if flipped:
        b, not_b, psi = not_b, b, 1 / psi
    psi = min(psi, _EXTREME)
    u = psi - 1
    d = a - b if a + b < 1 else not_b - not_a
    root = math.sqrt(1 + 2 * u * (a * not_b + b * not_a) + (u * d) ** 2)
    p11 = 2 * psi * a * b / (1 + u * (a + b) + root)
    p00 = 2 * psi * not_a * not_b / (1 + u * (not_a + not_b) + root)
    s, t = a + not_b - psi * d, not_a + b + psi * d
    p10 = (2 * a * not_b if s >= 0 else root - s) / (s + root if s >= 0 else 2 * u)
    p01 = (2 * not_a * b if t >= 0 else root - t) / (t + root if t >= 0 else 2 * u)
    return (p01, p00, p11, p10) if flipped else (p00, p01, p10, p11)


@kernel
def fill_tables(first: Any, second: Any, psi: Any, out: Any) -> None:
    """`out[n]` is the table whose margins have odds `first[n]` and `second[n]`."""
    for n in range(len(out)):
        out[n, 0], out[n, 1], out[n, 2], out[n, 3] = _table(first[n], second[n], psi[n])


def odds_ratio_tables(first: Any, second: Any, psi: Any) -> np.ndarray:
    """Tables (..., 2, 2) with odds ratio `psi`, from the odds of their row and column margins."""
    arrays = np.broadcast_arrays(first, second, psi)
    out = np.empty((arrays[0].size, 4))
    rows, columns, ratios = (np.array(array, dtype=float).ravel() for array in arrays)
    fill_tables(rows, columns, ratios, out)
    return out.reshape(*arrays[0].shape, 2, 2)


@inlined
def _log_cell(table: Any, cell: int) -> Any:
    """Derivatives of a cell's log in the later log odds y, the earlier x, and log psi s.

    Returns those in y, x, s, yy, xy, xx, sy, sx and ss, then those in x and xx of the log of the
    cell's row total. The table is turned to make the cell (1, 1), which spares any branching.
    """
    p0, p1, p2, p3 = table[cell ^ 3], table[cell ^ 2], table[cell ^ 1], table[cell]
    x_sign, y_sign = (cell & 2) - 1.0, 2 * (cell & 1) - 1.0
    a, not_a, b, not_b = p2 + p3, p0 + p1, p1 + p3, p0 + p2
    r0, r1, r2, r3 = 1 / p0, 1 / p1, 1 / p2, 1 / p3
    h = 1 / (r0 + r1 + r2 + r3)
    w0, w1, w2, w3 = h * r0, h * r1, h * r2, h * r3
    low, high = y_sign * b * not_b * (r2 + r3), y_sign * b * not_b * (r0 + r1)
    y = (-w0 * low, w1 * low, -w2 * high, w3 * high)
    low, high = x_sign * a * not_a * (r1 + r3), x_sign * a * not_a * (r0 + r2)
    x = (-w0 * low, -w1 * high, w2 * low, w3 * high)
    sign = x_sign * y_sign
    s = (sign * w0, -sign * w1, -sign * w2, sign * w3)
    return (
        y[3],
        x[3],
        s[3],
        _second(y, y, w3) + y_sign * (not_b - b) * y[3],
        _second(x, y, w3),
        _second(x, x, w3) + x_sign * (not_a - a) * x[3],
        _second(s, y, w3),
        _second(s, x, w3),
        _second(s, s, w3),
        x_sign * not_a,
        -a * not_a,
    )


@inlined
def _second(u: Any, v: Any, share: float) -> Any:
    """A second derivative from first ones, by differentiating the definition of psi twice."""
    return share * (u[0] * v[0] - u[1] * v[1] - u[2] * v[2] + u[3] * v[3]) - u[3] * v[3]


@subroutine
def _add_margin(
    p: Any, cell: int, sign: float, pull: float, at: Any, slope: Any, curve: Any
) -> None:
    """Add one of the two log cells whose difference is a conditional log odds."""
    d = _log_cell(p, cell)
    pair = 3
    for i in range(3):
        slope[at[i]] += sign * d[i]
        for j in range(i + 1):
            curve[max(at[i], at[j]), min(at[i], at[j])] += sign * pull * d[pair]
            pair += 1


@inlined
def _factor(work: Any, t: int, depth: int, window: int) -> None:
    """The derivatives of log P(outcome | the `depth` before it), into `slope[0]` and `curve`."""
    slope, curve, adjacent = work.slope, work.curve, work.tables[t, 0]
    if depth == 0:
        slope[0, 0] = (2 * window - 1) * adjacent[1 - window]
        curve[0, 0] = -adjacent[0] * adjacent[1]
        return
    given, middle = window >> depth, window >> 1 & 1
    table = work.tables[t, 0 if depth == 1 else 1 + middle]
    y, x, s, yy, xy, xx, sy, sx, ss, row_x, row_xx = _log_cell(table, 2 * given + (window & 1))
    x, xx = x - row_x, xx - row_xx
    if depth == 1:
        slope[0, 0], slope[0, 1], slope[0, 2] = y, x, s
        curve[0, 0], curve[1, 0], curve[1, 1] = yy, xy, xx
        curve[2, 0], curve[2, 1], curve[2, 2] = sy, sx, ss
        return
    for i in range(6):
        slope[1, i] = slope[2, i] = 0.0
        for j in range(i + 1):
            curve[i, j] = 0.0
    dy, dx = slope[1], slope[2]
    for bit in range(2):
        sign = 2.0 * bit - 1
        _add_margin(adjacent, 2 * middle + bit, sign, y, (0, 1, 2), dy, curve)
        _add_margin(work.tables[t - 1, 0], 2 * bit + middle, sign, x, (1, 3, 4), dx, curve)
    for i in range(5):
        slope[0, i], curve[5, i] = y * dy[i] + x * dx[i], sy * dy[i] + sx * dx[i]
        for j in range(i + 1):
            curve[i, j] += dy[j] * (yy * dy[i] + xy * dx[i]) + dx[j] * (xy * dy[i] + xx * dx[i])
    slope[0, 5], curve[5, 5] = s, ss


@subroutine
def _forward(data: Any, subject: int, odds: Any, tilt: float, work: Any) -> float:
    """The log-likelihood with every marginal odds times `tilt`. Fills `tables` and `share`."""
    begin, end = data.starts[subject], data.starts[subject + 1]
    tables, chance, share, base = work.tables, work.chance, work.share, data.offsets[begin]
    chance[0, 0] = product = 1.0
    loglik = 0.0
    for t in range(end - begin):
        wave, depth, p = begin + t, min(t, data.order), tables[t, 0]
        own = min(odds[0, wave] * tilt, _EXTREME)
        if depth == 0:
            p[0] = 1 / (1 + own)
            p[1] = own * p[0]
        else:
            p[0], p[1], p[2], p[3] = _table(odds[0, wave - 1] * tilt, own, odds[1, wave])
        mask = (1 << data.order) - 1 if wave < end - 1 else 0
        first, last = data.offsets[wave], data.offsets[wave + 1]
        for history in range(4):
            chance[1, history] = 0.0
        for k in range(first, last):
            window, q = data.windows[k], p
            if depth == 2:
                m, before = window >> 1 & 1, tables[t - 1, 0]
                q = tables[t, 1 + m]
                earlier, later = before[2 + m] / before[m], p[2 * m + 1] / p[2 * m]
                q[0], q[1], q[2], q[3] = _table(earlier, later, odds[2, wave])
            row = 2 * (window >> depth) if depth else 0
            share[k - base] = chance[0, window >> 1] * q[row + (window & 1)] / (q[row] + q[row + 1])
            chance[1, window & mask] += share[k - base]
        total = chance[1, 0] + chance[1, 1] + chance[1, 2] + chance[1, 3]
        if last - first == 1:
            chance[0, data.windows[first] & mask] = share[first - base] = 1.0
        else:
            for k in range(first, last):
                history = data.windows[k] & mask
                share[k - base] /= max(chance[1, history], 1e-300)
                chance[0, history] = chance[1, history] / total
        product *= total
        if product < 1e-20:
            loglik, product = loglik + math.log(product), 1.0
    return loglik + math.log(product)


@subroutine
def _differentiate(
    data: Any, subject: int, weight: float, work: Any, curves: Any, spread: Any
) -> None:
    """After `_forward`: add to the two parts of the Hessian. The score ends in `means[0, 0]`."""
    begin, end = data.starts[subject], data.starts[subject + 1]
    chance, share, posterior, paths = work.chance, work.share, work.posterior, work.paths
    base, size, kept = data.offsets[begin], len(spread), (1 << data.order) - 1
    chance[end & 1, 0] = weight
    for wave in range(end - 1, begin - 1, -1):
        for history in range(4):
            chance[wave & 1, history] = 0.0
        for k in range(data.offsets[wave], data.offsets[wave + 1]):
            history = data.windows[k] & kept if wave < end - 1 else 0
            posterior[k - base] = chance[(wave + 1) & 1, history] * share[k - base]
            chance[wave & 1, data.windows[k] >> 1] += posterior[k - base]

    for c in range(size):
        work.means[(end - begin) & 1, 0, c] = 0.0
    for wave in range(begin, end):
        depth, mask = min(wave - begin, data.order), kept if wave < end - 1 else 0
        before, after = work.means[(end - wave) & 1], work.means[(end - wave + 1) & 1]
        first, last = data.offsets[wave], data.offsets[wave + 1]
        for k in range(first, last):
            window = data.windows[k]
            _factor(work, wave - begin, depth, window)
            path = paths[window] if last - first > 1 else after[window & mask]
            for c in range(size):
                path[c] = before[window >> 1, c]
            # A constant number of locals in each call lets the compiler unroll the loops.
            if depth == 0:
                _add_factor(data, wave, 1, posterior[k - base], work, path, curves)
            elif depth == 1:
                _add_factor(data, wave, 3, posterior[k - base], work, path, curves)
            else:
                _add_factor(data, wave, 6, posterior[k - base], work, path, curves)
        if last - first > 1:
            _merge(data.windows[first:last], mask, first - base, work, after, spread)


@inlined
def _add_factor(
    data: Any, wave: int, n_local: int, weight: float, work: Any, score: Any, curves: Any
) -> None:
    """Carry the factor's gradient to the coefficients, and add its weighted Hessian."""
    at = np.uint64(wave)
    for i in range(n_local):
        predictor, back = LOCALS[i]
        slope, row = work.slope[0, i], np.uint64(wave - back)
        for c in range(data.spans[predictor], data.spans[predictor + 1]):
            score[c] += slope * data.design[row, c]
        for j in range(i + 1):
            curves[i * (i + 1) // 2 + j, at] += weight * work.curve[i, j]


@subroutine
def _merge(windows: Any, mask: int, at: int, work: Any, means: Any, spread: Any) -> None:
    """Average the scores of windows that lead to one history, and add their variance."""
    for window in windows:
        for c in range(len(spread)):
            means[window & mask, c] = 0.0
    for k, window in enumerate(windows):
        for c in range(len(spread)):
            means[window & mask, c] += work.share[at + k] * work.paths[window, c]
    for k, window in enumerate(windows):
        if work.share[at + k] < 1:
            for c in range(len(spread)):
                work.paths[window, c] -= means[window & mask, c]
            _add_outer(work.posterior[at + k], work.paths[window], spread)


@inlined
def _add_outer(weight: float, vector: Any, lower: Any) -> None:
    for i in range(len(vector)):
        for j in range(i + 1):
            lower[i, j] += weight * vector[i] * vector[j]


@subroutine
def _integrate(data: Any, subject: int, odds: Any, sd: float, work: Any) -> Any:
    """The trapezoid rule over the intercept: its log integral, spacing, and first and last node.

    The rule's error falls exponentially once the spacing is below both the posterior's standard
    deviation and the distance to the nearest singularity, which a psi below 1 brings closer.
    """
    begin, end = data.starts[subject], data.starts[subject + 1]
    psi = 1.0
    for wave in range(begin, end):
        psi = min(psi, odds[1, wave], odds[2, wave])
    psi = max(psi, 0.01)
    precision = 1 / sd**2 + (end - begin) / (4 * math.sqrt(psi))
    spacing = min(0.75 / math.sqrt(precision), math.acos(1 - 2 * psi) / 4)
    # Walk outward from 0, up and then down, until the nodes no longer count.
    top, total, node, direction, highest = -np.inf, 0.0, 0, 1, 0
    while True:
        v = node * spacing
        height = _forward(data, subject, odds, math.exp(v), work) - (v / sd) ** 2 / 2
        if height > top:
            total, top = total * math.exp(top - height) + 1, height
        elif height > top - _NEGLIGIBLE:
            total += math.exp(height - top)
        elif direction > 0:
            highest, node, direction = node - 1, 0, -1
        else:
            break
        node += direction
    return top + math.log(total), spacing, node + 1, highest


@kernel
def subject_logliks(data: Any, odds: Any, sd: float, weights: Any, derivatives: bool) -> Any:
    """Each subject's log-likelihood and score, and the weighted Hessian in two parts.

    `odds` (3, waves) is the exponential of the predictors. `sd` is the random intercept's, or 0
    for none; its log variance is then the last coefficient. `curves` (pairs, waves) has the
    second derivatives in the locals, packed by rows of the lower triangle. `spread` has the rest,
    in the lower triangle of the coefficients.
    """
    n, size, longest, most = len(weights), data.design.shape[1], 0, 0
    for s in range(n):
        begin, end = data.starts[s], data.starts[s + 1]
        longest = max(longest, end - begin)
        most = max(most, data.offsets[end] - data.offsets[begin])
    work = _Scratch(
        np.empty((longest, 3, 4)),
        np.empty(most),
        np.empty(most),
        np.empty((2, 4)),
        np.empty((2, 4, size)),
        np.empty((8, size)),
        np.empty((3, 6)),
        np.empty((6, 6)),
    )
    n_pairs = N_LOCAL[data.order] * (N_LOCAL[data.order] + 1) // 2
    loglik, scores = np.empty(n), np.zeros((n * derivatives, size))
    curves, spread = np.zeros((n_pairs * derivatives, odds.shape[1])), np.zeros((size, size))
    score = work.means[0, 0]
    for s in range(n):
        if sd == 0:
            loglik[s] = _forward(data, s, odds, 1.0, work)
            if derivatives:
                _differentiate(data, s, weights[s], work, curves, spread)
                for c in range(size):
                    scores[s, c] = score[c]
            continue
        log_sum, spacing, lowest, highest = _integrate(data, s, odds, sd, work)
        loglik[s] = log_sum + math.log(spacing / (sd * math.sqrt(2 * math.pi)))
        if not derivatives:
            continue
        for node in range(lowest, highest + 1):
            half_square = (node * spacing / sd) ** 2 / 2
            height = _forward(data, s, odds, math.exp(node * spacing), work) - half_square
            mass = math.exp(height - log_sum)
            _differentiate(data, s, weights[s] * mass, work, curves, spread)
            score[size - 1] = half_square - 0.5
            spread[size - 1, size - 1] -= weights[s] * mass * half_square
            _add_outer(weights[s] * mass, score, spread)
            for c in range(size):
                scores[s, c] += mass * score[c]
        _add_outer(-weights[s], scores[s], spread)
    return loglik, scores, curves, spread
