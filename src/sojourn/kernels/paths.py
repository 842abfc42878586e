"""Simulated paths of a continuous-time chain, as seen at visits."""

from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel


@kernel
def walk(
    source: Any,
    target: Any,
    rates: Any,
    cuts: Any,
    row: Any,
    opens: Any,
    exact: Any,
    rng: Any,
    budget: int,
    times: Any,
    states: Any,
) -> bool:
    """Fill `states` at each visit that does not open a record; give up after `budget` jumps.

    From visit j on, the rates are `rates[k, row[j]]`, where k counts the `cuts` (one list, or one
    for each row) that have passed. Entering an `exact` state brings the next visit forward to
    that instant. Visits after absorption get the state -1.
    """
    for visit in range(len(times)):
        if opens[visit]:
            continue
        state, clock, own = states[visit - 1], times[visit - 1], row[visit - 1]
        own_cuts, piece = own if len(cuts) > 1 else 0, 0
        states[visit] = -1
        while state >= 0:
            while piece < cuts.shape[1] and cuts[own_cuts, piece] <= clock:
                piece += 1
            total, exits = 0.0, 0
            for p in range(len(source)):
                if source[p] == state:
                    total += rates[piece, own, p]
                    exits += 1
            if not exits:
                break
            states[visit] = state
            change = cuts[own_cuts, piece] if piece < cuts.shape[1] else np.inf
            clock += rng.standard_exponential() / total
            if change < times[visit] and not clock < change:
                clock = change
                continue
            if not clock < times[visit]:
                break
            budget -= 1
            if budget < 0:
                return False
            draw, chosen = rng.random() * total, 0
            for p in range(len(source)):
                if source[p] == state and draw >= 0:
                    draw -= rates[piece, own, p]
                    chosen = p
            state = states[visit] = target[chosen]
            if exact[state]:
                times[visit] = clock
                break
    return True
