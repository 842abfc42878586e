"""The report on movers and stayers, and on counts of moves."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from sojourn.checks.mobility.counts import count_fit_test, rank_count_families
from sojourn.checks.mobility.diagonal import diagonal_table
from sojourn.checks.mobility.stayers import stayers_test
from sojourn.formulas.equations import Equation
from sojourn.models.mobility.results import MoverStayerFit
from sojourn.report.blocks import Blocks, Concern, Finding, Heading, Method, attempted, drawn
from sojourn.report.forecasts import by_state
from sojourn.report.phrases import PERCENT, PLAIN, Words
from sojourn.report.plots.mobility import plot_counts, plot_diagonal
from sojourn.report.studies.latent import typical
from sojourn.report.studies.panels import Panels, against_simulations
from sojourn.report.studies.study import Study
from sojourn.report.tables import TableBlock
from sojourn.summary import Summary

_CLEARLY_BETTER = 6.0  # in AIC


class Movers(Panels):
    @property
    def words(self) -> Words:
        return super().words._replace(visit="wave") if self.step else super().words

    @property
    def main_equations(self) -> Sequence[Equation]:
        return tuple(self.fit.equations)

    def measure(self, row: pd.Series) -> str:
        is_rate = not self.step and row["equation"] in self.fit.transitions
        return "hazard ratio" if is_rate else "odds ratio"

    def findings(self) -> Blocks:
        one = self.first.fit
        if isinstance(one, MoverStayerFit):
            shares = by_state(self.fit.stayer_shares(**typical(one)), PERCENT)
            whom = one.for_whom(one.class_equations)
            yield Finding("Stayers", f"The proportion who never move{whom} is {shares}.")
        else:
            variance = next(iter(self.fit.summary().tables.values())).iloc[0]
            text = f"A factor of mean 1 on each subject's rates has variance {PLAIN.of(variance)}."
            yield Finding("Frailty", text)

    def checks(self) -> Blocks:
        if self.fit.class_equations and self.can_simulate:
            has_terms = any(equation.encoder.columns for equation in self.fit.class_equations)
            replicates = self.replicates if has_terms else None
            null = "a parametric bootstrap" if has_terms else "a mixture of chi-squares"
            yield from self.tested(
                "The test against the Markov model",
                partial(stayers_test, self.fit, replicates=replicates, seed=self.seed),
                f"The model was tested against the Markov model by likelihood ratio, with {null} "
                "as the null distribution.",
                None,
            )
        if self.can_simulate:
            yield from attempted("The share in their first state", self._diagonal)
        yield from against_simulations(self)
        yield from self.terms()

    def _diagonal(self) -> Blocks:
        table = diagonal_table(self.spelled(self.observed), {"fitted": self.fit})
        caption = "The share in their first state"
        yield Heading(caption)
        yield from drawn(
            f"{caption}. Where subjects differ, a Markov model falls below the observed points.",
            plot_diagonal,
            table,
        )
        yield TableBlock(f"{caption}: observed with 95% CI, and under each model", table)
        yield Method("The observed and fitted shares in their first state were compared over time.")


class CountsStudy(Study):
    relaxes = ()

    def findings(self) -> Blocks:
        table = next(own for own in self.fit.summary().tables.values() if "moment" in own)
        mean, variance = table.iloc[0], table.iloc[1]
        yield Finding(
            "Moves",
            f"In one unit of exposure, the mean number of moves is {PLAIN.of(mean)}, and its "
            f"variance {PLAIN.of(variance, False)}. They would be equal if all moved at one rate.",
        )

    def description(self) -> Summary:
        counts = self.observed
        facts = {
            "subjects": self.fit.n_subjects,
            "moves" + (", at least" if counts.is_open.any() else ""): int(
                counts.copies @ counts.moves
            ),
            "never moved": int(counts.copies @ (counts.moves == 0)),
            "total exposure": float(counts.copies @ counts.times),
        }
        return Summary("", facts)

    def predictions(self) -> Blocks:
        times = self.asked.times
        if times is None:
            usual = 1.0 if self.observed is None else np.median(self.observed.times)
            times = float(f"{usual:.2g}") * np.array([1, 2, 5])
        caption = "Probability of each number of moves in a time at risk, with 95% CI"
        table = self.fit.predict("counts", times=times)
        yield TableBlock(caption, table, across="time", header="time {:g}".format)

    def checks(self) -> Blocks:
        yield from self.tested(
            "The test of fit",
            partial(count_fit_test, self.fit),
            "Fit was tested by Pearson's chi-square, with classes pooled to expect at least 5.",
            "The counts differ from what this distribution expects. Try one with a lower AIC from "
            "the table under Model checks.",
        )
        yield from drawn("Observed and expected counts.", plot_counts, self.fit)
        yield from attempted("Other distributions", self._ranking)

    def _ranking(self) -> Blocks:
        options = {name: self.fit.source.options[name] for name in ("weights", "cluster")}
        table: pd.DataFrame = rank_count_families(self.observed, **options)
        best = table["fit"].iloc[0]
        yield Heading("Other distributions")
        yield TableBlock(
            "Distributions for these counts, from the lowest AIC", table.drop(columns="fit")
        )
        yield Method(f"AIC was compared between {len(table)} distributions.")
        if (gain := self.fit.aic - best.aic) > _CLEARLY_BETTER:
            family = f"the family {best.model.family}" + (
                " with stayers" if best.model.stayers else ""
            )
            yield Concern(
                "Another distribution fits better", f"AIC is {gain:.1f} lower for {family}."
            )
