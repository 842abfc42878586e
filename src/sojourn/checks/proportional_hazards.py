"""Whether a Cox model's hazard ratios stay the same over time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.arguments import check_choice
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.errors import ModelError
from sojourn.estimation.estimate import FREE
from sojourn.models.bouts.cox_fit import BaselineFit
from sojourn.models.bouts.stacks import Stack
from sojourn.models.bouts.windows import random_keys
from sojourn.notes import in_python
from sojourn.results.imputed import PooledFit

_PURPOSE = "A test of proportional hazards"


def _share_ended(stack: Stack) -> np.ndarray:
    """One minus the Kaplan-Meier curve, just before each event age."""
    sets, weights = stack.part.sets, stack.part.weights
    # Strata are pooled, so the rows are placed among all their event times.
    ages, back = np.unique(sets.ages, return_inverse=True)
    ended = np.bincount(back[sets.at], weights[sets.events])
    at_risk = sets.totals(weights[None])[0]
    if np.ptp(sets.stratum):
        entry, end = stack.times
        at_risk = np.zeros(len(ages))
        for sign, own in ((1, end), (-1, entry)):
            reached = np.bincount(np.searchsorted(ages, own, side="right"), weights, len(ages) + 1)
            at_risk += sign * np.cumsum(reached[::-1])[::-1][1:]
    hazards = ended / np.maximum(at_risk, 1e-300)
    return np.asarray(1 - np.append(1.0, np.cumprod(1 - hazards)[:-1])[back])


TRANSFORMS = {
    "km": _share_ended,
    "log": lambda stack: np.log(stack.part.sets.ages),
    "identity": lambda stack: stack.part.sets.ages / np.abs(stack.part.sets.ages).mean(),
}


class _Trend(NamedTuple):
    """The score for effects that change with age, and its variance, after allowing for the fit."""

    score: np.ndarray
    variance: np.ndarray
    shares: np.ndarray | None  # (clusters, terms), whose sum is the score

    def test(self, terms: Any) -> tuple[float, int, float]:
        """Statistic, df and p-value for some combinations of the terms, given as columns."""
        variance = terms.T @ self.variance @ terms
        size, axes = np.linalg.eigh(variance)
        keep = size > 1e-9
        whiten = terms @ (axes[:, keep] / np.sqrt(size[keep]))
        score, df = self.score @ whiten, int(keep.sum())
        statistic = float(score @ score)
        if self.shares is None or not df:
            return statistic, df, chi_square_tail(statistic, df)
        from scipy.special import fdtrc

        # Rao and Scott's correction, by the mean and the spread of the design effects.
        shares, count = self.shares @ whiten, len(self.shares)
        effects = (
            np.cov(shares, rowvar=False).reshape(df, df) * count * (count - 1) / max(count - 2, 1)
        )
        mean, unevenness = np.trace(effects) / df, df * (effects**2).sum() / np.trace(effects) ** 2
        unevenness = max(1.0, unevenness - (df + 1) / (count - 1) * (df > 1))
        own = df / unevenness
        return (
            statistic / mean,
            df,
            float(fdtrc(own, own * max(count - 2, 1), statistic / mean / df)),
        )


def proportional_hazards_test(fit: BaselineFit, transform: str = "km") -> TestResult:
    """The score test for a trend in a Cox model's effects with time.

    If the fit's errors are clustered, the statistics are divided by their design effects.

    Parameters
    ----------
    fit
        A fitted model.
    transform
        Of time: "km" (the proportion of stays ended), "log" or "identity".

    Returns
    -------
    TestResult
        Its `table` has a row for each term of each transition, and a `GLOBAL` row for each
        transition.

    References
    ----------
    Grambsch and Therneau (1994). Proportional hazards tests and diagnostics based on weighted
    residuals. Biometrika 81, 515-526.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> len(sj.proportional_hazards_test(sj.Cox("~ arm").fit(bouts)).table)
    4
    """
    if isinstance(fit, PooledFit):
        fit.fitted_from(_PURPOSE)
    if not isinstance(fit, BaselineFit):
        raise ModelError(
            f"Give a fit of {in_python('sj.Cox')}. For a Weibull model, compare shapes with "
            "lr_test."
        )
    check_choice("transform", transform, TRANSFORMS)
    if not any(_terms(fit)):
        raise ModelError("The model has no fixed effect to test.")
    trend = _trend(fit, transform)
    rows, everything = [], []
    for name, groups in _terms(fit):
        together = np.hstack(list(groups.values()))
        everything.append(together)
        rows += [(name, k, *trend.test(v)) for k, v in {**groups, "GLOBAL": together}.items()]
    table = pd.DataFrame(rows, columns=["transition", "term", "statistic", "df", "pvalue"])
    method = "chi-square" if trend.shares is None else "Rao-Scott F"
    result = trend.test(np.hstack(everything))
    return TestResult("Test of proportional hazards", *result, method, table=table)


def _terms(fit: BaselineFit) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """For each transition, the columns of the layout that each term with free effects spans."""
    layout = fit.fitted_from(_PURPOSE).prepared.likelihood.layout
    unit = layout.to_working / np.maximum(np.linalg.norm(layout.to_working, axis=0), 1e-300)
    for equation in fit.equations:
        groups, levels = {}, random_keys([equation])
        for term, names in equation.encoder.terms.items():
            if f"{equation.name}:{names[0]}" in levels:
                continue
            keys = [layout.keys.index(f"{equation.name}:{name}") for name in names]
            groups[term] = unit[:, [key for key in keys if fit.estimate.status[key] == FREE]]
        if groups:
            yield equation.name, groups


def _trend(fit: BaselineFit, transform: str) -> _Trend:
    solution = fit.fitted_from(_PURPOSE).solution
    working, weighting = solution.working, solution.weighting
    if weighting.design is not None or weighting.crossed is not None:
        raise ModelError(
            f"{_PURPOSE} has no version for a survey design or two-way clusters. Test a fit with "
            "the same sampling weights, clustered by PSU or in one way."
        )
    likelihood, size = solution.objective.likelihood, len(solution.working)
    clusters = np.arange(likelihood.n_units) if weighting.clusters is None else weighting.clusters
    cross, square = np.zeros((2, size, size))
    sums = np.zeros((2, clusters.max() + 1, size))
    for stack, begin in zip(fit.stacks(_PURPOSE), likelihood.bounds, strict=False):
        part = stack.part.written_out
        by_age, span = TRANSFORMS[transform](stack), part.span
        cross[span, span], square[span, span] = (
            part.information(working, by_age**k) for k in (1, 2)
        )
        owner = clusters[likelihood.units[begin : begin + part.size]]
        for power, total in enumerate(sums):
            residuals = part.residuals(working, by_age**power) * part.weights
            total[:, span] = np.transpose([np.bincount(owner, r, len(total)) for r in residuals])
    root = solution.objective.coordinates.directions @ solution.spectrum.root
    explained = root @ (root.T @ cross)
    shares = sums[1] - sums[0] @ explained
    present = shares[np.unique(clusters[likelihood.units])]
    if (
        weighting.robust
        and weighting.by_subject
        and not weighting.sampling
        and weighting.given is not None
    ):
        copies = weighting.given[np.argsort(clusters)][np.unique(clusters[likelihood.units])]
        present = np.repeat(present / np.maximum(copies, 1)[:, None], copies.astype(int), axis=0)
    return _Trend(
        shares.sum(axis=0), square - cross @ explained, present if weighting.robust else None
    )
