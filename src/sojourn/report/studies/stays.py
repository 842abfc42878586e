"""What the reports on continuous records share, whether of bouts or of event histories."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Start
from sojourn.checks.proportional_hazards import proportional_hazards_test
from sojourn.data.bouts import Bouts
from sojourn.data.columns import missing
from sojourn.data.graph import ARROW, endpoints
from sojourn.data.labels import categorical
from sojourn.data.terms import subpopulation_of
from sojourn.formulas.equations import Equation
from sojourn.models.bouts.cox_fit import BaselineFit
from sojourn.report.blocks import Blocks
from sojourn.report.characteristics import Subjects
from sojourn.report.forecasts import AS_FIRST_SEEN, Outlook, default_times, sampled
from sojourn.report.phrases import span, unit_of
from sojourn.report.studies.study import StateStudy
from sojourn.results.penalised import blocks_of
from sojourn.results.words import joined
from sojourn.summary import Summary, cell
from sojourn.wording import listed

_MOST_KINDS = 12  # distinct rows of covariates, where each needs renewal equations of its own
_MOST_PEOPLE = 500
_FIRST_STATE = "(first state)"


class Stays(StateStudy):
    @cached_property
    def records(self) -> Bouts | None:
        if not isinstance(self.observed, Bouts):
            return None
        return subpopulation_of(self.observed, self.fit.sample.weights)  # type: ignore[arg-type,return-value]

    @property
    def main_equations(self) -> Sequence[Equation]:
        return tuple(self.fit.equations)

    def description(self) -> Summary | None:
        return None if self.records is None else self.records.describe(())

    @property
    def _follow_up(self) -> str:
        return f"time observed, in {unit_of(self.fit.clock)}"

    @cached_property
    def subjects(self) -> Subjects | None:
        if (records := self.records) is None:
            return None
        fit, firsts = self.fit, np.flatnonzero(np.diff(records.record, prepend=-1))
        states = categorical(records.codes[firsts], records.states)
        more: dict[str, Any] = {
            "first state": states.remove_unused_categories(),
            self._follow_up: np.add.reduceat(records.stop - records.start, firsts),
        }
        table = records.table.take(firsts).with_columns(more)
        names = [name for name in fit.covariate_names if name not in records.table.derived]
        return Subjects.of(table, [*names, *more], fit.sample.weights)

    def median_length(self) -> str:
        assert self.subjects is not None
        return span(float(f"{self.subjects.median(self._follow_up):.3g}"), unit_of(self.fit.clock))

    def event_counts(self) -> Mapping[str, int]:
        """By transition, and by the state that is left."""
        names = {*getattr(self.fit, "modelled", ()), *self.fit.transitions}
        found = {name: n for name, n in self.fit.events.items() if name in names and ARROW in name}
        for name, count in list(found.items()):
            origin = endpoints(name)[0]
            found[origin] = found.get(origin, 0) + count
        return found

    def default_times(self, records: Bouts) -> np.ndarray:
        lengths = np.bincount(records.record, records.length)
        return default_times(lengths, int(records.complete.sum()), None)

    def own_outlook(self) -> Outlook:
        fit, records, subjects = self.fit, self.records, self.subjects
        if records is None or subjects is None:
            return super().own_outlook()
        times = self.default_times(records) if self.asked.times is None else self.asked.times
        columns, noun = list(fit.process_columns), self.words.subject
        usable = np.flatnonzero(~missing(subjects.table, columns) & (subjects.copies > 0))
        table = subjects.table.take(usable)
        weights = (subjects.copies if subjects.weights is None else subjects.weights)[usable]
        people = pd.DataFrame({name: table.column(name).array for name in columns})
        people[_FIRST_STATE] = np.asarray(table.column("first state"), dtype=object)
        first: Start = self.asked.start
        if first is None:
            first = _FIRST_STATE if people[_FIRST_STATE].nunique() > 1 else people[_FIRST_STATE][0]
        whom = f"Predictions are averages over the first covariates of {{}} {noun}s." * bool(
            columns
        )
        how_many, is_typical = f"the {len(people):,}", False
        levels = {v.expression.column for v, _ in blocks_of(fit, True).values()}
        if len(people.drop_duplicates(columns or None)) > _MOST_KINDS:
            if isinstance(fit, BaselineFit) or fit.is_forward:
                if len(people.drop_duplicates()) > _MOST_PEOPLE:
                    chosen, how_many = sampled(len(people), _MOST_PEOPLE, self.seed)
                    people, weights = people.iloc[chosen], weights[chosen]
            elif columns:
                typical = {name: _typical(people[name]) for name in columns if name not in levels}
                people, is_typical = people.drop(columns=columns).assign(**typical), True
                values = listed((f"{name} = {cell(own)}" for name, own in typical.items()), 50)
                whom = f"Predictions are for a typical {noun} (medians and modes), with {values}."
                whom *= bool(typical)
        kind = people.groupby(list(people), sort=False, observed=True).ngroup()
        asked = {"newdata": people.drop_duplicates(), "weights": np.bincount(kind, weights)}
        if levels and is_typical:
            asked["random"] = "marginal"
            whom = joined(whom, "Random effects are averaged over.")
        elif levels:
            whom = joined(whom, "Each keeps its own random effects.")
        name = first if first != _FIRST_STATE else AS_FIRST_SEEN
        whom = whom.replace("{}", how_many, 1)
        is_typical &= bool(set(columns) - levels)
        return Outlook(fit, times, first, {str(name): first}, asked, whom, is_typical=is_typical)

    def proportional_hazards(self) -> Blocks:
        if any(equation.encoder.columns for equation in self.fit.equations):
            yield from self.tested(
                "The test of proportional hazards",
                partial(proportional_hazards_test, self.fit),
                "Proportional hazards were tested by Grambsch and Therneau's score test.",
                "Some effects change with time, so their hazard ratios are averages; Model checks "
                "shows which. An effect can vary with time (varying), or define strata.",
            )


def _typical(values: pd.Series) -> Any:
    """A value that occurs, since a number may be the code of a level."""
    if values.dtype.kind in "iuf":
        return values.quantile(0.5, interpolation="lower")
    return values.mode().iloc[0]
