"""A hidden chain with no covariates and categorical items: the model that EM explores.

A measurement stands as its quantile band, so that no state can shrink onto one value.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sojourn.data.spans import spread
from sojourn.estimation.em import PSEUDO
from sojourn.kernels.em import expected_counts
from sojourn.kernels.lanes import WIDTH, padded
from sojourn.likelihoods.hidden import distinct_records

_QUANTILES = np.array([0.005, 0.02, *np.linspace(0.06, 0.94, 13), 0.98, 0.995])
_PIECE = 200  # nodes of a long chain that are sampled together


def banded(values: np.ndarray, is_categorical: bool) -> np.ndarray:
    """Codes from 0 in increasing order, and -1 for NaN."""
    seen = values[~np.isnan(values)]
    edges = np.unique(seen)
    if not is_categorical and len(edges) > len(_QUANTILES):
        edges = np.unique(np.quantile(seen, [*_QUANTILES, 1.0], method="higher"))
    return np.where(np.isnan(values), -1, np.searchsorted(edges, values))


class ItemChains(NamedTuple):
    """Arrays run over the nodes of all the chains."""

    codes: np.ndarray  # (items, nodes): the category seen, or -1
    fixed: np.ndarray  # (nodes, K): each state's weight, apart from any parameter
    drawn_first: np.ndarray  # whether the estimated initial distribution applies there
    bounds: np.ndarray  # the node at which each chain begins, and the end of the last


class Fitted(NamedTuple):
    matrix: np.ndarray  # (K, K, ...)
    initial: np.ndarray  # (K, ...)
    table: np.ndarray  # (categories of all the items, K, ...)


@dataclass(frozen=True, eq=False)
class ItemLandscape:
    """A `Landscape`. A point is the parts of `Fitted`, flattened."""

    allowed: np.ndarray  # (K, K), with staying
    spans: Sequence[slice]  # each item's rows of the table
    fixed: np.ndarray  # (patterns, K): the rows that follow the table's and the initial one
    rows: np.ndarray  # (nodes, any)
    bounds: np.ndarray
    weights: np.ndarray
    is_whole: bool  # whether it has every chain

    batch = WIDTH
    shaking = (4, 30)

    @classmethod
    def of(
        cls,
        chains: ItemChains,
        allowed: np.ndarray,
        weights: np.ndarray,
        most: int,
        rng: np.random.Generator,
    ) -> "ItemLandscape":
        """Identical chains are pooled, and past `most` nodes they are sampled."""
        stops = np.cumsum([0, *(chains.codes.max(axis=1) + 1)]).tolist()
        spans = list(itertools.starmap(slice, itertools.pairwise(stops)))
        examples, pattern = (
            distinct_records([*chains.fixed.T], np.arange(len(chains.fixed) + 1))
            if np.ptp(chains.fixed, axis=0).any()
            else ([0], np.zeros(len(chains.fixed), int))
        )
        fixed = np.vstack([np.ones(len(allowed)), chains.fixed[examples]])
        blank = stops[-1] + 1
        rows = np.where(chains.codes >= 0, chains.codes + np.array(stops[:-1])[:, None], blank)
        rows = np.vstack([rows, np.where(chains.drawn_first, stops[-1], blank)])
        if (fixed != 1).any():
            rows = np.vstack([rows, blank + 1 + pattern])
        chosen, kinds = distinct_records([*rows], chains.bounds)
        weights = np.bincount(kinds, weights)
        chosen, weights = chosen[weights > 0], weights[weights > 0]
        begin, lengths = chains.bounds[chosen], np.diff(chains.bounds)[chosen]
        if not (is_whole := lengths.sum() <= most):
            chain, piece = spread(-(-lengths // _PIECE))
            begin, weights = begin[chain] + _PIECE * piece, weights[chain]
            lengths = np.minimum(lengths[chain] - _PIECE * piece, _PIECE)
            order = rng.permutation(len(begin))
            order = order[np.cumsum(lengths[order]) <= most]
            begin, lengths, weights = begin[order], lengths[order], weights[order]
        chain, place = spread(lengths)
        rows = np.ascontiguousarray(rows.T[begin[chain] + place], dtype=np.uint32)
        bounds = np.append(0, np.cumsum(lengths))
        return cls(allowed, spans, fixed, rows, bounds, weights, bool(is_whole))

    def parts(self, points: np.ndarray) -> Fitted:
        size, runs = len(self.allowed), points.shape[1:]
        by_row = points.reshape(-1, size, *runs)
        return Fitted(by_row[:size], by_row[size], by_row[size + 1 :])

    def _point(self, matrix: np.ndarray, initial: np.ndarray, table: np.ndarray) -> np.ndarray:
        """From counts, of one run or several."""
        matrix = ((matrix + PSEUDO).T * self.allowed.T).T
        items = (table[span] + PSEUDO for span in self.spans)
        pieces = [
            matrix / matrix.sum(axis=1, keepdims=True),
            [(initial + PSEUDO) / (initial + PSEUDO).sum(axis=0)],
            *(item / item.sum(axis=0) for item in items),
        ]
        return np.concatenate(pieces).reshape(-1, *matrix.shape[2:])

    def _restarted(self, table: np.ndarray) -> np.ndarray:
        size = len(self.allowed)
        return self._point(0.8 * np.eye(size) + 0.2 / size, np.ones(size), table)

    @cached_property
    def _totals(self) -> np.ndarray:
        weights = np.repeat(self.weights, np.diff(self.bounds) * self.rows.shape[1])
        return np.bincount(self.rows.ravel(), weights, self.spans[-1].stop) + PSEUDO

    def drawn(self, numbers: range, rng: np.random.Generator) -> np.ndarray:
        """In turn: a band of each item to each state, and flat Dirichlet draws."""
        size, points = len(self.allowed), []
        for number in numbers:
            table = rng.exponential(size=(self.spans[-1].stop, size))
            widths = rng.dirichlet(np.full(size, 2.0)) if number else np.full(size, 1 / size)
            order = rng.permutation(size) if number else np.arange(size)
            for span in self.spans if number % 2 == 0 else ():
                shares = self._totals[span, None] / self._totals[span].sum()
                tops, ends = np.cumsum(shares)[:, None], np.cumsum(widths)
                overlap = np.minimum(tops, ends) - np.maximum(tops - shares, ends - widths)
                table[span] = (np.maximum(overlap, 0.0) + 0.3 * shares * widths)[:, order]
                order = order[::-1] if number and rng.random() < 0.5 else order
            points.append(self._restarted(table))
        return np.column_stack(points)

    def shaken(self, point: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
        table = self.parts(point).table.copy()
        kept, freed = rng.permutation(len(self.allowed))[:2]
        table[:, kept] = (table[:, kept] + table[:, freed]) / 2
        split = rng.choice(np.delete(np.arange(len(self.allowed)), freed))
        shares = rng.beta(0.3, 0.3, len(table))
        table[:, freed] = table[:, split] * shares
        table[:, split] *= 1 - shares
        table = self.parts(self._restarted(table)).table
        for span in self.spans:
            table[span] = 0.99 * table[span] + 0.01 / max(len(table[span]), 1)
        return self._restarted(table)

    def expected(self, points: np.ndarray) -> tuple[Fitted, np.ndarray]:
        """The expected counts at a batch of points, and their log-likelihoods."""
        matrix, initial, table = self.parts(padded(points))
        tables = np.concatenate([table, [initial], np.repeat(self.fixed[..., None], WIDTH, 2)])
        matrix, tables = np.ascontiguousarray(matrix), np.ascontiguousarray(tables)
        moves, counts, logliks = np.zeros(matrix.shape), np.zeros(tables.shape), np.zeros(WIDTH)
        expected_counts(
            matrix, tables, self.rows, self.bounds, self.weights, moves, counts, logliks
        )
        own = slice(points.shape[1])
        found = moves * matrix, counts[len(table)], counts[: len(table)]
        return Fitted(*(values[..., own] for values in found)), logliks[own]

    def improved(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        each = [self.expected(points[:, i : i + WIDTH]) for i in range(0, points.shape[1], WIDTH)]
        better = np.hstack([self._point(*counts) for counts, _ in each])
        return better, np.concatenate([logliks for _, logliks in each])
