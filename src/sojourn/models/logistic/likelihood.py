"""The binomial likelihood, plain or with Firth's penalty."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Derivatives, Likelihood
from sojourn.kernels.logit import LogitRows, logit_chances
from sojourn.likelihoods.rows import RowPart, Wiring, pool, runs


def binomial_likelihood(
    layout: Layout,
    design: np.ndarray,
    events: np.ndarray,
    trials: np.ndarray,
    constants: np.ndarray | None = None,
) -> Likelihood:
    """Each row is a unit. `design` is whitened, and `constants` are added to the rows' values."""
    share = (events.sum() + 0.5) / (trials.sum() + 1)
    examples, kinds = pool([events, trials, *design]) or (np.arange(len(events)), None)
    wiring, parts = Wiring(layout), []
    for run in runs(len(examples)):
        rows = run if kinds is None else examples[run]
        kernel = LogitRows(events[None, rows], trials[rows])
        shifted = kernel if constants is None else partial(_plus, kernel, constants[rows])
        parts.append(RowPart(wiring, [np.ascontiguousarray(design[:, rows])], shifted))
    start = layout.flat_start([np.log(share / (1 - share))])
    return Likelihood(layout, parts, np.arange(len(events)), start, kinds, concave=True)


def _plus(
    kernel: LogitRows, constants: np.ndarray, predictors: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    loglik, slopes, curvatures = kernel(predictors, order)
    return loglik + constants, slopes, curvatures


@dataclass(frozen=True, eq=False)
class FirthPart:
    """A whole likelihood plus half the log determinant of its information, as one `Part`.

    `design` and `trials` run over the records of `plain`. The determinant is that of the whole
    design, whatever coefficients are held.
    """

    plain: Likelihood
    design: np.ndarray
    trials: np.ndarray

    @property
    def size(self) -> int:
        return len(self.trials)

    def unpenalised(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        return self.plain.evaluate(working, np.split(weights, self.plain.bounds[1:-1]), order)

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        loglik, gradient, hessian, _ = self.unpenalised(working, weights, 2)
        curvature, axes = np.linalg.eigh(np.nan_to_num(-hessian))
        if not curvature[0] > 0:
            return Derivatives(-np.inf, gradient, hessian)
        loglik += float(np.log(curvature).sum()) / 2
        if order == 0:
            return Derivatives(loglik, gradient, hessian)
        sphering = (axes / np.sqrt(curvature)).T  # makes the information the identity
        third = np.zeros((len(working),) * 3)  # the information's derivatives, sphered
        for run in runs(self.size):
            design = self.design[:, run]
            no, yes = logit_chances((working @ design)[None])
            variance, sphered = weights[run] * self.trials[run] * no * yes, sphering @ design
            leverage = variance * (sphered**2).sum(axis=0)
            gradient += design @ (leverage * (no - yes)) / 2
            hessian += design * (leverage * (1 - 6 * no * yes)) @ design.T / 2
            for own, row in zip(third, design * (variance * (no - yes)), strict=True):
                own += (sphered * row) @ sphered.T
        flat = third.reshape(len(third), -1)
        return Derivatives(loglik, gradient, hessian - flat @ flat.T / 2)

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the plain likelihood, since the penalty belongs to no one row."""
        values, slopes = zip(*(part.scores(working) for part in self.plain.parts), strict=True)
        return np.concatenate(values), np.concatenate(slopes)


def penalised(plain: Likelihood, design: np.ndarray, trials: np.ndarray) -> Likelihood:
    """Firth's version of a `binomial_likelihood` of these rows."""
    if plain.records is not None:
        examples = np.unique(plain.records, return_index=True)[1]
        design, trials = design[:, examples], trials[examples]
    return replace(plain, parts=[FirthPart(plain, design, trials)], concave=False)
