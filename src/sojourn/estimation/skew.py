"""Limits that follow a skewed likelihood.

Wald intervals take the log-likelihood to be quadratic in a log rate. For a rare move that is never
seen directly it is nearer quadratic in the rate itself, and such limits cover only 90%. With t
counting standard errors, write it as `-t^2/2 - skew t^3/2`. To that order it is quadratic in
`(exp(skew t) - 1) / skew`, and Wald intervals on that scale are close to the profile's. Unlike the
profile they cost no refit, and a saved fit can give them for any result and level.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.estimation.objective import Objective, Point
from sojourn.estimation.solution import Solution

_LEAST = 0.1  # a smaller skew costs about a point of coverage at most, and is ignored
_WIDEST = 12  # terms; of a wider predictor only the level is examined, as passes are then slow
_NORMAL_TAIL = 1.6  # the mean of |z|^3
_ALIKE = 0.1  # a relative difference in curvature, which changes a skew by about as much
_STEP = 1e-3  # of a second difference, in the predictor


@dataclass(frozen=True, eq=False)
class Skew:
    """One predictor's. Vectors are combinations of the columns of the covariance's root."""

    name: str
    level: np.ndarray  # raises the predictor by 1 in every row
    axes: np.ndarray  # (w, r), orthonormal: the directions in which the predictor is uncertain
    cubic: np.ndarray  # (w, w, w): the skew along a unit vector v of them is cubic[v, v, v]

    @property
    def is_consistent(self) -> bool:
        return self.axes.shape[1:] == self.level.shape and self.cubic.shape == (len(self.axes),) * 3


def measure(solution: Solution, root: np.ndarray) -> tuple[Skew, ...]:
    """For the predictors that are skewed in some direction. Passes need no Hessian."""
    coordinates, layout = solution.objective.coordinates, solution.objective.likelihood.layout
    spread = layout.to_working @ root / layout.scale[:, None]
    moves = (coordinates.directions / layout.scale[:, None]).T @ spread
    found, near = [], _Near(solution)
    for predictor, span in zip(layout.predictors, layout.spans, strict=True):
        own, reach = spread[span], layout.reach[span, None]
        if len(own) > _WIDEST:
            own, reach = predictor.basis.mean[None] @ own, np.ones((1, 1))
        # A skew is at most about the error of the predictor in the row that it moves most.
        if np.linalg.norm(reach * own) < _LEAST:
            continue
        _, errors, axes = np.linalg.svd(own, full_matrices=False)
        # It is also a third moment of that error over the rows, times a third for a rate that is
        # seen directly and seldom more than twice that for any other.
        most = errors * max(predictor.basis.tail, _NORMAL_TAIL) * 2 / 3
        if most[0] < _LEAST:
            continue
        axes = axes[(errors > 1e-8) & (most > _LEAST / 3)]
        if np.linalg.norm(cubic := _cubic(*near.along(moves @ axes.T))) > _LEAST:
            rise = np.zeros(layout.size)
            rise[span] = predictor.basis.mean
            level = np.linalg.lstsq(spread, rise, 1e-10)[0]
            # With `equal`, the nearest move shares the rise among several predictors.
            shares = (spread @ level) ** 2 + 1e-300
            level *= shares.sum() / shares[span].sum()
            found.append(Skew(predictor.name, level, axes, cubic))
    return tuple(found)


@dataclass(frozen=True, eq=False)
class _Near:
    """The objective about its maximum. A rough one serves where it has much the same curvature."""

    solution: Solution

    @cached_property
    def _rough(self) -> tuple[Objective, Point] | None:
        rough = self.solution.objective.roughened()
        return None if rough is None else (rough, rough.point(self.solution.optimum.point.u))

    def along(self, steps: np.ndarray) -> tuple[Objective, Point, np.ndarray]:
        exact = self.solution.optimum.point
        if self._rough is not None:
            own, other = (steps.T @ at.information @ steps for at in (exact, self._rough[1]))
            # The longer a standard error, the more a mismatch can grow along it.
            reach = max(self.solution.objective.coordinates.reach(steps).max(), 1.0)
            if np.linalg.norm(other - own, 2) * reach**2 < _ALIKE * np.linalg.eigvalsh(own)[0]:
                return *self._rough, steps
        return self.solution.objective, exact, steps


def _cubic(objective: Objective, base: Point, steps: np.ndarray) -> np.ndarray:
    """A third of the information's derivative in `steps`, which are one standard error long.

    How the gradient bends along a pair of steps gives all the entries that have that pair. Of any
    three steps, two are both even or both odd, so only such pairs are needed.
    """
    width = steps.shape[1]

    def bend(step: np.ndarray) -> np.ndarray:
        size = _STEP / objective.coordinates.reach(step)
        straight = base.gradient - size * base.information @ step
        return np.asarray(
            (straight - objective.slope(base.u + size * step)[1]) @ steps * 2 / size**2
        )

    alone, slices = [bend(step) for step in steps.T], np.empty((width,) * 3)
    for a, b in itertools.combinations_with_replacement(range(width), 2):
        if a % 2 == b % 2:
            both = 4 * alone[a] if a == b else bend(steps[:, a] + steps[:, b])
            mixed = (both - alone[a] - alone[b]) / 2
            for i, j in ((a, b), (b, a)):
                slices[i, j, :] = slices[i, :, j] = slices[:, i, j] = mixed
    # The information is the identity unless the errors are robust. A skew is a relative change.
    return np.asarray(np.linalg.solve(steps.T @ base.information @ steps, slices) / 3)


def loadings(skews: Sequence[Skew], n_directions: int) -> np.ndarray:
    """The combinations of a result's slopes along the root that `skew_of` needs, as rows."""
    rows = [row for skew in skews for row in (skew.level, *skew.axes)]
    return np.reshape(rows, (len(rows), n_directions))


def skew_of(skews: Sequence[Skew], slopes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The skew of results on a log or logit scale, from their `errors` and `loadings` slopes.

    A result that moves one for one with a predictor's level, such as a rate, has the predictor's
    skew. A ratio between groups, or a total of which the rate is a small part, has next to none.
    """
    largest, at = np.zeros(errors.shape), 0
    for skew in skews:
        share, v = np.abs(slopes[at]), slopes[at + 1 : at + 1 + len(skew.axes)] / errors
        own = sum(
            x * np.einsum("i...,i...->...", np.tensordot(matrix, v, 1), v)
            for x, matrix in zip(v, skew.cubic, strict=True)
        ) * np.minimum(share, 1 / share)
        largest, at = np.where(np.abs(own) > np.abs(largest), own, largest), at + 1 + len(v)
    return np.where((np.abs(largest) > _LEAST) & (errors > 0), largest, 0.0)


def stretched(z: float, skew: np.ndarray) -> np.ndarray:
    """How many standard errors from the estimate the limit for a signed normal point lies."""
    with np.errstate(all="ignore"):
        return np.where(skew == 0, z, np.log1p(np.maximum(skew * z, -1.0)) / skew)
