"""The Anderson-Goodman tests of a chain in discrete time.

Each takes a `Panel`, or where it can a table of counts, and these options. `transitions` and
`step` are as for `MarkovChain`; `weights` is `Frequency(column)`. `method` is `"chi-square"`,
`"simulated"`, or `"auto"`, which simulates (from `seed`) if the table is sparse. The statistic is
G2, and degrees of freedom leave out the transitions that never happen.
"""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Seed, SquareMatrix, Transitions
from sojourn.checks import contingency
from sojourn.checks.result import TestResult
from sojourn.checks.tally import Tally
from sojourn.data import columns
from sojourn.data.binary import as_groups
from sojourn.data.graph import ARROW, state_index
from sojourn.data.labels import is_number, label
from sojourn.data.panel import Panel
from sojourn.data.waves import calendar_slack
from sojourn.data.weights import Frequency
from sojourn.errors import ModelError
from sojourn.models.chains.moves import as_order, renumbered
from sojourn.processes.discrete import DiscreteProcess, as_matrices
from sojourn.wording import counted, listed

_PER_WAVE = 10  # with fewer transitions a wave than this, waves are merged into periods
_PER_CELL, _MOST_PERIODS = 25, 10


def order_test(
    data: Panel | SquareMatrix,
    order: int = 1,
    *,
    against: int | None = None,
    transitions: Transitions | None = None,
    step: float | None = None,
    weights: Frequency | None = None,
    method: str = "auto",
    seed: Seed = 0,
) -> TestResult:
    """Test a chain of one order against a higher one.

    The default is the test of the Markov property. It uses the transitions that have the longer
    history. Differences between subjects look like memory, and make it reject too.

    Parameters
    ----------
    data
        A `Panel`.
    order
        How many earlier states the next depends on.
    against
        The higher order; by default, the next.
    transitions
        The transitions allowed in one step; by default, all.
    step
        The time between waves; by default, the commonest gap.
    weights
        `Frequency(column)`, for rows that stand for several subjects.
    method
        "chi-square", "simulated", or "auto", which simulates if the table is sparse.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Anderson and Goodman (1957). Statistical inference about Markov chains. Annals of Mathematical
    Statistics 28, 89-110.

    Examples
    --------
    >>> import sojourn as sj
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> sj.order_test(jobs).pvalue < 0.05
    True
    """
    order = as_order(order, least=0)
    against = order + 1 if against is None else as_order(against, "against", order + 1)
    tally = Tally.of(data, against, transitions, step, weights)
    if against == 1:
        return tally.reported(*_independence(tally, method, seed))
    older = tally.moves.histories(against, order + 1)[0]
    name = f"Test of order {order} against {against}" + (
        " (the Markov property)" if order == 1 else ""
    )
    return tally.reported(
        tally.within_histories(order, older, name, False, method=method, seed=seed)
    )


def independence_test(
    data: Panel | SquareMatrix,
    *,
    transitions: Transitions | None = None,
    step: float | None = None,
    weights: Frequency | None = None,
    method: str = "auto",
    seed: Seed = 0,
) -> TestResult:
    """Test whether the next state depends on the present one at all: order 0 against 1.

    Where `transitions` rules moves out, this is quasi-independence on the other cells. A
    rejection does not show the Markov property; `order_test` tests that.

    Parameters
    ----------
    data
        A `Panel`, or a square table of transition counts.
    transitions
        The transitions allowed in one step; by default, all.
    step
        The time between waves; by default, the commonest gap.
    weights
        `Frequency(column)`, for rows that stand for several subjects.
    method
        "chi-square", "simulated", or "auto", which simulates if the table is sparse.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Anderson and Goodman (1957). Statistical inference about Markov chains. Annals of Mathematical
    Statistics 28, 89-110.

    Examples
    --------
    >>> import sojourn as sj
    >>> round(sj.independence_test([[30, 10], [20, 40]]).statistic, 2)
    17.26
    """
    tally = Tally.of(data, 1, transitions, step, weights)
    return tally.reported(*_independence(tally, method, seed))


def _independence(tally: Tally, method: str, seed: Any) -> tuple[Any, ...]:
    counts, allowed, notes = tally.matrix(), tally.moves.allowed, []
    if tally.moves.declared is None and not counts.trace():
        allowed = ~np.eye(len(counts), dtype=bool)
        notes.append("No state is ever repeated, so staying is taken to be impossible.")
    name = "independence of successive states"
    if allowed.all():
        return (contingency.independence(counts, f"Test of {name}", method=method, seed=seed),)
    name = f"Test of quasi-{name}"
    return contingency.quasi_independence(counts, allowed, name, method=method, seed=seed), *notes


