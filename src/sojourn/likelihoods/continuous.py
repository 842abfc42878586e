"""The likelihood of states seen without error: a sum over intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Likelihood
from sojourn.kernels.panel import Ends, Graph, interval_logliks
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.rows import RowPart, Wiring, pool, runs

SNAPSHOT, ENTRY, TRANSITION = 0, 1, 2  # how an interval's end was observed


@dataclass(frozen=True, eq=False)
class Observed:
    """Each interval's subject, length, end states, and how its end was observed."""

    subject: np.ndarray
    gaps: np.ndarray
    first: np.ndarray
    last: np.ndarray
    types: np.ndarray
    sets: np.ndarray  # the states that each code in `first` and `last` stands for


def interval_likelihood(graph: Graph, observed: Observed, designs: Designs) -> Likelihood:
    layout = Layout(designs.predictors)
    wiring, each_state = Wiring(layout), 1.0 * observed.sets
    gaps, first, last = observed.gaps, observed.first, observed.last
    seen = np.where(last < len(graph.incoming_end), last, first)
    start = layout.flat_start(np.log(crude_rates(graph, gaps, first, seen)))
    covariates = (row for matrix in designs.matrices for row in matrix)
    pooled = pool([gaps, first, last, observed.types, *covariates])
    examples, kinds = pooled or (np.arange(len(gaps), dtype=np.int32), None)
    watched = observed.types[examples] == TRANSITION
    # Fewer rows for more rates, to bound the size of a part's Hessians.
    most = int(np.clip(2**19 // len(graph.source) ** 2, 256, 4096))
    order, n_series = np.argsort(watched, kind="stable").astype(np.int32), int((~watched).sum())
    parts = []
    for function, members in ((_kernel, order[:n_series]), (_watched, order[n_series:])):
        for run in runs(len(members), most) if len(members) else ():
            members[run] = members[run][np.argsort(gaps[examples[members[run]]])]
            rows = examples[members[run]]
            ends = Ends(
                each_state,
                first[rows].astype(np.int32),
                last[rows].astype(np.int32),
                observed.types[rows] == ENTRY,
            )
            kernel = partial(function, graph, gaps[rows], ends)
            parts.append(RowPart(wiring, designs.take(rows), kernel))
    return Likelihood(
        layout,
        parts,
        units=observed.subject[order] if kinds is None else observed.subject,
        records=None if kinds is None else np.argsort(order)[kinds],
        start=start,
        suspect=aliasing(graph, layout, gaps),
    )


def _kernel(
    graph: Graph, gaps: np.ndarray, ends: Ends, log_rates: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ends = ends._replace(entered=ends.entered.astype(float))  # kept as flags, which are smaller
    return interval_logliks(graph, np.exp(log_rates), gaps, ends, order)


def _watched(
    graph: Graph, gaps: np.ndarray, ends: Ends, log_rates: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first state lasts the whole gap, and any change is a direct move at its end."""
    at_risk = graph.source[:, None] == ends.first
    moved = at_risk & (graph.target[:, None] == ends.last)
    hazards = np.where(at_risk, np.exp(log_rates) * gaps, 0.0)
    size = len(log_rates) * (order > 1)
    hessian = np.zeros((size * (size + 1) // 2, len(gaps)))
    hessian[np.cumsum(np.arange(1, size + 1)) - 1] = -hazards[:size]
    return (moved * log_rates - hazards).sum(axis=0), moved - hazards, hessian


def crude_rates(
    graph: Graph, gaps: np.ndarray, first: np.ndarray, last: np.ndarray, copies: Any = None
) -> np.ndarray:
    """Moves over time at risk, as if each change took a shortest path at an even pace."""
    size = len(graph.incoming_end)
    source, target = graph.source.astype(int), graph.target.astype(int)
    pairs = first * size + last
    counts = np.bincount(pairs, copies, size**2).reshape(size, size)
    lengths = np.bincount(pairs, gaps if copies is None else gaps * copies, size**2).reshape(
        size, size
    )
    steps = np.where(np.eye(size), 0.0, np.inf)
    steps[source, target] = 1
    for state in range(size):
        steps = np.minimum(steps, steps[:, state, None] + steps[state])
    moves, exposure = np.zeros(len(source)), np.zeros(size)
    for r, s in np.argwhere(counts * np.isfinite(steps)).tolist():
        on_path = steps[r] + steps[:, s] == steps[r, s]
        exposure += on_path * lengths[r, s] / on_path.sum()
        used = steps[r, source] + 1 + steps[target, s] == steps[r, s]
        moves += used * counts[r, s] * steps[r, s] / max(used.sum(), 1)
    return np.asarray((moves + 0.3) / (exposure[source] + lengths.sum() / counts.sum()))


def aliasing(graph: Graph, layout: Layout, gaps: np.ndarray) -> Callable[[np.ndarray], bool]:
    """A test for rates so fast, or cycles so quick, that other rates may fit the visits too."""
    return partial(_is_fast, graph, layout, float(np.median(gaps[:: 1 + len(gaps) // 500])))


def _is_fast(graph: Graph, layout: Layout, typical_gap: float, working: np.ndarray) -> bool:
    levels = [
        working[span] @ p.basis.mean
        for p, span in zip(layout.predictors[: len(graph.source)], layout.spans, strict=False)
    ]
    loads = np.zeros((len(graph.incoming_end),) * 2)
    loads[graph.source, graph.target] = np.exp(np.minimum(levels, 700.0)) * typical_gap
    exits = loads.sum(axis=1)
    return bool(exits.max() > 2.5 or np.linalg.eigvals(loads - np.diag(exits)).imag.max() > 0.4)
