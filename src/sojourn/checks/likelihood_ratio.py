"""The likelihood-ratio test between nested fits."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.data.graph import ARROW
from sojourn.data.waves import thinned
from sojourn.data.weights import Design
from sojourn.errors import DataError, ModelError
from sojourn.estimation.estimate import FIXED, FREE
from sojourn.estimation.variance import Variance
from sojourn.formulas.design import INTERCEPT
from sojourn.notes import option
from sojourn.results.fit import Fit
from sojourn.results.imputed import PooledFit
from sojourn.results.refits import refit
from sojourn.wording import listed

_NAME = "Likelihood-ratio test"
_SAMPLED = 5000  # rows in which one design is checked against another
_NIL = 1e-6  # a statistic below this is rounding


def require_same_responses(first: Fit, second: Fit) -> None:
    """Refuse fits whose log-likelihoods are of different observations."""
    for fit in (first, second):
        if isinstance(fit, PooledFit):
            fit.fitted_from("A comparison of likelihoods")
    if first.sample.responses != second.sample.responses:
        raise ModelError(
            f"These fits are of different rows ({first.n_obs:,} {first.sample.unit} and "
            f"{second.n_obs:,} {second.sample.unit}), weights, time units or observation schemes, "
            "so their likelihoods cannot be compared. Usually a covariate has missing values: fit "
            "both to the rows that are complete for the larger model, or use term_test."
        )


def lr_test(small: Fit, large: Fit) -> TestResult:
    """Test the fit `small` against `large`, which must contain it and use the same rows.

    With robust errors the statistic is divided by its mean design effect (Rao and Scott). Where
    `large` adds a part that `small` lacks only at the end of a parameter's range, such as a
    transition, a variance or stayers, the p-value allows for that boundary.

    Parameters
    ----------
    small, large
        The two fits.

    Returns
    -------
    TestResult
        With `statistic`, `df` and `pvalue`.

    References
    ----------
    Rao and Scott (1984). On chi-squared tests for multiway contingency tables with cell proportions
    estimated from survey data. Annals of Statistics 12, 46-60.

    Examples
    --------
    >>> import sojourn as sj
    >>> waves = sj.ageing_cohort(500)
    >>> small, large = (sj.TransitionLogit({"0->1": f}).fit(waves) for f in ("~ 1", "~ sex"))
    >>> sj.lr_test(small, large).df
    1
    """
    if not (isinstance(small, Fit) and isinstance(large, Fit)):
        raise ModelError("lr_test takes two fits, the smaller first.")
    if small.estimate.smoothing or large.estimate.smoothing:
        raise ModelError(
            "With a smooth, a random effect or a prior, the likelihood ratio is not chi-square. "
            "Use term_test or wald_test on the larger fit, or the tests in its variances."
        )
    require_same_responses(small, large)
    df = large.n_params - small.n_params
    if df <= 0:
        raise ModelError(
            f"The second fit should have more parameters than the first, but has {large.n_params} "
            f"against {small.n_params}. Put the smaller first; compare models that are not nested "
            "by AIC."
        )
    _require_nested(small, large)
    small = _clustered_like(small, large)
    if not (small.converged and large.converged):
        raise ModelError("One of the fits did not converge, so the test would mean nothing.")
    statistic = 2 * (_maximum(large) - _maximum(small))
    if statistic < -max(1e-4, 1e-11 * abs(large.loglik)):
        raise ModelError(
            "The larger model fits worse, so the models are not nested or it stopped at a local "
            "maximum. Refit it with start=small.params."
        )
    statistic, method, details = max(statistic, 0.0), "chi-square", {}
    tail: Callable[[float, float], float] = chi_square_tail
    if (variance := large.estimate.variance) is not None:
        effects, residual = _design_effects(small, large, variance)
        if np.isnan(effect := float(effects.mean())):
            note = "Only one cluster informs what is tested, so there is no p-value."
            return TestResult(_NAME, statistic, df, np.nan, "none", notes=(note,))
        details = {"unadjusted statistic": statistic, "design effect": effect}
        details = {name: value * variance.scale for name, value in details.items()}
        details["denominator df"] = residual
        statistic, method = statistic / effect, "Rao-Scott F"
        tail = partial(_robust_tail, effect**2 / np.mean(effects**2), residual)
    known = {part.casefold() for part in small.optional_parts}
    added = [part for part in large.optional_parts if part.casefold() not in known]
    if not (added := [part for part in added if known or ARROW not in part]):  # a chain lists none
        return TestResult(_NAME, statistic, df, tail(statistic, df), method, details)
    # Exact for one parameter on its boundary, and an upper bound for several (Kodde and Palm).
    pvalue = (tail(statistic, df) + (tail(statistic, df - 1) if df > 1 else 0.0)) / 2
    note = (
        f"The null puts {listed(added)} on the boundary. In large samples the p-value is exact for "
        "one such parameter, conservative for several, and rough if they have covariates."
    )
    pvalue = pvalue if statistic > _NIL else 1.0
    return TestResult(_NAME, statistic, df, pvalue, f"{method} mixture", details, notes=(note,))


def _maximum(fit: Fit) -> float:
    """What the fit maximised, which is not `loglik` if it has a penalty."""
    return fit.loglik + fit.estimate.penalty


def _require_nested(small: Fit, large: Fit) -> None:
    """Refuse where the smaller fit has a column or a part that the larger lacks."""
    if (small.clock.step is None) != (large.clock.step is None):
        raise ModelError(
            "A model in discrete time is no special case of one in continuous time, nor the "
            "reverse. Compare by AIC."
        )
    if fault := large.lacks(small) or _constrained(small, large):
        raise ModelError(f"The models are not nested: {fault}. Compare by AIC.")
    statuses = zip(small.estimate.keys, small.estimate.status, strict=True)
    free = {key for key, status in statuses if status == FREE}
    needed = {
        column
        for equation in small.equations
        if free & set(equation.keys[equation.encoder.names[:1] == (INTERCEPT,) :])
        for column in equation.encoder.columns
    }
    offered = {column for equation in large.equations for column in equation.encoder.columns}
    needed |= set(small.optional_parts)
    offered = {name.casefold() for name in (*offered, *large.optional_parts)}
    extra = sorted(name for name in needed if name.casefold() not in offered)
    if extra := extra or _beyond_span(small, large, free):
        raise ModelError(
            f"The models are not nested: only the smaller has {listed(extra)}. Compare by AIC."
        )


def _constrained(small: Fit, large: Fit) -> str | None:
    """A value that only the larger fit holds, or values that only it ties."""
    own, other = small.estimate, large.estimate
    place = {key: index for index, key in enumerate(own.keys)}
    shared = []
    for index, key in enumerate(other.keys):
        status = own.status[place[key]] if key in place else None
        if other.status[index] == FIXED and status is not None:
            if status != FIXED or not np.isclose(
                own.coefficients[place[key]], other.coefficients[index]
            ):
                return f"the larger holds {key} at a value that the smaller does not"
        elif other.status[index] == status == FREE:
            shared.append((place[key], index))
    rows = np.array(shared, dtype=int).reshape(-1, 2).T
    roots = own.model_root, other.model_root
    moves, allowed = (root[at] for root, at in zip(roots, rows, strict=True))
    ties: dict[bytes, int] = {}
    for index, row in enumerate(allowed):
        first = ties.setdefault(row.astype(np.float32).tobytes(), index)
        if row.any() and not np.allclose(moves[first], moves[index], rtol=1e-5, atol=1e-12):
            tied = listed(other.keys[key] for key in rows[1][[first, index]])
            return f"only the larger makes {tied} equal"
    return None


def _beyond_span(small: Fit, large: Fit, free: set[str]) -> list[str]:
    """The smaller fit's terms that the larger's cannot make, as x and z cannot make log(x).

    An equation is held against its namesake, and any that the smaller lacks, such as shared terms.
    """
    names = {equation.name.casefold() for equation in small.equations}
    for own in small.equations:
        alike = [e for e in large.equations if e.name.casefold() == own.name.casefold()]
        added = [
            e for e in large.equations if e.name.casefold() not in names and ARROW not in e.name
        ]
        if not own.name:  # a term common to all equations is the sum of one for each
            added = [e for e in large.equations if e.name]
        encoders = [e.encoder for e in ([*alike, *added] if alike else large.equations)]
        offered = {encoder.names: encoder for encoder in encoders}
        known = {name for names in offered for name in names} | {INTERCEPT}
        pairs = enumerate(zip(own.encoder.names, own.keys, strict=False))
        if not (new := [i for i, (name, key) in pairs if name not in known and key in free]):
            continue
        read = {column.casefold() for encoder in encoders for column in encoder.columns}
        outside = np.full(len(new), not {c.casefold() for c in own.encoder.columns} <= read)
        if large.source:
            table = large.source.prepared.table
            table = table.take(thinned(np.arange(len(table)), _SAMPLED))
            with suppress(DataError):  # the model derives a column, or reads it in only some rows
                wanted = own.encoder.matrix(table)[new].T
                span = np.vstack(
                    [np.ones(len(table)), *(e.matrix(table) for e in offered.values())]
                ).T
                span = span / np.maximum(np.linalg.norm(span, axis=0), 1e-300)
                left = wanted - span @ np.linalg.lstsq(span, wanted)[0]
                outside = np.linalg.norm(left, axis=0) > 1e-6 * np.linalg.norm(wanted, axis=0)
        if outside.any():
            return [own.keys[i] for i in np.array(new)[outside]]
    return []


def _clustered_like(small: Fit, large: Fit) -> Fit:
    """`small`, refitted if need be with the clusters that the larger model takes by default."""
    if isinstance(large.sample.weights, Design) and small.sample.weights != large.sample.weights:
        raise ModelError("Fit both models with the same survey design.")
    if small.estimate.n_clusters == large.estimate.n_clusters:
        return small
    if small.source and large.source:
        unstated = small.source.options["cluster"] is large.source.options["cluster"] is None
        if unstated and large.source.prepared.cluster:
            return refit(small, cluster=large.source.prepared.cluster)
    raise ModelError(f"Fit both models with the same {option('cluster')}.")


def _design_effects(small: Fit, large: Fit, variance: Variance) -> tuple[np.ndarray, float]:
    """Ratios of robust to model-based variance in the directions tested, and their df.

    Where the smaller fit has keys of its own, as a score does against a factor, those directions
    are all that the shared keys do not span.
    """
    estimate, position = large.estimate, {key: i for i, key in enumerate(large.estimate.keys)}

    null = np.zeros((len(position), small.estimate.model_root.shape[1]))
    for key, moves in zip(small.estimate.keys, small.estimate.model_root, strict=True):
        if key in position:
            null[position[key]] = moves
    scale = np.linalg.norm(estimate.model_root, axis=1, keepdims=True)
    scale[scale == 0] = np.inf
    # On these axes the model-based covariance is the identity.
    robust, allowed = (
        np.linalg.lstsq(estimate.model_root / scale, moves / scale)[0]
        for moves in (estimate.root, null)
    )
    axes, sizes, _ = np.linalg.svd(allowed)
    tested = axes[:, int((sizes > 1e-4).sum()) :]
    # Tested parameters on a boundary have no variance, so the others must stand for them.
    tested = tested if tested.size else axes
    covariance, df = variance.joint(robust.T @ tested)
    if np.isnan(df):
        return np.full(1, np.nan), np.nan
    if not np.trace(covariance) > 1e-8:
        raise ModelError("The design effect cannot be estimated from so few clusters.")
    return np.linalg.eigvalsh(covariance), df


def _robust_tail(evenness: float, residual: float, statistic: float, df: float) -> float:
    """Unequal design effects leave only a proportion, `evenness`, of the degrees of freedom."""
    from scipy.special import fdtrc

    return float(fdtrc(df * evenness, residual, statistic / df))
