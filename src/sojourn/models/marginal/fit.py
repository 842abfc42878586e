"""A fitted marginal model."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.intervals import Intervals, Reading
from sojourn.data.labels import categorical
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.estimation.links import LINKS
from sojourn.formulas.path import Predictors
from sojourn.kernels.marginal import odds_ratio_tables
from sojourn.models.marginal.predictors import LOG_PSI, LOG_PSI2, LOG_VAR, WavePredictors
from sojourn.models.marginal.records import (
    WaveRecords,
    marginal_intervals,
    missing_at_random,
    records_of,
)
from sojourn.notes import option
from sojourn.processes.discrete import DiscreteProcess
from sojourn.processes.marginal import (
    MarginalProcess,
    by_row,
    draw_outcomes,
    intercept_nodes,
    odds_of,
)
from sojourn.processes.process import Process
from sojourn.results.dynamics import Continued, Draw, Dynamics, Simulated, last_states
from sojourn.results.fit import Fit
from sojourn.results.records import rebuilt
from sojourn.results.risks import RiskFit
from sojourn.results.states import StateFit
from sojourn.results.words import joined, regressions, waves_apart

_MEANINGS = {
    LOG_PSI: ("odds ratio of adjacent waves", 1.0),
    LOG_PSI2: ("odds ratio two waves apart, given the one between", 1.0),
    LOG_VAR: ("standard deviation of the random intercept", 0.5),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalFit(StateFit, RiskFit):
    """`params` are log odds of `states[1]` by term, then `log_psi`, `log_psi2` and `log_var`.

    `risk` gives the prevalence at any covariates. `process` and `predict` look ahead from a known
    state; the time, and any covariate that gains the same at every wave, then advance. All three
    average over any random intercept.
    """

    title = "Marginal logistic model"
    ratio_name = "Odds ratios"

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return (LOG_VAR,) * self.model.random_intercept

    @property
    def _is_chain(self) -> bool:
        return self.model.order < 2 and not self.model.random_intercept

    def lacks(self, smaller: Fit) -> str | None:
        if isinstance(smaller, MarginalFit) and smaller.model.order > self.model.order:
            return "the smaller has the longer memory"
        return None

    @property
    def step(self) -> float:
        """The time between waves. Times in predictions are multiples of it."""
        return self.clock.step or 1.0

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(
            equations=self.equations,
            absorbing=(),
            exact=(),
            censoring_codes=(),
            cuts=(),
            advancing=tuple(self.clock.advancing),
            supplied=(),
            optional=(),
            unseen=(),
            sees_states=True,
            records_states=True,
            at_visits=True,
            by_predictors=not self.model.random_intercept,
            row_wise=not self.model.random_intercept,
            remembers_stay=False,
            from_origin=(),
            follows_clock=False,
        )

    def intervals(self, panel: Panel) -> Intervals:
        reading = Reading(panel.codes_in(self.states)[0], missing_at_random(panel))
        return marginal_intervals(self.model, panel, reading, self.states, self.clock)

    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        return visits.as_seen(self.states)

    def process_from(self, predictors: Predictors) -> Process:
        at, by_wave = WavePredictors(predictors), not predictors.path.is_constant
        if by_wave or not self._is_chain:
            log_var = predictors.coefficients[-1] if self.model.random_intercept else -np.inf
            sd = float(np.exp(min(log_var, 100.0) / 2))
            return MarginalProcess.of(self.states, at, predictors.n_rows, sd, self.step, by_wave)
        rows = np.arange(predictors.n_rows)
        odds, psi = odds_of(at.log_odds(rows, 0 * rows)), odds_of(at.dependence(rows, 0 * rows)[0])
        matrices = by_row(odds_ratio_tables(odds, odds, psi))
        return DiscreteProcess(matrices, self.states, step=self.step)

    def risks_from(self, log_odds: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        sd = float(odds_of(coefficients[-1] / 2)) if self.model.random_intercept else 0.0
        nodes = zip(*intercept_nodes(sd), strict=True)
        return np.asarray(sum(w * LINKS["logit"].natural(log_odds + v) for v, w in nodes))

    def continued(self, history: Intervals) -> Continued:
        if not self._is_chain and len(history.begin):
            raise ModelError(
                "A marginal model predicts from subjects' own records only at order 0 or 1 with "
                f"no random intercept. Give {option('start')} and {option('newdata')} instead."
            )
        return last_states(history)

    def simulator(self, like: Intervals) -> Draw:
        """Every outcome is drawn anew, the first included. Missing waves stay as they are."""
        return partial(
            self._drawn, like.source, records_of(like, bool(self.model.order), self.model.fill)
        )

    def _drawn(self, panel: Panel, records: WaveRecords, rng: np.random.Generator) -> Panel:
        position = records.position
        # The dependence formula has seen only waves that end a pair.
        stacked = np.zeros((3, len(position)))
        for row, equation in zip(stacked, self.equations[: self.model.order + 1], strict=False):
            waves = position >= (equation.name == LOG_PSI)
            slots = [self.estimate.keys.index(key) for key in equation.keys]
            design = equation.encoder.matrix(records.table.take(waves))
            row[waves] = self.estimate.coefficients[slots] @ design
        if self.model.random_intercept:
            lengths, sd = np.diff(records.starts), np.exp(self.params[LOG_VAR] / 2)
            stacked[0] += np.repeat(rng.normal(0.0, sd, len(lengths)), lengths)
        codes = np.full(len(panel), -1)
        codes[records.visits] = draw_outcomes(stacked, position, rng)[records.outcomes >= 0]
        states = categorical(codes, self.states)
        return rebuilt(panel, np.arange(len(panel)), {panel.state: states})

    def in_words(self) -> str:
        model = self.model
        dependence = (
            "Waves were independent given the model's terms.",
            "Dependence followed a first-order Markov chain, through the odds ratio of adjacent "
            "waves.",
            "Dependence followed a second-order Markov chain, through the odds ratios of waves "
            "one and two apart.",
        )
        return joined(
            "We fitted Azzalini's marginal logistic model for the probability of "
            f"“{self.states[1]}”" + (f" at {waves_apart(self.clock)}" if model.order else "") + ".",
            regressions(self.equations[:1], "log odds"),
            dependence[model.order],
            regressions(self.equations[1:2], "log odds ratio of adjacent waves"),
            model.random_intercept
            and "Each subject had a normal random intercept, on which effects are conditional.",
            "Missing waves were taken to be missing at random.",
            model.fill == "previous" and "Their covariates were carried forward where needed.",
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        table = self.table()
        rows = table[table.index.isin(list(_MEANINGS))]
        power = np.array([_MEANINGS[key][1] for key in rows.index])
        varies = len(self.equations) > 1 and bool(self.equations[1].encoder.columns)
        names = [
            _MEANINGS[key][0] + (" where its terms are 0" if varies and key == LOG_PSI else "")
            for key in rows.index
        ]
        limits = {c: np.exp(power * rows[c].to_numpy()) for c in ("estimate", "lower", "upper")}
        scope = (
            "given a subject's intercept" if self.model.random_intercept else "in the population"
        )
        return {
            f"Log odds of {self.states[1]!r} {scope}, with 95% CI": table.assign(
                term=table.index, equation=""
            ),
            "Odds ratios, with 95% CI": self.ratios(),
            f"Dependence (order {self.model.order}), with 95% CI": pd.DataFrame(
                {"quantity": names, **limits}
            ),
        }
