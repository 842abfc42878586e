"""The process that a marginal model implies: a chain on recent history, mixed over intercepts."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from sojourn.kernels.chain import walk_chain
from sojourn.kernels.marginal import odds_ratio_tables
from sojourn.processes.discrete import DiscreteProcess
from sojourn.processes.evolving import EvolvingProcess
from sojourn.processes.memory import Memory
from sojourn.processes.process import Process, Schedule, draw_states

_PAIRS = ("00", "01", "10", "11")


class ByWave(Protocol):
    """A model's predictors in some rows, each so many waves on from its start."""

    def log_odds(self, rows: np.ndarray, waves: np.ndarray) -> np.ndarray: ...

    def dependence(self, rows: np.ndarray, waves: np.ndarray) -> np.ndarray:
        """Log psi and log psi2, as (2, rows). A wave that ends a pair is never the start."""


def odds_of(log_odds: np.ndarray) -> np.ndarray:
    """Odds that are never 0 or infinite."""
    return np.asarray(np.exp(np.clip(log_odds, -150.0, 150.0)))


def by_row(tables: np.ndarray) -> np.ndarray:
    """Joint probabilities as probabilities of the last index, given the others."""
    return np.asarray(tables / tables.sum(axis=-1, keepdims=True))


def second_order_chances(before: np.ndarray, after: np.ndarray, psi2: np.ndarray) -> np.ndarray:
    """P(next | older, current) as (..., 2, 2, 2), from the tables of the two adjacent pairs."""
    older, following = before[..., 1, :] / before[..., 0, :], after[..., 1] / after[..., 0]
    return by_row(odds_ratio_tables(older, following, psi2[..., None])).swapaxes(-3, -2)


def intercept_nodes(sd: float) -> tuple[np.ndarray, np.ndarray]:
    """Values and weights that average a logistic curve over a normal intercept."""
    if sd == 0:
        return np.zeros(1), np.ones(1)
    spacing = 0.7 / np.clip(sd, 1.0, 200.0)
    z = spacing * np.arange(-np.ceil(8 / spacing), np.ceil(8 / spacing) + 1)
    weights = np.exp(-(z**2) / 2)
    return sd * z, weights / weights.sum()


def _pair_moves(log_odds: np.ndarray, log_psi: np.ndarray, log_psi2: np.ndarray) -> np.ndarray:
    """Probabilities (..., 4, 4) between state pairs, from three waves' odds and two pairs' psi."""
    odds, psi = odds_of(log_odds), odds_of(log_psi)
    before, after = odds_ratio_tables(odds[:2], odds[1:], psi)
    probabilities = second_order_chances(before, after, odds_of(log_psi2))
    return (probabilities[..., None, :] * np.eye(2)[:, :, None]).reshape(*before.shape[:-2], 4, 4)


