"""The distributions that a hidden state's measurements can have. A new one is a table entry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from sojourn.estimation import jets
from sojourn.estimation.jets import Jet, exp, log, log1p, log_expit

_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class OutcomeFamily:
    """The formula gives the first parameter, which `quantity` names on its natural scale.

    The others, `shapes`, are positive. All three functions use the parameters on their free
    scales, and take the outcome's `settings` by name.
    """

    quantity: str
    shapes: tuple[str, ...]
    log_density: Callable[..., Jet]  # (y, *parameters)
    start: Callable[..., Sequence[float]]  # (y)
    draw: Callable[..., np.ndarray]  # (rng, *parameters)
    support: Callable[..., Any] = np.isfinite
    discrete: bool = False
    settings: tuple[str, ...] = ()
    in_units: bool = False  # whether the first parameter is in the units of the outcome

    def rows(
        self, y: np.ndarray, settings: dict[str, Any], predictors: np.ndarray, order: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With its first two arguments bound, a `RowKernel`."""
        # A parameter with no covariates is one number, so its special functions are found once.
        parameters = Jet.variables([p[:1] if (p == p[0]).all() else p for p in predictors], order)
        value, slope, curve = self.log_density(y, *parameters, **settings).parts
        rows, columns = np.tril_indices(slope.shape[1])
        return value, np.ascontiguousarray(slope.T), np.ascontiguousarray(curve[:, rows, columns].T)


def _log_gamma(x: Jet) -> Jet:
    if not x.slope.shape[-1]:
        return x.through(special.gammaln(x.value), 0.0, 0.0)
    return x.through(special.gammaln(x.value), special.digamma(x.value), special.zeta(2, x.value))


def _log_rising(x: Jet, count: np.ndarray) -> Jet:
    """`log(Gamma(x + count) / Gamma(x))`, which stays accurate as x runs to infinity."""

    def series(z: Jet) -> Jet:  # what Stirling's formula leaves out
        inverse = 1 / z
        return inverse * (1 / 12 - inverse * inverse * (1 / 360))

    near, is_far = _log_gamma(x + count) - _log_gamma(x), x.value > 1e3
    if not is_far.any():
        return near
    far = (x + count - 0.5) * log1p(count / x) + count * log(x) - count
    far = far + series(x + count) - series(x)
    return jets.where(is_far, far, near)


def _log_choose(trials: Any, y: np.ndarray) -> Any:
    return special.gammaln(trials + 1) - special.gammaln(y + 1) - special.gammaln(trials - y + 1)


def _log_below(z: Jet) -> Jet:
    value = special.log_ndtr(z.value)
    hazard = np.exp(-0.5 * z.value**2 - _LOG_ROOT_2PI - value)
    return z.through(value, hazard, -hazard * (z.value + hazard))


def _log_between(bounds: tuple[float, float], mean: Jet, log_sd: Jet) -> Jet:
    """The log probability that a normal variable lies within the bounds."""
    low, high = ((bound - mean) * exp(-log_sd) for bound in bounds)
    if np.isinf(bounds).any():
        return _log_below(high if np.isinf(bounds[0]) else -low)
    above = low.value > 0  # then the mirror image has no cancellation
    near, far = (_log_below(jets.where(above, -a, b)) for a, b in ((low, high), (high, low)))
    return near + log(-jets.expm1(far - near))


def _normal(y: np.ndarray, mean: Jet, log_sd: Jet) -> Jet:
    z = (y - mean) * exp(-log_sd)
    return z.through(-0.5 * z.value**2 - _LOG_ROOT_2PI, -z.value, -1.0) - log_sd


def _student(y: np.ndarray, centre: Jet, log_scale: Jet, log_df: Jet) -> Jet:
    z, df = (y - centre) * exp(-log_scale), exp(log_df)
    constant = _log_rising(0.5 * df, np.float64(0.5)) - 0.5 * (log_df + np.log(np.pi))  # type: ignore[arg-type]
    return constant - log_scale - 0.5 * (df + 1) * log1p(z * z / df)


def _gamma(y: np.ndarray, log_mean: Jet, log_shape: Jet) -> Jet:
    shape, log_ratio = exp(log_shape), np.log(y) - log_mean
    return shape * (log_shape + log_ratio - exp(log_ratio)) - _log_gamma(shape) - np.log(y)


