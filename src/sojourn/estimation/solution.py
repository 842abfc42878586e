"""A maximum together with its likelihood: what profiles, refits and resampling start from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sojourn.estimation.flatness import (
    Asymptote,
    Higher,
    Spectrum,
    asymptotes,
    retreat,
    step_function,
)
from sojourn.estimation.independence import Blocks
from sojourn.estimation.newton import Optimum, newton
from sojourn.estimation.objective import Objective
from sojourn.estimation.profile import Limit, Way, profile_limit
from sojourn.estimation.search import Control, Remarks, is_degenerate, search
from sojourn.estimation.smoothing import smoothed
from sojourn.estimation.weights import Weighting

LOSS_95 = 1.920729410347062  # half the 95% point of chi-square on 1 df
_CLIMBS = 20
_ROUTINE = 12  # boundaries; where cells at 0 are routine, more than these are not profiled unasked


@dataclass(frozen=True, eq=False)
class Solution:
    objective: Objective
    weighting: Weighting
    optimum: Optimum
    spectrum: Spectrum
    base: np.ndarray  # a start for refits: the optimum, drawn back from any boundary
    undetermined: np.ndarray  # by key: on a boundary or a ridge
    asymptotes: dict[int, Asymptote] = field(default_factory=dict)
    limits: dict[int, Limit] = field(default_factory=dict)  # one-sided, 95%
    idle: tuple[int, ...] = ()  # effects held at 0 as their whole predictor is undetermined
    remarks: Remarks = field(default_factory=Remarks)

    @property
    def is_profiled(self) -> bool:
        """Whether `limits` were sought. If not, they are NaN."""
        return not self.objective.likelihood.sparse or len(self.asymptotes) <= _ROUTINE

    @property
    def working(self) -> np.ndarray:
        return self.objective.coordinates.working(self.optimum.u)

    @property
    def events(self) -> np.ndarray:
        """The information on each predictor's level: for a log rate or odds, about its events."""
        layout = self.objective.likelihood.layout
        levels = [span.start for span in layout.spans]
        axes = self.objective.coordinates.directions[levels] @ self.spectrum.root
        return np.asarray((axes / layout.scale[levels, None]) ** 2 @ self.spectrum.curvature**2)

    @property
    def pull(self) -> np.ndarray:
        """What the scores sum to under a Gaussian penalty, on the axes of the spectrum's root."""
        return self.objective.plain_gradient(self.optimum.point) @ self.spectrum.root

    @cached_property
    def travel(self) -> np.ndarray:
        """From the default start to the optimum."""
        start = self.objective.coordinates.nearest(self.objective.likelihood.origin)
        return np.asarray(self.optimum.u - start)

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.objective, self.optimum.u)

    @cached_property
    def _within_feel(self) -> np.ndarray:
        """Like `base`, but so near the top that a refit need not run out each boundary again."""
        return retreat(self.objective, self.optimum.point, self.asymptotes, 1e-5)

    def boundary_limit(self, key: int, loss: float) -> Limit:
        """The one finite profile limit of a coefficient that runs to infinity."""
        asymptote, base = self.asymptotes[key], self._within_feel
        outward, basis = asymptote.outward, self.objective.coordinates.basis
        if self._is_on_a_spike(key):
            return Limit(float(np.copysign(np.inf, -basis[key] @ outward)), self.optimum.u)
        gone = (self.optimum.u - base) @ outward / (outward @ outward)
        base = base - max(asymptote.distance_to(loss / 20) - gone, 0.0) * outward
        if not self.objective.value(base) > self.optimum.loglik - loss / 2:
            base = self.base
        return self._limit(key, base, -2.0 * outward, loss)

    def _is_on_a_spike(self, key: int) -> bool:
        """Whether a few extreme rows carry the key's predictor, in a likelihood with other hills.

        A profile would follow this spike alone, and its limit would shut out ordinary values.
        """
        likelihood, flat = self.objective.likelihood, self.spectrum.flat
        if likelihood.concave:
            return False
        return step_function(self.objective, flat @ (self.travel @ flat), key) is not None

    def profile_limits(self, key: int, loss: float) -> list[Limit]:
        """Both profile limits of a coefficient that has a standard error."""
        spread = self.objective.coordinates.basis[key] @ self.spectrum.root
        step = np.sqrt(2 * loss) * self.spectrum.root @ spread / np.linalg.norm(spread)
        return [self._limit(key, self.base, side, loss) for side in (-step, step)]

    def _limit(self, key: int, base: np.ndarray, step: np.ndarray, loss: float) -> Limit:
        coordinates = self.objective.coordinates
        way = Way.of(self.objective, coordinates.basis[key], base, step)
        limit = profile_limit(self.blocks, way, self.optimum.loglik, loss)
        return limit._replace(coefficient=limit.coefficient + coordinates.offset[key])


