"""A panel checked against a transition graph, and the intervals that remain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sojourn.data.design import missing
from sojourn.data.graph import ARROW, reachable
from sojourn.data.panel import Panel
from sojourn.errors import DataError
from sojourn.wording import counted, listed


@dataclass(frozen=True, eq=False)
class Intervals:
    """Pairs of consecutive usable visits, as positions in the panel."""

    begin: np.ndarray
    end: np.ndarray
    codes: np.ndarray  # of every visit in the panel, in the model's states
    n_subjects: int
    notes: tuple[str, ...]
    dropped: tuple[str, ...]


def pairs_seen(panel: Panel) -> tuple[str, ...]:
    """The changes of state between consecutive visits."""
    counts = panel.transition_counts()
    moves = np.argwhere(counts.to_numpy() * ~np.eye(len(counts), dtype=bool))
    if not len(moves):
        raise DataError("Nobody changes state, so there are no transitions to estimate.")
    return tuple(panel.states[r] + ARROW + panel.states[s] for r, s in moves)


def usable_intervals(
    panel: Panel, states: tuple[str, ...], allowed: np.ndarray, covariates: Sequence[str]
) -> Intervals:
    """Refuse impossible moves. Leave out, and count, the rows that cannot be used."""
    codes, notes = panel.codes_in(states)
    dropped = list(panel.dropped)
    visits = np.arange(len(panel))

    def leave_out(unusable: np.ndarray, reason: str) -> np.ndarray:
        if not unusable.any():
            return visits
        place = panel.table.where(visits[unusable])
        dropped.append(f"Left out {counted(unusable.sum(), 'row')} {reason}: {place}.")
        return visits[~unusable]

    def continues() -> np.ndarray:
        subject = panel.subject[visits]
        return np.append(subject[1:] == subject[:-1], False)

    visits = leave_out(codes < 0, f"with no {panel.state}, and joined the visits either side")
    _refuse_impossible(panel, states, allowed, codes, visits, continues())
    absorbed = continues() & (allowed.sum(axis=1) == 0)[codes[visits]]
    visits = leave_out(np.roll(absorbed, 1), "that repeat an absorbing state")
    gaps = {name: missing(panel.table, [name])[visits] for name in covariates}
    if any(gap.any() for gap in gaps.values()):
        # A last row's covariates are never used.
        lacking = {name: gap & continues() for name, gap in gaps.items()}
        names = listed(name for name, gap in lacking.items() if gap.any())
        reason = f"with a missing value of {names}, and joined the visits either side"
        visits = leave_out(np.any(list(lacking.values()), axis=0), reason)

    opens = np.flatnonzero(continues())
    if not len(opens):
        raise DataError(" ".join(["No subject has two usable visits.", *dropped]))
    begin, end = visits[opens], visits[opens + 1]
    n_subjects = int(np.count_nonzero(np.diff(panel.subject[begin]))) + 1
    if idle := panel.n_subjects - n_subjects:
        verb = "adds" if idle == 1 else "add"
        notes.append(
            f"{counted(idle, 'subject')} with only one usable row {verb} nothing to the fit."
        )
    unit = [note for note in panel.notes if note not in dropped]
    return Intervals(begin, end, codes, n_subjects, (*unit, *notes), tuple(dropped))


def _refuse_impossible(
    panel: Panel,
    states: tuple[str, ...],
    allowed: np.ndarray,
    codes: np.ndarray,
    visits: np.ndarray,
    continues: np.ndarray,
) -> None:
    seen = codes[visits]
    impossible = np.flatnonzero(
        continues[:-1] & ~reachable(allowed).ravel()[seen[:-1] * len(states) + seen[1:]]
    )
    if not len(impossible):
        return
    at = impossible[0]
    origin, destination = states[seen[at]], states[seen[at + 1]]
    place = panel.table.where(visits[at : at + 2])
    others = f" In all, {len(impossible):,} moves are impossible." * (len(impossible) > 1)
    if not allowed[seen[at]].any():
        raise DataError(
            f"An observation after the absorbing state {origin!r}: {destination!r} follows it at "
            f"{place}. "
            f"Correct or remove the row, or allow '{origin}->{destination}' if {origin!r} can be "
            f"left.{others}"
        )
    raise DataError(
        f"A move from {origin!r} to {destination!r} at {place}, which no path of transitions "
        f"allows. "
        f"Add '{origin}->{destination}' to the model, or correct the row.{others}"
    )
