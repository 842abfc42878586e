"""A test for visits that are prompted by the unseen state."""

import numpy as np
import pandas as pd

from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.checks.visits.observed import Visits
from sojourn.checks.visits.replicas import counted_visits
from sojourn.data.graph import ARROW
from sojourn.errors import ModelError
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.results.records import fitted_panel, is_among, weight_column

_NAME = "Test of visits prompted by the state"
_FEWEST = 5.0  # expected transitions of a kind, weighted by how unusual their intervals are
_FARTHEST = 2.5  # standard deviations; a few very short intervals must not decide the test


def visit_timing_test(fit: MultiStateFit) -> TestResult:
    """Test whether a visit that comes early tells of a transition, beyond what its gap explains.

    The likelihood takes visits to be set by what has been seen. If falling ill brings a visit
    forward, rates come out too high. This score test compares the states found with those
    expected, given survival, by how early each visit is against what the last state, the time
    and the previous gap predict. It holds its level however visits depend on the past.

    Parameters
    ----------
    fit
        A fitted model whose states are seen at visits.

    Returns
    -------
    TestResult
        Its `table` has each change of state's `observed` and `expected` numbers at the visits that
        came early, and `z`, which is above 0 if it brings visits forward.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> sj.visit_timing_test(fit).pvalue > 0.05
    True
    """
    if not (isinstance(fit, MultiStateFit) and fit.dynamics.sees_states and fit.dynamics.at_visits):
        raise ModelError(
            "visit_timing_test takes a MultiState fit whose states are seen at visits, with no "
            "hidden states, phases or exact times."
        )
    kept = counted_visits(fit, fitted_panel(fit, "visit_timing_test"))
    before, after = Visits.of(kept, weight_column(fit)).intervals()
    gaps, is_new = after.times - before.times, np.diff(before.subject, prepend=-1) != 0
    previous = np.where(is_new, np.nan, np.log(np.roll(gaps, 1)))
    # An exact entry sets its own time, so the other visits are taken given that there was none.
    exact = is_among(np.arange(len(fit.states)), fit.dynamics.exact, fit.states)
    visited = (after.codes >= 0) & ~exact[after.codes]
    before, after, previous = before.take(visited), after.take(visited), previous[visited]
    expected = _probabilities(fit, before, gaps[visited]) * ~exact
    expected /= np.maximum(expected.sum(axis=1, keepdims=True), 1e-300)
    observed, statistic, rows = np.eye(len(exact))[after.codes], 0.0, []
    for origin in np.unique(before.codes):
        own = before.codes == origin
        p, y, weights = expected[own], observed[own], before.weights[own]
        early = _earliness(gaps[visited][own], before.times[own], previous[own])
        # Centred so that an error in the level of the rates, which were fitted, adds nothing.
        spread = weights * p[:, origin] * (1 - p[:, origin]) + 1e-300
        contrast = weights * (early - np.average(early, weights=spread))
        scores, variance = contrast @ (y - p), np.diag(contrast**2 @ p) - (p.T * contrast**2) @ p
        tested = np.flatnonzero(variance.diagonal() >= _FEWEST * np.mean(weights**2))
        tested = tested[tested != origin]
        statistic += (
            scores[tested] @ np.linalg.pinv(variance[np.ix_(tested, tested)]) @ scores[tested]
        )
        counts = [(weights * (contrast > 0)) @ cells for cells in (y, p)]
        rows += [
            (
                fit.states[origin] + ARROW + fit.states[s],
                counts[0][s],
                counts[1][s],
                scores[s] / np.sqrt(variance[s, s]),
            )
            for s in tested
        ]
    if not rows:
        note = "The visits are too regular, or the transitions too few, to test."
        return TestResult(_NAME, np.nan, 0, np.nan, "none", notes=(note,))
    table = pd.DataFrame(rows, columns=["change", "observed", "expected", "z"])
    note = (
        "Counts are at the visits that came early. Misread states, and differences between "
        "subjects that the model lacks, also give more changes in short intervals."
    )
    pvalue = chi_square_tail(statistic, len(rows))
    return TestResult(_NAME, float(statistic), len(rows), pvalue, table=table, notes=(note,))


def _probabilities(fit: MultiStateFit, before: Visits, gaps: np.ndarray) -> np.ndarray:
    """Of each state at the end of each interval. What advances is held at its value half way."""
    halfway = fit.path(before.table, before.times).later(gaps / 2)
    process = fit.process_from(fit.at_estimate(fit.path(halfway, before.times, growth={})))
    return np.asarray(process.advance(np.eye(len(fit.states))[before.codes], gaps)[0])  # type: ignore[attr-defined]


def _earliness(gaps: np.ndarray, times: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """How far each log gap falls short of its regression on the past, in standard deviations."""
    past = [np.ones(len(gaps)), times - times.mean(), np.isnan(previous), np.nan_to_num(previous)]
    design = np.column_stack(past)
    shortfall = design @ np.linalg.lstsq(design, np.log(gaps))[0] - np.log(gaps)
    if shortfall.std() < 0.01:
        return np.zeros(len(gaps))
    return np.asarray(np.clip(shortfall / shortfall.std(), -_FARTHEST, _FARTHEST))
