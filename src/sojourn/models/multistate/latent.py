"""Models whose state is not known at every point where it matters, prepared for fitting."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sojourn.data.panel import Panel
from sojourn.estimation.likelihood import Likelihood
from sojourn.likelihoods.continuous import aliasing
from sojourn.models.multistate.assembly import Assembly
from sojourn.models.multistate.fit import described
from sojourn.models.multistate.hidden_fit import HiddenFit
from sojourn.models.multistate.identity import label_problems, with_findings
from sojourn.models.multistate.latent_fit import LatentFit
from sojourn.models.multistate.records import Records, read_records
from sojourn.models.multistate.space import Space
from sojourn.models.multistate.starts import Starts
from sojourn.results.sample import Sample, checksum, responses
from sojourn.results.source import Prepared

if TYPE_CHECKING:
    from sojourn.models.multistate.model import MultiState


@dataclass(frozen=True, eq=False)
class Settled:
    """Makes the fit, whose model then holds whatever was chosen from the data."""

    model: "MultiState"
    space: Space
    fields: dict[str, Any]

    def __call__(self, **fields: Any) -> LatentFit:
        kind = LatentFit if self.model.hidden is None else HiddenFit
        fields["model"] = self.model
        fit = kind(**self.fields, **fields)
        return with_findings(fit, label_problems(fit))


def prepare_chains(
    model: "MultiState", space: Space, panel: Panel, notes: list[str]
) -> Prepared[Any]:
    records = read_records(model, space, panel, lone=model.hidden is not None)
    records.refuse_possible_reentries()
    begin, end = records.kept.intervals()
    gaps = panel.times[end] - panel.times[begin]
    n_followed = records.kept.followed()[0]
    assembly = Assembly(records)
    records.timing.check_periods(assembly.equations[: len(space.moves)])
    starts, marks = Starts(assembly), records.marks
    first, others, scatter = starts.all()
    assembly.refuse_impossible(first)
    is_mixture = space.has_phases or len(starts.banded) > 1
    likelihood = Likelihood(
        assembly.layout,
        assembly.parts,
        units=panel.subject[marks.row[marks.opens]],
        start=first,
        other_starts=others,
        suspect=_always if is_mixture else aliasing(space.graph, assembly.layout, gaps),
        draw_start=scatter,
    )
    # A hidden model explains first visits too.
    rows = begin if model.hidden is None else records.kept.visits
    sample = Sample(
        n_followed if model.hidden is None else int(records.opens.sum()),
        len(rows),
        "intervals" if model.hidden is None else "visits",
        _responses(records, begin, end),
        (*records.notes, *notes, *records.kept.dropped),
    )
    return Prepared(
        likelihood,
        assembly.equations,
        sample,
        panel.table.take(rows),
        panel.subject[rows],
        Settled(records.model, space, described(space, panel, gaps)),
    )


def _always(working: np.ndarray) -> bool:
    return True


def _responses(records: Records, begin: np.ndarray, end: np.ndarray) -> int:
    """The same as for fully observed states, where the likelihood explains the same things."""
    evidence, times, hidden = records.evidence, records.panel.times, records.model.hidden
    gaps, shown = times[end] - times[begin], evidence.shown
    total = responses(gaps, shown[begin], shown[end], evidence.labels, records.types)
    for _, values in sorted(evidence.measurements.items()):
        total = checksum(values[records.kept.visits], previous=total)
    if hidden is not None and np.count_nonzero(hidden.initial_shares(records.space)) > 1:
        explained = len(np.unique(shown[records.unsure_starts])) > 1
        total = checksum(np.ones(int(explained)), previous=total)
    return total
