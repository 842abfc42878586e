"""Parameters that are probabilities, in groups that sum to 1, and likelihoods made of them.

One probability in each group is what the others leave. The coefficients are the logits of the
others, so `equal` and `fixed` act on the probabilities themselves.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from sojourn import limits
from sojourn.errors import DataError, ModelError
from sojourn.estimation.constraints import find_keys
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Derivatives
from sojourn.estimation.links import LINKS
from sojourn.likelihoods.rows import runs
from sojourn.results.source import Options
from sojourn.wording import listed

_LOGIT = LINKS["logit"]
_TINY = 1e-15
_PART_CELLS = 2**20


@dataclass(frozen=True, eq=False)
class Shares:
    """`free` and `rest` are positions in `keys`. A key in neither has the probability 0."""

    keys: tuple[str, ...]
    group: np.ndarray  # of each key
    free: np.ndarray  # one for each coefficient
    rest: np.ndarray  # one for each group

    @classmethod
    def chosen(
        cls,
        keys: tuple[str, ...],
        group: np.ndarray,
        guess: np.ndarray,
        wanted: np.ndarray,
        options: Options,
    ) -> "Shares":
        """Estimate the `wanted` keys, and any that the fit's `options` name.

        The rest of each group is one that they leave alone, and by the `guess` a large one, so
        that it keeps clear of 0.
        """
        held = np.zeros(len(keys), dtype=bool)
        for name in (*_names(options.equal), *_by_key(options.fixed, keys)):
            held[find_keys(name, keys)] = True
        stated = np.full(len(keys), np.nan)
        for name, value in _by_key(options.start, keys).items():
            stated[find_keys(name, keys)] = value
        started, is_open = stated > 0, np.isnan(stated)
        sizes = np.where(is_open, guess, stated)
        ranked = np.lexsort((sizes, is_open & (guess > 0), ~held, group))
        rest = ranked[np.flatnonzero(np.diff(group[ranked], append=-1))]
        if held[rest].any():
            names = [keys[i] for i in np.flatnonzero(group == held[rest].argmax())]
            raise ModelError(f"{listed(names)} sum to 1, so leave one out of equal and fixed.")
        # If nothing is left to estimate, the transitions that never happen are, on their boundary.
        for active in (wanted | held | started, np.ones(len(keys), dtype=bool)):
            if len(free := np.setdiff1d(np.flatnonzero(active), rest)):
                break
        else:
            raise DataError("Each state has only one move, so there is nothing to estimate.")
        if len(free) > limits.PARAMETERS:
            raise ModelError(
                f"The chain has {len(free):,} free probabilities; the limit is "
                f"{limits.PARAMETERS:,}. Merge states, or for long memory use MixtureTransition."
            )
        return cls(keys, group, free, rest)

    @cached_property
    def active(self) -> np.ndarray:
        return np.concatenate([self.free, self.rest])

    def layout(self) -> Layout:
        keys = [self.keys[i] for i in self.free]
        return Layout(
            [Predictor(key, (key,), link="logit", quantity="probability") for key in keys]
        )

    def values(self, coefficients: np.ndarray) -> np.ndarray:
        """All the probabilities. Coefficients out of range make a rest negative."""
        values = np.zeros(len(self.keys))
        values[self.free] = _LOGIT.natural(coefficients)
        values[self.rest] = 1 - np.bincount(self.group, values)
        return values

    def coefficients(self, guess: np.ndarray, fixed: Any = None) -> np.ndarray:
        """A start near the `guess`, which leaves room for the `fixed` probabilities."""
        held = np.zeros(len(self.keys))
        for name, value in _by_key(fixed, self.keys).items():
            held[find_keys(name, self.keys)] = value
        room = 1 - np.bincount(self.group, held)
        if not (room > 0).all():
            names = [self.keys[i] for i in np.flatnonzero((self.group == room.argmin()) * held)]
            raise ModelError(f"The fixed values of {listed(names)} should sum to less than 1.")
        loose = np.zeros(len(self.keys))
        loose[self.active] = np.where(guess > 0, guess, 1e-3)[self.active]
        loose[held > 0] = 0.0
        values = held + loose * (room / np.bincount(self.group, loose))[self.group]
        return np.asarray(_LOGIT.free(np.clip(values[self.free], _TINY, 1 - _TINY)))

    def free_values(self, given: Any) -> dict[str, float]:
        """Of values by key, those that have a coefficient."""
        values = np.full(len(self.keys), np.nan)
        for name, value in _by_key(given, self.keys).items():
            values[find_keys(name, self.keys)] = value
        totals = np.bincount(self.group, np.nan_to_num(values))
        whole = np.bincount(self.group[self.active], np.isnan(values[self.active])) == 0
        if (bad := (totals > 1 + 1e-6) | whole & (totals < 1 - 1e-6)).any():
            names = [self.keys[i] for i in np.flatnonzero(self.group == bad.argmax())]
            raise ModelError(f"{listed(names)} should sum to 1, not {totals[bad][0]:.7g}.")
        inside = np.clip(values, _TINY, 1 - _TINY)
        return {self.keys[i]: inside[i] for i in self.free if not np.isnan(values[i])}

    def carried(self, changes: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Small changes (coefficients, r) as changes in the `active` probabilities."""
        free = changes * _LOGIT.slope(_LOGIT.natural(coefficients))[:, None]
        rest = np.zeros((len(self.rest), changes.shape[1]))
        for row, group in zip(free, self.group[self.free].tolist(), strict=True):
            rest[group] -= row
        return np.concatenate([free, rest])

    def parts(self, terms: np.ndarray, mixing: np.ndarray | None = None) -> list["SharePart"]:
        """Records whose probability is the sum of their `terms` (n, L), weighted by `mixing`."""
        slot = np.zeros(len(self.keys), dtype=np.intp)
        slot[self.active] = np.arange(len(self.active))
        weights = None if mixing is None else slot[mixing]
        return [SharePart(self, Sums(slot[terms[run]], weights)) for run in self.runs(len(terms))]

    def runs(self, n_records: int) -> list[slice]:
        return runs(n_records, max(_PART_CELLS // len(self.active), len(self.active)))


class Probabilities(Protocol):
    """Records' probabilities, as functions of the active probabilities."""

    def __len__(self) -> int: ...

    def at(self, values: np.ndarray) -> np.ndarray: ...

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """As (records, values)."""

    def curvature(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """The weighted sum of the second derivatives; None if they are all 0."""


@dataclass(frozen=True, eq=False)
class Sums:
    """Each record's probability is the sum of its `terms`, each times one of any `mixing`."""

    terms: np.ndarray
    mixing: np.ndarray | None

    def __len__(self) -> int:
        return len(self.terms)

    def at(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values[self.terms] @ self._weights(values))

    def _weights(self, values: np.ndarray) -> np.ndarray:
        return np.ones(1) if self.mixing is None else values[self.mixing]

    def slopes(self, values: np.ndarray) -> np.ndarray:
        slopes, records = np.zeros((len(self), len(values))), np.arange(len(self))
        for weight, terms in zip(self._weights(values), self.terms.T, strict=True):
            slopes[records, terms] += weight
        if self.mixing is not None:
            slopes[:, self.mixing] = values[self.terms]
        return slopes

    def curvature(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        if self.mixing is None:
            return None
        cross = np.zeros((len(values), len(values)))
        for slot, terms in zip(self.mixing, self.terms.T, strict=True):
            cross[slot] = np.bincount(terms, weights, len(values))
        return cross + cross.T


@dataclass(frozen=True, eq=False)
class Powers:
    """Each record's probability is `(M^steps)[first] @ last`, for the matrix M of the values."""

    source: np.ndarray  # each value's cell
    target: np.ndarray
    held: np.ndarray  # M in the rows that have no values
    first: np.ndarray
    last: np.ndarray  # (records, K)
    steps: np.ndarray

    def __len__(self) -> int:
        return len(self.steps)

    def _powers(self, values: np.ndarray) -> np.ndarray:
        matrix = self.held.copy()
        matrix[self.source, self.target] = values
        return np.array(
            [np.eye(len(matrix)), *itertools.accumulate([matrix] * self.steps.max(), np.matmul)]
        )

    def at(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((self._powers(values)[self.steps, self.first] * self.last).sum(axis=1))

    def slopes(self, values: np.ndarray) -> np.ndarray:
        powers, slopes = self._powers(values), np.zeros((len(self), len(values)))
        for k in range(self.steps.max()):
            own = np.flatnonzero(self.steps > k)
            onward = np.einsum("nrs,ns->nr", powers[self.steps[own] - 1 - k], self.last[own])
            slopes[own] += powers[k][self.first[own]][:, self.source] * onward[:, self.target]
        return slopes

    def curvature(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """One cell acts at some step, and another at a later one with j steps between."""
        powers, source, target = self._powers(values), self.source, self.target
        ends = np.zeros(powers.shape)  # by the number of steps: first states against last
        np.add.at(ends, (self.steps, self.first), weights[:, None] * self.last)
        later, around = np.zeros((2, *self.held.shape))
        cross = np.zeros((len(values), len(values)))
        for j in reversed(range(len(powers) - 2)):
            later = ends[j + 2] + later @ powers[1].T
            around = later + powers[1].T @ around
            cross += around[np.ix_(source, target)] * powers[j][np.ix_(target, source)]
        return cross + cross.T


@dataclass(frozen=True, eq=False)
class SharePart:
    """A `Part` whose records have these `probabilities`."""

    shares: Shares
    probabilities: Probabilities

    @property
    def size(self) -> int:
        return len(self.probabilities)

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        values, probabilities = self._at(working)
        loglik = float(weights @ np.log(probabilities)) if values.min() >= 0 else -np.inf
        if order == 0:
            return Derivatives(loglik, np.empty(0), np.empty(0))
        scores = self._scores(values, probabilities)
        gradient = weights @ scores
        if order == 1:
            return Derivatives(loglik, gradient, np.empty(0))
        hessian = np.diag(gradient * (1 - 2 * values[: len(working)])) - scores.T * weights @ scores
        if (curvature := self.probabilities.curvature(values, weights / probabilities)) is not None:
            hessian += self._pulled(self._pulled(curvature, values).T, values)
        return Derivatives(loglik, gradient, hessian)

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, probabilities = self._at(working)
        logliks = np.log(probabilities) + (0.0 if values.min() >= 0 else np.nan)
        return logliks, self._scores(values, probabilities)

    def _at(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self.shares.values(working)[self.shares.active]
        return values, np.maximum(self.probabilities.at(values), 1e-150)

    def _scores(self, values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return self._pulled(self.probabilities.slopes(values) / probabilities[:, None], values)

    def _pulled(self, slopes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Derivatives in the active probabilities (last axis) as ones in the coefficients."""
        size = len(self.shares.free)
        rest = size + self.shares.group[self.shares.free]
        return np.asarray((slopes[:, :size] - slopes[:, rest]) * _LOGIT.slope(values[:size]))


def _names(nested: Any) -> list[Any]:
    if isinstance(nested, Iterable) and not isinstance(nested, str):
        return [name for item in nested for name in _names(item)]
    return [] if nested is None else [nested]


def _by_key(values: Any, keys: tuple[str, ...]) -> dict[Any, float]:
    try:
        given = {} if values is None else {key: float(value) for key, value in values.items()}
    except (AttributeError, TypeError, ValueError):
        given = {None: np.nan}
    if not all(0 <= value <= 1 for value in given.values()):
        raise ModelError(f"Give probabilities by key, as in {{{keys[0]!r}: 0.5}}.")
    return given
