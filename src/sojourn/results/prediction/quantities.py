"""What can be predicted, as functions of a process, with the range that each must lie in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sojourn.arguments import is_real
from sojourn.data.graph import as_labels, state_index
from sojourn.errors import ModelError
from sojourn.processes.hazards import hazards
from sojourn.processes.process import Process, as_discount
from sojourn.wording import choices

# the proportion of arrivals that may come after the horizon that stands for infinity
_SETTLED = 1e-11
_WORTHLESS = 25.0  # a discount rate times a time, past which nothing counts


HAZARDS = ("hazard", "cumulative_hazard")  # whose `states` are the transitions


@dataclass(frozen=True, eq=False)
class Measure:
    """A quantity at increasing `times`, with one column of results for each of `labels`."""

    name: str
    times: np.ndarray
    labels: tuple[str, ...]
    discount: float
    targets: np.ndarray  # (labels, K): the sets of states to reach
    values: np.ndarray | None  # (K, labels): what each state counts for in each total
    step: float | None  # of a process in discrete time
    correction: float  # the proportion of each step that goes to the state at its end

    @classmethod
    def of(
        cls,
        name: str,
        states: Sequence[str],
        times: np.ndarray,
        discount: float,
        to: Any,
        totals: Any,
        step: float | None,
        correction: float | None,
    ) -> "Measure":
        if name not in QUANTITIES:
            raise ModelError(f"Cannot predict {name!r}. {choices(str(name), list(QUANTITIES))}")
        given = {"discount": discount or None, "to": to, "totals": totals, "correction": correction}
        for argument, value in given.items():
            if value is not None and argument not in QUANTITIES[name].options:
                raise ModelError(f"{argument} does not apply to {name!r}.")
        if correction is not None and not (step and is_real(correction) and 0 <= correction <= 1):
            raise ModelError("correction is a share of a step, from 0 to 1, for a model of waves.")
        labels, targets, values = tuple(states), np.eye(len(states), dtype=bool), None
        if to is not None:
            if not (picked := [state_index(state, states) for state in as_labels(to)]):
                raise ModelError("Name one or more states to reach.")
            labels = (" or ".join(states[i] for i in picked),)
            targets = np.atleast_2d(targets[picked].any(axis=0))
        if totals is not None:
            labels, values = _read_totals(totals, states)
        return cls(
            name, times, labels, as_discount(discount), targets, values, step, correction or 0.0
        )

    def __call__(self, process: Process, initial: np.ndarray) -> np.ndarray:
        """The results, as (rows, times, labels)."""
        result = QUANTITIES[self.name].compute(process, initial, self)
        if self.values is None:
            return result
        endless = np.isinf(result)
        if not endless.any():
            return np.asarray(result @ self.values)
        gains, losses = (np.where(endless @ (s * self.values > 0), np.inf, 0.0) for s in (1, -1))
        return np.asarray(np.where(endless, 0.0, result) @ self.values + gains - losses)

    def by_kind_of_range(self) -> list["Measure"]:
        """The same measure, split where its range is bounded at some times only."""
        finite = np.isfinite(self._top)
        return [replace(self, times=self.times[part]) for part in (finite, ~finite) if part.any()]

    @property
    def labelled(self) -> str:
        """What the labels are."""
        return "transition" if self.name in HAZARDS else "state"

    @property
    def length(self) -> np.ndarray:
        """The discounted time in all states together, up to each time."""
        if not self.discount:
            return self.times
        # Discrete time discounts a wave from its start.
        rate = -np.expm1(-self.discount * self.step) / self.step if self.step else self.discount
        return np.asarray(
            -np.expm1(-self.discount * self.times) * (1 / rate - self.correction * (self.step or 0))
        )

    @property
    def divisor(self) -> "Measure | None":
        """For a conditional mean, the probability of the condition."""
        given = QUANTITIES[self.name].given
        return None if given is None else replace(self, name=given)

    @property
    def _top(self) -> np.ndarray:
        return QUANTITIES[self.name].top(self)

    @property
    def range(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest possible results, as (times, labels)."""
        top, values = self._top[:, None], self.values
        if values is None:
            values = np.eye(len(self.labels) + 1, len(self.labels))
        least, most = values.min(axis=0), values.max(axis=0)
        if np.isfinite(top).all():
            return top * least, top * most
        return np.where(least < 0, -top, 0.0), np.tile(top, len(most))


