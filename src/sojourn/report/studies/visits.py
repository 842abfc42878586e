"""The report on states seen at visits."""

from collections.abc import Iterable
from functools import partial

from sojourn.checks.visits.assumptions import constant_rates_test, markov_test
from sojourn.checks.visits.timing import visit_timing_test
from sojourn.report.blocks import Block, Blocks
from sojourn.report.phrases import Words
from sojourn.report.studies.latent import hidden_findings, how_well_decoded
from sojourn.report.studies.panels import Panels, against_simulations


class VisitsStudy(Panels):
    own_words = Words(event="observed change")

    def findings(self) -> Iterable[Block]:
        return hidden_findings(self)

    def checks(self) -> Blocks:
        fit = self.fit
        if fit.dynamics.at_visits:
            yield from against_simulations(self, fit.dynamics.records_states)
        if fit.dynamics.at_visits and fit.dynamics.sees_states:  # or else each refit is slow
            yield from self.pearson(
                "The transitions between visits differ from what the model expects. Covariates, "
                "rates that change with time (cuts) or misread states (errors) may account for it."
            )
        if fit.dynamics.sees_states:
            yield from self.tested(
                "The test of the Markov property",
                partial(markov_test, fit),
                "The Markov property was tested by adding the time seen in the present state as a "
                "covariate.",
                "The rate of leaving depends on how long a state has lasted, or subjects differ in "
                "ways that the model lacks. Covariates, phases, stayers or a frailty allow for it.",
            )
        if fit.dynamics.at_visits and fit.dynamics.sees_states and self.can_simulate:
            yield from self.tested(
                "The test of prompted visits",
                partial(visit_timing_test, fit),
                "A score test asked whether visits that came early found more changes of state "
                "than their gaps explain.",
                "Early visits find other changes than their gaps explain. If a change of state "
                "brings a visit forward, its rate is overstated; fitting to the scheduled visits "
                "alone avoids that. Misread states can look the same.",
            )
        yield from how_well_decoded(self)
        if fit.model.phases:  # the remaining checks are of whole transitions
            return
        yield from self.tested(
            "The test of constant rates",
            partial(constant_rates_test, fit),
            "A trend in the log rates with time was tested by likelihood ratio.",
            "The rates change with time, so long-range predictions may mislead. They can change at "
            "set times (cuts), or with a covariate such as age (advancing).",
        )
        if fit.dynamics.sees_states:
            yield from self.terms()
        yield from self.influence()
