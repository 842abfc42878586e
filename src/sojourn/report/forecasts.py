"""Predictions and contrasts for any model of states, averaged over the study's subjects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from sojourn.arguments import Start
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.report.asked import Asked
from sojourn.report.blocks import Blocks, Finding, Heading, Method, Paragraph, attempted, drawn
from sojourn.report.phrases import PERCENT, PLAIN, POINTS, Scale, Words, a, span, unit_of
from sojourn.report.plots import style
from sojourn.report.plots.predictions import plot_prediction, plot_stacked
from sojourn.report.tables import TableBlock
from sojourn.results.prediction.people import with_values
from sojourn.results.words import joined, named
from sojourn.wording import listed

AS_FIRST_SEEN = "as first seen"
_MOST_STARTS = 6
_MOST_NAMED = 7  # states in a sentence
_POINTS = 40  # of a curve
_STAYS = 5  # mean sojourns, after which a process has settled


def sampled(count: int, most: int, seed: int) -> tuple[np.ndarray, str]:
    """The positions of the subjects to average over, and words for how many."""
    if count <= most:
        return np.arange(count), f"the {count:,}"
    chosen = np.random.default_rng(seed).choice(count, most, replace=False)
    return np.sort(chosen), f"a random {most:,} of the {count:,}"


def default_times(lengths: np.ndarray, changes: int, step: float | None) -> np.ndarray:
    """About three round times, within most of the records whose `lengths` are given."""
    lengths = lengths[lengths > 0]
    reach = min(np.quantile(lengths, 0.9), _STAYS * lengths.sum() / max(changes, 1))
    if step:
        waves = MaxNLocator(4, integer=True, steps=[1, 2, 5]).tick_values(1, max(reach / step, 2))
        return step * np.union1d(1, [n for n in waves if 1 <= n <= reach / step + 1e-6])
    ticks = MaxNLocator(5, steps=[1, 2, 2.5, 5]).tick_values(0, reach)
    return np.array([float(f"{time:.6g}") for time in ticks if 0 < time <= reach * (1 + 1e-6)])


def usual_starts(fit: Any, seen: np.ndarray) -> dict[str, Start]:
    """The states that can be left; of many, the two that were `seen` most, or tables run on."""
    left = [s for s, state in enumerate(fit.states) if state not in fit.absorbing_states]
    most = _MOST_STARTS if len(left) <= _MOST_STARTS else 2
    return {
        fit.states[s]: fit.states[s] for s in sorted(sorted(left, key=lambda s: -seen[s])[:most])
    }


@dataclass(frozen=True, eq=False)
class Outlook:
    """Whom to predict for, from where, and when."""

    fit: Any
    times: np.ndarray
    first: Start  # where the findings start: a state, or each subject's own
    starts: Mapping[str, Start]  # of the tables and curves, by name
    people: Mapping[str, Any] = field(default_factory=dict)  # arguments of `predict`
    whom: str = ""  # sentences that say who they are
    reach: float | None = None  # of the curves, if they settle long before the last time
    imputed: Sequence["Outlook"] = ()  # of each imputation, if `fit` is pooled
    is_typical: bool = False  # one typical subject stands for them all
    since: float = 0.0  # the start, on the data's clock

    @classmethod
    def without_data(cls, fit: Any, asked: Asked) -> "Outlook":
        if fit.process_columns or asked.times is None:
            raise ModelError(
                "This fit does not hold its subjects in memory, so there is nobody to average "
                "over. Use its predict method, or without covariates give the times."
            )
        starts = usual_starts(fit, np.zeros(len(fit.states)))
        return cls(fit, asked.times, asked.start or next(iter(starts)), starts)

    @property
    def unit(self) -> str:
        return unit_of(self.fit.clock)

    @property
    def horizon(self) -> float:
        return float(self.times.max())

    @property
    def origin(self) -> str | None:
        """The one state that the findings start from, if they do."""
        return self.first if isinstance(self.first, str) and self.first in self.fit.states else None

    def question(self, times: Any, start: Start) -> dict[str, Any]:
        return {"times": times, "start": start, "average": True, **self.people}

    def _pooled(self, ask: Callable[["Outlook"], pd.DataFrame]) -> pd.DataFrame:
        if not self.imputed:
            return ask(self).drop(columns="se", errors="ignore")
        table = self.fit.pooled(lambda index: ask(self.imputed[index]))
        return table.drop(columns="se", errors="ignore")

    def predicted(
        self, quantity: str, times: Any, start: Start, scenario: Mapping[str, object] | None = None
    ) -> pd.DataFrame:
        def ask(own: Outlook) -> pd.DataFrame:
            question = own.question(times, start)
            if scenario:
                question["newdata"] = _under(question.get("newdata"), scenario)
            return own.fit.predict(own.named(quantity), **question)

        return self._pooled(ask)

    def contrasted(self, asked: Asked, quantity: str, times: Any) -> pd.DataFrame:
        arms = self.named(quantity), asked.scenario, asked.reference
        return self._pooled(
            lambda own: own.fit.contrast(*arms, ratio=asked.ratio, **own.question(times, own.first))
        )

    def named(self, quantity: str) -> str:
        """The fit's own name for a quantity."""
        return quantity

    def from_each(self, quantity: str, times: np.ndarray) -> pd.DataFrame:
        tables = {name: self.predicted(quantity, times, s) for name, s in self.starts.items()}
        return pd.concat(tables, names=["from", None]).reset_index(level=0).reset_index(drop=True)

    @cached_property
    def grid(self) -> np.ndarray:
        reach, step = self.reach or self.horizon, self.fit.clock.step
        grid = np.linspace(0, reach, _POINTS + 1)
        return np.union1d(
            np.rint(grid / step) * step if step else grid, self.times[self.times <= reach]
        )


