"""The marginal and the transition model on the same outcomes, and for the same estimands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from sojourn.arguments import Label
from sojourn.checks.risk.effects import contrast_name, everyone_at, typical_values
from sojourn.checks.risk.terms import column_of, terms_of
from sojourn.checks.summarised import Summarised
from sojourn.data.binary import as_binary
from sojourn.data.columns import missing
from sojourn.data.graph import ARROW
from sojourn.data.labels import categorical
from sojourn.data.panel import Panel, as_panel
from sojourn.data.table import Table
from sojourn.data.waves import Waves
from sojourn.data.weights import Weights
from sojourn.errors import DataError
from sojourn.estimation.intervals import STEP
from sojourn.estimation.links import LINKS
from sojourn.formulas.equations import Covariates, formula_columns
from sojourn.formulas.path import Predictors
from sojourn.kernels.marginal import odds_ratio_tables
from sojourn.models.chains.logit import TransitionLogit
from sojourn.models.chains.logit_fit import TransitionLogitFit
from sojourn.models.marginal.fit import MarginalFit
from sojourn.models.marginal.model import MarginalLogit
from sojourn.notes import warn
from sojourn.processes.marginal import by_row, odds_of
from sojourn.results.fit import Fit
from sojourn.results.refits import quiet_fit
from sojourn.summary import Summary
from sojourn.wording import counted

_ROUNDING = 1e-4  # of a log odds; saturated models agree to within this
# a state before everyone's first wave, so that a transition from it is that wave
_ENTRY = "(entry)"
_WAVE = "(wave)"
_NOTES = (
    "A marginal coefficient is a log odds ratio of prevalence, and a transition coefficient one of "
    "onset or recovery. They estimate different things, so their variances are not compared.",
    "For AIC and prevalence, the transition model also has a logistic model of the first wave.",
    "Estimands are log odds, or log odds ratios, of probabilities averaged over the subjects' "
    "waves. variance_ratio is marginal over transition. Where the estimates do not agree (by a "
    "5% test of their difference), one model is wrong, and a smaller variance is no gain.",
)

# Given the coefficients: the prevalence at each wave, and the probability of leaving each state at
# each
# wave but a subject's first.
Probabilities = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """Two fits to the same outcomes, with their `coefficients`, `fit` (AIC) and `efficiency`."""

    marginal: MarginalFit
    transition: TransitionLogitFit
    coefficients: pd.DataFrame
    fit: pd.DataFrame
    efficiency: pd.DataFrame
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        tables = {
            "Coefficients, which estimate different things": self.coefficients,
            "Fit to the same outcomes": self.fit,
            "Common estimands": self.efficiency,
        }
        facts = {"subjects": self.marginal.n_subjects, "outcomes": self.marginal.n_obs}
        fits = {"marginal": self.marginal, "transition": self.transition}
        problems = [f"In the {name} model: {p}" for name in fits for p in fits[name].problems]
        return Summary("Marginal against transition model", facts, tables, problems, self.notes)


def compare_marginal(
    panel: Panel,
    formula: str = "~ 1",
    *,
    exposures: str | Sequence[str] | None = None,
    dependence: str = "~ 1",
    event: Label | None = None,
    step: float | None = None,
    weights: Weights = None,
    cluster: str | Literal[False] | None = None,
) -> Comparison:
    """Fit first-order `MarginalLogit` and `TransitionLogit` to the same outcomes, and compare them.

    Both give each estimand: the log odds of prevalence and of each transition, overall and
    contrasted across each exposure.

    Parameters
    ----------
    panel
        The visits.
    formula
        The terms of both models.
    exposures
        The columns to contrast; by default, those that are constant within subjects.
    dependence, event
        As for `MarginalLogit`.
    step
        The time between waves; by default, the commonest gap.
    weights
        Frequency or sampling weights.
    cluster
        Both models cannot be trusted at once, so errors are robust by subject unless this is
        another column, or False.

    Returns
    -------
    Comparison
        Both fits, and the estimands side by side.

    Examples
    --------
    >>> import sojourn as sj
    >>> print(sj.compare_marginal(sj.ageing_cohort(), "~ sex"))  # doctest: +SKIP
    """
    model = MarginalLogit(formula, dependence=dependence, event=event, step=step)
    common, step, dropped = _unbroken(as_panel(panel), model)
    warn(*dropped)
    options: dict[str, Any] = {
        "weights": weights,
        "cluster": common.id if cluster is None else cluster,
    }
    marginal = MarginalLogit(formula, dependence=dependence, event=common.states[1], step=step).fit(
        common, **options
    )
    moves = [ARROW.join(common.states), ARROW.join(common.states[::-1])]
    transition = TransitionLogit(formula, transitions=moves, step=step).fit(common, **options)
    entered = _with_entry(common, step)
    entries = [_ENTRY + ARROW + state for state in common.states]
    # Quietly, since a term in time is constant at entry.
    whole = quiet_fit(
        TransitionLogit(formula, transitions=moves + entries, step=1), entered, **options
    )

    efficiency = _efficiency(marginal, whole, common, entered, exposures)
    fits = [
        (name, fit.n_params, fit.loglik, fit.aic)
        for name, fit in (("marginal", marginal), ("transition", whole))
    ]
    return Comparison(
        marginal,
        transition,
        _side_by_side(marginal, transition),
        pd.DataFrame(fits, columns=["model", "parameters", "loglik", "aic"]),
        efficiency,
        (*dropped, *marginal.sample.notes, *_NOTES),
    )


def _unbroken(panel: Panel, model: MarginalLogit) -> tuple[Panel, float, list[str]]:
    """Each subject's first run of complete waves: all that a transition model can explain."""
    outcomes, states = as_binary(panel.table, panel.state, panel.codes, panel.states, model.event)
    waves = Waves.of(panel, model.step)
    seen = (outcomes >= 0) & ~missing(
        panel.table, formula_columns([model.formula, model.dependence])
    )
    visits = np.flatnonzero(seen)
    began = visits - waves.depth(seen)[visits]
    opens = np.diff(panel.subject[visits], prepend=-1) != 0
    visits = visits[began == began[opens][np.cumsum(opens) - 1]]
    if len(visits) == opens.sum():
        raise DataError(
            "No subject begins with two complete waves in a row, so there is nothing to compare."
        )
    dropped, lost = list(panel.dropped), outcomes >= 0
    lost[visits] = False
    if lost.any():
        dropped.append(
            f"Left out {counted(lost.sum(), 'outcome')} with a missing covariate or after a "
            f"missing wave, so that both models explain the same ones: {panel.table.where(lost)}."
        )
    return _panel_of(panel, visits, outcomes[visits], states), waves.step, dropped


