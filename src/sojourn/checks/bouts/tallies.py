"""Events and time at risk, by individual and group: all that a Markov chain's rates depend on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.checks.bouts.strata import Strata
from sojourn.data.bout_layouts import refuse
from sojourn.data.bouts import Bouts
from sojourn.data.graph import ARROW, edges, parse_transitions, state_index
from sojourn.errors import ModelError


@dataclass(frozen=True)
class ExitRate:
    """Exits from the state `source` to `target`, or to anywhere if that is None."""

    source: int
    target: int | None = None

    @classmethod
    def named(cls, name: Any, bouts: Bouts) -> "ExitRate":
        """From a state, or from `from->to`."""
        if not isinstance(name, str) or ARROW not in name:
            return cls(state_index(name, bouts.states))
        if len(named := parse_transitions([name])) > 1:
            raise ModelError(f"Name one state or one transition, not {name!r}.")
        return cls(*(state_index(state, bouts.states) for state in named[0].split(ARROW)))

    @classmethod
    def transitions(cls, bouts: Bouts) -> list["ExitRate"]:
        """Those that were seen."""
        seen = bouts.transitions
        return [cls(a, b) for a, b in zip(*edges(seen, bouts.states), strict=True)] if seen else []

    def name(self, bouts: Bouts) -> str:
        ends = [self.source] if self.target is None else [self.source, self.target]
        return ARROW.join(bouts.states[code] for code in ends)


def individuals(bouts: Bouts, cluster: str | None) -> np.ndarray:
    """A code for each bout's replicate: its record, or its value of the column `cluster`."""
    if cluster is None:
        return bouts.record
    if not isinstance(cluster, str):
        raise ModelError("cluster should be the name of a column.")
    codes = bouts.table.coded(cluster)[0]
    refuse(bouts.table, codes < 0, f"The cluster {cluster!r} is missing", "Fill it in.")
    return codes


def tally(
    bouts: Bouts, cells: Strata, quantities: list[ExitRate], exposures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Events and exposure, each (cells, quantities).

    `exposures` has each bout's: its length for a rate, or whether it is complete for a probability.
    """
    events, exposure = np.zeros((2, len(cells), len(quantities)))
    for source in {quantity.source for quantity in quantities}:
        rows = np.flatnonzero(bouts.codes == source)
        cell, destination = cells.codes[rows], bouts.destination[rows]
        at_risk = np.bincount(cell, exposures[rows], len(cells))
        for column, quantity in enumerate(quantities):
            if quantity.source == source:
                ends = (
                    destination >= 0 if quantity.target is None else destination == quantity.target
                )
                events[:, column] = np.bincount(cell[ends], minlength=len(cells))
                exposure[:, column] = at_risk
    return events, exposure


def ratio(top: Any, bottom: Any, otherwise: float = 0.0) -> np.ndarray:
    """`top / bottom`, or `otherwise` where `bottom` is not positive."""
    out = np.full(np.broadcast(top, bottom).shape, otherwise)
    return np.divide(top, bottom, out=out, where=np.asarray(bottom) > 0)
