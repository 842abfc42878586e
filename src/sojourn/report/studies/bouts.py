"""The report on states watched continuously."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.bouts.procedure import check_bouts
from sojourn.checks.mixture import mixture_test
from sojourn.checks.proportional_hazards import proportional_hazards_test
from sojourn.data.bouts import Bouts
from sojourn.data.columns import missing
from sojourn.data.terms import population_weights
from sojourn.report.blocks import Block, Blocks, Concern, Method, attempted, drawn, laid_out
from sojourn.report.plots.bout_checks import plot_log_survivor, plot_rates, plot_timeline
from sojourn.report.plots.bout_models import plot_mixture
from sojourn.report.studies.forecasts import default_times, forecasts, saved_times
from sojourn.report.studies.panels import against_simulations
from sojourn.report.studies.study import LEVEL, Study
from sojourn.results.words import named
from sojourn.summary import Summary, cell
from sojourn.wording import listed

_MOST_KINDS = 12  # distinct rows of covariates, since each needs renewal equations of its own


class _Records(Study):
    def description(self) -> Summary | None:
        return self.observed.describe(()) if isinstance(self.observed, Bouts) else None

    def data(self) -> Blocks:
        yield from super().data()
        if isinstance(self.observed, Bouts):
            yield from drawn("The records. Unobserved time is blank.", plot_timeline, self.observed)

    def assumptions(self, allowed: tuple[str, ...]) -> Blocks:
        """The checks of the records themselves. The fit can describe the `allowed` verdicts."""
        caption = "Lengths of bouts. Exponential lengths would follow the thin straight lines."
        yield from attempted("Which model fits these bouts", self._verdicts, allowed)
        yield from drawn(caption, plot_log_survivor, self.observed)

    def _verdicts(self, allowed: tuple[str, ...]) -> Blocks:
        check = check_bouts(self.observed, alpha=LEVEL, seed=self.seed)
        found = check.summary()
        notes = [note for note in found.notes if note not in self.observed.notes]
        yield from laid_out(Summary(found.title, found.facts, found.tables, notes=notes))
        yield Method(
            "Within each record, bouts were tested for changes over time, lengths that are not "
            "exponential and dependence on earlier bouts, with Holm's adjustment."
        )
        failed = check.verdicts[~check.verdicts["model"].isin(["Markov", "untested", *allowed])]
        for verdict, rows in failed.groupby("model", sort=False):
            remedy = " ".join(dict.fromkeys(rows["next"]))
            yield Concern(f"The bouts of {named(rows['state'])} look {verdict}", remedy)


class SemiMarkovStudy(_Records):
    def predictions(self) -> Blocks:
        fit, bouts, size = self.fit, self.observed, len(self.fit.states)
        whom = "The start is the beginning of a bout."
        if bouts is None:
            return forecasts(fit, saved_times(fit, self.times), np.zeros(size), whom)
        times, seen = self.times, np.bincount(bouts.codes, minlength=size)
        if times is None:
            lengths = np.bincount(bouts.record, bouts.length)
            times = default_times(lengths, int(bouts.complete.sum()), None)
        if not (columns := list(fit.process_columns)):
            return forecasts(fit, times, seen, whom)
        usable = np.flatnonzero(~missing(bouts.table, columns))
        firsts = bouts.table.take(usable[np.diff(bouts.record[usable], prepend=-1) != 0])
        people = pd.DataFrame({name: firsts.column(name).array for name in columns})
        kinds = people.drop_duplicates()
        if len(kinds) > _MOST_KINDS:
            typical = {name: _typical(values) for name, values in people.items()}
            values = listed((f"{name} = {cell(value)}" for name, value in typical.items()), 50)
            whom += f" Predictions are for a typical record (medians and modes), with {values}."
            return forecasts(fit, times, seen, whom, newdata=typical)
        whom += f" Predictions are averages over the first covariates of {len(people):,} records."
        kind = people.groupby(columns, sort=False, observed=True).ngroup()
        weights = population_weights(firsts, own) if (own := fit.sample.weights) else None
        return forecasts(fit, times, seen, whom, newdata=kinds, weights=np.bincount(kind, weights))

    def checks(self) -> Blocks:
        is_markov = all(part.family == "exponential" for part in self.fit.parts)
        yield from self.assumptions(() if is_markov else ("semi-Markov",))
        if self.observed.n_records > 1:
            yield from against_simulations(self)
        yield from self.terms()


def _typical(values: pd.Series) -> Any:
    """A value that occurs, since a number may be the code of a level."""
    if values.dtype.kind in "iuf":
        return values.quantile(0.5, interpolation="lower")
    return values.mode().iloc[0]


class CoxStudy(_Records):
    has_derived = False

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Iterable[Block]:
        if self.observed is None:
            return ()
        caption = "States and moves. Observed rates, whatever the covariates."
        return drawn(caption, plot_rates, self.observed)

    def checks(self) -> Blocks:
        yield from self.tested(
            "The test of proportional hazards",
            partial(proportional_hazards_test, self.fit),
            "Proportional hazards were tested by Grambsch and Therneau's score test.",
            "Some effects change as a bout goes on, so their hazard ratios are averages. See which "
            "under Model checks, and compare the groups' curves instead.",
        )
        yield from self.assumptions(("semi-Markov",))


class GapsStudy(_Records):
    def diagram(self, tables: dict[str, pd.DataFrame]) -> Iterable[Block]:
        if self.observed is None:
            return ()
        return drawn("The lengths and the fitted components.", plot_mixture, self.fit)

    def checks(self) -> Blocks:
        if self.fit.model.components > 1:
            yield from self.tested(
                "The test of the number of components",
                partial(mixture_test, self.fit, replicates=self.replicates, seed=self.seed),
                "The mixture was tested against one with a component fewer by a parametric "
                "bootstrap.",
                None,
            )
