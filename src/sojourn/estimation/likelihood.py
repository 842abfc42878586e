"""What a model hands to the estimation core: a log-likelihood that is a sum over parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import ClassVar, NamedTuple, Protocol, Self, cast

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.threads import parallel_feed

_BATCHES = 32  # parts are summed in at most this many runs, whatever the number of threads
_HUGE = 100_000  # an overhead that a second thread does not repay, unless there are more records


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


class Stackable(ABC):
    """A part that is evaluated together with its neighbours of the same `stack`."""

    @property
    @abstractmethod
    def stack(self) -> object: ...

    @property
    @abstractmethod
    def overhead(self) -> float:
        """What a stack costs apart from its records, as a number of records."""

    @abstractmethod
    def evaluate_stack(
        self, parts: Sequence[tuple[Self, np.ndarray]], working: np.ndarray, order: int
    ) -> Derivatives:
        """The sum over parts, each with its weights."""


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
    crude_start: np.ndarray | None = None  # the first, if `start` is from a preliminary fit
    searched: bool = False  # `start` is the best of an earlier search, so none is restarted
    sparse: bool = False  # cells at 0 are routine: they make one problem, and no profile unasked
    penalty: Penalty | None = None  # added to what is maximised, though it belongs to no record
    # Beside `units`, the row of data that each term comes from; None if a record is one term.
    rows: np.ndarray | None = None
    # Makes parts with the same records and far cheaper numerical integrals, to steer a search.
    rough: Callable[[], Sequence[Part]] | None = None

    is_local: ClassVar[bool] = True  # whether the parts are in this process

    @property
    def origin(self) -> np.ndarray:
        """Ordinary values, from which to tell how far a coefficient has run."""
        return self.start if self.crude_start is None else self.crude_start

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

    @cached_property
    def _batches(self) -> list[list[list[int]]]:
        """The parts that one thread sums, by stack."""
        stackable = {i: part for i, part in enumerate(self.parts) if isinstance(part, Stackable)}
        overhead = max((part.overhead for part in stackable.values()), default=0.0)
        fewest = 1 if overhead > _HUGE else 2
        count = int(np.clip(self.bounds[-1] / max(overhead, 1.0), fewest, _BATCHES))
        numbers, step = range(len(self.parts)), -(-len(self.parts) // count)

        def stack(number: int) -> object:
            return stackable[number].stack if number in stackable else number

        batches = (numbers[begin : begin + step] for begin in numbers[::step])
        return [[list(run) for _, run in groupby(batch, stack)] for batch in batches]

    def evaluate(
        self, working: np.ndarray, weights: Sequence[np.ndarray], order: int
    ) -> Derivatives:
        def stacked(run: list[int]) -> Derivatives:
            if not isinstance(self.parts[run[0]], Stackable):
                return self.parts[run[0]].evaluate(working, weights[run[0]], order)
            parts = [(cast(Stackable, self.parts[i]), weights[i]) for i in run]
            return parts[0][0].evaluate_stack(parts, working, order)

        def total(batch: list[list[int]]) -> Derivatives:
            with np.errstate(all="ignore"):  # a trial step may overflow, and is then rejected
                if len(batch) == 1:
                    return stacked(batch[0])
                return summed(map(stacked, batch), self.layout.size, order)

        whole = _Sum(self.layout.size, order)
        with np.errstate(all="ignore"):
            parallel_feed(total, self._batches, whole.add)
        return whole.derivatives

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


class _Sum:
    def __init__(self, size: int, order: int) -> None:
        self.order, self.loglik = order, 0.0
        self.gradient = np.zeros(size * (order > 0))
        self.hessian = np.zeros((size * (order > 1),) * 2)

    def add(self, term: Derivatives) -> None:
        self.loglik += term.loglik
        if self.order > 0:
            self.gradient[term.span] += term.gradient
        if self.order > 1:
            self.hessian[term.span, term.span] += term.hessian

    @property
    def derivatives(self) -> Derivatives:
        return Derivatives(self.loglik, self.gradient, self.hessian)


def summed(terms: Iterable[Derivatives], size: int, order: int) -> Derivatives:
    whole = _Sum(size, order)
    for term in terms:
        whole.add(term)
    return whole.derivatives
