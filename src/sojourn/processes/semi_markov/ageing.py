"""A semi-Markov process whose covariates advance, so that later sojourns differ from earlier ones.

The renewal equation is then no convolution. It is solved forwards on the lattice of `renewal`,
with the laws of the sojourns that begin at each point.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NoReturn

import numpy as np

from sojourn.errors import ModelError
from sojourn.processes.process import Process, Schedule
from sojourn.processes.semi_markov import renewal
from sojourn.processes.semi_markov.exits import Exits
from sojourn.processes.semi_markov.forward import ForwardProcess

_REFINEMENTS = 3  # the cost grows as the square of the steps
_GONE = 1e-7  # the probability of not yet being absorbed, at which a lifetime is over


@dataclass(frozen=True, eq=False)
class _Updated(Exits):
    """Exits whose predictors change during a sojourn."""

    ahead: np.ndarray = field(kw_only=True)  # (laws, rows, points): at ages `spacing` apart
    spacing: float = field(kw_only=True)

    def cumulative(self, own: np.ndarray, ages: np.ndarray) -> np.ndarray:
        ends = self.unseen + np.append(0.0, ages)
        part, whole = np.modf(
            np.minimum((ends[1:] + ends[:-1]) / 2 / self.spacing, self.ahead.shape[2] - 1.001)
        )
        rises = np.zeros((len(own), self.n_rows, len(ages)))
        for rise, j in zip(rises, own, strict=True):
            before, after = (self.ahead[j][:, whole.astype(int) + k] for k in (0, 1))
            law = self.laws[j]._replace(eta=before + part * (after - before))
            rise[:] = np.fmin(law.cumulative(ends[1:]) - law.cumulative(ends[:-1]), 1e6)
        return np.minimum(rises.cumsum(axis=2), 1e6)


@dataclass(frozen=True, eq=False, repr=False)
class AgeingSemiMarkov(Process):
    """`exits_at(rows, times)` gives the exits of n rows, with their covariates at n times.

    A sojourn keeps the covariates that it began with, unless they are `updated` within it.
    """

    states: tuple[str, ...]
    exits_at: Callable[[np.ndarray, np.ndarray], Exits]
    size: int
    updated: bool
    bout_age: float = 0.0
    stopped: np.ndarray | bool = False  # a mask of states that are made absorbing

    def __repr__(self) -> str:
        return f"<Semi-Markov process: {len(self.states)} states, covariates that advance>"

    @property
    def n_rows(self) -> int:
        return self.size

    def stopped_at(self, targets: np.ndarray) -> "AgeingSemiMarkov":
        return replace(self, stopped=self.stopped | targets)

    def occupancies(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        values = self._values(initial, times, renewal.OCCUPANCY)
        return np.asarray(values / values.sum(axis=2, keepdims=True))

    def stays(self, initial: np.ndarray, times: np.ndarray, discount: float = 0.0) -> np.ndarray:
        values = self._values(initial, times, renewal.STAYS, discount)
        if np.isinf(times[-1]) and not discount:
            values[:, -1] = np.where(
                self._first.absorbing & (values[:, -1] > 0), np.inf, values[:, -1]
            )
        return values

    def entries(self, initial: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._values(initial, times, renewal.ENTRIES)

    def sample(self, schedule: Schedule, rng: np.random.Generator, exact: np.ndarray) -> NoReturn:
        raise ModelError("With covariates that advance, simulate from the fit.")

    def cumulative_hazards(
        self, source: np.ndarray, target: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """Of a first sojourn, which is the same on either clock."""

        def exits_at(rows: np.ndarray, elapsed: np.ndarray) -> Exits:
            return self.exits_at(rows, elapsed * self.updated)

        starts = np.full(self.size, self.bout_age)
        first = ForwardProcess(self.states, exits_at, starts, np.empty(0), self.updated)
        return first.cumulative_hazards(source, target, times)

    def _exits(self, rows: np.ndarray, times: np.ndarray) -> Exits:
        return self.exits_at(rows, times).without(np.broadcast_to(self.stopped, len(self.states)))

    @cached_property
    def _first(self) -> Exits:
        return self._exits(np.arange(self.size), np.zeros(self.size))

    def _values(
        self, initial: np.ndarray, times: np.ndarray, what: int, discount: float = 0.0
    ) -> np.ndarray:
        initial = np.broadcast_to(initial, (self.size, len(self.states)))
        values = np.zeros((self.size, len(times), len(self.states)))
        values[:, times == 0] = initial[:, None] * (what == renewal.OCCUPANCY)
        if np.isinf(times[-1]):
            times = np.minimum(times, self._lifetime(initial, discount))
        stop = len(times)
        while stop and times[stop - 1] > 0:  # one lattice serves times within a factor of 4
            band = slice(int(np.searchsorted(times, times[stop - 1] / 4)), stop)
            asked = times[band] + self._first.step / 2 * (what != renewal.STAYS)
            scale = partial(np.maximum, times[band, None] if what == renewal.STAYS else 1.0)
            solve = partial(self._on_lattice, initial, asked, what, discount)
            values[:, band], stop = renewal.settled(solve, scale, _REFINEMENTS), band.start
        return values

    def _lifetime(self, initial: np.ndarray, discount: float) -> float:
        """A time by which everyone is absorbed, or after which nothing is worth counting."""
        means = renewal.jumps_and_means(self._first)[1]
        # A round number, so that nearby coefficients get the same lattice.
        end = 2.0 ** np.floor(np.log2(means[np.isfinite(means)].min(initial=1e6) / 8))
        for _ in range(60):
            now = self._on_lattice(initial, np.array([end]), renewal.OCCUPANCY, discount, 32)
            if now[:, 0, ~self._first.absorbing | (discount > 0)].sum(axis=1).max() < _GONE:
                return float(end)
            end *= 1.5
        raise ModelError(
            "Covariates advance for ever, and not everyone is absorbed. Ask for a finite time."
        )

    def _on_lattice(
        self, initial: np.ndarray, times: np.ndarray, what: int, discount: float, steps: int
    ) -> np.ndarray:
        lattice = renewal.lattice_for(times, steps)

        def solve(run: slice) -> np.ndarray:
            rows = np.arange(self.size)[run]
            totals = self._totals(rows, initial[run], lattice, what, discount)
            return renewal.read_off(totals, lattice, times, what)

        return renewal.in_batches(solve, self.size, 3 * steps**2 * len(self.states) ** 2)

    def _totals(
        self, rows: np.ndarray, initial: np.ndarray, lattice: np.ndarray, what: int, discount: float
    ) -> np.ndarray:
        """As in `renewal`: time in each state, or the integral of entries, up to each point."""
        n, steps = len(rows), len(lattice) - 1
        exits = self._exits(np.repeat(rows, steps), np.tile(lattice[:-1], n))
        if self.bout_age:
            exits, initial = exits.under_way(self.bout_age), np.hstack([0 * initial, initial])
        if self.updated:
            later = self._exits(
                np.repeat(rows, 2 * steps), np.tile(lattice[1] * np.arange(2 * steps), n)
            )
            etas = np.array(
                [law.eta.reshape(n, -1) for law in later.laws] * (1 + bool(self.bout_age))
            )
            ahead = np.lib.stride_tricks.sliding_window_view(etas, steps + 1, axis=2)
            exits = _Updated(
                **vars(exits), ahead=ahead.reshape(len(etas), n * steps, -1), spacing=lattice[1]
            )
        size, cells = exits.n_states, renewal.lattice_cells(exits, lattice, discount)
        lived, flows = np.empty((n * steps, size, steps)), np.zeros((n * steps, size, size, steps))
        for state in range(size):
            lived[:, state], endings = cells(exits, state)
            for j, masses in zip(exits.of_state(state), endings, strict=True):
                flows[:, state] += exits.leads_to(j)[..., None] * masses[:, None]
        lived, flows = (values.reshape(n, steps, *values.shape[1:]) for values in (lived, flows))
        entries, stays = np.zeros((2, n, size, steps))
        entries[..., 0] = initial
        # Some sojourns end at the point where they began, and so add to its entries.
        closure = np.linalg.inv(np.eye(size) - flows[..., 0])
        for i in range(steps):
            now = entries[..., i] = (entries[:, None, :, i] @ closure[:, i])[:, 0]
            entries[..., i + 1 :] += np.einsum("nr,nrsd->nsd", now, flows[:, i, ..., 1 : steps - i])
            stays[..., i:] += now[..., None] * lived[:, i, :, : steps - i]
        entries[..., 0] -= initial
        series = lattice[1] * entries.cumsum(axis=2) if what == renewal.ENTRIES else stays
        return renewal.running(series.reshape(n, -1, len(self.states), steps).sum(axis=1))
