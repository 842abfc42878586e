"""Each bout's log-likelihood and its derivatives, as `RowKernel`s.

Predictors come exit by exit: eta, then the log of the family's other parameter if it has one.
"""

import numpy as np

from sojourn.models.bouts.grid import Ages
from sojourn.processes.semi_markov.families import DurationFamily

Terms = tuple[np.ndarray, np.ndarray, np.ndarray]


class _Survival:
    """The log survival to fixed ages, which is 0 with no derivatives where the age is 0."""

    def __init__(self, ages: np.ndarray) -> None:
        self.rows = slice(None) if (ages > 0).all() else np.flatnonzero(ages > 0)
        self.u = np.log(ages[self.rows])

    def __call__(self, family: DurationFamily, eta: np.ndarray, extra: float) -> np.ndarray:
        terms = np.zeros((6, len(eta)))
        terms[:, self.rows] = family.terms(self.u, 0.0, eta[self.rows], extra)
        return terms


class ExactExit:
    """One exit at exact ages. A bout that ends otherwise is censored for it."""

    def __init__(self, family: DurationFamily, ages: Ages, event: np.ndarray) -> None:
        self.family, self.event = family, event.astype(float)
        self.u = np.log(np.maximum(ages.reached, 1e-300))
        self.entry = _Survival(ages.entry) if ages.entry.any() else None

    def __call__(self, predictors: np.ndarray, order: int) -> Terms:
        eta, extra = predictors[0], predictors[1, 0] if self.family.extra_name else 0.0
        terms = self.family.terms(self.u, self.event, eta, extra)
        if self.entry:
            terms -= self.entry(self.family, eta, extra)
        return terms[0], terms[1 : 1 + len(predictors)], terms[3:]


class GridExits:
    """All the exits of a state, where a complete bout ends somewhere within a step.

    The probability of ending in the step is shared among the exits as their cumulative hazards over
    it are. That is exact if the hazards are proportional within the step.
    """

    def __init__(self, family: DurationFamily, ages: Ages, events: np.ndarray) -> None:
        self.family, self.events, self.complete = family, events, events.any(axis=0)
        self.entry, self.reached = _Survival(ages.entry), _Survival(ages.reached)
        self.next = _Survival(np.maximum(ages.reached + ages.step, ages.step / 2))

    def __call__(self, predictors: np.ndarray, order: int) -> Terms:
        family, count = self.family, len(self.events)
        width = len(predictors) // count
        own, rises = np.empty((2, count, 6, predictors.shape[1]))
        for j, event in enumerate(self.events):
            at = family, predictors[width * j], predictors[width * j + 1, 0] if width > 1 else 0.0
            reached = self.reached(*at)
            own[j], rises[j] = reached - self.entry(*at), reached - self.next(*at)
            rise = rises[j][:, event]
            ratio = rise[1:] / rise[0]
            ratio[2:] -= ratio[[0, 0, 1]] * ratio[[0, 1, 1]]
            own[j][:, event] += np.vstack([np.log(rise[0]), ratio])
        value, first, second = (self.complete * f for f in _log_mean_survival(rises[:, 0].sum(0)))
        loglik = own[:, 0].sum(axis=0) + value
        if not order:
            return loglik, np.empty(0), np.empty(0)
        own[:, 1:] += first * rises[:, 1:]
        slopes, steep = (
            terms[:, 1 : 1 + width].reshape(len(predictors), -1) for terms in (own, rises)
        )
        rows, columns = np.tril_indices(len(predictors))
        hessian = (second * steep)[rows] * steep[columns]
        within = rows // width == columns // width
        hessian[within] += own[rows[within] // width, 3 + (rows % width + columns % width)[within]]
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
