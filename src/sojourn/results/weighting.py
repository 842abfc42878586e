"""Reading the `weights` and `cluster` options of a fit from the data."""

from dataclasses import replace
from typing import Any

import numpy as np

from sojourn.data import columns
from sojourn.data.table import Table
from sojourn.data.weights import Frequency, Sampling, as_weights
from sojourn.errors import DataError, ModelError
from sojourn.estimation.weights import Weighting
from sojourn.notes import Note, option
from sojourn.results.sample import Sample, checksum

WEIGHTS = "weights"  # a kind of note


def read_weights(
    table: Table, units: np.ndarray, weights: Any
) -> tuple[Sampling | Frequency, np.ndarray]:
    """The kind of weights, and each unit's. Row i of `table` belongs to `units[i]`."""
    kind = as_weights(weights) or Sampling("")
    values = columns.numbers(table, kind.column)
    if (bad := ~(values >= 0)).any():
        raise DataError(f"The weight {kind.column!r} is missing or negative at {table.where(bad)}.")
    if not values.any():
        raise DataError(f"The weight {kind.column!r} is 0 in every row.")
    if isinstance(kind, Frequency) and (fraction := values != np.round(values)).any():
        sampling = option("weights", kind.column, f"sj.Sampling({kind.column!r})")
        raise DataError(
            f"Frequency weights are counts, but {kind.column!r} is a fraction at "
            f"{table.where(fraction)}. For survey weights use {sampling}."
        )
    return kind, _by_unit(table, units, kind.column, values)


def read_weighting(
    table: Table, units: np.ndarray, sample: Sample, weights: Any, cluster: Any
) -> tuple[Weighting, Sample]:
    """The weighting, and the sample with its notes, counts and checksum brought up to date."""
    weighting, notes = Weighting(), []
    if weights is not None:
        kind, given = read_weights(table, units, weights)
        weighting = Weighting(given, isinstance(kind, Sampling))
        responses = checksum(given, np.array([weighting.sampling]), previous=sample.responses)
        sample = replace(sample, responses=responses, weights=kind)
        if weighting.sampling:
            notes.append(
                f"Sampling weights {kind.column!r}, with sandwich errors and a weighted "
                "log-likelihood."
            )
            if isinstance(weights, str) and (given == np.round(given)).all():
                counts = option("frequency", kind.column, f"sj.Frequency({kind.column!r})")
                notes[0] = Note(
                    notes[0], remedy=("If they count identical subjects, use ", counts, ".")
                )
        else:
            notes.append(
                Note(
                    f"Frequency weights {kind.column!r}; each subject counts that many times.",
                    WEIGHTS,
                )
            )
            n_obs = given[units].sum() if len(units) == sample.n_obs else sample.n_obs
            sample = replace(sample, n_subjects=int(given.sum()), n_obs=int(n_obs))
    if cluster is not None:
        if not isinstance(cluster, str):
            raise ModelError("cluster should be the name of a column.")
        codes, labels = columns.groups(table, cluster)
        if (codes < 0).any():
            raise DataError(f"The cluster {cluster!r} is missing at {table.where(codes < 0)}.")
        by_subject = cluster not in table.derived and table.resolve(cluster) == table.id
        clusters = _by_unit(table, units, cluster, codes)
        weighting = replace(weighting, clusters=clusters, by_subject=by_subject, labels=labels)
        notes.append(f"Errors are robust to clustering by {cluster!r}.")
    return weighting, replace(sample, notes=(*sample.notes, *notes))


def _by_unit(table: Table, units: np.ndarray, name: str, values: np.ndarray) -> np.ndarray:
    own = np.zeros(units.max() + 1, dtype=values.dtype)
    own[units[::-1]] = values[::-1]
    if (changes := own[units] != values).any():
        raise DataError(
            f"{name!r} must be constant within a subject, but changes at {table.where(changes)}."
        )
    return own
