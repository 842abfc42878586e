"""Families of bout lengths, as a table.

A family has a linear predictor `eta`. `extra` is its other parameter on the scale of its link, or
a tuple if it has several. Its functions take `u`, the log of a length.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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
    like_weibull: Callable[[float, float], tuple[float, ...]]  # log scale, shape -> eta, extras
    standard: Standard = _EXTREME
    contains: tuple[str, ...] = ()  # the other families that are special cases of it

    ratio = "time"  # what exp(effect) multiplies

    is_placed = True  # whether it has a `placement`, by which a kernel draws lengths

    @property
    def extras(self) -> dict[str, str]:
        """The link of each parameter after eta, by name."""
        return {self.extra_name: "log"} if self.extra_name else {}

    def packed(self, values: Sequence[float] | np.ndarray) -> Any:
        """Those parameters as `extra`."""
        return tuple(map(float, values)) if len(values) > 1 else float(sum(values))

    def scales(self, u: np.ndarray, start: Sequence[float]) -> Sequence[float]:
        """A large change in each parameter, given the log lengths that end and the starts."""
        return np.ones(len(start)).tolist()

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

        The rows are the value, the slopes in eta and each extra (at least one), and the lower
        triangle of second derivatives.
        """

    def terms_since(
        self, entry: np.ndarray, u: np.ndarray, event: Any, eta: np.ndarray, extra: Any
    ) -> np.ndarray:
        """The same, given survival to the log length `entry`."""
        return np.asarray(self.terms(u, event, eta, extra) - self.terms(entry, 0.0, eta, extra))


class HazardFamily(DurationFamily):
    """The cumulative hazard is exp(eta) t^shape."""

    ratio = "hazard"

    def scales(self, u: np.ndarray, start: Sequence[float]) -> Sequence[float]:
        """The intercept is a log hazard at time 1, which may be far from the data."""
        distance = np.exp(start[-1]) * np.log(np.exp(u).mean()) if self.extra_name else 0.0
        return (float(np.hypot(1.0, 0.8 * distance)), 1.0)[: len(start)]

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

    def terms_since(
        self, entry: np.ndarray, u: np.ndarray, event: Any, eta: np.ndarray, extra: Any
    ) -> np.ndarray:
        """Nothing cancels as the shape nears 0, where late entry can drive it."""
        shape = np.exp(extra)
        power, rise = shape * u, np.maximum(shape * (u - entry), 1e-300)
        spent, share = np.exp(eta + power) * np.expm1(-rise), rise / np.expm1(rise)
        first = power + share  # of the log of the hazard spent, in the log of the shape
        second = first**2 + power + share * (1 - rise - share)
        value = event * (eta + power + extra - u) + spent
        slopes = event + spent, event * (power + 1) + spent * first
        return np.array([value, *slopes, spent, spent * first, event * power + spent * second])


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


class _Unplaced(DurationFamily):
    is_placed = False


def _spreads(columns: np.ndarray) -> list[float]:
    """The error that one event leaves in an intercept and in each column's coefficient."""
    sizes = np.append(1.0, np.sqrt((columns**2).mean(axis=1)) + 1e-300)
    design = np.vstack([np.ones(columns.shape[1]), columns]) / sizes[:, None]
    products = design @ design.T / design.shape[1] + np.eye(len(sizes)) / design.shape[1] ** 3 / 100
    return list((np.sqrt(np.linalg.inv(products).diagonal()) / sizes).tolist())


def _exponential_moments(x: np.ndarray) -> list[np.ndarray]:
    """The integrals of s^k exp(x s) from 0 to 1, for k = 0, 1, 2."""
    small, rise, plain = np.abs(x) < 0.1, np.exp(x), [_special().exprel(x)]
    factorials = np.cumprod([1.0, *range(1, 9)])
    for k in (1, 2):
        plain.append(np.array((rise - k * plain[-1]) / np.where(small, 1.0, x)))
        plain[-1][small] = np.polyval((1 / (factorials * (np.arange(9) + k + 1)))[::-1], x[small])
    return plain


class Gompertz(_Unplaced):
    """The hazard is exp(eta + shape t). With a negative shape, some never leave."""

    ratio = "hazard"

    @property
    def extras(self) -> dict[str, str]:
        return {"shape": "identity"}

    def scales(self, u: np.ndarray, start: Sequence[float]) -> Sequence[float]:
        return _spreads(np.exp(u)[None])

    def cumulative(self, u: Any, eta: Any, extra: Any) -> Any:
        t = np.exp(u)
        return np.exp(eta) * (np.expm1(extra * t) / extra if extra else t)

    def inverse(self, cumulative: Any, eta: Any, extra: Any) -> Any:
        t = cumulative * np.exp(-eta)
        return np.log(np.log1p(np.maximum(extra * t, -1.0)) / extra if extra else t)

    def terms(self, u: np.ndarray, event: Any, eta: np.ndarray, extra: float) -> np.ndarray:
        t = np.exp(u)
        moments = enumerate(_exponential_moments(extra * t), 1)
        total, slope, curve = (-np.exp(eta + k * u) * moment for k, moment in moments)
        value = event * (eta + extra * t) + total
        return np.array([value, event + total, event * t + slope, total, slope, curve])


