"""Newton's method on the exact Hessian, safeguarded one eigen-direction at a time."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from sojourn.estimation.objective import Objective, Point

TOLERANCE = 1e-9  # on the Newton decrement: the last step is 3e-5 standard errors
_DRIFT = 2e-7  # a step that changes the standard errors less than this need not be evaluated
WEAK = 0.02  # below this curvature, a direction may be an asymptote or a ridge
_RADIUS = (2.0, 500.0)  # the first and the largest bound on a step in any one direction
_STRETCH = 4.0
_EXTRA_STEPS = 12
_LARGE = 256  # coordinates, as with a random effect on each of many transitions
_CRAWL = 6  # steps in a row that gain next to nothing of what they promised


class Optimum(NamedTuple):
    point: Point  # the last one evaluated
    u: np.ndarray  # with the final step, which is too small to need evaluating
    loglik: float
    converged: bool
    iterations: int
    concave: bool  # at every point after the start


def noise(loglik: float) -> float:
    """How far a log-likelihood of this size can move by rounding and truncation alone."""
    return 1e-12 * (1.0 + abs(loglik))


def newton(
    objective: Objective,
    start: np.ndarray | Point,
    *,
    tolerance: float = TOLERANCE,
    max_iterations: int = 200,
    within: np.ndarray | None = None,
    enough: Callable[[Point, float], bool] | None = None,
) -> Optimum:
    """Climb from `start`, moving only along the orthonormal columns of `within` if given.

    `enough` can end the climb early, given a point and about twice what remains to be gained.
    """
    point = start if isinstance(start, Point) else objective.point(start)
    radius, concave, extra, polished = _RADIUS[0], True, 0, tolerance > TOLERANCE
    crawled = 0
    for iteration in range(max_iterations):
        if point.loglik == -np.inf:
            break
        if within is None and (move := _firm_step(objective, point, radius)) is not None:
            gain = float(point.gradient @ move)
            is_done = gain < tolerance or bool(enough and enough(point, gain))
            if is_done and polished:
                top = point.loglik + gain / 2
                return Optimum(point, point.u + move, top, True, iteration, concave)
            moved = objective.point(point.u + move)
            if moved.loglik - point.loglik > 0.1 * gain - noise(point.loglik):
                point, polished = moved, polished or is_done
                continue
        curvature, axes = eigen(point.information, within)
        slope = point.gradient @ axes
        floor = max(1e-10, 1e-14 * curvature.max(initial=0.0))
        # A convex direction is climbed as if it were concave, and no step passes the radius.
        step = slope / np.maximum(np.maximum(np.abs(curvature), floor), np.abs(slope) / radius)
        gain = float(slope @ step)
        weak = np.abs(curvature) < WEAK
        concave &= iteration == 0 or not (curvature < -WEAK).any()
        is_settled = gain < 1e-3 and (curvature >= WEAK).all() and _drift(curvature, step) < _DRIFT
        if gain < tolerance or is_settled or (enough and enough(point, gain)):
            rising = curvature < -100 * floor
            saddle = curvature < -WEAK
            if extra < _EXTRA_STEPS and (saddle.any() or (np.abs(step[rising]) > 0.1).any()):
                # The slope is nil, but this is a saddle or the flat foot of a hill.
                step[saddle] = np.copysign(1.0, slope[saddle])
                extra += 1
            elif not (is_settled or polished):
                # One more step settles the errors. Also, along a curved ridge the curvature is
                # only as small as the slope across it.
                step[weak], polished = 0.0, True
            else:
                step[weak] = 0.0
                u, loglik = point.u + axes @ step, point.loglik + float(slope @ step) / 2
                return Optimum(point, u, loglik, not saddle.any(), iteration, concave)
        # Many directions can add up on one coefficient, and extreme rates are slow to evaluate.
        step /= max(1.0, objective.coordinates.largest_change(axes @ step) / radius)
        trials = [step * 0.25**k for k in range(12)]
        if gain < 10 * WEAK and weak.any():
            # On an asymptote each plain step gains only a factor of e.
            running = weak & (np.abs(step) * objective.coordinates.reach(axes) > 0.5)
            trials[:0] = [np.where(running, _STRETCH, 1.0) * step] if running.any() else []
        found = _first_ascent(objective, point, (axes @ trial for trial in trials))
        crawls = found is not None and gain > 1e-4 and found.loglik - point.loglik < 1e-4 * gain
        crawled = crawled + 1 if crawls else 0
        if found is None or crawled == _CRAWL:
            stalled_at_top = gain < 1e4 * max(tolerance, noise(point.loglik))
            return Optimum(point, point.u, point.loglik, stalled_at_top, iteration, concave)
        taken = (found.u - point.u) @ axes
        longest = max(np.abs(taken).max(), objective.coordinates.largest_change(axes @ taken))
        if np.abs(taken).max() < 0.5 * np.abs(step).max():
            radius = max(2 * longest, 0.5)
        elif longest > 0.99 * radius and found.loglik - point.loglik > 0.4 * (slope @ taken):
            radius = min(1.5 * radius, _RADIUS[1])
        point = found
    return Optimum(point, point.u, point.loglik, False, iteration + 1, concave)


def _firm_step(objective: Objective, point: Point, radius: float) -> np.ndarray | None:
    """In a large model, the plain step where no safeguard is needed, as that takes no axes."""
    if len(point.u) < _LARGE:
        return None
    from scipy.linalg import LinAlgError, cho_factor

    lowered = point.information.copy(order="F")
    lowered[np.diag_indices(len(lowered))] -= WEAK
    try:
        cho_factor(lowered, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return None
    del lowered
    move = np.linalg.solve(point.information, point.gradient)
    return move if objective.coordinates.largest_change(move) <= radius else None


def _drift(curvature: np.ndarray, step: np.ndarray) -> float:
    """A generous bound on how far a step changes the standard errors of the predictors."""
    if not len(step):
        return 0.0
    return float(np.linalg.norm(step) * np.sqrt(curvature.max()) / curvature.min())


def eigen(
    information: np.ndarray, within: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Curvatures and their axes, among the columns of `within` if given."""
    if within is not None:
        curvature, axes = eigen(within.T @ information @ within)
        return curvature, within @ axes
    if len(groups := unlinked(information)) > 1:
        curvature, axes = np.empty(len(information)), np.zeros_like(information)
        for own in groups:
            curvature[own], axes[np.ix_(own, own)] = eigen(information[np.ix_(own, own)])
        order = np.argsort(curvature, kind="stable")
        return curvature[order], axes[:, order]
    try:
        if len(information) < _LARGE:
            return np.linalg.eigh(information)
        return _eigh(information, "evr")  # which needs no workspace of the matrix's size
    except np.linalg.LinAlgError:  # the quick methods can fail on many flat directions
        return _eigh(information, "ev")


