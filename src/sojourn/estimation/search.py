"""The best optimum: one climb, and seeded restarts only when that one gives cause."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from sojourn.errors import DataError, ModelError
from sojourn.estimation.flatness import STEEP, Spectrum
from sojourn.estimation.likelihood import Labelling
from sojourn.estimation.newton import TOLERANCE, Optimum, newton
from sojourn.estimation.objective import Objective
from sojourn.estimation.subsample import head_start, informed, sampled

_ROUGH = 1e-4  # the tolerance for a climb that may be thrown away
_SAME = 1e-3  # optima this close in log-likelihood count as one
_MOST = 24  # restarts when there are several optima
_BUDGET = 2  # for all the climbs after EM, in multiples of the iterations allowed to one
_SMALL = 2000  # records; local optima are commonest in small data, where restarts are cheapest
_FIRM = 0.3  # a curvature that pins a direction to within a unit or two
_HOPELESS = 10.0  # a sample's optimum this far behind will not win on the whole


@dataclass(frozen=True, kw_only=True)
class Control:
    """Optimiser settings. The defaults need no tuning.

    Parameters
    ----------
    restarts
        The number of random starts. None makes them only when the first fit gives cause, or
        for classes and hidden states makes 40.
    max_iterations
        Of each climb.
    seed
        For the random numbers.
    diagnose
        False is for refits in a simulation. It spares the search for boundaries and their limits,
        so any are reported as not identified.

    Examples
    --------
    >>> import sojourn as sj
    >>> panel = sj.demo_panel(300)
    >>> model = sj.MultiState(sj.illness_death(recovery=True))
    >>> model.fit(panel, control=sj.Control(restarts=2)).converged
    True
    """

    restarts: int | None = None
    max_iterations: int = 200
    seed: int = 0
    diagnose: bool = True

    def __post_init__(self) -> None:
        if self.max_iterations < 1 or (self.restarts or 0) < 0:
            raise ModelError("max_iterations must be positive, and restarts not negative.")


def search(objective: Objective, start: np.ndarray, control: Control) -> Optimum:
    """Maximise from the working coefficients `start`."""
    likelihood, climb = objective.likelihood, partial(newton, max_iterations=control.max_iterations)
    first = objective.coordinates.nearest(start)
    if not objective.coordinates.size:
        return climb(objective, first)
    if likelihood.labels is not None:
        return _among_labels(objective, likelihood.labels, start, control)
    sample = sampled(objective)
    if sample:
        first = head_start(objective, sample, first, control.max_iterations)
    best, several = climb(objective, first), False

    @cache
    def top_of(sample: Objective) -> float:
        return climb(sample, best.u, tolerance=_ROUGH).loglik

    def consider(working: np.ndarray) -> None:
        nonlocal best, several
        u = objective.coordinates.nearest(working)
        if sample and best.loglik > -np.inf:
            other = climb(sample, u, tolerance=_ROUGH)
            gain = other.loglik - top_of(sample)
            if abs(gain) < _SAME or gain < -_HOPELESS:
                several |= gain < -_HOPELESS
                return
            u = informed(u, other)
        other = climb(objective, u, tolerance=_ROUGH)
        several |= abs(other.loglik - best.loglik) > _SAME
        if other.loglik > best.loglik + 1e-6:
            other = climb(objective, other.u)
            if _displaces(objective, other, best):
                best = other

    for working in likelihood.other_starts:
        consider(working)
    if control.restarts or (control.restarts is None and _gives_cause(objective, best)):
        rng = np.random.default_rng(control.seed)
        agreeing = 8 if likelihood.bounds[-1] < _SMALL and not _is_firm(objective, best) else 3
        for count in range(control.restarts or _MOST):
            if control.restarts is None and count >= agreeing and not several:
                break
            consider(_drawn(objective, rng, count))
    return _if_possible(best)


def _among_labels(
    objective: Objective, labels: Labelling, start: np.ndarray, control: Control
) -> Optimum:
    """Climb from the best that EM finds, and relabel. A user's start keeps its own labels."""
    coordinates, weights = objective.coordinates, np.concatenate(objective.weights)

    def climb(working: np.ndarray, tolerance: float = TOLERANCE) -> Optimum:
        u = coordinates.nearest(working)
        return newton(objective, u, tolerance=tolerance, max_iterations=control.max_iterations)

    is_given = start is not objective.likelihood.start
    if is_given and not control.restarts:
        return _if_possible(climb(start))
    plain = coordinates.size == len(start) and objective.sds is None
    found = labels.explored(weights, control.restarts, np.random.default_rng(control.seed), plain)
    starts = [start, *found.starts] if is_given else found.starts
    best = climb(starts[0], _ROUGH if len(starts) > 1 else TOLERANCE)
    budget = _BUDGET * control.max_iterations - best.iterations
    for working in starts[1:]:
        if budget <= 0 and best.converged and not control.restarts:
            break
        other = climb(working, _ROUGH)
        budget -= other.iterations
        is_spike = labels.unbounded and other.converged and not best.converged
        if is_spike or (other.loglik > best.loglik + _SAME and _displaces(objective, other, best)):
            best = other
    reached = coordinates.working(_if_possible(best).u)
    ordered = labels.ordered(reached, weights)
    if not np.array_equal(ordered, reached):
        # Constraints may tell the labels apart.
        other = climb(ordered)
        if other.loglik > best.loglik - _SAME and other.converged >= best.converged:
            return other
    return climb(reached) if len(starts) > 1 and best.converged else best


