"""Families of bout lengths, as a table.

A family has a linear predictor `eta` and at most one more parameter, whose log is `extra`. Its
functions take `u`, the log of a length.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sojourn.errors import ModelError
from sojourn.kernels.bouts import EXTREME, LOG_GAMMA, LOGISTIC, NORMAL
from sojourn.wording import choices

_STEP = 5e-3  # for the one derivative with no closed form: the gamma tail's, in the shape


class Standard(NamedTuple):
    """A distribution on the whole line."""

    code: int
    cumulative: Callable[[Any], Any]  # z -> cumulative hazard
    inverse: Callable[[Any], Any]
    # (z, event) -> log density where `event` is 1, else log survival; and two derivatives in z
    terms: Callable[[Any, Any], tuple[Any, Any, Any]]


def _special() -> Any:
    import scipy.special

    return scipy.special


def _extreme_terms(z: Any, event: Any) -> tuple[Any, Any, Any]:
    falling = -np.exp(z.copy())
    return event * z + falling, event + falling, falling


def _normal_terms(z: Any, event: Any) -> tuple[Any, Any, Any]:
    density, survival = -0.5 * (z * z + np.log(2 * np.pi)), _special().log_ndtr(-z)
    hazard, ended = np.exp(density - survival), event > 0
    return (
        np.where(ended, density, survival),
        -np.where(ended, z, hazard),
        -np.where(ended, 1.0, hazard * (hazard - z)),
    )


def _logistic_terms(z: Any, event: Any) -> tuple[Any, Any, Any]:
    cumulative = np.logaddexp(0.0, z)
    share = (1 + event) * np.exp(z - cumulative)
    return event * z - (1 + event) * cumulative, event - share, -share * np.exp(-cumulative)


_EXTREME = Standard(EXTREME, np.exp, np.log, _extreme_terms)
_NORMAL = Standard(
    NORMAL, lambda z: -_special().log_ndtr(-z), lambda h: -_special().ndtri_exp(-h), _normal_terms
)
_LOGISTIC = Standard(
    LOGISTIC, lambda z: np.logaddexp(0.0, z), lambda h: h + np.log(-np.expm1(-h)), _logistic_terms
)


@dataclass(frozen=True)
class DurationFamily(ABC):
    extra_name: str | None
    natural: Callable[..., tuple[Any, Any]]  # parameters as `Duration` takes them -> eta, extra
    like_weibull: Callable[[float, float], tuple[float, float]]  # log scale, shape -> eta, extra
    standard: Standard = _EXTREME
    contains: tuple[str, ...] = ()  # the other families that are special cases of it

    ratio = "time"  # what exp(effect) multiplies

    def placement(self, eta: Any, extra: Any) -> tuple[Any, Any]:
        """Location and spread: a log length is `location + spread W`, for a standard W."""
        return eta, np.exp(extra)

    def cumulative(self, u: Any, eta: Any, extra: Any) -> Any:
        """The cumulative hazard."""
        location, spread = self.placement(eta, extra)
        return self.standard.cumulative((u - location) / spread)

    def inverse(self, cumulative: Any, eta: Any, extra: Any) -> Any:
        """The log length at which the cumulative hazard reaches a value."""
        location, spread = self.placement(eta, extra)
        return location + spread * self.standard.inverse(cumulative)

    @abstractmethod
    def terms(self, u: np.ndarray, event: Any, eta: np.ndarray, extra: float) -> np.ndarray:
        """The log density where `event` is 1, else the log survival, with its derivatives.

        The six rows are the value; slopes in eta and extra; and second derivatives in eta twice,
        in both, and in extra twice.
        """


class HazardFamily(DurationFamily):
    """The cumulative hazard is exp(eta) t^shape."""

    ratio = "hazard"

    def placement(self, eta: Any, extra: Any) -> tuple[Any, Any]:
        return -eta * np.exp(-extra), np.exp(-extra)

    def terms(self, u: np.ndarray, event: Any, eta: np.ndarray, extra: float) -> np.ndarray:
        power = np.exp(extra) * u
        value, first, second = self.standard.terms(eta + power, event)
        out = np.empty((6, len(u)))
        out[1], out[3] = first, second
        np.add(value, event * (extra - u), out=out[0])
        np.add(first * power, event, out=out[2])
        np.multiply(second, power, out=out[4])
        np.multiply(out[4] + first, power, out=out[5])
        return out


class TimeFamily(DurationFamily):
    """The log length is eta + spread W."""

    def terms(self, u: np.ndarray, event: Any, eta: np.ndarray, extra: float) -> np.ndarray:
        steep = np.exp(-extra)
        z = (u - eta) * steep
        value, first, second = self.standard.terms(z, event)
        both = second * z + first
        slopes = -steep * first, -z * first - event
        return np.array(
            [value - event * (extra + u), *slopes, steep**2 * second, steep * both, z * both]
        )


class GammaFamily(DurationFamily):
    """The length is exp(eta) times a standard gamma variable."""

    def placement(self, eta: Any, extra: Any) -> tuple[Any, Any]:
        return eta, 1.0

    def cumulative(self, u: Any, eta: Any, extra: Any) -> Any:
        special, shape, x = _special(), np.exp(extra), np.exp(u - eta)
        with np.errstate(all="ignore"):
            tail = special.gammaincc(shape, x)
            value = -np.log(tail)
            if (early := tail > 0.99).any():
                value[early] = -np.log1p(-special.gammainc(shape, x[early]))
            if (late := tail < 1e-290).any():  # the first term of a continued fraction
                far = x - shape * (u - eta) + special.gammaln(shape) + np.log(x + 1 - shape)
                value[late] = np.where(np.isinf(x), np.inf, far)[late]
        return value

    def inverse(self, cumulative: Any, eta: Any, extra: Any) -> Any:
        return eta + np.log(_special().gammainccinv(np.exp(extra), np.exp(-cumulative)))

    def terms(self, u: np.ndarray, event: Any, eta: np.ndarray, extra: float) -> np.ndarray:
        special, shape, z = _special(), np.exp(extra), u - eta
        x, by_shape = np.exp(z), shape * (z - special.digamma(shape))
        density = shape * z - x - special.gammaln(shape)
        bend = by_shape - shape**2 * special.polygamma(1, shape)
        out = np.array([density - u, x - shape, by_shape, -x, np.full(len(u), -shape), bend])
        if (on := np.broadcast_to(event == 0, u.shape)).any():
            step = _STEP / max(1.0, np.sqrt(shape))
            a, b, survival, d, e = (
                -self.cumulative(u[on], eta[on], extra + k * step) for k in range(-2, 3)
            )
            slope = (a - e + 8 * (d - b)) / (12 * step)
            curve = (16 * (b + d) - a - e - 30 * survival) / (12 * step**2)
            hazard = np.exp(density[on] - survival)
            twice, both = hazard * (x[on] - shape - hazard), hazard * (by_shape[on] - slope)
            out[:, on] = survival, hazard, slope, twice, both, curve
        return out


FAMILIES: dict[str, DurationFamily] = {
    "exponential": HazardFamily(None, lambda rate: (np.log(rate), 0.0), lambda m, k: (-m, 0.0)),
    "weibull": HazardFamily(
        "shape",
        lambda shape, scale: (-shape * np.log(scale), np.log(shape)),
        lambda m, k: (-k * m, np.log(k)),
        contains=("exponential",),
    ),
    "lognormal": TimeFamily(
        "sdlog",
        lambda meanlog, sdlog: (meanlog, np.log(sdlog)),
        lambda m, k: (m - 0.4 / k, np.log(1.25 / k)),
        _NORMAL,
    ),
    "loglogistic": TimeFamily(
        "spread",
        lambda median, spread: (np.log(median), np.log(spread)),
        lambda m, k: (m - 0.35 / k, np.log(0.75 / k)),
        _LOGISTIC,
    ),
    "gamma": GammaFamily(
        "shape",
        lambda shape, scale: (np.log(scale), np.log(shape)),
        lambda m, k: (m - 1.6 * np.log(k), 1.6 * np.log(k)),
        _EXTREME._replace(code=LOG_GAMMA),
        contains=("exponential",),
    ),
}


def family_name(name: object, *others: str) -> str:
    """The table's spelling of a family, or of one of `others`."""
    known = [*FAMILIES, *others]
    plain = "".join(filter(str.isalpha, str(name).casefold()))
    if plain not in known:
        raise ModelError(f"There is no family {name!r}. {choices(str(name), known)}")
    return plain
