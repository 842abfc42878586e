"""A marginal model's predictors over the waves of a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sojourn.data.table import Table
from sojourn.formulas.equations import Equation
from sojourn.models.chains.course import Course, Predictors, Timing

LOG_PSI, LOG_PSI2, LOG_VAR = "log_psi", "log_psi2", "log_var"


class MarginalCourse(Course):
    """The course of the log odds, and as `pairs` that of the dependence.

    They are apart because the dependence formula knows no level of time at a first wave.
    """

    def __init__(
        self,
        equations: Sequence[Equation],
        keys: Sequence[str],
        table: Table,
        timing: Timing,
        path: pd.DataFrame | None = None,
    ) -> None:
        super().__init__(equations[:1], keys, table, timing, None, path)
        self.pairs = Course(equations[1:], keys, table, timing, None, path)


@dataclass(frozen=True, eq=False)
class WavePredictors:
    """What `MarginalProcess` reads."""

    margins: Predictors
    pairs: Predictors
    n_rows: int
    by_wave: bool

    @classmethod
    def of(cls, predictors: dict[str, np.ndarray]) -> "WavePredictors":
        """Plain predictors stay as they are; those of a `MarginalCourse` follow it."""
        if not isinstance(predictors, Predictors):
            return cls(Predictors(predictors), Predictors(predictors), len(predictors[""]), False)
        course = predictors.course
        pairs = course.pairs.predictors(predictors.coefficients)
        return cls(predictors, pairs, course.n_rows, course.by_wave)

    def log_odds(self, rows: np.ndarray, waves: np.ndarray) -> np.ndarray:
        return self.margins.at(rows, waves, waves)[""]

    def dependence(self, rows: np.ndarray, waves: np.ndarray) -> np.ndarray:
        values = self.pairs.at(rows, waves, waves)
        return np.array([values.get(name, np.zeros(len(rows))) for name in (LOG_PSI, LOG_PSI2)])

    @property
    def log_var(self) -> float:
        row, wave = np.zeros(1, dtype=int), np.ones(1, dtype=int)
        return float(self.pairs.at(row, wave, wave).get(LOG_VAR, [-np.inf])[0])
