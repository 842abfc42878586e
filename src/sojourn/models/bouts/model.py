"""The description of a semi-Markov regression."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.arguments import ByLabel, ByTransition, Formulas, as_amount, check_choice
from sojourn.data.bout_layouts import refuse
from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.event_history import EventHistory, stay_word
from sojourn.data.graph import ARROW, endpoints, parse_transitions, state_index
from sojourn.data.labels import label
from sojourn.errors import ModelError
from sojourn.estimation.constraints import find_keys
from sojourn.estimation.problems import Problem
from sojourn.formulas.parsing import parse
from sojourn.models.bouts import grid as grids
from sojourn.models.bouts.cox import transitions_seen
from sojourn.models.bouts.fit import SemiMarkovFit
from sojourn.models.bouts.formulas import as_bout_formulas, bout_formulas
from sojourn.models.bouts.likelihood import StateModel, bout_likelihood
from sojourn.models.bouts.rows import usable
from sojourn.models.bouts.splines import SPLINE, RoystonParmar, knots_for
from sojourn.models.bouts.stays import CLOCKS, clock_in_words
from sojourn.models.model import Model
from sojourn.models.stand_in import stand_in_bouts
from sojourn.notes import CAUTION, Note, option, quietly, warn
from sojourn.processes.semi_markov.families import SplineFamily, family_name
from sojourn.results.source import Data, FitOptions, Options, Prepared
from sojourn.wording import counted, listed, quoted

_MOST_Q, _MOST_LEVEL = 8.0, 5.0  # past which a fit that has not converged is running off
KINDS = ("cause_specific", "proportional")


@dataclass(frozen=True)
class SemiMarkov(Model[SemiMarkovFit]):
    """A regression for `Bouts` or an `EventHistory`, with a parametric law for each hazard.

    Parameters
    ----------
    family
        "exponential", "weibull", "gompertz", `RoystonParmar(df)`, "lognormal", "loglogistic",
        "gamma" or "gengamma"; or a dict of them by state or by `"from->to"`.
    formula
        One string, or a dict by state or by `"from->to"`. Its terms act on the log hazard in the
        first four families, and on the log length in the others.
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
    clock
        Hazards follow the time in the state with "reset", or the time since time 0 with "forward".

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.SemiMarkov("weibull").fit(bouts).mean_sojourn()["estimate"].round(1).tolist()
    [1.9, 0.5]
    """

    family: str | RoystonParmar | ByTransition[str | RoystonParmar] = "exponential"
    formula: Formulas = "~ 1"
    _: KW_ONLY
    kind: str = "cause_specific"
    destinations: str = "~ 1"
    minimum: float | ByLabel[float] = 0.0
    grid: str = "auto"
    clock: str | None = "reset"

    _internal = "by_age"

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, KINDS)
        check_choice("grid", self.grid, grids.CHOICES)
        if parse(self.destinations).columns and self.kind != "proportional":
            raise ModelError(f"A formula for destinations needs {option('kind', 'proportional')}.")
        minimum = _each(self.minimum, partial(as_amount, "minimum", zero=True))
        object.__setattr__(self, "clock", self.clock or "reset")
        check_choice("clock", self.clock, CLOCKS)
        has_minimum = any(minimum.values()) if isinstance(minimum, dict) else minimum
        if self.clock == "forward" and (has_minimum or self.grid in grids.ROUNDINGS):
            raise ModelError(f"A minimum or a rounded length needs {option('clock', 'reset')}.")
        object.__setattr__(self, "family", _each(self.family, _as_family))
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
        asked = options.get("fixed")
        if hidden := self._hidden_shapes(as_bouts(data), options.get("equal"), asked):
            given = dict(getattr(options.get("fixed"), "items", tuple)())
            options["fixed"] = dict.fromkeys(hidden, 1.0) | given
        with quietly() as heard:
            fit = super().fit(data, **options)
        if runaways := {} if fit.converged else _runaways(fit):
            options["fixed"] = {key: value for key, (value, _) in runaways.items()} | dict(
                options.get("fixed") or {}
            )
            fit = super().fit(data, **options)
        else:
            warn(*heard)
        if (hidden or runaways) and fit.source is not None:  # a refit finds its own
            fit.source.options["fixed"] = asked
        problems = [*(problem for _, problem in runaways.values()), *_falling_hazards(fit)]
        if hidden:
            message = (
                f"The data cannot determine {listed(hidden)}: every bout that ends so lasts one "
                f"step. It is held at 1. Share it with {option('equal')}, or use "
                f"{option('kind', 'proportional')}."
            )
            problems.append(Problem("not_identified", hidden, Note(message)))
        if not problems:
            return fit
        warn(*(problem.message for problem in problems))
        return replace(fit, estimate=replace(fit.estimate, problems=(*fit.problems, *problems)))

    def _hidden_shapes(self, bouts: Bouts, equal: Any, fixed: Any) -> tuple[str, ...]:
        """Left free, these run off along a curve on which no fit converges."""
        if self.clock == "forward" or grids.rounding_for(bouts, self.grid)[0] == "exact":
            return ()
        longer = bouts.complete & (bouts.final_age > 1.5 * bouts.resolution)
        seen = bouts.take(longer).transitions if longer.any() else ()
        resolved = {*seen, *(endpoints(name)[0] for name in seen)}
        models = self._state_models(bouts)
        shapes = {
            f"{name}:{extra}": name
            for model in models
            for name, law in model.laws.items()
            for extra, link in law.extras.items()
            if link == "log"
        }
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
        is_forward = self.clock == "forward"
        rounding, notes = ("exact", []) if is_forward else grids.rounding_for(bouts, self.grid)
        ages = self._at_risk(bouts, models, rounding)
        notes += _assumptions(bouts, models, is_forward)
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
                is_forward=is_forward,
                events=rows.events(designs.equations),
                reads_entry=rows.reads_entry,
            ),
            rows.clock,
            bouts.recurring,
        )

    def by_age(self, data: Any, known: tuple[str, ...] = ()) -> Bouts:
        """The age of a sojourn does not matter in an exponential with no minimum."""
        bouts = as_bouts(data)
        if self.clock == "forward":
            return bouts
        states = (*bouts.states, *known)
        families, minima = (_by_state(value, states) for value in (self.family, self.minimum))
        ageing = {endpoints(name)[0] for name, own in families.items() if own != "exponential"}
        return bouts.by_age(np.array([s in ageing or minima.get(s, 0) > 0 for s in bouts.states]))

    def _at_risk(self, bouts: Bouts, models: tuple[StateModel, ...], rounding: str) -> grids.Ages:
        if self.clock == "reset":
            return _ages(bouts, models, rounding)
        refuse(bouts.table, bouts.start < 0, "A time is below 0", "Count from an earlier origin.")
        return grids.Ages(*bouts.on_clock(), 0.0)

    def _state_models(self, bouts: Bouts) -> tuple[StateModel, ...]:
        counts = bouts.transition_counts().to_numpy()
        if (seen := np.count_nonzero(counts)) > limits.RATES:
            raise ModelError(
                f"There are {seen:,} transitions; the limit is {limits.RATES}. Lump states."
            )
        families, minima = (_by_state(value, bouts.states) for value in (self.family, self.minimum))
        proportional, models = self.kind == "proportional", []
        if (own := [name for name in families if ARROW in name]) and proportional:
            raise ModelError(f"The proportional kind has a family for each state, not {own[0]!r}.")
        transitions_seen(bouts, own)
        for code in np.flatnonzero(counts.any(axis=1)):
            state, targets = bouts.states[code], np.flatnonzero(counts[code])
            exits = tuple(state + ARROW + bouts.states[target] for target in targets)
            knots: list[tuple[float, ...]] = []
            names, minimum = [], minima.get(state, 0.0)
            for name, target in [(state, -1)] if proportional else zip(exits, targets, strict=True):
                if (family := families.get(name, families.get(state))) is None:
                    whose = name if any(own in families for own in exits) else state
                    raise ModelError(f"Give a family for {whose!r} too.")
                names.append(family if isinstance(family, str) else SPLINE)
                if isinstance(family, str):
                    knots.append(())
                    continue
                ends = (bouts.codes == code) & (
                    bouts.complete if proportional else bouts.destination == target
                )
                times = (bouts.stop if self.clock == "forward" else bouts.final_age - minimum)[ends]
                knots.append(knots_for(family, name, np.maximum(times, 1e-300)))
            each = tuple(names) if len(set(names)) > 1 else (), tuple(knots) if any(knots) else ()
            models.append(StateModel(state, names[0], minimum, exits, proportional, *each))
        return tuple(models)


def _runaways(fit: SemiMarkovFit) -> dict[str, tuple[float, Problem]]:
    """Parameters that near a limit along a curve, on which no fit converges, and where to stop."""
    found, values = {}, fit.params
    for name, law in (item for part in fit.parts for item in part.laws.items()):
        if "Q" in law.extras and abs(values[key := f"{name}:Q"]) > _MOST_Q:
            value = np.sign(values[key]) * _MOST_Q
            why = "runs off, as when events begin or end abruptly"
        elif isinstance(law, SplineFamily) and _level(fit, name, law) > _MOST_LEVEL:
            key, why = f"{name}:Intercept", "runs off, since nobody is at risk of it near time 0"
            value = values[key]
        else:
            continue
        text = f"On the boundary: {key} {why}. It is held at {value:.3g}."
        remedy = ("Its other shapes and their errors depend on that; try another family.",)
        found[key] = float(value), Problem("boundary", (key,), Note(text, remedy=remedy))
    return found


def _level(fit: SemiMarkovFit, name: str, law: SplineFamily) -> float:
    """The cumulative hazard at a spline's first knot, for the mean covariates."""
    (equation,) = (own for own in fit.equations if own.name == name)
    eta = fit.params[list(equation.keys)].to_numpy() @ equation.encoder.means
    extra = fit.params[[f"{name}:{own}" for own in law.extras]].to_numpy()
    return float(law.cumulative(np.log(law.knots[0]), eta, extra))


