"""Cox's partial likelihood for one baseline hazard, as a `Part`.

Everything is a running sum over the event times, so the cost is linear in the rows.
"""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sojourn.data.spans import counting
from sojourn.estimation.likelihood import Derivatives
from sojourn.kernels.hazards import level_products
from sojourn.likelihoods.indicators import IndicatorDesign
from sojourn.likelihoods.risk_sets import RiskSets, Tilted

_BLOCKS = 64  # of event times, within which many levels' shares of the risk count as constant

Factor = np.ndarray | float  # one for each term, or one for all


class _Ties(NamedTuple):
    """The likelihood has a term for each event, in which some of the tied events have left."""

    at: np.ndarray | slice  # each term's event time; a slice if there is one term for each
    gone: np.ndarray | None  # None if no share has left in any term
    weight: np.ndarray


class _Terms(NamedTuple):
    loglik: float
    sets: RiskSets | Tilted
    ties: _Ties
    shift: float  # taken from every log risk
    risk: np.ndarray  # by row
    own_risk: np.ndarray  # by event, at its time
    hazard: np.ndarray  # by term: its weight over the total risk
    means: np.ndarray  # (columns, terms): of the covariates, weighted by risk


class Increments(NamedTuple):
    """At each event time: the baseline's step, for a row whose predictor is `shift`."""

    steps: np.ndarray
    shift: float
    variances: np.ndarray
    falls: np.ndarray  # (columns, blocks): minus the derivatives in the working coefficients
    block: np.ndarray  # of each time


