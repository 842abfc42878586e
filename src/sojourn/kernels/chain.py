"""Simulated paths of a discrete-time chain, as seen at visits."""

from typing import Any

from sojourn.kernels.compile import kernel


@kernel
def walk_chain(
    bounds: Any, after: Any, absorbing: Any, row: Any, opens: Any, steps: Any, rng: Any, states: Any
) -> None:
    """Fill `states` at each visit that does not open a record, `steps` after the one before.

    From visit j on, the cumulative probabilities are `bounds[row[j]]`, and an outcome leads to
    `after[state, outcome]`, so a state may be a history. Visits after absorption get -1.
    """
    for visit in range(len(states)):
        if opens[visit]:
            continue
        state, own = states[visit - 1], row[visit - 1]
        if state < 0 or absorbing[state]:
            states[visit] = -1
            continue
        for _ in range(steps[visit]):
            draw, chosen = rng.random() * bounds[own, state, -1], 0
            while bounds[own, state, chosen] <= draw:
                chosen += 1
            state = after[state, chosen]
        states[visit] = state