def _falling_hazards(fit: SemiMarkovFit) -> Iterator[Problem]:
    """A spline is only kept rising at the events, and may fall between or beyond them."""
    for part in fit.parts:
        for name, law in part.laws.items():
            if isinstance(law, SplineFamily):
                keys = tuple(f"{name}:{extra}" for extra in law.extras)
                times = np.geomspace(law.knots[0], law.knots[-1], 400)
                slopes = fit.params[list(keys)].to_numpy() @ law.basis(np.log(times), slope=True)
                if (slopes < 0).any():
                    text = (
                        f"The hazard of {name} is negative near time {times[slopes.argmin()]:.3g}."
                    )
                    note = Note(text, remedy=("Give it a smaller ", option("df"), "."))
                    yield Problem("negative_hazard", keys, note)


def _as_family(family: object) -> str | RoystonParmar:
    if isinstance(family, RoystonParmar):
        return family
    name = family_name(family, "roystonparmar")
    if name == "roystonparmar":  # as the command writes it, perhaps with its df
        return (
            RoystonParmar(int(df[0])) if (df := re.search(r"\d+", str(family))) else RoystonParmar()
        )
    return name


def _flattened(groups: Any) -> list[Any]:
    several = isinstance(groups, Iterable) and not isinstance(groups, str)
    return [name for group in groups for name in _flattened(group)] if several else [groups]


