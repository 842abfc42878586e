"""Mixtures of exponentials, and the bout criterion."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Label, as_amount
from sojourn.data import columns
from sojourn.data.bout_layouts import refuse
from sojourn.data.bouts import Bouts
from sojourn.data.graph import state_index
from sojourn.data.labels import label
from sojourn.data.resolution import detect, noise_in
from sojourn.data.table import Table, as_frame
from sojourn.errors import DataError, ModelError
from sojourn.models.bouts.grid import ages_of, loses_bouts
from sojourn.models.bouts.mixture_likelihood import Lengths, mixture_likelihood, weights_and_rates
from sojourn.models.model import Model
from sojourn.notes import in_python, option
from sojourn.results.fit import Fit
from sojourn.results.sample import Sample, checksum
from sojourn.results.source import Data, FitOptions, Options, Prepared
from sojourn.results.words import CENSORING, joined
from sojourn.wording import counted

MOST_COMPONENTS = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExponentialMixtureFit(Fit):
    """`params` are `rate[j]`, fastest first, and `odds[j]`: its weight over the slowest's."""

    step: float

    title = "Mixture of exponentials"

    @property
    def weights(self) -> np.ndarray:
        return weights_and_rates(self.estimate.coefficients)[0]

    @property
    def rates(self) -> np.ndarray:
        return weights_and_rates(self.estimate.coefficients)[1]

    def survival(self, lengths: ArrayLike) -> np.ndarray:
        """The probability of lasting beyond each length.

        Parameters
        ----------
        lengths
            Where to evaluate it.
        """
        excess = np.maximum(np.asarray(lengths, dtype=float) - self.model.minimum, 0.0)
        return np.asarray(np.exp(-excess[..., None] * self.rates) @ self.weights)

    def components(self, level: float = 0.95) -> pd.DataFrame:
        """Each component's weight, rate and mean length, with confidence intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        quantities = {
            "weight": (lambda c: weights_and_rates(c)[0], "logit"),
            "rate": (lambda c: weights_and_rates(c)[1], "log"),
            "mean": (lambda c: self.model.minimum + 1 / weights_and_rates(c)[1], "log"),
        }
        numbers = np.arange(1, self.model.components + 1)
        tables = [
            self.derived(function, {"component": numbers, "quantity": name}, link, level)
            for name, (function, link) in quantities.items()
        ]
        return pd.concat(tables, ignore_index=True)

    def _crossings(self, coefficients: np.ndarray) -> np.ndarray:
        weights, rates = weights_and_rates(coefficients)
        with np.errstate(all="ignore"):
            # On a grid, this is where the probabilities of a recorded length are equal.
            heights = weights * (np.expm1(rates * self.step) if self.step else rates)
            crossings = np.diff(np.log(heights)) / np.diff(rates)
        distinct = np.abs(np.diff(np.log(rates))) > 1e-3
        return np.where(distinct & (crossings > 0), self.model.minimum + crossings, np.nan)

    def criterion(self, level: float = 0.95) -> pd.DataFrame:
        """The length that best separates each two neighbouring components, with confidence
        intervals.

        Shorter gaps count as within a bout. `misassigned` is the expected share of all lengths on
        the wrong side. The criterion is NaN if the faster component is nowhere the likelier.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        faster = np.arange(1, self.model.components)
        table = self.derived(
            self._crossings, {"faster": faster, "slower": faster + 1}, "log", level
        )
        beyond = np.exp(-np.outer(table["estimate"] - self.model.minimum, self.rates))
        wrong = np.where(np.arange(len(self.rates)) < faster[:, None], beyond, 1 - beyond)
        return table.assign(misassigned=wrong @ self.weights)

    def in_words(self) -> str:
        model = self.model
        return joined(
            f"We fitted a mixture of {model.components} exponential distributions to the lengths"
            + (f" of “{model.state}”" if model.state is not None else "")
            + (f", less a minimum of {model.minimum:g}" if model.minimum else "")
            + ".",
            model.state is not None and CENSORING,
            model.components > 1
            and "A bout criterion is the length at which two neighbouring components are equally "
            "likely.",
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Components, with 95% CI": self.components(),
            "Bout criterion, with 95% CI": self.criterion(),
        }

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return ()

    def lacks(self, smaller: Fit) -> str | None:
        if smaller.n_params < self.n_params and smaller.estimate.keys != self.estimate.keys:
            raise ModelError(
                "The likelihood ratio for a number of components is not chi-square. Use "
                f"{in_python('sj.mixture_test')}."
            )
        return None


