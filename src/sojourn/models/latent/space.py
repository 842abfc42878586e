"""A model's states and moves, with each phase-type state split into its phases."""

import itertools
import string
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from sojourn import limits
from sojourn.data.graph import ARROW, edges, endpoints, state_index
from sojourn.errors import ModelError
from sojourn.formulas.equations import formula_for_each
from sojourn.kernels.panel import Graph


class Space:
    """`states` and `transitions` are the user's. The process runs on `latent`, by `moves`.

    A sojourn begins in a state's first phase, and each phase leads to the next and to all the
    exits.
    """

    def __init__(
        self, transitions: tuple[str, ...], states: tuple[str, ...], phases: Mapping[str, int]
    ) -> None:
        self.transitions, self.states = transitions, states
        self.allowed = np.zeros((len(states), len(states)), dtype=bool)
        self.allowed[edges(transitions, states)] = True
        self.absorbing = self.allowed.sum(axis=1) == 0
        names = {state: [state] for state in states}
        self.stands_for: dict[str, str | None] = {}  # by move; None between two phases
        for name, count in phases.items():
            index = state_index(name, states)
            if self.absorbing[index]:
                raise ModelError(f"{name!r} is never left, so it cannot have phases.")
            stem = states[index] + ("_" if not states[index][-1].isdigit() else "")
            own = names[states[index]] = [stem + c for c in string.ascii_lowercase[:count]]
            self.stands_for |= dict.fromkeys(map(ARROW.join, itertools.pairwise(own)))
        for transition in transitions:
            origin, destination = endpoints(transition)
            self.stands_for |= {
                p + ARROW + names[destination][0]: transition for p in names[origin]
            }
        self.latent = tuple(phase for state in states for phase in names[state])
        self.moves = tuple(self.stands_for)
        if len(set(self.latent)) < len(self.latent):
            raise ModelError("A phase would have the name of a state. Rename that state.")
        if len(self.moves) > limits.RATES:
            raise ModelError(
                f"The model has {len(self.moves):,} transitions; the limit is {limits.RATES}."
            )
        self.group = np.repeat(np.arange(len(states)), [len(names[state]) for state in states])
        self.is_entry = np.diff(self.group, prepend=-1) != 0
        self.source, self.target = edges(self.moves, self.latent)
        self.visible = self.group[self.source] != self.group[self.target]

    @property
    def has_phases(self) -> bool:
        return len(self.latent) > len(self.states)

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(self.source, self.target, len(self.latent))

    def barring(self, states: np.ndarray | bool) -> Graph:
        """The graph in which every entry to a state in the mask leads to one extra state."""
        barred = self.visible & np.broadcast_to(states, len(self.states))[self.group[self.target]]
        size = len(self.latent)
        return Graph.of(self.source, np.where(barred, size, self.target), size + 1)

    def phases_of(self, state: int) -> slice:
        return slice(*np.searchsorted(self.group, [state, state + 1]).tolist())

    def lumped(self, values: np.ndarray) -> np.ndarray:
        """Values by phase in the last axis, summed by state."""
        return np.add.reduceat(values, np.flatnonzero(self.is_entry), axis=-1)

    def passage(self, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probability that a sojourn reaches each phase, and the mean time in it if so."""
        with np.errstate(divide="ignore"):
            lengths = 1 / np.bincount(self.source, rates, len(self.latent))
        reached = np.ones(len(lengths))
        for move in np.flatnonzero(~self.visible):
            phase = self.source[move]
            reached[phase + 1] = reached[phase] * rates[move] * lengths[phase]
        return reached, lengths

    def mask(self, states: tuple[str, ...]) -> np.ndarray:
        picked = np.zeros(len(self.states), dtype=bool)
        picked[[state_index(state, self.states) for state in states]] = True
        return picked

    def formulas(self, formula: str | Mapping[str, str]) -> dict[str, str]:
        """Each transition's formula. A transition's applies to the exit from every phase."""
        given = formula_for_each(formula, tuple(dict.fromkeys(self.transitions + self.moves)))
        named = formula if isinstance(formula, Mapping) else given
        return {
            move: given[move if move in named else transition or move]
            for move, transition in self.stands_for.items()
        }


def every_transition(states: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(ARROW.join, itertools.permutations(states, 2)))
