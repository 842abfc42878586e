"""The descriptions of models with stayers or a rate frailty."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from sojourn import limits
from sojourn.arguments import Formulas, Labels, Normalised, Transitions, default
from sojourn.data.exact_entries import dated_entries
from sojourn.data.graph import ARROW, as_labels, edges, parse_transitions, state_index, states_of
from sojourn.data.intervals import Intervals, Scheme, as_followed_until, guess_note, pairs_seen
from sojourn.data.panel import Panel, as_panel
from sojourn.data.waves import as_step
from sojourn.data.weights import Weights
from sojourn.errors import DataError, ModelError
from sojourn.formulas.equations import as_formulas, columns_read, formula_columns, formula_for_each
from sojourn.formulas.parsing import parse
from sojourn.kernels.panel import Graph
from sojourn.likelihoods.designs import Designs
from sojourn.models.mobility.classes import Frailty
from sojourn.models.mobility.fit import MixtureFit
from sojourn.models.mobility.frailties import FRAILTIES
from sojourn.models.mobility.goodman import Goodman, goodman_estimates
from sojourn.models.mobility.histories import Histories
from sojourn.models.mobility.likelihood import mixture_likelihood
from sojourn.models.mobility.results import MoverStayerFit, RateFrailtyFit
from sojourn.models.mobility.terms import ClassTerms, frailty_terms, stayer_terms
from sojourn.models.model import Model
from sojourn.notes import option, to_be_heard, warn
from sojourn.results.dynamics import unseen_rates
from sojourn.results.sample import Sample, responses
from sojourn.results.source import Data, Options, Prepared
from sojourn.wording import choices, quoted

Result = TypeVar("Result", bound=MixtureFit)
MOST_STICKY_STATES = 8  # the generalised model has 2 to this power classes


class _Mixture(Model[Result]):
    """What the three models share. Each says how movers move, and what the classes are."""

    formula: Formulas
    transitions: Normalised[Transitions | None, tuple[str, ...] | None]
    exact_entry: Normalised[Labels, tuple[str, ...] | None]
    followed_until: float | str | None

    _internal = "scheme"

    @abstractmethod
    def _moves(self, panel: Panel, notes: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The transitions and the states."""

    @abstractmethod
    def markov(self) -> "MoverStayer | ContinuousMoverStayer":
        """The same model with everyone alike."""

    def _normalise(self) -> None:
        object.__setattr__(self, "formula", as_formulas(self.formula))
        object.__setattr__(self, "followed_until", as_followed_until(self.followed_until))
        if self.exact_entry is not None:
            object.__setattr__(self, "exact_entry", as_labels(self.exact_entry))
        if self.transitions is not None:
            object.__setattr__(self, "transitions", parse_transitions(self.transitions))
            formula_for_each(self.formula, self.transitions)

    def scheme(self, graph: Graph, states: tuple[str, ...]) -> Scheme:
        """How the model reads a panel, in continuous time."""
        formulas = [self.formula] if isinstance(self.formula, str) else [*self.formula.values()]
        read = formula_columns([*formulas, getattr(self, "stayers", None) or "~ 1"])
        absorbing = graph.allowed.sum(axis=1) == 0
        return Scheme(states, graph.allowed, absorbing, read, followed_until=self.followed_until)

    def _histories(self, data: Any, notes: list[str], weights: Weights) -> Histories:
        panel = as_panel(data)
        transitions, states = self._moves(panel, notes)
        if len(transitions) > limits.RATES:
            raise ModelError(
                f"The model has {len(transitions):,} transitions; the limit is "
                f"{limits.RATES}. Merge states, or list the possible moves in "
                f"{option('transitions')}."
            )
        formula_for_each(self.formula, transitions)
        left, entered = edges(transitions, states)
        exact = tuple(states[state_index(state, states)] for state in self.exact_entry or ())
        if others := [
            s for s in exact if states.index(s) in left or states.index(s) not in entered
        ]:
            raise ModelError(
                f"In this model exact_entry takes only states that are entered and never left, "
                f"such as death, and not {quoted(others)}."
            )
        graph = Graph.of(left, entered, len(states))
        kept = Intervals.of(panel, self.scheme(graph, states)).to_fit(weights).without_lone_visits()
        if self.exact_entry is None and not kept.clock.step:
            exact, said = dated_entries(kept)
            notes += said
        histories = Histories(kept, graph, exact)
        if not histories.moved.any():
            raise DataError("Nobody changes state, so there are no transitions to estimate.")
        return histories

    def _assembled(
        self,
        histories: Histories,
        terms: ClassTerms | None,
        known: np.ndarray,
        notes: list[str],
    ) -> Prepared[Result]:
        kept, spans, states = histories.kept, histories.observed, histories.states
        transitions = tuple(
            states[r] + ARROW + states[s] for r, s in zip(*histories.graph.edges, strict=True)
        )
        if terms is not None and len(kept.begin) == len(known):
            _refuse_two_waves(spans.gaps, notes)
        formulas, in_waves = (
            formula_for_each(self.formula, transitions),
            bool(kept.clock.step),
        )
        table = histories.covariates(formulas.values())
        designs = Designs.by_level(formulas, table, "odds" if in_waves else "rate")
        equations = (*designs.equations, *(terms.equations if terms else ()))
        if skips := in_waves and bool((spans.gaps > 1).any() or kept.added.any()):
            notes.append("A gap of d waves counts as d unseen steps.")
        # Frydman's profile likelihood for each state is concave.
        concave = in_waves and not skips and not columns_read(equations)
        explained = responses(kept, None if in_waves else spans.types)
        return Prepared(
            replace(mixture_likelihood(histories, designs, terms, known), concave=concave),
            equations,
            Sample(len(known), len(kept.begin), "intervals", explained, (*kept.notes, *notes)),
            table,
            kept.panel.subject[kept.begin],
            partial(
                self.result,
                states=states,
                transitions=transitions,
                exact_entry=histories.exact_entry,
                unseen=() if self.transitions or in_waves else unseen_rates(kept),
            ),
            kept.clock,
            skewed=terms is not None or not concave,  # nobody is seen to be a stayer
            decided=histories.exact_entry,
        )


