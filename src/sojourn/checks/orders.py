"""Chains of several orders, compared on the same transitions."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.tally import Tally
from sojourn.errors import SojournWarning
from sojourn.estimation.weights import Frequency
from sojourn.models.chains.mixture import MixtureTransition
from sojourn.models.chains.moves import as_order


def compare_orders(
    data: Any,
    max_order: int = 3,
    *,
    mixtures: bool = False,
    step: float | None = None,
    weights: Frequency | None = None,
) -> pd.DataFrame:
    """Log-likelihood, AIC and BIC of the chains of order 0 to `max_order`; lower is better.

    All explain the same transitions: those with `max_order` waves before them. `mixtures` adds
    Raftery's model of each order from 2. A probability estimated at 0 is not counted as a
    parameter, so that impossible moves cost nothing.
    """
    depth = as_order(max_order, "max_order")
    tally = Tally.of(data, depth, None, step, weights)
    rows = []
    for order in range(depth + 1):
        counts = tally.counts(0, tally.moves.histories(order)[0])[0]
        chances = counts / counts.sum(axis=1, keepdims=True)
        seen = counts > 0
        rows.append(
            ("chain", order, seen.sum() - len(counts), counts[seen] @ np.log(chances[seen]))
        )
    for order in range(2, depth + 1) if mixtures else ():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SojournWarning)  # weights of 0 are to be expected
            model = MixtureTransition(order, step=step, condition_on=depth)
            fit = model.fit(tally.moves.panel, weights=tally.weights)
        size = (fit.params > 0).sum() - len(fit.shares.rest)
        rows.append(("mixture", order, size, fit.loglik if fit.converged else np.nan))
    tally.warn()
    table = pd.DataFrame(rows, columns=["model", "order", "parameters", "loglik"])
    deviance, n = -2 * table["loglik"], int(counts.sum())
    return table.assign(
        aic=deviance + 2 * table["parameters"], bic=deviance + np.log(n) * table["parameters"], n=n
    )
