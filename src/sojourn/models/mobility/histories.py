"""A panel as each subject's run of intervals."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.data.intervals import Intervals
from sojourn.data.table import Table
from sojourn.formulas.equations import factor_columns
from sojourn.formulas.path import advanced
from sojourn.kernels.panel import Graph
from sojourn.likelihoods.markov import ENTRY, SNAPSHOT, Observed
from sojourn.likelihoods.steps import ContinuousStep, RepeatedStep, WholeStep
from sojourn.results.records import is_among


@dataclass(frozen=True, eq=False)
class Histories:
    """Arrays by subject run over all who have a usable visit."""

    kept: Intervals
    graph: Graph
    exact_entry: tuple[str, ...]

    @property
    def step(self) -> WholeStep:
        return RepeatedStep if self.kept.clock.step else ContinuousStep

    @property
    def states(self) -> tuple[str, ...]:
        return self.kept.scheme.states

    @cached_property
    def owner(self) -> np.ndarray:
        """Each interval's subject."""
        return np.asarray(np.cumsum(self.kept.opens)[self.kept.begin] - 1)

    @cached_property
    def first(self) -> np.ndarray:
        """Each subject's first state."""
        return self.kept.codes[self.kept.firsts]

    @cached_property
    def moved(self) -> np.ndarray:
        """Whether each subject's state ever changes."""
        changes = self.owner[self.observed.first != self.observed.seen]
        return np.bincount(changes, minlength=len(self.first)) > 0

    @cached_property
    def starters(self) -> np.ndarray:
        """By first state, how many subjects never move (row 0) and how many do."""
        size = len(self.states)
        return np.bincount(self.first + size * self.moved, None, 2 * size).reshape(2, size)

    @cached_property
    def observed(self) -> Observed:
        kept = self.kept
        entered = is_among(kept.codes[kept.begin + 1], self.exact_entry, self.states)
        return Observed.of(kept, np.where(entered, np.int8(ENTRY), np.int8(SNAPSHOT)))

    def covariates(self, formulas: Iterable[str]) -> Table:
        """Each interval's. In a gap of several waves, what runs with the clock takes its mean."""
        kept = self.kept
        table, step = kept.panel.table.take(kept.begin), kept.clock.step
        if not step or not (kept.gaps > 1).any():
            return table
        factors = factor_columns(formulas)
        growth = {name: rate for name, rate in kept.clock.advancing.items() if name not in factors}
        return advanced(table, growth, step * (kept.gaps - 1) / 2)
