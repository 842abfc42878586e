"""Reading the `weights` and `cluster` options of a fit from the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from sojourn.data import columns
from sojourn.data.table import Table
from sojourn.data.terms import Pairs, in_subpopulation, term_weights
from sojourn.data.weights import (
    Design,
    Frequency,
    ReplicateWeights,
    Sampling,
    Survey,
    Weighted,
    Weights,
    as_weights,
)
from sojourn.errors import DataError, ModelError
from sojourn.estimation.weights import Replication, Weighting
from sojourn.notes import Note, option
from sojourn.results import surveys
from sojourn.results.sample import Sample, checksum
from sojourn.wording import quoted

WEIGHTS, DESIGN = "weights", "design"  # kinds of note
Cluster = str | Sequence[str] | None
ClusterArgument = Cluster | Literal[False]

_ONE_TERM = "In this model a subject's whole record is one term of the likelihood. "
_ONE_WEIGHT = (
    "Give one weight for each subject: the first wave's or, for complete records, the last wave's "
    "longitudinal weight."
)
_AS_SAMPLED = "Use the stratum and PSU in which each subject was first sampled."
_ONE_CLUSTER = "Cluster by a column that is constant within a subject, such as the year of entry."


def chosen_cluster(cluster: ClusterArgument, weights: Weights, default: str | None) -> Cluster:
    """The user's, or else the model's `default`. A survey design has clusters of its own."""
    if not isinstance(weights, Design):
        return default if cluster is None else cluster or None
    if cluster:
        raise ModelError(
            f"A survey design says what the clusters are, so {option('cluster')} cannot go with "
            f"it. Name them as {option('psu')}."
        )
    return None


def cluster_names(cluster: ClusterArgument) -> tuple[str, ...]:
    names = [cluster] if isinstance(cluster, str) else cluster or ()
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise ModelError("cluster should be the name of a column, or a list of two.")
    if len(set(names)) > 2:
        survey = option("strata", python="sj.Survey(strata=..., psu=...)")
        raise ModelError(
            "Errors can be clustered in two ways at most. Of nested clusters, name only the "
            f"widest. For PSUs within strata, use {survey}."
        )
    return tuple(dict.fromkeys(names))


def term_columns(table: Table, weights: Weights, cluster: ClusterArgument) -> list[str]:
    """The columns at whose every change a new term should begin."""
    kind = as_weights(weights)
    names = [*cluster_names(cluster), *((kind.column, kind.subpopulation) if kind else ())]
    if isinstance(kind, Survey):  # so that a change, which is refused, is seen
        names += [kind.strata, kind.psu]
    return [name for name in names if name and table.has(name) and name != table.id]


def read_weights(table: Table, units: np.ndarray, weights: Weights) -> tuple[Weighted, np.ndarray]:
    """The kind of weights, and each unit's. Row i of `table` belongs to `units[i]`."""
    kind = as_weights(weights) or Sampling("")
    return kind, _by_unit(table, units, kind.column, term_weights(table, kind))


def refuse_changes(table: Table, units: np.ndarray, kind: Weighted, weights: np.ndarray) -> None:
    """For a likelihood in which a record is one term."""
    _by_unit(table, units, kind.column or kind.subpopulation, weights, _ONE_TERM + _ONE_WEIGHT)


def scaled_by_row(table: Table, subjects: np.ndarray, weights: Weights) -> np.ndarray | None:
    """Each row's weight, as the fit will scale it."""
    if (kind := as_weights(weights)) is None:
        return None
    given = term_weights(table, kind)
    return Weighting(given, not isinstance(kind, Frequency), subjects=subjects).weights


def read_weighting(
    table: Table,
    units: np.ndarray,
    sample: Sample,
    weights: Weights,
    cluster: Cluster,
    pairs: Pairs | None = None,
    has_terms: bool = False,
) -> tuple[Weighting, Sample]:
    """The weighting, and the sample with its notes, counts and checksum brought up to date.

    If the likelihood `has_terms`, one for each row, weights and clusters may change among them.
    """
    kind, names, notes = as_weights(weights), cluster_names(cluster), []
    first = table if pairs is None else pairs.at("origin")
    weighting, read = Weighting(subjects=units), _ByUnit(first, units, has_terms)
    if kind is not None:
        given = term_weights(table, kind, pairs)
        weighting = replace(weighting, given=given, sampling=not isinstance(kind, Frequency))
        if isinstance(kind, Frequency):
            _by_unit(first, units, kind.column, given)
        if kind.subpopulation and kind.column and not has_terms:
            read.check(kind.subpopulation, given > 0, "Give one value for each subject.")
        each = read.check(kind.column or kind.subpopulation, given, _ONE_WEIGHT)
        responses = checksum(each, np.array([weighting.sampling]), previous=sample.responses)
        sample = replace(sample, responses=responses, weights=kind)
        if isinstance(kind, Design):
            weighting = _designed(
                weighting, kind, read, table if pairs is None else pairs.at(kind.at)
            )
            assert weighting.design is not None
            notes.append(Note(surveys.in_words(kind, weighting.design), DESIGN))
            sample = replace(sample, design=surveys.fingerprint(first, kind))
        else:
            notes.append(_weights_note(kind, given, isinstance(weights, str)))
        if kind.subpopulation and len(units) == sample.n_obs:
            inside = in_subpopulation(first, kind)
            left = len(np.unique(units)) - len(np.unique(units[inside]))
            sample = replace(sample, n_subjects=sample.n_subjects - left, n_obs=int(inside.sum()))
        if isinstance(kind, Frequency):
            n_obs = given.sum() if len(units) == sample.n_obs else sample.n_obs
            sample = replace(sample, n_subjects=int(each.sum()), n_obs=int(n_obs))
        else:
            notes += _changing_weights(kind, pairs, read.changes)
    ways = [_clustered(weighting, name, read) for name in names]
    if ways:
        notes.append(Note(f"Errors are robust to clustering by {quoted(names)}.", DESIGN))
    elif read.changes and weighting.clusters is None:
        weighting = replace(weighting, clusters=units, by_subject=True)
    weighting, *others = (read.in_units(way) for way in ways or [weighting])
    weighting = replace(weighting, crossed=others[0] if others else None)
    return weighting, replace(sample, notes=(*sample.notes, *notes))


