"""The law of a bout's length."""

import inspect
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sojourn.arguments import as_amount
from sojourn.errors import ModelError
from sojourn.processes.semi_markov.families import FAMILIES, DurationFamily, family_name
from sojourn.wording import listed

_AT_ONCE = 700.0  # a log rate so high that a bout ends as soon as its minimum is over


class Law(NamedTuple):
    """A length of `minimum` plus a draw from a family, with an `eta` for each row of covariates.

    With `spent`, the draw is what remains of one that is known to have outlasted that.
    """

    family: DurationFamily
    eta: np.ndarray
    extra: float | tuple[float, ...] = 0.0
    minimum: float = 0.0
    spent: float = 0.0

    @property
    def always_ends(self) -> bool:
        return bool(np.isfinite(self.eta).all() and (self.cumulative(np.array(1e300)) > 30).all())

    def take(self, rows: Any) -> "Law":
        return self._replace(eta=self.eta[rows])

    def after(self, age: float) -> "Law":
        """The law of the time that remains at an age."""
        return self._replace(minimum=max(self.minimum - age, 0), spent=max(age - self.minimum, 0))

    def cumulative(self, ages: np.ndarray) -> np.ndarray:
        """The cumulative hazard at ages that broadcast with `eta`."""
        excess = np.maximum(ages - self.minimum, 0.0) + self.spent
        return np.asarray(self._hazard(excess) - (self.spent and self._hazard(self.spent)))

    def _hazard(self, excess: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            u = np.log(excess)
            return np.where(u > -np.inf, self.family.cumulative(u, self.eta, self.extra), 0.0)

    def excess_at(self, cumulative: Any) -> np.ndarray:
        """How long after the minimum the cumulative hazard reaches a value."""
        cumulative = cumulative + (self.spent and self._hazard(self.spent))
        with np.errstate(all="ignore"):
            whole = np.exp(self.family.inverse(cumulative, self.eta, self.extra))
        return np.asarray(whole - self.spent)


class Duration:
    """The distribution of a sojourn's length.

    Parameters
    ----------
    family
        With its parameters: `exponential` (rate), `weibull` (shape, scale), `gamma` (shape, scale),
        `lognormal` (meanlog, sdlog), `loglogistic` (median, spread), `gompertz` (shape, rate),
        `gengamma` (mu, sigma, Q) or `fixed` (length).
    minimum
        Added to every length.
    **parameters
        A rate, scale, meanlog, median or mu may be an array, with a value for each record.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.Duration("exponential", rate=0.5, minimum=2)
    Duration('exponential', rate=0.5, minimum=2)
    """

    def __init__(self, family: str, *, minimum: float = 0.0, **parameters: ArrayLike) -> None:
        name = family_name(family, "fixed")
        natural = FAMILIES[name].natural if name in FAMILIES else lambda length: (_AT_ONCE, 0.0)
        needed = list(inspect.signature(natural).parameters)
        if set(parameters) != set(needed):
            raise ModelError(f"The family {name!r} takes {listed(needed)}.")
        self._given = name, parameters | ({"minimum": minimum} if minimum else {})
        minimum = as_amount("minimum", minimum, zero=True)
        if "length" in parameters:
            minimum += as_amount("length", parameters["length"])
        try:
            with np.errstate(all="ignore"):
                eta, extra = natural(**{k: np.asarray(v, float) for k, v in parameters.items()})
        except (TypeError, ValueError):
            eta = extra = np.nan
        possible = np.isfinite(eta) | ((eta == -np.inf) & ("rate" in parameters))
        kind = FAMILIES.get(name, FAMILIES["exponential"])
        extras = extra if isinstance(extra, tuple) else (extra,)
        are_numbers = all(np.ndim(value) == 0 and np.isfinite(value) for value in extras)
        if np.ndim(eta) > 1 or not (are_numbers and possible.all()):
            raise ModelError(
                f"{self!r} is not valid. Parameters other than meanlog, mu, Q and a Gompertz shape "
                "must be above 0, and a shape, sdlog, spread, sigma or Q must be one number."
            )
        self.law = Law(kind, np.atleast_1d(eta), kind.packed(extras), minimum)

    def __repr__(self) -> str:
        name, given = self._given
        return f"Duration({name!r}, {', '.join(f'{k}={v!s}' for k, v in given.items())})"


def as_law(value: Any) -> Law:
    """A `Duration`, or a rate."""
    if isinstance(value, Law):
        return value
    return (value if isinstance(value, Duration) else Duration("exponential", rate=value)).law
