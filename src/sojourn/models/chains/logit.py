"""Markov regression: a logit for the move from each state, after Muenz and Rubinstein."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from sojourn.arguments import (
    Advancing,
    Censored,
    Formulas,
    Labels,
    Normalised,
    Transitions,
    default,
)
from sojourn.data.graph import ARROW, states_of
from sojourn.data.panel import as_panel
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError
from sojourn.formulas.equations import as_formulas, formula_columns, formula_for_each
from sojourn.formulas.parsing import parse
from sojourn.models.chains.fit import DURATION, structure
from sojourn.models.chains.gaps import StepCovariates
from sojourn.models.chains.latent import LatentMarkovFit, latent_space, prepare_latent
from sojourn.models.chains.logit_fit import TransitionLogitFit
from sojourn.models.chains.logit_likelihood import FromState, logit_likelihood
from sojourn.models.chains.moves import (
    Moves,
    allowed_moves,
    as_read,
    check_advancing,
    observation,
    run_lengths,
    settle,
)
from sojourn.models.latent.hidden import HiddenStates
from sojourn.models.latent.initial import Initial
from sojourn.models.model import Model
from sojourn.results.source import Options, Prepared
from sojourn.wording import listed


@dataclass(frozen=True)
class TransitionLogit(Model[TransitionLogitFit]):
    """`log(P(i->j) / P(i->i)) = x'b`, with its own b for each transition and history.

    In a missed wave, covariates that run with the clock advance, and the others keep their last
    values.

    Parameters
    ----------
    formula
        One string, or a dict by `"from->to"`. Besides the panel's columns and its time, it may use
        `duration`: the waves so far in the present state, 1 on entry.
    order
        How many earlier states the next depends on.
    transitions
        The transitions allowed; by default, those seen.
    shared
        Terms with one effect on the odds of being in each state, whatever the origin.
    covariates_at
        "origin" or "destination": the wave whose covariates explain a transition.
    known_start
        Whether each record begins on entry to its state. If not, `duration` leaves out first
        sojourns.
    step
        The time between waves; by default, the commonest gap. If it is given and gaps are summed
        over, visits may be any time apart, and each gap is rounded to whole steps.
    condition_on
        The waves in a row that must precede a transition; by default `order`. Set it alike to
        compare the likelihoods of two orders.
    gaps
        "sum" sums over the unseen states of missed waves, and "drop" leaves such pairs of visits
        out. The first is the default, and needs order 1.
    exact_entry
        Absorbing states, such as death, whose entries have rows at the times that they happen.
        Unless this or `gaps` is given, they are those that plainly come from a register.
    censored
        Codes for a set of states, as in `{"alive": ["well", "ill"]}`.
    followed_until
        A time, a date or a column. Deaths are known until then, as from a register.
    advancing
        The covariates, beside the time, that grow from step to step within a gap. A dict gives each
        one's growth per unit of time. By default, those that run with the clock in the data.
    hidden
        `Hidden(...)` for a latent Markov model, or `Misclassified(...)` for states read with error.

    Examples
    --------
    >>> import sojourn as sj
    >>> waves = sj.ageing_cohort(500)
    >>> sj.TransitionLogit({"0->1": "~ sex"}).fit(waves).params.index.tolist()
    ['0->1:Intercept', '0->1:sex[M]', '1->0:Intercept']
    """

    formula: Formulas = "~ 1"
    _: KW_ONLY
    order: int = 1
    transitions: Normalised[Transitions | None, tuple[str, ...] | None] = default(None)
    shared: str | None = None
    covariates_at: str = "origin"
    known_start: bool = False
    step: float | None = None
    condition_on: int | None = None
    gaps: str | None = None
    exact_entry: Normalised[Labels, tuple[str, ...] | None] = default(None)
    censored: Normalised[Censored, dict[str, tuple[str, ...]]] = default(None)
    followed_until: float | str | None = None
    advancing: Normalised[Advancing, dict[str, float] | None] = default(None)
    hidden: HiddenStates | None = None

    _internal = "first_states"

    def __post_init__(self) -> None:
        object.__setattr__(self, "formula", as_formulas(self.formula))
        settle(self)
        if self.shared is not None and parse(self.shared).terms[:1] != ((),):
            raise ModelError("Write shared as in '~ age + sex', without removing the intercept.")
        if self.shared is not None and not parse(self.shared).columns:
            object.__setattr__(self, "shared", None)
        if self.hidden is not None:
            latent_space(self)
        elif self.transitions is not None:
            states = states_of(self.transitions)
            self._formulas(states, allowed_moves(self.transitions, states))

    def _formulas(
        self, states: tuple[str, ...], possible: np.ndarray
    ) -> dict[tuple[int, int], str]:
        pairs = [(i, j) for i, j in np.argwhere(possible).tolist() if i != j]
        texts = formula_for_each(self.formula, [states[i] + ARROW + states[j] for i, j in pairs])
        return dict(zip(pairs, texts.values(), strict=True))

    @property
    def result(self) -> type[TransitionLogitFit]:
        return TransitionLogitFit if self.hidden is None else LatentMarkovFit

    @property
    def first_states(self) -> Initial | None:
        return None if self.hidden is None else self.hidden.first_states

    def prepare(self, data: Any, options: Options) -> Prepared[Any]:
        if self.hidden is not None:
            return prepare_latent(self, as_panel(data), options)
        panel, ahead = as_panel(data), self.covariates_at == "destination"
        written = [self.formula] if isinstance(self.formula, str) else self.formula.values()
        read = formula_columns([*written, self.shared or "~ 1"])
        duration = DURATION if DURATION in read and not panel.table.has(DURATION) else None
        read = tuple(name for name in read if name != duration)
        check_advancing(self, read)
        scheme = {
            "covariates": read,
            "optional": read,
            "reads_last_rows": ahead,
            **observation(self),
        }
        memory = "the duration of the stay" if duration else ""
        moves = Moves.to_fit(self, panel, options.weights, memory, **scheme)
        states, size = moves.states, len(moves.states)
        possible = moves.made if moves.declared is None else moves.declared
        formulas = self._formulas(states, possible)
        readers: dict[str, np.ndarray] = {}  # for each column, the states whose moves read it
        for (origin, _), text in formulas.items():
            for name in formula_columns([text, self.shared or "~ 1"]):
                readers.setdefault(name, np.zeros(size, dtype=bool))[origin] = True
        moves, table = self._usable(moves, readers, duration)

        copies = moves.weighted(options.weights)[1]
        kinds, histories, counts = moves.tallied(self.order, copies)
        fields, notes = structure(moves, histories, counts)
        names = fields["memory"].names(states)
        origins, zeros = [], 0
        for name, state, row in zip(names, histories[:, -1].tolist(), counts, strict=False):
            targets = np.flatnonzero(row if moves.declared is None else possible[state]).tolist()
            texts = {j: formulas[state, j] for j in targets if j != state}
            may_stay = row[state] or (not moves.is_direct.all() and moves.allowed[state, state])
            reference = state if may_stay else _reference(name, texts, row)
            texts.pop(reference, None)
            origins.append(FromState(name, reference, texts))
            zeros += int(np.delete(moves.made[state], [reference, *texts]).sum())
        if not any(origin.formulas for origin in origins):
            raise DataError("Every state is always followed by the same one: nothing is uncertain.")
        rows = table
        if not moves.is_direct.all():
            steps = StepCovariates.of(self, [*formulas.values(), self.shared or "~ 1"])
            rows = steps.table(
                moves.kept, moves.ends[~moves.is_direct] - 1, moves.ends - (not ahead)
            )
        likelihood, equations, shared = logit_likelihood(origins, moves, self.shared, rows, kinds)
        notes += self._notes(moves, origins, histories[:, -1], counts)
        result = partial(
            TransitionLogitFit.counting,
            zeros,
            lasting=tuple(np.flatnonzero(readers.get(duration or "", [])).tolist()),
            references=np.array([origin.reference for origin in origins]),
            targets=np.array([(h, j) for h, o in enumerate(origins) for j in o.formulas]),
            shared=np.array(shared, dtype=int),
            **fields,
        )
        return Prepared(
            likelihood,
            equations,
            moves.sample(*notes),
            table,
            moves.subject,
            as_read(self, moves.kept, result),
            moves.kept.clock,
            pairs=moves.pairs,
        )

    def _usable(
        self, moves: Moves, readers: dict[str, np.ndarray], duration: str | None
    ) -> tuple[Moves, Table]:
        """The transitions with all that their formulas read, and their covariates."""
        ahead, lasted = self.covariates_at == "destination", None
        if duration:
            lasted, known = run_lengths(moves.kept, self.known_start)
            unknown = ~known[moves.ends - 1] & readers[duration][moves.lagged(1)]
            moves = moves.without(
                unknown, "from a stay of unknown duration, as its entry was not seen"
            )
        moves = moves.with_covariates({n: r for n, r in readers.items() if n != duration}, ahead)
        table = moves.panel.table.take(moves.ends) if ahead else moves.table
        return moves, table.with_columns(
            {} if lasted is None else {DURATION: lasted[moves.ends - 1]}
        )

    def _notes(
        self, moves: Moves, origins: list[FromState], last: np.ndarray, counts: np.ndarray
    ) -> list[str]:
        states, notes = moves.states, []
        if restless := [
            f"{origin.name}{ARROW}{states[origin.reference]}"
            for origin, state in zip(origins, last, strict=True)
            if origin.reference != state and origin.formulas
        ]:
            notes.append(f"Where nobody stays, odds are against another move: {listed(restless)}.")
        unseen = [origins[h].name + ARROW + states[j] for h, j in np.argwhere(counts == 0).tolist()]
        if unseen and moves.declared is None:
            notes.append(f"Moves never seen have the estimate 0: {listed(unseen, 12)}.")
        return notes


def _reference(origin: str, texts: dict[int, str], counts: np.ndarray) -> int:
    """Where nobody stays: the commonest move whose terms the others have too, as it loses them."""
    parsed = {j: parse(text) for j, text in texts.items()}
    terms = {
        j: {frozenset(f.factors[i].text for i in t) for t in f.terms} for j, f in parsed.items()
    }
    plain = [j for j in terms if counts[j] and all(terms[j] <= own for own in terms.values())]
    if not plain:
        raise ModelError(
            f"Nobody stays in {origin!r}, so the odds must be against one of its moves, which then "
            "has no terms of its own. Give its moves one formula, or give one that is seen '~ 1'."
        )
    return max(plain, key=counts.__getitem__)
