"""The options of `MultiState`, checked and put in one form."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from sojourn.data.graph import as_labels
from sojourn.data.labels import label
from sojourn.errors import ModelError
from sojourn.notes import option

if TYPE_CHECKING:
    from sojourn.models.multistate.model import MultiState

MOST_CUTS, MOST_STEPS, MOST_PHASES = 200, 128, 26
DEFAULT_STEPS = 16  # where no fit has chosen the number


def is_real(value: Any) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return is_number and bool(abs(value) < 1e300)


def is_count(value: Any, least: int, most: int) -> bool:
    return isinstance(value, Integral) and is_real(value) and least <= int(value) <= most


def is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def censoring_codes(censored: Any) -> dict[str, tuple[str, ...]]:
    """Each code's states. None at all stands for every state that can be left."""
    if not isinstance(censored, Mapping):
        return dict.fromkeys(as_labels(censored), ())
    return {label(code): as_labels(states) for code, states in censored.items()}


def cut_times(cuts: Any) -> tuple[float, ...]:
    several = isinstance(cuts, Iterable) and not isinstance(cuts, str)
    times = list(cuts) if several else [] if cuts is None else [cuts]
    if not all(map(is_real, times)) or (np.diff(np.array(times, dtype=float)) <= 0).any():
        raise ModelError(f"cuts should be increasing numbers on the time scale, not {cuts!r}.")
    if len(times) > MOST_CUTS:
        raise ModelError(f"There may be {MOST_CUTS} cuts at most.")
    return tuple(map(float, times))


def growth_rates(advancing: Any) -> dict[str, float]:
    """How much each advancing column grows in one unit of time."""
    if not isinstance(advancing, Mapping):
        return dict.fromkeys(as_labels(advancing), 1.0)
    if not all(is_real(rate) and rate > 0 for rate in advancing.values()):
        raise ModelError("Give each advancing column's growth per unit of time, a positive number.")
    return {str(column): float(rate) for column, rate in advancing.items()}


def phase_counts(phases: Any) -> dict[str, int]:
    """The number of phases of each state that has several; two, for a state that is only named."""
    if not isinstance(phases, Mapping):
        return dict.fromkeys(as_labels(phases), 2)
    if not all(is_count(count, 1, MOST_PHASES) for count in phases.values()):
        raise ModelError(f"A state may have 1 to {MOST_PHASES} phases, as in phases={{'ill': 2}}.")
    return {label(state): int(count) for state, count in phases.items() if count > 1}


def check_combination(model: "MultiState") -> None:
    if not is_flag(model.exact_times):
        raise ModelError(
            f"exact_times is True or False. For a column, use {option('observation_type')}."
        )
    if not isinstance(model.observation_type, str | None):
        raise ModelError("observation_type should be the name of a column.")
    if model.exact_times and model.observation_type is not None:
        raise ModelError("Give exact_times or observation_type, not both.")
    if model.steps is not None and not (model.advancing and is_count(model.steps, 2, MOST_STEPS)):
        raise ModelError(
            f"steps is a whole number from 2 to {MOST_STEPS}, and needs {option('advancing')}."
        )
    if model.hidden is not None:
        from sojourn.models.multistate.hidden import HiddenStates

        if not isinstance(model.hidden, HiddenStates):
            raise ModelError("hidden should be sj.Misclassified(...) or sj.Hidden(...).")
    if model.transitions is None and (model.hidden or model.censored):
        raise ModelError(
            "With hidden or censored states, list the transitions: no pair is certain."
        )
