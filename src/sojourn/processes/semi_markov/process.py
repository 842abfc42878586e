"""A semi-Markov process with known parameters."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import ByTransition, Labels, Seed, Start, as_amount
from sojourn.data.bouts import Bouts
from sojourn.data.table import Rows, as_frame
from sojourn.errors import ModelError
from sojourn.notes import option
from sojourn.processes.continuous import ContinuousProcess
from sojourn.processes.process import Process, Schedule, as_times
from sojourn.processes.semi_markov import renewal
from sojourn.processes.semi_markov.duration import Duration, Law
from sojourn.processes.semi_markov.exits import Exits, read_exits
from sojourn.processes.semi_markov.paths import MOST_BOUTS, Paths
from sojourn.processes.semi_markov.simulation import path_rows
from sojourn.wording import counted, quoted


class RecordOptions(TypedDict, total=False):
    """The options of `simulate_bouts`."""

    duration: float | None
    n_bouts: int | None
    start: Start
    from_time: "Mapping[float, Simulable] | None"
    after_bout: "Mapping[int, Simulable] | None"
    covariates: Rows | None
    resolution: float
    seed: Seed


class SemiMarkovProcess(Process):
    """A process in which the hazard of leaving a state depends on how long it has lasted.

    Every answer is for a bout that begins at time 0.

    Parameters
    ----------
    durations
        By `"from->to"`: a `Duration`, or a number for a constant rate. The exits of a state
        compete, and the shortest wins. Or by state: the length of its bouts. States may differ in
        kind.
    destinations
        For states of that second kind, the probability of each `"from->to"`.
    states
        The states, in order.

    Examples
    --------
    >>> import sojourn as sj
    >>> process = sj.SemiMarkovProcess({"rest->walk": 0.5, "walk->rest": 0.25})
    >>> process.long_run().round(4).tolist()
    [0.3333, 0.6667]
    """

    _internal = "cumulative_hazards"
    _bout_age = 0.0  # how long the bout at time 0 has lasted, in a fit's predictions

    def __init__(
        self,
        durations: ByTransition[Duration | Law | ArrayLike],
        destinations: ByTransition[ArrayLike] | None = None,
        *,
        states: Labels = None,
    ) -> None:
        self.exits, self.states = read_exits(durations, destinations or {}, states)

    def __repr__(self) -> str:
        return f"<SemiMarkovProcess: {quoted(self.states)}; {counted(self.n_rows, 'row')}>"

    @property
    def n_rows(self) -> int:
        return self.exits.n_rows

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        values = self._values(initial, times, renewal.OCCUPANCY)
        return np.asarray(values / values.sum(axis=2, keepdims=True))

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        return self._values(initial, times, renewal.STAYS, discount)

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._values(initial, times, renewal.ENTRIES)

    def _values(
        self, initial: np.ndarray, times: np.ndarray, what: int, discount: float = 0.0
    ) -> np.ndarray:
        """Those at finite times are worked out once for each distinct row."""
        if self._bout_age:
            both = np.concatenate([0 * initial, initial], axis=-1)
            values = self._doubled(initial)._values(both, times, what, discount)
            return np.asarray(np.add(*np.split(values, 2, axis=2)))
        exits, finite = self.exits, np.isfinite(times)
        initial = np.broadcast_to(initial, exits.probabilities.shape[:2])
        columns = [
            initial,
            exits.probabilities.reshape(self.n_rows, -1),
            *(w.eta for w in exits.laws),
        ]
        _, rows, back = np.unique(
            np.column_stack(columns), axis=0, return_index=True, return_inverse=True
        )
        values = np.zeros((len(rows), len(times), len(self.states)))
        values[:, finite] = renewal.at_times(
            exits.take(rows), initial[rows], times[finite], what, discount
        )
        values, ever = values[back], times[-1:]
        if finite[-1]:
            return values
        if what == renewal.ENTRIES:
            jumps = renewal.jumps_and_means(exits)[0]
            if (np.abs(jumps.sum(axis=2) - 0.5) < 0.499).any():
                self._markov_twin()  # which explains that some never leave
            values[:, -1:] = self._chain(jumps).entries(initial, ever)
        elif what == renewal.STAYS:
            values[:, -1:] = self._markov_twin(discount).stays(initial, ever, discount)
        else:
            values[:, -1:] = self._markov_twin().occupancies(initial, ever)
        return values

    def cumulative_hazards(
        self, source: np.ndarray, target: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        laws = (law.after(self._bout_age).take((slice(None), None)) for law in self.exits.laws)
        return self.exits.by_transition(
            np.array([w.cumulative(times) for w in laws]), source, target
        )

    def _doubled(self, initial: np.ndarray) -> "SemiMarkovProcess":
        """With the bouts that are under way as states of their own."""
        for state in np.flatnonzero(initial.reshape(-1, len(self.states)).any(axis=0)).tolist():
            own = self.exits.of_state(state)
            if (self.exits.cumulative(own, np.array([self._bout_age])) > 500).any():
                raise ModelError(
                    f"Nobody stays in {self.states[state]!r} for {self._bout_age:g} in this model. "
                    "Check the unit of bout_age."
                )
        states = (*self.states, *(f"{state}, under way" for state in self.states))
        return self._with(exits=self.exits.under_way(self._bout_age), states=states, _bout_age=0.0)

    def _with(self, **changes: Any) -> "SemiMarkovProcess":
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def _chain(self, flows: np.ndarray) -> ContinuousProcess:
        pairs = np.argwhere(flows.any(axis=0)).tolist() or [[0, 1]]
        rates = {(self.states[a], self.states[b]): flows[:, a, b] for a, b in pairs}
        return ContinuousProcess(rates, self.states)

    def _markov_twin(self, discount: float = 0.0) -> ContinuousProcess:
        """The Markov process with the same jumps and mean lengths, and so the same totals."""
        jumps, means = renewal.jumps_and_means(self.exits, discount)
        if (endless := (np.isinf(means) & jumps.any(axis=2)).any(axis=0)).any():
            raise ModelError(
                f"The time in {self.states[endless.argmax()]!r} has an infinite mean. Ask "
                "for a finite time."
            )
        return self._chain(jumps / means[..., None])

    def stopped_at(self, targets: np.ndarray) -> "SemiMarkovProcess":
        return self._with(exits=self.exits.without(targets))

    def recorded(self, step: float, unseen: float = 0.0) -> "SemiMarkovProcess":
        """With lengths in whole steps: a bout must outlast `unseen`, and the rest is rounded up."""
        return self._with(exits=replace(self.exits, step=step, unseen=unseen))

    def mean_sojourn(self) -> pd.Series:
        """The mean length of a bout of each state; infinite if it is absorbing."""
        return self._by_state(renewal.jumps_and_means(self.exits)[1], "mean_sojourn")

    def jump_probabilities(self) -> pd.DataFrame:
        """The probability that a bout of each state (row) gives way to each (column)."""
        return self._square(np.swapaxes(renewal.jumps_and_means(self.exits)[0], 0, 1))

    def mean_first_passage(self, to: Labels) -> pd.Series:
        """The mean time to reach any of the states `to`; infinite where they can be missed.

        Parameters
        ----------
        to
            One state or several.
        """
        return self.stopped_at(self.mask(to))._markov_twin().mean_first_passage(to)

    def long_run(self, start: Start = None) -> pd.Series:
        """The long-run proportion of time in each state. `start` is needed only if it matters.

        Parameters
        ----------
        start
            A state, or probabilities by state.
        """
        twin = self._markov_twin()
        if start is None and len(twin.recurrent_classes()) > 1:
            raise ModelError(f"The long run depends on the first state. Give {option('start')}.")
        initial = self.distribution(self.states[0] if start is None else start)
        return self._by_state(twin.long_run_occupancy(initial), "long_run")

    def survival(self, ages: ArrayLike) -> pd.DataFrame:
        """The probability that a bout of each state (column) lasts beyond each age (row).

        Parameters
        ----------
        ages
            Times in the state.
        """
        asked, exits = as_times(ages), self.exits
        passed = exits.whole_steps(asked)
        states = map(exits.of_state, range(exits.n_states))
        total = np.stack([exits.cumulative(own, passed).sum(axis=0) for own in states], axis=2)
        index = pd.Index(asked, name="age")
        return pd.DataFrame(np.exp(-self._only(total)), index, self._labels("state"))

    def simulate(self, n_records: int | None = None, **options: Unpack[RecordOptions]) -> Bouts:  # type: ignore[override]
        """Simulated continuous records. See `simulate_bouts` for the options.

        Parameters
        ----------
        n_records, options
            As for `simulate_bouts`.
        **n_records, options
            As for `simulate_bouts`.
        """

        return simulate_bouts(self, n_records, **options)

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each subject begins a bout at their first visit, and keeps that visit's covariates."""
        opens, times = schedule.opens, schedule.times.astype(float)
        subject = np.cumsum(opens) - 1
        paths = Paths(schedule.row[opens], schedule.states[opens], times[opens], rng)
        paths.run(self.exits, times[np.roll(opens, -1)])
        record, state, entered = paths.entries()
        keys = record + 1j * entered
        current = np.searchsorted(keys, subject + 1j * times, side="right") - 1
        # The first entry to an exact state since the last visit brings this visit forward.
        marked = np.append(np.flatnonzero(exact[state]), len(state))
        first = marked[np.searchsorted(marked, np.roll(current, 1), side="right")]
        early = ~opens & (first <= current)
        current[early], times[early] = first[early], entered[first[early]]
        states = state[current]
        states[~opens & np.roll(self.exits.absorbing[states], 1)] = -1
        return times, states


