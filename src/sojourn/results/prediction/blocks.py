"""A block of the people to predict for, and a measure's values and derivatives in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sojourn.estimation.intervals import STEP
from sojourn.formulas.path import PERIOD, CovariatePath, Predictors, Unseen
from sojourn.processes.process import Process
from sojourn.results.dynamics import Continued

if TYPE_CHECKING:
    from sojourn.results.states import StateFit

Function = Callable[[Process, np.ndarray], np.ndarray]


_PREDICTOR_STEP = 1e-6
_FEW_ROWS = 256  # on a moving path, fewer are quicker with all directions in one process
_NODE_ROWS = 1024  # of one process, where each row comes once for each node of a quadrature


class Evaluated(NamedTuple):
    """Results at some coefficients, and their derivatives along each column of the `root`."""

    values: np.ndarray  # (points, rows, times, labels)
    slopes: np.ndarray  # (directions, rows, times, labels)

    def __add__(self, other: "Evaluated") -> "Evaluated":  # type: ignore[override]
        return Evaluated(self.values + other.values, self.slopes + other.slopes)

    def __sub__(self, other: "Evaluated") -> "Evaluated":
        return Evaluated(self.values - other.values, self.slopes - other.slopes)

    def __truediv__(self, other: "Evaluated") -> "Evaluated":
        ratios = self.values / other.values
        return Evaluated(ratios, (self.slopes - ratios[0] * other.slopes) / other.values[0])


@dataclass(frozen=True, eq=False)
class Block:
    """Rows with their start: a distribution (rows, K), or what their histories imply."""

    fit: "StateFit"
    path: CovariatePath
    start: Continued

    @property
    def _stacks(self) -> bool:
        """Whether several sets of coefficients can share one process."""
        return self.fit.dynamics.row_wise and not callable(self.start)

    def evaluate(
        self,
        function: Function,
        points: np.ndarray,
        unseen: Sequence[Sequence[Unseen]],
        root: np.ndarray,
        weights: np.ndarray | None,
        most_rows: int,
    ) -> Evaluated:
        """At each row of `points`, the first being the estimate, and then with each set of
        `unseen` moves allowed. The rows are summed if there are `weights`.
        """

        def summed(values: np.ndarray) -> np.ndarray:
            return values if weights is None else np.einsum("n,mnts->mts", weights, values)[:, None]

        def at(points: np.ndarray) -> list[np.ndarray]:
            size = max(most_rows // len(self.path), 1) if self._stacks else 1
            runs = (points[begin : begin + size] for begin in range(0, len(points), size))
            return [summed(self.values(function, Predictors(self.path, run))) for run in runs]

        path, centre = self.path, Predictors(self.path, points[:1])
        opened = [summed(self.values(function, replace(centre, opened=own))) for own in unseen]
        dynamics, over = self.fit.dynamics, self.fit.over_effects
        by_predictor = dynamics.by_predictors and not callable(self.start)
        by_predictor &= set(dynamics.supplied) <= {PERIOD}
        by_predictor &= path.is_constant or (len(path) >= _FEW_ROWS and path.table is not None)
        moving = {e.name: path.moving_terms(e) for e in path.equations} if by_predictor else {}
        variances = over.keys if over else ()  # which are no terms of their predictors
        count = len(moving) + sum(own.sum() for own in moving.values()) + len(variances)
        if not (by_predictor and count < root.shape[1]):
            values = np.concatenate(at(np.vstack([points, points[0] + STEP * root.T])))
            slopes = (values[len(points) :] - values[0]) / STEP
            return Evaluated(np.concatenate([values[: len(points)], *opened]), slopes)

        # The terms that hold still only shift their predictor, so one difference serves them all.
        middle = self.values(function, centre)
        values = np.concatenate([summed(middle), *at(points[1:]), *opened])
        covariates = path.encoded(path.equations, np.arange(len(path)), np.zeros(len(path)), {})
        changes, loadings = [], []

        def difference(predictors: Predictors, loading: np.ndarray) -> None:
            changes.append((self.values(function, predictors) - middle).reshape(len(path), -1))
            loadings.append(np.broadcast_to(loading, (len(path), root.shape[1])))

        root = root.copy()
        for keys in variances:
            if step := STEP * np.linalg.norm(root[keys[0]]):
                point = points[:1] + step * np.isin(np.arange(len(root)), keys)
                difference(Predictors(path, point), root[keys[0]] / step)
            root[keys] = 0.0
        for name, design in covariates.designs.items():
            slots, means = covariates.slots[name], design.mean(axis=1)
            level = np.where(moving[name], means, design.T) @ root[slots]
            # A predictor may be per unit of time, so only its error says what a small step is.
            shift = min(STEP * np.linalg.norm(level, axis=1).max() or 1.0, _PREDICTOR_STEP)
            difference(replace(centre, shifts={name: shift}), level / shift)
            # The others are taken about their means, or their errors would not cancel the level's.
            for slot, mean in zip(slots[moving[name]], means[moving[name]], strict=True):
                if step := STEP * np.linalg.norm(root[slot]):
                    point = points[:1] + step * (np.arange(len(root)) == slot)
                    difference(Predictors(path, point, {name: -step * mean}), root[slot] / step)
        if weights is None:
            slopes = np.swapaxes(np.stack(loadings, axis=2) @ np.stack(changes, axis=1), 0, 1)
        else:
            slopes = sum((weights * a.T) @ b for a, b in zip(loadings, changes, strict=True))  # type: ignore[assignment]
        return Evaluated(values, slopes.reshape(-1, *values.shape[1:]))

    def values(self, function: Function, predictors: Predictors) -> np.ndarray:
        """As (points, rows, times, labels)."""
        if (over := self.fit.over_effects) is None:
            return self._values(function, predictors)
        size = max(_NODE_ROWS // len(self.path), 1) if self._stacks else 1
        means = []
        for nodes in map(over.points, predictors.points):
            runs = (
                replace(predictors, points=nodes[i : i + size]) for i in range(0, len(nodes), size)
            )
            means.append(
                np.tensordot(
                    over.weights, np.concatenate([self._values(function, r) for r in runs]), 1
                )
            )
        return np.array(means)

    def _values(self, function: Function, predictors: Predictors) -> np.ndarray:
        values = function(*self.fit.begun(self.start, predictors))
        return values.reshape(len(predictors.points), len(self.path), *values.shape[1:])
