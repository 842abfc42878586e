"""A block of the people to predict for, and a measure's values and derivatives in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.estimation.intervals import STEP
from sojourn.formulas.equations import Covariates
from sojourn.processes.piecewise import joined
from sojourn.processes.process import Process
from sojourn.results.states import StateFit

Function = Callable[[Process, np.ndarray], np.ndarray]
History = Callable[[np.ndarray], tuple[Process, np.ndarray]]

_PREDICTOR_STEP = 1e-6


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
    """Rows with their start. With `cuts`, `covariates` holds them once for each piece of time.

    `initial` is (rows, K), or the function of the coefficients that a `History` gives.
    """

    fit: StateFit
    covariates: Covariates | None  # None where `initial` gives the process too
    initial: np.ndarray | History
    start_times: np.ndarray
    cuts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.start_times)

    @property
    def _stacks(self) -> bool:
        """Whether each row's results depend on the coefficients only through its predictors."""
        return self.covariates is not None and not callable(self.initial)

    def evaluate(
        self,
        function: Function,
        points: np.ndarray,
        root: np.ndarray,
        weights: np.ndarray | None,
        most_rows: int,
    ) -> Evaluated:
        """At each row of `points`, the first being the estimate; summed if there are `weights`.

        Several points share one process, of at most `most_rows` rows.
        """

        def summed(values: np.ndarray) -> np.ndarray:
            return values if weights is None else np.einsum("n,mnts->mts", weights, values)[:, None]

        def at(points: np.ndarray) -> np.ndarray:
            size = max(most_rows // len(self), 1) if self._stacks else 1
            runs = (points[begin : begin + size] for begin in range(0, len(points), size))
            return np.concatenate([summed(self.values_at(function, run)) for run in runs])

        covariates = self.covariates
        direct = self.cuts is not None or not self._stacks
        if covariates is None or direct or root.shape[1] <= len(covariates.designs):
            values = at(np.vstack([points, points[0] + STEP * root.T]))
            return Evaluated(values[: len(points)], (values[len(points) :] - values[0]) / STEP)

        # There are fewer predictors than coefficients, so differentiate in those.
        predictors = covariates.predictors(points[0])
        centre = self.values_at(function, points[:1])
        values = np.concatenate([summed(centre), *([at(points[1:])] if len(points) > 1 else [])])
        changes, loadings = [], []
        for name, design in covariates.designs.items():
            moved = predictors | {name: predictors[name] + _PREDICTOR_STEP}
            change = function(self._process(moved, 1), self.initial) - centre[0]  # type: ignore[arg-type]
            changes.append(change.reshape(len(self), -1))
            loadings.append(design.T @ root[covariates.slots[name]] / _PREDICTOR_STEP)
        if weights is None:
            slopes = np.swapaxes(np.stack(loadings, axis=2) @ np.stack(changes, axis=1), 0, 1)
        else:
            slopes = sum((weights * a.T) @ b for a, b in zip(loadings, changes, strict=True))  # type: ignore[assignment]
        return Evaluated(values, slopes.reshape(-1, *values.shape[1:]))

    def values_at(self, function: Function, points: np.ndarray) -> np.ndarray:
        """As (points, rows, times, labels). Only a block that stacks takes several points."""
        values = function(*self.process_at(points))
        return values.reshape(len(points), len(self), *values.shape[1:])

    def process_at(self, points: np.ndarray) -> tuple[Process, np.ndarray]:
        """The process and its start, with all the rows once for each point."""
        if callable(self.initial):
            process, initial = self.initial(points[0])
        else:
            initial = np.tile(self.initial, (len(points), 1))
        if (covariates := self.covariates) is not None:
            designs = covariates.designs.items()
            predictors = {name: points[:, covariates.slots[name]] @ x for name, x in designs}
            process = self._process(predictors, len(points))
        return process, initial

    def _process(self, predictors: dict[str, np.ndarray], copies: int) -> Process:
        """From predictors that run over copies, then pieces of time, then rows."""
        by_piece = {name: x.reshape(copies, -1, len(self)) for name, x in predictors.items()}
        starts = (
            np.tile(self.start_times, copies) if np.ptp(self.start_times) else self.start_times[0]
        )
        pieces: Sequence[Process] = [
            self.fit.process_from(
                {name: x[:, k].ravel() for name, x in by_piece.items()}
            ).starting_at(starts)
            for k in range(1 if self.cuts is None else len(self.cuts) + 1)
        ]
        return pieces[0] if self.cuts is None else joined(pieces, self.cuts)
