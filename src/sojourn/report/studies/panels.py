"""What the reports on all panels share: visits, waves, and movers and stayers."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from sojourn.arguments import Start
from sojourn.checks.influence import influence
from sojourn.checks.visits.pearson import pearson_test
from sojourn.checks.visits.prevalence import Banded
from sojourn.data.graph import ARROW
from sojourn.data.intervals import ABSENT, Intervals
from sojourn.data.labels import categorical
from sojourn.data.panel import Panel
from sojourn.data.terms import subpopulation_of
from sojourn.data.weights import Frequency
from sojourn.report.blocks import Blocks, Heading, Method, Paragraph, attempted, drawn
from sojourn.report.characteristics import Subjects
from sojourn.report.forecasts import Outlook, default_times, sampled, usual_starts
from sojourn.report.phrases import span, unit_of
from sojourn.report.plots import fit_checks, style
from sojourn.report.studies.study import StateStudy, Study, judged
from sojourn.report.tables import TableBlock
from sojourn.results.records import fitted_panel, rebuilt
from sojourn.results.words import joined, named
from sojourn.summary import Summary
from sojourn.wording import counted, listed

_MOST_PANELS = 24
_MOST_PEOPLE = 2000
_MOST_AGEING = 500  # whose rates change all the time, which is far slower
_MOST_COPIED = 1_000_000  # observations that frequency weights stand for
_CAPTIONS = {
    "Spacing": "The number of {visit}s, and the time between them",
    "Consecutive states": "How often each state was followed by each at the next {visit}",
}


class Panels(StateStudy):
    def spelled(self, panel: Panel) -> Panel:
        """The panel with the model's order and spelling of states."""
        names = (*self.fit.states, *self.fit.dynamics.censoring_codes)
        states = categorical(panel.codes_in(names)[0], names)
        return rebuilt(panel, np.arange(len(panel)), {panel.state: states})

    def description(self) -> Summary | None:
        fit, panel = self.fit, self.observed
        if not isinstance(panel, Panel):
            return None
        notes = [note for note in panel.notes if note not in fit.notes]
        panel = subpopulation_of(panel, fit.sample.weights)
        if isinstance(weights := fit.source.options["weights"], Frequency):
            if fit.n_obs > _MOST_COPIED:
                return None
            panel = fitted_panel(fit, "The description")
        elif weights is not None:
            notes.append("The counts above are not weighted.")
        if is_measured := not fit.dynamics.records_states:
            seen = pd.Categorical.from_codes(
                -1 * (fit.intervals(panel).codes_by_row == ABSENT), ["seen"]
            )
            found = rebuilt(panel, np.arange(len(panel)), {panel.state: seen}).describe(())
        else:
            found = self.spelled(panel).describe(())
        tables = [
            (_CAPTIONS[name].format(visit=self.words.visit) if name in _CAPTIONS else name, table)
            for name, table in found.tables.items()
        ]
        return Summary("", found.facts, dict(tables[: 1 if is_measured else None]), notes=notes)

    @cached_property
    def kept(self) -> Intervals:
        """The rows that the fit used."""
        panel = subpopulation_of(self.observed, self.fit.sample.weights)
        return cast(Intervals, self.fit.intervals(panel).without_lone_visits())

    @property
    def _follow_up(self) -> str:
        return f"follow-up, in {unit_of(self.fit.clock)}"

    @cached_property
    def subjects(self) -> Subjects | None:
        if not isinstance(self.observed, Panel):
            return None
        fit, kept, words = self.fit, self.kept, self.words
        times, firsts = kept.panel.times, kept.firsts
        more: dict[str, Any] = {self._follow_up: times[kept.lasts] - times[firsts]}
        if fit.dynamics.records_states:
            first = pd.Categorical.from_codes(
                np.maximum(kept.codes[firsts], -1), pd.Index(fit.states)
            )
            more = {
                f"{words.state} at the first {words.visit}": first.remove_unused_categories()
            } | more
        skipped = (fit.clock.time, *fit.dynamics.supplied, *fit.dynamics.optional)
        names = [name for name in fit.covariate_names if name not in skipped]
        table = kept.panel.table.take(firsts).with_columns(more)
        return Subjects.of(table, [*names, *more], fit.sample.weights)

    @cached_property
    def pair_counts(self) -> np.ndarray | None:
        """How often each state was next seen as each, if the visits record states."""
        if self.subjects is None or not self.fit.dynamics.records_states:
            return None
        kept, size = self.kept, len(self.fit.states)
        copies = self.subjects.copies[np.cumsum(kept.opens)[kept.begin] - 1]
        before, after = kept.codes[kept.begin], kept.codes[kept.begin + 1]
        known = (before >= 0) & (after >= 0)
        counts = np.bincount((before * size + after)[known], copies[known], size * size)
        return counts.reshape(size, size).astype(int)

    def event_counts(self) -> Mapping[str, int]:
        if (counts := self.pair_counts) is None or not self.fit.dynamics.sees_states:
            return {}
        names = self.fit.states
        return {names[r] + ARROW + names[s]: int(n) for (r, s), n in np.ndenumerate(counts)}

    def overview(self) -> str:
        if self.subjects is None:
            return super().overview()
        fit, words, counts = self.fit, self.words, self.pair_counts
        median = span(float(f"{self.subjects.median(self._follow_up):.3g}"), unit_of(fit.clock))
        text = f"The study followed {counted(fit.n_subjects, words.subject)} for "
        text += f"a median of {median}." if fit.n_subjects > 1 else f"{median}."
        if counts is None:
            return text
        ends = [
            f"{counts[:, s].sum() - counts[s, s]:,} to {named([name])}"
            for s, name in enumerate(fit.states)
            if name in fit.absorbing_states
        ]
        return (
            f"{text} Of {counts.sum():,} pairs of consecutive {words.visit}s with a known "
            f"{words.state}, {counts.sum() - counts.trace():,} show a change"
            + (f", including {listed(ends)}." if ends else ".")
        )

    def own_outlook(self) -> Outlook:
        if not isinstance(self.observed, Panel):
            return super().own_outlook()
        fit, kept, words, times = self.fit, self.kept, self.words, self.asked.times
        panel, codes, firsts = kept.panel, kept.codes, kept.firsts
        if times is None:
            times = self.default_times(panel.times[kept.lasts] - panel.times[firsts])
        advancing = [name for name in fit.process_columns if name in fit.clock.advancing]
        most = _MOST_AGEING if advancing and not self.step else _MOST_PEOPLE
        chosen, how_many = sampled(len(firsts), most * (5 if self.is_survey else 1), self.seed)
        people: dict[str, Any] = {"newdata": rebuilt(panel, firsts[chosen])}
        if self.is_survey and len(chosen) == len(firsts):
            people = {"newdata": panel.take(firsts), "average": "design"}
        whom = joined(
            (fit.process_columns or fit.dynamics.cuts or len(chosen) < len(firsts))
            and f"Predictions are {'weighted ' * bool(fit.sample.weights)}averages over {how_many} "
            f"{words.subject}s seen more than once, from their first {words.visit}s.",
            set(fit.process_columns) - {fit.clock.time}
            and "Covariates keep their values from then"
            + (f", except {listed(advancing)}, advancing with time." if advancing else "."),
        )
        first: Start = self.asked.start
        if first is None and fit.dynamics.sees_states and (codes[firsts] >= 0).all():
            seen = np.unique(codes[firsts])
            first = fit.states[seen[0]] if len(seen) == 1 else panel.state
        elif first is None and fit.dynamics.records_states and not np.ptp(codes[firsts]):
            first = fit.states[codes[0]] if codes[0] >= 0 else None
        starts = usual_starts(fit, np.bincount(codes[codes >= 0], minlength=len(fit.states)))
        return Outlook(fit, times, first, starts, people, whom)

    def default_times(self, lengths: np.ndarray) -> np.ndarray:
        changes = int(np.count_nonzero(np.diff(self.kept.codes)[self.kept.begin]))
        return default_times(lengths, changes, self.step)

    @property
    def step(self) -> float | None:
        """The time between waves, or None in continuous time."""
        return self.fit.clock.step

    def pearson(self, remedy: str) -> Blocks:
        if self.can_simulate:
            yield from attempted("The test of fit", self._pearson, remedy)

    def _pearson(self, remedy: str) -> Blocks:
        test = pearson_test(self.fit, replicates=self.asked.replicates, seed=self.seed)
        method = (
            "Observed and expected transitions were compared by a Pearson-type statistic, with a "
            f"p-value from a parametric bootstrap of {test.details['replicates']} refits"
            + ("." if self.asked.replicates else ", which stopped once the verdict was plain.")
        )
        for block in judged(test, method, remedy):
            if isinstance(block, TableBlock):
                worst = block.frame.sort_values("residual", key=abs, ascending=False).head(8)
                block = TableBlock(
                    "The transitions that are furthest from what the model expects", worst
                )
            yield block
        caption = f"Residuals between {self.words.visit}s. Most should lie in the grey band."
        yield from drawn(caption, fit_checks.plot_residuals, test)

    def influence(self) -> Blocks:
        return attempted("Influential subjects", self._influence)

    def _influence(self) -> Blocks:
        table = influence(self.fit).head(5)
        subjects = f"{self.words.subject}s"
        yield Heading(f"Influential {subjects}")
        caption = (
            f"The most influential {subjects}. The shift is in the parameter's standard errors"
        )
        yield TableBlock(caption, table.astype({table.columns[0]: str}))


