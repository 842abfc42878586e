"""Models whose state is not known at every point where it matters, prepared for fitting."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sojourn.data.terms import Pairs
from sojourn.estimation.likelihood import Likelihood
from sojourn.likelihoods.markov import aliasing
from sojourn.models.multistate.assembly import Assembly
from sojourn.models.multistate.records import VisitRecords
from sojourn.models.multistate.starts import Starts
from sojourn.results.sample import Sample, checksum
from sojourn.results.source import Prepared


def prepare_chains(
    records: VisitRecords, notes: Sequence[str], result: Callable[..., Any]
) -> Prepared[Any]:
    kept, space, is_hidden = records.kept, records.space, records.model.hidden is not None
    records.refuse_possible_reentries()
    assembly = Assembly(records)
    records.timing.check_periods(assembly.equations[: len(space.moves)])
    starts, marks, panel = Starts(assembly), records.marks, kept.panel
    first, others, scatter = starts.all()
    assembly.refuse_impossible(first)
    is_mixture = space.has_phases or len(starts.banded) > 1
    likelihood = Likelihood(
        assembly.layout,
        assembly.parts,
        units=panel.subject[marks.row[marks.opens]],
        start=first,
        other_starts=others,
        suspect=_always if is_mixture else aliasing(space.graph, assembly.layout, kept.gaps),
        draw_start=scatter,
        labels=starts.labels([first, *others]),
        sparse=bool(records.evidence.measurements),
        rows=np.arange(len(kept.begin)) if records.by_interval else None,
        rough=partial(assembly.in_steps, 1 + assembly.steps // 12) if assembly.steps > 1 else None,
    )
    # A hidden model explains first visits too.
    rows = np.arange(len(panel)) if is_hidden else kept.begin
    sample = Sample(
        panel.n_subjects if is_hidden else kept.n_followed,
        len(rows),
        "visits" if is_hidden else "intervals",
        _responses(records),
        (*kept.notes, *records.notes, *notes),
    )
    table, units = panel.table.take(rows), panel.subject[rows]
    pairs = None if is_hidden else Pairs(kept, kept.begin)
    return Prepared(
        likelihood, assembly.equations, sample, table, units, result, kept.clock, pairs=pairs
    )


def _always(working: np.ndarray) -> bool:
    return True


def _responses(records: VisitRecords) -> int:
    """The same as for fully observed states, where the likelihood explains the same things."""
    kept, evidence, initial = records.kept, records.evidence, records.model.first_states
    total = evidence.checksum(kept, records.types)
    unsure = records.unsure_starts
    from_origin = records.origin is not None and records.is_late.any()
    if initial is not None and (from_origin or len(np.unique(evidence.shown[unsure])) > 1):
        total = checksum(np.ones(1), previous=total)  # first visits are explained as well
    return total
