"""The report on states seen at visits."""

from functools import partial

from sojourn.checks.visits.assumptions import constant_rates_test, markov_test
from sojourn.report.blocks import Blocks
from sojourn.report.methods import followed, joined, named, regressions
from sojourn.report.studies.panels import Panels, against_simulations
from sojourn.wording import listed


class VisitsStudy(Panels):
    def model_in_words(self) -> str:
        fit, model, hidden = self.fit, self.fit.model, self.fit.model.hidden
        rates = [e for e in fit.equations if e.name in fit.space.moves]
        others = [e for e in fit.equations if e not in rates and e.encoder.columns]
        held = [
            c for e in rates for c in e.encoder.columns if c not in (*model.advancing, "period")
        ]
        if model.exact_times:
            seen = "Every change of state was taken to be recorded when it happened."
        elif model.observation_type:
            seen = f"The column “{model.observation_type}” said how each row was observed."
        else:
            seen = "Changes of state were taken to occur at unknown times between visits."
        return joined(
            f"We fitted a continuous-time multi-state {'Markov ' * (not model.phases)}model with "
            f"{len(fit.states)} states and the transitions {named(fit.transitions)}.",
            model.transitions is None and "These were the changes seen between consecutive visits.",
            seen,
            model.exact_entry
            and f"Entry to {named(model.exact_entry)} was taken as exactly timed.",
            followed(model.followed_until),
            *(
                f"The code “{code}” stood for an unknown one of {named(states)}."
                for code, states in model.censored.items()
            ),
            *(
                f"Stays in “{state}” had a Coxian distribution with {count} phases."
                for state, count in model.phases.items()
            ),
            hasattr(hidden, "errors")
            and f"States were hidden, and could be misclassified as {named(hidden.errors)}.",
            hasattr(hidden, "outcomes")
            and "States were hidden, and outcomes were independent given the state.",
            regressions(rates, "log rate"),
            *(regressions([e], f"predictor “{e.name}”") for e in others),
            model.cuts and f"Rates could change at time {listed(f'{t:g}' for t in model.cuts)}.",
            model.advancing and f"Between visits, {listed(model.advancing)} advanced with time.",
            held
            and f"{'Other covariates' if model.advancing else 'Covariates'} kept their values "
            "from one visit until the next.",
            not (held or model.cuts or model.advancing or model.phases) and "Rates were constant.",
        )

    def checks(self) -> Blocks:
        fit = self.fit
        if fit.dynamics.at_visits:
            yield from against_simulations(self, not hasattr(fit.model.hidden, "outcomes"))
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
                "The chance of moving depends on how long a state has lasted, or subjects differ "
                "in ways that the model lacks. Add covariates, give the state phases, or allow for "
                "stayers or a frailty.",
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
