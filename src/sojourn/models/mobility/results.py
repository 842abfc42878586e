"""The fitted mover-stayer and rate-frailty models."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sojourn.data.panel import Panel
from sojourn.estimation.links import LINKS
from sojourn.formulas.path import CovariatePath, Predictors
from sojourn.models.mobility.classes import HORIZON, Frailty, Stayers
from sojourn.models.mobility.fit import MixtureFit
from sojourn.models.mobility.frailties import FRAILTIES, nodes
from sojourn.models.mobility.terms import EFFECTS, VARIANCE, stayer_mixing, stayer_name
from sojourn.processes.mixture import MixtureProcess

_NEVER = -800.0  # the logit of a probability of exactly 0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MoverStayerFit(MixtureFit):
    """`params` are keyed `from->to:term` for the movers, as log odds against staying or log rates,
    and `stayers[state]:Intercept` and `stayers:term` for the log odds of being a stayer.
    """

    @property
    def title(self) -> str:  # type: ignore[override]
        name = "Markov model" if self.model.stayers is None else "Mover-stayer model"
        if self.model.generalised:
            return "Generalised mover-stayer model"
        return name + (" in continuous time" if not self.clock.step else "")

    def classes_in_words(self, process: str) -> str:
        if self.model.stayers is None:
            return f"We fitted {process}."
        if self.model.generalised:
            return (
                "We fitted a generalised mover-stayer model, in which each subject had a "
                f"probability of never leaving each state, and otherwise followed {process}."
            )
        return (
            "We fitted a mover-stayer model, in which a proportion of those first seen in each "
            f"state never leave it, and the rest follow {process}."
        )

    @cached_property
    def mixing(self) -> Stayers:
        return stayer_mixing(self.graph, self.model.generalised)

    @property
    def optional_parts(self) -> tuple[str, ...]:
        names = (*self.transitions, *(stayer_name(self.states[s]) for s in self._holders))
        return tuple(names)

    @cached_property
    def _holders(self) -> list[int]:
        """The states that have a proportion of stayers."""
        names = {equation.name for equation in self.class_equations}
        return [s for s, state in enumerate(self.states) if stayer_name(state) in names]

    def _logits(self, predictors: dict[str, np.ndarray], n_rows: int) -> np.ndarray:
        logits = np.full((n_rows, len(self.states)), _NEVER)
        for s in self._holders:
            logits[:, s] = predictors[stayer_name(self.states[s])] + predictors.get(EFFECTS, 0.0)
        return logits

    def class_predictors(self, predictors: dict[str, np.ndarray], first: np.ndarray) -> np.ndarray:
        logits = self._logits(predictors, len(first))
        if self.model.generalised:
            return logits[:, self._holders]
        return np.take_along_axis(logits, first[:, None], axis=1)

    def process_from(self, predictors: Predictors) -> MixtureProcess:
        logits = predictors.at(equations=self.class_equations)
        firsts = (np.full(predictors.n_rows, state) for state in range(len(self.states)))
        classes = [self.mixing.classes(self.class_predictors(logits, f), 0, 0) for f in firsts]
        weights = np.exp([each.log_weights for each in classes]).T
        return self.population(predictors, classes[0].shifts[..., None], weights)

    @property
    def stayers(self) -> pd.Series:
        """The proportion of stayers by state, for the typical subject; NaN where there is none."""
        shares = self._shares(self.held_still()).set_index("state")["estimate"]
        return shares.reindex(pd.Index(self.states, name="state")).rename("stayers")

    @property
    def movers(self) -> pd.DataFrame:
        """The movers' one-step matrix, or in continuous time Q, for the typical subject."""
        at, centre = self.held_still(), self.estimate.coefficients
        matrix, *further = (
            self._matrix(Predictors(at, point[None]))
            for point in (centre, *(centre + self.estimate.asymptotes))
        )
        for beyond in further:  # a cell on its way to 0 is reported as 0
            matrix[(np.abs(beyond) < 0.9 * np.abs(matrix)) & (np.abs(matrix) < 1e-6)] = 0.0
        axes = (pd.Index(self.states, name=name) for name in ("from", "to"))
        return pd.DataFrame(matrix, *axes)

    def stayer_shares(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """Each state's share of stayers at the given covariates, with confidence intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        return self._shares(*self.at_stated(covariates, level))

    def _shares(self, at: CovariatePath, level: float = 0.95) -> pd.DataFrame:
        def shares(predictors: Predictors) -> np.ndarray:
            logits = self._logits(predictors.at(equations=self.class_equations), 1)[
                0, self._holders
            ]
            return np.asarray(LINKS["logit"].natural(logits))

        return self.tabled(
            at, shares, {"state": np.take(self.states, self._holders)}, "logit", level
        )

    def posterior(self, panel: Panel | None = None) -> pd.DataFrame:
        """Each subject's probability of being a `stayer`, given their record in `panel` or the
        data.

        In the generalised model that is the probability of never leaving their first state, and
        `stayer[state]` is the same for each state.

        Parameters
        ----------
        panel
            The visits.
        """
        subjects, first, _, probabilities = self._posterior(panel)
        by_chance = probabilities @ self.mixing.patterns
        if not self.model.generalised:
            return pd.DataFrame({"stayer": by_chance[:, 0]}, subjects)
        own = (by_chance * (first[:, None] == self._holders)).sum(axis=1)
        names = [f"stayer[{self.states[s]}]" for s in self._holders]
        return pd.DataFrame(np.column_stack([own, by_chance]), subjects, ["stayer", *names])

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        by = "state" if self.model.generalised else "first state"
        name = f"Stayers by {by}{self.for_whom(self.class_equations)}, with 95% CI"
        shares = self._shares(self.held_still())
        return {name: shares, **self._move_tables("for movers")}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RateFrailtyFit(MixtureFit):
    """`params` are keyed `from->to:term`, as log rates at a factor of 1, and `variance`."""

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"Rate frailty model ({self.mixing.law.title})"

    @property
    def ratio_name(self) -> str:  # type: ignore[override]
        return "Hazard ratios within a subject"

    def classes_in_words(self, process: str) -> str:
        return (
            f"We fitted {process}. One unobserved factor with mean 1 ({self.mixing.law.title}) "
            "multiplied all of a subject's rates."
        )

    @cached_property
    def mixing(self) -> Frailty:
        return Frailty(self.graph, FRAILTIES[self.model.family])

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return (*self.transitions, VARIANCE)

    def class_predictors(self, predictors: dict[str, np.ndarray], first: np.ndarray) -> np.ndarray:
        return predictors[VARIANCE][:, None]

    def process_from(self, predictors: Predictors) -> MixtureProcess:
        # Rows differ in variance where they stand for different draws of the parameters.
        log_variances, rows = np.unique(
            predictors.at(equations=self.class_equations)[VARIANCE], return_inverse=True
        )
        each = [nodes(self.mixing.law, value, HORIZON, 0.0) for value in log_variances]
        log_z, weights = np.zeros((2, max(len(own) for own, _ in each), len(each)))
        for column, (own, log_weights) in enumerate(each):  # any mass at 0 is the last of each
            log_z[-len(own) :, column] = own
            weights[-len(own) :, column] = np.exp(log_weights.value)
        shifts = np.broadcast_to(log_z[:, rows], (len(self.transitions), len(log_z), len(rows)))
        return self.population(predictors, shifts, weights[:, rows, None])

    def posterior(self, panel: Panel | None = None) -> pd.DataFrame:
        """The mean and `sd` of each subject's `frailty` given their record, and the probability
        that they are a `stayer`, whose factor is 0. Only the compound Poisson has those.

        Parameters
        ----------
        panel
            The visits.
        """
        subjects, _, classes, probabilities = self._posterior(panel)
        factors = np.exp(classes.shifts[0])
        mean = probabilities @ factors
        spread = np.sqrt(np.maximum(probabilities @ factors**2 - mean**2, 0.0))
        return pd.DataFrame(
            {"frailty": mean, "sd": spread, "stayer": probabilities @ (factors == 0)}, subjects
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        variance = self.table().loc[[VARIANCE]].drop(columns=["equation", "pvalue"])
        return {"Frailty, with 95% CI": variance, **self._move_tables("at a frailty of 1")}
