"""The report on states seen at equally spaced waves."""

from typing import Any

import pandas as pd

from sojourn.checks.chains import order_test, stationarity_test
from sojourn.models.chains.chain import MarkovChain
from sojourn.models.chains.logit import TransitionLogit
from sojourn.models.chains.mixture import MixtureTransition
from sojourn.report.blocks import Blocks, attempted, drawn, laid_out
from sojourn.report.methods import joined, named, regressions
from sojourn.report.plots.diagram import plot_diagram
from sojourn.report.studies.panels import Panels, against_simulations

_MISFIT = (
    "The moves between waves differ from what the model expects. See which ones under Model "
    "checks; then add covariates or time, or raise the order."
)


class _Waves(Panels):
    @property
    def _spacing(self) -> str:
        unit = getattr(self.observed, "time_unit", None)
        return f"waves {self.step:g}{f' {unit}' * bool(unit)} apart"

    @property
    def _options(self) -> dict[str, Any]:
        return {"step": self.step, "transitions": getattr(self.fit.model, "transitions", None)}

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Blocks:
        fit = self.fit
        if fit.model.order == 1 and not fit.process_columns and not self._has_duration:
            caption = "Fitted chances for one step."
        elif self.observed is not None:
            caption = "Observed shares for one step, whatever the covariates and earlier states."
            weights = fit.source.options["weights"]
            fit = MarkovChain(**self._options).fit(self.spelled(self.observed), weights=weights)
        else:
            return
        matrix = fit.process().transition_matrix(self.step)
        yield from drawn(f"States and moves. {caption}", plot_diagram, matrix)

    @property
    def _has_duration(self) -> bool:
        return bool(self.fit.lasting)


class ChainStudy(_Waves):
    def model_in_words(self) -> str:
        fit, model = self.fit, self.fit.model
        kind = (
            "mixture transition distribution"
            if isinstance(model, MixtureTransition)
            else "Markov chain"
        )
        allowed = getattr(model, "transitions", None)
        opening = joined(
            f"We fitted a {kind} of order {model.order} to {len(fit.states)} states at "
            f"{self._spacing}, conditional on "
            + (
                "the states that open each unbroken run of waves."
                if model.gaps == "drop" or model.order > 1
                else "each subject's first states."
            ),
            model.gaps != "drop"
            and model.order == 1
            and not fit.lasting
            and "The likelihood summed over the states at any missed waves.",
            allowed and f"The moves allowed were {named(allowed)}.",
        )
        if not isinstance(model, TransitionLogit):
            return f"{opening} Its probabilities were the same for all subjects and waves."
        moves, shared = fit.equations[: len(fit.targets)], fit.equations[len(fit.targets) :]
        wave = "moved to" if model.covariates_at == "destination" else "moved from"
        return joined(
            opening,
            "The next state followed a logistic regression for each history.",
            regressions(moves, "log odds"),
            regressions(shared, "shared effect on the next state"),
            fit.process_columns and f"Covariates were those of the wave {wave}.",
            self._has_duration and "Duration counted the waves so far in the present state.",
        )

    def predictions(self) -> Blocks:
        yield from super().predictions()
        if isinstance(self.fit.model, MarkovChain) and self.fit.model.order == 1:
            yield from attempted("The long run", lambda: laid_out(self.fit.process().describe()))

    def checks(self) -> Blocks:
        fit, order = self.fit, self.fit.model.order
        panel = self.spelled(self.observed)
        if fit.n_subjects > 1 and fit.n_obs > fit.n_subjects:
            yield from against_simulations(self)
        if fit.process_columns or self._has_duration:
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
            "The chances of moving change over time. Put time in the formula of a transition "
            "regression, or analyse the periods apart.",
        )


class Marginal(_Waves):
    def model_in_words(self) -> str:
        fit, model = self.fit, self.fit.model
        dependence = (
            "Waves were independent given the model's terms.",
            "Dependence followed a first-order Markov chain, through the odds ratio of adjacent "
            "waves.",
            "Dependence followed a second-order Markov chain, through the odds ratios of waves "
            "one and two apart.",
        )
        return joined(
            f"We fitted Azzalini's marginal logistic model for the chance of “{fit.states[1]}”"
            + (f" at {self._spacing}" if model.order else "")
            + ".",
            regressions(fit.equations[:1], "log odds"),
            dependence[model.order],
            regressions(fit.equations[1:2], "log odds ratio of adjacent waves"),
            model.random_intercept
            and "Each subject had a normal random intercept, on which effects are conditional.",
            "Missing waves were taken to be missing at random.",
            model.fill == "previous" and "Their covariates were carried forward where needed.",
        )

    def checks(self) -> Blocks:
        yield from against_simulations(self)
        yield from self.terms()
        yield from self.influence()
