"""The description of a model for counts of moves."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from sojourn.arguments import Values
from sojourn.data.counts import Counts
from sojourn.data.labels import matching
from sojourn.data.weights import Frequency, Sampled, Weighted, Weights
from sojourn.errors import DataError, ModelError
from sojourn.estimation.problems import Problem
from sojourn.models.counts.fit import MoveCountsFit
from sojourn.models.counts.likelihood import count_likelihood
from sojourn.models.counts.moments import moment_estimates, rate_and_excess, underdispersed
from sojourn.models.model import Model
from sojourn.notes import option, quietly, warn
from sojourn.processes.counts.families import MIXTURE, CountFamily, family_name, family_of
from sojourn.processes.counts.law import CountLaw
from sojourn.results.sample import Sample, checksum
from sojourn.results.source import Data, FitOptions, Options, Prepared


@dataclass(frozen=True)
class MoveCounts(Model[MoveCountsFit]):
    """The distribution of the number of moves that a person makes.

    The families, with their parameters for one unit of exposure:

    - `poisson`: `mean`
    - `negative_binomial`: `mean`, `shape`
    - `polya_aeppli` and `polya_aeppli_compound`: `lambda`, `rho`
    - `poisson_inverse_gaussian`: `mean`, `d`
    - `compound_poisson_gamma`: `theta`, `nu`, `b`
    - `neyman_a`: `theta`, `phi`
    - `poisson_mixture`, with `components` (2): `rate[g]`, `weight[g]`

    `stayers=True` adds a proportion `stayers` who never move, and `mean` becomes `mover_mean`. The
    data are `Counts`, or anything that it accepts.

    Parameters
    ----------
    family
        One of those above.
    stayers
        Whether some never move.
    components
        Of a `poisson_mixture`.

    Examples
    --------
    >>> import sojourn as sj
    >>> moves = {0: 120, 1: 45, 2: 20, 3: 9, 4: 4, 5: 2}
    >>> sj.MoveCounts("negative_binomial").fit(moves).params.round(2).to_dict()
    {'mean': 0.69, 'shape': 0.95}
    """

    family: str = "negative_binomial"
    _: KW_ONLY
    stayers: bool = False
    components: int | None = None

    _internal = "entry"

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", family_name(self.family))
        if not isinstance(self.stayers, bool | np.bool_):
            raise ModelError(
                f"stayers is True or False. Set their share with {option('fixed')} in fit()."
            )
        family_of(self.family, self.stayers, self.components)

    @property
    def entry(self) -> CountFamily:
        return family_of(self.family, self.stayers, self.components)

    def fit(self, data: Data, **options: Unpack[FitOptions]) -> MoveCountsFit:
        """Fit by maximum likelihood, with the options of every model.

        Parameters
        ----------
        data
            `Counts`, or anything that it accepts.
        **options
            As for `Model.fit`.
        """
        counts, options["weights"] = as_counts(data, options.get("weights"))
        if self.family == MIXTURE and not (options.get("fixed") or options.get("equal")):
            with quietly():  # this first fit only puts the components in order
                options["start"] = super().fit(counts, **options).in_order()
        return super().fit(counts, **options)

    def loglik(self, data: Data, params: Values, *, weights: Weights = None) -> float:
        counts, weights = as_counts(data, weights)
        return super().loglik(counts, params, weights=weights)

    def moments(self, data: Data) -> CountLaw:
        """The law that matches the counts' moments; the variance has divisor n - 1.

        Parameters
        ----------
        data
            `Counts`, or anything that it accepts.
        """
        counts = self._checked(data)
        warn(*counts.dropped)
        return CountLaw(self.family, moment_estimates(self.entry, counts))

    def _checked(self, data: Any) -> Counts:
        counts, largest = as_counts(data)[0], self.entry.largest_count
        if (large := counts.moves > largest).any():
            raise DataError(
                f"A count of {counts.moves.max():,.0f} at {counts.table.where(large)}; the limit "
                f"for {self.family!r} is {largest:,}. Correct it, or make an open top class."
            )
        if not counts.moves.any():
            most = -np.log(0.05) / (counts.copies @ counts.times)
            raise DataError(
                "Every count is 0, which identifies no rate and no spread of rates. If all share "
                f"one rate, it is below {most:.3g} with 95% confidence."
            )
        return counts

    @property
    def result(self) -> type[MoveCountsFit]:
        return MoveCountsFit

    def stand_in(self, visits: pd.DataFrame) -> Counts:
        return Counts([0] * 10 + list(range(10)))

    def prepare(self, data: Any, options: Options) -> Prepared[MoveCountsFit]:
        counts, size = self._checked(data), len(self.entry.links)
        n, notes = len(counts.moves), list(counts.notes)
        if counts.is_open.any():
            notes.append(
                "A count in an open class contributes the probability of that many or more."
            )

        def result(*, estimate: Any, sample: Sample, source: Any, **fields: Any) -> MoveCountsFit:
            given = source.solution.weighting.weights
            copies = counts.copies if given is None else given
            rate, excess = rate_and_excess(counts.moves, counts.times, copies)
            fit = MoveCountsFit(estimate=estimate, sample=sample, source=source, **fields)
            if excess > 0 or not estimate.n_params:
                return fit
            message = underdispersed(rate, excess, counts.times, copies)
            if counts.is_open.any():  # the moments are then unknown, so the fit must show it
                if size == 1 or fit.law.variance() > (1 + 1e-6) * fit.law.mean():
                    return fit
                message = underdispersed(fit.law.mean(), None, counts.times, copies)
            if size == 1:
                note = message.finding
                return replace(fit, sample=replace(sample, notes=(*sample.notes, note)))
            if not (estimate.converged and estimate.problems):
                return fit
            keys = tuple(dict.fromkeys(k for p in estimate.problems for k in p.params))
            problems = (Problem("boundary", keys, message), *estimate.problems)
            return replace(fit, estimate=replace(estimate, problems=problems))

        responses = checksum(counts.moves, counts.is_open)
        sample = Sample(n, n, "counts", responses, (*notes, *counts.dropped))
        likelihood = count_likelihood(self.entry, counts)
        return Prepared(likelihood, (), sample, counts.table, np.arange(n), result)


def as_counts(data: Any, weights: Any = None) -> tuple[Counts, Any]:
    """The counts, and the weights to fit them with, so that frequencies are applied just once."""
    name = weights.column if isinstance(weights, Weighted) else weights
    if not isinstance(data, Counts):
        data = Counts(data, frequency=name if isinstance(weights, Frequency) else None)
    if data.frequency is None:
        return data, weights
    if weights is not None and matching(str(name), [data.frequency]) is None:
        raise ModelError(
            f"These counts have frequencies in {data.frequency!r}, so they cannot take other "
            "weights too. Give a row for each subject."
        )
    return data, weights if isinstance(weights, Sampled) else Frequency(data.frequency)
