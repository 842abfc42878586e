"""Finding changes in a series of bouts: the strongest, by repeated splitting, or by a penalty."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sojourn.checks.bouts.series import Series
from sojourn.checks.bouts.strata import Strata, permuted
from sojourn.errors import DataError
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.kernels.shuffles import scan_for_change
from sojourn.notes import option

_MOST_PENALISED = 100_000  # bouts; pruning fails between changes, so the cost is quadratic


@dataclass(frozen=True)
class Scan:
    """The strongest change in each piece that is long enough, and one test of them all.

    `places` are the positions, among the complete bouts, of the first bout after each change.
    """

    places: np.ndarray
    statistics: np.ndarray
    pvalues: np.ndarray
    pvalue: float

    def take(self, which: np.ndarray) -> "Scan":
        return Scan(self.places[which], self.statistics[which], self.pvalues[which], self.pvalue)


@dataclass(frozen=True)
class Scanner:
    """Looks for changes in the `lengths`, `ranks` or `destinations` of a state's complete bouts."""

    series: Series
    evidence: tuple[str, ...]
    shortest: int
    hold_first: bool = True

    def strongest(self, plan: MonteCarlo, cuts: np.ndarray | None = None) -> Scan:
        """Scan each individual's record, or the pieces that `cuts` leave of it."""
        bouts = self.series.completed
        opens = np.diff(bouts.subject, prepend=-1) != 0
        if cuts is not None:
            opens[cuts] = True
        piece = np.cumsum(opens)
        rows = np.flatnonzero(np.bincount(piece)[piece] >= 2 * self.shortest)
        bouts, pieces = bouts.take(rows), Strata(piece[rows])
        # Two bouts of a stretch are not like the rest. The first began unseen, and the last exit
        # has to lead to where the stretch ends, such as an absorbing state.
        held = np.zeros(len(rows), dtype=bool)
        if self.hold_first and self.evidence != ("destinations",):
            held |= bouts.preceding < 0
        if "destinations" in self.evidence:
            held |= ~bouts.returns
        movable = Strata(pieces.codes, held=held)
        if not movable.freedom or self._is_constant(bouts):
            return Scan(rows[:0], np.empty(0), np.empty(0), np.nan)
        columns = self._columns(bouts, pieces)

        def scan(orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            statistics = np.empty((len(orders), len(pieces)))
            places = np.empty(statistics.shape, dtype=np.int64)
            scan_for_change(*columns, pieces.bounds, orders, self.shortest, statistics, places)
            return statistics, places

        (observed,), (places,) = scan(movable.unshuffled())
        beyond, draws = np.zeros(len(pieces)), 0

        def total(orders: np.ndarray) -> np.ndarray:
            nonlocal beyond, draws  # the observed order is counted too, as a p-value needs
            statistics = scan(orders)[0]
            beyond = beyond + (statistics >= observed - 1e-8).sum(axis=0)
            draws += len(orders)
            return np.asarray(statistics.sum(axis=1))

        pvalue = permuted(plan, movable, total)[1]
        own = beyond / draws if len(pieces) > 1 else np.array([pvalue])
        return Scan(rows[pieces.bounds[:-1] + places], observed, own, pvalue)

    def _is_constant(self, bouts: Series) -> bool:
        return self.evidence == ("destinations",) and not np.ptp(bouts.destination)

    def _columns(
        self, bouts: Series, pieces: Strata
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The kernel's lengths, scores, codes and counts."""
        shares = scores = np.empty(0)
        codes, counts = np.empty(0, dtype=np.int64), np.empty((0, 0), dtype=np.int64)
        if "lengths" in self.evidence:
            shares = bouts.length / pieces.sums(bouts.length)[pieces.codes]
        if "ranks" in self.evidence:
            scores = 2 * pieces.ranks(bouts.length)
        if "destinations" in self.evidence:
            seen, codes = np.unique(bouts.destination, return_inverse=True)
            counts = np.zeros((len(pieces), len(seen)), dtype=np.int64)
            np.add.at(counts, (pieces.codes, codes), 1)
        return shares, scores, codes, counts

    def split(self, first: Scan, plan: MonteCarlo, alpha: float) -> Scan:
        """Binary segmentation from the scan `first`, for as long as the joint test rejects.

        Each round splits the pieces whose own p-value passes, or failing that the strongest few.
        """
        found, scan = [first.take(np.empty(0, dtype=np.int64))], first
        while scan.pvalue <= alpha:
            passing = scan.pvalues <= alpha
            if not passing.any():
                passing[np.argsort(scan.pvalues)[: 1 + len(passing) // 20]] = True
            found.append(scan.take(passing))
            scan = self.strongest(plan, np.concatenate([step.places for step in found]))
        places, statistics, pvalues = (
            np.concatenate([getattr(step, name) for step in found])
            for name in ("places", "statistics", "pvalues")
        )
        return Scan(places, statistics, pvalues, first.pvalue).take(np.argsort(places))

    def penalised(self) -> np.ndarray:
        """The places of the changes in length that are each worth `2 log n` to their record."""
        bouts = self.series.completed
        bounds = Strata(bouts.subject).bounds
        if np.diff(bounds).max() > _MOST_PENALISED:
            raise DataError(
                f"{option('search', 'pelt')} takes up to {_MOST_PENALISED:,} bouts of a state in "
                f"one record. Use {option('search', 'binary')}."
            )
        places = [
            first + place
            for first, end in pairwise(bounds)
            for place in _best_partition(bouts.length[first:end], self.shortest)
        ]
        return np.array(places, dtype=np.int64)


def _best_partition(lengths: np.ndarray, shortest: int) -> list[int]:
    """PELT for exponential segments: dynamic programming that drops starts which cannot win."""
    n = len(lengths)
    penalty, time = 2 * np.log(n), np.append(0.0, np.cumsum(lengths))
    best, previous = np.full(n + 1, np.inf), np.zeros(n + 1, dtype=np.int64)
    best[0] = -penalty
    starts, expires = np.empty(0, dtype=np.int64), np.full(n + 1, 2 * n)
    for end in range(shortest, n + 1):
        starts = np.append(starts[expires[starts] > end], end - shortest)
        costs = best[starts] + 2 * (end - starts) * np.log(
            (time[end] - time[starts]) / (end - starts)
        )
        best[end], previous[end] = costs.min() + penalty, starts[costs.argmin()]
        # A beaten start stays in use until `end` itself may begin a segment.
        beaten = starts[costs > best[end]]
        expires[beaten] = np.minimum(expires[beaten], end + shortest)
    places = [n]
    while previous[places[-1]]:
        places.append(int(previous[places[-1]]))
    return places[:0:-1]
