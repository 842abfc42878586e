"""Whether groups differ in the cumulative incidence of one of several competing exits."""

import numpy as np
import pandas as pd

from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.data.bout_layouts import refuse
from sojourn.data.bouts import Bouts, grouped
from sojourn.data.graph import endpoints
from sojourn.errors import DataError
from sojourn.models.bouts.cox import transitions_seen
from sojourn.models.bouts.fine_gray import first_stays, one_transition


def gray_test(bouts: Bouts, transition: str, *, by: str) -> TestResult:
    """Gray's test that groups have one cumulative incidence of an exit from the first stay.

    Unlike the log-rank test, which compares hazards, it responds to the competing exits too.

    Parameters
    ----------
    bouts
        An `EventHistory` or `Bouts`, in which everyone begins in the transition's source at 0.
    transition
        The exit, as `"from->to"`. Any other competes.
    by
        The column that defines groups.

    Returns
    -------
    TestResult
        Its `table` has each group's subjects, events and competing events.

    References
    ----------
    Gray (1988). A class of K-sample tests for comparing the cumulative incidence of a competing
    risk. Annals of Statistics 16, 1141-1154.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.gray_test(sj.demo_history(), "treated->relapse", by="arm").df
    1
    """
    bouts, group, labels = grouped(first_stays(bouts, one_transition(transition)), by)
    refuse(bouts.table, bouts.age > 0, f"{by!r} changes", "Compare its value at time 0.")
    (name,) = transitions_seen(bouts, [one_transition(transition)])
    if len(labels) < 2:
        raise DataError(f"The test needs two or more groups of {by!r}.")
    is_event = bouts.destination == bouts.states.index(endpoints(name)[1])
    times = np.unique(bouts.watched_age[bouts.complete])
    place = np.searchsorted(times, bouts.watched_age, side="right") * len(labels) + group
    leaving, events, others = (
        np.bincount(place, own, (len(times) + 1) * len(labels)).reshape(-1, len(labels))[1:]
        for own in (None, is_event, bouts.complete & ~is_event)
    )
    score, variance = _score(np.cumsum(leaving[::-1], axis=0)[::-1], events, others)
    precision = np.linalg.pinv(variance[:-1, :-1], 1e-10)
    statistic, df = (
        float(score[:-1] @ precision @ score[:-1]),
        int(np.linalg.matrix_rank(precision)),
    )
    counts = {"events": events.sum(axis=0), "competing": others.sum(axis=0)}
    table = pd.DataFrame({"subjects": np.bincount(group), **counts}).astype(int)
    table.insert(0, "group", list(labels))
    title = f"Gray's test of {name!r} by {by}"
    return TestResult(title, statistic, df, chi_square_tail(statistic, df), table=table)


def _over(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """With 0 where there is nothing to divide by."""
    return np.asarray(np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1.0), 0.0))


def _score(at_risk: np.ndarray, d: np.ndarray, e: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (times, groups) of those at risk, events `d` and competing exits `e`."""
    after = np.cumprod(1 - _over(d + e, at_risk), axis=0)
    before = np.vstack([np.ones(d.shape[1]), after[:-1]])
    rises, h = before * _over(d, at_risk), _over(at_risk, before)
    total, ended = h.sum(axis=1, keepdims=True), d.sum(axis=1, keepdims=True)
    sets = h * (1 - np.cumsum(rises, axis=0) + rises)
    score = (d - ended * _over(sets, sets.sum(axis=1, keepdims=True))).sum(axis=0)

    rise = ended / total  # of the pooled incidence
    left = 1 - np.cumsum(rise, axis=0)
    q, variance = _over(left, after), np.zeros((d.shape[1],) * 2)
    first = _over(rise, h) * (1 - _over(np.maximum(ended - 1, 0), before * total - 1))
    second = _over(e, h**2) * (1 - _over(np.maximum(e - 1, 0), at_risk - 1))
    for k, own in enumerate(np.eye(d.shape[1])):
        a = h * (own - h[:, [k]] / total)
        steps = a * _over(rise, left + rise)
        later = np.cumsum(steps[::-1], axis=0)[::-1] - steps
        for weights, x in ((first, a + (1 - q[:, [k]]) * later), (second, q[:, [k]] * later)):
            variance += (x.T * weights[:, k]) @ x
    return score, variance
