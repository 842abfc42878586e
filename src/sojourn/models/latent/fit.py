"""What the fits of hidden or censored states share, in continuous time and in waves."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.labels import categorical
from sojourn.data.panel import Panel, as_panel
from sojourn.errors import ModelError
from sojourn.formulas.equations import Covariates, Equation
from sojourn.formulas.path import CovariatePath, Predictors
from sojourn.kernels.logit import logit_probabilities
from sojourn.likelihoods.hidden import ChainPart
from sojourn.models.latent.decoding import Decoder
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.misclassified import Misclassified
from sojourn.models.latent.outcomes import CATEGORICAL
from sojourn.models.latent.space import Space
from sojourn.notes import to_be_heard, warn
from sojourn.processes.phased import PhasedProcess
from sojourn.processes.process import Process, draw_states
from sojourn.results.dynamics import Continued, Simulated, last_states
from sojourn.results.fit import Fit
from sojourn.results.records import held_in_memory
from sojourn.results.simulation import FirstStates
from sojourn.results.states import StateFit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DecodingFit(StateFit):
    """Its model has `hidden`, `first_states` and `censored`."""

    transitions: tuple[str, ...]
    outcome: str  # the names of the panel's columns
    subject: str

    _internal = (
        "space decoder error_equations initial_equations outcome subject first_drawn error_matrix "
        "initial_matrix hidden_tables other_size is_plain"
    )

    @property
    @abstractmethod
    def space(self) -> Space: ...

    @property
    def is_plain(self) -> bool:
        """Whether every state is seen, so that there is nothing to decode."""
        return False

    @abstractmethod
    def decoder(self, kept: Intervals) -> Decoder: ...

    @property
    def error_equations(self) -> list[Equation]:
        is_misread = isinstance(self.model.hidden, Misclassified)
        return [e for e in self.equations if is_misread and e.name.startswith("error[")]

    @property
    def initial_equations(self) -> list[Equation]:
        initial = self.model.first_states
        names = () if initial is None else initial.equations(self.space).values()
        return [equation for equation in self.equations if equation.name in names]

    def other_size(self, smaller: Fit) -> str | None:
        if not (isinstance(smaller, StateFit) and isinstance(self.model.hidden, Hidden)):
            return None
        if len(smaller.states) == len(self.states):
            return None
        return "they have different numbers of hidden states, so the ratio is not chi-squared"

    def record_logliks(self, kept: Intervals) -> Callable[[np.ndarray], np.ndarray]:
        return self.decoder(kept).logliks

    def continued(self, history: Intervals) -> Continued:
        if self._is_seen(history.codes[history.lasts]):
            return last_states(history)
        decoder, space = self.decoder(history), self.space

        def at(predictors: Predictors) -> tuple[Process, np.ndarray]:
            probabilities = decoder.run(ChainPart.filtered, predictors.coefficients)[history.lasts]
            process, initial = self.process_from(predictors), space.lumped(probabilities)
            if isinstance(process, PhasedProcess):
                shares = probabilities / np.maximum(initial[:, space.group], 1e-300)
                process = replace(process, shares=shares)
            return process, initial

        return at

    def first_drawn(self, like: Intervals) -> FirstStates | None:
        """A first state is drawn given what its visit shows, or if censored the whole record."""
        if self._is_seen(like.codes[like.firsts]):
            return None
        hidden, space = self.model.hidden, self.space
        method = ChainPart.filtered if hidden or space.has_phases else ChainPart.posterior
        probabilities = self.decoder(like).run(method, self.estimate.coefficients)[like.firsts]
        offset = len(self.states) * space.has_phases  # as `PhasedProcess` numbers them
        return lambda rng: offset + draw_states(probabilities, rng)

    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        hidden, columns = self.model.hidden, visits.as_seen(self.states)
        if hidden is not None:
            if visits.table.has(self.outcome) or not visits.table.has(visits.outcome):
                visits = visits._replace(outcome=self.outcome)

            def predictors(names: list[str], rows: np.ndarray) -> np.ndarray:
                equations = [equation for equation in self.equations if equation.name in names]
                at = Covariates(equations, self.estimate.keys, visits.table.take(rows))
                return np.array([at.predictors(self.estimate.coefficients)[n] for n in names])

            columns = hidden.record(self.space, visits, predictors, rng)
            columns = dict(sorted(columns.items(), key=lambda item: item[0] != visits.outcome))
        if isinstance(seen := columns.get(visits.outcome), pd.Categorical):
            scheme = Scheme(self.states, None, self.space.absorbing, censored=self.model.censored)
            columns[visits.outcome] = visits.as_labels(seen.codes, scheme)
        return columns

    def _is_seen(self, codes: np.ndarray) -> bool:
        return self.dynamics.sees_states and bool((codes >= 0).all())

    def response_probabilities(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """The probability of each `category` of each categorical `item` in each hidden `state`,
        with confidence intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate of the items, by name.
        """
        if not self._items:
            raise ModelError("The model has no categorical outcome. See table() or summary().")
        return self._responses(*self.at_stated(covariates, level))

    def misclassification(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """The probability that each `true` state is `observed` as each that it can be, with
        confidence intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        if not isinstance(self.model.hidden, Misclassified):
            raise ModelError("The model has no errors of classification. See table() or summary().")
        return self._errors(*self.at_stated(covariates, level))

    def initial_probabilities(self, level: float = 0.95, /, **covariates: object) -> pd.DataFrame:
        """The probability of starting in each state, with confidence intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        **covariates
            A value for each covariate, by name.
        """
        if self.model.first_states is None:
            raise ModelError("The model takes each subject's first state as given.")
        return self._initial(*self.at_stated(covariates, level))

    def posterior(self, panel: Panel | None = None, *, phases: bool = False) -> pd.DataFrame:
        """The probability of each state at each visit, given the subject's whole record.

        Columns are id, time, state and probability. The parameters are taken as known.

        Parameters
        ----------
        panel
            By default, the fitted one.
        phases
            Split a state's probability between its phases.
        """
        decoder = self._decoding(panel)
        probabilities = decoder.run(ChainPart.posterior, self.estimate.coefficients)
        names = self.space.latent if phases else self.states
        table = decoder.labels().take(np.repeat(np.arange(len(probabilities)), len(names)))
        return table.reset_index(drop=True).assign(
            state=pd.Categorical.from_codes(np.tile(range(len(names)), len(probabilities)), names),
            probability=(probabilities if phases else self.space.lumped(probabilities)).ravel(),
        )

    def viterbi(self, panel: Panel | None = None) -> pd.DataFrame:
        """Each subject's likeliest sequence of states at their visits.

        Columns are id, time, observed (the state column), state, and that state's posterior
        probability.

        Parameters
        ----------
        panel
            The visits.
        """
        decoder, at = self._decoding(panel), self.estimate.coefficients
        path, kept = self.space.group[decoder.run(ChainPart.best_path, at)], decoder.kept
        probabilities = self.space.lumped(decoder.run(ChainPart.posterior, at))
        observed = kept.panel.table.column(kept.panel.state)
        return decoder.labels().assign(
            observed=(observed.mask(kept.added) if kept.added.any() else observed).array,
            state=categorical(path, self.states),
            probability=probabilities[np.arange(len(path)), path],
        )

    def _decoding(self, panel: Panel | None) -> Decoder:
        if panel is None:
            return self.decoder(
                self.intervals(held_in_memory(self, "Decoding the fitted visits").data)
            )
        kept = self.intervals(as_panel(panel))
        warn(*to_be_heard(kept.notes))
        return self.decoder(kept)

    def error_matrix(self, predictors: Predictors) -> np.ndarray:
        """The probability of each observed state (column) in each true state (row)."""
        hidden, logits = self.model.hidden, predictors.at(equations=self.error_equations)
        matrix = np.eye(len(self.states))
        for true, seen in hidden.mistakes(self.space).items():
            names = hidden.equations_of(self.states[true], self.outcome, self.space)
            own = np.concatenate([logits[name] for name in names])
            matrix[true, [true, *seen]] = logit_probabilities(own)
        return matrix

    def _errors(self, at: CovariatePath, level: float) -> pd.DataFrame:
        mistakes, states = self.model.hidden.mistakes(self.space), self.states
        pairs = [(r, s) for r in range(len(states)) for s in sorted([r, *mistakes.get(r, ())])]
        true, seen = np.array(pairs).T
        labels = {"true": np.take(states, true), "observed": np.take(states, seen)}
        return self.tabled(at, lambda x: self.error_matrix(x)[true, seen], labels, "logit", level)

    def initial_matrix(self, predictors: Predictors) -> np.ndarray:
        """Each row's probability of starting in each state."""
        initial = self.model.first_states
        shares = np.tile(initial.shares(self.space), (predictors.n_rows, 1))
        if logits := predictors.at(equations=self.initial_equations):
            estimated = list(initial.equations(self.space))
            shares[:, estimated] = logit_probabilities(np.array(list(logits.values()))).T
        return shares

    def _initial(self, at: CovariatePath, level: float) -> pd.DataFrame:
        labels = {"state": self.states}
        return self.tabled(at, lambda own: self.initial_matrix(own)[0], labels, "logit", level)

    @property
    def _items(self) -> list[tuple[str, str, tuple[str, ...], list[Equation]]]:
        """Each categorical outcome in each state, with its categories and equations."""
        hidden, by_name = self.model.hidden, {e.name: e for e in self.equations}
        columns = hidden.by_column(self.space) if isinstance(hidden, Hidden) else {}
        return [
            (column, name, own.categories, [by_name[p.name] for p in own.parameters(column, name)])
            for column, outcomes in columns.items()
            for name, own in ((self.states[state], own) for state, own in outcomes.items())
            if own.family == CATEGORICAL
        ]

    def _responses(self, at: CovariatePath, level: float) -> pd.DataFrame:
        items = self._items
        every = [equation for *_, equations in items for equation in equations]

        def values(predictors: Predictors) -> np.ndarray:
            logits = predictors.at(equations=every)
            each = (np.concatenate([logits[e.name] for e in own]) for *_, own in items)
            return np.concatenate([logit_probabilities(own) for own in each])

        rows = [(item, state, name) for item, state, categories, _ in items for name in categories]
        labels = dict(zip(("item", "state", "category"), zip(*rows, strict=True), strict=True))
        return self.tabled(at, values, labels, "logit", level)

    def hidden_tables(self, at: CovariatePath) -> dict[str, pd.DataFrame]:
        """The summary's tables of all but the transitions."""
        found: dict[str, pd.DataFrame] = {}
        if len(self.equations) == len(self.dynamics.equations):
            return found
        if errors := self.error_equations:
            found[f"Probability of each reading{self.for_whom(errors)}"] = self._errors(at, 0.95)
        if initial := self.initial_equations:
            found[f"Initial probabilities{self.for_whom(initial)}"] = self._initial(at, 0.95)
        if items := [equation for *_, equations in self._items for equation in equations]:
            found[f"Response probabilities{self.for_whom(items)}"] = self._responses(at, 0.95)
        ratios, table, odds = self.ratios(), self.table(), [e.name for e in (*errors, *initial)]
        found["Odds ratios of errors and initial states"] = ratios[ratios["equation"].isin(odds)]
        shown = [*self.dynamics.equations, *(e for e in items if not e.encoder.columns)]
        measured = table[~table["equation"].isin([*(e.name for e in shown), *odds])]
        found["Outcomes, with 95% CI"] = measured.drop(columns=["equation", "term"]).reset_index()
        return found