@dataclass(frozen=True)
class ExponentialMixture(Model[ExponentialMixtureFit]):
    """Lengths that come from one of several exponentials, as gaps within and between bouts do.

    The data are `Bouts`, with their censoring and time grid, or a frame, or a plain list of
    lengths. The grid of these last two counts if it is coarse and there is no `minimum`.

    Parameters
    ----------
    components
        How many exponentials.
    state
        Of `Bouts`, the state whose lengths are used.
    column
        Of a frame, the column of lengths.
    minimum
        A known shortest length, which is taken off first.

    References
    ----------
    Sibly, Nott and Fletcher (1990). Splitting behaviour into bouts. Animal Behaviour 39, 63-69.

    Examples
    --------
    >>> import sojourn as sj
    >>> import numpy as np
    >>> gaps = np.random.default_rng(1).exponential([0.5, 0.5, 20.0] * 100)
    >>> sj.ExponentialMixture().fit(gaps).weights.round(1).tolist()
    [0.7, 0.3]
    """

    components: int = 2
    _: KW_ONLY
    state: Label | None = None
    column: str | None = None
    minimum: float = 0.0

    _internal = "read"

    def __post_init__(self) -> None:
        if self.components not in range(1, MOST_COMPONENTS + 1):
            raise ModelError(f"components should be a whole number from 1 to {MOST_COMPONENTS}.")
        object.__setattr__(self, "components", int(self.components))
        object.__setattr__(self, "state", None if self.state is None else label(self.state))
        object.__setattr__(self, "minimum", as_amount("minimum", self.minimum, zero=True))

    def fit(self, data: Data, **options: Unpack[FitOptions]) -> ExponentialMixtureFit:
        """Fit by maximum likelihood from several starts. See `Model.fit` for the options.

        Parameters
        ----------
        data
            `Bouts`, a frame or a list of lengths.
        **options
            As for `Model.fit`.
        """
        fit = super().fit(data, **options)
        if (np.diff(fit.rates) <= 1e-3 * fit.rates[1:]).all() or options.get("fixed"):
            return fit
        order = np.argsort(-fit.rates)  # the components changed places on the way
        values = *fit.rates[order], *(fit.weights[order[:-1]] / fit.weights[order[-1]])
        options["start"] = dict(zip(fit.estimate.keys, np.clip(values, 1e-300, 1e300), strict=True))
        return super().fit(data, **options)

    def read(self, data: Any) -> tuple[Lengths, Table, np.ndarray]:
        """The lengths less the minimum, their rows, and a code for the subject of each."""
        if isinstance(data, Bouts):
            bouts = self._own(data)
            table, units, step = bouts.table, bouts.record, bouts.resolution
            ages = ages_of(bouts, "up" if step else "exact", np.zeros(len(bouts)))
            values, complete = ages.reached + step, bouts.complete
        else:
            if self.state is not None or (self.column is None and np.ndim(data) != 1):
                raise ModelError(
                    f"Give Bouts and {option('state')}, a frame and {option('column')}, or a list "
                    "of lengths."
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
        if not (isinstance(data, Bouts) or self.minimum):
            step = detect(values, noise_in(values))
            step *= loses_bouts((values < 1.5 * step).sum(), len(values))
        survived = np.maximum(values - self.minimum - step, 0.0)
        return Lengths(survived, complete, step), table, units

    def _own(self, bouts: Bouts) -> Bouts:
        if self.state is None:
            raise ModelError(f"Say which bouts to fit, with {option('state')}.")
        code = state_index(self.state, bouts.states)
        bouts = bouts.by_age(np.arange(len(bouts.states)) == code)
        own = (bouts.codes == code) & (bouts.age == 0)
        if not own.any():
            raise DataError(f"No bout of {self.state!r} is seen from its beginning.")
        return bouts.take(own)

    @property
    def result(self) -> type[ExponentialMixtureFit]:
        return ExponentialMixtureFit

    def stand_in(self, visits: pd.DataFrame) -> Data:
        lengths = self.minimum + np.random.default_rng(0).lognormal(0, 2, 100)
        if self.state is None:
            return {self.column: lengths} if self.column else lengths
        stop = np.cumsum(lengths)
        states = [label(self.state), f"not {self.state}"] * 50
        return Bouts(
            {"id": [1] * 100, "state": states, "start": np.append(0, stop[:-1]), "stop": stop}
        )

    def prepare(self, data: Any, options: Options) -> Prepared[ExponentialMixtureFit]:
        lengths, table, units = self.read(data)
        notes = [f"Lengths are counted in steps of {lengths.step:.6g}."] if lengths.step else []
        cluster = self._own(data).recurring if isinstance(data, Bouts) else None
        if isinstance(data, Bouts):
            later = (data.codes == state_index(self.state, data.states)).sum() - len(units)
            cut = (
                f"Left out {counted(later, 'piece')} of bouts whose beginning was not seen; "
                "any earlier piece is censored."
            )
            notes = [*data.notes, *notes, *([cut] if later else [])]
        responses = checksum(lengths.survived, lengths.complete)
        sample = Sample(len(np.unique(units)), len(units), "lengths", responses, tuple(notes))
        likelihood = mixture_likelihood(lengths, units, self.components)
        result = partial(ExponentialMixtureFit, step=lengths.step)
        return Prepared(likelihood, (), sample, table, units, result, cluster=cluster)
