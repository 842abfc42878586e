"""The report on states that are not seen directly: misread, or measured by other outcomes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.graph import ARROW, endpoints
from sojourn.formulas.equations import Equation
from sojourn.models.latent.measured import Hidden
from sojourn.report.blocks import Block, Blocks, Finding, Heading, Method, attempted, drawn
from sojourn.report.forecasts import by_state
from sojourn.report.phrases import PERCENT, Words
from sojourn.report.plots.sequences import plot_sequences, plot_state_distribution
from sojourn.report.studies.panels import Panels, against_simulations
from sojourn.report.tables import TableBlock
from sojourn.results.words import named
from sojourn.wording import listed

_MOST_NAMED = 4


def typical(fit: Any) -> dict[str, Any]:
    """The covariates at which the summary's tables hold."""
    return {
        name: value for name, value in (fit.typical or {}).items() if name in fit.covariate_names
    }


def hidden_findings(study: Panels) -> Blocks:
    fit, one = study.fit, study.first.fit
    if one.model.hidden is None:
        return
    if one.error_equations:
        table = fit.misclassification(**typical(one))
        true, read = table.columns[:2]
        pairs = (
            map(endpoints, table[true]) if read == "estimate" else table[[true, read]].to_numpy()
        )
        table = table.assign(pair=[tuple(pair) for pair in pairs])
        table = table[[a != b for a, b in table["pair"]]].nlargest(_MOST_NAMED, "estimate")
        parts = [
            f"{named(row['pair'][:1])} as {named(row['pair'][1:])} at {PERCENT.of(row, not place)}"
            for place, (_, row) in enumerate(table.iterrows())
        ]
        whom = one.for_whom(one.error_equations)
        yield Finding("Misreading", f"The commonest errors{whom} read {listed(parts)} of visits.")
    if one.initial_equations:
        shares = by_state(fit.initial_probabilities(**typical(one)), PERCENT, "of")
        whom = one.for_whom(one.initial_equations)
        yield Finding("Hidden states", f"At first, the probability{whom} is {shares}.")


def how_well_decoded(study: Panels) -> Blocks:
    if study.fit.model.hidden is not None:
        yield from attempted("The certainty of the hidden states", _certainty, study.fit, "state")


def _certainty(fit: Any, kind: str) -> Blocks:
    """`kind` is the column of the posterior that holds what is hidden."""
    posterior = fit.posterior()
    names = list(dict.fromkeys(posterior[kind]))
    each = posterior["probability"].to_numpy().reshape(-1, len(names))
    likeliest, size = each.argmax(axis=1), len(names)
    counts = np.bincount(likeliest, minlength=size)
    sure = np.bincount(likeliest, each.max(axis=1), size) / np.where(counts, counts, np.nan)
    unit, kinds = ("visits", "hidden states") if kind == "state" else ("subjects", "classes")
    yield Heading(f"How well the {kinds} can be told apart")
    yield TableBlock(
        f"{unit.capitalize()} by their likeliest {kind}, and its mean posterior probability",
        pd.DataFrame({kind: names, unit: counts, "mean probability": sure}),
    )
    yield Method(f"The separation of the {kinds} was judged by their posterior probabilities.")


class LatentStudy(Panels):
    """A latent Markov model in waves. The tests of a chain are of states that are seen."""

    @property
    def words(self) -> Words:
        is_measured = isinstance(self.fit.model.hidden, Hidden)
        return super().words._replace(
            visit="wave", state="latent state" if is_measured else "state"
        )

    def findings(self) -> Iterable[Block]:
        return hidden_findings(self)

    def checks(self) -> Blocks:
        if self.fit.dynamics.records_states:
            yield from against_simulations(self)
        yield from how_well_decoded(self)
        yield from self.terms()

    def estimates(self) -> Blocks:
        yield from super().estimates()
        if self.observed is not None:
            caption = (
                f"The proportion in each {self.words.state}, by each subject's likeliest path."
            )
            yield from drawn(caption, plot_state_distribution, self.first.fit)


class ClassesStudy(Panels):
    """A mixture of latent classes, each with a model of its own."""

    relaxes = ()

    @property
    def words(self) -> Words:
        return super().words._replace(visit="wave") if self.step else super().words

    @property
    def main_equations(self) -> Sequence[Equation]:
        return tuple(self.fit.equations)

    def event_counts(self) -> Mapping[str, int]:
        return {}

    def measure(self, row: pd.Series) -> str:
        is_rate = not self.step and ARROW in row["equation"]
        return "hazard ratio" if is_rate else "odds ratio"

    def findings(self) -> Blocks:
        one = self.first.fit
        parts = [f"class {name} holds {share:.0%}" for name, share in one.shares.items()]
        yield Finding("Classes", f"Of the subjects, {listed(parts, 12)}.")

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Blocks:
        if self.observed is not None:
            caption = "The proportion in each state over time, by each subject's likeliest class."
            yield from drawn(caption, plot_state_distribution, self.first.fit)
            yield from drawn("The sequences of each class.", plot_sequences, self.first.fit)

    def checks(self) -> Blocks:
        yield from against_simulations(self, self.fit.dynamics.records_states)
        yield from attempted("The certainty of the classes", _certainty, self.fit, "class")
