"""The likelihood of states seen without error: a sum over intervals."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.data.intervals import Intervals
from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Likelihood
from sojourn.kernels.logit import LogitRows
from sojourn.kernels.panel import Ends, Graph
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.rows import (
    RowDerivatives,
    RowKernel,
    RowPart,
    Wiring,
    pool,
    rows_in_a_part,
    runs,
)
from sojourn.likelihoods.steps import ContinuousStep, RepeatedStep, WholeStep

SNAPSHOT, ENTRY, TRANSITION = 0, 1, 2  # how an interval's end was observed
_MANY_KINDS = 100_000  # of pooled rows; with fewer, some parts are no fair sample of all


class Observed(NamedTuple):
    """Each interval's subject, length, end states, and how its end was observed."""

    subject: np.ndarray
    gaps: np.ndarray
    first: np.ndarray
    last: np.ndarray
    types: np.ndarray
    sets: np.ndarray  # the states that each code in `first` and `last` stands for

    @classmethod
    def of(cls, kept: Intervals, types: np.ndarray) -> "Observed":
        begin, shown = kept.begin, kept.shown
        subject = kept.panel.subject[begin].astype(np.int32)
        return cls(subject, kept.gaps, shown[begin], shown[begin + 1], types, kept.scheme.sets)

    @property
    def seen(self) -> np.ndarray:
        """The last state, with a censored one standing as no change."""
        return np.where(self.last < self.sets.shape[1], self.last, self.first)

    @property
    def columns(self) -> list[np.ndarray]:
        """All that an interval's likelihood depends on, beside its covariates."""
        return [self.gaps, self.first, self.last, self.types]

    def take(self, rows: np.ndarray) -> "Observed":
        subject, gaps, first, last, types = (values[rows] for values in self[:-1])
        return Observed(subject, gaps, first, last, types, self.sets)

    def kernel(self, kind: WholeStep, graph: Graph) -> RowKernel:
        ends = self.first.astype(np.int32), self.last.astype(np.int32), self.types == ENTRY
        return partial(_by_step, kind(graph, self.gaps), Ends(1.0 * self.sets, *ends))


def interval_likelihood(
    kind: WholeStep, graph: Graph, observed: Observed, designs: Designs, layout: Layout
) -> Likelihood:
    """The predictors of `designs`, one for each transition, come first in the `layout`."""
    pooled = pool([*observed.columns, *designs.columns])
    examples, kinds = pooled or (np.arange(len(observed.gaps), dtype=np.int32), None)
    parts, order = [], [np.empty(0, dtype=np.int32)]
    for members, moves, bound in _alike(kind, graph, observed, examples):
        wiring = Wiring(layout, moves)
        for run in runs(len(members), rows_in_a_part(wiring.n_predictors, least=32)):
            own = members[run][np.argsort(observed.gaps[examples[members[run]]])]
            rows = examples[own]
            parts.append(RowPart(wiring, designs.take(rows, wiring), bound(observed.take(rows))))
            order.append(own)
    held = np.concatenate(order)
    levels = kind(graph, observed.gaps).start(observed.first, observed.seen)
    return Likelihood(
        layout,
        parts,
        units=observed.subject[held] if kinds is None else observed.subject,
        records=None if kinds is None else np.argsort(held)[kinds],
        rows=held if kinds is None else np.arange(len(kinds), dtype=np.int32),
        start=Layout(designs.predictors).flat_start(levels),
        can_sample=kinds is None or len(held) > _MANY_KINDS,
    )


def _alike(
    kind: WholeStep, graph: Graph, observed: Observed, examples: np.ndarray
) -> Iterator[tuple[np.ndarray, slice, Callable[[Observed], RowKernel]]]:
    """The examples that share a kernel, with the transitions that it reads and what binds it to
    rows.
    """
    (source, target), every = graph.edges, slice(len(graph.source))
    rest = observed.types[examples] != TRANSITION
    if not rest.all():
        yield np.flatnonzero(~rest), every, lambda rows: partial(_watched, graph, rows)
    if kind is RepeatedStep and len(examples) * len(source) ** 2 > 20_000:
        # A single step depends only on the logits of its own origin, which lie together.
        own = observed.take(examples)
        rest = (own.gaps > 1) | (own.last != own.seen)
        for origin in np.unique(own.first[~rest]):
            moves = np.flatnonzero(source == origin)
            members = np.flatnonzero(~rest & (own.first == origin))
            yield members, slice(moves[0], moves[-1] + 1), partial(_logit, target[moves])
    if rest.any():
        yield np.flatnonzero(rest).astype(np.int32), every, lambda rows: rows.kernel(kind, graph)


def _by_step(
    step: ContinuousStep | RepeatedStep, ends: Ends, predictors: np.ndarray, order: int
) -> RowDerivatives:
    ends = ends._replace(entered=ends.entered.astype(float))  # kept as flags, which are smaller
    return step.logliks(predictors, ends, order)


def _logit(targets: np.ndarray, rows: Observed) -> RowKernel:
    return LogitRows(1.0 * (rows.last == targets[:, None]))


def _watched(graph: Graph, ends: Observed, log_rates: np.ndarray, order: int) -> RowDerivatives:
    """The first state lasts the whole gap, and any change is a direct transition at its end."""
    at_risk = graph.source[:, None] == ends.first
    moved = at_risk & (graph.target[:, None] == ends.last)
    hazards = np.where(at_risk, np.exp(log_rates) * ends.gaps, 0.0)
    size = len(log_rates) * (order > 1)
    hessian = np.zeros((size * (size + 1) // 2, len(ends.gaps)))
    hessian[np.cumsum(np.arange(1, size + 1)) - 1] = -hazards[:size]
    return (moved * log_rates - hazards).sum(axis=0), moved - hazards, hessian


def aliasing(graph: Graph, layout: Layout, gaps: np.ndarray) -> Callable[[np.ndarray], bool]:
    """A test for rates so fast, or cycles so quick, that other rates may fit the visits too."""
    return partial(_is_fast, graph, layout, float(np.median(gaps[:: 1 + len(gaps) // 500])))


def _is_fast(graph: Graph, layout: Layout, typical_gap: float, working: np.ndarray) -> bool:
    levels = [
        working[span] @ p.basis.mean
        for p, span in zip(layout.predictors[: len(graph.source)], layout.spans, strict=False)
    ]
    loads = np.zeros((len(graph.incoming_end),) * 2)
    loads[graph.source, graph.target] = np.exp(np.minimum(levels, 700.0)) * typical_gap
    return is_aliased(loads)


def is_aliased(loads: np.ndarray) -> bool:
    """For the expected moves in one gap from each state (row) to each other."""
    exits = loads.sum(axis=1)
    return bool(exits.max() > 2.5 or np.linalg.eigvals(loads - np.diag(exits)).imag.max() > 0.4)
