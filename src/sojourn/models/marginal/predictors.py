"""A marginal model's predictors over the waves of a prediction."""

from dataclasses import dataclass

import numpy as np

from sojourn.formulas.path import Predictors

LOG_PSI, LOG_PSI2, LOG_VAR = "log_psi", "log_psi2", "log_var"


@dataclass(frozen=True, eq=False)
class WavePredictors:
    """What `MarginalProcess` reads. The dependence formula knows no level of a first wave."""

    predictors: Predictors

    def _at(self, equations: slice, rows: np.ndarray, waves: np.ndarray) -> dict[str, np.ndarray]:
        path = self.predictors.path
        return self.predictors.at(rows, waves * (path.step or 1.0), path.equations[equations])

    def log_odds(self, rows: np.ndarray, waves: np.ndarray) -> np.ndarray:
        return self._at(slice(1), rows, waves)[""]

    def dependence(self, rows: np.ndarray, waves: np.ndarray) -> np.ndarray:
        values = self._at(slice(1, None), rows, waves)
        return np.array([values.get(name, np.zeros(len(rows))) for name in (LOG_PSI, LOG_PSI2)])
