"""The terms of any fitted regression, and refits that remove or add some on the same rows."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sojourn.data.labels import matching
from sojourn.errors import ModelError
from sojourn.estimation.constraints import Constraints
from sojourn.estimation.estimate import FIXED
from sojourn.estimation.priors import Normal
from sojourn.estimation.smoothing import LEAST
from sojourn.formulas.design import Variable
from sojourn.formulas.equations import Equation
from sojourn.formulas.parsing import parse
from sojourn.results.fit import Fit
from sojourn.results.priors import as_entries
from sojourn.results.refits import Result, refit
from sojourn.results.source import Options
from sojourn.wording import choices


class Term(NamedTuple):
    """One term of one equation, other than the intercept."""

    equation: Equation
    name: str
    variables: tuple[Variable, ...]
    keys: tuple[str, ...]

    @property
    def columns(self) -> set[str]:
        return {column for variable in self.variables for column in variable.expression.columns}

    def involves(self, names: Iterable[str], exactly: bool) -> bool:
        """Whether each name is one of the term's variables, or a column that one reads."""
        spelled = str.strip if exactly else _squeezed
        known = [*self.columns, *(text for v in self.variables for text in (v.name, v.text))]
        return set(map(spelled, names)) <= set(map(spelled, known))

    @property
    def holds_intercept(self) -> bool:
        """Whether it is a factor with a coefficient for every level, as in `0 + group`."""
        variable, *others = self.variables
        return (
            not (others or variable.is_random) and len(self.keys) == len(variable.levels or ()) > 1
        )

    def is_within(self, other: "Term") -> bool:
        """Whether `other` is an interaction that contains this term."""
        own, theirs = ({v.text for v in term.variables} for term in (self, other))
        return self.equation is other.equation and own < theirs


def _squeezed(text: str) -> str:
    return re.sub(r"[\s`]", "", text).casefold()


def _main_equations(fit: Fit) -> list[str]:
    """Not those for first states which only repeat the rates' terms, to adjust for them."""
    first = [e for e in fit.equations if e.name.startswith("initial[")]
    elsewhere = {name for e in fit.equations if e not in first for name in e.encoder.names}
    return [e.name for e in fit.equations if e not in first or set(e.encoder.names) - elsewhere]


def terms_of(fit: Fit, equation: Any = None) -> list[Term]:
    """The terms that are not wholly fixed, in all equations or those named by `equation`."""
    if not isinstance(fit, Fit):
        raise ModelError(f"Expected a fitted model, not {type(fit).__name__}.")
    equations = {e.name: e for e in fit.equations}
    names = _main_equations(fit) if equation is None else equation
    status = dict(zip(fit.estimate.keys, fit.estimate.status, strict=True))
    terms = []
    for name in [names] if isinstance(names, str) else names:
        alike = [e for e in fit.equations if _squeezed(e.name) == _squeezed(name)]
        if (own := equations.get(name, alike[0] if len(alike) == 1 else None)) is None:
            known = [e.name for e in fit.equations if e.name]
            raise ModelError(f"The model has no equation {name!r}. {choices(name, known)}")
        encoder = own.encoder
        keys = dict(zip(encoder.names, own.keys, strict=True))
        for (text, columns), products in zip(
            encoder.terms.items(), filter(None, encoder.products), strict=True
        ):
            variables = tuple(encoder.variables[i] for i, _ in max(products, key=len))
            free = tuple(keys[column] for column in columns if status[keys[column]] != FIXED)
            if variables and free:
                terms.append(Term(own, text, variables, free))
    return terms


def terms_involving(terms: Sequence[Term], name: str) -> list[Term]:
    """The terms that hold a variable or column, or all those in a product such as `a:b`."""
    for exactly, names in itertools.product((True, False), ([str(name)], str(name).split(":"))):
        if found := [term for term in terms if term.involves(names, exactly)]:
            return found
    known = list(dict.fromkeys(term.name for term in terms))
    raise ModelError(f"The model has no term {name!r}. {choices(str(name), known)}")


def column_of(terms: Sequence[Term], name: str) -> str:
    """The one column that `name` means, spelled as in the formula."""
    found = terms_involving(terms, name)
    columns = sorted({column for term in found for column in term.columns})
    if (column := matching(str(name), columns)) is not None:
        return column
    if len(shared := set.intersection(*(term.columns for term in found))) != 1:
        raise ModelError(f"Name one column, not {name!r}.")
    return shared.pop()


def keys_of(terms: Iterable[Term]) -> list[str]:
    return [key for term in terms for key in term.keys]


