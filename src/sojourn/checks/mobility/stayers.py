"""The test that everyone is alike, whose null lies on the boundary."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import comb
from typing import Any

import numpy as np

from sojourn.arguments import Seed
from sojourn.checks.result import TestResult, chi_square_tail
from sojourn.data.panel import Panel, as_panel
from sojourn.errors import DataError, ModelError
from sojourn.estimation.constraints import Constraints
from sojourn.estimation.monte_carlo import MonteCarlo
from sojourn.estimation.newton import newton
from sojourn.estimation.objective import Objective
from sojourn.models.mobility.fit import MixtureFit
from sojourn.models.mobility.results import RateFrailtyFit
from sojourn.models.mobility.terms import EFFECTS
from sojourn.models.model import Model
from sojourn.notes import option
from sojourn.results.dynamics import Draw
from sojourn.results.records import fitted_panel, rebuilt
from sojourn.results.refits import quiet_fit
from sojourn.results.source import Options

_NAME = "Test of no stayers"
_CAUTION = "Rejection shows that people differ or have memory, not that some literally never move."
_NO_EFFECTS = (
    "The covariates of being a stayer have no meaning under the null, so this is the test of the "
    f"model without them. To include them, give {option('replicates')} for a bootstrap."
)
_NEAR_NULL = -20.0  # the logit of each share at which scores are taken
_DIRECTIONS = 4000  # random ones, to find the weights of the chi-square mixture
_ENOUGH = 20  # simulated statistics above the observed, after which more would change nothing


def stayers_test(fit: MixtureFit, *, replicates: int | None = None, seed: Seed = 0) -> TestResult:
    """The likelihood-ratio test of a fit with stayers or a frailty against the Markov model.

    Proportions and variances cannot be negative, so the null distribution is a mixture of chi-
    squares.

    Parameters
    ----------
    fit
        A fitted model.
    replicates
        Use a parametric bootstrap of up to so many panels instead. Only that can include covariates
        of being a stayer, since their effects vanish under the null.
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
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> sj.stayers_test(sj.MoverStayer().fit(jobs)).pvalue < 0.05
    True
    """
    if not isinstance(fit, MixtureFit) or not fit.class_equations:
        raise ModelError("This test is for a fit with stayers or a rate frailty.")
    source, rng, notes = fit.fitted_from(_NAME), np.random.default_rng(seed), [_CAUTION]
    if fit.estimate.n_clusters:
        raise ModelError(
            "With sampling weights or clusters the likelihood ratio has no known null law. Test "
            "a fit without them, or read the robust intervals of the shares."
        )
    held = _constraints(fit)
    tied = [key for group in held.equal for key in group] if replicates is None else []
    if max([*held.fixed, *tied], default=-1) >= _n_move_keys(fit):
        raise ModelError(
            "Test a fit whose shares or variance are free, or for equal shares give "
            f"{option('replicates')}."
        )
    panel = as_panel(source.data)
    # Subjects who lack a covariate of being a stayer must be left out of both fits.
    if fit.sample.dropped and not (used := np.isin(panel.subject, source.prepared.units)).all():
        panel = rebuilt(panel, np.flatnonzero(used))
    null = fit_like(fit, fit.model.markov(), panel)
    if replicates is None and any(equation.name == EFFECTS for equation in fit.class_equations):
        fit = fit_like(fit, replace(fit.model, stayers="~ 1"), panel)
        notes.append(_NO_EFFECTS)
    if not (fit.converged and null.converged):
        raise ModelError("The fit did not converge, so the test would mean nothing.")

    statistic, df = max(2 * (fit.loglik - null.loglik), 0.0), fit.n_params - null.n_params
    details: dict[str, Any] = {"Markov log-likelihood": null.loglik}
    if replicates is None:
        weights, method = _mixture_weights(fit, null, rng), "chi-square mixture"
        pvalue = sum(w * chi_square_tail(statistic, k) for k, w in enumerate(weights) if k)
    else:
        method = "parametric bootstrap"
        plan = replace(MonteCarlo.for_size(1, replicates, rng), enough=_ENOUGH)
        real = fitted_panel(null, _NAME)
        models = [(own.model, _constraints(own)) for own in (fit, null)]
        replicate = partial(_replicate, models, null.simulator(null.intervals(real)))
        found = plan.by_refits(_gain(models, real), replicate, "simulating")
        pvalue, details["replicates"] = found.pvalue, len(found.values)
    name = "Test of no frailty" if isinstance(fit, RateFrailtyFit) else _NAME
    pvalue = float(pvalue) if statistic > 1e-6 else 1.0
    return TestResult(name, statistic, df, pvalue, method, details, notes=tuple(notes))


def _n_move_keys(fit: MixtureFit) -> int:
    return sum(len(equation.keys) for equation in fit.move_equations)


def _constraints(fit: MixtureFit) -> Constraints:
    source = fit.fitted_from(_NAME)
    return source.prepared.constraints(source.options["equal"], source.options["fixed"])


def fit_like(fit: MixtureFit, model: Any, panel: Panel) -> Any:
    """Another model of the same moves, with the fit's weights and its constraints on the moves."""
    options: dict[str, Any] = {}
    if fit.source is not None:
        keys, given = fit.estimate.keys[: _n_move_keys(fit)], fit.source.options
        held = _constraints(fit)
        groups = [[keys[i] for i in group if i < len(keys)] for group in held.equal]
        options = given | {
            "fixed": {keys[i]: value for i, value in held.fixed.items() if i < len(keys)},
            "equal": [group for group in groups if len(group) > 1],
        }
    return quiet_fit(model, panel, **options)


