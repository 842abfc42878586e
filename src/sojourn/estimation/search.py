"""The best optimum: one climb, and seeded restarts only when that one gives cause."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sojourn.errors import DataError, ModelError
from sojourn.estimation.flatness import STEEP, Spectrum
from sojourn.estimation.likelihood import Explored, Labelling
from sojourn.estimation.newton import TOLERANCE, Optimum, newton
from sojourn.estimation.objective import Objective, Point
from sojourn.estimation.subsample import head_start, informed, sampled
from sojourn.notes import Note, option

_ROUGH = 1e-4  # the tolerance for a climb that may be thrown away
_SAME = 1e-3  # optima this close in log-likelihood count as one
_NEAR = 0.03  # a restart that can gain no more than this over the best is given up
_MOST = 24  # restarts when there are several optima
_PATIENCE = 10  # restarts after the last one that found another optimum
_RESTART_STEPS = 60  # a restart that is still behind after so many is given up
_SLIGHT = 3.0  # a gain in log-likelihood that absurd effects do not deserve
_BUDGET = 2  # for all the climbs after the first, in multiples of the iterations allowed to one
_SMALL = 2000  # records; local optima are commonest in small data, where restarts are cheapest
_FIRM = 0.3  # a curvature that pins a direction to within a unit or two
_HOPELESS = 10.0  # an optimum this far behind is no rival, and on a sample will not win the whole
_AGREEING = 4  # climbs that reach an optimum with no rival, after which none is sought


@dataclass(frozen=True, kw_only=True)
class Control:
    """Optimiser settings. The defaults need no tuning.

    Parameters
    ----------
    restarts
        The number of random starts. None makes them only when the first fit gives cause, or
        for classes and hidden states makes 40.
    max_iterations
        Of each climb.
    seed
        For the random numbers.
    diagnose
        False is for refits in a simulation. It spares the search for boundaries and their limits,
        so any are reported as not identified.

    Examples
    --------
    >>> import sojourn as sj
    >>> panel = sj.demo_panel(300)
    >>> model = sj.MultiState(sj.illness_death(recovery=True))
    >>> model.fit(panel, control=sj.Control(restarts=2)).converged
    True
    """

    restarts: int | None = None
    max_iterations: int = 200
    seed: int = 0
    diagnose: bool = True

    def __post_init__(self) -> None:
        if self.max_iterations < 1 or (self.restarts or 0) < 0:
            raise ModelError("max_iterations must be positive, and restarts not negative.")


class Remarks(NamedTuple):
    """What a search has to tell, beside its optimum."""

    notes: tuple[Note, ...] = ()
    passed_over: float = 0.0  # how much higher a climb got that did not converge, if by much


class Found(NamedTuple):
    optimum: Optimum
    remarks: Remarks = Remarks()


def search(objective: Objective, start: np.ndarray, control: Control) -> Found:
    """Maximise from the working coefficients `start`."""
    likelihood, first = objective.likelihood, objective.coordinates.nearest(start)
    if not objective.coordinates.size:
        return Found(newton(objective, first))
    if likelihood.labels is not None:
        return _among_labels(objective, likelihood.labels, start, control)
    climbs = _Climbs(objective, first, control.max_iterations)
    for working in likelihood.other_starts:
        climbs.add(working)
    rng = np.random.default_rng(control.seed)
    for count in range(control.restarts or 0) if not likelihood.searched else ():
        climbs.add(_drawn(objective, rng, count))
    if control.restarts is None and _gives_cause(objective, climbs.best):
        is_small = likelihood.bounds[-1] < _SMALL and not _is_firm(objective, climbs.best)
        needed = _PATIENCE if len(climbs.tops) > 1 else 8 if is_small else 3
        for count in range(_MOST):
            is_spent = climbs.best.converged and climbs.spent > _BUDGET * control.max_iterations
            if count >= needed or is_spent or climbs.has_plain_winner:
                break
            if climbs.add(_drawn(objective, rng, count)):
                needed = count + 1 + _PATIENCE
    gap = max(climbs.unfinished - _if_possible(climbs.best).loglik, 0.0)
    passed_over = gap if gap > _SLIGHT and climbs.best.converged else 0.0
    return Found(climbs.best, Remarks(passed_over=passed_over))


class _Climbs:
    """The best of the climbs so far, and the heights of all the optima that they found."""

    def __init__(self, objective: Objective, first: np.ndarray, max_iterations: int) -> None:
        self.objective, self.max_iterations = objective, max_iterations
        self.sample: Objective | None = None  # a cheaper stand-in, on which restarts are tried
        concave = True
        if not objective.likelihood.searched:
            first, concave = self._head_start(first)
        best = newton(objective, first, max_iterations=max_iterations)
        self.best = best._replace(concave=best.concave and concave)
        self.tops, self.set_aside = [self.best.loglik], list[float]()
        self._ends = [self.best.loglik]  # of every climb
        self.unfinished = -np.inf if self.best.converged else self.best.loglik
        self._on_sample: float | None = None
        self.spent = 0  # iterations in restarts

    @property
    def has_plain_winner(self) -> bool:
        """Whether several climbs agree, and all the others, as when labels are mixed up, end far
        below them. Optima that are close together come in numbers, and are each seldom reached.
        """
        behind = self.best.loglik - np.array(self._ends)
        agree, hopeless = np.abs(behind) < 3 * _NEAR, behind > _HOPELESS
        is_split = hopeless.any() and (agree | hopeless).all()
        return bool(self.best.converged and is_split and agree.sum() >= _AGREEING)

    def _head_start(self, first: np.ndarray) -> tuple[np.ndarray, bool]:
        """A point near the top, and whether the way there was concave."""
        objective, rough = self.objective, self.objective.roughened()
        if sample := sampled(rough or objective):
            self.sample = sample
            return head_start(objective, sample, first, self.max_iterations), True
        if rough:
            steps = min(_RESTART_STEPS, self.max_iterations)
            ahead = newton(rough, first, tolerance=_ROUGH, max_iterations=steps)
            if ahead.converged and objective.value(ahead.u) > ahead.loglik - _HOPELESS:
                self.sample = rough
                return ahead.u, ahead.concave
        return first, True

    def add(self, working: np.ndarray) -> bool:
        """Climb from these working coefficients, and say whether that found a new optimum."""
        objective, best = self.objective, self.best
        u = objective.coordinates.nearest(working)
        if self.sample and best.loglik > -np.inf:
            if self._on_sample is None:
                self._on_sample = self._rough(self.sample, best.u, -np.inf)[0].loglik
            other, doubt = self._rough(self.sample, u, self._on_sample - _HOPELESS)
            gain = other.loglik - self._on_sample
            if abs(gain) < _SAME or gain < -_HOPELESS:
                return self._is_new(best.loglik + gain, doubt)
            u = informed(u, other)
        other, doubt = self._rough(objective, u, best.loglik if best.converged else -np.inf)
        is_new = self._is_new(other.loglik, doubt)
        ends_a_runaway = other.converged > best.converged and other.loglik > best.loglik - _HOPELESS
        is_known = any(abs(other.loglik - top) < _SAME for top in self.set_aside)
        if (other.loglik > best.loglik + 1e-6 or ends_a_runaway) and not is_known:
            other = newton(objective, other.u, max_iterations=self.max_iterations)
            if not other.converged:
                self.unfinished = max(self.unfinished, other.loglik)
            is_better = other.loglik > best.loglik or other.converged > best.converged
            if is_better and _displaces(objective, other, best):
                self.best = other
            else:
                self.set_aside.append(other.loglik)
        return is_new

    def _rough(self, objective: Objective, u: np.ndarray, to_beat: float) -> tuple[Optimum, float]:
        """A climb that is given up once it cannot win, and how far it may then be from its top."""
        left, is_tame = 0.0, (_effects(objective, self.best.u) < STEEP).all()

        def cannot_win(point: Point, gain: float) -> bool:
            nonlocal left
            left, most = gain, point.loglik + 2 * gain
            if to_beat - point.loglik > 20 * max(gain, 1.0):  # far behind, and slowing
                return True
            if gain < 1.0 and is_tame and (_effects(objective, point.u) > STEEP).any():
                return most < to_beat + _SLIGHT
            return gain < 0.3 and most < to_beat + _NEAR

        steps = min(_RESTART_STEPS, self.max_iterations)
        other = newton(objective, u, tolerance=_ROUGH, max_iterations=steps, enough=cannot_win)
        self.spent += other.iterations
        return other, left

    def _is_new(self, top: float, doubt: float) -> bool:
        self._ends.append(top + min(doubt, 0.3) / 2)
        is_new = all(abs(top - known) > _NEAR + min(doubt, 0.3) for known in self.tops)
        if is_new:
            self.tops.append(top)
        return is_new


def _among_labels(
    objective: Objective, labels: Labelling, start: np.ndarray, control: Control
) -> Found:
    """Climb from the best that EM finds, and relabel. A user's start keeps its own labels."""
    coordinates, weights = objective.coordinates, np.concatenate(objective.weights)

    def climb(working: np.ndarray, tolerance: float = TOLERANCE) -> Optimum:
        u = coordinates.nearest(working)
        return newton(objective, u, tolerance=tolerance, max_iterations=control.max_iterations)

    is_given = start is not objective.likelihood.start
    if is_given and not control.restarts:
        return Found(_if_possible(climb(start)))
    plain = coordinates.size == len(start) and objective.sds is None
    found = labels.explored(weights, control.restarts, np.random.default_rng(control.seed), plain)
    starts = [start, *found.starts] if is_given else found.starts
    best = climb(starts[0], _ROUGH if len(starts) > 1 else TOLERANCE)
    budget = _BUDGET * control.max_iterations - best.iterations
    for working in starts[1:]:
        if budget <= 0 and best.converged and not control.restarts:
            break
        other = climb(working, _ROUGH)
        budget -= other.iterations
        is_spike = labels.unbounded and other.converged and not best.converged
        if is_spike or (other.loglik > best.loglik + _SAME and _displaces(objective, other, best)):
            best = other
    reached = coordinates.working(_if_possible(best).u)
    ordered = labels.ordered(reached, weights)
    if not np.array_equal(ordered, reached):
        # Constraints may tell the labels apart.
        other = climb(ordered)
        if other.loglik > best.loglik - _SAME and other.converged >= best.converged:
            return Found(other, _agreement(found))
    return Found(climb(reached) if len(starts) > 1 and best.converged else best, _agreement(found))


