"""The likelihood of a semi-Markov regression, put together state by state."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from sojourn.data.bouts import Bouts
from sojourn.data.graph import ARROW
from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.indicators import columns_of_design
from sojourn.likelihoods.rows import RowKernel, RowPart, Wiring, pool, rows_in_a_part, runs
from sojourn.models.bouts.grid import Ages
from sojourn.models.bouts.kernels import Destinations, ExactExit, GridExits
from sojourn.processes.semi_markov.families import FAMILIES, DurationFamily, SplineFamily

_SAMPLE = 2000  # bouts from which a starting shape is found


@dataclass(frozen=True)
class StateModel:
    """How one state is modelled. `transitions` are its exits.

    Each hazard has the state's `family`, unless it has one of `families`; and a spline has `knots`.
    """

    state: str
    family: str
    minimum: float
    transitions: tuple[str, ...]
    proportional: bool
    families: tuple[str, ...] = ()
    knots: tuple[tuple[float, ...], ...] = ()

    @property
    def hazards(self) -> tuple[str, ...]:
        """The equations for lengths."""
        return (self.state,) if self.proportional else self.transitions

    @property
    def odds(self) -> tuple[str, ...]:
        """The equations for destinations."""
        return self.transitions[1:] if self.proportional else ()

    @property
    def family_names(self) -> dict[str, str]:
        return dict(zip(self.hazards, self.families or repeat(self.family), strict=False))

    @property
    def laws(self) -> dict[str, DurationFamily]:
        """The family of each hazard."""
        each = zip(self.family_names.items(), self.knots or repeat(()), strict=False)
        return {n: SplineFamily.at(knots) if knots else FAMILIES[own] for (n, own), knots in each}

    @property
    def is_memoryless(self) -> bool:
        return set(self.family_names.values()) == {"exponential"}

    @property
    def extras(self) -> dict[str, str]:
        """The hazard that each shape or the like belongs to, by key."""
        return {f"{name}:{own}": name for name, law in self.laws.items() for own in law.extras}

    @property
    def has_memory(self) -> bool:
        """Whether the hazards change with the time in the state."""
        return bool(self.minimum or self.extras)


@dataclass(frozen=True, eq=False)
class _Block:
    """Predictors that share a kernel, the bouts that it covers, and what it reads of them."""

    predictors: list[Predictor]
    start: Sequence[float]
    rows: np.ndarray
    responses: list[np.ndarray]
    kernel: Callable[[np.ndarray], RowKernel]  # for some positions in `rows`


def bout_likelihood(
    bouts: Bouts, models: Sequence[StateModel], ages: Ages, designs: Designs
) -> Likelihood:
    predictors = {predictor.name: predictor for predictor in designs.predictors}
    bases = dict.fromkeys(predictor.basis for predictor in designs.predictors)
    matrices = dict(zip(bases, designs.matrices, strict=True))
    blocks = [block for model in models for block in _blocks(model, bouts, ages, predictors)]
    layout = Layout([predictor for block in blocks for predictor in block.predictors])
    parts, records, first, count = [], [], 0, 0
    for block in blocks:
        wiring = Wiring(layout, slice(first, first := first + len(block.predictors)))
        ones = np.ones((1, len(block.rows)))
        own = [
            matrices[b].take(block.rows, axis=1) if b in matrices else ones for b in wiring.bases
        ]
        pooled = pool(
            [*block.responses, *(row for matrix in own for row in columns_of_design(matrix))]
        )
        examples, kinds = pooled or (np.arange(len(block.rows)),) * 2
        for run in runs(len(examples), rows_in_a_part(len(block.predictors), 24576, 64)):
            chosen = [matrix.take(examples[run], axis=1) for matrix in own]
            parts.append(RowPart(wiring, chosen, block.kernel(examples[run])))
        records.append(count + kinds)
        count += len(examples)
    rows = np.concatenate([block.rows for block in blocks])
    return Likelihood(
        layout,
        parts,
        bouts.record[rows],
        layout.flat_start([level for block in blocks for level in block.start]),
        None if count == len(rows) else np.concatenate(records),
        concave=True,  # in some other parameters, so that there is no second maximum to look for
        can_sample=len(parts) >= 16 * len(blocks),  # or a sample would miss some exits
        rows=rows,
    )


def _blocks(
    model: StateModel, bouts: Bouts, all_ages: Ages, predictors: Mapping[str, Predictor]
) -> Iterator[_Block]:
    laws, in_state = model.laws, bouts.codes == bouts.states.index(model.state)
    rows = np.flatnonzero(in_state & (bouts.complete | (all_ages.reached > all_ages.entry)))
    ages, constant = all_ages.take(rows), Basis.constant()
    targets = [bouts.states.index(name.partition(ARROW)[2]) for name in model.transitions]
    moves = bouts.destination[rows] == np.array(targets)[:, None]
    events = moves.any(axis=0, keepdims=True) if model.proportional else moves
    exits = []
    for (name, family), event in zip(laws.items(), events, strict=True):
        start = _start(family, ages, event)[: 1 + len(family.extras)]
        level, *scales = family.scales(_sampled_logs(ages, ages.reached[event]), start)
        quantity = "hazard" if family.ratio == "hazard" else "length"
        own = [replace(predictors[name], quantity=quantity, scale=level)]
        for (extra, link), scale in zip(family.extras.items(), scales, strict=True):
            own.append(Predictor(name, (f"{name}:{extra}",), constant, link, extra, scale))
        kernel = partial(_on_rows, ExactExit, family, ages, event)
        exits.append(_Block(own, start, rows, [*ages[:2], event], kernel))
    if ages.step:
        yield _Block(
            [predictor for block in exits for predictor in block.predictors],
            [level for block in exits for level in block.start],
            rows,
            [*ages[:2], *events],
            partial(_on_rows, GridExits, list(laws.values()), ages, events),
        )
    else:
        yield from exits
    if model.odds:
        chosen = moves[:, events[0]]
        yield _Block(
            [replace(predictors[name], quantity="odds") for name in model.odds],
            np.log(chosen[1:].sum(axis=1) / chosen[0].sum()),
            rows[events[0]],
            list(chosen),
            lambda some: Destinations(chosen[:, some]),
        )


def _on_rows(kind: Any, family: object, ages: Ages, events: np.ndarray, some: np.ndarray) -> Any:
    return kind(family, ages.take(some), events[..., some])


def _sampled_logs(ages: Ages, reached: np.ndarray) -> np.ndarray:
    middles = reached[:: 1 + len(reached) // _SAMPLE] + ages.step / 2
    return np.log(np.maximum(middles, max(ages.step / 4, 1e-300)))


def _start(family: DurationFamily, ages: Ages, event: np.ndarray) -> tuple[float, ...]:
    """Parameters like those of a rough Weibull fit with no covariates."""
    events, shape = np.flatnonzero(event), 1.0
    u, ended = _sampled_logs(ages, ages.reached), _sampled_logs(ages, ages.reached[events]).mean()
    top = u.max()
    for _ in range(4 * bool(family.extra_name)):  # Newton's method on the log of the shape
        weights = np.exp(shape * (u - top))
        mean = weights @ u / weights.sum()
        spread = weights @ (u - mean) ** 2 / weights.sum()
        change = (1 - shape * (mean - ended)) / (1 + shape**2 * spread)
        shape *= np.exp(np.clip(change, -0.7, 0.7))
    before = (ages.entry[:: 1 + len(event) // _SAMPLE] / np.exp(top)) ** shape
    exposure = max((np.exp(shape * (u - top)) - before).mean(), 1e-300)
    return family.like_weibull(top + np.log(exposure * len(event) / len(events)) / shape, shape)
