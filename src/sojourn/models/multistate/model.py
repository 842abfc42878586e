"""The description of a continuous-time multi-state model."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sojourn.data.graph import as_labels, parse_transitions, states_of
from sojourn.data.labels import matching
from sojourn.data.panel import Panel, as_panel
from sojourn.data.weights import Weights
from sojourn.errors import ModelError
from sojourn.formulas.equations import as_formulas, formula_columns
from sojourn.likelihoods.continuous import Observed, interval_likelihood
from sojourn.likelihoods.designs import Designs
from sojourn.models.model import Model
from sojourn.models.multistate import arguments
from sojourn.models.multistate.fit import MultiStateFit, described
from sojourn.models.multistate.space import Space
from sojourn.models.multistate.visits import (
    guess_note,
    observation_types,
    pairs_seen,
    refuse_inexact,
    usable_intervals,
)
from sojourn.results.sample import Sample, responses
from sojourn.results.source import Prepared
from sojourn.saving import saved


@saved
@dataclass(frozen=True)
class MultiState(Model[MultiStateFit]):
    """A continuous-time Markov model for states seen at visits.

    `transitions` lists the instantaneous moves, as in `["well->ill", "ill->dead"]`; None takes the
    changes seen between consecutive visits. `formula` gives each log rate, as one string or a
    dict by `"from->to"`. Covariates hold their value from one visit until the next.

    The other arguments combine freely:

    - `exact_entry`: states, such as death, whose every entry has a row at the time it happens.
    - `exact_times`: every change is recorded when it happens.
    - `observation_type`: a column that says how each row was observed: 1 or "snapshot", 2 or
      "transition" (the previous state lasted until then), 3 or "entry".
    - `censored`: codes that stand for a set of states, as in `{"alive": ["well", "ill"]}`.
    - `cuts`: times at which the rates change. Each rate gains the terms `period[2]`, ...,
      unless the formula says itself where `period` belongs.
    - `advancing`: covariates, such as age, that grow with time between visits. A dict gives each
      one's growth per unit of time. Every interval is taken in `steps` pieces; by default, enough
      to bring the estimates within 0.01 standard errors of the exact ones.
    - `phases`: states whose stays have a Coxian distribution, as in `{"ill": 2}`.
    - `hidden`: `Misclassified(...)` or `Hidden(...)`, if the true state is not what is seen.
    """

    transitions: Any = None
    formula: Any = "~ 1"
    _: KW_ONLY
    exact_entry: Any = ()
    exact_times: bool = False
    observation_type: str | None = None
    censored: Any = None
    cuts: Any = ()
    advancing: Any = None
    steps: int | None = None
    phases: Any = None
    hidden: Any = None

    def __post_init__(self) -> None:
        checked = {
            "formula": as_formulas(self.formula),
            "exact_entry": as_labels(self.exact_entry),
            "censored": arguments.censoring_codes(self.censored),
            "cuts": arguments.cut_times(self.cuts),
            "advancing": arguments.growth_rates(self.advancing),
            "phases": arguments.phase_counts(self.phases),
        }
        if self.transitions is not None:
            checked["transitions"] = parse_transitions(self.transitions)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        arguments.check_combination(self)
        if self.transitions is not None:
            self.space(self.transitions, states_of(self.transitions))

    def space(self, transitions: tuple[str, ...], states: tuple[str, ...]) -> Space:
        """The states and moves, once the other arguments are checked against them."""
        space = Space(transitions, states, self.phases)
        formulas = space.formulas(self.formula)
        exact = space.mask(self.exact_entry)
        if (unreached := exact & ~space.allowed.any(axis=0)).any():
            state = states[unreached.argmax()]
            raise ModelError(f"{state!r} is in exact_entry, but no transition leads to it.")
        for code, members in self.censored.items():
            space.mask(members)
            if matching(code, states):
                raise ModelError(f"{code!r} is a state, so it cannot also be a censoring code.")
        for column in self.advancing:
            if not matching(column, formula_columns(formulas)):
                raise ModelError(f"{column!r} is advancing, but no rate's formula uses it.")
        if self.hidden is not None:
            self.hidden.check(space, exact)
        return space

    def timed_states(self, space: Space) -> np.ndarray:
        """A mask of the states that can be left, and that are never entered between two rows."""
        return np.asarray(space.mask(self.exact_entry) & ~space.absorbing & (not self.exact_times))

    def prepare(self, data: Any) -> Prepared[MultiStateFit]:
        panel = as_panel(data)
        transitions, notes = self.transitions, []
        if transitions is None:
            transitions, states = pairs_seen(panel), panel.states
            notes.append(guess_note(transitions))
        else:
            states = states_of(transitions)
        space = self.space(transitions, states)
        columns = formula_columns(space.formulas(self.formula))
        if matching(panel.time, columns) and not matching(panel.time, list(self.advancing)):
            notes.append(
                f"{panel.time!r} keeps its value from one visit until the next. For rates that "
                f"change between visits, pass advancing=[{panel.time!r}]."
            )
        latent = self.hidden or self.censored or self.phases or self.cuts or self.advancing
        if latent or self.timed_states(space).any():
            from sojourn.models.multistate.latent import prepare_chains

            return prepare_chains(self, space, panel, notes)
        return self._prepare_rows(space, panel, notes)

    def prepare_for(self, data: Any, **options: Any) -> Prepared[MultiStateFit]:
        chooses_steps = self.advancing and self.steps is None
        if not (chooses_steps or (options["start"] is None and (self.hidden or self.advancing))):
            return self.prepare(data)
        from sojourn.models.multistate.pilot import piloted

        return piloted(self, data, **options)

    def loglik(self, data: Any, params: Any, *, weights: Weights = None) -> float:
        """The log-likelihood at `params`, which gives a value for every key, without fitting."""
        steps = self.steps or (arguments.DEFAULT_STEPS if self.advancing else None)
        return Model.loglik(replace(self, steps=steps), data, params, weights=weights)

    def _prepare_rows(
        self, space: Space, panel: Panel, notes: list[str]
    ) -> Prepared[MultiStateFit]:
        """With every state seen and rates that change only at visits, intervals stand alone."""
        formulas, states = space.formulas(self.formula), space.states
        intervals = usable_intervals(panel, states, space.allowed, formula_columns(formulas))
        begin, end = intervals.kept.intervals()
        first, last = intervals.codes[begin], intervals.codes[end]
        gaps = panel.times[end] - panel.times[begin]
        exact = space.mask(self.exact_entry)[last]
        types, reread = observation_types(self, panel, begin, end, first != last, exact)
        if self.exact_times or self.observation_type:
            refuse_inexact(panel, states, space.allowed, intervals, types)
        observed = Observed(panel.subject[begin].astype(np.int32), gaps, first, last, types)
        table = panel.table.take(begin)
        designs = Designs.of(formulas, table)
        return Prepared(
            interval_likelihood(space.graph, observed, designs),
            designs.equations,
            Sample(
                intervals.n_subjects,
                len(gaps),
                "intervals",
                responses(gaps, first, last, states, types),
                (*intervals.notes, *notes, *reread, *intervals.kept.dropped),
            ),
            table,
            observed.subject,
            partial(MultiStateFit, **described(space, panel, gaps)),
        )
