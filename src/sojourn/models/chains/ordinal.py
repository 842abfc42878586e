"""A chain on ordered states, whose next state follows a cumulative logit."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.arguments import Advancing, Censored, Labels, Normalised, default
from sojourn.data.graph import ARROW, as_labels, check_state_names, state_index
from sojourn.data.labels import categorical
from sojourn.data.panel import as_panel
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.estimation.estimate import Estimate
from sojourn.estimation.problems import Problem
from sojourn.formulas.design import Encoder, learn
from sojourn.formulas.equations import Equation
from sojourn.formulas.parsing import Formula, parse
from sojourn.formulas.path import Predictors, Unseen
from sojourn.formulas.screening import screen
from sojourn.models.chains.fit import structure
from sojourn.models.chains.gaps import StepCovariates
from sojourn.models.chains.logit_fit import RegressionFit
from sojourn.models.chains.moves import Moves, as_read, check_advancing, observation, settle
from sojourn.models.chains.ordinal_likelihood import (
    Thresholds,
    cell_probabilities,
    ordinal_likelihood,
)
from sojourn.models.model import Model
from sojourn.notes import Note, option
from sojourn.results.dynamics import Dynamics
from sojourn.results.fit import Fit
from sojourn.results.source import Options, Prepared
from sojourn.results.words import joined, named, regressions
from sojourn.wording import quoted

PREVIOUS = "previous"
_UNCROSS = "Remove a term from ", option("partial"), ", or give it a form that levels off."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrdinalTransitionFit(RegressionFit):
    """`params` are log odds of being in a state or a later one, and log odds ratios.

    Keys are `>=state:Intercept`, `previous[state]`, `term`, and `>=state:term` for a term in
    `partial`. A positive effect moves subjects towards the later states. Time in a state counts
    the waves after the start, up to and including the last.
    """

    title = "Ordinal transition model"
    usual_correction = 1.0

    @cached_property
    def dynamics(self) -> Dynamics:
        return super().dynamics._replace(supplied=(PREVIOUS,))

    @property
    def covariate_names(self) -> tuple[str, ...]:
        return self.process_columns

    @property
    def possible_moves(self) -> list[tuple[int, int]]:
        last, every = self.memory.last.tolist(), range(len(self.states))
        return [(h, s) for h, state in enumerate(last) if not self.absorbing[state] for s in every]

    def unseen_moves(self) -> tuple[Unseen, ...]:
        return ()

    def lacks(self, smaller: Fit) -> str | None:
        if not isinstance(smaller, OrdinalTransitionFit) or smaller.states != self.states:
            return "the smaller is not an ordinal model of the same states"
        own, other = (set(fit.equations[0].encoder.terms) for fit in (smaller, self))
        return (
            f"only the smaller lets {named(own - other)} vary by threshold" if own - other else None
        )

    def step_probabilities(self, predictors: Predictors, *where: np.ndarray) -> np.ndarray:
        (rows, waves, _), last, size = where, self.memory.last, len(self.states)
        live = np.flatnonzero(~self.absorbing[last])
        elapsed = (waves + self.reads_ahead) * self.step
        codes = np.tile(last[live], len(rows))
        previous: dict[str, Any] = {PREVIOUS: categorical(codes, self.states)}
        values = predictors.at(rows.repeat(len(live)), elapsed.repeat(len(live)), None, previous)
        logits = np.array(list(values.values())).reshape(len(values), len(rows), len(live))
        logits = logits[: size - 1] + logits[size - 1 :].sum(axis=0)
        if np.array_equal(predictors.points[0], self.estimate.coefficients):
            own = rows < len(predictors.path)
            times = predictors.path.times[rows[own]] + elapsed[own]
            self._refuse_crossing(logits[:, own], times, last[live])
        probabilities = np.tile(np.eye(size)[last], (len(rows), 1, 1))
        probabilities[:, live] = np.moveaxis(cell_probabilities(logits), 0, 2)
        return probabilities

    def _refuse_crossing(self, logits: np.ndarray, times: np.ndarray, origins: np.ndarray) -> None:
        if (crossed := np.diff(logits, axis=0) > 1e-9).any():
            below, row, origin = np.argwhere(crossed)[0]
            state, beyond = self.states[below + 1 : below + 3]
            raise ModelError(
                f"The thresholds of {state!r} and {beyond!r} cross at time {times[row]:g}, so the "
                f"move from {self.states[origins[origin]]!r} to {state!r} has a negative "
                f"probability. Stay within the fitted times and covariates, or remove a term from "
                f"{option('partial')}."
            )

    def in_words(self) -> str:
        count = len(self.states) - 1
        own = [term for term in self.equations[0].encoder.terms if term != "Intercept"]
        return joined(
            self.chain_in_words("Markov chain", None),
            f"The states were ordered as {named(self.states)}, and the next state followed a "
            f"cumulative logistic regression with {'partial ' if own else ''}proportional odds.",
            regressions(self.equations[count:], "log odds"),
            own and f"The effect of {named(own)} differed between thresholds.",
            self.process_columns
            and f"Covariates were those of the wave moved {'to' if self.reads_ahead else 'from'}.",
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return self.coefficient_tables()


@dataclass(frozen=True)
class OrdinalTransition(Model[OrdinalTransitionFit]):
    """`logit P(next state >= s) = a_s + previous[r] + x'b`, from each state r that can be left.

    One odds ratio for each term serves every move, which suits a trial whose outcome is an
    ordered scale recorded each day.

    Parameters
    ----------
    formula
        The terms x. It may use `previous`, the state of the wave before, as a factor; that is
        added if the formula does not name it.
    states
        In increasing order.
    absorbing
        The states that are never left.
    partial
        Terms with a coefficient for each threshold, in place of a common one.
    covariates_at
        "destination" or "origin": the wave whose covariates and time explain a transition.
    step, gaps, exact_entry, censored, followed_until, advancing
        As for `TransitionLogit`.

    Examples
    --------
    >>> import sojourn as sj
    >>> waves = sj.ageing_cohort(500)
    >>> sj.OrdinalTransition("~ sex", states=[0, 1]).fit(waves).params.index.tolist()
    ['>=1:Intercept', 'previous[1]', 'sex[M]']
    """

    formula: str = "~ 1"
    _: KW_ONLY
    states: Normalised[Labels, tuple[str, ...]] = default(dataclasses.MISSING)
    absorbing: Normalised[Labels, tuple[str, ...]] = default(())
    partial: str | None = None
    covariates_at: str = "destination"
    step: float | None = None
    gaps: str | None = None
    exact_entry: Normalised[Labels, tuple[str, ...] | None] = default(None)
    censored: Normalised[Censored, dict[str, tuple[str, ...]]] = default(None)
    followed_until: float | str | None = None
    advancing: Normalised[Advancing, dict[str, float] | None] = default(None)

    order: ClassVar[int] = 1
    condition_on: ClassVar[None] = None

    _internal = "order condition_on transitions"

    def __post_init__(self) -> None:
        states = as_labels(self.states)
        check_state_names(states)
        if not 2 <= len(states) <= limits.STATES or len(states) < np.size(self.states):
            raise ModelError(f"List 2 to {limits.STATES} states in increasing order, each once.")
        final = {state_index(state, states) for state in as_labels(self.absorbing)}
        if len(final) == len(states):
            raise ModelError("Every state is absorbing, so there is nothing to estimate.")
        object.__setattr__(self, "states", states)
        object.__setattr__(self, "absorbing", tuple(states[state] for state in sorted(final)))
        for name in ("formula", "partial")[: 1 + (self.partial is not None)]:
            if (formula := parse(getattr(self, name))).terms[:1] != ((),):
                raise ModelError(f"The thresholds are intercepts, so {name} cannot remove them.")
            object.__setattr__(self, name, formula.text)
        settle(self)

    @property
    def transitions(self) -> tuple[str, ...]:
        living = (state for state in self.states if state not in self.absorbing)
        return tuple(map(ARROW.join, itertools.product(living, self.states)))

    @property
    def result(self) -> type[OrdinalTransitionFit]:
        return OrdinalTransitionFit

    def prepare(self, data: Any, options: Options) -> Prepared[OrdinalTransitionFit]:
        panel, states, ahead = as_panel(data), self.states, self.covariates_at == "destination"
        if panel.table.has(PREVIOUS):
            raise DataError(
                f"The model makes {PREVIOUS!r} from the states. Rename or remove that column."
            )
        written = [text.rpartition("~")[2] for text in (self.formula, self.partial) if text]
        whole = parse("~" + " +".join(written))
        read = tuple(name for name in whole.columns if name != PREVIOUS)
        check_advancing(self, read)
        living = ~np.isin(states, self.absorbing)
        scheme: dict[str, Any] = observation(self) | {"covariates": read, "optional": read}
        scheme |= {"listed_states": states, "allowed": np.tile(living[:, None], len(states))}
        moves = Moves.to_fit(self, panel, options.weights, reads_last_rows=ahead, **scheme)
        moves = moves.with_covariates(dict.fromkeys(read, living), ahead)
        _, histories, counts = moves.tallied(1, moves.weighted(options.weights)[1])
        if unseen := list(itertools.compress(states, counts.sum(axis=0) == 0)):
            raise DataError(
                f"No transition ends in {quoted(unseen)}, so its threshold cannot be estimated. "
                f"Remove it from {option('states')}, or merge it with a neighbour."
            )
        fields, notes = structure(moves, histories, counts)
        if not moves.is_direct.all():
            fields |= {"absorbing": ~living, "unestimated": ()}
        origins = np.flatnonzero(~fields["absorbing"])
        if PREVIOUS not in whole.columns and len(origins) > 1:
            whole = parse("~" + " +".join([PREVIOUS, *written]))
        table, rows = self._tables(moves, whole, origins)
        (own, own_design), (common, design) = _split(whole, parse(self.partial or "1"), rows)
        equations = [
            Equation(name, tuple(f"{name}:{term}" for term in own.names), own)
            for name in (f">={state}" for state in states[1:])
        ]
        equations += [Equation("", common.names, common)] if common.names else []
        keys = tuple(key for equation in equations for key in equation.keys)
        thresholds = Thresholds.of(keys, own_design, design)
        if len(common.terms) > (PREVIOUS in common.terms) or len(own.terms) > 1:
            code = "contrast('time_in_state', ..., newdata=panel, average=True)"
            call = option("scenario", python=code)
            text = "Each odds ratio holds for one step, given the state before it."
            notes.append(Note(text, remedy=("For the effect over a whole period, use ", call, ".")))
        result = partial(_result, own_design if len(own_design) > 1 else None, rows, **fields)
        return Prepared(
            ordinal_likelihood(moves, thresholds, origins, PREVIOUS in own.columns),
            tuple(equations),
            moves.sample(*notes),
            table,
            moves.subject,
            as_read(self, moves.kept, result),
            moves.kept.clock,
            pairs=moves.pairs,
            skewed=False,
        )

    def _tables(self, moves: Moves, formula: Formula, origins: np.ndarray) -> tuple[Table, Table]:
        """A row for each transition; and the direct ones, then unseen steps from each origin."""
        direct, visits = moves.is_direct, moves.ends - (self.covariates_at == "origin")

        def after(table: Table, codes: np.ndarray) -> Table:
            previous = categorical(codes, self.states)
            return table.with_columns({PREVIOUS: previous})

        table = after(moves.panel.table.take(visits), moves.lagged(1))
        if direct.all():
            return table, table
        steps = StepCovariates.of(self, [formula.text])
        rows = steps.table(moves.kept, moves.ends[~direct] - 1, visits[direct])
        seen, unseen = np.split(np.arange(len(rows)), [direct.sum()])
        rows = rows.take(np.append(seen, np.tile(unseen, len(origins))))
        return table, after(rows, np.append(moves.lagged(1)[direct], origins.repeat(len(unseen))))


def _split(whole: Formula, partial: Formula, table: Table) -> list[tuple[Encoder, np.ndarray]]:
    """One coding of all the terms, as those of `partial` with the intercept, and the others."""

    def names(formula: Formula) -> list[frozenset[str]]:
        return [frozenset(formula.factors[i].text for i in term) for term in formula.terms]

    screen(whole, table)
    encoder, design = learn(whole, table)
    is_own = np.array([term in names(partial) for term in names(whole)])
    widths = [replace(encoder, products=(term,)).width for term in encoder.products]
    return [
        (_with_terms(encoder, terms, terms.repeat(widths)), design[terms.repeat(widths)])
        for terms in (is_own, ~is_own)
    ]


def _with_terms(encoder: Encoder, terms: np.ndarray, columns: np.ndarray) -> Encoder:
    chosen = list(itertools.compress(encoder.products, terms))
    used = sorted({index for term in chosen for product in term for index, _ in product})
    return replace(
        encoder,
        variables=tuple(encoder.variables[index] for index in used),
        products=tuple(
            tuple(tuple((used.index(i), reduced) for i, reduced in product) for product in term)
            for term in chosen
        ),
        means=tuple(itertools.compress(encoder.means, columns)),
    )


def _result(
    design: np.ndarray | None, rows: Table, *, estimate: Estimate, **fields: Any
) -> OrdinalTransitionFit:
    """`design` has the thresholds' own columns in the fitted `rows`, if they can cross."""
    if design is not None:
        found = _crossings(estimate, fields["states"], design, rows)
        estimate = replace(estimate, problems=estimate.problems + found)
    return OrdinalTransitionFit(estimate=estimate, **fields)


def _crossings(
    estimate: Estimate, states: Sequence[str], design: np.ndarray, rows: Table
) -> tuple[Problem, ...]:
    width = len(design)
    own = estimate.coefficients[: (len(states) - 1) * width].reshape(-1, width)
    problems = []
    for below, crossed in enumerate(np.diff(own, axis=0) @ design > 1e-9):
        if crossed.any():
            state, beyond = states[below + 1 : below + 3]
            text = (
                f"The thresholds of {state!r} and {beyond!r} cross in {{count}}, where {state!r} "
                "then has a negative probability and the likelihood is too high."
            )
            where = rows.where(crossed)
            message = Note(text, count=crossed.sum(), where=where, remedy=_UNCROSS)
            keys = estimate.keys[below * width : (below + 2) * width]
            problems.append(Problem("crossing", keys, message))
    return tuple(problems)
