"""The report on states seen at equally spaced waves."""

from typing import Any

import pandas as pd

from sojourn.checks.chains import order_test, stationarity_test
from sojourn.models.chains.chain import MarkovChain
from sojourn.report.blocks import Blocks, attempted, drawn, laid_out
from sojourn.report.plots.diagram import plot_diagram
from sojourn.report.studies.panels import Panels, against_simulations

_MISFIT = (
    "The moves between waves differ from what the model expects. See which ones under Model "
    "checks; then add covariates or time, or raise the order."
)


class _Waves(Panels):
    @property
    def _options(self) -> dict[str, Any]:
        return {"step": self.step, "transitions": getattr(self.fit.model, "transitions", None)}

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Blocks:
        fit = self.fit
        if fit.model.order == 1 and not fit.process_columns and not self._has_duration:
            caption = "Fitted probabilities for one step."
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
            "The probabilities of moving change over time. Put time in the formula of a transition "
            "regression, or analyse the periods apart.",
        )


class Marginal(_Waves):
    def checks(self) -> Blocks:
        yield from against_simulations(self)
        yield from self.terms()
        yield from self.influence()
