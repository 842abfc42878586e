"""How many exponential components the lengths need."""

from dataclasses import replace
from functools import partial

import numpy as np

from sojourn.arguments import Seed
from sojourn.checks.result import TestResult
from sojourn.errors import ModelError
from sojourn.estimation.kaplan_meier import kaplan_meier
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.estimation.objective import Objective
from sojourn.estimation.search import Control, search
from sojourn.models.bouts.mixture import ExponentialMixtureFit
from sojourn.models.bouts.mixture_likelihood import Lengths, mixture_likelihood, weights_and_rates
from sojourn.notes import in_python


def mixture_test(
    fit: ExponentialMixtureFit, *, replicates: int | None = 199, seed: Seed = 0
) -> TestResult:
    """Test a mixture against one with a component fewer, by a parametric bootstrap.

    The likelihood ratio is not chi-square here. Simulated lengths are rounded and censored as the
    data are. Drawing stops early once the p-value is plainly large.

    Parameters
    ----------
    fit
        A fitted model.
    replicates
        How many data sets to simulate under the null hypothesis; or None for as many as settle the
        verdict at the 5% level.
    seed
        For the random numbers.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Besag and Clifford (1991). Sequential Monte Carlo p-values. Biometrika 78, 301-304.

    Examples
    --------
    >>> import sojourn as sj
    >>> import numpy as np
    >>> gaps = np.random.default_rng(1).exponential([0.5, 0.5, 20.0] * 100)
    >>> sj.mixture_test(sj.ExponentialMixture().fit(gaps), replicates=19).pvalue
    0.05
    """
    if not isinstance(fit, ExponentialMixtureFit) or fit.model.components < 2:
        raise ModelError(
            f"Give a fit of {in_python('sj.ExponentialMixture')} with two or more components."
        )
    source, size = fit.fitted_from("This test"), fit.model.components
    if any(source.options.values()):
        raise ModelError("This test is for a fit with no weights, clusters or constraints.")
    lengths = fit.model.read(source.data)[0]
    plan = MonteCarlo.for_refits(replicates, seed)
    if replicates is not None:
        plan = replace(plan, enough=max(replicates // 10, 10))
    statistic, null = _likelihood_ratio(lengths, size)
    pvalue = plan.by_refits(
        statistic, partial(_replicate, lengths, null, size), "simulating"
    ).pvalue
    name = f"Test of {size - 1} against {size} exponential components"
    return TestResult(name, statistic, np.nan, pvalue, plan.describe("parametric bootstrap"))


def _replicate(like: Lengths, null: np.ndarray, size: int, seed: int) -> float:
    drawn = _drawn(like, *weights_and_rates(null), np.random.default_rng(seed))
    return _likelihood_ratio(drawn, size)[0]


def _likelihood_ratio(lengths: Lengths, size: int) -> tuple[float, np.ndarray]:
    """The statistic, and the coefficients of the smaller model."""
    found = []
    for components in (size - 1, size):
        likelihood = mixture_likelihood(lengths, np.arange(len(lengths.survived)), components)
        objective = Objective.of(likelihood)
        best = search(objective, likelihood.start, Control(restarts=0)).optimum
        found.append((best.loglik, objective.coordinates.coefficients(best.u)))
    gain = 2 * (found[1][0] - found[0][0])
    return gain * (gain > 1e-4), found[0][1]


def _drawn(
    like: Lengths, weights: np.ndarray, rates: np.ndarray, rng: np.random.Generator
) -> Lengths:
    count = len(like.survived)
    survived = rng.standard_exponential(count) / rng.choice(rates, count, p=weights)
    if like.step:
        survived = like.step * np.floor(survived / like.step)
    censoring = kaplan_meier(like.survived, ~like.complete)
    limit = np.append(censoring.times, np.inf)[
        np.searchsorted(1 - censoring.survival, rng.random(count))
    ]
    return Lengths(np.minimum(survived, limit), survived < limit, like.step)
