"""A fitted semi-Markov regression."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from sojourn.data.bouts import Bouts
from sojourn.data.columns import missing
from sojourn.data.graph import edges
from sojourn.data.intervals import Intervals
from sojourn.data.panel import Panel
from sojourn.data.table import new_rows
from sojourn.errors import ModelError
from sojourn.formulas.equations import Equation
from sojourn.formulas.path import CovariatePath, Predictors
from sojourn.models.bouts.grid import ROUNDINGS
from sojourn.models.bouts.likelihood import StateModel
from sojourn.notes import option
from sojourn.processes.semi_markov.duration import Law
from sojourn.processes.semi_markov.families import FAMILIES
from sojourn.processes.semi_markov.process import SemiMarkovProcess, simulate_bouts
from sojourn.processes.semi_markov.renewal import jumps_and_means
from sojourn.processes.semi_markov.simulation import simulate_like
from sojourn.results.dynamics import Dynamics, Simulated
from sojourn.results.fit import Fit
from sojourn.results.states import StateFit
from sojourn.wording import quoted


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

    title = "Semi-Markov model"

    @property
    def transitions(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.transitions)

    @property
    def _extras(self) -> dict[str, str]:
        """The equation that each shape or the like belongs to, by key."""
        return {key: name for p in self.parts for name in p.hazards if (key := p.extra_key(name))}

    @property
    def dynamics(self) -> Dynamics:
        left = {part.state for part in self.parts}
        return Dynamics(
            equations=(*self.equations, *(Equation(key, (key,)) for key in self._extras)),
            absorbing=tuple(state for state in self.states if state not in left),
            exact=self.states,
            cuts=(),
            advancing=(),
            supplied=(),
            optional=(),
            unseen=(),
            sees_states=True,
            at_visits=False,
            row_wise=False,  # a shape is one number for all the rows, which share a grid of ages
            remembers_stay=True,
        )

    def process_from(self, along: Predictors) -> SemiMarkovProcess:
        if not along.path.is_constant:
            raise ModelError(
                f"{quoted([*along.path.growth, *along.path.changes])} would change during the "
                "prediction, which a semi-Markov model cannot follow. Use MultiState with "
                f"{option('exact_times', True)}, or hold it still with {option('ageing', False)}."
            )
        predictors = along.at()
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
        return process.recorded(step, unseen)._with(_bout_age=along.path.time_in_state)

    def intervals(self, panel: Panel) -> NoReturn:
        raise ModelError(
            "A semi-Markov fit is of continuous records, not of visits. A forecast depends on how "
            f"long the last bout has lasted: give that as {option('bout_age')}, with "
            f"{option('start')} and {option('newdata')}."
        )

    def continued(self, history: Intervals) -> NoReturn:
        self.intervals(history.panel)

    def simulator(self, like: Intervals) -> NoReturn:
        self.intervals(like.panel)

    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        return visits.as_seen(self.states)

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return ()

    def lacks(self, smaller: Fit) -> str | None:
        for small, large in zip(getattr(smaller, "parts", ()), self.parts, strict=False):
            family = FAMILIES[large.family]
            if small.family not in (large.family, *family.contains):
                return f"{small.family} is no special case of {large.family}"
            if small.minimum != large.minimum:
                return "the minima differ"
            if small.proportional != large.proportional and len(large.transitions) > 1:
                scaling = family.ratio == "hazard" or small.family == "exponential"
                if (large.proportional and small.family != "exponential") or not scaling:
                    return "proportional and cause-specific hazards differ in form"
        return None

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
        return self._mean_sojourn(*self.at_stated(covariates, level))

    def jump_probabilities(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """The chance that a bout ends by each transition at the given covariates, with limits."""
        return self._jump_probabilities(*self.at_stated(covariates, level))

    def _whole_bouts(self, at: CovariatePath, coefficients: np.ndarray) -> tuple[Any, Any]:
        return jumps_and_means(self.process_from(Predictors(at, coefficients[None])).exits)

    def _mean_sojourn(self, at: CovariatePath, level: float) -> pd.DataFrame:
        names = [part.state for part in self.parts]
        left = [self.states.index(name) for name in names]
        return self.derived(
            lambda c: self._whole_bouts(at, c)[1][0, left], {"state": names}, "log", level
        )

    def _jump_probabilities(self, at: CovariatePath, level: float) -> pd.DataFrame:
        cells, labels = edges(self.transitions, self.states), {"transition": self.transitions}
        return self.derived(lambda c: self._whole_bouts(at, c)[0][0][cells], labels, "logit", level)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        means, where = self.held_still(), self.for_whom(self.equations)
        unit = f" in {self.time_unit}" if self.time_unit else ""
        bout = "bout" if self.rounding == "exact" else "recorded bout"
        lengths = self._mean_sojourn(means, 0.95)
        lengths.insert(1, "family", [part.family for part in self.parts])
        return self.coefficient_tables() | {
            f"Mean length of a {bout}{unit}{where}": lengths,
            f"Chance of each next state{where}": self._jump_probabilities(means, 0.95),
        }

    def from_their_starts(self, bouts: Bouts) -> Bouts:
        """Records to simulate the like of, each of which then begins with a new bout."""
        if self.model.by_age(bouts) is not bouts:
            raise ModelError(
                "Some records begin during a stay, and simulated ones cannot. Simulate new "
                "records by their number, or use those that begin with a new stay."
            )
        return bouts

    def simulate(  # type: ignore[override]
        self, like: Bouts | int | None = None, *, newdata: Any = None, **options: Any
    ) -> Bouts:
        """Simulated records like those of some `Bouts` (by default the fitted ones), or new ones.

        Each record of `like` keeps its first state, its first covariates, the time from its start
        to its end, and the resolution. For new records, give their number or `newdata` with a row
        for each, and the options of `simulate_bouts`, such as `duration`, `start` and `seed`.
        """
        if isinstance(like, Bouts) or (
            like is None and newdata is None and set(options) <= {"seed"}
        ):
            if newdata is not None or set(options) - {"seed"}:
                raise ModelError("To simulate new records, give their number in place of Bouts.")
            bouts = like or self.fitted_from("Simulating the fitted records").data
            bouts = bouts.take(~missing(bouts.table, self.process_columns))
            opening = bouts.table.take(np.diff(bouts.record, prepend=-1) != 0)
            process = self.process_from(self.at_estimate(self.path(opening)))
            return simulate_like(
                process.exits, self.states, self.from_their_starts(bouts), options.get("seed")
            )
        process = self.process_from(self.at_estimate(self.path(new_rows(newdata))))
        return simulate_bouts(process, like, covariates=newdata, **options)
