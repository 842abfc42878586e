"""A Pearson-type test of the transitions between consecutive visits, with a bootstrap p-value."""

import numbers
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.arguments import Seed
from sojourn.checks.result import TestResult
from sojourn.checks.visits.observed import Visits
from sojourn.checks.visits.replicas import Replicas, counted_visits, settled_model
from sojourn.data.intervals import Intervals
from sojourn.errors import ModelError, SojournError
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.estimation.resampling import as_count
from sojourn.estimation.search import Control
from sojourn.processes.markov import MarkovProcess
from sojourn.processes.piecewise import PiecewiseProcess
from sojourn.results.records import is_among
from sojourn.results.states import StateFit

_SIMULATED = 4  # panels that stand in for expected counts which have no formula
_MOST_GROUPS = 20
_LARGE = 20_000  # observations, past which refits are slow


class Cells(NamedTuple):
    """Counts by (time, length, covariate, from, to). The last length group is for exact entries."""

    observed: np.ndarray
    expected: np.ndarray

    @property
    def used(self) -> np.ndarray:
        return np.asarray((self.expected > 0) | (self.observed > 0))

    @property
    def statistic(self) -> float:
        observed, expected = self.observed[self.used], self.expected[self.used]
        return float(((observed - expected) ** 2 / np.maximum(expected, 1e-12)).sum())


def pearson_test(
    fit: StateFit,
    *,
    time_groups: int = 3,
    length_groups: int = 2,
    covariate_groups: int = 2,
    replicates: int | None = None,
    seed: Seed = 0,
) -> TestResult:
    """Compare the observed and expected transitions between visits, in groups of like intervals.

    Intervals are grouped by quantiles of their end time, then of their length, then of the total
    rate that their covariates give. The statistic is not chi-square, so the p-value comes from
    simulating under the data's visit pattern and refitting. `table` has every cell.

    An interval that ends in an exact death has no scheduled length. So moves among the living are
    compared given survival, and deaths with the hazard summed over the time at risk.

    Parameters
    ----------
    fit
        A fitted model.
    time_groups, length_groups, covariate_groups
        The number of quantile groups of each.
    replicates
        How many data sets to simulate. By default, as many as settle the verdict at the 5% level:
        32 to 999, or to 199 past 20,000 observations.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Aguirre-Hernandez and Farewell (2002). A Pearson-type goodness-of-fit test for stationary and
    time-continuous Markov regression models. Statistics in Medicine 21, 1899-1911.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> sj.pearson_test(fit, replicates=19).method
    'parametric bootstrap'
    """
    sizes = time_groups, length_groups, covariate_groups
    if not all(isinstance(n, numbers.Integral) and 1 <= n <= _MOST_GROUPS for n in sizes):
        raise ModelError(f"Numbers of groups should be whole, from 1 to {_MOST_GROUPS}.")
    replicas = Replicas(fit, "A Pearson test")
    most = 199 if fit.n_obs > _LARGE else 999
    plan = MonteCarlo.for_refits(
        replicates if replicates is None else as_count(replicates), seed, most
    )
    cells = _cells(replicas, fit, replicas.like, sizes, plan.rng)
    if not cells.used.any():
        raise ModelError("No two consecutive visits both record a state, so there are no moves.")
    null = plan.by_refits(cells.statistic, partial(_replicate, replicas, sizes), "Pearson test")
    # A row of moves has a fixed total, which the deaths in a stretch of time at risk do not.
    free = int(cells.used.sum() - cells.used[:, :-1].any(axis=-1).sum())
    details = {
        "replicates": len(null.values),
        "failed refits": null.failed,
        "mean under the model": float(null.values.mean()),
        "df_lower": max(free - fit.n_params, 0),
        "df_upper": free,
    }
    table = _table(fit, cells)
    return TestResult(
        "Pearson-type test of fit",
        cells.statistic,
        np.nan,
        null.pvalue,
        "parametric bootstrap",
        details,
        table,
        null.notes,
    )


def _replicate(replicas: Replicas, sizes: tuple[int, ...], seed: int) -> float | None:
    rng, fit = np.random.default_rng(seed), replicas.fit
    panel = replicas.simulate(rng)
    options = replicas.options | {"cluster": False, "control": Control(restarts=0, diagnose=False)}
    try:
        refit = settled_model(fit).fit(panel, **options, start=replicas.start)
        kept = counted_visits(refit, panel)
        return _cells(replicas, refit, kept, sizes, rng).statistic if refit.converged else None
    except SojournError:
        return None


def _cells(
    replicas: Replicas,
    fit: StateFit,
    kept: Intervals,
    sizes: tuple[int, ...],
    rng: np.random.Generator,
) -> Cells:
    visits = Visits.of(kept, replicas.weight)
    before, after = visits.intervals()
    shape = (sizes[0], sizes[1] + 1, sizes[2], *[len(fit.states)] * 2)
    if not (after.codes >= 0).any():
        return Cells(np.zeros(shape), np.zeros(shape))
    if fit.dynamics.sees_states:
        process = fit.process_from(fit.at_estimate(fit.path(before.table, before.times)))
        if isinstance(process, MarkovProcess | PiecewiseProcess):
            return _by_formula(fit, process, before, after, shape)
    simulate = fit.simulator(kept)
    drawn = (counted_visits(fit, simulate(rng)) for _ in range(_SIMULATED))
    simulated = [Visits.of(one, replicas.weight).intervals() for one in drawn]
    pairs = [(a.take(b.codes >= 0), b.take(b.codes >= 0)) for a, b in [(before, after), *simulated]]
    return _by_simulation(pairs, shape)


