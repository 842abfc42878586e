"""A fit whose true states are hidden."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import ModelError
from sojourn.formulas.equations import Covariates
from sojourn.kernels.logit import logit_chances
from sojourn.models.multistate.hidden import Simulated
from sojourn.models.multistate.latent_fit import LatentFit
from sojourn.models.multistate.misclassified import Misclassified
from sojourn.models.multistate.records import read_records
from sojourn.results.states import ABSENT, UNKNOWN
from sojourn.saving import saved
from sojourn.wording import choices


@saved
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HiddenFit(LatentFit):
    """`params` also hold `error[a->b]:term`, `column[a]:term` and `initial[a]:term`."""

    @property
    def title(self) -> str:  # type: ignore[override]
        return str(self.model.hidden.title)

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return (*super().optional_parts, *self._error_names)

    @property
    def _exact(self) -> np.ndarray:
        return self.space.mask(self.model.exact_entry)

    def seen_states(self, panel: Panel) -> np.ndarray:
        if isinstance(self.model.hidden, Misclassified):
            return super().seen_states(panel)
        evidence = self.model.hidden.read(panel, self.space, self.model.censored, self._exact)
        codes = np.where(
            evidence.possible.sum(axis=1) == 1, evidence.possible.argmax(axis=1), UNKNOWN
        )
        return np.where(evidence.recorded, codes, ABSENT)

    def usable_visits(self, panel: Panel) -> np.ndarray:
        return read_records(self.model, self.space, panel, lone=True).kept.visits

    @property
    def absorbing_states(self) -> tuple[str, ...]:
        """Only those that end a record."""
        final = self.model.hidden.final_states(self.space, self._exact)
        return tuple(itertools.compress(self.states, final))

    def _recorded(
        self, table: Table, states: np.ndarray, opens: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        def predictors(names: list[str], rows: np.ndarray) -> np.ndarray:
            values = self._at(names, table.take(rows)).predictors(self.estimate.coefficients)
            return np.array([values[name] for name in names])

        visits = Simulated(table, states, opens, self._exact[states], self.outcome, predictors)
        return self._censoring(table, self.model.hidden.record(self.space, visits, rng))

    def _at(self, names: list[str], table: Table | None) -> Covariates:
        return Covariates([e for e in self.equations if e.name in names], self.estimate.keys, table)

    def _stated(self, names: list[str], covariates: dict[str, Any]) -> Covariates:
        needed = [c for e in self.equations if e.name in names for c in e.encoder.columns]
        if unknown := [name for name in covariates if matching(name, needed) is None]:
            hint = choices(unknown[0], list(dict.fromkeys(needed)))
            raise ModelError(f"These do not depend on {unknown[0]!r}. {hint}")
        if any(np.ndim(value) for value in covariates.values()):
            raise ModelError("Give one value for each covariate.")
        return self._at(names, self.new_rows(covariates))

    def misclassification(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """The chance that each `true` state is `observed` as each that it can be, with limits."""
        if not isinstance(self.model.hidden, Misclassified):
            raise ModelError("The model has measurements, not errors. See table() or summary().")
        return self._errors(self._stated(self._error_names, covariates), level)

    @property
    def _error_names(self) -> list[str]:
        if not isinstance(self.model.hidden, Misclassified):
            return []
        return [e.name for e in self.equations if e.name.startswith("error[")]

    def error_matrix(self, at: Covariates, coefficients: np.ndarray) -> np.ndarray:
        """The chance of each observed state (column) in each true state (row)."""
        hidden, predictors = self.model.hidden, at.predictors(coefficients)
        matrix = np.eye(len(self.states))
        for true, seen in hidden.mistakes(self.space).items():
            names = hidden.equations_of(self.states[true], self.outcome, self.space)
            matrix[true, [true, *seen]] = logit_chances(
                np.concatenate([predictors[n] for n in names])
            )
        return matrix

    @property
    def mean_error_matrix(self) -> np.ndarray:
        return self.error_matrix(self._at(self._error_names, None), self.estimate.coefficients)

    def _errors(self, at: Covariates, level: float) -> pd.DataFrame:
        mistakes = self.model.hidden.mistakes(self.space)
        pairs = [(r, s) for r in range(len(self.states)) for s in sorted([r, *mistakes.get(r, ())])]
        true, seen = np.array(pairs).T
        labels = {"true": np.take(self.states, true), "observed": np.take(self.states, seen)}
        return self.derived(lambda c: self.error_matrix(at, c)[true, seen], labels, "logit", level)

    def initial_probabilities(self, level: float = 0.95, /, **covariates: Any) -> pd.DataFrame:
        """The chance of starting in each state, with limits."""
        return self._initial(self._stated(self._initial_names, covariates), level)

    @property
    def _initial_names(self) -> list[str]:
        return list(self.model.hidden.initial_equations(self.space).values())[1:]

    def _initial(self, at: Covariates, level: float) -> pd.DataFrame:
        hidden = self.model.hidden

        def chances(coefficients: np.ndarray) -> np.ndarray:
            shares, predictors = hidden.initial_shares(self.space), at.predictors(coefficients)
            if predictors:
                logits = np.concatenate([predictors[name] for name in self._initial_names])
                shares[list(hidden.initial_equations(self.space))] = logit_chances(logits)
            return np.asarray(shares)

        return self.derived(chances, {"state": self.states}, "logit", level)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        def where(names: list[str]) -> str:
            used = any(e.encoder.columns for e in self.equations if e.name in names)
            return " at the covariates' means" * used

        tables, errors, initial = super().summary_tables(), self._error_names, self._initial_names
        if errors:
            chances = self._errors(self._at(errors, None), 0.95)
            tables[f"Chance of each reading{where(errors)}"] = chances
        if initial:
            tables[f"Initial probabilities{where(initial)}"] = self._initial(
                self._at(initial, None), 0.95
            )
        ratios, table = self.ratios(), self.table()
        tables["Odds ratios of errors and initial states"] = ratios[
            ratios["equation"].isin(errors + initial)
        ]
        measured = table[~table["equation"].isin([*self.space.moves, *errors, *initial])]
        tables["Outcomes, with 95% limits"] = measured.drop(
            columns=["equation", "term"]
        ).reset_index()
        return tables
