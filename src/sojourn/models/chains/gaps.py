"""Visits that are several steps apart: the covariates of the unseen steps, and their chains."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sojourn.data.columns import missing, numbers
from sojourn.data.intervals import Intervals
from sojourn.data.labels import matching
from sojourn.data.spans import spread
from sojourn.data.table import Table
from sojourn.data.waves import snapped
from sojourn.errors import DataError
from sojourn.estimation.layout import Layout
from sojourn.formulas.equations import factor_columns, formula_columns
from sojourn.formulas.path import advanced
from sojourn.kernels.recursion import forward
from sojourn.likelihoods.hidden import (
    ChainPart,
    OutcomeTerm,
    coefficient_slots,
    distinct_records,
)
from sojourn.likelihoods.indicators import Design, columns_of_design
from sojourn.likelihoods.markov import is_aliased
from sojourn.likelihoods.rows import Wiring, rows_in_a_part, runs
from sojourn.likelihoods.steps import Step
from sojourn.models.chains.moves import Moves
from sojourn.notes import option

_MOST_STEPS = 50_000_000

# From each node's visit (-1 if it is unseen), and the same for those that open a chain.
Terms = Callable[[np.ndarray, np.ndarray], Sequence[OutcomeTerm]]


@dataclass(frozen=True, eq=False)
class StepCovariates:
    """How a model's formulas read the steps between visits."""

    formulas: Sequence[str]
    ahead: bool  # whether a step has the covariates of its end
    advancing: Mapping[str, float] | None  # as the user stated it

    @classmethod
    def of(cls, model: Any, formulas: Sequence[str]) -> "StepCovariates":
        ahead = getattr(model, "covariates_at", None) == "destination"
        return cls(formulas, ahead, getattr(model, "advancing", None))

    def table(self, kept: Intervals, begin: np.ndarray, before: np.ndarray | None = None) -> Table:
        """The visits `before`, and then a row for each step of the intervals from `begin`.

        A step takes the latest row that has every covariate, with or without a state.
        """
        source, by_row, wave = kept.source, np.asarray(kept.wave_by_row), kept.waves.number
        own = kept.rows[begin[:0] if before is None else before]
        gap, place = _each_step(wave[begin + 1] - wave[begin])
        read = [name for name in formula_columns(self.formulas) if name in kept.scheme.covariates]
        usable = ~missing(source.table, read) & (by_row >= 0)
        complete, wanted = np.flatnonzero(usable), wave[begin][gap] + place + self.ahead
        span, subject = max(by_row.max(), wave.max()) + 1, kept.panel.subject[begin][gap]
        keys = source.subject[complete].astype(np.int64) * span + by_row[complete]
        found = np.searchsorted(keys, subject.astype(np.int64) * span + wanted, side="right") - 1
        rows = np.append(complete, -1)[found]
        # With nothing known so far, the earlier visit's blank stands, and is refused when read.
        rows = np.where((rows < 0) | (source.subject[rows] != subject), kept.rows[begin][gap], rows)
        elapsed = np.append(np.zeros(len(own)), wanted - by_row[rows]) * kept.waves.step
        table = replace(source.table.take(np.append(own, rows)), weights=kept.panel.table.weights)
        growth = {
            name: rate
            for name, rate in kept.clock.advancing.items()
            if self.advancing is None or matching(name, [kept.clock.time, *self.advancing])
        }
        table = advanced(table, growth, elapsed)
        for name in factor_columns(self.formulas) & set(growth):
            levels = np.unique(numbers(source.table.take(complete), name))
            near = 0.25 * abs(growth[name]) * kept.waves.step
            table = table.with_columns({name: snapped(numbers(table, name), levels, near)})
        return table


