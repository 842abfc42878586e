"""Cox regression for each transition."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sojourn.arguments import (
    Equal,
    Formulas,
    Normalised,
    Transitions,
    Values,
    check_choice,
    default,
)
from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.event_history import EventHistory, stay_word
from sojourn.data.graph import ARROW, endpoints, parse_transitions, state_index
from sojourn.errors import DataError, ModelError
from sojourn.estimation.constraints import find_keys
from sojourn.models.bouts.cox_fit import CoxFit, stratified
from sojourn.models.bouts.formulas import as_bout_formulas, bout_formulas, columns_of
from sojourn.models.bouts.rows import usable
from sojourn.models.bouts.stacks import AtRisk, Varying, stacked_likelihood
from sojourn.models.bouts.stays import CLOCKS, clock_in_words
from sojourn.models.model import Model, Result
from sojourn.notes import option
from sojourn.results.source import Data, Options, Prepared
from sojourn.results.weighting import scaled_by_row
from sojourn.wording import choices, quoted

TIES = ("efron", "breslow")


class WithBaselines(Model[Result]):
    """A model whose baseline hazards have no parameters."""

    def given(self, params: Values, *, like: Data | None = None) -> Result:
        """Refused: hazard ratios alone do not state a model.

        Parameters
        ----------
        params, like
            As for other models.
        """
        raise ModelError(
            "Cox's model has no baseline to state. State a SemiMarkov model with a family; "
            "sj.power can still fit each trial by Cox, as its model."
        )


@dataclass(frozen=True)
class Cox(WithBaselines[CoxFit]):
    """Proportional hazards for an `EventHistory` or `Bouts`, with baselines of any shape.

    Errors are clustered by subject if anyone has two stays in one state.

    Parameters
    ----------
    formula
        One string, or a dict by state or by `"from->to"`.
    transitions
        Some of those seen; stays that end otherwise are censored. By default, all.
    ties
        "efron" or "breslow".
    clock
        The baselines follow the time since time 0 with "forward", and the time in the state with
        "reset". By default it is forward for an `EventHistory`, and reset for other `Bouts`.
    strata
        A column or several, whose levels each have their own baselines.
    shared_baseline
        Groups of transitions, or patterns such as `"*->dead"`, with proportional baselines. Each
        but the first of a group has an `Intercept`: its log ratio to that one.
    varying
        Effects that change with time, by term: the times of steps, or "log".

    References
    ----------
    Cox (1972). Regression models and life-tables. JRSS B 34, 187-220.

    Examples
    --------
    >>> import sojourn as sj
    >>> rates, arms = {"rest->walk": 0.5, "walk->rest": 2.0}, {"arm": ["a", "b"]}
    >>> bouts = sj.simulate_bouts(rates, 12, duration=60, covariates=arms, seed=1)
    >>> sj.Cox("~ arm").fit(bouts).hazard_ratios()["estimate"].round(1).tolist()
    [1.0, 1.1]
    """

    formula: Formulas
    _: KW_ONLY
    transitions: Normalised[Transitions | None, tuple[str, ...] | None] = default(None)
    ties: str = "efron"
    clock: str | None = None
    strata: Normalised[str | Sequence[str] | None, tuple[str, ...]] = default(None)
    shared_baseline: Normalised[Equal, tuple[tuple[str, ...], ...]] = default(())
    varying: Normalised[Mapping[str, Literal["log"] | ArrayLike] | None, Varying] = default(None)

    def __post_init__(self) -> None:
        object.__setattr__(self, "formula", as_bout_formulas(self.formula))
        object.__setattr__(self, "strata", _as_columns(self.strata))
        object.__setattr__(self, "shared_baseline", _as_groups(self.shared_baseline))
        object.__setattr__(self, "varying", _as_varying(self.varying))
        if not (columns_of(self.formula) or self.shared_baseline):
            raise ModelError(
                f"A Cox model needs a covariate. Without one, use "
                f"{option('curves', python='sj.aalen_johansen or sj.kaplan_meier')}."
            )
        check_choice("ties", self.ties, TIES)
        check_choice("clock", self.clock or "reset", CLOCKS)
        if self.transitions is not None:
            object.__setattr__(self, "transitions", parse_transitions(self.transitions))

    @property
    def result(self) -> type[CoxFit]:
        return CoxFit

    def prepare(self, data: Any, options: Options) -> Prepared[CoxFit]:
        usual = "forward" if isinstance(data, EventHistory) else "reset"
        forward, given = (self.clock or usual) == "forward", as_bouts(data)
        strata = (f"~ `{name}`" for name in self.strata)
        rows = usable(given if forward else given.by_age(), options, self.formula, *strata)
        bouts = rows.bouts
        names = transitions_seen(bouts, self.transitions)
        groups = self._groups(names)
        sharing = {name for group in groups if len(group) > 1 for name in group}
        formulas = bout_formulas(self.formula, names)
        formulas = {n: text for n, text in formulas.items() if columns_of(text) or n in sharing}
        stratum, labels = stratified(bouts.table, self.strata) if self.strata else (None, ())
        entry, end = bouts.on_clock() if forward else (bouts.age, bouts.watched_age)
        weights = scaled_by_row(bouts.table, bouts.record, options.weights)
        likelihood, equations, effects = stacked_likelihood(
            AtRisk(bouts, entry, end, stratum, weights, self.ties == "efron"),
            groups,
            rows.designs(formulas, "hazard", by_level=True),
            self.varying,
        )
        baselines = ["+".join(sorted(group)) for group in groups]
        scheme = " ".join([self.ties, *["forward"] * forward, *baselines, *sorted(self.strata)])
        note = f"The baseline hazards follow {clock_in_words(forward, stay_word(bouts))}."
        result = partial(
            CoxFit,
            states=bouts.states,
            is_forward=forward,
            events=rows.events(equations),
            reads_entry=rows.reads_entry,
            modelled=tuple(names),
            omitted=tuple(name for name in bouts.transitions if name not in names),
            strata=self.strata,
            stratum_labels=labels,
            time_effects=effects,
        )
        sample, table = rows.sample(scheme, [note]), bouts.table
        return Prepared(
            likelihood, equations, sample, table, bouts.record, result, rows.clock, bouts.recurring
        )

    def _groups(self, names: list[str]) -> list[tuple[str, ...]]:
        """The transitions of each baseline."""
        group_of: dict[str, tuple[str, ...]] = {}
        for patterns in self.shared_baseline:
            try:
                found = [names[i] for pattern in patterns for i in find_keys(pattern, names)]
            except ModelError:
                raise ModelError(
                    f"shared_baseline has {quoted(patterns)}, and the transitions are "
                    f"{quoted(names, 30)}."
                ) from None
            group = tuple(dict.fromkeys(found))
            if len(group) < 2 or set(group) & set(group_of):
                raise ModelError(
                    "A shared baseline needs two or more transitions that share no other, and "
                    f"{quoted(patterns)} is not that."
                )
            group_of |= dict.fromkeys(group, group)
        return list(dict.fromkeys(group_of.get(name, (name,)) for name in names))


def transitions_seen(bouts: Bouts, chosen: Sequence[str] | None) -> list[str]:
    """In the data's spelling. By default, all."""
    seen, names = bouts.transitions, []
    for name in chosen or ():
        states = (bouts.states[state_index(state, bouts.states)] for state in endpoints(name))
        names.append(ARROW.join(states))
        if names[-1] not in seen:
            raise DataError(f"The transition {name!r} is never seen. {choices(name, seen)}")
    return names or list(seen)


