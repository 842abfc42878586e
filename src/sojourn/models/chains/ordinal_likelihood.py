"""The likelihood of cumulative logits, whose thresholds share some of their coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from sojourn.estimation.basis import Basis, independent_columns
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood, Part
from sojourn.kernels.logit import LogitRows
from sojourn.likelihoods.mapped import MappedPart, bare_layout, unwhitened
from sojourn.likelihoods.rows import RowDerivatives, RowPart, Wiring, pool, runs
from sojourn.likelihoods.steps import TransferStep
from sojourn.models.chains.gaps import Chains
from sojourn.models.chains.moves import Moves

_PART_ROWS = 16_384


def cell_probabilities(logits: np.ndarray) -> np.ndarray:
    """From the logits of being at or past each state but the first, (K - 1, ...) to (K, ...).

    A cell is negative where thresholds cross. As a product, it loses no digits near 0 or 1.
    """
    ones = np.ones((1, *logits.shape[1:]))
    cells = np.concatenate([ones, expit(logits)]) * np.concatenate([expit(-logits), ones])
    cells[1:-1] *= -np.expm1(np.diff(logits, axis=0))
    return np.asarray(cells)


class Thresholds(NamedTuple):
    """One design for all the thresholds: first the columns that each has for itself."""

    predictor: Predictor  # of all the coefficients, which are whitened together
    basis: Basis
    design: np.ndarray
    maps: np.ndarray  # (thresholds, rows of the design, working): each one's coefficients
    n_own: int  # the rows of the design whose coefficients differ between thresholds

    @classmethod
    def of(cls, keys: tuple[str, ...], own: np.ndarray, common: np.ndarray) -> "Thresholds":
        width, count = len(own), (len(keys) - len(common)) // len(own)
        basis, design = Basis.of(np.concatenate([own, common]))
        loadings = np.zeros((count, len(design), len(keys)))
        for threshold, each in enumerate(loadings):
            each[:, threshold * width : (threshold + 1) * width] = basis.loadings[:, :width]
            each[:, count * width :] = basis.loadings[:, width:]
        stacked = loadings.reshape(-1, len(keys)) / np.sqrt(count)
        q, r, kept = independent_columns(stacked, 1e-12 * np.linalg.norm(stacked, axis=0))
        maps, whitening = np.sqrt(count) * q.reshape(count, len(design), -1), np.zeros(r.shape)
        whitening[:, kept] = np.linalg.inv(r[:, kept]).T
        reach, mean = (basis.reach @ np.abs(maps)).max(axis=0), (basis.mean @ maps).mean(axis=0)
        whole = Basis(np.zeros(len(keys)), whitening, r, reach, mean, False)
        n_own = int(np.count_nonzero(basis.whitening[:, :width].any(axis=0)))
        return cls(
            Predictor("the outcome", keys, whole, quantity="odds"), basis, design, maps, n_own
        )


def ordinal_likelihood(
    moves: Moves, thresholds: Thresholds, origins: np.ndarray, own_by_origin: bool
) -> Likelihood:
    """The design has the direct transitions, and then the unseen steps once for each of `origins`.

    `own_by_origin` says that the thresholds' own columns depend on the previous state.
    """
    direct = moves.is_direct
    outcomes = moves.lagged(0)[direct]
    columns = [outcomes, *thresholds.design[:, : len(outcomes)]]
    alike, kind = (len(outcomes) and pool(columns)) or (np.arange(len(outcomes)),) * 2
    one, two = (Wiring(bare_layout([thresholds.basis] * count)) for count in (1, 2))
    parts, terms = list[Part](), [np.flatnonzero(direct)]
    order = np.argsort(outcomes[alike], kind="stable")
    held, records = alike[order], np.argsort(order)[kind]
    for state in np.unique(outcomes[held]).tolist():
        rows, maps = held[outcomes[held] == state], thresholds.maps[max(state - 1, 0) : state + 1]
        for run in runs(len(rows), _PART_ROWS):
            design = [thresholds.design.take(rows[run], axis=1)]
            if len(maps) == 2:
                part = RowPart(two, design, _between)
            else:
                part = RowPart(
                    one, design, LogitRows(np.full((1, len(rows[run])), 1.0 * (state > 0)))
                )
            parts.append(MappedPart(part, np.concatenate(maps)))
    if not direct.all():
        chains = Chains.across(moves, ~direct)
        designs = np.split(thresholds.design[:, len(outcomes) :], len(origins), axis=1)
        examples, kinds = chains.distinct(designs)
        parts += _unseen_parts(chains, examples, thresholds, designs, origins, own_by_origin)
        terms.append(np.flatnonzero(~direct & moves.begins_known))
        records = np.append(records, len(held) + kinds)
    return Likelihood(
        Layout([thresholds.predictor]),
        parts,
        moves.subject[np.concatenate(terms)],
        _start(moves, thresholds),
        records,
        concave=bool(direct.all()),
        can_sample=False,
        rows=moves.terms(*terms),
    )


def _start(moves: Moves, thresholds: Thresholds) -> np.ndarray:
    """Near the observed logits after each state; or if those would cross, after all together."""
    size, maps = len(moves.states), thresholds.maps

    def logits(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        beyond = np.cumsum(counts[..., ::-1] + 0.5, axis=-1)[..., ::-1]
        upper, lower = beyond[..., 1:], beyond[..., :1] - beyond[..., 1:]
        return np.log(upper / lower), np.sqrt(upper * lower / beyond[..., :1])

    flat = logits(np.bincount(moves.lagged(0), minlength=size))[0] @ maps[:, 0] / len(maps)
    if thresholds.n_own > 1 or not moves.is_direct.all():
        return np.asarray(flat)
    origin = moves.lagged(1)
    counts = np.bincount(origin * size + moves.lagged(0), minlength=size**2).reshape(size, size)
    seen = np.flatnonzero(counts.any(axis=1))
    means = (origin == seen[:, None]) @ thresholds.design.T / counts[seen].sum(axis=1)[:, None]
    rows, (observed, weights) = np.einsum("oc,tcw->otw", means, maps), logits(counts[seen])
    misses = (weights * (observed - rows @ flat)).ravel()
    start = flat + np.linalg.lstsq((rows * weights[..., None]).reshape(len(misses), -1), misses)[0]
    return np.asarray(start if (np.diff(maps[:, 0] @ start) < 0).all() else flat)


def _between(logits: np.ndarray, order: int) -> RowDerivatives:
    """A state that lies between two thresholds."""
    (own, beyond), width = logits, logits[0] - logits[1]
    loglik = log_expit(own) + log_expit(-beyond) + np.log(-np.expm1(-width))
    if order == 0:
        return loglik, np.empty(0), np.empty(0)
    below, above, push = expit(-own), expit(beyond), 1 / np.expm1(width)
    bend = push * (1 + push)
    curvatures = [below * (below - 1) - bend, bend, above * (above - 1) - bend]
    return loglik, np.array([below + push, -above - push]), np.array(curvatures)


@dataclass(frozen=True, eq=False)
class _CumulativeStep(TransferStep):
    def matrices(self, predictors: np.ndarray) -> np.ndarray:
        size, origins = len(self.base), np.unique(self.source)
        logits = (self.mixing @ predictors).reshape(len(origins), size - 1, -1)
        matrices = np.repeat(self.base[..., None], predictors.shape[1], axis=2)
        matrices[origins] = cell_probabilities(logits.swapaxes(0, 1)).swapaxes(0, 1)
        return matrices


def _unseen_parts(
    chains: Chains,
    examples: np.ndarray,
    thresholds: Thresholds,
    designs: Sequence[np.ndarray],
    origins: np.ndarray,
    own_by_origin: bool,
) -> list[Part]:
    """A step's logit is a predictor of its threshold plus one of its origin."""
    maps, n_own, count = thresholds.maps, thresholds.n_own, len(thresholds.maps)
    origin, threshold = np.divmod(np.arange(len(origins) * count), count)
    bases, matrices, mapped = list[Basis](), [], list[np.ndarray]()

    def add(design: np.ndarray, each: np.ndarray) -> None:
        bases.extend([unwhitened(len(design))] * len(each))
        matrices.append(design)
        mapped.extend(each)

    for design in designs[: None if own_by_origin else 1]:
        add(design[:n_own], maps[:, :n_own])
    mixing = np.eye(len(bases))[threshold + own_by_origin * count * origin]
    if n_own < maps.shape[1]:
        for design in designs:
            add(design[n_own:], maps[:1, n_own:])
        mixing = np.hstack([mixing, np.eye(len(origins))[origin]])
    step = _CumulativeStep(origins[origin], threshold + 1, threshold, np.eye(count + 1), mixing)
    parts = chains.parts(bare_layout(bases), matrices, step, examples)
    return [MappedPart(part, np.concatenate(mapped)) for part in parts]
