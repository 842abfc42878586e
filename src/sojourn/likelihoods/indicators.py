"""Designs with blocks of indicators, which are summed by level and never made dense.

A pass then costs the same for a factor of 500 levels as for one of 5.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from sojourn.estimation.basis import Basis, whitening_within
from sojourn.kernels.linear import add_by_level, weighted_products

_NO_CODES = np.empty((0, 0), dtype=np.int32)
_STRIP = 128  # rows of a large matrix that are changed at a time, to spare a copy of it


@dataclass(frozen=True, eq=False)
class IndicatorDesign:
    """Stands for the design `R diag(scale) [dense; indicators]`, as (columns, rows).

    R is the reflection `I - 2 m m'` in the unit vector `mirror`; if that is 0, R does nothing.
    """

    dense: np.ndarray
    codes: np.ndarray  # (blocks, rows) int32: the column that each block sets to 1
    scale: np.ndarray
    mirror: np.ndarray

    def __len__(self) -> int:
        return len(self.scale)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.dense.shape[1]

    def take(self, rows: np.ndarray, axis: Literal[1]) -> "IndicatorDesign":
        return replace(self, dense=self.dense.take(rows, axis), codes=self.codes.take(rows, axis))

    def reflected(self, values: np.ndarray) -> np.ndarray:
        """R applied along the last axis."""
        return np.asarray(values - 2 * (values @ self.mirror)[..., None] * self.mirror)

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """`coefficients @ design`."""
        own = self.reflected(coefficients) * self.scale
        return np.asarray(own[:, : len(self.dense)] @ self.dense + own[:, self.codes].sum(axis=1))

    def written_out(self) -> np.ndarray:
        """The design itself, for the few rows of one part."""
        rows = np.zeros(self.shape[::-1])
        rows[:, : len(self.dense)] = self.dense.T
        rows[np.arange(len(rows)), self.codes] = 1.0
        return self.reflected(rows * self.scale).T


Design = np.ndarray | IndicatorDesign


def columns_of_design(design: Design) -> list[np.ndarray]:
    """Values by row that settle the design, for `pool`."""
    return [*design] if isinstance(design, np.ndarray) else [*design.dense, *design.codes]


class Products:
    """`weighted_products` of two designs of either kind, summed over runs of their rows."""

    def __init__(self, which: np.ndarray, left: Design, right: Design) -> None:
        self._which, self._designs = which, (left, right)
        self._sums = np.zeros((len(which), len(left), len(right)))

    def add(self, values: np.ndarray, weights: np.ndarray, left: Design, right: Design) -> None:
        which, sums = self._which, self._sums
        if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
            sums += weighted_products(values, which, weights, left, right, left is right)
            return
        a, b = _with_blocks(left), _with_blocks(right)
        mirrored = np.zeros((len(which), len(b), len(a.dense)))
        add_by_level(values, which, weights, b.codes, a.dense, _NO_CODES, mirrored)
        sums[:, : len(a.dense)] += mirrored.mT
        sums[:, : len(a.dense), : len(b.dense)] += weighted_products(
            values, which, weights, a.dense, b.dense, a.dense is b.dense
        )
        add_by_level(values, which, weights, a.codes, b.dense, b.codes, sums)

    def total(self) -> np.ndarray:
        """Once only, as it works in place."""
        for design, sums in zip(self._designs, (self._sums.mT, self._sums), strict=True):
            if isinstance(design, IndicatorDesign):
                sums *= design.scale
                along = 2 * sums @ design.mirror
                for begin in range(0, sums.shape[1], _STRIP):
                    strip = slice(begin, begin + _STRIP)
                    sums[:, strip] -= along[:, strip, None] * design.mirror
        return self._sums


def products(
    values: np.ndarray, which: np.ndarray, weights: np.ndarray, left: Design, right: Design
) -> np.ndarray:
    """The `Products` of one run of rows."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return np.asarray(weighted_products(values, which, weights, left, right, left is right))
    sums = Products(which, left, right)
    sums.add(values, weights, left, right)
    return sums.total()


def _with_blocks(design: Design) -> IndicatorDesign:
    if isinstance(design, IndicatorDesign):
        return design
    return IndicatorDesign(design, _NO_CODES, np.ones(len(design)), np.zeros(len(design)))


def whitened_by_level(
    others: np.ndarray, codes: np.ndarray, factor: slice
) -> tuple[Basis, IndicatorDesign]:
    """`Basis.of` a design that is an intercept, a factor in the columns `factor`, and `others`.

    The factor may lack its first level. Centred within levels, the others are orthogonal to every
    indicator. Indicators are orthogonal already, and a reflection makes the intercept the first
    coordinate, as in any other basis.
    """
    counts = np.bincount(codes)
    roots, width = np.sqrt(counts / len(codes)), 1 + len(others) + factor.stop - factor.start
    means = np.reshape([np.bincount(codes, row) / counts for row in others], (-1, len(counts)))
    within = others - means[:, codes]
    to_white, from_white = whitening_within(within, others)
    rank = len(to_white)

    rest = np.delete(np.arange(1, width), np.arange(factor.start, factor.stop) - 1)
    loadings = np.zeros((rank + len(counts), width))
    loadings[:rank, rest], loadings[rank:, rest] = from_white, (means * roots).T
    loadings[rank:, 0], loadings[rank:, factor] = (
        roots,
        np.diag(roots)[:, factor.start - factor.stop :],
    )

    mirror = np.eye(1, len(loadings))[0] - loadings[:, 0]
    length, dense = np.linalg.norm(mirror), to_white @ within
    scale = np.append(np.ones(rank), 1 / roots)
    design = IndicatorDesign(dense, (rank + codes[None]).astype(np.int32), scale, mirror / length)
    reach = np.append(np.abs(dense).max(axis=1), 1 / roots)
    reach += 2 * np.abs(design.mirror) * (reach[0] + 1) / length  # the most that R can add
    reach[0] = 1.0
    whitening = partial(_whitening, design.take(np.arange(0), 1), to_white, means, rest, factor)
    loadings, mean = design.reflected(loadings.T).T, np.eye(1, len(reach))[0]
    return Basis(np.zeros(width), whitening, loadings, reach, mean, True), design


def _whitening(
    design: IndicatorDesign, within: np.ndarray, means: np.ndarray, rest: np.ndarray, factor: slice
) -> np.ndarray:
    columns = np.eye(1 + len(rest) + factor.stop - factor.start)
    levels = columns[factor]  # each level's indicator, from the design's columns
    levels = np.vstack([columns[0] - levels.sum(axis=0), levels])[-means.shape[1] :]
    unscaled = np.vstack([within @ (columns[rest] - means @ levels), levels])
    return design.reflected(unscaled.T * design.scale).T
