"""The quantities that a multi-state fit tabulates, as functions of its predictors."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sojourn.formulas.path import PERIOD, CovariatePath, Predictors

if TYPE_CHECKING:
    from sojourn.models.multistate.fit import MultiStateFit


def of_rates(
    fit: "MultiStateFit",
    at: CovariatePath,
    function: Callable[[np.ndarray], np.ndarray],
    labels: dict[str, Any],
    level: float,
    link: str = "log",
) -> pd.DataFrame:
    """A table of some function of the transitions' rates, in each period."""
    cuts = fit.model.cuts
    within = np.array([-np.inf, *cuts]) if cuts else np.zeros(1)

    def values(predictors: Predictors) -> np.ndarray:
        logs = predictors.at(np.zeros(len(within), dtype=np.intp), within)
        return np.concatenate([function(rates) for rates in np.exp(list(logs.values())).T])

    if cuts:
        numbers = np.repeat(np.arange(len(within)) + 1, len(next(iter(labels.values()))))
        labels = {PERIOD: numbers, **{k: list(v) * len(within) for k, v in labels.items()}}
    return fit.tabled(at, values, labels, link, level)


def rates(fit: "MultiStateFit", at: CovariatePath, level: float) -> pd.DataFrame:
    return of_rates(fit, at, np.asarray, {"transition": fit.space.moves}, level)


def mean_sojourns(fit: "MultiStateFit", at: CovariatePath, level: float) -> pd.DataFrame:
    space, left = fit.space, np.flatnonzero(~fit.space.absorbing)

    def means(rates: np.ndarray) -> np.ndarray:
        reached, lengths = space.passage(rates)
        return space.lumped(reached * lengths)[left]

    return of_rates(fit, at, means, {"state": [fit.states[state] for state in left]}, level)


def phase_means(fit: "MultiStateFit", at: CovariatePath, level: float) -> pd.DataFrame:
    space = fit.space
    phases = np.flatnonzero(np.bincount(space.group)[space.group] > 1)
    earlier = np.tril(space.group[:, None] == space.group)[np.ix_(phases, phases)]

    def shares(rates: np.ndarray) -> np.ndarray:
        reached, lengths = space.passage(rates)
        exits = np.bincount(space.source, rates * space.visible, len(lengths))
        return np.asarray(reached[phases] * lengths[phases] * exits[phases])

    def means(rates: np.ndarray) -> np.ndarray:
        return np.asarray(earlier @ space.passage(rates)[1][phases])

    names = [space.latent[phase] for phase in phases]
    tables = [
        of_rates(fit, at, function, {"phase": names, "of": [of] * len(names)}, level, link)
        for of, function, link in (("share", shares, "logit"), ("mean stay", means, "log"))
    ]
    return pd.concat(tables, ignore_index=True)
