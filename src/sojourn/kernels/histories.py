"""Passes over the visits of many subjects, with no branch that depends on the data.

`continues[i]` says that an interval begins at visit i. Only subjects with one are numbered.
"""

from typing import Any

import numpy as np

from sojourn.kernels.compile import kernel


@kernel
def find_movers(continues: Any, codes: Any, starts: Any, moved: Any) -> None:
    """Each subject's first visit, and whether their state ever changes. Both have a spare cell."""
    subject, changed = np.uint64(len(starts) - 1), False
    for i in range(len(codes) - 2, -1, -1):
        here = np.uint64(i)
        after = here + np.uint64(1)
        subject -= np.uint64(continues[here] & ~continues[after])
        changed = continues[here] & ((changed & continues[after]) | (codes[here] != codes[after]))
        slot = subject if continues[here] else np.uint64(len(starts) - 1)
        starts[slot], moved[slot] = i, changed


@kernel
def number_intervals(
    continues: Any, codes: Any, K: int, clock: Any, step: float, kinds: Any
) -> int:
    """Fill in `(steps * K + first) * K + last`, or 0 where none begins. Returns the most steps."""
    most, per_step, size = np.int32(0), 1.0 / step, np.int32(K)
    for i in range(len(codes) - 1):
        steps = np.int32(min((clock[i + 1] - clock[i]) * per_step + 0.5, 1e9) * continues[i])
        kinds[i] = np.int32((steps * size + codes[i]) * size + codes[i + 1]) * continues[i]
        most = max(most, steps)
    kinds[-1] = 0
    return int(most)


@kernel
def tally_intervals(kinds: Any, known: Any, tags: Any, counts: Any, sums: Any) -> None:
    """Count the kinds of interval among `known` subjects, and sum the tags of each other's.

    Kind 0 is no interval. `known` and `sums` have a spare cell.
    """
    subject, total = np.uint64(0), np.uint64(0)
    for i in range(len(kinds) - 1):
        kind, is_known = np.uint32(kinds[i]), np.uint64(known[subject])
        counts[kind] += is_known
        total += tags[kind] * (np.uint64(1) - is_known)
        sums[subject] = total
        ends = np.uint64((kind != 0) & (kinds[i + 1] == 0))
        subject += ends
        total *= np.uint64(1) - ends
