"""Whom a prediction is for: their covariates, where they start, and how they go on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from sojourn.arguments import Start
from sojourn.data.bouts import Bouts
from sojourn.data.clock import Clock
from sojourn.data.columns import numbers
from sojourn.data.intervals import Intervals
from sojourn.data.labels import coded, matching, recoded
from sojourn.data.panel import Panel, as_panel
from sojourn.data.spans import spread
from sojourn.data.table import Table, as_frame, new_rows
from sojourn.data.terms import population_weights, term_weights
from sojourn.data.weights import Weighted
from sojourn.errors import DataError, ModelError
from sojourn.formulas.design import not_given
from sojourn.formulas.path import PERIOD, CovariatePath
from sojourn.notes import left_out, option, warn
from sojourn.processes.process import as_distribution
from sojourn.results.prediction.blocks import Block
from sojourn.wording import choices, counted, quoted

if TYPE_CHECKING:
    from sojourn.results.states import StateFit

Ageing = bool | str | Iterable[str] | Mapping[str, float] | None
_MOST_CHANGES = 4096


@dataclass(frozen=True, eq=False)
class People:
    """One row of `path` each. They start from `initial`, or else from their `history`."""

    fit: "StateFit"
    path: CovariatePath
    initial: np.ndarray | None = None  # (rows, K)
    history: Intervals | None = None
    are_subjects: bool = False  # of a panel or of bouts

    @classmethod
    def of(
        cls, fit: "StateFit", newdata: object, history: object, start: Start, start_time: Any
    ) -> "People":
        if history is not None:
            if not (newdata is None and start is None and start_time is None):
                raise ModelError("A history gives the covariates and the start, so give it alone.")
            return cls._at_last_visits(fit, _read(fit, history))
        if isinstance(newdata, Panel):
            kept = _read(fit, newdata)
            kept = kept.take(kept.firsts)
            if start is None and start_time is None:
                return cls._at_last_visits(fit, kept)
            table = kept.panel.table
            start_time = kept.panel.times if start_time is None else start_time
        elif isinstance(newdata, Bouts):  # each record, as it begins
            firsts = np.diff(newdata.record, prepend=-1) != 0
            table = newdata.table.take(firsts)
            if start_time is None and not fit.dynamics.remembers_stay:
                start_time = newdata.start[firsts]
        else:
            table = new_rows(newdata)
            if fit.dynamics.cuts and table.has(PERIOD):
                raise ModelError(
                    f"The {PERIOD} follows from the time, so it cannot be given. Say where each "
                    f"prediction starts with {option('start_time')} or a column "
                    f"{fit.clock.time!r}."
                )
        initial = starting_probabilities(table, start, fit.states)
        are_subjects = isinstance(newdata, Panel | Bouts)
        return cls(fit, _placed(fit, table, start_time), initial, None, are_subjects)

    @classmethod
    def _at_last_visits(cls, fit: "StateFit", history: Intervals) -> "People":
        panel, lasts = history.panel, history.lasts
        return cls(
            fit, _placed(fit, panel.table.take(lasts), panel.times[lasts]), None, history, True
        )

    def __len__(self) -> int:
        return len(self.path)

    @property
    def table(self) -> Table:
        return cast(Table, self.path.table)

    @property
    def names(self) -> tuple[str, np.ndarray]:
        """The column that identifies each person in the results."""
        if not self.are_subjects or self.table.id is None:
            return "row", np.arange(len(self))
        return "id", self.table.column(self.table.id).to_numpy()

    def shares(self, weights: Any) -> np.ndarray:
        """Each person's share of an average. A panel's subjects keep the weights of the fit."""
        if weights is None:
            own = self.fit.sample.weights
            weights = population_weights(self.table, own) if own and self.are_subjects else 1.0
            self._warn_of_repeats()
        elif isinstance(weights, Weighted):
            weights = term_weights(self.table, weights)
        values = _by_row(self.table, weights, "weights")
        if (values < 0).any() or not values.any():
            raise DataError("weights should not be negative, nor all 0.")
        return np.asarray(values / values.sum())

    def _warn_of_repeats(self) -> None:
        name = getattr(self.fit, "subject", None) or "id"
        if self.table.has(name) and (count := self.table.column(name).nunique()) < len(self):
            subjects = option("baseline", True, "the Panel or Bouts itself as newdata")
            warn(
                f"The average is over {len(self):,} rows, which {name!r} shows to be of "
                f"{counted(count, 'subject')}. To count each once, give {subjects}."
            )

    def under(self, scenario: object) -> "People":
        """The same people with some covariates set, from the start of the prediction on."""
        if not isinstance(scenario, Mapping):
            raise ModelError(
                f"A scenario sets covariates, as in {{'treated': 1}}; not {scenario!r}."
            )
        values = {covariate(name, self.fit): value for name, value in scenario.items()}
        table, time = with_values(self.table, values), matching(self.fit.clock.time, list(values))
        times = self.fit.clock.times_in(table, time) if time else self.path.times
        return replace(self, path=replace(self.path, table=table, times=times))

    def following(self, ageing: Ageing, path: object, time_in_state: float) -> "People":
        """The same people with covariates that advance, or that change at set times."""
        fit, clock = self.fit, self.fit.clock
        changes = pd.DataFrame() if path is None else _read_changes(path, fit)
        given = stated_growth(ageing, fit)
        if both := [name for name in given if name in changes]:
            raise ModelError(f"{both[0]!r} is in both ageing and path. Choose one.")
        usual = {name: clock.advancing.get(name, 0.0) for name in fit.process_columns}
        growth = {} if ageing is False else usual | given
        growth = {name: rate for name, rate in growth.items() if rate and name not in changes}
        if absent := [c for c in fit.process_columns if not (self.table.has(c) or c in changes)]:
            when = f" Give the time as {option('start_time')}." * bool(matching(clock.time, absent))
            raise DataError(not_given(absent, (e.encoder for e in fit.equations)) + when)
        lag = {name: clock.lag for name in growth if name not in fit.dynamics.advancing}
        moving = replace(
            self.path, growth=growth, lag=lag, changes=changes, time_in_state=time_in_state
        )
        return replace(self, path=moving)

    def block(self, rows: np.ndarray) -> Block:
        fit, history, path = self.fit, self.history, self.path.take(rows)
        if history is None:
            return Block(fit, path, cast(np.ndarray, self.initial)[rows])
        if len(rows) < len(self):
            firsts, lasts = self._records
            record, place = spread(lasts[rows] - firsts[rows] + 1)
            history = history.take(firsts[rows][record] + place)
        return Block(fit, path, fit.continued(history))

    @cached_property
    def _records(self) -> tuple[np.ndarray, np.ndarray]:
        history = cast(Intervals, self.history)
        return history.firsts, history.lasts


def covariate(name: object, fit: "StateFit") -> str:
    """The model's spelling of a covariate. One that it does not use is an error."""
    found = matching(str(name), fit.process_columns)
    if found is None:
        raise ModelError(
            f"The model has no covariate {name!r}. {choices(str(name), fit.process_columns)}"
        )
    return found


