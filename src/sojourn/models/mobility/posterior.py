"""What each subject's record says about their class."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from sojourn.data.intervals import Intervals
from sojourn.formulas.equations import Covariates, formula_for_each
from sojourn.likelihoods.mixed import posterior
from sojourn.likelihoods.rows import runs
from sojourn.models.mobility.classes import HORIZON, Classes
from sojourn.models.mobility.histories import Histories
from sojourn.models.mobility.likelihood import PooledRecords

if TYPE_CHECKING:
    from sojourn.models.mobility.fit import MixtureFit


class Posterior:
    """The records of a panel, which may be new and have a single visit, under a fit."""

    def __init__(self, fit: "MixtureFit", kept: Intervals) -> None:
        self.fit, self.histories, keys = (
            fit,
            Histories(kept, fit.graph, fit.exact_entry),
            fit.estimate.keys,
        )
        self._entry = Covariates(fit.class_equations, keys, kept.panel.table.take(kept.firsts))
        formulas = formula_for_each(fit.model.formula, fit.transitions).values()
        table = self.histories.covariates(formulas)
        self._moves = Covariates(fit.move_equations, keys, table) if len(table) else None

    def at(
        self, coefficients: np.ndarray, alone: Mapping[str, np.ndarray] | None = None
    ) -> tuple[Classes, np.ndarray]:
        """The classes, and each subject's probability of each (subjects, C).

        `alone` has other predictors of class for subjects with a single visit.
        """
        fit, histories = self.fit, self.histories
        lengths, entry = (
            histories.kept.lasts - histories.kept.firsts,
            self._entry.predictors(coefficients),
        )
        entry |= {name: np.where(lengths, entry[name], own) for name, own in (alone or {}).items()}
        chosen = fit.class_predictors(entry, histories.first)
        if self._moves is None:
            classes = fit.mixing.classes(chosen, HORIZON, 0.0)
            return classes, np.exp(classes.log_weights) + np.zeros((len(lengths), 1))
        moving = np.array(list(self._moves.predictors(coefficients).values()))
        everyone, examples = PooledRecords.of(histories, histories.owner >= 0, list(moving))
        moving = moving[:, examples]
        load, moves, found = everyone.load(moving), everyone.most_moves, []
        for run in runs(len(lengths), 2**18 // fit.mixing.typical_size):
            records, kinds = everyone.take(run)
            classes = fit.mixing.classes(chosen[run], load + HORIZON, moves)
            with np.errstate(all="ignore"):
                found.append(posterior(records.in_classes(moving[:, kinds], classes, 0)[0])[1])
        return classes, np.concatenate(found)
