"""A weighted likelihood, with any penalty, as a function of free coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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

    @classmethod
    def of(
        cls,
        likelihood: Likelihood,
        constraints: Constraints | None = None,
        unit_weights: np.ndarray | None = None,
    ) -> "Objective":
        coordinates = Coordinates(likelihood.layout, constraints or Constraints())
        return cls(likelihood, coordinates, likelihood.record_weights(unit_weights))

    def value(self, u: np.ndarray) -> float:
        loglik = self._evaluated(u, 0).loglik
        return loglik if np.isfinite(loglik) else -np.inf

    def point(self, u: np.ndarray) -> Point:
        if self.on_evaluation is not None:
            self.on_evaluation()
        loglik, gradient, hessian, _ = self._evaluated(u, 2)
        if not (np.isfinite(loglik) and np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            return Point(u, -np.inf, np.zeros(len(u)), np.zeros((len(u), len(u))))
        directions = self.coordinates.directions
        return Point(u, loglik, gradient @ directions, -directions.T @ hessian @ directions)

    def _evaluated(self, u: np.ndarray, order: int) -> Derivatives:
        working, penalty = self.coordinates.working(u), self.likelihood.penalty
        plain = self.likelihood.evaluate(working, self.weights, order)
        if penalty is None:
            return plain
        with np.errstate(all="ignore"):
            return summed([plain, penalty(working, self.weights, order)], len(working), order)

    def unpenalised(self) -> "Objective":
        return replace(self, likelihood=replace(self.likelihood, penalty=None))

    def reweighted(self, unit_weights: np.ndarray | None) -> "Objective":
        """The same model with other weights on the subjects, as resampling needs."""
        return replace(self, weights=self.likelihood.record_weights(unit_weights))

    def constrained(self, constraints: Constraints) -> "Objective":
        return replace(self, coordinates=Coordinates(self.likelihood.layout, constraints))
