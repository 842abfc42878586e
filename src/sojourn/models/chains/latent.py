"""A transition regression whose states are hidden: the latent Markov model."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.clock import Clock
from sojourn.data.columns import comparable, missing
from sojourn.data.graph import ARROW, states_of
from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.panel import Panel
from sojourn.data.spans import spread
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood, Part
from sojourn.formulas.equations import Equation, formula_columns
from sojourn.formulas.path import Predictors, Unseen
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.hidden import ChainPart
from sojourn.likelihoods.mapped import MappedPart
from sojourn.likelihoods.steps import DiscreteStep
from sojourn.models.chains.fit import DURATION
from sojourn.models.chains.gaps import Chains, StepCovariates
from sojourn.models.chains.logit_fit import TransitionLogitFit
from sojourn.models.chains.logit_likelihood import (
    crude_logits,
    is_fast,
    shared_designs,
    shared_mixing,
)
from sojourn.models.chains.moves import allowed_moves, as_read, check_advancing, observation
from sojourn.models.chains.registers import with_register
from sojourn.models.latent.decoding import Decoder
from sojourn.models.latent.fit import DecodingFit
from sojourn.models.latent.hidden import HiddenStates
from sojourn.models.latent.initial import Initial
from sojourn.models.latent.labels import Exchanges, HiddenLabels
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.outcomes import CONSTANT
from sojourn.models.latent.problems import hidden_problems
from sojourn.models.latent.space import Space, every_transition
from sojourn.models.latent.terms import Emitting, as_fitted, refuse_impossible
from sojourn.notes import option
from sojourn.processes.memory import Memory
from sojourn.results.dynamics import Draw, Dynamics
from sojourn.results.fit import Fit
from sojourn.results.refits import with_findings
from sojourn.results.sample import Sample, checksum
from sojourn.results.simulation import Simulator
from sojourn.results.source import Options, Prepared
from sojourn.results.words import joined, named, regressions, waves_apart


def latent_space(model: Any) -> Space:
    """The states and moves, once the model's other arguments are checked against them."""
    hidden = model.hidden
    if not isinstance(hidden, HiddenStates):
        raise ModelError("hidden should be sj.Misclassified(...) or sj.Hidden(...).")
    refused = {
        "an order above 1": model.order > 1 or (model.condition_on or 1) > 1,
        str(option("gaps", "drop")): model.gaps == "drop",
        str(option("origin")): hidden.origin is not None,
    }
    for what in itertools.compress(refused, refused.values()):
        raise ModelError(f"In waves, hidden states do not go with {what}. Leave that out.")
    named = tuple(hidden.outcomes) if isinstance(hidden, Hidden) else ()
    if model.transitions is None:
        if not named or any(o.family == CONSTANT for own in hidden.outcomes.values() for o in own):  # type: ignore[attr-defined]
            raise ModelError("With these hidden states, list the transitions: no pair is certain.")
        states, moves = named, every_transition(named)
    else:
        states = states_of(model.transitions)
        states = named if sorted(named) == sorted(states) else states
        allowed = allowed_moves(model.transitions, states)
        if not allowed.diagonal().all():
            raise ModelError("With hidden states, staying must be allowed in every state.")
        moves = tuple(states[r] + ARROW + states[s] for r, s in np.argwhere(allowed) if r != s)
    space = Space(moves, states, {})
    exact = space.mask(model.exact_entry or ())
    if not space.absorbing[exact].all():
        raise ModelError("In waves, exact_entry takes only states that are never left.")
    space.formulas(model.formula)
    hidden.check(space, exact)
    hidden.first_states.check(space)
    return space


def _step_formulas(model: Any, space: Space) -> tuple[dict[str, str], dict[str, str]]:
    """Of each transition, and of the shared effects on each state but the first."""
    later = space.states[1:] if model.shared else ()
    return space.formulas(model.formula), {f"to {state}": model.shared for state in later}


