"""The description of a continuous-time multi-state model."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sojourn.arguments import (
    Advancing,
    ByLabel,
    Censored,
    Formulas,
    InitialArgument,
    Labels,
    Normalised,
    Transitions,
    Values,
    default,
    is_count,
    is_flag,
)
from sojourn.data.exact_entries import dated_entries
from sojourn.data.graph import as_labels, censoring_codes, endpoints, parse_transitions, states_of
from sojourn.data.intervals import (
    Intervals,
    as_followed_until,
    growth_rates,
    guess_note,
    pairs_seen,
)
from sojourn.data.labels import matching
from sojourn.data.panel import as_panel
from sojourn.data.sequences import COUNT
from sojourn.data.terms import Pairs
from sojourn.data.transition_tables import TablePanel, as_table_panel
from sojourn.data.weights import Frequency, Weights
from sojourn.errors import DataError, ModelError
from sojourn.estimation.layout import Layout
from sojourn.formulas.equations import as_formulas, formula_columns
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.markov import Observed, aliasing, interval_likelihood
from sojourn.likelihoods.steps import ContinuousStep
from sojourn.models.latent.hidden import HiddenStates
from sojourn.models.latent.initial import Initial, InitialStates
from sojourn.models.latent.labels import Exchanges
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.space import Space, every_transition
from sojourn.models.model import Model
from sojourn.models.multistate import arguments
from sojourn.models.multistate.arguments import MOST_STEPS
from sojourn.models.multistate.counted import refuse_options, with_one_boundary
from sojourn.models.multistate.fit import MultiStateFit
from sojourn.models.multistate.identity import label_problems
from sojourn.models.multistate.latent import prepare_chains
from sojourn.models.multistate.preliminary import after_preliminary_fit
from sojourn.models.multistate.records import read_intervals, read_records
from sojourn.models.multistate.visits import observation_types, refuse_inexact
from sojourn.notes import Note, option
from sojourn.results.dynamics import unseen_rates
from sojourn.results.refits import with_findings
from sojourn.results.sample import Sample, responses
from sojourn.results.source import Data, FitOptions, Options, Prepared
from sojourn.results.weighting import term_columns
from sojourn.wording import quoted


@dataclass(frozen=True)
class MultiState(Model[MultiStateFit]):
    """A continuous-time Markov model for states seen at visits.

    Covariates hold their value from one visit until the next. The options combine freely.

    Parameters
    ----------
    transitions
        The instantaneous transitions, as in `["well->ill", "ill->dead"]`. None takes the changes
        seen between consecutive visits.
    formula
        Each log rate, as one string or a dict by `"from->to"`.
    exact_entry
        States, such as death, whose every entry has a row at the time it happens. By default
        these are the absorbing states whose rows plainly fall between visits.
    followed_until
        A time, a date or a column. Deaths are known until then, as from a register, so those
        without one were then alive.
    exact_times
        Whether every change is recorded when it happens.
    observation_type
        A column that says how each row was observed: 1 or "snapshot", 2 or "transition" (the
        previous state lasted until then), 3 or "entry".
    censored
        Codes that stand for a set of states, as in `{"alive": ["well", "ill"]}`.
    initial, initial_formula
        The distribution of a censored first state, as for hidden states. `initial=False` gives
        each member of its set the weight 1, as msm does.
    cuts
        Times at which the rates change. Each rate gains the terms `period[2]`, ..., unless the
        formula says itself where `period` belongs.
    advancing
        Covariates, such as age, that grow with time between visits. A dict gives each one's
        growth per unit of time.
    steps
        The pieces in which an interval is then taken. By default, enough to bring the estimates
        within 0.01 standard errors of the exact ones.
    phases
        States whose sojourns have a Coxian distribution, as in `{"ill": 2}`.
    known_start
        For records that begin after time 0 in such a state: True if the sojourn begins with the
        record, as msm assumes, and False if it has lasted since time 0 (left truncation).
    hidden
        `Misclassified(...)` or `Hidden(...)`, if the true state is not what is seen.

    References
    ----------
    Kalbfleisch and Lawless (1985). The analysis of panel data under a Markov assumption. JASA 80,
    863-871.

    Examples
    --------
    >>> import sojourn as sj
    >>> model = sj.MultiState("well<->ill,well->dead,ill->dead", "~ treated", exact_entry="dead")
    >>> round(float(model.fit(sj.demo_panel()).ratios()["estimate"]["well->ill:treated"]), 1)
    0.7
    """

    transitions: Normalised[Transitions | None, tuple[str, ...] | None] = default(None)
    formula: Formulas = "~ 1"
    _: KW_ONLY
    exact_entry: Normalised[Labels, tuple[str, ...] | None] = default(None)
    followed_until: float | str | None = None
    exact_times: bool = False
    observation_type: str | None = None
    censored: Normalised[Censored, dict[str, tuple[str, ...]]] = default(None)
    initial: Normalised[InitialArgument | Literal[False], InitialStates | Literal[False]] = default(
        None
    )
    initial_formula: str | None = None
    cuts: Normalised[ArrayLike, tuple[float, ...]] = default(())
    advancing: Normalised[Advancing, dict[str, float]] = default(None)
    steps: int | None = None
    phases: Normalised[Labels | ByLabel[int], dict[str, int]] = default(None)
    known_start: bool | None = None
    hidden: HiddenStates | None = None

    _internal = "is_plain first_states starting final_states space timed_states exchanges"

    def __post_init__(self) -> None:
        checked = {
            "formula": as_formulas(self.formula),
            "exact_entry": None if self.exact_entry is None else as_labels(self.exact_entry),
            "followed_until": as_followed_until(self.followed_until),
            "censored": censoring_codes(self.censored),
            "cuts": arguments.cut_times(self.cuts),
            "advancing": growth_rates(self.advancing),
            "phases": arguments.phase_counts(self.phases),
        }
        if self.transitions is not None:
            checked["transitions"] = parse_transitions(self.transitions)
        elif isinstance(self.hidden, Hidden) and self.hidden.states is not None:
            if self.hidden.states == 1:
                raise ModelError("One state has no rates. compare_sizes fits it as a baseline.")
            checked["transitions"] = every_transition(tuple(self.hidden.outcomes))
        if self.initial is not False:
            checked["initial"], checked["initial_formula"], _ = Initial.read(
                self.initial, self.initial_formula
            )
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self._check_combination()
        if self.transitions is not None:
            self.space(self.transitions, states_of(self.transitions))

    def _check_combination(self) -> None:
        if not is_flag(self.exact_times):
            raise ModelError(
                f"exact_times is True or False. For a column, use {option('observation_type')}."
            )
        if not isinstance(self.observation_type, str | None):
            raise ModelError("observation_type should be the name of a column.")
        if self.exact_times and self.observation_type is not None:
            raise ModelError("Give exact_times or observation_type, not both.")
        if self.steps is not None and not (self.advancing and is_count(self.steps, 2, MOST_STEPS)):
            raise ModelError(
                f"steps is a whole number from 2 to {MOST_STEPS}, and needs {option('advancing')}."
            )
        if self.known_start is not None and not (is_flag(self.known_start) and self.phases):
            raise ModelError(f"known_start is True or False, and needs {option('phases')}.")
        if not isinstance(self.hidden, HiddenStates | None):
            raise ModelError("hidden should be sj.Misclassified(...) or sj.Hidden(...).")
        if self.transitions is None and (self.hidden or self.censored):
            raise ModelError(
                "With hidden or censored states, list the transitions: no pair is certain."
            )
        if (self.hidden or not self.censored) and (self.initial, self.initial_formula) != (
            None,
            None,
        ):
            raise ModelError(
                "initial and initial_formula are for censored first visits. With hidden states, "
                "give them to Misclassified or Hidden."
            )

    @property
    def result(self) -> type[MultiStateFit]:
        return MultiStateFit

    @property
    def is_plain(self) -> bool:
        """Whether every state is seen, so that there is nothing to decode."""
        return not (self.hidden or self.censored or self.phases or self.advancing)

    @property
    def first_states(self) -> Initial | None:
        """The distribution of a first state that is not known, if the model has one."""
        if (hidden := self.hidden) is not None:
            return hidden.first_states
        if self.censored and self.initial is not False:
            return Initial(self.initial, self.initial_formula)
        return None

    def starting(self, initial: Initial) -> "MultiState":
        """This model with other `first_states`."""
        if self.hidden is not None:
            return replace(self, hidden=self.hidden.starting(initial))
        return replace(self, initial=initial.states, initial_formula=initial.formula)

    def exchanges(self, space: Space) -> Exchanges | None:
        """Of the labels of hidden states, for a model that is settled."""
        if self.hidden is None:
            return None
        return Exchanges.of(self.hidden, space, space.formulas(self.formula), bool(self.censored))

    def final_states(self, space: Space) -> np.ndarray:
        """A mask of the states that end a record. One that is seen with error need not."""
        if self.hidden is None:
            return np.asarray(space.absorbing)
        return np.asarray(self.hidden.final_states(space, space.mask(self.exact_entry or ())))

    def space(self, transitions: tuple[str, ...], states: tuple[str, ...]) -> Space:
        """The states and moves, once the other arguments are checked against them."""
        space = Space(transitions, states, self.phases)
        formulas = space.formulas(self.formula)
        exact = space.mask(self.exact_entry or ())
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
        if (initial := self.first_states) is not None:
            initial.check(space)
        return space

    def timed_states(self, space: Space) -> np.ndarray:
        """A mask of the states that can be left, and that are never entered between two rows."""
        return np.asarray(
            space.mask(self.exact_entry or ()) & ~space.absorbing & (not self.exact_times)
        )

    def fit(self, data: Data, **options: Unpack[FitOptions]) -> MultiStateFit:
        """Fit by maximum likelihood, with the options of every model.

        Parameters
        ----------
        data
            A `Panel` of visits; or a `TransitionTable`, a list of them, or a bare square table of
            counts over one unit of time.
        **options
            As for `Model.fit`.
        """
        data, options["weights"] = self._with_counts(data, options.get("weights"))
        return super().fit(data, **options)

    def _with_counts(self, data: Data, weights: Weights) -> tuple[Data, Weights]:
        """Tables as a panel of their cells, with frequency weights. Other data are left be."""
        origins = [endpoints(move)[0] for move in self.transitions or ()]
        if (panel := as_table_panel(data, origins)) is None:
            return data, weights
        if weights not in (None, Frequency(COUNT)):
            raise ModelError("A table of counts takes no weights.")
        refuse_options(self)
        return panel, Frequency(COUNT)

    def prepare(self, data: Any, options: Options) -> Prepared[MultiStateFit]:
        panel, model, notes = as_panel(data), self, []
        if self.transitions is None:
            space = self.space(pairs_seen(panel), panel.states)
            notes.append(guess_note(space.transitions))
        else:
            space = self.space(self.transitions, states_of(self.transitions))
        if isinstance(panel, TablePanel):
            space = self.space(space.transitions, panel.in_order(space.states))
            panel.check(space.states, space.allowed)
        if self.hidden is not None:
            model = replace(
                model, hidden=self.hidden.settled(panel, (*space.states, *self.censored))
            )
        kept = read_intervals(model, space, panel).to_fit(options.weights, lone=bool(self.hidden))
        if not len(kept.begin):
            raise DataError("No subject has two usable visits.")
        is_stated = self.exact_times or self.observation_type or isinstance(panel, TablePanel)
        if self.exact_entry is None and not is_stated:
            exact, said = dated_entries(kept)
            model, notes = replace(model, exact_entry=exact or None), [*notes, *said]
        if held := [name for name in kept.clock.advancing if not matching(name, [*self.advancing])]:
            text = f"In the fit, {quoted(held)} keeps its value from one visit until the next."
            remedy = "For rates that change between visits, pass ", option("advancing", held), "."
            notes.append(Note(text, remedy=remedy))
        result = partial(
            _result,
            states=space.states,
            transitions=space.transitions,
            outcome=panel.state,
            subject=panel.id,
            horizon=panel.horizon if isinstance(panel, TablePanel) else None,
            unseen=() if self.transitions or self.phases else unseen_rates(kept),
        )
        if self._needs_recursion(space, kept):
            prepared = model._prepare_chains(space, kept, notes, result, options)
        else:
            prepared = model._prepare_rows(space, kept, notes, result)
        return replace(prepared, decided=model.exact_entry or ())

    def loglik(self, data: Data, params: Values, *, weights: Weights = None) -> float:
        """The log-likelihood at `params`, which gives a value for every key, without fitting.

        Parameters
        ----------
        data, weights
            As for `fit`.
        params
            A value for every key of the model.
        """
        data, weights = self._with_counts(data, weights)
        steps = self.steps or (arguments.DEFAULT_STEPS if self.advancing else None)
        return Model.loglik(replace(self, steps=steps), data, params, weights=weights)

    def _needs_recursion(self, space: Space, kept: Intervals) -> bool:
        """Intervals stand alone if each begins in a known state and has constant rates."""
        if self.hidden or self.phases or self.cuts or self.advancing:
            return True
        is_timed = self.exact_times or self.observation_type
        vague = kept.codes[~kept.added if is_timed else kept.begin] < 0
        return bool(self.timed_states(space).any() or vague.any())

    def _prepare_chains(
        self,
        space: Space,
        kept: Intervals,
        notes: list[Note],
        result: Callable[..., Any],
        options: Options,
    ) -> Prepared[MultiStateFit]:
        records = read_records(self, space, kept if self.hidden else kept.without_lone_visits())

        records.refuse_unseen_starts()
        if records.factorises and term_columns(kept.panel.table, options.weights, options.cluster):
            records = replace(records, by_interval=True)

        def with_steps(steps: int | None) -> Prepared[MultiStateFit]:
            model = replace(records.model, steps=steps)
            return prepare_chains(replace(records, model=model), notes, partial(result, model))

        return after_preliminary_fit(records.model, space, with_steps, options)

    def _prepare_rows(
        self, space: Space, kept: Intervals, notes: list[Note], result: Callable[..., Any]
    ) -> Prepared[MultiStateFit]:
        begin, sets, model = kept.begin, kept.scheme.sets, self
        first, last = kept.shown[begin], kept.shown[begin + 1]
        exact = ~(sets @ ~space.mask(self.exact_entry or ()))[last]
        how = self.exact_times, self.observation_type
        types, reread = observation_types(kept, *how, first != last, exact)
        if any(how):
            refuse_inexact(kept, space.allowed, types)
        if (initial := self.first_states) is not None:
            model = self.starting(initial.settled(kept, sets[kept.shown], begin[:0], ())[0])
        observed, table = Observed.of(kept, types), kept.panel.table.take(begin)
        designs = Designs.by_level(space.formulas(self.formula), table)
        layout = Layout(designs.predictors)
        likelihood = interval_likelihood(ContinuousStep, space.graph, observed, designs, layout)
        said = (*kept.notes, *notes, *reread)
        return Prepared(
            replace(likelihood, suspect=aliasing(space.graph, layout, kept.gaps)),
            designs.equations,
            Sample(kept.n_followed, len(begin), "intervals", responses(kept, types), said),
            table,
            observed.subject,
            partial(result, model),
            kept.clock,
            pairs=Pairs(kept, begin),
        )


def _result(settled: MultiState, /, *, model: MultiState, **fields: Any) -> MultiStateFit:
    """The fit's model holds whatever was chosen from the data."""
    fit = MultiStateFit(model=settled, **fields)
    fit = fit if fit.horizon is None else with_one_boundary(fit)
    return with_findings(fit, label_problems(fit))
