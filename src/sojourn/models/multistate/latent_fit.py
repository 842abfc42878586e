"""A fit with censored states, phases, or rates that change with time."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.labels import coded, matching, recoded
from sojourn.data.panel import Panel, as_panel
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.formulas.equations import Covariates, Equation
from sojourn.likelihoods.hidden import ChainPart
from sojourn.models.multistate.decoding import Decoder
from sojourn.models.multistate.evidence import label_sets
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.models.multistate.rates_in_time import (
    AdvancingCovariates,
    AdvancingPredictors,
    Course,
    by_period,
)
from sojourn.models.multistate.timing import PERIOD, Timing, spelling
from sojourn.notes import warn
from sojourn.processes.phased import PhasedProcess
from sojourn.processes.piecewise import PiecewiseProcess
from sojourn.processes.process import Process, draw_states
from sojourn.processes.smooth import SmoothProcess
from sojourn.results.states import History
from sojourn.saving import saved


@saved
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LatentFit(MultiStateFit):
    """Processes run on the data's clock. A row's covariates hold at its time, or else at 0."""

    @cached_property
    def timing(self) -> Timing:
        return Timing(self.model.cuts, self.model.advancing)

    @property
    def process_equations(self) -> tuple[Equation, ...]:
        return self.equations[: len(self.space.moves)]

    @property
    def process_columns(self) -> tuple[str, ...]:
        return tuple(c for c in super().process_columns if not (self.model.cuts and c == PERIOD))

    def covariate_lag(self, column: str) -> float:
        return 0.0 if matching(column, list(self.model.advancing)) else self.lag

    def covariates(self, newdata: Any) -> Covariates:
        return self._encoded(self.new_rows(newdata))

    @property
    def mean_covariates(self) -> Covariates:
        return self._encoded(None)

    @property
    def advancing_columns(self) -> tuple[str, ...]:
        return tuple(self.model.advancing)

    def _encoded(self, table: Table | None) -> Covariates:
        timing = self.timing
        equations, keys = self.process_equations, self.estimate.keys
        kind = AdvancingCovariates if timing.advancing and table is not None else Covariates
        covariates = by_period(kind, equations, keys, table, timing, self._period_suffixes)
        if isinstance(covariates, AdvancingCovariates) and table is not None:
            covariates.course = Course(equations, keys, table, self._times_of(table), timing)
        return covariates

    @property
    def _reads_clock(self) -> bool:
        """Whether a row's covariates say what time it is."""
        return bool(self.model.advancing or matching(self.time, self.process_columns))

    def _times_of(self, table: Table) -> np.ndarray:
        return columns.numbers(table, self.time) if table.has(self.time) else np.zeros(len(table))

    def placed(self, table: Table, start_time: Any) -> tuple[Table, Any]:
        if start_time is None and self._reads_clock:
            return table, self._times_of(table)
        if not self.model.advancing:
            return table, start_time
        times = columns.numbers(table, start_time) if isinstance(start_time, str) else start_time
        name = spelling(table, self.time)
        return table.with_columns({name: np.resize(np.array(times, float), len(table))}), times

    def moved_to(self, table: Table, times: np.ndarray) -> Table:
        return Timing((), self.model.advancing).later(table, times - self._times_of(table))

    def process(self, /, **covariates: Any) -> Any:
        """The process from the moment at which the covariates hold, or else from time 0.

        Its `starting_at(time)` begins later.
        """
        start = self._times_of(self.new_rows(covariates)) if self._reads_clock else 0.0
        return super().process(**covariates).starting_at(start)

    def process_from(self, predictors: dict[str, np.ndarray]) -> Process:
        space, cuts = self.space, self.model.cuts
        process: Process
        if isinstance(predictors, AdvancingPredictors):
            rates = partial(predictors.course.rates, predictors.coefficients)
            origins = np.zeros(len(predictors.course.table))
            process = SmoothProcess(space.moves, space.latent, rates, origins, cuts)
        else:
            pieces = [self._constant(predictors, suffix) for suffix in self._period_suffixes]
            process = PiecewiseProcess(pieces, cuts) if cuts else pieces[0]
        return PhasedProcess(process, self.states, space.group) if space.has_phases else process

    def posterior(self, panel: Panel | None = None, *, phases: bool = False) -> pd.DataFrame:
        """The chance of each state at each visit, given the subject's whole record.

        Columns are id, time, state and probability. The panel is by default the fitted one. The
        parameters are taken as known. `phases` splits a state's chance between its phases.
        """
        decoder = self._decoder(panel)
        chances = decoder.run(ChainPart.posterior, self.estimate.coefficients)
        names = self.space.latent if phases else self.states
        table = decoder.labels().take(np.repeat(np.arange(len(chances)), len(names)))
        return table.reset_index(drop=True).assign(
            state=pd.Categorical.from_codes(np.tile(range(len(names)), len(chances)), names),
            probability=(chances if phases else self.space.lumped(chances)).ravel(),
        )

    def viterbi(self, panel: Panel | None = None) -> pd.DataFrame:
        """Each subject's likeliest sequence of states at their visits.

        Columns are id, time, observed (the state column), state, and that state's posterior
        probability.
        """
        decoder, at = self._decoder(panel), self.estimate.coefficients
        path, seen = self.space.group[decoder.run(ChainPart.best_path, at)], decoder.records.panel
        chances = self.space.lumped(decoder.run(ChainPart.posterior, at))
        return decoder.labels().assign(
            observed=seen.table.take(decoder.visits).column(seen.state).array,
            state=pd.Categorical.from_codes(path, pd.Index(self.states)),
            probability=chances[np.arange(len(path)), path],
        )

    def _decoder(self, panel: Panel | None) -> Decoder:
        if panel is None:
            return Decoder(self, as_panel(self.fitted_from("Decoding the fitted visits").data))
        decoder = Decoder(self, self.aligned(as_panel(panel)))
        warn(*decoder.records.kept.dropped)
        return decoder

    def history_process(self, panel: Panel) -> History:
        decoder = Decoder(self, panel)
        lasts = np.flatnonzero(~decoder.records.kept.continues)
        visits, space = decoder.visits[lasts], self.space
        covariates = self.covariates(panel.table.take(visits))

        def at(coefficients: np.ndarray) -> tuple[Process, np.ndarray]:
            chances = decoder.run(ChainPart.filtered, coefficients)[lasts]
            process = self.process_from(covariates.predictors(coefficients))
            initial = space.lumped(chances)
            if isinstance(process, PhasedProcess):
                shares = chances / np.maximum(initial[:, space.group], 1e-300)
                process = replace(process, shares=shares)
            return process.starting_at(panel.times[visits]), initial

        return History(visits, at)

    def first_states(
        self, panel: Panel, visits: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Drawn given what first visits show. Over subjects, that is the initial distribution."""
        if self.model.hidden is None and ((seen := self.seen_states(panel)[visits]) >= 0).all():
            return seen
        decoder = Decoder(self, panel)
        method = ChainPart.posterior if self.model.hidden is None else ChainPart.filtered
        chances = decoder.run(method, self.estimate.coefficients)
        phases = draw_states(chances[np.searchsorted(decoder.visits, visits)], rng)
        return phases + len(self.states) * self.space.has_phases  # as `PhasedProcess` numbers them

    def _recorded(
        self, table: Table, states: np.ndarray, opens: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        return self._censoring(table, super()._recorded(table, states, opens, rng))

    def _censoring(self, table: Table, recorded: dict[str, Any]) -> dict[str, Any]:
        """A visit keeps its censoring code wherever the simulated label is one that it covers."""
        seen = recorded.get(self.outcome)
        if self.model.censored and isinstance(seen, pd.Categorical) and table.has(self.outcome):
            labels, sets = label_sets(self.space, self.model.censored)
            codes, names = coded(table.column(self.outcome))
            real = recoded(codes, [matching(name, labels) for name in names], labels)
            keeps = (real >= len(self.states)) & sets[real, seen.codes]
            codes = np.where(keeps, real, seen.codes)
            recorded[self.outcome] = pd.Categorical.from_codes(codes, pd.Index(labels))
        return recorded

    def phase_means(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """For stays that end from each phase: their share of all stays, and their mean length."""
        if not self.space.has_phases:
            raise ModelError("The model has no phases.")
        return self._phase_means(self.covariates_at(covariates), level)

    def _phase_means(self, at: Covariates, level: float) -> pd.DataFrame:
        space = self.space
        phases = np.flatnonzero(np.bincount(space.group)[space.group] > 1)
        earlier = np.tril(space.group[:, None] == space.group)[np.ix_(phases, phases)]

        def shares(rates: np.ndarray) -> np.ndarray:
            reached, lengths = space.passage(rates)
            exits = np.bincount(space.source, rates * space.visible, len(lengths))
            return np.asarray(reached[phases] * lengths[phases] * exits[phases])

        def means(rates: np.ndarray) -> np.ndarray:
            return np.asarray(earlier @ space.passage(rates)[1][phases])

        names = [space.latent[phase] for phase in phases]
        tables = [
            self._of_rates(at, function, {"phase": names, "of": [of] * len(names)}, level, link)
            for of, function, link in (("share", shares, "logit"), ("mean stay", means, "log"))
        ]
        return pd.concat(tables, ignore_index=True)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        tables = super().summary_tables()
        if self.space.has_phases:
            tables["Stays that end from each phase"] = self._phase_means(self.mean_covariates, 0.95)
        return tables
