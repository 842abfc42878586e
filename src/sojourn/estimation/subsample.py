"""Climbing on a sample of large data, which spares most passes over the whole."""

import numpy as np

from sojourn.estimation.newton import TOLERANCE, Optimum, eigen, newton
from sojourn.estimation.objective import Objective

_SAMPLED_FROM = 16  # parts; with fewer, restarts on a sample can miss the best optimum
_DOUBT = 5.0  # a sample's estimate of this curvature gets as much weight as the start
_MANY = 24  # predictors; their Hessian costs ten gradients or so
_GRADIENT_STEPS = 25
_RIDGE = 0.3  # added to a sample's curvatures, as it may have no events for a rare parameter


def sampled(objective: Objective) -> Objective | None:
    """An eighth of the parts or less, if there are enough."""
    likelihood = objective.likelihood
    if len(likelihood.parts) < _SAMPLED_FROM or not likelihood.can_sample:
        return None
    stride = min(len(likelihood.parts) // 24, likelihood.bounds[-1] // 100_000)
    return objective.of_parts(range(0, len(likelihood.parts), max(8, stride)))


def head_start(
    objective: Objective, sample: Objective, start: np.ndarray, max_iterations: int
) -> np.ndarray:
    """A point near the top, found with no Hessian of the whole."""
    # Past its own noise, a sample would only lead the rare parameters astray.
    on_sample = newton(sample, start, tolerance=len(start) / 4, max_iterations=max_iterations)
    start = informed(start, on_sample)
    if len(objective.likelihood.layout.predictors) < _MANY or objective.sds is not None:
        return start
    curvature, axes = eigen(on_sample.point.information)
    share = sample.likelihood.bounds[-1] / objective.likelihood.bounds[-1]
    return _by_gradients(objective, start, (axes * share / (np.abs(curvature) + _RIDGE)) @ axes.T)


def informed(start: np.ndarray, on_sample: Optimum) -> np.ndarray:
    """`start`, moved towards a sample's optimum, as far in each direction as the sample is sure."""
    curvature, axes = eigen(on_sample.point.information)
    trust = np.maximum(curvature, 0.0) / (np.abs(curvature) + _DOUBT)
    return start + axes @ (trust * ((on_sample.u - start) @ axes))


def _by_gradients(objective: Objective, start: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """Climb by BFGS, from a guess at the `inverse` of the information.

    Steps are bounded, which SciPy's are not, because extreme rates are slow to evaluate.
    """
    coordinates, u, (loglik, gradient) = objective.coordinates, start, objective.slope(start)
    for _ in range(_GRADIENT_STEPS):
        step = inverse @ gradient
        if not step @ gradient > TOLERANCE:
            break
        step /= max(1.0, coordinates.largest_change(step))
        value, slope = objective.slope(u + step)
        if (bend := step @ (gradient - slope)) > 0:
            turn = np.eye(len(u)) - np.outer(step, gradient - slope) / bend
            inverse = turn @ inverse @ turn.T + np.outer(step, step) / bend
        if value > loglik:
            u, loglik, gradient = u + step, value, slope
        elif not bend > 0:
            break
    return u
