"""Starting values for the recursion's likelihood, from a guess at each visit's state."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sojourn.data.graph import edges, reachable
from sojourn.estimation.layout import Layout
from sojourn.kernels.panel import Graph
from sojourn.likelihoods.steps import crude_rates
from sojourn.models.latent.labels import HiddenLabels
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.space import Space
from sojourn.models.multistate.assembly import Assembly


@dataclass(frozen=True, eq=False)
class Scatter:
    """Draws a start near one of some sets of levels."""

    layout: Layout
    levels: list[np.ndarray]
    n_rates: int
    has_errors: bool

    def __call__(self, rng: np.random.Generator) -> np.ndarray:
        levels = self.levels[rng.integers(len(self.levels))].copy()
        levels[: self.n_rates] += rng.normal(0.0, 0.7) + rng.normal(0.0, 0.8, self.n_rates)
        if self.has_errors:  # they stay below even odds, so that labels keep their sense
            levels[self.n_rates :] += rng.uniform(-1.5, 1.2, len(levels) - self.n_rates)
        return self.layout.flat_start(levels)


def _rates_for(space: Space, gap: float, matrix: np.ndarray) -> np.ndarray:
    """Log rates that give about this matrix over a gap."""
    stays = matrix.diagonal().clip(0.05, 1 - 1e-6)[space.source]
    return np.asarray(
        np.log(matrix[space.source, space.target] * np.log(stays) / (stays - 1) / gap)
    )


class Starts:
    """Labels are first taken at their word. Measurements are banded, one band to a state."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly, self.records = assembly, assembly.records
        self.space, self.evidence = self.records.space, self.records.evidence
        measured = self.evidence.emissions if self.evidence.measurements else ()
        self.banded = np.unique([emission.state for emission in measured]).astype(int)

    def all(self) -> tuple[np.ndarray, list[np.ndarray], Scatter]:
        """The first start, others that are always tried, and a source of random ones."""
        layout, banded = self.assembly.layout, self.banded
        # Measurements may fall as states worsen, and the rate of exit may rise during a sojourn.
        levels = [self._levels(banded)]
        levels += [self._levels(banded[::-1])] if len(banded) > 1 else []
        levels += [self._levels(banded, slowing=-1.0)] if self.space.has_phases else []
        first, *others = map(layout.flat_start, levels)
        rng = np.random.default_rng(0)
        for _ in range(min(3 * len(banded), 12) if len(banded) > 1 else 0):
            widths = rng.dirichlet(np.full(len(banded), 2.0))
            levels.append(self._levels(rng.permutation(banded), widths, rng.normal(), rng))
        return first, others, Scatter(layout, levels, len(self.space.moves), not len(banded))

    def labels(self, others: list[np.ndarray]) -> HiddenLabels | None:
        """EM serves where any measured state can follow any other, as the gaps matter least."""
        records, space = self.records, self.space
        hidden, exchanges, kept = records.model.hidden, records.model.exchanges(space), records.kept
        direct = space.allowed | np.eye(len(space.states), dtype=bool)
        if not (exchanges and isinstance(hidden, Hidden) and len(self.banded) > 1):
            return None
        if space.has_phases or hidden.origin is not None:
            return None
        if not direct[np.ix_(self.banded, self.banded)].all():
            return None
        fixed = 1.0 * self.evidence.possible
        fixed[records.starts_mask] *= hidden.first_states.shares(space)
        return HiddenLabels(
            *(hidden, exchanges, self.assembly.emitting, self.evidence, reachable(direct)),
            *(np.arange(len(fixed)), fixed, kept.opens),
            partial(_rates_for, space, float(kept.gaps.mean())),
            others,
            is_plain=False,
        )

    def _levels(
        self,
        order: np.ndarray,
        widths: np.ndarray | None = None,
        slowing: float = 1.0,
        rng: np.random.Generator | None = None,
    ) -> np.ndarray:
        guess, emitting = self._guess(order, widths, rng), self.assembly.emitting
        levels = np.empty(len(self.assembly.layout.predictors))
        levels[: len(self.space.moves)] = self._log_rates(guess, slowing)
        for emission, span in zip(emitting.emissions, emitting.spans, strict=True):
            levels[span] = emission.started(guess, bool(self.evidence.measurements))
        return levels

    def _guess(
        self, order: np.ndarray, widths: np.ndarray | None, rng: np.random.Generator | None
    ) -> np.ndarray:
        possible, shown = self.evidence.possible, self.evidence.shown
        guess = np.where((shown >= 0) & (shown < len(self.space.states)), shown, -1)
        if len(order):
            bounds = np.cumsum(np.full(len(order), 1 / len(order)) if widths is None else widths)
            ranks = self._ranks[0 if rng is None else rng.integers(len(self._ranks))]
            band = order[np.searchsorted(bounds[:-1], ranks)]
            fits = (guess < 0) & ~np.isnan(ranks) & possible[np.arange(len(band)), band]
            guess[fits] = band[fits]
        sole = possible.sum(axis=1) == 1
        guess[sole] = possible[sole].argmax(axis=1)
        return guess

    @cached_property
    def _ranks(self) -> list[np.ndarray]:
        """Each column's values as quantiles, with ties split by the neighbouring visits."""
        ranks = []
        for values in self.evidence.measurements.values():
            seen = np.flatnonzero(~np.isnan(values))
            nearby = np.convolve(np.append(values[seen], 0.0), np.ones(5))[2 : 2 + len(seen)]
            ranks.append(np.full(len(values), np.nan))
            ranks[-1][seen[np.lexsort((nearby, values[seen]))]] = np.linspace(0, 1, len(seen))
        return sorted(ranks, key=lambda own: np.isnan(own).sum())

    def _log_rates(self, guess: np.ndarray, slowing: float) -> np.ndarray:
        space, panel, guessed = self.space, self.records.panel, np.flatnonzero(guess >= 0)
        pairs = np.flatnonzero(np.diff(panel.subject[guessed]) == 0)
        begin, end = guessed[pairs], guessed[pairs + 1]
        if not len(pairs):
            return np.full(len(space.moves), -np.log(4 * self.records.stretches.gap.mean()))
        source, target = edges(space.transitions, space.states)
        gaps = panel.times[end] - panel.times[begin]
        rates = crude_rates(
            Graph.of(source, target, len(space.states)), gaps, guess[begin], guess[end]
        )
        if len(self.banded):  # most changes of band are noise
            rates[np.isin(target, self.banded)] *= 0.3
        by_transition = dict(zip(space.transitions, rates, strict=True))
        exits = np.bincount(source, rates, len(space.states))[space.group[space.source]]
        levels = np.log(
            [
                by_transition.get(t or "", own)
                for t, own in zip(space.stands_for.values(), exits, strict=True)
            ]
        )
        # Phases that exit at one rate cannot be told apart, so they start unequal.
        size = np.bincount(space.group)[space.group]
        place = np.arange(len(size)) - np.flatnonzero(space.is_entry)[space.group]
        tilt = (1 - 2 * place / np.maximum(size - 1, 1)) * (size > 1)
        return np.asarray(levels + 0.7 * slowing * tilt[space.source] * space.visible)
