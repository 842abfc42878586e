"""Refusing a mistaken argument before any work is done."""

import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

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
Value = TypeVar("Value")
ByLabel = Mapping[str, Value] | Mapping[int, Value]
ByTransition = ByLabel[Value] | Mapping[tuple[str, str], Value] | Mapping[tuple[int, int], Value]
Labels = Label | Iterable[Label] | None  # one or several
Start = Label | ByLabel[float] | None  # a state, or their probabilities
Transitions = str | Iterable[str | tuple[Label, Label]]  # as in "a<->b", or pairs
Formulas = str | Mapping[str, str]  # one for all, or by transition


Censored = Labels | ByLabel[Labels]  # codes, and the states that each stands for
Advancing = str | Iterable[str] | Mapping[str, float] | None  # columns, and their growth
Equal = str | Iterable[str | Iterable[str]] | None  # groups of keys, or patterns
Values = Mapping[str, float]  # of parameters, by key or pattern
Totals = Mapping[str, Labels | ByLabel[float]] | ByLabel[float]
SquareMatrix: TypeAlias = pd.DataFrame | ArrayLike | ByTransition[float]  # with rows = from
InitialArgument = Labels | ByLabel[float]  # states to estimate over, or their probabilities


Given = TypeVar("Given")
Kept = TypeVar("Kept")

if TYPE_CHECKING:

    class Normalised(Generic[Given, Kept]):
        """A model's argument, which `__post_init__` stores in one form. Users see only `Given`."""

        def __get__(self, model: object, kind: type) -> Kept: ...
        def __set__(self, model: object, value: Given) -> None: ...
else:

    class Normalised:
        def __class_getitem__(cls, types: tuple[type, type]) -> type:
            return types[0]


def default(value: object) -> Any:
    """The default of a `Normalised` argument."""
    return value
