"""The report on a logistic regression."""

from functools import partial

from sojourn.checks.risk.goodness import deviance_test
from sojourn.report.blocks import Blocks
from sojourn.report.methods import joined, regressions
from sojourn.report.studies.study import Study


class Risks(Study):
    has_derived = False

    @property
    def criterion(self) -> str:  # type: ignore[override]
        return "Firth's penalised likelihood" if self.fit.model.firth else "maximum likelihood"

    def model_in_words(self) -> str:
        model = self.fit.model
        return joined(
            f"We fitted a logistic regression for the event “{self.fit.event}”.",
            model.trials and f"Each row was a group whose size was “{model.trials}”.",
            regressions(self.fit.equations, "log odds"),
            model.case_control and "Sampling was on the outcome, so only odds ratios are valid.",
        )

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