def _under(people: Any, scenario: Mapping[str, object]) -> Any:
    if isinstance(people, Panel):
        return people.with_table(with_values(people.table, scenario))
    return people.assign(**scenario) if isinstance(people, pd.DataFrame) else {**people, **scenario}


def scale_of(quantity: str, unit: str, asked: Asked | None = None) -> Scale:
    """Of a prediction, or of the contrast that was `asked`."""
    if asked is not None and asked.ratio:
        return PLAIN
    if quantity == "occupancy":
        return PERCENT if asked is None else POINTS
    return Scale(unit, signed=asked is not None)


def by_state(table: pd.DataFrame, scale: Scale, preposition: str = "in") -> str:
    """`3.1 years (95% CI 2.8 to 3.4) in “well” and ...`; of many states, the largest."""
    table = table[(table["lower"] < table["upper"]) | (table["estimate"] != 0)]
    rows = table.loc[sorted(table["estimate"].abs().nlargest(_MOST_NAMED).index)]
    parts = [
        f"{scale.of(row, not place)} {preposition} {named([row['state']])}"
        for place, (_, row) in enumerate(rows.iterrows())
    ]
    rest = len(table) - len(rows)
    return listed(parts, _MOST_NAMED) + (f" (see Predictions for {rest} more)" if rest else "")


def starting(outlook: Outlook, words: Words) -> str:
    when = f" at time {outlook.since:g}" if outlook.since else ""
    who = a("typical " * outlook.is_typical + words.subject)
    if outlook.origin is None:
        who = who if outlook.is_typical else f"the average {words.subject}"
        return f"{who}, starting{when} as first seen,"
    return f"{who} who starts in {named([outlook.origin])}{when}"


def _counting(fit: Any, words: Words) -> str:
    which = "since the one before" if fit.usual_correction == 1 else "until the next"
    return f"The {words.state} at each {words.visit} counts {which}"


def expectation(outlook: Outlook, words: Words) -> Blocks:
    """The finding on the time in each state."""
    horizon, first = outlook.horizon, outlook.first
    spent = outlook.predicted("time_in_state", horizon, first)
    ends = outlook.predicted("occupancy", horizon, first)
    ends = ends[ends["state"].isin(outlook.fit.absorbing_states)]
    yield Finding(
        f"Time in each {words.state}",
        joined(
            f"Over {span(horizon, outlook.unit)}, {starting(outlook, words)} can expect to spend "
            f"{by_state(spent, Scale(outlook.unit))}.",
            len(ends) and f"By then, the probability is {by_state(ends, PERCENT, 'of')}.",
            outlook.is_typical and outlook.whom,
            outlook.fit.clock.step and _counting(outlook.fit, words) + ".",
        ),
    )


