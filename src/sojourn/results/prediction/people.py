"""Whom a prediction is for: their covariates, where they start, and their weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.columns import numbers
from sojourn.data.labels import coded, matching, recoded
from sojourn.data.panel import Panel, as_panel
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.formulas.equations import Covariates
from sojourn.notes import option, warn
from sojourn.processes.markov import MarkovProcess
from sojourn.processes.piecewise import PiecewiseProcess, joined
from sojourn.processes.process import Process, as_distribution
from sojourn.processes.smooth import SmoothProcess
from sojourn.results.prediction.blocks import Block
from sojourn.results.prediction.courses import Course, covariate, with_values
from sojourn.results.records import rebuilt, weight_column
from sojourn.results.states import StateFit, is_stepwise
from sojourn.wording import counted, quoted


@dataclass(frozen=True, eq=False)
class People:
    """One row of `table` each. They start from `initial`, or else from their `records`."""

    fit: StateFit
    table: Table
    start_times: np.ndarray
    initial: np.ndarray | None = None  # (rows, K)
    records: Panel | None = None
    subjects: np.ndarray | None = None  # their codes, if they come from a panel
    course: Course | None = None

    @classmethod
    def of(cls, fit: StateFit, newdata: Any, history: Any, start: Any, start_time: Any) -> "People":
        if history is not None:
            if not (newdata is None and start is None and start_time is None):
                raise ModelError("A history gives the covariates and the start, so give it alone.")
            return cls._from_records(fit, fit.aligned(as_panel(history)))
        if isinstance(newdata, Panel):
            newdata = fit.aligned(newdata)
            visits = fit.usable_visits(newdata)
            firsts = visits[np.diff(newdata.subject[visits], prepend=-1) != 0]
            _warn_of_absent(newdata, firsts)
            if start is None and start_time is None:
                return cls._from_records(fit, rebuilt(newdata, firsts))
            table, subjects = newdata.table.take(firsts), newdata.subject[firsts]
            start_time = newdata.times[firsts] if start_time is None else start_time
        else:
            table, subjects = fit.new_rows(newdata), None
        table, start_time = fit.placed(table, start_time)
        times = _by_row(table, 0.0 if start_time is None else start_time, "start_time")
        return cls(fit, table, times, _initial(table, start, fit.states), None, subjects)

    @classmethod
    def _from_records(cls, fit: StateFit, panel: Panel) -> "People":
        visits = fit.history_process(panel).visits
        table, subjects = panel.table.take(visits), panel.subject[visits]
        _warn_of_absent(panel, visits)
        return cls(fit, table, panel.times[visits], None, panel, subjects)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def names(self) -> tuple[str, np.ndarray]:
        """The column that identifies each person in the results."""
        if self.subjects is None or self.table.id is None:
            return "row", np.arange(len(self))
        return "id", self.table.column(self.table.id).to_numpy()

    def shares(self, weights: Any) -> np.ndarray:
        """Each person's share of an average. A panel's subjects keep the weights of the fit."""
        if weights is None:
            own = weight_column(self.fit)
            weights = own if own and self.subjects is not None and self.table.has(own) else 1.0
        values = _by_row(self.table, getattr(weights, "column", weights), "weights")
        if (values < 0).any() or not values.any():
            raise DataError("weights should not be negative, nor all 0.")
        return np.asarray(values / values.sum())

    def under(self, scenario: Any) -> "People":
        """The same people with some covariates set, from the start of the prediction on."""
        if not isinstance(scenario, Mapping):
            raise ModelError(
                f"A scenario sets covariates, as in {{'treated': 1}}; not {scenario!r}."
            )
        values = {covariate(name, self.fit): value for name, value in scenario.items()}
        changed = replace(self, table=with_values(self.table, values))
        clock = matching(getattr(self.fit, "time", ""), list(values))
        if clock and (times := self.fit.placed(changed.table, None)[1]) is not None:
            changed = replace(changed, start_times=times)
        if not values or self.records is None or is_stepwise(self.fit):
            return changed
        if isinstance(self.example, MarkovProcess | PiecewiseProcess | SmoothProcess):
            return replace(changed, course=Course.of(self.fit, None, None))
        if clock:
            raise ModelError(f"A scenario cannot set {clock!r}, the time of this history.")
        # The history shapes the process too, so it is told again with another last row.
        records, columns = self.records, {}
        for name in values:
            cells = records.table.column(name).to_numpy(dtype=object, copy=True)
            cells[self.fit.history_process(records).visits] = changed.table.derived[name]
            columns[name] = pd.Series(cells).infer_objects().array
        return replace(changed, records=rebuilt(records, np.arange(len(records)), columns))

    def following(self, ageing: Any, path: Any) -> "People":
        """The same people with covariates that change."""
        course = Course.of(self.fit, ageing, path)
        if not (course.speeds or course.changes.size):
            return self  # the process advances them all by itself
        moving = replace(self, table=course.opening(self.table), course=course)
        return replace(moving, course=replace(course, step=moving.example.step))

    @cached_property
    def example(self) -> Process:
        """The first person's process at the estimates."""
        return self.block(np.arange(1)).process_at(self.fit.estimate.coefficients[None])[0]

    def block(self, rows: np.ndarray) -> Block:
        fit, table, times = self.fit, self.table.take(rows), self.start_times[rows]
        course, records = self.course, self.records
        if records is not None and self.subjects is not None and len(rows) < len(self):
            records = rebuilt(records, _visits_of(records, self.subjects[rows]))
        start: Any = self.initial[rows] if records is None else fit.history_process(records).at  # type: ignore[index]
        if is_stepwise(fit):
            changes: Any = ({}, None) if course is None else (course.speeds, course.changes)
            process = fit.stepwise(table, times, records, *changes)
        elif records is not None and course is None:
            return Block(fit, None, start, times)
        else:
            cuts = None if course is None else course.cuts
            tables = table if course is None else course.tables(table)
            if type(covariates := fit.covariates(tables)) is Covariates:
                return Block(fit, covariates, start, times, cuts)
            # These covariates carry more than their predictors, so each piece has its own.
            runs = np.arange(len(tables)).reshape(-1, len(rows))
            pieces = (
                [covariates] if len(runs) == 1 else [fit.covariates(tables.take(r)) for r in runs]
            )
            process = partial(_joined, fit, pieces, times, cuts)
        return Block(
            fit, None, lambda c: (process(c), start(c)[1] if callable(start) else start), times
        )


