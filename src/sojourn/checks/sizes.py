"""How many classes or hidden states the data call for."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import entr

from sojourn.arguments import is_count
from sojourn.data.columns import numbers
from sojourn.data.panel import Panel, as_panel
from sojourn.data.weights import Frequency
from sojourn.errors import ModelError
from sojourn.models.chains.logit import TransitionLogit
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.space import every_transition
from sojourn.models.mixture.model import Mixture
from sojourn.models.multistate.model import MultiState
from sojourn.notes import warn
from sojourn.results.refits import quiet_fit
from sojourn.results.source import FitOptions

NOTE = "BIC counts the subjects, n, where compare counts the observations."
_GRAVE = ("not_converged", "degenerate", "small_class")


def compare_sizes(
    model: Mixture | TransitionLogit | MultiState,
    data: Panel,
    sizes: Iterable[int],
    **options: Unpack[FitOptions],
) -> pd.DataFrame:
    """Refit with each number of classes or, for a model without them, of hidden states.

    The likelihood ratio between two sizes is not chi-squared, so choose by BIC and by whether the
    classes make sense.

    Parameters
    ----------
    model
        A `Mixture`, or a model with `Hidden(outcomes, states=...)`.
    data
        The panel.
    sizes
        The numbers to try. 1 is the baseline.
    **options
        As for `Model.fit`.

    Returns
    -------
    pandas.DataFrame
        `size`, `parameters`, `loglik`, `aic`, `bic`, `entropy` and `n`. BIC counts the subjects,
        `n`, and the parameters on a boundary too. `entropy` runs from 0, where the posterior
        probabilities say nothing, to 1, where they are certain.

    Examples
    --------
    >>> import sojourn as sj
    >>> model = sj.Mixture(sj.MarkovChain(), 2)
    >>> sj.compare_sizes(model, sj.ageing_cohort(200), [1])["parameters"].tolist()
    [3]
    """
    sizes, panel, rows = (
        list(sizes) if isinstance(sizes, Iterable) else [],
        as_panel(data),
        list[Any](),
    )
    if not (sizes and all(is_count(size, 1, 100) for size in sizes)):
        raise ModelError("sizes should list whole numbers from 1, as in [1, 2, 3].")
    for size, own in [(int(size), _resized(model, int(size), panel)) for size in sizes]:
        fit = quiet_fit(own, panel, **options)
        if not rows:
            warn(*fit.sample.dropped)
        warn(*(f"With {size}: {p.message}" for p in fit.problems if p.kind in _GRAVE))
        bic = fit.edf * np.log(fit.n_subjects) - 2 * fit.loglik + 0 * fit.bic
        entropy = _entropy(fit, panel, size) if size > 1 else np.nan
        rows.append((size, fit.n_params, fit.loglik, fit.aic, bic, entropy, fit.n_subjects))
    columns = ["size", "parameters", "loglik", "aic", "bic", "entropy", "n"]
    table = pd.DataFrame(rows, columns=columns)
    table.attrs["note"] = NOTE
    return table


def _resized(model: Any, size: int, panel: Panel) -> Any:
    if isinstance(model, Mixture):
        return replace(model, classes=size)
    if not isinstance(hidden := getattr(model, "hidden", None), Hidden):
        raise ModelError("compare_sizes takes a Mixture, or a model with sj.Hidden(..., states=).")
    every = set(every_transition(tuple(hidden.outcomes)))
    if set(model.transitions or every) != every or not isinstance(model.formula, str):
        raise ModelError("To vary the hidden states, allow every move, and give all one formula.")
    if size == 1 and isinstance(model, MultiState):
        # With one state time plays no part, so any step serves.
        return TransitionLogit(hidden=hidden.resized(1), step=float(np.ptp(panel.times)) or 1.0)
    return replace(model, transitions=None, hidden=hidden.resized(size))


def _entropy(fit: Any, panel: Panel, size: int) -> float:
    table, weights = fit.posterior(), fit.sample.weights
    copies = np.ones(len(table))
    if isinstance(weights, Frequency):
        by_row = pd.Series(numbers(panel.table, weights.column), panel.subjects.take(panel.subject))
        copies = by_row.groupby(level=0).first().loc[table["id"]].to_numpy()
    return float(1 - size * np.average(entr(table["probability"]), weights=copies) / np.log(size))
