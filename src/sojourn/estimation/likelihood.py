"""What a model hands to the estimation core: a log-likelihood that is a sum over parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.threads import parallel_map

_BATCHES = 32  # parts are summed in this many runs, whatever the number of threads


class Derivatives(NamedTuple):
    """A log-likelihood and its derivatives in the working coefficients of `span`.

    Derivatives above the order that was asked for may be empty.
    """

    loglik: float
    gradient: np.ndarray
    hessian: np.ndarray
    span: slice = slice(None)


class Part(Protocol):
    """A fixed run of records (intervals, subjects, pooled patterns) that one thread evaluates."""

    @property
    def size(self) -> int:
        """The number of records."""

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        """The weighted sum over records. `order` is 0 (value), 1 (gradient) or 2 (Hessian)."""

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each record's log-likelihood (size) and gradient (size, all working coefficients)."""


# From the working coefficients, each part's weights and the order of derivatives wanted.
Penalty = Callable[[np.ndarray, Sequence[np.ndarray], int], Derivatives]


class Explored(NamedTuple):
    """Starts for Newton, the likeliest first, and how many of the runs behind them agreed."""

    starts: Sequence[np.ndarray]
    runs: int
    agreeing: int


class Labelling(Protocol):
    """What the search needs where unseen labels give a likelihood many optima.

    `weights` are those of all the records.
    """

    @property
    def unbounded(self) -> bool:
        """Whether a class or state can shrink onto one value, where there is no maximum."""

    def explored(
        self, weights: np.ndarray, restarts: int | None, rng: np.random.Generator, plain: bool
    ) -> Explored:
        """`plain` says that nothing is constrained or penalised."""

    def ordered(self, working: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The same fit, with its labels in their stated order."""

    def matched(self, working: np.ndarray, like: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A refit, with its labels meaning what they do in the fit `like`."""


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Parts, whose records belong to independent units (subjects).

    `units[i]` has a proportion in record `records[i]`; records are numbered through the parts in
    order. Where `records` is None, record i is `units[i]`'s alone.
    """

    layout: Layout
    parts: Sequence[Part]
    units: np.ndarray
    start: np.ndarray
    records: np.ndarray | None = None
    other_starts: Sequence[np.ndarray] = ()  # always tried, as mixtures need
    concave: bool = False  # then there is nothing for a restart to find
    can_sample: bool = True  # whether every few parts have much the same optimum as all
    suspect: Callable[[np.ndarray], bool] | None = None  # whether an optimum may be only local
    draw_start: Callable[[np.random.Generator], np.ndarray] | None = None
    labels: Labelling | None = None  # of classes or hidden states that can trade places
    searched: bool = False  # `start` is the best of an earlier search, so none is restarted
    sparse: bool = False  # cells at 0 are routine: they make one problem, and no profile unasked
    penalty: Penalty | None = None  # added to what is maximised, though it belongs to no record
    # Beside `units`, the row of data that each term comes from; None if a record is one term.
    rows: np.ndarray | None = None

    is_local: ClassVar[bool] = True  # whether the parts are in this process

    @cached_property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @cached_property
    def bounds(self) -> list[int]:
        """Where each part's records begin, and where the last ends."""
        return [0, *np.cumsum([part.size for part in self.parts]).tolist()]

    def is_present(self, n_units: int) -> np.ndarray:
        """Which units have a record. Some may have been left out after they were numbered."""
        return np.bincount(self.units, minlength=n_units) > 0

    def record_weights(self, unit_weights: np.ndarray | None = None) -> list[np.ndarray]:
        """The weights to evaluate each part with."""
        shares = None if unit_weights is None else unit_weights[self.units]
        if self.records is not None:
            shares = np.bincount(self.records, shares, self.bounds[-1]).astype(float)
        if shares is None:
            ones = np.ones(max(part.size for part in self.parts))
            return [ones[: part.size] for part in self.parts]
        return np.split(shares, self.bounds[1:-1])

    def evaluate(
        self, working: np.ndarray, weights: Sequence[np.ndarray], order: int
    ) -> Derivatives:
        size = self.layout.size

        def total(batch: range) -> Derivatives:
            with np.errstate(all="ignore"):  # a trial step may overflow, and is then rejected
                terms = (self.parts[i].evaluate(working, weights[i], order) for i in batch)
                return summed(terms, size, order)

        step = -(-len(self.parts) // _BATCHES)
        numbers = range(len(self.parts))
        batches = [numbers[begin : begin + step] for begin in numbers[::step]]
        with np.errstate(all="ignore"):
            return summed(parallel_map(total, batches), size, order)

    def grouped_scores(
        self, working: np.ndarray, group: np.ndarray, unit_weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood and gradient of each group of units; `group` has a code for each."""
        from scipy.sparse import csr_array

        records = np.arange(len(self.units)) if self.records is None else self.records
        shares = np.ones(len(records)) if unit_weights is None else unit_weights[self.units]
        n_groups = int(group.max()) + 1
        members = csr_array((shares, (records, group[self.units])), (self.bounds[-1], n_groups))
        members.eliminate_zeros()
        sums = np.zeros((n_groups, 1 + self.layout.size))
        for part, begin in zip(self.parts, self.bounds, strict=False):
            own = members[begin : begin + part.size]
            touched, columns = np.unique(own.indices, return_inverse=True)
            own = csr_array((own.data, columns, own.indptr), (part.size, len(touched)))
            with np.errstate(all="ignore"):
                sums[touched] += own.T @ np.column_stack(part.scores(working))
        return sums[:, 0], sums[:, 1:]

    def score_root(
        self, working: np.ndarray, group: np.ndarray | None, unit_weights: np.ndarray | None
    ) -> np.ndarray:
        """A matrix with the cross-product of the groups' gradients (the units', if None)."""
        group = np.arange(self.n_units) if group is None else group
        return np.asarray(
            np.linalg.qr(self.grouped_scores(working, group, unit_weights)[1], mode="r")
        )


def summed(terms: Any, size: int, order: int) -> Derivatives:
    loglik = 0.0
    gradient, hessian = np.zeros(size * (order > 0)), np.zeros((size * (order > 1),) * 2)
    for term in terms:
        loglik += term.loglik
        if order > 0:
            gradient[term.span] += term.gradient
        if order > 1:
            hessian[term.span, term.span] += term.hessian
    return Derivatives(loglik, gradient, hessian)
