"""A fitted semi-Markov regression."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle
from typing import Unpack

import numpy as np
import pandas as pd

from sojourn.data.bouts import Bouts
from sojourn.data.columns import missing
from sojourn.data.graph import edges
from sojourn.data.table import Rows, Table, new_rows
from sojourn.errors import ModelError
from sojourn.formulas.equations import Equation
from sojourn.formulas.path import CovariatePath, Predictors
from sojourn.models.bouts.grid import ROUNDINGS
from sojourn.models.bouts.likelihood import StateModel
from sojourn.models.bouts.stays import StaysFit, clock_in_words
from sojourn.notes import option
from sojourn.processes.process import Process
from sojourn.processes.semi_markov.ageing import AgeingSemiMarkov
from sojourn.processes.semi_markov.duration import Law
from sojourn.processes.semi_markov.exits import Exits
from sojourn.processes.semi_markov.families import SplineFamily
from sojourn.processes.semi_markov.forward import ForwardProcess
from sojourn.processes.semi_markov.paths import Paths
from sojourn.processes.semi_markov.process import RecordOptions, SemiMarkovProcess, simulate_bouts
from sojourn.processes.semi_markov.renewal import jumps_and_means
from sojourn.processes.semi_markov.simulation import simulate_like
from sojourn.results.dynamics import Dynamics
from sojourn.results.fit import Fit
from sojourn.results.increments import Per
from sojourn.results.words import joined, named, regressions
from sojourn.wording import listed, quoted

# From coefficients to the embedded chain and the mean lengths.
_WholeBouts = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_IN_WORDS = {"weibull": "Weibull", "gompertz": "Gompertz", "gengamma": "generalised gamma"}
_ROUNDING = {
    "exact": "Lengths were taken as exact.",
    "nearest": "The likelihood allowed for lengths being rounded to the nearest step.",
    "up": "The likelihood allowed for lengths being rounded up to a whole step.",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SemiMarkovFit(StaysFit):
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
    def hazard_names(self) -> tuple[str, ...]:
        return self.transitions

    @property
    def _extras(self) -> dict[str, str]:
        """The equation that each shape or the like belongs to, by key."""
        return {key: name for part in self.parts for key, name in part.extras.items()}

    @property
    def knots(self) -> dict[str, tuple[float, ...]]:
        """Those of each spline, as times."""
        laws = (item for part in self.parts for item in part.laws.items())
        return {name: law.knots for name, law in laws if isinstance(law, SplineFamily)}

    @property
    def dynamics(self) -> Dynamics:
        equations = (*self.equations, *(Equation(key, (key,)) for key in self._extras))
        constant = {part.state for part in self.parts if not part.has_memory}
        return self._dynamics(equations, {part.state for part in self.parts}, constant)

    def process_from(self, along: Predictors) -> Process:
        self._refuse_entry_times()
        if self.is_forward:
            return self._forward(along)
        if len(changing := along.path.changes.columns):
            raise ModelError(
                f"{quoted(changing)} would change at set times, which a semi-Markov model cannot "
                f"follow. Use {option('clock', 'forward')}, or MultiState with "
                f"{option('exact_times', True)}."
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

    def _forward(self, along: Predictors) -> ForwardProcess:
        path = along.path
        if path.growth and not self.clock.lag:
            raise ModelError(
                f"{quoted(path.growth)} is as it was when each {self.stay_word} began, which the "
                f"forward clock cannot follow. Fit its value at time 0, or give "
                f"{option('ageing', False)}."
            )
        if (path.times < 0).any():
            raise ModelError("The hazards begin at time 0, and so must a prediction or later.")
        return ForwardProcess(
            self.states,
            lambda rows, times: self._process(along.at(rows, times)).exits,
            np.tile(path.times, len(along.points)),
            path.jumps[0],
            not path.is_constant,
        )

    def _process(self, predictors: Mapping[str, np.ndarray]) -> SemiMarkovProcess:
        durations: dict[str, Law] = {}
        destinations: dict[str, np.ndarray] = {}
        for part in self.parts:
            for name, family in part.laws.items():
                extra = family.packed([predictors[f"{name}:{own}"][0] for own in family.extras])
                durations[name] = Law(family, predictors[name], extra, part.minimum)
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

    def lacks(self, smaller: Fit) -> str | None:
        for small, large in zip(getattr(smaller, "parts", ()), self.parts, strict=False):
            pairs = zip(cycle(small.laws.items()), large.laws.items())
            if large.proportional:
                pairs = zip(small.laws.items(), cycle(large.laws.items()))
            for (inner, narrow), (outer, wide) in pairs:
                name, family = small.family_names[inner], large.family_names[outer]
                if name not in (family, *wide.contains):
                    return f"{name} is no special case of {family}"
                if isinstance(narrow, SplineFamily) and isinstance(wide, SplineFamily):
                    shared = np.isclose(np.array(narrow.knots)[:, None], wide.knots, 1e-9, 0.0)
                    if not (
                        len(shared) == 2
                        or (shared.any(axis=1).all() and shared[0, 0] and shared[-1, -1])
                    ):
                        return "the splines have different knots"
                if name != "exponential" and smaller.model.clock != self.model.clock:
                    return "the clocks differ"
                if small.proportional != large.proportional and len(large.transitions) > 1:
                    scaling = wide.ratio == "hazard" or name == "exponential"
                    if (large.proportional and name != "exponential") or not scaling:
                        return "proportional and cause-specific hazards differ in form"
            if small.minimum != large.minimum:
                return "the minima differ"
        return None

    def table(self, level: float = 0.95) -> pd.DataFrame:
        table = super().table(level)
        for key, name in self._extras.items():
            table.loc[key, ["equation", "term"]] = name, key.removeprefix(name + ":")
        return table

    def ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """exp(effect) with confidence intervals. `ratio` says what it multiplies: a hazard, a time
        or odds.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        """
        kinds = {name: law.ratio for part in self.parts for name, law in part.laws.items()}
        table = super().ratios(level, per=per)
        table.insert(2, "ratio", [kinds.get(name, "odds") for name in table["equation"]])
        return table

    def hazard_ratios(
        self, level: float = 0.95, *, per: Per = None, references: bool = False
    ) -> pd.DataFrame:
        """Those of the `ratios` that multiply a hazard.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        references
            Add a row for each factor's reference level, and the `events` of every row.
        """
        table = self.ratios(level, per=per).query("ratio == 'hazard'").drop(columns="ratio")
        table = table.rename(columns={"equation": "transition"})
        return self._with_references(table) if references else table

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
        at, level = self.at_stated(covariates, level)
        return self._mean_sojourn(self._whole_bouts(at), level)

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
        at, level = self.at_stated(covariates, level)
        return self._jump_probabilities(self._whole_bouts(at), level)

    def _whole_bouts(self, at: CovariatePath) -> _WholeBouts:
        """It remembers its answers, as two tables ask at the same coefficients."""
        if self.is_forward:
            raise ModelError(
                f"On the forward clock, a {self.stay_word} depends on when it begins. Use predict."
            )

        @cache
        def solved(coefficients: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
            predictors = Predictors(at, np.array([coefficients]))
            return jumps_and_means(self._process(predictors.at()).exits)

        return lambda coefficients: solved(tuple(coefficients))

    def _mean_sojourn(self, whole: _WholeBouts, level: float) -> pd.DataFrame:
        names = [part.state for part in self.parts]
        left = [self.states.index(name) for name in names]
        return self.derived(lambda c: whole(c)[1][0, left], {"state": names}, "log", level)

    def _jump_probabilities(self, whole: _WholeBouts, level: float) -> pd.DataFrame:
        cells, labels = edges(self.transitions, self.states), {"transition": self.transitions}
        return self.derived(lambda c: whole(c)[0][0][cells], labels, "logit", level)

    def in_words(self) -> str:
        families: dict[str, list[str]] = {}
        for part in self.parts:
            each = part.family_names if part.families else {part.state: part.family}
            for name, family in each.items():
                families.setdefault(_IN_WORDS.get(family, family), []).append(name)
        laws = listed(f"{name} for {named(states)}" for name, states in families.items())
        knots = [
            f"{listed((f'{t:.4g}' for t in own), 20)} for “{name}”"
            for name, own in self.knots.items()
        ]
        minima = [f"{part.minimum:g} for “{part.state}”" for part in self.parts if part.minimum]
        return joined(
            f"We fitted a {'Markov' if self.is_forward else 'semi-Markov'} model with "
            f"{len(self.states)} states and the transitions {named(self.transitions)}, in which "
            f"hazards depend on {clock_in_words(self.is_forward, self.stay_word)}.",
            "Each state had one hazard of ending, and the next state followed a multinomial logit."
            if self.model.kind == "proportional"
            else "Each transition had its own cause-specific hazard.",
            f"The family was {laws}.",
            knots and f"The knots were at the times {'; '.join(knots)}.",
            minima and f"The shortest possible length was taken as {listed(minima, 20)}.",
            regressions(self.equations, "linear predictor"),
            self._censoring,
            _ROUNDING[self.rounding],
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        tables = self.coefficient_tables()
        if self.stay_word == "stay":  # whose mean would lie far past the end of follow-up
            tables[f"{self.ratio_name}, with 95% CI"] = self._with_references(self.ratios())
        if self.is_forward or self.stay_word == "stay":
            return tables
        whole, where = self._whole_bouts(self.held_still()), self.for_whom(self.equations)
        unit = f" in {self.time_unit}" if self.time_unit else ""
        bout = "bout" if self.rounding == "exact" else "recorded bout"
        lengths = self._mean_sojourn(whole, 0.95)
        lengths.insert(
            1, "family", [", ".join(part.families) or part.family for part in self.parts]
        )
        return tables | {
            f"Mean length of a {bout}{unit}{where}": lengths,
            f"Probability of each next state{where}": self._jump_probabilities(whole, 0.95),
        }

    def paths(
        self,
        table: Table,
        states: np.ndarray,
        ages: np.ndarray,
        spans: np.ndarray,
        rng: np.random.Generator,
    ) -> Paths:
        """A path from time 0 for each row, whose hazards' clock then reads its age."""
        along = self.at_estimate(self.path(table, growth=self._growth))
        rows = np.arange(len(spans))
        paths = Paths(rows, states, -ages, rng, -ages if self.is_forward else None)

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
        self._refuse_entry_times()
        if isinstance(like, Bouts) or (
            like is None and newdata is None and set(options) <= {"seed"}
        ):
            if newdata is not None or set(options) - {"seed"}:
                raise ModelError("To simulate new records, give their number in place of Bouts.")
            bouts = like or self.fitted_from("Simulating the fitted records").data
            bouts = self.model.by_age(bouts, self.states)
            bouts = bouts.take(~missing(bouts.table, self.process_columns))
            rng = np.random.default_rng(options.get("seed"))
            draw = partial(self.paths, rng=rng)
            return simulate_like(
                draw, self.states, self.absorbing_states, bouts, self._growth, self.is_forward
            )
        if self.is_forward:
            raise ModelError("On the forward clock, simulate the like of some data.")
        if self._growth:
            raise ModelError(
                f"{quoted(self._growth)} advances, so new records cannot be drawn from one row. "
                "Simulate the like of some Bouts, or use fit.process(...) to hold it still."
            )
        process = self._process(self.at_estimate(self.path(new_rows(newdata))).at())
        return simulate_bouts(process, like, **(options | RecordOptions(covariates=newdata)))
