"""The likelihood of a mixture of exponentials, in log rates and log odds."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood
from sojourn.likelihoods.rows import RowPart, Wiring, pool, runs


class Lengths(NamedTuple):
    """Time survived, and whether each length then ended: within `step`, or at once if that is 0."""

    survived: np.ndarray
    complete: np.ndarray
    step: float


def weights_and_rates(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    log_rates, odds = np.split(np.append(coefficients, 0.0), 2)
    return np.exp(odds - np.logaddexp.reduce(odds)), np.exp(log_rates)


def mixture_likelihood(lengths: Lengths, units: np.ndarray, size: int) -> Likelihood:
    constant = Basis.constant()
    layout = Layout(
        [
            Predictor(f"component {j + 1}", (f"{name}[{j + 1}]",), constant, "log", quantity)
            for name, quantity, count in (("rate", "speed", size), ("odds", "odds", size - 1))
            for j in range(count)
        ]
    )
    examples, kinds = pool(lengths[:2]) or (np.arange(len(units)), None)
    wiring, parts = Wiring(layout), []
    for run in runs(len(examples)):
        own = Lengths(
            lengths.survived[examples[run]], lengths.complete[examples[run]], lengths.step
        )
        parts.append(RowPart(wiring, [np.ones((1, len(own.survived)))], partial(_kernel, own)))
    ordered = np.sort(lengths.survived + lengths.step / 2)
    starts = [_start(ordered[ordered > 0], size, skew) for skew in (1.0, 0.2, 4.0)]
    return Likelihood(
        layout,
        parts,
        units,
        starts[0],
        kinds,
        other_starts=starts[1:] * (size > 1),
        concave=size == 1,
    )


def _start(ordered: np.ndarray, size: int, skew: float) -> np.ndarray:
    """Components that each take one slice of the ordered lengths."""
    shares = np.linspace(0, 1, size + 1) ** skew
    edges = np.minimum(np.rint(shares * len(ordered)).astype(int), len(ordered) - 1)
    means = [ordered[a : b + 1].mean() for a, b in pairwise(edges)]
    weights = np.diff(shares) + 0.01
    return np.append(-np.log(means) - 0.1 * np.arange(size), np.log(weights[:-1] / weights[-1]))


def _kernel(
    lengths: Lengths, predictors: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = (len(predictors) + 1) // 2
    log_rates, odds = predictors[:size, :1], np.append(predictors[size:, 0], 0.0)[:, None]
    log_weights = odds - np.logaddexp.reduce(odds)
    ending, slope, curve = log_rates, np.ones((size, 1)), np.zeros((size, 1))
    if lengths.step:
        x = np.exp(log_rates) * lengths.step
        ending, slope = np.log(-np.expm1(-x)), x / np.expm1(x)
        curve = slope * (1 - x - slope)
    spent = np.exp(log_rates) * lengths.survived
    terms = log_weights + lengths.complete * ending - spent
    top = terms.max(axis=0)
    posterior = np.exp(terms - top)
    total = posterior.sum(axis=0)
    loglik = top + np.log(total)
    if not order:
        return loglik, np.empty(0), np.empty(0)
    posterior /= total
    weights, scores = np.exp(log_weights[:-1]), lengths.complete * slope - spent
    expected = np.concatenate([posterior * scores, posterior[:-1]])
    # The Hessian is the mean over components of (curvature + score score'), less mean mean'.
    hessian = -expected[:, None] * expected
    each, free = np.arange(size), np.arange(size - 1)
    hessian[each, each] += posterior * (scores**2 + lengths.complete * curve - spent)
    hessian[size + free, free] += expected[free]
    hessian[size + free, size + free] += posterior[:-1] - weights
    hessian[size:, size:] += weights[:, None] * weights
    expected[size:] -= weights
    return loglik, expected, hessian[np.tril_indices(len(expected))]
