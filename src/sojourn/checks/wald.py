"""Wald's test that several coefficients are 0."""

from collections.abc import Sequence

import numpy as np

from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.errors import ModelError
from sojourn.estimation.constraints import members_of
from sojourn.estimation.estimate import DROPPED, FIXED, FREE
from sojourn.estimation.rubin import joint_test
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit
from sojourn.wording import listed

_TIED = 1e-3  # a singular value of unit slopes; below it, keys repeat each other


def wald_test(fit: Fit, keys: str | Sequence[str]) -> TestResult:
    """Test that some coefficients are all 0, from their covariance and with no refit.

    Parameters
    ----------
    fit
        A fitted model, which may be a loaded one.
    keys
        Keys of `params`, or patterns such as `"*:sex"`.

    Returns
    -------
    TestResult
        Its `statistic` is an F, and `df` counts the keys; those that `equal` ties count once.

    Examples
    --------
    >>> import sojourn as sj
    >>> fit = sj.MultiState(sj.illness_death(recovery=True), "~ sex").fit(sj.demo_panel(600))
    >>> sj.wald_test(fit, "*:sex").df
    4
    """
    if not isinstance(fit, Fit):
        raise ModelError(f"Expected a fitted model, not {type(fit).__name__}.")
    estimate, patterns = fit.estimate, [keys] if isinstance(keys, str) else list(keys)
    matched = {k for p in patterns for own in members_of(p, estimate.keys).values() for k in own}
    chosen = [k for k in sorted(matched) if estimate.status[k] not in (FIXED, DROPPED)]
    name = f"Wald test of {listed(patterns)}"
    if not chosen:
        raise ModelError("Name one or more parameters that were estimated.")
    if not fit.converged:
        raise ModelError("The fit did not converge, so the test would mean nothing.")
    if lacking := [estimate.keys[k] for k in chosen if estimate.status[k] != FREE]:
        note = f"There is no standard error for {listed(lacking)}, and so no Wald test."
        return TestResult(name, np.nan, len(chosen), np.nan, "none", notes=(note,))
    moves = (fit.first if isinstance(fit, PooledFit) else fit).estimate.model_root[chosen]
    sizes = np.linalg.norm(moves, axis=1, keepdims=True)
    axes, spread, _ = np.linalg.svd(moves / sizes, full_matrices=False)
    blends = (axes[:, spread > _TIED] / sizes).T
    if isinstance(fit, PooledFit):
        return _pooled(name, fit, blends @ np.eye(len(estimate.keys))[chosen])
    values, count = blends @ estimate.coefficients[chosen], len(blends)
    covariance, df = estimate.joint((blends @ estimate.root[chosen]).T)
    # An estimated sandwich makes this Hotelling's statistic.
    residual = df if estimate.variance is None else df - count + 1
    if not residual > 0:
        note = "The clusters are too few to test so many parameters together."
        return TestResult(name, np.nan, count, np.nan, "none", notes=(note,))
    statistic = float(values @ np.linalg.pinv(covariance, hermitian=True) @ values) / count
    if np.isinf(df):
        pvalue = chi_square_tail(count * statistic, count)
    else:
        from scipy.special import fdtrc

        statistic *= residual / df
        pvalue = float(fdtrc(count, residual, statistic))
    return TestResult(name, statistic, count, pvalue, "Wald F", {"denominator df": residual})


def _pooled(name: str, fit: PooledFit, blends: np.ndarray) -> TestResult:
    from scipy.special import fdtrc

    statistic, df = joint_test([own.estimate for own in fit.imputations], blends)
    if np.isnan(statistic):
        note = "Only one cluster informs what is tested, so there is no p-value."
        return TestResult(name, np.nan, len(blends), np.nan, "none", notes=(note,))
    pvalue = float(fdtrc(len(blends), min(df, 1e9), statistic))
    return TestResult(name, statistic, len(blends), pvalue, "D1", {"denominator df": df})
