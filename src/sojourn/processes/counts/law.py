"""A law of the number of moves, with known parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Seed, SquareMatrix
from sojourn.errors import ModelError
from sojourn.estimation.jets import Jet
from sojourn.estimation.links import LINKS
from sojourn.processes.counts import recovery
from sojourn.processes.counts.families import MIXTURE, family_name, family_of
from sojourn.processes.counts.population import PopulationProcess
from sojourn.wording import listed

_NEARLY_ZERO = 1e-100  # stands in for a parameter of 0, whose log the formulas cannot take


class CountLaw:
    """A family of `MoveCounts` at given parameters, which describe the counts at time 1.

    A `stayers` parameter adds a proportion who never move. A mixture takes `rates` and `weights`.

    Parameters
    ----------
    family
        As for `MoveCounts`.
    params, more
        The parameters by name, as a dict or as keywords.
    **params, more
        The parameters by name, as a dict or as keywords.

    Examples
    --------
    >>> import sojourn as sj
    >>> law = sj.CountLaw("polya_aeppli", {"lambda": 1.2, "rho": 0.25})
    >>> round(law.mean(), 6), round(float(law.pmf(0)), 4)
    (1.6, 0.3012)
    """

    def __init__(
        self, family: str, params: Mapping[str, ArrayLike] | None = None, /, **more: ArrayLike
    ) -> None:
        self.family, given = family_name(family), {**dict({} if params is None else params), **more}
        if self.family == MIXTURE and "rates" in given:
            given |= _components(given.pop("rates"), given.pop("weights", ()))
        components = sum(key.startswith("rate[") for key in given) or None
        if "stayers" in given and "mean" in given:
            raise ModelError("With stayers, call the mean of those who move 'mover_mean'.")
        self._entry = family_of(self.family, "stayers" in given, components)
        links = self._entry.links
        if set(given) != set(links):
            raise ModelError(
                f"{self.title} takes {listed(links, 30)}, not {listed(given) or 'none'}."
            )
        free = [_freed(key, given[key], link) for key, link in links.items()]
        self.params = pd.Series(
            {key: float(np.asarray(given[key])) for key in links}, name="estimate"
        )
        self.form = self._entry.form(*Jet.variables(free, 0))

    @classmethod
    def from_moments(cls, family: str, mean: float, variance: float) -> "CountLaw":
        """The law of one or two parameters with this mean and variance at time 1.

        Parameters
        ----------
        family
            As for `MoveCounts`.
        mean, variance
            Of the counts at time 1.
        """
        entry = family_of(family_name(family))
        if len(entry.links) > 2:
            raise ModelError(f"A mean and a variance do not settle {listed(entry.links)}.")
        if not mean > 0 or not (variance > mean or len(entry.links) == 1):
            raise ModelError(
                "Differences between people make the variance of counts larger than their mean. "
                f"With mean {mean:.4g} and variance {variance:.4g}, only a Poisson can be matched."
            )
        values = entry.matching(mean, variance / mean - 1)
        return cls(family, dict(zip(entry.links, values, strict=True)))

    @property
    def title(self) -> str:
        return self._entry.title

    def __repr__(self) -> str:
        return f"<{self.title}: {', '.join(f'{k} {v:.4g}' for k, v in self.params.items())}>"

    @property
    def never_moving(self) -> float:
        """The proportion of people whose rate is 0: any `stayers`, and those that the family
        implies.
        """
        return self.form.never_moving

    def log_pmf(self, counts: ArrayLike, time: ArrayLike = 1.0) -> np.ndarray:
        """The logarithm of `pmf`.

        Parameters
        ----------
        counts
            Numbers of moves.
        time
            The time from the start.
        """
        return self.form.log_pmf(self._counts(counts), _positive(time)).value

    def pmf(self, counts: ArrayLike, time: ArrayLike = 1.0) -> np.ndarray:
        """The probability of exactly `counts` moves by `time`.

        Parameters
        ----------
        counts
            Numbers of moves.
        time
            The time from the start.
        """
        return np.asarray(np.exp(self.log_pmf(counts, time)))

    def log_tail(self, counts: ArrayLike, time: ArrayLike = 1.0) -> np.ndarray:
        """The logarithm of `tail`.

        Parameters
        ----------
        counts
            Numbers of moves.
        time
            The time from the start.
        """
        counts, time = np.broadcast_arrays(self._counts(counts), _positive(time))
        with np.errstate(all="ignore"):
            tails = self.form.log_tail(np.maximum(counts.ravel(), 1), time.ravel()).value
        return np.where(counts > 0, tails.reshape(counts.shape), 0.0)

    def tail(self, counts: ArrayLike, time: ArrayLike = 1.0) -> np.ndarray:
        """The probability of `counts` moves or more by `time`, accurate however small.

        Parameters
        ----------
        counts
            Numbers of moves.
        time
            The time from the start.
        """
        return np.asarray(np.exp(self.log_tail(counts, time)))

    def mean(self, time: float = 1.0) -> float:
        """The mean number of moves.

        Parameters
        ----------
        time
            The time from the start.
        """
        return float(self.form.factorial_moments(_positive(time), 1)[0])

    def variance(self, time: float = 1.0) -> float:
        """The variance of the number of moves.

        Parameters
        ----------
        time
            The time from the start.
        """
        first, second = self.form.factorial_moments(_positive(time), 2)
        return float(second - first**2 + first)

    def sample(self, n_subjects: int, time: ArrayLike = 1.0, *, seed: Seed = None) -> np.ndarray:
        """Simulated counts. `time` is one exposure, or one for each subject.

        Parameters
        ----------
        n_subjects
            How many subjects.
        time
            The time from the start.
        seed
            For the random numbers.
        """
        times, rng = _positive(time), np.random.default_rng(seed)
        if n_subjects < 1 or times.shape not in ((), (n_subjects,)):
            raise ModelError("Give one or more subjects, and one time or one for each.")
        times = np.broadcast_to(times, n_subjects)
        return np.asarray(rng.poisson(self.form.intensities(times, np.arange(n_subjects), rng)))

    def process(self, per_move: SquareMatrix) -> PopulationProcess:
        """The population whose every move follows the matrix `per_move` (rows = from).

        Parameters
        ----------
        per_move
            The transition matrix of a single move.
        """
        return PopulationProcess(self.form, per_move)

    def population_matrix(self, per_move: SquareMatrix, time: float = 1.0) -> pd.DataFrame:
        """P(time): the proportion in each state (column) of those who began in each (row).

        Parameters
        ----------
        per_move
            The transition matrix of a single move.
        time
            The time from the start.
        """
        return self.process(per_move).transition_matrix(time)

    def per_move_matrix(
        self, observed: SquareMatrix, time: float = 1.0, *, nearest: bool = False
    ) -> pd.DataFrame:
        """The matrix M for which `population_matrix(M, time)` is `observed` (shares or counts).

        Where no transition matrix does that, a `DataError` says why. With `nearest`, the result
        is then the valid matrix of greatest likelihood.

        Parameters
        ----------
        observed
            The population's transition matrix over `time`.
        time
            The time from the start.
        nearest
            If no matrix gives it exactly, take the nearest.
        """
        shares, totals, states = recovery.observed_matrix(observed)
        span = float(_positive(time))
        if nearest:
            matrix = recovery.nearest_matrix(self.form, shares, totals, span)
        else:
            matrix = recovery.exact_matrix(self.form, shares, span, states)
        return pd.DataFrame(matrix, pd.Index(states, name="from"), pd.Index(states, name="to"))

    def _counts(self, counts: Any) -> np.ndarray:
        values, largest = np.asarray(counts, dtype=float), self._entry.largest_count
        if not values.size or not ((values >= 0) & (values <= largest) & (values % 1 == 0)).all():
            raise ModelError(f"Counts should be whole numbers from 0 to {largest:,}.")
        return values.astype(np.int64)


def _positive(time: Any) -> np.ndarray:
    values = np.asarray(time, dtype=float)
    if not ((values > 0) & (values < np.inf)).all():
        raise ModelError("The time should be finite and above 0.")
    return values


def _freed(key: str, value: Any, link: str) -> float:
    top = 1.0 if link == "logit" else np.inf
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not 0 <= number <= top or np.isinf(number):
        bounds = "between 0 and 1" if link == "logit" else "finite and not negative"
        raise ModelError(f"{key!r} should be a number that is {bounds}, not {value!r}.")
    return float(LINKS[link].free(np.clip(number, _NEARLY_ZERO, top * (1 - 1e-16))))


def _components(rates: Any, weights: Any) -> Mapping[str, float]:
    """A mixture's parameters, from its rates and their shares of the population."""
    rates, weights = np.array(rates, dtype=float, ndmin=1), np.array(weights, dtype=float, ndmin=1)
    if rates.shape != weights.shape or not ((weights > 0).all() and abs(weights.sum() - 1) < 1e-6):
        raise ModelError("Give a positive weight for each rate, and make the weights sum to 1.")
    shares = weights / np.cumsum(weights[::-1])[::-1]
    named = {f"rate[{g + 1}]": rate for g, rate in enumerate(rates)}
    return named | {f"weight[{g + 1}]": share for g, share in enumerate(shares[:-1])}
