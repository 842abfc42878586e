"""A fitted semi-Markov regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Unpack

import numpy as np
import pandas as pd

from sojourn.data.bouts import Bouts
from sojourn.data.columns import missing
from sojourn.data.graph import edges
from sojourn.data.intervals import Intervals
from sojourn.data.panel import Panel
from sojourn.data.table import Rows, Table, new_rows
from sojourn.errors import ModelError
from sojourn.formulas.equations import Equation
from sojourn.formulas.path import CovariatePath, Predictors
from sojourn.models.bouts.grid import ROUNDINGS
from sojourn.models.bouts.likelihood import StateModel
from sojourn.notes import option
from sojourn.processes.process import Process
from sojourn.processes.semi_markov.ageing import AgeingSemiMarkov
from sojourn.processes.semi_markov.duration import Law
from sojourn.processes.semi_markov.exits import Exits
from sojourn.processes.semi_markov.families import FAMILIES
from sojourn.processes.semi_markov.paths import Paths
from sojourn.processes.semi_markov.process import RecordOptions, SemiMarkovProcess, simulate_bouts
from sojourn.processes.semi_markov.renewal import jumps_and_means
from sojourn.processes.semi_markov.simulation import simulate_like
from sojourn.results.dynamics import Dynamics, Simulated
from sojourn.results.fit import Fit
from sojourn.results.states import StateFit
from sojourn.results.words import CENSORING, joined, named, regressions
from sojourn.wording import listed, quoted

_ROUNDING = {
    "exact": "Lengths were taken as exact.",
    "nearest": "The likelihood allowed for lengths being rounded to the nearest step.",
    "up": "The likelihood allowed for lengths being rounded up to a whole step.",
}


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

    _internal = "paths parts"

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
            censoring_codes=(),
            cuts=(),
            advancing=(),
            supplied=(),
            optional=(),
            unseen=(),
            sees_states=True,
            records_states=True,
            at_visits=False,
            row_wise=False,  # a shape is one number for all the rows, which share a grid of ages
            remembers_stay=True,
        )

    def process_from(self, along: Predictors) -> Process:
        if len(changing := along.path.changes.columns):
            raise ModelError(
                f"{quoted(changing)} would change at set times, which a semi-Markov model cannot "
                f"follow. Use MultiState with {option('exact_times', True)}."
            )
        if not along.path.growth:
            return self._process(along.at())._with(_bout_age=along.path.time_in_state)
        return AgeingSemiMarkov(
            self.states,
            lambda rows, times: self._process(along.at(rows, times)).exits,
            along.n_rows,
            updated=self.clock.lag > 0,
            bout_age=along.path.time_in_state,
        )

    def _process(self, predictors: Mapping[str, np.ndarray]) -> SemiMarkovProcess:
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
        return process.recorded(step, unseen)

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
        """exp(effect) with confidence intervals. `ratio` says what it multiplies: a hazard, a time
        or odds.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        kinds = {name: FAMILIES[p.family].ratio for p in self.parts for name in p.hazards}
        table = super().ratios(level)
        table.insert(2, "ratio", [kinds.get(name, "odds") for name in table["equation"]])
        return table

    def hazard_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """Those of the `ratios` that multiply a hazard.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        table = self.ratios(level).query("ratio == 'hazard'").drop(columns="ratio")
        return table.rename(columns={"equation": "transition"})

    def mean_sojourn(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """The mean length of a bout of each state at the given covariates, with confidence
        intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        return self._mean_sojourn(*self.at_stated(covariates, level))

    def jump_probabilities(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """The probability that a bout ends by each transition at the given covariates, with
        confidence intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        return self._jump_probabilities(*self.at_stated(covariates, level))

    def _whole_bouts(self, at: CovariatePath, coefficients: np.ndarray) -> tuple[Any, Any]:
        return jumps_and_means(self._process(Predictors(at, coefficients[None]).at()).exits)

    def _mean_sojourn(self, at: CovariatePath, level: float) -> pd.DataFrame:
        names = [part.state for part in self.parts]
        left = [self.states.index(name) for name in names]
        return self.derived(
            lambda c: self._whole_bouts(at, c)[1][0, left], {"state": names}, "log", level
        )

    def _jump_probabilities(self, at: CovariatePath, level: float) -> pd.DataFrame:
        cells, labels = edges(self.transitions, self.states), {"transition": self.transitions}
        return self.derived(lambda c: self._whole_bouts(at, c)[0][0][cells], labels, "logit", level)

    def in_words(self) -> str:
        families: dict[str, list[str]] = {}
        for part in self.parts:
            families.setdefault(part.family.replace("weibull", "Weibull"), []).append(part.state)
        laws = listed(f"{name} for {named(states)}" for name, states in families.items())
        minima = [f"{part.minimum:g} for “{part.state}”" for part in self.parts if part.minimum]
        return joined(
            f"We fitted a semi-Markov model with {len(self.states)} states and the transitions "
            f"{named(self.transitions)}, in which hazards depend on the time since a bout began.",
            "Each state had one hazard of ending, and the next state followed a multinomial logit."
            if self.model.kind == "proportional"
            else "Each transition had its own cause-specific hazard.",
            f"The family was {laws}.",
            minima and f"The shortest possible length was taken as {listed(minima, 20)}.",
            regressions(self.equations, "linear predictor"),
            CENSORING,
            _ROUNDING[self.rounding],
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        means, where = self.held_still(), self.for_whom(self.equations)
        unit = f" in {self.time_unit}" if self.time_unit else ""
        bout = "bout" if self.rounding == "exact" else "recorded bout"
        lengths = self._mean_sojourn(means, 0.95)
        lengths.insert(1, "family", [part.family for part in self.parts])
        return self.coefficient_tables() | {
            f"Mean length of a {bout}{unit}{where}": lengths,
            f"Probability of each next state{where}": self._jump_probabilities(means, 0.95),
        }

    def paths(
        self,
        table: Table,
        states: np.ndarray,
        ages: np.ndarray,
        spans: np.ndarray,
        rng: np.random.Generator,
    ) -> Paths:
        """A path from time 0 for each row, whose first sojourn has then lasted its age."""
        along = self.at_estimate(self.path(table, growth=self._growth))
        paths, rows = Paths(np.arange(len(spans)), states, -ages, rng), np.arange(len(spans))

        def exits(times: np.ndarray | float) -> Exits:
            return self._process(along.at(rows, times)).exits

        if not self._growth:
            paths.run(exits(0.0), spans, since=0.0)
        elif gap := 2 * self.clock.lag:  # covariates are updated about this often, as in the data
            for time in np.arange(0.0, spans.max(), gap):
                until = np.where(spans > time, np.minimum(time + gap, spans), -np.inf)
                paths.run(exits(time), until, since=time)
        else:  # each sojourn has the covariates of its start
            going, count = spans > 0, 0
            while going.any():
                now, until = exits(np.maximum(paths.entered, 0.0)), np.where(going, spans, -np.inf)
                paths.run(now, until, count + 1, 0.0 if count == 0 else -np.inf)
                going, count = paths.done > count, count + 1
        return paths

    @property
    def _growth(self) -> dict[str, float]:
        return {c: rate for c, rate in self.clock.advancing.items() if c in self.process_columns}

    def simulate(  # type: ignore[override]
        self,
        like: Bouts | int | None = None,
        *,
        newdata: Rows | None = None,
        **options: Unpack[RecordOptions],
    ) -> Bouts:
        """Simulated records like those of some `Bouts`, or new ones.

        Parameters
        ----------
        like
            Records, by default the fitted ones. Each keeps its first state, its first covariates,
            the time from its start to its end, and the resolution. Or a number of new records.
        newdata
            A row for each new record.
        **options
            For new records, those of `simulate_bouts`, such as `duration` and `start`; and `seed`.
        """
        if isinstance(like, Bouts) or (
            like is None and newdata is None and set(options) <= {"seed"}
        ):
            if newdata is not None or set(options) - {"seed"}:
                raise ModelError("To simulate new records, give their number in place of Bouts.")
            bouts = like or self.fitted_from("Simulating the fitted records").data
            bouts = self.model.by_age(bouts)
            bouts = bouts.take(~missing(bouts.table, self.process_columns))
            rng = np.random.default_rng(options.get("seed"))
            draw = partial(self.paths, rng=rng)
            return simulate_like(draw, self.states, self.absorbing_states, bouts, self._growth)
        if self._growth:
            raise ModelError(
                f"{quoted(self._growth)} advances, so new records cannot be drawn from one row. "
                "Simulate the like of some Bouts, or use fit.process(...) to hold it still."
            )
        process = self._process(self.at_estimate(self.path(new_rows(newdata))).at())
        return simulate_bouts(process, like, **(options | RecordOptions(covariates=newdata)))
