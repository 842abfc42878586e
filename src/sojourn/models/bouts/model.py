"""The description of a semi-Markov regression."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.arguments import ByLabel, Formulas, as_amount, check_choice
from sojourn.data.bout_layouts import refuse
from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.graph import ARROW, endpoints, state_index
from sojourn.data.labels import label
from sojourn.errors import ModelError
from sojourn.estimation.constraints import find_keys
from sojourn.estimation.problems import Problem
from sojourn.formulas.parsing import parse
from sojourn.models.bouts import grid as grids
from sojourn.models.bouts.fit import SemiMarkovFit
from sojourn.models.bouts.formulas import as_bout_formulas, bout_formulas
from sojourn.models.bouts.likelihood import StateModel, bout_likelihood
from sojourn.models.bouts.rows import usable
from sojourn.models.model import Model
from sojourn.models.stand_in import stand_in_bouts
from sojourn.notes import Note, option, warn
from sojourn.processes.semi_markov.families import family_name
from sojourn.results.source import Data, FitOptions, Options, Prepared
from sojourn.wording import counted, listed, quoted

KINDS = ("cause_specific", "proportional")


@dataclass(frozen=True)
class SemiMarkov(Model[SemiMarkovFit]):
    """A regression for `Bouts`, in which each hazard depends on the time in the state.

    Parameters
    ----------
    family
        "exponential", "weibull", "lognormal", "loglogistic" or "gamma", or a dict of them by state.
    formula
        One string, or a dict by state or by `"from->to"`. Its terms act on the log hazard in the
        first two families, and on the log length in the others.
    kind
        "cause_specific" has a hazard for each transition seen (competing risks). "proportional" has
        one for each state, and then draws the next state.
    destinations
        In the proportional kind, the log odds of each next state.
    minimum
        A known shortest length, or a dict of them by state.
    grid
        How lengths were recorded: "exact", rounded to the "nearest" step (as frames, epochs and
        clocks do) or rounded "up". "auto" takes the nearest step, unless the grid is too fine to
        matter, or so coarse that a state's bouts pile up on one step. A note says which.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.SemiMarkov("weibull").fit(bouts).mean_sojourn()["estimate"].round(1).tolist()
    [1.9, 0.5]
    """

    family: str | ByLabel[str] = "exponential"
    formula: Formulas = "~ 1"
    _: KW_ONLY
    kind: str = "cause_specific"
    destinations: str = "~ 1"
    minimum: float | ByLabel[float] = 0.0
    grid: str = "auto"

    _internal = "by_age"

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, KINDS)
        check_choice("grid", self.grid, grids.CHOICES)
        if parse(self.destinations).columns and self.kind != "proportional":
            raise ModelError(f"A formula for destinations needs {option('kind', 'proportional')}.")
        minimum = _each(self.minimum, partial(as_amount, "minimum", zero=True))
        object.__setattr__(self, "family", _each(self.family, family_name))
        object.__setattr__(self, "minimum", minimum)
        object.__setattr__(self, "formula", as_bout_formulas(self.formula))

    def fit(self, data: Data, **options: Unpack[FitOptions]) -> SemiMarkovFit:
        """Fit by maximum likelihood. See `Model.fit` for the options.

        A shape that the time grid hides is held at 1 and reported in `problems`, unless `equal`
        or `fixed` has a say in it.

        Parameters
        ----------
        data
            `Bouts`.
        **options
            As for `Model.fit`.
        """
        hidden = self._hidden_shapes(as_bouts(data), options.get("equal"), options.get("fixed"))
        if not hidden:
            return super().fit(data, **options)
        fixed = dict.fromkeys(hidden, 1.0) | dict(getattr(options.get("fixed"), "items", tuple)())
        options["fixed"] = fixed
        fit = super().fit(data, **options)
        message = (
            f"The data cannot determine {listed(hidden)}: every bout that ends so lasts one step. "
            f"It is held at 1. Share it with {option('equal')}, or use "
            f"{option('kind', 'proportional')}."
        )
        warn(message)
        problems = (*fit.estimate.problems, Problem("not_identified", hidden, Note(message)))
        return replace(fit, estimate=replace(fit.estimate, problems=problems))

    def _hidden_shapes(self, bouts: Bouts, equal: Any, fixed: Any) -> tuple[str, ...]:
        """Left free, these run off along a curve on which no fit converges."""
        if grids.rounding_for(bouts, self.grid)[0] == "exact":
            return ()
        longer = bouts.complete & (bouts.final_age > 1.5 * bouts.resolution)
        seen = bouts.take(longer).transitions if longer.any() else ()
        resolved = {*seen, *(endpoints(name)[0] for name in seen)}
        models = self._state_models(bouts)
        shapes = {key: name for m in models for name in m.hazards if (key := m.extra_key(name))}
        keys = list(shapes)
        for pattern in (*getattr(fixed, "keys", tuple)(), *_flattened(equal)):
            with suppress(ModelError):  # the pattern is for other keys
                resolved |= {shapes[keys[k]] for k in find_keys(pattern, keys)}
        return tuple(key for key, name in shapes.items() if name not in resolved)

    @property
    def result(self) -> type[SemiMarkovFit]:
        return SemiMarkovFit

    def stand_in(self, visits: pd.DataFrame) -> Bouts:
        return stand_in_bouts(visits)

    def prepare(self, data: Any, options: Options) -> Prepared[SemiMarkovFit]:
        rows = usable(self.by_age(data), options, self.formula, self.destinations)
        bouts = rows.bouts
        models = self._state_models(bouts)
        formulas = bout_formulas(self.formula, [name for m in models for name in m.hazards])
        formulas |= {name: self.destinations for model in models for name in model.odds}
        designs = rows.designs(formulas, by_level=True)
        rounding, notes = grids.rounding_for(bouts, self.grid)
        ages = _ages(bouts, models, rounding)
        notes += _assumptions(bouts, models)
        return Prepared(
            bout_likelihood(bouts, models, ages, designs),
            designs.equations,
            rows.sample(rounding, notes),
            bouts.table,
            bouts.record,
            partial(
                SemiMarkovFit,
                states=bouts.states,
                parts=models,
                rounding=rounding,
                resolution=bouts.resolution,
            ),
            rows.clock,
            bouts.recurring,
        )

    def by_age(self, data: Any) -> Bouts:
        """The age of a sojourn does not matter in an exponential with no minimum."""
        bouts = as_bouts(data)
        families, minima = (_by_state(value, bouts.states) for value in (self.family, self.minimum))
        matters = [families.get(s) != "exponential" or minima.get(s, 0) > 0 for s in bouts.states]
        return bouts.by_age(np.array(matters))

    def _state_models(self, bouts: Bouts) -> tuple[StateModel, ...]:
        counts = bouts.transition_counts().to_numpy()
        if (seen := np.count_nonzero(counts)) > limits.RATES:
            raise ModelError(
                f"There are {seen:,} transitions; the limit is {limits.RATES}. Lump states."
            )
        families, minima = (_by_state(value, bouts.states) for value in (self.family, self.minimum))
        proportional, models = self.kind == "proportional", []
        for code in np.flatnonzero(counts.any(axis=1)):
            state, targets = bouts.states[code], np.flatnonzero(counts[code])
            if state not in families:
                raise ModelError(f"Give a family for {state!r} too.")
            exits = tuple(state + ARROW + bouts.states[target] for target in targets)
            models.append(
                StateModel(state, families[state], minima.get(state, 0.0), exits, proportional)
            )
        return tuple(models)


def _flattened(groups: Any) -> list[Any]:
    several = isinstance(groups, Iterable) and not isinstance(groups, str)
    return [name for group in groups for name in _flattened(group)] if several else [groups]


def _each(value: Any, checked: Any) -> Any:
    if isinstance(value, Mapping):
        return {label(state): checked(own) for state, own in value.items()}
    return checked(value)


def _by_state(value: Any, states: tuple[str, ...]) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {states[state_index(state, states)]: own for state, own in value.items()}
    return dict.fromkeys(states, value)


def _ages(bouts: Bouts, models: tuple[StateModel, ...], rounding: str) -> grids.Ages:
    minimum, memoryless = np.zeros((2, len(bouts.states)))
    for model in models:
        code = bouts.states.index(model.state)
        minimum[code], memoryless[code] = model.minimum, model.family == "exponential"
    ages = grids.ages_of(bouts, rounding, minimum[bouts.codes])
    if minimum.any():
        # Only an exponential has a finite, positive density at the minimum itself.
        slack = np.where((memoryless > 0) & (not ages.step), -bouts.noise, bouts.noise)
        short = bouts.complete & (minimum[bouts.codes] > 0)
        short &= ages.reached + ages.step < slack[bouts.codes]
        refuse(
            bouts.table, short, "A bout does not outlast its state's minimum", "Lower the minimum."
        )
    return ages


def _assumptions(bouts: Bouts, models: tuple[StateModel, ...]) -> list[str]:
    notes = []
    left = [bouts.states.index(model.state) for model in models]
    if stuck := sorted(set(np.flatnonzero(np.bincount(bouts.codes)).tolist()) - set(left)):
        names = quoted(bouts.states[code] for code in stuck)
        notes.append(f"No bout of {names} is seen to end, so it counts as absorbing.")
    aging = [c for c, m in zip(left, models, strict=True) if m.family != "exponential" or m.minimum]
    if first := int((~bouts.follows & (bouts.age == 0) & np.isin(bouts.codes, aging)).sum()):
        notes.append(
            "The first bout of a record, or after a gap, is taken to begin there "
            f"({counted(first, 'bout')}). If it began earlier, fit to bouts.without_first()."
        )
    return notes