def _by_formula(
    fit: StateFit,
    process: MarkovProcess | PiecewiseProcess,
    before: Visits,
    after: Visits,
    shape: tuple[int, ...],
) -> Cells:
    gaps, each = after.times - before.times, np.eye(len(fit.states))
    if process.step:
        gaps = np.rint(gaps / process.step) * process.step
    probabilities = process.advance(each[before.codes], gaps)[0]
    total_rate = getattr(process, "pieces", [process])[0].flows.sum(axis=(1, 2))
    exact = is_among(np.arange(len(each)), fit.dynamics.exact, fit.states)
    alive = np.maximum(probabilities[:, ~exact].sum(axis=1), 1e-300)
    entered = (after.codes >= 0) & exact[np.maximum(after.codes, 0)]
    visited, cells = (after.codes >= 0) & ~entered, Cells(np.zeros(shape), np.zeros(shape))

    groups = _groups([after.times[visited], gaps[visited], total_rate[visited]], _sizes(shape))
    where, weights = (*groups, before.codes[visited]), before.weights[visited]
    np.add.at(cells.observed, (*where, after.codes[visited]), weights)
    given_alive = probabilities[visited] * ~exact * (weights / alive[visited])[:, None]
    rows = np.ravel_multi_index(where, shape[:-1])
    for state, column in enumerate(given_alive.T):
        cells.expected.reshape(-1, len(each))[:, state] = np.bincount(
            rows, column, np.prod(shape[:-1])
        )
    if exact.any():
        time, covariate = _groups([before.times, total_rate], [shape[0], shape[2]])
        place: Any = time, -1, covariate, before.codes, exact.argmax()
        at_risk = probabilities[:, exact].sum(axis=1) > 0
        np.add.at(cells.observed, place, before.weights * entered)
        np.add.at(cells.expected, place, before.weights * at_risk * np.abs(np.log(alive)))
    return cells


def _by_simulation(panels: list[tuple[Visits, Visits]], shape: tuple[int, ...]) -> Cells:
    """Expected shares from the first panel pooled with the simulated ones, so that none is 0."""
    columns = [(b.times, b.times - a.times, a.codes, b.codes, a.weights) for a, b in panels]
    times, gaps, origin, destination, weights = map(np.concatenate, zip(*columns, strict=True))
    place: Any = (*_groups([times, gaps], _sizes(shape)[:2]), 0, origin, destination)
    observed, pooled = np.zeros(shape), np.zeros(shape)
    np.add.at(observed, place, weights * (np.arange(len(times)) < len(panels[0][0].times)))
    np.add.at(pooled, place, weights)
    shares = pooled / np.maximum(pooled.sum(axis=-1, keepdims=True), 1e-300)
    return Cells(observed, shares * observed.sum(axis=-1, keepdims=True))


def _sizes(shape: tuple[int, ...]) -> list[int]:
    return [shape[0], shape[1] - 1, shape[2]]


def _groups(keys: list[np.ndarray], sizes: list[int]) -> list[np.ndarray]:
    """Quantile groups of each key within those of the keys before it, closed on the left."""
    outer, groups = np.zeros(len(keys[0]), dtype=np.intp), []
    for key, size in zip(keys, sizes, strict=True):
        own, slack = np.zeros(len(key), dtype=np.intp), 1e-9 * np.abs(key).max(initial=0.0)
        for number in np.unique(outer):
            values = key[rows := outer == number]
            edges = np.quantile(values, np.arange(1, size) / size) - slack
            # Ties at the minimum make a group of their own.
            own[rows] = np.searchsorted(np.unique(np.maximum(edges, values.min() + slack)), values)
        outer = outer * size + own
        groups.append(own)
    return groups


def _table(fit: StateFit, cells: Cells) -> pd.DataFrame:
    time, length, covariate, origin, destination = np.nonzero(cells.used)
    observed, expected = cells.observed[cells.used], cells.expected[cells.used]
    states, is_entry = np.array(fit.states, dtype=object), length == cells.used.shape[1] - 1
    n_times, n_lengths, n_rates = cells.used.shape[:3]
    return pd.DataFrame(
        {
            "time_group": _named(time, n_times, "early", "middle", "late"),
            "length_group": _named(length, n_lengths - 1, "short", "medium", "long"),
            "covariate_group": _named(
                covariate, n_rates, "low rates", "medium rates", "high rates"
            ),
            "from": states[origin],
            "to": np.where(is_entry, " or ".join(fit.dynamics.exact), states[destination]),
            "observed": observed if (observed % 1).any() else observed.astype(int),
            "expected": expected,
            "residual": (observed - expected) / np.sqrt(np.maximum(expected, 1e-12)),
        }
    )


def _named(groups: np.ndarray, count: int, low: str, middle: str, high: str) -> pd.Categorical:
    """Quantile groups in words, in order. One past the last, or an only one, is "all"."""
    count = int(groups[groups < count].max(initial=0)) + 1
    between = [middle] if count == 3 else [f"{middle} {k}" for k in range(1, count - 1)]
    names = [low, *between, high, "all"] if count > 1 else ["all"]
    return pd.Categorical.from_codes(
        np.minimum(groups, len(names) - 1), pd.Index(names), ordered=True
    )