def _refuse_two_waves(gaps: np.ndarray, notes: list[str]) -> None:
    if np.ptp(gaps) <= 0.05 * gaps.max():
        raise DataError(
            "Two waves identify the matrix of moves between them and nothing more: a few busy "
            "movers among many stayers give the same matrix as many slow movers. Telling them "
            "apart takes three waves, or counts of moves (MoveCounts). For the matrix alone, use "
            "MarkovChain."
        )
    notes.append(
        "Nobody has three visits, so differences between people show only in how the share who "
        "moved grows with the length of the gap."
    )


class _WithStayers(_Mixture[MoverStayerFit]):
    stayers: str | None
    generalised: bool = False

    def _normalise(self) -> None:
        super()._normalise()
        if self.stayers is not None:
            formula = parse(self.stayers)
            if () not in formula.terms:
                raise ModelError(
                    f"Keep the intercept in {option('stayers')}: each state has one of its own."
                )
            object.__setattr__(self, "stayers", formula.text)

    @property
    def result(self) -> type[MoverStayerFit]:
        return MoverStayerFit

    def prepare(self, data: Any, options: Options) -> Prepared[MoverStayerFit]:
        notes: list[str] = []
        histories = self._histories(data, notes, options.weights)
        moved = histories.moved
        if self.stayers is None:
            return self._assembled(histories, None, np.ones_like(moved), notes)
        sticky = np.unique(histories.graph.edges[0])
        if self.generalised and len(sticky) > MOST_STICKY_STATES:
            raise ModelError(
                f"The generalised model allows {MOST_STICKY_STATES} states that can be left, not "
                f"{len(sticky)}: its cost doubles with each. Merge states, or use the plain model."
            )
        if (
            not self.generalised
            and (empty := sticky[histories.starters.sum(axis=0)[sticky] == 0]).size
        ):
            notes.append(
                f"Nobody starts in {quoted(histories.states[state] for state in empty)}, so the "
                "share of stayers there is unknown. Predictions from there are for movers."
            )
        terms = stayer_terms(histories, self.stayers, self.generalised)
        known = moved & (not self.generalised)
        return self._assembled(histories, terms, known, notes)