def _read_totals(totals: Any, states: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """From values by state, or from a dict of named totals, each values by state or a list."""
    example = "totals={'qaly': {'well': 1, 'ill': 0.6}, 'alive': ['well', 'ill']}"
    if not hasattr(totals, "items") or not len(totals):
        raise ModelError(f"Give the values of states, as in {example}.")
    if not any(isinstance(v, Mapping) or np.ndim(v) for _, v in totals.items()):
        totals = {"total": totals}
    values = np.zeros((len(states), len(totals)))
    for column, (_, total) in enumerate(totals.items()):
        pairs = total.items() if hasattr(total, "items") else [(s, 1) for s in as_labels(total)]
        for state, value in pairs:
            try:
                values[state_index(state, states), column] = float(value)
            except (TypeError, ValueError):
                values[:] = np.nan
    if not np.isfinite(values).all():
        raise ModelError(f"The values of states should be finite numbers, as in {example}.")
    return tuple(str(name) for name, _ in totals.items()), values


Compute = Callable[[Process, np.ndarray, Measure], np.ndarray]
OnStopped = Callable[[Process, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _time_in_state(process: Process, initial: np.ndarray, measure: Measure) -> np.ndarray:
    """In waves, a correction moves a proportion of every step from its first state to its last."""
    times, discount = measure.times, measure.discount
    stays = process.stays(initial, times, discount)
    if not (measure.correction and measure.step):
        return stays
    ends, finite = np.zeros(stays.shape), np.isfinite(times)
    if finite.any():  # in the end nobody is left in a state whose total is finite
        worth = np.exp(-discount * times[finite])[:, None]
        ends[:, finite] = process.occupancies(initial, times[finite]) * worth
    return np.asarray(stays + measure.correction * measure.step * (ends - initial[:, None]))


def _entries(process: Process, initial: np.ndarray, measure: Measure) -> np.ndarray:
    """Discounted, that is `exp(-r t) N(t) + r int_0^t exp(-r s) N(s) ds` for N entries so far."""
    times, rate = measure.times, measure.discount
    if not rate:
        return process.entries(initial, times)
    ends = np.minimum(times, _WORTHLESS / rate)
    if step := measure.step:  # an entry counts at the wave that shows it
        waves = np.floor(ends / step + 1e-9).astype(int)
        grid = step * np.arange(waves[-1] + 1)
        new = np.diff(process.entries(initial, grid), axis=1, prepend=0.0)
        return np.asarray((new * np.exp(-rate * grid)[:, None]).cumsum(axis=1)[:, waves])
    # Gauss-Legendre on panels that double in length, since entries may be fast or slow.
    edges = np.unique([0.0, *ends, *ends[-1] / 2.0 ** np.arange(14)])
    x, w = np.polynomial.legendre.leggauss(6)
    halves = np.diff(edges)[:, None] / 2
    grid = np.column_stack([edges[:-1, None] + halves * (1 + x), edges[1:]])
    worth = process.entries(initial, grid.ravel()) * np.exp(-rate * grid.ravel())[:, None]
    worth = worth.reshape(len(worth), *grid.shape, worth.shape[-1])
    totals = worth[:, :, -1] + rate * np.einsum(
        "npks,pk->nps", worth[:, :, :-1], halves * w
    ).cumsum(axis=1)
    return np.pad(totals, ((0, 0), (1, 0), (0, 0)))[:, np.searchsorted(edges, ends)]


def _for_each_target(function: OnStopped) -> Compute:
    """Apply `function(stopped process, initial, times, targets)` to each set of states."""

    def compute(process: Process, initial: np.ndarray, measure: Measure) -> np.ndarray:
        results = [
            function(process.stopped_at(targets), initial, measure.times, targets)
            for targets in measure.targets
        ]
        return np.stack(results, axis=2)

    return compute


def _reached(
    stopped: Process, initial: np.ndarray, times: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    return np.asarray(stopped.occupancies(initial, times)[..., targets].sum(axis=2))


def _waited(
    stopped: Process, initial: np.ndarray, times: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    return np.asarray(stopped.stays(initial, times)[..., ~targets].sum(axis=2))


def _waited_by_arrivals(
    stopped: Process, initial: np.ndarray, times: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """`E[T; T <= t] = t F(t) - int_0^t F`, where F is the probability of having arrived."""
    if np.isinf(times[-1]):
        ever = _reached(stopped, initial, times[-1:], targets)
        horizon = np.array([stopped.step or 1.0])

        def settled(at: np.ndarray) -> bool:
            return bool((_reached(stopped, initial, at, targets) >= ever * (1 - _SETTLED)).all())

        while not stopped.step and horizon[0] > 1e-12 and settled(horizon):
            horizon /= 16
        while horizon[0] < 1e30 and not settled(horizon):
            horizon *= 4
        times = np.append(times[:-1], np.maximum(horizon, 2 * times[:-1].max(initial=0.0)))
    since = stopped.stays(initial, times)[..., targets].sum(axis=2)
    waited = times * _reached(stopped, initial, times, targets) - since
    return np.where(waited > 1e-12 * since, waited, 0.0)


def _hazards(process: Process, initial: np.ndarray, measure: Measure) -> np.ndarray:
    if np.isinf(measure.times[-1]):
        raise ModelError(f"Give finite times for {measure.name!r}.")
    return hazards(process, measure.labels, measure.times, measure.name != "hazard")


class Quantity(NamedTuple):
    compute: Compute
    top: Callable[[Measure], np.ndarray]  # the most that it can be at each time
    options: tuple[str, ...]
    given: str | None = None  # the quantity that it is divided by, after any averaging


QUANTITIES = {
    "occupancy": Quantity(
        lambda process, initial, m: process.occupancies(initial, m.times),
        lambda m: np.ones(len(m.times)),
        ("totals",),
    ),
    "time_in_state": Quantity(
        _time_in_state,
        lambda m: m.length,
        ("totals", "discount", "correction"),
    ),
    "expected_visits": Quantity(
        _entries,
        lambda m: np.full(len(m.times), np.inf),
        ("totals", "discount"),
    ),
    "passage_probability": Quantity(
        _for_each_target(_reached), lambda m: np.ones(len(m.times)), ("to",)
    ),
    **dict.fromkeys(HAZARDS, Quantity(_hazards, lambda m: np.full(len(m.times), np.inf), ())),
    "passage_time": Quantity(_for_each_target(_waited), lambda m: m.times, ("to",)),
    "passage_time_if_reached": Quantity(
        _for_each_target(_waited_by_arrivals), lambda m: m.times, ("to",), "passage_probability"
    ),
}
