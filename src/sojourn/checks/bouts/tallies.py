"""Events and time at risk, by individual and group: all that a Markov chain's rates depend on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.checks.bouts.strata import Strata
from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.graph import ARROW, edges, parse_transitions, state_index
from sojourn.data.labels import coded
from sojourn.errors import DataError, ModelError


@dataclass(frozen=True)
class Quantity:
    """Exits from the state `source` to `target`, or to anywhere if that is None."""

    source: int
    target: int | None = None

    @classmethod
    def named(cls, name: Any, bouts: Bouts) -> "Quantity":
        """From a state, or from `from->to`."""
        if not isinstance(name, str) or ARROW not in name:
            return cls(state_index(name, bouts.states))
        if len(named := parse_transitions([name])) > 1:
            raise ModelError(f"Name one state or one transition, not {name!r}.")
        return cls(*(state_index(state, bouts.states) for state in named[0].split(ARROW)))

    @classmethod
    def transitions(cls, bouts: Bouts) -> list["Quantity"]:
        """Those that were seen."""
        seen = bouts.transitions
        return [cls(a, b) for a, b in zip(*edges(seen, bouts.states), strict=True)] if seen else []

    def name(self, bouts: Bouts) -> str:
        ends = [self.source] if self.target is None else [self.source, self.target]
        return ARROW.join(bouts.states[code] for code in ends)


def tally(
    bouts: Bouts, cells: Strata, quantities: list[Quantity], per_exit: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Events and exposure, each (cells, quantities).

    Exposure is time in the source state, censored bouts included, or `per_exit` its exits.
    """
    events, exposure = np.zeros((2, len(cells), len(quantities)))
    for source in {quantity.source for quantity in quantities}:
        rows = np.flatnonzero(bouts.codes == source)
        cell, destination = cells.codes[rows], bouts.destination[rows]
        at_risk = np.bincount(
            cell, destination >= 0 if per_exit else bouts.length[rows], len(cells)
        )
        for column, quantity in enumerate(quantities):
            if quantity.source == source:
                ends = (
                    destination >= 0 if quantity.target is None else destination == quantity.target
                )
                events[:, column] = np.bincount(cell[ends], minlength=len(cells))
                exposure[:, column] = at_risk
    return events, exposure


def grouped(bouts: Bouts, by: str | None) -> tuple[Bouts, np.ndarray, tuple[str, ...]]:
    """The bouts, cut wherever the column `by` changes; each one's group; and the groups' names."""
    bouts = as_bouts(bouts)
    if by is None:
        return bouts, np.zeros(len(bouts), dtype=np.int64), ("all",)
    if not isinstance(by, str):
        raise ModelError(f"by names one column, not {by!r}.")
    bouts = bouts.pieces([by])
    codes, names = coded(bouts.table.column(by))
    if (codes < 0).any():
        raise DataError(
            f"{by!r} is missing at {bouts.table.where(codes < 0)}. Fill it in, or remove those "
            "records."
        )
    return bouts, codes, names


def ratio(top: Any, bottom: Any, otherwise: float = 0.0) -> np.ndarray:
    """`top / bottom`, or `otherwise` where `bottom` is not positive."""
    out = np.full(np.broadcast(top, bottom).shape, otherwise)
    return np.divide(top, bottom, out=out, where=np.asarray(bottom) > 0)
