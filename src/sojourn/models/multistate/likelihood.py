"""The likelihood of states seen without error: a sum over intervals."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.rows import RowPart, Wiring, pool, runs
from sojourn.kernels.panel import Ends, Graph, interval_logliks
from sojourn.models.equations import Designs


@dataclass(frozen=True, eq=False)
class Observed:
    """Each interval's subject, length, end states, and whether it ends on an exact entry."""

    subject: np.ndarray
    gaps: np.ndarray
    first: np.ndarray
    last: np.ndarray
    entered: np.ndarray


def interval_likelihood(graph: Graph, observed: Observed, designs: Designs) -> Likelihood:
    layout = Layout(designs.predictors)
    wiring, each_state = Wiring(layout), np.eye(len(graph.incoming_end))
    gaps, first, last = observed.gaps, observed.first, observed.last
    pooled = pool([gaps, first, last, *(row for matrix in designs.matrices for row in matrix)])
    examples, kinds = pooled or (np.arange(len(gaps)), None)
    order = np.arange(len(examples))
    parts = []
    # Fewer rows for more rates, to bound the size of a part's Hessians.
    for run in runs(len(examples), int(np.clip(2**19 // len(graph.source) ** 2, 256, 4096))):
        order[run] = run.start + np.argsort(gaps[examples[run]])
        rows = examples[order[run]]
        ends = Ends(each_state, first[rows], last[rows], 1.0 * observed.entered[rows])
        parts.append(RowPart(wiring, designs.take(rows), partial(_kernel, graph, gaps[rows], ends)))
    return Likelihood(
        layout,
        parts,
        units=observed.subject[order] if kinds is None else observed.subject,
        records=None if kinds is None else np.argsort(order)[kinds],
        start=layout.flat_start(np.log(crude_rates(graph, gaps, first, last))),
        suspect=partial(_is_fast, graph, layout, float(np.median(gaps[:: 1 + len(gaps) // 500]))),
    )


def _kernel(
    graph: Graph, gaps: np.ndarray, ends: Ends, log_rates: np.ndarray, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return interval_logliks(graph, np.exp(log_rates, out=log_rates), gaps, ends, order)


def crude_rates(graph: Graph, gaps: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Moves over time at risk, as if each change took a shortest path at an even pace."""
    size = len(graph.incoming_end)
    source, target = graph.source.astype(int), graph.target.astype(int)
    pairs = first * size + last
    counts = np.bincount(pairs, minlength=size**2).reshape(size, size)
    lengths = np.bincount(pairs, gaps, size**2).reshape(size, size)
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
    return np.asarray((moves + 0.3) / (exposure[source] + gaps.mean()))


def _is_fast(graph: Graph, layout: Layout, typical_gap: float, working: np.ndarray) -> bool:
    """Whether visits miss most stays in some state, which is when cycles can alias."""
    levels = [
        working[span] @ p.basis.mean
        for p, span in zip(layout.predictors, layout.spans, strict=True)
    ]
    return bool(np.bincount(graph.source.astype(int), np.exp(levels)).max() * typical_gap > 1.0)
