"""Arrays that carry their first and second derivatives, for formulas in a few parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Jet:
    """`value` of any shape, with `slope` (..., P) and `curve` (..., P, P). P may be 0."""

    value: np.ndarray
    slope: np.ndarray
    curve: np.ndarray

    __array_ufunc__ = None  # so that `array * jet` comes here

    @classmethod
    def constant(cls, value: Any, size: int = 0) -> "Jet":
        value = np.asarray(value, dtype=float)
        return cls(value, np.zeros((*value.shape, size)), np.zeros((*value.shape, size, size)))

    @classmethod
    def variables(cls, values: Any, order: int = 2) -> list["Jet"]:
        """One jet for each of `values`, with no derivatives if `order` is 0."""
        size = len(values) * (order > 0)
        flat, units = np.zeros((size, size)), np.eye(len(values), size)
        return [cls(np.asarray(v, float), u, flat) for v, u in zip(values, units, strict=True)]

    @property
    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Value, slope and curve, broadcast to one shape."""
        shape, size = np.shape(self.value), self.slope.shape[-1]
        slope = np.broadcast_to(self.slope, (*shape, size))
        return self.value, slope, np.broadcast_to(self.curve, (*shape, size, size))

    def through(self, value: Any, first: Any, second: Any) -> "Jet":
        """A function of this jet, given the function's value and its two derivatives."""
        first, second = np.asarray(first)[..., None], np.asarray(second)[..., None]
        outer = _outer(_times(second, self.slope), self.slope)
        return Jet(
            np.asarray(value),
            _times(first, self.slope),
            _times(first[..., None], self.curve) + outer,
        )

    def __add__(self, other: Any) -> "Jet":
        if isinstance(other, Jet):
            return Jet(self.value + other.value, self.slope + other.slope, self.curve + other.curve)
        return Jet(self.value + other, self.slope, self.curve)

    def __mul__(self, other: Any) -> "Jet":
        if not isinstance(other, Jet):
            factor = np.asarray(other)[..., None]
            return Jet(
                self.value * other,
                _times(self.slope, factor),
                _times(self.curve, factor[..., None]),
            )
        left, right = self * other.value, other * self.value
        cross = _outer(self.slope, other.slope)
        curve = left.curve + right.curve + cross + cross.swapaxes(-1, -2)
        return Jet(left.value, left.slope + right.slope, curve)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Jet":
        return self * -1.0

    def __sub__(self, other: Any) -> "Jet":
        return self + -1.0 * other

    def __rsub__(self, other: Any) -> "Jet":
        return -self + other

    def __truediv__(self, other: Any) -> "Jet":
        return self * (1.0 / other)

    def __rtruediv__(self, other: Any) -> "Jet":
        inverse = 1.0 / self.value
        return self.through(inverse, -(inverse**2), 2 * inverse**3) * other

    def __getitem__(self, index: Any) -> "Jet":
        return Jet(*(part[index] for part in self.parts))

    def cumsum(self) -> "Jet":
        return Jet(*(part.cumsum(axis=0) for part in self.parts))


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # In this order the inner loop runs over the rows, and not over two or three parameters.
    return np.asarray(np.multiply(left, right, order="F"))


def _outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _times(left[..., :, None], right[..., None, :])


def exp(x: Jet) -> Jet:
    value = np.exp(x.value)
    return x.through(value, value, value)


def expm1(x: Jet) -> Jet:
    slope = np.exp(x.value)
    return x.through(np.expm1(x.value), slope, slope)


def log(x: Jet) -> Jet:
    return x.through(np.log(x.value), 1 / x.value, -1 / x.value**2)


def log1p(x: Jet) -> Jet:
    slope = 1 / (1 + x.value)
    return x.through(np.log1p(x.value), slope, -(slope**2))


def log_expit(x: Jet) -> Jet:
    """The log of the probability whose logit is `x`."""
    value = -np.logaddexp(0.0, -x.value)
    other = np.exp(value - x.value)
    return x.through(value, other, -other * np.exp(value))


def where(mask: Any, yes: Jet, no: Jet) -> Jet:
    mask = np.asarray(mask)
    return Jet(
        np.where(mask, yes.value, no.value),
        np.where(mask[..., None], yes.slope, no.slope),
        np.where(mask[..., None, None], yes.curve, no.curve),
    )


def concatenate(jets: Sequence[Jet]) -> Jet:
    return Jet(*(np.concatenate(parts) for parts in zip(*(j.parts for j in jets), strict=True)))


def stack(jets: Sequence[Jet]) -> Jet:
    return concatenate([jet[None] for jet in jets])


def logsumexp(x: Jet) -> Jet:
    """Over the first axis."""
    values, slopes, curves = x.parts
    top = values.max(axis=0)
    shares = np.exp(values - top)
    total = shares.sum(axis=0)
    shares = (shares / total)[..., None]
    slope = (shares * slopes).sum(axis=0)
    spread = slopes - slope
    curve = (shares[..., None] * (curves + _outer(spread, spread))).sum(axis=0)
    return Jet(top + np.log(total), slope, curve)