class GeneralisedGamma(_Unplaced):
    """Prentice's form: the log length is eta + sigma W, and Q sets the skew of W."""

    @property
    def extras(self) -> dict[str, str]:
        return {"sigma": "log", "Q": "identity"}

    @staticmethod
    def _log_density(w: np.ndarray, q: float) -> np.ndarray:
        """Written so that nothing cancels as Q nears 0."""
        if abs(q) < 0.2:  # Stirling's series for the gamma function at 1 / Q^2
            rest = q**2 * (1 / 12 - q**4 * (1 / 360 - q**4 / 1260))
        else:
            k = q**-2
            rest = _special().gammaln(k) - (k - 0.5) * np.log(k) + k - np.log(2 * np.pi) / 2
        x = q * w
        series = np.polyval([1 / 5040, 1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2], x)
        bend = np.where(np.abs(x) < 0.02, series, (np.expm1(x) - x) / x**2)
        return np.asarray(-np.log(2 * np.pi) / 2 - rest - w * w * bend)

    def _log_survival(self, w: np.ndarray, q: float) -> np.ndarray:
        special = _special()
        if abs(q) < 1e-4:
            normal = special.log_ndtr(-w)
            hazard = np.exp(-0.5 * (w * w + np.log(2 * np.pi)) - normal)
            value = normal + np.log1p(-q * (w * w + 2) * hazard / 6)
        else:
            k = q**-2
            log_y = np.log(k) + q * w
            tiny = np.exp(k * log_y - special.gammaln(k + 1))  # the lower tail, where y underflows
            if q > 0:
                value = np.log(
                    np.where(log_y < -600, 1 - tiny, special.gammaincc(k, np.exp(log_y)))
                )
            else:
                value = np.log(np.where(log_y < -600, tiny, special.gammainc(k, np.exp(log_y))))
        if (far := ~(value > -650)).any():  # the density over its rate of fall
            tail = self._log_density(w, q) - np.log(w * special.exprel(q * w))
            value = np.where(far, np.where(w < 0, 0.0, np.fmax(tail, -np.inf)), value)
        return np.asarray(value)

    def cumulative(self, u: Any, eta: Any, extra: Any) -> Any:
        with np.errstate(all="ignore"):
            return -self._log_survival(np.asarray((u - eta) * np.exp(-extra[0])), extra[1])

    def inverse(self, cumulative: Any, eta: Any, extra: Any) -> Any:
        special, (log_sigma, q), survival = _special(), extra, np.exp(-cumulative)
        if abs(q) < 1e-4:
            w = -special.ndtri_exp(-cumulative)
            return eta + np.exp(log_sigma) * (w - q * (w * w + 2) / 6)
        k, log_lower = q**-2, np.log(-np.expm1(-cumulative)) if q > 0 else -cumulative
        y = (special.gammainccinv if q > 0 else special.gammaincinv)(k, survival)
        log_y = np.where(y > 1e-200, np.log(y), (log_lower + special.gammaln(k + 1)) / k)
        return eta + np.exp(log_sigma) * (log_y - np.log(k)) / q

    def terms(self, u: np.ndarray, event: Any, eta: np.ndarray, extra: Any) -> np.ndarray:
        (log_sigma, q), on = extra, np.broadcast_to(event == 0, u.shape)
        steep = np.exp(-log_sigma)
        w, step = (u - eta) * steep, _STEP / 2
        values, slopes = np.empty((2, 5, len(u)))
        with np.errstate(all="ignore"):
            for value, slope, near in zip(values, slopes, q + step * np.arange(-2, 3), strict=True):
                value[:], slope[:] = self._log_density(w, near), -w * _special().exprel(near * w)
                survival = self._log_survival(w[on], near)
                slope[on], value[on] = -np.exp(value[on] - survival), survival
        first, rising = slopes[2], -w * _special().exprel(q * w)
        second = np.where(on, first * (rising - first), -np.exp(q * w))
        in_q, mixed = np.array([1, -8, 0, 8, -1]) / (12 * step) @ np.array([values, slopes])
        twice, both = np.array([-1, 16, -30, 16, -1]) / (12 * step**2) @ values, second * w + first
        gradient = -steep * first, -w * first - event, in_q
        hessian = steep**2 * second, steep * both, w * both, -steep * mixed, -w * mixed, twice
        return np.array([values[2] - event * (log_sigma + u), *gradient, *hessian])


