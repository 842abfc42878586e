"""Estimating the spread of penalised blocks, and allowing for its uncertainty.

A block is `sd * z`. With the observed information held still, the Laplace approximation to the
restricted likelihood of the sds costs no pass over the data: that is the working model. It is
climbed by Fisher scoring in each variance or, where that overshoots, by a Fellner-Schall step. The
full criterion is not used, since it is unbounded where the likelihood is not concave.
"""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from sojourn.estimation.newton import TOLERANCE, Optimum, eigen, newton, unlinked
from sojourn.estimation.objective import Objective
from sojourn.estimation.priors import GaussianPenalty, PenalisedBlock

LEAST, MOST = 1e-4, 10.0  # of an sd
NO_SPREAD = 0.01  # a block with fewer effective degrees of freedom has an sd of 0
_DROP = 3.841458820694124  # in twice the criterion, at a 95% limit


class Criterion(NamedTuple):
    """The working model at some sds. The arrays are by block."""

    height: float
    squares: np.ndarray  # of z
    edf: np.ndarray
    firmness: np.ndarray  # twice the expected information on the log variance


def _inverted(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse of a positive definite matrix, and its log determinant."""
    from scipy.linalg.lapack import dpotrf, dpotri

    root, failed = dpotrf(matrix, lower=True)
    if failed:  # by rounding, where a tiny sd has been made huge
        return np.linalg.inv(matrix), float(np.linalg.slogdet(matrix)[1])
    lower = dpotri(root, lower=True)[0]
    return lower + np.tril(lower, -1).T, 2 * float(np.log(root.diagonal()).sum())


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """At the blocks' `sds`: the information on z given the other coefficients, and `(M + I) z`."""

    information: np.ndarray  # M; only its diagonal, if it has no more
    pull: np.ndarray
    block_of: np.ndarray
    sds: np.ndarray
    is_estimated: np.ndarray

    @classmethod
    def at(cls, objective: Objective, optimum: Optimum) -> "WorkingModel":
        penalty = cast(GaussianPenalty, objective.coordinates.constraints.penalty)
        members, sds = objective.coordinates.members, cast(np.ndarray, objective.sds)
        whole, others, each = optimum.point.information, slice(members.start), sds[penalty.block_of]
        curvature, axes = eigen(whole[others, others])
        firm = curvature > 1e-5  # the others run to a boundary, and are held still
        shared = whole[members, others] @ axes[:, firm] / np.sqrt(curvature[firm])
        given = -shared @ shared.T
        given += whole[members, members]
        given[np.diag_indices(len(each))] -= each**-2.0
        given *= each
        given *= each[:, None]
        values, turns = eigen(given)
        values, z = np.maximum(values, 0.0), optimum.u[members] / each
        is_estimated = np.array([block.stated is None for block in penalty.blocks])
        if len(sds) == 1:  # one sd is the same on any axes
            return cls(values, (values + 1) * (z @ turns), penalty.block_of, sds, is_estimated)
        given = (turns * values) @ turns.T
        return cls(given, given @ z + z, penalty.block_of, sds, is_estimated)

    def evaluated(self, sds: np.ndarray) -> Criterion:
        ratios = (sds / self.sds)[self.block_of]
        pull = ratios * self.pull
        if self.information.ndim == 1:
            excess = ratios**2 * self.information
            z, log_size, edf = pull / (1 + excess), np.log1p(excess).sum(), excess / (1 + excess)
            firmness = edf**2
        else:
            (z, edf, firmness), log_size = np.empty((3, len(pull))), 0.0
            for own, information in self._parts:
                excess = ratios[own, None] * information * ratios[own]
                inverse, size = _inverted(excess + np.eye(len(own)))
                z[own], edf[own] = inverse @ pull[own], np.vecdot(inverse, excess)
                inverse[np.diag_indices(len(own))] = edf[own]
                inverse *= self.block_of[own, None] == self.block_of[own]
                firmness[own], log_size = np.vecdot(inverse, inverse), log_size + size
        sums = (np.bincount(self.block_of, values, len(sds)) for values in (z * z, edf, firmness))
        return Criterion(float(z @ pull - log_size) / 2, *sums)

    @cached_property
    def _parts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        groups = unlinked(self.information, self.block_of)
        return [(own, self.information[np.ix_(own, own)]) for own in groups]

    def _around(self, block: int) -> "WorkingModel":
        """Only the blocks whose sds bear on this one's."""
        if self.information.ndim == 1:
            return self
        own, information = next(part for part in self._parts if block in self.block_of[part[0]])
        return replace(
            self, information=information, pull=self.pull[own], block_of=self.block_of[own]
        )

    def climbed(
        self,
        sds: np.ndarray,
        moving: np.ndarray,
        steps: int,
        low: ArrayLike = LEAST,
        high: ArrayLike = MOST,
        tolerance: float = 1e-4,
    ) -> tuple[np.ndarray, float]:
        """The sds reached, and the criterion there."""
        now = self.at_estimate if sds is self.sds else self.evaluated(sds)
        for _ in range(steps):
            for scale in (now.firmness, now.edf):
                with np.errstate(all="ignore"):
                    squared = np.nan_to_num(1 + (now.squares - now.edf) / scale, nan=1.0)
                    trial = np.where(moving, np.clip(sds * squared.clip(0) ** 0.5, low, high), sds)
                if np.allclose(trial, sds, rtol=tolerance, atol=0):
                    return sds, now.height
                if (then := self.evaluated(trial)).height >= now.height:
                    break
            sds, now = trial, then
        return sds, now.height

    @cached_property
    def at_estimate(self) -> Criterion:
        return self.evaluated(self.sds)

    def drop(self, blocks: ArrayLike, sd: float) -> float:
        """Twice the fall in the criterion with some sds held, and the others estimated again."""
        is_held = np.isin(np.arange(len(self.sds)), blocks)
        start, moving = np.where(is_held, sd, self.sds), self.is_estimated & ~is_held
        return 2 * (self.at_estimate.height - self.climbed(start, moving, 40, tolerance=5e-3)[1])

    def interval(self, block: int) -> tuple[float, float, float]:
        """An sd's 95% confidence interval, and the statistic that tests 0."""
        from scipy.optimize import brentq

        drop = cache(partial(self._around(block).drop, block))

        def limit(end: float) -> float:
            sd = self.sds[block]
            return float(
                brentq(
                    lambda s: np.sqrt(max(drop(s), 0.0)) - _DROP**0.5,
                    sd,
                    end,
                    rtol=1e-3,
                )
            )

        statistic = max(drop(0.0), 0.0)
        lower = limit(0.0) if statistic > _DROP else 0.0
        return lower, limit(MOST) if drop(MOST) > _DROP else np.inf, statistic


def smoothed(
    objective: Objective, optimum: Optimum, max_iterations: int = 200
) -> tuple[Objective, Optimum]:
    """From the maximum at some sds, to that at the fixed point `sd^2 = u'u / edf`.

    The information of the `optimum` given is overwritten.
    """
    penalty = objective.coordinates.constraints.penalty
    if penalty is None or all(block.stated for block in penalty.blocks):
        return objective, optimum
    damping, last = np.ones(len(penalty.blocks)), np.zeros(len(penalty.blocks))
    for _ in range(100):
        if not optimum.converged:
            break
        model = WorkingModel.at(objective, optimum)
        sds = model.sds
        bounds = np.maximum(sds / 5, LEAST), np.minimum(3 * sds, MOST)
        reached, height = model.climbed(sds, model.is_estimated, 10, *bounds)
        step, gain = np.log(reached / sds), height - model.at_estimate.height
        if gain < 1e-6 and step.max() < np.log(1.01):
            return objective, newton(objective, optimum.point, max_iterations=max_iterations)
        reverses = (step * last < 0) & (np.abs(step) > np.abs(last) / 2)
        damping, last = np.where(reverses, damping / 2, np.minimum(1.2 * damping, 1.0)), step
        point = optimum.point
        for shrink in 0.5 ** np.arange(4):
            objective, point = objective.at_sds(sds * np.exp(shrink * damping * step), point)
            # A rough climb serves until the sds have settled, but it must feel a damped step.
            rough = max(1e-4 * float(damping.min()) ** 4, TOLERANCE)
            found = newton(objective, point, tolerance=rough, max_iterations=max_iterations)
            if found.converged:
                break
        point.information[...] = found.point.information  # one large matrix serves every round
        found = optimum = found._replace(
            point=found.point._replace(information=point.information),
            iterations=optimum.iterations + found.iterations,
        )
    return objective, optimum._replace(converged=False)


@dataclass(frozen=True, eq=False)
class Smoothing:
    """What a fit with a Gaussian penalty keeps of it."""

    edf: float
    blocks: tuple[PenalisedBlock, ...] = ()
    model: WorkingModel | None = None
    # (members, r): from a result's slopes along the root to its covariance with each z.
    z_root: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    block_of: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))  # of its rows
    sd_root: np.ndarray = field(
        default_factory=lambda: np.empty((0, 0))
    )  # (blocks, any): of the covariance of the log sds

    to_model: np.ndarray | None = None  # with robust errors: from slopes to the model's own

    @classmethod
    def of(cls, objective: Objective, optimum: Optimum, root: np.ndarray) -> "Smoothing":
        """`root @ root.T` is the covariance of the free coordinates."""
        penalty = cast(GaussianPenalty, objective.coordinates.constraints.penalty)
        edf = root.shape[1] - objective.precision_trace(root)
        edf += len(root) - root.shape[1]  # a parameter on a boundary counts, as in any fit
        if not penalty.blocks:
            return cls(edf)
        model, block_of = WorkingModel.at(objective, optimum), penalty.block_of
        z_root = root[objective.coordinates.members] / model.sds[block_of, None]
        shrunk = z_root @ z_root.T
        shrunk[np.diag_indices(len(shrunk))] -= 1
        sums = 1.0 * (block_of == np.flatnonzero(model.is_estimated)[:, None])
        information = 2 * sums @ np.square(shrunk, out=shrunk) @ sums.T
        scale = np.sqrt(np.maximum(information.diagonal(), 1e-300))
        values, axes = np.linalg.eigh(information / np.outer(scale, scale))
        sd_root = np.zeros((len(model.sds), len(values)))
        sd_root[model.is_estimated] = axes / np.sqrt(np.maximum(values, 1e-10)) / scale[:, None]
        return cls(edf, penalty.blocks, model, z_root, block_of, sd_root)

    def df(self, slopes: np.ndarray) -> np.ndarray:
        """Satterthwaite's degrees of freedom, for each column of (r, n)."""
        if not self.sd_root.size:
            return np.full(slopes.shape[1], np.inf)
        slopes = slopes if self.to_model is None else self.to_model @ slopes
        sums = 1.0 * (self.block_of == np.arange(len(self.blocks))[:, None])
        rises = 2 * sums @ (self.z_root @ slopes) ** 2  # of the variance, with each log sd
        with np.errstate(all="ignore"):
            df = 2 * (slopes**2).sum(axis=0) ** 2 / ((self.sd_root.T @ rises) ** 2).sum(axis=0)
        return np.where(np.isnan(df), np.inf, np.maximum(df, 2.0))

    def error_over_sds(self, block: int, members: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """For slopes (r, n): the root mean squared error over a block's sd, in standard errors.

        Each sd counts by its restricted likelihood. Where a bend has been smoothed to a line, the
        standard error knows nothing of it, but the sds that the data still allow do.
        """
        sd = cast(WorkingModel, self.model).sds[block]
        slopes = slopes if self.to_model is None else self.to_model @ slopes
        turns, spread, axes = np.linalg.svd(self.z_root[self.block_of == block], False)
        spread, z, along = np.minimum(spread, 1.0), members / sd @ turns, axes @ slopes
        trials = np.geomspace(1e-3, MOST, 80)
        ratios = (sd / trials[:, None]) ** 2  # of the prior's precision to that at the estimate
        precisions = 1 - spread**2 + ratios * spread**2
        heights = (np.log(ratios / precisions) - (ratios - 1) * z**2 / precisions).sum(axis=1) / 2
        weights = trials * np.exp(heights - heights.max())  # every sd is as likely beforehand
        shifts = ((ratios - 1) * spread * z / precisions) @ along
        excess = weights @ (shifts**2 + (1 / precisions - 1) @ along**2) / weights.sum()
        with np.errstate(all="ignore"):
            return np.sqrt(np.nan_to_num(1 + excess / (slopes**2).sum(axis=0), nan=1.0))
