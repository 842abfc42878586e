"""A table that compares several fits of the same responses."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sojourn.arguments import Seed
from sojourn.checks.likelihood_ratio import require_same_responses
from sojourn.errors import ModelError, SojournError
from sojourn.estimation.replicating import reweighted_maximum
from sojourn.estimation.resampling import Groups, map_refits
from sojourn.estimation.solution import Solution
from sojourn.notes import option, warn
from sojourn.results.fit import Fit

_MOST_FOLDS = 1000


def compare(
    fits: Mapping[str, Fit] | Sequence[Fit], *, folds: int | None = 10, seed: Seed = 0
) -> pd.DataFrame:
    """AIC, BIC and cross-validated log-likelihood, with the best AIC first.

    Fits of different rows, weights or observation schemes are refused.

    Parameters
    ----------
    fits
        A list, or a dict by name.
    folds
        Of subjects, or of clusters. None skips cross-validation.
    seed
        For the random numbers.

    Returns
    -------
    pandas.DataFrame
        BIC counts `n_obs`, and is left out for sampling weights. `cv_loglik` sums the
        log-likelihood of each fold under a fit to the others; higher is better. `delta_cv` is its
        shortfall from the best, and `delta_cv_se` the standard error of that over the folds.

    Examples
    --------
    >>> import sojourn as sj
    >>> waves = sj.ageing_cohort(500)
    >>> fits = {terms: sj.TransitionLogit({"0->1": terms}).fit(waves) for terms in ("~ 1", "~ sex")}
    >>> sj.compare(fits, folds=None)["model"].tolist()
    ['~ 1', '~ sex']
    """
    if not isinstance(fits, Mapping):
        listed = fits if isinstance(fits, Sequence) else []
        fits = {f"model {number}": fit for number, fit in enumerate(listed, 1)}
    each = list(fits.values())
    if not each or not all(isinstance(fit, Fit) for fit in each):
        raise ModelError("Give a list of fits, or a dict of them by name.")
    if folds is not None and not (
        isinstance(folds, numbers.Integral) and 2 <= folds <= _MOST_FOLDS
    ):
        raise ModelError(f"folds should be a whole number from 2 to {_MOST_FOLDS:,}, or None.")
    for fit in each:
        require_same_responses(each[0], fit)
    aic, bic = np.array([[fit.aic, fit.bic] for fit in each]).T
    table = pd.DataFrame(
        {
            "model": [str(name) for name in fits],
            "n_params": [fit.n_params for fit in each],
            "loglik": [fit.loglik for fit in each],
            "aic": aic,
            "delta_aic": aic - aic.min(),
            "bic": bic,
            "delta_bic": bic - bic.min(),
        }
    )
    if folds is not None:
        try:
            table = table.assign(**_cross_validated(each, folds, seed))
        except SojournError as error:
            message = f"No cross-validation. {error} Use {option('folds', None)} to skip it."
            warn(message)
    table["problems"] = [", ".join(dict.fromkeys(p.kind for p in fit.problems)) for fit in each]
    return table.sort_values("aic", kind="stable", ignore_index=True)


def _cross_validated(fits: list[Fit], folds: int, seed: Any) -> dict[str, np.ndarray]:
    solutions = [fit.fitted_from("Cross-validation").solution for fit in fits]
    groups = [Groups.of(solution) for solution in solutions]
    if any(not np.array_equal(own.copies, groups[0].copies) for own in groups):
        raise ModelError("The fits do not share their subjects or clusters.")
    held = groups[0].folds(min(folds, groups[0].copies.sum()), seed)
    values = np.array(
        [
            map_refits(_held_out, solution, own, list(held), "cross-validating")
            for solution, own in zip(solutions, groups, strict=True)
        ]
    )
    if failed := int(np.isnan(values).sum()):
        message = f"{failed} of {values.size} refits failed, so some cv_loglik values are missing."
        warn(message)
    totals = values.sum(axis=1)
    with np.errstate(invalid="ignore"):
        shortfalls = values[np.nan_to_num(totals, nan=-np.inf).argmax()] - values
        errors = shortfalls.std(axis=1, ddof=1) * np.sqrt(len(held))
    return {"cv_loglik": totals, "delta_cv": shortfalls.sum(axis=1), "delta_cv_se": errors}


def _held_out(solution: Solution, groups: Groups, held: np.ndarray) -> float:
    """All the data less the training set, which also suits a partial or penalised likelihood."""
    training = groups.weights(groups.copies - held)
    if not (best := reweighted_maximum(solution, training)).converged:
        return np.nan
    objective, u = solution.objective, best.u
    return (objective.value(u) - objective.reweighted(training).value(u)) / solution.weighting.scale
