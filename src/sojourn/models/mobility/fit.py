"""What fits with stayers or a frailty share: the population, and each subject's place in it."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.labels import matching
from sojourn.data.panel import Panel, as_panel
from sojourn.errors import ModelError
from sojourn.formulas.equations import Covariates, Equation
from sojourn.models.mobility.classes import Classes, Frailty, Mixing
from sojourn.models.mobility.motion import Motion, Stepwise
from sojourn.models.mobility.posterior import Posterior
from sojourn.processes.mixture import MixtureProcess
from sojourn.results.fit import Fit
from sojourn.results.source import Source
from sojourn.results.states import History, StateFit
from sojourn.wording import choices

_ROWS = 50_000  # of one group of a mixture


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixtureFit(StateFit):
    motion: Motion
    time_unit: str | None = None

    @property
    @abstractmethod
    def mixing(self) -> Mixing: ...

    @abstractmethod
    def class_predictors(self, predictors: dict[str, np.ndarray], first: np.ndarray) -> np.ndarray:
        """(n, S), for rows whose first states are `first`."""

    @property
    def ratio_name(self) -> str:  # type: ignore[override]
        return "Odds ratios" if isinstance(self.motion, Stepwise) else "Hazard and odds ratios"

    @property
    def exact_states(self) -> tuple[str, ...]:
        return self.motion.exact_entry

    @property
    def absorbing_states(self) -> tuple[str, ...]:
        return tuple(np.array(self.states)[~self.motion.allowed.any(axis=1)].tolist())

    @property
    def move_equations(self) -> tuple[Equation, ...]:
        return self.equations[: len(self.motion.transitions)]

    @property
    def class_equations(self) -> tuple[Equation, ...]:
        return self.equations[len(self.motion.transitions) :]

    @property
    def is_in_discrete_time(self) -> bool:
        return isinstance(self.motion, Stepwise)

    def _may_be_lopsided(self, source: Source) -> bool:
        """Nobody is seen to be a stayer, even where the likelihood has a single peak."""
        return bool(self.class_equations) or super()._may_be_lopsided(source)

    def require_contains(self, smaller: Fit) -> None:
        if (
            isinstance(smaller, MixtureFit)
            and smaller.class_equations
            and smaller.title != self.title
        ):
            raise ModelError(
                f"A {smaller.title} is no special case of a {self.title}. Compare by AIC."
            )

    def moving(self, predictors: dict[str, np.ndarray]) -> np.ndarray:
        """The predictors of the moves, as (P, n)."""
        return np.array([predictors[name] for name in self.motion.transitions])

    def _population(self, moving: np.ndarray, shifts: np.ndarray, weights: Any) -> MixtureProcess:
        """From predictors (P, n), their `shifts` (P, C, n or 1), and the weights (C, n, K)."""
        # The rows of one process must all allow the same moves.
        shut = np.isinf(shifts[..., 0])
        begins = np.append(True, (shut[:, 1:] != shut[:, :-1]).any(axis=0))
        begins[:: max(_ROWS // moving.shape[1], 1)] = True
        groups = [
            self.motion.process((own + moving[:, None]).reshape(len(moving), -1))
            for own in np.split(shifts, np.flatnonzero(begins)[1:], axis=1)
        ]
        weights = np.broadcast_to(weights, (len(shut.T), moving.shape[1], len(self.states)))
        absorbing = np.isin(self.states, self.absorbing_states)
        return MixtureProcess(groups, weights, absorbing, isinstance(self.mixing, Frailty))

    def history_process(self, panel: Panel) -> History:
        """Each subject's future, with the chance of each class updated by their whole record."""
        posterior = Posterior(self, panel)
        visits = posterior.last
        covariates = Covariates(self.move_equations, self.estimate.keys, panel.table.take(visits))
        initial = np.eye(len(self.states))[self.seen_states(panel)[visits]]

        def at(coefficients: np.ndarray) -> tuple[MixtureProcess, np.ndarray]:
            classes, chances = posterior.at(coefficients)
            moving = self.moving(covariates.predictors(coefficients))
            return self._population(
                moving, classes.shifts[..., None], chances.T[..., None]
            ), initial

        return History(visits, at)

    def _posterior(self, panel: Panel | None) -> tuple[pd.Index, np.ndarray, Classes, np.ndarray]:
        """Subjects, their first states, the classes, and each subject's chance of each."""
        seen = self.fitted_from("A posterior").data if panel is None else as_panel(panel)
        posterior = Posterior(self, seen, lenient=panel is None)
        subjects = seen.subjects[seen.subject[posterior.first]].rename(seen.id)
        return subjects, posterior.first_states, *posterior.at(self.estimate.coefficients)

    def _at(self, equations: tuple[Equation, ...], covariates: dict[str, Any] | None) -> Covariates:
        """Some equations at stated covariates, or with None at their means."""
        table = None if covariates is None else self.new_rows(covariates)
        if unknown := [n for n in covariates or () if matching(n, self.process_columns) is None]:
            raise ModelError(
                f"The model has no covariate {unknown[0]!r}. "
                f"{choices(unknown[0], self.process_columns)}"
            )
        return Covariates(equations, self.estimate.keys, table)

    def moves(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """With limits: a mover's chance of each step, or in continuous time each rate."""
        return self._moves(self._at(self.move_equations, covariates), level)

    def _moves(self, at: Covariates, level: float = 0.95) -> pd.DataFrame:
        motion, stepwise = self.motion, isinstance(self.motion, Stepwise)
        source, target = np.nonzero(motion.allowed | np.diag(motion.allowed.any(axis=1) & stepwise))
        labels = {"from": np.take(self.states, source), "to": np.take(self.states, target)}

        def cells(coefficients: np.ndarray) -> np.ndarray:
            return motion.matrices(self.moving(at.predictors(coefficients)))[0, source, target]

        return self.derived(cells, labels, "logit" if stepwise else "log", level)

    def _move_tables(self, whose: str) -> dict[str, pd.DataFrame]:
        unit = self.time_unit[:-1] if self.time_unit else "unit of time"
        what = "Chances per step" if isinstance(self.motion, Stepwise) else f"Rates per {unit}"
        name = f"{what} {whose}{at_means(self.move_equations)}, with 95% limits"
        return {
            name: self._moves(self._at(self.move_equations, None)),
            f"{self.ratio_name}, with 95% limits": self.ratios(),
        }


def at_means(equations: tuple[Equation, ...]) -> str:
    return ", at the covariates' means" * any(equation.encoder.columns for equation in equations)