class _ByUnit:
    """Notes whether anything changes within a subject, and refuses that where it cannot."""

    def __init__(self, table: Table, units: np.ndarray, has_terms: bool) -> None:
        self.table, self.units, self.has_terms, self.changes = table, units, has_terms, False
        self._example = np.zeros(units.max() + 1, dtype=np.intp)
        self._example[units[::-1]] = np.arange(len(units))[::-1]
        self._is_present = np.bincount(units) > 0

    def _firsts(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values[..., self._example] * self._is_present)

    def check(self, name: str | None, values: np.ndarray, remedy: str) -> np.ndarray:
        """The values by subject, or by row if they change within one."""
        if len(self._example) == len(self.units) and self._is_present.all():
            return self._firsts(values)
        if not self.has_terms:
            return _by_unit(self.table, self.units, name, values, _ONE_TERM + remedy)
        changes = bool((values[..., self._example[self.units]] != values).any())
        self.changes |= changes
        return values if changes else self._firsts(values)

    def in_units(self, by_row: Weighting) -> Weighting:
        """With subjects as the units, if nothing changes within one."""
        if self.changes:
            return by_row
        given, clusters = (
            None if values is None else self._firsts(values)
            for values in (by_row.given, by_row.clusters)
        )
        if isinstance(design := by_row.design, Replication):
            design = replace(design, weights=self._firsts(design.weights))
        return replace(by_row, given=given, clusters=clusters, design=design, subjects=None)


def _designed(by_row: Weighting, design: Design, read: _ByUnit, weighed: Table) -> Weighting:
    table, given = read.table, by_row.given
    assert given is not None
    if isinstance(design, ReplicateWeights):
        replication = surveys.read_replication(weighed, design, given)
        read.check(str(design.columns), replication.weights, _ONE_WEIGHT)
        return replace(by_row, design=replication)
    stages = surveys.Stages.of(table, design)
    psu = stages.of_row[table.positions()]
    _by_unit(table, read.units, design.strata, stages.of_psu[psu], _AS_SAMPLED)
    _by_unit(table, read.units, design.psu, psu, _AS_SAMPLED)
    return replace(
        by_row,
        clusters=psu,
        by_subject=design.psu is None or table.resolve(design.psu) == table.id,
        labels=stages.names() if design.psu and len(stages.psus) < 10_000 else (),
        design=surveys.read_strata(table, design, stages, given),
    )


def _clustered(by_row: Weighting, name: str, read: _ByUnit) -> Weighting:
    table = read.table
    codes, labels = columns.groups(table, name)
    if (codes < 0).any():
        raise DataError(f"The cluster {name!r} is missing at {table.where(codes < 0)}.")
    read.check(name, codes, _ONE_CLUSTER)
    by_subject = name not in table.derived and table.resolve(name) == table.id
    return replace(by_row, clusters=codes, by_subject=by_subject, labels=labels)  # type: ignore[arg-type]


def _weights_note(kind: Weighted, given: np.ndarray, is_bare: bool) -> Note:
    name = kind.column
    if isinstance(kind, Frequency):
        return Note(f"Frequency weights {name!r}; each subject counts that many times.", WEIGHTS)
    text = f"Sampling weights {name!r}, with sandwich errors and a weighted log-likelihood."
    if not (is_bare and (given == np.round(given)).all()):
        return Note(text)
    counts = option("frequency", name, f"sj.Frequency({name!r})")
    return Note(text, remedy=("If they count identical subjects, use ", counts, "."))


def _changing_weights(kind: Weighted, pairs: Pairs | None, changes: bool) -> list[Note]:
    """Which row of a pair gave its weight, if that matters."""
    if not kind.column:
        return []
    if pairs is None:
        if changes and kind.at == "destination":
            raise ModelError(
                f"{option('weights_at', 'destination', 'at=' + repr(kind.at))} is for pairs of "
                "visits. Here each row has its own weight, so leave it out."
            )
        return []
    before, after = (
        columns.numbers(pairs.at(end), kind.column) for end in ("origin", "destination")
    )
    if not ((np.abs(before - after) > 0).any() or (kind.at == "destination" and changes)):
        return []
    row, other, suited = (
        "first",
        "destination",
        "longitudinal weights, which correct for drop-out",
    )
    if kind.at == "destination":
        row, other, suited = ("second", "origin", "cross-sectional weights")
    text = f"The weight changes between visits, and each pair takes that of its {row} row."
    remedy = f"For {suited}, use ", option("weights_at", other, f"at={other!r}"), "."
    return [Note(text, DESIGN, remedy=remedy)]


def _by_unit(
    table: Table, units: np.ndarray, name: str | None, values: np.ndarray, remedy: str = ""
) -> np.ndarray:
    own = np.zeros((*values.shape[:-1], units.max() + 1), dtype=values.dtype)
    own[..., units[::-1]] = values[..., ::-1]
    if (changes := np.atleast_2d(own[..., units] != values).any(axis=0)).any():
        raise DataError(
            f"{name!r} must be constant within a subject, but changes at {table.where(changes)}. "
            f"{remedy}".strip()
        )
    return own
