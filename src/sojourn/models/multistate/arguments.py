"""The options of `MultiState`, checked and put in one form."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sojourn.arguments import is_count, is_real
from sojourn.data.graph import as_labels
from sojourn.data.labels import label
from sojourn.errors import ModelError

MOST_CUTS, MOST_STEPS, MOST_PHASES = 200, 128, 26
DEFAULT_STEPS = 16  # where no fit has chosen the number


def cut_times(cuts: Any) -> tuple[float, ...]:
    several = isinstance(cuts, Iterable) and not isinstance(cuts, str)
    times = list(cuts) if several else [] if cuts is None else [cuts]
    if not all(map(is_real, times)) or (np.diff(np.array(times, dtype=float)) <= 0).any():
        raise ModelError(f"cuts should be increasing numbers on the time scale, not {cuts!r}.")
    if len(times) > MOST_CUTS:
        raise ModelError(f"There may be {MOST_CUTS} cuts at most.")
    return tuple(map(float, times))


def phase_counts(phases: Any) -> dict[str, int]:
    """The number of phases of each state that has several; two, for a state that is only named."""
    if not isinstance(phases, Mapping):
        return dict.fromkeys(as_labels(phases), 2)
    if not all(is_count(count, 1, MOST_PHASES) for count in phases.values()):
        raise ModelError(f"A state may have 1 to {MOST_PHASES} phases, as in phases={{'ill': 2}}.")
    return {label(state): int(count) for state, count in phases.items() if count > 1}
