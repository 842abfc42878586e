"""The binomial likelihood."""

from functools import partial

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Likelihood
from sojourn.kernels.logit import LogitRows
from sojourn.likelihoods.indicators import Design, columns_of_design
from sojourn.likelihoods.rows import RowPart, Wiring, pool, runs


def binomial_likelihood(
    layout: Layout,
    design: Design,
    events: np.ndarray,
    trials: np.ndarray,
    constants: np.ndarray | None = None,
) -> Likelihood:
    """Each row is a unit. `design` is whitened, and `constants` are added to the rows' values."""
    share = (events.sum() + 0.5) / (trials.sum() + 1)
    examples, kinds = pool([events, trials, *columns_of_design(design)]) or (
        np.arange(len(events)),
        None,
    )
    wiring, parts = Wiring(layout), []
    for run in runs(len(examples)):
        rows = examples[run]
        kernel = LogitRows(events[None, rows], trials[rows])
        shifted = kernel if constants is None else partial(_plus, kernel, constants[rows])
        parts.append(RowPart(wiring, [design.take(rows, axis=1)], shifted))
    start = layout.flat_start([np.log(share / (1 - share))])
    return Likelihood(layout, parts, np.arange(len(events)), start, kinds, concave=True)


def _plus(
    kernel: LogitRows, constants: np.ndarray, predictors: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    loglik, slopes, curvatures = kernel(predictors, order)
    return loglik + constants, slopes, curvatures