def written_out(fit: Fit) -> tuple[list[list[str]], dict[str, float]]:
    """`equal` and `fixed` with their patterns written out, so that they match no new key."""
    source, keys = fit.fitted_from("Refitting"), fit.estimate.keys
    layout, options = source.prepared.likelihood.layout, source.options
    constraints = Constraints.read(layout, options["equal"], options["fixed"])
    values = fit.params
    return (
        [[keys[index] for index in group] for group in constraints.equal],
        {keys[index]: float(values.iloc[index]) for index in constraints.fixed},
    )


def blocks_among(fit: Fit, keys: Iterable[str]) -> dict[str, list[str]]:
    """The penalised keys of each smooth and random effect that has them all among `keys`."""
    given = set(keys)
    blocks = {
        name: own[not variable.is_random :]
        for equation in fit.equations
        for name, (variable, own) in equation.blocks.items()
    }
    return {name: own for name, own in blocks.items() if given.issuperset(own)}


def without(fit: Result, keys: Iterable[str]) -> Result:
    """The fit with more coefficients held at 0. A factor that holds the intercept leaves one."""
    (equal, fixed), held = written_out(fit), dict.fromkeys(keys, 0.0)
    for term in terms_of(fit):
        if term.holds_intercept and set(term.keys) <= set(held):
            equal.append(list(term.keys))
            held = {key: 0.0 for key in held if key not in term.keys}
    if fit.estimate.smoothing is None:
        return refit(fit, equal=equal, fixed=held | fixed)
    given, blocks = (
        as_entries(fit.fitted_from("Refitting").options["prior"]),
        blocks_among(fit, held),
    )
    for own in blocks.values():
        held = {key: 0.0 for key in held if key not in own}
    prior = {k: v for k, v in given.items() if k not in blocks} | dict.fromkeys(
        blocks, Normal(0, LEAST)
    )
    return refit(fit, equal=equal, fixed=held | fixed, prior=prior)


def with_term(fit: Fit, term: str, beside: Sequence[str]) -> tuple[Any, list[str]]:
    """The fit with `term` added to each formula that has all the columns `beside`; its new keys.

    Equations that share the effects of those columns share the new term's too.
    """

    def extended(formula: str) -> str:
        columns = parse("~" + formula.split("~", 1)[-1]).columns
        return f"{formula} + {term}" if set(beside) <= set(columns) else formula

    model = with_formulas(fit.model, extended)
    if model == fit.model:
        raise ModelError(f"No formula of the model has all of {', '.join(beside)}.")
    equal, fixed = written_out(fit)
    if equal:
        equations = model.prepare(fit.fitted_from("Refitting").data, Options()).equations
        equal += _shared_like(fit, equal, equations, beside)
    larger = refit(fit, model, equal=equal, fixed=fixed)
    added = [key for key in larger.estimate.keys if key not in fit.estimate.keys]
    for equation in larger.equations:
        if set(beside) <= set(equation.encoder.columns) and not set(added) & set(equation.keys):
            raise ModelError(f"Cannot add a term to {equation.name!r}. Begin its formula with ~.")
    return larger, added


def _shared_like(
    fit: Fit, equal: list[list[str]], equations: Sequence[Equation], beside: Sequence[str]
) -> list[list[str]]:
    leader = {key: group[0] for group in equal for key in group}
    related = [term for term in terms_of(fit) if term.columns <= set(beside)]
    groups: dict[tuple[Any, ...], list[str]] = {}
    for equation in equations:
        own = keys_of(term for term in related if term.equation.name == equation.name)
        leaders = tuple(leader.get(key, key) for key in own)
        for name, key in zip(equation.encoder.names, equation.keys, strict=True):
            if own and key not in fit.estimate.keys:
                groups.setdefault((name, *leaders), []).append(key)
    return [group for group in groups.values() if len(group) > 1]


def formula_columns_of(model: Any) -> set[str]:
    """The columns that the user's formulas read, as against those that a model adds itself."""
    columns: set[str] = set()

    def noted(formula: str) -> str:
        columns.update(parse("~" + formula.split("~", 1)[-1]).columns)
        return formula

    with_formulas(model, noted)
    return columns


def with_formulas(model: Any, change: Any) -> Any:
    """A description with `change` applied to its `formula`, and to any other text with a `~`."""

    def changed(value: Any, is_formula: bool) -> Any:
        if isinstance(value, str):
            return change(value) if is_formula or value.lstrip().startswith("~") else value
        if isinstance(value, Mapping):
            return {key: changed(item, is_formula) for key, item in value.items()}
        return with_formulas(value, change) if dataclasses.is_dataclass(value) else value

    old = {
        field.name: getattr(model, field.name) for field in dataclasses.fields(model) if field.init
    }
    new = {name: changed(value, name == "formula") for name, value in old.items()}
    different = {
        name: new[name] for name in old if new[name] is not old[name] and new[name] != old[name]
    }
    return dataclasses.replace(model, **different) if different else model
