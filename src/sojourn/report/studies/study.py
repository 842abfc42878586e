"""What the report shows for any fit. Each kind of study adds to it, in its own words."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from sojourn.checks.result import TestResult
from sojourn.checks.risk.deviance import term_tests
from sojourn.checks.risk.removal import has_likelihood_ratio, kind_of_test
from sojourn.checks.sensitivity.table import Sensitivity, sensitivity
from sojourn.data.graph import endpoints
from sojourn.data.weights import Design
from sojourn.errors import ModelError
from sojourn.formulas.equations import Equation
from sojourn.report.asked import Asked
from sojourn.report.blocks import (
    Block,
    Blocks,
    Concern,
    Facts,
    Finding,
    Method,
    Notes,
    Paragraph,
    Passed,
    attempted,
    drawn,
    laid_out,
)
from sojourn.report.characteristics import Subjects, described
from sojourn.report.effects import Effects, is_coefficients, is_ratios
from sojourn.report.forecasts import Outlook, contrast, expectation, forecasts, scale_of
from sojourn.report.phrases import Words, p_is, singular, span
from sojourn.report.plots.diagram import MOST_LABELLED, NEXT_TO_NOTHING, plot_diagram
from sojourn.report.plots.penalised import plot_random_effects, plot_smooth
from sojourn.report.robustness import Followed, robustness
from sojourn.report.tables import TableBlock
from sojourn.results.imputed import PooledFit
from sojourn.results.penalised import blocks_of
from sojourn.results.records import refuse_design
from sojourn.results.words import joined
from sojourn.summary import Summary
from sojourn.wording import counted

LEVEL = 0.05  # at which a check is flagged
_MOST_TERMS = 12  # each costs a refit
_LONG = 24  # rows, past which a check's breakdown is folded

Ask = Callable[..., Sensitivity]  # takes the arguments of `Sensitivity.of`


@dataclass(frozen=True, eq=False)
class Study:
    """`fit` may be pooled. What reads the rows is then asked of the `first` imputation's study."""

    fit: Any
    asked: Asked

    has_derived: ClassVar[bool] = True  # the page shows limits of more than the parameters
    relaxes: ClassVar[tuple[str, ...] | None] = None  # for `sensitivity`; by default, all it can
    own_words: ClassVar[Words] = Words()

    @cached_property
    def each(self) -> Sequence[Self]:
        if not isinstance(self.fit, PooledFit):
            return [self]
        return [replace(self, fit=fit) for fit in self.fit.imputations]

    @property
    def first(self) -> Self:
        return self.each[0]

    def pooled(self, ask: Callable[[Self], pd.DataFrame]) -> pd.DataFrame:
        """A table with intervals, over any imputations."""
        if self.first is self:
            return ask(self)
        return self.fit.pooled(lambda index: ask(self.each[index]))

    @property
    def observed(self) -> Any:
        """The fitted data, or None for a saved fit."""
        source = self.first.fit.source
        return None if source is None else source.data

    @property
    def is_survey(self) -> bool:
        return isinstance(self.fit.sample.weights, Design)

    @property
    def words(self) -> Words:
        if self.is_survey:
            return self.own_words._replace(subject="respondent", visit="wave")
        return self.own_words

    @property
    def seed(self) -> int:
        return self.asked.seed

    @property
    def replicates(self) -> int:
        """For a band, which has no verdict that could settle their number."""
        return self.asked.replicates or (39 if self.fit.n_obs > 20_000 else 99)

    @cached_property
    def can_simulate(self) -> bool:
        try:
            refuse_design(self.fit, "A check")
        except ModelError:
            return False
        return True

    def description(self) -> Summary | None:
        """The data as they were read, if the fit holds them."""
        return None

    @cached_property
    def subjects(self) -> Subjects | None:
        """For the table of their characteristics, if the fit holds them."""
        return None

    def overview(self) -> str:
        """Who was studied, and what happened to them."""
        subjects = counted(self.fit.n_subjects, self.words.subject)
        return f"The model was fitted to {self.fit.n_obs:,} {self.fit.sample.unit} of {subjects}."

    def data(self) -> Blocks:
        first, words = self.first, self.words
        yield from attempted("The overview", self._overview)
        if first is not self:
            yield Paragraph(f"This describes the first of {len(self.each)} imputations.")
        yield from attempted(f"The {words.subject}s' characteristics", first._characteristics)
        notes: list[str] = []
        for block in attempted("The description of the data", first._described):
            if isinstance(block, Notes):
                notes += block.texts
            else:
                yield block
        yield from attempted("The plot of the data", first.plots_of_data)
        yield Notes(tuple(dict.fromkeys([*notes, *self.fit.sample.notes])))

    def _overview(self) -> Blocks:
        text = joined(
            self.first.overview(),
            self.is_survey
            and "Estimates are for the population, and their intervals follow the survey's design.",
            self.first is not self and f"Results are pooled over {len(self.each)} imputations.",
        )
        yield Finding("The data", text)

    def _characteristics(self) -> Blocks:
        if self.subjects is not None:
            yield from described(self.subjects, self.words.subject, list(self.asked.scenario))

    def _described(self) -> Blocks:
        if self.observed is None or (summary := self.description()) is None:
            yield Facts.of({"subjects": self.fit.n_subjects, self.fit.sample.unit: self.fit.n_obs})
        else:
            yield from list(laid_out(summary))[1:]

    def plots_of_data(self) -> Iterable[Block]:
        return ()

    @property
    def main_equations(self) -> Sequence[Equation]:
        """Those whose effects are the findings."""
        return tuple(self.fit.equations)

    @property
    def structural(self) -> Sequence[str]:
        """Columns of the formulas that are part of the model's form, and no finding."""
        return ()

    def event_counts(self) -> Mapping[str, int]:
        """By equation."""
        return {}

    def measure(self, row: pd.Series) -> str:
        """What one of the `ratios` is."""
        return f"{row['ratio']} ratio" if "ratio" in row else singular(self.fit.ratio_name)

    def scale_of_effects(self) -> str:
        return ""

    @cached_property
    def effects(self) -> Effects:
        source, steps = self.first.fit.source, self.asked.per
        return Effects(
            self.fit,
            self.main_equations,
            steps if isinstance(steps, Mapping) else {},
            self.structural,
            None if source is None else source.prepared.table,
            self.first.event_counts(),
            self.words.event,
            self.measure,
        )

    def findings(self) -> Iterable[Block]:
        """What this kind of model says, besides its effects."""
        return ()

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Iterable[Block]:
        """By default, of the first of the fit's `tables` that has a number for each transition."""
        for caption, table in tables.items():
            if "term" not in table and {"transition", "from"} & set(table.columns):
                what = caption.removesuffix(", with 95% CI")
                if "period" in table:
                    table, what = table[table["period"] == 1], what + ", in the first period"
                return self.arrows(f"{what}.", as_matrix(table, self.fit.states))
        return ()

    def arrows(self, caption: str, matrix: pd.DataFrame) -> Blocks:
        """The state diagram, unless it would be a tangle with no numbers."""
        if (matrix.to_numpy() > 0).sum() - (np.diag(matrix) > 0).sum() <= MOST_LABELLED:
            yield from drawn(f"States and transitions. {caption}", plot_diagram, matrix)

    def is_folded(self, table: pd.DataFrame, tables: Mapping[str, pd.DataFrame]) -> bool:
        """Coefficients only repeat their ratios, on the log scale."""
        return is_coefficients(table) and "pvalue" in table and any(map(is_ratios, tables.values()))

    def estimates(self) -> Blocks:
        fit, summary = self.fit, self.fit.summary()
        tables = summary.tables
        if fit.converged:
            yield from attempted("The model's findings", self.findings)
            yield from attempted(
                "The effects", lambda: self.effects.finding(self.scale_of_effects())
            )
        yield Facts.of(summary.facts)
        yield from attempted("The state diagram", self.diagram, tables)
        for caption, table in tables.items():
            yield from attempted(
                caption, self._table, caption, table, self.is_folded(table, tables)
            )
        yield from attempted("The forest plot", lambda: self.effects.forest())
        for name in list(blocks_of(fit, False))[:_MOST_TERMS]:
            caption = f"The smooth {name}. The band is pointwise, and ticks mark the fitted values."
            yield from drawn(caption, plot_smooth, fit, name)
        for name in list(blocks_of(fit, True))[:_MOST_TERMS]:
            caption = f"The levels of {name}. Each is drawn towards 1, the more so with few events."
            yield from drawn(caption, plot_random_effects, fit, name)
        yield Notes(tuple(note for note in fit.notes if note not in fit.sample.notes))

    def _table(self, caption: str, table: pd.DataFrame, is_folded: bool) -> Blocks:
        yield TableBlock(caption, self.effects.stepped(table), is_folded=is_folded)

    def predictions(self) -> Iterable[Block]:
        return ()

    def sensitivity(self) -> Blocks:
        made: list[Sensitivity] = []

        def ask(*arguments: Any, **options: Any) -> Sensitivity:
            """The first question makes the relaxed fits, and the others use them."""
            if made:
                return made[0].of(*arguments, **options)
            options |= {"centre": self.asked.centre, "only": self.relaxes}
            made.append(sensitivity(self.fit, *arguments, **options))
            return made[0]

        answers: list[Followed] = []

        def gather(follow: Callable[[Ask], Iterable[Followed]]) -> Iterable[Block]:
            answers.extend(follow(ask))
            return ()

        self.fit.fitted_from("A sensitivity analysis")
        yield from attempted("The sensitivity of the effects", gather, self._followed_effects)
        yield from attempted("The sensitivity of the predictions", gather, self.followed)
        if answers:
            yield from robustness(answers)

    def _followed_effects(self, ask: Ask) -> Iterable[Followed]:
        effects = self.effects
        if len(effects.readable):
            result = ask(per=effects.steps)
            known = set(result.table["quantity"])
            stated = [name for name in map(effects.label, effects.readable.index) if name in known]
            yield Followed(f"the {self.fit.ratio_name.lower()}", result, null=1.0, stated=stated)

    def followed(self, ask: Ask) -> Iterable[Followed]:
        """The predictions to put to the test."""
        return ()

    def checks(self) -> Iterable[Block]:
        return ()

    def terms(self) -> Blocks:
        """A test of each term, if there are some and not too many."""
        columns = {column for e in self.fit.equations for column in e.encoder.columns}
        if 0 < len(columns) <= _MOST_TERMS:
            yield from attempted("Tests of the terms", self._terms)

    def _terms(self) -> Blocks:
        kind = kind_of_test(self.fit)
        tables = {f"{kind} of each term, given the others": term_tests(self.fit)}
        yield from laid_out(Summary("Tests of the terms", tables=tables))
        how = "likelihood ratio"
        if not has_likelihood_ratio(self.fit):
            how = "a Wald test"
            if len(self.fit.variances):
                how += ", with the restricted likelihood ratio for any variance"
        elif self.fit.estimate.n_clusters is not None:
            how += ", with Rao and Scott's correction"
        yield Method(f"Each term was tested given the others by {how}.")

    def tested(
        self, name: str, test: Callable[[], TestResult], method: str, remedy: str | None
    ) -> Blocks:
        """A test, its sentence for the methods, and if it rejects a concern with the `remedy`."""
        return attempted(name, lambda: judged(test(), method, remedy))


