"""What a family of models of states tells the code that predicts, simulates and checks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.data.graph import ARROW, edges, reachable
from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.labels import categorical
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.estimation.intervals import Z_95
from sojourn.formulas.equations import Equation
from sojourn.formulas.path import Predictors, Unseen
from sojourn.kernels.panel import Graph
from sojourn.likelihoods.steps import DiscreteStep
from sojourn.processes.evolving import EvolvingProcess
from sojourn.processes.in_time import continuous_process
from sojourn.processes.memory import Memory
from sojourn.processes.process import Process

PREVIOUS = "previous_states"  # the optional covariate that gives the history before the start

# From the predictors at subjects' last visits: their process, and its start as (subjects, K).
# Where their records say no more than their last states do, it is only that start.
Continued = Callable[[Predictors], tuple[Process, np.ndarray]] | np.ndarray
Draw = Callable[[np.random.Generator], Panel]


class Dynamics(NamedTuple):
    """No field has a default, so that a new family must decide each."""

    equations: tuple[Equation, ...]  # that the process depends on
    absorbing: tuple[str, ...]  # the states that end a record
    exact: tuple[str, ...]  # the states whose entry is recorded when it happens
    censoring_codes: tuple[str, ...]
    cuts: tuple[float, ...]
    advancing: tuple[str, ...]  # the covariates that the likelihood itself moves between rows
    supplied: tuple[str, ...]  # names in formulas that the process supplies, such as the period
    optional: tuple[str, ...]  # columns that say more about the start, if they are given
    unseen: tuple[Unseen, ...]  # moves that are left out only because nobody made them
    sees_states: bool  # whether a recorded state is the true one
    records_states: bool  # whether the outcome is a state at all, and not a measurement
    at_visits: bool  # whether only entries to `exact` states mark the time of a transition
    by_predictors: bool  # whether the process depends on the coefficients only by the predictors
    row_wise: bool  # whether, beyond that, rows may have different coefficients
    remembers_stay: bool  # whether it matters how long the first sojourn has lasted
    from_origin: tuple[str, ...]  # the states where it does, and that no transition enters
    follows_clock: bool  # whether the hazards change with time, other than by covariates or cuts


class Simulated(NamedTuple):
    """Visits whose true states have been drawn."""

    table: Table
    states: np.ndarray
    opens: np.ndarray  # a mask of subjects' first visits
    entered: np.ndarray  # a mask of those that an exact entry brought forward
    outcome: str  # the state column
    shown: np.ndarray  # by the real visit that each stands for, as in `Intervals`

    def as_seen(self, states: tuple[str, ...]) -> dict[str, Any]:
        return {self.outcome: categorical(self.states, states)}

    def as_labels(self, seen: np.ndarray, scheme: Scheme) -> pd.Categorical:
        """A visit keeps its censoring code wherever the state `seen` is one that it covers."""
        is_code = (self.shown >= len(scheme.states)) & (self.shown < len(scheme.labels))
        codes = np.where(is_code & scheme.sets[self.shown, seen], self.shown, seen)
        return categorical(codes, scheme.labels)


def last_states(history: Intervals) -> np.ndarray:
    """Where subjects stand at their last visits, for a model that sees states, as (subjects, K)."""
    lasts = history.lasts
    if (unknown := lasts[history.codes[lasts] < 0]).size:
        raise DataError(f"The last state is not known at {history.panel.table.where(unknown)}.")
    return np.eye(len(history.scheme.states))[history.codes[lasts]]


def unseen_rates(intervals: Intervals) -> tuple[Unseen, ...]:
    """Where the transitions were taken from the data: the transitions that no path of them can
    make.
    """
    scheme = intervals.scheme
    codes, size = intervals.codes[intervals.begin], len(scheme.states)
    exposure = np.bincount(codes[codes >= 0], intervals.gaps[codes >= 0], size)
    lacking = ~reachable(np.asarray(scheme.allowed)) & (~scheme.absorbing & (exposure > 0))[:, None]
    return tuple(Unseen(r, s, Z_95**2 / exposure[r]) for r, s in np.argwhere(lacking).tolist())


def rate_process(
    predictors: Predictors,
    transitions: tuple[str, ...],
    states: tuple[str, ...],
    equations: Sequence[Equation],
    shifts: np.ndarray | None = None,
) -> Process:
    """The Markov process whose log rates are the `equations`.

    With `shifts` (transitions, classes, rows or 1), the rows come once for each class.
    """
    opened, n_rows, path = predictors.opened, predictors.n_rows, predictors.path

    def log_rates(rows: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        classes, rows = np.divmod(rows, n_rows)
        values = np.array(list(predictors.at(rows, elapsed, equations).values()))
        if shifts is not None:
            values += shifts[:, classes, rows % shifts.shape[2]]
        if not opened:
            return values
        moves = np.isfinite(values).any(axis=0)  # a stayer stays
        return np.vstack([values, *(np.where(moves, np.log(m.limit), -np.inf) for m in opened)])

    transitions += tuple(states[move.origin] + ARROW + states[move.target] for move in opened)
    size = n_rows * (1 if shifts is None else shifts.shape[1])
    return continuous_process(transitions, states, log_rates, size, path.jumps, bool(path.growth))


def logit_process(
    predictors: Predictors,
    transitions: tuple[str, ...],
    states: tuple[str, ...],
    equations: Sequence[Equation],
    shifts: np.ndarray,
) -> Process:
    """Like `rate_process`, for a chain whose log odds against staying are the `equations`."""
    size, path, n_rows = len(states), predictors.path, predictors.n_rows
    one = DiscreteStep.against_staying(Graph.of(*edges(transitions, states), size))
    step = path.step or 1.0

    def matrices(rows: np.ndarray, waves: np.ndarray, durations: np.ndarray) -> np.ndarray:
        classes, rows = np.divmod(rows, n_rows)
        values = list(predictors.at(rows, waves * step, equations).values())
        return np.moveaxis(one.matrices(values + shifts[:, classes, rows % shifts.shape[2]]), 2, 0)

    memory = Memory.of(np.arange(size)[:, None], np.ones(size), size)
    stuck = ~np.isin(np.arange(size), one.source[np.isfinite(shifts[:, 0, 0])])
    rows = n_rows * shifts.shape[1]
    return EvolvingProcess(
        states, memory, matrices, stuck, rows, step, not path.is_constant
    ).simplest()