def _mixture_weights(fit: MixtureFit, null: MixtureFit, rng: np.random.Generator) -> np.ndarray:
    """The probability under the null that 0, 1, 2... of the parameters are estimated above 0."""
    from scipy.optimize import nnls

    source, size = fit.fitted_from(_NAME), len(fit.class_equations)
    likelihood = source.prepared.likelihood
    if size == 1 or (likelihood.concave and not source.options["equal"]):
        # With no gaps or covariates, the states' terms are independent.
        return np.array([comb(size, k) / 2**size for k in range(size + 1)])
    coefficients = np.append(null.estimate.coefficients, np.full(size, _NEAR_NULL))
    working = likelihood.layout.to_working @ coefficients
    scores = likelihood.grouped_scores(working, np.arange(likelihood.n_units))[1]
    if (copies := source.solution.weighting.given) is not None:
        scores *= np.sqrt(copies[: len(scores), None])
    moves = scores[:, :-size] @ null.fitted_from(_NAME).solution.objective.coordinates.directions
    shares = scores[:, -size:] / np.maximum(np.linalg.norm(scores[:, -size:], axis=0), 1e-300)
    efficient = shares - moves @ np.linalg.lstsq(moves, shares, rcond=1e-6)[0]
    root = np.linalg.qr(efficient, mode="r")
    positive = [(nnls(root, z)[0] > 0).sum() for z in rng.normal(size=(_DIRECTIONS, len(root)))]
    return np.bincount(positive, minlength=size + 1) / _DIRECTIONS


def _gain(models: Sequence[tuple[Model[MixtureFit], Constraints]], panel: Panel) -> float:
    """One climb for each with no diagnosis, done alike for the real and the simulated panels."""
    tops = []
    for model, constraints in models:
        likelihood = model.prepare(panel, Options()).likelihood
        objective = Objective.of(likelihood, constraints)
        start = objective.coordinates.nearest(likelihood.start)
        tops.append(newton(objective, start, tolerance=1e-4).loglik)
    return round(tops[0] - tops[1], 3)  # so that gains of nothing are ties


def _replicate(
    models: Sequence[tuple[Model[MixtureFit], Constraints]], draw: Draw, seed: int
) -> float | None:
    try:
        return _gain(models, draw(np.random.default_rng(seed)))
    except (DataError, ModelError):  # a rare state or move is absent from this panel
        return None
