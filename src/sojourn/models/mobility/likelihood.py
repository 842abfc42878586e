"""One likelihood for every mixture over subjects: `L = sum_c w_c prod_j f_c(interval j)`.

With g_c and H_c the derivatives of the log of term c, and p_c its posterior share, the Hessian of
log L is `sum_c p_c (H_c + (g_c - g)(g_c - g)')`, where g is the mean of the g_c.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Derivatives, Likelihood, Part
from sojourn.kernels.logit import LogitRows
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.rows import RowPart, Wiring, pool, runs
from sojourn.models.mobility.classes import Joint, Mixing, PooledRecords, tally
from sojourn.models.mobility.histories import Histories
from sojourn.models.mobility.motion import DiscreteTime, IntervalKinds, Motion
from sojourn.models.mobility.terms import ClassTerms

_NUMBERS = 2**21  # in the largest array of a part


@dataclass(frozen=True, eq=False)
class MixturePart:
    """Some subjects. The coefficients of class follow those of the moves."""

    wiring: Wiring
    designs: list[np.ndarray]
    mixing: Mixing
    records: PooledRecords
    class_design: np.ndarray  # (n, S, coefficients of class)

    @property
    def size(self) -> int:
        return len(self.class_design)

    def _joint(self, working: np.ndarray, order: int) -> Joint:
        moving = self.wiring.predictors(working, self.designs)
        chosen, records = self.class_design @ working[self.wiring.size :], self.records
        classes = self.mixing.classes(chosen, records.load(moving), records.most_moves)
        return records.joint(moving, classes, order)

    def _gradients(self, joint: Joint) -> tuple[np.ndarray, np.ndarray]:
        """Of each subject's term in each class (n, C, size), and of their log-likelihood."""
        (n, n_classes), (own, spans) = joint.posterior.shape, joint.cells
        by_span = np.zeros((len(self.records.spans.gaps), n_classes, self.wiring.n_working))
        designs = [design[:, spans] for design in self.designs]
        by_span[spans, own] = self.wiring.row_gradients(joint.slopes, designs)
        flat = by_span.reshape(len(by_span), n_classes * by_span.shape[2])
        by_class = (self.records.counts @ flat).reshape(n, n_classes, -1)
        by_class[..., self.wiring.size :] = joint.classes.slopes @ self.class_design
        return by_class, (joint.posterior[:, None] @ by_class)[:, 0]

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        joint = self._joint(working, order)
        loglik = float(np.where(weights > 0, joint.loglik, 0.0) @ weights)
        if order == 0:
            return Derivatives(loglik, np.empty(0), np.empty(0))
        by_class, scores = self._gradients(joint)
        if order == 1:
            return Derivatives(loglik, weights @ scores, np.empty(0))
        shares, moves = joint.posterior * weights[:, None], self.wiring.size
        by_class -= scores[:, None]
        by_class *= np.sqrt(shares)[..., None]
        spread = by_class.reshape(-1, len(working))
        hessian = spread.T @ spread

        own, spans = joint.cells
        designs = [design.take(spans, axis=1) for design in self.designs]
        uses = (self.records.by_span @ shares)[spans, own]
        curvatures = np.ascontiguousarray(joint.curvatures)
        hessian[:moves, :moves] += self.wiring.hessian(curvatures, uses, designs)
        bends = (shares[..., None] * joint.classes.curves).sum(axis=1).reshape(-1, 1)
        design = self.class_design.reshape(len(bends), -1)
        hessian[moves:, moves:] += (design * bends).T @ design
        return Derivatives(loglik, weights @ scores, hessian)

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        joint = self._joint(working, 1)
        return joint.loglik, self._gradients(joint)[1]


def mixture_likelihood(
    histories: Histories,
    designs: Designs,
    terms: ClassTerms | None,
    known: np.ndarray,
    concave: bool,
) -> Likelihood:
    """Without `terms`, this is the Markov model, in which every subject is `known` to be a mover.

    The intervals of known movers are independent, so they are pooled across subjects. What is
    left of such a subject is the chance of being a mover.
    """
    motion, spans, owner, kept = histories.motion, histories.spans, histories.owner, histories.kept
    layout = Layout([*designs.predictors, *(terms.predictors if terms else ())])
    covariates = [row for z in designs.matrices for row in z if np.ptp(row)]
    size = len(motion.states)
    ends = (spans.first * size + spans.last) * 2 + spans.alive  # which settle an exact entry too
    examples, kinds = pool([spans.gaps, ends, *covariates]) or (np.arange(len(ends)),) * 2
    pooled, alone = _Parts(layout, motion, spans.take(examples), designs, examples), known[owner]
    parts, order = pooled.row_parts(np.flatnonzero(np.bincount(kinds[alone])))
    place = np.zeros(len(examples), dtype=np.int32)
    place[order] = np.arange(len(order))
    units, records = kept.panel.subject[kept.begin[alone]], place[kinds[alone]]
    start = Layout(designs.predictors).flat_start(
        motion.crude(
            pooled.spans,
            1.0 * np.bincount(kinds[alone] if alone.any() else kinds, None, len(examples)),
        )
    )
    if terms is not None:
        counts = tally(histories.lengths * ~known, kinds[~alone], len(examples))
        # Two sums of random tags tell apart subjects' sets of intervals, all but for certain.
        sums = counts @ (1.0 * np.random.default_rng(0).integers(2**38, size=(len(examples), 2)))
        subjects, own = (
            pool([*sums.T, histories.first, *terms.columns]) or (np.arange(len(known)),) * 2
        )
        counts = counts[subjects]
        counts.sum_duplicates()
        parts += pooled.mixture_parts(terms, counts, subjects, known)
        units = np.append(units, kept.panel.subject[kept.firsts])
        records, start = np.append(records, len(order) + own), np.append(start, terms.start)
    # A known mover's record is spread over parts of two kinds, so those cannot be sampled.
    return Likelihood(
        layout, parts, units, start, records, concave=concave, can_sample=not known.any()
    )


