"""From records to the parts of their likelihood."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Layout, Predictor
from sojourn.formulas.equations import Equation
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.hidden import ChainPart, OutcomeTerm, coefficient_slots
from sojourn.likelihoods.markov import SNAPSHOT, TRANSITION
from sojourn.likelihoods.rows import RowPart, Wiring, rows_in_a_part
from sojourn.likelihoods.steps import BarredStep, ContinuousStep, JumpStep, Step
from sojourn.models.latent.evidence import Emission, Parameter
from sojourn.models.multistate.arguments import DEFAULT_STEPS
from sojourn.models.multistate.records import ORIGIN, SURVIVAL, VISIT, VisitRecords
from sojourn.models.multistate.timing import gauss_pieces
from sojourn.notes import option
from sojourn.wording import listed

DesignMaker = Callable[[Mapping[str, str], Table], Designs]


class _Nodes(NamedTuple):
    """The nodes of some chains. All but `mark` describe the step that leads to each."""

    mark: np.ndarray  # the mark that the node is, or -1
    kind: np.ndarray  # one of those below
    stretch: np.ndarray
    share: np.ndarray  # how far through the stretch its rates are taken
    gap: np.ndarray
    types: np.ndarray


# A stretch of time in which any transition may be made, any but a timed entry, or none.
_OPENS, _MOVES, _UNTIMED, _STAYS, _JUMPS = range(5)


class Assembly:
    """The layout of all the predictors, rates first, and the chains in runs of whole subjects."""

    def __init__(self, records: VisitRecords, make_designs: DesignMaker = Designs.of) -> None:
        self.records, self.steps = records, 1
        if records.timing.advancing:
            self.steps = records.model.steps or DEFAULT_STEPS
        self._rates = make_designs(records.formulas, records.rate_covariates())
        self.emissions = [*records.evidence.emissions, *records.initial_emissions]
        self._designs: dict[Basis, tuple[np.ndarray, np.ndarray]] = {}  # with the visits covered
        made = dict(self._outcome_predictors(make_designs))
        names = list(dict.fromkeys(p.name for e in self.emissions for p in e.parameters))
        self.equations = (*self._rates.equations, *(made[name][0] for name in names))
        self.layout = Layout([*self._rates.predictors, *(made[name][1] for name in names)])
        n_rates = len(self._rates.predictors)
        firsts = [n_rates + names.index(e.parameters[0].name) for e in self.emissions]
        self.spans = [
            slice(first, first + len(emission.parameters))
            for first, emission in zip(firsts, self.emissions, strict=True)
        ]
        wired = [
            (Wiring(self.layout, span), coefficient_slots(self.layout.predictors[span]))
            for span in (slice(n_rates), *self.spans)
        ]
        self.parts = [self._part(run, wired) for run in self._runs()]

    def refuse_impossible(self, working: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            visits = np.concatenate([part.impossible(working) for part in self.parts])
        if len(visits):
            hidden = self.records.model.hidden is not None
            timed = (
                " Every entry to a state in exact_entry needs its own row. If only some are timed, "
                f"mark those with {option('observation_type')} instead."
                if self.records.timed.any()
                else ""
            )
            raise DataError(
                "The model cannot give what is recorded at "
                f"{self.records.panel.table.where(visits)}, given the subject's earlier rows. "
                "Correct the row, or allow another "
                f"transition{', error or initial state' if hidden else ''}.{timed}"
            )

    def _outcome_predictors(
        self, make_designs: DesignMaker
    ) -> Iterator[tuple[str, tuple[Equation, Predictor]]]:
        """The predictors of one column that share a formula share a design, over their visits."""
        records = self.records
        groups: dict[tuple[str, str], list[tuple[Parameter, Emission]]] = {}
        for emission in self.emissions:
            for p in emission.parameters:
                key = p.name.partition("[")[0], p.formula or "~ 1"
                groups.setdefault(key, []).append((p, emission))
        for (_, formula), members in groups.items():
            used = np.any([emission.visits for _, emission in members], axis=0)
            visits = np.flatnonzero(used)
            formulas = {parameter.name: formula for parameter, _ in members}
            if not len(visits) and make_designs == Designs.of:
                raise DataError(
                    f"No row says anything about {listed(formulas)}. Remove them from the model. "
                    f"{option('initial')} applies only where some first state is not known."
                )
            designs = make_designs(formulas, records.panel.table.take(visits))
            self._designs[designs.predictors[0].basis] = designs.matrices[0], visits
            given = {parameter.name: parameter for parameter, _ in members}
            for equation, predictor in zip(designs.equations, designs.predictors, strict=True):
                own = given[equation.name]
                predictor = replace(predictor, quantity=own.quantity, scale=own.scale)
                if own.formula is None:
                    equation = replace(equation, keys=(own.name,))
                    predictor = replace(predictor, keys=(own.name,), link="log")
                yield own.name, (equation, predictor)

    def _runs(self) -> list[slice]:
        """Runs of marks with a few thousand nodes; fewer for more rates, to bound the Hessians."""
        records, marks = self.records, self.records.marks
        most = rows_in_a_part(len(records.space.moves))
        nodes = 1 + np.bincount(records.stretches.mark, minlength=len(marks.row)) * self.steps
        nodes = np.maximum(nodes - 1, 1)
        starts = np.flatnonzero(np.diff(records.panel.subject[marks.row], prepend=-1))
        size = nodes.sum() / -(-nodes.sum() // most)
        batch = (np.cumsum(nodes) - nodes)[starts] // size
        bounds = [*starts[np.diff(batch, prepend=-1) != 0].tolist(), len(nodes)]
        return [slice(begin, end) for begin, end in itertools.pairwise(bounds)]

    def _nodes(self, run: slice) -> _Nodes:
        """Each interval is its stretches, each in `steps` pieces, and then any timed jump."""
        records, marks = self.records, self.records.marks
        own = np.arange(*np.searchsorted(records.stretches.mark, [run.start, run.stop]))
        ends = records.stretches.mark[own]
        shares, lengths = np.zeros(len(own)), np.ones((len(own), 1))
        if records.timing.advancing:
            shares, lengths = gauss_pieces(self.steps, records.evenness[own])
        closing = np.flatnonzero((np.diff(ends, append=-1) != 0) & (marks.types[ends] != SNAPSHOT))
        opening = run.start + np.flatnonzero(marks.opens[run])
        kinds = np.where(marks.watched[ends], _UNTIMED, _MOVES)
        kinds[marks.types[ends] == TRANSITION] = _STAYS
        pieces = [
            *(np.repeat(values, self.steps) for values in (ends, kinds, own)),
            shares.ravel(),
            (lengths * records.stretches.gap[own, None]).ravel(),
        ]
        jumps = np.broadcast_arrays(ends[closing], _JUMPS, own[closing], 1.0, 0.0)
        openings = np.broadcast_arrays(opening, _OPENS, 0, 0.0, 0.0)
        joined = [np.concatenate(parts) for parts in zip(pieces, jumps, openings, strict=True)]
        order = np.argsort(joined[0], kind="stable")
        mark, kind, stretch, share, gap = (values[order] for values in joined)
        is_mark = np.diff(mark, append=-1) != 0
        return _Nodes(np.where(is_mark, mark, -1), kind, stretch, share, gap, marks.types[mark])

    def _part(self, run: slice, wired: Sequence[tuple[Wiring, np.ndarray]]) -> ChainPart:
        records, space, marks = self.records, self.records.space, self.records.marks
        nodes = self._nodes(run)
        # Steps of a kind sit together, in order of length, as the panel kernel likes them.
        order = np.argsort(nodes.gap)
        order = order[np.argsort(nodes.kind[order].astype(np.int8), kind="stable")]
        bounds = np.searchsorted(nodes.kind[order], range(_MOVES, _JUMPS + 2))
        order, bounds = order[bounds[0] :], bounds - bounds[0]
        step = np.full(len(nodes.gap), -1)
        step[order] = np.arange(len(order))
        moves, untimed, stays, jumps = (slice(*bounds[k : k + 2]) for k in range(4))
        optional = 1.0 * (nodes.types[order[jumps]] == TRANSITION)
        kinds: list[tuple[slice, Step]] = [
            (moves, ContinuousStep(space.graph, nodes.gap[order[moves]])),
            (untimed, BarredStep(space.barring(records.timed), nodes.gap[order[untimed]])),
            (stays, BarredStep(space.barring(True), nodes.gap[order[stays]])),
            (
                jumps,
                JumpStep(space.source, space.target, space.visible, len(space.latent), optional),
            ),
        ]
        role = np.where(nodes.mark >= 0, marks.kind[nodes.mark], -1)
        row = marks.row[nodes.mark]
        visit, start = np.where(role == VISIT, row, -1), np.where(step < 0, row, -1)
        terms, n_outcomes = [], len(records.evidence.emissions)
        for number, (emission, (wiring, slots)) in enumerate(
            zip(self.emissions, wired[1:], strict=True)
        ):
            at = visit if number < n_outcomes else start
            if (own := np.flatnonzero((at >= 0) & emission.visits[at])).size:
                designs = [
                    matrix.take(np.searchsorted(covered, at[own]), axis=1)
                    for matrix, covered in map(self._designs.__getitem__, wiring.bases)
                ]
                rows = RowPart(wiring, designs, emission.kernel(at[own]))
                terms.append(OutcomeTerm(rows, own, space.phases_of(emission.state), slots))
        is_divisor = np.append(marks.kind[run][1:] == SURVIVAL, False)[marks.opens[run]]
        return ChainPart(
            *wired[0],
            self._rate_designs(nodes.stretch[order], nodes.share[order]),
            [(span, kind) for span, kind in kinds if span.stop > span.start] or kinds[-1:],
            step,
            self._fixed_logs(role, row, step < 0, nodes.mark),
            terms,
            np.where(is_divisor, -1.0, 1.0),
            visit,
        )

    def _rate_designs(self, stretch: np.ndarray, share: np.ndarray) -> list[np.ndarray]:
        if not (self.records.timing.advancing and len(stretch)):
            return self._rates.take(stretch)
        table, rates = self.records.covariates(stretch, share), self._rates
        encoders = {
            p.basis: e.encoder for p, e in zip(rates.predictors, rates.equations, strict=True)
        }
        return [basis.apply(encoder.matrix(table)) for basis, encoder in encoders.items()]

    def _fixed_logs(
        self, role: np.ndarray, row: np.ndarray, opens: np.ndarray, mark: np.ndarray
    ) -> np.ndarray:
        records, space = self.records, self.records.space
        weights = np.ones((len(role), len(space.states)))
        weights[role == VISIT] = records.evidence.possible[row[role == VISIT]]
        if (initial := records.model.first_states) is not None:
            weights[opens & records.starts_mask[row]] *= initial.shares(space)
        if records.origin is None:  # a sojourn under way has lasted from time 0 until entry
            earlier = (role == ORIGIN) | (role == SURVIVAL)
            weights[earlier] *= records.evidence.possible[row[earlier]]
        else:  # whoever enters late has not died
            entering = (mark > 0) & ~opens & (records.marks.kind[mark - 1] == ORIGIN)
            weights[entering] *= ~records.kept.scheme.absorbing
        weights = np.ascontiguousarray(weights.T[space.group])
        weights[np.ix_(~space.is_entry, opens)] = 0.0
        with np.errstate(divide="ignore"):
            return np.log(weights, out=weights)
