"""Cox's partial likelihood for one kind of event, as a `Part`.

Everything is a running sum over the event ages, so the cost is linear in the rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sojourn.data.spans import counting
from sojourn.estimation.likelihood import Derivatives


class RiskSets(NamedTuple):
    """Rows in order of age. Row i is at risk at the event ages `first[i]` to `last[i] - 1`."""

    ages: np.ndarray
    first: np.ndarray | None  # None if every row is at risk from age 0
    last: np.ndarray
    events: np.ndarray  # positions of the rows that end in the event
    starts: np.ndarray  # at each event age, the first row that has reached it

    @classmethod
    def of(cls, entry: np.ndarray, final: np.ndarray, event: np.ndarray) -> "RiskSets":
        events = np.flatnonzero(event)
        ages = final[events][np.diff(final[events], prepend=-np.inf) > 0]
        starts = np.searchsorted(final, ages)
        last = np.cumsum(np.bincount(starts, minlength=len(final)))
        first = np.searchsorted(ages, entry, side="right") if entry.any() else None
        return cls(ages, first, last, events, starts)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sums of (columns, rows) over the rows at risk at each event age."""
        reached = np.cumsum(values[:, ::-1], axis=1).take(values.shape[1] - 1 - self.starts, axis=1)
        if self.first is not None:
            entering = [np.bincount(self.first, row, len(self.ages) + 1)[:0:-1] for row in values]
            reached -= np.cumsum(entering, axis=1)[:, ::-1]
        return reached

    def while_at_risk(self, steps: np.ndarray) -> np.ndarray:
        """For each row, the sum of `steps` over the event ages at which it is at risk."""
        running = np.concatenate([[0.0], np.cumsum(steps)])
        return running[self.last] - (0.0 if self.first is None else running[self.first])


class _Terms(NamedTuple):
    """The likelihood has a term for each event, in which some of the tied events have left."""

    loglik: float
    risk: np.ndarray  # by row
    at: np.ndarray  # each term's event age
    gone: np.ndarray | None  # None if no share has left in any term
    weight: np.ndarray
    hazard: np.ndarray  # weight over the total risk
    means: np.ndarray  # (columns, terms): of the covariates, weighted by risk


