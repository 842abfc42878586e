"""A logistic regression fitted by Firth's penalised likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from sojourn.estimation.constraints import find_keys
from sojourn.estimation.estimate import DROPPED, FREE, Estimate
from sojourn.estimation.flatness import Spectrum
from sojourn.estimation.likelihood import Derivatives, Likelihood
from sojourn.estimation.newton import newton
from sojourn.kernels.logit import logit_probabilities
from sojourn.models.logistic.fit import LogisticFit
from sojourn.results.fit import Fit
from sojourn.results.source import Source

_NOTE = (
    "Intervals and p-values come from the profile of the penalised likelihood, and standard errors "
    "from the plain information. The penalty pulls fitted risks towards one half."
)


def penalised(plain: Likelihood, design: np.ndarray, trials: np.ndarray) -> Likelihood:
    """Firth's version of a `binomial_likelihood` of these rows."""
    if plain.records is not None:
        examples = np.unique(plain.records, return_index=True)[1]
        design, trials = design[:, examples], trials[examples]
    # The design is whitened; this constant puts its determinant in the user's units.
    units = np.log(np.abs(np.diag(np.linalg.qr(plain.layout.to_working.T, mode="r")))).sum()
    penalty = partial(_half_log_determinant, design, trials, float(units))
    return replace(plain, penalty=penalty, concave=False, can_sample=False)


def _half_log_determinant(
    design: np.ndarray,
    trials: np.ndarray,
    constant: float,
    working: np.ndarray,
    weights: Sequence[np.ndarray],
    order: int,
) -> Derivatives:
    """Of the information of the whole design, whatever coefficients are held."""
    no, yes = logit_probabilities((working @ design)[None])
    variance, size = np.concatenate(weights) * trials * no * yes, len(working)
    curvature, axes = np.linalg.eigh(np.nan_to_num(design * variance @ design.T))
    value = constant + float(np.log(curvature).sum()) / 2 if curvature[0] > 0 else -np.inf
    if order == 0 or value == -np.inf:
        return Derivatives(value, np.zeros(size), np.zeros((size, size)))
    sphered = (axes / np.sqrt(curvature)).T @ design  # on which the information is the identity
    leverage = variance * (sphered**2).sum(axis=0)
    # The information's derivative in each coefficient.
    third = np.array([(sphered * row) @ sphered.T for row in design * (variance * (no - yes))])
    flat = third.reshape(size, -1)
    hessian = design * (leverage * (1 - 6 * no * yes)) @ design.T - flat @ flat.T
    return Derivatives(value, design @ (leverage * (no - yes)) / 2, hessian / 2)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FirthFit(LogisticFit):
    """`loglik` is the plain log-likelihood at the estimates that maximise `penalised_loglik`."""

    profiles: np.ndarray | None = None  # (keys, 3): 95% CI and p-value, kept on saving

    title = "Logistic regression with Firth's penalty"
    criterion_name = "Firth's penalised likelihood"
    limit_methods = ("profile", "wald")

    @classmethod
    def of(cls, *, estimate: Estimate, **fields: Any) -> "FirthFit":
        """With errors from the plain information."""
        source: Source = fields["source"]
        objective = source.solution.objective.unpenalised()
        spectrum = Spectrum(objective.coordinates, objective.point(source.solution.optimum.u))
        root = objective.coordinates.basis @ spectrum.root
        return cls(estimate=replace(estimate, root=root, notes=(_NOTE,)), **fields)

    @property
    def penalised_loglik(self) -> float:
        return self.loglik + self.estimate.penalty

    def lacks(self, smaller: Fit) -> str | None:
        if smaller.model == self.model:
            return None
        return (
            "Firth's penalty depends on the design, so fits of different formulas cannot be "
            "compared; term_test keeps the penalty of the larger"
        )

    def confint(
        self,
        level: float = 0.95,
        *,
        method: str | None = None,
        params: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """As for any fit, but by default from the profile of the penalised likelihood.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        method, params
            As for `Fit.confint`.
        """
        if self._method(method) != "profile":
            return super().confint(level, method=method, params=params)
        wald = super().confint(level, method="wald", params=params)
        keys = [find_keys(key, self.estimate.keys)[0] for key in wald.index]
        if level == 0.95 and (params is None or self.source is None):
            limits = self._profiles[keys, :2]
        else:
            limits = np.array([self._limits(key, level) for key in keys])
        return pd.DataFrame(limits, wald.index, wald.columns)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        return super().table(level).assign(pvalue=self._profiles[:, 2])

    def _limits(self, key: int, level: float) -> list[float]:
        if self.estimate.status[key] != FREE:
            return [np.nan, np.nan]
        solution = self.fitted_from("A profile limit at another level").solution
        loss = float(self.estimate.critical(level)) ** 2 / 2
        return [limit.coefficient for limit in solution.profile_limits(key, loss)]

    def _pvalue(self, key: int) -> float:
        if self.estimate.status[key] != FREE:
            return np.nan
        solution = self.fitted_from("A penalised test").solution
        # A column dropped as collinear stays out, or it would stand in for this one.
        dropped = [k for k, status in enumerate(self.estimate.status) if status == DROPPED]
        zeros = dict.fromkeys([key, *dropped], 0.0)
        constraints = solution.objective.coordinates.constraints.holding(zeros)
        held = solution.objective.constrained(constraints)
        null = newton(held, held.coordinates.nearest(held.likelihood.start))
        root = np.sqrt(2 * max(solution.optimum.loglik - null.loglik, 0.0))
        return float(self.estimate.pvalues(root)) if null.converged else np.nan

    @cached_property
    def _profiles(self) -> np.ndarray:
        if self.profiles is not None:
            return self.profiles
        keys = range(len(self.estimate.keys))
        return np.array([[*self._limits(key, 0.95), self._pvalue(key)] for key in keys])

    def without_data(self) -> Self:
        return replace(super().without_data(), profiles=self._profiles)
