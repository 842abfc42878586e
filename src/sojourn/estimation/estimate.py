"""The numbers that a fit keeps: coefficients, their uncertainty, and what went wrong."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from sojourn.arguments import check_probability
from sojourn.estimation.constraints import Constraints, Coordinates
from sojourn.estimation.likelihood import Likelihood
from sojourn.estimation.links import LINKS
from sojourn.estimation.objective import Objective
from sojourn.estimation.problems import Problem, cautions, diagnose
from sojourn.estimation.sandwich import sandwich
from sojourn.estimation.search import Control
from sojourn.estimation.solution import Solution, solve
from sojourn.estimation.weights import Weighting
from sojourn.progress import progress
from sojourn.saving import saved

FREE, FIXED, DROPPED, UNIDENTIFIED, LOW, HIGH = (
    "free",
    "fixed",
    "dropped",  # collinear, and held at 0
    "not identified",
    "lower boundary",
    "upper boundary",
)


@saved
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
    n_clusters: int | None = None  # None unless errors are robust
    df: int | None = None  # clusters less the coefficients that they must determine
    model_root: np.ndarray | None = None  # with robust errors, the root of the inverse information
    plain_root: np.ndarray | None = None  # the plain sandwich's, if `root` is wider

    @property
    def plain(self) -> "Estimate":
        """With the errors that are reported, which other software gives too."""
        return self if self.plain_root is None else replace(self, root=self.plain_root)

    @property
    def errors(self) -> np.ndarray:
        """Standard errors of the coefficients; NaN for any that is not free."""
        return np.where(np.array(self.status) == FREE, np.linalg.norm(self.root, axis=1), np.nan)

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

    def critical(self, level: float) -> float:
        """How many standard errors a two-sided interval spans each way.

        Sandwich errors are too small with few clusters. With m of them and p coefficients, the
        variance is taken m / (m - p) times larger, and referred to t on m - p degrees of freedom.
        """
        check_probability("level", level)
        if self.df is None or self.n_clusters is None:
            return NormalDist().inv_cdf(0.5 + level / 2)
        from scipy.special import stdtrit

        return float(stdtrit(self.df, 0.5 + level / 2) * np.sqrt(self.n_clusters / self.df))

    def pvalues(self, z: Any) -> np.ndarray:
        """Two-sided p-values for estimates over their errors, to match `critical`."""
        from scipy.special import ndtr, stdtr

        if self.df is None or self.n_clusters is None:
            return np.asarray(2 * ndtr(-np.abs(z)))
        return np.asarray(2 * stdtr(self.df, -np.abs(z) * np.sqrt(self.df / self.n_clusters)))


def maximise(
    likelihood: Likelihood,
    constraints: Constraints,
    weighting: Weighting,
    control: Control,
    start: np.ndarray | None = None,
) -> tuple[Estimate, Solution]:
    """Fit, diagnose and summarise. `start` is in working coefficients."""
    coordinates = Coordinates(likelihood.layout, constraints)
    with progress("fitting", "passes") as advance:
        objective = Objective(
            likelihood, coordinates, likelihood.record_weights(weighting.weights), advance
        )
        solution = solve(
            objective, weighting, likelihood.start if start is None else start, control
        )
    solution = replace(solution, objective=replace(solution.objective, on_evaluation=None))
    return _summarised(solution, coordinates.size), solution


def _summarised(solution: Solution, n_params: int) -> Estimate:
    coordinates, layout = solution.objective.coordinates, solution.objective.likelihood.layout
    weighting, optimum = solution.weighting, solution.optimum
    root = model_root = coordinates.basis @ solution.spectrum.root
    plain_root, excess, n_clusters, df = None, 0.0, None, None
    notes = cautions(solution) if optimum.converged else ()
    if weighting.robust:
        root, plain_root, excess, n_clusters, df, more = sandwich(solution)
        notes += more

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

    loglik = optimum.loglik / weighting.scale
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
        loglik=loglik,
        n_params=n_params,
        # A likelihood with sampling weights is not a true one, and takes Takeuchi's penalty.
        aic=2 * (n_params + excess * weighting.sampling - optimum.loglik),
        converged=optimum.converged,
        iterations=optimum.iterations,
        problems=diagnose(solution),
        notes=notes,
        n_clusters=n_clusters,
        df=df,
        model_root=model_root * np.sqrt(weighting.scale) if weighting.robust else None,
        plain_root=plain_root,
    )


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