def stationarity_test(
    data: Panel | SquareMatrix,
    periods: int | str | Sequence[float] | None = None,
    *,
    order: int = 1,
    transitions: Transitions | None = None,
    step: float | None = None,
    weights: Frequency | None = None,
    method: str = "auto",
    seed: Seed = 0,
) -> TestResult:
    """Test whether the transition probabilities are the same in every period.

    A transition belongs to the period of the wave that it starts from.

    Parameters
    ----------
    data
        A `Panel`.
    periods
        A number of equal runs of waves, a list of the times or dates at which a new period begins,
        or a column. By default each wave is a period, unless there are too few subjects, as with
        one long sequence.
    order
        How many earlier states the next depends on.
    transitions
        The transitions allowed in one step; by default, all.
    step
        The time between waves; by default, the commonest gap.
    weights
        `Frequency(column)`, for rows that stand for several subjects.
    method
        "chi-square", "simulated", or "auto", which simulates if the table is sparse.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Anderson and Goodman (1957). Statistical inference about Markov chains. Annals of Mathematical
    Statistics 28, 89-110.

    Examples
    --------
    >>> import sojourn as sj
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> sj.stationarity_test(jobs).df
    6
    """
    order = as_order(order, least=0)
    tally = Tally.of(data, max(order, 1), transitions, step, weights)
    if isinstance(periods, str):
        tally, period = _grouped(tally, periods)
        note = f"The periods are the {counted(period.max() + 1, 'value')} of {periods!r}."
    else:
        period, note = _periods(tally, periods)
    name = "Test of stationarity over time"
    return tally.reported(
        tally.within_histories(order, period, name, method=method, seed=seed), note
    )


