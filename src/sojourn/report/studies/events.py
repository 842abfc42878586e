"""The report on event histories: exact times from an origin, as in a registry or a trial."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.result import TestResult
from sojourn.checks.risk.removal import removal_test
from sojourn.data.bouts import Bouts
from sojourn.data.event_history import ENTERED, EventHistory
from sojourn.data.graph import ARROW, endpoints
from sojourn.formulas.equations import formula_for_each
from sojourn.models.bouts.cox_fit import BaselineFit
from sojourn.models.bouts.curves import aalen_johansen, cumulative_incidence
from sojourn.report.blocks import Block, Blocks, Finding, Heading, Method, attempted, drawn
from sojourn.report.forecasts import Outlook, default_times, in_time, plot_panels
from sojourn.report.phrases import PERCENT, Scale, Words, span
from sojourn.report.plots import style
from sojourn.report.plots.bout_models import plot_curves
from sojourn.report.plots.events import plot_schoenfeld
from sojourn.report.plots.predictions import plot_prediction
from sojourn.report.studies.stays import Stays
from sojourn.report.studies.study import as_matrix
from sojourn.results.refits import refit
from sojourn.results.words import joined, named
from sojourn.summary import Summary
from sojourn.wording import counted, listed

_FEWEST = 10  # events of a transition, to bear the time of entry
_MOST_PANELS = 9  # of residuals


class HistoryStudy(Stays):
    own_words = Words(event="event")
    is_stacked = True

    def description(self) -> Summary | None:
        if not isinstance(history := self.records, EventHistory):
            return super().description()
        found = history.describe(())
        captions = "Events, and the time at risk of each", "Where follow-up began and ended"
        tables = dict(zip(captions, found.tables.values(), strict=False))
        return Summary("", found.facts, tables, notes=found.notes)

    def overview(self) -> str:
        if (history := self.records) is None:
            return super().overview()
        entries = np.bincount(history.destination[history.complete], minlength=len(history.states))
        each = [f"{n:,} of {named([s])}" for s, n in zip(history.states, entries, strict=True) if n]
        kinds = f": {listed(each, 8)}" if len(each) > 1 else ""
        return (
            f"The study followed {counted(history.n_records, self.words.subject)} for a median of "
            f"{self.median_length()}. There were {counted(entries.sum(), 'event')}{kinds}."
        )

    def plots_of_data(self) -> Blocks:
        if (history := self.records) is not None:
            caption = joined(
                "Aalen-Johansen estimates of the probability of each state. They use no model",
                "and no weights." if self.fit.sample.weights else "",
            )
            caption += "" if caption.endswith(".") else "."
            since = self._landmark or None
            yield from drawn(caption, lambda: plot_curves(aalen_johansen(history, since=since)))

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Iterable[Block]:
        counts = {name: n for name, n in self.event_counts().items() if ARROW in name}
        if not counts:
            return ()
        table = pd.DataFrame({"transition": list(counts), "estimate": list(counts.values())})
        return self.arrows("The number of events.", as_matrix(table, self.fit.states))

    def default_times(self, records: Bouts) -> np.ndarray:
        """Up to when a tenth are still followed, however soon the first events come."""
        ends = records.stop[np.diff(records.record, append=-1) != 0]
        return default_times(ends - self._landmark, 0, None)

    @cached_property
    def _entries(self) -> np.ndarray:
        if (history := self.records) is None:
            return np.zeros(1)
        return np.asarray(history.start[np.diff(history.record, prepend=-1) != 0])

    @property
    def _landmark(self) -> float:
        """Where predictions start. With late entry, as on an age scale, few are at risk at 0."""
        middle = float(np.quantile(self._entries, 0.5, method="lower"))
        if (spread := np.ptp(self._entries)) == 0 or middle == self._entries.min():
            return middle
        return round(middle, 1 - int(np.floor(np.log10(spread))))

    def own_outlook(self) -> Outlook:
        outlook, since = super().own_outlook(), self._landmark
        if not since:
            return outlook
        people, is_staggered = dict(outlook.people), np.ptp(self._entries) > 0
        entered = {endpoints(name)[1] for name in self.fit.transitions}
        if self.fit.is_forward:
            people["start_time"] = since
        elif not is_staggered:
            return replace(outlook, people=people | {"bout_age": 0.0})
        elif outlook.origin not in (None, *entered):
            people["bout_age"] = since
        else:
            return outlook
        whom = f"The start is at time {since:g}{', about the median at entry' * int(is_staggered)}."
        return replace(outlook, people=people, since=since, whom=joined(whom, outlook.whom))

    def checks(self) -> Blocks:
        fit = self.fit
        if isinstance(fit, BaselineFit):
            yield from self.proportional_hazards()
            if 0 < len(fit.ratios()) <= _MOST_PANELS:
                caption = "Scaled Schoenfeld residuals. Under proportional hazards each is level."
                yield from drawn(caption, plot_schoenfeld, fit)
        elif self.can_simulate and not fit.reads_entry and fit.sample.weights is None:
            yield from attempted("The model against the data", self._against_curves)
        if self._later and not fit.reads_entry:
            name = "Markov" if fit.is_forward else "semi-Markov"
            yield from self.tested(
                f"The test of the {name} property",
                lambda: self._entry_test(f"Test of the {name} property"),
                f"The {name} property was tested by adding the time of entry to each later state "
                "as a covariate.",
                "Some hazards depend on when the state was entered, so the predictions are "
                "approximate. The other clock may fit better.",
            )
        yield from self.terms()

    @property
    def _later(self) -> list[str]:
        """The transitions from states that are entered during follow-up, with events enough."""
        counts = {name: n for name, n in self.event_counts().items() if ARROW in name}
        entered = {endpoints(name)[1] for name, n in counts.items() if n}
        if not isinstance(self.records, EventHistory) or not self.records.supplies(ENTERED):
            return []
        return [
            name for name, n in counts.items() if n >= _FEWEST and endpoints(name)[0] in entered
        ]

    def _entry_test(self, name: str) -> TestResult:
        fit = self.fit
        formulas = formula_for_each(fit.model.formula, list(fit.hazard_names))
        formulas |= {move: f"{formulas[move]} + {ENTERED}" for move in self._later}
        larger = refit(fit, replace(fit.model, formula=formulas))
        keys = [f"{move}:{ENTERED}" for move in self._later]
        table = larger.ratios(per="auto").loc[keys].rename(columns={"equation": "transition"})
        test = removal_test(name, larger, keys, lambda: fit)
        return replace(test, table=table.drop(columns="status"))

    def _against_curves(self) -> Blocks:
        outlook = self.outlook
        since = self._landmark
        observed = aalen_johansen(self.observed, since + outlook.grid[1:], since=since or None)
        observed["time"] -= since
        fitted = outlook.predicted("occupancy", outlook.grid, outlook.first)
        if self.asked.start is None and not outlook.is_typical:  # or they are of different people
            yield Heading("The model against the data")
            caption = joined(
                "The fitted probabilities (lines and bands) and the Aalen-Johansen estimates "
                "(dots).",
                outlook.whom,
            )
            yield from drawn(caption, _plot_against, fitted, observed, outlook.unit)
            yield Method("Fitted state probabilities were compared with Aalen-Johansen estimates.")


def _plot_against(fitted: pd.DataFrame, observed: pd.DataFrame, unit: str) -> Any:
    ax, states = plot_prediction(fitted), fitted["state"].unique()
    for state, colour in zip(states, style.colours(len(states)), strict=True):
        rows = observed[observed["state"] == state]
        ax.plot(rows["time"], rows["estimate"], "o", color=colour, ms=2.5)
    return style.finish(ax, xlabel=f"time, in {unit}", ylabel="probability")


class _Incidence(Outlook):
    def named(self, quantity: str) -> str:
        return "cumulative_incidence" if quantity == "occupancy" else quantity


class FineGrayStudy(HistoryStudy):
    """One exit from one state, whose other exits compete."""

    is_stacked = False

    def plots_of_data(self) -> Blocks:
        if (history := self.records) is not None:
            caption = "Cumulative incidence of each exit, estimated with no model."
            source = self.fit.states[0]
            yield from drawn(caption, lambda: plot_curves(cumulative_incidence(history, source)))

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Iterable[Block]:
        return ()

    def own_outlook(self) -> Outlook:
        source = self.fit.states[0]
        outlook = _Incidence(**vars(super().own_outlook()))
        return replace(outlook, first=source, starts={source: source})

    def expectation(self) -> Blocks:
        outlook = self.outlook
        risk, lost = (
            outlook.predicted(quantity, outlook.horizon, outlook.first).iloc[0]
            for quantity in ("occupancy", "time_in_state")
        )
        yield Finding(
            "Cumulative incidence",
            f"By {span(outlook.horizon, outlook.unit)}, the probability of "
            f"{named(self.fit.states[1:])} is {PERCENT.of(risk)}. The mean time lost to it by then "
            f"is {Scale(outlook.unit).of(lost)}.",
        )

    def forecasts(self) -> Blocks:
        outlook = self.outlook
        curve = outlook.predicted("occupancy", outlook.grid, outlook.first)
        caption = joined("Cumulative incidence. The band is a pointwise 95% CI.", outlook.whom)
        yield from drawn(caption, plot_panels, {"": curve}, outlook.unit, False)
        table = curve[curve["time"].isin(outlook.times)]
        yield in_time("Cumulative incidence, with 95% CI", table, outlook.unit)
        yield Method(joined("The cumulative incidence was predicted from the fit.", outlook.whom))

    def checks(self) -> Blocks:
        return self.proportional_hazards()
