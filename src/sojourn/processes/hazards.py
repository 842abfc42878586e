"""The hazard of each transition along a process, for a subject who is still in its source."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from sojourn.data.graph import edges
from sojourn.errors import ModelError
from sojourn.processes.continuous import ContinuousProcess
from sojourn.processes.phased import PhasedProcess
from sojourn.processes.piecewise import PiecewiseProcess
from sojourn.processes.process import Process
from sojourn.processes.smooth import SmoothProcess

_PANELS = 24  # of a quadrature
_STEP = 1e-4  # of a difference quotient, relative to the time


@runtime_checkable
class HasLaws(Protocol):
    def cumulative_hazards(
        self, source: np.ndarray, target: np.ndarray, times: np.ndarray
    ) -> np.ndarray:
        """As (rows, times, transitions)."""


def hazards(
    process: Process, transitions: Sequence[str], times: np.ndarray, cumulative: bool
) -> np.ndarray:
    """As (rows, times, transitions), at increasing finite times."""
    source, target = edges(transitions, process.states)
    if isinstance(process, HasLaws):
        if cumulative:
            return process.cumulative_hazards(source, target, times)
        # At time 0, where it may be infinite, the hazard is that of the first instant.
        at = np.maximum(times, 1e-6 * (times[-1] or 1.0))
        grid, back = np.unique(np.outer([1 - _STEP, 1 + _STEP], at), return_inverse=True)
        before, after = np.swapaxes(
            process.cumulative_hazards(source, target, grid)[:, back.reshape(2, -1)], 0, 1
        )
        return np.asarray((after - before) / (2 * _STEP * at[:, None]))
    if not cumulative:
        return _rates(process, source, target, times)
    inner = process.latent if isinstance(process, PhasedProcess) else process
    cuts = np.empty(0)
    if isinstance(inner, PiecewiseProcess | SmoothProcess):
        cuts = inner.cuts - (inner.origins[:, None] if isinstance(inner, SmoothProcess) else 0.0)
    panels = times[-1] * np.linspace(0, 1, _PANELS + 1) ** 3
    bounds = np.unique([*panels, *times, *np.clip(np.unique(cuts), 0, times[-1])])
    x, w = np.polynomial.legendre.leggauss(4)
    halves = np.diff(bounds)[:, None] / 2
    if not len(halves):
        return np.zeros((process.n_rows, len(times), len(source)))
    rates = _rates(process, source, target, (bounds[:-1, None] + halves * (1 + x)).ravel())
    sums = np.einsum("npkj,pk->npj", rates.reshape(len(rates), -1, len(x), len(source)), halves * w)
    return np.pad(sums.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))[:, np.searchsorted(bounds, times)]


def _rates(
    process: Process, source: np.ndarray, target: np.ndarray, times: np.ndarray
) -> np.ndarray:
    if not isinstance(process, PhasedProcess):
        return _flows(process, times)[..., source, target]
    # Over the phases that a sojourn begun at time 0 has reached.
    group, size = process.group, len(process.states)
    into = _flows(process.latent, times) @ np.eye(size)[group]
    rates = np.empty((process.n_rows, len(times), len(source)))
    for state in np.unique(source):
        own, first = group == state, np.eye(len(group))[np.argmax(group == state)]
        held = process.latent.stopped_at(~own).occupancies(first, times)[..., own]
        means = np.einsum("ntp,ntps->nts", held, into[:, :, own]) / held.sum(axis=2)[..., None]
        rates[..., source == state] = means[..., target[source == state]]
    return rates


def _flows(process: Process, times: np.ndarray) -> np.ndarray:
    """The rates (rows, times, K, K) of a Markov process in continuous time."""
    if isinstance(process, ContinuousProcess):
        flows = process.flows
        return np.broadcast_to(flows[:, None], (len(flows), len(times), *flows.shape[1:]))
    if isinstance(process, PiecewiseProcess):
        period = (process.cuts[:, None] <= times[:, None]).sum(axis=2)
        each = np.array([piece.flows for piece in process.pieces])
        return np.asarray(each[period, np.arange(process.n_rows)[:, None]])
    if isinstance(process, SmoothProcess):
        return np.stack([process.piece_at(time).flows for time in times.tolist()], axis=1)
    raise ModelError("Hazards need a model in continuous time with one rate for each transition.")
