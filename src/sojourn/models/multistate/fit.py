"""A fitted continuous-time multi-state model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.graph import edges
from sojourn.models.equations import Covariates
from sojourn.models.states import StateFit
from sojourn.processes.continuous import ContinuousProcess
from sojourn.saving import saved


@saved
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiStateFit(StateFit):
    """`params` are log rates and log hazard ratios, keyed `from->to:term`."""

    transitions: tuple[str, ...]
    time_unit: str | None = None

    title = "Multi-state Markov model"
    ratio_name = "Hazard ratios"

    def process_from(self, predictors: dict[str, np.ndarray]) -> ContinuousProcess:
        with np.errstate(over="ignore"):
            return ContinuousProcess(
                {t: np.exp(predictors[t]) for t in self.transitions}, self.states
            )

    @property
    def exact_states(self) -> tuple[str, ...]:
        return tuple(self.model.exact_entry)

    def hazard_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies each rate, with limits."""
        return self.ratios(level).rename(columns={"equation": "transition"})

    def rates(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """Each transition's rate at the given covariates, with limits."""
        return self._rates(self.covariates_at(covariates), level)

    def mean_sojourn(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """The mean length of one stay in each state that can be left, with limits."""
        return self._mean_sojourn(self.covariates_at(covariates), level)

    def _rate_function(self, at: Covariates) -> Callable[[np.ndarray], np.ndarray]:
        def rates(coefficients: np.ndarray) -> np.ndarray:
            predictors = at.predictors(coefficients)
            return np.exp([predictors[transition][0] for transition in self.transitions])

        return rates

    def _rates(self, at: Covariates, level: float) -> pd.DataFrame:
        return self.derived(self._rate_function(at), {"transition": self.transitions}, "log", level)

    def _mean_sojourn(self, at: Covariates, level: float) -> pd.DataFrame:
        rates = self._rate_function(at)
        left, origin = np.unique(edges(self.transitions, self.states)[0], return_inverse=True)
        labels = {"state": [self.states[state] for state in left]}
        return self.derived(lambda c: 1 / np.bincount(origin, rates(c)), labels, "log", level)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        means = Covariates(self.process_equations, self.estimate.keys, None)
        where = " at the covariates' means" * any(e.encoder.columns for e in self.process_equations)
        unit = self.time_unit[:-1] if self.time_unit else "unit of time"
        return {
            f"Rates per {unit}{where}, with 95% limits": self._rates(means, 0.95),
            "Hazard ratios, with 95% limits": self.hazard_ratios(),
            f"Mean length of a stay{where}": self._mean_sojourn(means, 0.95),
        }
