"""A fitted model applied to a panel, to say which states its subjects were in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sojourn.data.intervals import Intervals
from sojourn.data.labels import label
from sojourn.data.panel import Panel
from sojourn.errors import DataError
from sojourn.likelihoods.hidden import ChainPart


@dataclass(frozen=True, eq=False)
class Decoder:
    """Results run over the usable visits, and are by phase."""

    kept: Intervals
    parts: Sequence[ChainPart]
    openings: np.ndarray  # the visit at which each chain begins
    padding: int = 0  # coefficients that come first in the parts, and have no effect

    def run(
        self, method: Callable[[ChainPart, np.ndarray], np.ndarray], at: np.ndarray
    ) -> np.ndarray:
        """`ChainPart.filtered`, `posterior` or `best_path`, at some coefficients."""
        at = np.append(np.zeros(self.padding), at)
        with np.errstate(all="ignore"):
            return np.concatenate([method(part, at) for part in self.parts])

    def logliks(self, at: np.ndarray) -> np.ndarray:
        """Of each subject."""
        subject = (np.cumsum(self.kept.opens) - 1)[self.openings]
        return np.bincount(subject, self.run(ChainPart.logliks, at))

    def labels(self) -> pd.DataFrame:
        panel = self.kept.panel
        return pd.DataFrame({"id": panel.subjects.take(panel.subject), "time": panel.times})


def one_subject(panel: Panel, subject: object) -> Panel:
    codes = np.flatnonzero([label(name) == label(subject) for name in panel.subjects])
    if not (visits := np.flatnonzero(np.isin(panel.subject, codes))).size:
        raise DataError(f"There is no subject {label(subject)!r} in {panel.id!r}.")
    return panel.take(visits)
