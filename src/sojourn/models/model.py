"""What all models share: one `fit`, with one set of options."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import numpy as np

from sojourn.data.partitioned import PartitionedPanel
from sojourn.data.table import Table
from sojourn.data.weights import Weights
from sojourn.deferred import deferrable
from sojourn.errors import ModelError
from sojourn.estimation.constraints import Constraints, coefficients_by_key
from sojourn.estimation.estimate import Estimate, maximise
from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.search import Control
from sojourn.estimation.solution import Solution
from sojourn.estimation.weights import Weighting
from sojourn.models.equations import Equation, rare_levels
from sojourn.models.sample import Sample
from sojourn.models.weighting import read_weighting
from sojourn.notes import to_be_heard, warn
from sojourn.threads import single_threaded_blas
from sojourn.wording import listed

if TYPE_CHECKING:
    from sojourn.models.fit import Fit

Result = TypeVar("Result", bound="Fit")


@deferrable("table", "units")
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

    # Given the units' weights, the unconstrained estimate, or None if Newton must find it.
    closed_form: Callable[[np.ndarray | None], Estimate | None] | None = None
    # Takes values by key, and leaves out those that follow from the others.
    free_values: Callable[[Any], Any] | None = None

    def weighted(self, weights: Weights, cluster: str | None) -> tuple[Weighting, Sample]:
        if weights is None and cluster is None:
            return Weighting(), self.sample
        return read_weighting(self.table, self.units, self.sample, weights, cluster)

    def constraints(self, equal: Any, fixed: Any) -> Constraints:
        """The user's, and a coefficient of 1 for each offset."""
        layout = self.likelihood.layout
        offsets = {
            layout.keys.index(equation.keys[equation.encoder.names.index(name)]): 1.0
            for equation in self.equations
            for name in equation.encoder.offsets
        }
        return Constraints.read(layout, equal, fixed).holding(offsets)

    def working(self, values: Any, otherwise: np.ndarray | None = None) -> np.ndarray:
        """Values by key as working coefficients. Keys left out stay near `otherwise`."""
        layout: Layout = self.likelihood.layout
        values = self.free_values(values) if self.free_values else values
        given = coefficients_by_key(values, layout.keys, layout.links)
        working = layout.to_working[:, list(given)] @ np.array(list(given.values()))
        if absent := [index for index in range(len(layout.keys)) if index not in given]:
            if otherwise is None:
                raise ModelError(f"A value is needed for {listed(layout.keys[i] for i in absent)}.")
            free = layout.to_working[:, absent]
            working += free @ np.linalg.lstsq(free, otherwise - working)[0]
        return working


@dataclass(frozen=True, eq=False)
class Source:
    """What a fit was made from. It stays in memory and is never saved."""

    data: Any
    options: dict[str, Any]  # as given to `fit`
    prepared: Prepared[Any]
    _maximise: Callable[[], tuple[Estimate, Solution]]

    @cached_property
    def maximum(self) -> tuple[Estimate, Solution]:
        """Found on first use, which a fit with a closed form may never come to."""
        return self._maximise()

    @property
    def solution(self) -> Solution:
        return self.maximum[1]


class Model(ABC, Generic[Result]):
    """A frozen description with no data in it."""

    @abstractmethod
    def prepare(self, data: Any) -> Prepared[Result]:
        """Check the data against the model and build its likelihood."""

    def prepare_for(
        self, data: Any, *, equal: Any, fixed: Any, start: Any, weights: Any
    ) -> Prepared[Result]:
        """`prepare`, for a model whose likelihood depends on the options of the fit."""
        return self.prepare(data)

    def _prepared(self, data: Any, **options: Any) -> Prepared[Result]:
        if not isinstance(data, PartitionedPanel):
            return self.prepare_for(data, **options)
        from sojourn.models.partitioned import prepare_partitioned

        return prepare_partitioned(partial(self.prepare_for, **options), data)

    @single_threaded_blas()
    def fit(
        self,
        data: Any,
        *,
        equal: Any = None,
        fixed: Any = None,
        weights: Weights = None,
        cluster: str | Literal[False] | None = None,
        start: Any = None,
        control: Control | None = None,
    ) -> Result:
        """Fit by maximum likelihood.

        `equal` lists groups of keys that share a value; a pattern such as `"*:age"` is a group.
        `fixed` and `start` map keys to values. `weights` is `Frequency(column)` or
        `Sampling(column)`; a bare column name means sampling weights. `cluster` names the column
        that errors are robust to; False turns off any clustering that a model does by default.
        Weights and clusters are constant within a subject.
        """
        prepared = self._prepared(data, equal=equal, fixed=fixed, start=start, weights=weights)
        likelihood = prepared.likelihood
        weighting, sample = prepared.weighted(
            weights, prepared.cluster if cluster is None else cluster or None
        )
        constraints = prepared.constraints(equal, fixed)
        first = None if start is None else prepared.working(start, likelihood.start)
        source = Source(
            data,
            {"equal": equal, "fixed": fixed, "weights": weights, "cluster": cluster},
            prepared,
            partial(maximise, likelihood, constraints, weighting, control or Control(), first),
        )
        estimate = None
        if prepared.closed_form and constraints == Constraints() and not weighting.robust:
            estimate = prepared.closed_form(weighting.given)
        fit = prepared.result(
            model=self,
            estimate=estimate or _explained(source.maximum[0], prepared),
            equations=prepared.equations,
            sample=sample,
            source=source,
        )
        warn(*to_be_heard(sample.notes), *(problem.message for problem in fit.problems))
        return fit

    def loglik(self, data: Any, params: Any, *, weights: Weights = None) -> float:
        """The log-likelihood at `params`, which gives a value for every key, without fitting."""
        prepared = self._prepared(data, equal=None, fixed=None, start=params, weights=weights)
        likelihood = prepared.likelihood
        warn(*prepared.sample.dropped)
        record_weights = likelihood.record_weights(prepared.weighted(weights, None)[0].given)
        return likelihood.evaluate(prepared.working(params), record_weights, 0).loglik


def _explained(estimate: Estimate, prepared: Prepared[Any]) -> Estimate:
    """With the commonest cause of a failure to converge, which only the data can show."""
    if estimate.converged or not (
        rare := rare_levels(prepared.equations, prepared.table, prepared.units)
    ):
        return estimate
    *others, last = estimate.problems
    hint = f" Few subjects have {listed(rare)}: first merge such levels."
    return replace(
        estimate,
        problems=(
            *others,
            replace(last, message=last.message.replace_parts(remedy=(*last.message.remedy, hint))),
        ),
    )
