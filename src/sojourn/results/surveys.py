"""Reading a survey's strata, PSUs and replicate weights from the data."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sojourn.data import columns
from sojourn.data.labels import label
from sojourn.data.table import Table
from sojourn.data.terms import weight_column
from sojourn.data.weights import METHODS, Design, ReplicateWeights, Survey
from sojourn.errors import DataError, ModelError
from sojourn.estimation.weights import Replication, Strata
from sojourn.notes import option
from sojourn.results.sample import checksum
from sojourn.wording import counted, listed, quoted

_LONELY = {
    "adjust": "was measured from 0",
    "certainty": "added no variance",
    "average": "added the mean variance of the others",
}


class Stages(NamedTuple):
    """The strata and PSUs of the whole file, whichever of its rows a fit goes on to use."""

    of_row: np.ndarray  # each row's PSU in the frame, or -1
    of_psu: np.ndarray  # each PSU's stratum
    strata: pd.Index
    psus: pd.Index  # their labels, which may repeat between strata

    @classmethod
    def of(cls, table: Table, survey: Survey) -> "Stages":
        whole, size = Table(table.frame, id=table.id), len(table.frame)
        stratum, strata = np.zeros(size, dtype=np.int64), pd.Index([""])
        if survey.strata is not None:
            stratum, strata = columns.groups(whole, survey.strata)
        psu, psus = np.arange(size), pd.Index(range(size))
        if (name := survey.psu or table.id) is not None:
            psu, psus = columns.groups(whole, name)
        for column, codes in ((survey.strata, stratum), (survey.psu, psu)):
            if (blank := codes[table.positions()] < 0).any():
                raise DataError(f"{column!r} is missing at {table.where(blank)}.")
        known, of_row = (stratum >= 0) & (psu >= 0), np.full(size, -1)
        nested = stratum[known].astype(np.int64) * len(psus) + psu[known]
        of_row[known], cells = pd.factorize(nested, sort=True)
        of_psu, present = pd.factorize(cells // len(psus), sort=True)
        return cls(of_row, of_psu, strata[present], psus[cells % len(psus)])

    def design(self, table: Table, survey: Survey, df: float = np.nan) -> Strata:
        return Strata(self.of_psu, _fractions(table, survey, self), survey.lonely, df)

    def names(self) -> list[str]:
        pairs = zip(self.psus, self.strata[self.of_psu], strict=True)
        return [label(psu) + (f" of stratum {label(s)}" if s != "" else "") for psu, s in pairs]


def read_strata(table: Table, survey: Survey, stages: Stages, weights: np.ndarray) -> Strata:
    """`weights` are those of the rows of `table`."""
    used = np.flatnonzero(np.bincount(stages.of_row[table.positions()[weights > 0]]))
    n_strata = len(np.unique(stages.of_psu[used]))
    df = survey.df or float(len(used) - n_strata)
    strata = stages.design(table, survey, df)
    lonely = strata.is_lonely
    if lonely.any() and survey.lonely == "refuse" and not lonely.all():
        raise DataError(
            f"Only one PSU is in {'stratum' if lonely.sum() == 1 else 'each of the strata'} "
            f"{listed(map(label, stages.strata[lonely]))}, so no variance can be measured there. "
            f"If the file was filtered, fit all of it with {option('subpopulation')}. Otherwise "
            f"merge such a stratum with a like one, or give {option('lonely', 'adjust')}, which "
            "errs on the wide side; 'certainty' if the PSU was sure to be chosen; or 'average'."
        )
    if df < 1 or (lonely.all() and survey.lonely != "adjust"):
        raise DataError(
            f"The fit has {counted(len(used), 'PSU')} in {counted(n_strata, 'stratum', 'strata')}, "
            "which leaves no degrees of freedom for errors. Check that strata and psu name the "
            "right columns, or merge strata."
        )
    return strata


def _fractions(table: Table, survey: Survey, stages: Stages) -> np.ndarray:
    sizes = np.bincount(stages.of_psu)
    if (name := survey.fpc) is None:
        return np.zeros(len(sizes))
    whole = Table(table.frame, id=table.id).take(stages.of_row >= 0)
    stratum = stages.of_psu[stages.of_row[stages.of_row >= 0]]
    values, given = columns.numbers(whole, name), np.full(len(sizes), np.nan)
    np.fmax.at(given, stratum, values)
    if (bad := ~(given[stratum] >= 0) | (values < given[stratum])).any():
        raise DataError(
            f"The finite population correction {name!r} should be one number, not negative, in "
            f"each stratum; see {whole.where(bad)}."
        )
    if (short := (given > 1) & (given < sizes))[stratum].any():
        first = int(short.argmax())
        raise DataError(
            f"{name!r} gives a population of {given[first]:g} PSUs at "
            f"{whole.where(stratum == first)}, but {sizes[first]:,} were sampled. Give the number "
            "in the population, or the fraction sampled."
        )
    return np.where(given > 1, sizes / np.maximum(given, 1), given)


def replicate_names(table: Table, design: ReplicateWeights) -> list[str]:
    """A pattern's columns come in the file's order."""
    if not isinstance(design.columns, str):
        return [table.resolve(name) for name in design.columns]
    if design.columns.count("*") > 3:
        raise ModelError(f"Write the replicates' pattern with one *, not as {design.columns!r}.")
    pattern = re.compile(".*".join(map(re.escape, design.columns.split("*"))), re.IGNORECASE)
    full = table.resolve(design.weights)
    names = [name for name in table.names if pattern.fullmatch(name) and name != full]
    if len(names) < 2:
        raise DataError(
            f"Replicate weights need two or more columns, and {design.columns!r} matches "
            f"{len(names)}. The columns are {quoted(table.names, 12)}."
        )
    return names


def replication_of(table: Table, design: ReplicateWeights, is_read: np.ndarray) -> Replication:
    """Unchecked, and so with no rank or df."""
    names = replicate_names(table, design)
    matrix = np.array([weight_column(table, name, is_read) for name in names])
    return Replication(matrix, _factors(design, len(names)), design.refit, 0, np.nan)


def read_replication(table: Table, design: ReplicateWeights, weights: np.ndarray) -> Replication:
    """By row of `table`, whose full-sample `weights` are given."""
    names, read = replicate_names(table, design), replication_of(table, design, weights > 0)
    matrix = read.weights
    totals = matrix.sum(axis=1) / weights.sum()
    if not 0.5 <= totals.mean() <= 2:
        raise DataError(
            f"The replicate columns sum to {totals.mean():.3g} times what {design.weights!r} does, "
            f"so they look like multipliers, not weights. Multiply each by {design.weights!r}."
        )
    if len(strays := np.flatnonzero((totals > 100) | (totals < 0.01) & (totals > 0))):
        raise DataError(
            f"{quoted(names[k] for k in strays)} is far from the size of {design.weights!r}, and "
            "cannot be a replicate of it. List the replicates, or use a narrower pattern."
        )
    squares = np.linalg.eigvalsh(matrix @ matrix.T)
    rank = int((squares > 1e-10 * squares[-1]).sum())
    if rank < 2:
        raise DataError("The replicate columns are all alike in the rows used, so show no error.")
    return replace(read, rank=rank, df=design.df or rank - 1.0)


def _factors(design: ReplicateWeights, count: int) -> np.ndarray:
    if design.scale is None:
        totals = {"fay": (1 - design.fay) ** -2, "jk1": count - 1, "sdr": 4}
        return np.full(count, totals.get(design.method, 1) / count)
    if np.size(design.scale) not in (1, count):
        raise ModelError(f"scale has {np.size(design.scale)} values for {count} replicate columns.")
    return np.full(count, design.scale, dtype=float)


def fingerprint(table: Table, design: Design) -> int:
    """Of the design in the whole file, whatever the order of its rows."""
    whole, parts = Table(table.frame, id=table.id), [np.array([len(table.frame)])]
    if design.weights is not None:
        parts.append(np.sort(np.nan_to_num(columns.numbers(whole, design.weights))))
    if isinstance(design, Survey) and (design.strata or design.psu):
        stages = Stages.of(table, design)
        parts += [stages.of_psu, np.bincount(stages.of_row + 1)]
    return checksum(*(1.0 * part for part in parts))


def in_words(design: Design, read: Strata | Replication) -> str:
    """For the notes and a report's methods."""
    weights = f"the weights {design.weights!r}" if design.weights else "equal weights"
    if isinstance(design, Survey) and isinstance(read, Strata):
        sample = counted(len(read.of_psu), "PSU")
        sample += f" ({design.psu!r})" if design.psu else " (the subjects)"
        if design.strata:
            sample += f" in {counted(len(read.fractions), 'stratum', 'strata')} ({design.strata!r})"
        if design.fpc:
            sample += f", with the finite population correction {design.fpc!r}"
        how = f"linearisation over {sample}"
    elif isinstance(design, ReplicateWeights) and isinstance(read, Replication):
        method = METHODS[design.method] + (f", {design.fay:g}" if design.method == "fay" else "")
        each = "a refit" if design.refit else "one Newton step"
        how = f"{each} under each of {len(read.factors):,} replicate weights ({method})"
    text = f"Survey design, with {weights}: errors are from {how}, on {read.df:g} df."
    if isinstance(design, Survey) and isinstance(read, Strata) and read.is_lonely.any():
        count = int(read.is_lonely.sum())
        text += f" Each stratum of one PSU ({count:,} in all) {_LONELY[design.lonely]}."
    if design.subpopulation:
        text += f" The fit is of the subpopulation {design.subpopulation!r}."
    return text
