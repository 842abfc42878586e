"""Any model of panels, prepared on the partitions of a `PartitionedPanel` and joined into one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sojourn.data.columns import groups
from sojourn.data.table import Table
from sojourn.data.waves import thinned
from sojourn.data.weights import Design, Weights
from sojourn.distributed.agreement import Prepare, differing_models, prepared_everywhere
from sojourn.distributed.likelihood import RemoteLikelihood, RemotePart
from sojourn.distributed.shards import Shards
from sojourn.errors import ModelError
from sojourn.estimation.layout import Layout
from sojourn.estimation.weights import Weighting
from sojourn.formulas.equations import columns_read
from sojourn.notes import added_up
from sojourn.results.sample import Sample, checksum
from sojourn.results.source import Prepared
from sojourn.results.weighting import Cluster, cluster_names

if TYPE_CHECKING:
    from sojourn.distributed.panel import PartitionedPanel

_NOTHING = np.zeros(0, dtype=int)
_TYPICAL_ROWS = 200_000


@dataclass(frozen=True, eq=False, kw_only=True)
class _Joined(Prepared[Any]):
    shards: Shards  # of Prepared

    def weighted(self, weights: Weights, cluster: Cluster) -> tuple[Weighting, Sample]:
        if weights is None and cluster is None:
            return Weighting(), self.sample
        if isinstance(weights, Design) or len(ways := cluster_names(cluster)) > 1:
            raise _only_in_memory("A survey design and two-way clusters")
        cluster = ways[0] if ways else None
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


def _only_in_memory(what: str) -> ModelError:
    return ModelError(f"{what} need the rows in memory, and these are in partitions. Fit a Panel.")


def _weighted(weights: Weights, cluster: str | None, own: Prepared[Any]) -> Any:
    weighting, sample = own.weighted(weights, cluster)
    if weighting.subjects is not None:
        raise _only_in_memory("Weights and clusters that change within a subject")
    names = None
    if cluster is not None and not weighting.by_subject:
        names = groups(own.table, cluster)[1].to_numpy()[weighting.clusters]
    return replace(weighting, clusters=None), sample, names


def prepare_partitioned(prepare: Prepare, panel: "PartitionedPanel") -> Prepared[Any]:
    shards = prepared_everywhere(prepare, panel.shards, panel.n_rows)
    outlines, sizes, n_units = zip(*shards.gather(_outline), strict=True)
    first, likelihoods = outlines[0], [outline.likelihood for outline in outlines]
    if len({(o.likelihood.layout.keys, o.decided, *o.clock.advancing) for o in outlines}) > 1:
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
        "table": _some_rows(shards, first, panel.n_rows),
        "clock": replace(
            first.clock,
            span=(min(o.clock.span[0] for o in outlines), max(o.clock.span[1] for o in outlines)),
            lag=float(np.average([o.clock.lag for o in outlines], weights=sizes)),
        ),
    }
    return _Joined(**fields, shards=shards)


def _some_rows(shards: Shards, outline: Prepared[Any], n_rows: int) -> Table:
    """The covariates of enough rows to find a typical subject."""
    weights, share = outline.table.weights, min(_TYPICAL_ROWS / n_rows, 1.0)
    names = [*columns_read(outline.equations), *([weights.column] if weights else [])]
    frames = shards.gather(partial(_rows_of, names, share))
    return Table(pd.concat(frames, ignore_index=True), weights=weights)


def _rows_of(names: list[str], share: float, own: Prepared[Any]) -> pd.DataFrame:
    rows = np.arange(len(own.table))
    table = own.table.take(rows if share == 1 else thinned(rows, int(share * len(rows)) + 1))
    return pd.DataFrame({name: table.column(name).array for name in names if table.has(name)})


def _outline(own: Prepared[Any]) -> tuple[Prepared[Any], int, int]:
    """A prepared model without its rows, with its numbers of records and of units."""
    likelihood = replace(
        own.likelihood, parts=(), units=_NOTHING, records=None, rows=None, rough=None
    )
    outline = replace(
        own,
        likelihood=likelihood,
        table=Table(pd.DataFrame(), weights=own.table.weights),
        units=_NOTHING,
        closed_form=None,
        pairs=None,
    )
    return outline, own.likelihood.bounds[-1], int(own.units.max()) + 1


def _total(samples: Any) -> Sample:
    return Sample(
        sum(sample.n_subjects for sample in samples),
        sum(sample.n_obs for sample in samples),
        samples[0].unit,
        checksum(np.array([sample.responses for sample in samples])),
        added_up(note for sample in samples for note in sample.notes),
        samples[0].weights,
    )
