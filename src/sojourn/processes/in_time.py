"""The process in continuous time for rates that may change on the way."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sojourn.processes.continuous import ContinuousProcess
from sojourn.processes.piecewise import PiecewiseProcess
from sojourn.processes.process import Process
from sojourn.processes.smooth import SmoothProcess

LogRates = Callable[[np.ndarray, np.ndarray], np.ndarray]
_FASTEST = 80.0  # a log rate that no unit of time can tell from infinity


def continuous_process(
    transitions: tuple[str, ...],
    states: tuple[str, ...],
    log_rates: LogRates,
    n_rows: int,
    jumps: np.ndarray,
    is_smooth: bool,
) -> Process:
    """`log_rates(rows, times)` gives (transitions, n). They jump at `jumps`, as (1 or m, jumps),
    where the rows take the m lists in turn. Between those they are constant unless `is_smooth`.
    """
    rows = np.arange(n_rows)
    if len(jumps) > 1:
        jumps = jumps[rows % len(jumps)]
    if is_smooth:
        rates = partial(_capped, log_rates)
        return SmoothProcess(transitions, states, rates, np.zeros(n_rows), jumps)

    def piece(times: np.ndarray) -> ContinuousProcess:
        with np.errstate(over="ignore"):
            rates = np.exp(log_rates(rows, np.broadcast_to(times, n_rows)))
        return ContinuousProcess(dict(zip(transitions, rates, strict=True)), states)

    if not jumps.size:
        return piece(np.zeros(1))
    margin = 1 + np.abs(jumps).max()
    edges = np.column_stack([jumps[:, 0] - margin, jumps, jumps[:, -1] + margin])
    return PiecewiseProcess(
        [piece(middle) for middle in (edges[:, 1:] + edges[:, :-1]).T / 2], jumps
    )


def _capped(log_rates: LogRates, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(log_rates(rows, times), _FASTEST))
