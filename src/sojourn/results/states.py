"""Fits of models of states: each becomes a process, and the answers are written once on that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeGuard

import numpy as np
import pandas as pd

from sojourn.data.columns import missing, numbers
from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.data.table import Table, as_frame
from sojourn.errors import DataError, ModelError
from sojourn.estimation.resampling import Replicates, bootstrap, draws
from sojourn.formulas.equations import Covariates, Equation
from sojourn.processes.process import Process
from sojourn.results.fit import Fit
from sojourn.wording import choices

ABSENT, UNKNOWN = -1, -2  # a visit with no outcome; one whose outcome names no single state


class History(NamedTuple):
    """Subjects as they stand at their last visits.

    `at(coefficients)` gives a process with a row for each subject, whose time 0 is that visit,
    and each subject's distribution over its states then, as (subjects, K).
    """

    visits: np.ndarray  # positions in the panel, one for each subject
    at: Callable[[np.ndarray], tuple[Process, np.ndarray]]


class Stepwise(Protocol):
    """A fit that carries covariates and history forward itself.

    Other fits leave this to the prediction, which joins a Markov process for each piece of time.
    """

    def stepwise(
        self,
        table: Table,
        start_times: np.ndarray,
        records: Panel | None,
        speeds: Mapping[str, float],
        path: pd.DataFrame | None,
    ) -> Callable[[np.ndarray], Process]:
        """The process, for given coefficients, of rows that go on from their `records`, if any.

        Covariates gain `speeds` with time, and take the values of `path` from its times on.
        """


def is_stepwise(fit: object) -> TypeGuard[Stepwise]:
    """A fit says so with a property of this name."""
    return getattr(fit, "is_stepwise", False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StateFit(Fit, ABC):
    states: tuple[str, ...]
    steady: tuple[str, ...] = ()  # `steady_columns`, in a saved fit

    def found_from_data(self) -> dict[str, Any]:
        return super().found_from_data() | {"steady": self.steady_columns}

    @property
    def steady_columns(self) -> tuple[str, ...]:
        """The numeric covariates that are known never to have changed within a subject."""
        panel = None if self.source is None else self.source.data
        if not isinstance(panel, Panel):
            return self.steady
        table, within = panel.table, panel.continues[:-1]
        return tuple(
            name
            for name in self.process_columns
            if table.has(name)
            and table.column(name).dtype.kind in "fiu"
            and not np.nan_to_num(np.diff(numbers(table, name))[within]).any()
        )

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
    def absorbing_states(self) -> tuple[str, ...]:
        """The states from which no other is ever entered."""
        process = self.process_from(self.mean_covariates.predictors(self.estimate.coefficients))
        starts = zip(self.states, np.eye(len(self.states)), strict=True)
        return tuple(s for s, row in starts if not process.entries(row, np.array([np.inf])).any())

    @property
    def sees_states(self) -> bool:
        """Whether a recorded state is the true one."""
        return True

    @property
    def is_seen_at_visits(self) -> bool:
        """Whether no row but an entry to one of `exact_states` marks the time of a move."""
        return True

    @property
    def process_columns(self) -> tuple[str, ...]:
        """The columns of data that the process depends on."""
        return tuple(dict.fromkeys(c for e in self.process_equations for c in e.encoder.columns))

    def aligned(self, panel: Panel) -> Panel:
        """The panel on the fitted clock, for a fit that knows where its dates began."""
        return panel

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
        states are seen as they are. A model with hidden states draws labels or measurements,
        and may return a dict of columns, the state column among them.
        """
        return pd.Categorical.from_codes(states, pd.Index(self.states))

    def type_columns(self, entered: np.ndarray) -> dict[str, np.ndarray]:
        """Any column by which the model tells simulated visits from rows that time an entry."""
        return {}

    def covariate_lag(self, column: str) -> float:
        """How long before a typical moment at risk the fit read this covariate.

        Where age is held from one visit to the next, the rate fitted for an age is the true rate
        at this much later. Predictions with ageing take it off again.
        """
        return 0.0

    def new_rows(self, newdata: Any) -> Table:
        """Rows to predict for. None is one empty row, which serves a model without covariates."""
        table = newdata
        if not isinstance(newdata, Table):
            empty = newdata is None or (isinstance(newdata, dict) and not newdata)
            table = Table(pd.DataFrame(index=[0]) if empty else as_frame(newdata))
        if not len(table):
            raise DataError("newdata has no rows.")
        return table

    def covariates(self, newdata: Any) -> Covariates:
        """Rows encoded for the process."""
        return Covariates(self.process_equations, self.estimate.keys, self.new_rows(newdata))

    @property
    def advancing_columns(self) -> tuple[str, ...]:
        """The covariates, such as age, that the process moves on by itself."""
        return ()

    def placed(self, table: Table, start_time: Any) -> tuple[Table, Any]:
        """New rows and their `start_time`, for a process that reads the time from its rows."""
        return table, start_time

    def moved_to(self, table: Table, times: np.ndarray) -> Table:
        """New subjects' rows as they stand at simulated visits, where covariates advance."""
        return table

    @property
    def mean_covariates(self) -> Covariates:
        """One row, at the means of the fitted rows."""
        return Covariates(self.process_equations, self.estimate.keys, None)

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
        """A long table of `row`, `time`, `state`, `estimate`, `lower` and `upper`.

        `quantity` is "occupancy", "time_in_state", "expected_visits", "passage_probability",
        "passage_time" or "passage_time_if_reached". The options are:

        times: counted from the start. The default is infinity: a lifetime, or the long run.
        start: a state, probabilities by state, or the name of a column of states.
        start_time: where the start lies on the data's clock, for rates that change at cuts.
        newdata: rows with every covariate. A `Panel` gives its subjects at their first visits.
        history: a `Panel`, to predict for each subject from their last visit on.
        average, weights: one result for all the rows, weighted by a column or an array.
        to: the set of states to reach, for the passage quantities. By default, each in turn.
        totals: values by state to sum with, or several, as `{"qaly": {"well": 1, "ill": 0.6}}`.
        discount: a continuous rate, for time in state.
        ageing: a covariate that rises with time, or a dict of changes per unit of time.
        path: covariates that change at set times, as `{"time": [0, 2], "treated": [0, 1]}`.
        interval, level: "delta", "draws", "bootstrap", None, or the result of `draws` or
            `bootstrap`, which take a size and a seed.
        """
        from sojourn.results.prediction.questions import predict

        return predict(self, quantity, **options)

    def contrast(
        self, quantity: str, scenario: Any, reference: Any, *, ratio: bool = False, **options: Any
    ) -> pd.DataFrame:
        """A prediction under `scenario` minus, or divided by, the same under `reference`.

        Each sets covariates for every row, as in `{"treated": 1}`; `{}` leaves them as they are.
        The options are those of `predict`. With `average`, the two averages are compared.
        """
        from sojourn.results.prediction.questions import predict

        return predict(self, quantity, (scenario, reference), ratio, **options)

    def life_expectancy(self, ages: Any, **options: Any) -> pd.DataFrame:
        """The time to come in each living state and in total, from each age, as people grow older.

        age: the covariate ("age" by default), or None if age is the data's clock.
        max_age: where to stop counting; by default, when nobody is left.
        per_time: units of age in one unit of time, such as 1/12 for years against months.
        dead: the states that do not count; by default the absorbing ones.

        Other options, `start` among them, are those of `predict`. Results are in units of time.
        """
        from sojourn.results.prediction.questions import life_expectancy

        return life_expectancy(self, ages, **options)

    def draws(self, replicates: int = 2000, *, seed: Any = 0) -> Replicates:
        """Parameters drawn from their normal approximation. A saved fit can do this too."""
        return draws(self.estimate, replicates, seed)

    def bootstrap(self, replicates: int = 1000, *, seed: Any = 0) -> Replicates:
        """Refits to resampled subjects, or clusters if the fit has them. Failures are counted."""
        return bootstrap(self.estimate, self.fitted_from("A bootstrap").solution, replicates, seed)

    def simulator(self, panel: Panel) -> Callable[[np.random.Generator], Panel]:
        """A function that draws panels like this one, for checks that need many."""
        from sojourn.results.simulation import Simulator

        return Simulator(self, panel).draw

    def simulate(self, like: Panel | int | None = None, **options: Any) -> Panel:
        """Simulated visits from the fitted model. See `sojourn.results.simulation.simulate`."""
        from sojourn.results.simulation import simulate

        return simulate(self, like, **options)
