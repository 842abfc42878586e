"""The report on states that are not seen directly: misread, or measured by other outcomes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.graph import endpoints
from sojourn.models.latent.measured import Hidden
from sojourn.report.blocks import Block, Blocks, Finding, Heading, Method, attempted
from sojourn.report.forecasts import by_state
from sojourn.report.phrases import PERCENT, Words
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
        yield from attempted("The certainty of the hidden states", _certainty, study.fit)


def _certainty(fit: Any) -> Blocks:
    posterior = fit.posterior().iloc[:, -len(fit.states) :].to_numpy(dtype=float)
    likeliest, size = posterior.argmax(axis=1), len(fit.states)
    counts = np.bincount(likeliest, minlength=size)
    sure = np.bincount(likeliest, posterior.max(axis=1), size) / np.where(counts, counts, np.nan)
    yield Heading("How well the states can be told apart")
    yield TableBlock(
        "Visits by their likeliest hidden state, and its mean posterior probability",
        pd.DataFrame({"state": fit.states, "visits": counts, "mean probability": sure}),
    )
    yield Method("The separation of the hidden states was judged by their posterior probabilities.")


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
        yield from self.influence()
