"""The description of a continuous-time multi-state model."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from sojourn import limits
from sojourn.data.graph import as_labels, edges, parse_transitions, state_index, states_of
from sojourn.data.panel import as_panel
from sojourn.errors import ModelError, SojournWarning
from sojourn.kernels.panel import Graph
from sojourn.models.equations import Designs, as_formulas, formula_columns, formula_for_each
from sojourn.models.model import Model, Prepared
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.models.multistate.likelihood import Observed, interval_likelihood
from sojourn.models.multistate.visits import pairs_seen, usable_intervals
from sojourn.models.sample import Sample, canonical, checksum
from sojourn.saving import saved
from sojourn.wording import listed


@saved
@dataclass(frozen=True)
class MultiState(Model[MultiStateFit]):
    """A continuous-time Markov model for states seen at visits.

    `transitions` lists the instantaneous moves, as in `["well->ill", "ill->dead"]`; None takes the
    changes seen between consecutive visits. `formula` gives each log rate, as one string or a
    dict by `"from->to"`. Covariates hold their value from one visit until the next. States in
    `exact_entry`, such as death, are recorded at the time they are entered.
    """

    transitions: Any = None
    formula: Any = "~ 1"
    _: KW_ONLY
    exact_entry: Any = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "formula", as_formulas(self.formula))
        object.__setattr__(self, "exact_entry", as_labels(self.exact_entry))
        if self.transitions is not None:
            object.__setattr__(self, "transitions", parse_transitions(self.transitions))
            self._check(self.transitions, states_of(self.transitions))

    def _check(self, transitions: tuple[str, ...], states: tuple[str, ...]) -> None:
        if len(transitions) > limits.RATES:
            raise ModelError(
                f"The model has {len(transitions):,} transitions; the limit is {limits.RATES}."
            )
        formula_for_each(self.formula, transitions)
        for state in self.exact_entry:
            if state_index(state, states) not in edges(transitions, states)[1]:
                raise ModelError(f"{state!r} is in exact_entry, but no transition leads to it.")

    def prepare(self, data: Any) -> Prepared[MultiStateFit]:
        panel = as_panel(data)
        transitions, notes = self.transitions, []
        if transitions is None:
            transitions, states = pairs_seen(panel), panel.states
            self._check(transitions, states)
            notes.append(
                f"No transitions were given, so the pairs seen at consecutive visits are used: "
                f"{listed(transitions, 40)}. Leave out any that only happens by way of another "
                f"state."
            )
            warnings.warn(notes[0], SojournWarning, stacklevel=3)
        else:
            states = states_of(transitions)
        formulas = formula_for_each(self.formula, transitions)
        source, target = edges(transitions, states)
        allowed = np.zeros((len(states), len(states)), dtype=bool)
        allowed[source, target] = True
        exact = np.zeros(len(states), dtype=bool)
        exact[[state_index(state, states) for state in self.exact_entry]] = True

        intervals = usable_intervals(panel, states, allowed, formula_columns(formulas))
        begin, end = intervals.begin, intervals.end
        first, last = intervals.codes[begin], intervals.codes[end]
        gaps = panel.times[end] - panel.times[begin]
        if (exact[last] & (first == last)).any():
            notes.append(
                "A row that repeats an exact_entry state is read as a visit, not a new entry."
            )
        observed = Observed(panel.subject[begin], gaps, first, last, exact[last] & (first != last))
        table = panel.table.take(begin)
        designs = Designs.of(formulas, table)
        responses = checksum(
            gaps, canonical(first, states), canonical(last, states), observed.entered
        )
        return Prepared(
            interval_likelihood(Graph.of(source, target, len(states)), observed, designs),
            designs.equations,
            Sample(
                intervals.n_subjects,
                len(gaps),
                "intervals",
                responses,
                (*intervals.notes, *notes),
                intervals.dropped,
            ),
            table,
            observed.subject,
            partial(
                MultiStateFit, states=states, transitions=transitions, time_unit=panel.time_unit
            ),
        )
