"""The classic diagnostic: a Markov chain leaves too few people in the state where they began."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.mobility.stayers import fit_like
from sojourn.data import columns
from sojourn.data.columns import missing
from sojourn.data.graph import reachable
from sojourn.data.panel import Panel, as_panel
from sojourn.data.waves import Waves, thinned
from sojourn.errors import DataError, ModelError
from sojourn.estimation.proportions import wilson_interval
from sojourn.models.mobility.fit import MixtureFit
from sojourn.models.mobility.model import ContinuousMoverStayer, MoverStayer
from sojourn.processes.process import Process
from sojourn.results.fit import Fit
from sojourn.results.records import refuse_design, weight_column
from sojourn.results.refits import quiet_fit
from sojourn.results.states import StateFit

FIXED_COLUMNS = ("state", "time", "n", "observed", "lower", "upper")
_MOST_TIMES, _BANDS, _GRID = 40, 8, 200
_MOST_ROWS = 2000  # subjects from each state that covariates are averaged over


Predicting = StateFit | Process


def diagonal_table(
    panel: Panel,
    fits: Predicting | Sequence[Predicting] | Mapping[str, Predicting] | None = None,
    *,
    level: float = 0.95,
) -> pd.DataFrame:
    """The proportion in their first state at each time since entry: observed, and predicted.

    Irregular times are grouped in bands. Records end on absorption, so all proportions are among
    those not absorbed. Covariates keep their values at entry.

    Parameters
    ----------
    panel
        The visits.
    fits
        A fit of states or a process, a list of them, or a dict by name.
    level
        The confidence level of the intervals.

    Returns
    -------
    pandas.DataFrame
        With a column for the Markov model, and then one for each of `fits`.

    Examples
    --------
    >>> import sojourn as sj
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> sj.diagonal_table(jobs).columns.tolist()
    ['state', 'time', 'n', 'observed', 'lower', 'upper', 'Markov']
    """
    panel, models = as_panel(panel), _named(fits)
    mixtures = [fit for fit in models.values() if isinstance(fit, MixtureFit)]
    markov = (
        fit_like(mixtures[0], mixtures[0].model.markov(), panel)
        if mixtures
        else _plain_markov(panel)
    )
    models = {"Markov": markov, **models}
    states, alive = markov.states, markov.graph.allowed.any(axis=1)
    codes, step = panel.codes_in(states)[0], markov.clock.step
    clock = Waves.of(panel, step).number * step if step else panel.times

    visits = np.flatnonzero(codes >= 0)
    opens = np.diff(panel.subject[visits], prepend=-1) != 0
    entry = visits[opens][np.cumsum(opens) - 1]
    needed = [
        c for fit in models.values() if isinstance(fit, StateFit) for c in fit.process_columns
    ]
    used = ~opens & alive[codes[visits]] & ~missing(panel.table, dict.fromkeys(needed))[entry]
    # From a state that leads only to absorption, everyone who is still seen is still there.
    used &= ((reachable(markov.graph.allowed) & alive).sum(axis=1) > 1)[codes[entry]]
    visits, entry = visits[used], entry[used]
    if not len(visits):
        raise DataError(
            "Nobody is seen again who could have moved to a state that is not absorbing."
        )
    lags = clock[visits] - clock[entry]
    lags = np.rint(lags / step) * step if step else lags.round(9 - int(np.log10(lags.max())))
    grid, bands = _bands(lags, step)
    weights = _weights(markov, panel)[entry]

    tables = []
    for state in np.unique(codes[entry]):
        own = np.flatnonzero(codes[entry] == state)
        band = np.unique(bands[own], return_inverse=True)[1]
        total = np.bincount(band, weights[own])

        def mean(values: np.ndarray, own: Any = own, band: Any = band, total: Any = total) -> Any:
            return np.bincount(band, weights[own] * values) / total

        observed = mean(codes[visits[own]] == state)
        # A subject seen twice in a band counts once, and unequal weights count for less.
        pairs, repeat = np.unique(entry[own] * len(total) + band, return_inverse=True)
        spread = np.bincount(pairs % len(total), np.bincount(repeat, weights[own]) ** 2)
        size = total if _are_copies(markov) else total**2 / spread
        limits = wilson_interval(observed * size, size, level)
        table = [states[state], mean(lags[own]), np.bincount(band), observed, *limits]
        predicted = {
            name: mean(_predicted(model, panel, states, alive, state, entry[own], lags[own], grid))
            for name, model in models.items()
        }
        tables.append(pd.DataFrame(dict(zip(FIXED_COLUMNS, table, strict=True)) | predicted))
    result = pd.concat(tables, ignore_index=True)
    return result.assign(time=[float(f"{time:.10g}") for time in result["time"]])


def _named(fits: Any) -> dict[str, Any]:
    if isinstance(fits, Mapping):
        named = {str(name): fit for name, fit in fits.items()}
    else:
        named = {}
        for fit in [] if fits is None else fits if isinstance(fits, list | tuple) else [fits]:
            name = fit.title if isinstance(fit, Fit) else "Process"
            named[f"{name} {len(named) + 1}" if name in named else name] = fit
    if not all(isinstance(fit, StateFit | Process) for fit in named.values()):
        raise ModelError("Give fits of states, or processes such as counts_fit.process(per_move).")
    if taken := set(named) & set(FIXED_COLUMNS):
        raise ModelError(f"The table already has a column {taken.pop()!r}. Use another name.")
    return named


def _plain_markov(panel: Panel) -> Any:
    """A chain if the visits are on a grid of waves, and otherwise a process in continuous time."""
    try:
        return quiet_fit(MoverStayer(stayers=None), panel)
    except DataError:
        return quiet_fit(ContinuousMoverStayer(stayers=None), panel)


def _weights(fit: Any, panel: Panel) -> np.ndarray:
    if isinstance(fit, Fit) and fit.sample.weights is not None:
        refuse_design(fit, "The comparison of diagonals")
    if (column := weight_column(fit)) is None:
        return np.ones(len(panel))
    return np.nan_to_num(columns.numbers(panel.table, column))


def _are_copies(fit: Any) -> bool:
    weighting = fit.source.solution.weighting
    return weighting.given is not None and not weighting.sampling


def _bands(lags: np.ndarray, step: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The times to predict at, and the band of each lag."""
    codes, distinct = pd.factorize(lags, sort=True)
    if len(distinct) <= _MOST_TIMES:
        return distinct, codes
    grid = np.append(0.0, np.quantile(distinct, np.linspace(0, 1, _GRID)))
    cuts = np.quantile(lags, np.linspace(0, 1, _BANDS + 1)[1:-1])
    return np.unique(np.rint(grid / step) * step if step else grid), np.searchsorted(cuts, lags)


def _predicted(
    model: Any,
    panel: Panel,
    states: tuple[str, ...],
    alive: np.ndarray,
    state: int,
    entry: np.ndarray,
    lags: np.ndarray,
    grid: np.ndarray,
) -> np.ndarray:
    """For each visit, the probability that one who entered in `state` is there, if not absorbed."""
    rows = np.zeros(len(entry), dtype=np.intp)
    if isinstance(model, StateFit):
        table = None
        if model.process_columns:
            entries, rows = np.unique(entry, return_inverse=True)
            drawn = thinned(entries, _MOST_ROWS)
            table, rows = panel.table.take(drawn), rows * len(drawn) // len(entries)
        model = model.process_from(model.at_estimate(model.path(table)))
    start = model.distribution(states[state])
    probabilities = model.occupancies(start, grid)
    curves = probabilities @ start / (probabilities @ model.mask(np.array(states)[alive]))
    place = np.interp(lags, grid, np.arange(len(grid)))
    below = place.astype(np.intp)
    above, share = np.minimum(below + 1, len(grid) - 1), place - below
    return np.asarray((1 - share) * curves[rows, below] + share * curves[rows, above])
