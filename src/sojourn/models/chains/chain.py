"""The Markov chain with constant probabilities, of any order."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd

from sojourn.arguments import Censored, Labels, Normalised, Transitions, Values, default
from sojourn.data.graph import ARROW
from sojourn.data.intervals import Intervals
from sojourn.data.weights import Sampled, Weights
from sojourn.errors import ModelError
from sojourn.estimation.estimate import FREE, Estimate
from sojourn.estimation.likelihood import Likelihood, Part
from sojourn.formulas.path import Predictors, Unseen
from sojourn.likelihoods.steps import TransferStep
from sojourn.models.chains.fit import structure
from sojourn.models.chains.gaps import Chains, has_other_roots
from sojourn.models.chains.moves import (
    Moves,
    as_depth,
    as_read,
    observation,
    panel_and_weights,
    settle,
    sums_gaps,
)
from sojourn.models.chains.share_fit import ShareFit
from sojourn.models.chains.shares import Powers, SharePart, Shares
from sojourn.models.model import Model
from sojourn.notes import as_note
from sojourn.results.source import Data, FitOptions, Options, Prepared
from sojourn.results.weighting import WEIGHTS

_MOST_CELLS = 1_000_000
_MOST_SHOWN = 400  # rows of a summary, past which it leaves out the transitions never seen


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarkovChainFit(ShareFit):
    """`params` are probabilities, keyed `from->to`, or `older,from->to` for a higher order."""

    counts: np.ndarray  # (histories seen, K), with any weights
    cells: np.ndarray  # the position of each key in `counts`, flattened

    title = "Markov chain"

    def as_stated(self) -> Self:
        return replace(super().as_stated(), counts=0 * self.counts, trials=np.nan * self.trials)

    def _by_history(self, values: np.ndarray) -> pd.DataFrame:
        names = self.memory.names(self.states)[: len(values)]
        return pd.DataFrame(values, pd.Index(names, name="from"), pd.Index(self.states, name="to"))

    def transition_counts(self) -> pd.DataFrame:
        """How often each history (row) was followed by each state (column) one step later."""
        whole = (self.counts == np.round(self.counts)).all()
        return self._by_history(self.counts.astype(int) if whole else self.counts)

    def among(self, kept: Intervals, shares: np.ndarray) -> Self:
        model, size = self.model, len(self.states)
        moves = Moves.of(kept, None, as_depth(model.order, model.condition_on), sums_gaps(model))
        lags = np.column_stack([moves.lagged(lag) for lag in range(model.order, 0, -1)])
        history = self.memory.ending_in_each_state(lags[:, :-1])[np.arange(len(lags)), lags[:, -1]]
        copies = shares[np.searchsorted(kept.panel.subject[kept.firsts], moves.subject)]
        cells, whole = history * size + moves.lagged(0), self.counts.size
        counts = np.bincount(cells, copies * moves.is_direct, whole)[:whole].reshape(-1, size)
        trials = np.bincount(history, copies, len(counts))[np.unique(self.cells // size)]
        return replace(self, counts=counts.round(2), trials=trials + 1e-9)

    def in_words(self) -> str:
        return self.chain_in_words("Markov chain", self.model.transitions)

    def unseen_moves(self) -> tuple[Unseen, ...]:
        never = np.delete(np.arange(len(self.cells)), self.shares.active)
        history, target = np.divmod(self.cells[never], len(self.states))
        return self.as_unseen(history, target, self.trials[self.shares.group[never]])

    def step_probabilities(self, predictors: Predictors, *where: np.ndarray) -> np.ndarray:
        matrix = np.zeros((len(self.memory.last), len(self.states)))
        matrix.flat[self.cells] = self._values_at(predictors.coefficients)
        return matrix

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each probability: term, count, estimate, se, lower, upper, status.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        table = super().table(level)
        table.insert(1, "count", self.transition_counts().to_numpy().ravel()[self.cells])
        return table

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        table = self.table().rename(columns={"term": "move"})
        if len(table) > _MOST_SHOWN:
            return {
                "Probabilities of the moves seen, with 95% Wilson intervals": table[
                    table["count"] > 0
                ]
            }
        return {"Transition probabilities, with 95% Wilson intervals": table}


@dataclass(frozen=True)
class MarkovChain(Model[MarkovChainFit]):
    """A chain in discrete time, whose next state depends on the last `order` states.

    Parameters
    ----------
    transitions
        The transitions allowed in one step; None allows all. Staying is allowed everywhere, unless
        it is listed for some of the states that can be left.
    order
        How many earlier states the next depends on.
    step
        The time between waves; by default, the commonest gap. If it is given and gaps are summed
        over, visits may be any time apart, and each gap is rounded to whole steps.
    condition_on
        The waves in a row that must precede a transition; by default `order`. Set it alike to
        compare the likelihoods of two orders.
    gaps
        "sum" sums over the unseen states of missed waves, and "drop" leaves such pairs of visits
        out. The first is the default, and needs order 1.
    exact_entry
        Absorbing states, such as death, whose entries have rows at the times that they happen.
        Unless this or `gaps` is given, they are those that plainly come from a register.
    censored
        Codes for a set of states, as in `{"alive": ["well", "ill"]}`.
    followed_until
        A time, a date or a column. Deaths are known until then, as from a register.

    References
    ----------
    Anderson and Goodman (1957). Statistical inference about Markov chains. Annals of Mathematical
    Statistics 28, 89-110.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MarkovChain().fit([[30, 10], [5, 15]])
    >>> round(float(fit.params["0->1"]), 6)
    0.25
    """

    transitions: Normalised[Transitions | None, tuple[str, ...] | None] = default(None)
    _: KW_ONLY
    order: int = 1
    step: float | None = None
    condition_on: int | None = None
    gaps: str | None = None
    exact_entry: Normalised[Labels, tuple[str, ...] | None] = default(None)
    censored: Normalised[Censored, dict[str, tuple[str, ...]]] = default(None)
    followed_until: float | str | None = None

    def __post_init__(self) -> None:
        settle(self)

    def fit(self, data: Data, **options: Unpack[FitOptions]) -> MarkovChainFit:
        """Fit to a `Panel`, or to a table of counts with rows = from. See `Model.fit`.

        Parameters
        ----------
        data
            A `Panel`, or a square table of transition counts.
        **options
            As for `Model.fit`.
        """
        panel, options["weights"] = panel_and_weights(data, options.get("weights"))
        fit = super().fit(panel, **options)
        if panel is data:
            return fit
        notes = [note for note in fit.sample.notes if as_note(note).kind != WEIGHTS]
        notes.append("From a table of counts: each transition is taken as a subject of its own.")
        return replace(fit, sample=replace(fit.sample, notes=tuple(notes)))

    def loglik(self, data: Data, params: Values, *, weights: Weights = None) -> float:
        panel, weights = panel_and_weights(data, weights)
        return super().loglik(panel, params, weights=weights)

    @property
    def result(self) -> type[MarkovChainFit]:
        return MarkovChainFit

    def prepare(self, data: Any, options: Options) -> Prepared[MarkovChainFit]:
        moves = Moves.to_fit(self, data, options.weights, **observation(self))
        copies, direct = moves.weighted(options.weights)[1], moves.is_direct
        kinds, histories, counts = moves.tallied(self.order, copies)
        size, last = len(moves.states), histories[:, -1]
        if counts.size > _MOST_CELLS:
            raise ModelError(f"There are {len(histories):,} histories. Lower the order.")
        seen = kinds * size + moves.lagged(0)
        fields, notes = structure(moves, histories, counts)

        # A declared absorbing state has no probabilities, however often it is recorded.
        has_exit = (moves.allowed & ~np.eye(size, dtype=bool)).any(axis=1)
        cells = np.flatnonzero(moves.allowed[last] & has_exit[last, None])
        rows, group = np.unique(cells // size, return_inverse=True)
        names = fields["memory"].names(moves.states)
        keys = tuple(names[c // size] + ARROW + moves.states[c % size] for c in cells.tolist())
        spent = counts.copy()  # as if a gap's steps but one were sojourns
        if not direct.all():
            extra = (moves.steps - 1) * (1.0 if copies is None else copies)
            spent[np.arange(len(last)), last] += np.bincount(kinds, extra, len(last))
        guess = (spent / spent.sum(axis=1, keepdims=True)).ravel()[cells]
        wanted = (guess > 0) | (self.order == 1 and self.transitions is not None)
        if not direct.all():  # an unseen wave may have been a sojourn
            wanted |= last[cells // size] == cells % size
        shares = Shares.chosen(keys, group, guess, wanted, options)
        origin, target = last[cells[shares.active] // size], cells[shares.active] % size
        fields["absorbing"][origin[origin != target]] = False  # as `fixed` may add a way out
        if len(shares.active) < len(keys):
            notes.append("A move that was never seen has the estimate 0, and an upper limit.")

        possible = (moves.made if moves.declared is None else moves.declared)[last].ravel()[cells]
        zeros = int(np.delete(possible, shares.active).sum())

        record = np.full(counts.size, -1)
        record[cells[shares.active]] = np.arange(len(shares.active))
        records, parts = record[seen], list[Part](shares.parts(shares.active[:, None]))
        if not direct.all():
            gapped, pattern = _across_gaps(moves, shares, origin, target)
            records[~direct] = np.where(pattern < 0, -1, len(shares.active) + pattern)
            parts += gapped
        start = shares.coefficients(guess, options.fixed)
        likelihood = Likelihood(
            shares.layout(),
            parts,
            moves.subject[records >= 0],
            start,
            records[records >= 0],
            other_starts=([start - np.log(size) - np.maximum(start, 0)] if options.equal else []),
            rows=moves.terms(np.flatnonzero(records >= 0)),
            concave=bool(direct.all()),  # in the probabilities
            suspect=partial(_is_fast, shares, origin, target, moves.usual_steps),
            draw_start=lambda rng: shares.coefficients(
                rng.exponential(size=len(keys)), options.fixed
            ),
        )
        trials = counts.sum(axis=1)
        if isinstance(options.weights, str | Sampled):
            trials = trials**2 / np.bincount(kinds, np.square(copies))  # Kish's effective size
        weights = direct * (1.0 if copies is None else copies)
        one_step = np.bincount(seen, weights, counts.size).reshape(counts.shape)
        fields |= {"shares": shares, "trials": trials[rows], "counts": one_step, "cells": cells}
        return Prepared(
            likelihood,
            (),
            moves.sample(*notes),
            moves.table,
            moves.subject,
            as_read(self, moves.kept, partial(MarkovChainFit.counting, zeros, **fields)),
            moves.kept.clock,
            pairs=moves.pairs,
            closed_form=(lambda _: _proportions(shares, counts.ravel()[cells]))
            if direct.all()
            else None,
            skewed=False,  # Wilson's limits allow for it
            free_values=shares.free_values,
        )


def _across_gaps(
    moves: Moves, shares: Shares, origin: np.ndarray, target: np.ndarray
) -> tuple[list[Part], np.ndarray]:
    """Parts for the transitions that are not direct, and each one's record; -1 if it has none."""
    scheme, apart, size = moves.kept.scheme, ~moves.is_direct, len(moves.states)
    joined = ~(moves.begins_known & np.roll(moves.begins_known, -1))  # by a censored visit
    alone, parts, records = apart & ~joined, list[Part](), np.full(len(apart), -1)
    never_left = ~np.isin(np.arange(size), origin)
    if alone.any():
        described = moves.lagged(1)[alone], moves.kept.shown[moves.ends[alone]], moves.steps[alone]
        sizes = size, len(scheme.sets), int(described[2].max()) + 1
        kinds, records[alone] = np.unique(
            np.ravel_multi_index(described, sizes), return_inverse=True
        )
        first, last, steps = np.unravel_index(kinds, sizes)
        # With its row at 0, an exact state is entered at the last step or not at all.
        held = np.diag(1.0 * (never_left & ~scheme.mask(scheme.exact_entry)))
        for run in shares.runs(len(kinds)):
            ends = 1.0 * scheme.sets[last[run]]
            parts.append(
                SharePart(shares, Powers(origin, target, held, first[run], ends, steps[run]))
            )
    if joined.any():
        chains, free = Chains.across(moves, joined), len(shares.free)
        base = np.diag(1.0 * never_left)
        base[origin[free:], target[free:]] = 1.0
        donor = target[free + shares.group[shares.free]]
        step = TransferStep(origin[:free], target[:free], donor, base, np.eye(free))
        examples, kinds = chains.distinct([])
        records[joined & moves.begins_known] = records.max() + 1 + kinds
        ones = [np.ones((1, chains.step[-1] + 1))] * free
        parts += chains.parts(shares.layout(), ones, step, examples)
    return parts, records[apart]