@dataclass(frozen=True, eq=False)
class PartialLikelihood:
    """`design` is (columns, rows). `weights` are those of the fit, on which each score depends."""

    sets: RiskSets
    design: np.ndarray
    efron: bool
    span: slice
    n_working: int
    weights: np.ndarray

    @property
    def size(self) -> int:
        return int(self.design.shape[1])

    @cached_property
    def _at(self) -> np.ndarray:
        return self.sets.last[self.sets.events] - 1

    def _by_age(self, at: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(at, values, len(self.sets.ages))

    def _terms(self, working: np.ndarray, weights: np.ndarray) -> _Terms:
        eta = working[self.span] @ self.design
        eta -= eta.max()
        risk, events = np.exp(eta), self.sets.events
        weighted = np.empty((len(self.design) + 1, self.size))
        np.multiply(weights, risk, out=weighted[0])
        np.multiply(weighted[0], self.design, out=weighted[1:])
        # Whole weights stand for tied copies. Others share out their total among the tied rows.
        own = weights[events]
        copies = own if (own == np.rint(own)).all() else own > 0
        tied = self._by_age(self._at, copies).astype(np.intp)
        tied = tied if self.efron else np.minimum(tied, 1)
        at = np.repeat(np.arange(len(tied)), tied)
        weight, gone = self._by_age(self._at, own)[at] / tied[at], None
        sums = self.sets.totals(weighted).take(at, axis=1)
        if tied.max() > 1:
            gone = counting(tied) / tied[at]
            for total, row in zip(sums, weighted, strict=True):
                total -= gone * self._by_age(self._at, row[events])[at]
        loglik = float(own @ eta[events] - weight @ np.log(sums[0]))
        return _Terms(loglik, risk, at, gone, weight, weight / sums[0], sums[1:] / sums[0])

    def _expected(self, terms: _Terms, factor: np.ndarray | float = 1.0) -> np.ndarray:
        """Each row's expected events, with each term's share multiplied by `factor`."""
        steps = terms.hazard * factor
        total = self.sets.while_at_risk(self._by_age(terms.at, steps))
        if terms.gone is not None:
            total[self.sets.events] -= self._by_age(terms.at, steps * terms.gone)[self._at]
        return np.asarray(terms.risk * total)

    def _information(self, terms: _Terms, expected: np.ndarray, factor: Any = 1.0) -> np.ndarray:
        spread = (self.design * expected) @ self.design.T
        return np.asarray(spread - (terms.means * (terms.weight * factor)) @ terms.means.T)

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        terms, events = self._terms(working, weights), self.sets.events
        if not order:
            return Derivatives(terms.loglik, np.empty(0), np.empty(0), self.span)
        expected = weights * self._expected(terms)
        surplus = -expected
        surplus[events] += weights[events]
        hessian = -self._information(terms, expected)
        return Derivatives(terms.loglik, self.design @ surplus, hessian, self.span)

    def information(self, working: np.ndarray, by_age: np.ndarray) -> np.ndarray:
        """The information, with that at each event age multiplied by `by_age`."""
        terms = self._terms(working, self.weights)
        factor = by_age[terms.at]
        return self._information(terms, self.weights * self._expected(terms, factor), factor)

    def residuals(self, working: np.ndarray, by_age: np.ndarray) -> np.ndarray:
        """Each row's share (columns, rows) of the score, weighted at each event age by `by_age`."""
        return self._residuals(self._terms(working, self.weights), by_age)

    def _residuals(self, terms: _Terms, by_age: np.ndarray) -> np.ndarray:
        events = self.sets.events
        factor, count = by_age[terms.at], np.maximum(np.bincount(terms.at, None, len(by_age)), 1)
        shares = -self.design * self._expected(terms, factor)
        for share, column, mean in zip(shares, self.design, terms.means, strict=True):
            share += self._expected(terms, factor * mean)
            centre = self._by_age(terms.at, mean) / count
            share[events] += by_age[self._at] * (column[events] - centre[self._at])
        return shares

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row has no likelihood of its own, so the total is shared equally among the events."""
        gradients, logliks = np.zeros((self.n_working, self.size)), np.zeros(self.size)
        terms = self._terms(working, self.weights)
        gradients[self.span] = self._residuals(terms, np.ones(len(self.sets.ages)))
        logliks[self.sets.events] = terms.loglik / (self.weights[self.sets.events].sum() or 1.0)
        return logliks, gradients.T

    def by_cluster(
        self, working: np.ndarray, cluster: np.ndarray, weights: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scores, and information with covariates centred and not. An intercept comes first."""
        terms = self._terms(working, self.weights)
        expected = self._expected(terms)
        martingale = np.bincount(self.sets.events, minlength=self.size) - expected
        residuals = [martingale, *self._residuals(terms, np.ones(len(self.sets.ages)))]
        scores = np.transpose([np.bincount(cluster, weights * row, size) for row in residuals])
        x = np.vstack([np.ones(self.size), self.design])
        means = np.vstack([np.zeros(len(terms.at)), terms.means])
        towards = [self._expected(terms, mean) for mean in means]
        centred, raw = np.empty((2, size, len(x), len(x)))
        for i, j in zip(*np.triu_indices(len(x)), strict=True):
            whole = x[i] * x[j] * expected
            less = (
                x[i] * towards[j] + x[j] * towards[i] - self._expected(terms, means[i] * means[j])
            )
            raw[:, i, j] = raw[:, j, i] = np.bincount(cluster, weights * whole, size)
            centred[:, i, j] = centred[:, j, i] = np.bincount(
                cluster, weights * (whole - less), size
            )
        return scores, centred, raw

    def cumulative_hazard(self, working: np.ndarray, at: np.ndarray) -> np.ndarray:
        """At each event age, for one row `at` of the design."""
        terms, coefficients = self._terms(working, self.weights), working[self.span]
        ratio = np.exp(coefficients @ at - (coefficients @ self.design).max())
        return np.asarray(ratio * np.cumsum(self._by_age(terms.at, terms.hazard)))
