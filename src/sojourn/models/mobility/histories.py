"""A panel as each subject's run of intervals."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sojourn.data.clock import Clock
from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.formulas.equations import factor_columns, formula_columns, formula_for_each
from sojourn.formulas.path import advanced
from sojourn.models.mobility.motion import DiscreteTime, IntervalKinds, Motion


@dataclass(frozen=True, eq=False)
class Histories:
    """Arrays by subject run over all who have a usable visit."""

    kept: Intervals
    motion: Motion

    @classmethod
    def of(
        cls, model: Any, panel: Panel, motion: Motion, clock: Clock | None = None
    ) -> "Histories":
        formulas = formula_for_each(model.formula, motion.transitions)
        scheme = Scheme(
            motion.states,
            motion.allowed,
            motion.allowed.sum(axis=1) == 0,
            formula_columns([*formulas.values(), getattr(model, "stayers", None) or "~ 1"]),
            followed_until=model.followed_until,
            in_waves=isinstance(motion, DiscreteTime),
            step=getattr(model, "step", None),
        )
        return cls(Intervals.of(panel, scheme, clock), motion)

    @cached_property
    def owner(self) -> np.ndarray:
        """Each interval's subject."""
        return np.asarray(np.cumsum(self.kept.opens)[self.kept.begin] - 1)

    @cached_property
    def first(self) -> np.ndarray:
        """Each subject's first state."""
        return self.kept.codes[self.kept.firsts]

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each subject's number of intervals."""
        return self.kept.lasts - self.kept.firsts

    @cached_property
    def moved(self) -> np.ndarray:
        """Whether each subject's state ever changes."""
        changes = self.owner[self.spans.first != self.spans.last]
        return np.bincount(changes, minlength=len(self.first)) > 0

    @cached_property
    def starters(self) -> np.ndarray:
        """By first state, how many subjects never move (row 0) and how many do."""
        size = len(self.motion.states)
        return np.bincount(self.first + size * self.moved, None, 2 * size).reshape(2, size)

    @cached_property
    def spans(self) -> IntervalKinds:
        kept, exact = self.kept, np.isin(self.motion.states, self.motion.exact_entry)
        first, alive = kept.codes[kept.begin], kept.added[kept.begin + 1]
        last = np.where(alive, first, kept.codes[kept.begin + 1])
        return IntervalKinds(kept.gaps, first, last, exact[last] & (first != last), alive)

    def covariates(self, formulas: Iterable[str]) -> Table:
        """Each interval's. In a gap of several waves, what runs with the clock takes its mean."""
        kept = self.kept
        table, step = kept.panel.table.take(kept.begin), kept.clock.step
        if not step or not (kept.gaps > 1).any():
            return table
        factors = factor_columns(formulas)
        growth = {name: rate for name, rate in kept.clock.advancing.items() if name not in factors}
        return advanced(table, growth, step * (kept.gaps - 1) / 2)
