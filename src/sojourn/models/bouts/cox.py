"""Cox regression for each transition, on the time in the state."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from sojourn.arguments import Formulas, Normalised, Transitions, Values, check_choice, default
from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.graph import ARROW, edges, endpoints, parse_transitions, state_index
from sojourn.errors import DataError, ModelError
from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood
from sojourn.formulas.design import INTERCEPT
from sojourn.formulas.equations import Covariates, Equation
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.partial import PartialLikelihood, RiskSets
from sojourn.models.bouts.formulas import as_bout_formulas, bout_formulas, columns_of
from sojourn.models.bouts.rows import usable
from sojourn.models.model import Model
from sojourn.notes import in_python
from sojourn.results.fit import Fit
from sojourn.results.source import Data, Options, Prepared
from sojourn.results.weighting import scaled_by_row
from sojourn.results.words import CENSORING, joined, named, regressions
from sojourn.wording import choices

TIES = ("efron", "breslow")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoxFit(Fit):
    """`params` are log hazard ratios, keyed `from->to:term`. `loglik` is a partial likelihood."""

    title = "Cox model for each transition"
    ratio_name = "Hazard ratios"
    criterion_name = "maximum partial likelihood"

    _internal = "partial_likelihoods"

    @property
    def transitions(self) -> tuple[str, ...]:
        return tuple(equation.name for equation in self.equations)

    def in_words(self) -> str:
        is_forward = self.model.clock == "forward"
        scale = "the records' own time" if is_forward else "the time since the bout began"
        return joined(
            f"We fitted a Cox model for each of {named(self.transitions)}, with a baseline "
            f"hazard of any shape in {scale}.",
            regressions(self.equations, "log hazard"),
            f"Ties were handled by {self.model.ties.capitalize()}'s method.",
            CENSORING,
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return self.coefficient_tables()

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return ()

    def lacks(self, smaller: Fit) -> str | None:
        return None

    def hazard_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies each hazard, with confidence
        intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        return self.ratios(level).rename(columns={"equation": "transition"})

    def partial_likelihoods(self, purpose: str) -> Iterator[tuple[Predictor, PartialLikelihood]]:
        """Each transition's predictor, and its likelihood."""
        likelihood = self.fitted_from(purpose).prepared.likelihood
        parts = cast(list[PartialLikelihood], likelihood.parts)
        return zip(likelihood.layout.predictors, parts, strict=True)

    def by_transition(self) -> pd.DataFrame:
        """Events, the partial log-likelihood with and without effects, and the score statistic.

        These take bouts as independent, whatever the errors are robust to.
        """
        rows, working = [], self.fitted_from("This table").solution.working
        for predictor, part in self.partial_likelihoods("This table"):
            null = part.evaluate(0 * working, part.weights, 2)
            score = -null.gradient @ np.linalg.pinv(null.hessian, 1e-10) @ null.gradient
            loglik = part.evaluate(working, part.weights, 0).loglik
            rows.append((predictor.name, len(part.sets.events), loglik, null.loglik, score))
        return pd.DataFrame(
            rows, columns=["transition", "events", "loglik", "null_loglik", "score"]
        )

    def cumulative_hazard(self, /, **covariates: object) -> pd.DataFrame:
        """Each transition's cumulative hazard at its event ages, for the given covariates.

        Parameters
        ----------
        **covariates
            A value for each covariate, by name.
        """
        at = Covariates(self.equations, self.estimate.keys, self.stated(covariates)[0])
        working, tables = self.fitted_from("A baseline hazard").solution.working, []
        for predictor, part in self.partial_likelihoods("A baseline hazard"):
            values = part.cumulative_hazard(
                working, predictor.basis.apply(at.designs[predictor.name])[:, 0]
            )
            tables.append(
                pd.DataFrame(
                    {"transition": predictor.name, "age": part.sets.ages, "estimate": values}
                )
            )
        return pd.concat(tables, ignore_index=True)


