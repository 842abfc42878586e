"""Choices that need a first fit: the number of steps, and the labels of exchangeable states."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sojourn.estimation.constraints import Coordinates
from sojourn.estimation.flatness import Spectrum
from sojourn.estimation.newton import newton
from sojourn.estimation.objective import Objective
from sojourn.estimation.problems import Problem
from sojourn.estimation.search import Control, search
from sojourn.models.multistate.arguments import MOST_STEPS
from sojourn.models.multistate.identity import renamed, symmetries, with_findings
from sojourn.models.multistate.latent import Settled
from sojourn.results.source import Prepared
from sojourn.wording import quoted

if TYPE_CHECKING:
    from sojourn.models.multistate.model import MultiState

ACCURACY = 0.01  # in standard errors, and in log-likelihood
_FIRST_STEPS = 3


def piloted(
    model: "MultiState", data: Any, *, equal: Any, fixed: Any, start: Any, weights: Any
) -> Prepared[Any]:
    refines = bool(model.advancing) and model.steps is None
    prepared = (replace(model, steps=_FIRST_STEPS) if refines else model).prepare(data)
    settled: Any = prepared.result
    space = settled.space
    orders = symmetries(settled.model, space, space.formulas(model.formula))
    if not (orders or model.advancing):
        return prepared
    constraints = prepared.constraints(equal, fixed)

    def objective(own: Prepared[Any]) -> Objective:
        likelihood, given = own.likelihood, own.weighted(weights, None)[0].weights
        coordinates = Coordinates(likelihood.layout, constraints)
        return Objective(likelihood, coordinates, likelihood.record_weights(given))

    first = prepared.likelihood.start
    best = search(
        objective(prepared), first if start is None else prepared.working(start, first), Control()
    )
    working = objective(prepared).coordinates.working(best.u)
    notes: list[str] = []
    problems: list[Problem] = []
    if orders and start is None:
        ordered = _in_order(settled, prepared, working, orders)
        other = newton(objective(prepared), objective(prepared).coordinates.nearest(ordered))
        if other.loglik > best.loglik - 1e-4:  # constraints may tell the states apart
            working = objective(prepared).coordinates.working(other.u)
            moved = np.flatnonzero((np.array(orders) != np.arange(len(space.states))).any(axis=0))
            notes.append(
                f"The labels {quoted(space.states[s] for s in moved)} could be exchanged with no "
                "change in fit. They are given in increasing order of the first outcome."
            )
    while model.advancing:
        steps = int(prepared.result.model.steps)  # type: ignore[attr-defined]
        doubled = 2 * steps if 2 * steps <= MOST_STEPS else steps // 2
        compared = replace(model, steps=doubled).prepare(data)
        working, error = _error(objective(prepared), objective(compared), working, steps / doubled)
        if error <= ACCURACY or not refines or steps == MOST_STEPS or not best.converged:
            break
        steps = int(min(np.ceil(1.2 * steps * np.sqrt(error / ACCURACY)), 4 * steps, MOST_STEPS))
        prepared = replace(model, steps=steps).prepare(data)
    if model.advancing:
        finding = (
            f"Rates advance in {steps} steps an interval. The estimates, in standard errors, and "
            f"the log-likelihood are within about {max(error, 1e-6):.1g} of the exact ones."
        )
        if error <= 10 * ACCURACY:
            notes.append(finding)
        else:
            remedy = (
                " Leave steps unset, or use smoother terms; a jump in the rates belongs in cuts."
            )
            problems.append(
                Problem("inaccurate", prepared.likelihood.layout.keys, finding + remedy)
            )
    likelihood = replace(prepared.likelihood, start=working, other_starts=(), suspect=None)
    result = partial(_annotated, prepared.result, tuple(problems), tuple(notes))
    return replace(prepared, likelihood=likelihood, result=result)


def _annotated(
    result: Any, problems: tuple[Problem, ...], notes: tuple[str, ...], **fields: Any
) -> Any:
    return with_findings(result(**fields), problems, notes)


def _error(
    own: Objective, other: Objective, working: np.ndarray, ratio: float
) -> tuple[np.ndarray, float]:
    """The optimum, and how far it is from the exact one, given that errors go as 1 / steps^2."""
    best = newton(own, own.coordinates.nearest(working))
    point = other.point(best.point.u)
    shift = np.linalg.norm(
        (point.gradient - best.point.gradient) @ Spectrum(own.coordinates, best.point).root
    )
    error = max(float(shift), abs(point.loglik - best.point.loglik)) / abs(1 - ratio**2)
    return own.coordinates.working(best.u), error if np.isfinite(error) else np.inf


def _in_order(
    settled: Settled, prepared: Prepared[Any], working: np.ndarray, orders: list[np.ndarray]
) -> np.ndarray:
    """The same fit, relabelled until no exchange puts a lower first outcome earlier."""
    space, hidden, layout = settled.space, settled.model.hidden, prepared.likelihood.layout
    spans = {p.name: span for p, span in zip(layout.predictors, layout.spans, strict=True)}
    means = {p.name: p.basis.mean for p in layout.predictors}
    names = [hidden.equations_of(state, "", space) for state in space.states]
    levels = np.array([working[spans[own[0]]] @ means[own[0]] if own else 0.0 for own in names])
    order = np.arange(len(names))
    while better := [
        order[o] for o in orders if levels[order[o]].tolist() < levels[order].tolist()
    ]:
        order = better[0]
    ordered = working.copy()
    for move in space.moves:
        ordered[spans[move]] = working[spans[renamed(move, space, order)]]
    for new, old in enumerate(order):
        for new_name, old_name in zip(names[new], names[old], strict=True):
            ordered[spans[new_name]] = working[spans[old_name]]
    initial = hidden.initial_equations(space)
    logits = {s: working[spans[name]] if name in spans else 0.0 for s, name in initial.items()}
    for state, name in list(initial.items())[1:]:
        ordered[spans[name]] = logits[order[state]] - logits[order[next(iter(initial))]]
    return ordered
