"""The bouts that a regression can use, and their designs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sojourn.data.bouts import Bouts
from sojourn.data.clock import Clock
from sojourn.data.columns import missing, numbers
from sojourn.data.event_history import ENTERED, EventHistory, stay_word
from sojourn.data.graph import endpoints
from sojourn.data.weights import Weights
from sojourn.errors import DataError
from sojourn.estimation.layout import Predictor
from sojourn.formulas.design import Variable
from sojourn.formulas.equations import Equation
from sojourn.likelihoods.designs import Designs
from sojourn.models.bouts.formulas import columns_of
from sojourn.notes import left_out
from sojourn.results.sample import Sample, canonical, checksum
from sojourn.results.source import Options
from sojourn.results.weighting import term_columns
from sojourn.wording import quoted


class Usable(NamedTuple):
    bouts: Bouts
    covariates: tuple[str, ...]
    dropped: tuple[str, ...]
    weights: Weights

    @property
    def clock(self) -> Clock:
        bouts = self.bouts
        known = ~missing(bouts.table, self.covariates)
        rows = bouts.table, bouts.record, bouts.start
        clock = bouts.clock.reading(*rows, self.covariates, known, {})
        later = np.flatnonzero(bouts.resumes)
        changes = (np.diff(numbers(bouts.table, name))[later - 1] for name in clock.advancing)
        if not any(np.count_nonzero(change) > 0.1 * len(bouts) for change in changes):
            return clock  # a sojourn keeps the covariates that it began with
        return replace(clock, lag=float(bouts.length @ bouts.length / (2 * bouts.length.sum())))

    @property
    def reads_entry(self) -> bool:
        """Whether a formula uses the time at which the stay began."""
        bouts = self.bouts
        is_ours = isinstance(bouts, EventHistory) and bouts.supplies(ENTERED)
        return is_ours and ENTERED in self.covariates

    def events(self, equations: Sequence[Equation]) -> dict[str, int]:
        """By equation, and by its key for each level of a factor, the reference among them."""
        bouts, counts = self.bouts, {}
        for equation in equations:
            source, target = endpoints(equation.name)
            to = bouts.destination == bouts.states.index(target) if target else bouts.complete
            ended = bouts.table.take(to & (bouts.codes == bouts.states.index(source)))
            counts[equation.name] = len(ended)
            for factor in factors_of(equation):
                codes, labels = ended.coded(str(factor.expression.column))
                found = dict(zip(labels, np.bincount(codes).tolist(), strict=True))
                for level, column in zip(
                    factor.levels or (), factor.column_names(False), strict=True
                ):
                    counts[f"{equation.name}:{column}"] = found.get(level, 0)
        return counts

    def designs(
        self, formulas: Mapping[str, str], quantity: str = "rate", by_level: bool = False
    ) -> Designs:
        """Each formula is learned from the bouts that have its columns, and is 0 in the rest."""
        table, matrices = self.bouts.table.weighted(self.weights), []
        found: dict[str, tuple[Equation, Predictor]] = {}
        for text in dict.fromkeys(formulas.values()):
            known = ~missing(table, columns_of(text))
            own = {name: text for name in formulas if formulas[name] == text}
            made = Designs.by_level if by_level and known.all() else Designs.of
            some = made(own, table if known.all() else table.take(known), quantity)
            found |= zip(own, zip(some.equations, some.predictors, strict=True), strict=True)
            (matrix,) = some.matrices
            if not known.all():
                matrix = np.zeros((len(matrix), len(table)))
                matrix[:, known] = np.asarray(some.matrices[0])
            matrices.append(matrix)
        equations, predictors = zip(*(found[name] for name in formulas), strict=True)
        return Designs(equations, predictors, tuple(matrices))

    def sample(self, scheme: str, notes: Sequence[str]) -> Sample:
        """`scheme` tells apart likelihoods of the same bouts that cannot be compared."""
        bouts = self.bouts
        # Only ends count, so that cutting bouts where a covariate changes makes no difference.
        ends = ~np.roll(bouts.resumes, -1)
        responses = checksum(
            bouts.final_age[ends].astype(np.float32),
            canonical(bouts.codes[ends], bouts.states),
            canonical(bouts.destination[ends], (*bouts.states, "")),
            canonical(np.zeros(1, dtype=int), (scheme,)),
        )
        notes, unit = (*bouts.notes, *notes), stay_word(bouts) + "s"
        return Sample(bouts.n_records, int(ends.sum()), unit, responses, notes + self.dropped)


def factors_of(equation: Equation) -> list[Variable]:
    """The columns of labels that have a main effect."""
    encoder = equation.encoder
    plain = (v for v in encoder.variables if v.levels and v.expression.column and not v.is_random)
    return [variable for variable in plain if variable.name in encoder.terms]


def usable(data: Bouts, options: Options, *formulas: str | Mapping[str, str]) -> Usable:
    """Bouts cut where a covariate changes, without those that lack one which their state needs."""
    covariates = columns_of(*formulas)
    cuts = *covariates, *term_columns(data.table, options.weights, options.cluster)
    bouts = data.carried(covariates).pieces(cuts)
    gaps, dropped = np.zeros(len(bouts), dtype=bool), []
    lacking, stay = {}, stay_word(bouts)
    for name in covariates:
        if (absent := missing(bouts.table, [name])).any():
            needed = np.array([name in _columns_for(state, formulas) for state in bouts.states])
            lacking[name] = absent & needed[bouts.codes]
            gaps |= lacking[name]
    if gaps.any():
        names = quoted(name for name, where in lacking.items() if where.any())
        if gaps.all():
            raise DataError(f"No {stay} has a value for all of {names}.")
        where = bouts.table.where(gaps)
        dropped.append(left_out(gaps.sum(), f"that lack {names}", where, stay))
        bouts = bouts.take(~gaps)
    if not bouts.complete.any():
        raise DataError(
            " ".join([f"No {stay} is seen to end, so there is nothing to fit.", *bouts.notes])
        )
    return Usable(bouts, covariates, tuple(dropped), options.weights)


def _columns_for(state: str, formulas: Sequence[str | Mapping[str, str]]) -> tuple[str, ...]:
    """The columns that the equations of a state and its exits read."""
    own = (
        f if isinstance(f, str) else {key: f[key] for key in f if endpoints(key)[0] == state}
        for f in formulas
    )
    return columns_of(*own)
