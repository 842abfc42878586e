"""How far the predictors of a fit with a boundary can move within its 95% likelihood region.

The profile limits of the coefficients do not tell. A group without events has an upper limit on
its rate even where its contrast with another group has none, and under complete separation the
threshold can lie anywhere in a gap. So the region is explored along rows of the design.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.estimation.profile import Way, profile_limit
from sojourn.estimation.solution import LOSS_95, Solution

_ROWS_A_SIDE = 8  # explored for one predictor, towards each end
_UNDERFLOW = 60.0  # times the way that a predictor has gone, which is 15 or more
_FARTHEST = 15.0  # past its starting value, for a predictor that nothing holds back


@dataclass(frozen=True, eq=False)
class Region:
    """Coefficients as rows."""

    extremes: np.ndarray  # each takes one row of a design to its limit
    direct: np.ndarray  # the same, with only the flat directions moved
    outward: np.ndarray  # a step further out along all the boundaries together
    vanishing: np.ndarray  # a step after which all that runs to 0 is exactly 0; none if none does


class DesignRows(NamedTuple):
    """A predictor's design."""

    slots: np.ndarray  # its keys' positions
    design: np.ndarray  # (slots, rows)


def explore(solution: Solution, designs: Iterable[DesignRows]) -> Region:
    """For the predictors that have a coefficient on a boundary."""
    coordinates, flat = solution.objective.coordinates, solution.spectrum.flat
    centre, travel = solution.optimum.u, solution.travel
    running, extremes = [], list[np.ndarray]()
    known = [limit.u for limit in solution.limits.values() if np.isfinite(limit.coefficient)]
    for slots, design in designs:
        rows = _running(solution, design, coordinates.basis[slots])
        running.append(rows)
        # A lone coefficient's own profile limit says it all.
        is_told = len(slots) == 1 and np.isfinite(solution.limits[slots[0]].coefficient)
        if solution.is_profiled and not is_told:
            gone = rows @ travel
            for i in _spread(gone):
                extremes += _extreme(solution, rows[i], gone[i], [*known, *extremes])
    rows = np.vstack(running)
    gone, inverse = rows @ travel, flat @ np.linalg.pinv(rows @ flat, 1e-6)
    outward, falling = inverse @ gone, inverse @ np.minimum(gone, 0.0)
    # Under complete separation, no rows can fall unless others rise.
    falls = (gone < 0).any() and np.allclose(rows @ falling, np.minimum(gone, 0.0), 0.2, 1e-4)
    direct = [centre + flat @ ((u - centre) @ flat) for u in extremes]

    def points(us: list[np.ndarray]) -> np.ndarray:
        return np.reshape([coordinates.coefficients(u) for u in us], (-1, len(coordinates.basis)))

    steps = np.array([0.1 * outward, _UNDERFLOW * falling]) @ coordinates.basis.T
    return Region(points(extremes), points(direct), steps[:1], steps[1 : 1 + falls])


def _running(solution: Solution, design: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The undetermined rows as functions of u. Those that run together are averaged."""
    along = design.T @ (basis @ solution.spectrum.flat)
    rounded = (along / np.abs(along).max()).round(4)
    # Sorting one number for each row is far quicker than sorting the rows.
    mixed = (rounded * np.random.default_rng(0).random(along.shape[1])).sum(axis=1)
    _, group, counts = np.unique(mixed, return_inverse=True, return_counts=True)
    rows = (np.array([np.bincount(group, x) for x in design]) / counts).T @ basis
    return np.asarray(rows[solution.spectrum.undetermined(rows)])


def _spread(gone: np.ndarray) -> list[int]:
    """On each side, rows from the one that has gone least far to the farthest."""
    order, chosen = np.argsort(np.abs(gone)), []
    for side in (order[gone[order] < 0], order[gone[order] >= 0]):
        if len(side) > _ROWS_A_SIDE:
            side = side[(np.linspace(0, 1, _ROWS_A_SIDE) ** 2 * (len(side) - 1)).astype(int)]
        chosen += np.unique(side).tolist()
    return chosen


def _extreme(
    solution: Solution, row: np.ndarray, gone: float, known: list[np.ndarray]
) -> list[np.ndarray]:
    """The point of the region at which `row @ u` is furthest back from where it has `gone`.

    The search sets out from the best of the points that are `known` to lie in the region. If
    nothing stops it, the points on the way count too: a probability may peak before its rival's
    odds run off as well.
    """
    row, flat = -np.copysign(1.0, gone) * row, solution.spectrum.flat
    step = flat @ (row @ flat)
    step *= 2 / solution.objective.coordinates.reach(step)
    base = max([solution.base, *known], key=lambda u: row @ u)
    farthest = (row @ (solution.optimum.u - base) + abs(gone) + _FARTHEST) / (row @ step)
    if farthest < 1e-6:
        return [base]
    way = Way(row, base, step, min(1.0 if base is solution.base else 0.0, farthest), farthest)
    limit = profile_limit(solution.blocks, way, solution.optimum.loglik, LOSS_95)
    return [*limit.passed, limit.u]
