"""A part that has coefficients of its own, which follow linearly from the model's."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Derivatives, Part


@dataclass(frozen=True, eq=False)
class MappedPart:
    """The `part` sees `matrix @ working`."""

    part: Part
    matrix: np.ndarray

    @property
    def size(self) -> int:
        return self.part.size

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        loglik, gradient, hessian, span = self.part.evaluate(self.matrix @ working, weights, order)
        own = self.matrix[span]
        return Derivatives(
            loglik,
            gradient @ own if order > 0 else gradient,
            own.T @ hessian @ own if order > 1 else hessian,
        )

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loglik, scores = self.part.scores(self.matrix @ working)
        return loglik, scores @ self.matrix


def unwhitened(width: int) -> Basis:
    """The basis of a design that is used as it is."""
    zeros, same = np.zeros(width), np.eye(width)
    return Basis(zeros, same, same, zeros + 1, zeros, False)


def bare_layout(bases: Sequence[Basis]) -> Layout:
    """A predictor on each basis, for coefficients that no user sees."""
    keys = map(str, itertools.count())
    named = ((tuple(itertools.islice(keys, basis.loadings.shape[1])), basis) for basis in bases)
    return Layout([Predictor("", own, basis) for own, basis in named])