def _as_columns(strata: object) -> tuple[str, ...]:
    names = [strata] if isinstance(strata, str) else () if strata is None else strata
    if not (isinstance(names, Iterable) and all(isinstance(name, str) for name in names)):
        raise ModelError(f"strata should be a column or a list of them, not {strata!r}.")
    return tuple(dict.fromkeys(names))


def _as_groups(shared: Equal) -> tuple[tuple[str, ...], ...]:
    """As for `equal`: groups, or one group, or patterns that are each a group."""
    items: list[Any] = [shared] if isinstance(shared, str) else list(shared or ())
    if items and all(isinstance(item, str) and "*" not in item for item in items):
        items = [items]
    return tuple((item,) if isinstance(item, str) else tuple(map(str, item)) for item in items)


def _as_varying(varying: object) -> Varying:
    example = "varying={'arm': [60, 365]} or varying={'arm': 'log'}"
    if not isinstance(varying, Mapping | None):
        raise ModelError(f"Say how each term's effect changes, as in {example}.")
    found: dict[str, str | tuple[float, ...]] = {}
    for term, how in (varying or {}).items():
        if isinstance(how, str) and how == "log":
            found[str(term)] = how
            continue
        try:
            cuts = np.unique(np.asarray(how, dtype=float))
        except (TypeError, ValueError):
            cuts = np.empty(0)
        if not (len(cuts) and np.isfinite(cuts).all()):
            raise ModelError(f"{term!r} cannot vary as {how!r}. Write it as in {example}.")
        found[str(term)] = tuple(cuts.tolist())
    return found
