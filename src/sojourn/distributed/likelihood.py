"""A likelihood whose parts stay on the workers of a cluster. Only sums travel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sojourn.distributed.shards import Shards
from sojourn.estimation.likelihood import Derivatives, Likelihood, summed


class RemotePart(NamedTuple):
    future: Any  # of a Likelihood
    size: int  # its records
    units: slice  # where its units lie among all units


@dataclass(frozen=True, eq=False, kw_only=True)
class RemoteLikelihood(Likelihood):
    parts: Sequence[Any]  # of RemotePart
    client: Any

    is_local = False

    @cached_property
    def _shards(self) -> Shards:
        return Shards(self.client, [part.future for part in self.parts])

    @cached_property
    def n_units(self) -> int:
        return int(self.parts[-1].units.stop)

    def _split(self, by_unit: np.ndarray | None) -> list[np.ndarray | None]:
        return [None if by_unit is None else by_unit[part.units] for part in self.parts]

    def is_present(self, n_units: int) -> np.ndarray:
        sizes = [part.units.stop - part.units.start for part in self.parts]
        return np.concatenate(self._shards.gather(Likelihood.is_present, sizes))

    def record_weights(self, unit_weights: np.ndarray | None = None) -> list[Any]:
        return list(self._shards.map(Likelihood.record_weights, self._split(unit_weights)).futures)

    def evaluate(self, working: np.ndarray, weights: Sequence[Any], order: int) -> Derivatives:
        terms = self._shards.gather(partial(_evaluate, working, order), weights)
        with np.errstate(all="ignore"):
            return summed(terms, self.layout.size, order)

    def grouped_scores(
        self, working: np.ndarray, group: np.ndarray, unit_weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        logliks, scores = np.zeros(group.max() + 1), np.zeros((group.max() + 1, self.layout.size))
        pieces = self._shards.gather(
            partial(_grouped, working), self._split(group), self._split(unit_weights)
        )
        for groups, loglik, score in pieces:
            logliks[groups] += loglik
            scores[groups] += score
        return logliks, scores

    def score_root(
        self, working: np.ndarray, group: np.ndarray | None, unit_weights: np.ndarray | None
    ) -> np.ndarray:
        if group is not None:
            return super().score_root(working, group, unit_weights)
        return np.vstack(
            self._shards.gather(partial(_score_root, working), self._split(unit_weights))
        )


def _evaluate(working: np.ndarray, order: int, own: Likelihood, weights: Any) -> Derivatives:
    return own.evaluate(working, weights, order)


def _grouped(working: np.ndarray, own: Likelihood, group: np.ndarray, weights: Any) -> Any:
    groups, codes = np.unique(group, return_inverse=True)
    return groups, *own.grouped_scores(working, codes, weights)


def _score_root(working: np.ndarray, own: Likelihood, weights: Any) -> np.ndarray:
    return own.score_root(working, None, weights)
