"""The rows under each baseline hazard of a Cox model, and its partial likelihood."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sojourn.data.bouts import Bouts
from sojourn.data.graph import edges
from sojourn.data.labels import matching
from sojourn.data.spans import spread
from sojourn.errors import DataError, ModelError
from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Layout, Predictor
from sojourn.estimation.likelihood import Likelihood
from sojourn.formulas.design import INTERCEPT
from sojourn.formulas.equations import Equation
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.indicators import Design
from sojourn.likelihoods.partial import PartialByLevel, PartialLikelihood
from sojourn.likelihoods.risk_sets import RiskSets
from sojourn.wording import choices, listed

Varying = Mapping[str, str | tuple[float, ...]]  # by term: "log", or the times of its steps


@dataclass(frozen=True)
class TimeEffect:
    """A column of a transition's design times the log of time, or else within a period."""

    key: str
    transition: str
    column: str
    period: tuple[float, float] | None

    def factor(self, times: np.ndarray) -> np.ndarray:
        if self.period is None:
            return np.asarray(np.log(times))
        return np.asarray(1.0 * ((self.period[0] < times) & (times <= self.period[1])))


class Stack(NamedTuple):
    """Transitions with one baseline. Their columns are `centre + loadings' z` for the part's z."""

    transitions: tuple[str, ...]
    part: PartialLikelihood
    rows: np.ndarray  # the stay that each row of the part belongs to
    times: tuple[np.ndarray, np.ndarray]  # between which it is at risk
    keys: tuple[str, ...]
    loadings: np.ndarray
    centre: np.ndarray


@dataclass(frozen=True, eq=False)
class StackedLikelihood(Likelihood):
    stacks: Sequence[Stack] = field(kw_only=True)  # of the parts; those with no terms come last
    risk: "AtRisk" = field(kw_only=True)


