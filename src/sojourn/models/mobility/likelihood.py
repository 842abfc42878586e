"""One likelihood for every mixture over subjects: `L = sum_c w_c prod_j f_c(interval j)`.

With g_c and H_c the derivatives of the log of term c, and p_c its posterior share, the Hessian of
log L is `sum_c p_c (H_c + (g_c - g)(g_c - g)')`, where g is the mean of the g_c.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Derivatives, Likelihood, Part
from sojourn.estimation.rows import RowPart, Wiring, pool, runs
from sojourn.kernels.logit import LogitRows
from sojourn.models.equations import Designs
from sojourn.models.mobility.classes import Joint, Mixing, Records, tally
from sojourn.models.mobility.histories import Histories
from sojourn.models.mobility.motion import Motion, Spans, Stepwise
from sojourn.models.mobility.terms import ClassTerms

_NUMBERS = 2**21  # in the largest array of a part


@dataclass(frozen=True, eq=False)
class MixturePart:
    """Some subjects. The coefficients of class follow those of the moves."""

    wiring: Wiring
    designs: list[np.ndarray]
    mixing: Mixing
    records: Records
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
        uses = (self.records.counts.T @ shares)[spans, own]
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
    histories: Histories, designs: Designs, terms: ClassTerms | None, known: np.ndarray
) -> Likelihood:
    """Without `terms`, this is the Markov model, in which every subject is `known` to be a mover.

    The intervals of known movers are independent, so they are pooled across subjects. What is
    left of such a subject is the chance of being a mover.
    """
    motion, spans = histories.motion, histories.spans
    layout = Layout([*designs.predictors, *(terms.predictors if terms else ())])
    columns = [row for matrix in designs.matrices for row in matrix if np.ptp(row)]
    examples, kinds = _distinct(spans, len(motion.states), columns, isinstance(motion, Stepwise))
    pooled = _Kinds(layout, motion, spans.take(examples), designs, examples)

    apart = np.repeat(known, histories.lengths)
    alone = kinds[apart]
    parts, order = pooled.row_parts(np.flatnonzero(np.bincount(alone)))
    place = np.zeros(len(examples), dtype=np.int32)
    place[order] = np.arange(len(order))
    units, records = np.repeat(histories.subjects, histories.lengths * known), place[alone]
    typical = alone if len(alone) else kinds
    levels = motion.crude(pooled.spans.take(typical[:: 1 + len(typical) // 50_000]))
    start = Layout(designs.predictors).flat_start(levels)
    if terms is not None:
        mixed, of_subject = pooled.mixture_parts(
            terms, histories.lengths * ~known, kinds[~apart], known
        )
        parts += mixed
        units = np.concatenate([units, histories.subjects])
        records = np.concatenate([records, (len(order) + of_subject).astype(np.int32)])
        start = np.concatenate([start, terms.start])
    # A known mover's record is spread over parts of two kinds.
    return Likelihood(layout, parts, units, start, records, can_sample=not known.any())


def _distinct(
    spans: Spans, n_states: int, columns: list[np.ndarray], whole: bool
) -> tuple[np.ndarray, np.ndarray]:
    """One interval of each kind, and each one's kind. Gaps may be known to be `whole` numbers."""
    rows = np.arange(len(spans.gaps), dtype=np.int32)
    pair = spans.first * n_states + spans.last  # which also settles an exact entry
    if columns or not whole:
        return pool([spans.gaps, pair, *columns]) or (rows, rows)
    cell = spans.gaps.astype(np.int32) * n_states**2 + pair
    example = np.full(cell.max() + 1, -1, dtype=np.int32)
    example[cell] = rows
    return example[example >= 0], (np.cumsum(example >= 0, dtype=np.int32) - 1)[cell]


@dataclass(frozen=True, eq=False)
class _Kinds:
    """The distinct intervals, with the row of the designs that stands for each."""

    layout: Layout
    motion: Motion
    spans: Spans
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
        if isinstance(self.motion, Stepwise) and len(kinds) * len(source) ** 2 > 20_000:
            # A single step depends only on the logits of its own origin.
            single, kinds = kinds[spans.gaps[kinds] == 1], kinds[spans.gaps[kinds] > 1]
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
        self, terms: ClassTerms, lengths: np.ndarray, kinds: np.ndarray, known: np.ndarray
    ) -> tuple[list[Part], np.ndarray]:
        """Parts for whole subjects, with alike ones pooled, and each subject's record."""
        counts = tally(lengths, kinds, len(self.examples))
        # Sums of random tags tell apart the sets of intervals, but for a chance of 2^-64 or so.
        tags = np.random.default_rng(0).integers(2**32, size=(2, len(self.examples))).astype(float)
        sums = [counts @ tag for tag in tags]
        examples, records = pool([*sums, *terms.columns]) or (np.arange(len(known)),) * 2
        counts = counts[examples]
        counts.sum_duplicates()

        wiring, matrices = self._wired()
        parts: list[Part] = []
        for run in self._runs(terms.mixing, counts):
            own, subjects = counts[run], examples[run]
            rows = np.unique(own.indices)
            rows = rows[np.argsort(self.spans.gaps[rows])]
            held = Records(self.motion, self.spans.take(rows), own[:, rows], known[subjects])
            designs = self._rows(matrices, rows)
            parts.append(MixturePart(wiring, designs, terms.mixing, held, terms.design(subjects)))
        return parts, records

    def _runs(self, mixing: Mixing, counts: Any) -> list[slice]:
        """Runs of subjects short enough for their derivatives in every class to fit in memory."""
        room = _NUMBERS / mixing.typical_size
        widest = max(self.layout.size, len(self.motion.transitions) ** 2 // 2)
        most, n = room / self.layout.size, counts.shape[0]
        if len(self.examples) * widest > room:
            most = min(most, room / widest * n / max(counts.nnz, 1))
        return runs(n, int(np.clip(most, 8, 8192)))
