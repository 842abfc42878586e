"""A fitted transition regression."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sojourn.data.graph import ARROW
from sojourn.errors import ModelError
from sojourn.estimation.estimate import HIGH, LOW
from sojourn.formulas.path import CovariatePath, Predictors, Unseen
from sojourn.models.chains.fit import DURATION, ChainFit, starting_durations
from sojourn.results.increments import Per
from sojourn.results.words import joined, regressions


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionFit(ChainFit):
    """A chain whose probabilities depend on covariates."""

    ratio_name = "Odds ratios"
    is_gentle = True

    _internal = "possible_moves probabilities_at"

    @property
    @abstractmethod
    def possible_moves(self) -> list[tuple[int, int]]:
        """Each history, with each state that can follow it."""

    def odds_ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies the odds of each transition.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        """
        return self.ratios(level, per=per).rename(columns={"equation": "transition"})

    def probabilities(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """The probability of each transition in one step at the given covariates, with confidence
        intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        return self.probabilities_at(*self.at_stated(covariates, level))

    def probabilities_at(self, at: CovariatePath, level: float) -> pd.DataFrame:
        names = self.memory.names(self.states)
        first, lasted = np.zeros(1, dtype=int), starting_durations(at.table)
        pairs = self.possible_moves
        history, state = np.transpose(pairs)

        def values(predictors: Predictors) -> np.ndarray:
            return np.asarray(
                self.step_probabilities(predictors, first, first, lasted)[0, history, state]
            )

        moves = [names[h] + ARROW + self.states[j] for h, j in pairs]
        return self.tabled(at, values, {"transition": moves}, "logit", level)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TransitionLogitFit(RegressionFit):
    """`params` are log odds of each transition against staying, and log odds ratios.

    Keys are `from->to:term`, `older,from->to:term`, and `to state:term` for a shared effect. In
    predictions the time, `duration` (1 at the start unless given) and any covariate that gains
    about the same at every wave all advance. Other covariates keep the values given.
    """

    references: np.ndarray  # for each history seen, the state that its odds are against
    targets: np.ndarray  # (moves, 2): the history and next state of each equation
    shared: np.ndarray  # the state of each later equation, which holds shared effects

    title = "Transition regression"

    @property
    def possible_moves(self) -> list[tuple[int, int]]:
        moves = [(history, state) for history, state in self.targets.tolist()]
        return sorted([*moves, *enumerate(self.references.tolist())])

    def in_words(self) -> str:
        moves, shared = self.equations[: len(self.targets)], self.equations[len(self.targets) :]
        wave = "moved to" if self.reads_ahead else "moved from"
        return joined(
            self.chain_in_words("Markov chain", self.model.transitions),
            "The next state followed a logistic regression for each history.",
            regressions(moves, "log odds"),
            regressions(shared, "shared effect on the next state"),
            self.process_columns and f"Covariates were those of the wave {wave}.",
            self.lasting and "Duration counted the waves so far in the present state.",
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return self.coefficient_tables()

    def unseen_moves(self) -> tuple[Unseen, ...]:
        if self.model.transitions is not None:
            return ()
        counts = self.memory.counts[: len(self.references)]
        never = np.ones((len(counts), len(self.states)), dtype=bool)
        never[tuple(self.targets.T)] = never[np.arange(len(counts)), self.references] = False
        history, target = np.nonzero(never)
        return self.as_unseen(history, target, counts[history] * self.n_obs / counts.sum())

    def step_probabilities(self, predictors: Predictors, *where: np.ndarray) -> np.ndarray:
        rows, waves, durations = where
        elapsed = (waves + self.reads_ahead) * self.step
        values = predictors.at(rows, elapsed, derived={DURATION: durations} if self.lasting else {})
        own, shared = np.split(np.array(list(values.values())), [len(self.targets)])
        last = self.memory.last
        logits = np.full((len(self.states), len(last), own.shape[1]), -np.inf)
        logits[np.append(self.references, last[len(self.references) :]), np.arange(len(last))] = 0.0
        logits[self.targets[:, 1], self.targets[:, 0]] = own
        logits[self.shared] += shared[:, None]
        odds = np.exp(logits - logits.max(axis=0))
        return np.asarray((odds / odds.sum(axis=0)).T)

    def muenz_rubinstein(self, level: float = 0.95) -> pd.DataFrame:
        """`table()` in the original form for two states: every logit is of a transition to the
        first.

        So with states 0 and 1, the coefficients of `0->0` are minus those of `0->1`.

        Parameters
        ----------
        level
            The confidence level of the intervals.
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
