"""The marginal model's likelihood: a sum over subjects."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Derivatives, Likelihood
from sojourn.kernels.marginal import LOCALS, BinaryHistories, subject_logliks
from sojourn.likelihoods.rows import pool
from sojourn.models.marginal.records import WaveRecords

_WAVES = 8192  # in a part; an eighth as many with a random intercept
_PAIRS = [(i, j) for i in range(len(LOCALS)) for j in range(i + 1)]
_LARGEST_LOG_VAR = 9.0  # the grid grows with the standard deviation, which is 90 here


@dataclass(frozen=True, eq=False)
class Subjects:
    """A `Part`. `design` is that of `histories`, as (coefficients, waves)."""

    histories: BinaryHistories
    design: np.ndarray
    random: bool

    @property
    def size(self) -> int:
        return len(self.histories.starts) - 1

    @property
    def _spans(self) -> list[slice]:
        return [slice(*ends) for ends in itertools.pairwise(self.histories.spans.tolist())]

    def _run(self, working: np.ndarray, weights: np.ndarray, derivatives: bool) -> Any:
        odds = np.ones((3, self.design.shape[1]))
        for row, span in zip(odds[: self.histories.order + 1], self._spans, strict=False):
            np.exp(working[span] @ self.design[span], out=row)
        sd = float(np.exp(max(working[-1], -200.0) / 2)) if self.random else 0.0
        return subject_logliks(self.histories, odds, sd, weights, derivatives)

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        if self.random and not working[-1] < _LARGEST_LOG_VAR:
            return Derivatives(-np.inf, np.zeros(len(working)), np.zeros((len(working),) * 2))
        loglik, scores, curves, spread = self._run(working, weights, order > 0)
        counted = slice(None) if weights.all() else weights > 0
        total = float(weights[counted] @ loglik[counted])
        if order == 0:
            return Derivatives(total, np.empty(0), np.empty(0))
        half = spread - np.diag(spread.diagonal() / 2)
        spans, n = self._spans, self.design.shape[1]
        for (i, j), curve in zip(_PAIRS, curves, strict=False):
            (left, i_back), (right, j_back) = LOCALS[i], LOCALS[j]
            skip = max(i_back, j_back)  # a subject's first waves have no such term
            weighted = self.design[spans[right], skip - j_back : n - j_back] * curve[skip:]
            block = self.design[spans[left], skip - i_back : n - i_back] @ weighted.T
            half[spans[left], spans[right]] += block / 2 if i == j else block
        return Derivatives(total, weights[counted] @ scores[counted], half + half.T)

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loglik, scores, _, _ = self._run(working, np.ones(self.size), True)
        return loglik, scores


def marginal_likelihood(
    records: WaveRecords, layout: Layout, designs: Sequence[np.ndarray], order: int, random: bool
) -> Likelihood:
    """`designs` has the whitened design of each predictor, for every wave."""
    design, outcomes, starts = np.concatenate(designs), records.outcomes, records.starts
    spans = np.cumsum([0, *map(len, designs[: order + 1]), *[0] * (2 - order)], dtype=np.uint64)
    position, kinds = records.position, None
    start = _start(layout, designs[0], outcomes, position, order)
    if (pooled := _pooled(records, position, design)) is not None:
        examples, kinds = pooled
        lengths = np.diff(starts)[examples]
        before, starts = starts[examples], np.append(0, np.cumsum(lengths))
        position = np.arange(starts[-1]) - np.repeat(starts[:-1], lengths)
        rows = np.repeat(before, lengths) + position
        design, outcomes = design[:, rows], outcomes[rows]
    offsets, windows = _windows(outcomes, position, order)
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], _WAVES // 8 if random else _WAVES))
    parts = []
    for first, last in itertools.pairwise(np.unique(np.append(cuts, len(starts) - 1))):
        begin, end = starts[first], starts[last]
        own = np.ascontiguousarray(design[:, begin:end])
        bounds = starts[first : last + 1] - begin, offsets[begin : end + 1]
        histories = BinaryHistories(order, *bounds, windows, np.ascontiguousarray(own.T), spans)
        parts.append(Subjects(histories, own, random))
    units = records.subject[records.starts[:-1]]
    return Likelihood(layout, parts, units, start, kinds, concave=order == 0 and not random)


def _windows(outcomes: np.ndarray, position: np.ndarray, order: int) -> tuple[Any, Any]:
    """The windows that agree with what was seen, and where each wave's begin."""
    ones, unknown = np.zeros((2, len(outcomes)), dtype=np.uint8)
    for back in range(order + 1):
        earlier = np.roll(outcomes, back) * (position >= back)
        ones |= (earlier == 1).view(np.uint8) << back
        unknown |= (earlier < 0).view(np.uint8) << back
    if not unknown.any():
        return np.arange(len(ones) + 1), ones.astype(np.int64)
    possible = np.arange(2 << order, dtype=np.uint8) & ~unknown[:, None] == ones[:, None]
    return np.append(0, np.cumsum(possible.sum(axis=1))), np.flatnonzero(possible) % (2 << order)


def _pooled(records: WaveRecords, position: np.ndarray, design: np.ndarray) -> Any:
    """One subject of each kind and each subject's kind, where many are alike."""
    lengths = np.diff(records.starts)
    waves = pool([records.outcomes, *design])
    if waves is None or lengths.max() > min(100, 5 * lengths.mean()):
        return None
    padded = np.zeros((lengths.max(), len(lengths)))
    padded[position, np.repeat(np.arange(len(lengths)), lengths)] = 1 + waves[1]
    return pool(list(padded))


def _start(
    layout: Layout, design: np.ndarray, outcomes: np.ndarray, position: np.ndarray, order: int
) -> np.ndarray:
    """One Newton step of the independence fit from the overall prevalence, and the crude psi."""
    seen = outcomes >= 0
    share = ((outcomes == 1).sum() + 0.5) / (seen.sum() + 1)
    levels = np.zeros(len(layout.predictors))
    levels[0] = np.log(share / (1 - share))
    if order:
        paired = (position[1:] > 0) & seen[1:] & seen[:-1]
        cells = np.bincount((2 * outcomes[:-1] + outcomes[1:])[paired], minlength=4) + 0.5
        levels[1] = np.log(cells) @ [1, -1, -1, 1]
    start = layout.flat_start(levels)
    step = design @ ((outcomes - share) * seen) / (seen.sum() * share * (1 - share))
    start[layout.spans[0]] += step / max(1.0, float(np.linalg.norm(step)))
    return start
