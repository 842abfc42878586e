"""Fits of a yes-or-no outcome, which give a risk for any row of covariates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from sojourn.data.panel import Panel
from sojourn.data.table import Rows, Table, new_rows
from sojourn.data.terms import population_weights
from sojourn.formulas.equations import Covariates
from sojourn.results.averages import SurveySample, follows_design
from sojourn.results.fit import Fit
from sojourn.results.increments import Per
from sojourn.results.penalised import for_level


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RiskFit(Fit, ABC):
    """The first equation is the log odds of the event."""

    _internal = "risks_from gives_risks population group_sizes"

    @abstractmethod
    def risks_from(self, log_odds: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The probability of the event in the population, given the first equation's values."""

    @property
    def gives_risks(self) -> bool:
        """False where the design supports only odds ratios."""
        return True

    def population(self) -> tuple[Table, np.ndarray]:
        """The fitted rows, and how many outcomes each stands for."""
        source = self.fitted_from("Averaging over the fitted rows")
        given, units = source.solution.weighting.given, source.prepared.units
        table = source.prepared.table
        return table, self.group_sizes(table) * (1.0 if given is None else given[units])

    def group_sizes(self, table: Table) -> np.ndarray:
        """How many outcomes each row holds, as far as it says."""
        return np.ones(len(table))

    def odds_ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies the odds.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        """
        return self.ratios(level, per=per)

    def risk(
        self,
        newdata: Rows | None = None,
        *,
        average: bool | Literal["design"] = False,
        random: str = "known",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The probability of the event for each row of `newdata`, or their mean, with confidence
        intervals.

        Without `newdata` the rows are the fitted ones, and `row` is their position in the data.

        Parameters
        ----------
        newdata
            Rows with every covariate.
        average
            One result for all the rows, weighted by any of the fit's columns of weights and trials
            that they have. "design" adds the error from sampling a survey's own rows.
        random
            With a random effect: for each row's "known" level, a "new" one, or "marginal" over all.
        level
            The confidence level of the intervals.
        """
        if newdata is None:
            table, weights = self.population()
        else:
            table = new_rows(
                self.clock.aligned(newdata).table if isinstance(newdata, Panel) else newdata
            )
            weights = self.group_sizes(table) if average else np.ones(len(table))
            if average and self.sample.weights is not None:
                weights = weights * population_weights(table, self.sample.weights)

        fit = for_level(self, random)
        at = Covariates(fit.equations[:1], self.estimate.keys, table)

        def risks(coefficients: np.ndarray) -> np.ndarray:
            (log_odds,) = at.predictors(coefficients).values()
            return self.risks_from(log_odds, coefficients)

        if not average:
            return fit.derived(risks, {"row": table.positions()}, "logit", level)
        shares = weights[None] / weights.sum()
        sampling = None
        if follows_design(average):
            sample = SurveySample.of(self, table, shares[0])
            sampling = sample.average_of(risks(self.estimate.coefficients)[:, None])
        return fit.derived(lambda c: shares @ risks(c), {}, "logit", level, sampling=sampling)