def _with_entry(panel: Panel, step: float) -> Panel:
    """Each subject's first row again one wave earlier, in the state of entry.

    The waves get a column of their own, so that a term in time has its true value at entry.
    """
    visits = np.repeat(np.arange(len(panel)), 1 + (np.diff(panel.subject, prepend=-1) != 0))
    added = np.append(visits[1:] == visits[:-1], False)
    codes = np.where(added, 2, panel.codes[visits])
    waves = Waves.of(panel, step).number[visits] - added
    return _panel_of(panel, visits, codes, (*panel.states, _ENTRY), waves)


def _panel_of(
    panel: Panel, visits: np.ndarray, codes: np.ndarray, states: tuple[str, ...], waves: Any = None
) -> Panel:
    frame = panel.table.frame.take(panel.table.positions()[visits])
    frame[panel.time] = panel.times[visits]
    frame[panel.state] = categorical(codes, states)
    if waves is not None:
        return Panel(frame.assign(**{_WAVE: waves}), id=panel.id, time=_WAVE, state=panel.state)
    made = Panel(frame, id=panel.id, time=panel.time, state=panel.state)
    made.time_unit, made.origin = panel.time_unit, panel.origin
    return made


def _efficiency(
    marginal: MarginalFit, whole: TransitionLogitFit, panel: Panel, entered: Panel, exposures: Any
) -> pd.DataFrame:
    """Each estimand from both fits. `whole` is of the panel `entered`."""
    position = np.arange(len(panel)) - np.searchsorted(panel.subject, panel.subject)
    shares, (no, yes) = marginal.population()[1], panel.states
    estimands, tables = [f"prevalence of {yes}", no + ARROW + yes, yes + ARROW + no], []
    for column, values in _contrasts(marginal, panel, exposures):
        names = [contrast_name(column, value, values[0]) for value in values[1:]] or ["overall"]
        labels = {"estimand": np.tile(estimands, len(names)), "contrast": np.repeat(names, 3)}
        margins = [
            _marginal_chances(marginal, t, position) for t in _scenarios(panel, column, values)
        ]
        moves = [
            _transition_chances(whole, t, position) for t in _scenarios(entered, column, values)
        ]
        first, second = (
            _estimands(probabilities, shares, position == 0) for probabilities in (margins, moves)
        )
        own, other = marginal.derived(first, labels), whole.derived(second, labels)
        error = np.linalg.norm(_influences(marginal, first) - _influences(whole, second), axis=0)
        apart = (own["estimate"] - other["estimate"]).abs()
        columns = {
            "marginal": own["estimate"],
            "marginal_se": own["se"],
            "transition": other["estimate"],
            "transition_se": other["se"],
            "variance_ratio": (own["se"] / other["se"]) ** 2,
            "agree": ~(apart > marginal.estimate.critical(0.95) * error + _ROUNDING),
        }
        tables.append(pd.DataFrame(labels | columns))
    return pd.concat(tables, ignore_index=True)


