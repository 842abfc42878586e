"""Refusing a mistaken argument before any work is done."""

import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from sojourn.errors import ModelError
from sojourn.wording import choices


def as_amount(name: str, value: Any, *, zero: bool = False) -> float:
    """An argument that is a finite length of time."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not (0 < number < np.inf or (zero and number == 0)):
        raise ModelError(
            f"{name} should be a number above 0{', or 0' if zero else ''}, not {value!r}."
        )
    return number


def check_choice(name: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise ModelError(f"{name} cannot be {value!r}. {choices(str(value), list(known))}")


def check_probability(name: str, value: float) -> None:
    if not (isinstance(value, numbers.Real) and 0 < value < 1):
        raise ModelError(f"{name} should lie between 0 and 1, not {value!r}.")


def is_real(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and bool(abs(value) < 1e300)


def is_count(value: Any, least: int, most: int) -> bool:
    return isinstance(value, numbers.Integral) and is_real(value) and least <= int(value) <= most


def is_flag(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


Seed = int | np.random.Generator | None

Label = str | int  # a state or a subject, as the data have it
Labels = Label | Iterable[Label] | None  # one or several
Start = Label | Mapping[str, float] | Mapping[int, float] | None  # a state, or their probabilities
Transitions = str | Iterable[str | tuple[Label, Label]]  # as in "a<->b", or pairs
Formulas = str | Mapping[str, str]  # one for all, or by transition
