"""A sum over each subject's unseen classes, or over the nodes of a quadrature: `L = sum_c w_c L_c`.

With g_c and H_c the derivatives of the log of term c, and p_c its posterior probability, the
Hessian of log L is `sum_c p_c (H_c + (g_c - g)(g_c - g)')`, where g is the mean of the g_c.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.estimation.likelihood import Derivatives


class InClasses(NamedTuple):
    """`log(w_c L_c)` for n subjects in C classes. Derivatives are worked out when called for."""

    logs: np.ndarray  # (n, C)
    gradients: Callable[[], np.ndarray]  # (n, C, working coefficients); it may be overwritten
    hessian: Callable[[np.ndarray], np.ndarray]  # the sum of the H_c under weights (n, C)
    gradient: Callable[[np.ndarray], np.ndarray] | None = None  # that of the g_c, where quicker


def posterior(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's log-likelihood, and their probability of each class."""
    top = np.maximum(logs.max(axis=1, keepdims=True), -1e300)  # finite for an impossible record
    terms = np.exp(logs - top)
    total = terms.sum(axis=1, keepdims=True)
    return (top + np.log(total))[:, 0], terms / np.maximum(total, 1e-300)


@dataclass(frozen=True, eq=False)
class MixedPart:
    """A `Part` whose records are subjects. `terms` takes the working coefficients and the order."""

    size: int
    terms: Callable[[np.ndarray, int], InClasses]

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        terms = self.terms(working, order)
        logliks, probabilities = posterior(terms.logs)
        loglik = float(np.where(weights > 0, logliks, 0.0) @ weights)
        if order == 0:
            return Derivatives(loglik, np.empty(0), np.empty(0))
        shares = probabilities * weights[:, None]
        if order == 1 and terms.gradient is not None:
            return Derivatives(loglik, terms.gradient(shares), np.empty(0))
        by_class = terms.gradients()
        scores = (probabilities[:, None] @ by_class)[:, 0]
        if order == 1:
            return Derivatives(loglik, weights @ scores, np.empty(0))
        by_class -= scores[:, None]
        by_class *= np.sqrt(shares)[..., None]
        spread = by_class.reshape(-1, len(working))
        return Derivatives(loglik, weights @ scores, spread.T @ spread + terms.hessian(shares))

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terms = self.terms(working, 1)
        logliks, probabilities = posterior(terms.logs)
        return logliks, (probabilities[:, None] @ terms.gradients())[:, 0]
