"""What each subject's record says about their class."""

from typing import TYPE_CHECKING

import numpy as np

from sojourn.data.columns import missing
from sojourn.data.graph import reachable
from sojourn.data.panel import Panel
from sojourn.data.waves import Waves
from sojourn.errors import DataError
from sojourn.formulas.equations import Covariates, Equation
from sojourn.likelihoods.rows import pool, runs
from sojourn.models.mobility.classes import HORIZON, Classes, Records, tally
from sojourn.models.mobility.histories import spans_between
from sojourn.models.mobility.motion import Stepwise

if TYPE_CHECKING:
    from sojourn.models.mobility.fit import MixtureFit


class Posterior:
    """The records of a panel, which may be new and have a single visit, under a fit.

    `first` and `last` are each subject's end visits. Subjects whose first visit lacks a covariate
    of class are left out if `lenient`, and are otherwise an error.
    """

    def __init__(self, fit: "MixtureFit", panel: Panel, lenient: bool = False) -> None:
        motion, keys, codes = fit.motion, fit.estimate.keys, fit.seen_states(panel)
        visits = np.flatnonzero(codes >= 0)
        if not len(visits):
            raise DataError("No visit has a state.")
        ends = np.diff(panel.subject[visits], append=-1) != 0
        visits = visits[ends | ~missing(panel.table, _columns(fit.move_equations))[visits]]
        opens = np.diff(panel.subject[visits], prepend=-1) != 0
        if lenient:
            lacking = missing(panel.table.take(visits[opens]), _columns(fit.class_equations))
            keep = ~lacking[np.cumsum(opens) - 1]
            visits, opens = visits[keep], opens[keep]
        self.fit, self.first, self.last = fit, visits[opens], visits[np.roll(opens, -1)]
        self.first_states = codes[self.first]
        self._entry = Covariates(fit.class_equations, keys, panel.table.take(self.first))

        later = np.flatnonzero(~opens)
        begin, end = visits[later - 1], visits[later]
        stepwise = isinstance(motion, Stepwise) and len(later)
        waves = Waves.of(panel, motion.step) if stepwise else None  # type: ignore[attr-defined]
        spans = spans_between(panel, motion, codes, begin, end, waves)
        if (impossible := ~reachable(motion.allowed)[spans.first, spans.last]).any():
            raise DataError(
                f"The model does not allow the move at {panel.table.where(end[impossible])}."
            )
        self._spans, self._owner = spans, (np.cumsum(opens) - 1)[later]
        self._moves = (
            Covariates(fit.move_equations, keys, panel.table.take(begin)) if len(later) else None
        )

    def at(self, coefficients: np.ndarray) -> tuple[Classes, np.ndarray]:
        """The classes, and each subject's chance of each (subjects, C)."""
        fit, spans, owner, n = self.fit, self._spans, self._owner, len(self.first)
        chosen = fit.class_predictors(self._entry.predictors(coefficients), self.first_states)
        if self._moves is None:
            classes = fit.mixing.classes(chosen, HORIZON, 0.0)
            return classes, np.exp(classes.log_weights) + np.zeros((n, 1))
        moving = fit.moving(self._moves.predictors(coefficients))
        examples, kinds = pool([*spans[:3], *moving]) or (np.arange(len(owner)),) * 2
        spans, moving = spans.take(examples), moving[:, examples]
        counts = tally(np.bincount(owner, minlength=n), kinds, len(examples))
        everyone = Records(fit.motion, spans, counts)
        load, moves = everyone.load(moving), everyone.most_moves
        chances = []
        for run in runs(n, 2**18 // fit.mixing.typical_size):
            rows = np.unique(counts[run].indices)
            records = Records(fit.motion, spans.take(rows), counts[run][:, rows])
            classes = fit.mixing.classes(chosen[run], load + HORIZON, moves)
            with np.errstate(all="ignore"):
                chances.append(records.joint(moving[:, rows], classes, 0).posterior)
        return classes, np.concatenate(chances)


def _columns(equations: tuple[Equation, ...]) -> list[str]:
    return [name for equation in equations for name in equation.encoder.columns]
