"""Centred, orthonormal coordinates for a design, so that units and offsets never matter."""

from dataclasses import dataclass

import numpy as np

_ROWS = 8192
_COLLINEAR = 1e-8  # of a column's spread
_ROUNDING = 1e-13  # of its size


@dataclass(frozen=True, eq=False)
class Basis:
    """For a design X (columns, rows): `Z = whitening @ (X - centre)` and `X = loadings' Z`.

    Z has one row for each independent column of X, each with mean square 1. If X starts with an
    intercept so does Z, and the other rows have mean 0.
    """

    centre: np.ndarray
    whitening: np.ndarray
    loadings: np.ndarray
    reach: np.ndarray  # the largest |Z| in each row
    mean: np.ndarray  # of each row of Z
    has_intercept: bool

    @classmethod
    def constant(cls) -> "Basis":
        """The basis of a predictor that is only an intercept."""
        return cls(np.zeros(1), np.ones((1, 1)), np.ones((1, 1)), np.ones(1), np.ones(1), True)

    @classmethod
    def of(cls, design: np.ndarray) -> tuple["Basis", np.ndarray]:
        """The basis of `design`, and Z."""
        width, n = design.shape
        has_intercept = bool((design[0] == 1).all())
        if has_intercept and width == 1:
            return cls.constant(), design
        centre = design.mean(axis=1) * has_intercept
        centre[0] = 0.0
        step = max(_ROWS, 4 * width)
        runs = [slice(begin, begin + step) for begin in range(0, n, step)]
        triangles = [np.linalg.qr((design[:, run] - centre[:, None]).T, mode="r") for run in runs]
        factor = np.concatenate(triangles) / np.sqrt(n)
        floors = np.maximum(_COLLINEAR * np.linalg.norm(factor, axis=0), _ROUNDING * np.abs(centre))
        _, loadings, kept = independent_columns(factor, floors)
        whitening = np.zeros((len(kept), width))
        whitening[:, kept] = np.linalg.inv(loadings[:, kept]).T
        if has_intercept:
            whitening[0] = np.eye(width)[0]
            loadings[0] += centre
        whitened = np.empty((len(kept), n))
        for run in runs:
            whitened[:, run] = whitening @ (design[:, run] - centre[:, None])
        reach = np.maximum(whitened.max(axis=1), -whitened.min(axis=1))
        mean = np.eye(len(kept))[0] if has_intercept else whitened.mean(axis=1)
        return cls(centre, whitening, loadings, reach, mean, has_intercept), whitened

    def apply(self, design: np.ndarray) -> np.ndarray:
        """Z for other rows."""
        return self.whitening @ (design - self.centre[:, None])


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
