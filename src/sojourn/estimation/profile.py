"""Profile-likelihood limits."""

from typing import NamedTuple

import numpy as np

from sojourn.estimation.newton import newton, noise
from sojourn.estimation.objective import Objective

_FARTHEST = 20.0  # past the start, in the predictors; a profile still level here has no limit


class Limit(NamedTuple):
    coefficient: float  # infinite if the profile never falls far enough, NaN if a refit failed
    u: np.ndarray  # the best point with the coefficient at its limit
    higher: np.ndarray | None = None  # a point met on the way that beats the maximum


def profile_limit(
    objective: Objective, key: int, base: np.ndarray, top: float, step: np.ndarray, loss: float
) -> Limit:
    """Where the profile of coefficient `key` falls `loss` below `top`, going from `base` by `step`.

    `step` is a first guess at the whole way. The root is found by Newton's method on the log of
    the loss, which is nearly linear on an asymptote, inside a bracket.
    """
    coordinates = objective.coordinates
    row = coordinates.basis[key]
    others = np.linalg.svd(row[None])[2][1:].T
    unit = 1.0 / float(coordinates.reach(step))
    inside, outside, inner = 0.0, np.inf, base
    distance, u = min(1.0, 4 * unit), base + min(1.0, 4 * unit) * step
    to_start = row @ (coordinates.nearest(objective.likelihood.start) - base) / (row @ step)
    farthest, higher = max(max(to_start, 0.0) + _FARTHEST * unit, 8.0), None
    for _ in range(80):
        refit = newton(objective, u, tolerance=1e-4, max_iterations=60, within=others)
        fallen, slope = top - refit.loglik, -float(refit.point.gradient @ step)
        if higher is None and fallen < -max(1e-4, 100 * noise(top)):
            higher = refit.u
        if fallen < loss:
            inside, inner = distance, refit.u
        else:
            outside = distance
        stride = max(2 * unit, distance)
        move = (
            np.log(loss / fallen) * fallen / slope
            if 1e-9 < fallen < np.inf and slope > 0
            else stride
        )
        if abs(fallen - loss) < 1e-3 or outside - inside < 1e-5 * distance:
            u = refit.u + (move if abs(move) < 1e-2 * distance else 0.0) * step
            is_found = refit.converged and abs(fallen - loss) < 0.1
            return Limit(float(coordinates.coefficients(u)[key]) if is_found else np.nan, u, higher)
        if inside >= farthest:
            return Limit(float(np.copysign(np.inf, row @ step)), inner, higher)
        target = min(distance + min(move, stride), farthest)
        if inside < target < outside:
            distance, u = target, refit.u + (target - distance) * step
        else:
            distance = (inside + outside) / 2
            u = inner + (distance - inside) * step
    return Limit(np.nan, inner, higher)
