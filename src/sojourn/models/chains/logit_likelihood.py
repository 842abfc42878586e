"""The likelihood of a transition regression: one multinomial logit for each history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sojourn.data.graph import ARROW
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.estimation.basis import Basis, Spread
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Derivatives, Likelihood, Part
from sojourn.formulas.design import Encoder, learn
from sojourn.formulas.equations import Equation
from sojourn.formulas.parsing import parse
from sojourn.kernels.logit import LogitRows
from sojourn.likelihoods.rows import RowKernel, RowPart, Wiring, pool, rows_in_a_part, runs
from sojourn.likelihoods.steps import DiscreteStep, Step
from sojourn.models.chains.gaps import Gaps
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
    designs: list[list[np.ndarray]]


def logit_likelihood(
    origins: Sequence[FromState],
    moves: Moves,
    shared: str | None,
    table: Table,
    kinds: np.ndarray,
    gaps: Gaps | None,
) -> tuple[Likelihood, tuple[Equation, ...], list[int]]:
    """The likelihood, its equations, and the states that the last of them give shared effects."""
    states, outcomes, subject = moves.states, moves.lagged(0), moves.subject
    direct = np.flatnonzero(moves.is_direct)
    by_kind = direct[
        np.argsort(kinds[direct].astype(np.min_scalar_type(len(origins))), kind="stable")
    ]
    members = np.split(by_kind, np.cumsum(np.bincount(kinds[direct], minlength=len(origins)))[:-1])
    # An unseen step may be from any origin, so its row follows each one's own.
    unseen = direct[:0] if gaps is None else gaps.rows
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
    is_pooled = any(block.records is not None for block in blocks)
    for block in blocks:
        parts += _parts(block, layout, first, list(sharing))
        size = len(block.outcomes)
        if is_pooled:
            records.append(done + (np.arange(size) if block.records is None else block.records))
        first, done = first + len(block.predictors), done + size
        stays = block.tally[0] + (0.5 if gaps is None else 5.0)
        levels += np.log((block.tally[1:] + 0.5) / stays).tolist()
    units = [subject[rows[: len(rows) - len(unseen)]] for _, rows in live]
    if gaps is not None:
        bases = [
            z[-1] for block in blocks for z in block.designs[: len(block.designs) - bool(sharing)]
        ]
        bases += [blocks[0].designs[-1][-1]] if sharing else []
        parts += gaps.parts(layout, bases, _unseen_step(origins, states, list(sharing)))
        units.append(subject[~moves.is_direct])
        records.append(done + np.arange(len(gaps.steps)))
    likelihood = Likelihood(
        layout,
        parts,
        np.concatenate(units),
        layout.flat_start(levels + [0.0] * len(sharing)),
        np.concatenate(records) if is_pooled else None,
        concave=gaps is None,
        can_sample=gaps is None,
    )
    return likelihood, (*equations, *(e for e, _ in sharing.values())), list(sharing)


def _unseen_step(origins: Sequence[FromState], states: tuple[str, ...], sharing: list[int]) -> Step:
    reference = np.arange(len(states))
    for origin in origins:
        reference[states.index(origin.name)] = origin.reference
    source, target = np.array([(states.index(o.name), j) for o in origins for j in o.formulas]).T
    return DiscreteStep(source, target, reference, _mixing(reference[source], target, sharing))


def _mixing(reference: np.ndarray, target: np.ndarray, sharing: list[int]) -> np.ndarray:
    """A transition's log odds gain the shared effect on its state, less that on the reference."""
    effects = 1.0 * np.equal.outer(target, sharing) - np.equal.outer(reference, sharing)
    return np.hstack([np.eye(len(target)), effects])


def _equation(name: str, encoder: Encoder) -> Equation:
    return Equation(name, tuple(f"{name}:{term}" for term in encoder.names), encoder)


def _learned(
    text: str, table: Table, users: dict[str, np.ndarray]
) -> tuple[Encoder, dict[str, np.ndarray]]:
    """One coding of a formula for all the origins that use it, and each one's design."""
    encoder, design = learn(parse(text), table.take(np.concatenate(list(users.values()))))
    cuts = np.cumsum([len(rows) for rows in users.values()])[:-1]
    return encoder, dict(zip(users, np.split(design, cuts, axis=1), strict=True))


