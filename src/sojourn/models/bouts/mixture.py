"""Mixtures of exponentials, and the bout criterion."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.bout_layouts import as_amount, refuse
from sojourn.data.bouts import Bouts
from sojourn.data.graph import state_index
from sojourn.data.labels import label
from sojourn.data.table import Table, as_frame
from sojourn.errors import DataError, ModelError
from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.rows import RowPart, Wiring, pool, runs
from sojourn.models.fit import Fit
from sojourn.models.model import Model, Prepared
from sojourn.models.sample import Sample, checksum
from sojourn.saving import saved

MOST_COMPONENTS = 8


class Lengths(NamedTuple):
    """Time survived, and whether each length then ended: within `step`, or at once if that is 0."""

    survived: np.ndarray
    complete: np.ndarray
    step: float


@saved
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExponentialMixtureFit(Fit):
    """`params` are `rate[j]`, fastest first, and `odds[j]`: its weight over the slowest's."""

    step: float

    title = "Mixture of exponentials"

    @property
    def bic(self) -> float:
        return float(self.n_params * np.log(self.n_obs) - 2 * self.loglik)

    def _parts(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = self.model.components
        odds = np.append(coefficients[size:], 0.0)
        return np.exp(odds - np.logaddexp.reduce(odds)), np.exp(coefficients[:size])

    @property
    def weights(self) -> np.ndarray:
        return self._parts(self.estimate.coefficients)[0]

    @property
    def rates(self) -> np.ndarray:
        return self._parts(self.estimate.coefficients)[1]

    def survival(self, lengths: Any) -> np.ndarray:
        """The chance of lasting beyond each length."""
        excess = np.maximum(np.asarray(lengths, dtype=float) - self.model.minimum, 0.0)
        return np.asarray(np.exp(-excess[..., None] * self.rates) @ self.weights)

    def components(self, level: float = 0.95) -> pd.DataFrame:
        """Each component's weight, rate and mean length, with limits."""
        quantities = {
            "weight": (lambda c: self._parts(c)[0], "logit"),
            "rate": (lambda c: self._parts(c)[1], "log"),
            "mean": (lambda c: self.model.minimum + 1 / self._parts(c)[1], "log"),
        }
        numbers = np.arange(1, self.model.components + 1)
        tables = [
            self.derived(function, {"component": numbers, "quantity": name}, link, level)
            for name, (function, link) in quantities.items()
        ]
        return pd.concat(tables, ignore_index=True)

    def _crossings(self, coefficients: np.ndarray) -> np.ndarray:
        weights, rates = self._parts(coefficients)
        with np.errstate(all="ignore"):
            # On a grid, this is where the chances of a recorded length are equal.
            heights = weights * (np.expm1(rates * self.step) if self.step else rates)
            crossings = np.diff(np.log(heights)) / np.diff(rates)
        distinct = np.abs(np.diff(np.log(rates))) > 1e-3
        return np.where(distinct & (crossings > 0), self.model.minimum + crossings, np.nan)

    def criterion(self, level: float = 0.95) -> pd.DataFrame:
        """The length that best separates each two neighbouring components, with limits.

        Shorter gaps count as within a bout. `misassigned` is the expected share of all lengths on
        the wrong side. The criterion is NaN if the faster component is nowhere the likelier.
        """
        faster = np.arange(1, self.model.components)
        table = self.derived(
            self._crossings, {"faster": faster, "slower": faster + 1}, "log", level
        )
        beyond = np.exp(-np.outer(table["estimate"] - self.model.minimum, self.rates))
        wrong = np.where(np.arange(len(self.rates)) < faster[:, None], beyond, 1 - beyond)
        return table.assign(misassigned=wrong @ self.weights)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Components, with 95% limits": self.components(),
            "Bout criterion, with 95% limits": self.criterion(),
        }

    def require_contains(self, small: Fit) -> None:
        if small.n_params < self.n_params and small.estimate.keys != self.estimate.keys:
            raise ModelError(
                "The likelihood ratio for a number of components is not chi-square. Use "
                "sj.mixture_test."
            )