def _displaces(objective: Objective, other: Optimum, best: Optimum) -> bool:
    """Whether a higher point is the better fit. One that is still climbing may be on a spike."""
    return other.converged >= best.converged and not is_degenerate(objective, other, best)


def _if_possible(best: Optimum) -> Optimum:
    if best.loglik == -np.inf:
        raise DataError(
            "The data have probability 0 at every starting value. Check any fixed values, and "
            "look for an extreme time or covariate."
        )
    return best


def _is_firm(objective: Objective, optimum: Optimum) -> bool:
    """Whether the data pin every combination of the predictors to within a unit or so."""
    return optimum.converged and np.linalg.eigvalsh(optimum.point.information)[0] > _FIRM


def _gives_cause(objective: Objective, optimum: Optimum) -> bool:
    likelihood = objective.likelihood
    if likelihood.concave:
        return optimum.loglik == -np.inf
    if not (optimum.concave and _is_firm(objective, optimum)):
        return True
    return bool(likelihood.suspect and likelihood.suspect(objective.coordinates.working(optimum.u)))


def _drawn(objective: Objective, rng: np.random.Generator, count: int) -> np.ndarray:
    """A start with other levels but the same effects, since wild effects find degenerate optima."""
    likelihood, layout = objective.likelihood, objective.likelihood.layout
    if likelihood.draw_start is not None:
        return likelihood.draw_start(rng)
    together = (1.0, -0.5, 2.0, 0.0)[count % 4]
    shifts = together + rng.normal(0.0, 0.5 + 0.5 * min(count, 3), len(layout.predictors))
    return likelihood.start + layout.flat_start(shifts) * layout.scale


def is_degenerate(objective: Objective, other: Optimum, best: Optimum) -> bool:
    """Whether `other` buys a small gain with absurd effects on a predictor with few events."""
    if not best.converged or other.loglik > best.loglik + 3.0:
        return False
    layout = objective.likelihood.layout

    def effects(u: np.ndarray) -> np.ndarray:
        working = objective.coordinates.working(u) / layout.scale
        return np.array([np.linalg.norm(working[span][1:]) for span in layout.spans])

    def finite_effects(optimum: Optimum) -> np.ndarray:
        curved = Spectrum(objective.coordinates, optimum.point).curved
        return effects(curved @ (optimum.u @ curved))

    # A separated level is no absurdity. It runs off along a flat direction, and not as far.
    wild = finite_effects(other) > np.maximum(finite_effects(best) + 1.5, 2.5)
    return bool((wild | (effects(other.u) > STEEP) & (effects(best.u) < STEEP)).any())