def _agreement(found: Explored) -> Remarks:
    if found.runs < 2:
        return Remarks()
    text = f"The best optimum was reached by {found.agreeing} of {found.runs} runs."
    more = option("restarts", 5 * found.runs, f"control=sj.Control(restarts={5 * found.runs})")
    remedy = "A better one may exist: try ", more, "."
    return Remarks((Note(text, remedy=remedy if found.agreeing == 1 else ()),))


def _displaces(objective: Objective, other: Optimum, best: Optimum) -> bool:
    """Whether a higher point is the better fit. One that is still climbing may be on a spike."""
    return other.converged >= best.converged and not is_degenerate(objective, other, best)


def _if_possible(best: Optimum) -> Optimum:
    if best.loglik == -np.inf:
        raise DataError(
            "The data have probability 0 at every starting value. Check any fixed values, and "
            "look for an extreme time or covariate."
        )
    return best


def _is_firm(objective: Objective, optimum: Optimum) -> bool:
    """Whether the data pin every combination of the predictors to within a unit or so."""
    return optimum.converged and np.linalg.eigvalsh(optimum.point.information)[0] > _FIRM


def _gives_cause(objective: Objective, optimum: Optimum) -> bool:
    likelihood = objective.likelihood
    if likelihood.concave or likelihood.searched:
        return optimum.loglik == -np.inf
    # In larger data, a climb that met no convex ground may end on a boundary and still be the top.
    is_large = optimum.converged and likelihood.bounds[-1] >= _SMALL
    if not (optimum.concave and (is_large or _is_firm(objective, optimum))):
        return True
    return bool(likelihood.suspect and likelihood.suspect(objective.coordinates.working(optimum.u)))


