"""The per-move matrix behind an observed transition matrix, or why there is none."""

from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.sequences import without_totals
from sojourn.errors import DataError
from sojourn.notes import option, warn
from sojourn.processes.counts.forms import Form
from sojourn.processes.discrete import as_matrices
from sojourn.wording import listed

_ROUNDING = 1e-9
_PRINTED = 0.03  # how far from 1 a row of rounded shares may sum
_NEAREST = f"Ask for the nearest valid matrix instead, with {option('nearest', True)}."


def observed_matrix(observed: Any) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """Shares or counts as a transition matrix, each row's total, and the states."""
    try:
        observed = without_totals(observed) if isinstance(observed, pd.DataFrame) else observed
        cells = np.array(observed, dtype=float)
    except (TypeError, ValueError):
        cells = np.empty(0)
    if cells.ndim != 2 or not (np.isfinite(cells).all() and (cells >= 0).all()):
        raise DataError("The observed matrix should be a square table of shares or counts.")
    totals = cells.sum(axis=1)
    off = np.abs(totals - 1)
    if not totals.all() or (off.max() > _PRINTED and totals.max() < 2):
        row = int(totals.argmin() if not totals.all() else off.argmax())
        raise DataError(
            f"Row {row + 1} of the observed matrix sums to {totals[row]:.4g}. Each row is a state "
            "moved from, and holds counts or shares that sum to 1."
        )
    if 1e-6 < off.max() <= _PRINTED:
        message = "Each row of the observed matrix was divided by its sum, which was not quite 1."
        warn(message)
    shares = cells / totals[:, None]
    labelled = isinstance(observed, pd.DataFrame)
    stack, states = as_matrices(pd.DataFrame(shares, *observed.axes) if labelled else shares)
    return stack[0], totals, states


def principal_solution(form: Form, observed: np.ndarray, time: float) -> np.ndarray | None:
    """The real M that gives `observed` on the principal branch, valid or not; None if none."""
    with np.errstate(all="ignore"):
        leaving = form.leaving(observed, time)
        if not np.abs(leaving.imag).max() < _ROUNDING or not np.abs(leaving).max() < 1e8:
            return None
        is_solution = np.abs(form.matrix(leaving.real, time) - observed).max() < 1e-8
    return np.eye(len(observed)) - leaving.real if is_solution else None


def exact_matrix(
    form: Form, observed: np.ndarray, time: float, states: tuple[str, ...]
) -> np.ndarray:
    """The principal solution if it is a transition matrix; otherwise an error that says why not."""
    solution = principal_solution(form, observed, time)
    if solution is not None and solution.min() > -_ROUNDING:
        return np.maximum(solution, 0.0)
    roots = np.linalg.eigvals(observed)
    real = np.sort(roots.real[np.abs(roots.imag) < 1e-9])
    floor = form.never_moving
    # Only real, distinct eigenvalues rule out the other branches of the matrix functions.
    certain = len(real) == len(roots) and (np.diff(real) > 1e-7).all()
    if len(real) and real[0] <= floor + 1e-12:
        share = f", the share who never move ({floor:.3g})" if floor else " 0"
        reason = f"it has an eigenvalue of {real[0]:.3g}, and each must be above{share}"
    elif solution is None:
        reason = "the equation has no real principal solution"
    else:
        negative = np.argwhere(solution < -_ROUNDING)
        cells = [f"{states[r]}->{states[s]} ({solution[r, s]:.3g})" for r, s in negative]
        reason = f"the solution has negative probabilities for {listed(cells)}"
        if (negative[:, 0] == negative[:, 1]).all():
            reason += ", so the law has too few moves for the movement seen"
    opening = "No per-move matrix gives" if certain else "No per-move matrix was found that gives"
    doubt = (
        " With complex or repeated eigenvalues, another branch might hold one."
        if not certain
        else ""
    )
    raise DataError(f"{opening} the observed matrix under this law: {reason}.{doubt} {_NEAREST}")


def nearest_matrix(form: Form, observed: np.ndarray, totals: np.ndarray, time: float) -> np.ndarray:
    """The valid M of greatest likelihood, with the rows of `observed` weighted by `totals`."""
    from scipy.optimize import minimize

    solution = principal_solution(form, observed, time)
    if solution is not None and solution.min() > -_ROUNDING:
        return np.maximum(solution, 0.0)
    size, each = len(observed), np.eye(len(observed))
    counts = observed * (totals / totals.sum())[:, None]

    def loss(cells: np.ndarray) -> tuple[float, np.ndarray]:
        cells = cells.reshape(size, size)
        sums = cells.sum(axis=1, keepdims=True)
        leaving = each - cells / sums
        fitted = np.maximum(form.matrix(leaving, time), 1e-12)
        # A matrix function's derivative is the corner of the function of a block matrix.
        pull = counts / fitted
        paired = np.block([[leaving.T, -pull / pull.max()], [0 * each, leaving.T]])
        slope = form.matrix(paired, time)[:size, size:] * pull.max()
        slope = (slope - (slope * cells / sums).sum(axis=1, keepdims=True)) / sums
        # The penalty only settles the rows' scale, which the likelihood ignores.
        value = ((sums - 1) ** 2).sum() - (counts * np.log(fitted)).sum()
        return float(value), np.ravel(2 * (sums - 1) - slope)

    start = np.ravel(0.9 * observed + 0.1 / size)
    settings = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 5000}
    best = minimize(loss, start, jac=True, bounds=[(1e-14, None)] * size**2, options=settings).x
    best = np.where(best > 1e-13, best, 0.0).reshape(size, size)
    return np.asarray(best / best.sum(axis=1, keepdims=True))
