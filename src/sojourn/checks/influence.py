"""How much each subject moves a fit."""

import numpy as np
import pandas as pd

from sojourn.estimation.estimate import FREE
from sojourn.models.bouts.cox_fit import BaselineFit
from sojourn.results.fit import Fit
from sojourn.results.records import held_in_memory


def influence(fit: Fit) -> pd.DataFrame:
    """How much each subject moves the estimates.

    The results are one Newton step from the fit, so they understate a subject who alone determines
    a parameter. With frequency weights they are for one copy.

    Parameters
    ----------
    fit
        A fitted model.

    Returns
    -------
    pandas.DataFrame
        A row for each subject, the most influential first. `influence` is `s' V s` for the
        subject's score s and the model-based covariance V: the squared distance, in standard
        errors, that leaving them out moves the estimates. `parameter` moves most, by `shift`
        standard errors.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> len(sj.influence(fit))
    600
    """
    source = held_in_memory(fit, "Influence")
    solution, prepared, estimate = source.solution, source.prepared, fit.estimate
    objective, weighting = solution.objective, solution.weighting
    by_row = prepared.units if weighting.subjects is None else weighting.subjects
    units, first, counts = np.unique(by_row, return_index=True, return_counts=True)
    logliks, scores = objective.likelihood.grouped_scores(
        solution.working,
        np.arange(objective.likelihood.n_units) if weighting.subjects is None else by_row,
        weighting.weights if weighting.sampling else None,
    )
    used = units < len(scores)
    if weighting.given is not None:
        used &= np.bincount(by_row, weighting.given[prepared.units])[units] > 0
    units, table = units[used], prepared.table.take(first[used])
    root = solution.spectrum.root
    whitened = scores[units] @ (objective.coordinates.directions @ root)
    per_error = np.where(np.array(estimate.status) == FREE, 1 / estimate.errors, 0.0)
    shifts = -whitened @ (objective.coordinates.basis @ root).T * per_error
    most = np.abs(shifts).argmax(axis=1)
    who = (
        {"row": table.positions()}
        if table.id is None
        else {"id": table.column(table.id).to_numpy()}
    )
    result = pd.DataFrame(
        {
            **who,
            "rows": counts[used],
            "loglik": logliks[units] / weighting.scale,
            "influence": (whitened**2).sum(axis=1),
            "parameter": np.array(estimate.keys, dtype=object)[most],
            "shift": shifts[np.arange(len(most)), most],
        }
    )
    if isinstance(fit, BaselineFit):  # a partial likelihood is no sum over subjects
        result = result.drop(columns="loglik")
    return result.sort_values("influence", ascending=False, kind="stable", ignore_index=True)
