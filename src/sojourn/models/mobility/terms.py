"""The parameters that say which class a subject belongs to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Predictor
from sojourn.formulas.design import INTERCEPT
from sojourn.formulas.equations import Equation
from sojourn.formulas.parsing import parse
from sojourn.kernels.panel import Graph
from sojourn.likelihoods.designs import Designs
from sojourn.models.mobility.classes import Frailty, Mixing, Stayers
from sojourn.models.mobility.histories import Histories

EFFECTS, VARIANCE = "stayers", "variance"


@dataclass(frozen=True, eq=False)
class ClassTerms:
    """`design(subjects)` is (n, S, coefficients). It depends on the first state and `columns`."""

    mixing: Mixing
    predictors: tuple[Predictor, ...]
    equations: tuple[Equation, ...]
    columns: Sequence[np.ndarray]
    design: Callable[[np.ndarray], np.ndarray]
    start: np.ndarray


def stayer_name(state: str) -> str:
    return f"stayers[{state}]"


def stayer_mixing(graph: Graph, generalised: bool) -> Stayers:
    """One probability of never moving at all, or one for each state of never leaving it."""
    source = graph.source
    shuts = np.unique(source)[:, None] == source if generalised else np.ones((1, len(source)))
    return Stayers(graph, 1.0 * shuts)


def stayer_terms(histories: Histories, formula: str, generalised: bool) -> ClassTerms:
    """A logit for each state, plus effects that all share, read at each subject's first visit.

    Without `generalised`, a subject's logit is that of their first state.
    """
    graph, first, (constant, moving) = histories.graph, histories.first, histories.starters
    holders = np.unique(graph.edges[0]) if generalised else np.flatnonzero(constant + moving)
    names = [stayer_name(histories.states[state]) for state in holders]
    equations = [Equation(name, (f"{name}:{INTERCEPT}",)) for name in names]
    predictors = [Predictor(e.name, e.keys, quantity="odds") for e in equations]
    covariates = np.empty((0, len(first)))
    if parse(formula).columns:
        shared = Designs.of(
            {EFFECTS: formula}, histories.kept.panel.table.take(histories.kept.firsts)
        )
        encoder, covariates = shared.equations[0].encoder, shared.matrices[0][1:]
        effects = encoder.without_intercept()
        equations.append(Equation(EFFECTS, shared.equations[0].keys[1:], effects))
        keys = tuple(key for equation in equations for key in equation.keys)
        basis = _with_intercepts(shared.predictors[0].basis, len(holders))
        predictors = [Predictor("being a stayer", keys, basis, quantity="odds")]

    def design(subjects: np.ndarray) -> np.ndarray:
        own = holders[None] if generalised else first[subjects, None]
        rows = np.empty((len(subjects), own.shape[1], len(holders) + len(covariates)))
        rows[..., : len(holders)] = own[..., None] == holders
        rows[..., len(holders) :] = covariates[:, subjects].T[:, None]
        return rows

    # Goodman's estimate counts every constant record as a stayer's, so it is too high.
    shares = np.clip(0.8 * constant / np.maximum(constant + moving, 1), 0.05, 0.8)[holders]
    start = np.append(np.log(shares / (1 - shares)), np.zeros(len(covariates)))
    mixing = stayer_mixing(graph, generalised)
    return ClassTerms(mixing, tuple(predictors), tuple(equations), [*covariates], design, start)


def _with_intercepts(basis: Basis, count: int) -> Basis:
    """The basis with its intercept split into `count` indicators, which sum to it."""
    rank, width = basis.loadings.shape
    rows, columns = (np.append(np.zeros(count, int), np.arange(1, n)) for n in (rank, width))
    loadings = basis.loadings[np.ix_(rows, columns)]
    loadings[:count, :count] = np.eye(count)
    return replace(
        basis,
        centre=np.zeros(len(columns)),
        _whitening=np.linalg.pinv(loadings.T),
        loadings=loadings,
        reach=basis.reach[rows],
        mean=basis.mean[rows],
        has_intercept=False,
    )


def frailty_terms(mixing: Frailty) -> ClassTerms:
    return ClassTerms(
        mixing,
        (Predictor(VARIANCE, (VARIANCE,), link="log", quantity="variance"),),
        (Equation(VARIANCE, (VARIANCE,)),),
        [],
        lambda subjects: np.ones((len(subjects), 1, 1)),
        np.zeros(1),
    )
