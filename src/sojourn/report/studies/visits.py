"""The report on states seen at visits."""

from functools import partial

from sojourn.checks.visits.assumptions import constant_rates_test, markov_test
from sojourn.report.blocks import Blocks
from sojourn.report.studies.panels import Panels, against_simulations


class VisitsStudy(Panels):
    def checks(self) -> Blocks:
        fit = self.fit
        if fit.dynamics.at_visits:
            yield from against_simulations(self, fit.dynamics.records_states)
        if fit.dynamics.at_visits and fit.dynamics.sees_states:  # or else each refit is slow
            yield from self.pearson(
                "The moves between visits differ from what the model expects. See which ones under "
                "Model checks; then add covariates, let the rates change with time (cuts), or "
                "allow for misclassified states (errors)."
            )
        if fit.dynamics.sees_states:
            yield from self.tested(
                "The test of the Markov property",
                partial(markov_test, fit),
                "The Markov property was tested by adding the time seen in the present state as a "
                "covariate.",
                "The probability of moving depends on how long a state has lasted, or subjects "
                "differ in ways that the model lacks. Add covariates, give the state phases, or "
                "allow for stayers or a frailty.",
            )
        if fit.model.phases:  # the remaining checks are of whole transitions
            return
        yield from self.tested(
            "The test of constant rates",
            partial(constant_rates_test, fit),
            "A trend in the log rates with time was tested by likelihood ratio.",
            "The rates change with time, so long-range predictions may mislead. Let them change "
            "at set times (cuts), or with a covariate such as age (advancing).",
        )
        if fit.dynamics.sees_states:
            yield from self.terms()
        yield from self.influence()
