"""Each bout's log-likelihood and its derivatives, as `RowKernel`s.

Predictors come exit by exit: eta, then the family's other parameters.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sojourn.data.spans import spread
from sojourn.models.bouts.grid import Ages
from sojourn.processes.semi_markov.families import DurationFamily

Terms = tuple[np.ndarray, np.ndarray, np.ndarray]


def _terms(
    function: Callable[..., np.ndarray], family: DurationFamily, own: np.ndarray
) -> np.ndarray:
    """The value, slopes and curvatures in an exit's own predictors, and no others."""
    terms = function(own[0], family.packed(own[1:, :1].ravel()))
    return terms if len(own) > 1 else terms[[0, 1, 3]]


class _Survival:
    """The log survival to fixed ages, which is 0 with no derivatives where the age is 0."""

    def __init__(self, ages: np.ndarray) -> None:
        self.rows = slice(None) if (ages > 0).all() else np.flatnonzero(ages > 0)
        self.u = np.log(ages[self.rows])

    def __call__(self, family: DurationFamily, own: np.ndarray) -> np.ndarray:
        terms = np.zeros(((len(own) + 1) * (len(own) + 2) // 2, own.shape[1]))
        if len(self.u):
            terms[:, self.rows] = _terms(
                partial(family.terms, self.u, 0.0), family, own[:, self.rows]
            )
        return terms


class ExactExit:
    """One exit at exact ages. A bout that ends otherwise is censored for it."""

    def __init__(self, family: DurationFamily, ages: Ages, event: np.ndarray) -> None:
        u, event = np.log(np.maximum(ages.reached, 1e-300)), event.astype(float)
        late, self.family = ages.entry > 0, family
        self.runs: list[tuple[slice | np.ndarray, Callable[..., np.ndarray]]] = []
        if not late.all():
            rows = np.flatnonzero(~late) if late.any() else slice(None)
            self.runs.append((rows, partial(family.terms, u[rows], event[rows])))
        if late.any():
            since = partial(family.terms_since, np.log(ages.entry[late]), u[late], event[late])
            self.runs.append((np.flatnonzero(late), since))

    def __call__(self, predictors: np.ndarray, order: int) -> Terms:
        each = [_terms(function, self.family, predictors[:, rows]) for rows, function in self.runs]
        terms = each[0]
        if len(each) > 1:
            terms = np.empty((len(terms), predictors.shape[1]))
            for (rows, _), own in zip(self.runs, each, strict=True):
                terms[:, rows] = own
        return terms[0], terms[1 : 1 + len(predictors)], terms[1 + len(predictors) :]


class GridExits:
    """All the exits of a state, where a complete bout ends somewhere within a step.

    The probability of ending in the step is shared among the exits as their cumulative hazards over
    it are. That is exact if the hazards are proportional within the step.
    """

    def __init__(self, families: Sequence[DurationFamily], ages: Ages, events: np.ndarray) -> None:
        self.families, self.events, self.complete = families, events, events.any(axis=0)
        self.entry, self.reached = _Survival(ages.entry), _Survival(ages.reached)
        self.next = _Survival(np.maximum(ages.reached + ages.step, ages.step / 2))

    def __call__(self, predictors: np.ndarray, order: int) -> Terms:
        widths = [1 + len(family.extras) for family in self.families]
        each, own, rises = np.split(predictors, np.cumsum(widths)[:-1]), [], []
        for family, event, at in zip(self.families, self.events, each, strict=True):
            reached, (i, j) = self.reached(family, at), np.tril_indices(len(at))
            own.append(reached - self.entry(family, at))
            rises.append(reached - self.next(family, at))
            rise = rises[-1][:, event]
            ratio = rise[1:] / rise[0]
            ratio[len(at) :] -= ratio[i] * ratio[j]
            own[-1][:, event] += np.vstack([np.log(rise[0]), ratio])
        total = np.sum([rise[0] for rise in rises], axis=0)
        value, first, second = (self.complete * f for f in _log_mean_survival(total))
        loglik = sum(terms[0] for terms in own) + value
        if not order:
            return loglik, np.empty(0), np.empty(0)
        for terms, rise in zip(own, rises, strict=True):
            terms[1:] += first * rise[1:]
        slopes, steep = (
            np.vstack([terms[1 : 1 + width] for terms, width in zip(every, widths, strict=True)])
            for every in (own, rises)
        )
        rows, columns = np.tril_indices(len(predictors))
        hessian, exit = (second * steep)[rows] * steep[columns], spread(np.array(widths))[0]
        curves = [terms[1 + width :] for terms, width in zip(own, widths, strict=True)]
        hessian[exit[rows] == exit[columns]] += np.vstack(curves)
        return loglik, slopes, hessian


def _log_mean_survival(x: np.ndarray) -> Terms:
    """log((1 - exp(-x)) / x) and two derivatives, by series where the formulas cancel."""
    small, safe = x < 1e-2, np.maximum(x, 1e-2)
    odds = 1 / np.expm1(safe)
    return (
        np.where(small, x * (x * (1 / 24 - x * x / 2880) - 0.5), -np.log(safe * (1 + odds))),
        np.where(small, x * (1 / 12 - x * x / 720) - 0.5, odds - 1 / safe),
        np.where(small, 1 / 12 - x * x / 240, 1 / safe**2 - odds * (1 + odds)),
    )


class Destinations:
    """The next state, from log odds against the first of the possible ones."""

    def __init__(self, events: np.ndarray) -> None:
        self.chosen = events[1:]

    def __call__(self, predictors: np.ndarray, order: int) -> Terms:
        total = np.logaddexp.reduce(predictors, axis=0, initial=0.0)
        shares = np.exp(predictors - total)
        rows, columns = np.tril_indices(len(predictors))
        hessian = shares[rows] * (shares[columns] - (rows == columns)[:, None])
        return (predictors * self.chosen).sum(axis=0) - total, self.chosen - shares, hessian
