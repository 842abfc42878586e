"""A fitted logistic regression."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.estimation.estimate import Estimate
from sojourn.estimation.links import LINKS
from sojourn.estimation.problems import Problem
from sojourn.models.logistic.outcomes import whole_counts
from sojourn.notes import Note, option
from sojourn.results.fit import Fit
from sojourn.results.risks import RiskFit
from sojourn.results.words import joined, regressions
from sojourn.summary import Summary
from sojourn.wording import listed


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogisticFit(RiskFit):
    """`params` are log odds by term. For groups, `loglik` includes the binomial coefficients."""

    event: str
    binomial_constant: float
    saturated_kernel: float  # `loglik_kernel` with a parameter for each row
    null_deviance: float

    title = "Logistic regression"
    ratio_name = "Odds ratios"

    _internal = "of binomial_constant saturated_kernel"

    @classmethod
    def of(cls, *, estimate: Estimate, **fields: Any) -> "LogisticFit":
        """Here a boundary can only be separation, and is named so."""
        problems = [_separation(p) if p.kind == "boundary" else p for p in estimate.problems]
        return cls(estimate=replace(estimate, problems=tuple(problems)), **fields)

    def as_stated(self) -> Self:
        return replace(super().as_stated(), null_deviance=np.nan)

    @property
    def loglik_kernel(self) -> float:
        """The log-likelihood of the single trials, which grouping does not change."""
        return self.loglik - self.binomial_constant

    @property
    def deviance(self) -> float:
        return max(2 * (self.saturated_kernel - self.loglik_kernel), 0.0)

    @property
    def df_residual(self) -> int:
        return self.n_obs - self.n_params

    @property
    def gives_risks(self) -> bool:
        return not self.model.case_control

    def risks_from(self, log_odds: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        if not self.gives_risks:
            raise ModelError(
                "Case-control data give odds ratios only: the share of cases was set by the "
                "design, so risks, their ratios and their differences cannot be estimated."
            )
        return np.asarray(LINKS["logit"].natural(log_odds))

    def group_sizes(self, table: Table) -> np.ndarray:
        name = self.model.trials
        return whole_counts(table, name) if name and table.has(name) else np.ones(len(table))

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return ()

    def lacks(self, smaller: Fit) -> str | None:
        if getattr(smaller.model, "firth", False):
            return "a penalised likelihood cannot be tested against a plain one"
        return None

    def summary(self) -> Summary:
        base = super().summary()
        facts = {
            "event": self.event,
            **base.facts,
            "deviance": self.deviance,
            **({"residual df": self.df_residual} if self.estimate.smoothing is None else {}),
            "null deviance": self.null_deviance,
        }
        return Summary(base.title, facts, base.tables, base.problems, base.notes)

    def in_words(self) -> str:
        model = self.model
        return joined(
            f"We fitted a logistic regression for the event “{self.event}”.",
            model.trials and f"Each row was a group whose size was “{model.trials}”.",
            regressions(self.equations, "log odds"),
            model.case_control and "Sampling was on the outcome, so only odds ratios are valid.",
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Log odds, with 95% CI": self.table(),
            "Odds ratios, with 95% CI": self.ratios(),
        }


def _separation(problem: Problem) -> Problem:
    return replace(
        problem,
        message=Note(
            f"Separation on {listed(problem.params)}: some rows' outcomes are predicted "
            "perfectly, so these have no finite estimate, standard error or Wald test.",
            remedy=(
                "The table gives their one-sided profile limits, and likelihood-ratio tests "
                "still hold. Merge levels, drop a term, or ask for Firth's finite estimates with ",
                option("firth", True),
                ".",
            ),
        ),
    )