def _scheme(model: Any, space: Space, panel: Panel) -> Scheme:
    hidden, given = model.hidden, observation(model)
    own, shared = _step_formulas(model, space)
    of_steps, ahead = formula_columns(own | shared), model.covariates_at == "destination"
    of_visits = formula_columns([*hidden.formulas, hidden.initial_formula or "~ 1"])
    if DURATION in of_steps and not panel.table.has(DURATION):
        raise ModelError(f"With hidden states, the {DURATION} of a sojourn is not known.")
    # At the destination a first row explains no step, so it may lack a value that the next has.
    seconds = np.roll(~np.roll(panel.continues, 1) & panel.continues, 1)
    optional = [
        name
        for name in of_steps
        if ahead and name not in of_visits and not missing(panel.table, [name])[seconds].any()
    ]
    living = tuple(itertools.compress(space.states, ~space.absorbing))
    given["censored"] = {code: states or living for code, states in model.censored.items()}
    return Scheme(
        space.states,
        None,
        hidden.final_states(space, space.mask(given["exact_entry"])),
        tuple(dict.fromkeys([*of_steps, *of_visits])),
        optional=tuple(optional),
        reads_last_rows=ahead or bool(formula_columns(hidden.formulas)),
        in_waves=True,
        step=model.step,
        rounds=model.step is not None,
        **given,
    )


def _intervals(model: Any, space: Space, panel: Panel, clock: Clock | None = None) -> Intervals:
    kept: Intervals = model.hidden.intervals(panel, space, _scheme(model, space, panel), clock)
    return kept


