"""Processes whose cumulative hazards are step functions, as a Cox model estimates them.

Each answer is an expected `Payoff`, and comes with its derivative in every step.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.kernels.hazards import stepped_slopes, stepped_values

_ALIASING = 1e-10  # the weight with which the far future wraps round in a transform


class Payoff(NamedTuple):
    """Arrays of (states, labels): what the last state, a unit of time, and an entry count for."""

    final: np.ndarray
    stay: np.ndarray
    entry: np.ndarray
    discount: float = 0.0

    def length(self, times: np.ndarray) -> np.ndarray:
        """Time from the start, discounted."""
        rate = self.discount
        return np.asarray(-np.expm1(-rate * times) / rate) if rate else times


class Steps(NamedTuple):
    """Step k of transition j has the hazard `base[k, j] * risk[segment[k], j, row]`."""

    times: np.ndarray
    base: np.ndarray
    risk: np.ndarray
    segment: np.ndarray

    @property
    def hazards(self) -> np.ndarray:
        """As (transitions, rows, steps)."""
        return np.asarray(self.base.T[:, None] * self._each_risk)

    @property
    def _each_risk(self) -> np.ndarray:
        risk = self.risk if len(self.risk) == 1 else self.risk[self.segment]
        return np.moveaxis(risk, 0, 2)

    def slopes(self, in_hazards: np.ndarray, shares: np.ndarray | None) -> "Slopes":
        """From derivatives in the `hazards`, as (transitions, rows, steps, answers)."""
        factor = self._each_risk if shares is None else self._each_risk * shares[:, None]
        in_base = in_hazards * factor[..., None]
        by_segment = self.base.T[:, None] * (self.segment == np.arange(len(self.risk))[:, None])
        in_log_risk = (by_segment[:, None] @ in_base).transpose(1, 2, 0, 3)
        in_base = in_base if shares is None else in_base.sum(axis=1, keepdims=True)
        return Slopes(in_base.transpose(1, 2, 0, 3), in_log_risk)


class Slopes(NamedTuple):
    """Derivatives of the answers, which run over times and then labels."""

    in_base: np.ndarray  # (rows, steps, transitions, answers); one row if they are averaged
    in_log_risk: np.ndarray  # (rows, segments, transitions, answers)


@dataclass(frozen=True, eq=False)
class Stepped(ABC):
    """`initial` is (rows, states). With `shares`, derivatives are of the rows' weighted sum."""

    source: np.ndarray
    target: np.ndarray
    payoff: Payoff

    @abstractmethod
    def values(self, steps: Steps, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        """As (rows, times, labels)."""

    @abstractmethod
    def slopes(
        self, steps: Steps, initial: np.ndarray, times: np.ndarray, shares: np.ndarray | None
    ) -> Slopes: ...


class Summed(Stepped):
    """No process at all: the labels are the transitions' cumulative hazards."""

    def values(self, steps: Steps, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        running = np.pad(steps.hazards.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
        return np.moveaxis(running[..., np.searchsorted(steps.times, times, side="right")], 0, 2)

    def slopes(
        self, steps: Steps, initial: np.ndarray, times: np.ndarray, shares: np.ndarray | None
    ) -> Slopes:
        count, counted = len(self.source), steps.times[:, None] <= times
        ones = counted[..., None] * np.eye(count)[:, None, None]
        return steps.slopes(ones.reshape(count, 1, len(counted), -1), shares)


class ClockForward(Stepped):
    """The steps lie on the time since the start, and each multiplies the occupancy by exp(A)."""

    def _arguments(self, steps: Steps, initial: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
        payoff = self.payoff
        arrays = (
            self.source,
            self.target,
            *steps[1:],
            payoff.length(np.append(0.0, steps.times)),
            np.exp(-payoff.discount * steps.times) * payoff.entry.any(),
            np.searchsorted(steps.times, times, side="right"),
            payoff.length(times),
            np.array(payoff[:3], dtype=float),
            initial.T,
        )
        return [np.require(array, requirements=["C", "W"]) for array in arrays]

    def values(self, steps: Steps, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.moveaxis(stepped_values(*self._arguments(steps, initial, times)), 2, 0)

    def slopes(
        self, steps: Steps, initial: np.ndarray, times: np.ndarray, shares: np.ndarray | None
    ) -> Slopes:
        each = len(self.source), len(times) * self.payoff.final.shape[1]
        found = Slopes(
            np.zeros((len(initial) if shares is None else 1, len(steps.base), *each)),
            np.zeros((len(initial), len(steps.risk), *each)),
        )
        weights = np.ones(len(initial)) if shares is None else shares
        stepped_slopes(*[*self._arguments(steps, initial, times), weights, *found])
        return found


class ClockReset(Stepped):
    """The steps lie on the time in the state, at the nodes of `ages` for one time.

    Stays have discrete laws, and the renewal equation is solved by the Fourier transform.
    """

    @staticmethod
    def ages(time: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Nodes, and the bounds of the ages that each stands for. The last bound is `time`."""
        nodes = np.arange(count) * (time / (count - 0.5))
        return nodes, np.concatenate([[0.0], (nodes[1:] + nodes[:-1]) / 2, [time]])

    def values(self, steps: Steps, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        renewal = _Renewal(self, steps, initial, float(times[0]))
        values = initial @ renewal.for_ever[..., -1]
        for r, s, ending in zip(self.source, self.target, renewal.endings, strict=True):
            gain = renewal.for_ever[s] + self.payoff.entry[s, :, None] - renewal.for_ever[r]
            values += renewal.series(renewal.entries[r] * ending)[:, ::-1] @ gain.T
        scale = np.abs(renewal.for_ever).max(axis=(0, 2))
        return np.where(np.abs(values) < 1e-9 * scale, 0.0, values)[:, None]

    def slopes(
        self, steps: Steps, initial: np.ndarray, times: np.ndarray, shares: np.ndarray | None
    ) -> Slopes:
        renewal, source, target = (
            _Renewal(self, steps, initial, float(times[0])),
            self.source,
            self.target,
        )
        for_ever = renewal.transform(renewal.for_ever)[
            :, :, None
        ]  # (states, labels, 1, frequencies)
        entry = self.payoff.entry[..., None, None] * renewal.transform(np.ones(len(steps.times)))
        gains = for_ever[target] + entry[target] - for_ever[source]
        # What a fresh stay in each state is worth, beyond staying there for ever.
        beyond = np.einsum(
            "sjnf,jlnf->slnf", renewal.inverse[:, source], renewal.endings[:, None] * gains
        )
        spectra = renewal.entries[source][:, None] * (gains + beyond[target])
        in_masses = renewal.series(spectra)[..., ::-1] * renewal.worth
        flows = in_masses * renewal.masses[:, None]
        later = np.cumsum(flows[..., ::-1], axis=-1)[..., ::-1] - flows / 2
        same_state = 1.0 * (source[:, None] == source)
        in_hazards = in_masses * renewal.staying[:, None] - np.tensordot(same_state, later, 1)
        return steps.slopes(np.moveaxis(in_hazards, 1, 3), shares)


class _Renewal:
    """Arrays run over states or transitions, then rows, then nodes or frequencies."""

    def __init__(self, process: Stepped, steps: Steps, initial: np.ndarray, time: float) -> None:
        source, payoff, count = process.source, process.payoff, len(steps.times)
        self._damping = _ALIASING ** (np.arange(count) / (2 * count))
        self.worth = np.exp(-payoff.discount * steps.times)
        remaining = payoff.length(time - steps.times[::-1])
        self.for_ever = payoff.final[..., None] + payoff.stay[..., None] * remaining

        hazards = np.minimum(steps.hazards, 1e6)
        total = np.tensordot(1.0 * (source[:, None] == source), hazards, 1)
        # The probability of being there, averaged over a node's own step.
        falls = -np.expm1(-np.maximum(total, 1e-300)) / np.maximum(total, 1e-300)
        self.staying = np.exp(total - total.cumsum(axis=2)) * falls
        self.masses = self.staying * hazards
        self.endings = self.transform(self.masses * self.worth)

        size = initial.shape[1]
        self.inverse = np.zeros((size, size, *self.endings.shape[1:]), dtype=complex)
        self.inverse[source, process.target] = self.endings
        linked = np.zeros((size, size), dtype=bool)
        linked[source, process.target] = True
        for state in range(size):  # sum over the paths through one more state, as Kleene did
            into, out = np.flatnonzero(linked[:, state]), np.flatnonzero(linked[state])
            onward = self.inverse[state, out]
            if linked[state, state]:
                onward /= 1 - self.inverse[state, state]
            self.inverse[np.ix_(into, out)] += self.inverse[into, state][:, None] * onward
            linked[np.ix_(into, out)] = True
        self.inverse[range(size), range(size)] += 1.0
        used = np.flatnonzero(initial.any(axis=0))
        self.entries = np.einsum("nq,qsnf->snf", initial[:, used], self.inverse[used])

    def transform(self, series: np.ndarray) -> np.ndarray:
        return np.fft.rfft(series * self._damping, 2 * len(self._damping))

    def series(self, spectrum: np.ndarray) -> np.ndarray:
        return np.asarray(np.fft.irfft(spectrum)[..., : len(self._damping)] / self._damping)
