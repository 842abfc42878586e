"""What a fit is made from: a model applied to data, and the maximum of its likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sojourn.arguments import Equal, Values
from sojourn.attributes import HidesInternals
from sojourn.data.bouts import Bouts
from sojourn.data.clock import Clock
from sojourn.data.counts import Counts
from sojourn.data.imputations import Imputations
from sojourn.data.panel import Panel
from sojourn.data.table import Rows, Table
from sojourn.data.terms import Pairs
from sojourn.data.transition_tables import TransitionTable
from sojourn.data.weights import Weights
from sojourn.errors import ModelError
from sojourn.estimation.constraints import Constraints, coefficients_by_key
from sojourn.estimation.estimate import FIXED, Estimate
from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.priors import Priors
from sojourn.estimation.search import Control
from sojourn.estimation.solution import Solution
from sojourn.estimation.weights import Weighting
from sojourn.formulas.equations import Equation
from sojourn.results.priors import penalty_of
from sojourn.results.sample import Sample
from sojourn.results.weighting import Cluster, ClusterArgument, read_weighting
from sojourn.wording import listed

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Prepared(Generic[Result]):
    """A model applied to data. Row i of `table` belongs to unit `units[i]` of the likelihood."""

    likelihood: Likelihood
    equations: tuple[Equation, ...]
    sample: Sample
    table: Table  # where weights and clusters are read
    units: np.ndarray
    result: Callable[..., Result]  # takes the fields of `Fit`, by name
    clock: Clock = field(default_factory=Clock)
    cluster: str | None = None  # the column to cluster by unless the user names one

    # Given the units' weights, the unconstrained estimate, or None if Newton must find it.
    closed_form: Callable[[np.ndarray | None], Estimate | None] | None = None
    # Takes values by key, and leaves out those that follow from the others.
    free_values: Callable[[Any], Any] | None = None

    # Whether intervals should allow for skew. By default, if the likelihood is not concave.
    skewed: bool | None = None
    decided: tuple[str, ...] = ()  # what else was taken from the data, and partitions must share
    pairs: Pairs | None = None  # the visits of each row of `table`, if it is an interval

    @property
    def may_be_skewed(self) -> bool:
        return not self.likelihood.concave if self.skewed is None else self.skewed

    def weighted(self, weights: Weights, cluster: Cluster) -> tuple[Weighting, Sample]:
        if weights is None and cluster is None:
            return Weighting(), self.sample
        terms = self.pairs, self.likelihood.rows is not None
        return read_weighting(self.table, self.units, self.sample, weights, cluster, *terms)

    def in_units_of(self, weighting: Weighting) -> "Prepared[Result]":
        """With rows for units, if a weight or cluster changes within a subject."""
        if weighting.subjects is None or (rows := self.likelihood.rows) is None:
            return self
        likelihood = replace(self.likelihood, units=rows)
        return replace(self, likelihood=likelihood, units=np.arange(len(self.units)))

    def constraints(
        self,
        equal: Equal,
        fixed: Values | None,
        prior: Priors = None,
        unit_weights: np.ndarray | None = None,
    ) -> Constraints:
        """The user's, a coefficient of 1 for each offset, and any penalty."""
        layout = self.likelihood.layout
        offsets = {
            layout.keys.index(equation.keys[equation.encoder.names.index(name)]): 1.0
            for equation in self.equations
            for name in equation.encoder.offsets
        }
        held = Constraints.read(layout, equal, fixed).holding(offsets)
        penalty = penalty_of(prior, self.equations, self.likelihood, held, unit_weights)
        return replace(held, penalty=penalty)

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


def stated_estimate(prepared: Prepared[Any], values: Values) -> Estimate:
    """Every parameter held at its value."""
    layout, offsets = prepared.likelihood.layout, prepared.constraints(None, None).fixed
    values = prepared.free_values(values) if prepared.free_values else values
    given = dict(offsets) | coefficients_by_key(values, layout.keys, layout.links)
    if absent := [key for index, key in enumerate(layout.keys) if index not in given]:
        raise ModelError(f"A value is needed for {listed(absent)}.")
    size = len(layout.keys)
    none = np.empty((0, size))
    return Estimate(
        layout.keys,
        layout.links,
        np.array([given[index] for index in range(size)]),
        (FIXED,) * size,
        none.T,
        np.full(size, np.nan),
        none,
        none,
        none,
        loglik=np.nan,
        n_params=0,
        aic=np.nan,
        converged=True,
        iterations=0,
    )


class FitOptions(TypedDict, total=False):
    """The options of `Model.fit`, which its docstring describes."""

    equal: Equal
    fixed: Values | None
    prior: Priors
    weights: Weights
    cluster: ClusterArgument
    start: Values | None
    control: Control | None


class Options(NamedTuple):
    """The arguments of `fit` on which a model's likelihood may depend."""

    equal: Any = None
    fixed: Any = None
    start: Any = None
    weights: Weights = None
    control: Control = Control()
    prior: Priors = None
    cluster: ClusterArgument = None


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


class Partitioned(HidesInternals, ABC):
    """Data that stay where they are, so that a model must be sent to each part of them."""

    _internal = "prepared"

    @abstractmethod
    def prepared(self, prepare: Callable[[Any], Prepared[Result]]) -> Prepared[Result]:
        """A model prepared on every part, and joined."""


Tables: TypeAlias = TransitionTable | Sequence[TransitionTable]
# What some model takes.
Data: TypeAlias = Panel | Bouts | Counts | Tables | Imputations | Partitioned | Rows | ArrayLike
