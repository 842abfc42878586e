"""Sums over risk sets, and products of step hazards with their derivatives."""

import math
from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel, subroutine

_CERTAIN = 30.0  # a hazard in one step past which nobody stays
_PART = 0.25  # of a step's hazard, in one series
_NEGLIGIBLE = 1e-11


@kernel
def risk_totals(values: Any, first: Any, last: Any, count: int) -> Any:
    """Sums of (columns, rows) at `count` times. Row i counts from `first[i]` to `last[i] - 1`."""
    totals = np.empty((len(values), count))
    carried = np.zeros(count + 1, dtype=np.int64)  # rows at risk at one time and the one before
    for i in range(len(last)):
        if first[i] + 1 < last[i]:
            carried[first[i] + 1] += 1
            carried[last[i]] -= 1
    for k in range(count):
        carried[k + 1] += carried[k]
    for column in range(len(values)):
        joining, leaving = np.zeros(count + 1), np.zeros(count + 1)
        for i in range(len(last)):
            if first[i] < last[i]:
                joining[last[i]] += values[column, i]
                if first[i]:
                    leaving[first[i]] += values[column, i]
        running = 0.0
        for k in range(count, 0, -1):
            # Where nobody is carried over, as between strata, no rounding error is either.
            running = joining[k] + (running - leaving[k] if carried[k] else 0.0)
            totals[column, k - 1] = running
    return totals


@kernel
def sums_at_risk(steps: Any, stratum: Any, first: Any, last: Any) -> Any:
    """For each row, the sum of `steps` from `first` to `last - 1`, which lie in one stratum."""
    before, sums = np.zeros(len(steps)), np.zeros(len(last))
    for k in range(1, len(steps)):
        if stratum[k] == stratum[k - 1]:
            before[k] = before[k - 1] + steps[k - 1]
    for i in range(len(last)):
        if first[i] < last[i]:
            sums[i] = before[last[i] - 1] - before[first[i]] + steps[last[i] - 1]
    return sums


@kernel
def level_products(
    codes: Any,
    risk: Any,
    first: Any,
    last: Any,
    by_first: Any,
    ended: Any,
    sums: Any,
    block: Any,
    size: int,
) -> tuple[Any, Any]:
    """Over the terms of a partial likelihood, the levels' shares of the risk: their products with
    each other, and their sums with the hazard in each `block` of times.

    Rows are in order of `last`. `sums` (3, times) are those of f^0, f^1 and f^2, times the weight
    over the squared total risk, where the proportion f of the tied events has left. A row's
    products are a difference of one running sum, so no array has both levels and times.
    """
    products, by_block = np.zeros((size, size)), np.zeros((block[-1] + 1, size))
    at_risk, events, running = np.zeros(size), np.zeros(size), np.zeros(size)
    joined, left = len(last), len(last)
    for k in range(len(block) - 1, -1, -1):
        stop, plain, tied, twice = joined, sums[0, k], sums[1, k], sums[2, k]
        while joined and last[joined - 1] > k:
            joined -= 1
            if first[joined] < last[joined]:
                own, value = products[codes[joined]], risk[joined]
                at_risk[codes[joined]] += value
                events[codes[joined]] += value * ended[joined]
                for g in range(size):
                    own[g] -= value * running[g]
        summed = by_block[block[k]]
        for g in range(size):
            step = plain * at_risk[g] - tied * events[g]
            running[g] += step
            summed[g] += step
        for i in range(joined, stop):
            if tied and ended[i]:
                own, value = products[codes[i]], risk[i]
                for g in range(size):
                    own[g] += value * (twice * events[g] - tied * at_risk[g])
        for i in range(joined, stop):
            events[codes[i]] = 0.0
        while left and first[by_first[left - 1]] >= k:
            left -= 1
            i = by_first[left]
            if first[i] < last[i]:
                own, value = products[codes[i]], risk[i]
                at_risk[codes[i]] -= value
                for g in range(size):
                    own[g] += value * running[g]
    return products, by_block


