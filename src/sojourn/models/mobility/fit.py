"""What fits with stayers or a frailty share: the population, and each subject's place in it."""

import itertools
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.graph import edges
from sojourn.data.intervals import Intervals
from sojourn.data.panel import Panel, as_panel
from sojourn.errors import ModelError
from sojourn.formulas.equations import Equation
from sojourn.formulas.path import CovariatePath, Predictors, Unseen
from sojourn.kernels.panel import Graph
from sojourn.likelihoods.steps import DiscreteStep
from sojourn.models.mobility.classes import Classes, Frailty, Mixing
from sojourn.models.mobility.posterior import Posterior
from sojourn.notes import to_be_heard, warn
from sojourn.processes.mixture import MixtureProcess
from sojourn.processes.process import Process
from sojourn.results.dynamics import (
    Continued,
    Draw,
    Dynamics,
    Simulated,
    last_states,
    logit_process,
    rate_process,
)
from sojourn.results.fit import Fit
from sojourn.results.increments import Per
from sojourn.results.records import held_in_memory
from sojourn.results.simulation import Simulator
from sojourn.results.states import StateFit
from sojourn.results.words import followed, joined, named, regressions, waves_apart

_ROWS = 50_000  # of one group of a mixture


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixtureFit(StateFit):
    """A fit in which each subject keeps an unseen class, such as stayer, or a frailty."""

    transitions: tuple[str, ...]
    exact_entry: tuple[str, ...] = ()
    unseen: tuple[Unseen, ...] = ()

    _internal = (
        "graph mixing class_predictors move_equations class_equations population classes_in_words"
    )

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(*edges(self.transitions, self.states), len(self.states))

    @property
    @abstractmethod
    def mixing(self) -> Mixing: ...

    @abstractmethod
    def class_predictors(self, predictors: dict[str, np.ndarray], first: np.ndarray) -> np.ndarray:
        """(n, S), for rows whose first states are `first`."""

    @property
    def ratio_name(self) -> str:  # type: ignore[override]
        return "Odds ratios" if self.clock.step else "Hazard and odds ratios"

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(
            equations=self.equations,
            absorbing=tuple(itertools.compress(self.states, self.graph.allowed.sum(axis=1) == 0)),
            exact=self.exact_entry,
            censoring_codes=(),
            cuts=(),
            advancing=(),
            supplied=(),
            optional=(),
            unseen=self.unseen,
            sees_states=True,
            records_states=True,
            at_visits=True,
            by_predictors=True,
            row_wise=True,
            remembers_stay=False,
            from_origin=(),
            follows_clock=False,
        )

    def intervals(self, panel: Panel) -> Intervals:
        return Intervals.of(panel, self.model.scheme(self.graph, self.states), self.clock)

    def simulator(self, like: Intervals) -> Draw:
        return Simulator(self, like)

    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        return visits.as_seen(self.states)

    @property
    def move_equations(self) -> tuple[Equation, ...]:
        return self.equations[: len(self.transitions)]

    @property
    def class_equations(self) -> tuple[Equation, ...]:
        return self.equations[len(self.transitions) :]

    @abstractmethod
    def classes_in_words(self, process: str) -> str:
        """The first sentence of the methods, given the words for a mover's `process`."""

    def in_words(self) -> str:
        process = f"a continuous-time Markov process with the transitions {named(self.transitions)}"
        if in_waves := self.clock.step:
            process = f"a first-order Markov chain at {waves_apart(self.clock)}"
        return joined(
            self.classes_in_words(process),
            "The likelihood was conditional on each subject's first state.",
            self.exact_entry and f"Entry to {named(self.exact_entry)} was taken as exactly timed.",
            followed(self.model.followed_until),
            regressions(self.move_equations, "log odds of a move" if in_waves else "log rate"),
            *(regressions([e], "log odds of being a stayer") for e in self.class_equations),
        )

    def lacks(self, smaller: Fit) -> str | None:
        if (
            isinstance(smaller, MixtureFit)
            and smaller.class_equations
            and smaller.title != self.title
        ):
            return f"a {smaller.title} is no special case of a {self.title}"
        return None

    def _matrix(self, predictors: Predictors) -> np.ndarray:
        """A mover's one-step matrix or generator, for one row."""
        values = np.array(list(predictors.at(equations=self.move_equations).values()))
        if self.clock.step:
            return DiscreteStep.against_staying(self.graph).matrices(values)[..., 0]
        rates = np.zeros((len(self.states),) * 2)
        rates[self.graph.edges] = np.exp(values[:, 0])
        return np.asarray(rates - np.diag(rates.sum(axis=1)))

    def population(
        self, predictors: Predictors, shifts: np.ndarray, weights: np.ndarray
    ) -> MixtureProcess:
        """From the classes' `shifts` (P, C, n or 1) of the predictors, and `weights` (C, n, K)."""
        # The rows of one process must all allow the same moves.
        shut = np.isinf(shifts[..., 0])
        begins = np.append(True, (shut[:, 1:] != shut[:, :-1]).any(axis=0))
        begins[
            :: max((_ROWS if predictors.path.is_constant else _ROWS // 16) // predictors.n_rows, 1)
        ] = True
        markov = logit_process if self.clock.step else rate_process
        groups = [
            markov(predictors, self.transitions, self.states, self.move_equations, own)
            for own in np.split(shifts, np.flatnonzero(begins)[1:], axis=1)
        ]
        weights = np.broadcast_to(weights, (len(shut.T), predictors.n_rows, len(self.states)))
        absorbing = np.isin(self.states, self.absorbing_states)
        return MixtureProcess(groups, weights, absorbing, isinstance(self.mixing, Frailty))

    def continued(self, history: Intervals) -> Continued:
        """Each subject's future, with the probability of each class updated by their record."""
        posterior, initial = Posterior(self, history), last_states(history)

        def at(predictors: Predictors) -> tuple[Process, np.ndarray]:
            # Where the last visit is the first, a scenario acts on the class too.
            alone = predictors.at(equations=self.class_equations)
            classes, probabilities = posterior.at(predictors.coefficients, alone)
            return self.population(
                predictors, classes.shifts[..., None], probabilities.T[..., None]
            ), initial

        return at

    def _posterior(self, panel: Panel | None) -> tuple[pd.Index, np.ndarray, Classes, np.ndarray]:
        """Subjects, their first states, the classes, and each subject's probability of each."""
        kept = self.intervals(
            held_in_memory(self, "A posterior").data if panel is None else as_panel(panel)
        )
        if panel is not None:
            warn(*to_be_heard(kept.notes))
        posterior, seen = Posterior(self, kept), kept.panel
        subjects = seen.subjects[seen.subject[kept.firsts]].rename(seen.id)
        return subjects, posterior.histories.first, *posterior.at(self.estimate.coefficients)

    def hazard_ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """The ratios of a mover's rates, in continuous time.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        """
        if self.clock.step:
            raise ModelError("A chain in discrete time has odds_ratios.")
        table = self.ratios(level, per=per)
        return table[table["equation"].isin(self.transitions)].rename(
            columns={"equation": "transition"}
        )

    def odds_ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """The ratios for being a stayer and, in discrete time, for a mover's transitions.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        """
        table = self.ratios(level, per=per)
        return table if self.clock.step else table[~table["equation"].isin(self.transitions)]

    def moves(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """With confidence intervals: a mover's probability of each step, or in continuous time each
        rate.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        return self._moves(*self.at_stated(covariates, level))

    def _moves(self, at: CovariatePath, level: float = 0.95) -> pd.DataFrame:
        allowed, in_waves = self.graph.allowed, bool(self.clock.step)
        source, target = np.nonzero(allowed | np.diag(allowed.any(axis=1) & in_waves))
        labels = {"from": np.take(self.states, source), "to": np.take(self.states, target)}

        def cells(predictors: Predictors) -> np.ndarray:
            return self._matrix(predictors)[source, target]

        return self.tabled(at, cells, labels, "logit" if in_waves else "log", level)

    def _move_tables(self, whose: str) -> dict[str, pd.DataFrame]:
        unit = self.clock.unit[:-1] if self.clock.unit else "unit of time"
        what = "Probabilities per step" if self.clock.step else f"Rates per {unit}"
        whom = self.for_whom(self.move_equations)
        return {
            f"{what} {whose}{whom and ','}{whom}, with 95% CI": self._moves(self.held_still()),
            f"{self.ratio_name}, with 95% CI": self.ratios(),
        }
