"""The search for hidden states, and the order of those whose labels can be exchanged."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.data.graph import ARROW, endpoints
from sojourn.estimation.em import summits
from sojourn.estimation.layout import Layout
from sojourn.estimation.likelihood import Explored
from sojourn.formulas.equations import formula_columns
from sojourn.kernels.logit import logit_probabilities
from sojourn.models.latent.evidence import Evidence
from sojourn.models.latent.hidden import HiddenStates
from sojourn.models.latent.items import Fitted, ItemChains, ItemLandscape, banded
from sojourn.models.latent.measured import Hidden
from sojourn.models.latent.outcomes import CATEGORICAL, CONSTANT
from sojourn.models.latent.space import Space
from sojourn.models.latent.terms import Emitting
from sojourn.wording import quoted

_MOST_NODES, _MOST_BANDED = 60_000, 5_000  # that EM explores
_SMALL = 5_000  # visits; with fewer, more of Newton's climbs cost little
_MOST_SUMMITS, _BEHIND = 4, 30.0  # of EM's optima, those that the whole model climbs from
_MOST_ORDERS = 5


@dataclass(frozen=True, eq=False)
class Exchanges:
    """`orders` are orders of the states that leave a model of measurements as it was."""

    hidden: HiddenStates
    space: Space
    orders: Sequence[np.ndarray]

    @classmethod
    def of(
        cls, hidden: HiddenStates, space: Space, formulas: Mapping[str, str], censored: bool
    ) -> "Exchanges":
        """Only swaps of two states, and reversal of all that are measured, are looked for."""
        if not isinstance(hidden, Hidden) or hidden.known or censored or space.has_phases:
            return cls(hidden, space, [])
        by_column, shares = hidden.by_column(space), hidden.first_states.shares(space)
        states = range(len(space.states))
        measured = [s for s in states if hidden.equations_of(space.states[s], "", space)]
        traits = [([own.get(s) for own in by_column.values()], shares[s]) for s in states]
        found = []
        for group in [*itertools.combinations(measured, 2), measured][: 400 * (len(measured) > 1)]:
            order = np.arange(len(states))
            order[list(group)] = group[::-1]
            alike = all(formulas.get(_renamed(m, space, order)) == f for m, f in formulas.items())
            if alike and all(traits[s] == traits[order[s]] for s in states):
                found.append(order)
        return cls(hidden, space, found)

    @property
    def note(self) -> str:
        moved = (np.array(self.orders) != np.arange(len(self.space.states))).any(axis=0)
        return (
            f"The labels {quoted(itertools.compress(self.space.states, moved))} could be exchanged "
            "with no change in fit. They are given in increasing order of the first outcome."
        )

    def ordered(self, layout: Layout, working: np.ndarray) -> np.ndarray:
        """The same fit, relabelled until no exchange puts a lower mean outcome earlier."""
        hidden, space = self.hidden, self.space
        if not (self.orders and isinstance(hidden, Hidden)):
            return working
        spans = {p.name: span for p, span in zip(layout.predictors, layout.spans, strict=True)}
        at_means = {p.name: working[spans[p.name]] @ p.basis.mean for p in layout.predictors}
        means = [_means(hidden, space, state, at_means) for state in range(len(space.states))]
        order = np.arange(len(means))
        while better := [
            order[o]
            for o in self.orders
            if [means[s] for s in order[o]] < [means[s] for s in order]
        ]:
            order = better[0]
        ordered = working.copy()
        for move in space.moves:
            ordered[spans[move]] = working[spans[_renamed(move, space, order)]]
        names = [hidden.equations_of(state, "", space) for state in space.states]
        for new, old in enumerate(order):
            for new_name, old_name in zip(names[new], names[old], strict=True):
                ordered[spans[new_name]] = working[spans[old_name]]
        shared = {s: f"to {name}" for s, name in enumerate(space.states)}
        for against_first in (hidden.first_states.equations(space), shared):
            own = {s: working[spans[n]] if n in spans else 0.0 for s, n in against_first.items()}
            for state, name in against_first.items():
                if name in spans:
                    ordered[spans[name]] = own[order[state]] - own[order[next(iter(own))]]
        return ordered


def _means(hidden: Hidden, space: Space, state: int, at_means: Mapping[str, float]) -> list[float]:
    """A number for each outcome that rises with its mean. Categories score 0, 1, 2 and so on."""
    means = []
    for column, outcomes in hidden.by_column(space).items():
        if (own := outcomes.get(state)) is not None and own.family != CONSTANT:
            values = [at_means[p.name] for p in own.parameters(column, space.states[state])]
            if own.family == CATEGORICAL:
                scores = np.arange(len(values) + 1)
                values[0] = round(logit_probabilities(np.array(values)) @ scores, 6)
            means.append(float(values[0]))
    return means


def _renamed(move: str, space: Space, order: np.ndarray) -> str:
    return ARROW.join(space.states[order[space.states.index(end)]] for end in endpoints(move))


@dataclass(frozen=True, eq=False)
class HiddenLabels:
    """A `Labelling`. Arrays run over the nodes of the likelihood's chains, in their order."""

    hidden: Hidden
    exchanges: Exchanges
    emitting: Emitting
    evidence: Evidence
    allowed: np.ndarray  # (K, K): in one step between nodes, with staying
    visit: np.ndarray  # or -1
    fixed: np.ndarray  # (nodes, K): each state's weight, apart from any parameter
    opens: np.ndarray
    moves: Callable[[np.ndarray], np.ndarray]  # the first predictors' levels, from a step's matrix
    others: Sequence[np.ndarray]  # starts that owe nothing to EM
    is_plain: bool  # whether the transitions are those of a chain with no covariates

    @cached_property
    def _is_categorical(self) -> dict[str, bool]:
        return {
            column: all(o.family in (CATEGORICAL, CONSTANT) for o in own.values())
            for column, own in self.hidden.by_column(self.exchanges.space).items()
        }

    @cached_property
    def _codes(self) -> dict[str, np.ndarray]:
        seen = self.evidence.measurements
        return {name: banded(values, self._is_categorical[name]) for name, values in seen.items()}

    @property
    def unbounded(self) -> bool:
        return not all(self._is_categorical.values())

    def ordered(self, working: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.exchanges.ordered(self.emitting.layout, working)

    def matched(self, working: np.ndarray, like: np.ndarray, weights: np.ndarray) -> np.ndarray:
        is_ordered = np.array_equal(self.ordered(like, weights), like)
        return self.ordered(working, weights) if is_ordered else working

    def explored(
        self, weights: np.ndarray, restarts: int | None, rng: np.random.Generator, plain: bool
    ) -> Explored:
        emitting, visit = self.emitting, self.visit
        codes = np.array([np.where(visit >= 0, own[visit], -1) for own in self._codes.values()])
        initial = emitting.emissions[emitting.n_outcomes :]
        drawn = self.opens & (initial[0].visits[visit] if initial else False)
        chains = ItemChains(codes, self.fixed, drawn, np.flatnonzero(np.append(self.opens, True)))
        most = _MOST_BANDED if self.unbounded else _MOST_NODES
        landscape = ItemLandscape.of(chains, self.allowed, weights, most, rng)
        found = summits(landscape, restarts, rng)
        has_covariates = any(equation.encoder.columns for equation in emitting.equations)
        is_exact = plain and self.is_plain and not (self.unbounded or has_covariates)
        count = min(_MOST_SUMMITS, int((found.logliks > found.logliks[0] - _BEHIND).sum()))
        points = found.points[: 1 if (is_exact and landscape.is_whole) or restarts == 0 else count]
        counts = [Fitted(*(x[..., 0] for x in landscape.expected(p[:, None])[0])) for p in points]
        if not is_exact and restarts != 0:
            counts += self._relabelled(counts[0], plain, rng)
        least = 1e-8 if is_exact else 1e-3
        starts = [self._start(own, landscape.spans, least, rng) for own in counts]
        # Bands say little where covariates move the outcomes.
        is_rough = bool(formula_columns(self.hidden.formulas))
        if not is_exact and restarts != 0 and (len(visit) < _SMALL or is_rough):
            starts += self.others
        return Explored(starts, found.runs, found.agreeing)

    def _relabelled(
        self, counts: Fitted, plain: bool, rng: np.random.Generator
    ) -> Iterator[Fitted]:
        """In other orders, where formulas, families or constraints tell the states apart."""
        states = np.unique([e.state for e in self.evidence.emissions])
        if plain and len(self.exchanges.orders) >= len(states) * (len(states) - 1) / 2:
            return
        each = itertools.permutations(states) if len(states) < 4 else None
        for own in [*each][1:] if each else [rng.permutation(states) for _ in range(_MOST_ORDERS)]:
            order = np.arange(len(self.allowed))
            order[states] = own
            if (self.allowed[np.ix_(order, order)] == self.allowed).all():
                matrix, initial, table = counts
                yield Fitted(matrix[np.ix_(order, order)], initial[order], table[:, order])

    def _start(
        self, counts: Fitted, spans: Sequence[slice], least: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Working coefficients from expected counts. No probability is below `least`."""
        emitting, space = self.emitting, self.exchanges.space
        levels = np.zeros(len(emitting.layout.predictors))
        moves = self.moves(_shares(counts.matrix, least))
        levels[: len(moves)] = moves
        tables = {name: counts.table[span] for name, span in zip(self._codes, spans, strict=True)}
        for emission, span in zip(self.evidence.emissions, emitting.spans, strict=False):
            visits, table = np.flatnonzero(emission.visits), tables[emission.column]
            codes = self._codes[emission.column][visits]
            if emission.categories is None:
                shares = _shares(table, 0.0)[codes, emission.state]
                likely = visits[rng.random(len(visits)) < shares]
                levels[span] = emission.start(likely if len(likely) > 2 else visits)
            else:
                own = np.zeros(span.stop - span.start + 1)
                own[emission.categories[visits]] = table[codes, emission.state]
                levels[span] = _log_odds(own, least)
        if states := list(self.hidden.first_states.equations(space)):
            levels[emitting.spans[-1]] = _log_odds(counts.initial[states], least)
        return emitting.layout.flat_start(levels)


def _shares(counts: np.ndarray, least: float) -> np.ndarray:
    counts = counts + 1e-12
    return np.asarray(np.maximum(counts / counts.sum(axis=-1, keepdims=True), least))


def _log_odds(counts: np.ndarray, least: float) -> np.ndarray:
    logs = np.log(_shares(counts, least))
    return np.asarray(logs[1:] - logs[0])
