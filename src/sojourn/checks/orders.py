"""Chains of several orders, compared on the same transitions."""

import numpy as np
import pandas as pd

from sojourn.arguments import SquareMatrix
from sojourn.checks.tally import Tally
from sojourn.data.panel import Panel
from sojourn.data.weights import Frequency
from sojourn.models.chains.mixture import MixtureTransition
from sojourn.models.chains.moves import as_order
from sojourn.results.refits import quiet_fit


def compare_orders(
    data: Panel | SquareMatrix,
    max_order: int = 3,
    *,
    mixtures: bool = False,
    step: float | None = None,
    weights: Frequency | None = None,
) -> pd.DataFrame:
    """Log-likelihood, AIC and BIC of the chains of order 0 to `max_order`; lower is better.

    A transition that nobody makes costs no parameter; one that only some histories lack does.

    Parameters
    ----------
    data
        A `Panel`, or a square table of transition counts.
    max_order
        All the chains explain the same transitions: those with this many waves before them.
    mixtures
        Add Raftery's model of each order from 2.
    step
        The time between waves; by default, the commonest gap.
    weights
        `Frequency(column)`, for rows that stand for several subjects.

    Returns
    -------
    pandas.DataFrame
        model, order, parameters, loglik, aic, bic and n.

    Examples
    --------
    >>> import sojourn as sj
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> sj.compare_orders(jobs, 2)["parameters"].tolist()
    [1, 2, 4]
    """
    depth = as_order(max_order, "max_order")
    tally = Tally.of(data, depth, None, step, weights)
    rows, (moves, copies) = [], tally.moves.weighted(tally.weights)
    for order in range(depth + 1):
        _, histories, counts = moves.tallied(order, copies)
        probabilities, seen = counts / counts.sum(axis=1, keepdims=True), counts > 0
        size = (moves.made[histories[:, -1]] if order else seen).sum() - len(counts)
        rows.append(("chain", order, size, counts[seen] @ np.log(probabilities[seen])))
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
