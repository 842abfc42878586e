"""Fits of models of states: each becomes a process, and the answers are written once on that."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, Unpack, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Labels, Seed, Start, Totals
from sojourn.data.intervals import Intervals
from sojourn.data.panel import Panel
from sojourn.data.table import Rows, Table, new_rows
from sojourn.data.weights import Weights
from sojourn.errors import DataError, ModelError
from sojourn.estimation.resampling import Replicates
from sojourn.formulas.design import not_given
from sojourn.formulas.equations import columns_read
from sojourn.formulas.path import PERIOD, CovariatePath, Predictors
from sojourn.notes import option
from sojourn.processes.process import Process, as_times
from sojourn.results.dynamics import PREVIOUS, Continued, Draw, Dynamics, Simulated
from sojourn.results.fit import Fit
from sojourn.results.prediction.people import Ageing
from sojourn.results.prediction.questions import Question, answer, life_expectancy
from sojourn.results.prediction.results import Request
from sojourn.results.records import fitted_panel
from sojourn.results.simulation import NewSubjects


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StateFit(Fit):
    """A family says what its process is and how it reads a panel. All the answers follow."""

    states: tuple[str, ...]

    usual_correction: ClassVar[float | None] = None  # for time in state, in waves

    _internal = (
        "dynamics process_from intervals continued simulator recorded process_columns path "
        "held_still at_estimate tabled at_stated unseen hazard_names requester usual_correction "
        "begun among record_logliks"
    )

    @property
    @abstractmethod
    def dynamics(self) -> Dynamics:
        """What predictions, simulations and checks need to know of the model."""

    @abstractmethod
    def process_from(self, predictors: Predictors) -> Process:
        """The process of each row, with time 0 at its start."""

    @abstractmethod
    def intervals(self, panel: Panel) -> Intervals:
        """A panel on the fitted clock, read as the fitted one was."""

    @abstractmethod
    def continued(self, history: Intervals) -> Continued:
        """What subjects' records imply for their future, from their last visits on."""

    @abstractmethod
    def simulator(self, like: Intervals) -> Draw:
        """A function that draws panels like this one, for checks that need many."""

    @abstractmethod
    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        """The columns that simulated visits would show."""

    def record_logliks(self, kept: Intervals) -> Callable[[np.ndarray], np.ndarray]:
        """Each subject's log-likelihood in another panel, as a function of the coefficients."""
        raise ModelError(f"A {type(self.model).__name__} cannot weigh the records of new subjects.")

    def among(self, kept: Intervals, shares: np.ndarray) -> Self:
        """With any counts that it keeps as they are for a share of each of the fitted subjects."""
        return self

    @property
    def absorbing_states(self) -> tuple[str, ...]:
        """The states that end a record."""
        return self.dynamics.absorbing

    @property
    def hazard_names(self) -> tuple[str, ...]:
        """The transitions whose hazards can be predicted."""
        raise ModelError("Hazards are predicted by MultiState, SemiMarkov and Cox.")

    def requester(self) -> Callable[..., Request]:
        """What works out predictions."""
        return Request

    @property
    def time_unit(self) -> str | None:
        return self.clock.unit

    @property
    def process_columns(self) -> tuple[str, ...]:
        """The columns of data that the process depends on."""
        dynamics = self.dynamics
        return tuple(c for c in columns_read(dynamics.equations) if c not in dynamics.supplied)

    @property
    def covariate_names(self) -> tuple[str, ...]:
        names = (*columns_read(self.equations), *self.dynamics.optional)
        return tuple(
            name for name in dict.fromkeys(names) if not (self.dynamics.cuts and name == PERIOD)
        )

    def path(self, table: Table | None, times: ArrayLike = 0.0, **how: Any) -> CovariatePath:
        """Rows that start at `times`. By default only what the model itself advances does so."""
        dynamics = self.dynamics
        how.setdefault("growth", {c: self.clock.advancing[c] for c in dynamics.advancing})
        starts = np.broadcast_to(np.asarray(times, dtype=float), 1 if table is None else len(table))
        keys, step = self.estimate.keys, self.clock.step
        return CovariatePath(dynamics.equations, keys, table, starts, step, dynamics.cuts, **how)

    def held_still(self, table: Table | None = None) -> CovariatePath:
        """One row in which nothing advances; by default, the typical subject."""
        if table is None and self.typical is not None:
            table = new_rows(self.typical)
        return self.path(table, growth={})

    def at_estimate(self, path: CovariatePath) -> Predictors:
        return Predictors(path, self.estimate.coefficients[None])

    def begun(self, start: Continued, predictors: Predictors) -> tuple[Process, np.ndarray]:
        """The process for these predictors, and the distribution in which it starts."""
        if callable(start):
            return start(predictors)
        return self.process_from(predictors), np.tile(start, (len(predictors.points), 1))

    def tabled(
        self,
        at: CovariatePath,
        function: Callable[[Predictors], np.ndarray],
        labels: Mapping[str, Any],
        link: str,
        level: float,
    ) -> pd.DataFrame:
        """`derived`, for a function of one row's predictors."""
        return self.derived(lambda c: function(Predictors(at, c[None])), labels, link, level)

    def at_stated(self, covariates: dict[str, object], level: float) -> tuple[CovariatePath, float]:
        """`stated`, as a row in which nothing advances."""
        table, level = self.stated(covariates, level)
        return self.held_still(table), level

    def process(self, /, **covariates: object) -> Process:
        """The fitted process at the given covariates, all of which must be stated.

        They stay as given, unless the model itself advances them between rows. It starts at the
        time among the covariates, or else at 0; its `starting_at(time)` begins later.

        Parameters
        ----------
        **covariates
            A value for each covariate, by name.
        """
        if pd.api.types.is_list_like(earlier := covariates.get(PREVIOUS, "")):
            covariates[PREVIOUS] = ",".join(map(str, np.ravel(earlier)))  # type: ignore[call-overload]
        table, time = self.stated(covariates)[0], self.clock.time
        if absent := [name for name in self.process_columns if not table.has(name)]:
            raise DataError(not_given(absent, (e.encoder for e in self.equations)))
        start = self.clock.times_in(table, time) if table.has(time) else 0.0
        return self.process_from(self.at_estimate(self.path(table, start)))

    def predict(
        self,
        quantity: str = "occupancy",
        *,
        times: ArrayLike = np.inf,
        start: Start = None,
        start_time: ArrayLike | None = None,
        newdata: Rows | Panel | None = None,
        history: Panel | None = None,
        bout_age: float | None = None,
        average: bool | Literal["design"] = False,
        weights: Weights | ArrayLike = None,
        to: Labels = None,
        totals: Totals | None = None,
        discount: float = 0.0,
        correction: float | None = None,
        ageing: Ageing = None,
        path: Rows | None = None,
        random: str = "known",
        interval: str | Replicates | None = "delta",
        level: float = 0.95,
        by_replicate: bool = False,
    ) -> pd.DataFrame:
        """Predict for some subjects or for a population, with confidence intervals.

        Parameters
        ----------
        quantity
            "occupancy", "time_in_state", "expected_visits", "passage_probability",
            "passage_time" or "passage_time_if_reached"; or each transition's "hazard" or
            "cumulative_hazard", which need no `start`.
        times
            Counted from the start. The default is infinity: a lifetime, or the long run.
        start
            A state, probabilities by state, or the name of a column of states.
        start_time
            Where the start lies on the data's clock. By default each row's time column, or 0.
        newdata
            Rows with every covariate. A `Panel` gives its subjects at their first visits.
        history
            A `Panel`, to predict for each subject from their last visit on.
        bout_age
            On the reset clock, the time already spent in `start`.
        average, weights
            One result for all the rows, weighted by a column or an array. True takes the rows as
            given. "design" is for a survey's fitted panel, and adds the error from sampling it.
        to
            The set of states to reach, for the passage quantities. By default, each in turn.
        totals
            Values by state to sum with, or several, as `{"qaly": {"well": 1, "ill": 0.6}}`.
        discount
            A continuous rate, for time in state and for expected visits (costs on entry).
        correction
            For time in state in waves: the proportion of each step that goes to the state at its
            end. By default 0, but 1 for an ordinal trial; 0.5 suits a process in continuous time.
        ageing
            Covariates that ran with the clock in the fitted data advance. Name others that
            should, give their growth as in `{"age": 1 / 12}`, or hold all still with False.
        path
            Covariates that change at set times, as `{"time": [0, 2], "treated": [0, 1]}`.
        random
            With a random effect: for each row's "known" level, a "new" one, or "marginal" over all.
        interval, level
            "delta", "draws", "bootstrap", None, or the result of `draws` or `bootstrap`.
        by_replicate
            Give the result for each `replicate` of those, in place of an interval. Results from
            the same replicates are paired, as a cost-effectiveness plane needs.

        Returns
        -------
        pandas.DataFrame
            `row` or `id`, `time`, `state`, `estimate`, `lower` and `upper`.
        """
        asked = {
            name: value for name, value in locals().items() if name in Question.__annotations__
        }
        return answer(self, quantity, [{}], False, cast(Question, asked))

    def contrast(
        self,
        quantity: str,
        scenario: Mapping[str, object],
        reference: Mapping[str, object],
        *,
        ratio: bool = False,
        **question: Unpack[Question],
    ) -> pd.DataFrame:
        """A prediction under `scenario` minus the same under `reference`.

        Parameters
        ----------
        quantity, **question
            As for `predict`. With `average`, the two averages are compared.
        scenario, reference
            Each sets covariates for every row, as in `{"treated": 1}`; `{}` leaves them be.
        ratio
            Divide instead.

        Returns
        -------
        pandas.DataFrame
            As from `predict`.
        """
        return answer(self, quantity, [scenario, reference], ratio, question)

    def life_expectancy(
        self,
        ages: ArrayLike,
        *,
        age: str | None = "age",
        max_age: float = np.inf,
        per_time: float | None = None,
        dead: Labels = None,
        **question: Unpack[Question],
    ) -> pd.DataFrame:
        """The time to come in each living state and in total, from each age, as people grow older.

        Parameters
        ----------
        ages
            Where to start.
        age
            The covariate that holds age, or None if age is the data's clock.
        max_age
            Where to stop counting; by default, when nobody is left.
        per_time
            Units of age in one unit of time. By default, as in the fitted data.
        dead
            The states that do not count; by default the absorbing ones.
        **question
            As for `predict`, `start` among them. In waves, `correction` is 0.5 by default: half
            of the step of death counts.

        Returns
        -------
        pandas.DataFrame
            As from `predict`, with `age` for `time`. Results are in units of time.
        """
        return life_expectancy(self, as_times(ages), age, max_age, per_time, dead, question)

    def simulate(
        self,
        like: Panel | int | None = None,
        *,
        times: ArrayLike | None = None,
        start: Start = None,
        newdata: Rows | None = None,
        seed: Seed = None,
    ) -> Panel:
        """Simulate at the visits of a panel, or for new subjects.

        Parameters
        ----------
        like
            A panel, by default the fitted one. Each subject keeps their first state, visit times
            and covariates, and one who was absorbed goes on with visits like those of the others.
            Or a number of new subjects.
        times, start, newdata
            For new subjects: their visits, first state and covariates. They take the rows of
            `newdata` in turn.
        seed
            For the random numbers.

        Returns
        -------
        Panel
            A record ends on absorption.
        """
        rng = np.random.default_rng(seed)
        if times is not None:
            return NewSubjects(self, like, times, start, newdata)(rng)
        if not isinstance(like, Panel | None) or start is not None or newdata is not None:
            raise ModelError(
                f"To simulate new subjects, give {option('times')} and {option('start')}."
            )
        panel = fitted_panel(self, "Simulating the fitted visits") if like is None else like
        return self.simulator(self.intervals(panel))(rng)
