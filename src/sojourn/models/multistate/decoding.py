"""A fitted model applied to a panel, to say which states its subjects were in."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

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
from sojourn.models.multistate.records import read_records
from sojourn.results.records import rebuilt

if TYPE_CHECKING:
    from sojourn.models.multistate.latent_fit import LatentFit


class Decoder:
    """Results run over `visits`, the usable ones, and are by phase."""

    def __init__(self, fit: "LatentFit", panel: Panel) -> None:
        self.records = read_records(fit.model, fit.space, panel, lone=True)
        self.visits = self.records.kept.visits
        fitted = {equation.name: equation for equation in fit.equations}
        self._assembly = Assembly(self.records, partial(_as_fitted, fitted))
        self._assembly.refuse_impossible(fit.estimate.coefficients)

    def run(
        self, method: Callable[[ChainPart, np.ndarray], np.ndarray], at: np.ndarray
    ) -> np.ndarray:
        """`ChainPart.filtered`, `posterior` or `best_path`, at some coefficients."""
        with np.errstate(all="ignore"):
            return np.concatenate([method(part, at) for part in self._assembly.parts])

    def labels(self) -> pd.DataFrame:
        panel = self.records.panel
        subjects = panel.subjects.take(panel.subject[self.visits])
        return pd.DataFrame({"id": subjects, "time": panel.times[self.visits]})


def one_subject(panel: Panel, subject: object) -> Panel:
    codes = np.flatnonzero([label(name) == label(subject) for name in panel.subjects])
    if not (visits := np.flatnonzero(np.isin(panel.subject, codes))).size:
        raise DataError(f"There is no subject {label(subject)!r} in {panel.id!r}.")
    return rebuilt(panel, visits)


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