def _periods(tally: Tally, periods: Any) -> tuple[np.ndarray, str]:
    moves = tally.moves
    wave = renumbered(moves.waves.number[moves.ends - 1])
    n_waves = int(wave.max()) + 1
    if periods is None:
        counts = tally.matrix()
        enough = int(counts.sum() // (_PER_CELL * np.count_nonzero(counts)))
        few = counts.sum() < _PER_WAVE * n_waves
        periods = int(np.clip(enough, 2, _MOST_PERIODS)) if few else max(n_waves, 2)
    if isinstance(periods, numbers.Integral) and int(periods) >= 2:
        if int(periods) >= n_waves:
            return wave, "Each wave is a period."
        note = f"The periods are {periods} equal runs of the {n_waves:,} waves."
        return wave * int(periods) // n_waves, note
    panel, step = moves.panel, moves.waves.step
    cuts = _as_times(periods, panel)
    if cuts.ndim != 1 or not cuts.size or not (np.diff(cuts, prepend=-np.inf) > 0).all():
        raise ModelError(
            f"periods should be a number from 2, a column, or increasing times, not {periods!r}."
        )
    times = panel.times[moves.ends - 1]
    # Two calendar years may fall short of 2.0 years, so a cut at a whole step allows for that.
    on_step = np.abs(cuts / step - np.rint(cuts / step)) < 1e-3
    slack = np.maximum(on_step * calendar_slack(panel, step), 1e-6 * step)
    period = np.searchsorted(cuts - slack, times)
    if not np.ptp(period):
        raise ModelError(
            f"All the transitions fall in one period: they start between times {times.min():g} "
            f"and {times.max():g}. Give cuts in that "
            f"range{'' if panel.origin is None else ', or dates'}."
        )
    return period, f"New periods begin at {listed(f'{c:g}' for c in cuts)}."


def _as_times(cuts: Any, panel: Panel) -> np.ndarray:
    """Numbers as they are, or dates on the panel's clock. Anything else gives no times."""
    try:
        if panel.origin is None or not panel.time_unit or all(is_number(label(c)) for c in cuts):
            return np.array(cuts, dtype=float)
        dates = pd.DatetimeIndex(pd.to_datetime(list(cuts), format="ISO8601"))
        dates = dates if dates.tz else dates.tz_localize(panel.origin.tz)
        return np.asarray(
            (dates - panel.origin) / pd.Timedelta(days=columns.DAYS_IN[panel.time_unit])
        )
    except (TypeError, ValueError):
        return np.empty(0)


def homogeneity_test(
    data: Panel | SquareMatrix,
    by: str | Sequence[str],
    *,
    order: int = 1,
    transitions: Transitions | None = None,
    step: float | None = None,
    weights: Frequency | None = None,
    method: str = "auto",
    seed: Seed = 0,
) -> TestResult:
    """Test whether groups share one transition matrix.

    Parameters
    ----------
    data
        A `Panel`.
    by
        A column or several, read at the wave that a transition starts from. With the id, this tests
        whether subjects differ.
    order
        How many earlier states the next depends on.
    transitions
        The transitions allowed in one step; by default, all.
    step
        The time between waves; by default, the commonest gap.
    weights
        `Frequency(column)`, for rows that stand for several subjects.
    method
        "chi-square", "simulated", or "auto", which simulates if the table is sparse.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Anderson and Goodman (1957). Statistical inference about Markov chains. Annals of Mathematical
    Statistics 28, 89-110.

    Examples
    --------
    >>> import sojourn as sj
    >>> waves = sj.ageing_cohort(500)
    >>> sj.homogeneity_test(waves, "sex").df
    2
    """
    order, names = as_order(order, least=0), [by] if isinstance(by, str) else list(by)
    tally, group = _grouped(Tally.of(data, max(order, 1), transitions, step, weights), *names)
    name = f"Test of homogeneity over {listed(names)}"
    result = tally.within_histories(order, group, name, method=method, seed=seed)
    return tally.reported(
        replace(result, details={**result.details, "groups": int(group.max()) + 1})
    )


def _grouped(tally: Tally, *names: str) -> tuple[Tally, np.ndarray]:
    moves, group = tally.moves, np.zeros(len(tally.moves.ends), dtype=np.int64)
    for name in names:
        is_text = (
            moves.table.dtype(name).kind == "O" and moves.table.resolve(name) != moves.panel.id
        )
        codes = (as_groups if is_text else columns.groups)(moves.table, name)[0]
        moves = moves.without(codes < 0, f"with a missing value of {name}")
        group = renumbered((group * (codes.max() + 1) + codes)[codes >= 0])
    return replace(tally, moves=moves), group


def matrix_test(
    data: Panel | SquareMatrix,
    matrix: SquareMatrix | DiscreteProcess,
    *,
    step: float | None = None,
    weights: Frequency | None = None,
    method: str = "auto",
    seed: Seed = 0,
) -> TestResult:
    """Test whether the data come from a given one-step matrix.

    Parameters
    ----------
    data
        A `Panel`, or a square table of transition counts.
    matrix
        A `DiscreteProcess` or anything that makes one. The rows and columns of a bare array are the
        data's states, in order. A transition that it gives probability 0 makes the p-value 0.
    step
        The time between waves; by default, the commonest gap.
    weights
        `Frequency(column)`, for rows that stand for several subjects.
    method
        "chi-square", "simulated", or "auto", which simulates if the table is sparse.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Anderson and Goodman (1957). Statistical inference about Markov chains. Annals of Mathematical
    Statistics 28, 89-110.

    Examples
    --------
    >>> import sojourn as sj
    >>> round(sj.matrix_test([[30, 10], [20, 40]], [[0.7, 0.3], [0.4, 0.6]]).pvalue, 2)
    0.44
    """
    tally = Tally.of(data, 1, None, step, weights)
    seen = tally.moves.states
    if isinstance(matrix, DiscreteProcess):
        matrix = matrix.transition_matrix(matrix.step)
    is_bare = not hasattr(matrix, "keys")
    stack, states = as_matrices(matrix, seen if is_bare else None)
    own = [state_index(state, states) for state in seen]
    counts = np.zeros(stack.shape[1:])
    counts[np.ix_(own, own)] = tally.matrix()
    name = "Test of a given transition matrix"
    result = contingency.given_probabilities(counts, stack[0], name, method=method, seed=seed)
    ruled_out = [states[i] + ARROW + states[j] for i, j in np.argwhere(counts * (stack[0] == 0))]
    notes = [f"The matrix is read in the order {listed(states, 12)}."] * is_bare
    notes += (
        [f"The data hold {listed(ruled_out)}, which the matrix rules out."] if ruled_out else []
    )
    return tally.reported(result, *notes)