def solve(
    objective: Objective, weighting: Weighting, start: np.ndarray, control: Control
) -> Solution:
    """Maximise, then examine any flat direction. If that finds higher ground, climb again."""
    optimum, remarks = search(objective, start, control)
    objective, optimum = smoothed(objective, optimum, control.max_iterations)
    for _ in range(_CLIMBS if control.diagnose else 0):
        if not optimum.converged:
            break
        spectrum = Spectrum(objective.coordinates, optimum.point)
        reduced, nearer, idle = _without_idle_effects(objective, optimum, spectrum)
        spectrum = Spectrum(reduced.coordinates, nearer.point) if idle else spectrum
        try:
            solution = _examined(reduced, weighting, nearer, spectrum)
            return replace(solution, idle=idle, remarks=remarks)
        except Higher as higher:
            u = objective.coordinates.nearest(reduced.coordinates.working(higher.u))
            optimum = newton(objective, u, max_iterations=control.max_iterations)
    spectrum = Spectrum(objective.coordinates, optimum.point)
    undetermined = spectrum.undetermined(objective.coordinates.basis)
    optimum = optimum._replace(converged=optimum.converged and not control.diagnose)
    return Solution(
        objective, weighting, optimum, spectrum, optimum.u, undetermined, remarks=remarks
    )


def _examined(
    objective: Objective, weighting: Weighting, optimum: Optimum, spectrum: Spectrum
) -> Solution:
    coordinates = objective.coordinates
    undetermined = spectrum.undetermined(coordinates.basis)
    if not undetermined.any():
        return Solution(objective, weighting, optimum, spectrum, optimum.u, undetermined)
    keys = np.flatnonzero(undetermined)
    origin = coordinates.nearest(objective.likelihood.origin)
    found = asymptotes(objective, optimum.point, spectrum, keys, origin)
    base = retreat(objective, optimum.point, found, 0.005)
    solution = Solution(objective, weighting, optimum, spectrum, base, undetermined, found)
    if not solution.is_profiled:
        return replace(solution, limits=dict.fromkeys(found, Limit(np.nan, optimum.u)))
    limits = {}
    for key in found:
        limits[key] = solution.boundary_limit(key, LOSS_95)
        if (higher := limits[key].higher) is not None:
            other = newton(objective, higher)
            if other.converged and not is_degenerate(objective, other, optimum):
                raise Higher(other.u)
    return replace(solution, limits=limits)


def _without_idle_effects(
    objective: Objective, optimum: Optimum, spectrum: Spectrum
) -> tuple[Objective, Optimum, tuple[int, ...]]:
    """Hold at 0 the effects on a predictor whose level is undetermined, if that costs nothing.

    A rate of 0 is 0 whatever its effects are, and they would only drift.
    """
    coordinates, layout = objective.coordinates, objective.likelihood.layout
    if not spectrum.flat.size or len(layout.keys) == len(layout.predictors):
        return objective, optimum, ()
    undetermined = spectrum.undetermined(coordinates.basis)
    share_flat = np.linalg.norm(coordinates.directions @ spectrum.flat, axis=1) / layout.scale
    candidates: Iterable[list[int]] = [
        [key for key in range(keys.start + 1, keys.stop) if undetermined[key]]
        for predictor, span, keys in zip(
            layout.predictors, layout.spans, layout.key_spans, strict=True
        )
        if predictor.basis.has_intercept and share_flat[span.start] > 0.999
    ]
    idle: list[int] = []
    for effects in filter(None, candidates):
        trial = objective.constrained(
            objective.coordinates.constraints.holding(dict.fromkeys(effects, 0.0))
        )
        refit = newton(trial, trial.coordinates.nearest(objective.coordinates.working(optimum.u)))
        if refit.converged and refit.loglik > optimum.loglik - 1e-6:
            objective, optimum = trial, refit._replace(iterations=optimum.iterations)
            idle += effects
    return objective, optimum, tuple(idle)
