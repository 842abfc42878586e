"""Fits that we make on the way to a result. Their warnings are not the user's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, TypeVar

from sojourn.estimation.problems import Problem
from sojourn.notes import quietly
from sojourn.results.fit import Fit

Result = TypeVar("Result", bound=Fit)
Made = TypeVar("Made", covariant=True)


class Fittable(Protocol[Made]):
    @property
    def fit(self) -> Callable[..., Made]: ...


def quiet_fit(model: Fittable[Result], data: object, **options: object) -> Result:
    """To make many, on threads or a cluster, call this within `map_replicates`."""
    with quietly():
        return model.fit(data, **options)


def refit(
    fit: Result, model: Fittable[Result] | None = None, data: object = None, **options: object
) -> Result:
    """The fit again, with another model, data or options."""
    source = fit.fitted_from("Refitting")
    own = source.data if data is None else data
    return quiet_fit(model or fit.model, own, **source.options | options)


def with_findings(
    fit: Result, problems: tuple[Problem, ...], notes: tuple[str, ...] = ()
) -> Result:
    """The fit, with what only its own family can find."""
    estimate = fit.estimate
    return replace(
        fit,
        estimate=replace(
            estimate, problems=estimate.problems + problems, notes=estimate.notes + notes
        ),
    )
