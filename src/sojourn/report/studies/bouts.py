"""The report on states watched continuously, as in sleep or behaviour."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from sojourn.checks.bouts.procedure import check_bouts
from sojourn.checks.mixture import mixture_test
from sojourn.data.bouts import Bouts
from sojourn.models.bouts.cox_fit import BaselineFit
from sojourn.report.blocks import (
    Block,
    Blocks,
    Concern,
    Finding,
    Method,
    Passed,
    attempted,
    drawn,
    laid_out,
)
from sojourn.report.forecasts import Outlook, by_state, usual_starts
from sojourn.report.phrases import Scale, Words, unit_of
from sojourn.report.plots.bout_checks import plot_log_survivor, plot_rates, plot_timeline
from sojourn.report.plots.bout_models import plot_mixture
from sojourn.report.robustness import Followed
from sojourn.report.studies.latent import typical
from sojourn.report.studies.panels import against_simulations
from sojourn.report.studies.stays import Stays
from sojourn.report.studies.study import LEVEL, Ask, Study
from sojourn.report.tables import TableBlock
from sojourn.results.words import joined, named
from sojourn.summary import Summary
from sojourn.wording import counted, listed


def _timeline(bouts: object) -> Blocks:
    if isinstance(bouts, Bouts):
        yield from drawn("The records. Unobserved time is blank.", plot_timeline, bouts)


class _Records(Stays):
    own_words = Words(subject="record")

    def overview(self) -> str:
        if (bouts := self.records) is None:
            return super().overview()
        median = "a median of " * (bouts.n_records > 1) + self.median_length()
        return (
            f"The study has {counted(bouts.n_records, 'record')} of {median}, with "
            f"{counted(len(bouts), 'bout')} of {len(bouts.states)} states. Of these, "
            f"{bouts.complete.sum():,} were seen to end."
        )

    def plots_of_data(self) -> Iterable[Block]:
        return _timeline(self.records)

    def own_outlook(self) -> Outlook:
        """The curves settle within a few bouts, but a time budget is of a whole record."""
        outlook, bouts = super().own_outlook(), self.records
        whom = joined("The start is the beginning of a bout.", outlook.whom)
        if bouts is None:
            return replace(outlook, whom=whom)
        starts = usual_starts(self.fit, np.bincount(bouts.codes, minlength=len(self.fit.states)))
        usual = float(f"{np.median(np.bincount(bouts.record, bouts.length)):.2g}")
        if self.asked.times is None and usual > 2 * outlook.horizon and self.is_extrapolated:
            outlook = replace(outlook, times=np.append(outlook.times, usual), reach=outlook.horizon)
        return replace(outlook, starts=starts, whom=whom)

    def followed(self, ask: Ask) -> Iterable[Followed]:
        """A time budget is seen in the records, whatever the model. A contrast of them is not."""
        return super().followed(ask) if self.asked.scenario else ()

    @property
    def is_extrapolated(self) -> bool:
        """Whether the fit can predict for times far beyond its longest bout."""
        return True

    def assumptions(self, ageing: Collection[str]) -> Blocks:
        """The checks of the records themselves. In `ageing` states, the fit's hazards can vary."""
        caption = "Lengths of bouts. Exponential lengths would follow the thin straight lines."
        yield from attempted("Which model fits these bouts", self._verdicts, ageing)
        yield from drawn(caption, plot_log_survivor, self.observed)

    def _verdicts(self, ageing: Collection[str]) -> Blocks:
        check = check_bouts(self.observed, alpha=LEVEL, seed=self.seed)
        found = check.summary()
        notes = [note for note in found.notes if note not in self.observed.notes]
        shown = laid_out(Summary(found.title, found.facts, found.tables, notes=notes))
        for block in shown:
            if isinstance(block, TableBlock) and len(block.frame) > 2 * len(check.verdicts):
                block = replace(block, is_folded=True)
            yield block
        yield Method(
            "Within each record, bouts were tested for changes over time, lengths that are not "
            "exponential and dependence on earlier bouts, with Holm's adjustment."
        )
        verdicts = check.verdicts[check.verdicts["model"] != "untested"]
        has_law = (verdicts["law"] != "unknown") | isinstance(self.first.fit, BaselineFit)
        is_allowed = (verdicts["model"] == "semi-Markov") & verdicts["state"].isin(list(ageing))
        if len(lawless := verdicts[is_allowed & ~has_law]):
            name = f"No usual law fits the bouts of {named(lawless['state'])}"
            yield Concern(name, " ".join(dict.fromkeys(lawless["next"])))
        verdicts = verdicts.drop(lawless.index)
        fits = (verdicts["model"] == "Markov") | is_allowed[verdicts.index]
        for verdict, rows in verdicts[~fits].groupby("model", sort=False):
            remedy = " ".join(dict.fromkeys(rows["next"]))
            yield Concern(f"The bouts of {named(rows['state'])} look {verdict}", remedy)
        if fits.any():
            yield Passed(f"Tests of the bouts of {named(verdicts['state'][fits])}")


class SemiMarkovStudy(_Records):
    def findings(self) -> Blocks:
        one = self.first.fit
        if not one.is_forward:
            lengths = by_state(self.fit.mean_sojourn(**typical(one)), Scale(unit_of(one.clock)))
            whom = one.for_whom(one.equations)
            yield Finding("Bout lengths", f"The mean length of a bout{whom} is {lengths}.")

    def scale_of_effects(self) -> str:
        if any(equation.name in self.fit.states for equation in self.fit.equations):
            return (
                "A ratio for a state is of its bouts' ending or length, and one for a transition "
                "is of the odds of that next state."
            )
        return ""

    def checks(self) -> Blocks:
        yield from self.assumptions([part.state for part in self.fit.parts if part.has_memory])
        if self.observed.n_records > 1:
            yield from against_simulations(self)
        yield from self.terms()


class CoxStudy(_Records):
    @property
    def is_extrapolated(self) -> bool:
        return False

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Iterable[Block]:
        if self.observed is None:
            return ()
        caption = "States and transitions. Observed rates, whatever the covariates."
        return drawn(caption, plot_rates, self.observed)

    def checks(self) -> Blocks:
        yield from self.proportional_hazards()
        yield from self.assumptions(self.fit.states)


class GapsStudy(Study):
    relaxes = ()
    own_words = Words(subject="record")

    def description(self) -> Summary | None:
        return self.observed.describe(()) if isinstance(self.observed, Bouts) else None

    def plots_of_data(self) -> Iterable[Block]:
        return _timeline(self.observed)

    def findings(self) -> Blocks:
        if len(table := self.fit.criterion()):
            scale = Scale(unit_of(self.fit.clock))
            parts = [
                f"{scale.of(row, not place)}, which misassigns {row['misassigned']:.1%} of the gaps"
                for place, (_, row) in enumerate(table.iterrows())
            ]
            text = f"The length that best parts short gaps from long ones is {listed(parts)}."
            yield Finding("Bout criterion", text)

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Iterable[Block]:
        if self.observed is None:
            return ()
        return drawn("The lengths and the fitted components.", plot_mixture, self.first.fit)

    def checks(self) -> Blocks:
        if self.fit.model.components > 1:
            yield from self.tested(
                "The test of the number of components",
                partial(mixture_test, self.fit, replicates=self.asked.replicates, seed=self.seed),
                "The mixture was tested against one with a component fewer by a parametric "
                "bootstrap.",
                None,
            )
