"""Predictions with intervals, for any model of states."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sojourn.errors import ModelError
from sojourn.processes.process import as_discount, as_times
from sojourn.wording import choices

if TYPE_CHECKING:
    from sojourn.models.states import StateFit

_LINKS = {"occupancy": "logit", "time_in_state": "logit"}


def predict(
    fit: "StateFit",
    quantity: str,
    *,
    times: Any,
    start: Any,
    newdata: Any = None,
    average: bool = False,
    discount: float = 0.0,
    level: float = 0.95,
) -> pd.DataFrame:
    """`"occupancy"` or `"time_in_state"` at `times`, from a state or a distribution `start`.

    Columns: row (its position in `newdata`), time, state, estimate, lower and upper. `average`
    averages over the rows and drops `row`.
    """
    if quantity not in _LINKS:
        raise ModelError(f"Cannot predict {quantity!r}. {choices(quantity, list(_LINKS))}")
    covariates, asked = fit.covariates(newdata), as_times(times)
    ordered, back = np.unique(asked, return_inverse=True)
    bounded = quantity == "occupancy" or bool(np.isfinite(asked).all())
    top = np.where((asked > 0) & bounded & (quantity != "occupancy"), asked, 1.0)[:, None]

    def values(coefficients: np.ndarray) -> np.ndarray:
        process = fit.process_from(covariates.predictors(coefficients))
        initial = process.distribution(start)
        if quantity == "occupancy":
            result = process.occupancies(initial, ordered)
        else:
            result = process.stays(initial, ordered, as_discount(discount))
        return (result.mean(axis=0, keepdims=True) if average else result)[:, back] / top

    axes = {"row": range(1 if average else covariates.n_rows), "time": asked, "state": fit.states}
    labels = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    table = fit.derived(values, dict(labels.items()), "logit" if bounded else "log", level)
    scale = np.resize(np.repeat(top, len(fit.states)), len(table))
    for column in ("estimate", "lower", "upper"):
        table[column] *= scale
    return table.drop(columns=["se", "row"] if average else ["se"])
