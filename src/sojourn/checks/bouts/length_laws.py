"""Laws for a state's lengths, compared on one likelihood with censoring and the time grid."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.bouts.series import Series
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.data.bouts import Bouts
from sojourn.errors import SojournWarning
from sojourn.models.bouts.mixture import ExponentialMixture
from sojourn.models.bouts.model import SemiMarkov
from sojourn.summary import cell

Law = tuple[str, int, float, str]  # name, parameters, log-likelihood, description


def rank_laws(series: Series) -> pd.DataFrame:
    """Exponential, Weibull, log-normal, minimum duration and a mixture, best BIC first."""
    # Bouts whose beginning was not seen would hide a minimum, but short records have few others.
    seen = (
        series.preceding >= 0 if 2 * len(series.whole) >= len(series.completed) else series.age == 0
    )
    series = series.take(seen)
    ends = series.completed.length
    if np.ptp(ends):
        laws = [*_fitted_laws(_lengths_only(series)), _minimum_law(series)]
    else:
        laws = [("fixed", 1, np.nan, f"a fixed length of {ends[0]:.4g}")]
    table = pd.DataFrame(laws, columns=["law", "parameters", "loglik", "description"])
    table.insert(3, "bic", table["parameters"] * np.log(len(ends)) - 2 * table["loglik"])
    table.insert(0, "state", series.state)
    return table.sort_values("bic", ignore_index=True)


def weibull_likelihood_ratio(series: Series) -> TestResult:
    """Exponential against Weibull lengths, with one law for all individuals."""
    name = f"Test of exponential lengths for {series.state!r} (weibull_lr)"
    series = series.take(series.age == 0)
    if len(np.unique(series.completed.length)) > 2:
        lengths = _lengths_only(series)
        small, large = (_family_fit(family, lengths) for family in ("exponential", "weibull"))
        if small.converged and large.converged:
            statistic = max(2 * (large.loglik - small.loglik), 0.0)
            details = {"bouts": len(series), "shape": float(large.params.iloc[-1])}
            note = "Individuals with unlike rates would also give a shape below 1."
            pvalue = chi_square_tail(statistic, 1)
            return TestResult(name, statistic, 1, pvalue, details=details, notes=(note,))
    note = "Untested: the lengths vary too little to fit a Weibull law."
    return TestResult(name, np.nan, np.nan, np.nan, "none", notes=(note,))


def _lengths_only(series: Series) -> Bouts:
    """Each bout as a record of its own with one way to end, so destinations play no part."""
    ended = np.flatnonzero(series.destination >= 0)
    rows = {
        "id": np.append(np.arange(len(series)), ended),
        "state": pd.Categorical(["bout", "end"]).repeat([len(series), len(ended)]),
        "start": np.append(np.zeros(len(series)), series.length[ended]),
        "stop": np.append(series.length, series.length[ended]),
    }
    return Bouts(rows, resolution=series.resolution)


def _fit(model: Any, lengths: Bouts) -> Any:
    """A wrong law often ends on a boundary, which is no news to the user."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SojournWarning)
        return model.fit(lengths)


def _family_fit(family: str, lengths: Bouts) -> Any:
    return _fit(SemiMarkov(family, grid="nearest"), lengths)


def _fitted_laws(lengths: Bouts) -> list[Law]:
    laws = []
    for family, description in (
        ("exponential", "an exponential"),
        ("weibull", "a Weibull with shape {:.3g}"),
        ("lognormal", "a log-normal with sdlog {:.3g}"),
    ):
        fit = _family_fit(family, lengths)
        laws.append((family, fit.n_params, fit.loglik, description.format(fit.params.iloc[-1])))
    fit = _fit(ExponentialMixture(2, state="bout"), lengths)
    fast, slow = (
        f"{w:.0%} with mean {cell(1 / r)}" for w, r in zip(fit.weights, fit.rates, strict=True)
    )
    return [*laws, ("mixture", 3, fit.loglik, f"a mixture of exponentials, {fast} and {slow}")]


def _minimum_law(series: Series) -> Law:
    """A minimum and then an exponential. The likelihood rises up to the shortest bout."""
    from scipy.special import xlogy

    ends, step = series.completed.length, series.resolution
    minimum = ends.min()
    beyond = np.maximum(series.length - minimum, 0)
    if not step:
        loglik = len(ends) * (np.log(len(ends) / beyond.sum()) - 1)
    else:
        # The minimum falls inside the first step in which bouts end, which then has fewer ends.
        censored = series.destination < 0
        trials = np.maximum(beyond / step - censored, 0).sum()
        first = np.count_nonzero(ends == minimum)
        events = np.array([first, len(ends) - first])
        at_risk = np.array([first + np.count_nonzero(beyond), trials])
        chances = events / at_risk
        if chances[0] > chances[1]:
            chances[:] = events.sum() / at_risk.sum()
        loglik = (xlogy(events, chances) + xlogy(at_risk - events, 1 - chances)).sum()
        early, late = np.log1p(-np.minimum(chances, 1 - 1e-12))
        minimum += step * (0.5 - early / late)
    return "minimum", 2, float(loglik), f"an exponential after a minimum duration of {minimum:.4g}"