@dataclass(frozen=True, eq=False)
class PartialLikelihood:
    """`design` is (columns, rows). `weights` are those of the fit, on which each score depends.

    The last `n_timed` columns are multiplied by the log of each event time.
    """

    sets: RiskSets
    design: np.ndarray
    efron: bool
    span: slice
    n_working: int
    weights: np.ndarray
    n_timed: int = 0

    @property
    def size(self) -> int:
        return int(self.design.shape[1])

    @cached_property
    def _log_times(self) -> np.ndarray:
        return np.asarray(np.log(self.sets.ages))

    @cached_property
    def _at_events(self) -> np.ndarray:
        """The columns of each event's row, at its time."""
        values = self.design.take(self.sets.events, axis=1)
        if self.n_timed:
            values[-self.n_timed :] *= self._log_times[self.sets.at]
        return values

    def _kinds(self, terms: _Terms) -> list[tuple[slice, Factor]]:
        """Runs of columns, and what each is multiplied by in each term."""
        plain = len(self.design) - self.n_timed
        timed = [(slice(plain, None), self._log_times[terms.ties.at])] if self.n_timed else []
        return [(slice(plain), 1.0), *timed]

    def _factors(self, terms: _Terms) -> list[Factor]:
        return [factor for run, factor in self._kinds(terms) for _ in self.design[run]]

    def _by_time(self, at: np.ndarray | slice, values: np.ndarray) -> np.ndarray:
        return values if isinstance(at, slice) else np.bincount(at, values, len(self.sets.ages))

    def _ties(self, own: np.ndarray) -> _Ties:
        """Whole weights stand for tied copies. Others share out their total among the tied rows."""
        copies = own if (own == np.rint(own)).all() else own > 0
        tied = self._by_time(self.sets.at, copies).astype(np.intp)
        tied, total = tied if self.efron else np.minimum(tied, 1), self._by_time(self.sets.at, own)
        if (tied == 1).all():
            return _Ties(slice(None), None, total)
        at = np.repeat(np.arange(len(tied)), tied)
        return _Ties(
            at, counting(tied) / tied[at] if tied.max() > 1 else None, total[at] / tied[at]
        )

    @cached_property
    def _plain_ties(self) -> _Ties:
        return self._ties(np.ones(len(self.sets.events)))

    @property
    def written_out(self) -> "PartialLikelihood":
        """With every column in `design`, as anything by row and column needs."""
        return self

    def _predictor(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, Tilted | None]:
        """By row, and by event at its time; and the risk sets, if the rows' risks change."""
        plain = len(self.design) - self.n_timed
        eta = coefficients[:plain] @ self.design[:plain]
        if not self.n_timed:
            return eta, eta[self.sets.events], None
        power = coefficients[plain:] @ self.design[plain:]
        middle = (self._log_times.max() + self._log_times.min()) / 2
        tilted = Tilted.of(self.sets, power, self._log_times - middle)
        return eta + power * middle, coefficients @ self._at_events, tilted

    def _terms(self, working: np.ndarray, weights: np.ndarray, with_means: bool = True) -> _Terms:
        sets, events = self.sets, self.sets.events
        eta, own_eta, tilted = self._predictor(working[self.span])
        shift = float(eta.max())
        eta -= shift
        risk, own_eta = np.exp(eta, out=eta), own_eta - shift
        own, own_risk = weights[events], np.exp(own_eta)
        ties = self._plain_ties if (own == 1).all() else self._ties(own)

        weighted = np.empty((1 + with_means * len(self.design), self.size))
        np.multiply(weights, risk, out=weighted[0])
        np.multiply(weighted[0], self.design[: len(weighted) - 1], out=weighted[1:])
        sums = (tilted or sets).totals(weighted)
        if self.n_timed and with_means:
            sums[-self.n_timed :] *= self._log_times
        sums = sums[:, ties.at]
        if ties.gone is not None:
            for total, row in zip(sums, [1.0, *self._at_events], strict=False):
                total -= ties.gone * self._by_time(sets.at, own * own_risk * row)[ties.at]
        loglik = float(own @ own_eta - ties.weight @ np.log(sums[0]))
        sums[1:] /= sums[0]
        hazard = ties.weight / sums[0]
        return _Terms(loglik, tilted or sets, ties, shift, risk, own_risk, hazard, sums[1:])

    def _expected(self, terms: _Terms, factor: Factor = 1.0) -> np.ndarray:
        """Each row's expected events, with each term's share multiplied by `factor`."""
        steps, ties = terms.hazard * factor, terms.ties
        total = terms.sets.while_at_risk(self._by_time(ties.at, steps))
        total *= terms.risk
        if ties.gone is not None:
            gone = self._by_time(ties.at, steps * ties.gone)[self.sets.at]
            total[self.sets.events] -= terms.own_risk * gone
        return total

    def _moments(
        self, terms: _Terms, weights: np.ndarray, factor: Factor = 1.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The covariates' expected sum over the events, and the information."""
        weight, design = terms.ties.weight * factor, self.design
        information = -(terms.means * weight) @ terms.means.T
        pairs = itertools.combinations_with_replacement(self._kinds(terms), 2)
        for (rows, left), (columns, right) in pairs:
            expected = weights * self._expected(terms, factor * left * right)
            information[rows, columns] += (design[rows] * expected) @ design[columns].T
            information[columns, rows] = information[rows, columns].T
        return terms.means @ weight, information

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        terms = self._terms(working, weights, order > 0)
        if not order:
            return Derivatives(terms.loglik, np.empty(0), np.empty(0), self.span)
        expected, information = self._moments(terms, weights)
        gradient = self._at_events @ weights[self.sets.events] - expected
        return Derivatives(terms.loglik, gradient, -information, self.span)

    def information(self, working: np.ndarray, by_age: np.ndarray) -> np.ndarray:
        """The information, with that at each event time multiplied by `by_age`."""
        terms = self._terms(working, self.weights)
        return self._moments(terms, self.weights, by_age[terms.ties.at])[1]

    def residuals(self, working: np.ndarray, by_age: np.ndarray) -> np.ndarray:
        """Each row's share (columns, rows) of the score, weighted at each time by `by_age`."""
        return self._residuals(self._terms(working, self.weights), by_age)

    def _residuals(self, terms: _Terms, by_age: np.ndarray) -> np.ndarray:
        factor, shares = by_age[terms.ties.at], np.empty(self.design.shape)
        for run, own in self._kinds(terms):
            shares[run] = -self.design[run] * self._expected(terms, factor * own)
        for share, mean in zip(shares, terms.means, strict=True):
            share += self._expected(terms, factor * mean)
        shares[:, self.sets.events] += by_age[self.sets.at] * self._schoenfeld(terms)
        return shares

    def schoenfeld(self, working: np.ndarray) -> np.ndarray:
        """(columns, events): each event's covariates, less their mean among those at risk."""
        return self._schoenfeld(self._terms(working, self.weights))

    def _schoenfeld(self, terms: _Terms) -> np.ndarray:
        at = terms.ties.at
        count = np.maximum(self._by_time(at, np.ones(len(terms.hazard))), 1)
        centres = [(self._by_time(at, mean) / count)[self.sets.at] for mean in terms.means]
        return np.asarray(self._at_events - np.reshape(centres, self._at_events.shape))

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

        x, by = np.vstack([np.ones(self.size), self.design]), [1.0, *self._factors(terms)]
        means = np.vstack([np.zeros(len(terms.hazard)), terms.means])
        towards = [self._expected(terms, mean) for mean in means]

        def timed(i: int, j: int, factor: Factor, plain: np.ndarray) -> np.ndarray:
            is_plain = max(i, j) < len(x) - self.n_timed
            return plain if is_plain else self._expected(terms, factor)

        centred, raw = np.empty((2, size, len(x), len(x)))
        for i, j in itertools.combinations_with_replacement(range(len(x)), 2):
            whole = x[i] * x[j] * timed(i, j, by[i] * by[j], expected)
            less = x[i] * timed(i, j, by[i] * means[j], towards[j])
            less += x[j] * timed(i, j, by[j] * means[i], towards[i])
            less -= self._expected(terms, means[i] * means[j])
            raw[:, i, j] = raw[:, j, i] = np.bincount(cluster, weights * whole, size)
            centred[:, i, j] = centred[:, j, i] = np.bincount(
                cluster, weights * (whole - less), size
            )
        return scores, centred, raw

    def log_steps(self, working: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The log of the baseline's step at each event time, under any weights."""
        terms = self._terms(working, weights, False)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self._by_time(terms.ties.at, terms.hazard)) - terms.shift)

    def increments(self, working: np.ndarray) -> Increments:
        terms = self._terms(working, self.weights)
        at, hazard = terms.ties.at, terms.hazard
        variances = self._by_time(at, hazard**2 / terms.ties.weight)
        return Increments(self._by_time(at, hazard), terms.shift, variances, *self._falls(terms))

    def _falls(self, terms: _Terms) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.sets.ages)
        falls = [self._by_time(terms.ties.at, terms.hazard * mean) for mean in terms.means]
        return np.reshape(falls, (len(falls), count)), np.arange(count)

    def influence(self, working: np.ndarray) -> "Influence":
        return Influence(self, self._terms(working, self.weights, False))


