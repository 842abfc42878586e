"""The likelihood of classes of subjects whose moves differ only by a shift in their predictors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Likelihood, Part
from sojourn.kernels.panel import Graph
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.indicators import Design
from sojourn.likelihoods.markov import Observed, interval_likelihood
from sojourn.likelihoods.mixed import InClasses, MixedPart
from sojourn.likelihoods.rows import Wiring, pool, runs
from sojourn.likelihoods.steps import WholeStep
from sojourn.models.mobility.classes import Classes, Mixing
from sojourn.models.mobility.histories import Histories
from sojourn.models.mobility.terms import ClassTerms

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NUMBERS = 2**21  # in the largest array of a part


@dataclass(frozen=True, eq=False)
class PooledRecords:
    """Subjects, as a sparse table `counts` of how often each had each kind of interval.

    Those `known` to be movers belong to class 0, even with none of their intervals here.
    """

    step: WholeStep
    graph: Graph
    kinds: Observed
    counts: "csr_array"
    known: np.ndarray | bool = False

    @classmethod
    def of(
        cls, histories: Histories, used: np.ndarray, columns: Sequence[np.ndarray]
    ) -> tuple[Self, np.ndarray]:
        """The `used` intervals, pooled where they and `columns` agree; and one of each kind."""
        from scipy.sparse import csr_array

        rows = np.flatnonzero(used)
        values = [column[rows] for column in (*histories.observed.columns, *columns)]
        examples, kinds = (pool(values) if len(rows) else None) or (np.arange(len(rows)),) * 2
        size = len(histories.first)
        bounds = np.append(0, np.cumsum(np.bincount(histories.owner[rows], minlength=size)))
        counts = csr_array((np.ones(len(rows)), kinds, bounds), (size, len(examples)))
        observed = histories.observed.take(rows[examples])
        return cls(histories.step, histories.graph, observed, counts), rows[examples]

    def take(self, subjects: np.ndarray | slice) -> tuple[Self, np.ndarray]:
        """Some subjects, and the kinds of interval that they have, in order of length."""
        counts = self.counts[subjects]
        counts.sum_duplicates()
        kinds = np.unique(counts.indices)
        kinds = kinds[np.argsort(self.kinds.gaps[kinds])]
        return replace(self, kinds=self.kinds.take(kinds), counts=counts[:, kinds]), kinds

    @cached_property
    def most_moves(self) -> float:
        """The fewest moves that explain the busiest record."""
        allowed, ends = self.graph.allowed, (self.kinds.first, self.kinds.seen)
        within, fewest = np.eye(len(allowed), dtype=bool), np.zeros(len(self.kinds.gaps))
        while (further := ~within[ends]).any():
            fewest, within = fewest + further, within | within @ allowed
        return float((self.counts @ fewest).max())

    def load(self, moving: np.ndarray) -> float:
        """A bound on the moves expected of any one subject."""
        loads = self.counts @ (np.exp(moving).sum(axis=0) * self.kinds.gaps)
        return float(np.fmin(loads.max(), 1e6))

    def in_classes(
        self, moving: np.ndarray, classes: Classes, order: int
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...], np.ndarray, np.ndarray]:
        """For the predictors of the moves (P, kinds): `InClasses.logs`, the (class, kind) pairs
        that had to be computed, and their gradients and Hessians in the predictors.
        """
        kinds, size = self.kinds, len(moving)
        possible = classes.reach[:, kinds.first, kinds.seen]
        # A state that a class cannot leave is kept with certainty.
        cells = np.nonzero(possible & (classes.reach.sum(axis=2) > 1)[:, kinds.first])
        logliks = np.where(possible, 0.0, -np.inf)
        slopes, curvatures = np.empty((size, 0)), np.empty((size * (size + 1) // 2, 0))
        if len(cells[0]):
            kernel = kinds.take(cells[1]).kernel(self.step, self.graph)
            shifted = moving[:, cells[1]] + classes.shifts[:, cells[0]]
            logliks[cells], slopes, curvatures = kernel(shifted, order)
            if (lost := logliks[cells] < -690).any():  # underflow, with no usable derivatives
                for derivatives in (slopes, curvatures):
                    derivatives[:, lost] = 0.0
        logs = classes.log_weights + self.counts @ logliks.T
        logs[np.flatnonzero(self.known), 1:] = -np.inf
        return logs, cells, np.ascontiguousarray(slopes), np.ascontiguousarray(curvatures)


@dataclass(frozen=True, eq=False)
class _Terms:
    """The terms of a `MixedPart`. The coefficients of class follow those of the moves."""

    wiring: Wiring
    designs: list[Design]
    mixing: Mixing
    records: PooledRecords
    class_design: np.ndarray  # (n, S, coefficients of class)

    def __call__(self, working: np.ndarray, order: int) -> InClasses:
        wiring, records, moves = self.wiring, self.records, self.wiring.size
        moving = wiring.predictors(working, self.designs)
        chosen = self.class_design @ working[moves:]
        classes = self.mixing.classes(chosen, records.load(moving), records.most_moves)
        logs, (own, kinds), slopes, curvatures = records.in_classes(moving, classes, order)
        designs = [design.take(kinds, axis=1) for design in self.designs] if order else []

        def gradients() -> np.ndarray:
            by_kind = np.zeros((len(records.kinds.gaps), logs.shape[1], len(working)))
            by_kind[kinds, own] = wiring.row_gradients(slopes, designs)
            flat = by_kind.reshape(len(by_kind), logs.shape[1] * len(working))
            by_class = (records.counts @ flat).reshape(*logs.shape, -1)
            by_class[..., moves:] = classes.slopes @ self.class_design
            return np.asarray(by_class)

        def uses(shares: np.ndarray) -> np.ndarray:
            return np.asarray(records.counts.T @ shares)[kinds, own]

        def gradient(shares: np.ndarray) -> np.ndarray:
            of_class = np.tensordot((shares[..., None] * classes.slopes).sum(1), self.class_design)
            return np.append(wiring.gradient(slopes, uses(shares), designs), of_class)

        def hessian(shares: np.ndarray) -> np.ndarray:
            total = np.zeros((len(working),) * 2)
            total[:moves, :moves] = wiring.hessian(curvatures, uses(shares), designs)
            bends = (shares[..., None] * classes.curves).sum(axis=1).reshape(-1, 1)
            design = self.class_design.reshape(len(bends), -1)
            total[moves:, moves:] = (design * bends).T @ design
            return total

        return InClasses(logs, gradients, hessian, gradient)


def mixture_likelihood(
    histories: Histories, designs: Designs, terms: ClassTerms | None, known: np.ndarray
) -> Likelihood:
    """Without `terms`, this is the Markov model, in which every subject is `known` to be a mover.

    The intervals of known movers are independent. What is left of such a subject is the
    probability of being a mover.
    """
    layout = Layout([*designs.predictors, *(terms.predictors if terms else ())])
    step, graph, observed = histories.step, histories.graph, histories.observed
    if terms is None:
        return interval_likelihood(step, graph, observed, designs, layout)
    alone = known[histories.owner]
    mixed, records = _mixed_terms(histories, designs, layout, terms, known)
    units = histories.kept.panel.subject[histories.kept.firsts]
    if not alone.any():
        levels = step(graph, observed.gaps).start(observed.first, observed.seen)
        start = np.append(Layout(designs.predictors).flat_start(levels), terms.start)
        rough = None if terms.mixing.rough is None else partial(_parts, mixed, terms.mixing.rough)
        return Likelihood(layout, _parts(mixed, terms.mixing), units, start, records, rough=rough)
    rows = np.flatnonzero(alone)
    own = replace(designs, matrices=tuple(designs.take(rows)))
    movers = interval_likelihood(step, graph, observed.take(rows), own, layout)
    shares = np.arange(len(rows)) if movers.records is None else movers.records
    return Likelihood(
        layout,
        [*movers.parts, *_parts(mixed, terms.mixing)],
        np.append(movers.units, units),
        np.append(movers.start, terms.start),
        np.append(shares, movers.bounds[-1] + records),
        can_sample=False,  # a known mover's record is spread over parts of two kinds
    )


def _parts(mixed: Sequence[_Terms], mixing: Mixing) -> list[Part]:
    return [MixedPart(own.records.counts.shape[0], replace(own, mixing=mixing)) for own in mixed]


def _mixed_terms(
    histories: Histories, designs: Designs, layout: Layout, terms: ClassTerms, known: np.ndarray
) -> tuple[list[_Terms], np.ndarray]:
    """The terms of parts that hold one subject of each kind, and each subject's record in them."""
    everyone, examples = PooledRecords.of(histories, ~known[histories.owner], designs.columns)
    # Two sums of random tags tell apart subjects' sets of intervals, all but for certain.
    tags = 1.0 * np.random.default_rng(0).integers(2**38, size=(len(examples), 2))
    columns = [*(everyone.counts @ tags).T, histories.first, *terms.columns]
    subjects, records = pool(columns) or (np.arange(len(known)),) * 2
    wiring = Wiring(layout, slice(len(designs.predictors)))

    # Runs of subjects short enough for their derivatives in every class to fit in memory.
    room = _NUMBERS / terms.mixing.typical_size
    widest, most = max(layout.size, wiring.n_predictors**2 // 2), room / layout.size
    if len(examples) * widest > room:
        most = min(most, room / widest * len(known) / everyone.counts.nnz)
    parts = []
    for own in (subjects[run] for run in runs(len(subjects), int(np.clip(most, 8, 8192)))):
        held, kinds = everyone.take(own)
        held, rows = replace(held, known=known[own]), designs.take(examples[kinds])
        parts.append(_Terms(wiring, rows, terms.mixing, held, terms.design(own)))
    return parts, records
