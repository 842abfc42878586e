"""Blocks of coordinates that share no part of the likelihood, such as the moves from each origin.

A profile in one block needs neither the rows nor the coordinates of the others.
"""

from dataclasses import replace

import numpy as np

from sojourn.estimation.objective import Objective


class Blocks:
    def __init__(self, objective: Objective, u: np.ndarray) -> None:
        self.objective, self.u = objective, u
        likelihood, coordinates = objective.likelihood, objective.coordinates
        self._of_coordinate = np.zeros(coordinates.size, dtype=int)
        if not likelihood.is_local or likelihood.penalty or objective.sds is not None:
            return
        working, is_moved = coordinates.working(u), np.abs(coordinates.directions) > 1e-12
        with np.errstate(all="ignore"):
            terms = [
                part.evaluate(working, weights, 0)
                for part, weights in zip(likelihood.parts, objective.weights, strict=True)
            ]
        self._logliks = np.array([term.loglik for term in terms])
        self._reads = np.array([is_moved[term.span].any(axis=0) for term in terms])
        labels = np.arange(coordinates.size)
        for read in self._reads[self._reads.any(axis=1)]:
            labels[np.isin(labels, labels[read])] = labels[read].min()
        self._of_coordinate = labels

    def holding(self, row: np.ndarray) -> tuple[Objective, np.ndarray, float]:
        """All that `row @ u` depends on: as an objective, a mask of coordinates, and the
        log-likelihood of the rest.
        """
        labels, whole = self._of_coordinate, self.objective
        own = np.isin(labels, labels[np.abs(row) > 1e-12 * np.abs(row).max()])
        if own.all() or not (is_read := self._reads[:, own].any(axis=1)).any():
            return whole, np.ones(len(own), dtype=bool), 0.0
        block = whole.of_parts(np.flatnonzero(is_read).tolist())
        block = replace(block, coordinates=whole.coordinates.only(own, self.u))
        return block, own, float(self._logliks[~is_read].sum())
