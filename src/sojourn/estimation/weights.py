"""Weights that say what they are, and the clusters that errors are robust to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sojourn.errors import DataError
from sojourn.estimation.likelihood import Likelihood
from sojourn.wording import listed


@dataclass(frozen=True, eq=False)
class Weighting:
    """Weights and cluster codes, one for each unit."""

    given: np.ndarray | None = None
    sampling: bool = False
    clusters: np.ndarray | None = None
    by_subject: bool = False  # the clusters are the subjects themselves
    labels: Sequence[object] = ()  # of the clusters, for messages

    @property
    def robust(self) -> bool:
        return self.sampling or self.clusters is not None

    @property
    def scale(self) -> float:
        """What the given weights are multiplied by. Sampling weights sum to the effective size."""
        if self.given is None or not self.sampling:
            return 1.0
        return float(self.given.sum() / (self.given**2).sum())

    @property
    def weights(self) -> np.ndarray | None:
        return None if self.given is None else self.given * self.scale

    @property
    def are_copied(self) -> bool:
        """Whether each copy of a subject is a cluster of its own."""
        return self.given is not None and self.by_subject and not self.sampling

    def groups(self, likelihood: Likelihood) -> np.ndarray:
        return np.arange(likelihood.n_units) if self.clusters is None else self.clusters

    def named(self, codes: np.ndarray) -> str:
        return (
            f"cluster {listed(str(self.labels[code]) for code in codes)}"
            if len(self.labels) and len(codes)
            else ""
        )

    def scores(self, likelihood: Likelihood, working: np.ndarray) -> np.ndarray:
        """A row for each cluster, or else each unit. Copies of one count as independent."""
        weights = self.weights
        if weights is not None and (self.are_copied or not self.robust):
            weights = np.sqrt(weights)
        return likelihood.grouped_scores(working, self.groups(likelihood), weights)[1]

    def cluster_scores(self, likelihood: Likelihood, working: np.ndarray) -> tuple[np.ndarray, int]:
        """Rows whose cross-product is the sandwich's filling, and the number of clusters."""
        groups, weights = self.groups(likelihood), self.weights
        present = likelihood.is_present(len(groups))
        if weights is not None:
            present &= weights[: len(groups)] > 0
        count = len(np.unique(groups[present]))
        if weights is not None and self.are_copied:
            count, weights = int(weights[: len(groups)][present].sum()), np.sqrt(weights)
        if count < 2:
            raise DataError("Robust errors need two or more clusters, and the data have one.")
        return likelihood.score_root(
            working, None if self.by_subject else self.clusters, weights
        ), count
