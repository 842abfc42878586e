"""From records to the parts of their likelihood."""

import itertools
from typing import NamedTuple

import numpy as np

from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.hidden import ChainPart, coefficient_slots
from sojourn.likelihoods.markov import SNAPSHOT, TRANSITION
from sojourn.likelihoods.rows import Wiring, rows_in_a_part
from sojourn.likelihoods.steps import BarredStep, ContinuousStep, JumpStep, PinnedStep, Step
from sojourn.models.latent.terms import DesignMaker, Emitting, refuse_impossible
from sojourn.models.multistate.arguments import DEFAULT_STEPS
from sojourn.models.multistate.records import ORIGIN, SURVIVAL, VISIT, VisitRecords
from sojourn.models.multistate.timing import gauss_pieces
from sojourn.notes import option


class _Nodes(NamedTuple):
    """The nodes of some chains. All but `mark` describe the step that leads to each."""

    mark: np.ndarray  # the mark that the node is, or -1
    kind: np.ndarray  # one of those below
    stretch: np.ndarray
    share: np.ndarray  # how far through the stretch its rates are taken
    gap: np.ndarray
    types: np.ndarray


# A stretch of time in which any transition may be made, any but a timed entry, or none.
# One of the first kind is pinned if the states at both its ends are known.
_OPENS, _PINNED, _MOVES, _UNTIMED, _STAYS, _JUMPS = range(6)


class Assembly:
    """The layout of all the predictors, rates first, and the chains in runs of whole subjects."""

    def __init__(self, records: VisitRecords, make_designs: DesignMaker = Designs.of) -> None:
        self.records = records
        self.steps = (records.model.steps or DEFAULT_STEPS) if records.timing.advancing else 1
        self._rates = make_designs(records.formulas, records.rate_covariates())
        emissions = records.evidence.emissions, records.initial_emissions
        self.emitting = Emitting(self._rates, *emissions, records.panel.table, make_designs)
        self.equations, self.layout = self.emitting.equations, self.emitting.layout
        self.parts = self.in_steps(self.steps)

    def in_steps(self, steps: int) -> list[ChainPart]:
        rates = self._rates.predictors
        wired = Wiring(self.layout, slice(len(rates))), coefficient_slots(rates)
        return [self._part(run, steps, wired) for run in self._runs(steps)]

    def refuse_impossible(self, working: np.ndarray) -> None:
        records = self.records
        timed = (
            " Every entry to a state in exact_entry needs its own row. If only some are timed, "
            f"mark those with {option('observation_type')} instead."
            if records.timed.any()
            else ""
        )
        is_hidden = records.model.hidden is not None
        refuse_impossible(self.parts, working, records.panel.table, is_hidden, timed)

    def _runs(self, steps: int) -> list[slice]:
        """Runs of marks with a few thousand nodes; fewer for more rates, to bound the Hessians."""
        records, marks = self.records, self.records.marks
        most = rows_in_a_part(len(records.space.moves))
        nodes = 1 + np.bincount(records.stretches.mark, minlength=len(marks.row)) * steps
        nodes = np.maximum(nodes - 1, 1)
        starts = np.flatnonzero(np.diff(records.panel.subject[marks.row], prepend=-1))
        size = nodes.sum() / -(-nodes.sum() // most)
        batch = (np.cumsum(nodes) - nodes)[starts] // size
        bounds = [*starts[np.diff(batch, prepend=-1) != 0].tolist(), len(nodes)]
        return [slice(begin, end) for begin, end in itertools.pairwise(bounds)]

    def _nodes(self, run: slice, steps: int) -> _Nodes:
        """Each interval is its stretches, each in `steps` pieces, and then any timed jump."""
        records, marks = self.records, self.records.marks
        own = np.arange(*np.searchsorted(records.stretches.mark, [run.start, run.stop]))
        ends = records.stretches.mark[own]
        shares, lengths = np.zeros(len(own)), np.ones((len(own), 1))
        if records.timing.advancing:
            shares, lengths = gauss_pieces(steps, records.evenness[own])
        closing = np.flatnonzero((np.diff(ends, append=-1) != 0) & (marks.types[ends] != SNAPSHOT))
        opening = run.start + np.flatnonzero(marks.opens[run])
        kinds = np.where(marks.watched[ends], _UNTIMED, _MOVES)
        kinds[marks.types[ends] == TRANSITION] = _STAYS
        pieces = [
            *(np.repeat(values, steps) for values in (ends, kinds, own)),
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

    def _part(self, run: slice, steps: int, wired: tuple[Wiring, np.ndarray]) -> ChainPart:
        records, space, marks = self.records, self.records.space, self.records.marks
        nodes = self._nodes(run, steps)
        role = np.where(nodes.mark >= 0, marks.kind[nodes.mark], -1)
        row = marks.row[nodes.mark]
        fixed_logs = self._fixed_logs(role, row, nodes.kind == _OPENS, nodes.mark)
        is_known = np.isfinite(fixed_logs).sum(axis=0) == 1
        nodes.kind[(nodes.kind == _MOVES) & is_known & np.roll(is_known, 1)] = _PINNED
        # Steps of a kind sit together, in order of length, as the panel kernel likes them.
        order = np.argsort(nodes.gap)
        order = order[np.argsort(nodes.kind[order].astype(np.int8), kind="stable")]
        bounds = np.searchsorted(nodes.kind[order], range(_PINNED, _JUMPS + 2))
        order, bounds = order[bounds[0] :], bounds - bounds[0]
        step = np.full(len(nodes.gap), -1)
        step[order] = np.arange(len(order))
        pinned, moves, untimed, stays, jumps = (slice(*bounds[k : k + 2]) for k in range(5))
        optional = 1.0 * (nodes.types[order[jumps]] == TRANSITION)
        kinds: list[tuple[slice, Step]] = [
            (pinned, PinnedStep(space.graph, nodes.gap[order[pinned]])),
            (moves, ContinuousStep(space.graph, nodes.gap[order[moves]])),
            (untimed, BarredStep(space.barring(records.timed), nodes.gap[order[untimed]])),
            (stays, BarredStep(space.barring(True), nodes.gap[order[stays]])),
            (
                jumps,
                JumpStep(space.source, space.target, space.visible, len(space.latent), optional),
            ),
        ]
        visit, start = np.where(role == VISIT, row, -1), np.where(step < 0, row, -1)
        is_divisor = np.append(marks.kind[run][1:] == SURVIVAL, False)[marks.opens[run]]
        return ChainPart(
            *wired,
            self._rate_designs(nodes.stretch[order], nodes.share[order]),
            [(span, kind) for span, kind in kinds if span.stop > span.start] or kinds[-1:],
            step,
            fixed_logs,
            self.emitting.terms(visit, start, space),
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
