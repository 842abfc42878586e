"""The report on tables of counts, such as a year's moves between credit ratings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sojourn.report.blocks import Block, Blocks, Finding, Method, Paragraph, Passed, drawn
from sojourn.report.characteristics import Subjects
from sojourn.report.forecasts import Outlook, in_time
from sojourn.report.phrases import PERCENT, Words, span, unit_of
from sojourn.report.plots import style
from sojourn.report.studies.panels import Panels
from sojourn.report.tables import TableBlock
from sojourn.results.words import joined, named
from sojourn.summary import Summary
from sojourn.wording import counted, listed

_HORIZONS = (1, 2, 3, 5, 10)
_DEFAULT = {"d", "sd", "default", "defaulted"}
_MOST_NAMED = 12


class TablesStudy(Panels):
    """A table has no subjects to describe, and no history or time to test the model against."""

    relaxes = ()

    @property
    def words(self) -> Words:
        if _DEFAULT & {state.lower() for state in self.fit.absorbing_states}:
            return Words("issuer", "migration", "grade", "rating")
        return Words(event="observed change", visit="count")

    @property
    def _living(self) -> list[str]:
        return [state for state in self.fit.states if state not in self.fit.absorbing_states]

    @cached_property
    def subjects(self) -> Subjects | None:
        return None

    @cached_property
    def pair_counts(self) -> np.ndarray | None:
        if self.observed is None:
            return None
        total = self.observed.total.reindex(index=self.fit.states, columns=self.fit.states)
        return np.asarray(total.fillna(0).to_numpy(dtype=int))

    def overview(self) -> str:
        if (counts := self.pair_counts) is None:
            return super().overview()
        fit, words = self.fit, self.words
        ends = [
            f"{counts[:, s].sum() - counts[s, s]:,} to {named([state])}"
            for s, state in enumerate(fit.states)
            if state in fit.absorbing_states
        ]
        gaps = np.unique(self.kept.gaps)
        over = span(gaps[0], unit_of(fit.clock)) if len(gaps) == 1 else "their table's span"
        return (
            f"The counts follow {counted(counts.sum(), words.subject)} over {over}. Of these, "
            f"{counts.trace() / counts.sum():.1%} ended in the {words.state} in which they began, "
            f"and {counts.sum() - counts.trace():,} moved"
            + (f", including {listed(ends)}." if ends else ".")
        )

    def description(self) -> Summary:
        table = pd.DataFrame(self.pair_counts, self.fit.states, self.fit.states)
        table.insert(0, "from \\ to", table.index, allow_duplicates=True)
        return Summary("", tables={f"Counts by first and last {self.words.state}": table})

    def is_folded(self, table: pd.DataFrame, tables: Mapping[str, pd.DataFrame]) -> bool:
        """The matrix has the same rates, and Predictions the same risks with their intervals."""
        return ("transition" in table and "term" not in table) or "starting in" in table

    def default_times(self, lengths: np.ndarray) -> np.ndarray:
        return self.fit.horizon * np.array(_HORIZONS)

    def own_outlook(self) -> Outlook:
        outlook = super().own_outlook()
        whom = "Predictions are averages over the tables." if self.fit.process_columns else ""
        return replace(outlook, starts={state: state for state in self._living}, whom=whom)

    def expectation(self) -> Blocks:
        fit, outlook, words = self.fit, self.outlook, self.words
        soonest = float(outlook.times[outlook.times > 0].min())
        table = outlook.from_each("occupancy", np.array([soonest]))
        when = span(soonest, outlook.unit)

        def each(rows: pd.DataFrame) -> str:
            parts = [
                f"{PERCENT.of(row, not place)} from {named([row['from']])}"
                for place, (_, row) in enumerate(rows.iterrows())
            ]
            return listed(parts, _MOST_NAMED)

        for state in fit.absorbing_states:
            name = "default" if state.lower() in _DEFAULT else named([state])
            rows = table[table["state"] == state]
            yield Finding(f"Risk of {name}", f"Within {when}, the probability is {each(rows)}.")
        stays = table[table["state"] == table["from"]]
        text = f"The probability of the same {words.state} after {when} is {each(stays)}."
        yield Finding("Stability", text)
        if not fit.absorbing_states or self.asked.start is not None:
            yield from super().expectation()

    def forecasts(self) -> Blocks:
        fit, outlook, words = self.fit, self.outlook, self.words
        if not fit.absorbing_states:
            yield from super().forecasts()
            return
        curves = outlook.from_each("occupancy", outlook.grid)
        yield Paragraph(
            joined(
                "Longer horizons take the same rates to hold throughout, whatever "
                f"{words.subject}s' earlier {words.state}s.",
                outlook.whom,
            )
        )
        for state in fit.absorbing_states:
            own = curves[curves["state"] == state].drop(columns="state")
            caption = f"Cumulative probability of {named([state])} from each {words.state}"
            yield from drawn(
                f"{caption}. The bands are pointwise 95% CI.", _plot, own, outlook.unit
            )
            yield in_time(
                f"{caption}, with 95% CI", own[own["time"].isin(outlook.times)], outlook.unit
            )
        spent = outlook.from_each("time_in_state", np.array([outlook.horizon]))
        caption = (
            f"Expected time in each {words.state} over {span(outlook.horizon, outlook.unit)}, with "
            "95% CI"
        )
        yield TableBlock(caption, spent.drop(columns="time"), across="state")
        yield Method("Probabilities at each horizon were the exponential of the fitted generator.")

    def checks(self) -> Iterable[Block]:
        is_saturated = self._has_a_rate_for_each_change
        if is_saturated:
            yield Paragraph(
                "Each change that was counted has a rate of its own, so a close fit is no evidence "
                "for constant rates. The test can only show that no rates give these counts."
            )
        blocks = self.pearson(
            "No constant rates for these transitions give these counts. More direct transitions, "
            "or a chain in discrete time, may."
        )
        yield from (block for block in blocks if not (is_saturated and isinstance(block, Passed)))
        yield from self.terms()

    @property
    def _has_a_rate_for_each_change(self) -> bool:
        counts = self.pair_counts
        if counts is None or len(np.unique(self.kept.panel.times)) > 2:
            return False
        return bool(self.fit.n_params >= np.count_nonzero(counts - np.diag(counts.diagonal())))


def _plot(curves: pd.DataFrame, unit: str) -> Any:
    """On a log scale, since the best and the worst grades differ a thousandfold."""
    ax, lines, curves = style.axes(size=(6.4, 4.2)), [], curves[curves["time"] > 0]
    groups = list(curves.groupby("from", sort=False))
    for (_, rows), colour in zip(groups, style.colours(len(groups)), strict=True):
        lines += ax.plot(rows["time"], rows["estimate"], color=colour)
        ax.fill_between(rows["time"], rows["lower"], rows["upper"], color=colour, alpha=0.15, lw=0)
    ax.set(yscale="log", ylim=(max(curves["estimate"].min(), 1e-5), 1), xlim=(0, None))
    ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    style.legend(ax, lines[::-1], [name for name, _ in groups][::-1])
    return style.finish(ax, xlabel=f"time, in {unit}", ylabel="cumulative probability")
