"""Likelihoods that are sums over rows: a kernel in the predictors, carried back to coefficients."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Derivatives, Likelihood, Stackable
from sojourn.kernels.linear import fill_predictors
from sojourn.likelihoods.indicators import Design, Products, products

# kernel(predictors (P, n), order) gives each row's log-likelihood (n), its gradient (P, n) and
# its Hessian (P(P+1)/2, n), packed as the lower triangle, row by row. It may overwrite its input.
RowDerivatives = tuple[np.ndarray, np.ndarray, np.ndarray]
RowKernel = Callable[[np.ndarray, int], RowDerivatives]


class Wiring:
    """Connects a run of a layout's predictors (all by default) to their coefficients.

    Predictors with the same `Basis` object share one design. Methods take those designs, whitened
    and contiguous, in the order of `bases`.
    """

    def __init__(self, layout: Layout, predictors: slice = slice(None)) -> None:
        chosen, spans = layout.predictors[predictors], layout.spans[predictors]
        self.n_predictors, self.n_working = len(chosen), layout.size
        self.span = slice(spans[0].start, spans[-1].stop)
        self.size = self.span.stop - self.span.start
        self.bases: list[Basis] = list(dict.fromkeys(predictor.basis for predictor in chosen))
        self._members = [np.flatnonzero([p.basis is basis for p in chosen]) for basis in self.bases]
        starts = np.array([span.start for span in spans]) - self.span.start
        self._slots = [
            starts[members, None] + np.arange(len(basis.reach))
            for members, basis in zip(self._members, self.bases, strict=True)
        ]
        self._blocks = []
        for g, h in itertools.combinations_with_replacement(range(len(self.bases)), 2):
            left, right = self._members[g], self._members[h]
            i, j = np.nonzero((left[:, None] >= right) | (g != h))
            high, low = np.maximum(left[i], right[j]), np.minimum(left[i], right[j])
            rows, columns = self._slots[g][i, :, None], self._slots[h][j, None, :]
            self._blocks.append((g, h, high * (high + 1) // 2 + low, rows, columns))

    def predictors(self, working: np.ndarray, designs: Sequence[Design]) -> np.ndarray:
        values = np.empty((self.n_predictors, designs[0].shape[1]))
        for members, slots, design in zip(self._members, self._slots, designs, strict=True):
            if isinstance(design, np.ndarray):
                fill_predictors(working[self.span], slots, design, members, values)
            else:
                values[members] = design.times(working[self.span][slots])
        return values

    def gradient(
        self, slopes: np.ndarray, weights: np.ndarray, designs: Sequence[Design]
    ) -> np.ndarray:
        gradient = np.empty(self.size)
        ones = np.ones((1, len(weights)))
        for members, slots, design in zip(self._members, self._slots, designs, strict=True):
            gradient[slots] = products(slopes, members, weights, design, ones)[..., 0]
        return gradient

    def hessian(
        self, curvatures: np.ndarray, weights: np.ndarray, designs: Sequence[Design]
    ) -> np.ndarray:
        sums = _HessianSum(self, designs)
        sums.add(curvatures, weights, designs)
        return sums.total()

    def row_gradients(self, slopes: np.ndarray, designs: Sequence[Design]) -> np.ndarray:
        """Each row's gradient in all the layout's working coefficients, as (n, size)."""
        gradients = np.zeros((self.n_working, slopes.shape[1]))
        for members, slots, design in zip(self._members, self._slots, designs, strict=True):
            whole = design if isinstance(design, np.ndarray) else design.written_out()
            gradients[self.span][slots] = slopes[members, None] * whole
        return gradients.T


class _HessianSum:
    """A wiring's Hessian over runs of rows, which is written out once for them all."""

    def __init__(self, wiring: Wiring, designs: Sequence[Design]) -> None:
        self._size, self._blocks = wiring.size, wiring._blocks
        self._sums = [Products(pairs, designs[g], designs[h]) for g, h, pairs, *_ in self._blocks]

    def add(self, curvatures: np.ndarray, weights: np.ndarray, designs: Sequence[Design]) -> None:
        for (g, h, *_), sums in zip(self._blocks, self._sums, strict=True):
            sums.add(curvatures, weights, designs[g], designs[h])

    def total(self) -> np.ndarray:
        blocks = [sums.total() for sums in self._sums]
        if blocks[0].shape[1] == self._size:
            return np.asarray(blocks[0][0])
        hessian = np.empty((self._size, self._size))
        for (*_, rows, columns), block in zip(self._blocks, blocks, strict=True):
            hessian[rows, columns] = hessian[columns, rows] = block
        return hessian


