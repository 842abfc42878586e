"""Tests of the Markov property and of constant rates, for a model of rates fitted to visits.

Each adds to the rates a covariate that is known when an interval begins. Under the null any such
covariate has no effect, however the visits fall, so the likelihood ratio has its usual law.
"""

from dataclasses import replace

import numpy as np

from sojourn.checks.result import TestResult
from sojourn.checks.risk.removal import removal_test
from sojourn.checks.visits.replicas import settled_model
from sojourn.data.graph import endpoints
from sojourn.data.intervals import ABSENT, Intervals
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.estimation.estimate import DROPPED, FIXED, FREE
from sojourn.formulas.equations import Covariates, formula_for_each
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.results.imputed import PooledFit
from sojourn.results.records import held_in_memory, rebuilt
from sojourn.results.refits import refit
from sojourn.results.states import StateFit
from sojourn.wording import listed

_LARGEST_ERROR = 0.4  # of a log rate, which is about six events; rarer ones spoil the test's size


def markov_test(fit: MultiStateFit) -> TestResult:
    """Test whether the rates out of a state depend on how long it has been seen to last.

    The covariate is log2(1 + time since the first of the present run of visits in the state /
    median gap).

    Parameters
    ----------
    fit
        A fitted model.

    Returns
    -------
    TestResult
        Its `table` has that covariate's hazard ratio for each transition.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> sj.markov_test(fit).pvalue > 0.05
    True
    """
    kept = _visits(fit, "markov_test", "order_test")
    panel, visits = kept.source, kept.rows[~kept.added]
    codes = kept.codes_by_row
    times, continues = panel.times[visits], np.diff(panel.subject[visits], prepend=-1) == 0
    same = continues & (np.diff(codes[visits], prepend=ABSENT) == 0)
    lasted = times - times[np.maximum.accumulate(np.where(same, 0, np.arange(len(visits))))]
    doublings = np.zeros(len(panel))
    doublings[visits] = np.log2(1 + lasted / np.median(np.diff(times)[continues[1:]]))
    opens_interval = np.isin(np.arange(len(panel)), kept.rows[kept.begin])
    by_origin = {
        state: doublings * (codes == code) * opens_interval for code, state in enumerate(fit.states)
    }
    covariates = {t: by_origin.get(endpoints(t)[0], np.zeros(1)) for t in fit.transitions}
    note = (
        "A ratio below 1 means that the move grows rarer the longer the state has lasted. "
        "Differences between subjects that the model lacks look the same."
    )
    return _added(fit, panel, covariates, "Test of the Markov property", note)


def constant_rates_test(fit: MultiStateFit) -> TestResult:
    """Test for a trend in each log rate with the data's time, beyond what the model has.

    Parameters
    ----------
    fit
        A fitted model.

    Returns
    -------
    TestResult
        Its `table` has each transition's hazard ratio for one unit of time.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> sj.constant_rates_test(fit).table.columns.tolist()
    ['transition', 'estimate', 'lower', 'upper', 'pvalue']
    """
    kept = _visits(fit, "constant_rates_test", "stationarity_test")
    panel = kept.source
    covariates = dict.fromkeys(fit.transitions, panel.times - kept.panel.times[kept.begin].mean())
    note = (
        "Ratios are for one unit of time. To allow a change, use cuts or a covariate such as age."
    )
    return _added(fit, panel, covariates, "Test of constant rates", note)


def _visits(fit: object, name: str, discrete: str) -> Intervals:
    if isinstance(fit, PooledFit):
        fit.fitted_from(name)
    if not isinstance(fit, MultiStateFit):
        raise ModelError(f"{name} takes a MultiState fit. For waves of a chain, use {discrete}.")
    if fit.model.phases:
        raise ModelError(f"{name} does not take phases. Compare this fit with others by lr_test.")
    return fit.intervals(held_in_memory(fit, name).data)


def _added(
    fit: MultiStateFit, panel: Panel, covariates: dict[str, np.ndarray], name: str, note: str
) -> TestResult:
    """The test of one more covariate on each transition that can bear it."""
    tested = [t for t in well_determined(fit) if np.ptp(covariates[t]) > 0]
    notes = [note] if tested else []
    if left_out := [t for t in fit.transitions if t not in tested]:
        notes.append(f"Not tested, as the data say too little about them: {listed(left_out, 20)}.")
    untestable = TestResult(name, np.nan, 0, np.nan, "none", notes=tuple(notes))
    if not tested:
        return untestable
    formulas = formula_for_each(fit.model.formula, fit.transitions)
    columns: dict[int, str] = {}  # transitions that share a covariate then share a design
    for transition in tested:
        column = columns.setdefault(id(covariates[transition]), f"added_for_test_{len(columns)}")
        formulas[transition] += f" + {column}"
    keys = [f"{t}:{columns[id(covariates[t])]}" for t in tested]
    values = {columns[id(covariates[t])]: covariates[t] for t in tested}
    data, start = (
        rebuilt(panel, np.arange(len(panel)), values),
        {**fit.params, **dict.fromkeys(keys, 0.0)},
    )
    larger = refit(fit, settled_model(fit, formula=formulas), data, start=start)
    if larger.n_params <= fit.n_params:
        return replace(untestable, notes=("The model's own covariates already hold this term.",))
    table = larger.ratios().loc[keys, ["estimate", "lower", "upper", "pvalue"]]
    table.insert(0, "transition", tested)
    result = removal_test(name, larger, keys, lambda: fit)
    return replace(result, table=table.reset_index(drop=True), notes=(*notes, *result.notes))


def well_determined(fit: StateFit) -> list[str]:
    """The transitions that have about six events or more, and no problem."""
    estimate, means = (
        fit.estimate,
        Covariates.at_means(fit.dynamics.equations, fit.estimate.keys, None),
    )
    status, chosen = np.array(estimate.status), []
    for transition, slots in means.slots.items():
        error = np.linalg.norm(means.designs[transition][:, 0] @ estimate.root[slots])
        if np.isin(status[slots], (FREE, FIXED, DROPPED)).all() and error < _LARGEST_ERROR:
            chosen.append(transition)
    return chosen
