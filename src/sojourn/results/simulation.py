"""Simulated panels from any fitted model of states."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.data import columns
from sojourn.data.columns import missing
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.notes import option
from sojourn.processes.process import Process, Schedule, carried_on
from sojourn.results.records import MOST_VISITS, fitted_panel, is_among, panel_from
from sojourn.results.schedules import Continuation
from sojourn.results.states import StateFit


def simulate(
    fit: StateFit,
    like: Panel | int | None,
    *,
    times: Any = None,
    start: Any = None,
    newdata: Any = None,
    seed: Any = None,
) -> Panel:
    """Simulate at the visits of a panel, or for new subjects seen at `times`.

    With a panel (by default the fitted one), each subject keeps their first state, visit times
    and covariates, and one who was absorbed goes on with visits like those of the others.
    Otherwise give `times`, `start`, and a number of subjects or `newdata` with a row for each;
    with both, subjects take the rows in turn. A record ends on absorption.
    """
    rng = np.random.default_rng(seed)
    if times is None:
        if not isinstance(like, Panel | None) or start is not None or newdata is not None:
            raise ModelError(
                f"To simulate new subjects, give {option('times')} and {option('start')}."
            )
        panel = (
            fitted_panel(fit, "Simulating the fitted visits") if like is None else fit.aligned(like)
        )
        return fit.simulator(panel)(rng)
    counted = isinstance(like, numbers.Integral)
    if start is None or not (counted or (like is None and newdata is not None)):
        raise ModelError(
            f"With {option('times')}, give {option('start')} and either a number of subjects or "
            f"{option('newdata')}."
        )
    table = fit.new_rows(newdata)
    n_subjects: Any = like if counted else len(table)
    if n_subjects * np.shape(np.atleast_1d(times))[-1] > MOST_VISITS:
        raise ModelError(f"At most {MOST_VISITS:,} visits can be simulated at once.")
    process = _process(fit, table)
    schedule = process.schedule(n_subjects, times, start, rng)
    when, states = _sampled(fit, process, schedule, rng)
    seen = states >= 0
    table = fit.moved_to(table.take(schedule.row[seen]), when[seen])
    table = table.with_columns({"id": schedule.subject[seen] + 1, "time": when[seen]})
    outcomes = fit.observe(table, states[seen], schedule.opens[seen], rng)
    recorded = _as_columns(outcomes, "state") | fit.type_columns((when != schedule.times)[seen])
    state = "state" if "state" in recorded else getattr(fit, "outcome", "state")
    return panel_from(table, ("id", "time", state), recorded)


def _sampled(
    fit: StateFit, process: Process, schedule: Schedule, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A state with no exits that is read with error does not end a record: that would reveal it."""
    when, states = process.sample(schedule, rng, process.mask(fit.exact_states))
    if fit.sees_states:
        return when, states
    return when, carried_on(states, process.mask(fit.absorbing_states))


def _as_columns(outcomes: Any, state: str) -> dict[str, Any]:
    return outcomes if isinstance(outcomes, dict) else {state: outcomes}


def _process(fit: StateFit, table: Table) -> Process:
    return fit.process_from(fit.covariates(table).predictors(fit.estimate.coefficients))


class Simulator:
    """Panels from a fit under the visit and censoring pattern of a real one."""

    def __init__(self, fit: StateFit, panel: Panel) -> None:
        self.fit, self.panel = fit, panel
        visits = fit.usable_visits(panel)
        lacking = missing(panel.table, fit.process_columns)[visits]  # only at the end of a record
        keep = ~lacking | (np.diff(panel.subject[visits], prepend=-1) == 0)
        if not keep.any():
            raise DataError("No visit has both a state and the model's covariates.")
        self._sources = visits[np.arange(len(visits)) - (lacking & keep)][keep]
        self._visits = visits = visits[keep]
        codes = fit.seen_states(panel)[visits]
        absorbed, exact = (
            is_among(codes, states, fit.states)
            for states in (fit.absorbing_states, fit.exact_states)
        )
        self._continuation = Continuation(
            panel.subject[visits], panel.times[visits], absorbed, exact
        )
        self._speeds = _speeds(panel, np.unique(self._sources), fit.process_columns)

    def draw(self, rng: np.random.Generator) -> Panel:
        fit, panel = self.fit, self.panel
        rows, times = self._continuation.draw(rng)
        sources = self._sources[rows]
        subject = panel.subject[sources]
        opens, states = np.diff(subject, prepend=-1) != 0, np.zeros(len(rows), dtype=np.int64)
        states[opens] = fit.first_states(panel, sources[opens], rng)
        if (unknown := sources[states < 0]).size:
            raise DataError(f"The first state is not known at {panel.table.where(unknown)}.")
        process = _process(fit, self._within_splines(self._table(sources, times)))
        schedule = Schedule(subject, times, np.arange(len(rows)), states)
        when, states = _sampled(fit, process, schedule, rng)
        seen = states >= 0
        table = self._table(sources[seen], when[seen])
        outcomes = fit.observe(self._within_splines(table), states[seen], opens[seen], rng)
        recorded = _as_columns(outcomes, panel.state) | fit.type_columns((when != times)[seen])
        return panel_from(table, (panel.id, panel.time, panel.state), recorded)

    def _table(self, sources: np.ndarray, times: np.ndarray) -> Table:
        """The covariates of these real visits, with any that run with time moved on to `times`."""
        table = self.panel.table.take(sources)
        later = times - self.panel.times[sources]
        moved = {n: columns.numbers(table, n) + speed * later for n, speed in self._speeds.items()}
        return replace(table, twins=None).with_columns({**moved, self.panel.time: times})

    def _within_splines(self, table: Table) -> Table:
        """A learned basis is not defined past the values that it was learned from."""
        variables = (v for e in self.fit.process_equations for v in e.encoder.variables)
        held = {}
        for variable in variables:
            name, state = variable.expression.columns[:1], variable.state
            if name and name[0] in table.derived and {"lower_bound", "upper_bound"} <= set(state):
                bounds = state["lower_bound"], state["upper_bound"]
                held[name[0]] = np.clip(table.derived[name[0]], *bounds)
        return table.with_columns(held)


def _speeds(panel: Panel, visits: np.ndarray, names: tuple[str, ...]) -> dict[str, float]:
    """The change per unit of time in each covariate that, like age, runs with the clock."""
    table, subject = panel.table.take(visits), panel.subject[visits]
    first = np.searchsorted(subject, subject)
    elapsed, speeds = panel.times[visits] - panel.times[visits[first]], {}
    for name in names:
        if table.column(name).dtype.kind in "fiu" and table.resolve(name) != panel.time:
            values = columns.numbers(table, name)
            gained = values - values[first]
            if (gained @ elapsed) ** 2 > 0.95 * (gained @ gained) * (elapsed @ elapsed) > 0:
                speeds[name] = float(gained @ elapsed / (elapsed @ elapsed))
    return speeds
