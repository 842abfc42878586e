"""How the bouts of each state end."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sojourn.data.graph import (
    ARROW,
    as_labels,
    endpoints,
    parse_transitions,
    reachable,
    state_index,
    states_of,
)
from sojourn.data.labels import label
from sojourn.errors import ModelError
from sojourn.processes.semi_markov.duration import Law, as_law

DRAWN = -1  # the target of a law whose destination is drawn separately


@dataclass(frozen=True, eq=False)
class Exits:
    """Laws in order of their `source` state. Those of one state compete, and the shortest wins.

    Law j leads to `target[j]`, or if that is `DRAWN`, to one drawn from its `probabilities`.

    With a `step`, bouts are as a recording shows them. One that lasts up to `unseen` is never
    seen, and the others last the whole number of steps that they take beyond that.
    """

    laws: tuple[Law, ...]
    source: np.ndarray
    target: np.ndarray
    probabilities: np.ndarray  # (rows, K, K)
    step: float = 0.0
    unseen: float = 0.0

    @property
    def n_rows(self) -> int:
        return len(self.probabilities)

    @property
    def n_states(self) -> int:
        return int(self.probabilities.shape[1])

    @property
    def absorbing(self) -> np.ndarray:
        return ~np.isin(np.arange(self.n_states), self.source)

    @property
    def always_ends(self) -> bool:
        """Whether an absorbing state can be reached from every state."""
        allowed = np.zeros((self.n_states,) * 2, dtype=bool)
        for j, law in enumerate(self.laws):
            allowed[self.source[j]] |= self.leads_to(j).all(axis=0) & law.always_ends
        return bool(reachable(allowed)[:, self.absorbing].any(axis=1).all())

    def take(self, rows: Any) -> "Exits":
        laws = tuple(law.take(rows) for law in self.laws)
        return replace(self, laws=laws, probabilities=self.probabilities[rows])

    def without(self, states: np.ndarray) -> "Exits":
        """With no way out of the states in a mask."""
        kept = np.flatnonzero(~states[self.source])
        laws = tuple(self.laws[j] for j in kept)
        return replace(self, laws=laws, source=self.source[kept], target=self.target[kept])

    def under_way(self, age: float) -> "Exits":
        """With a second copy of every state, for a bout that has lasted `age` and is left once."""
        age, size = float(self.whole_steps(age)), self.n_states
        probabilities = np.pad(np.tile(self.probabilities, (1, 2, 1)), ((0, 0), (0, 0), (0, size)))
        laws = (*self.laws, *(law.after(age) for law in self.laws))
        source, target = np.append(self.source, self.source + size), np.tile(self.target, 2)
        return replace(self, laws=laws, source=source, target=target, probabilities=probabilities)

    def whole_steps(self, ages: Any) -> Any:
        """Ages rounded down to the step, if there is one."""
        return self.step * np.floor(ages / self.step + 1e-9) if self.step else ages

    def of_state(self, state: int) -> np.ndarray:
        return np.flatnonzero(self.source == state)

    def cumulative(self, own: np.ndarray, ages: np.ndarray) -> np.ndarray:
        """The cumulative hazards (laws, rows, ages) of some laws, among the bouts that are seen."""
        ages = self.unseen + np.append(0.0, ages)
        each = np.array([self.laws[j].take((slice(None), None)).cumulative(ages) for j in own])
        each = each.reshape(len(own), self.n_rows, len(ages))
        return np.minimum(each[..., 1:] - each[..., :1], 1e6)

    def by_transition(self, each: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """From hazards (laws, rows, n), those of some transitions as (rows, n, transitions)."""
        found = np.zeros((*each.shape[1:], len(source)))
        for j, values in enumerate(each):
            own = source == self.source[j]
            found[..., own] += values[..., None] * self.leads_to(j)[:, None, target[own]]
        return found

    def leads_to(self, j: int) -> np.ndarray:
        """The distribution of the next state when law j wins, as (rows, K)."""
        if self.target[j] == DRAWN:
            return self.probabilities[:, self.source[j]]
        return np.broadcast_to(np.eye(self.n_states)[self.target[j]], self.probabilities.shape[:2])


def read_exits(
    durations: Mapping[Any, Any], destinations: Mapping[Any, Any], states: Any
) -> tuple[Exits, tuple[str, ...]]:
    """The arguments of `SemiMarkovProcess` as exits, with the states."""
    if not (isinstance(durations, Mapping) and isinstance(destinations, Mapping)):
        raise ModelError("Give durations and destinations as dicts, such as {'a->b': 0.5}.")
    whole = {label(k): as_law(v) for k, v in durations.items() if not _is_transition(k)}
    causes = _by_transition({k: as_law(v) for k, v in durations.items() if _is_transition(k)})
    shares = _by_transition({k: np.atleast_1d(v) for k, v in destinations.items()})
    names = as_labels(states) or states_of(parse_transitions([*causes, *shares]))
    if both := [name for name in causes if endpoints(name)[0] in whole]:
        raise ModelError(f"{both[0]!r} has a duration, and so has its state. Give one of them.")
    if extra := [name for name in shares if endpoints(name)[0] not in whole]:
        raise ModelError(f"{extra[0]!r} has a probability, so its state needs a duration.")

    def ends(transition: str) -> tuple[int, ...]:
        return tuple(state_index(state, names) for state in endpoints(transition))

    laws = {ends(name): law for name, law in causes.items()}
    laws |= {(state_index(name, names), DRAWN): law for name, law in whole.items()}
    sizes = {len(law.eta) for law in laws.values()} | set(map(len, shares.values()))
    if len(sizes - {1}) > 1 or 0 in sizes:
        raise ModelError("Parameters given as arrays must all have the same length.")
    probabilities = np.zeros((max(sizes), len(names), len(names)))
    for name, share in shares.items():
        origin, destination = ends(name)
        probabilities[:, origin, destination] = share
    for name in whole:
        own = probabilities[:, state_index(name, names)]
        if not ((own >= 0).all() and (np.abs(own.sum(axis=1) - 1) < 1e-6).all()):
            raise ModelError(f"Give destinations for {name!r}, with probabilities that sum to 1.")
        own /= own.sum(axis=1, keepdims=True)
    ordered = sorted(laws)
    source, target = np.array(ordered).T.copy()
    wide = (laws[k]._replace(eta=np.broadcast_to(laws[k].eta, len(probabilities))) for k in ordered)
    return Exits(tuple(wide), source, target, probabilities), names


def _is_transition(key: Any) -> bool:
    return isinstance(key, tuple) or ARROW in str(key)


def _by_transition(values: Mapping[Any, Any]) -> dict[str, Any]:
    pairs = [(name, value) for key, value in values.items() for name in parse_transitions([key])]
    if len(dict(pairs)) < len(pairs):
        raise ModelError("Give each transition once.")
    return dict(pairs)
