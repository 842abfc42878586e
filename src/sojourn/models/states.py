"""Fits of models of states: each becomes a process, and the answers are written once on that."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.data.table import Table, as_frame
from sojourn.errors import DataError, ModelError
from sojourn.models.equations import Covariates, Equation
from sojourn.models.fit import Fit
from sojourn.processes.process import Process
from sojourn.wording import choices


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StateFit(Fit, ABC):
    states: tuple[str, ...]

    @abstractmethod
    def process_from(self, predictors: dict[str, np.ndarray]) -> Process:
        """The process for some rows, given the value of each of `process_equations` in them."""

    @property
    def process_equations(self) -> tuple[Equation, ...]:
        """The equations that the process depends on."""
        return self.equations

    @property
    def exact_states(self) -> tuple[str, ...]:
        """The states whose entry is recorded when it happens."""
        return ()

    def covariates(self, newdata: Any) -> Covariates:
        """Rows encoded for the process. None serves for a model without covariates."""
        table = newdata
        if not isinstance(newdata, Table):
            table = Table(pd.DataFrame(index=[0]) if newdata is None else as_frame(newdata))
        if not len(table):
            raise DataError("newdata has no rows.")
        return Covariates(self.process_equations, self.estimate.keys, table)

    def covariates_at(self, values: dict[str, Any]) -> Covariates:
        """One row, from keyword arguments. A name that the model does not use is an error."""
        needed = list(dict.fromkeys(c for e in self.process_equations for c in e.encoder.columns))
        if unknown := [name for name in values if matching(name, needed) is None]:
            raise ModelError(
                f"The model has no covariate {unknown[0]!r}. {choices(unknown[0], needed)}"
            )
        if any(np.ndim(value) for value in values.values()):
            raise ModelError("Give one value for each covariate. For many rows, use predict().")
        return self.covariates(values)

    def process(self, /, **covariates: Any) -> Any:
        """The fitted process at the given covariates, all of which must be stated."""
        return self.process_from(
            self.covariates_at(covariates).predictors(self.estimate.coefficients)
        )

    def predict(self, quantity: str = "occupancy", **options: Any) -> pd.DataFrame:
        """A long table of predictions with intervals. See `sojourn.models.prediction.predict`."""
        from sojourn.models.prediction import predict

        return predict(self, quantity, **options)

    def simulate(self, like: Panel | int | None = None, **options: Any) -> Panel:
        """Simulated visits from the fitted model. See `sojourn.models.simulation.simulate`."""
        from sojourn.models.simulation import simulate

        return simulate(self, like, **options)