@dataclass(frozen=True)
class SplineFamily(_Unplaced):
    """Royston and Parmar's: the log cumulative hazard is eta plus a natural cubic spline in u."""

    knots: tuple[float, ...] = field(kw_only=True)  # as times

    ratio = "hazard"

    @classmethod
    def at(cls, knots: tuple[float, ...]) -> "SplineFamily":
        def like_weibull(log_scale: float, shape: float) -> Any:
            return -shape * log_scale, shape, *[0.0] * (len(knots) - 2)

        return cls(
            "spline", like_weibull, like_weibull, contains=("exponential", "weibull"), knots=knots
        )

    @property
    def extras(self) -> dict[str, str]:
        return {f"spline[{j}]": "identity" for j in range(1, len(self.knots))}

    def basis(self, u: Any, *, slope: bool = False) -> np.ndarray:
        """The spline's columns along a new first axis, or their derivatives."""
        knots = np.log(self.knots)
        inside = np.clip(u, knots[0], knots[-1])  # past the ends it is straight
        past = [np.maximum(inside - knot, 0.0) for knot in knots[:-1]]
        shares = (knots[-1] - knots[1:-1]) / (knots[-1] - knots[0])
        slopes = [
            3 * (own**2 - share * past[0] ** 2) for own, share in zip(past[1:], shares, strict=True)
        ]
        if slope:
            return np.array([np.ones(np.shape(u)), *slopes])
        each = zip(past[1:], shares, slopes, strict=True)
        return np.array(
            [u, *(x**3 - share * past[0] ** 3 + (u - inside) * d for x, share, d in each)]
        )

    def scales(self, u: np.ndarray, start: Sequence[float]) -> Sequence[float]:
        return _spreads(self.basis(np.append(u, np.log(self.knots))))

    def cumulative(self, u: Any, eta: Any, extra: Any) -> Any:
        return np.exp(
            eta + np.tensordot(np.atleast_1d(extra), self.basis(np.clip(u, -800, 800)), 1)
        )

    def inverse(self, cumulative: Any, eta: Any, extra: Any) -> Any:
        """From a table, and the straight lines past its ends. A flat one is never left."""
        u = np.linspace(np.log(self.knots[0]), np.log(self.knots[-1]), 2048)
        weights = np.atleast_1d(extra)
        table, goal = np.maximum.accumulate(weights @ self.basis(u)), np.log(cumulative) - eta
        early, late = np.maximum(weights @ self.basis(u[[0, -1]], slope=True), 1e-300)
        outside = (
            np.minimum(goal - table[0], 0.0) / early + np.maximum(goal - table[-1], 0.0) / late
        )
        return np.interp(goal, table, u) + outside

    def terms(self, u: np.ndarray, event: Any, eta: np.ndarray, extra: Any) -> np.ndarray:
        columns, rises = self.basis(u), self.basis(u, slope=True)
        z = eta + np.atleast_1d(extra) @ columns
        slope = np.where(event > 0, np.atleast_1d(extra) @ rises, 1.0)  # no likelihood unless > 0
        x = np.vstack([np.ones(len(u)), columns])
        total, d = np.exp(z), np.vstack([np.zeros(len(u)), event * rises / slope])
        i, j = np.tril_indices(len(x))
        value = event * (z + np.log(slope) - u) - total
        return np.vstack([value, (event - total) * x + d, -total * x[i] * x[j] - d[i] * d[j]])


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
    "gompertz": Gompertz(
        "shape",
        lambda shape, rate: (np.log(rate), shape),
        lambda m, k: (-m, 0.0),
        contains=("exponential",),
    ),
    "gengamma": GeneralisedGamma(
        "sigma",
        lambda mu, sigma, Q: (mu, (np.log(sigma), Q)),
        lambda m, k: (m, -np.log(k), 1.0),
        contains=("exponential", "weibull", "gamma", "lognormal"),
    ),
}


def family_name(name: object, *others: str) -> str:
    """The table's spelling of a family, or of one of `others`."""
    known = [*FAMILIES, *others]
    plain = "".join(filter(str.isalpha, str(name).casefold()))
    plain = plain.replace("generalised", "gen").replace("generalized", "gen")
    if plain not in known:
        raise ModelError(f"There is no family {name!r}. {choices(str(name), known)}")
    return plain
