"""The numbers that a fit keeps: coefficients, their uncertainty, and what went wrong."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from sojourn.arguments import check_probability
from sojourn.estimation.constraints import Constraints
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.links import LINKS
from sojourn.estimation.objective import Objective
from sojourn.estimation.problems import Problem, cautions, diagnose
from sojourn.estimation.rules import Rule
from sojourn.estimation.search import Control
from sojourn.estimation.smoothing import Smoothing
from sojourn.estimation.solution import Solution, solve
from sojourn.estimation.variance import Variance, sandwich
from sojourn.estimation.weights import Weighting
from sojourn.progress import progress

FREE, FIXED, DROPPED, UNIDENTIFIED, LOW, HIGH = (
    "free",
    "fixed",
    "dropped",  # collinear, and held at 0
    "not identified",
    "lower boundary",
    "upper boundary",
)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Everything is on the scale of the coefficients; `links` say how each is reported.

    A coefficient on a boundary holds the finite value at which the likelihood stopped changing.
    """

    keys: tuple[str, ...]
    links: tuple[str, ...]
    coefficients: np.ndarray
    status: tuple[str, ...]
    root: np.ndarray  # (keys, r): the covariance is root @ root.T, with flat directions held still
    limits: np.ndarray  # (keys): the 95% profile limit of each boundary coefficient, else NaN
    limit_points: np.ndarray  # (m, keys): all the coefficients at each of those limits
    asymptotes: np.ndarray  # (m, keys): steps further out along each boundary
    ridges: np.ndarray  # (m, keys): steps that the data cannot detect
    loglik: float
    n_params: int
    aic: float
    converged: bool
    iterations: int
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    variance: Variance | None = None  # None unless errors are robust
    penalty: float = 0.0  # what was maximised, less `loglik`
    smoothing: Smoothing | None = None  # None unless there is a prior, smooth or random effect

    @property
    def n_clusters(self) -> int | None:
        return None if self.variance is None else self.variance.n_clusters

    @property
    def model_root(self) -> np.ndarray:
        """The root of the inverse information."""
        return self.root if self.variance is None else self.variance.model_root

    @property
    def plain_root(self) -> np.ndarray:
        """The root of the covariance that is reported, which other software gives too."""
        plain = None if self.variance is None else self.variance.plain_root
        return self.root if plain is None else plain

    @property
    def jackknife(self) -> Rule | None:
        return None if self.variance is None else self.variance.rule

    @property
    def errors(self) -> np.ndarray:
        """The coefficients' errors for limits and tests; NaN for any that has none."""
        rule = self.jackknife
        errors = rule.errors(self.root.T) if rule else np.linalg.norm(self.root, axis=1)
        return np.where(np.array(self.status) == FREE, errors, np.nan)

    @cached_property
    def key_df(self) -> np.ndarray | None:
        return self.least_df(self.root.T, self.jackknife.key_df if self.jackknife else None)

    def joint(self, slopes: np.ndarray) -> tuple[np.ndarray, float]:
        """For slopes (r, q): the covariance of those results, and its degrees of freedom."""
        covariance, df = slopes.T @ slopes, np.inf
        if self.jackknife is not None:
            covariance, df = self.jackknife.joint(slopes)
        elif (variance := self.variance) is not None:
            covariance, df = covariance * variance.n_clusters / variance.df, float(variance.df)
        each = self.least_df(np.linalg.qr(slopes)[0], None)
        return covariance, df if each is None else min(df, 1 / max(np.mean(1 / each), 1e-300))

    def least_df(self, slopes: np.ndarray, robust: np.ndarray | None) -> np.ndarray | None:
        """For slopes (r, n): the fewer of the `robust` degrees of freedom and the smoothing's."""
        if self.smoothing is None or not self.smoothing.sd_root.size:
            return robust
        return np.asarray(
            np.minimum(self.smoothing.df(slopes), np.inf if robust is None else robust)
        )

    @property
    def direct_limit_points(self) -> np.ndarray:
        """Like `limit_points`, but with only the boundary's own direction moved.

        A function that is unchanged here does not involve that boundary, and keeps its interval.
        """
        keys = np.flatnonzero(np.isin(self.status, (LOW, HIGH)))
        own = np.arange(len(keys)), keys
        steps = (self.limit_points[own] - self.coefficients[keys]) / self.asymptotes[own]
        return np.asarray(self.coefficients + steps[:, None] * self.asymptotes)

    def reported(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients, or limits on them, on the scale of `params`."""
        with np.errstate(over="ignore", invalid="ignore"):
            pairs = zip(self.links, coefficients, strict=True)
            return np.array([LINKS[link].natural(value) for link, value in pairs], dtype=float)

    def critical(self, level: float, df: np.ndarray | None = None) -> np.ndarray:
        """How many errors a two-sided interval spans each way. `df` is the jackknife's."""
        if self.variance is None and df is None:
            return np.asarray(normal_point(level))
        from scipy.special import stdtrit

        check_probability("level", level)
        own, factor = self._reference(self.variance, df)
        return np.asarray(stdtrit(own, 0.5 + level / 2) * factor)

    def pvalues(self, z: ArrayLike, df: np.ndarray | None = None) -> np.ndarray:
        """Two-sided p-values for estimates over their errors, to match `critical`."""
        from scipy.special import ndtr, stdtr

        if self.variance is None and df is None:
            return np.asarray(2 * ndtr(-np.abs(z)))
        own, factor = self._reference(self.variance, df)
        return np.asarray(2 * stdtr(own, -np.abs(z) / factor))

    @staticmethod
    def _reference(
        variance: Variance | None, df: np.ndarray | None
    ) -> tuple[np.ndarray | float, float]:
        """With no jackknife, m clusters and p terms give t on m - p and a factor m / (m - p)."""
        if variance is None:
            return np.inf if df is None else df, 1.0
        if variance.rule is None:
            return np.minimum(variance.df, np.inf if df is None else df), np.sqrt(
                variance.n_clusters / variance.df
            )
        return variance.rule.least_df if df is None else df, 1.0


def normal_point(level: float) -> float:
    check_probability("level", level)
    return NormalDist().inv_cdf(0.5 + level / 2)


def maximise(
    likelihood: Likelihood,
    constraints: Constraints,
    weighting: Weighting,
    control: Control,
    start: np.ndarray | None = None,
) -> tuple[Estimate, Solution]:
    """Fit, diagnose and summarise. `start` is in working coefficients."""
    plain = Objective.of(likelihood, constraints, weighting.weights)
    with progress("fitting", "passes") as advance:
        objective = replace(plain, on_evaluation=advance)
        solution = solve(
            objective, weighting, likelihood.start if start is None else start, control
        )
    solution = replace(solution, objective=replace(solution.objective, on_evaluation=None))
    return _summarised(solution, plain.coordinates.size), solution


def _summarised(solution: Solution, n_params: int) -> Estimate:
    coordinates, layout = solution.objective.coordinates, solution.objective.likelihood.layout
    weighting, optimum = solution.weighting, solution.optimum
    penalty, smoothing = coordinates.constraints.penalty, None
    notes, problems = cautions(solution) if optimum.converged else (), diagnose(solution)
    if penalty is not None:
        smoothing = Smoothing.of(solution.objective, optimum, solution.spectrum.root)
    root, variance, excess = coordinates.basis @ solution.spectrum.root, None, 0.0
    if weighting.robust:
        root, variance, excess, more, lone = sandwich(solution)
        notes, problems = notes + more, lone + problems

    size = n_params + excess * weighting.sampling
    if penalty is not None and smoothing is not None:
        smoothing = replace(smoothing, edf=smoothing.edf + n_params - coordinates.size)
        size, notes = smoothing.edf, penalty.notes + notes
        if variance is not None:
            smoothing = replace(
                smoothing, to_model=_to_model(root, variance.model_root / np.sqrt(weighting.scale))
            )
    coefficients = coordinates.coefficients(optimum.u)
    status = np.where(solution.undetermined, UNIDENTIFIED, FREE).astype(object)
    status[coordinates.is_fixed] = FIXED
    status[coordinates.is_aliased] = DROPPED
    status[list(solution.idle)] = UNIDENTIFIED
    limits = np.full(len(coefficients), np.nan)
    for key, asymptote in solution.asymptotes.items():
        status[key] = HIGH if coordinates.basis[key] @ asymptote.outward > 0 else LOW
        limits[key] = solution.limits[key].coefficient

    def rows(vectors: list[np.ndarray]) -> np.ndarray:
        return np.array(vectors, dtype=float).reshape(-1, len(coefficients))

    plain = optimum.loglik
    if solution.objective.likelihood.penalty is not None or smoothing is not None:
        plain = solution.objective.unpenalised().value(optimum.u)
    return Estimate(
        keys=layout.keys,
        links=layout.links,
        coefficients=coefficients,
        status=tuple(status.tolist()),
        root=root,
        limits=limits,
        limit_points=rows([coordinates.coefficients(x.u) for x in solution.limits.values()]),
        asymptotes=rows([coordinates.basis @ a.outward for a in solution.asymptotes.values()]),
        ridges=rows(_ridges(solution)),
        loglik=plain / weighting.scale,
        n_params=n_params,
        # A likelihood with sampling weights is not a true one, and takes Takeuchi's penalty.
        aic=2 * (size - plain),
        converged=optimum.converged,
        iterations=optimum.iterations,
        problems=problems,
        notes=notes,
        variance=variance,
        penalty=(optimum.loglik - plain) / weighting.scale,
        smoothing=smoothing,
    )


def _to_model(root: np.ndarray, model_root: np.ndarray) -> np.ndarray:
    """From slopes along a robust root to those along the model's own."""
    scale = np.maximum(np.linalg.norm(model_root, axis=1, keepdims=True), 1e-300)
    return np.asarray(np.linalg.lstsq(root / scale, model_root / scale)[0].T)


def _ridges(solution: Solution) -> list[np.ndarray]:
    """Changes in the coefficients, of about unit effect, that the data say nothing about."""
    coordinates, layout = solution.objective.coordinates, solution.objective.likelihood.layout
    flat, ridges = solution.spectrum.flat, []
    for key in np.flatnonzero(solution.undetermined).tolist():
        if key not in solution.asymptotes:
            move = flat @ (coordinates.basis[key] @ flat)
            ridges.append(coordinates.basis @ move / coordinates.reach(move))
    for alias in coordinates.aliases:
        spread = np.linalg.norm(layout.to_working * alias, axis=0)
        ridges.append(
            alias / (np.median(spread[spread > 1e-8 * spread.max()]) if spread.any() else 1.0)
        )
    return ridges
