"""What every process can answer, whatever its kind."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Labels, Seed, Start
from sojourn.attributes import HidesInternals
from sojourn.data.graph import as_labels, state_index
from sojourn.data.labels import categorical
from sojourn.errors import ModelError


class Schedule(NamedTuple):
    """Visits to simulate, in order of subject and time."""

    subject: np.ndarray
    times: np.ndarray
    row: np.ndarray  # the row of the process in force from each visit on
    states: np.ndarray  # read only at each subject's first visit

    @classmethod
    def of(
        cls, n_subjects: int, times: Any, start: np.ndarray, n_rows: int, rng: np.random.Generator
    ) -> "Schedule":
        """Visits for subjects who take the rows in turn, and draw a first state from `start`."""
        grid = np.asarray(times, dtype=float)
        if n_subjects < 1 or grid.ndim not in (1, 2) or grid.shape[:-1] not in ((), (n_subjects,)):
            raise ModelError("Give one or more subjects, and one list of times or one for each.")
        if not grid.size or not np.isfinite(grid).all() or (np.diff(grid) <= 0).any():
            raise ModelError("Visit times should be finite and increasing.")
        n_visits = grid.shape[-1]
        subject = np.repeat(np.arange(n_subjects), n_visits)
        bounds = np.broadcast_to(start, (n_rows, start.shape[-1])).cumsum(axis=1)[:, :-1]
        first = (rng.random((n_subjects, 1)) >= bounds[np.arange(n_subjects) % n_rows]).sum(axis=1)
        grid = np.broadcast_to(grid, (n_subjects, n_visits)).flatten()
        return cls(subject, grid, subject % n_rows, first[subject])

    @property
    def opens(self) -> np.ndarray:
        return np.diff(self.subject, prepend=-1) != 0


class Process(HidesInternals, ABC):
    """A process with known parameters, for one or many rows of covariates at once.

    The abstract methods work on arrays, for all `n_rows` rows: `initial` is a distribution (K) or
    one for each row (n, K), `times` are increasing, and results are (n, times, K). The others
    give labelled results for a process of one row.
    """

    states: tuple[str, ...]
    step: Any = None  # the time between waves; None in continuous time

    _internal = (
        "n_rows occupancies stays entries stopped_at sample distribution mask advance "
        "entries_during flows long_run_occupancy lifetime_stays passage_times for_rows exits "
        "recorded"
    )

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The probability of being in each state at each time."""

    @abstractmethod
    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        """The expected time in each state up to each time, which may be infinite."""

    @abstractmethod
    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The expected number of entries to each state, not counting the start."""

    @abstractmethod
    def stopped_at(self, targets: np.ndarray) -> "Process":
        """The process in which the states picked by a mask are absorbing."""

    @abstractmethod
    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Times and states at the visits, with state -1 after absorption.

        In continuous time, entry to a state in the mask `exact` is recorded when it happens.
        """

    def starting_at(self, time: ArrayLike) -> "Process":
        """The process with its clock set to 0 at `time`: one number, or one for each row.

        This changes only a process whose rates depend on the time.

        Parameters
        ----------
        time
            The time from the start.
        """
        return self

    def transition_matrix(self, time: float) -> pd.DataFrame:
        """The probability of being in each state (column) after `time`, from each state (row).

        Parameters
        ----------
        time
            The time from the start.
        """
        times = as_times([time])
        return self._square(
            [self.occupancies(row, times)[:, 0] for row in np.eye(len(self.states))]
        )

    def occupancy(self, times: ArrayLike, start: Start) -> pd.DataFrame:
        """The probability of each state (column) at each time (row), from a state or a
        distribution.

        Parameters
        ----------
        times
            Times from the start.
        start
            A state, or probabilities by state.
        """
        asked = as_times(times)
        ordered, back = np.unique(asked, return_inverse=True)
        values = self._only(self.occupancies(self.distribution(start), ordered))[back]
        return pd.DataFrame(values, pd.Index(asked, name="time"), self._labels("state"))

    def time_in_state(
        self, time: float = np.inf, *, start: Start, discount: float = 0.0
    ) -> pd.Series:
        """The expected time in each state up to `time`, discounted at a continuous rate.

        Parameters
        ----------
        time
            The time from the start.
        start
            A state, or probabilities by state.
        discount
            A continuous rate.
        """
        stays = self.stays(self.distribution(start), as_times([time]), as_discount(discount))
        return self._by_state(stays[:, 0], "time_in_state")

    def expected_visits(self, time: float = np.inf, *, start: Start) -> pd.Series:
        """The expected number of entries to each state up to `time`, not counting the start.

        Parameters
        ----------
        time
            The time from the start.
        start
            A state, or probabilities by state.
        """
        entries = self.entries(self.distribution(start), as_times([time]))
        return self._by_state(entries[:, 0], "expected_visits")

    def passage_probabilities(self, time: float = np.inf) -> pd.DataFrame:
        """The probability of having been in each state (column) by `time`, from each state (row).

        Parameters
        ----------
        time
            The time from the start.
        """
        times, each = as_times([time]), np.eye(len(self.states))
        stopped = [self.stopped_at(target > 0) for target in each]
        reached = [
            [p.occupancies(row, times)[:, 0, s] for s, p in enumerate(stopped)] for row in each
        ]
        return self._square(np.swapaxes(reached, 1, 2))

    def simulate(
        self,
        n_subjects: int,
        times: ArrayLike,
        *,
        start: Start,
        exact_entry: Labels = (),
        seed: Seed = None,
    ) -> pd.DataFrame:
        """Simulated visits as a frame of id, time and state. A record ends on absorption.

        `times` is one list for everyone, or an array with a row for each subject.

        Parameters
        ----------
        n_subjects
            How many subjects.
        times
            Of the visits.
        start
            A state, or probabilities by state.
        exact_entry
            Absorbing states, such as death, whose entries have rows at the times that they happen.
        seed
            For the random numbers.
        """
        rng = np.random.default_rng(seed)
        schedule = Schedule.of(n_subjects, times, self.distribution(start), self.n_rows, rng)
        times, states = self.sample(schedule, rng, self.mask(exact_entry))
        seen = states >= 0
        labels = categorical(states[seen], self.states)
        return pd.DataFrame(
            {"id": schedule.subject[seen] + 1, "time": times[seen], "state": labels}
        )

    def distribution(self, start: Any) -> np.ndarray:
        """A state, or probabilities by state, as a vector."""
        return as_distribution(start, self.states)

    def mask(self, states: Any) -> np.ndarray:
        """One state or several, as a mask."""
        picked = [state_index(state, self.states) for state in as_labels(states)]
        return np.isin(np.arange(len(self.states)), picked)

    def _only(self, values: np.ndarray) -> np.ndarray:
        if len(values) != 1:
            raise ModelError("This needs one set of covariates. For many, use predict().")
        return values[0]

    def _labels(self, name: str) -> pd.Index:
        return pd.Index(self.states, name=name)

    def _by_state(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(self._only(values), self._labels("state"), name=name)

    def _square(self, by_origin: Any) -> pd.DataFrame:
        """A labelled matrix from values of shape (from, n, to)."""
        matrix = self._only(np.swapaxes(by_origin, 0, 1))
        return pd.DataFrame(matrix, self._labels("from"), self._labels("to"))


def carried_on(states: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Sampled states in which a record stops only at a state in the mask `ends`."""
    held = states[np.maximum.accumulate((states >= 0) * np.arange(len(states)))]
    return np.where(ends[held], states, held)


def draw_states(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column for each row of `weights`, with probabilities in proportion to them."""
    totals = np.cumsum(weights, axis=1)
    return np.asarray((totals[:, :-1] <= rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1))


def as_distribution(start: Any, states: tuple[str, ...]) -> np.ndarray:
    shares = np.zeros(len(states))
    for state, share in start.items() if hasattr(start, "items") else [(start, 1.0)]:
        shares[state_index(state, states)] += share
    if not ((shares >= 0).all() and abs(shares.sum() - 1) < 1e-6):
        raise ModelError("Starting probabilities should not be negative, and should sum to 1.")
    return shares / shares.sum()


def as_times(times: Any) -> np.ndarray:
    try:
        values = np.atleast_1d(np.asarray(times, dtype=float))
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if values.ndim > 1 or not values.size or not (values >= 0).all():
        raise ModelError(f"Times should be numbers, none negative, not {times!r}.")
    return values


def as_discount(discount: float) -> float:
    if not 0 <= discount < np.inf:
        raise ModelError(f"The discount rate should be 0 or more, not {discount!r}.")
    return float(discount)
