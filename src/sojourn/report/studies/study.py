"""What the report shows for any fit. Each kind of study adds to it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from sojourn.checks.result import TestResult
from sojourn.checks.risk.deviance import term_tests
from sojourn.checks.risk.removal import has_likelihood_ratio, kind_of_test
from sojourn.data.graph import endpoints
from sojourn.report.blocks import (
    Block,
    Blocks,
    Concern,
    Facts,
    Method,
    Notes,
    attempted,
    drawn,
    laid_out,
)
from sojourn.report.plots.diagram import NEXT_TO_NOTHING, plot_diagram
from sojourn.report.plots.penalised import plot_random_effects, plot_smooth
from sojourn.report.plots.predictions import plot_forest
from sojourn.report.tables import TableBlock
from sojourn.results.penalised import blocks_of
from sojourn.summary import Summary

LEVEL = 0.05  # at which a check is flagged
_MOST_EFFECTS = 60  # in a forest plot that fits on a page
_MOST_TERMS = 12  # each costs a refit


@dataclass(frozen=True, eq=False)
class Study:
    fit: Any
    times: np.ndarray | None
    replicates: int
    seed: int

    has_derived: ClassVar[bool] = True  # the page shows limits of more than the parameters

    @property
    def observed(self) -> Any:
        """The fitted data, or None for a saved fit."""
        return None if self.fit.source is None else self.fit.source.data

    def description(self) -> Summary | None:
        """The data as they were read, if the fit holds them."""
        return None

    def data(self) -> Blocks:
        sample = self.fit.sample
        notes: list[str] = []
        for block in attempted("The description of the data", self._described):
            if isinstance(block, Notes):
                notes += block.texts
            else:
                yield block
        yield Notes(tuple(dict.fromkeys([*notes, *sample.notes])))

    def _described(self) -> Blocks:
        if self.observed is None or (summary := self.description()) is None:
            yield Facts.of({"subjects": self.fit.n_subjects, self.fit.sample.unit: self.fit.n_obs})
        else:
            yield from list(laid_out(summary))[1:]

    def diagram(self, tables: dict[str, pd.DataFrame]) -> Iterable[Block]:
        """By default, of the first of the fit's `tables` that has a number for each transition."""
        for caption, table in tables.items():
            if "term" not in table and {"transition", "from"} & set(table.columns):
                what = caption.removesuffix(", with 95% CI")
                if "period" in table:
                    table, what = table[table["period"] == 1], what + ", in the first period"
                matrix = _as_matrix(table, self.fit.states)
                return drawn(f"States and moves. {what}.", plot_diagram, matrix)
        return ()

    def estimates(self) -> Blocks:
        fit, tables = self.fit, self.fit.summary().tables
        yield from attempted("The state diagram", self.diagram, tables)
        yield from (TableBlock(caption, table) for caption, table in tables.items())
        if 0 < len(fit.ratios()) <= _MOST_EFFECTS:
            caption = f"{fit.ratio_name}. Each is for one unit of its term, given the others."
            yield from drawn(caption, plot_forest, fit)
        for name in list(blocks_of(fit, False))[:_MOST_TERMS]:
            caption = f"The smooth {name}. The band is pointwise, and ticks mark the fitted values."
            yield from drawn(caption, plot_smooth, fit, name)
        for name in list(blocks_of(fit, True))[:_MOST_TERMS]:
            caption = f"The levels of {name}. Each is drawn towards 1, the more so with few events."
            yield from drawn(caption, plot_random_effects, fit, name)
        yield Notes(tuple(note for note in fit.notes if note not in fit.sample.notes))

    def predictions(self) -> Iterable[Block]:
        return ()

    def checks(self) -> Iterable[Block]:
        return ()

    def terms(self) -> Blocks:
        """A test of each term, if there are some and not too many."""
        columns = {column for e in self.fit.equations for column in e.encoder.columns}
        if 0 < len(columns) <= _MOST_TERMS:
            yield from attempted("Tests of the terms", self._terms)

    def _terms(self) -> Blocks:
        kind = kind_of_test(self.fit)
        tables = {f"{kind} of each term, given the others": term_tests(self.fit)}
        yield from laid_out(Summary(f"{kind}s", tables=tables))
        how = "likelihood ratio"
        if not has_likelihood_ratio(self.fit):
            how = "a Wald test"
            if len(self.fit.variances):
                how += ", with the restricted likelihood ratio for any variance"
        elif self.fit.estimate.n_clusters is not None:
            how += ", with Rao and Scott's correction"
        yield Method(f"Each term was tested given the others by {how}.")

    def tested(
        self, name: str, test: Callable[[], TestResult], method: str, remedy: str | None
    ) -> Blocks:
        """A test, its sentence for the methods, and if it rejects a concern with the `remedy`."""
        return attempted(name, lambda: judged(test(), method, remedy))


def judged(test: TestResult, method: str, remedy: str | None) -> Blocks:
    for block in laid_out(test.summary()):
        if isinstance(block, TableBlock) and {"transition", "estimate"} <= set(block.frame.columns):
            block = TableBlock(f"{test.name}: hazard ratios", block.frame)
        yield block
    if (count := test.details.get("replicates")) and np.isclose(test.pvalue, 1 / (count + 1)):
        yield Notes((f"This p-value is the smallest that {count} simulations can give.",))
    if not np.isnan(test.pvalue):
        yield Method(method)
    if remedy and test.pvalue <= LEVEL:
        pvalue = "< 0.0001" if test.pvalue < 1e-4 else f"= {test.pvalue:.2g}"
        yield Concern(f"{test.name} (p {pvalue})", remedy)


def _as_matrix(table: pd.DataFrame, states: tuple[str, ...]) -> pd.DataFrame:
    if "transition" in table:
        pairs = list(map(endpoints, table["transition"]))
    else:
        pairs = list(zip(table["from"], table["to"], strict=True))
    names = list(dict.fromkeys(name for pair in pairs for name in pair))
    if set(names) <= set(states):  # or else some are phases
        names = list(states)
    matrix = pd.DataFrame(0.0, names, names)
    for pair, value in zip(pairs, table["estimate"], strict=True):
        # A transition of the model keeps its arrow when it is estimated at 0.
        matrix.loc[pair] = value if value > 0 or "transition" not in table else NEXT_TO_NOTHING
    return matrix
