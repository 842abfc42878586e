"""Whom a prediction is for: their covariates, where they start, and their weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sojourn.data.columns import numbers
from sojourn.data.labels import coded, matching, recoded
from sojourn.data.panel import Panel, as_panel
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.models.equations import Covariates
from sojourn.models.prediction.blocks import Block
from sojourn.models.prediction.courses import Course, covariate, with_values
from sojourn.models.records import rebuilt, weight_column
from sojourn.processes.markov import MarkovProcess
from sojourn.processes.piecewise import PiecewiseProcess
from sojourn.processes.process import Process, as_distribution
from sojourn.wording import quoted

if TYPE_CHECKING:
    from sojourn.models.states import StateFit


@dataclass(frozen=True, eq=False)
class People:
    """One row of `table` each. They start from `initial`, or else from their `records`."""

    fit: "StateFit"
    table: Table
    start_times: np.ndarray
    initial: np.ndarray | None = None  # (rows, K)
    records: Panel | None = None
    subjects: np.ndarray | None = None  # their codes, if they come from a panel
    course: Course | None = None

    @classmethod
    def of(
        cls, fit: "StateFit", newdata: Any, history: Any, start: Any, start_time: Any
    ) -> "People":
        if history is not None:
            if not (newdata is None and start is None and start_time is None):
                raise ModelError("A history gives the covariates and the start, so give it alone.")
            return cls._from_records(fit, as_panel(history))
        if isinstance(newdata, Panel):
            visits = fit.usable_visits(newdata)
            firsts = visits[np.diff(newdata.subject[visits], prepend=-1) != 0]
            if start is None and start_time is None:
                return cls._from_records(fit, rebuilt(newdata, firsts))
            table, subjects = newdata.table.take(firsts), newdata.subject[firsts]
            start_time = newdata.times[firsts] if start_time is None else start_time
        else:
            table, subjects = fit.new_rows(newdata), None
        times = _by_row(table, 0.0 if start_time is None else start_time, "start_time")
        return cls(fit, table, times, _initial(table, start, fit.states), None, subjects)

    @classmethod
    def _from_records(cls, fit: "StateFit", panel: Panel) -> "People":
        visits = fit.history_process(panel).visits
        table, subjects = panel.table.take(visits), panel.subject[visits]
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
        course = self.course
        records, table = self.records, with_values(self.table, values)
        if values and records is not None:
            if self.is_markov:
                course = Course.of(self.fit, None, None, None)
            else:  # the past keeps its real covariates
                last, columns = self.fit.history_process(records).visits, {}
                for name in values:
                    cells = records.table.column(name).to_numpy(dtype=object, copy=True)
                    cells[last] = table.derived[name]
                    columns[name] = pd.Series(cells).infer_objects().array
                records = rebuilt(records, np.arange(len(records)), columns)
        return replace(self, table=table, records=records, course=course)

    @cached_property
    def example(self) -> Process:
        """The first person's process at the estimates."""
        return self.block(np.arange(1)).process_at(self.fit.estimate.coefficients[None])[0]

    @property
    def is_markov(self) -> bool:
        plain = type(self.fit.covariates(self.table.take(np.arange(1)))) is Covariates
        return plain and isinstance(self.example, MarkovProcess | PiecewiseProcess)

    def following(self, ageing: Any, path: Any) -> "People":
        """The same people with covariates that change."""
        first = np.arange(1)
        course = Course.of(self.fit, ageing, path, None)
        opening = replace(self, table=course.opening(self.table))
        step = replace(opening, course=course).example.step
        if self.fit.covariates_along(opening.table.take(first), course.speeds, course.changes):
            if self.records is not None and len(self.records) > len(self):
                raise ModelError("In this model, a history cannot be joined to ageing or a path.")
            course = replace(course, by_model=True)
        return replace(opening, course=replace(course, step=step))

    def block(self, rows: np.ndarray) -> Block:
        table, course, initial = self.table.take(rows), self.course, self.initial
        if initial is not None:
            start: Any = initial[rows]
        elif self.records is not None and self.subjects is not None:
            records = self.records
            if len(rows) < len(self):
                records = rebuilt(records, _visits_of(records, self.subjects[rows]))
            start = self.fit.history_process(records).at
        if course is None:
            covariates = None if initial is None else self.fit.covariates(table)
            return Block(self.fit, covariates, start, self.start_times[rows])
        if along := self.fit.covariates_along(table, course.speeds, course.changes):
            return Block(self.fit, along, start, self.start_times[rows])
        covariates = self.fit.covariates(course.tables(table))
        if type(covariates) is not Covariates:
            raise ModelError("This model's covariates cannot be given a path.")
        return Block(self.fit, covariates, start, self.start_times[rows], course.cuts)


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
            f"Give start=: one of {quoted(states, 12)}, probabilities by state, or a column."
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