@dataclass(frozen=True, eq=False)
class _Parts:
    """Makes parts from the distinct intervals, with the row of the designs that stands for each."""

    layout: Layout
    motion: Motion
    spans: IntervalKinds
    designs: Designs
    examples: np.ndarray

    def _wired(self, predictors: slice = slice(None)) -> tuple[Wiring, list[np.ndarray]]:
        """The wiring of some of the moves' predictors, and the whole designs that it needs."""
        moves = self.designs.predictors
        by_basis = dict(
            zip(dict.fromkeys(p.basis for p in moves), self.designs.matrices, strict=True)
        )
        wiring = Wiring(self.layout, slice(*predictors.indices(len(moves))))
        return wiring, [by_basis[basis] for basis in wiring.bases]

    def _rows(self, matrices: list[np.ndarray], kinds: np.ndarray) -> list[np.ndarray]:
        return [matrix.take(self.examples[kinds], axis=1) for matrix in matrices]

    def row_parts(self, kinds: np.ndarray) -> tuple[list[Part], np.ndarray]:
        """Parts for independent intervals, and the order in which they hold them."""
        parts: list[Part] = []
        order, (source, target), spans = [kinds[:0]], self.motion.edges, self.spans
        if isinstance(self.motion, DiscreteTime) and len(kinds) * len(source) ** 2 > 20_000:
            # A single step depends only on the logits of its own origin.
            is_single = (spans.gaps[kinds] == 1) & ~spans.alive[kinds]
            single, kinds = kinds[is_single], kinds[~is_single]
            for origin in np.unique(spans.first[single]):
                moves, own = np.flatnonzero(source == origin), single[spans.first[single] == origin]
                wiring, matrices = self._wired(slice(moves[0], moves[-1] + 1))
                for rows in (own[run] for run in runs(len(own))):
                    kernel = LogitRows(1.0 * (spans.last[rows] == target[moves, None]))
                    parts.append(RowPart(wiring, self._rows(matrices, rows), kernel))
                    order.append(rows)
        if len(kinds):
            wiring, matrices = self._wired()
            for run in runs(len(kinds), int(np.clip(2**19 // len(source) ** 2, 32, 4096))):
                rows = kinds[run][np.argsort(spans.gaps[kinds[run]])]
                general = self.motion.kernel(spans.take(rows))
                parts.append(RowPart(wiring, self._rows(matrices, rows), general))
                order.append(rows)
        return parts, np.concatenate(order)

    def mixture_parts(
        self, terms: ClassTerms, counts: Any, examples: np.ndarray, known: np.ndarray
    ) -> list[Part]:
        """Parts for the whole records of the subjects `examples`, which are rows of `counts`."""
        wiring, matrices = self._wired()
        parts: list[Part] = []
        for run in self._runs(terms.mixing, counts):
            own, subjects = counts[run], examples[run]
            rows = np.unique(own.indices)
            rows = rows[np.argsort(self.spans.gaps[rows])]
            held = PooledRecords(self.motion, self.spans.take(rows), own[:, rows], known[subjects])
            designs = self._rows(matrices, rows)
            parts.append(MixturePart(wiring, designs, terms.mixing, held, terms.design(subjects)))
        return parts

    def _runs(self, mixing: Mixing, counts: Any) -> list[slice]:
        """Runs of subjects short enough for their derivatives in every class to fit in memory."""
        room = _NUMBERS / mixing.typical_size
        widest = max(self.layout.size, len(self.motion.transitions) ** 2 // 2)
        most, n = room / self.layout.size, counts.shape[0]
        if len(self.examples) * widest > room:
            most = min(most, room / widest * n / max(counts.nnz, 1))
        return runs(n, int(np.clip(most, 8, 8192)))
