"""The report on states seen at equally spaced waves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.chains import order_test, stationarity_test
from sojourn.checks.result import TestResult
from sojourn.checks.risk.removal import nested_test
from sojourn.formulas.equations import Equation
from sojourn.formulas.parsing import parse
from sojourn.models.chains.chain import MarkovChain
from sojourn.report.blocks import Blocks, Finding, attempted, drawn, laid_out
from sojourn.report.forecasts import AS_FIRST_SEEN, Outlook
from sojourn.report.phrases import PERCENT, Words
from sojourn.report.plots.sequences import plot_state_distribution
from sojourn.report.studies.panels import Panels, against_simulations
from sojourn.results.refits import quiet_fit, refit
from sojourn.results.words import named
from sojourn.wording import listed

_MOST_NAMED = 8  # states in a sentence
_MISFIT = (
    "The transitions between waves differ from what the model expects. Covariates, time or a "
    "higher order may account for it."
)


class _Waves(Panels):
    own_words = Words(visit="wave")

    @property
    def _options(self) -> dict[str, Any]:
        return {"step": self.step, "transitions": getattr(self.fit.model, "transitions", None)}

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Blocks:
        fit = self.first.fit
        if self._is_plain:
            caption = "Fitted probabilities for one step."
        elif self.observed is not None:
            caption = "Observed shares for one step, whatever the covariates and earlier states."
            weights = fit.source.options["weights"]
            chain = MarkovChain(**self._options)
            fit = quiet_fit(chain, self.spelled(self.observed), weights=weights)
        else:
            return
        matrix = fit.process().transition_matrix(self.step)
        yield from self.arrows(caption, matrix)

    @property
    def _has_duration(self) -> bool:
        return bool(self.first.fit.lasting)

    @property
    def _is_plain(self) -> bool:
        fit = self.first.fit
        return fit.model.order == 1 and not fit.process_columns and not self._has_duration


class ChainStudy(_Waves):
    def findings(self) -> Blocks:
        fit = self.fit
        left = [state for state in fit.states if state not in fit.absorbing_states]
        if self._is_plain and len(left) <= _MOST_NAMED:
            parts: list[str] = []
            for state in left:
                row = fit.predict(times=self.step, start=state).set_index("state").loc[state]
                parts.append(f"{PERCENT.of(row, not parts)} for {named([state])}")
            shares = listed(parts, _MOST_NAMED)
            text = f"The probability of the same state at the next wave is {shares}."
            yield Finding("Persistence", text)

    def predictions(self) -> Blocks:
        yield from super().predictions()
        if isinstance(self.fit.model, MarkovChain) and self._is_plain and self.first is self:
            yield from attempted("The long run", lambda: laid_out(self.fit.process().describe()))

    def checks(self) -> Blocks:
        fit, order = self.fit, self.fit.model.order
        panel = self.spelled(self.observed)
        if fit.n_subjects > 1 and fit.n_obs > fit.n_subjects:
            yield from against_simulations(self)
        if fit.process_columns or self._has_duration or not self.can_simulate:
            # The tests of a plain chain would take the covariates' effects for memory.
            yield from self.pearson(_MISFIT)
            yield from self.terms()
            return
        options = self._options
        options.update(weights=fit.source.options["weights"], seed=self.seed)
        yield from self.tested(
            "The test of order",
            lambda: order_test(panel, order, **options),
            f"A chain of order {order} was tested against one of order {order + 1}.",
            "Earlier states tell more about the next than the model allows, or subjects differ. "
            "Raise the order, add covariates, or allow for stayers.",
        )
        yield from self.tested(
            "The test of stationarity",
            lambda: stationarity_test(panel, order=order, **options),
            "The transition probabilities were tested for equality between periods.",
            "The probabilities of moving change over time. Put time in the formula of a transition "
            "regression, or analyse the periods apart.",
        )


class OrdinalStudy(ChainStudy):
    """An ordered scale recorded at each step, as in a trial."""

    own_words = Words(subject="participant", visit="assessment")
    is_stacked = True

    @property
    def structural(self) -> Sequence[str]:
        return tuple(self.first.fit.dynamics.supplied)

    @property
    def main_equations(self) -> Sequence[Equation]:
        return [equation for equation in self.fit.equations if equation.encoder.columns]

    def findings(self) -> Blocks:
        yield from ()

    def plots_of_data(self) -> Blocks:
        if self.subjects is not None:
            by = self.subjects.arms(list(self.asked.scenario))
            caption = "The observed proportion in each state, with no model."
            yield from drawn(caption, plot_state_distribution, self.spelled(self.observed), by)

    def scale_of_effects(self) -> str:
        return (
            f"The states run in the order {named(self.fit.states)}. An odds ratio above 1 means a "
            "later state at the next assessment, given the present one."
        )

    def default_times(self, lengths: np.ndarray) -> np.ndarray:
        """To the end of the study, at which a trial states its result."""
        step = self.step or 1.0
        last = np.rint(np.quantile(lengths, 0.9, method="lower") / step)
        return step * np.unique(np.maximum(np.rint(last * np.array([0.25, 0.5, 0.75, 1])), 1))

    def own_outlook(self) -> Outlook:
        outlook = super().own_outlook()
        return replace(outlook, starts={outlook.origin or AS_FIRST_SEEN: outlook.first})

    def checks(self) -> Blocks:
        yield from against_simulations(self)
        yield from self.pearson(
            "The transitions between assessments differ from what the model expects. Terms in "
            "time, or effects that differ by threshold (partial), may account for it."
        )
        if self._common_terms and len(self.fit.states) > 2 and self.fit.estimate.smoothing is None:
            yield from self.tested(
                "The test of proportional odds",
                self._proportional_odds,
                "Proportional odds were tested against a model with each covariate's effect free "
                "at each threshold.",
                "Some effects differ between thresholds, so their odds ratios are averages. They "
                "can be freed (partial).",
            )
        yield from self.terms()

    @property
    def _common_terms(self) -> list[str]:
        """The terms in covariates whose effect is the same at every threshold."""
        model = self.fit.model
        common, free = (_terms(text) for text in (model.formula, model.partial or "~ 1"))
        return [
            term
            for term, reads in common.items()
            if term not in free and not reads & {*self.structural}
        ]

    def _proportional_odds(self) -> TestResult:
        model = self.fit.model
        partial = " + ".join([model.partial or "~ 1", *self._common_terms])
        larger = refit(self.fit, replace(model, partial=partial))
        return nested_test("Test of proportional odds", self.fit, larger)


def _terms(text: str) -> dict[str, set[str]]:
    """Each term of a formula, with the columns that it reads."""
    formula = parse(text)
    terms = ([formula.factors[i] for i in term] for term in formula.terms if term)
    return {
        ":".join(f.written for f in term): {c for f in term for c in f.columns} for term in terms
    }


class Marginal(_Waves):
    @property
    def main_equations(self) -> Sequence[Equation]:
        return tuple(self.fit.equations[:1])

    def event_counts(self) -> dict[str, int]:
        return {}

    def scale_of_effects(self) -> str:
        return "The odds ratios are of the outcome's prevalence at a wave, in the population."

    def checks(self) -> Blocks:
        yield from against_simulations(self)
        yield from self.terms()
        yield from self.influence()
