"""What the user asked of a report, checked against the fit before any long work begins."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sojourn.arguments import Label, check_choice
from sojourn.data.graph import state_index
from sojourn.data.labels import label, matching
from sojourn.errors import ModelError
from sojourn.notes import option
from sojourn.results.fit import Fit
from sojourn.results.increments import Per, as_increments
from sojourn.results.risks import RiskFit
from sojourn.results.states import StateFit
from sojourn.wording import choices, listed

QUANTITIES = ("time_in_state", "occupancy")


@dataclass(frozen=True, eq=False)
class Asked:
    """The arguments of `build_report` that shape its numbers."""

    times: np.ndarray | None = None
    start: Label | None = None
    per: Per = None
    quantity: str = QUANTITIES[0]
    scenario: Mapping[str, Any] = field(default_factory=dict)
    reference: Mapping[str, Any] = field(default_factory=dict)
    ratio: bool = False
    centre: str | None = None
    replicates: int | None = None
    seed: int = 0

    def checked(self, fit: Fit) -> "Asked":
        """With the model's spelling of each name, and a step for every numeric covariate."""
        check_choice("quantity", self.quantity, QUANTITIES)
        start, centre = self.start, self.centre
        if self.times is not None and not (np.isfinite(self.times).all() and self.times.max() > 0):
            raise ModelError("The times of the predictions should be finite, and not all 0.")
        if start is not None:
            if not isinstance(fit, StateFit):
                raise ModelError("This fit has no states for a prediction to start from.")
            start = fit.states[state_index(start, fit.states)]
        if centre is not None and fit.source is not None:
            centre = fit.source.prepared.table.resolve(centre)
        stated = {} if self.per in (None, "auto") else as_increments(self.per, fit.equations)
        scenario, reference = (_settings(own, fit) for own in (self.scenario, self.reference))
        if not scenario and (reference or self.ratio):
            raise ModelError(f"A contrast needs {option('scenario')}.")
        is_one_column = len(scenario) == 1 and list(scenario) == list(reference)
        if scenario and not isinstance(fit, StateFit) and not is_one_column:
            raise ModelError(
                f"For risks, {option('scenario')} and {option('reference')} each set the same one "
                "covariate."
            )
        settled: dict[str, Any] = {"scenario": scenario, "reference": reference, "centre": centre}
        return replace(self, start=start, per=(fit.increments or {}) | stated, **settled)

    @property
    def arms(self) -> tuple[str, str]:
        """The scenario and the reference, in words."""
        first, second = (
            listed(f"{name} = {label(value)}" for name, value in own.items()) or "as observed"
            for own in (self.scenario, self.reference)
        )
        return first, second


def _settings(given: object, fit: Fit) -> dict[str, Any]:
    if not isinstance(given, Mapping) or any(map(np.ndim, given.values())):
        raise ModelError(f"A scenario gives one value each, as in {{'treated': 1}}; not {given!r}.")
    if given and not isinstance(fit, StateFit | RiskFit):
        raise ModelError("This fit predicts neither states nor risks, so it has no contrast.")
    known = fit.process_columns if isinstance(fit, StateFit) else fit.covariate_names
    if unknown := [str(name) for name in given if matching(str(name), known) is None]:
        raise ModelError(f"The model has no covariate {unknown[0]!r}. {choices(unknown[0], known)}")
    found = {str(matching(str(name), known)): value for name, value in given.items()}
    for variable in (v for e in fit.equations for v in e.encoder.variables if v.levels):
        name, levels = variable.expression.column, variable.levels or ()
        if name in found and matching(value := label(found[name]), levels) is None:
            raise ModelError(f"{name!r} has no level {value!r}. {choices(value, levels)}")
    return found
