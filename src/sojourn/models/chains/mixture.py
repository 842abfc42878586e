"""Raftery's mixture transition distribution: long memory with few parameters."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.graph import ARROW
from sojourn.errors import DataError
from sojourn.estimation.likelihood import Likelihood
from sojourn.formulas.path import Predictors, Unseen
from sojourn.models.chains.fit import structure
from sojourn.models.chains.moves import Moves, settle
from sojourn.models.chains.share_fit import ShareFit
from sojourn.models.chains.shares import Shares
from sojourn.models.model import Model
from sojourn.processes.memory import Memory
from sojourn.results.source import Options, Prepared
from sojourn.wording import quoted

_EM_STEPS, _EM_GAIN = 300, 1e-4
_EM_RECORDS = 20_000  # more than this many kinds of record are sampled, to find the starts
_CLEAR_OF_ZERO = 1e-4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixtureTransitionFit(ShareFit):
    """`params` are the weights `lag[1]`, `lag[2]`, ... and the shared matrix, keyed `from->to`."""

    cells: np.ndarray  # the position in the flattened matrix of each key after the weights

    title = "Mixture transition distribution"

    def _split(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, entries = np.split(self._values_at(coefficients), [self.memory.order])
        matrix = np.diag(1.0 * self.absorbing)
        matrix.flat[self.cells] = entries
        return weights, matrix

    @property
    def lag_weights(self) -> pd.Series:
        weights = self._split(self.estimate.coefficients)[0]
        return pd.Series(weights, pd.RangeIndex(1, len(weights) + 1, name="lag"), name="weight")

    @property
    def matrix(self) -> pd.DataFrame:
        """The matrix that every lag shares. It is not the chain's one-step matrix."""
        labels = (pd.Index(self.states, name=name) for name in ("from", "to"))
        return pd.DataFrame(self._split(self.estimate.coefficients)[1], *labels)

    def process_memory(self) -> Memory:
        return self.memory.complete

    def in_words(self) -> str:
        return self.chain_in_words("mixture transition distribution", None)

    def unseen_moves(self) -> tuple[Unseen, ...]:
        return ()

    def step_probabilities(self, predictors: Predictors, *where: np.ndarray) -> np.ndarray:
        weights, matrix = self._split(predictors.coefficients)
        lags = self.process_memory().histories.T[::-1]
        return np.asarray(sum(w * matrix[lag] for w, lag in zip(weights, lags, strict=True)))


@dataclass(frozen=True)
class MixtureTransition(Model[MixtureTransitionFit]):
    """`P(next = j | past) = sum_g w_g Q[state g waves ago, j]`, for g from 1 to `order`.

    The weights are not negative and sum to 1, and one matrix Q serves every lag, so each further
    lag costs one parameter.

    Parameters
    ----------
    order
        How many earlier states the next depends on.
    step
        The time between waves; by default, the commonest gap.
    condition_on
        The waves in a row that must precede a transition; by default `order`. Set it alike to
        compare the likelihoods of two orders.
    gaps
        "sum" sums over the unseen states of missed waves, and "drop" leaves such pairs of visits
        out. The first is the default, and needs order 1.

    References
    ----------
    Raftery (1985). A model for high-order Markov chains. JRSS B 47, 528-539.

    Examples
    --------
    >>> import sojourn as sj
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> sj.MixtureTransition(2).fit(jobs).n_params
    3
    """

    order: int = 2
    _: KW_ONLY
    step: float | None = None
    condition_on: int | None = None
    gaps: str | None = None

    def __post_init__(self) -> None:
        settle(self)

    @property
    def result(self) -> type[MixtureTransitionFit]:
        return MixtureTransitionFit

    def prepare(self, data: Any, options: Options) -> Prepared[MixtureTransitionFit]:
        moves = Moves.to_fit(self, data, options.weights, "a mixture of lags")
        copies = moves.weighted(options.weights)[1]
        states, size, order = moves.states, len(moves.states), self.order
        kinds, histories, counts = moves.tallied(order, copies)
        seen = kinds * size + moves.lagged(0)
        fields, notes = structure(moves, histories, counts, backs_off=False)
        if (stuck := fields["absorbing"] & np.isin(np.arange(size), histories[:, -1])).any():
            raise DataError(
                f"No transition leaves {quoted(states[i] for i in np.flatnonzero(stuck))}, but "
                "this model lets earlier states draw a subject out of any state. End each record "
                "on entry to an absorbing state, or use MarkovChain."
            )

        # The parameters are the weights, and then the rows of Q for the states that are left.
        origins = np.unique(histories)
        cells = (origins[:, None] * size + np.arange(size)).ravel()
        keys = (
            *(f"lag[{lag}]" for lag in range(1, order + 1)),
            *(states[cell // size] + ARROW + states[cell % size] for cell in cells.tolist()),
        )
        group = np.append(np.zeros(order, dtype=int), 1 + np.arange(len(cells)) // size)
        history, outcome = np.nonzero(counts)
        terms = order + np.searchsorted(origins, histories[history, ::-1]) * size + outcome[:, None]
        modes = _modes(terms, counts[history, outcome], group)
        guess = np.where(modes[0] > 0.01, modes[0], 0.0)
        shares = Shares.chosen(keys, group, guess, np.ones(len(keys), dtype=bool), options)
        starts = [shares.coefficients(np.maximum(m, _CLEAR_OF_ZERO), options.fixed) for m in modes]
        likelihood = Likelihood(
            shares.layout(),
            shares.parts(terms, np.arange(order)),
            moves.subject,
            starts[0],
            (np.cumsum(counts > 0) - 1)[seen],
            other_starts=starts[1:] if options.equal or options.fixed else (),
            rows=np.arange(len(seen)),
            concave=True,  # it is not, but EM has already made the search that restarts would
            draw_start=lambda rng: shares.coefficients(rng.exponential(size=len(keys))),
        )

        fields |= {"shares": shares, "trials": np.full(len(shares.rest), np.nan), "cells": cells}
        return Prepared(
            likelihood,
            (),
            moves.sample(*notes),
            moves.table,
            moves.subject,
            partial(MixtureTransitionFit, **fields),
            moves.kept.clock,
            pairs=moves.pairs,
            free_values=shares.free_values,
        )


def _modes(terms: np.ndarray, counts: np.ndarray, group: np.ndarray) -> list[np.ndarray]:
    """Where EM ends, best first, from even weights and from most of the weight on each lag."""
    if len(terms) > _EM_RECORDS:
        counts = np.random.default_rng(0).multinomial(_EM_RECORDS, counts / counts.sum())
        terms, counts = terms[counts > 0], counts[counts > 0]
    order = terms.shape[1]

    def maximised(blame: np.ndarray, smoothing: float) -> np.ndarray:
        totals = np.bincount(terms.ravel(), blame.ravel(), len(group)) + smoothing
        totals[:order] += blame.sum(axis=0)
        return np.asarray(totals / np.bincount(group, totals)[group])

    found = []
    for weights in [np.full(order, 1 / order), *(0.9 * np.eye(order) + 0.1 / order)]:
        values, loglik = maximised(counts[:, None] * weights, 1e-3 * counts.min()), -np.inf
        for _ in range(_EM_STEPS):
            parts = values[terms] * values[:order]
            probabilities = parts.sum(axis=1)
            before, loglik = loglik, float(counts @ np.log(probabilities))
            if loglik - before < _EM_GAIN * counts.min():
                break
            values = maximised(parts * (counts / probabilities)[:, None], 1e-12 * counts.min())
        found.append((loglik, values))
    return [values for _, values in sorted(found, key=lambda pair: -pair[0])]