@dataclass(frozen=True, eq=False)
class RowPart(Stackable):
    """A `Part` made of a kernel that is bound to some rows, and those rows of the designs."""

    wiring: Wiring
    designs: Sequence[Design]
    kernel: RowKernel

    @property
    def size(self) -> int:
        return int(self.designs[0].shape[1])

    @property
    def stack(self) -> object:
        return self.wiring

    @property
    def overhead(self) -> float:
        by_level = not all(isinstance(design, np.ndarray) for design in self.designs)
        return (self.wiring.size / self.wiring.n_predictors) ** 2 / 2 if by_level else 0.0

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        return self.evaluate_stack([(self, weights)], working, order)

    def evaluate_stack(
        self, parts: Sequence[tuple[Self, np.ndarray]], working: np.ndarray, order: int
    ) -> Derivatives:
        wiring, loglik = self.wiring, 0.0
        gradient = np.zeros(wiring.size * (order > 0))
        hessian = _HessianSum(wiring, self.designs) if order > 1 else None
        for part, weights in parts:
            rows = part.kernel(wiring.predictors(working, part.designs), order)
            own = float((rows[0] * weights).sum())
            if np.isnan(own) and not weights.all():  # an impossible row of weight 0 is no loss
                for values in rows[: order + 1]:
                    values[..., weights == 0] = 0.0
                own = float((rows[0] * weights).sum())
            loglik += own
            if order > 0:
                gradient += wiring.gradient(np.ascontiguousarray(rows[1]), weights, part.designs)
            if hessian is not None:
                hessian.add(np.ascontiguousarray(rows[2]), weights, part.designs)
        return Derivatives(
            loglik, gradient, np.empty(0) if hessian is None else hessian.total(), wiring.span
        )

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loglik, slopes, _ = self.kernel(self.wiring.predictors(working, self.designs), 1)
        return loglik, self.wiring.row_gradients(slopes, self.designs)


def runs(n_rows: int, most: int = 4096) -> list[slice]:
    """Nearly equal runs of at most `most` rows: one, or an even number for threads to share."""
    count = -(-n_rows // most)
    step = -(-n_rows // (count + count % 2 * (count > 1)))
    step += -step % 16
    return [slice(begin, min(begin + step, n_rows)) for begin in range(0, n_rows, step)]


def pool(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray] | None:
    """One row of each kind, and each row's kind; None unless that at least halves the rows."""
    n = len(columns[0])
    is_key = len(columns) == 1 and columns[0].dtype.kind in "iu"  # which needs no hash or check
    sample = slice(None, None, max(1, n // max(500, 20 * int(np.sqrt(n)))))
    hashes = _hashes([column[sample] for column in columns])
    # With kinds of two rows or more, a sample of m rows expects m^2 / 2n repeats or more.
    if len(hashes) - len(pd.unique(hashes)) < len(hashes) ** 2 / (4 * n):
        return None
    kinds, distinct = pd.factorize(columns[0] if is_key else _hashes(columns))
    if 2 * len(distinct) > n:
        return None
    examples = np.empty(len(distinct), dtype=np.intp)
    examples[kinds] = np.arange(n)
    exact = is_key or all((column[examples][kinds] == column).all() for column in columns)
    return (examples, kinds) if exact else None


def _hashes(columns: Sequence[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        hashes ^= np.asarray(column, dtype=float).view(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def rows_in_a_part(n_predictors: int, most: int = 4096, least: int = 256) -> int:
    """Fewer rows for more predictors, to bound the size of a part's Hessians."""
    return int(np.clip(2**19 // n_predictors**2, least, most))


Moments = tuple[np.ndarray, np.ndarray]


def row_moments(likelihood: Likelihood, unit_weights: np.ndarray | None) -> list[Moments]:
    """For each predictor, the mean and covariance of its columns over the rows that it explains.

    Where its parts are not of rows, they are those of the rows that its basis was made from.
    """
    sums: dict[int, tuple[float, np.ndarray, np.ndarray]] = {}
    layout, first = likelihood.layout, np.zeros(1, dtype=np.intp)
    for part, weights in zip(
        likelihood.parts,
        likelihood.record_weights(unit_weights) if likelihood.is_local else (),
        strict=False,
    ):
        if isinstance(part, RowPart):
            ones = np.ones((1, part.size))
            for slots, design in zip(part.wiring._slots, part.designs, strict=True):
                mean, square = (
                    products(ones, first, weights, design, z)[0] for z in (ones, design)
                )
                for start in (part.wiring.span.start + slots[:, 0]).tolist():
                    count, means, squares = sums.get(start, (0.0, 0 * mean[:, 0], 0 * square))
                    sums[start] = count + weights.sum(), means + mean[:, 0], squares + square
    moments = []
    for predictor, span in zip(layout.predictors, layout.spans, strict=True):
        basis = predictor.basis
        count, mean, square = sums.get(span.start, (1.0, basis.mean, np.eye(len(basis.mean))))
        covariance = square / count - np.outer(mean, mean) / count**2
        if basis.has_intercept:
            covariance[0] = covariance[:, 0] = 0.0
        moments.append(
            (mean / count @ basis.loadings, basis.loadings.T @ covariance @ basis.loadings)
        )
    return moments
