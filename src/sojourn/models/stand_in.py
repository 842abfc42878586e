"""Made-up visits that fit a description, from which a stated model takes its states and terms.

An argument means one thing in every model, so the description is read by its arguments' names.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.bouts import Bouts
from sojourn.data.graph import ARROW
from sojourn.data.labels import label
from sojourn.formulas.design import UNNAMED
from sojourn.formulas.parsing import Formula, parse
from sojourn.models.latent.outcomes import CATEGORICAL, CONSTANT, Outcome

_VISITS, _FOR_EACH_MOVE, _MOST_SUBJECTS = 12, 60, 5000
_SUPPLIED = ("id", "time", "state", "period", "previous", "duration")
_COLUMN_VALUES = {"observation_type": 1, "known": np.nan, "trials": 10, "followed_until": 1e6}


def arguments_of(description: object) -> Iterator[tuple[str, Any]]:
    """Each argument of a model and of the descriptions within it, by name."""
    if dataclasses.is_dataclass(description):
        for field in dataclasses.fields(description):
            yield field.name, (value := getattr(description, field.name))
            yield from arguments_of(value)
    elif isinstance(description, Mapping | tuple | list):
        for item in description.values() if isinstance(description, Mapping) else description:
            yield from arguments_of(item)


def stand_in_visits(model: object, keys: Sequence[str], complete: set[str]) -> pd.DataFrame:
    """Random walks over the transitions. The keys name every level of the `complete` factors."""
    rng, given = np.random.default_rng(0), {n: v for n, v in arguments_of(model) if v}
    states, allowed = _graph(given, keys)
    is_left = np.asarray(allowed.any(axis=1))
    can_start = is_left.copy()
    if isinstance(initial := given.get("initial"), Mapping | tuple):
        can_start &= np.isin(states, list(initial))
    size = min(_FOR_EACH_MOVE * int(allowed.sum()), _MOST_SUBJECTS)
    steps = np.where(allowed, 1.0, 0.0) + np.diag(np.maximum(allowed.sum(axis=1) / 2, 1))
    bounds = (steps / steps.sum(axis=1, keepdims=True)).cumsum(axis=1)[:, :-1]
    walks = [rng.choice(np.flatnonzero(can_start), size)]
    while len(walks) < _VISITS:
        walks.append((rng.random((size, 1)) >= bounds[walks[-1]]).sum(axis=1))
    codes = np.transpose(walks)
    subject, visit = np.nonzero(np.insert(is_left[codes[:, :-1]], 0, True, axis=1))
    times = visit * float(given.get("step", 1.0))
    if cuts := given.get("cuts"):  # some records cross each
        edges = [min(cuts[0] - 1, 0), *cuts, cuts[-1] + 1]
        times = np.interp(visit + subject % len(cuts) * 5, np.arange(len(edges)) * 5, edges)
        times += 1e-3 * visit
    state = np.array(states)[codes[subject, visit]]
    frame = pd.DataFrame({"id": subject, "time": times, "state": pd.Categorical(state, states)})
    for formula in _formulas(model):
        for name in formula.columns:
            if name not in frame and name not in _SUPPLIED:
                levels = _levels(name, formula, keys, name in complete)
                values = rng.choice(levels, size) if levels else rng.uniform(1, 2, size)
                frame[name] = pd.Categorical(values, levels)[subject] if levels else values[subject]
    for name, growth in given.get("advancing", {}).items():
        if name != "time":
            frame[name] += growth * times
    for name, value in arguments_of(model):
        if name in _COLUMN_VALUES and isinstance(value, str):
            frame[value] = _COLUMN_VALUES[name]
    return frame.assign(**_outcomes(given.get("outcomes", {}), state, rng))


def stand_in_bouts(visits: pd.DataFrame) -> Bouts:
    """The same walks as continuous records. Lengths are long, and so past any minimum."""
    entries = visits[(visits[["id", "state"]] != visits[["id", "state"]].shift()).any(axis=1)]
    lengths = pd.Series(np.random.default_rng(0).uniform(1e3, 2e3, len(entries)), entries.index)
    stop = lengths.groupby(entries["id"]).cumsum()
    start = stop.groupby(entries["id"]).shift(fill_value=0.0)
    return Bouts(entries.drop(columns="time").assign(start=start, stop=stop))


def _graph(given: Mapping[str, Any], keys: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The states, and which can follow which."""
    written = (re.sub(r"^class\[\d+]/", "", key).partition(":")[0] for key in keys)
    moves = given.get("transitions") or [m for m in written if ARROW in m and "[" not in m]
    # A chain of higher order is keyed by its histories.
    pairs = [(a.rpartition(",")[2], b) for a, b in (m.split(ARROW, 1) for m in moves)]
    named = given.get("states") if isinstance(given.get("states"), tuple) else None
    named = named or (None if pairs else tuple(given.get("outcomes", ())))
    states = list(named or dict.fromkeys(state for pair in pairs for state in pair))
    states = states or ["0", "1"]
    if not pairs and given.get("event") not in (None, *states):
        states = [f"not {given['event']}", given["event"]]
    allowed = np.full((len(states),) * 2, not pairs)
    for origin, target in pairs:
        allowed[states.index(origin), states.index(target)] = True
    allowed[np.isin(states, given.get("absorbing", ()))] = False
    return states, allowed & ~np.eye(len(states), dtype=bool)


def _formulas(model: object) -> Iterator[Formula]:
    for name, value in arguments_of(model):
        for text in value.values() if isinstance(value, Mapping) else [value]:
            if isinstance(text, str) and (name == "formula" or text.startswith("~")):
                yield parse("~" + text.rpartition("~")[2])


def _levels(column: str, formula: Formula, keys: Sequence[str], is_complete: bool) -> list[str]:
    """Those that the keys and the formula name, after a reference if they name none."""
    pattern = re.compile(rf"(?:^|[:/]){re.escape(column)}\[(.*?)](?=:|$)")
    named = [level for key in keys for level in pattern.findall(key)]
    options = [factor.options for factor in formula.factors if factor.column == column]
    stated = [own["ref"] for own in options if "ref" in own]
    stated += [level for own in options for level in own.get("levels", ())]
    first = [*map(label, stated)] or ([UNNAMED] if named and not is_complete else [])
    return list(dict.fromkeys([*first, *named]))


def _outcomes(
    by_state: Mapping[str, Sequence[Outcome]], states: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for state, outcomes in by_state.items():
        for outcome in outcomes:
            cells = columns.setdefault(outcome.column or "state", np.full(len(states), None))
            cells[states == state] = rng.choice(_possible(outcome), (states == state).sum())
    return columns


def _possible(outcome: Outcome) -> Sequence[str | float]:
    if outcome.family == CONSTANT:
        return [outcome.value]
    if outcome.family == CATEGORICAL:
        return outcome.categories or ["0", "1"]
    if outcome.distribution.discrete:
        return [0, 1]
    low, high = outcome.bounds or (0.0, 1.0)
    low = low if np.isfinite(low) else high - 1
    return np.linspace(low, high if np.isfinite(high) else low + 1, 22)[1:-1].tolist()