def _is_fast(
    shares: Shares, origin: np.ndarray, target: np.ndarray, steps: float, working: np.ndarray
) -> bool:
    matrix = np.zeros((max(origin.max(), target.max()) + 1,) * 2)
    matrix[origin, target] = shares.values(working)[shares.active]
    return has_other_roots(matrix, steps)


def _proportions(shares: Shares, counts: np.ndarray) -> Estimate | None:
    """The estimate in closed form, unless some coefficient is on its boundary."""
    if not counts[shares.active].all():
        return None
    totals = np.bincount(shares.group, counts)[shares.group]
    probabilities = counts / totals
    p, n, group = probabilities[shares.free], totals[shares.free], shares.group[shares.free]
    # diag(p) - pp' = AA' for A = diag(sqrt p) - c p sqrt(p)', where c = 1 / (1 + sqrt(rest)).
    root = np.zeros((len(p), len(p)))
    i, j = np.nonzero(group[:, None] == group)
    shrink = 1 / (1 + np.sqrt(probabilities[shares.rest][group[i]]))
    root[i, j] = np.sqrt(p[j] / n[j]) * ((i == j) - shrink * p[i]) / (p[i] * (1 - p[i]))
    loglik = float(counts[shares.active] @ np.log(probabilities[shares.active]))
    nowhere = np.empty((0, len(p)))
    return Estimate(
        keys=tuple(shares.keys[k] for k in shares.free),
        links=("logit",) * len(p),
        coefficients=np.log(counts[shares.free] / (n - counts[shares.free])),
        status=(FREE,) * len(p),
        root=root,
        limits=np.full(len(p), np.nan),
        limit_points=nowhere,
        asymptotes=nowhere,
        ridges=nowhere,
        loglik=loglik,
        n_params=len(p),
        aic=2 * (len(p) - loglik),
        converged=True,
        iterations=0,
    )
