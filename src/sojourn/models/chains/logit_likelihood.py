"""The likelihood of a transition regression: one multinomial logit for each history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.data.graph import ARROW
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.estimation.basis import Basis, Spread
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood, Part
from sojourn.formulas.design import ByLevel, Encoder, learn, learn_by_level
from sojourn.formulas.equations import Equation
from sojourn.formulas.parsing import parse
from sojourn.formulas.screening import screen
from sojourn.kernels.logit import LogitRows
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.indicators import (
    Design,
    IndicatorDesign,
    columns_of_design,
    whitened_by_level,
)
from sojourn.likelihoods.mapped import MappedPart
from sojourn.likelihoods.rows import RowKernel, RowPart, Wiring, pool, rows_in_a_part, runs
from sojourn.likelihoods.steps import DiscreteStep, mixed_hessian
from sojourn.models.chains.gaps import Chains, has_other_roots
from sojourn.models.chains.moves import Moves
from sojourn.threads import parallel_map

_PART_ROWS = 16_384


class FromState(NamedTuple):
    """A history, the state that odds are against, and a formula for each other that may follow."""

    name: str
    reference: int
    formulas: dict[int, str]


class _Block(NamedTuple):
    """An origin's share of the model. Its records are its distinct rows, and come in `runs`."""

    origin: FromState
    predictors: list[Predictor]
    outcomes: np.ndarray  # of the records: 0 for the reference, and then as the formulas run
    records: np.ndarray | None  # of each of the origin's rows, if any are pooled
    tally: np.ndarray  # of the rows' outcomes
    runs: list[slice]
    # Whitened: by basis (any shared one last), and then by run (any unseen steps last).
    designs: list[list[Design]]


class _Levelled(NamedTuple):
    """A design with a factor of many levels, which is whitened already."""

    basis: Basis
    design: IndicatorDesign


_Coded = np.ndarray | _Levelled


def logit_likelihood(
    origins: Sequence[FromState],
    moves: Moves,
    shared: str | None,
    table: Table,
    kinds: np.ndarray,
) -> tuple[Likelihood, tuple[Equation, ...], list[int]]:
    """The likelihood, its equations, and the states that the last of them give shared effects.

    `table` has a row for each transition, and then one for each step of those that are not direct.
    """
    states, outcomes, subject = moves.states, moves.lagged(0), moves.subject
    direct = np.flatnonzero(moves.is_direct)
    by_kind = direct[
        np.argsort(kinds[direct].astype(np.min_scalar_type(len(origins))), kind="stable")
    ]
    members = np.split(by_kind, np.cumsum(np.bincount(kinds[direct], minlength=len(origins)))[:-1])
    # An unseen step may be from any origin, so its row follows each one's own.
    unseen = np.arange(len(outcomes), len(table))
    live = [
        (origin, np.append(rows, unseen))
        for origin, rows in zip(origins, members, strict=True)
        if origin.formulas
    ]
    encoders, designs = {}, {}
    for text in dict.fromkeys(text for origin, _ in live for text in origin.formulas.values()):
        users = {o.name: rows for o, rows in live if text in o.formulas.values()}
        encoders[text], designs[text] = _learned(text, table, users)
    sharing, common = _sharing(shared, table, live, states)

    blocks, equations = [], []
    for origin, rows in live:
        names = [origin.name + ARROW + states[j] for j in origin.formulas]
        own = [
            _equation(n, encoders[t]) for n, t in zip(names, origin.formulas.values(), strict=True)
        ]
        raw = {
            text: designs[text].pop(origin.name) for text in dict.fromkeys(origin.formulas.values())
        }
        numbers = np.zeros(len(states), dtype=np.int16)
        numbers[list(origin.formulas)] = np.arange(1, len(own) + 1)
        seen = numbers[outcomes[rows[: len(rows) - len(unseen)]]]
        blocks.append(_block(origin, own, raw, seen, common.get(origin.name)))
        equations += own
    layout = Layout([*(p for b in blocks for p in b.predictors), *(p for _, p in sharing.values())])

    parts, records, levels = [], [], []
    first = done = 0
    is_pooled = len(unseen) or any(block.records is not None for block in blocks)
    for block in blocks:
        parts += _parts(block, layout, first, list(sharing))
        size = len(block.outcomes)
        if is_pooled:
            records.append(done + (np.arange(size) if block.records is None else block.records))
        first, done = first + len(block.predictors), done + size
        levels += np.log((block.tally[1:] + 0.5) / (block.tally[0] + 0.5)).tolist()
    terms = [rows[: len(rows) - len(unseen)] for _, rows in live]
    suspect = None
    if len(unseen):
        by_basis = {
            basis: z[-1]
            for block in blocks
            for basis, z in zip(
                dict.fromkeys(p.basis for p in block.predictors), block.designs, strict=False
            )
        }
        bases = list(by_basis.values())
        bases += [blocks[0].designs[-1][-1]] if sharing else []
        chains = Chains.across(moves, ~moves.is_direct)
        step, (examples, alike) = (
            _unseen_step(origins, states, list(sharing)),
            chains.distinct(bases),
        )
        parts += chains.parts(layout, bases, step, examples)
        terms.append(np.flatnonzero(~moves.is_direct & moves.begins_known))
        records.append(done + alike)
        levels = crude_logits(step, moves.lagged(1), outcomes, moves.steps).tolist()
        suspect = partial(is_fast, step, layout, moves.usual_steps)
    likelihood = Likelihood(
        layout,
        parts,
        subject[np.concatenate(terms)],
        layout.flat_start(levels + [0.0] * len(sharing)),
        np.concatenate(records) if is_pooled else None,
        concave=not len(unseen),
        can_sample=not len(unseen),
        suspect=suspect,
        rows=moves.terms(*terms),
    )
    return likelihood, (*equations, *(e for e, _ in sharing.values())), list(sharing)


