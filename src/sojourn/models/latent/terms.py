"""Emissions as predictors of a layout, and as the terms of chains."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.estimation.basis import Basis
from sojourn.estimation.layout import Layout, Predictor
from sojourn.formulas.equations import Equation
from sojourn.likelihoods.designs import Designs
from sojourn.likelihoods.hidden import ChainPart, OutcomeTerm, coefficient_slots
from sojourn.likelihoods.mapped import unwhitened
from sojourn.likelihoods.rows import RowPart, Wiring
from sojourn.models.latent.evidence import Emission, Parameter
from sojourn.models.latent.space import Space
from sojourn.notes import option
from sojourn.wording import listed

DesignMaker = Callable[[Mapping[str, str], Table], Designs]


class Emitting:
    """The layout of all the predictors: those of the `moves`, the outcomes and the first state."""

    def __init__(
        self,
        moves: Designs,
        outcomes: Sequence[Emission],
        initial: Sequence[Emission],
        table: Table,
        make_designs: DesignMaker,
    ) -> None:
        self.emissions, self.n_outcomes = [*outcomes, *initial], len(outcomes)
        self._designs: dict[Basis, tuple[np.ndarray, np.ndarray]] = {}  # with the visits covered
        made = dict(self._predictors(table, make_designs))
        names = list(dict.fromkeys(p.name for e in self.emissions for p in e.parameters))
        self.equations = (*moves.equations, *(made[name][0] for name in names))
        self.layout = Layout([*moves.predictors, *(made[name][1] for name in names)])
        firsts = [len(moves.predictors) + names.index(e.parameters[0].name) for e in self.emissions]
        self.spans = [
            slice(first, first + len(emission.parameters))
            for first, emission in zip(firsts, self.emissions, strict=True)
        ]
        self._wired = [
            (Wiring(self.layout, span), coefficient_slots(self.layout.predictors[span]))
            for span in self.spans
        ]

    def _predictors(
        self, table: Table, make_designs: DesignMaker
    ) -> Iterator[tuple[str, tuple[Equation, Predictor]]]:
        """The predictors of one column that share a formula share a design, over their visits."""
        groups: dict[tuple[str, str], list[tuple[Parameter, Emission]]] = {}
        for emission in self.emissions:
            for p in emission.parameters:
                key = p.name.partition("[")[0], p.formula or "~ 1"
                groups.setdefault(key, []).append((p, emission))
        for (_, formula), members in groups.items():
            used = np.any([emission.visits for _, emission in members], axis=0)
            visits = np.flatnonzero(used)
            formulas = {parameter.name: formula for parameter, _ in members}
            if not len(visits) and make_designs == Designs.of:
                raise DataError(
                    f"No row says anything about {listed(formulas)}. Remove them from the model. "
                    f"{option('initial')} applies only where some first state is not known."
                )
            designs = make_designs(formulas, table.take(visits))
            self._designs[designs.predictors[0].basis] = designs.matrices[0], visits
            given = {parameter.name: parameter for parameter, _ in members}
            for equation, predictor in zip(designs.equations, designs.predictors, strict=True):
                own = given[equation.name]
                predictor = replace(predictor, quantity=own.quantity, scale=own.scale)
                if own.formula is None:
                    equation = replace(equation, keys=(own.name,))
                    predictor = replace(predictor, keys=(own.name,), link="log")
                yield own.name, (equation, predictor)

    def terms(self, visit: np.ndarray, start: np.ndarray, space: Space) -> list[OutcomeTerm]:
        """For nodes with these visits, or -1. `start` has only those that open a chain."""
        terms = []
        for number, (wiring, slots) in enumerate(self._wired):
            emission, at = self.emissions[number], visit if number < self.n_outcomes else start
            if (own := np.flatnonzero((at >= 0) & emission.visits[at])).size:
                designs = [
                    matrix.take(np.searchsorted(covered, at[own]), axis=1)
                    for matrix, covered in map(self._designs.__getitem__, wiring.bases)
                ]
                rows = RowPart(wiring, designs, emission.kernel(at[own]))
                terms.append(OutcomeTerm(rows, own, space.phases_of(emission.state), slots))
        return terms


def refuse_impossible(
    parts: Sequence[ChainPart], working: np.ndarray, table: Table, is_hidden: bool, hint: str = ""
) -> None:
    with np.errstate(all="ignore"):
        visits = np.concatenate([part.impossible(working) for part in parts])
    if len(visits):
        raise DataError(
            f"The model cannot give what is recorded at {table.where(visits)}, given the subject's "
            "earlier rows. Correct the row, or allow another "
            f"transition{', error or initial state' if is_hidden else ''}.{hint}"
        )


def as_fitted(fitted: Mapping[str, Equation], formulas: Mapping[str, str], table: Table) -> Designs:
    """Designs with the fit's encoders and no whitening, so coefficients apply as they are."""
    made: dict[str, tuple[Basis, np.ndarray]] = {}
    for name, text in formulas.items():
        if text not in made:
            encoder = fitted[name].encoder
            design = encoder.matrix(table) if len(table) else np.empty((encoder.width, 0))
            made[text] = unwhitened(len(design)), design
    return Designs(
        tuple(fitted[name] for name in formulas),
        tuple(Predictor(name, fitted[name].keys, made[text][0]) for name, text in formulas.items()),
        tuple(design for _, design in made.values()),
    )