@subroutine
def _divided(hazards: Any, source: Any, leaving: Any) -> tuple[int, int]:
    """Make (transitions, rows) those of one part of a step. Returns the parts and series terms."""
    leaving[:] = 0.0
    for j in range(len(source)):
        for i in range(hazards.shape[1]):
            leaving[source[j], i] += hazards[j, i]
    most = 0.0
    for state in range(len(leaving)):
        for i in range(hazards.shape[1]):
            most = max(most, leaving[state, i])
    parts = 1
    if most > _PART:
        most = min(most, _CERTAIN)
        parts = math.ceil(most / _PART)
        for j in range(len(source)):
            for i in range(hazards.shape[1]):
                hazards[j, i] /= parts * max(leaving[source[j], i] / _CERTAIN, 1.0)
    terms, size = 0, 2 * most / parts
    while size > _NEGLIGIBLE or (not terms and size > 0):
        terms += 1
        size *= 2 * most / parts / (terms + 1)
    return parts, terms


@subroutine
def _forward(
    now: Any,
    hazards: Any,
    source: Any,
    target: Any,
    terms: int,
    work: Any,
    entered: Any,
    worth: float,
) -> None:
    """Multiply (states, rows) by exp(A), and add what flows in, times `worth`, to `entered`."""
    size, rows = now.shape
    for state in range(size):
        for i in range(rows):
            work[0, state, i] = now[state, i]
    for n in range(terms):
        term, following, share = work[n % 2], work[1 - n % 2], 1.0 / (n + 1)
        following[:] = 0.0
        for j in range(len(source)):
            held, rate = term[source[j]], hazards[j]
            lost, gained, tally = following[source[j]], following[target[j]], entered[target[j]]
            for i in range(rows):
                lost[i] -= held[i] * rate[i] * share
            for i in range(rows):
                gained[i] += held[i] * rate[i] * share
            if worth:
                for i in range(rows):
                    tally[i] += held[i] * rate[i] * share * worth
        for state in range(size):
            for i in range(rows):
                now[state, i] += following[state, i]


@kernel
def stepped_values(
    source: Any,
    target: Any,
    base: Any,
    risk: Any,
    segment: Any,
    clock: Any,
    worth: Any,
    upto: Any,
    ends: Any,
    payoff: Any,
    initial: Any,
) -> Any:
    """Expected payoffs (times, labels, rows) of a chain that moves only in steps.

    Step k has the hazards `base[k, j] * risk[segment[k], j, row]`. Time t counts `upto[t]` steps.
    `clock` is the discounted time at the start and at each step, and `ends` that at each time.
    `payoff` is (3, states, labels): for the last state, for time in a state, and for an entry to
    it, which counts `worth[k]` times. `initial` is (states, rows).
    """
    size, rows = initial.shape
    now, hazards = initial.copy(), np.empty((len(source), rows))
    lived, entered, leaving = np.zeros_like(now), np.zeros_like(now), np.zeros_like(now)
    work, out = np.empty((2, size, rows)), np.zeros((len(upto), payoff.shape[2], rows))
    done = 0
    for t in range(len(upto)):
        for k in range(done, upto[t]):
            for state in range(size):
                for i in range(rows):
                    lived[state, i] += now[state, i] * (clock[k + 1] - clock[k])
            for j in range(len(source)):
                for i in range(rows):
                    hazards[j, i] = base[k, j] * risk[segment[k], j, i]
            parts, terms = _divided(hazards, source, leaving)
            for _ in range(parts):
                _forward(now, hazards, source, target, terms, work, entered, worth[k])
        done = upto[t]
        for state in range(size):
            for label in range(payoff.shape[2]):
                final, stay, entry = (
                    payoff[0, state, label],
                    payoff[1, state, label],
                    payoff[2, state, label],
                )
                held = final + stay * (ends[t] - clock[done])
                if held or stay or entry:
                    for i in range(rows):
                        out[t, label, i] += (
                            held * now[state, i]
                            + stay * lived[state, i]
                            + entry * entered[state, i]
                        )
    return out


@subroutine
def _add_gains(
    gains: Any, value: Any, entry: Any, held: Any, source: Any, target: Any, share: float, low: int
) -> None:
    """What one more unit of each hazard would gain, at one end of a step."""
    for j in range(len(source)):
        r, s = source[j], target[j]
        for q in range(low, value.shape[1]):
            gains[j, q] += share * held[r, 0] * (value[s, q] + entry[s, q] - value[r, q])