def _influences(fit: Fit, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """What each cluster adds to each result. Both fits are of the same data, so these pair up."""
    solution, at = fit.fitted_from("A comparison").solution, fit.estimate.coefficients
    coordinates, bread = solution.objective.coordinates, solution.spectrum.root
    scores = solution.weighting.scores(solution.objective.likelihood, solution.working)
    with np.errstate(all="ignore"):
        moved = np.array([function(at + STEP * axis) for axis in (coordinates.basis @ bread).T])
        return np.asarray(scores @ (coordinates.directions @ bread) @ (moved - function(at)) / STEP)


def _scenarios(panel: Panel, column: str, values: Sequence[Any]) -> list[Table]:
    return [everyone_at(panel.table, column, value) for value in values] or [panel.table]


def _contrasts(fit: MarginalFit, panel: Panel, exposures: Any) -> list[tuple[str, list[Any]]]:
    """Each exposure and its values, after the data as they are."""
    terms, within = terms_of(fit, [""]), panel.continues[:-1]
    if exposures is None:
        codes = {
            name: pd.factorize(panel.table.column(name))[0]
            for name in fit.equations[0].encoder.columns
        }
        exposures = [name for name, own in codes.items() if not np.diff(own)[within].any()]
    columns = [
        column_of(terms, name)
        for name in ([exposures] if isinstance(exposures, str) else exposures)
    ]
    contrasts = [(name, typical_values(fit, terms, name, (25, 75))) for name in columns]
    return [("", []), *(pair for pair in contrasts if len(pair[1]) > 1)]


def _marginal_chances(fit: MarginalFit, table: Table, position: np.ndarray) -> Probabilities:
    later, keys = np.flatnonzero(position), fit.estimate.keys
    margins, pairs = (
        Covariates(fit.equations[:1], keys, table),
        Covariates(fit.equations[1:], keys, table.take(later)),
    )

    def probabilities(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        odds, psi = (odds_of(*at.predictors(coefficients).values()) for at in (margins, pairs))
        moves = by_row(odds_ratio_tables(odds[later - 1], odds[later], psi))
        return odds / (1 + odds), moves[:, 0, 1], moves[:, 1, 0]

    return probabilities


def _transition_chances(
    fit: TransitionLogitFit, entered: Table, position: np.ndarray
) -> Probabilities:
    # Entry rows shift each wave down by one for every subject so far; its origin is one above.
    origins = np.arange(len(position)) + np.cumsum(position == 0) - 1
    at, later = fit.path(entered.take(origins), growth={}), position > 0
    rows, none = np.arange(len(at)), np.zeros(len(at), dtype=int)
    first, *rest = np.split(
        np.argsort(position, kind="stable"), np.cumsum(np.bincount(position))[:-1]
    )
    no, yes, entry = np.argsort(fit.memory.last)

    def probabilities(coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moves = fit.step_probabilities(Predictors(at, coefficients[None]), rows, none, none + 1)
        onset, recovery, prevalence = moves[:, no, 1], moves[:, yes, 0], np.empty(len(position))
        prevalence[first] = moves[first, entry, 1]
        for waves in rest:
            before = prevalence[waves - 1]
            prevalence[waves] = before * (1 - recovery[waves]) + (1 - before) * onset[waves]
        return prevalence, onset[later], recovery[later]

    return probabilities


def _estimands(
    scenarios: Sequence[Probabilities], shares: np.ndarray, opens: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The log odds of the three mean probabilities; for several cases, each against the first."""
    weights = [own / own.sum() for own in (shares, shares[~opens], shares[~opens])]

    def estimands(coefficients: np.ndarray) -> np.ndarray:
        means = [
            list(map(np.dot, weights, probabilities(coefficients))) for probabilities in scenarios
        ]
        log_odds = LINKS["logit"].free(np.array(means))
        return np.ravel(log_odds[1:] - log_odds[0] if len(scenarios) > 1 else log_odds)

    return estimands


def _side_by_side(marginal: MarginalFit, transition: TransitionLogitFit) -> pd.DataFrame:
    parts = {"marginal": marginal.table()}
    parts |= {
        str(name): own.set_index("term")
        for name, own in transition.table().groupby("equation", sort=False)
    }
    columns = {
        name + suffix: own[column]
        for name, own in parts.items()
        for column, suffix in (("estimate", ""), ("se", " se"))
    }
    return pd.concat(columns, axis=1).rename_axis("term").reset_index()
