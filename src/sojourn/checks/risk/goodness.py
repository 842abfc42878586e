"""Goodness of fit of a logistic regression, by its deviance."""

from functools import partial
from typing import Any

import numpy as np

from sojourn.arguments import Seed, check_choice
from sojourn.checks.contingency import METHODS
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.errors import ModelError
from sojourn.estimation.constraints import Coordinates
from sojourn.estimation.monte_carlo import MonteCarlo, extrapolated
from sojourn.estimation.newton import newton
from sojourn.estimation.objective import Objective
from sojourn.kernels.logit import logit_probabilities
from sojourn.models.logistic.fit import LogisticFit
from sojourn.models.logistic.likelihood import binomial_likelihood
from sojourn.models.logistic.outcomes import cross_classified, saturated_logliks
from sojourn.notes import option, warn

_NAME = "Deviance goodness of fit"
_SMALL_SHARE = 0.2  # of expected counts below 5, past which the chi-square is not trusted


def deviance_test(
    fit: LogisticFit,
    *,
    merge: bool = False,
    method: str = "auto",
    replicates: int = 499,
    seed: Seed = 0,
) -> TestResult:
    """Test a `Logistic` fit against a separate risk for each group.

    Single outcomes get no p-value, since their deviance says nothing about fit.

    Parameters
    ----------
    fit
        A fitted model.
    merge
        Make groups of the rows that agree on every column in the formula. By default each row is
        one.
    method
        "chi-square", "simulated", or "auto", which simulates where many expected counts are below
        5.
    replicates
        How many data sets to simulate under the null hypothesis.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"dose": [0, 1, 2] * 2, "old": [0, 0, 0, 1, 1, 1], "ill": [4, 9, 15, 8, 16, 27]}
    >>> risks = sj.Logistic("ill ~ dose + old", trials="n").fit(rows | {"n": [50] * 6})
    >>> sj.deviance_test(risks).df
    3
    """
    if not isinstance(fit, LogisticFit) or fit.model.firth or fit.estimate.n_clusters:
        raise ModelError(
            "The deviance tests a Logistic fit with no penalty, sampling weights or clusters."
        )
    check_choice("method", method, METHODS)
    if replicates < 1:
        raise ModelError("replicates should be positive.")
    solution = fit.fitted_from("A test of fit").solution
    design, events, trials = _groups(fit, merge)
    no, yes = logit_probabilities((solution.working @ design)[None])
    expected, df = np.array([no, yes]) * trials, len(trials) - fit.n_params
    deviance = max(2 * (float(saturated_logliks(events, trials).sum()) - fit.loglik_kernel), 0.0)
    pearson = float(((events - expected[1]) ** 2 / np.maximum(expected[1] * no, 1e-300)).sum())
    small = int((expected < 5).sum())
    details: dict[str, Any] = {
        "groups": len(trials),
        "Pearson X2": pearson,
        "expected counts below 5": small,
    }
    notes = ["Rows with equal covariates were merged, which sets the degrees of freedom."] * merge
    if df < 1:
        notes.append("The model has a parameter for every group, so it fits exactly.")
    elif np.median(trials) < 2:
        notes.append(
            "Most groups are single outcomes, whose deviance depends only on the fitted values. "
            + f"Use {option('merge', True)} if covariates repeat. " * (not merge)
            + "Test an interaction or a spline instead."
        )
    if len(notes) > merge:
        return TestResult(_NAME, deviance, df, np.nan, "none", details, notes=tuple(notes))
    pvalue = chi_square_tail(deviance, df)
    if small > _SMALL_SHARE * expected.size:
        notes.append(
            f"{small:,} of {expected.size:,} expected counts are below 5, so the chi-square "
            "p-value is unreliable."
        )
        if method == "chi-square":
            warn(notes[-1])
        else:
            method = "simulated"
    if method != "simulated":
        return TestResult(_NAME, deviance, df, pvalue, details=details, notes=tuple(notes))
    replicate = partial(
        _deviance, solution.objective.coordinates, solution.base, design, yes, trials
    )
    null = MonteCarlo.for_size(1, replicates, seed).by_refits(deviance, replicate, "deviance test")
    details["chi-square pvalue"] = pvalue
    pvalue, method = extrapolated(null.pvalue, deviance, null.values)
    return TestResult(_NAME, deviance, df, pvalue, method, details, notes=tuple(notes))


def _groups(fit: LogisticFit, merge: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The whitened design, events and trials of each group."""
    source, (table, trials) = fit.fitted_from("A test of fit"), fit.population()
    outcomes, encoder = fit.model.outcomes(table), fit.equations[0].encoder
    events = trials * outcomes.events / outcomes.trials
    if merge:
        present = np.flatnonzero(trials > 0)
        group, examples = cross_classified(table.take(present), encoder.columns)
        events, trials = (np.bincount(group, counts[present]) for counts in (events, trials))
        table = table.take(present[examples])
    elif source.solution.weighting.given is not None:
        raise ModelError(
            f"With frequency weights the rows are not the groups. Use {option('merge', True)}."
        )
    basis = source.prepared.likelihood.layout.predictors[0].basis
    return basis.apply(encoder.matrix(table)), events, trials


def _deviance(
    coordinates: Coordinates,
    start: np.ndarray,
    design: np.ndarray,
    risks: np.ndarray,
    trials: np.ndarray,
    seed: int,
) -> float:
    """The deviance of the same model, refitted to events drawn from it."""
    events = 1.0 * np.random.default_rng(seed).binomial(trials.astype(np.int64), risks)
    likelihood = binomial_likelihood(coordinates.layout, design, events, trials)
    fitted = newton(Objective.of(likelihood, coordinates.constraints), start, tolerance=1e-4).loglik
    return 2 * (float(saturated_logliks(events, trials).sum()) - fitted)