def _warn_of_absent(panel: Panel, visits: np.ndarray) -> None:
    """`visits` has one for each subject who can be predicted."""
    if count := panel.n_subjects - len(visits):
        lost = panel.table.where(~np.isin(panel.subject, panel.subject[visits]))
        message = f"Left out {counted(count, 'subject')} with no usable visit: {lost}."
        warn(message)


def _joined(
    fit: StateFit,
    pieces: list[Covariates],
    start_times: np.ndarray,
    cuts: np.ndarray | None,
    coefficients: np.ndarray,
) -> Process:
    processes = [
        fit.process_from(p.predictors(coefficients)).starting_at(start_times) for p in pieces
    ]
    return processes[0] if cuts is None or not len(cuts) else joined(processes, cuts)


def _visits_of(panel: Panel, subjects: np.ndarray) -> np.ndarray:
    begin, end = np.searchsorted(panel.subject, [subjects[0], subjects[-1] + 1])
    return np.asarray(begin + np.flatnonzero(np.isin(panel.subject[begin:end], subjects)))


def _by_row(table: Table, given: Any, name: str) -> np.ndarray:
    """Numbers from a column's name, one number, or one for each row."""
    if isinstance(given, str):
        values = numbers(table, given)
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


def _initial(table: Table, start: Any, states: tuple[str, ...]) -> np.ndarray:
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
