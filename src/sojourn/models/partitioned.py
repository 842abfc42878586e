"""Any model of panels, prepared on the partitions of a `PartitionedPanel` and joined into one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.columns import groups
from sojourn.data.partitioned import PartitionedPanel
from sojourn.data.shards import Shards
from sojourn.data.table import Table
from sojourn.data.weights import Weights
from sojourn.estimation.layout import Layout
from sojourn.estimation.remote import RemoteLikelihood, RemotePart
from sojourn.estimation.weights import Weighting
from sojourn.models.agreement import Prepare, differing_models, prepared_everywhere
from sojourn.notes import added_up
from sojourn.results.sample import Sample, checksum
from sojourn.results.source import Prepared

_NOTHING = np.zeros(0, dtype=int)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Joined(Prepared[Any]):
    shards: Shards  # of Prepared

    def weighted(self, weights: Weights, cluster: str | None) -> tuple[Weighting, Sample]:
        if weights is None and cluster is None:
            return Weighting(), self.sample
        weightings, samples, names = zip(
            *self.shards.gather(partial(_weighted, weights, cluster)), strict=True
        )
        joined = weightings[0]
        if weights is not None:
            joined = replace(joined, given=np.concatenate([own.given for own in weightings]))
        if cluster is not None:
            codes = (
                np.arange(self.likelihood.n_units)
                if joined.by_subject
                else pd.factorize(np.concatenate(names))[0]
            )
            joined = replace(joined, clusters=codes)
        return joined, _total(samples)


def _weighted(weights: Weights, cluster: str | None, own: Prepared[Any]) -> Any:
    weighting, sample = own.weighted(weights, cluster)
    names = None
    if cluster is not None and not weighting.by_subject:
        names = groups(own.table, cluster)[1].to_numpy()[weighting.clusters]
    return replace(weighting, clusters=None), sample, names


def prepare_partitioned(prepare: Prepare, panel: PartitionedPanel) -> Prepared[Any]:
    shards = prepared_everywhere(prepare, panel.shards, panel.n_rows)
    outlines, sizes, n_units = zip(*shards.gather(_outline), strict=True)
    first, likelihoods = outlines[0], [outline.likelihood for outline in outlines]
    if any(own.layout.keys != first.likelihood.layout.keys for own in likelihoods):
        raise differing_models()
    layout = Layout(first.likelihood.layout.predictors)
    layout.reach = np.max([own.layout.reach for own in likelihoods], axis=0)
    stops = np.cumsum(n_units).tolist()
    futures = shards.map(lambda own: own.likelihood).futures
    likelihood = RemoteLikelihood(
        layout=layout,
        parts=[
            RemotePart(future, size, slice(stop - count, stop))
            for future, size, count, stop in zip(futures, sizes, n_units, stops, strict=True)
        ],
        units=_NOTHING,
        start=np.average([own.start for own in likelihoods], axis=0, weights=sizes),
        other_starts=first.likelihood.other_starts,
        concave=first.likelihood.concave,
        suspect=first.likelihood.suspect,
        draw_start=first.likelihood.draw_start,
        client=shards.client,
    )
    fields = vars(first) | {
        "likelihood": likelihood,
        "sample": _total([o.sample for o in outlines]),
    }
    return _Joined(**fields, shards=shards)


def _outline(own: Prepared[Any]) -> tuple[Prepared[Any], int, int]:
    """A prepared model without its rows, with its numbers of records and of units."""
    likelihood = replace(own.likelihood, parts=(), units=_NOTHING, records=None, copies=None)
    outline = replace(
        own, likelihood=likelihood, table=Table(pd.DataFrame()), units=_NOTHING, closed_form=None
    )
    return outline, own.likelihood.bounds[-1], int(own.units.max()) + 1


def _total(samples: Any) -> Sample:
    return Sample(
        sum(sample.n_subjects for sample in samples),
        sum(sample.n_obs for sample in samples),
        samples[0].unit,
        checksum(np.array([sample.responses for sample in samples])),
        added_up(note for sample in samples for note in sample.notes),
    )
