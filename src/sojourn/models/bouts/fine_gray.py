"""Fine and Gray's regression for the cumulative incidence of one of several competing exits."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, NoReturn, Unpack

import numpy as np
import pandas as pd

from sojourn.arguments import check_choice
from sojourn.data.bout_layouts import refuse
from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.event_history import EventHistory, record_word, stay_word
from sojourn.data.graph import endpoints, parse_transitions, state_index
from sojourn.errors import ModelError
from sojourn.formulas.parsing import parse
from sojourn.likelihoods.risk_sets import Subdistribution
from sojourn.models.bouts.cox import TIES, WithBaselines, transitions_seen
from sojourn.models.bouts.cox_fit import BaselineFit
from sojourn.models.bouts.rows import usable
from sojourn.models.bouts.stacks import AtRisk, stacked_likelihood
from sojourn.notes import Note, in_python, option
from sojourn.results.fit import Fit
from sojourn.results.prediction.questions import Question, answer
from sojourn.results.source import Options, Prepared
from sojourn.results.weighting import scaled_by_row
from sojourn.results.words import joined, named, regressions
from sojourn.wording import quoted

_QUANTITIES = {
    "cumulative_incidence": "occupancy",
    "time_in_state": "time_in_state",
    "cumulative_hazard": "cumulative_hazard",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FineGrayFit(BaselineFit):
    """`params` are log subdistribution hazard ratios. `loglik` is a weighted partial likelihood."""

    title = "Fine-Gray model"
    ratio_name = "Subdistribution hazard ratios"

    def in_words(self) -> str:
        return joined(
            "We fitted Fine and Gray's model for the cumulative incidence of "
            f"{named(self.modelled)}, with all other exits as competing risks.",
            regressions(self.equations, "log subdistribution hazard"),
            "After a competing exit, subjects were weighted by the probability of no censoring.",
            f"Ties were handled by {self.model.ties.capitalize()}'s method.",
        )

    def lacks(self, smaller: Fit) -> NoReturn:
        raise ModelError(
            "A Fine-Gray model has no true likelihood, so no likelihood-ratio test. Use the "
            f"p-values of its table, or {in_python('sj.gray_test')}."
        )

    def predict(  # type: ignore[override]
        self, quantity: str = "cumulative_incidence", **question: Unpack[Question]
    ) -> pd.DataFrame:
        """Predict from time 0, with confidence intervals.

        Parameters
        ----------
        quantity
            "cumulative_incidence", its integral "time_in_state" (the time lost to this exit), or
            the subdistribution's "cumulative_hazard".
        **question
            `times`, `newdata`, `average` and the like, as for any fit's `predict`.

        Returns
        -------
        pandas.DataFrame
            `row`, `time`, `state`, `estimate`, `se`, `lower` and `upper`.
        """
        return self._answer(quantity, [{}], False, question)

    def contrast(
        self,
        quantity: str,
        scenario: Mapping[str, object],
        reference: Mapping[str, object],
        *,
        ratio: bool = False,
        **question: Unpack[Question],
    ) -> pd.DataFrame:
        return self._answer(quantity, [scenario, reference], ratio, question)

    def _answer(
        self, quantity: str, scenarios: Sequence[object], ratio: bool, question: Question
    ) -> pd.DataFrame:
        check_choice("quantity", quantity, _QUANTITIES)
        source, target = self.states
        start = question.get("start")
        is_later = np.any(question.get("start_time") or 0) or question.get("path") is not None
        if is_later or (start is not None and state_index(start, self.states)):
            raise ModelError(f"A Fine-Gray model predicts only from {source!r} at time 0.")
        if question.get("totals") is not None:
            raise ModelError("A Fine-Gray model has one outcome. For totals over states, use Cox.")
        question = question | Question(start=source)
        if quantity != "cumulative_hazard":
            question["totals"] = {target: [target]}
        table = answer(self, _QUANTITIES[quantity], scenarios, ratio, question)
        table.attrs["quantity"] = table.attrs["quantity"].replace(
            "occupancy", "cumulative incidence"
        )
        return table


@dataclass(frozen=True)
class FineGray(WithBaselines[FineGrayFit]):
    """Proportional subdistribution hazards for one exit from each subject's first stay.

    Other exits compete. Effects act on the cumulative incidence, and errors are always the
    sandwich by subject.

    Parameters
    ----------
    transition
        The exit, as `"from->to"`. Every subject must begin in its source, at time 0.
    formula
        Covariates, which must not change.
    ties
        "efron" or "breslow".

    References
    ----------
    Fine and Gray (1999). A proportional hazards model for the subdistribution of a competing risk.
    JASA 94, 496-509.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.FineGray("treated->relapse", "~ arm").fit(sj.demo_history())
    >>> list(fit.params.index)
    ['treated->relapse:arm[new]']
    """

    transition: str
    formula: str
    _: KW_ONLY
    ties: str = "efron"

    def __post_init__(self) -> None:
        object.__setattr__(self, "transition", one_transition(self.transition))
        object.__setattr__(self, "formula", parse(self.formula).text)
        if not parse(self.formula).columns:
            raise ModelError(
                "A Fine-Gray model needs a covariate. Without one, use "
                f"{in_python('sj.cumulative_incidence')}."
            )
        check_choice("ties", self.ties, TIES)

    @property
    def result(self) -> type[FineGrayFit]:
        return FineGrayFit

    def prepare(self, data: Any, options: Options) -> Prepared[FineGrayFit]:
        if options.cluster is False:
            raise ModelError(f"Fine-Gray errors are always robust. Leave out {option('cluster')}.")
        rows = usable(first_stays(data, self.transition), options, self.formula)
        bouts = rows.bouts
        what = f"One of {quoted(rows.covariates)}, or a weight, changes or is first known later"
        remedy = "Fine-Gray needs values at time 0. Use those, or fit Cox."
        refuse(bouts.table, bouts.age > 0, what, remedy)
        (name,) = transitions_seen(bouts, [self.transition])
        weights = scaled_by_row(bouts.table, bouts.record, options.weights)

        def sets(order: np.ndarray, event: np.ndarray) -> Subdistribution:
            own = np.ones(len(order)) if weights is None else weights[order]
            other = bouts.complete[order] & ~event
            return Subdistribution.competing(bouts.watched_age[order], event, other, own)

        risk = AtRisk(
            bouts, bouts.age, bouts.watched_age, None, weights, self.ties == "efron", sets
        )
        designs = rows.designs({name: self.formula}, "hazard")
        likelihood, equations, _ = stacked_likelihood(risk, [(name,)], designs, {})
        events = rows.events(equations)
        note = Note(
            "{count} had a competing exit first.",
            count=int(bouts.complete.sum()) - events[name],
            unit=record_word(bouts),
        )
        result = partial(
            FineGrayFit, states=endpoints(name), is_forward=True, events=events, modelled=(name,)
        )
        sample = rows.sample(f"subdistribution {self.ties} {name}", [note])
        clock = replace(bouts.clock, span=(0.0, float(bouts.watched_age.max())))
        return Prepared(
            likelihood, equations, sample, bouts.table, bouts.record, result, clock, bouts.id
        )


def one_transition(transition: str) -> str:
    names = parse_transitions([transition])
    if len(names) > 1:
        raise ModelError(f"Give one transition, as in 'well->ill', not {transition!r}.")
    return names[0]


def first_stays(data: object, transition: str) -> Bouts:
    """Each subject's first stay, which must be in the transition's source and seen from 0."""
    bouts = as_bouts(data)
    opens, source = np.diff(bouts.record, prepend=-1) != 0, endpoints(transition)[0]
    remedy = "Competing risks are compared from a common start. Leave those out, or fit Cox."
    elsewhere = opens & (bouts.codes != state_index(source, bouts.states))
    refuse(bouts.table, elsewhere, f"A {record_word(bouts)} does not begin in {source!r}", remedy)
    if isinstance(bouts, EventHistory):
        refuse(bouts.table, opens & (bouts.start != 0), "A subject enters late", remedy)
    elif bouts.by_age() is not bouts:
        refuse(bouts.table, opens & (bouts.start > 0), "A record begins late", remedy)
    stay = np.cumsum(~bouts.resumes)
    first = stay == np.maximum.accumulate(stay * opens)
    returns = ~first & np.roll(first & ~bouts.complete, 1)
    what = f"Follow-up has a gap in the first {stay_word(bouts)}"
    refuse(bouts.table, returns, what, "Leave out the rows after it, or fit Cox.")
    return bouts.take(first)
