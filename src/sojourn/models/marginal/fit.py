"""A fitted marginal model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.panel import Panel, as_panel
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.estimation.links import LINKS
from sojourn.formulas.equations import Covariates
from sojourn.kernels.marginal import odds_ratio_tables
from sojourn.models.chains.wave_fit import Draw, WaveFit
from sojourn.models.marginal.course import (
    LOG_PSI,
    LOG_PSI2,
    LOG_VAR,
    MarginalCourse,
    WavePredictors,
)
from sojourn.models.marginal.records import Records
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
from sojourn.results.risks import RiskFit
from sojourn.results.states import History
from sojourn.saving import saved

_MEANINGS = {
    LOG_PSI: ("odds ratio of adjacent waves", 1.0),
    LOG_PSI2: ("odds ratio two waves apart, given the one between", 1.0),
    LOG_VAR: ("standard deviation of the random intercept", 0.5),
}


@saved
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalFit(WaveFit, RiskFit):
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

    @property
    def absorbing_states(self) -> tuple[str, ...]:
        return ()

    def covariates(self, newdata: Any) -> Covariates:
        return MarginalCourse(
            self.equations, self.estimate.keys, self.new_rows(newdata), self.timing
        )

    def stepwise(
        self,
        table: Table,
        start_times: np.ndarray,
        records: Panel | None,
        speeds: Mapping[str, float],
        path: pd.DataFrame | None,
    ) -> Callable[[np.ndarray], Process]:
        table, timing = self.starting(table, start_times, speeds)
        course = MarginalCourse(self.equations, self.estimate.keys, table, timing, path)
        return lambda coefficients: self.process_from(course.predictors(coefficients))

    def process_from(self, predictors: dict[str, np.ndarray]) -> Process:
        at = WavePredictors.of(predictors)
        if at.by_wave or not self._is_chain:
            sd = float(np.exp(min(at.log_var, 100.0) / 2))
            return MarginalProcess.of(self.states, at, at.n_rows, sd, self.step, at.by_wave)
        rows = np.arange(at.n_rows)
        odds, psi = odds_of(at.log_odds(rows, 0 * rows)), odds_of(at.dependence(rows, 0 * rows)[0])
        matrices = by_row(odds_ratio_tables(odds, odds, psi))
        return DiscreteProcess(matrices, self.states, step=self.step)

    def risks_from(self, log_odds: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        sd = float(odds_of(coefficients[-1] / 2)) if self.model.random_intercept else 0.0
        nodes = zip(*intercept_nodes(sd), strict=True)
        return np.asarray(sum(w * LINKS["logit"].natural(log_odds + v) for v, w in nodes))

    def history_process(self, panel: Panel) -> History:
        if not self._is_chain and len(self.usable_visits(panel)) > panel.n_subjects:
            raise ModelError(
                "A marginal model predicts from subjects' own records only at order 0 or 1 with "
                f"no random intercept. Give {option('start')} and {option('newdata')} instead."
            )
        return super().history_process(panel)

    def simulate(self, like: Panel | int | None = None, **options: Any) -> Panel:
        """Draw every outcome of a panel anew (by default the fitted one), the first included.

        Covariates and missing waves stay as they are. With `times=` and `start=`, new subjects
        start from a known state, as for any model of states.
        """
        if isinstance(like, int) or set(options) - {"seed"}:
            return super().simulate(like, **options)
        panel = self.fitted_from("Simulating the fitted waves").data if like is None else like
        return self.simulator(self.aligned(as_panel(panel)))(
            np.random.default_rng(options.get("seed"))
        )

    def drawing(self, panel: Panel) -> Draw:
        records = self.model.records(panel, self.seen_states(panel), self.step)[0]
        return partial(self._drawn, panel, records)

    def _drawn(self, panel: Panel, records: Records, rng: np.random.Generator) -> Panel:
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
        states = pd.Categorical.from_codes(codes, pd.Index(self.states))
        frame = panel.table.frame.take(panel.table.positions()).reset_index(drop=True)
        frame[panel.time], frame[panel.state] = panel.times, states
        return Panel(frame, id=panel.id, time=panel.time, state=panel.state)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        table = self.table()
        rows = table[table.index.isin(list(_MEANINGS))]
        power = np.array([_MEANINGS[key][1] for key in rows.index])
        varies = len(self.equations) > 1 and bool(self.equations[1].encoder.columns)
        names = [
            _MEANINGS[key][0] + " where its terms are 0" * (varies and key == LOG_PSI)
            for key in rows.index
        ]
        limits = {c: np.exp(power * rows[c].to_numpy()) for c in ("estimate", "lower", "upper")}
        scope = (
            "given a subject's intercept" if self.model.random_intercept else "in the population"
        )
        return {
            f"Log odds of {self.states[1]!r} {scope}, with 95% limits": table.assign(
                term=table.index, equation=""
            ),
            "Odds ratios, with 95% limits": self.ratios(),
            f"Dependence (order {self.model.order}), with 95% limits": pd.DataFrame(
                {"quantity": names, **limits}
            ),
        }
