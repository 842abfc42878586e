"""Weights, and the clusters or survey design that errors follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.errors import DataError
from sojourn.estimation.likelihood import Likelihood
from sojourn.wording import listed


@dataclass(frozen=True, eq=False)
class Strata:
    """All the PSUs of a sample, whether or not the fit has a term in them."""

    of_psu: np.ndarray
    fractions: np.ndarray  # of each stratum's PSUs that were sampled
    lonely: str
    df: float

    @property
    def is_lonely(self) -> np.ndarray:
        return np.asarray((np.bincount(self.of_psu) == 1) & (self.fractions < 1))

    def deviations(self, totals: np.ndarray) -> np.ndarray:
        """From the PSUs' totals (rows), rows whose cross-product is the variance of their sum."""
        from scipy.sparse import csr_array

        stratum, sizes = self.of_psu, np.bincount(self.of_psu)
        totals = np.pad(totals, [(0, len(stratum) - len(totals)), (0, 0)])
        means = csr_array((1 / sizes[stratum], (stratum, np.arange(len(stratum))))) @ totals
        factors = (1 - self.fractions) * sizes / np.maximum(sizes - 1, 1)
        if self.lonely == "adjust":
            means[sizes == 1] = 0.0
        elif self.lonely == "average":
            factors /= 1 - self.is_lonely.mean()
        return np.asarray(np.sqrt(factors)[stratum, None] * (totals - means[stratum]))


@dataclass(frozen=True, eq=False)
class Replication:
    weights: np.ndarray  # (replicates, units)
    factors: np.ndarray  # of the replicates' squared deviations
    refit: bool
    rank: int
    df: float


@dataclass(frozen=True, eq=False)
class Weighting:
    """Weights and cluster codes, one for each unit.

    Units are subjects, unless weights or clusters change within one. Then they are its terms.
    """

    given: np.ndarray | None = None
    sampling: bool = False
    clusters: np.ndarray | None = None
    by_subject: bool = False  # the clusters are the subjects themselves
    labels: Sequence[object] = ()  # of the clusters, for messages
    subjects: np.ndarray | None = None  # of the units, where those are terms
    design: Strata | Replication | None = None  # with strata, the clusters are the PSUs
    crossed: "Weighting | None" = None  # the same, with a second kind of cluster

    @property
    def robust(self) -> bool:
        return self.sampling or self.clusters is not None

    @property
    def has_replicates(self) -> bool:
        return isinstance(self.design, Replication)

    @cached_property
    def scale(self) -> float:
        """What the given weights are multiplied by. Sampling weights sum to the effective size."""
        if self.given is None or not self.sampling:
            return 1.0
        each = self.given
        if self.subjects is not None:
            terms = np.bincount(self.subjects, each > 0)
            each = np.bincount(self.subjects, each) / np.maximum(terms, 1)
        return float(each.sum() / (each**2).sum())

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

    def n_clusters(self, likelihood: Likelihood) -> int:
        """Those with a term of positive weight."""
        groups = self.groups(likelihood)
        counts = 1.0 * likelihood.is_present(len(groups))
        if self.given is not None:
            counts *= (
                self.given[: len(groups)] if self.are_copied else self.given[: len(groups)] > 0
            )
        each = np.zeros(groups.max() + 1)
        each[groups[counts > 0]] = counts[counts > 0]
        if each.sum() < 2:
            raise DataError("Robust errors need two or more clusters, and the data have one.")
        return int(each.sum())

    def scores(
        self, likelihood: Likelihood, working: np.ndarray, *, condensed: bool = False
    ) -> np.ndarray:
        """A row for each cluster, or else each unit. Copies of one count as independent.

        If `condensed`, any rows with the same cross-product.
        """
        weights = self.weights
        if weights is not None and (self.are_copied or not self.robust):
            weights = np.sqrt(weights)
        if not condensed:
            return likelihood.grouped_scores(working, self.groups(likelihood), weights)[1]
        are_units = self.by_subject and self.subjects is None
        return likelihood.score_root(working, None if are_units else self.clusters, weights)
