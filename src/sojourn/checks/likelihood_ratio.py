"""The likelihood-ratio test between nested fits."""

from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.errors import ModelError
from sojourn.estimation.estimate import FREE
from sojourn.models.fit import Fit
from sojourn.wording import listed


def require_same_responses(first: Fit, second: Fit) -> None:
    """Refuse fits whose log-likelihoods are of different observations."""
    if first.sample.responses != second.sample.responses:
        raise ModelError(
            f"These fits are of different rows ({first.n_obs:,} {first.sample.unit} and "
            f"{second.n_obs:,} {second.sample.unit}), weights, time units or observation schemes, "
            f"so "
            "their likelihoods cannot be compared. Usually a covariate has missing values: fit "
            "both "
            "to the rows that are complete for the larger model."
        )


def lr_test(small: Fit, large: Fit) -> TestResult:
    """Test the fit `small` against `large`, which must contain it and use the same rows.

    With robust errors the statistic is divided by its mean design effect (Rao and Scott). Where
    `large` adds whole equations, such as a transition, the null lies on a boundary and the p-value
    allows for that.
    """
    require_same_responses(small, large)
    df = large.n_params - small.n_params
    if df <= 0:
        raise ModelError(
            f"The second fit should have more parameters than the first, but has {large.n_params} "
            f"against {small.n_params}. Put the smaller first; compare models that are not nested "
            f"by AIC."
        )
    if not (small.converged and large.converged):
        raise ModelError("One of the fits did not converge, so the test would mean nothing.")
    _require_nested(small, large)
    statistic = 2 * (large.loglik - small.loglik)
    if statistic < -1e-4:
        raise ModelError(
            "The larger model fits worse, so the models are not nested or it stopped at a local "
            "maximum. Refit it with start=small.params."
        )
    statistic = max(statistic, 0.0)
    if small.estimate.n_clusters or large.estimate.n_clusters:
        return _design_adjusted(small, large, statistic, df)
    known = {equation.name for equation in small.equations}
    added = [e for e in large.equations if e.name not in known and "->" in e.name]
    if (
        added
        and type(small) is type(large)
        and small.model.__dict__.get("order") == large.model.__dict__.get("order")
    ):
        pvalue = (
            chi_square_tail(statistic, df) + (df > 1 and chi_square_tail(statistic, df - 1))
        ) / 2
        note = (
            f"The null puts {listed(e.name for e in added)} on the boundary. The p-value is exact "
            "in large samples for one added rate, conservative for several, and rough if they "
            "have covariates."
        )
        pvalue = pvalue if statistic > 1e-6 else 1.0
        return TestResult(
            "Likelihood-ratio test", statistic, df, pvalue, "chi-square mixture", notes=(note,)
        )
    return TestResult("Likelihood-ratio test", statistic, df, chi_square_tail(statistic, df))


def _require_nested(small: Fit, large: Fit) -> None:
    """Refuse where the smaller fit uses a column that the larger never sees."""

    def columns(fit: Fit) -> set[str]:
        free = {
            k
            for k, status in zip(fit.estimate.keys, fit.estimate.status, strict=True)
            if status == FREE
        }
        return {
            c.casefold() for e in fit.equations if free & set(e.keys[1:]) for c in e.encoder.columns
        }

    used = {c.casefold() for equation in large.equations for c in equation.encoder.columns}
    if extra := sorted(columns(small) - used):
        raise ModelError(
            f"The models are not nested: only the smaller has {listed(extra)}. Compare by AIC."
        )


def _design_adjusted(small: Fit, large: Fit, statistic: float, df: int) -> TestResult:
    from scipy.special import fdtrc

    if small.estimate.n_clusters != large.estimate.n_clusters:
        raise ModelError("Fit both models with the same cluster=.")
    effect = (large.estimate.design_trace - small.estimate.design_trace) / df
    if not effect > 0:
        raise ModelError("The design effect cannot be estimated from so few clusters.")
    clusters, residual = large.estimate.n_clusters or 0, large.estimate.df or 0
    pvalue = float(fdtrc(df, residual, statistic / effect / df * residual / clusters))
    details = {"unadjusted statistic": statistic, "design effect": effect}
    return TestResult(
        "Likelihood-ratio test", statistic / effect, df, pvalue, "Rao-Scott F", details
    )
