"""Simulated records of a semi-Markov process."""

import math
from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel

# The standard variables W of which a log length is `location + spread W`.
EXTREME, NORMAL, LOGISTIC, LOG_GAMMA = range(4)
_TRIES = 10_000  # for a length that is seen; a law that fails so often ends in the first step


@kernel
def run_records(
    first_law: Any,
    target: Any,
    base: Any,
    laws: Any,
    probabilities: Any,
    step: float,
    unseen: float,
    row: Any,
    horizon: Any,
    state: Any,
    entered: Any,
    left: Any,
    rng: Any,
    out: Any,
) -> int:
    """Run records on from a fresh entry, and write each later entry (record, state, time) to `out`.

    Laws `first_law[s]` to `first_law[s + 1]` compete to end a bout of s. `laws[row, j]` holds the
    minimum, location, spread and gamma shape of law j. It leads to `target[j]`, or if that is -1
    to one drawn from the cumulative `probabilities[row, s]`. A record stops when `left` bouts are
    done, or before an exit past its `horizon`. Returns the number of entries: if they fill `out`,
    call again for the records from the last one on. `Exits` explains `step` and `unseen`.
    """
    count = 0
    for record in range(len(state)):
        own = row[record]
        while left[record] > 0:
            now, shortest, to = state[record], math.inf, -1
            for j in range(first_law[now], first_law[now + 1]):
                for _ in range(_TRIES):
                    if base[j] == NORMAL:
                        draw = rng.standard_normal()
                    elif base[j] == LOG_GAMMA:
                        draw = math.log(rng.standard_gamma(laws[own, j, 3]))
                    else:
                        draw = rng.standard_exponential()
                        draw = math.log(draw if base[j] == EXTREME else math.expm1(draw))
                    length = laws[own, j, 0] + math.exp(laws[own, j, 1] + laws[own, j, 2] * draw)
                    if length >= unseen:
                        break
                if length < shortest:
                    shortest, to = length, target[j]
            # A length can be below the spacing of floats, and the clock must still move.
            end = entered[record] + max(shortest, 1e-13 * abs(entered[record]), 1e-300)
            if step:
                steps = max(np.ceil((shortest - unseen) / step), 1.0)
                end = step * (np.rint(entered[record] / step) + steps)
            if not end < horizon[record]:
                break
            if to < 0:
                draw, to = rng.random(), 0
                while probabilities[own, now, to] <= draw:
                    to += 1
            state[record], entered[record] = to, end
            left[record] -= 1
            out[0, count], out[1, count], out[2, count] = record, to, end
            count += 1
            if count == out.shape[1]:
                return count
    return count