def _weibull(y: np.ndarray, log_scale: Jet, log_shape: Jet) -> Jet:
    power = exp(log_shape) * (np.log(y) - log_scale)
    return log_shape + power - exp(power) - np.log(y)


def _beta_shapes(logit: Jet, log_precision: Jet) -> tuple[Jet, Jet]:
    return exp(log_precision + log_expit(logit)), exp(log_precision + log_expit(-logit))


def _beta(y: np.ndarray, logit: Jet, log_precision: Jet) -> Jet:
    a, b = _beta_shapes(logit, log_precision)
    constant = _log_gamma(a + b) - _log_gamma(a) - _log_gamma(b)
    return constant + (a - 1) * np.log(y) + (b - 1) * np.log1p(-y)


def _binomial(y: np.ndarray, logit: Jet, trials: Any) -> Jet:
    return y * log_expit(logit) + (trials - y) * log_expit(-logit) + _log_choose(trials, y)


def _beta_binomial(y: np.ndarray, logit: Jet, log_precision: Jet, trials: Any) -> Jet:
    a, b = _beta_shapes(logit, log_precision)
    ways = _log_rising(a, y) + _log_rising(b, trials - y) - _log_rising(a + b, trials + 0 * y)
    return ways + _log_choose(trials, y)


def _negative_binomial(y: np.ndarray, log_mean: Jet, log_shape: Jet) -> Jet:
    shape, odds = exp(log_shape), log_mean - log_shape
    ways = _log_rising(shape, y) - special.gammaln(y + 1)
    return ways + y * log_expit(odds) + shape * log_expit(-odds)


def _truncated(y: np.ndarray, mean: Jet, log_sd: Jet, bounds: Any) -> Jet:
    return _normal(y, mean, log_sd) - _log_between(bounds, mean, log_sd)


def _truncated_with_error(y: np.ndarray, mean: Jet, log_sd: Jet, error: Jet, bounds: Any) -> Jet:
    log_total = 0.5 * log(exp(2 * log_sd) + exp(2 * error))
    likeliest = mean + (y - mean) * exp(2 * (log_sd - log_total))
    within = _log_between(bounds, likeliest, log_sd + error - log_total)
    return _normal(y, mean, log_total) + within - _log_between(bounds, mean, log_sd)


def _uniform_with_error(y: np.ndarray, bias: Jet, log_sd: Jet, bounds: Any) -> Jet:
    return _log_between(bounds, y - bias, log_sd) - np.log(bounds[1] - bounds[0])


def _moments(y: np.ndarray, **settings: Any) -> tuple[float, float]:
    return y.mean(), np.log(y.std() or 0.1 * abs(y.mean()) or 1.0)


def _log_mean(y: np.ndarray) -> float:
    return float(np.log((y.sum() + 0.5) / len(y)))


def _share(y: np.ndarray, trials: Any) -> float:
    return float(np.log((y.sum() + 0.5) / ((trials - y).sum() + 0.5)))


def _is_count(y: np.ndarray, trials: Any = np.inf) -> Any:
    return (y >= 0) & (y <= trials) & (y == np.round(y))


def _draw_beta(rng: Any, logit: Any, precision: Any) -> Any:
    return rng.beta(*(np.exp(precision) * special.expit(side * logit) for side in (1, -1)))


def _draw_truncated(rng: Any, mean: Any, log_sd: Any, bounds: Any) -> Any:
    sd = np.exp(log_sd) * np.where(mean < bounds[0], -1, 1)  # mirrored into the accurate tail
    low, high = (special.ndtr((bound - mean) / sd) for bound in bounds)
    return np.clip(mean + sd * special.ndtri(low + (high - low) * rng.random(len(sd))), *bounds)


