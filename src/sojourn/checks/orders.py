"""Chains of several orders, compared on the same transitions."""

from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.tally import Tally
from sojourn.data.weights import Frequency
from sojourn.models.chains.mixture import MixtureTransition
from sojourn.models.chains.moves import as_order
from sojourn.results.refits import quiet_fit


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
    Raftery's model of each order from 2. A move that nobody makes costs no parameter; one that
    only some histories lack does.
    """
    depth = as_order(max_order, "max_order")
    tally = Tally.of(data, depth, None, step, weights)
    rows, (moves, copies) = [], tally.moves.weighted(tally.weights)
    for order in range(depth + 1):
        _, histories, counts = moves.tallied(order, copies)
        chances, seen = counts / counts.sum(axis=1, keepdims=True), counts > 0
        size = (moves.made[histories[:, -1]] if order else seen).sum() - len(counts)
        rows.append(("chain", order, size, counts[seen] @ np.log(chances[seen])))
    for order in range(2, depth + 1) if mixtures else ():
        model = MixtureTransition(order, step=step, condition_on=depth, gaps="drop")
        fit = quiet_fit(model, tally.moves.kept.source, weights=tally.weights)
        size = order - 1 + np.maximum((moves.made | (fit.matrix > 0)).sum(axis=1) - 1, 0).sum()
        rows.append(("mixture", order, size, fit.loglik if fit.converged else np.nan))
    tally.warn()
    table = pd.DataFrame(rows, columns=["model", "order", "parameters", "loglik"])
    deviance, n = -2 * table["loglik"], int(counts.sum())
    return table.assign(
        aic=deviance + 2 * table["parameters"], bic=deviance + np.log(n) * table["parameters"], n=n
    )
