"""A weighted likelihood, with any penalty, as a function of free coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sojourn.estimation.constraints import Constraints, Coordinates
from sojourn.estimation.likelihood import Derivatives, Likelihood, summed


class Point(NamedTuple):
    u: np.ndarray
    loglik: float  # -inf where anything overflowed
    gradient: np.ndarray
    information: np.ndarray


@dataclass(frozen=True, eq=False)
class Objective:
    likelihood: Likelihood
    coordinates: Coordinates
    weights: Sequence[np.ndarray]  # of each part's records
    on_evaluation: Callable[[], None] | None = None
    sds: np.ndarray | None = None  # of the blocks of the constraints' penalty; None leaves it out

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        constraints: Constraints | None = None,
        unit_weights: np.ndarray | None = None,
    ) -> "Objective":
        coordinates = Coordinates(likelihood.layout, constraints or Constraints())
        penalty = coordinates.constraints.penalty
        sds = None if penalty is None else penalty.first_sds
        return cls(likelihood, coordinates, likelihood.record_weights(unit_weights), sds=sds)

    def value(self, u: np.ndarray) -> float:
        loglik = self._evaluated(u, 0).loglik - self._prior(u)[0]
        return loglik if np.isfinite(loglik) else -np.inf

    def slope(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient, which are -inf and NaN where anything overflowed."""
        (loglik, gradient, _, _), (loss, pull) = self._evaluated(u, 1), self._prior(u)
        if not (np.isfinite(loglik) and np.isfinite(gradient).all()):
            return -np.inf, np.full(len(u), np.nan)
        return loglik - loss, gradient @ self.coordinates.directions - pull

    def point(self, u: np.ndarray) -> Point:
        if self.on_evaluation is not None:
            self.on_evaluation()
        loglik, gradient, hessian, _ = self._evaluated(u, 2)
        if not (np.isfinite(loglik) and np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            return Point(u, -np.inf, np.zeros(len(u)), np.zeros((len(u), len(u))))
        directions = self.coordinates.directions
        hessian = directions.T @ hessian  # in steps, so that few large matrices are held at once
        hessian = hessian @ directions
        hessian *= -1
        (root, _, diagonal), (loss, pull) = self._quadratic, self._prior(u)
        if len(root):
            hessian += root.T @ root
        hessian[np.diag_indices(len(u))] += diagonal
        return Point(u, loglik - loss, gradient @ directions - pull, hessian)

    @cached_property
    def _quadratic(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The penalty is half of `|root @ u + offset|^2 + diagonal @ u^2`."""
        coordinates, diagonal = self.coordinates, np.zeros(self.coordinates.size)
        if self.sds is None or (penalty := coordinates.constraints.penalty) is None:
            return np.empty((0, len(diagonal))), np.empty(0), diagonal
        diagonal[coordinates.members] = self.sds[penalty.block_of] ** -2.0
        offset = penalty.root @ coordinates.offset - penalty.target
        return penalty.root @ coordinates.basis, offset, diagonal

    @property
    def precision(self) -> np.ndarray:
        """Of the Gaussian penalty."""
        root, _, diagonal = self._quadratic
        precision = root.T @ root
        precision[np.diag_indices(len(diagonal))] += diagonal
        return np.asarray(precision)

    def precision_trace(self, root: np.ndarray) -> float:
        """The trace of `precision` times the covariance `root @ root.T`."""
        own, _, diagonal = self._quadratic
        return float(((own @ root) ** 2).sum() + diagonal @ np.vecdot(root, root))

    def _prior(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        root, offset, diagonal = self._quadratic
        misses = root @ u + offset
        return float(misses @ misses + diagonal @ u**2) / 2, misses @ root + diagonal * u

    def plain_gradient(self, point: Point) -> np.ndarray:
        """Without the Gaussian penalty."""
        return np.asarray(point.gradient + self._prior(point.u)[1])

    def at_sds(self, sds: np.ndarray, point: Point) -> tuple["Objective", Point]:
        """The objective with other sds, and its `point`, whose information is changed in place."""
        other, u = replace(self, sds=sds), point.u
        rise = other._quadratic[2] - self._quadratic[2]
        point.information[np.diag_indices(len(u))] += rise
        loglik, gradient = point.loglik - float(rise @ u**2) / 2, point.gradient - rise * u
        return other, Point(u, loglik, gradient, point.information)

    def _evaluated(self, u: np.ndarray, order: int) -> Derivatives:
        working, penalty = self.coordinates.working(u), self.likelihood.penalty
        plain = self.likelihood.evaluate(working, self.weights, order)
        if penalty is None:
            return plain
        with np.errstate(all="ignore"):
            return summed([plain, penalty(working, self.weights, order)], len(working), order)

    def unpenalised(self) -> "Objective":
        return replace(self, likelihood=replace(self.likelihood, penalty=None), sds=None)

    def reweighted(self, unit_weights: np.ndarray | None) -> "Objective":
        """The same model with other weights on the subjects, as resampling needs."""
        return replace(self, weights=self.likelihood.record_weights(unit_weights))

    def of_parts(self, parts: Sequence[int]) -> "Objective":
        own = replace(self.likelihood, parts=[self.likelihood.parts[i] for i in parts], rough=None)
        return replace(self, likelihood=own, weights=[self.weights[i] for i in parts])

    def roughened(self) -> "Objective | None":
        """A cheap approximation, if the likelihood has one."""
        if self.likelihood.rough is None:
            return None
        rough = replace(self.likelihood, parts=self.likelihood.rough(), rough=None)
        weights = np.split(np.concatenate(self.weights), rough.bounds[1:-1])
        return replace(self, likelihood=rough, weights=weights)

    def constrained(self, constraints: Constraints) -> "Objective":
        return replace(self, coordinates=Coordinates(self.likelihood.layout, constraints))