def _drawn(objective: Objective, rng: np.random.Generator, count: int) -> np.ndarray:
    """A start with other levels but the same effects, since wild effects find degenerate optima."""
    likelihood, layout = objective.likelihood, objective.likelihood.layout
    if likelihood.draw_start is not None:
        return likelihood.draw_start(rng)
    together = (1.0, -0.5, 2.0, 0.0)[count % 4]
    shifts = together + rng.normal(0.0, 0.5 + 0.5 * min(count, 3), len(layout.predictors))
    return likelihood.start + layout.flat_start(shifts) * layout.scale


def is_degenerate(objective: Objective, other: Optimum, best: Optimum) -> bool:
    """Whether `other` buys a small gain with absurd effects on a predictor with few events."""
    if not best.converged or other.loglik > best.loglik + _SLIGHT:
        return False

    def finite_effects(optimum: Optimum) -> np.ndarray:
        curved = Spectrum(objective.coordinates, optimum.point).curved
        return _effects(objective, curved @ (optimum.u @ curved))

    # A separated level is no absurdity. It runs off along a flat direction, and not as far.
    wild = finite_effects(other) > np.maximum(finite_effects(best) + 1.5, 2.5)
    steep = (_effects(objective, other.u) > STEEP) & (_effects(objective, best.u) < STEEP)
    return bool((wild | steep).any())


def _effects(objective: Objective, u: np.ndarray) -> np.ndarray:
    """The change in each predictor for one standard deviation of its covariates."""
    layout = objective.likelihood.layout
    squares = (objective.coordinates.working(u) / layout.scale) ** 2
    levels = [span.start for span in layout.spans]
    squares[levels] = 0.0
    return np.asarray(np.sqrt(np.add.reduceat(squares, levels)))
