"""What all models share: one `fit`, with one set of options."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from sojourn.data import columns
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError, SojournWarning
from sojourn.estimation.constraints import Constraints, coefficients_by_key
from sojourn.estimation.estimate import maximise
from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.search import Control
from sojourn.estimation.solution import Solution
from sojourn.estimation.threads import single_threaded_blas
from sojourn.estimation.weights import Frequency, Sampling, Weighting
from sojourn.models.equations import Equation
from sojourn.models.sample import Sample, checksum
from sojourn.wording import listed

if TYPE_CHECKING:
    from sojourn.models.fit import Fit

Result = TypeVar("Result", bound="Fit")


@dataclass(frozen=True, eq=False)
class Prepared(Generic[Result]):
    """A model applied to data. Row i of `table` belongs to unit `units[i]` of the likelihood."""

    likelihood: Likelihood
    equations: tuple[Equation, ...]
    sample: Sample
    table: Table  # where weights and clusters are read
    units: np.ndarray
    result: Callable[..., Result]  # takes the fields of `Fit`, by name
    cluster: str | None = None  # the column to cluster by unless the user names one


@dataclass(frozen=True, eq=False)
class Source:
    """What a fit was made from. It stays in memory and is never saved."""

    data: Any
    options: dict[str, Any]  # as given to `fit`
    prepared: Prepared[Any]
    solution: Solution


class Model(ABC, Generic[Result]):
    """A frozen description with no data in it."""

    @abstractmethod
    def prepare(self, data: Any) -> Prepared[Result]:
        """Check the data against the model and build its likelihood."""

    @single_threaded_blas()
    def fit(
        self,
        data: Any,
        *,
        equal: Any = None,
        fixed: Any = None,
        weights: str | Sampling | Frequency | None = None,
        cluster: str | None = None,
        start: Any = None,
        control: Control | None = None,
    ) -> Result:
        """Fit by maximum likelihood.

        `equal` lists groups of keys that share a value; a pattern such as `"*:age"` is a group.
        `fixed` and `start` map keys to values. `weights` is `Frequency(column)` or
        `Sampling(column)`; a bare column name means sampling weights. `cluster` names the column
        that errors are robust to. Weights and clusters are constant within a subject.
        """
        prepared = self.prepare(data)
        likelihood = prepared.likelihood
        layout, first = likelihood.layout, None
        weighting, sample = _weighting(prepared, weights, cluster or prepared.cluster)
        if start is not None:
            first = _working(layout, start, likelihood.start)
        constraints = Constraints.read(layout, equal, fixed)
        estimate, solution = maximise(
            likelihood, constraints, weighting, control or Control(), first
        )
        options = {"equal": equal, "fixed": fixed, "weights": weights, "cluster": cluster}
        fit = prepared.result(
            model=self,
            estimate=estimate,
            equations=prepared.equations,
            sample=sample,
            source=Source(data, options, prepared, solution),
        )
        for message in (*sample.dropped, *(problem.message for problem in fit.problems)):
            warnings.warn(message, SojournWarning, stacklevel=3)
        return fit

    def loglik(
        self, data: Any, params: Any, *, weights: str | Sampling | Frequency | None = None
    ) -> float:
        """The log-likelihood at `params`, which gives a value for every key, without fitting."""
        prepared = self.prepare(data)
        likelihood = prepared.likelihood
        for message in prepared.sample.dropped:
            warnings.warn(message, SojournWarning, stacklevel=2)
        record_weights = likelihood.record_weights(_weighting(prepared, weights, None)[0].given)
        return likelihood.evaluate(_working(likelihood.layout, params), record_weights, 0).loglik


def _working(layout: Layout, values: Any, otherwise: np.ndarray | None = None) -> np.ndarray:
    """Values by key as working coefficients; keys left out stay as near `otherwise` as they can."""
    given = coefficients_by_key(values, layout.keys, layout.links)
    working = layout.to_working[:, list(given)] @ np.array(list(given.values()))
    if absent := [index for index in range(len(layout.keys)) if index not in given]:
        if otherwise is None:
            raise ModelError(f"A value is needed for {listed(layout.keys[i] for i in absent)}.")
        free = layout.to_working[:, absent]
        working += free @ np.linalg.lstsq(free, otherwise - working)[0]
    return working


def _weighting(prepared: Prepared[Any], weights: Any, cluster: Any) -> tuple[Weighting, Sample]:
    weighting, sample, table = Weighting(), prepared.sample, prepared.table
    if weights is not None:
        kind = Sampling(weights) if isinstance(weights, str) else weights
        if not isinstance(kind, Sampling | Frequency):
            raise ModelError("weights should be sj.Sampling(column) or sj.Frequency(column).")
        values = columns.numbers(table, kind.column)
        is_count = values == np.round(values)
        if (bad := ~(values >= 0)).any() or not values.any():
            place = table.where(bad) if bad.any() else "every row"
            raise DataError(f"The weight {kind.column!r} is missing, negative or all 0 at {place}.")
        if isinstance(kind, Frequency) and not is_count.all():
            raise DataError(
                f"Frequency weights are counts, but {kind.column!r} is a fraction at "
                f"{table.where(~is_count)}. For survey weights use sj.Sampling({kind.column!r})."
            )
        given = _by_unit(prepared, kind.column, values)
        weighting = Weighting(given, isinstance(kind, Sampling))
        note = f"Frequency weights {kind.column!r}; counts of subjects and rows include the copies."
        if weighting.sampling:
            note = (
                f"Sampling weights {kind.column!r}, with sandwich errors and a weighted "
                f"log-likelihood."
            )
            if isinstance(weights, str) and is_count.all():
                note += f" If they count identical subjects, use sj.Frequency({kind.column!r})."
        else:
            units = prepared.likelihood.units
            copies = given[np.unique(units)].sum(), given[prepared.units].sum()
            n_obs = copies[1] if len(prepared.units) == sample.n_obs else sample.n_obs
            sample = replace(sample, n_subjects=int(copies[0]), n_obs=int(n_obs))
        responses = checksum(given, np.array([weighting.sampling]), previous=sample.responses)
        sample = replace(sample, responses=responses, notes=(*sample.notes, note))
    if cluster is not None:
        if not isinstance(cluster, str):
            raise ModelError("cluster should be the name of a column.")
        codes = columns.groups(table, cluster)[0]
        if (codes < 0).any():
            raise DataError(f"The cluster {cluster!r} is missing at {table.where(codes < 0)}.")
        clusters = _by_unit(prepared, cluster, codes)
        weighting = replace(
            weighting, clusters=clusters, by_subject=table.resolve(cluster) == table.id
        )
        sample = replace(
            sample, notes=(*sample.notes, f"Errors are robust to clustering by {cluster!r}.")
        )
    return weighting, sample


def _by_unit(prepared: Prepared[Any], name: str, values: np.ndarray) -> np.ndarray:
    own = np.zeros(max(prepared.likelihood.n_units, prepared.units.max() + 1), dtype=values.dtype)
    own[prepared.units[::-1]] = values[::-1]
    if (changes := own[prepared.units] != values).any():
        raise DataError(
            f"{name!r} must be constant within a subject, but changes at "
            f"{prepared.table.where(changes)}."
        )
    return own
