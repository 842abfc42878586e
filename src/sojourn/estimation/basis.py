"""Centred, orthonormal coordinates for a design, so that units and offsets never matter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

_ROWS = 8192
_COLLINEAR = 1e-8  # of a column's spread
_ROUNDING = 1e-13  # of its size


@dataclass(frozen=True, eq=False)
class Spread:
    """A design's means, and a matrix whose cross-product is that of the centred design."""

    count: int
    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, design: np.ndarray) -> "Spread":
        mean = design.mean(axis=1)
        roots = [_root(design[:, run] - mean[:, None]) for run in _runs(design)]
        return cls(design.shape[1], mean, np.concatenate(roots))

    @classmethod
    def merged(cls, parts: Sequence["Spread"]) -> "Spread":
        """The spread of all the parts' rows together."""
        count = sum(part.count for part in parts)
        mean = np.sum([part.count * part.mean for part in parts], axis=0) / count
        between = [np.sqrt(part.count) * (part.mean - mean) for part in parts]
        return cls(count, mean, np.vstack([*between, *(part.root for part in parts)]))


@dataclass(frozen=True, eq=False)
class Basis:
    """For a design X (columns, rows): `Z = whitening @ (X - centre)` and `X = loadings' Z`.

    Z has one row for each independent column of X, each with mean square 1. If X starts with an
    intercept so does Z, and the other rows have mean 0.
    """

    centre: np.ndarray
    # Or what makes it, where it is large and seldom read.
    _whitening: np.ndarray | Callable[[], np.ndarray]
    loadings: np.ndarray
    reach: np.ndarray  # the largest |Z| in each row
    mean: np.ndarray  # of each row of Z
    has_intercept: bool
    tail: float = np.inf  # the largest mean of |Z|^3 in any row, if that was measured

    @property
    def whitening(self) -> np.ndarray:
        return self._whitening() if callable(self._whitening) else self._whitening

    @classmethod
    def constant(cls) -> "Basis":
        """The basis of a predictor that is only an intercept."""
        return cls(np.zeros(1), np.ones((1, 1)), np.ones((1, 1)), np.ones(1), np.ones(1), True)

    @classmethod
    def of(cls, design: np.ndarray) -> tuple["Basis", np.ndarray]:
        """The basis of `design`, and Z."""
        if len(design) == 1 and (design == 1).all():
            return cls.constant(), design
        basis, whitened = cls.spanning(Spread.of(design)).measured_on(design)
        tail = max((np.abs(row) * row @ row / len(row) for row in whitened), default=np.inf)
        return replace(basis, tail=float(tail)), whitened

    @classmethod
    def spanning(cls, spread: Spread) -> "Basis":
        """The basis of a design known only by its spread. `reach` is yet to be measured."""
        width = len(spread.mean)
        has_intercept = bool(spread.mean[0] == 1 and not spread.root[:, 0].any())
        centre = spread.mean * has_intercept
        centre[0] = 0.0
        factor = np.vstack([spread.mean - centre, spread.root / np.sqrt(spread.count)])
        floors = np.maximum(_COLLINEAR * np.linalg.norm(factor, axis=0), _ROUNDING * np.abs(centre))
        _, loadings, kept = independent_columns(factor, floors)
        whitening = np.zeros((len(kept), width))
        whitening[:, kept] = np.linalg.inv(loadings[:, kept]).T
        if has_intercept:
            whitening[0] = np.eye(width)[0]
            loadings[0] += centre
        mean = whitening @ (spread.mean - centre)
        return cls(centre, whitening, loadings, np.ones(len(kept)), mean, has_intercept)

    def measured_on(self, design: np.ndarray) -> tuple["Basis", np.ndarray]:
        """This basis with its reach in the rows of `design`, and their Z."""
        whitened = self.apply(design)
        reach = np.maximum(whitened.max(axis=1), -whitened.min(axis=1))
        return replace(self, reach=reach), whitened

    def apply(self, design: np.ndarray) -> np.ndarray:
        """Z for other rows."""
        whitening = self.whitening
        whitened = np.empty((len(whitening), design.shape[1]))
        for run in _runs(design):
            whitened[:, run] = whitening @ (design[:, run] - self.centre[:, None])
        return whitened


def _root(centred: np.ndarray) -> np.ndarray:
    """A matrix with the same cross-product. Only nearly collinear columns need a slow QR."""
    with np.errstate(all="ignore"):
        products = centred @ centred.T
        sizes = np.sqrt(products.diagonal())
        varies = sizes > 0
        correlations = (products / np.outer(sizes, sizes))[np.ix_(varies, varies)]
    if varies.any() and np.isfinite(correlations).all():
        spreads, axes = np.linalg.eigh(correlations)
        if spreads[0] > 1e-3:
            root = np.zeros((len(spreads), len(sizes)))
            root[:, varies] = np.sqrt(spreads)[:, None] * axes.T * sizes[varies]
            return root
    return np.asarray(np.linalg.qr(centred.T, mode="r"))


def _runs(design: np.ndarray) -> list[slice]:
    step = max(_ROWS, 4 * len(design))
    return [slice(begin, begin + step) for begin in range(0, design.shape[1], step)]


def independent_columns(
    matrix: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`matrix = Q R`, and the columns kept: those further than `floors` from the earlier ones."""
    width = matrix.shape[1]
    q, r = np.linalg.qr(matrix)
    diagonal = np.diagonal(r)
    if len(diagonal) == width and (np.abs(diagonal) > floors).all():
        return q * np.sign(diagonal), r * np.sign(diagonal)[:, None], np.arange(width)
    q, r = np.zeros((width, len(matrix))), np.zeros((width, width))
    kept: list[int] = []
    for j in range(width):
        rank, residual = len(kept), matrix[:, j]
        for _ in range(2):  # a second pass restores orthogonality
            overlap = q[:rank] @ residual
            r[:rank, j] += overlap
            residual = residual - overlap @ q[:rank]
        if (length := np.linalg.norm(residual)) > floors[j]:
            q[rank], r[rank, j] = residual / length, length
            kept.append(j)
    return q[: len(kept)].T, r[: len(kept)], np.array(kept, dtype=int)


def whitening_within(residuals: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `whitening` and `loadings` of what is left of a design once something is taken out."""
    if not len(design):
        return np.empty((0, 0)), np.empty((0, 0))
    factor = Spread.of(residuals).root / np.sqrt(design.shape[1])
    floors = np.maximum(_COLLINEAR * design.std(axis=1), _ROUNDING * np.abs(design.mean(axis=1)))
    _, loadings, kept = independent_columns(factor, floors)
    whitening = np.zeros((len(kept), len(design)))
    whitening[:, kept] = np.linalg.inv(loadings[:, kept]).T
    return whitening, loadings
