"""Tests that terms can be left out, by whichever statistic holds its level for the fit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from sojourn.checks.likelihood_ratio import lr_test
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.checks.risk.terms import blocks_among, without
from sojourn.checks.wald import wald_test
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit


def has_likelihood_ratio(fit: Fit) -> bool:
    """Twice the gain of a penalised fit has no known distribution, and a pooled one has none."""
    return fit.estimate.smoothing is None and not isinstance(fit, PooledFit)


def kind_of_test(fit: Fit) -> str:
    return "Likelihood-ratio test" if has_likelihood_ratio(fit) else "Test"


def nested_test(name: str, small: Fit, large: Fit) -> TestResult:
    """`lr_test` under another name. Terms that add nothing to the others are not testable."""
    if small.n_params == large.n_params:
        note = "These terms follow from the others, or do not vary, so there is nothing to test."
        return TestResult(name, 0.0, 0, np.nan, notes=(note,))
    return replace(lr_test(small, large), name=name)


def removal_test(
    name: str, fit: Fit, keys: Sequence[str], smaller: Callable[[], Fit] | None = None
) -> TestResult:
    """The test that these coefficients are 0. `smaller` gives the fit without them, if at hand."""
    if has_likelihood_ratio(fit):
        return nested_test(name, smaller() if smaller else without(fit, keys), fit)
    if blocks := blocks_among(fit, keys):
        return _with_variances(name, fit, keys, blocks)
    test = wald_test(fit, keys)
    return replace(test, name=name, statistic=test.df * test.statistic)


def _with_variances(
    name: str, fit: Fit, keys: Sequence[str], blocks: dict[str, list[str]]
) -> TestResult:
    """The statistics of the sds, plus Wald's for the other keys in a refit with those sds at 0."""
    members = {key for own in blocks.values() for key in own}
    smoothing = fit.estimate.smoothing
    distinct = [
        b.names[0] for b in (smoothing.blocks if smoothing else ()) if {*b.names} & {*blocks}
    ]
    statistic, df = float(fit.variances.loc[distinct, "statistic"].sum(skipna=False)), 0.0
    if np.isnan(statistic):
        note = "An sd that is stated, or fitted with robust errors, has no test. See its intervals."
        return TestResult(name, np.nan, 0, np.nan, "none", notes=(note,))
    if others := [key for key in keys if key not in members]:
        linear = wald_test(without(fit, members), others)
        statistic, df = statistic + linear.df * linear.statistic, linear.df
    # Under the null each sd is estimated at 0 half the time, and otherwise adds one to the df.
    count = len(distinct)
    tails = [chi_square_tail(statistic, df + k) if df + k else 0.0 for k in range(count + 1)]
    pvalue = sum(math.comb(count, k) * tail for k, tail in enumerate(tails)) / 2**count
    pvalue = 1.0 if statistic < 1e-3 else pvalue
    return TestResult(name, statistic, int(df) + count, pvalue, "chi-square mixture")
