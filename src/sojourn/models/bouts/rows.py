"""The bouts that a regression can use, and the errors that suit them."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.design import missing
from sojourn.errors import DataError, SojournWarning
from sojourn.models.equations import Equation
from sojourn.models.sample import Sample, canonical, checksum
from sojourn.wording import counted, quoted


class Usable(NamedTuple):
    bouts: Bouts
    covariates: tuple[str, ...]
    dropped: tuple[str, ...]

    def sample(self, scheme: str, notes: Sequence[str]) -> Sample:
        """`scheme` tells apart likelihoods of the same bouts that cannot be compared."""
        bouts = self.bouts
        # Only ends count, so that cutting bouts where a covariate changes makes no difference.
        ends = np.append((bouts.age[1:] == 0) | (bouts.start[1:] != bouts.stop[:-1]), True)
        responses = checksum(
            bouts.final_age[ends].astype(np.float32),
            canonical(bouts.codes[ends], bouts.states),
            canonical(bouts.destination[ends], (*bouts.states, "")),
            canonical(np.zeros(1, dtype=int), (scheme,)),
        )
        notes = (*bouts.notes, *notes)
        return Sample(bouts.n_records, int(ends.sum()), "bouts", responses, notes, self.dropped)

    def default_cluster(self, equations: Sequence[Equation]) -> tuple[str | None, list[str]]:
        """The id, if a covariate compares individuals: their bouts are then not replicates."""
        bouts = self.bouts
        if not self.covariates:
            return None, []
        same = bouts.record[1:] == bouts.record[:-1]
        several = np.bincount(bouts.record, bouts.age == 0) > 1
        between = []
        for name in self.covariates:
            column = bouts.table.column(name)
            values = column.to_numpy() if column.dtype.kind == "f" else pd.factorize(column)[0]
            changes = np.bincount(
                bouts.record[1:], same & (values[1:] != values[:-1]), len(several)
            )
            if 2 * np.count_nonzero(changes[several]) < several.sum():
                between.append(name)
        if not between or bouts.n_records == 1:
            return None, []
        if bouts.n_records > 1 + max(len(equation.keys) for equation in equations):
            return bouts.id, [
                f"The effects of {quoted(between)} compare records, whose bouts are not "
                "replicates, so errors are clustered by default. cluster=False turns that off."
            ]
        note = (
            f"With {bouts.n_records} records, the effects of {quoted(between)} cannot be told from "
            "differences between individuals. Errors and p-values apply to these records only."
        )
        warnings.warn(note, SojournWarning, stacklevel=6)
        return None, [note]


def usable(data: Any, covariates: tuple[str, ...]) -> Usable:
    """Bouts cut where a covariate changes, without those for which one is missing."""
    bouts, dropped = as_bouts(data).pieces(covariates), []
    if (gaps := missing(bouts.table, covariates)).any():
        lacking = quoted(name for name in covariates if missing(bouts.table, [name]).any())
        if gaps.all():
            raise DataError(f"No bout has a value for all of {lacking}.")
        where = bouts.table.where(gaps)
        dropped.append(f"Left out {counted(gaps.sum(), 'bout')} that lack {lacking}: {where}.")
        bouts = bouts.take(~gaps)
    if not bouts.complete.any():
        raise DataError(
            " ".join(["No bout is seen to end, so there is nothing to fit.", *bouts.notes])
        )
    return Usable(bouts, covariates, tuple(dropped))
