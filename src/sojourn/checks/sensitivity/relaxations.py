"""For each assumption of a fit, the nearest model that does without it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.checks.influence import influence
from sojourn.checks.risk.terms import written_out
from sojourn.checks.visits.assumptions import well_determined
from sojourn.checks.visits.replicas import settled_model
from sojourn.data.bouts import Bouts
from sojourn.data.graph import ARROW, endpoints
from sojourn.data.panel import Panel
from sojourn.data.table import as_frame
from sojourn.errors import ModelError
from sojourn.formulas.equations import columns_read, formula_for_each
from sojourn.formulas.parsing import parse
from sojourn.formulas.path import PERIOD
from sojourn.models.bouts.model import SemiMarkov
from sojourn.models.bouts.stays import StaysFit
from sojourn.models.chains.logit import TransitionLogit
from sojourn.models.latent.misclassified import Misclassified
from sojourn.models.mobility.model import MoverStayer, RateFrailty
from sojourn.models.multistate.model import MultiState
from sojourn.results.fit import Fit
from sojourn.results.records import rebuilt
from sojourn.results.states import StateFit
from sojourn.wording import counted, listed

_KNOTS = 5  # enough for a rise and a fall
_MOST_PHASED = 4  # states
_MOST_LEFT_OUT = 5  # subjects
_FIRST_STATES = "initial", "initial_formula"


@dataclass(frozen=True, eq=False)
class Relaxation:
    """A refit. What is None stays as it was fitted."""

    words: str
    model: Any = None
    data: Any = None
    options: Mapping[str, object] = field(default_factory=dict)
    # Options that take this model back to the fitted one, if their likelihoods differ in kind.
    baseline: Mapping[str, Any] | None = None
    has_aic: bool = True
    adds_variance: bool = False  # and nothing else, so the fit's own search has covered the ground
    keys: Mapping[str, str] = field(default_factory=dict)  # the fit's, where this names them anew


Relaxer = Callable[[Fit, str | None], Iterator[Relaxation]]


def _smooth_in_time(fit: Fit, centre: str | None) -> Iterator[Relaxation]:
    if not isinstance(fit.model, MultiState | TransitionLogit) or PERIOD in columns_read(
        fit.equations
    ):
        return
    for column in dict.fromkeys([fit.clock.time, *fit.clock.advancing]):
        formulas, replaced = _formulas(fit), []
        for name in _firm(fit):
            formula = parse(formulas[name])
            terms = [[formula.factors[i] for i in term] for term in formula.terms]
            own = [term for term in terms if any(column in f.columns for f in term)]
            is_line = [[f.column for f in term] for term in own] == [[column]] and not own[0][
                0
            ].function
            if is_line or (not own and column == fit.clock.time):
                rest = [
                    ":".join(f.written for f in term) or "1" for term in terms if term not in own
                ]
                formulas[name] = "~ " + " + ".join(
                    [*([] if [] in terms else ["0"]), *rest, f"s(`{column}`, k={_KNOTS})"]
                )
                replaced += [f"{name}:{column}"] if own else [""]
        if replaced:
            changes: dict[str, object] = {"formula": formulas}
            if isinstance(fit.model, MultiState):
                growth = {column: fit.clock.advancing.get(column, 1.0)}
                changes |= {"advancing": fit.model.advancing | growth, "steps": None}
            model = settled_model(fit, **changes)
            yield Relaxation(
                f"Rates smooth in {column}",
                model,
                options=_constraints(fit, dict.fromkeys(replaced)),
                adds_variance=True,
            )


def _sojourns(fit: Fit, centre: str | None) -> Iterator[Relaxation]:
    model = fit.model
    if isinstance(model, SemiMarkov) and model.family == "exponential":
        yield Relaxation("Weibull sojourns", replace(model, family="weibull"))
    elif (
        isinstance(model, TransitionLogit)
        and model.order == 1
        and "duration" not in fit.covariate_names
    ):
        formulas = _formulas(fit)
        formulas |= {name: formulas[name] + " + log(duration)" for name in _firm(fit)}
        words = "Transitions depend on the time in the state, counted from the first wave"
        yield Relaxation(
            words, replace(model, formula=formulas, known_start=True), options=_constraints(fit)
        )
    elif isinstance(model, MultiState) and not model.phases:
        origins = dict.fromkeys(endpoints(name)[0] for name in _firm(fit))
        for state in list(origins)[:_MOST_PHASED]:
            yield _two_phases(fit, state)


def _two_phases(fit: Any, state: str) -> Relaxation:
    """Both phases share each effect, so that the hazard ratios keep their meaning."""
    model = settled_model(
        fit, formula=_formulas(fit), phases={state: 2}, known_start=True, steps=None
    )
    stands_for = model.space(fit.transitions, fit.states).stands_for
    renamed: dict[str, list[str]] = {}
    for equation in fit.dynamics.equations:
        moves = [move for move, name in stands_for.items() if name == equation.name]
        for key in equation.keys:
            renamed[key] = [move + key.removeprefix(equation.name) for move in moves]
    options = _constraints(fit, renamed)
    options["equal"] += [
        own for key, own in renamed.items() if len(own) > 1 and not key.endswith(":Intercept")
    ]
    keys = {key: own[0] for key, own in renamed.items()}
    return Relaxation(f"Sojourns in {state} in two phases", model, options=options, keys=keys)


def _subjects(fit: Any, centre: str | None) -> Iterator[Relaxation]:
    model, data = fit.model, fit.source.data
    if isinstance(data, Bouts) and data.recurring:
        yield _random_effect(fit, data.id, "Subjects differ in their rates")
    elif isinstance(model, MultiState) and not (model.hidden or model.phases):
        frail = _as(RateFrailty, settled_model(fit))
        yield Relaxation("Subjects differ by a gamma frailty", frail, adds_variance=True)
    elif isinstance(model, TransitionLogit) and model.order == 1:
        yield Relaxation("Some subjects never move", _as(MoverStayer, settled_model(fit)))


def _as(kind: Any, model: Any) -> Any:
    """Another kind of model with the same arguments, if it takes all that were given."""
    taken, plain = {own.name for own in fields(kind)}, type(model)()
    given = {own.name: getattr(model, own.name) for own in fields(model)}
    if extra := [
        n
        for n in given
        if n not in (*taken, *_FIRST_STATES, "steps") and given[n] != getattr(plain, n)
    ]:
        raise ModelError(f"{kind.__name__} does not take {listed(extra)}.")
    return kind(**{name: value for name, value in given.items() if name in taken})


def _centres(fit: Fit, centre: str | None) -> Iterator[Relaxation]:
    if centre is not None and centre not in fit.covariate_names:
        yield _random_effect(fit, centre, f"A random effect of {centre}")


def _random_effect(fit: Fit, column: str, words: str) -> Relaxation:
    term, formula = f" + (1 | `{column}`)", fit.model.formula
    if isinstance(fit.model, MultiState | TransitionLogit):
        formula = _formulas(fit)
        formula |= {name: formula[name] + term for name in _firm(fit)}
    elif isinstance(fit, StaysFit) and (rare := _too_rare(fit, column)):
        formula = formula_for_each(formula, list(fit.hazard_names))
        formula |= {name: own + term for name, own in formula.items() if name not in rare}
    else:
        formula = (
            formula + term
            if isinstance(formula, str)
            else {n: f + term for n, f in formula.items()}
        )
    options = _constraints(fit) | {"cluster": None}
    model = replace(fit.model, formula=formula)
    return Relaxation(words, model, options=options, adds_variance=True)


def _too_rare(fit: StaysFit, column: str) -> set[str]:
    """The hazards with fewer events than the column has levels, unless that is all of them."""
    levels = len(fit.fitted_from("A random effect").prepared.table.coded(column)[1])
    rare = {name for name in fit.hazard_names if fit.events.get(name, levels) < levels}
    return rare if len(rare) < len(fit.hazard_names) else set()


def _misreading(fit: Any, centre: str | None) -> Iterator[Relaxation]:
    if not (hasattr(fit.model, "hidden") and fit.dynamics.sees_states):
        return
    sure = {*fit.absorbing_states, *fit.dynamics.exact}
    pairs = [endpoints(name) for name in _formulas(fit) if not sure & set(endpoints(name))]
    errors = list(dict.fromkeys(ARROW.join(p) for pair in pairs for p in (pair, pair[::-1])))
    if errors and fit.dynamics.at_visits:
        options = _constraints(fit)
        # With errors the first states are modelled too, so AIC needs that model without any.
        none = {"fixed": options["fixed"] | {"error[*]:Intercept": -30.0}}
        # The distribution of censored first states passes to the hidden ones.
        firsts = dict.fromkeys(_FIRST_STATES if isinstance(fit.model, MultiState) else ())
        model = settled_model(fit, hidden=Misclassified(errors), **firsts)
        yield Relaxation(
            "Neighbouring states can be misread", model, options=options, baseline=none
        )


def _prior(fit: Any, centre: str | None) -> Iterator[Relaxation]:
    if fit.source.options["prior"] is None and len(fit.equations):
        yield Relaxation("A weak prior", options={"prior": "weak"}, has_aic=False)


def _influential(fit: Any, centre: str | None) -> Iterator[Relaxation]:
    data, ranked = fit.source.data, influence(fit)
    count = int(np.clip(len(ranked) // 100, 1, _MOST_LEFT_OUT))
    most = ranked.iloc[:count, 0]
    if isinstance(data, Panel | Bouts):
        kept = ~pd.Series(data.table.column(data.id)).isin(most).to_numpy()
        rest = rebuilt(data, np.flatnonzero(kept)) if isinstance(data, Panel) else data.take(kept)
    elif most.name == "row" and isinstance(data, pd.DataFrame | Mapping):
        frame = as_frame(data)
        rest = frame.iloc[np.delete(np.arange(len(frame)), most)]
    else:
        return
    unit = "row" if most.name == "row" else "subject"
    words = f"Without the {counted(count, f'most influential {unit}')}".replace("the 1 ", "the ")
    model = settled_model(fit) if isinstance(fit.model, MultiState) else None
    yield Relaxation(words, model, rest, has_aic=False)


def _formulas(fit: Any) -> dict[str, str]:
    """Each transition's formula."""
    if isinstance(fit.model, MultiState):
        names = list(fit.transitions)
    else:
        moves = (
            e.name.rpartition(",")[2]
            for e in fit.equations
            if ARROW in e.name and "[" not in e.name
        )
        names = [name for name in dict.fromkeys(moves) if len(set(endpoints(name))) == 2]
    formula = fit.model.formula
    return formula_for_each(
        formula if isinstance(formula, str) else {n: formula[n] for n in names if n in formula},
        names,
    )


def _firm(fit: Fit) -> list[str]:
    """The transitions with events enough to bear more terms."""
    assert isinstance(fit, StateFit)
    return [name for name in well_determined(fit) if name in _formulas(fit)]


def _constraints(fit: Fit, renamed: Mapping[str, list[str] | None] | None = None) -> dict[str, Any]:
    """`equal` and `fixed`, key by key, for a model in which some have other names or none."""
    (equal, fixed), names = written_out(fit), renamed or {}

    def now(key: str) -> list[str]:
        return names.get(key, [key]) or []

    groups = [[new for key in group for new in now(key)] for group in equal]
    return {
        "equal": [group for group in groups if len(group) > 1],
        "fixed": {new: value for key, value in fixed.items() for new in now(key)},
    }


# By the name that `only` takes.
RELAXERS: dict[str, Relaxer] = {
    "time": _smooth_in_time,
    "sojourns": _sojourns,
    "subjects": _subjects,
    "centres": _centres,
    "misreading": _misreading,
    "prior": _prior,
    "influence": _influential,
}