def against_simulations(study: Study, has_states: bool = True) -> Blocks:
    """Prevalence, and survival if some state is absorbing, beside data simulated from the fit."""
    if not study.can_simulate:
        yield Paragraph(
            "Checks that simulate from the model have no version for a survey's design, or for "
            "weights that change by wave. The tests below allow for both."
        )
        return
    names = ["prevalence"] if has_states else []
    names += ["survival"] if study.fit.absorbing_states else []
    checks = Banded(study.fit, names, replicates=study.replicates, seed=study.seed)
    for name in names:
        yield from attempted(f"Observed {name}", _banded, study, name, checks)


def _plot_states(table: pd.DataFrame) -> Any:
    """Prevalence with a panel for each state, where one panel would be a tangle."""
    groups = list(table.groupby("state", sort=False))
    if not 4 < len(groups) <= _MOST_PANELS:
        return fit_checks.plot_prevalence(table)
    panels = style.grid(len(groups), 3, (8.0, 0.6 + 1.7 * -(-len(groups) // 3)))
    for ax, (state, rows) in zip(panels, groups, strict=True):
        if legend := fit_checks.plot_prevalence(rows, ax).get_legend():
            legend.remove()
        ax.set(xlabel="", ylabel="")
        ax.set_title(style.text(state, 26, 2), loc="left", fontsize="small")
    panels[0].figure.supxlabel("time", fontsize="medium")
    panels[0].figure.supylabel("share of subjects", fontsize="medium")
    style.finish(panels[0].figure)
    return panels


def _banded(study: Study, name: str, checks: Banded) -> Blocks:
    table = checks.table(name)
    observed = table["observed"]
    outside = (observed < table["lower"] - 1e-9) | (observed > table["upper"] + 1e-9)
    yield Heading(f"Observed {name} against the model")
    yield Paragraph(
        f"Points outside the 95% band of {study.replicates} data sets simulated from the fit: "
        f"{outside.sum()} of {len(table)}. Neighbouring points are correlated, so "
        "look for long runs outside it."
    )
    caption = f"Observed {name}. Dots are the data, and lines with bands the model."
    if "state" in table and study.fit.absorbing_states:
        caption += (
            " The absorbed stay in the count while others leave it, so on both sides their share "
            "comes to overstate the risk."
        )
    yield from drawn(caption, _plot_states if "state" in table else fit_checks.plot_survival, table)
    yield Method(
        f"Observed {name} was compared with that in {study.replicates} data sets simulated from "
        "the fit."
    )
