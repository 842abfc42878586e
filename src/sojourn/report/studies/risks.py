"""The report on a logistic regression."""

from functools import partial

from sojourn.checks.risk.goodness import deviance_test
from sojourn.report.blocks import Blocks
from sojourn.report.studies.study import Study


class Risks(Study):
    has_derived = False

    def checks(self) -> Blocks:
        if self.fit.model.firth:
            return
        yield from self.tested(
            "The test of fit",
            partial(deviance_test, self.fit, merge=True, seed=self.seed),
            "Fit was tested by the deviance between groups of rows with the same covariates.",
            "The groups' risks differ from what the model expects. Add an interaction, or let a "
            "number enter as a factor or a spline.",
        )
        yield from self.terms()
