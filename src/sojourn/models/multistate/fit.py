"""A fitted continuous-time multi-state model."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.labels import matching
from sojourn.data.panel import Panel, as_panel
from sojourn.errors import ModelError
from sojourn.formulas.equations import Covariates, Equation
from sojourn.formulas.path import PERIOD, CovariatePath, Predictors, Unseen
from sojourn.likelihoods.hidden import ChainPart
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.misclassified import Misclassified
from sojourn.models.latent.space import Space
from sojourn.models.multistate import tables
from sojourn.models.multistate.decoding import Decoder
from sojourn.models.multistate.records import read_intervals, read_records
from sojourn.notes import to_be_heard, warn
from sojourn.processes.continuous import ContinuousProcess, matrix_tables
from sojourn.processes.phased import PhasedProcess
from sojourn.processes.process import Process, draw_states
from sojourn.results.dynamics import Continued, Draw, Dynamics, Simulated, last_states, rate_process
from sojourn.results.fit import Fit
from sojourn.results.records import held_in_memory
from sojourn.results.simulation import Simulator
from sojourn.results.states import StateFit
from sojourn.results.words import followed, joined, named, regressions
from sojourn.wording import listed


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiStateFit(StateFit):
    """`params` are log rates and log hazard ratios, keyed `from->to:term`.

    With hidden or censored states they also hold `error[a->b]:term`, `column[a]:term` and
    `initial[a]:term`.
    """

    transitions: tuple[str, ...]
    outcome: str  # the names of the panel's columns
    subject: str
    unseen: tuple[Unseen, ...] = ()
    horizon: float | None = None  # if the data were tables of counts, the shortest of theirs

    ratio_name = "Hazard ratios"

    _internal = "space error_equations initial_equations outcome subject horizon"

    @property
    def title(self) -> str:  # type: ignore[override]
        hidden = self.model.hidden
        return "Multi-state Markov model" if hidden is None else str(hidden.title)

    @cached_property
    def space(self) -> Space:
        return Space(self.transitions, self.states, self.model.phases)

    @property
    def hazard_names(self) -> tuple[str, ...]:
        return self.transitions

    @cached_property
    def dynamics(self) -> Dynamics:
        model, space = self.model, self.space
        return Dynamics(
            equations=self.equations[: len(space.moves)],
            absorbing=tuple(itertools.compress(self.states, model.final_states(space))),
            exact=self.states if model.exact_times else model.exact_entry or (),
            censoring_codes=tuple(model.censored),
            cuts=model.cuts,
            advancing=tuple(c for c in self.clock.advancing if matching(c, [*model.advancing])),
            supplied=(PERIOD,) if model.cuts else (),
            optional=(),
            unseen=self.unseen,
            sees_states=model.hidden is None and not model.phases,
            records_states=not isinstance(model.hidden, Hidden),
            at_visits=not model.exact_times and model.observation_type is None,
            row_wise=True,
            remembers_stay=False,
        )

    @property
    def error_equations(self) -> list[Equation]:
        is_misread = isinstance(self.model.hidden, Misclassified)
        return [e for e in self.equations if is_misread and e.name.startswith("error[")]

    @property
    def initial_equations(self) -> list[Equation]:
        initial = self.model.first_states
        names = () if initial is None else initial.equations(self.space).values()
        return [equation for equation in self.equations if equation.name in names]

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return (*self.space.moves, *(equation.name for equation in self.error_equations))

    def lacks(self, smaller: Fit) -> str | None:
        if not isinstance(smaller, MultiStateFit):
            return None
        if not set(smaller.model.cuts) <= set(self.model.cuts):
            return "the smaller has cuts that the larger lacks"
        shared = set(smaller.clock.advancing) & set(self.clock.advancing)
        if shared & set(smaller.dynamics.advancing) != shared & set(self.dynamics.advancing):
            return "a covariate advances between visits in only one"
        return None

    def process_from(self, predictors: Predictors) -> Process:
        space = self.space
        process = rate_process(predictors, space.moves, space.latent, self.dynamics.equations)
        return PhasedProcess(process, self.states, space.group) if space.has_phases else process

    def intervals(self, panel: Panel) -> Intervals:
        return read_intervals(self.model, self.space, panel, self.clock)

    def continued(self, history: Intervals) -> Continued:
        if self._is_seen(history.codes[history.lasts]):
            return lambda predictors: (self.process_from(predictors), last_states(history))
        decoder, space = self._decoder(history), self.space

        def at(predictors: Predictors) -> tuple[Process, np.ndarray]:
            probabilities = decoder.run(ChainPart.filtered, predictors.coefficients)[history.lasts]
            process, initial = self.process_from(predictors), space.lumped(probabilities)
            if isinstance(process, PhasedProcess):
                shares = probabilities / np.maximum(initial[:, space.group], 1e-300)
                process = replace(process, shares=shares)
            return process, initial

        return at

    def simulator(self, like: Intervals) -> Draw:
        """A first state is drawn given what its visit shows, or if censored the whole record."""
        if self._is_seen(like.codes[like.firsts]):
            return Simulator(self, like)
        hidden, space = self.model.hidden, self.space
        method = ChainPart.filtered if hidden or space.has_phases else ChainPart.posterior
        probabilities = self._decoder(like).run(method, self.estimate.coefficients)[like.firsts]
        offset = len(self.states) * space.has_phases  # as `PhasedProcess` numbers them
        return Simulator(self, like, lambda rng: offset + draw_states(probabilities, rng))

    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        hidden, columns = self.model.hidden, visits.as_seen(self.states)
        if hidden is not None:
            if visits.table.has(self.outcome) or not visits.table.has(visits.outcome):
                visits = visits._replace(outcome=self.outcome)

            def predictors(names: list[str], rows: np.ndarray) -> np.ndarray:
                equations = [equation for equation in self.equations if equation.name in names]
                at = Covariates(equations, self.estimate.keys, visits.table.take(rows))
                return np.array([at.predictors(self.estimate.coefficients)[n] for n in names])

            columns = hidden.record(self.space, visits, predictors, rng)
            columns = dict(sorted(columns.items(), key=lambda item: item[0] != visits.outcome))
        if isinstance(seen := columns.get(visits.outcome), pd.Categorical):
            scheme = Scheme(self.states, None, self.space.absorbing, censored=self.model.censored)
            columns[visits.outcome] = visits.as_labels(seen.codes, scheme)
        if name := self.model.observation_type:
            columns[name] = np.where(visits.entered, "entry", "snapshot")
        return columns

    def _is_seen(self, codes: np.ndarray) -> bool:
        return self.dynamics.sees_states and bool((codes >= 0).all())

    def _decoder(self, kept: Intervals) -> Decoder:
        records = read_records(self.model, self.space, kept)
        return Decoder(records, self.equations, self.estimate.coefficients)

    def hazard_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies each rate, with confidence
        intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        ratios = self.ratios(level)
        ratios = ratios[ratios["equation"].isin(self.space.moves)]
        return ratios.rename(columns={"equation": "transition"})

    def rates(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """Each transition's rate at the given covariates, with confidence intervals; with cuts, by
        period.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        return tables.rates(self, *self.at_stated(covariates, level))

    def mean_sojourn(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """The mean length of one sojourn in each state that can be left, with confidence intervals.

        Where the rates change with time, this is the length if they stayed as they are.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        return tables.mean_sojourns(self, *self.at_stated(covariates, level))

    def phase_means(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """For sojourns that end from each phase: their share of all sojourns, and their mean
        length.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        if not self.space.has_phases:
            raise ModelError("The model has no phases.")
        return tables.phase_means(self, *self.at_stated(covariates, level))

    def misclassification(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """The probability that each `true` state is `observed` as each that it can be, with
        confidence intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        if not isinstance(self.model.hidden, Misclassified):
            raise ModelError("The model has no errors of classification. See table() or summary().")
        return tables.errors(self, *self.at_stated(covariates, level))

    def initial_probabilities(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """The probability of starting in each state, with confidence intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        if self.model.first_states is None:
            raise ModelError("The model takes each subject's first state as given.")
        return tables.initial_probabilities(self, *self.at_stated(covariates, level))

    def posterior(self, panel: Panel | None = None, *, phases: bool = False) -> pd.DataFrame:
        """The probability of each state at each visit, given the subject's whole record.

        Columns are id, time, state and probability. The parameters are taken as known.

        Parameters
        ----------
        panel
            By default, the fitted one.
        phases
            Split a state's probability between its phases.
        """
        decoder = self._decoding(panel)
        probabilities = decoder.run(ChainPart.posterior, self.estimate.coefficients)
        names = self.space.latent if phases else self.states
        table = decoder.labels().take(np.repeat(np.arange(len(probabilities)), len(names)))
        return table.reset_index(drop=True).assign(
            state=pd.Categorical.from_codes(np.tile(range(len(names)), len(probabilities)), names),
            probability=(probabilities if phases else self.space.lumped(probabilities)).ravel(),
        )

    def viterbi(self, panel: Panel | None = None) -> pd.DataFrame:
        """Each subject's likeliest sequence of states at their visits.

        Columns are id, time, observed (the state column), state, and that state's posterior
        probability.

        Parameters
        ----------
        panel
            The visits.
        """
        decoder, at = self._decoding(panel), self.estimate.coefficients
        path, kept = self.space.group[decoder.run(ChainPart.best_path, at)], decoder.records.kept
        probabilities = self.space.lumped(decoder.run(ChainPart.posterior, at))
        observed = kept.panel.table.column(kept.panel.state)
        return decoder.labels().assign(
            observed=(observed.mask(kept.added) if kept.added.any() else observed).array,
            state=pd.Categorical.from_codes(path, pd.Index(self.states)),
            probability=probabilities[np.arange(len(path)), path],
        )

    def _decoding(self, panel: Panel | None) -> Decoder:
        if panel is None:
            return self._decoder(
                self.intervals(held_in_memory(self, "Decoding the fitted visits").data)
            )
        kept = self.intervals(as_panel(panel))
        warn(*to_be_heard(kept.notes))
        return self._decoder(kept)

    def in_words(self) -> str:
        model, hidden = self.model, self.model.hidden
        rates = [e for e in self.equations if e.name in self.space.moves]
        others = [e for e in self.equations if e not in rates and e.encoder.columns]
        held = [
            c for e in rates for c in e.encoder.columns if c not in (*model.advancing, "period")
        ]
        if model.exact_times:
            seen = "Every change of state was taken to be recorded when it happened."
        elif model.observation_type:
            seen = f"The column “{model.observation_type}” said how each row was observed."
        elif self.horizon is not None:
            seen = "The data were counts of moves between the two ends of a span of time."
        else:
            seen = "Changes of state were taken to occur at unknown times between visits."
        return joined(
            f"We fitted a continuous-time multi-state {'' if model.phases else 'Markov '}model "
            f"with {len(self.states)} states and the transitions {named(self.transitions)}.",
            model.transitions is None and "These were the changes seen between consecutive visits.",
            seen,
            model.exact_entry
            and f"Entry to {named(model.exact_entry)} was taken as exactly timed.",
            followed(model.followed_until),
            *(
                f"The code “{code}” stood for an unknown one of {named(states)}."
                for code, states in model.censored.items()
            ),
            *(
                f"Stays in “{state}” had a Coxian distribution with {count} phases."
                for state, count in model.phases.items()
            ),
            hidden and hidden.in_words(),
            regressions(rates, "log rate"),
            *(regressions([e], f"predictor “{e.name}”") for e in others),
            model.cuts and f"Rates could change at time {listed(f'{t:g}' for t in model.cuts)}.",
            model.advancing and f"Between visits, {listed(model.advancing)} advanced with time.",
            held
            and f"{'Other covariates' if model.advancing else 'Covariates'} kept their values "
            "from one visit until the next.",
            not (held or model.cuts or model.advancing or model.phases) and "Rates were constant.",
        )

    def _matrices(self, at: CovariatePath, horizon: float, whom: str) -> dict[str, pd.DataFrame]:
        """As a published table has them, with a rate on its boundary shown as 0."""
        rates = tables.rates(self, at, 0.95)
        by_move = dict(zip(rates["transition"], rates["estimate"], strict=True))
        if not np.isfinite(rates["estimate"]).all():
            return {}
        return matrix_tables(ContinuousProcess(by_move, self.states), horizon, horizon, whom)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        at, whom = self.held_still(), self.for_whom(self.dynamics.equations)
        unit = self.clock.unit[:-1] if self.clock.unit else "unit of time"
        frozen = (
            ", if the rates stayed as they are" if self.model.cuts or self.clock.advancing else ""
        )
        found = {
            f"Rates per {unit}{whom}, with 95% CI": tables.rates(self, at, 0.95),
            "Hazard ratios, with 95% CI": self.hazard_ratios(),
            f"Mean sojourn time{whom}{frozen}": tables.mean_sojourns(self, at, 0.95),
        }
        if self.horizon is not None:
            found = self._matrices(at, self.horizon, whom) | found
        if self.space.has_phases:
            found["Sojourns that end from each phase"] = tables.phase_means(self, at, 0.95)
        if len(self.equations) == len(self.space.moves):
            return found
        if errors := self.error_equations:
            found[f"Probability of each reading{self.for_whom(errors)}"] = tables.errors(
                self, at, 0.95
            )
        if initial := self.initial_equations:
            probabilities = tables.initial_probabilities(self, at, 0.95)
            found[f"Initial probabilities{self.for_whom(initial)}"] = probabilities
        ratios, table, odds = self.ratios(), self.table(), [e.name for e in (*errors, *initial)]
        found["Odds ratios of errors and initial states"] = ratios[ratios["equation"].isin(odds)]
        measured = table[~table["equation"].isin([*self.space.moves, *odds])]
        found["Outcomes, with 95% CI"] = measured.drop(columns=["equation", "term"]).reset_index()
        return found