def _each_step(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if steps.sum() > _MOST_STEPS:
        raise DataError(
            f"The visits are {steps.sum():,} steps apart in all; the limit is {_MOST_STEPS:,}. "
            f"Give a longer {option('step')}, or use a model in continuous time."
        )
    return spread(steps)


@dataclass(frozen=True, eq=False)
class Chains:
    """Runs of visits, with a node for every wave from the first to the last, seen or not."""

    visit: np.ndarray  # by node: its position in the panel, or -1
    opens: np.ndarray
    weights: np.ndarray  # (nodes, K): of each state, apart from any parameter

    @classmethod
    def of(
        cls, kept: Intervals, visits: np.ndarray, opens: np.ndarray, weights: np.ndarray
    ) -> "Chains":
        """Each of the `visits` follows the one before, unless it `opens` a chain."""
        steps = np.where(opens, 1, np.diff(kept.waves.number[visits], prepend=0))
        own, place = _each_step(steps)
        seen, unseen = place == steps[own] - 1, ~kept.scheme.mask(kept.scheme.exact_entry)
        each = np.where(seen[:, None], weights[own], unseen)
        return cls(np.where(seen, visits[own], -1), opens[own], each)

    @classmethod
    def across(cls, moves: Moves, chosen: np.ndarray) -> "Chains":
        """Some transitions. One that begins in a censored state continues the one before."""
        kept, ends = moves.kept, moves.ends[chosen]
        known = np.flatnonzero(kept.codes[ends - 1] >= 0)
        visits = np.insert(ends, known, ends[known] - 1)
        opens = np.insert(np.zeros(len(ends), dtype=bool), known, True)
        return cls.of(kept, visits, opens, kept.scheme.sets[kept.shown[visits]])

    @cached_property
    def bounds(self) -> np.ndarray:
        """The node at which each chain begins, and the end of the last."""
        return np.append(np.flatnonzero(self.opens), len(self.opens))

    @cached_property
    def step(self) -> np.ndarray:
        """The step that leads to each node that opens no chain."""
        return np.cumsum(~self.opens) - 1

    @property
    def first_visits(self) -> np.ndarray:
        return self.visit[self.bounds[:-1]]

    def logliks(self, matrices: np.ndarray) -> np.ndarray:
        """Of each chain, from the matrix of each step (steps, K, K)."""
        alpha, ratio = np.empty((2, *self.weights.shape))
        step, by_node = np.where(self.opens, -1, self.step), np.empty(len(alpha))
        with np.errstate(divide="ignore"):
            logs = np.log(np.ascontiguousarray(self.weights.T, dtype=float))
        forward(
            np.ascontiguousarray(np.moveaxis(matrices, 0, 2)), step, logs, alpha, ratio, by_node
        )
        return np.add.reduceat(by_node, self.bounds[:-1])

    def distinct(
        self, designs: Sequence[Design], by_visit: Sequence[np.ndarray] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """One chain of each kind, and each chain's kind. `designs` run over the steps."""
        columns = [row[self.step] * ~self.opens for z in designs for row in columns_of_design(z)]
        columns += [np.where(self.visit >= 0, own[self.visit], 0) for own in by_visit]
        return distinct_records([*self.weights.T, self.visit >= 0, *columns], self.bounds)

    def parts(
        self,
        layout: Layout,
        designs: Sequence[Design],
        kind: Step,
        chosen: np.ndarray,
        terms: Terms | None = None,
        n_predictors: int | None = None,
    ) -> Iterator[ChainPart]:
        """For the `chosen` chains. The steps' predictors are the first so many of the `layout`."""
        own = layout.predictors[:n_predictors]
        wiring, slots = Wiring(layout, slice(n_predictors)), coefficient_slots(own)
        lengths = np.diff(self.bounds)[chosen]
        for run in runs(len(chosen), int(rows_in_a_part(len(own), least=16) / lengths.mean()) + 1):
            chain, place = spread(lengths[run])
            nodes, opens = self.bounds[chosen[run]][chain] + place, place == 0
            steps, visit = self.step[nodes[~opens]], self.visit[nodes]
            with np.errstate(divide="ignore"):
                logs = np.log(np.ascontiguousarray(self.weights[nodes].T, dtype=float))
            yield ChainPart(
                wiring,
                slots,
                [_dense(design.take(steps, axis=1)) for design in designs],
                [(slice(0, len(steps)), kind)],
                np.where(opens, -1, np.cumsum(~opens) - 1),
                logs,
                [] if terms is None else terms(visit, np.where(opens, visit, -1)),
                np.ones(chain[-1] + 1),
                visit,
            )


def _dense(design: Design) -> np.ndarray:
    return design if isinstance(design, np.ndarray) else np.ascontiguousarray(design.written_out())


def has_other_roots(matrix: np.ndarray, steps: float) -> bool:
    """Whether moves are so fast, or cycles so quick, that another matrix may fit such gaps too."""
    flows = steps * (matrix - np.diag(matrix.diagonal()))
    return steps > 1 and is_aliased(flows)
