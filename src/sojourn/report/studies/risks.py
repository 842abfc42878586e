"""The report on a logistic regression."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.risk.effects import standardised_risks
from sojourn.checks.risk.goodness import deviance_test
from sojourn.data.weights import Frequency
from sojourn.report.blocks import Blocks, Finding, Heading, Method, Paragraph, attempted
from sojourn.report.characteristics import Subjects
from sojourn.report.phrases import PERCENT, PLAIN, POINTS, Words
from sojourn.report.robustness import Followed
from sojourn.report.studies.study import Ask, Study
from sojourn.report.tables import TableBlock
from sojourn.results.penalised import blocks_of
from sojourn.results.records import held_in_memory
from sojourn.results.words import named
from sojourn.wording import counted

_MOST_LEVELS, _MOST_COLUMNS = 8, 8


class Risks(Study):
    own_words = Words(event="event")

    @property
    def has_derived(self) -> bool:  # type: ignore[override]
        return bool(self.first.fit.gives_risks)

    @cached_property
    def subjects(self) -> Subjects | None:
        if self.fit.source is None:
            return None
        table, kind = self.fit.source.prepared.table, self.fit.sample.weights
        subjects = Subjects.of(table, self.fit.covariate_names, kind)
        trials = self.fit.model.outcomes(table).trials
        weights = None if subjects.weights is None else subjects.weights * trials
        return subjects._replace(copies=subjects.copies * trials, weights=weights)

    def event_counts(self) -> Mapping[str, int]:
        if self.subjects is None:
            return {}
        outcomes = self.fit.model.outcomes(self.subjects.table)
        each = outcomes.events / np.maximum(outcomes.trials, 1)
        return {self.fit.equations[0].name: round(self.subjects.copies @ each)}

    def overview(self) -> str:
        if self.subjects is None:
            return super().overview()
        (events,), size = self.event_counts().values(), self.subjects.copies.sum()
        return (
            f"Of {counted(size, self.words.subject)}, {events:,} had the outcome "
            f"{named([self.fit.event])}."
        )

    def _standardised(self, fit: Any, column: str, values: Any = None) -> pd.DataFrame:
        return standardised_risks(fit, column, values=values).drop(columns="se")

    def _contrast(self, fit: Any) -> pd.DataFrame:
        ((column, value),) = self.asked.scenario.items()
        return self._standardised(fit, column, [self.asked.reference[column], value])

    def predictions(self) -> Blocks:
        if not self.first.fit.gives_risks and not self.asked.scenario:
            return
        held_in_memory(self.first.fit, "A mean risk")
        average = "design" if self.is_survey else True
        mean = self.pooled(lambda own: own.fit.risk(average=average)).iloc[0]
        whose = "population's" if self.is_survey else "mean"
        yield Finding("Risk", f"The {whose} risk is {PERCENT.of(mean)}.")
        yield Paragraph(
            f"The {whose} risk is {PERCENT.of(mean)}. A standardised risk is that mean if every "
            f"{self.words.subject} had one value of a covariate, and kept the others."
        )
        if self.asked.scenario:
            yield from attempted("The contrast", self._contrasted)
        yield from attempted("Standardised risks", self._by_level)

    def _by_level(self) -> Blocks:
        fit = self.first.fit
        rows = fit.source.prepared.table
        random = {variable.expression.column for variable, _ in blocks_of(fit, True).values()}
        factors = {
            v.expression.column for e in fit.equations for v in e.encoder.variables if v.levels
        }
        columns = [
            name
            for name in fit.covariate_names
            if name not in random
            and len(rows.coded(name)[1]) <= (_MOST_LEVELS if name in factors else 2)
        ]
        tables = [
            self.pooled(lambda own, name=name: self._standardised(own.fit, name))  # type: ignore[misc]
            for name in columns[:_MOST_COLUMNS]
        ]
        if tables:
            table = pd.concat(tables, ignore_index=True)
            risks = table[table["measure"] == "risk"].drop(columns="measure")
            yield TableBlock(
                "Standardised risks, with 95% CI", risks.rename(columns={"contrast": "if all had"})
            )
            caption = "Differences and ratios of the standardised risks, with 95% CI"
            yield TableBlock(caption, table[table["measure"] != "risk"], is_folded=True)
            yield Method("Risks were standardised to the fitted rows, whose covariates were fixed.")

    def _contrasted(self) -> Blocks:
        table, arms = self.pooled(lambda own: self._contrast(own.fit)), self.asked.arms
        reference, scenario, difference, ratio = (table.iloc[row] for row in range(4))
        yield Finding(
            "The contrast",
            f"The risk would be {PERCENT.of(scenario)} with {arms[0]} and "
            f"{PERCENT.of(reference, False)} with {arms[1]}: a difference of "
            f"{POINTS.of(difference)}, and a ratio of {PLAIN.of(ratio, False)}.",
        )
        yield Heading(f"With {arms[0]} rather than {arms[1]}")
        yield TableBlock("The contrast of standardised risks, with 95% CI", table)
        yield Method("The contrast is causal only if the model holds every confounder.")

    def contrast_of(self, fit: Any) -> pd.DataFrame:
        """The one row that was asked for."""
        row, name = (3, "ratio of risks") if self.asked.ratio else (2, "risk difference")
        table = self._contrast(fit).iloc[[row]]
        table.attrs["quantity"] = name
        return table

    def followed(self, ask: Ask) -> Iterable[Followed]:
        if self.asked.scenario:
            scale = PLAIN if self.asked.ratio else POINTS
            yield Followed("the contrast", ask(self.contrast_of), scale, float(self.asked.ratio))

    def checks(self) -> Blocks:
        if self.fit.model.firth:
            return
        if isinstance(self.fit.sample.weights, Frequency | None):
            yield from self.tested(
                "The test of fit",
                partial(deviance_test, self.fit, merge=True, seed=self.seed),
                "Fit was tested by the deviance between groups of rows with the same covariates.",
                "The groups' risks differ from what the model expects. An interaction, or a number "
                "as a factor or a spline, may account for it.",
            )
        yield from self.terms()
