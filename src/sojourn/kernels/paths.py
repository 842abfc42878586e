"""Simulated paths of a continuous-time chain, as seen at visits."""

from typing import Any

from sojourn.kernels.compile import kernel


@kernel
def walk(
    source: Any,
    target: Any,
    rates: Any,
    row: Any,
    opens: Any,
    exact: Any,
    rng: Any,
    times: Any,
    states: Any,
) -> None:
    """Fill `states` at each visit that does not open a subject's record.

    From visit j on, the rates are `rates[row[j]]`. Entering an `exact` state brings the next visit
    forward to that instant. Visits after absorption get the state -1.
    """
    for visit in range(len(times)):
        if opens[visit]:
            continue
        state, clock, own = states[visit - 1], times[visit - 1], rates[row[visit - 1]]
        states[visit] = -1
        while state >= 0:
            total, exits = 0.0, 0
            for p in range(len(source)):
                if source[p] == state:
                    total += own[p]
                    exits += 1
            if not exits:
                break
            states[visit] = state
            clock += rng.standard_exponential() / total
            if not clock < times[visit]:
                break
            draw, chosen = rng.random() * total, 0
            for p in range(len(source)):
                if source[p] == state and draw >= 0:
                    draw -= own[p]
                    chosen = p
            state = states[visit] = target[chosen]
            if exact[state]:
                times[visit] = clock
                break