def _eigh(information: np.ndarray, driver: str) -> tuple[np.ndarray, np.ndarray]:
    from scipy.linalg import eigh

    curvature, axes = eigh(information, driver=driver, check_finite=False)
    return curvature, axes


def unlinked(information: np.ndarray, ties: np.ndarray | None = None) -> list[np.ndarray]:
    """Groups of coordinates with only rounding between them, where parting them saves time.

    Those with the same label in `ties` stay together.
    """
    if len(information) < _LARGE:
        return [np.arange(len(information))]
    rounding = 1e-14 * max(information.max(), -information.min())
    links = ~((information <= rounding) & (information >= -rounding))
    if ties is not None:
        links |= ties == ties[:, None]
    if links.all(axis=1).any():
        return [np.arange(len(information))]
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    count, group = connected_components(csr_array(links), directed=False)
    return [np.flatnonzero(group == own) for own in range(count)]


def _first_ascent(objective: Objective, point: Point, moves: Iterable[np.ndarray]) -> Point | None:
    least = point.loglik - noise(point.loglik)
    for attempt, move in enumerate(moves):
        # The first move nearly always succeeds, so only later ones are screened by value.
        if attempt == 0 or objective.value(point.u + move) >= least:
            trial = objective.point(point.u + move)
            if trial.loglik >= least:
                return trial
    return None