def with_values(table: Table, values: Mapping[str, Any]) -> Table:
    """The table with these columns set or added, each to one value or one for each row."""
    columns = {}
    for name, value in values.items():
        if np.ndim(value) and len(value) != len(table):
            raise ModelError(f"Give {name!r} one value, or one for each of {len(table):,} rows.")
        columns[name] = np.asarray(value) if np.ndim(value) else np.full(len(table), value)
    return table.with_columns(columns)


def _read(fit: "StateFit", panel: object) -> Intervals:
    """Up to each subject's last real row: a forecast does not know who will be found alive."""
    kept = fit.intervals(as_panel(panel))
    if kept.added.any():
        kept = kept.take(np.flatnonzero(~kept.added))
    if count := kept.source.n_subjects - kept.panel.n_subjects:
        lost = kept.source.table.where(~np.isin(kept.source.subject, kept.panel.subject))
        warn(left_out(count, "with no usable visit", lost, "subject"))
    return kept


def _placed(fit: "StateFit", table: Table, start_time: Any) -> CovariatePath:
    """The rows on the data's clock: at `start_time`, or at their time column, or else at 0."""
    clock = fit.clock
    time = matching(clock.time, fit.process_columns)
    if not (time or fit.dynamics.cuts):
        return fit.path(
            table, _by_row(table, 0.0 if start_time is None else start_time, "start_time", clock)
        )
    if start_time is None and table.has(clock.time):
        start_time = clock.time
    elif start_time is None and clock.span[0] == 0:
        start_time = 0.0
    if start_time is None:
        if not time and clock.begins_late:
            raise ModelError(
                f"The rates change at cuts, and the data's times begin at {clock.span[0]:g}. Say "
                f"where each prediction starts with {option('start_time')} or a column "
                f"{clock.time!r}."
            )
        return fit.path(table)
    times = _by_row(table, start_time, "start_time", clock)
    return fit.path(table.with_columns({time: times} if time else {}), times)


