"""The bouts that a regression can use, and the errors that suit them."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.data.bouts import Bouts, as_bouts
from sojourn.data.design import missing
from sojourn.data.graph import ARROW
from sojourn.errors import DataError, SojournWarning
from sojourn.estimation.estimate import Estimate
from sojourn.models.equations import Equation
from sojourn.models.sample import Sample, canonical, checksum
from sojourn.wording import counted, listed, quoted

_FEWEST_EVENTS = 10  # for a robust error to stand on its own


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

    def result(self, build: Callable[..., Any], *, estimate: Estimate, **fields: Any) -> Any:
        """The fit, in which a rare exit's robust errors are no smaller than the model's.

        Scores sum to 0 at the estimate, so with a few events they show almost no spread.
        """
        table = self.bouts.transition_counts()
        events = {a + ARROW + b: n for a, row in table.iterrows() for b, n in row.items()}  # type: ignore[operator]
        events |= table.sum(axis=1).to_dict()
        rare = [e.name for e in fields["equations"] if events[e.name] < _FEWEST_EVENTS]
        if rare and estimate.model_root is not None:
            own = np.char.startswith(np.array(estimate.keys)[:, None], [f"{n}:" for n in rare])
            note = (
                f"With under {_FEWEST_EVENTS} events, the robust errors of {listed(rare)} are kept "
                "at least as large as those of independent bouts."
            )
            root = _no_narrower(estimate.root, estimate.model_root, own.any(axis=1))
            estimate = replace(estimate, root=root, notes=(*estimate.notes, note))
        return build(estimate=estimate, **fields)


def _no_narrower(root: np.ndarray, model_root: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A root of a covariance that is at least the model's for every combination of some keys."""
    scale = np.maximum(np.linalg.norm(model_root, axis=1, keepdims=True), 1e-300)
    _, sizes, axes = np.linalg.svd((model_root / scale)[keys], full_matrices=False)
    axes = axes[sizes > 1e-9]
    spread = axes @ np.linalg.lstsq(model_root / scale, root / scale)[0]
    effects, directions = np.linalg.eigh(spread @ spread.T)
    short = effects < 1
    return np.hstack(
        [root, model_root @ axes.T @ directions[:, short] * (1 - effects[short]) ** 0.5]
    )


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
