"""The unseen steps between visits that are more than one wave apart, as rows of covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sojourn.data.columns import missing, numbers
from sojourn.data.spans import spread
from sojourn.data.table import Table
from sojourn.data.waves import snapped
from sojourn.estimation.layout import Layout
from sojourn.formulas.equations import factor_columns
from sojourn.formulas.path import advanced
from sojourn.likelihoods.hidden import ChainPart, coefficient_slots
from sojourn.likelihoods.rows import Wiring, rows_in_a_part, runs
from sojourn.likelihoods.steps import Step
from sojourn.models.chains.moves import Moves


@dataclass(frozen=True, eq=False)
class Gaps:
    """`table` has a row for each transition, and then one for each step of those not direct."""

    table: Table
    steps: np.ndarray  # of each gap
    first: np.ndarray  # (gaps, K): the states that it can begin in
    last: np.ndarray
    unseen: np.ndarray  # (K): the states that a missed wave can be in

    @classmethod
    def of(cls, moves: Moves, formulas: Sequence[str], ahead: bool) -> "Gaps":
        """A step takes the latest row that has every covariate, with or without a state."""
        kept, apart, step = moves.kept, ~moves.is_direct, moves.waves.step
        source, scheme, begin = kept.source, kept.scheme, moves.ends[apart] - 1
        gap, place = spread(moves.steps[apart])
        times = kept.panel.times[begin][gap] + (place + ahead) * step
        complete = np.flatnonzero(~missing(source.table, scheme.covariates))
        # Complex numbers sort by their real part and then by their imaginary part.
        wanted = kept.panel.subject[begin][gap] + 1j * (times + 0.3 * step)
        found = np.searchsorted((source.subject + 1j * source.times)[complete], wanted) - 1
        rows = np.append(kept.rows[moves.ends - (not ahead)], complete[found])
        rows[: len(apart)][apart] = rows[len(apart) :][place == 0]
        elapsed = step * np.rint((times - source.times[complete[found]]) / step)
        table = replace(source.table.take(rows), weights=kept.panel.table.weights)
        table = advanced(table, kept.clock.advancing, np.append(np.zeros(len(apart)), elapsed))
        for name in factor_columns(formulas) & set(kept.clock.advancing):
            levels, values = (
                np.unique(numbers(source.table.take(complete), name)),
                numbers(table, name),
            )
            near = 0.25 * abs(kept.clock.advancing[name]) * step
            table = table.with_columns({name: snapped(values, levels, near)})
        first, last = (scheme.sets[kept.shown[at]] for at in (begin, begin + 1))
        return cls(table, moves.steps[apart], first, last, ~scheme.mask(scheme.exact_entry))

    @property
    def rows(self) -> np.ndarray:
        """Where the steps are in `table`."""
        return np.arange(len(self.table) - self.steps.sum(), len(self.table))

    def parts(self, layout: Layout, designs: Sequence[np.ndarray], kind: Step) -> list[ChainPart]:
        """Each gap as a short chain. `designs` run over the steps."""
        wiring, slots = Wiring(layout), coefficient_slots(layout.predictors)
        most = int(rows_in_a_part(len(layout.predictors), least=16) / self.steps.mean()) + 1
        bounds, parts = np.append(0, np.cumsum(self.steps)), []
        for run in runs(len(self.steps), most):
            gap, place = spread(self.steps[run] + 1)
            weights = np.tile(self.unseen, (len(gap), 1))
            weights[place == 0], weights[np.roll(place == 0, -1)] = self.first[run], self.last[run]
            logs = np.ascontiguousarray(np.where(weights, 0.0, -np.inf).T)
            step = np.where(place == 0, -1, np.arange(len(gap)) - gap - 1)
            own = [
                np.ascontiguousarray(z[:, bounds[run.start] : bounds[run.stop]]) for z in designs
            ]
            kinds, signs = [(slice(0, step[-1] + 1), kind)], np.ones(gap[-1] + 1)
            parts.append(
                ChainPart(wiring, slots, own, kinds, step, logs, [], signs, np.full(len(gap), -1))
            )
        return parts