def stated_growth(ageing: Ageing, fit: "StateFit") -> dict[str, float]:
    """A column that is only named grows as it did in the fitted data, or else by 1."""
    known = fit.clock.advancing
    try:
        if ageing is None or isinstance(ageing, bool):
            return {}
        if not isinstance(ageing, Mapping):
            names = [
                covariate(name, fit) for name in ([ageing] if isinstance(ageing, str) else ageing)
            ]
            return {name: known.get(name, 1.0) for name in names}
        given = {covariate(name, fit): float(rate) for name, rate in ageing.items()}
    except (TypeError, ValueError):
        raise ModelError("ageing should be a column's name, or as in {'age': 1/12}.") from None
    for name in () if fit.clock.step else fit.dynamics.advancing:
        if given.get(name) and not np.isclose(given[name], known[name], 0.01, 0.0):
            raise ModelError(
                f"{name!r} advances by {known[name]:.4g} per unit of time in this model."
            )
    return given


def _read_changes(path: object, fit: "StateFit") -> pd.DataFrame:
    table = Table(as_frame(path))
    times, clock = numbers(table, "time"), table.resolve("time")
    if not (0 < len(times) <= _MOST_CHANGES and times[0] == 0 and (np.diff(times) > 0).all()):
        example = option("path", {"time": [0, 2], "treated": [0, 1]})._replace(typed="time=0,2")
        raise ModelError(
            f"A path's times should start at 0 and increase, and number {_MOST_CHANGES:,} at "
            f"most, as in {example}."
        )
    columns = {covariate(n, fit): table.column(n).to_numpy() for n in table.names if n != clock}
    return pd.DataFrame(columns, index=times)


def _by_row(table: Table, given: Any, name: str, clock: Clock | None = None) -> np.ndarray:
    """Numbers from a column's name, one number, or one for each row."""
    if isinstance(given, str):
        values = numbers(table, given) if clock is None else clock.times_in(table, given)
    else:
        try:
            values = np.broadcast_to(np.asarray(given, dtype=float), len(table))
        except (TypeError, ValueError):
            raise ModelError(
                f"{name} should be a column's name, a number, or one for each row."
            ) from None
    if (bad := ~np.isfinite(values)).any():
        raise DataError(f"{name} is missing or infinite at {table.where(bad)}.")
    return values


def starting_probabilities(table: Table, start: Start, states: tuple[str, ...]) -> np.ndarray:
    """From a state, probabilities by state, or the name of a column of states."""
    if start is None:
        raise ModelError(
            f"Give {option('start')}: one of {quoted(states, 12)}, probabilities by state, or a "
            "column."
        )
    if not isinstance(start, str) or matching(start, states) or not table.has(start):
        return np.broadcast_to(as_distribution(start, states), (len(table), len(states)))
    codes, labels = coded(table.column(start))
    codes = recoded(codes, [matching(name, states) for name in labels], states)
    if (codes < 0).any():
        raise DataError(
            f"{start!r} is missing or not one of {quoted(states, 12)} at {table.where(codes < 0)}."
        )
    return np.asarray(np.eye(len(states))[codes])
