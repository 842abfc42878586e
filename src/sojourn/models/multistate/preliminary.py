"""Choices that need a first fit: the number of steps, and the labels of exchangeable states."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sojourn.estimation.flatness import Spectrum
from sojourn.estimation.newton import newton
from sojourn.estimation.objective import Objective
from sojourn.estimation.problems import Problem, higher_elsewhere
from sojourn.estimation.search import search
from sojourn.models.latent.space import Space
from sojourn.models.multistate.arguments import MOST_STEPS
from sojourn.notes import Note
from sojourn.results.refits import with_findings
from sojourn.results.source import Options, Prepared

if TYPE_CHECKING:
    from sojourn.models.multistate.model import MultiState

ACCURACY = 0.01  # in standard errors, and in log-likelihood
_FIRST_STEPS = 3
_NEAR = 0.3  # standard errors
_ASTRAY = 10.0  # an error this large is no small correction


def after_preliminary_fit(
    model: "MultiState",
    space: Space,
    prepare: Callable[[int | None], Prepared[Any]],
    options: Options,
) -> Prepared[Any]:
    """`prepare` takes the number of steps, and `model` is settled but for that."""
    refines = bool(model.advancing) and model.steps is None
    steps = _FIRST_STEPS if refines else model.steps
    prepared, exchanges = prepare(steps), model.exchanges(space)
    orders = exchanges and exchanges.orders
    if not (refines or (options.start is None and (orders or model.advancing))):
        return prepared
    weights = prepared.weighted(options.weights, None)[0].weights
    constraints = prepared.constraints(options.equal, options.fixed, options.prior, weights)

    def objective(own: Prepared[Any]) -> Objective:
        return Objective.of(own.likelihood, constraints, weights)

    first = prepared.likelihood.start
    first = first if options.start is None else prepared.working(options.start, first)
    best, (said, passed_over) = search(objective(prepared), first, options.control)
    working = objective(prepared).coordinates.working(best.u)
    notes: list[str] = list(said)
    problems = [higher_elsewhere(passed_over)] if passed_over else []
    searched = True
    root: np.ndarray | None = Spectrum(objective(prepared).coordinates, best.point).root
    while steps is not None:
        doubled = 2 * steps if 2 * steps <= MOST_STEPS else steps // 2
        compared = objective(prepare(doubled))
        working, root, error = _error(objective(prepared), compared, working, root)
        error /= abs(1 - (steps / doubled) ** 2)  # as errors go as 1 / steps^2
        if error <= ACCURACY or not refines or steps == MOST_STEPS:
            break
        steps = int(min(np.ceil(1.2 * steps * np.sqrt(error / ACCURACY)), 4 * steps, MOST_STEPS))
        prepared = prepare(steps)
        if error > _ASTRAY:  # it climbed the approximation, to a spike between its points
            working, root, searched = first, None, False
    if steps is not None:
        finding = (
            f"Rates advance in {steps} steps an interval. The estimates, in standard errors, and "
            f"the log-likelihood are within about {max(error, 1e-6):.1g} of the exact ones."
        )
        if error <= 10 * ACCURACY:
            notes.append(finding)
        else:
            remedy = (
                "Leave steps unset, or use smoother terms; a jump in the rates belongs in cuts."
            )
            keys = prepared.likelihood.layout.keys
            problems.append(Problem("inaccurate", keys, Note(finding, remedy=(remedy,))))
    if exchanges and orders and options.start is None:
        ordered, own = exchanges.ordered(prepared.likelihood.layout, working), objective(prepared)
        other = newton(own, own.coordinates.nearest(ordered))
        # Constraints may tell the states apart.
        if other.loglik > own.value(own.coordinates.nearest(working)) - 1e-4:
            working = own.coordinates.working(other.u)
            notes.append(exchanges.note)
    likelihood = replace(
        prepared.likelihood,
        start=working,
        crude_start=prepared.likelihood.start,
        other_starts=(),
        suspect=None,
        labels=None,
        searched=searched,
    )
    result = partial(_annotated, prepared.result, tuple(problems), tuple(notes))
    return replace(prepared, likelihood=likelihood, result=result)


def _annotated(
    result: Any, problems: tuple[Problem, ...], notes: tuple[str, ...], **fields: Any
) -> Any:
    return with_findings(result(**fields), problems, notes)


def _error(
    own: Objective, other: Objective, working: np.ndarray, root: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, float]:
    """The optimum, a root of its covariance, and how far it is from the `other` optimum.

    Those from fewer steps serve if they are near, which spares the Hessian.
    """
    u = own.coordinates.nearest(working)
    loglik, gradient = own.slope(u)
    if root is not None and np.linalg.norm(gradient @ root) < _NEAR:
        top = u + root @ (gradient @ root)
    else:
        point, top, *_ = newton(own, u)
        (u, loglik, gradient, _), root = point, Spectrum(own.coordinates, point).root
    other_loglik, other_gradient = other.slope(u)
    shift = np.linalg.norm((other_gradient - gradient) @ root)
    error = max(float(shift), abs(other_loglik - loglik))
    return own.coordinates.working(top), root, error if np.isfinite(error) else np.inf