@subroutine
def _backward(
    value: Any, entry: Any, hazards: Any, source: Any, target: Any, terms: int, work: Any, low: int
) -> None:
    """Multiply exp(A) by (states, answers), with what entries pay on the way."""
    size, count = value.shape
    for n in range(terms):
        term, following = work[n % 2], work[1 - n % 2]
        following[:, low:] = 0.0
        for j in range(len(source)):
            r, s, rate = source[j], target[j], hazards[j, 0] / (n + 1)
            if rate and n:
                for q in range(low, count):
                    following[r, q] += rate * (term[s, q] - term[r, q])
            elif rate:
                for q in range(low, count):
                    following[r, q] += rate * (value[s, q] + entry[s, q] - value[r, q])
        for state in range(size):
            for q in range(low, count):
                value[state, q] += following[state, q]


@kernel
def stepped_slopes(
    source: Any,
    target: Any,
    base: Any,
    risk: Any,
    segment: Any,
    clock: Any,
    worth: Any,
    upto: Any,
    ends: Any,
    payoff: Any,
    initial: Any,
    shares: Any,
    in_base: Any,
    in_log_risk: Any,
) -> None:
    """Add the derivatives of `stepped_values`, times each row's share, by one backward pass.

    An answer is a time and a label. `in_base` is (rows or 1, steps, transitions, answers), and
    `in_log_risk` is (rows, segments, transitions, answers).
    """
    size, labels, steps = len(initial), payoff.shape[2], upto[-1]
    count, most_parts = len(upto) * labels, int(_CERTAIN / _PART) + 1
    before, within = np.empty((steps + 1, size, 1)), np.empty((most_parts + 1, size, 1))
    hazards, leaving, small = (
        np.empty((len(source), 1)),
        np.empty((size, 1)),
        np.empty((2, size, 1)),
    )
    value, entry, work = (
        np.empty((size, count)),
        np.empty((size, count)),
        np.empty((2, size, count)),
    )
    gains = np.empty((len(source), count))
    for row in range(initial.shape[1]):
        for state in range(size):
            before[0, state, 0] = initial[state, row]
        for k in range(steps):
            for j in range(len(source)):
                hazards[j, 0] = base[k, j] * risk[segment[k], j, row]
            for state in range(size):
                before[k + 1, state, 0] = before[k, state, 0]
            parts, terms = _divided(hazards, source, leaving)
            for _ in range(parts):
                _forward(before[k + 1], hazards, source, target, terms, small, leaving, 0.0)

        t, slot = len(upto), row if len(in_base) > 1 else 0
        for k in range(steps - 1, -1, -1):
            while t and upto[t - 1] > k:  # this is the last step before that time
                t -= 1
                for state in range(size):
                    for label in range(labels):
                        stay = payoff[1, state, label] * (ends[t] - clock[k + 1])
                        value[state, t * labels + label] = payoff[0, state, label] + stay
            low = t * labels
            for state in range(size):
                within[0, state, 0] = before[k, state, 0]
                for later in range(t, len(upto)):
                    for label in range(labels):
                        entry[state, later * labels + label] = worth[k] * payoff[2, state, label]
            for j in range(len(source)):
                hazards[j, 0] = base[k, j] * risk[segment[k], j, row]
            parts, terms = _divided(hazards, source, leaving)
            for part in range(1, parts + 1):
                for state in range(size):
                    known = before[k + 1] if part == parts else within[part - 1]
                    within[part, state, 0] = known[state, 0]
                if part < parts:
                    _forward(within[part], hazards, source, target, terms, small, leaving, 0.0)

            gains[:] = 0.0
            for part in range(parts, 0, -1):  # the trapezoid rule over each part
                _add_gains(gains, value, entry, within[part], source, target, 0.5 / parts, low)
                _backward(value, entry, hazards, source, target, terms, work, low)
                _add_gains(gains, value, entry, within[part - 1], source, target, 0.5 / parts, low)
            for j in range(len(source)):
                if hazards[j, 0]:
                    logs = shares[row] * hazards[j, 0] * parts
                    plain = logs / base[k, j]
                    for q in range(low, count):
                        in_base[slot, k, j, q] += plain * gains[j, q]
                        in_log_risk[row, segment[k], j, q] += logs * gains[j, q]
            for state in range(size):
                for later in range(t, len(upto)):
                    for label in range(labels):
                        stay = payoff[1, state, label] * (clock[k + 1] - clock[k])
                        value[state, later * labels + label] += stay
