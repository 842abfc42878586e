"""A fitted semi-Markov regression."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import as_amount
from sojourn.data.bouts import Bouts
from sojourn.data.columns import missing
from sojourn.data.graph import edges
from sojourn.errors import ModelError
from sojourn.formulas.equations import Covariates, Equation
from sojourn.models.bouts.grid import ROUNDINGS
from sojourn.models.bouts.likelihood import StateModel
from sojourn.notes import option
from sojourn.processes.process import as_times
from sojourn.processes.semi_markov.duration import Law
from sojourn.processes.semi_markov.families import FAMILIES
from sojourn.processes.semi_markov.process import SemiMarkovProcess
from sojourn.processes.semi_markov.renewal import jumps_and_means
from sojourn.processes.semi_markov.simulation import simulate_bouts, simulate_like
from sojourn.results.fit import Fit
from sojourn.results.states import History, StateFit
from sojourn.saving import saved


class _OneAtATime(Covariates):
    """Rows that a prediction may not stack for several sets of coefficients.

    A shape is one number for all the rows of a process, and they share one grid of ages.
    """


@saved
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SemiMarkovFit(StateFit):
    """`params` are keyed `from->to:term`, and `from->to:shape` or the like.

    In the proportional kind, lengths have `state:term` and `state:shape`, and `from->to:term` are
    log odds against the state's first destination. If lengths were fitted as rounded, then means,
    predictions and simulations are of bouts as they would be recorded.
    """

    parts: tuple[StateModel, ...]
    rounding: str  # "exact", "nearest" or "up"
    resolution: float
    time_unit: str | None = None

    title = "Semi-Markov model"
    _bout_age = 0.0  # how long the first bout of a prediction has lasted already

    @property
    def transitions(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.transitions)

    @property
    def _extras(self) -> dict[str, str]:
        """The equation that each shape or the like belongs to, by key."""
        return {key: name for p in self.parts for name in p.hazards if (key := p.extra_key(name))}

    @property
    def process_equations(self) -> tuple[Equation, ...]:
        return (*self.equations, *(Equation(key, (key,)) for key in self._extras))

    @property
    def absorbing_states(self) -> tuple[str, ...]:
        left = {part.state for part in self.parts}
        return tuple(state for state in self.states if state not in left)

    def covariates(self, newdata: Any) -> Covariates:
        return _OneAtATime(self.process_equations, self.estimate.keys, self.new_rows(newdata))

    def process_from(self, predictors: dict[str, np.ndarray]) -> SemiMarkovProcess:
        durations: dict[str, Law] = {}
        destinations: dict[str, np.ndarray] = {}
        for part in self.parts:
            for name in part.hazards:
                extra = float(predictors[key][0]) if (key := part.extra_key(name)) else 0.0
                durations[name] = Law(FAMILIES[part.family], predictors[name], extra, part.minimum)
            if part.proportional:
                odds = np.array([0 * predictors[part.state], *(predictors[n] for n in part.odds)])
                shares = np.exp(odds - np.logaddexp.reduce(odds))
                destinations |= dict(zip(part.transitions, shares, strict=True))
        # Transitions were counted among recorded bouts. Unrounded lengths would not go with them,
        # and would understate the time in a state whose short bouts are lost.
        step = self.resolution * (self.rounding != "exact")
        unseen = (1 - ROUNDINGS.get(self.rounding, 1)) * step
        process = SemiMarkovProcess(durations, destinations, states=self.states)
        return process.recorded(step, unseen)._with(_bout_age=self._bout_age)

    def predict(self, quantity: str = "occupancy", **options: Any) -> pd.DataFrame:
        """`StateFit.predict`, from a bout of `start` that has lasted `bout_age` (by default 0)."""
        return StateFit.predict(self._asked(quantity, options), quantity, **options)

    def contrast(self, quantity: str, *scenarios: Any, **options: Any) -> pd.DataFrame:  # type: ignore[override]
        """`StateFit.contrast`, which also takes `bout_age`."""
        return StateFit.contrast(self._asked(quantity, options), quantity, *scenarios, **options)

    def _asked(self, quantity: str, options: dict[str, Any]) -> "SemiMarkovFit":
        """The fit that answers a question, having taken `bout_age` out of its options."""
        endless = np.isinf(as_times(options.get("times", np.inf))).any()
        if endless and quantity == "passage_time_if_reached":  # a small difference of large numbers
            raise ModelError(f"A semi-Markov model gives {quantity!r} for finite times only.")
        if not (age := as_amount("bout_age", options.pop("bout_age", 0.0), zero=True)):
            return self
        aged = copy.copy(self)
        vars(aged)["_bout_age"] = age  # not a field, since it is never saved
        return aged

    def seen_states(self, panel: Any) -> np.ndarray:
        raise ModelError("This needs a model of visits. A SemiMarkov fit is of continuous records.")

    def history_process(self, panel: Any) -> History:
        raise ModelError(
            "A semi-Markov forecast depends on how long the last bout has lasted. Give that as "
            f"{option('bout_age')}, with {option('start')} and {option('newdata')}."
        )

    def require_contains(self, smaller: Fit) -> None:
        for small, large in zip(getattr(smaller, "parts", ()), self.parts, strict=False):
            family, fault = FAMILIES[large.family], None
            if small.family not in (large.family, *family.contains):
                fault = f"{small.family} is no special case of {large.family}"
            elif small.minimum != large.minimum:
                fault = "the minima differ"
            elif small.proportional != large.proportional and len(large.transitions) > 1:
                scaling = family.ratio == "hazard" or small.family == "exponential"
                if (large.proportional and small.family != "exponential") or not scaling:
                    fault = "proportional and cause-specific hazards differ in form"
            if fault:
                raise ModelError(f"The models are not nested: {fault}. Compare them by AIC.")

    def table(self, level: float = 0.95) -> pd.DataFrame:
        table = super().table(level)
        for key, name in self._extras.items():
            table.loc[key, ["equation", "term"]] = name, key.removeprefix(name + ":")
        return table

    def ratios(self, level: float = 0.95) -> pd.DataFrame:
        """exp(effect) with limits. `ratio` says what it multiplies: a hazard, a time or odds."""
        kinds = {name: FAMILIES[p.family].ratio for p in self.parts for name in p.hazards}
        table = super().ratios(level)
        table.insert(2, "ratio", [kinds.get(name, "odds") for name in table["equation"]])
        return table

    def mean_sojourn(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """The mean length of a bout of each state at the given covariates, with limits."""
        return self._mean_sojourn(self.covariates_at(covariates), level)

    def jump_probabilities(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """The chance that a bout ends by each transition at the given covariates, with limits."""
        return self._jump_probabilities(self.covariates_at(covariates), level)

    def _whole_bouts(self, at: Covariates, coefficients: np.ndarray) -> tuple[Any, Any]:
        return jumps_and_means(self.process_from(at.predictors(coefficients)).exits)

    def _mean_sojourn(self, at: Covariates, level: float) -> pd.DataFrame:
        names = [part.state for part in self.parts]
        left = [self.states.index(name) for name in names]
        return self.derived(
            lambda c: self._whole_bouts(at, c)[1][0, left], {"state": names}, "log", level
        )

    def _jump_probabilities(self, at: Covariates, level: float) -> pd.DataFrame:
        cells, labels = edges(self.transitions, self.states), {"transition": self.transitions}
        return self.derived(lambda c: self._whole_bouts(at, c)[0][0][cells], labels, "logit", level)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        means = self.mean_covariates
        where = " at the covariates' means" * bool(self.process_columns)
        unit = f" in {self.time_unit}" * bool(self.time_unit)
        bout = "bout" if self.rounding == "exact" else "recorded bout"
        lengths = self._mean_sojourn(means, 0.95)
        lengths.insert(1, "family", [part.family for part in self.parts])
        return super().summary_tables() | {
            f"Mean length of a {bout}{unit}{where}": lengths,
            f"Chance of each next state{where}": self._jump_probabilities(means, 0.95),
        }

    def simulate(  # type: ignore[override]
        self, like: Bouts | int | None = None, *, newdata: Any = None, **options: Any
    ) -> Bouts:
        """Simulated records like those of some `Bouts` (by default the fitted ones), or new ones.

        Each record of `like` keeps its first state, its first covariates, the time from its start
        to its end, and the resolution. For new records, give their number or `newdata` with a row
        for each, and the options of `simulate_bouts`, such as `duration`, `start` and `seed`.
        """
        coefficients = self.estimate.coefficients
        if isinstance(like, Bouts) or (
            like is None and newdata is None and set(options) <= {"seed"}
        ):
            if newdata is not None or set(options) - {"seed"}:
                raise ModelError("To simulate new records, give their number in place of Bouts.")
            bouts = like or self.fitted_from("Simulating the fitted records").data
            bouts = bouts.take(~missing(bouts.table, self.process_columns))
            opening = bouts.table.take(np.diff(bouts.record, prepend=-1) != 0)
            process = self.process_from(self.covariates(opening).predictors(coefficients))
            return simulate_like(process, bouts, options.get("seed"))
        process = self.process_from(self.covariates(newdata).predictors(coefficients))
        return simulate_bouts(process, like, covariates=newdata, **options)
