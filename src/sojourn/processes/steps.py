"""What all processes in discrete time share: the grid of times, and drawing the next state."""

import numpy as np

from sojourn.errors import ModelError

_OFF_GRID = 0.01  # of a step
VISIT_SLACK = 0.26  # of a step: visits to simulate may stray as far as those of a panel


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
            f"{below + step:.6g}."
        )
    return np.asarray(steps)


def draw(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One outcome for each row of probabilities."""
    bounds = chances.cumsum(axis=1)
    return np.asarray((bounds <= rng.random((len(bounds), 1)) * bounds[:, -1:]).sum(axis=1))
