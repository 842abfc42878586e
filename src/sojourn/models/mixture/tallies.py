"""A mixture of plain chains, from each subject's counts of moves: the model that EM explores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from sojourn.data.intervals import Intervals
from sojourn.estimation.em import PSEUDO


def tallies(kept: Intervals, first: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """Each subject's counts (subjects, cells), and the group of cells that each sums to 1 with.

    A cell is a pair of states at consecutive visits, or a `first` state that is not -1.
    """
    size, begin = len(kept.scheme.states), kept.begin
    origin, target = kept.codes[begin], kept.codes[begin + 1]
    used = (origin >= 0) & (target >= 0)
    if kept.wave is not None and np.mean(kept.gaps == 1) > 0.5:
        used &= kept.gaps == 1
    starting = np.flatnonzero(first >= 0)
    subject = np.append((np.cumsum(kept.opens) - 1)[begin[used]], starting)
    cell = np.append((origin * size + target)[used], size**2 + first[starting])
    cells, column = np.unique(cell, return_inverse=True)
    counts = csr_array((np.ones(len(cell)), (subject, column)), (len(first), len(cells)))
    return counts, cells // size


@dataclass(frozen=True, eq=False)
class TallyLandscape:
    """A `Landscape`. For each class, a point has its cells' log probabilities and then its
    coefficients of membership.
    """

    counts: csr_array
    group: np.ndarray
    design: np.ndarray  # (columns, subjects) of membership, whitened
    weights: np.ndarray
    classes: int

    batch = 20
    shaking = (8, 50)

    @cached_property
    def _together(self) -> csr_array:
        return csr_array(1.0 * (self.group[:, None] == self.group))

    @cached_property
    def _weighted(self) -> csr_array:
        return csr_array(self.counts.T * self.weights)

    def membership(self, points: np.ndarray) -> np.ndarray:
        """As (columns, classes, runs)."""
        return points.reshape(-1, self.classes, points.shape[1])[len(self.group) :]

    def posterior(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Posterior and prior probabilities (subjects, classes, runs), and the log-likelihoods."""
        shape = -1, self.classes, points.shape[1]
        logs = self.counts @ points.reshape(-1, self.classes * shape[2])[: len(self.group)]
        rows = self.design if self._varies else self.design[:, :1]
        prior = np.exp(np.tensordot(rows.T, self.membership(points), 1).clip(-300, 300))
        prior /= prior.sum(axis=1, keepdims=True)
        logs = logs.reshape(shape)
        top = logs.max(axis=1, keepdims=True)
        logs -= top
        terms = np.exp(np.maximum(logs, -300.0, out=logs), out=logs)
        terms *= prior
        totals = terms.sum(axis=1, keepdims=True)
        terms /= totals
        return terms, prior, self.weights @ (top + np.log(totals))[:, 0]

    @cached_property
    def _varies(self) -> bool:
        return bool(np.ptp(self.design, axis=1).any())

    def _point(self, counts: np.ndarray, membership: np.ndarray) -> np.ndarray:
        counts = counts.reshape(len(self.group), -1) + PSEUDO
        logs = np.log(counts / (self._together @ counts)).reshape(-1, *membership.shape[1:])
        return np.concatenate([logs, membership]).reshape(-1, *membership.shape[2:])

    def _levels(self, shares: np.ndarray) -> np.ndarray:
        """Coefficients that add the logs of `shares` to every subject's log odds."""
        return np.asarray(np.multiply.outer(self.design.mean(axis=1), np.log(shares + PSEUDO)))

    def improved(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        posterior, prior, logliks = self.posterior(points)
        shares = self.weights / self.weights.sum()
        found = np.tensordot(shares, posterior, 1)
        membership = self._levels(found)
        if self._varies:
            # The levels are scaled to their totals. On whitened columns the curvature of a
            # multinomial logit is at most a half, which bounds a safe step for the effects.
            ratios = found / (np.tensordot(shares, prior, 1) + PSEUDO)
            slopes = np.tensordot(self.design * shares, posterior - prior * ratios, 1)
            membership = self.membership(points) + self._levels(ratios) + 2 * slopes
        counts = self._weighted @ posterior.reshape(len(shares), -1)
        return self._point(counts, membership), logliks

    def _from_classes(self, posterior: np.ndarray) -> np.ndarray:
        return self._point(self._weighted @ posterior, self._levels(self.weights @ posterior + 0.5))

    def drawn(self, numbers: range, rng: np.random.Generator) -> np.ndarray:
        """In turn: a random partition, and three subjects to each class."""
        size, classes, points = len(self.weights), self.classes, []
        pooled = self._weighted.sum(axis=1) + PSEUDO
        for number in numbers:
            if number % 2 == 0:
                points.append(self._from_classes(np.eye(classes)[rng.integers(classes, size=size)]))
                continue
            chosen = rng.choice(size, 3 * classes, p=self.weights / self.weights.sum())
            counts = self.counts[chosen].toarray().reshape(3, classes, -1).sum(axis=0).T
            counts += (pooled / (self._together @ pooled))[:, None]
            points.append(self._point(counts, self._levels(np.ones(classes))))
        return np.column_stack(points)

    def shaken(self, point: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
        """In turn: merge two classes and split one, and send all who make one move to one class."""
        posterior = self.posterior(point[:, None])[0][..., 0]
        kept, freed = rng.permutation(self.classes)[:2]
        if number % 2:
            movers = self._weighted[[rng.integers(len(self.group))]].indices
            posterior[movers] = np.eye(self.classes)[kept]
        else:
            posterior[:, kept] += posterior[:, freed]
            split = rng.choice(np.delete(np.arange(self.classes), freed))
            posterior[:, freed] = posterior[:, split] * (rng.random(len(posterior)) < 0.5)
            posterior[:, split] -= posterior[:, freed]
        return self._from_classes(posterior)