class StateStudy(Study):
    """A study whose fit predicts states."""

    is_stacked: ClassVar[bool] = False  # whether the field draws probabilities one on another

    @property
    def main_equations(self) -> Sequence[Equation]:
        return tuple(self.first.fit.dynamics.equations)

    def own_outlook(self) -> Outlook:
        """For a fit that is not pooled."""
        return Outlook.without_data(self.fit, self.asked)

    @cached_property
    def outlook(self) -> Outlook:
        if self.first is self:
            return self.own_outlook()
        each = [study.outlook for study in self.each]
        return replace(each[0], fit=self.fit, imputed=each)

    def predictions(self) -> Blocks:
        outlook, words = self.outlook, self.words
        yield from attempted(f"The time in each {words.state}", self.expectation)
        yield from attempted("The predicted curves", self.forecasts)
        if self.asked.scenario:
            arguments = outlook, self.asked, words, self.is_stacked
            yield from attempted("The contrast", contrast, *arguments)

    def expectation(self) -> Blocks:
        return expectation(self.outlook, self.words)

    def forecasts(self) -> Blocks:
        return forecasts(self.outlook, self.words, self.is_stacked)

    def followed(self, ask: Ask) -> Iterable[Followed]:
        outlook, asked, state = self.outlook, self.asked, self.words.state
        # A relaxed fit may lack some subjects, so their own sampling is left out.
        question = outlook.question(outlook.horizon, outlook.first) | {"average": True}
        quantity, when = outlook.named(asked.quantity), span(outlook.horizon, outlook.unit)
        if asked.scenario:
            result = ask(quantity, asked.scenario, asked.reference, ratio=asked.ratio, **question)
            scale = scale_of(asked.quantity, outlook.unit, asked)
            yield Followed("the contrast", result, scale, float(asked.ratio))
        else:
            name = f"the time in each {state} over {when}"
            if asked.quantity == "occupancy":
                name = f"the probability of each {state} at {when}"
            yield Followed(name, ask(quantity, **question), scale_of(asked.quantity, outlook.unit))