Simulable = SemiMarkovProcess | ContinuousProcess | ByTransition[Duration | ArrayLike]


def simulate_bouts(
    process: Simulable,
    n_records: int | None = None,
    *,
    duration: float | None = None,
    n_bouts: int | None = None,
    start: Start = None,
    from_time: Mapping[float, Simulable] | None = None,
    after_bout: Mapping[int, Simulable] | None = None,
    covariates: Rows | None = None,
    resolution: float = 0.0,
    seed: Seed = None,
) -> Bouts:
    """Simulate continuous records. For a lumped chain, call `lump` on the result.

    Parameters
    ----------
    process
        A `SemiMarkovProcess`, a `ContinuousProcess`, or a dict of rates or durations by
        transition.
    n_records
        They take the rows of the process and of `covariates` in turn. By default there is one for
        each.
    duration, n_bouts
        End each record at this time, or after so many complete bouts; or else on absorption.
    start
        A state (by default the first) or probabilities by state. Records begin a bout at time 0.
    from_time
        By clock time, processes that then take over, even within a bout, which keeps its age.
    after_bout
        The same by number of bouts.
    covariates
        A frame of columns to carry along.
    resolution
        The state is seen only at multiples of this, so bouts that fall between them are lost.
    seed
        For the random numbers.

    Returns
    -------
    Bouts
        The simulated records.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.simulate_bouts({"rest->walk": 0.5, "walk->rest": 2.0}, 3, n_bouts=10, seed=1)
    <Bouts: 30 bouts in 3 records>
    """
    first = _as_process(process)
    frame = None if covariates is None else as_frame(covariates)
    if n_records is None:
        n_records = max(first.n_rows, 1 if frame is None else len(frame))
    n_records = _as_count("n_records", n_records)
    most = MOST_BOUTS if n_bouts is None else _as_count("n_bouts", n_bouts)
    if n_bouts is not None and duration is None and not first.exits.always_ends:
        _as_count("The number of bouts in all", most * n_records)
    horizon = np.inf if duration is None else as_amount("duration", duration)
    resolution = as_amount("resolution", resolution, zero=True) or first.exits.step
    if from_time and after_bout:
        raise ModelError("Give from_time or after_bout, not both.")
    phases = [(0.0, 0, first.exits)]
    for time, later in (from_time or {}).items():
        phases.append((as_amount("A time of change", time), 0, _exits(later, first)))
    for number, later in (after_bout or {}).items():
        phases.append((0.0, _as_count("A bout number", number), _exits(later, first)))
    phases.sort(key=lambda phase: phase[:2])
    last = phases[-1][2]
    if duration is None and n_bouts is None and not last.always_ends:
        raise ModelError("A record might never be absorbed, so give duration or n_bouts to end it.")

    rng = np.random.default_rng(seed)
    initial = first.distribution(first.states[0] if start is None else start)
    states = rng.choice(len(initial), n_records, p=initial)
    paths = Paths(np.arange(n_records), states, np.zeros(n_records), rng)
    until, going = np.empty(n_records), np.ones(n_records, dtype=bool)
    for (since, _, exits), (time, number, _) in zip(
        phases, [*phases[1:], (0.0, 0, last)], strict=True
    ):
        until[:] = np.where(going, min(time or np.inf, horizon), -np.inf)
        paths.run(exits, until, min(number or most, most), since)
        going &= paths.done >= number  # the others have met the horizon
    over = (paths.done >= most) | last.absorbing[paths.state] | np.isinf(horizon)
    ends = np.where(over, paths.entered, horizon)
    rows = path_rows(paths, ends, first.states, resolution)
    if frame is not None:
        others = frame.drop(columns=list(rows), errors="ignore")
        rows = rows.join(others.take(rows["id"] % len(others)).reset_index(drop=True))
    return Bouts(rows.assign(id=rows["id"] + 1), resolution=resolution)


def _as_process(process: Any, states: tuple[str, ...] | None = None) -> SemiMarkovProcess:
    if isinstance(process, ContinuousProcess):
        rates = dict(zip(process.transitions, process.rates, strict=True))
        return SemiMarkovProcess(rates, states=states or process.states)
    if isinstance(process, SemiMarkovProcess):
        return process
    return SemiMarkovProcess(process, states=states)


def _exits(later: Any, first: SemiMarkovProcess) -> Exits:
    process = _as_process(later, first.states)
    if process.states != first.states:
        raise ModelError(f"Every process needs the same states in order: {quoted(first.states)}.")
    return process.exits


def _as_count(name: str, value: Any) -> int:
    number = as_amount(name, value)
    if not number.is_integer() or number > MOST_BOUTS:
        raise ModelError(f"{name} should be a whole number up to {MOST_BOUTS:,}, not {value!r}.")
    return int(number)