@dataclass(frozen=True, eq=False)
class MarginalProcess(Process):
    """Two states, where the current one is not all that matters or the covariates move on.

    `chain` has a row for each row and intercept, and its states are pairs of the last and the
    current state. `unseen` (rows, intercepts, last, current) is their probability given the current
    state alone, which is all that a start says.
    """

    states: tuple[str, ...]
    chain: DiscreteProcess | EvolvingProcess
    unseen: np.ndarray

    @classmethod
    def of(
        cls,
        states: tuple[str, ...],
        at: ByWave,
        n_rows: int,
        sd: float,
        step: float,
        by_wave: bool,
    ) -> "MarginalProcess":
        """`by_wave` says whether the predictors change.

        The wave before the start is given the start's prevalence. That choice is immaterial, as
        the last state is summed out before it is ever seen.
        """
        shifts, weights = intercept_nodes(sd)

        def probabilities(lifted: np.ndarray, waves: np.ndarray, _: Any = None) -> np.ndarray:
            rows, nodes = np.divmod(lifted, len(shifts))
            cases, back = np.unique(waves * n_rows + rows, return_inverse=True)
            waves, rows = np.divmod(cases, n_rows)
            margins = np.array([at.log_odds(rows, np.maximum(waves + k, 0)) for k in (-1, 0, 1)])
            before, after = (at.dependence(rows, np.maximum(waves + k, 1)) for k in (0, 1))
            log_psi = np.array([before[0], after[0]])
            return _pair_moves(margins[:, back] + shifts[nodes], log_psi[:, back], after[1, back])

        rows, start = np.arange(n_rows), np.zeros(n_rows, dtype=int)
        odds = odds_of(at.log_odds(rows, start)[:, None] + shifts)
        psi = odds_of(at.dependence(rows, start + 1)[0, :, None])
        joint = odds_ratio_tables(odds, odds, psi) * weights[:, None, None]
        unseen, size = joint / joint.sum(axis=(1, 2), keepdims=True), odds.size
        if not by_wave:
            matrices = probabilities(np.arange(size), np.zeros(size, dtype=int))
            return cls(states, DiscreteProcess(matrices, _PAIRS, step=step), unseen)
        memory, never = Memory.of(np.arange(4)[:, None], np.ones(4), 4), np.zeros(4, dtype=bool)
        return cls(
            states, EvolvingProcess(_PAIRS, memory, probabilities, never, size, step, True), unseen
        )

    def __repr__(self) -> str:
        return f"<MarginalProcess: states {', '.join(self.states)}, step {self.step:g}>"

    @property
    def n_rows(self) -> int:
        return len(self.unseen)

    @property
    def step(self) -> float:  # type: ignore[override]
        return self.chain.step

    def _lifted(self, initial: np.ndarray) -> np.ndarray:
        return np.asarray(self.unseen * initial[..., None, None, :]).reshape(-1, 4)

    def _summed(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values.reshape(*self.unseen.shape[:2], -1, 2, 2).sum(axis=(1, 3)))

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._summed(self.chain.occupancies(self._lifted(initial), times))

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        return self._summed(self.chain.stays(self._lifted(initial), times, discount))

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        # A state is entered when the pair becomes (0, 1) or (1, 0).
        pairs = self.chain.entries(self._lifted(initial), times)
        return self._summed(np.where([False, True, True, False], pairs, 0.0))

    def stopped_at(self, targets: np.ndarray) -> "MarginalProcess":
        return replace(self, chain=self.chain.stopped_at(np.tile(targets, 2)))

    def sample(
        self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        opens = schedule.opens
        probabilities = self.unseen[schedule.row[opens], :, :, schedule.states[opens]]
        drawn = draw_states(probabilities.reshape(len(probabilities), -1), rng)[
            np.cumsum(opens) - 1
        ]
        lifted = schedule._replace(
            row=schedule.row * self.unseen.shape[1] + drawn // 2,
            states=2 * (drawn % 2) + schedule.states,
        )
        times, pairs = self.chain.sample(lifted, rng, np.tile(exact, 2))
        return times, np.where(pairs < 0, -1, pairs % 2)


def draw_outcomes(
    predictors: np.ndarray, position: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Outcomes for runs of waves, given each wave's predictors (3, waves) and place in its run."""
    odds, psi, psi2 = odds_of(predictors)
    # With psi at 1, a first wave is independent of whatever comes before it in the array.
    pairs = odds_ratio_tables(np.roll(odds, 1), odds, np.where(position > 0, psi, 1.0))
    probabilities = second_order_chances(
        np.roll(pairs, 1, axis=0), pairs, np.where(position > 1, psi2, 1.0)
    )
    # One walk over pairs of states, then, from a slot of padding. Each draw tries 1 before 0.
    bounds = probabilities[..., ::-1].reshape(-1, 4, 2).cumsum(axis=2)
    after, never = np.array([[1, 0], [3, 2]] * 2), np.zeros(4, dtype=bool)
    wave = np.arange(len(odds) + 1)
    path = np.zeros_like(wave)
    walk_chain(bounds, after, never, wave, wave == 0, np.ones_like(wave), rng, path)
    return path[1:] % 2
