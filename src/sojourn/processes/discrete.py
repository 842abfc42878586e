"""A Markov chain in discrete time with constant probabilities."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Label, Labels, SquareMatrix, Start
from sojourn.data.graph import (
    as_labels,
    edges,
    endpoints,
    parse_transitions,
    state_index,
    states_of,
)
from sojourn.data.labels import label
from sojourn.data.matrices import rounding_slack
from sojourn.data.waves import as_step
from sojourn.errors import ModelError
from sojourn.kernels.chain import walk_chain
from sojourn.processes.markov import MarkovProcess
from sojourn.processes.process import Schedule, as_times
from sojourn.processes.steps import steps_between, whole_steps
from sojourn.summary import Summary


class DiscreteProcess(MarkovProcess):
    """A chain that moves once every `step`. All times, given or returned, are in that unit.

    A state counts as occupied from its wave until the next. At an infinite time, occupancy is the
    long-run proportion of time, which a periodic chain has too.

    Parameters
    ----------
    matrix
        With rows = from: a labelled frame, an array (K, K), a stack (n, K, K) with one for each row
        of covariates, or probabilities by `"from->to"`, where staying takes the rest.
    states
        The labels of an array; by default 0, 1, ...
    step
        The time between waves.

    Examples
    --------
    >>> import sojourn as sj
    >>> chain = sj.DiscreteProcess({"dry->wet": 0.25, "wet->dry": 0.5})
    >>> float(chain.mean_first_passage("wet")["dry"])
    4.0
    """

    def __init__(
        self, matrix: SquareMatrix, states: Sequence[Label] | None = None, *, step: float = 1.0
    ) -> None:
        self.matrices, self.states = as_matrices(matrix, states)
        self.step = as_step(step) or 1.0

    def __repr__(self) -> str:
        if self.n_rows > 1:
            return f"<DiscreteProcess: {len(self.states)} states, {self.n_rows:,} rows>"
        return f"DiscreteProcess with step {self.step:g}\n{self.transition_matrix(self.step)}"

    @property
    def n_rows(self) -> int:
        return len(self.matrices)

    @cached_property
    def flows(self) -> np.ndarray:
        flows = distinct(self.matrices) * (1 - np.eye(len(self.states))) / self.step
        return np.broadcast_to(flows, self.matrices.shape)

    def for_rows(self, n_rows: int) -> "DiscreteProcess":
        """A process of one row as that many, which share its matrix in memory."""
        return self._with_matrices(self.matrices, n_rows)

    def _with_matrices(self, matrices: np.ndarray, n_rows: int) -> "DiscreteProcess":
        """For matrices that come from its own, and so need no checking."""
        process = object.__new__(DiscreteProcess)
        process.matrices = np.broadcast_to(matrices, (n_rows, *matrices.shape[1:]))
        process.states, process.step = self.states, self.step
        return process

    def _stepped(
        self, initial: np.ndarray, times: np.ndarray, discount: float | None
    ) -> np.ndarray:
        """Occupancy, or with a discount its sum, carried from each finite time to the next."""
        steps = whole_steps(times[np.isfinite(times)], self.step)
        values = np.zeros((self.n_rows, len(times), len(self.states)))
        now = np.broadcast_to(initial, values[:, 0].shape)[:, None]
        shrink = np.exp(-(discount or 0.0) * self.step)
        total, last_gap = np.zeros(now.shape), -1
        for index, gap in enumerate(map(int, np.diff(steps, prepend=0))):
            if gap != last_gap:
                power, series = _power(
                    distinct(self.matrices), gap, None if discount is None else shrink
                )
            if discount is not None:
                total = total + self.step * shrink ** (steps[index] - gap) * (now @ series)
            now, last_gap = now @ power, gap
            values[:, index] = (now if discount is None else total)[:, 0]
        return values

    def stopped_at(self, targets: np.ndarray) -> "DiscreteProcess":
        matrices = np.where(targets[:, None], np.eye(len(targets)), distinct(self.matrices))
        return self._with_matrices(matrices, self.n_rows)

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        steps, size = steps_between(schedule, self.step), len(self.states)
        bounds, after = distinct(self.matrices).cumsum(axis=2), np.tile(np.arange(size), (size, 1))
        states, row = schedule.states.astype(np.int64), schedule.row.astype(np.int64) % len(bounds)
        absorbing = ~distinct(self.flows).any(axis=(0, 2))
        walk_chain(bounds, after, absorbing, row, schedule.opens, steps, rng, states)
        return schedule.times.astype(float), states

    def periods(self) -> pd.Series:
        """The period of each state's class; missing for a state that cannot be returned to."""
        from scipy.sparse.csgraph import shortest_path

        possible = np.asarray((self.matrices > 0).any(axis=0))
        periods = np.zeros(len(self.states), dtype=int)
        for members in self._classes:
            inside = possible[np.ix_(members, members)]
            level = shortest_path(inside, unweighted=True, indices=0).astype(int)
            source, target = np.nonzero(inside)
            periods[members] = np.gcd.reduce(level[source] + 1 - level[target])
        result = pd.Series(periods, self._labels("state"), dtype="Int64", name="period")
        return result.mask(periods == 0)

    def mean_recurrence(self) -> pd.Series:
        """The mean time until each state is next occupied; infinite if it is transient."""
        with np.errstate(divide="ignore"):
            return self._by_state(self.step / self._stationary().sum(axis=1), "mean_recurrence")

    def hitting_probabilities(self) -> pd.DataFrame:
        """The probability of being in each state (column) at some later wave, from each state
        (row).

        The diagonal is the probability of a return, where `passage_probabilities` has 1.
        """
        each = np.eye(len(self.states))
        matrix = self._only(self.matrices)
        ever = np.transpose([self.stopped_at(e > 0).long_run_occupancy(each) @ e for e in each])
        return self._square((matrix @ ever)[:, None])

    def first_passage(self, to: Labels, times: ArrayLike, *, start: Start) -> pd.Series:
        """The probability that any of the states `to` is first occupied at each time after the
        start.

        From a start among them, this is the distribution of the time to return.

        Parameters
        ----------
        to
            One state or several.
        times
            Times from the start.
        start
            A state, or probabilities by state.
        """
        targets, asked = self.mask(to), as_times(times)
        ordered, back = np.unique(np.maximum(asked - self.step, 0), return_inverse=True)
        steps = whole_steps(asked, self.step)
        after_one = self.distribution(start) @ self.matrices
        # The probability of arriving next from wherever the targets are still avoided: no
        # subtraction.
        waiting = self.stopped_at(targets).occupancies(
            after_one * ~targets, np.maximum(ordered - self.step, 0)
        )
        arriving = (waiting * ~targets) @ self.matrices[:, :, targets].sum(axis=2, keepdims=True)
        probabilities = np.select(
            [steps == 1, np.isfinite(steps) & (steps > 1)],
            [self._only(after_one)[targets].sum(), self._only(arriving)[back, 0]],
        )
        return pd.Series(probabilities, pd.Index(asked, name="time"), name="first_passage")

    def time_to_absorption(self) -> pd.DataFrame:
        """The mean and standard deviation of the time to reach a recurrent class."""
        transient = self._transient
        visits = self._only(self._fundamental(transient))
        mean = visits.sum(axis=1)
        variance = 2 * visits @ mean - self.step * mean - mean**2
        return pd.DataFrame(
            {"mean": mean, "sd": np.sqrt(np.maximum(variance, 0.0))},
            self._labels("state")[transient],
        )

    def fundamental_matrix(self) -> pd.DataFrame:
        """The expected number of waves in each transient state (column), the first included."""
        transient = self._transient
        return pd.DataFrame(
            self._only(self._fundamental(transient)) / self.step,
            self._labels("from")[transient],
            self._labels("to")[transient],
        )

    def describe(self) -> Summary:
        """The classes with their periods, where the chain settles, and how it gets there."""
        classes = {s: "+".join(own) for own in self.communicating_classes() for s in own}
        periods, recurrent = self.periods(), ~self._transient
        states = pd.DataFrame(
            {
                "class": [classes[state] for state in self.states],
                "period": periods.astype(object).where(periods.notna(), None),
                "mean stay": self.mean_sojourn(),
            }
        )
        shares = self.stationary_distributions().sum()
        settled = states.assign(share=shares, **{"mean recurrence": self.mean_recurrence()})
        ends = self.absorption_probabilities().add_prefix("ends in ")
        passing = states.join(self.time_to_absorption().add_suffix(" time to end")).join(ends)
        tables = {
            "Recurrent states, with their long-run share of their class": settled[recurrent],
            "Transient states": passing[~recurrent],
        }
        if len(self._classes) == 1:
            tables = {name: table.drop(columns="class") for name, table in tables.items()}
        cycles = "The chain is periodic: forecasts cycle for ever around the long-run shares."
        return Summary(
            "The chain in the long run",
            {"classes": len(self._classes), "recurrent classes": len(self._closed)},
            {name: table.reset_index() for name, table in tables.items()},
            notes=([cycles] if (periods[recurrent] > 1).any() else []),
        )


