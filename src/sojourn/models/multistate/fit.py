"""A fitted continuous-time multi-state model."""

import itertools
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.intervals import Intervals
from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.formulas.path import PERIOD, CovariatePath, Predictors, Unseen
from sojourn.models.latent.decoding import Decoder
from sojourn.models.latent.fit import DecodingFit
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.space import Space
from sojourn.models.latent.terms import as_fitted
from sojourn.models.multistate import tables
from sojourn.models.multistate.assembly import Assembly
from sojourn.models.multistate.records import read_intervals, read_records
from sojourn.processes.continuous import ContinuousProcess, matrix_tables
from sojourn.processes.phased import PhasedProcess
from sojourn.processes.process import Process
from sojourn.results.dynamics import Draw, Dynamics, Simulated, rate_process
from sojourn.results.fit import Fit
from sojourn.results.increments import Per
from sojourn.results.simulation import Simulator
from sojourn.results.words import followed, joined, named, regressions
from sojourn.wording import listed


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiStateFit(DecodingFit):
    """`params` are log rates and log hazard ratios, keyed `from->to:term`.

    With hidden or censored states they also hold `error[a->b]:term`, `column[a]:term` and
    `initial[a]:term`.
    """

    unseen: tuple[Unseen, ...] = ()
    horizon: float | None = None  # if the data were tables of counts, the shortest of theirs

    ratio_name = "Hazard ratios"
    is_gentle = True

    _internal = "horizon"

    @property
    def title(self) -> str:  # type: ignore[override]
        hidden = self.model.hidden
        return "Multi-state Markov model" if hidden is None else str(hidden.title)

    @property
    def is_plain(self) -> bool:
        return bool(self.model.is_plain)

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
            by_predictors=True,
            row_wise=True,
            remembers_stay=False,
            from_origin=(),
            follows_clock=False,
        )

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return (*self.space.moves, *(equation.name for equation in self.error_equations))

    def lacks(self, smaller: Fit) -> str | None:
        if not isinstance(smaller, MultiStateFit):
            return None
        if fault := self.other_size(smaller):
            return fault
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

    def simulator(self, like: Intervals) -> Draw:
        return Simulator(self, like, self.first_drawn(like))

    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        columns = super().recorded(visits, rng)
        if name := self.model.observation_type:
            columns[name] = np.where(visits.entered, "entry", "snapshot")
        return columns

    def decoder(self, kept: Intervals) -> Decoder:
        records = read_records(self.model, self.space, kept)
        assembly = Assembly(records, partial(as_fitted, {e.name: e for e in self.equations}))
        assembly.refuse_impossible(self.estimate.coefficients)
        return Decoder(kept, assembly.parts, records.marks.row[records.marks.opens])

    def hazard_ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies each rate, with confidence
        intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        """
        ratios = self.ratios(level, per=per)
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
        return found | self.hidden_tables(at)
