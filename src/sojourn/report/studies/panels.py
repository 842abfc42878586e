"""What the reports on all panels share: visits, waves, and movers and stayers."""

from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.influence import influence
from sojourn.checks.visits.pearson import pearson_test
from sojourn.checks.visits.prevalence import prevalence_check, survival_check
from sojourn.data.intervals import ABSENT
from sojourn.data.panel import Panel
from sojourn.data.terms import subpopulation_of
from sojourn.data.weights import Frequency
from sojourn.report.blocks import Blocks, Heading, Method, Paragraph, attempted, drawn
from sojourn.report.plots import fit_checks, style
from sojourn.report.studies.forecasts import default_times, forecasts, sampled, saved_times
from sojourn.report.studies.study import Study, judged
from sojourn.report.tables import TableBlock
from sojourn.results.records import fitted_panel, rebuilt
from sojourn.results.words import joined
from sojourn.summary import Summary
from sojourn.wording import listed

_MOST_PANELS = 24
_MOST_PEOPLE = 2000
_MOST_AGEING = 500  # whose rates change all the time, which is far slower
_MOST_COPIED = 1_000_000  # observations that frequency weights stand for
_CAPTIONS = {
    "Spacing": "Visits, and the time between them",
    "Consecutive states": "How often each state was followed by each at the next visit",
}


class Panels(Study):
    def spelled(self, panel: Panel) -> Panel:
        """The panel with the model's order and spelling of states."""
        names = (*self.fit.states, *self.fit.dynamics.censoring_codes)
        states = pd.Categorical.from_codes(panel.codes_in(names)[0], pd.Index(names))
        return rebuilt(panel, np.arange(len(panel)), {panel.state: states})

    def description(self) -> Summary | None:
        fit, panel = self.fit, self.observed
        if not isinstance(panel, Panel):
            return None
        notes = [note for note in panel.notes if note not in fit.notes]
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
        tables = [(_CAPTIONS.get(name, name), table) for name, table in found.tables.items()]
        return Summary("", found.facts, dict(tables[: 1 if is_measured else None]), notes=notes)

    def predictions(self) -> Blocks:
        return forecasts(self.fit, **self.question())

    def question(self) -> dict[str, Any]:
        """The arguments of `forecasts`: when, and for whom."""
        fit, panel, size = self.fit, self.observed, len(self.fit.states)
        if not isinstance(panel, Panel):
            stated = saved_times(fit, self.times)
            return {"times": stated, "seen": np.zeros(size), "whom": "", "step": self.step}
        panel = subpopulation_of(panel, fit.sample.weights)
        kept = fit.intervals(panel).without_lone_visits()
        panel, codes, firsts, times = kept.panel, kept.codes, kept.firsts, self.times
        if times is None:
            changes = int(np.count_nonzero(np.diff(codes)[kept.begin]))
            times = default_times(panel.times[kept.lasts] - panel.times[firsts], changes, self.step)
        advancing = [name for name in fit.process_columns if name in fit.clock.advancing]
        most = _MOST_AGEING if advancing and not self.step else _MOST_PEOPLE
        chosen, how_many = sampled(len(firsts), most, self.seed)
        whom = ""
        if fit.process_columns or fit.dynamics.cuts:
            whom = joined(
                f"Predictions are averages over {how_many} subjects seen more than once, as if "
                "each were in the starting state at their first visit.",
                fit.process_columns
                and "Covariates keep their values from that visit"
                + (f", except {listed(advancing)}, advancing with time" if advancing else "")
                + ".",
            )
        else:
            chosen = chosen[:1]
        seen, people = (
            np.bincount(codes[codes >= 0], minlength=size),
            rebuilt(panel, firsts[chosen]),
        )
        weights = {} if whom else {"weights": 1.0}
        asked = {"times": times, "seen": seen, "whom": whom, "step": self.step}
        return asked | {"newdata": people} | weights

    @property
    def step(self) -> float | None:
        """The time between waves, or None in continuous time."""
        return self.fit.clock.step

    def pearson(self, remedy: str) -> Blocks:
        return attempted("The test of fit", self._pearson, remedy)

    def _pearson(self, remedy: str) -> Blocks:
        test = pearson_test(self.fit, replicates=self.replicates, seed=self.seed)
        method = (
            "Observed and expected moves were compared by a Pearson-type statistic, with a p-value "
            f"from a parametric bootstrap of up to {self.replicates} refits."
        )
        for block in judged(test, method, remedy):
            if isinstance(block, TableBlock):
                worst = block.frame.sort_values("residual", key=abs, ascending=False).head(8)
                block = TableBlock("The moves that are furthest from what the model expects", worst)
            yield block
        caption = "Residuals of the moves between visits. Most should lie in the grey band."
        yield from drawn(caption, fit_checks.plot_residuals, test)

    def influence(self) -> Blocks:
        return attempted("Influential subjects", self._influence)

    def _influence(self) -> Blocks:
        table = influence(self.fit).head(5)
        yield Heading("Influential subjects")
        caption = "The most influential subjects. The shift is in standard errors of the parameter"
        yield TableBlock(caption, table.astype({table.columns[0]: str}))


def against_simulations(study: Study, has_states: bool = True) -> Blocks:
    """Prevalence, and survival if some state is absorbing, beside data simulated from the fit."""
    if has_states:
        yield from attempted("Observed prevalence", _banded, study, "prevalence", prevalence_check)
    if study.fit.absorbing_states:
        yield from attempted("Observed survival", _banded, study, "survival", survival_check)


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


def _banded(study: Study, name: str, check: Any) -> Blocks:
    table = check(study.fit, replicates=study.replicates, seed=study.seed)
    outside = table["observed"].clip(table["lower"], table["upper"]) - table["observed"]
    yield Heading(f"Observed {name} against the model")
    yield Paragraph(
        f"Points outside the 95% band of {study.replicates} data sets simulated from the fit: "
        f"{(outside.abs() > 1e-9).sum()} of {len(table)}. Neighbouring points are correlated, so "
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
