"""The mathematical forms that the count families take.

Parameters are jets, so one formula gives probabilities and their exact derivatives. For a per-move
matrix M, `leaving` is `I - M`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np

from sojourn.estimation import jets
from sojourn.estimation.jets import Jet
from sojourn.kernels.counts import log_polynomials
from sojourn.processes.counts import matrices

_SMALL_TAIL = 1e-4  # below this, 1 - cdf has lost too many digits
_FURTHEST = 4096  # terms of a tail that are summed directly
_NEWTON_STEPS = 200


class Form(ABC):
    @abstractmethod
    def log_pmf(self, counts: np.ndarray, time: np.ndarray) -> Jet:
        """For counts and positive times that broadcast together."""

    @abstractmethod
    def factorial_moments(self, time: np.ndarray, orders: int) -> np.ndarray:
        """`E N(N-1)...` of orders 1 to `orders`, along a new first axis."""

    @abstractmethod
    def intensities(self, time: np.ndarray, owner: np.ndarray, rng: np.random.Generator) -> Any:
        """A random Poisson mean for each stretch of time. `owner` numbers their subjects."""

    @abstractmethod
    def matrix(self, leaving: np.ndarray, time: float) -> np.ndarray:
        """The generating function of the count, at M."""

    @abstractmethod
    def leaving(self, matrix: np.ndarray, time: float) -> np.ndarray:
        """The principal inverse of `matrix`. It may be complex, or no solution at all."""

    @property
    @abstractmethod
    def never_moving(self) -> float:
        """The proportion of the population whose rate is 0."""

    def log_tail(self, counts: np.ndarray, time: np.ndarray) -> Jet:
        """`log P(N >= counts)`, for positive counts and times of one length."""
        below = np.arange(counts.max())[:, None]
        head = jets.logsumexp(self.log_pmf(below, time) + np.where(below < counts, 0.0, -np.inf))
        tail = jets.log(-jets.expm1(head))
        small, terms = ~(tail.value > np.log(_SMALL_TAIL)), 64
        while small.any() and terms <= _FURTHEST:
            above = self.log_pmf(counts + np.arange(terms)[:, None], time)
            direct = jets.logsumexp(above)
            summed = small & (above.value[-8:].max(axis=0) < direct.value - 40)
            tail, small, terms = jets.where(summed, direct, tail), small & ~summed, 4 * terms
        return tail


def _log_factorial(counts: np.ndarray) -> np.ndarray:
    from scipy.special import gammaln

    return np.asarray(gammaln(counts + 1.0))


def _number(x: Any) -> float:
    return float(x.value if isinstance(x, Jet) else x)


def _scaled(function: Callable[[Any], Any], x: Any, scale: Any) -> Any:
    """`function(scale x) / scale` for log1p or expm1, which at scale 0 is x."""
    return x if _number(scale) == 0 else function(scale * x) / scale


@dataclass(frozen=True, eq=False)
class Tweedie(Form):
    """A random rate whose variance is `dispersion * mean`, and whose law `index` picks.

    Index 0 is a multiple of a Poisson variable, 1 the gamma and 2 the inverse Gaussian. Between 0
    and 1 it is a Poisson sum of gammas of shape `1 / index - 1`. With `bursts` the counts are the
    same at time 1, but have independent increments: nobody differs from anybody else.
    """

    mean: Jet
    dispersion: Jet
    index: Any
    bursts: bool = False

    def _at(self, time: Any) -> tuple[Any, Any]:
        """The mean count, and its variance over its mean less 1."""
        return self.mean * time, self.dispersion * (np.ones_like(time) if self.bursts else time)

    def log_pmf(self, counts: np.ndarray, time: np.ndarray) -> Jet:
        (mean, excess), index = self._at(time), self.index
        decay = _scaled(jets.log1p, excess, index)
        log_zero = -mean / excess * _scaled(jets.expm1, decay, index - 1.0)
        log_single = jets.log(mean) - decay
        if not isinstance(index, Jet) and index == 1:  # the polynomial has factors
            steps = np.maximum(np.arange(-1.0, counts.max()), 0.0)
            polynomial = jets.log1p(self.dispersion / self.mean * steps).cumsum()[counts]
        else:
            z = log_single - jets.log(excess) + jets.log1p(excess * index)
            value, dz, dg, dzz, dzg, dgg = log_polynomials(counts, z.value, _number(index))
            polynomial = z.through(value, dz, dzz)
            if isinstance(index, Jet):
                cross = (z - z.value) * (index - index.value) * dzg
                polynomial = polynomial + index.through(0.0, dg, dgg) + cross
        return log_zero + log_single * counts + polynomial - _log_factorial(counts)

    def factorial_moments(self, time: np.ndarray, orders: int) -> np.ndarray:
        mean, excess = (x.value for x in self._at(time))
        cumulants, moments = [mean], [np.ones_like(mean)]
        for k in range(orders):
            moments.append(sum(comb(k, j) * cumulants[j] * moments[k - j] for j in range(k + 1)))
            cumulants.append(cumulants[k] * excess * (1 + k * _number(self.index)))
        return np.array(moments[1:])

    def intensities(self, time: np.ndarray, owner: np.ndarray, rng: np.random.Generator) -> Any:
        if self.bursts:
            return self._draw(time, rng)
        return time * self._draw(np.ones(owner.max() + 1), rng)[owner]

    def _draw(self, time: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        (mean, excess), index = (x.value for x in self._at(time)), _number(self.index)
        if index == 2:
            return np.asarray(rng.wald(mean, mean**2 / excess))
        if index > 1 - 1e-9:
            return np.asarray(rng.gamma(mean / excess, excess))
        jumps = rng.poisson(np.minimum(mean / excess / (1 - index), 1e18))
        return np.asarray(
            rng.gamma(jumps * (1 / index - 1), excess * index) if index else jumps * excess
        )

    def matrix(self, leaving: np.ndarray, time: float) -> np.ndarray:
        if time == 0:
            return np.eye(len(leaving))
        (mean, excess), index = map(_number, self._at(time)), _number(self.index)
        decay = _scaled(matrices.log1p, excess * leaving, index)
        return matrices.exp(-mean / excess * _scaled(matrices.expm1, decay, index - 1))

    def leaving(self, matrix: np.ndarray, time: float) -> np.ndarray:
        (mean, excess), index = map(_number, self._at(time)), _number(self.index)
        logarithm = matrices.log1p(matrix - np.eye(len(matrix)))
        decay = _scaled(matrices.log1p, -excess / mean * logarithm, index - 1)
        return np.asarray(_scaled(matrices.expm1, decay, index) / excess)

    @property
    def never_moving(self) -> float:
        index = _number(self.index)
        if self.bursts or index >= 1:
            return 0.0
        return float(np.exp(-_number(self.mean / self.dispersion) / (1 - index)))


@dataclass(frozen=True, eq=False)
class Poissons(Form):
    """One or more kinds of people, each with its own rate."""

    rates: Jet
    log_weights: Jet

    def log_pmf(self, counts: np.ndarray, time: np.ndarray) -> Jet:
        kinds = (slice(None), *[None] * np.broadcast(counts, time).ndim)
        means = self.rates[kinds] * time
        terms = self.log_weights[kinds] + jets.log(means) * counts - means
        return jets.logsumexp(terms) - _log_factorial(counts)

    def factorial_moments(self, time: np.ndarray, orders: int) -> np.ndarray:
        means, weights = np.multiply.outer(time, self.rates.value), np.exp(self.log_weights.value)
        return np.array([means**k @ weights for k in range(1, orders + 1)])

    def intensities(self, time: np.ndarray, owner: np.ndarray, rng: np.random.Generator) -> Any:
        weights = np.exp(self.log_weights.value)
        return time * rng.choice(self.rates.value, owner.max() + 1, p=weights)[owner]

    def matrix(self, leaving: np.ndarray, time: float) -> np.ndarray:
        kinds = zip(self.rates.value, np.exp(self.log_weights.value), strict=True)
        return np.sum([w * matrices.exp(-rate * time * leaving) for rate, w in kinds], axis=0)

    def leaving(self, matrix: np.ndarray, time: float) -> np.ndarray:
        """By Newton's method, which from the Poisson's answer climbs to each real eigenvalue."""
        from scipy.linalg import solve_sylvester

        rates, weights = self.rates.value * time, np.exp(self.log_weights.value)
        leaving = -matrices.log1p(matrix - np.eye(len(matrix))) / (rates @ weights)
        for _ in range(_NEWTON_STEPS * (len(rates) > 1)):
            terms = np.array([matrices.exp(-rate * leaving) for rate in rates])
            error = np.tensordot(weights, terms, 1) - matrix
            if not 1e-14 < np.abs(error).max() < np.inf:
                break
            # Taking the slope from both sides damps rounding errors that do not commute.
            slope = np.tensordot(weights * rates, terms, 1) / 2
            leaving = leaving + solve_sylvester(slope, slope, error)
        return np.asarray(leaving)

    @property
    def never_moving(self) -> float:
        return 0.0


@dataclass(frozen=True, eq=False)
class WithStayers(Form):
    """A proportion who never move, given as a logit, and the rest."""

    movers: Form
    log_odds: Jet

    @property
    def share(self) -> float:
        return float(np.exp(jets.log_expit(self.log_odds).value))

    def log_pmf(self, counts: np.ndarray, time: np.ndarray) -> Jet:
        moving = self.movers.log_pmf(counts, time) + jets.log_expit(-self.log_odds)
        staying = jets.log_expit(self.log_odds)
        return jets.where(counts == 0, staying - jets.log_expit(staying - moving), moving)

    def log_tail(self, counts: np.ndarray, time: np.ndarray) -> Jet:
        return self.movers.log_tail(counts, time) + jets.log_expit(-self.log_odds)

    def factorial_moments(self, time: np.ndarray, orders: int) -> np.ndarray:
        return (1 - self.share) * self.movers.factorial_moments(time, orders)

    def intensities(self, time: np.ndarray, owner: np.ndarray, rng: np.random.Generator) -> Any:
        moves = rng.random(owner.max() + 1) >= self.share
        return self.movers.intensities(time, owner, rng) * moves[owner]

    def matrix(self, leaving: np.ndarray, time: float) -> np.ndarray:
        moved = self.movers.matrix(leaving, time)
        return self.share * np.eye(len(leaving)) + (1 - self.share) * moved

    def leaving(self, matrix: np.ndarray, time: float) -> np.ndarray:
        moved = (matrix - self.share * np.eye(len(matrix))) / (1 - self.share)
        return self.movers.leaving(moved, time)

    @property
    def never_moving(self) -> float:
        return self.share + (1 - self.share) * self.movers.never_moving
