"""Fits of models of states: each becomes a process, and the answers are written once on that."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.data.design import missing
from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.data.table import Table, as_frame
from sojourn.errors import DataError, ModelError
from sojourn.models.equations import Covariates, Equation
from sojourn.models.fit import Fit
from sojourn.processes.process import Process
from sojourn.wording import choices

ABSENT, UNKNOWN = -1, -2  # a visit with no outcome; one whose outcome names no single state


class History(NamedTuple):
    """Subjects as they stand at their last visits.

    `at(coefficients)` gives a process with a row for each subject, whose time 0 is that visit,
    and each subject's distribution over its states then, as (subjects, K).
    """

    visits: np.ndarray  # positions in the panel, one for each subject
    at: Callable[[np.ndarray], tuple[Process, np.ndarray]]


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

    @property
    def process_columns(self) -> tuple[str, ...]:
        """The columns of data that the process depends on."""
        return tuple(dict.fromkeys(c for e in self.process_equations for c in e.encoder.columns))

    def seen_states(self, panel: Panel) -> np.ndarray:
        """Each visit's recorded state as a position in `states`, or `ABSENT` or `UNKNOWN`.

        A model overrides this if it has censoring codes or measurements, which are `UNKNOWN`.
        """
        return panel.codes_in(self.states)[0]

    def usable_visits(self, panel: Panel) -> np.ndarray:
        """Positions of the visits with an outcome and, unless they end a record, covariates."""
        visits = np.flatnonzero(self.seen_states(panel) != ABSENT)
        ends = np.diff(panel.subject[visits], append=-1) != 0
        return visits[ends | ~missing(panel.table, self.process_columns)[visits]]

    def history_process(self, panel: Panel) -> History:
        """What each subject's record implies for their future.

        By default only the last state and covariates matter. A model overrides this where the
        earlier visits tell more, as with hidden states or stayers.
        """
        visits = self.usable_visits(panel)
        visits = visits[np.diff(panel.subject[visits], append=-1) != 0]
        covariates, codes = self.covariates(panel.table.take(visits)), self.seen_states(panel)
        if (unknown := visits[codes[visits] < 0]).size:
            raise DataError(f"The last state is not known at {panel.table.where(unknown)}.")
        initial = np.eye(len(self.states))[codes[visits]]

        def at(coefficients: np.ndarray) -> tuple[Process, np.ndarray]:
            process = self.process_from(covariates.predictors(coefficients))
            return process.starting_at(panel.times[visits]), initial

        return History(visits, at)

    def first_states(
        self, panel: Panel, visits: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The true states that simulated records start from, at these first visits of a panel.

        By default those seen. A model with hidden or censored first states draws them.
        """
        return self.seen_states(panel)[visits]

    def observe(
        self, table: Table, states: np.ndarray, opens: np.ndarray, rng: np.random.Generator
    ) -> Any:
        """The outcomes recorded at simulated visits, given the true `states` there.

        `table` holds each visit's covariates, and `opens` marks each subject's first. By default
        states are seen as they are. A model with hidden states draws labels or measurements.
        """
        return pd.Categorical.from_codes(states, pd.Index(self.states))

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
        needed = self.process_columns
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
