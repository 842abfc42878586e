"""A chain's transitions, counted into the tables that its tests need."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sojourn.checks import contingency
from sojourn.checks.chain_paths import by_paths
from sojourn.checks.result import TestResult
from sojourn.data.weights import Frequency
from sojourn.errors import DataError, ModelError
from sojourn.models.chains.moves import Moves, as_moves, panel_and_weights, read_waves, renumbered
from sojourn.notes import option, to_be_heard, warn

_MOST_CELLS = 20_000_000
_FEW_GROUPS, _SMALL_GROUPS = 10, 0.05


def as_frequency(weights: Any) -> Frequency | None:
    if not isinstance(weights, Frequency | None):
        raise ModelError(
            "These tests count independent subjects, so weights should be "
            f"{option('frequency', 'COLUMN', 'sj.Frequency(column)')}. With sampling weights, "
            "compare two TransitionLogit fits by lr_test."
        )
    return weights


@dataclass(frozen=True)
class Tally:
    """The transitions to test, with any frequency weights."""

    moves: Moves
    weights: Frequency | None

    @classmethod
    def of(cls, data: Any, depth: int, transitions: Any, step: Any, weights: Any) -> "Tally":
        panel, weights = panel_and_weights(data, as_frequency(weights))
        kept, declared = read_waves(panel, as_moves(transitions), step)
        moves = Moves.of(kept.without_late_deaths(), declared, depth, sums=False)
        return cls(moves.weighted(weights)[0], weights)

    def counts(self, strata: Any, rows: np.ndarray) -> np.ndarray:
        """Tables (strata, rows, next state)."""
        moves = self.moves
        shape = (int(np.max(strata)) + 1, int(rows.max()) + 1, len(moves.states))
        if np.prod(shape, dtype=float) > _MOST_CELLS:
            raise DataError(
                f"The table to test has {shape[0]:,} x {shape[1]:,} x {shape[2]:,} cells; the "
                f"limit is {_MOST_CELLS:,}. Use fewer groups or periods, or a lower order."
            )
        cells = (strata * shape[1] + rows) * shape[2] + moves.lagged(0)
        copies = moves.weighted(self.weights)[1]
        return np.bincount(cells, copies, int(np.prod(shape))).reshape(shape)

    def matrix(self) -> np.ndarray:
        counts = self.counts(0, self.moves.lagged(1))[0]
        return np.pad(counts, [(0, counts.shape[1] - len(counts)), (0, 0)])

    def within_histories(
        self, order: int, rows: np.ndarray, name: str, grouped: bool = True, **how: Any
    ) -> TestResult:
        """Whether the next state is independent of `rows`, given the last `order` states.

        The rows are `grouped` if they are set from outside, and not by the chain's own past.
        """
        kinds, histories = self.moves.histories(order)
        names = [",".join(self.moves.states[i] for i in h) for h in histories.tolist()]
        # Each stratum numbers its own rows, since most may be empty in it.
        pairs = renumbered(kinds * (int(rows.max()) + 1) + rows)
        first = np.full(len(names), len(pairs))
        np.minimum.at(first, kinds, pairs)
        tables = self.counts(kinds, pairs - first[kinds])
        test = partial(contingency.independence, tables, name, strata=names if order else None)
        if (
            how["method"] in ("auto", "simulated")
            and order
            and grouped
            and self._has_short_runs(rows)
        ):
            if self.weights is not None:
                raise ModelError("These groups are too small to test with weights. Merge some.")
            result = by_paths(test(method="chi-square"), self.moves, order, rows, how["seed"])
        else:
            result = test(**how)
        if result.table is not None:
            result = replace(result, table=result.table.rename(columns={"stratum": "from"}))
        return result

    def _has_short_runs(self, rows: np.ndarray) -> bool:
        """Whether many small groups each hold several moves in a row of one subject.

        How often such a group is in a state then depends on its own moves from that state.
        Shuffled tables miss that, by a little in each group, which adds up.
        """
        n_groups, copies = int(rows.max()) + 1, self.moves.weighted(self.weights)[1]
        n = len(rows) if copies is None else copies.sum()
        repeats = ((np.diff(rows) == 0) & (np.diff(self.moves.ends) == 1)).any()
        return bool(repeats and n_groups > _FEW_GROUPS and n_groups**1.5 > _SMALL_GROUPS * n)

    def warn(self) -> None:
        warn(*to_be_heard(self.moves.notes))

    def reported(self, result: TestResult, *notes: str) -> TestResult:
        self.warn()
        return replace(result, notes=(*notes, *result.notes, *self.moves.notes))