def judged(test: TestResult, method: str, remedy: str | None) -> Blocks:
    for block in laid_out(test.summary()):
        if isinstance(block, TableBlock):
            is_ratios = {"transition", "estimate"} <= set(block.frame.columns)
            caption = f"{test.name}: hazard ratios" if is_ratios else block.caption
            block = TableBlock(caption, block.frame, is_folded=len(block.frame) > _LONG)
        yield block
    if (count := test.details.get("replicates")) and np.isclose(test.pvalue, 1 / (count + 1)):
        yield Notes((f"This p-value is the smallest that {count} simulations can give.",))
    if not np.isnan(test.pvalue):
        yield Method(method)
    if remedy and test.pvalue <= LEVEL:
        yield Concern(f"{test.name} ({p_is(test.pvalue)})", remedy)
    elif remedy and test.pvalue > LEVEL:
        yield Passed(f"{test.name} ({p_is(test.pvalue)})")


def as_matrix(table: pd.DataFrame, states: tuple[str, ...]) -> pd.DataFrame:
    if "transition" in table:
        pairs = list(map(endpoints, table["transition"]))
    else:
        pairs = list(zip(table["from"], table["to"], strict=True))
    names = list(dict.fromkeys(name for pair in pairs for name in pair))
    if set(names) <= set(states):  # or else some are phases
        names = list(states)
    matrix = pd.DataFrame(0.0, names, names)
    for pair, value in zip(pairs, table["estimate"], strict=True):
        # A transition of the model keeps its arrow when it is estimated at 0.
        matrix.loc[pair] = value if value > 0 or "transition" not in table else NEXT_TO_NOTHING
    return matrix