def distinct(stack: np.ndarray) -> np.ndarray:
    """The stack, or only its first matrix if all are that one in memory."""
    return stack[:1] if stack.strides[0] == 0 else stack


def _power(matrices: np.ndarray, count: int, shrink: float | None) -> tuple[np.ndarray, np.ndarray]:
    """`P^count` and, given `shrink`, the sum of `(shrink P)^k` for k < count, by doubling."""
    power = np.broadcast_to(np.eye(matrices.shape[1]), matrices.shape)
    series, done = np.zeros(matrices.shape), 0
    for bit in f"{count:b}":
        if done:
            if shrink is not None:
                series = series + shrink**done * (power @ series)
            power, done = power @ power, 2 * done
            power /= power.sum(axis=2, keepdims=True)  # or rounding would double each time
        if bit == "1":
            if shrink is not None:
                series = series + shrink**done * power
            power, done = power @ matrices if done else matrices, done + 1
    return power, series


def as_matrices(matrix: Any, states: Any = None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Any form that `DiscreteProcess` accepts, as a checked stack (n, K, K) and its states."""
    names = as_labels(states)
    if isinstance(matrix, Mapping):
        matrix, names = _from_transitions(matrix, names)
    elif isinstance(matrix, pd.DataFrame):
        names = names or as_labels(matrix.index)
        rows, columns = ([label(name) for name in axis] for axis in matrix.axes)
        if not sorted(rows) == sorted(columns) == sorted(names):
            raise ModelError("The matrix should have each state once as a row and as a column.")
        matrix = matrix.iloc[[rows.index(s) for s in names], [columns.index(s) for s in names]]
    try:
        stack = np.array(matrix, dtype=float, ndmin=3)
    except (TypeError, ValueError):
        raise ModelError("A transition matrix should be a square table of numbers.") from None
    names = names or as_labels(range(stack.shape[-1]))
    if stack.shape[1:] != (len(names), len(names)) or not stack.size:
        raise ModelError(
            f"A transition matrix for {len(names)} states is square and of that size, not "
            f"{stack.shape[-2]} by {stack.shape[-1]}."
        )
    totals = stack.sum(axis=2, keepdims=True)
    whole = 100 if np.allclose(totals, 100, atol=5) else 1  # percentages
    slack = 1e-6 if len(stack) > 1 else rounding_slack(stack / whole)
    if (bad := ~((np.abs(totals[..., 0] / whole - 1) < slack) & (stack >= 0).all(axis=2))).any():
        raise ModelError(
            f"The probabilities from {names[np.nonzero(bad)[1][0]]!r} should not be negative and "
            f"should sum to 1, but sum to {totals[bad][0, 0]:.7g}. Rows are the states moved from."
        )
    return stack / totals, names


def _from_transitions(
    probabilities: Mapping[Any, Any], states: tuple[str, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    transitions = parse_transitions(list(probabilities), staying=True)
    if len(transitions) != len(probabilities):
        raise ModelError("Give each transition once, with its own probability.")
    states = states or states_of(transitions)
    for transition in transitions:
        for state in endpoints(transition):
            state_index(state, states)
    source, target = edges(transitions, states)
    values = np.array(np.broadcast_arrays(*map(np.atleast_1d, probabilities.values())), dtype=float)
    stack = np.zeros((values.shape[1], len(states), len(states)))
    stack[:, source, target] = values.T
    rest = np.setdiff1d(np.arange(len(states)), source[source == target])
    left = 1 - stack[:, rest].sum(axis=2)
    stack[:, rest, rest] = np.where(left < 1e-15, 0.0, left)
    return stack, states