class AtRisk(NamedTuple):
    """Each stay is at risk on (entry, end] in its stratum, with the weight that the fit gives."""

    bouts: Bouts
    entry: np.ndarray
    end: np.ndarray
    stratum: np.ndarray | None
    weights: np.ndarray | None
    efron: bool
    # From the rows in order and which end in the event, where the risk sets are not the usual.
    sets: Callable[[np.ndarray, np.ndarray], RiskSets] | None = None

    def ordered(self, rows: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.argsort(end) if self.stratum is None else np.lexsort((end, self.stratum[rows]))

    def of_state(self, state: int) -> np.ndarray:
        bouts = self.bouts
        rows = np.flatnonzero((bouts.codes == state) & (bouts.complete | (self.end > self.entry)))
        return rows[self.ordered(rows, self.end[rows])]


class _Columns(NamedTuple):
    """A whitened design with the intercept taken out, since the baseline takes its place."""

    basis: Basis
    centre: np.ndarray
    matrix: Design

    @classmethod
    def of(cls, basis: Basis, matrix: Design) -> "_Columns":
        rest = basis.whitening[1:, 1:], basis.loadings[1:, 1:], basis.reach[1:], basis.mean[1:]
        own = matrix[1:] if isinstance(matrix, np.ndarray) else matrix
        return cls(Basis(basis.centre[1:], *rest, False), basis.loadings[0, 1:], own)


class _Rows(NamedTuple):
    """A stack before it has its place among the coefficients."""

    transitions: tuple[str, ...]
    keys: tuple[str, ...]
    columns: _Columns
    rows: np.ndarray
    times: tuple[np.ndarray, np.ndarray]
    event: np.ndarray
    n_timed: int = 0

    def placed(self, risk: AtRisk, span: slice, size: int) -> Stack:
        rows, (basis, centre, matrix) = self.rows, self.columns
        if risk.sets is None:
            stratum = None if risk.stratum is None else risk.stratum[rows]
            sets = RiskSets.of(*self.times, self.event, stratum)
        else:
            sets = risk.sets(rows, self.event)
        weights = np.ones(len(rows)) if risk.weights is None else risk.weights[rows]
        if isinstance(matrix, np.ndarray):
            part = PartialLikelihood(sets, matrix, risk.efron, span, size, weights, self.n_timed)
        else:
            part = PartialByLevel(
                sets, matrix.dense, risk.efron, span, size, weights, levels=matrix
            )
        return Stack(self.transitions, part, rows, self.times, self.keys, basis.loadings, centre)


def stacked_likelihood(
    risk: AtRisk,
    groups: Sequence[tuple[str, ...]],
    designs: Designs[Design],
    varying: Varying,
) -> tuple[StackedLikelihood, tuple[Equation, ...], tuple[TimeEffect, ...]]:
    """`designs` has the transitions with terms or a shared baseline."""
    bouts, by_state = risk.bouts, cache(risk.of_state)
    bases = dict.fromkeys(predictor.basis for predictor in designs.predictors)
    shared = {b: _Columns.of(b, matrix) for b, matrix in zip(bases, designs.matrices, strict=True)}
    columns = {predictor.name: shared[predictor.basis] for predictor in designs.predictors}
    leaders = [group[0] for group in groups]
    equations = {e.name: _equation(e, e.name in leaders) for e in designs.equations}
    effects = tuple(_effects(list(equations.values()), varying))

    def alone(name: str, keys: tuple[str, ...], own: _Columns) -> _Rows:
        (source,), (target,) = edges([name], bouts.states)
        rows = by_state(int(source))
        own = own._replace(matrix=own.matrix.take(rows, axis=1))
        times, event = (risk.entry[rows], risk.end[rows]), bouts.destination[rows] == target
        return _Rows((name,), keys, own, rows, times, event)

    fitted = []
    for group in (group for group in groups if group[0] in equations):
        if len(group) > 1 or any(effect.transition in group for effect in effects):
            rows = [by_state(int(source)) for source in edges(group, bouts.states)[0]]
            fitted.append(_joined(risk, [equations[name] for name in group], effects, rows))
        else:
            fitted.append(alone(group[0], equations[group[0]].keys, columns[group[0]]))
        if not len(fitted[-1].columns.basis.reach):
            raise DataError(f"No covariate of {listed(group)} varies, so there is nothing to fit.")
    layout = Layout(
        [
            Predictor(listed(s.transitions), s.keys, s.columns.basis, quantity="hazard")
            for s in fitted
        ]
    )
    stacks = [
        s.placed(risk, span, layout.size) for s, span in zip(fitted, layout.spans, strict=True)
    ]

    nothing = _Columns.of(Basis.constant(), np.ones((1, len(bouts))))
    names = [group[0] for group in groups if group[0] not in equations]
    plain = [alone(name, (), nothing).placed(risk, slice(0, 0), layout.size) for name in names]

    stacks += plain
    stays = np.concatenate([stack.rows for stack in stacks])
    likelihood = StackedLikelihood(
        layout,
        [stack.part for stack in stacks],
        bouts.record[stays],
        np.zeros(layout.size),
        concave=True,
        can_sample=False,
        rows=stays,
        stacks=stacks,
        risk=risk,
    )
    return likelihood, tuple(e for e in equations.values() if e.keys), effects


def _equation(equation: Equation, is_leader: bool) -> Equation:
    """Only a transition that borrows its baseline keeps the intercept: its log ratio to that."""
    if equation.encoder.names[0] != INTERCEPT:
        raise ModelError("Remove '0 +' or '- 1' from the formula: the baseline is its intercept.")
    if not is_leader:
        return equation
    return replace(equation, keys=equation.keys[1:], encoder=equation.encoder.without_intercept())


def _effects(equations: Sequence[Equation], varying: Varying) -> Iterator[TimeEffect]:
    known = list(dict.fromkeys(term for e in equations for term in e.encoder.terms))
    for name, how in varying.items():
        if (term := matching(name, known)) is None:
            raise ModelError(f"varying names {name!r}, which is not a term. {choices(name, known)}")
        periods: dict[str, tuple[float, float] | None] = {"log(time)": None}
        if not isinstance(how, str):
            spans = zip(how, (*how[1:], np.inf), strict=True)
            periods = {f"period[{number}]": span for number, span in enumerate(spans, 2)}
        for equation in equations:
            penalised = {key for _, keys in equation.blocks.values() for key in keys}
            for column in equation.encoder.terms.get(term, ()):
                if (key := f"{equation.name}:{column}") in penalised:
                    raise ModelError(f"{term} is a smooth or random effect, which cannot vary.")
                for suffix, period in periods.items():
                    yield TimeEffect(f"{key}:{suffix}", equation.name, column, period)


def _joined(
    risk: AtRisk,
    equations: Sequence[Equation],
    effects: Sequence[TimeEffect],
    of_each: Sequence[np.ndarray],
) -> _Rows:
    """The rows of each transition in turn, cut where an effect steps, and whitened together."""
    names = tuple(equation.name for equation in equations)
    effects = [effect for effect in effects if effect.transition in names]
    stays = np.concatenate(of_each)
    member = np.repeat(np.arange(len(names)), [len(rows) for rows in of_each])
    bounds = np.unique(
        [-np.inf, np.inf, *(effect.period[0] for effect in effects if effect.period)]
    )
    first = np.searchsorted(bounds, risk.entry[stays], side="right")
    owner, place = spread(np.maximum(np.searchsorted(bounds, risk.end[stays]) - first, 0) + 1)
    rows, period = stays[owner], first[owner] + place
    end = np.minimum(risk.end[rows], bounds[period])
    order = risk.ordered(rows, end)
    rows, member, end = rows[order], member[owner[order]], end[order]
    entry = np.maximum(risk.entry[rows], bounds[period[order] - 1])
    target = edges(names, risk.bouts.states)[1][member]
    event = (risk.bouts.destination[rows] == target) & (end == risk.end[rows])

    plain: dict[str, np.ndarray] = {}
    timed: dict[str, np.ndarray] = {}
    for number, equation in enumerate(equations):
        matrix = np.zeros((len(equation.keys), len(rows)))
        own = member == number
        matrix[:, own] = equation.encoder.matrix(risk.bouts.table.take(rows[own]))
        plain |= zip(equation.keys, matrix, strict=True)
        for effect in (effect for effect in effects if effect.transition == equation.name):
            column = plain[f"{equation.name}:{effect.column}"]
            if effect.period is None:
                timed[effect.key] = column
            else:
                plain[effect.key] = column * effect.factor(end)
    if timed and end[event].min() <= 0:
        raise DataError("An effect in the log of time needs every event to come after time 0.")
    ones = np.ones(len(rows))
    left, right = (_Columns.of(*Basis.of(np.array([ones, *x.values()]))) for x in (plain, timed))
    columns, n_timed = _side_by_side(left, right), len(right.basis.reach)
    return _Rows(names, (*plain, *timed), columns, rows, (entry, end), event, n_timed)


def _side_by_side(left: _Columns, right: _Columns) -> _Columns:
    def blocks(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.vstack(
            [np.pad(a, ((0, 0), (0, b.shape[1]))), np.pad(b, ((0, 0), (a.shape[1], 0)))]
        )

    a, b = left.basis, right.basis
    basis = Basis(
        np.append(a.centre, b.centre),
        blocks(a.whitening, b.whitening),
        blocks(a.loadings, b.loadings),
        np.append(a.reach, b.reach),
        np.append(a.mean, b.mean),
        False,
    )
    matrix = np.vstack([np.asarray(left.matrix), np.asarray(right.matrix)])
    return _Columns(basis, np.append(left.centre, right.centre), matrix)
