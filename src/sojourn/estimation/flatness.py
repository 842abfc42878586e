"""Directions in which the likelihood is flat at its maximum, and what lies along them."""

from typing import NamedTuple

import numpy as np

from sojourn.estimation.constraints import Coordinates
from sojourn.estimation.newton import eigen, noise
from sojourn.estimation.objective import Objective, Point

_FALL = 0.05  # a loss of log-likelihood that no rounding or tilt of a direction explains
STEEP = 25.0  # change in a predictor for one standard deviation of the covariates


class Spectrum:
    """The information at a point, split into `curved` and `flat` directions (as columns)."""

    def __init__(self, coordinates: Coordinates, point: Point) -> None:
        curvature, axes = eigen(point.information)
        is_flat = curvature < np.maximum(1e-5, 1e-7 * coordinates.reach(axes) ** 2)
        self.flat, self.root = axes[:, is_flat], axes[:, ~is_flat]
        self.curvature = curvature[~is_flat]
        self.root /= np.sqrt(self.curvature)  # covariance = root @ root.T
        self._loose = self.flat / np.sqrt(np.maximum(np.abs(curvature[is_flat]), 1e-10))

    @property
    def curved(self) -> np.ndarray:
        return np.asarray(self.root * np.sqrt(self.curvature))

    def undetermined(self, combinations: np.ndarray) -> np.ndarray:
        """Which rows, as linear functions of u, get their variance from the flat directions."""
        loose, firm = (((combinations @ m) ** 2).sum(axis=1) for m in (self._loose, self.root))
        return np.asarray(loose > 10 * firm)


class Higher(Exception):
    """Raised with a better point than the supposed maximum, from which to climb again."""

    def __init__(self, u: np.ndarray) -> None:
        self.u = u


class Asymptote(NamedTuple):
    """The likelihood rises for ever along `outward`, and falls within `depth` steps back."""

    outward: np.ndarray  # one step moves the predictors by about 1
    depth: float
    fall: float = _FALL  # the loss at that depth
    growth: float = 1.0  # of the log of the loss in one step

    def distance_to(self, loss: float) -> float:
        """About how many steps back the log-likelihood has fallen by `loss`."""
        return max(self.depth + np.log(loss / self.fall) / self.growth, 0.0) if self.depth else 0.0


def asymptotes(
    objective: Objective, point: Point, spectrum: Spectrum, keys: np.ndarray, start: np.ndarray
) -> dict[int, Asymptote]:
    """Those of the undetermined `keys` that run to infinity. The others lie on a ridge."""
    flat, coordinates = spectrum.flat, objective.coordinates
    travel = flat @ (flat.T @ (point.u - start))
    tried: dict[bytes, Asymptote | None] = {}

    def along(move: np.ndarray) -> Asymptote | None:
        if not move.any():
            return None
        move = move * np.copysign(1.0, move @ travel) / coordinates.reach(move)
        name = (move.round(5) + 0.0).tobytes()
        if name not in tried:
            tried[name] = _asymptote(objective, point, move)
        return tried[name]

    found = {}
    for key in keys.tolist():
        own = flat @ (coordinates.basis[key] @ flat)
        asymptote = along(own)
        # Under complete separation, coefficients can only run off together.
        if asymptote is None and abs(own @ travel) > 0.3 * np.linalg.norm(own) * np.linalg.norm(
            travel
        ):
            asymptote = along(travel)
        if (asymptote := asymptote or _runaway(objective, travel, key)) is not None:
            found[key] = asymptote
    return found


def _runaway(objective: Objective, travel: np.ndarray, key: int) -> Asymptote | None:
    """The way a key's predictor has gone, if its effects have made it a step function.

    A few extreme rows then carry the whole predictor, along a valley too narrow to probe.
    """
    if (own := step_function(objective, travel, key)) is None:
        return None
    move = objective.coordinates.nearest(own)
    return Asymptote(move / objective.coordinates.reach(move), 0.0)


def step_function(objective: Objective, travel: np.ndarray, key: int) -> np.ndarray | None:
    """The working coefficients of a key's predictor along `travel`, if its effects are steep."""
    coordinates, layout = objective.coordinates, objective.likelihood.layout
    span = next(
        s for s, keys in zip(layout.spans, layout.key_spans, strict=True) if key < keys.stop
    )
    own = np.zeros(layout.size)
    own[span] = coordinates.directions[span] @ travel
    return own if np.linalg.norm((own / layout.scale)[span][1:]) >= STEEP else None


def _asymptote(objective: Objective, point: Point, move: np.ndarray) -> Asymptote | None:
    for outward in (move, -move):
        if (found := _fall(objective, point, outward)) is not None:
            level = _loss(objective, point, point.u + (1.5 * found.depth + 4) * outward) < _FALL
            return found if level else None
    return None


def _fall(objective: Objective, point: Point, outward: np.ndarray) -> Asymptote | None:
    """Go back until the log-likelihood falls, in long strides while it has hardly changed."""
    farthest = 40 + 1.5 * max((point.u @ outward) / (outward @ outward), 0.0)
    distance, stride, before = 2.0, 2.0, 1e-9
    while distance < farthest:
        loss = _loss(objective, point, point.u - distance * outward)
        if loss > _FALL:
            fall = min(loss, 1e3)
            return Asymptote(outward, distance, fall, max(np.log(fall / before) / stride, 0.1))
        before = max(abs(loss), 1e-9)
        stride = max(2.0, distance / 10, 0.4 * np.log(_FALL / before))
        distance += stride
    return None


def _loss(objective: Objective, point: Point, u: np.ndarray) -> float:
    loss = point.loglik - objective.value(u)
    if loss < -max(1e-6, 100 * noise(point.loglik)):
        raise Higher(u)
    return loss


def retreat(
    objective: Objective, point: Point, found: dict[int, Asymptote], loss: float
) -> np.ndarray:
    """A point back where Newton can feel each asymptote, at a cost of about `loss` for each."""
    u, loglik = point.u, point.loglik
    for asymptote in {id(a): a for a in found.values()}.values():
        for share in (1.0, 0.8, 0.45):
            nearer = u - share * asymptote.distance_to(loss) * asymptote.outward
            if (value := objective.value(nearer)) > loglik - 10 * loss:
                u, loglik = nearer, value
                break
    return u
