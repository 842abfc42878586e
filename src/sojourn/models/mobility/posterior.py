"""What each subject's record says about their class."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from sojourn.data.intervals import Intervals
from sojourn.formulas.equations import Covariates, formula_for_each
from sojourn.likelihoods.rows import pool, runs
from sojourn.models.mobility.classes import HORIZON, Classes, PooledRecords, tally
from sojourn.models.mobility.histories import Histories

if TYPE_CHECKING:
    from sojourn.models.mobility.fit import MixtureFit


class Posterior:
    """The records of a panel, which may be new and have a single visit, under a fit."""

    def __init__(self, fit: "MixtureFit", kept: Intervals) -> None:
        self.fit, self.histories, keys = fit, Histories(kept, fit.motion), fit.estimate.keys
        self._entry = Covariates(fit.class_equations, keys, kept.panel.table.take(kept.firsts))
        formulas = formula_for_each(fit.model.formula, fit.transitions).values()
        table = self.histories.covariates(formulas)
        self._moves = Covariates(fit.move_equations, keys, table) if len(table) else None

    def at(
        self, coefficients: np.ndarray, alone: Mapping[str, np.ndarray] | None = None
    ) -> tuple[Classes, np.ndarray]:
        """The classes, and each subject's chance of each (subjects, C).

        `alone` has other predictors of class for subjects with a single visit.
        """
        fit, histories = self.fit, self.histories
        spans, lengths, entry = (
            histories.spans,
            histories.lengths,
            self._entry.predictors(coefficients),
        )
        entry |= {name: np.where(lengths, entry[name], own) for name, own in (alone or {}).items()}
        chosen = fit.class_predictors(entry, histories.first)
        if self._moves is None:
            classes = fit.mixing.classes(chosen, HORIZON, 0.0)
            return classes, np.exp(classes.log_weights) + np.zeros((len(lengths), 1))
        moving = np.array(list(self._moves.predictors(coefficients).values()))
        examples, kinds = pool([*spans, *moving]) or (np.arange(len(spans.gaps)),) * 2
        spans, moving = spans.take(examples), moving[:, examples]
        counts = tally(lengths, kinds, len(examples))
        everyone = PooledRecords(fit.motion, spans, counts)
        load, moves = everyone.load(moving), everyone.most_moves
        chances = []
        for run in runs(len(lengths), 2**18 // fit.mixing.typical_size):
            rows = np.unique(counts[run].indices)
            records = PooledRecords(fit.motion, spans.take(rows), counts[run][:, rows])
            classes = fit.mixing.classes(chosen[run], load + HORIZON, moves)
            with np.errstate(all="ignore"):
                chances.append(records.joint(moving[:, rows], classes, 0).posterior)
        return classes, np.concatenate(chances)
