"""Profile-likelihood limits, of a coefficient or of any linear function of the coordinates."""

from typing import NamedTuple

import numpy as np

from sojourn.estimation.independence import Blocks
from sojourn.estimation.newton import WEAK, Optimum, newton, noise
from sojourn.estimation.objective import Objective, Point

_FARTHEST = 20.0  # past the start, in the predictors; a profile still level here has no limit
_HASTY = 8  # trials that stop once it is plain on which side of the limit they lie


class Limit(NamedTuple):
    coefficient: float  # infinite if the profile never falls far enough, NaN if a refit failed
    u: np.ndarray  # the best point at the limit
    higher: np.ndarray | None = None  # a point met on the way that beats the maximum
    passed: tuple[np.ndarray, ...] = ()  # the points on the way, if it has no end


class Way(NamedTuple):
    """Where to seek the limit of `row @ u`. Distances are in steps from `base`."""

    row: np.ndarray
    base: np.ndarray  # inside the limit
    step: np.ndarray
    first: float  # the distance to try first
    farthest: float

    @classmethod
    def of(cls, objective: Objective, row: np.ndarray, base: np.ndarray, step: np.ndarray) -> "Way":
        """`step` is a guess at the whole way."""
        coordinates = objective.coordinates
        unit = 1.0 / float(coordinates.reach(step))
        to_start = row @ (coordinates.nearest(objective.likelihood.origin) - base) / (row @ step)
        farthest = max(max(to_start, 0.0) + _FARTHEST * unit, 8.0)
        return cls(row, base, step, min(1.0, 4 * unit), farthest)


def profile_limit(blocks: Blocks, way: Way, top: float, loss: float) -> Limit:
    """Where the profile falls `loss` below `top`."""
    objective, own, rest = blocks.holding(way.row)
    way = way._replace(row=way.row[own], base=way.base[own], step=way.step[own])
    value, part, higher, passed = _limit(objective, way, top - rest, loss)

    def whole(part: np.ndarray) -> np.ndarray:
        u = blocks.u.copy()
        u[own] = part
        return u

    higher = None if higher is None else whole(higher)
    return Limit(value, whole(part), higher, tuple(map(whole, passed)))


def _limit(objective: Objective, way: Way, top: float, loss: float) -> Limit:
    """By Newton's method inside a bracket, on the log of the loss, which is nearly linear on an
    asymptote.
    """
    row, base, step, distance, farthest = way
    others = np.linalg.svd(row[None])[2][1:].T
    unit = 1.0 / float(objective.coordinates.reach(step))
    inside, outside, inner, higher = 0.0, np.inf, base, None
    u, passed = base + distance * step, []

    def is_plain(point: Point, gain: float) -> bool:
        return gain < 0.1 * min(abs(top - loss - point.loglik), 3.0)

    for trial in range(80):
        enough = is_plain if trial < _HASTY else None
        if trial == _HASTY:  # a hasty refit may have stopped short, and only seemed outside
            outside = np.inf
        refit = newton(
            objective, u, tolerance=1e-4, max_iterations=60, within=others, enough=enough
        )
        fallen, (slope, tangent) = top - refit.loglik, _course(objective, refit, others, step)
        if higher is None and fallen < -max(1e-4, 100 * noise(top)):
            higher = refit.u
        if fallen < loss:
            inside, inner = distance, refit.u
            passed.append(inner)
        else:
            outside = distance
        stride = max(2 * unit, distance)
        move = (
            np.log(loss / fallen) * fallen / slope
            if 1e-9 < fallen < np.inf and slope > 0
            else stride
        )
        if abs(fallen - loss) < 1e-3 or outside - inside < 1e-5 * distance:
            u = refit.u + (move if abs(move) < 1e-2 * max(distance, unit) else 0.0) * step
            is_found = refit.converged and abs(fallen - loss) < 0.1
            return Limit(float(row @ u) if is_found else np.nan, u, higher)
        if inside >= farthest:
            return Limit(float(np.copysign(np.inf, row @ step)), inner, higher, tuple(passed[:-1]))
        target = min(distance + min(move, stride), farthest)
        if inside < target < outside:
            distance, u = target, refit.u + (target - distance) * tangent
        else:
            distance = (inside + outside) / 2
            u = inner + (distance - inside) * step
    return Limit(np.nan, inner, higher)


def _course(
    objective: Objective, refit: Optimum, others: np.ndarray, step: np.ndarray
) -> tuple[float, np.ndarray]:
    """How fast the profile falls in one step, and that step with the others' response to it."""
    _, _, gradient, information = point = refit.point
    slope = -float((gradient - information @ (refit.u - point.u)) @ step)
    damped = others.T @ information @ others + WEAK * np.eye(others.shape[1])
    response = -others @ np.linalg.solve(damped, step @ information @ others)
    change = objective.coordinates.largest_change
    return slope, step + response if change(response) < 3 * change(step) else step