@dataclass(frozen=True)
class MoverStayer(_WithStayers):
    """Blumen, Kogan and McCarthy's model: some never move, and the rest follow a Markov chain.

    Any wave may be missed.

    Parameters
    ----------
    formula
        A mover's log odds of each transition against staying, from the covariates at the start of
        the step.
    stayers
        The log odds of being a stayer, from the covariates at the first visit, with an intercept
        for each first state. None makes everyone a mover.
    transitions
        The transitions allowed in one step; by default, all.
    step
        The time between waves; by default, the commonest gap.
    exact_entry
        Absorbing states, such as death, whose entries have rows at the times that they happen.
    followed_until
        A time, a date or a column. Deaths are known until then, as from a register.

    References
    ----------
    Frydman, Kallberg and Kao (1985). Testing the adequacy of Markov chain and mover-stayer models
    as representations of credit behavior. Operations Research 33(6).

    Examples
    --------
    >>> import sojourn as sj
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> sj.MoverStayer().fit(jobs).stayers.round(1).to_dict()
    {'a': 0.3, 'b': 0.4}
    """

    formula: Formulas = "~ 1"
    _: KW_ONLY
    stayers: str | None = "~ 1"
    transitions: Normalised[Transitions | None, tuple[str, ...] | None] = default(None)
    step: float | None = None
    exact_entry: Normalised[Labels, tuple[str, ...] | None] = default(())
    followed_until: float | str | None = None

    def __post_init__(self) -> None:
        self._normalise()
        object.__setattr__(self, "step", as_step(self.step))

    def markov(self) -> "MoverStayer":
        return replace(self, stayers=None)

    def scheme(self, graph: Graph, states: tuple[str, ...]) -> Scheme:
        scheme = super().scheme(graph, states)
        return replace(scheme, in_waves=True, step=self.step, exact_entry=self.exact_entry or ())

    def goodman(self, data: Data) -> Goodman:
        """Goodman's estimates, which count every constant record as a stayer's.

        Parameters
        ----------
        data
            A `Panel`.
        """
        histories = self._histories(data, [], None)
        warn(*to_be_heard(histories.kept.notes))
        return goodman_estimates(histories)

    def _moves(self, panel: Panel, notes: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        if self.transitions is not None:
            states = states_of(self.transitions)
            by_origin = np.argsort(edges(self.transitions, states)[0], kind="stable")
            return tuple(self.transitions[i] for i in by_origin), states
        states = panel.states
        left = [states[state] for state in np.unique(edges(pairs_seen(panel), states)[0])]
        if kept := [state for state in states if state not in left]:
            notes.append(
                f"Nobody leaves {quoted(kept)}, where stayers and movers cannot be told apart, so "
                "it is taken to be absorbing."
            )
        moves = tuple(a + ARROW + b for a in left for b in states if a != b)
        return moves, states


class _InContinuousTime(_Mixture[Result]):
    def markov(self) -> "ContinuousMoverStayer":
        return ContinuousMoverStayer(
            self.transitions,
            self.formula,
            stayers=None,
            exact_entry=self.exact_entry,
            followed_until=self.followed_until,
        )

    def _moves(self, panel: Panel, notes: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        transitions = self.transitions or pairs_seen(panel)
        states = states_of(transitions) if self.transitions else panel.states
        if not self.transitions:
            notes.append(guess_note(transitions))
        return transitions, states


@dataclass(frozen=True)
class ContinuousMoverStayer(_InContinuousTime[MoverStayerFit], _WithStayers):
    """Stayers, and movers who follow a `MultiState` model, for visits at any times.

    Parameters
    ----------
    transitions, formula
        A mover's transitions and log rates, as for `MultiState`.
    stayers
        The log odds of being a stayer, from the first visit. None makes everyone a mover.
    generalised
        Give each subject an independent probability of never leaving each state (Cook, Kalbfleisch
        and Yi), so that they can move for a while and then stick.
    exact_entry
        Absorbing states, such as death, whose entries have rows at the times that they happen.
    followed_until
        A time, a date or a column. Deaths are known until then, as from a register.

    Examples
    --------
    >>> import sojourn as sj
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> sj.ContinuousMoverStayer("a<->b").fit(jobs).stayers.round(1).to_dict()
    {'a': 0.3, 'b': 0.4}
    """

    transitions: Normalised[Transitions | None, tuple[str, ...] | None] = default(None)
    formula: Formulas = "~ 1"
    _: KW_ONLY
    stayers: str | None = "~ 1"
    generalised: bool = False
    exact_entry: Normalised[Labels, tuple[str, ...] | None] = default(None)
    followed_until: float | str | None = None

    def __post_init__(self) -> None:
        self._normalise()
        if self.generalised and self.stayers is None:
            raise ModelError(
                f"The generalised model needs stayers: remove {option('stayers', None)}."
            )


@dataclass(frozen=True)
class RateFrailty(_InContinuousTime[RateFrailtyFit]):
    """A `MultiState` model in which one unseen factor multiplies all of a subject's rates for good.

    Parameters
    ----------
    transitions, formula
        As for `MultiState`, at a factor of 1.
    family
        The factor's distribution, with mean 1 and a `variance`: "gamma", "inverse_gaussian" or
        "compound_poisson". The last is a Poisson sum of exponentials, so some have a factor of 0.
    exact_entry
        Absorbing states, such as death, whose entries have rows at the times that they happen.
    followed_until
        A time, a date or a column. Deaths are known until then, as from a register.

    Examples
    --------
    >>> import sojourn as sj
    >>> movers = sj.DiscreteProcess({"a->b": 0.3, "b->a": 0.3})
    >>> rows = movers.simulate(300, range(5), start={"a": 0.5, "b": 0.5}, seed=1)
    >>> rows["state"] = ["ab"[i % 2] if i <= 100 else s for i, _, s in rows.to_numpy()]
    >>> jobs = sj.Panel(rows)
    >>> sj.RateFrailty("a<->b").fit(jobs).params.index.tolist()
    ['a->b:Intercept', 'b->a:Intercept', 'variance']
    """

    transitions: Normalised[Transitions | None, tuple[str, ...] | None] = default(None)
    formula: Formulas = "~ 1"
    _: KW_ONLY
    family: str = "gamma"
    exact_entry: Normalised[Labels, tuple[str, ...] | None] = default(None)
    followed_until: float | str | None = None

    def __post_init__(self) -> None:
        self._normalise()
        name = str(self.family).strip().casefold().replace("-", "_").replace(" ", "_")
        if name not in FRAILTIES:
            raise ModelError(f"There is no frailty {name!r}. {choices(name, list(FRAILTIES))}")
        object.__setattr__(self, "family", name)

    @property
    def result(self) -> type[RateFrailtyFit]:
        return RateFrailtyFit

    def prepare(self, data: Any, options: Options) -> Prepared[RateFrailtyFit]:
        notes: list[str] = []
        histories = self._histories(data, notes, options.weights)
        terms = frailty_terms(Frailty(histories.graph, FRAILTIES[self.family]))
        known = np.zeros_like(histories.moved)
        return self._assembled(histories, terms, known, notes)
