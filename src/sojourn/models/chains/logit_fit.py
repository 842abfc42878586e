"""A fitted transition regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.graph import ARROW
from sojourn.data.table import Table, as_frame
from sojourn.errors import DataError, ModelError
from sojourn.estimation.estimate import HIGH, LOW
from sojourn.models.chains.course import Predictors
from sojourn.models.chains.fit import ChainFit
from sojourn.saving import saved


@saved
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TransitionLogitFit(ChainFit):
    """`params` are log odds of each move against staying, and log odds ratios.

    Keys are `from->to:term`, `older,from->to:term`, and `to state:term` for a shared effect. In
    predictions the time, `duration` (1 at the start unless given) and any covariate that gains
    the same at every wave all advance. Other covariates keep the values given.
    """

    references: np.ndarray  # for each history seen, the state that its odds are against
    targets: np.ndarray  # (moves, 2): the history and next state of each equation
    shared: np.ndarray  # the state of each later equation, which holds shared effects

    title = "Transition regression"
    ratio_name = "Odds ratios"

    def chances(
        self, predictors: Predictors, rows: np.ndarray, waves: np.ndarray, durations: np.ndarray
    ) -> np.ndarray:
        values = predictors.at(rows, waves, durations)
        own, shared = np.split(
            np.array([values[equation.name] for equation in self.equations]), [len(self.targets)]
        )
        last = self.memory.last
        logits = np.full((len(self.states), len(last), len(rows)), -np.inf)
        logits[np.append(self.references, last[len(self.references) :]), np.arange(len(last))] = 0.0
        logits[self.targets[:, 1], self.targets[:, 0]] = own
        logits[self.shared] += shared[:, None]
        odds = np.exp(logits - logits.max(axis=0))
        return np.asarray((odds / odds.sum(axis=0)).T)

    def odds_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies the odds of each move."""
        return self.ratios(level).rename(columns={"equation": "transition"})

    def probabilities(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """The chance of each move in one step at the given covariates, with limits."""
        course, names = self.covariates_at(covariates), self.memory.names(self.states)
        pairs = sorted([*map(tuple, self.targets.tolist()), *enumerate(self.references.tolist())])
        history, state = np.transpose(pairs)
        first = np.zeros(1, dtype=int)
        lasted = first + 1.0 if course.durations is None else course.durations

        def values(coefficients: np.ndarray) -> np.ndarray:
            chances = self.chances(course.predictors(coefficients), first, first, lasted)
            return np.asarray(chances[0, history, state])

        moves = [names[h] + ARROW + self.states[j] for h, j in pairs]
        return self.derived(values, {"transition": moves}, "logit", level)

    def muenz_rubinstein(self, level: float = 0.95) -> pd.DataFrame:
        """`table()` in the original form for two states: every logit is of a move to the first.

        So with states 0 and 1, the coefficients of `0->0` are minus those of `0->1`.
        """
        if len(self.states) != 2 or len(self.shared):
            raise ModelError("The Muenz-Rubinstein form needs two states, and no shared terms.")
        table, names = self.table(level), self.memory.names(self.states)
        history, state = np.repeat(self.targets, [len(e.keys) for e in self.equations], axis=0).T
        turned = table.assign(
            estimate=-table["estimate"],
            lower=-table["upper"],
            upper=-table["lower"],
            status=table["status"].replace({LOW: HIGH, HIGH: LOW}),
        )
        table.loc[state == 1] = turned.loc[state == 1]
        table["equation"] = [names[h] + ARROW + self.states[0] for h in history]
        return table.set_axis(pd.Index(table["equation"] + ":" + table["term"], name="parameter"))

    def predict_along(
        self, paths: Any, *, start: Any, id: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Occupancy after each step along given covariates, as a long table with limits.

        `paths` has a row for each step in turn, with the covariates that explain that move. If
        the column `id` names several subjects, the result is the mean of their predictions.
        """
        table = Table(as_frame(paths))
        subject = np.zeros(len(table), dtype=int) if id is None else columns.groups(table, id)[0]
        if not len(table) or subject.min() < 0 or np.ptp(lengths := np.bincount(subject)):
            raise DataError("paths should have the same number of rows, 1 or more, for each id.")
        course = self._course(table.take(np.argsort(subject, kind="stable")), int(lengths[0]))
        times = self.step * np.arange(1, lengths[0] + 1)

        def values(coefficients: np.ndarray) -> np.ndarray:
            process = self.process_from(course.predictors(coefficients))
            return np.asarray(process.occupancies(process.distribution(start), times).mean(axis=0))

        labels = {"time": times.repeat(len(self.states)), "state": self.states * len(times)}
        return self.derived(values, labels, "logit", level).drop(columns="se")
