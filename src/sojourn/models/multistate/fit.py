"""A fitted continuous-time multi-state model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.data.waves import on_clock
from sojourn.formulas.equations import Covariates
from sojourn.models.multistate.space import Space
from sojourn.processes.continuous import ContinuousProcess
from sojourn.processes.process import Process
from sojourn.results.states import UNKNOWN, StateFit
from sojourn.saving import saved


@saved
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiStateFit(StateFit):
    """`params` are log rates and log hazard ratios, keyed `from->to:term`."""

    transitions: tuple[str, ...]
    time_unit: str | None = None
    time: str = "time"  # the names of the panel's columns
    outcome: str = "state"
    subject: str = "id"
    time_origin: str | None = None  # the date of time 0
    lag: float = 0.0  # from a visit to a typical moment at risk after it

    title = "Multi-state Markov model"
    ratio_name = "Hazard ratios"

    @cached_property
    def space(self) -> Space:
        return Space(self.transitions, self.states, self.model.phases)

    def process_from(self, predictors: dict[str, np.ndarray]) -> Process:
        return self._constant(predictors)

    def _constant(self, predictors: dict[str, np.ndarray], suffix: str = "") -> ContinuousProcess:
        with np.errstate(over="ignore"):
            rates = {move: np.exp(predictors[move + suffix]) for move in self.space.moves}
        return ContinuousProcess(rates, self.space.latent)

    @property
    def optional_parts(self) -> tuple[str, ...]:
        """The equations that a smaller model can lack by putting them at 0."""
        return self.space.moves

    @property
    def exact_states(self) -> tuple[str, ...]:
        return self.states if self.model.exact_times else tuple(self.model.exact_entry)

    @property
    def absorbing_states(self) -> tuple[str, ...]:
        return tuple(self.states[state] for state in np.flatnonzero(self.space.absorbing))

    @property
    def sees_states(self) -> bool:
        return self.model.hidden is None and not self.model.phases

    @property
    def is_seen_at_visits(self) -> bool:
        return not self.model.exact_times and self.model.observation_type is None

    def covariate_lag(self, column: str) -> float:
        return self.lag

    def aligned(self, panel: Panel) -> Panel:
        return on_clock(panel, self.time_unit, self.time_origin)

    def seen_states(self, panel: Panel) -> np.ndarray:
        codes = panel.codes_in((*self.states, *self.model.censored))[0]
        return np.where(codes < len(self.states), codes, UNKNOWN)

    def observe(
        self, table: Table, states: np.ndarray, opens: np.ndarray, rng: np.random.Generator
    ) -> Any:
        columns = self._recorded(table, states, opens, rng)
        only_states = self.model.hidden is None and len(columns) == 1
        return columns[self.outcome] if only_states else columns

    def type_columns(self, entered: np.ndarray) -> dict[str, np.ndarray]:
        name = self.model.observation_type
        return {} if name is None else {name: np.where(entered, "entry", "snapshot")}

    def _recorded(
        self, table: Table, states: np.ndarray, opens: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        return {self.outcome: pd.Categorical.from_codes(states, pd.Index(self.states))}

    def hazard_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies each rate, with limits."""
        ratios = self.ratios(level)
        ratios = ratios[ratios["equation"].isin(self.space.moves)]
        return ratios.rename(columns={"equation": "transition"})

    def rates(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """Each transition's rate at the given covariates, with limits; with cuts, by period."""
        return self._rates(self.covariates_at(covariates), level)

    def mean_sojourn(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """The mean length of one stay in each state that can be left, with limits.

        Where the rates change with time, this is the length if they stayed as they are.
        """
        return self._mean_sojourn(self.covariates_at(covariates), level)

    @property
    def _period_suffixes(self) -> list[str]:
        """What follows a move's name, among the predictors, in each period."""
        return ["", *(f"->period[{k + 2}]" for k in range(len(self.model.cuts)))]

    def _of_rates(
        self,
        at: Covariates,
        function: Callable[[np.ndarray], np.ndarray],
        labels: dict[str, Any],
        level: float,
        link: str = "log",
    ) -> pd.DataFrame:
        """A table of some function of the moves' rates, in each period."""
        suffixes = self._period_suffixes

        def values(coefficients: np.ndarray) -> np.ndarray:
            predictors = at.predictors(coefficients)
            logs = [[predictors[move + own][0] for move in self.space.moves] for own in suffixes]
            return np.concatenate([function(rates) for rates in np.exp(logs)])

        if len(suffixes) > 1:
            periods = np.repeat(np.arange(len(suffixes)) + 1, len(next(iter(labels.values()))))
            labels = {"period": periods, **{k: list(v) * len(suffixes) for k, v in labels.items()}}
        return self.derived(values, labels, link, level)

    def _rates(self, at: Covariates, level: float) -> pd.DataFrame:
        return self._of_rates(at, np.asarray, {"transition": self.space.moves}, level)

    def _mean_sojourn(self, at: Covariates, level: float) -> pd.DataFrame:
        space, left = self.space, np.flatnonzero(~self.space.absorbing)

        def means(rates: np.ndarray) -> np.ndarray:
            reached, lengths = space.passage(rates)
            return space.lumped(reached * lengths)[left]

        return self._of_rates(at, means, {"state": [self.states[state] for state in left]}, level)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        means, where = (
            self.mean_covariates,
            " at the covariates' means" * bool(self.process_columns),
        )
        unit = self.time_unit[:-1] if self.time_unit else "unit of time"
        frozen = ", if the rates stayed as they are" * bool(self.model.cuts or self.model.advancing)
        return {
            f"Rates per {unit}{where}, with 95% limits": self._rates(means, 0.95),
            "Hazard ratios, with 95% limits": self.hazard_ratios(),
            f"Mean length of a stay{where}{frozen}": self._mean_sojourn(means, 0.95),
        }


def described(space: Space, panel: Panel, gaps: np.ndarray) -> dict[str, Any]:
    """The fields that a `MultiStateFit` takes from its data."""
    return {
        "states": space.states,
        "transitions": space.transitions,
        "time_unit": panel.time_unit,
        "time": panel.time,
        "outcome": panel.state,
        "subject": panel.id,
        "time_origin": None if panel.origin is None else panel.origin.isoformat(),
        "lag": float(gaps @ gaps / (2 * gaps.sum())),
    }