@saved
@dataclass(frozen=True)
class ExponentialMixture(Model[ExponentialMixtureFit]):
    """Lengths that come from one of several exponentials, as gaps within and between bouts do.

    The data are `Bouts`, of which `state` is used, with their censoring and time grid; or a frame,
    of which `column` is used; or a plain list of lengths. A known `minimum` is taken off first.
    """

    components: int = 2
    _: KW_ONLY
    state: Any = None
    column: str | None = None
    minimum: float = 0.0

    def __post_init__(self) -> None:
        if self.components not in range(1, MOST_COMPONENTS + 1):
            raise ModelError(f"components should be a whole number from 1 to {MOST_COMPONENTS}.")
        object.__setattr__(self, "components", int(self.components))
        object.__setattr__(self, "state", None if self.state is None else label(self.state))
        object.__setattr__(self, "minimum", as_amount("minimum", self.minimum, zero=True))

    def fit(self, data: Any, **options: Any) -> ExponentialMixtureFit:
        """Fit by maximum likelihood from several starts. See `Model.fit` for the options."""
        fit = super().fit(data, **options)
        if (np.diff(fit.rates) <= 1e-3 * fit.rates[1:]).all() or options.get("fixed"):
            return fit
        order = np.argsort(-fit.rates)  # the components changed places on the way
        values = *fit.rates[order], *(fit.weights[order[:-1]] / fit.weights[order[-1]])
        start = dict(zip(fit.estimate.keys, np.clip(values, 1e-300, 1e300), strict=True))
        return super().fit(data, **options | {"start": start})

    def read(self, data: Any) -> tuple[Lengths, Table, np.ndarray]:
        """The lengths less the minimum, their rows, and a code for the subject of each."""
        if isinstance(data, Bouts):
            if self.state is None:
                raise ModelError("Say which bouts to fit, with state=.")
            own = np.flatnonzero(
                (data.codes == state_index(self.state, data.states)) & (data.age == 0)
            )
            table, units, step = data.table.take(own), data.record[own], data.resolution
            values, complete = data.length[own], data.complete[own]
        else:
            if self.state is not None or (self.column is None and np.ndim(data) != 1):
                raise ModelError(
                    "Give Bouts and state=, a frame and column=, or a list of lengths."
                )
            table = Table(as_frame(data if self.column else {"length": data}))
            values, step = columns.numbers(table, self.column or "length"), 0.0
            units, complete = np.arange(len(table)), np.ones(len(table), dtype=bool)
        refuse(table, np.isnan(values), "A length is missing", "Remove the row.")
        # A length of exactly the minimum would let one component grow without bound.
        remedy = "Lower the minimum, or remove the row." if self.minimum else "Remove the row."
        short = complete & (values <= self.minimum + step / 2)
        refuse(table, short, f"A length is not above {self.minimum:g}", remedy)
        if complete.sum() < 2 * self.components:
            raise DataError(
                f"{self.components} components need {2 * self.components} complete lengths or "
                f"more, and there are {complete.sum()}."
            )
        survived = np.maximum(values - self.minimum - step, 0.0)
        return Lengths(survived, complete, step), table, units

    def prepare(self, data: Any) -> Prepared[ExponentialMixtureFit]:
        lengths, table, units = self.read(data)
        notes = [f"Lengths are counted in steps of {lengths.step:.6g}."] * bool(lengths.step)
        responses = checksum(lengths.survived, lengths.complete)
        sample = Sample(len(np.unique(units)), len(units), "lengths", responses, tuple(notes))
        likelihood = mixture_likelihood(lengths, units, self.components)
        result = partial(ExponentialMixtureFit, step=lengths.step)
        return Prepared(likelihood, (), sample, table, units, result)


def mixture_likelihood(lengths: Lengths, units: np.ndarray, size: int) -> Likelihood:
    constant = Basis.constant()
    layout = Layout(
        [
            Predictor(f"component {j + 1}", (f"{name}[{j + 1}]",), constant, "log", quantity)
            for name, quantity, count in (("rate", "speed", size), ("odds", "odds", size - 1))
            for j in range(count)
        ]
    )
    examples, kinds = pool(lengths[:2]) or (np.arange(len(units)), None)
    wiring, parts = Wiring(layout), []
    for run in runs(len(examples)):
        own = Lengths(*(array[examples[run]] for array in lengths[:2]), lengths.step)
        parts.append(RowPart(wiring, [np.ones((1, len(own.survived)))], partial(_kernel, own)))
    ordered = np.sort(lengths.survived + lengths.step / 2)
    starts = [_start(ordered[ordered > 0], size, skew) for skew in (1.0, 0.2, 4.0)]
    return Likelihood(
        layout,
        parts,
        units,
        starts[0],
        kinds,
        other_starts=starts[1:] * (size > 1),
        concave=size == 1,
    )


def _start(ordered: np.ndarray, size: int, skew: float) -> np.ndarray:
    """Components that each take one slice of the ordered lengths."""
    shares = np.linspace(0, 1, size + 1) ** skew
    edges = np.minimum(np.rint(shares * len(ordered)).astype(int), len(ordered) - 1)
    means = [ordered[a : b + 1].mean() for a, b in pairwise(edges)]
    weights = np.diff(shares) + 0.01
    return np.append(-np.log(means) - 0.1 * np.arange(size), np.log(weights[:-1] / weights[-1]))


def _kernel(
    lengths: Lengths, predictors: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = (len(predictors) + 1) // 2
    log_rates, odds = predictors[:size, :1], np.append(predictors[size:, 0], 0.0)[:, None]
    log_weights = odds - np.logaddexp.reduce(odds)
    ending, slope, curve = log_rates, np.ones((size, 1)), np.zeros((size, 1))
    if lengths.step:
        x = np.exp(log_rates) * lengths.step
        ending, slope = np.log(-np.expm1(-x)), x / np.expm1(x)
        curve = slope * (1 - x - slope)
    spent = np.exp(log_rates) * lengths.survived
    terms = log_weights + lengths.complete * ending - spent
    top = terms.max(axis=0)
    posterior = np.exp(terms - top)
    total = posterior.sum(axis=0)
    loglik = top + np.log(total)
    if not order:
        return loglik, np.empty(0), np.empty(0)
    posterior /= total
    weights, scores = np.exp(log_weights[:-1]), lengths.complete * slope - spent
    expected = np.concatenate([posterior * scores, posterior[:-1]])
    # The Hessian is the mean over components of (curvature + score score'), less mean mean'.
    hessian = -expected[:, None] * expected
    each, free = np.arange(size), np.arange(size - 1)
    hessian[each, each] += posterior * (scores**2 + lengths.complete * curve - spent)
    hessian[size + free, free] += expected[free]
    hessian[size + free, size + free] += posterior[:-1] - weights
    hessian[size:, size:] += weights[:, None] * weights
    expected[size:] -= weights
    return loglik, expected, hessian[np.tril_indices(len(expected))]
