"""Laws of a positive factor z with mean 1, as quadrature nodes. A new one is a table entry."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.estimation import jets
from sojourn.estimation.jets import Jet

EXACT = 34.0  # minus the log of a quadrature's relative error
ROUGH = 10.0  # enough for a third derivative
_LOG_VARIANCES = (-32.0, 16.0)  # past these the law is taken not to change
_LOWEST = -200.0  # log z; nobody slower can be told from this


class FrailtyLaw(NamedTuple):
    """Functions of `log(1 / variance)`: the log density of u = log z, and any log mass at z = 0.

    Without a mass at 0, the density needs no normalising constant.
    """

    title: str
    log_density: Callable[[Jet, np.ndarray], Jet]
    log_mass: Callable[[Jet], Jet] | None = None


def _compound_poisson(log_precision: Jet, u: np.ndarray) -> Jet:
    """A Poisson(theta) sum of exponentials of rate theta, with theta = 2 / variance."""
    log_theta = log_precision + np.log(2)
    theta = jets.exp(log_theta)
    bessel = _log_scaled_bessel(log_theta + (np.log(2) + u / 2))
    return log_theta + u / 2 - theta * np.expm1(u / 2) ** 2 + bessel


def _log_scaled_bessel(log_x: Jet) -> Jet:
    """`log(I_1(x) exp(-x))`."""
    from scipy.special import i0e, i1e

    x = np.exp(np.maximum(log_x.value, -600.0))
    ratio, w = x * i0e(x) / i1e(x), 1 / np.maximum(x, 500.0)
    # For large x the exact derivatives are small differences of large terms.
    first = np.where(x < 500, ratio - 1 - x, -0.5 + w * (3 / 8 + w * (3 / 8 + w * 63 / 128)))
    second = np.where(
        x < 500, x * (x - 1) + ratio * (2 - ratio), -w * (3 / 8 + w * (3 / 4 + w * 189 / 128))
    )
    return log_x.through(np.log(i1e(x)), first, second)


FRAILTIES = {
    "gamma": FrailtyLaw(
        "gamma", lambda log_precision, u: jets.exp(log_precision) * (u - np.expm1(u))
    ),
    "inverse_gaussian": FrailtyLaw(
        "inverse Gaussian",
        lambda log_precision, u: jets.exp(log_precision) * (-2 * np.sinh(u / 2) ** 2) - u / 2,
    ),
    "compound_poisson": FrailtyLaw(
        "compound Poisson", _compound_poisson, lambda log_precision: -2 * jets.exp(log_precision)
    ),
}


def nodes(
    law: FrailtyLaw, log_variance: float, load: float, moves: float, depth: float = EXACT
) -> tuple[np.ndarray, Jet]:
    """`log z` at each node, and the log weights with their derivatives in the log variance.

    This is the trapezoid rule, fine and wide enough for subjects who made up to `moves` moves or
    were expected to make up to `load`. Far to the left, where nobody would move and the density
    is a power, the nodes spread out double-exponentially. The grid changes only in rare jumps
    that do not alter the integral, so it is a constant for differentiation.
    """
    held = float(np.clip(log_variance, *_LOG_VARIANCES))
    log_precision = -Jet.variables([held])[0] if held == log_variance else Jet.constant(-held, 1)
    precision = np.exp(-held)
    sharpness = 1 + moves + precision + np.sqrt(2 * precision * min(load, 100.0))
    density = (6 * depth / EXACT + 3 * np.sqrt(sharpness * depth / EXACT)) / np.pi
    step = 2 ** (np.floor(-4 * np.log2(density)) / 4)
    bend = np.floor(-np.log1p(load) - abs(held)) - 2
    reach = int(min(50 / step, 400 + 20 * np.sqrt(load + moves)))
    x = step * np.arange(-reach, reach + 1)
    with np.errstate(all="ignore"):
        stretch = np.exp(bend - x)
        u, log_widths = x - stretch, np.log(step) + np.log1p(stretch)
        heights = law.log_density(Jet.constant(-held), u).value + log_widths
        tilted = np.fmax(heights + np.array([0 * u, moves * u, -load * np.exp(u)]), -np.inf)
        needed = np.flatnonzero((tilted > tilted.max(axis=1, keepdims=True) - depth).any(axis=0))
    kept = slice(needed[0], needed[-1] + 1)
    log_z = np.maximum(u[kept], _LOWEST)
    log_weights = law.log_density(log_precision, u[kept]) + log_widths[kept]
    if law.log_mass is not None:
        log_z = np.append(log_z, -np.inf)
        log_weights = jets.concatenate([log_weights, law.log_mass(log_precision)[None]])
    return log_z, log_weights - jets.logsumexp(log_weights)