def crude_logits(
    step: DiscreteStep, first: np.ndarray, last: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """As if each gap held one move at most, and none is far below the commonest from its state."""
    size = len(step.reference)
    counts = np.bincount(first * size + last, None, size**2).reshape(size, size) + 0.5
    moved = counts[step.source, step.target]
    moved = np.maximum(moved, 0.05 * np.bincount(step.source, moved, size)[step.source])
    against = counts[np.arange(size), step.reference] + np.bincount(first, steps - 1, size) + 4.5
    return np.asarray(np.log(moved / against[step.source]))


def is_fast(step: DiscreteStep, layout: Layout, steps: float, working: np.ndarray) -> bool:
    pairs = zip(layout.predictors, layout.spans[: step.mixing.shape[1]], strict=False)
    levels = np.array([[working[span] @ p.basis.mean] for p, span in pairs])
    return has_other_roots(step.matrices(levels)[..., 0], steps)


def _unseen_step(
    origins: Sequence[FromState], states: tuple[str, ...], sharing: list[int]
) -> DiscreteStep:
    reference = np.arange(len(states))
    for origin in origins:
        reference[states.index(origin.name)] = origin.reference
    source, target = np.array([(states.index(o.name), j) for o in origins for j in o.formulas]).T
    return DiscreteStep(
        source, target, reference, shared_mixing(reference[source], target, sharing)
    )


def shared_mixing(reference: np.ndarray, target: np.ndarray, sharing: list[int]) -> np.ndarray:
    """A transition's log odds gain the shared effect on its state, less that on the reference."""
    effects = 1.0 * np.equal.outer(target, sharing) - np.equal.outer(reference, sharing)
    return np.hstack([np.eye(len(target)), effects])


def _equation(name: str, encoder: Encoder) -> Equation:
    return Equation(name, tuple(f"{name}:{term}" for term in encoder.names), encoder)


def _learned(
    text: str, table: Table, users: dict[str, np.ndarray]
) -> tuple[Encoder, dict[str, _Coded]]:
    """One coding of a formula for all the origins that use it, and each one's design."""
    rows, cuts = _stacked(users)
    encoder, design = learn_by_level(parse(text), table.take(rows))
    if not isinstance(design, ByLevel):
        return encoder, dict(zip(users, np.split(design, cuts, axis=1), strict=True))
    # An origin may lack some levels, so all are whitened together.
    basis, whitened = whitened_by_level(*design)
    each = zip(users, np.split(np.arange(len(rows)), cuts), strict=True)
    return encoder, {name: _Levelled(basis, whitened.take(own, 1)) for name, own in each}


def _stacked(users: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """All the origins' rows, and where to split them."""
    return np.concatenate([*users.values()]), np.cumsum([len(own) for own in users.values()])[:-1]


def _sharing(
    text: str | None,
    table: Table,
    live: list[tuple[FromState, np.ndarray]],
    states: tuple[str, ...],
) -> tuple[dict[int, tuple[Equation, Predictor]], dict[str, np.ndarray]]:
    """An equation for each state but the first that moves lead to, and each origin's design."""
    if text is None:
        return {}, {}
    users = {origin.name: rows for origin, rows in live}
    rows, cuts = _stacked(users)
    reached = sorted({j for origin, _ in live for j in (origin.reference, *origin.formulas)})[1:]
    made = shared_designs({f"to {states[j]}": text for j in reached}, table.take(rows))
    return (
        dict(zip(reached, zip(made.equations, made.predictors, strict=True), strict=True)),
        dict(zip(users, np.split(made.matrices[0], cuts, axis=1), strict=True)),
    )


def shared_designs(formulas: Mapping[str, str], table: Table) -> Designs[np.ndarray]:
    """For equations with one formula. They have no intercept, as each origin has its own."""
    (text,) = set(formulas.values())
    screen(parse(text), table)
    encoder, design = learn(parse(text), table)
    if not design[1:].any():
        raise DataError(f"Every term of {text!r} is 0 in the rows used.")
    basis, whitened = Basis.of(design[1:])
    equations = tuple(_equation(name, encoder.without_intercept()) for name in formulas)
    predictors = tuple(Predictor(e.name, e.keys, basis, quantity="odds") for e in equations)
    return Designs(equations, predictors, (whitened,))


def _block(
    origin: FromState,
    equations: list[Equation],
    designs: dict[str, _Coded],
    outcomes: np.ndarray,
    common: np.ndarray | None,
) -> _Block:
    shared = [] if common is None else [common]
    plain = [own.design if isinstance(own, _Levelled) else own for own in designs.values()]
    count, total = len(outcomes), plain[0].shape[1]
    columns = (row[:count] for matrix in [*plain, *shared] for row in columns_of_design(matrix))
    pooled = pool([outcomes, *columns]) if count else None
    examples, records = pooled or (slice(None), None)
    tally = np.bincount(outcomes, minlength=len(equations) + 1)
    outcomes = outcomes[examples]
    most = rows_in_a_part(len(equations), _PART_ROWS)
    spans = own = runs(len(outcomes), most) if count else []
    if total > count:
        spans = [*own, slice(len(outcomes), None)]
        examples = np.append(np.arange(count)[examples], np.arange(count, total))
    whitened: dict[str, tuple[Basis, list[Design]]] = {}
    for text, design in designs.items():
        if isinstance(design, _Levelled):
            rows = np.arange(total)[examples]
            whitened[text] = design.basis, [design.design.take(rows[run], 1) for run in spans]
        elif not design[0].any() and not design.any():
            raise DataError(f"Every term of {text!r} is 0 in the rows from {origin.name!r}.")
        else:
            whitened[text] = _whitened(design[:, examples], spans)
    predictors = [
        Predictor(equation.name, equation.keys, whitened[text][0], quantity="odds")
        for equation, text in zip(equations, origin.formulas.values(), strict=True)
    ]
    pieces = [piece for _, piece in whitened.values()]
    pieces += [[z[:, run].copy() for run in spans] for z in (z[:, examples] for z in shared)]
    return _Block(origin, predictors, outcomes, records, tally, own, pieces)


def _whitened(design: np.ndarray, own: list[slice]) -> tuple[Basis, list[Design]]:
    """`Basis.of`, a run at a time: that needs no second copy, and threads can share it."""
    basis = Basis.spanning(Spread.merged(parallel_map(lambda run: Spread.of(design[:, run]), own)))
    measured = parallel_map(lambda run: basis.measured_on(design[:, run]), own)
    reach = np.max([part.reach for part, _ in measured], axis=0)
    return replace(basis, reach=reach), [piece for _, piece in measured]


def _parts(block: _Block, layout: Layout, first: int, sharing: list[int]) -> list[Part]:
    size, total = len(block.predictors), len(layout.predictors)
    kernels = [LogitRows.of_outcomes(block.outcomes[run], size) for run in block.runs]
    pieces = list(zip(zip(*block.designs, strict=True), kernels, strict=False))
    if not sharing:
        wiring = Wiring(layout, slice(first, first + size))
        return [RowPart(wiring, designs, kernel) for designs, kernel in pieces]
    chosen = [*range(first, first + size), *range(total - len(sharing), total)]
    wiring = Wiring(Layout([layout.predictors[p] for p in chosen]))
    selection = np.eye(layout.size)[np.r_[tuple(layout.spans[p] for p in chosen)]]
    mixing = shared_mixing(
        np.array([block.origin.reference]), np.array([*block.origin.formulas]), sharing
    )
    return [
        MappedPart(RowPart(wiring, designs, _Mixed(kernel, mixing)), selection)
        for designs, kernel in pieces
    ]


@dataclass(frozen=True, eq=False)
class _Mixed:
    """A kernel whose own predictors are `mixing @ predictors`."""

    kernel: RowKernel
    mixing: np.ndarray

    def __call__(
        self, predictors: np.ndarray, order: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        loglik, slopes, curvatures = self.kernel(self.mixing @ predictors, order)
        if order > 1:
            curvatures = mixed_hessian(self.mixing, curvatures)
        return loglik, self.mixing.T @ slopes if order else slopes, curvatures
