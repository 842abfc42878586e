"""The covariates' effects, for readable steps: in sentences, in tables and in the forest plot."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.columns import is_numeric, numbers
from sojourn.data.table import Table
from sojourn.formulas.equations import Equation
from sojourn.report.blocks import Blocks, Finding, drawn
from sojourn.report.phrases import PLAIN, singular
from sojourn.report.plots.predictions import plot_forest
from sojourn.results.increments import per_words
from sojourn.results.words import joined, named
from sojourn.wording import counted, listed

_FEW = 6  # ratios, which are then all put in words
_MOST_IN_A_SENTENCE, _MOST_SENTENCES = 4, 8
_MOST_PLOTTED = 80  # that fit on a page


@dataclass(frozen=True, eq=False)
class Effects:
    """Those in `equations`, leaving out terms in the columns that only carry the past state."""

    fit: Any
    equations: Sequence[Equation]
    steps: Mapping[str, float]
    structural: Sequence[str]
    rows: Table | None
    events: Mapping[str, int]  # by equation
    event: str  # what they count
    measure: Callable[[pd.Series], str]  # the name of a row's ratio

    @cached_property
    def table(self) -> pd.DataFrame:
        """With `change`, the words for what each ratio compares, if it can be read alone."""
        changes = {key: words for e in self.equations for key, words in self._changes(e).items()}
        table = self.fit.ratios(per=self.steps)
        table = table[table.index.isin(list(changes))]
        return table.assign(change=[changes[key] for key in table.index])

    def _changes(self, equation: Equation) -> dict[str, str]:
        encoder = equation.encoder
        found: dict[str, str] = {}
        keys = dict(zip(encoder.names, equation.keys, strict=False))
        parts = [[encoder.variables[i] for i, _ in max(t, key=len)] for t in encoder.products if t]
        reads = [{c for v in term for c in v.expression.columns} for term in parts]
        for names, term, columns in zip(encoder.terms.values(), parts, reads, strict=False):
            if not term or columns <= set(self.structural):
                continue
            variable = term[0]
            is_alone = len(term) == 1 and sum(bool(columns & other) for other in reads) == 1
            words = [""] * len(names)
            if is_alone and variable.levels and len(names) < len(variable.levels):
                base, *others = variable.levels
                words = [f"{variable.name} “{level}” rather than “{base}”" for level in others]
            elif is_alone and not variable.levels and len(names) == 1:
                words = [self._rise(variable.name)]
            found |= {keys[name]: own for name, own in zip(names, words, strict=True)}
        return found

    def _rise(self, name: str) -> str:
        step, rows = self.steps.get(name, 1.0), self.rows
        if rows is not None and rows.has(name) and is_numeric(rows, name):
            seen = pd.Series(numbers(rows, name)).dropna().unique()
            if len(seen) == 2 and np.ptp(seen) == step:
                return f"{name} = {seen.max():g} rather than {seen.min():g}"
        return f"{name} higher by {step:,g}"

    @cached_property
    def readable(self) -> pd.DataFrame:
        """With `is_clear` where the interval leaves out 1, and the strongest evidence first."""
        table = self.table[
            (self.table["change"] != "") & (self.table["lower"] < self.table["upper"])
        ]
        table = table.assign(is_clear=(table["lower"] > 1) | (table["upper"] < 1))
        return table.sort_values("pvalue", kind="stable") if "pvalue" in table else table

    def label(self, key: str) -> str:
        """A row's name in a sensitivity analysis."""
        return per_words(key, self.table["per"][key])

    def finding(self, scale: str = "") -> Blocks:
        """`scale` is a sentence on what the ratios are of."""
        table, sentences, unclear = self.readable, [], []
        is_few = len(table) <= _FEW
        for change in dict.fromkeys(self.table["change"]):
            rows = table[table["change"] == change]
            if is_few or rows["is_clear"].any():
                sentences += [self._sentence(change, rows, is_few)] if len(rows) else []
            elif len(rows):
                unclear.append(change)
        if len(sentences) > _MOST_SENTENCES:
            rest = counted(len(sentences) - _MOST_SENTENCES, "more comparison")
            sentences = [*sentences[:_MOST_SENTENCES], f"See Estimates for {rest}."]
        if unclear:
            sentences.append(f"Every interval includes 1 with {'; with '.join(unclear[:12])}.")
        tangled = self.table.index[self.table["change"] == ""]
        if curved := self._columns([*tangled, *self._penalised]):
            sentences.append(
                f"No one ratio states the effect of {listed(curved, 12)}, which "
                f"{'enter' if curved[1:] else 'enters'} by interactions, curves or random effects. "
                "See Estimates and Predictions."
            )
        if sentences:
            chance = len(table) / 20
            opening = joined(
                scale,
                len({c for e in self.equations for c in e.encoder.columns}) > 1
                and "Each is adjusted for the model's other terms.",
                not is_few
                and f"Of {len(table)} ratios, {table['is_clear'].sum()} have a 95% CI that leaves "
                f"out 1, where chance alone would give about {max(round(chance), 1)}.",
            )
            yield Finding("Effects", opening, tuple(sentences))

    @property
    def _penalised(self) -> list[str]:
        return [key for e in self.equations for _, keys in e.blocks.values() for key in keys]

    def _columns(self, keys: Sequence[str]) -> list[str]:
        """The covariates that these parameters' terms read."""
        found = []
        for equation in self.equations:
            encoder = equation.encoder
            own = {
                name for name, key in zip(encoder.names, equation.keys, strict=False) if key in keys
            }
            terms = zip(encoder.terms.values(), filter(None, encoder.products), strict=False)
            for names, term in terms:
                used = max(term, key=len) if own & set(names) else ()
                found += [c for i, _ in used for c in encoder.variables[i].expression.columns]
        return [name for name in dict.fromkeys(found) if name not in self.structural]

    def _sentence(self, change: str, rows: pd.DataFrame, is_whole: bool) -> str:
        chosen = rows if is_whole else rows[rows["is_clear"]]
        # Transitions that share a parameter are named together.
        groups = [own for _, own in chosen.groupby(["estimate", "lower"], sort=False, dropna=False)]
        shown = groups if is_whole else groups[:_MOST_IN_A_SENTENCE]
        parts, last = [], ""
        for own in shown:
            row, names = own.iloc[0], [name for name in own["equation"] if name]
            count = sum(self.events.get(name, 0) for name in own["equation"])
            events = counted(count, self.event) if own["equation"].isin(self.events).all() else ""
            events += " in all" if events and len(self.equations) == 1 else ""
            measure = self.measure(row)
            where = f" for {named(names)}" if names and len(self.equations) > 1 else ""
            lead = f"the {measure} is " if measure != last else ""
            parts.append(lead + PLAIN.of(row, not last, events) + where)
            last = measure
        hidden = sum(map(len, groups[len(shown) :]))
        others = len(rows) - len(chosen)
        return joined(
            f"With {change}, {listed(parts, _FEW)}.",
            hidden and f"The interval leaves out 1 for {counted(hidden, 'more transition')}.",
            others and f"For the other {others}, it includes 1.".replace("other 1,", "other,"),
        )

    def stepped(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table of the summary, which if it holds ratios gets their steps and their events."""
        if not is_ratios(table):
            return table
        table = self.fit.per_increment(table, self.steps)
        owners = next((table[c] for c in ("transition", "equation") if c in table), None)
        if "events" not in table and owners is not None and owners.isin(self.events).all():
            table.insert(1, f"{self.event}s", owners.map(self.events))
        return table

    def forest(self) -> Blocks:
        if 0 < len(self.table) <= _MOST_PLOTTED:
            table = self.table.copy()
            table.attrs["quantity"] = singular(self.fit.ratio_name)
            if len(self.equations) == 1:
                table["equation"] = ""
            caption = (
                f"{self.fit.ratio_name}. Each is for one unit of its term, or for the step that is "
                "stated, given the other terms."
            )
            yield from drawn(caption, plot_forest, table)


def is_coefficients(table: pd.DataFrame) -> bool:
    return table.index.name == "parameter" and {"term", "se"} <= set(table.columns)


def is_ratios(table: pd.DataFrame) -> bool:
    return table.index.name == "parameter" and "term" in table and "se" not in table
