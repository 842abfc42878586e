"""The likelihood of counts, with exact derivatives."""

from dataclasses import dataclass

import numpy as np

from sojourn.data.counts import Counts
from sojourn.estimation.jets import Jet
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Derivatives, Likelihood
from sojourn.likelihoods.rows import pool, runs
from sojourn.models.counts.moments import freed, rate_and_excess
from sojourn.processes.counts.families import CountFamily

_LEAST_EXCESS = 0.05  # of the variance over the mean, at the start


@dataclass(frozen=True, eq=False)
class CountPart:
    """Counts that are all exact, or all lower bounds."""

    family: CountFamily
    moves: np.ndarray
    times: np.ndarray
    is_open: bool

    @property
    def size(self) -> int:
        return len(self.moves)

    def _logliks(self, working: np.ndarray, order: int) -> tuple[np.ndarray, ...]:
        form = self.family.form(*Jet.variables(working, order))
        return (form.log_tail if self.is_open else form.log_pmf)(self.moves, self.times).parts

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        value, slope, curve = self._logliks(working, order)
        return Derivatives(float(weights @ value), weights @ slope, np.tensordot(weights, curve, 1))

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, slope, _ = self._logliks(working, 1)
        return value, slope


def count_likelihood(family: CountFamily, counts: Counts) -> Likelihood:
    layout = Layout(
        [Predictor(key, (key,), link=link, quantity="value") for key, link in family.links.items()]
    )
    moves, times, is_open = counts.moves.astype(np.int64), counts.times, counts.is_open
    examples, kinds = pool([moves, times, is_open]) or (np.arange(len(moves)),) * 2
    parts, order = [], []
    for opened in np.unique(is_open).tolist():
        own = np.flatnonzero(is_open[examples] == opened)
        # An open class sums over all the counts below it, or many above.
        width = layout.size**2 * (1 + opened * max(256, moves[examples[own]].max()))
        for run in runs(len(own), int(np.clip(2**21 // width, 16, 8192))):
            rows = examples[own[run]]
            parts.append(CountPart(family, moves[rows], times[rows], opened))
            order.append(own[run])

    rate, excess = rate_and_excess(moves, times, counts.copies)
    excess = max(excess, _LEAST_EXCESS / times.mean())
    start = freed(family, family.matching(rate, excess))

    def draw_start(rng: np.random.Generator) -> np.ndarray:
        return np.asarray(start + rng.normal(0.0, 1.0, len(start)))

    # Neyman's likelihood and those of three or more parameters can have several maxima.
    spreads = (0.3, 3.0) if layout.size > 1 else ()
    others = [freed(family, family.matching(rate, excess * spread)) for spread in spreads]
    others += [draw_start(np.random.default_rng(seed)) for seed in range(2 * (layout.size - 2))]
    return Likelihood(
        layout,
        parts,
        units=np.arange(len(moves)),
        records=np.argsort(np.concatenate(order))[kinds],
        start=start,
        other_starts=others,
        concave=layout.size == 1,
        draw_start=draw_start,
    )
