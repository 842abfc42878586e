"""What a recorded length says about the true one, when time is recorded in steps."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.data.bouts import Bouts

# How many steps before the recorded length the true one can lie. It lies within one step of that.
ROUNDINGS = {"nearest": 0.5, "up": 1.0}
CHOICES = ("auto", "exact", *ROUNDINGS)


class Ages(NamedTuple):
    """Each bout is seen from the age `entry`, and is known to reach `reached`.

    A complete one ends there, or if `step` is above 0, within `step` after.
    """

    entry: np.ndarray
    reached: np.ndarray
    step: float

    def take(self, rows: np.ndarray) -> "Ages":
        return Ages(self.entry[rows], self.reached[rows], self.step)


def rounding_for(bouts: Bouts, choice: str) -> tuple[str, list[str]]:
    """`"exact"` or one of `ROUNDINGS`, with a note on the choice."""
    step = bouts.resolution
    if not step or choice == "exact":
        return "exact", ["Times are taken as exact."] * bool(step)
    if choice == "auto" and not (bouts.resolution_given or _is_coarse(bouts)):
        return "exact", ["The steps are fine beside the lengths, so times are taken as exact."]
    choice = "nearest" if choice == "auto" else choice
    how = "to the nearest" if choice == "nearest" else "up to a"
    return choice, [
        f"Lengths count as rounded {how} step of {step:.6g}, so the log-likelihood is a log "
        "probability. grid='exact' takes them as exact."
    ]


def _is_coarse(bouts: Bouts) -> bool:
    """Whether ignoring the grid could move an estimate by a fair part of its error."""
    steps = pd.Series(bouts.final_age[bouts.complete] / bouts.resolution)
    codes = bouts.codes[bouts.complete]
    count, mean, spread = (steps.groupby(codes).agg(name) for name in ("size", "mean", "std"))
    shortest = (steps < 1.5).groupby(codes).sum()
    many_lost = (shortest > np.maximum(np.sqrt(count) / 4, 2)) & (mean < 200)
    return bool((many_lost | ((spread < 5) & (count >= 10))).any())


def ages_of(bouts: Bouts, rounding: str, minimum: np.ndarray) -> Ages:
    """Ages past each bout's `minimum`. `reached` is negative if the bout did not get that far."""
    if rounding == "exact":
        return Ages(np.maximum(bouts.age - minimum, 0.0), bouts.final_age - minimum, 0.0)
    step = bouts.resolution
    back = ROUNDINGS[rounding] * step
    # A bout that would round to no steps is never seen, so the others are known to outlast it.
    entry, reached = (
        np.maximum(age, step) - back - minimum for age in (bouts.age, bouts.final_age)
    )
    return Ages(np.maximum(entry, 0.0), reached, step)