def _each(value: Any, checked: Any) -> Any:
    if isinstance(value, Mapping):
        keys = (
            parse_transitions([k]) if isinstance(k, tuple) or ARROW in str(k) else [label(k)]
            for k in value
        )
        return {
            k: checked(own) for each, own in zip(keys, value.values(), strict=True) for k in each
        }
    return checked(value)


def _by_state(value: Any, states: tuple[str, ...]) -> dict[str, Any]:
    if isinstance(value, Mapping):
        spelt = (ARROW.join(states[state_index(s, states)] for s in k.split(ARROW)) for k in value)
        return dict(zip(spelt, value.values(), strict=True))
    return dict.fromkeys(states, value)


def _ages(bouts: Bouts, models: tuple[StateModel, ...], rounding: str) -> grids.Ages:
    minimum, memoryless = np.zeros((2, len(bouts.states)))
    for model in models:
        code = bouts.states.index(model.state)
        minimum[code], memoryless[code] = model.minimum, model.is_memoryless
    ages = grids.ages_of(bouts, rounding, minimum[bouts.codes])
    if minimum.any():
        # Only an exponential has a finite, positive density at the minimum itself.
        slack = np.where((memoryless > 0) & (not ages.step), -bouts.noise, bouts.noise)
        short = bouts.complete & (minimum[bouts.codes] > 0)
        short &= ages.reached + ages.step < slack[bouts.codes]
        refuse(
            bouts.table,
            short,
            f"A {stay_word(bouts)} does not outlast its state's minimum",
            "Lower the minimum.",
        )
    return ages


def _assumptions(bouts: Bouts, models: tuple[StateModel, ...], is_forward: bool) -> list[str]:
    notes: list[str] = []
    left, stay = [bouts.states.index(model.state) for model in models], stay_word(bouts)
    if stuck := sorted(set(np.flatnonzero(np.bincount(bouts.codes)).tolist()) - set(left)):
        names = quoted(bouts.states[code] for code in stuck)
        notes.append(f"No {stay} of {names} is seen to end, so it counts as absorbing.")
    codes = [c for c, m in zip(left, models, strict=True) if not m.is_memoryless or m.minimum]
    ageing = np.isin(bouts.codes, codes)
    if is_forward or isinstance(bouts, EventHistory):
        notes.append(f"The hazards follow {clock_in_words(is_forward, stay)}.")
    if isinstance(bouts, EventHistory):
        if (ours := bouts.made_up & ageing & ((bouts.start == 0) | (not is_forward))).any():
            text = "The shape of a hazard depends on the length that was given to {count} of none."
            remedy = (
                "Say how far apart moves at one time really are, with ",
                option("same_time"),
                ".",
            )
            notes.append(Note(text, CAUTION, ours.sum(), stay, bouts.table.where(ours), remedy))
    elif not is_forward and (first := int((~bouts.follows & (bouts.age == 0) & ageing).sum())):
        notes.append(
            "The first bout of a record, or after a gap, is taken to begin there "
            f"({counted(first, 'bout')}). If it began earlier, fit to bouts.without_first()."
        )
    return notes