def forecasts(outlook: Outlook, words: Words, is_stacked: bool = False) -> Blocks:
    """Curves and tables from each of the starts."""
    fit, times, state = outlook.fit, np.unique(outlook.times), words.state
    left = [name for name in fit.states if name not in fit.absorbing_states]
    curves = outlook.from_each("occupancy", np.union1d(outlook.grid, times))
    yield Paragraph(
        joined(
            f"Time is counted from the start, in {outlook.unit}.",
            outlook.whom,
            1 < len(outlook.starts) < len(left) and f"The starts are the commonest {state}s.",
        )
    )
    caption = f"Probability of being in each {state}."
    caption += "" if is_stacked else " The bands are pointwise 95% CI."
    panels = {
        (f"From {name}" if name != AS_FIRST_SEEN else f"From the first {state}s seen"): rows
        for name, rows in curves[curves["time"].isin(outlook.grid)].groupby("from", sort=False)
    }
    yield from drawn(caption, plot_panels, panels, outlook.unit, is_stacked)
    caption = f"Probability of being in each {state}, with 95% CI"
    yield in_time(caption, curves[curves["time"].isin(times)], outlook.unit)
    caption = f"Expected time spent in each {state} so far, in {outlook.unit}, with 95% CI"
    if fit.clock.step:
        caption += f". {_counting(fit, words)}"
    yield from attempted(
        f"Time in each {state}",
        lambda: [in_time(caption, outlook.from_each("time_in_state", times), outlook.unit)],
    )
    yield Method(joined("State probabilities were predicted from the fitted model.", outlook.whom))


def in_time(caption: str, table: pd.DataFrame, unit: str) -> TableBlock:
    return TableBlock(caption, table, across="time", header=lambda time: span(time, unit))


def contrast(outlook: Outlook, asked: Asked, words: Words, is_stacked: bool = False) -> Blocks:
    """The finding on the contrast that was asked for, with its tables and curves."""
    horizon, unit, arms = outlook.horizon, outlook.unit, asked.arms
    kind, when = "ratio" if asked.ratio else "difference", span(horizon, unit)
    what = {
        "time_in_state": f"the time spent in each {words.state} over {when}",
        "occupancy": f"the probability of being in each {words.state} at {when}",
    }
    found = {quantity: outlook.contrasted(asked, quantity, horizon) for quantity in what}
    values = by_state(found[asked.quantity], scale_of(asked.quantity, unit, asked), "for")
    yield Finding(
        "The contrast",
        f"For {starting(outlook, words).rstrip(',')}, with {arms[0]} rather than {arms[1]}, the "
        f"{kind} in {what[asked.quantity]} is {values}.".replace("ratio in the", "ratio of the"),
    )
    yield Heading(f"With {arms[0]} rather than {arms[1]}")
    settings = dict(zip(arms[::-1], (asked.reference, asked.scenario), strict=True))
    for quantity in sorted(what, key=lambda own: own != asked.quantity):
        columns = {
            name: outlook.predicted(quantity, horizon, outlook.first, own)
            for name, own in settings.items()
        }
        table = pd.concat(columns | {kind: found[quantity]}, names=["scenario", None])
        table = table.reset_index(level=0).reset_index(drop=True).drop(columns="time")
        caption = what[quantity].removeprefix("the ")
        yield TableBlock(f"{caption[0].upper()}{caption[1:]}, with 95% CI", table, "scenario")
    curves = {
        name: outlook.predicted("occupancy", outlook.grid, outlook.first, own)
        for name, own in settings.items()
    }
    caption = f"Probability of being in each {words.state}, under each scenario."
    yield from drawn(caption, plot_panels, curves, unit, is_stacked)
    yield Method(
        f"The contrast set {arms[0]} and then {arms[1]} for the same {words.subject}s, and took "
        f"the {kind} of the averages. It is causal only if the model holds every confounder."
    )


def plot_panels(tables: Mapping[str, pd.DataFrame], unit: str, is_stacked: bool) -> Any:
    """A panel of probabilities for each title, with one legend."""
    states = next(iter(tables.values()))["state"].unique()
    columns, rows = min(len(tables), 2), -(-len(tables) // 2)
    lines = sum(style.text(state).count("\n") + 1 for state in states)
    height = max(0.9 + 2.4 * rows, 0.5 + 0.2 * min(lines, 36))
    panels = style.grid(len(tables), columns, (8.0 if columns > 1 else 6.4, height))
    figure = panels[0].figure
    highest = 1.0 if len(states) > 1 else max(own["upper"].max() for own in tables.values())
    for ax, (title, table) in zip(panels, tables.items(), strict=True):
        (plot_stacked if is_stacked else plot_prediction)(table, ax)
        handles = ax.get_legend().legend_handles
        ax.get_legend().remove()
        ax.set(xlabel="", ylabel="", ylim=(0, (1.0 if is_stacked else 1.02) * highest))
        ax.set_xlim(0, None)
        ax.set_title(style.text(title, 30, 2), loc="left", fontsize="medium")
    figure.supxlabel(f"time, in {unit}", fontsize="medium")
    figure.supylabel("probability", fontsize="medium")
    names = states[::-1] if is_stacked else states
    style.legend(figure, handles, names, loc="outside right upper", ncols=-(-lines // 36))
    style.finish(figure)
    return panels
