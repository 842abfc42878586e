"""What all processes in discrete time share: the grid of times."""

import numpy as np

from sojourn.errors import ModelError
from sojourn.notes import option
from sojourn.processes.process import Schedule

_OFF_GRID = 0.01  # of a step
_VISIT_SLACK = 0.26  # of a step: visits to simulate may stray as far as those of a panel


def whole_steps(times: np.ndarray, step: float, slack: float = _OFF_GRID) -> np.ndarray:
    """Times as numbers of steps, in floats so that infinity stays. Any other time is refused."""
    steps = np.rint(times / step)
    with np.errstate(invalid="ignore"):
        off = np.abs(times / step - steps) > slack
    if off.any():
        time = times[off][0]
        below = np.floor(time / step) * step
        raise ModelError(
            f"The chain moves in steps of {step:.6g}, in the time unit of the data, so it has no "
            f"time {time:.6g}. Use a multiple of the step, such as {below:.6g} or "
            f"{below + step:.6g}. Dates count in years, unless read with another "
            f"{option('time_unit')}."
        )
    return np.asarray(steps)


def steps_between(schedule: Schedule, step: float) -> np.ndarray:
    """The steps to each visit from the same subject's last; 0 for a first visit."""
    gaps = np.where(schedule.opens, 0.0, np.diff(schedule.times, prepend=0.0))
    steps = whole_steps(gaps, step, _VISIT_SLACK).astype(np.int64)
    if not steps[~schedule.opens].all():
        raise ModelError(f"Visits to simulate should be one step ({step:.6g}) apart or more.")
    return steps
