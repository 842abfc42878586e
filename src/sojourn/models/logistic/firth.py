"""A logistic regression fitted by Firth's penalised likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from sojourn.estimation.constraints import find_keys
from sojourn.estimation.estimate import DROPPED, FREE, Estimate
from sojourn.estimation.flatness import Spectrum
from sojourn.estimation.newton import newton
from sojourn.models.logistic.fit import LogisticFit
from sojourn.results.fit import Fit
from sojourn.results.source import Source

_NOTE = (
    "Limits and p-values come from the profile of the penalised likelihood, and standard errors "
    "from the plain information. The penalty pulls fitted risks towards one half."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FirthFit(LogisticFit):
    """`loglik` is the plain log-likelihood at the estimates that maximise `penalised_loglik`."""

    penalised_loglik: float
    profiles: np.ndarray | None = None  # (keys, 3): 95% limits and p-value, kept on saving

    title = "Logistic regression with Firth's penalty"
    limit_methods = ("profile", "wald")

    @classmethod
    def of(cls, *, estimate: Estimate, **fields: Any) -> "FirthFit":
        source: Source = fields["source"]
        solution, objective = source.solution, source.solution.objective
        part: Any = objective.likelihood.parts[0]
        weights = np.split(objective.weights[0], part.plain.bounds[1:-1])
        plain = replace(objective, likelihood=part.plain, weights=weights).point(solution.optimum.u)
        # The penalty was taken on the whitened design; this puts it in the user's units.
        loadings = objective.likelihood.layout.to_working
        units = float(np.log(np.abs(np.diag(np.linalg.qr(loadings.T, mode="r")))).sum())
        unpenalised = replace(
            estimate,
            root=objective.coordinates.basis @ Spectrum(objective.coordinates, plain).root,
            loglik=plain.loglik,
            aic=2 * (estimate.n_params - plain.loglik),
            notes=(_NOTE,),
        )
        return cls(estimate=unpenalised, penalised_loglik=estimate.loglik + units, **fields)

    def lacks(self, smaller: Fit) -> str | None:
        if smaller.model == self.model:
            return None
        return (
            "Firth's penalty depends on the design, so fits of different formulas cannot be "
            "compared; term_test keeps the penalty of the larger"
        )

    def confint(
        self, level: float = 0.95, *, method: str | None = None, params: Any = None
    ) -> pd.DataFrame:
        """As for any fit, but by default from the profile of the penalised likelihood."""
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