FAMILIES = {
    "normal": OutcomeFamily(
        *("mean", ("sd",), _normal, _moments),
        lambda rng, mean, sd: rng.normal(mean, np.exp(sd)),
        in_units=True,
    ),
    "lognormal": OutcomeFamily(
        *("median", ("sdlog",)),
        lambda y, mean, sd: _normal(np.log(y), mean, sd) - np.log(y),
        lambda y: _moments(np.log(y)),
        lambda rng, mean, sd: rng.lognormal(mean, np.exp(sd)),
        lambda y: y > 0,
    ),
    "t": OutcomeFamily(
        *("centre", ("scale", "df"), _student),
        lambda y: (*_moments(y), 2.0),
        lambda rng, centre, scale, df: centre + np.exp(scale) * rng.standard_t(np.exp(df)),
        in_units=True,
    ),
    "gamma": OutcomeFamily(
        *("mean", ("shape",), _gamma),
        lambda y: (np.log(y.mean()), 2 * (np.log(y.mean()) - _moments(y)[1])),
        lambda rng, mean, shape: rng.gamma(np.exp(shape), np.exp(mean - shape)),
        lambda y: y > 0,
    ),
    "weibull": OutcomeFamily(
        *("scale", ("shape",), _weibull),
        lambda y: (np.log(y.mean()), min(-_moments(np.log(y))[1], 1.0)),
        lambda rng, scale, shape: np.exp(scale) * rng.weibull(np.exp(shape)),
        lambda y: y > 0,
    ),
    "exponential": OutcomeFamily(
        *("mean", ()),
        lambda y, mean: -mean - y * exp(-mean),
        lambda y: (np.log(y.mean() or 1.0),),
        lambda rng, mean: rng.exponential(np.exp(mean)),
        lambda y: y >= 0,
    ),
    "beta": OutcomeFamily(
        *("odds", ("precision",), _beta),
        lambda y: (_share(y, 1), np.log(y.mean() * (1 - y.mean())) - 2 * _moments(y)[1]),
        _draw_beta,
        lambda y: (y > 0) & (y < 1),
    ),
    "poisson": OutcomeFamily(
        *("mean", ()),
        lambda y, mean: y * mean - exp(mean) - special.gammaln(y + 1),
        lambda y: (_log_mean(y),),
        lambda rng, mean: rng.poisson(np.exp(mean)),
        _is_count,
        discrete=True,
    ),
    "negative_binomial": OutcomeFamily(
        *("mean", ("shape",), _negative_binomial),
        lambda y: (_log_mean(y), 1.0),
        lambda rng, mean, shape: rng.poisson(rng.gamma(np.exp(shape), np.exp(mean - shape))),
        _is_count,
        discrete=True,
    ),
    "binomial": OutcomeFamily(
        *("odds", (), _binomial),
        lambda y, trials: (_share(y, trials),),
        lambda rng, logit, trials: rng.binomial(np.int64(trials), special.expit(logit)),
        _is_count,
        discrete=True,
        settings=("trials",),
    ),
    "beta_binomial": OutcomeFamily(
        *("odds", ("precision",), _beta_binomial),
        lambda y, trials: (_share(y, trials), 2.0),
        lambda rng, *own, trials: rng.binomial(np.int64(trials), _draw_beta(rng, *own)),
        _is_count,
        discrete=True,
        settings=("trials",),
    ),
    "truncated_normal": OutcomeFamily(
        *("mean", ("sd",), _truncated, _moments, _draw_truncated),
        lambda y, bounds: (y >= bounds[0]) & (y <= bounds[1]),
        settings=("bounds",),
        in_units=True,
    ),
    "truncated_normal_with_error": OutcomeFamily(
        *("mean", ("sd", "error_sd"), _truncated_with_error),
        lambda y, bounds: (*_moments(y), _moments(y)[1] - 1),
        lambda rng, *own, bounds: rng.normal(
            _draw_truncated(rng, own[0], own[1], bounds), np.exp(own[2])
        ),
        lambda y, bounds: np.isfinite(y),
        settings=("bounds",),
        in_units=True,
    ),
    "uniform_with_error": OutcomeFamily(
        *("bias", ("error_sd",), _uniform_with_error),
        lambda y, bounds: (0.0, _moments(y)[1]),
        lambda rng, bias, sd, bounds: rng.normal(bias + rng.uniform(*bounds, len(sd)), np.exp(sd)),
        lambda y, bounds: np.isfinite(y),
        settings=("bounds",),
        in_units=True,
    ),
}
