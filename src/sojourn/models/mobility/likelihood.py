"""One likelihood for every mixture over subjects: `L = sum_c w_c prod_j f_c(interval j)`.

With g_c and H_c the derivatives of the log of term c, and p_c its posterior share, the Hessian of
log L is `sum_c p_c (H_c + (g_c - g)(g_c - g)')`, where g is the mean of the g_c.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.deferred import later
from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Derivatives, Likelihood, Part
from sojourn.kernels.histories import tally_intervals
from sojourn.kernels.logit import LogitRows
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.rows import RowPart, Wiring, pool, runs
from sojourn.models.mobility.classes import Joint, Mixing, Records, tally
from sojourn.models.mobility.histories import Block, Histories, Kinds
from sojourn.models.mobility.motion import Motion, Spans, Stepwise
from sojourn.models.mobility.terms import ClassTerms
from sojourn.results.records import spread
from sojourn.threads import parallel_map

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
    kinds: Kinds,
    designs: Designs,
    terms: ClassTerms | None,
    known: np.ndarray,
    concave: bool,
) -> Likelihood:
    """Without `terms`, this is the Markov model, in which every subject is `known` to be a mover.

    The intervals of known movers are independent, so they are pooled across subjects. What is
    left of such a subject is the chance of being a mover.
    """
    motion, n_kinds = histories.motion, len(kinds.rows)
    layout = Layout([*designs.predictors, *(terms.predictors if terms else ())])
    # Sums of random tags tell apart subjects' sets of intervals, but for a chance of 2^-64 or so.
    tags = np.random.default_rng(0).bit_generator.random_raw(n_kinds)
    tags[0] = 0
    alone, sums = _counts_and_sums(histories, kinds, known, tags)

    pooled = _Parts(layout, motion, kinds.spans, designs, kinds.rows)
    parts, order = pooled.row_parts(np.flatnonzero(alone))
    copies, typical = alone[order].astype(float), alone.astype(float)
    if terms is not None:
        examples, own = pool([sums, *terms.columns]) or (np.arange(len(known)),) * 2
        counts = _tallied(histories, kinds, examples, known)
        parts += pooled.mixture_parts(terms, counts, examples, known)
        copies = np.append(copies, np.bincount(own))
        typical = typical if len(order) else copies @ counts
    start = Layout(designs.predictors).flat_start(motion.crude(kinds.spans, typical))

    def units() -> np.ndarray:
        subjects = histories.panel.subject[histories.entries]
        apart = np.repeat(subjects, histories.lengths * known)
        return np.append(apart, subjects) if terms else apart

    def records() -> np.ndarray:
        place = np.zeros(n_kinds, dtype=np.int32)
        place[order] = np.arange(len(order))
        apart = place[kinds.begun[histories.kept.continues][np.repeat(known, histories.lengths)]]
        return np.append(apart, len(order) + own) if terms else apart

    return Likelihood(
        layout,
        parts,
        later(units),
        np.append(start, terms.start) if terms else start,
        later(records),
        concave=concave,
        can_sample=not known.any(),  # a known mover's record is spread over parts of two kinds
        copies=copies,
        is_brief=isinstance(motion, Stepwise) and len(copies) * layout.size**2 < 2**20,
    )


def _counts_and_sums(
    histories: Histories, kinds: Kinds, known: np.ndarray, tags: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Known movers' intervals by kind; and each subject's first state, plus tags if not known."""
    sums = histories.first.astype(np.uint64)

    def count(block: Block) -> np.ndarray:
        visits, own = block
        counts, totals = np.zeros(len(tags), np.uint64), np.empty(len(sums[own]) + 1, np.uint64)
        tally_intervals(kinds.begun[visits], np.append(known[own], False), tags, counts, totals)
        sums[own] += totals[:-1]
        return counts

    counts = np.sum(parallel_map(count, histories.blocks), axis=0)
    counts[0] = 0
    return counts, sums


def _tallied(histories: Histories, kinds: Kinds, subjects: np.ndarray, known: np.ndarray) -> Any:
    """How often some subjects had each kind of interval. A known mover's are counted elsewhere."""
    starts = histories.starts.take(subjects)
    stops = np.where(
        starts < histories.starts[-1],
        histories.starts.take(subjects + 1, mode="clip"),
        len(kinds.begun),
    )
    owner, place = spread((stops - starts) * ~known[subjects])
    begun = kinds.begun[starts[owner] + place]
    lengths = np.bincount(owner[begun > 0], minlength=len(subjects))
    counts = tally(lengths, begun[begun > 0], len(kinds.rows))
    counts.sum_duplicates()
    return counts


@dataclass(frozen=True, eq=False)
class _Parts:
    """Makes parts from the distinct intervals, with the row of the designs that stands for each."""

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
        self, terms: ClassTerms, counts: Any, examples: np.ndarray, known: np.ndarray
    ) -> list[Part]:
        """Parts for the whole records of the subjects `examples`, which are rows of `counts`."""
        wiring, matrices = self._wired()
        parts: list[Part] = []
        for run in self._runs(terms.mixing, counts):
            own, subjects = counts[run], examples[run]
            rows = np.unique(own.indices)
            rows = rows[np.argsort(self.spans.gaps[rows])]
            held = Records(self.motion, self.spans.take(rows), own[:, rows], known[subjects])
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
