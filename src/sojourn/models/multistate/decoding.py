"""A fitted model applied to a panel, to say which states its subjects were in."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from sojourn.data.labels import label
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Predictor
from sojourn.formulas.equations import Equation
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.hidden import ChainPart
from sojourn.models.multistate.assembly import Assembly
from sojourn.models.multistate.records import VisitRecords


class Decoder:
    """Results run over the usable visits, and are by phase."""

    def __init__(
        self, records: VisitRecords, equations: Sequence[Equation], at: np.ndarray
    ) -> None:
        self.records = records
        fitted = {equation.name: equation for equation in equations}
        self._assembly = Assembly(records, partial(_as_fitted, fitted))
        self._assembly.refuse_impossible(at)

    def run(
        self, method: Callable[[ChainPart, np.ndarray], np.ndarray], at: np.ndarray
    ) -> np.ndarray:
        """`ChainPart.filtered`, `posterior` or `best_path`, at some coefficients."""
        with np.errstate(all="ignore"):
            return np.concatenate([method(part, at) for part in self._assembly.parts])

    def labels(self) -> pd.DataFrame:
        panel = self.records.panel
        return pd.DataFrame({"id": panel.subjects.take(panel.subject), "time": panel.times})


def one_subject(panel: Panel, subject: object) -> Panel:
    codes = np.flatnonzero([label(name) == label(subject) for name in panel.subjects])
    if not (visits := np.flatnonzero(np.isin(panel.subject, codes))).size:
        raise DataError(f"There is no subject {label(subject)!r} in {panel.id!r}.")
    return panel.take(visits)


def _as_fitted(
    fitted: Mapping[str, Equation], formulas: Mapping[str, str], table: Table
) -> Designs:
    """Designs with the fit's encoders and no whitening, so coefficients apply as they are."""
    made: dict[str, tuple[Basis, np.ndarray]] = {}
    for name, text in formulas.items():
        if text not in made:
            encoder = fitted[name].encoder
            design = encoder.matrix(table) if len(table) else np.empty((encoder.width, 0))
            zeros, same = np.zeros(len(design)), np.eye(len(design))
            made[text] = Basis(zeros, same, same, zeros + 1, zeros, False), design
    return Designs(
        tuple(fitted[name] for name in formulas),
        tuple(Predictor(name, fitted[name].keys, made[text][0]) for name, text in formulas.items()),
        tuple(design for _, design in made.values()),
    )