class _Records:
    """A chain for each subject. With `fitted` equations, their coefficients apply as they are."""

    def __init__(
        self, model: Any, space: Space, kept: Intervals, fitted: Mapping[str, Equation] | None
    ) -> None:
        self.space, self.kept = space, kept
        hidden, self.notes = model.hidden.by_design(kept)
        self.evidence = evidence = hidden.evidence(kept, space)
        own, shared = _step_formulas(model, space)
        self.unsure = kept.firsts[~evidence.certain[kept.firsts]]
        initial = hidden.first_states if space.moves else Initial(space.states, "~ 1")
        rates = [*own.values(), *shared.values()]
        initial, told = initial.settled(kept, evidence.possible, self.unsure, rates)
        self.hidden, self.notes = hidden.starting(initial), [*self.notes, *told]
        weights, self.is_unsure = 1.0 * evidence.possible, np.zeros(len(kept.panel), dtype=bool)
        weights[self.unsure] *= initial.shares(space)
        self.is_unsure[self.unsure] = True
        self.chains = Chains.of(kept, np.arange(len(weights)), kept.opens, weights)

        make = Designs.of if fitted is None else partial(as_fitted, fitted)
        table = StepCovariates.of(model, rates).table(kept, kept.begin)
        self.moves = moves = _move_designs(own, shared, table, fitted)
        firsts = initial.emissions(space, self.is_unsure)
        self.emitting = Emitting(moves, evidence.emissions, firsts, kept.panel.table, make)
        source, target = (space.source, space.target) if own else np.zeros((2, 1), dtype=int)
        mixing = shared_mixing(source, target, list(range(1, len(shared) + 1)))
        self.step = DiscreteStep(source, target, np.arange(len(space.states)), mixing)
        self.padding = 0 if own else 1

    def parts(self, chosen: np.ndarray) -> list[ChainPart]:
        emitting, moves = self.emitting, self.moves
        how = self.step, chosen, partial(emitting.terms, space=self.space), len(moves.predictors)
        return list(self.chains.parts(emitting.layout, moves.matrices, *how))

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """One chain of each kind, and each chain's kind."""
        hidden, evidence, table = self.hidden, self.evidence, self.kept.panel.table
        read = [*formula_columns([*hidden.formulas, hidden.initial_formula])]
        if isinstance(hidden, Hidden):
            every = itertools.chain(*hidden.outcomes.values())
            read += {outcome.trials for outcome in every if isinstance(outcome.trials, str)}
        by_visit = [evidence.shown, evidence.known, *evidence.measurements.values()]
        by_visit += [comparable(table, name) for name in read]
        return self.chains.distinct(self.moves.matrices, by_visit)

    def start(self) -> np.ndarray:
        """Readings are taken at their word. A measured state starts from one band of values."""
        kept, evidence, emitting = self.kept, self.evidence, self.emitting
        size, guess = len(self.space.states), np.where(kept.codes >= 0, kept.codes, -1)
        levels = np.zeros(len(emitting.layout.predictors))
        levels[: len(self.step.source)] = np.log(0.2 / size / (0.8 + 0.2 / size))
        if evidence.measurements:
            values = next(iter(evidence.measurements.values()))
            states = np.unique([emission.state for emission in evidence.emissions])
            seen = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
            guess[seen] = states[np.arange(len(seen)) * len(states) // max(len(seen), 1)]
        else:
            first, last = guess[kept.begin], guess[kept.begin + 1]
            used = (first >= 0) & (last >= 0)
            crude = crude_logits(self.step, first[used], last[used], kept.gaps[used])
            levels[: len(crude)] = crude
        for emission, span in zip(emitting.emissions, emitting.spans, strict=True):
            levels[span] = emission.started(guess, bool(evidence.measurements))
        return emitting.layout.flat_start(levels)

    def labels(self, exchanges: Exchanges, chosen: np.ndarray, start: np.ndarray) -> HiddenLabels:
        chains, space = self.chains, self.space
        chain, place = spread(np.diff(chains.bounds)[chosen])
        nodes = chains.bounds[chosen][chain] + place
        allowed = space.allowed | np.eye(len(space.states), dtype=bool)
        return HiddenLabels(
            *(self.hidden, exchanges, self.emitting, self.evidence, allowed),
            *(chains.visit[nodes], chains.weights[nodes], place == 0),
            partial(_logits_for, space),
            [start],
            is_plain=True,
        )


def _move_designs(
    own: Mapping[str, str],
    shared: Mapping[str, str],
    table: Table,
    fitted: Mapping[str, Equation] | None,
) -> Designs:
    if not own:  # the recursion needs a predictor, though with one state it has no effect
        return Designs((), (Predictor("", ("",)),), (np.ones((1, len(table))),))
    made = [Designs.of(own, table, "odds") if fitted is None else as_fitted(fitted, own, table)]
    if shared:
        made += [
            shared_designs(shared, table) if fitted is None else as_fitted(fitted, shared, table)
        ]
    return Designs(
        tuple(equation for each in made for equation in each.equations),
        tuple(predictor for each in made for predictor in each.predictors),
        tuple(matrix for each in made for matrix in each.matrices),
    )


def _logits_for(space: Space, matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(matrix[space.source, space.target] / matrix.diagonal()[space.source]))


def prepare_latent(model: Any, panel: Panel, options: Options) -> Prepared["LatentMarkovFit"]:
    space = latent_space(model)
    model = replace(model, hidden=model.hidden.settled(panel, (*space.states, *model.censored)))
    scheme, own, shared = _scheme(model, space, panel), *_step_formulas(model, space)
    check_advancing(model, scheme.covariates if own else [*(model.advancing or ())])
    if isinstance(model.hidden, Hidden) or (model.exact_entry, model.gaps) != (None, None):
        kept = _intervals(model, space, panel)
    else:
        dated = with_register(panel, scheme)
        kept = replace(model.hidden.intervals(panel, space, dated.scheme, None), notes=dated.notes)
    kept = kept.to_fit(options.weights, lone=True)
    if not len(kept.begin):
        raise DataError("No subject has two usable visits.")
    records = _Records(model, space, kept, None)
    hidden, emitting, start = records.hidden, records.emitting, records.start()
    examples, kinds = records.distinct()
    chains, layout = records.parts(examples), emitting.layout
    hint = f" If it went by way of another state, give a shorter {option('step')}."
    refuse_impossible(chains, start, kept.panel.table, True, hint)
    parts, labels, notes = list[Part](chains), None, [*kept.notes, *records.notes]
    if records.padding:
        parts = [MappedPart(part, np.eye(layout.size)[:, 1:]) for part in chains]
        layout, start = Layout(layout.predictors[1:]), start[1:]
    elif isinstance(hidden, Hidden):
        exchanges = Exchanges.of(hidden, space, own, bool(model.censored))
        labels = records.labels(exchanges, examples, start)
        if exchanges.orders and options.start is None and not (options.fixed or options.equal):
            notes.append(exchanges.note)
    usual = float(np.median(kept.gaps))
    likelihood = Likelihood(
        layout,
        parts,
        kept.panel.subject[kept.firsts],
        start,
        kinds,
        can_sample=False,
        suspect=partial(is_fast, records.step, layout, usual) if own else None,
        labels=labels,
        sparse=isinstance(hidden, Hidden),
    )
    explained = records.evidence.checksum(kept)
    if len(np.unique(records.evidence.shown[records.unsure])) > 1:
        explained = checksum(np.ones(1), previous=explained)  # first visits are explained as well
    size = len(space.states)
    result = partial(
        _result,
        states=space.states,
        transitions=space.transitions,
        outcome=panel.state,
        subject=panel.id,
        memory=Memory.of(np.arange(size)[:, None], np.ones(size), size),
        absorbing=space.absorbing,
        references=np.arange(size),
        targets=np.column_stack([space.source, space.target]).astype(int),
        shared=np.arange(1, len(shared) + 1),
    )
    return Prepared(
        likelihood,
        emitting.equations,
        Sample(kept.panel.n_subjects, len(kept.panel), "visits", explained, tuple(notes)),
        kept.panel.table,
        kept.panel.subject,
        as_read(replace(model, hidden=hidden), kept, result),
        kept.clock,
    )


def _result(**fields: Any) -> "LatentMarkovFit":
    fit = LatentMarkovFit(**fields)
    return with_findings(fit, hidden_problems(fit))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LatentMarkovFit(DecodingFit, TransitionLogitFit):
    """`params` are those of a transition regression between the hidden states, and also
    `column[a]:term`, `column[a->category]:term`, `error[a->b]:term` and `initial[a]:term`.
    """

    @property
    def title(self) -> str:  # type: ignore[override]
        is_measured = isinstance(self.model.hidden, Hidden)
        return "Latent Markov model" if is_measured else "Markov chain with misclassification"

    @cached_property
    def space(self) -> Space:
        return Space(self.transitions, self.states, {})

    @cached_property
    def dynamics(self) -> Dynamics:
        hidden, plain = self.model.hidden, super().dynamics
        final = hidden.final_states(self.space, self.space.mask(plain.exact))
        return plain._replace(
            equations=self.equations[: len(self.targets) + len(self.shared)],
            absorbing=tuple(itertools.compress(self.states, final)),
            sees_states=False,
            records_states=not isinstance(hidden, Hidden),
            by_predictors=bool(self.transitions),
            row_wise=bool(self.transitions),
        )

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return (*self.transitions, *(equation.name for equation in self.error_equations))

    def lacks(self, smaller: Fit) -> str | None:
        return self.other_size(smaller) or super().lacks(smaller)

    def unseen_moves(self) -> tuple[Unseen, ...]:
        return ()

    def step_probabilities(self, predictors: Predictors, *where: np.ndarray) -> np.ndarray:
        if not self.transitions:
            return np.ones((len(where[0]), 1, 1))
        return super().step_probabilities(predictors, *where)

    def intervals(self, panel: Panel) -> Intervals:
        return _intervals(self.model, self.space, panel, self.clock)

    def decoder(self, kept: Intervals) -> Decoder:
        records = _Records(self.model, self.space, kept, {e.name: e for e in self.equations})
        parts = records.parts(np.arange(len(kept.firsts)))
        at = np.append(np.zeros(records.padding), self.estimate.coefficients)
        refuse_impossible(parts, at, kept.panel.table, True)
        return Decoder(kept, parts, kept.firsts, records.padding)

    def simulator(self, like: Intervals) -> Draw:
        return Simulator(self, self.on_waves(like), self.first_drawn(like))

    def in_words(self) -> str:
        count, ahead = len(self.dynamics.equations), self.reads_ahead
        others = [equation for equation in self.equations[count:] if equation.encoder.columns]
        return joined(
            f"We fitted a latent Markov model with {len(self.states)} states at "
            f"{waves_apart(self.clock)}, summing over the states at any missed waves.",
            self.model.transitions and f"The transitions allowed were {named(self.transitions)}.",
            self.dynamics.exact and f"Entry to {named(self.dynamics.exact)} was known to the step.",
            self.model.hidden.in_words(),
            regressions(self.equations[: len(self.targets)], "log odds"),
            regressions(self.equations[len(self.targets) : count], "shared effect"),
            *(regressions([e], f"predictor “{e.name}”") for e in others),
            self.process_columns
            and f"Covariates were those of the wave moved {'to' if ahead else 'from'}.",
        )

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        at, equations, ratios = self.held_still(), self.dynamics.equations, self.odds_ratios()
        caption = f"Transition probabilities{self.for_whom(equations)}, with 95% CI"
        return {
            caption: self.probabilities_at(at, 0.95),
            "Odds ratios, with 95% CI": ratios[
                ratios["transition"].isin([equation.name for equation in equations])
            ],
            **self.hidden_tables(at),
        }