@dataclass(frozen=True)
class Cox(Model[CoxFit]):
    """Proportional hazards for `Bouts`, with a baseline of any shape for each transition.

    Parameters
    ----------
    formula
        One string, or a dict by state or by `"from->to"`.
    transitions
        Some of those seen; bouts that end otherwise are censored. By default, all.
    ties
        "efron" or "breslow".
    clock
        The baseline follows the time in the state with "reset", the default, and the records' own
        time with "forward".

    References
    ----------
    Cox (1972). Regression models and life-tables. JRSS B 34, 187-220.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.Cox("~ arm").fit(bouts).hazard_ratios()["estimate"].round(1).tolist()
    [1.0, 1.1]
    """

    formula: Formulas
    _: KW_ONLY
    transitions: Normalised[Transitions | None, tuple[str, ...] | None] = default(None)
    ties: str = "efron"
    clock: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "formula", as_bout_formulas(self.formula))
        if not columns_of(self.formula):
            raise ModelError(
                f"A Cox model needs a covariate. Without one, use {in_python('sj.kaplan_meier')}."
            )
        check_choice("ties", self.ties, TIES)
        check_choice("clock", self.clock or "reset", ("reset", "forward"))
        if self.transitions is not None:
            object.__setattr__(self, "transitions", parse_transitions(self.transitions))

    @property
    def result(self) -> type[CoxFit]:
        return CoxFit

    def given(self, params: Values, *, like: Data | None = None) -> CoxFit:
        """Refused: hazard ratios alone do not state a model.

        Parameters
        ----------
        params, like
            As for other models.
        """
        raise ModelError("Cox's model has no baseline to state. Use SemiMarkov with a family.")

    def prepare(self, data: Any, options: Options) -> Prepared[CoxFit]:
        forward = self.clock == "forward"
        rows = usable(as_bouts(data) if forward else as_bouts(data).by_age(), options, self.formula)
        bouts = rows.bouts
        formulas = bout_formulas(self.formula, self._transitions(bouts))
        formulas = {name: text for name, text in formulas.items() if columns_of(text)}
        designs = _without_intercepts(rows.designs(formulas, "hazard"))
        scale = (
            "the records' own time (clock forward)"
            if forward
            else "the age of each bout (clock reset)"
        )
        scheme = " ".join([self.ties, *["forward"] * forward, *formulas])
        sample = rows.sample(scheme, [f"The baseline hazards follow {scale}."])
        own = scaled_by_row(bouts.table, bouts.record, options.weights)
        at_risk = bouts.on_clock() if forward else (bouts.age, bouts.watched_age)
        likelihood = _likelihood(bouts, at_risk, designs, self.ties == "efron", own)
        return Prepared(
            likelihood,
            designs.equations,
            sample,
            bouts.table,
            bouts.record,
            CoxFit,
            bouts.clock,
            bouts.recurring,
        )

    def _transitions(self, bouts: Bouts) -> list[str]:
        seen, names = bouts.transitions, []
        for name in self.transitions or ():
            names.append(
                ARROW.join(bouts.states[state_index(s, bouts.states)] for s in endpoints(name))
            )
            if names[-1] not in seen:
                raise DataError(f"The transition {name!r} is never seen. {choices(name, seen)}")
        return names or list(seen)


def _without_intercepts(designs: Designs) -> Designs:
    """The baseline hazard takes the intercept's place."""
    bases = {
        b: Basis(
            b.centre[1:], b.whitening[1:, 1:], b.loadings[1:, 1:], b.reach[1:], b.mean[1:], False
        )
        for b in dict.fromkeys(predictor.basis for predictor in designs.predictors)
    }
    equations, predictors = [], []
    for equation, predictor in zip(designs.equations, designs.predictors, strict=True):
        encoder, keys = equation.encoder, equation.keys[1:]
        if encoder.names[0] != INTERCEPT:
            raise ModelError(
                "Remove '0 +' or '- 1' from the formula: the baseline is its intercept."
            )
        if not len(bases[predictor.basis].reach):
            raise DataError(f"No covariate of {equation.name} varies, so there is nothing to fit.")
        encoder = encoder.without_intercept()
        equations.append(Equation(equation.name, keys, encoder))
        predictors.append(replace(predictor, keys=keys, basis=bases[predictor.basis]))
    return Designs(tuple(equations), tuple(predictors), tuple(z[1:] for z in designs.matrices))


def _likelihood(
    bouts: Bouts,
    at_risk: tuple[np.ndarray, np.ndarray],
    designs: Designs,
    efron: bool,
    weights: np.ndarray | None,
) -> Likelihood:
    """A bout's score depends on the `weights` of those at risk beside it."""
    layout = Layout(designs.predictors)
    sources, targets = edges([predictor.name for predictor in layout.predictors], bouts.states)
    by_age, (entry, end) = {}, at_risk
    for state in np.unique(sources):
        own = np.flatnonzero((bouts.codes == state) & (bouts.complete | (bouts.exposure > 0)))
        by_age[state] = own[np.argsort(end[own])]
    bases = dict.fromkeys(predictor.basis for predictor in layout.predictors)
    matrices, parts = dict(zip(bases, designs.matrices, strict=True)), []
    for predictor, span, source, target in zip(
        layout.predictors, layout.spans, sources, targets, strict=True
    ):
        rows = by_age[source]
        sets = RiskSets.of(entry[rows], end[rows], bouts.destination[rows] == target)
        design = matrices[predictor.basis].take(rows, axis=1)
        each = np.ones(len(rows)) if weights is None else weights[rows]
        parts.append(PartialLikelihood(sets, design, efron, span, layout.size, each))
    rows = np.concatenate([by_age[source] for source in sources])
    start = np.zeros(layout.size)
    return Likelihood(layout, parts, bouts.record[rows], start, concave=True, rows=rows)
