"""Whether deaths are dated, or only found at visits, for a model that was not told."""

import numpy as np

from sojourn.data.intervals import Intervals
from sojourn.notes import Note, option
from sojourn.wording import quoted


def dated_entries(intervals: Intervals) -> tuple[tuple[str, ...], list[Note]]:
    """The absorbing states whose entries are plainly dated, for a model that was not told."""
    absorbing, states = np.flatnonzero(intervals.scheme.absorbing), intervals.scheme.states
    exact = tuple(
        states[state] for state in absorbing.tolist() if _has_exact_entries(intervals, state)
    )
    text = (
        f"Rows that enter {quoted(exact)} fall between visits, so their times are taken as exact."
    )
    remedy = "If they are visits, give ", option("exact_entry", []), "."
    notes = [Note(text, remedy=remedy)] if exact else []
    if others := [states[state] for state in absorbing if states[state] not in exact]:
        remedy = (
            "If the times are exact, as dates of death are, give ",
            option("exact_entry", others),
            ".",
        )
        notes.append(
            Note(f"Entry to {quoted(others)} is taken as found at a visit.", remedy=remedy)
        )
    return exact, notes


def _has_exact_entries(intervals: Intervals, state: int) -> bool:
    """Whether the rows that enter a state plainly come when it happens, and not at visits.

    A change that is found at a visit is likelier the longer the gap, while one that is dated
    cuts its gap short. Where changes among the living come early too, that is how visits were
    made or kept, and it says nothing about this state.
    """
    origin, ends = intervals.shown[intervals.begin], intervals.shown[intervals.begin + 1]
    visited = ~(intervals.absorbed | intervals.added)[intervals.begin + 1]
    early = _earliness(intervals, ends == state, visited)
    others = _earliness(intervals, visited & (ends != origin), visited & (ends == origin))
    if not early.sum() > 3 * np.sqrt(len(early) / 12):
        return False
    return bool(early.mean() > 0.15 + (max(others.mean(), 0.0) if len(others) else 0.0))


def _earliness(intervals: Intervals, chosen: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """A half less each chosen gap's rank, by length, among the usual ones from its state."""
    origin, ranks = intervals.shown[intervals.begin], [np.empty(0)]
    for own in (origin == code for code in np.unique(origin[chosen])):
        if len(others := np.sort(intervals.gaps[own & usual])):
            shares = np.append(0.0, np.cumsum(others)) / others.sum()
            ranks.append(shares[np.searchsorted(others, intervals.gaps[own & chosen] * (1 + 1e-9))])
    return np.asarray(0.5 - np.concatenate(ranks))