def _sharing(
    text: str | None,
    table: Table,
    live: list[tuple[FromState, np.ndarray]],
    states: tuple[str, ...],
) -> tuple[dict[int, tuple[Equation, Predictor]], dict[str, np.ndarray]]:
    """An equation for each state but the first that moves lead to, and each origin's design."""
    if text is None:
        return {}, {}
    encoder, designs = _learned(text, table, {origin.name: rows for origin, rows in live})
    # Each origin has its own intercept.
    encoder = encoder.without_intercept()
    design = np.concatenate([part[1:] for part in designs.values()], axis=1)
    if not design.any():
        raise DataError(f"Every term of {text!r} is 0 in the rows used.")
    basis, whitened = Basis.of(design)
    reached = sorted({j for origin, _ in live for j in (origin.reference, *origin.formulas)})
    equations = {j: _equation(f"to {states[j]}", encoder) for j in reached[1:]}
    cuts = np.cumsum([len(rows) for _, rows in live])[:-1]
    return (
        {j: (e, Predictor(e.name, e.keys, basis, quantity="odds")) for j, e in equations.items()},
        dict(zip(designs, np.split(whitened, cuts, axis=1), strict=True)),
    )


def _block(
    origin: FromState,
    equations: list[Equation],
    designs: dict[str, np.ndarray],
    outcomes: np.ndarray,
    common: np.ndarray | None,
) -> _Block:
    shared = [] if common is None else [common]
    count, total = len(outcomes), next(iter(designs.values())).shape[1]
    columns = (row[:count] for matrix in [*designs.values(), *shared] for row in matrix)
    pooled = pool([outcomes, *columns]) if count else None
    examples, records = pooled or (slice(None), None)
    tally = np.bincount(outcomes, minlength=len(equations) + 1)
    outcomes = outcomes[examples]
    most = rows_in_a_part(len(equations), _PART_ROWS)
    spans = own = runs(len(outcomes), most) if count else []
    if total > count:
        spans = [*own, slice(len(outcomes), None)]
        examples = np.append(np.arange(count)[examples], np.arange(count, total))
    whitened = {}
    for text, design in designs.items():
        if not design[0].any() and not design.any():
            raise DataError(f"Every term of {text!r} is 0 in the rows from {origin.name!r}.")
        whitened[text] = _whitened(design[:, examples], spans)
    predictors = [
        Predictor(equation.name, equation.keys, whitened[text][0], quantity="odds")
        for equation, text in zip(equations, origin.formulas.values(), strict=True)
    ]
    pieces = [piece for _, piece in whitened.values()]
    pieces += [[z[:, run].copy() for run in spans] for z in (z[:, examples] for z in shared)]
    return _Block(origin, predictors, outcomes, records, tally, own, pieces)


def _whitened(design: np.ndarray, own: list[slice]) -> tuple[Basis, list[np.ndarray]]:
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
    slots = np.r_[tuple(layout.spans[p] for p in chosen)]
    mixing = _mixing(
        np.array([block.origin.reference]), np.array([*block.origin.formulas]), sharing
    )
    return [
        _Scattered(RowPart(wiring, designs, _Mixed(kernel, mixing)), slots)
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
            (a, b), (i, j) = (np.tril_indices(size) for size in self.mixing.shape)
            left, right = self.mixing.T[i], self.mixing.T[j]
            curvatures = (
                left[:, a] * right[:, b] + (a != b) * left[:, b] * right[:, a]
            ) @ curvatures
        return loglik, self.mixing.T @ slopes if order else slopes, curvatures


@dataclass(frozen=True, eq=False)
class _Scattered:
    """A part whose coefficients are not one run of the model's, but those at `slots`."""

    part: Part
    slots: np.ndarray

    @property
    def size(self) -> int:
        return self.part.size

    def evaluate(self, working: np.ndarray, weights: np.ndarray, order: int) -> Derivatives:
        own = self.part.evaluate(working[self.slots], weights, order)
        gradient, hessian = np.zeros(len(working)), np.zeros((len(working) * (order > 1),) * 2)
        if order > 0:
            gradient[self.slots] = own.gradient
        if order > 1:
            hessian[np.ix_(self.slots, self.slots)] = own.hessian
        return Derivatives(own.loglik, gradient, hessian)

    def scores(self, working: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        loglik, own = self.part.scores(working[self.slots])
        scores = np.zeros((self.size, len(working)))
        scores[:, self.slots] = own
        return loglik, scores