class Influence(NamedTuple):
    """How the baseline's log steps move, with the coefficients held, as rows' weights do."""

    part: PartialLikelihood
    terms: _Terms

    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        ties = self.terms.ties
        both = (self.part._by_time(ties.at, values) for values in (ties.weight, self.terms.hazard))
        events, steps = (np.maximum(values, 1e-300) for values in both)
        return events, steps

    def on_rows(self, slopes: np.ndarray) -> np.ndarray:
        """Each row's influence on the sum of the log steps times their `slopes`."""
        sets, ties, (events, steps) = self.part.sets, self.terms.ties, self._totals()
        factor = (slopes / steps)[ties.at] * self.terms.hazard / ties.weight
        shares = -self.part._expected(self.terms, factor)
        shares[sets.events] += (slopes / events)[sets.at]
        return shares

    def on_steps(self, changes: np.ndarray) -> np.ndarray:
        """The change in each log step, for these changes in the rows' weights."""
        sets, terms = self.part.sets, self.terms
        moved, whole = terms.sets.totals(np.array([changes, self.part.weights]) * terms.risk)
        own = np.bincount(sets.at, changes[sets.events]) / self._totals()[0]
        return np.asarray(own - moved / np.maximum(whole, 1e-300))


@dataclass(frozen=True, eq=False)
class PartialByLevel(PartialLikelihood):
    """For `levels` less their first column, the intercept. `design` is their dense part."""

    levels: IndicatorDesign = field(kw_only=True)

    @cached_property
    def written_out(self) -> PartialLikelihood:  # type: ignore[override]
        design = np.ascontiguousarray(self.levels.written_out()[1:])
        return PartialLikelihood(
            self.sets, design, self.efron, self.span, self.n_working, self.weights
        )

    @cached_property
    def _codes(self) -> np.ndarray:
        return np.asarray(self.levels.codes[0] - len(self.design))

    @cached_property
    def _by_first(self) -> np.ndarray:
        return np.argsort(self.sets.first, kind="stable")

    @cached_property
    def _ended(self) -> np.ndarray:
        return 1.0 * np.bincount(self.sets.events, minlength=self.size)

    def _predictor(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, None]:
        eta = self.levels.times(np.append(0.0, coefficients)[None])[0]
        return eta, eta[self.sets.events], None

    def _by_level(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._codes, values, len(self.levels) - len(self.design))

    def _whitened(self, values: np.ndarray) -> np.ndarray:
        """From the dense columns and the indicators, along the last axis."""
        return self.levels.reflected(values * self.levels.scale)[..., 1:]

    def _products(
        self, terms: _Terms, weights: np.ndarray, block: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        ties, sets, size = terms.ties, self.sets, len(self.levels) - len(self.design)
        gone, plain = 0.0 if ties.gone is None else ties.gone, terms.hazard**2 / ties.weight
        sums = np.array([self._by_time(ties.at, plain * gone**k) for k in range(3)])
        rows = self._codes, weights * terms.risk, sets.first, sets.last, self._by_first, self._ended
        return level_products(*rows, sums, block, size)

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        if not order:
            return super().evaluate(working, weights, order)
        terms, width = self._terms(working, weights), len(self.design)
        expected = weights * self._expected(terms)
        surplus = weights * self._ended - expected
        gradient = self._whitened(np.append(self.design @ surplus, self._by_level(surplus)))
        if order < 2:
            return Derivatives(terms.loglik, gradient, np.empty(0), self.span)
        hessian = np.empty((len(self.levels),) * 2)
        hessian[:width, :width] = -self._moments(terms, weights)[1]
        for k, (column, mean) in enumerate(zip(self.design, terms.means, strict=True)):
            towards = weights * self._expected(terms, mean) - column * expected
            hessian[k, width:] = hessian[width:, k] = self._by_level(towards)
        own = hessian[width:, width:]
        own[:] = self._products(terms, weights, np.zeros(len(self.sets.ages), dtype=np.intp))[0]
        own[np.diag_indices(len(own))] -= self._by_level(expected)
        hessian = self._whitened(self._whitened(hessian).T)
        return Derivatives(terms.loglik, gradient, hessian, self.span)

    def _falls(self, terms: _Terms) -> tuple[np.ndarray, np.ndarray]:
        dense, each = super()._falls(terms)
        numbers = each * _BLOCKS // len(each) + self.sets.stratum
        block = np.unique(numbers, return_inverse=True)[1]
        columns = [np.bincount(block, row) for row in dense]
        falls = np.column_stack([*columns, self._products(terms, self.weights, block)[1]])
        return self._whitened(falls).T, block

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.written_out.scores(working)

    def by_cluster(
        self, working: np.ndarray, cluster: np.ndarray, weights: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.written_out.by_cluster(working, cluster, weights, size)
