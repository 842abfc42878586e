"""What a recorded length says about the true one, when time is recorded in steps."""

from typing import Any, NamedTuple

import numpy as np

from sojourn.data.bouts import Bouts
from sojourn.notes import Note, option
from sojourn.wording import quoted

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
    """`"exact"` or one of `ROUNDINGS`, with notes on the choice.

    It depends on the data alone, so that all the models of one data set can be compared.
    """
    step, notes = bouts.resolution, []
    if not step or choice == "exact":
        return "exact", (["Times are taken as exact."] if step else [])
    if choice == "auto":
        coarse, unresolved = _states_by_coarseness(bouts)
        if not (bouts.resolution_given or coarse.any()):
            return "exact", ["The steps are fine beside the lengths, so times are taken as exact."]
        choice = "up" if unresolved.any() else "nearest"
        notes = (
            [
                f"So many bouts of {quoted(np.array(bouts.states)[unresolved])} last one step that "
                "those lost between steps cannot be allowed for. The fit describes the bouts that "
                "were recorded."
            ]
            if unresolved.any()
            else []
        )
    how = "to the nearest" if choice == "nearest" else "up to a"
    return choice, [
        Note(
            f"Lengths count as rounded {how} step of {step:.6g}, so the log-likelihood is a log "
            "probability.",
            remedy=(option("grid", "exact"), " takes them as exact."),
        ),
        *notes,
    ]


def loses_bouts(shortest: Any, count: Any) -> Any:
    """Whether so many of `count` lengths are one step that those below it matter."""
    return shortest > np.maximum(np.sqrt(count) / 4, 2)


def _states_by_coarseness(bouts: Bouts) -> tuple[np.ndarray, np.ndarray]:
    """Where ignoring the grid could move an estimate by a fair part of its error; and where
    lengths pile up so steeply on one step that a family would put nearly all its mass below it.
    """
    steps, codes = bouts.final_age[bouts.complete] / bouts.resolution, bouts.codes[bouts.complete]
    count, total, squares, shortest = (
        np.bincount(codes, values, len(bouts.states))
        for values in (None, steps, steps**2, steps < 1.5)
    )
    mean = total / np.maximum(count, 1)
    variance = squares / np.maximum(count, 1) - mean**2
    many_lost = loses_bouts(shortest, count) & (mean < 200)
    geometric = mean * (mean - 1)
    unresolved = (count >= 30) & (shortest > 0.4 * count) & (variance > 3 * geometric)
    return many_lost | ((variance < 25) & (count >= 10)), unresolved


def ages_of(bouts: Bouts, rounding: str, minimum: np.ndarray) -> Ages:
    """Ages past each bout's `minimum`. `reached` is negative if the bout did not get that far."""
    if rounding == "exact":
        return Ages(np.maximum(bouts.age - minimum, 0.0), bouts.final_age - minimum, 0.0)
    step = bouts.resolution
    back = ROUNDINGS[rounding] * step + minimum

    def outlasting(ages: np.ndarray) -> np.ndarray:
        """A bout still under way at some age would be recorded as at least the next whole step."""
        return step * np.floor(ages / step + 1 + 1e-6)

    reached = np.where(
        bouts.goes_on, outlasting(bouts.final_age), np.maximum(bouts.final_age, step)
    )
    # A cut between two steps tells no more than the rest of the bout does.
    reached = np.where(
        np.roll(bouts.resumes, -1), np.minimum(reached, np.roll(reached, -1)), reached
    )
    entry = np.minimum(outlasting(bouts.age), reached)
    return Ages(np.maximum(entry - back, 0.0), reached - back, step)
