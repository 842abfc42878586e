"""What the fits of models for stays share: they have no visits, and count their events."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from sojourn.data.event_history import ENTERED
from sojourn.data.graph import endpoints
from sojourn.data.intervals import Intervals
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.formulas.equations import Equation
from sojourn.models.bouts.rows import factors_of
from sojourn.notes import option
from sojourn.results.dynamics import Dynamics, Simulated
from sojourn.results.states import StateFit
from sojourn.results.words import CENSORING

CLOCKS = ("forward", "reset")


def clock_in_words(is_forward: bool, stay: str) -> str:
    if not is_forward:
        return f"the time since the {stay} began (clock reset)"
    return (
        f"{'the time since time 0' if stay == 'stay' else 'the time of the record'} (clock forward)"
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StaysFit(StateFit):
    """A fit to `Bouts` or an `EventHistory`."""

    is_forward: bool = False
    events: dict[str, int] = field(default_factory=dict)  # by transition, and by level of a factor
    reads_entry: bool = False

    _internal = "is_forward events reads_entry stay_word"

    @property
    def stay_word(self) -> str:
        return self.sample.unit.removesuffix("s")

    @property
    def _censoring(self) -> str:
        if self.stay_word == "bout":
            return CENSORING
        return "Subjects were at risk from their entry until the end of their follow-up."

    def _dynamics(
        self, equations: tuple[Equation, ...], left: set[str], constant: Collection[str] = ()
    ) -> Dynamics:
        """The hazards out of the `constant` states do not change with time."""
        ageing = [state for state in self.states if state in left and state not in constant]
        entered = {endpoints(name)[1] for name in self.hazard_names}
        from_origin = tuple(state for state in ageing if state not in entered)
        return Dynamics(
            equations=equations,
            absorbing=tuple(state for state in self.states if state not in left),
            exact=self.states,
            censoring_codes=(),
            cuts=(),
            advancing=(),
            supplied=(),
            optional=(),
            unseen=(),
            sees_states=True,
            records_states=True,
            at_visits=False,
            by_predictors=True,
            row_wise=False,  # a shape or a baseline is the same for all the rows
            remembers_stay=not self.is_forward,
            from_origin=() if self.is_forward else from_origin,
            follows_clock=self.is_forward and bool(ageing),
        )

    def _refuse_entry_times(self) -> None:
        if self.reads_entry:
            raise ModelError(
                f"A model with {ENTERED!r} cannot predict, since later stays would each have their "
                "own. Use it to test the Markov assumption, and fit again without it."
            )

    def intervals(self, panel: Panel) -> NoReturn:
        since = option("start_time") if self.is_forward else option("bout_age")
        raise ModelError(
            "This fit is of continuous records, not of visits. To go on from a subject's last "
            f"{self.stay_word}, give {option('start')}, {since} and {option('newdata')}."
        )

    def continued(self, history: Intervals) -> NoReturn:
        self.intervals(history.panel)

    def simulator(self, like: Intervals) -> NoReturn:
        self.intervals(like.panel)

    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        return visits.as_seen(self.states)

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return ()

    def _with_references(self, ratios: pd.DataFrame) -> pd.DataFrame:
        """With each row's events, and a row for the reference level before each factor."""
        if not self.events or ratios.empty:
            return ratios
        before = {}
        for equation in self.equations:
            for factor in factors_of(equation):
                reference, *others = (f"{equation.name}:{c}" for c in factor.column_names(False))
                if others and reference not in equation.keys:
                    before[others[0]] = reference
        rows = {}
        for key, row in ratios.to_dict("index").items():
            if (base := before.get(str(key))) is not None:
                blank = dict.fromkeys(("lower", "upper", "pvalue"), np.nan)
                term = base.removeprefix(f"{row[ratios.columns[0]]}:")
                rows[base] = row | blank | {"term": term, "estimate": 1.0, "status": "reference"}
            rows[str(key)] = row
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(ratios.index.name)
        names = zip(table.index, table.iloc[:, 0], strict=True)
        table.insert(2, "events", [self.events.get(k, self.events.get(name)) for k, name in names])
        return table
