"""The questions that a fit answers: predictions, contrasts and life expectancy."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Labels, Start, as_amount, check_probability
from sojourn.data.bouts import Bouts
from sojourn.data.graph import as_labels, state_index
from sojourn.data.labels import matching
from sojourn.data.panel import Panel
from sojourn.data.table import Rows
from sojourn.data.weights import Weights
from sojourn.errors import ModelError
from sojourn.estimation.resampling import Replicates
from sojourn.notes import option
from sojourn.processes.process import as_times
from sojourn.results.averages import BY_DESIGN, SurveySample, follows_design
from sojourn.results.penalised import for_level
from sojourn.results.prediction.people import Ageing, People, covariate, stated_growth
from sojourn.results.prediction.quantities import HAZARDS, Measure
from sojourn.wording import choices

if TYPE_CHECKING:
    from sojourn.results.states import StateFit

MOST_RESULTS = 50_000_000


class Question(TypedDict, total=False):
    """The options of `predict`, which its docstring describes."""

    times: ArrayLike
    start: Start
    start_time: ArrayLike | None
    newdata: Rows | Panel | None
    history: Panel | None
    bout_age: float | None
    average: bool | Literal["design"]
    weights: Weights | ArrayLike
    to: Labels
    totals: Mapping[Any, Any] | None
    discount: float
    correction: float | None
    ageing: Ageing
    path: Rows | None
    random: str
    by_replicate: bool
    interval: str | Replicates | None
    level: float


def answer(
    fit: "StateFit", quantity: str, scenarios: Sequence[Any], ratio: bool, question: Question
) -> pd.DataFrame:
    """A prediction under one scenario, or a contrast between two."""
    known, get = list(Question.__annotations__), cast(dict[str, Any], question).get
    if unknown := [name for name in question if name not in known]:
        raise ModelError(f"There is no option {unknown[0]!r}. {choices(unknown[0], known)}")
    fit, requester = for_level(fit, get("random", "known")), fit.requester()
    times, order = np.unique(as_times(get("times", np.inf)), return_inverse=True)
    check_probability("level", level := get("level", 0.95))
    if (correction := get("correction")) is None and quantity == "time_in_state":
        correction = fit.usual_correction
    how = get("discount", 0.0), get("to"), get("totals"), fit.clock.step, correction
    start, labels = get("start"), fit.states
    if quantity in HAZARDS:  # which need no start
        labels, start = fit.hazard_names, fit.states[0] if start is None else start
    measure = Measure.of(quantity, labels, times, *how)
    time_in_state = as_amount("bout_age", get("bout_age") or 0.0, zero=True)
    if get("bout_age") is not None and not fit.dynamics.remembers_stay:
        raise ModelError(f"{option('bout_age')} goes with a fit on the reset clock.")
    if (
        fit.dynamics.remembers_stay
        and quantity == "passage_time_if_reached"
        and np.isinf(times[-1])
    ):
        raise ModelError(f"A semi-Markov model gives {quantity!r} for finite times only.")

    newdata, is_sampled = get("newdata"), follows_design(get("average"))
    if is_sampled and newdata is None and get("history") is None and fit.source is not None:
        newdata = fit.source.data
    if is_sampled and not any(isinstance(own, Panel | Bouts) for own in (newdata, get("history"))):
        raise ModelError(f"{BY_DESIGN} is over the fitted subjects. Give their panel or bouts.")
    people = People.of(fit, newdata, get("history"), start, get("start_time"))
    if get("weights") is not None and not get("average"):
        raise ModelError(f"weights apply to an average. Add {option('average', True)}.")
    count = (1 if get("average") else len(people)) * len(order) * len(measure.labels)
    interval = _as_interval(fit, get("interval", "delta"))
    count *= len(interval) if get("by_replicate") and isinstance(interval, Replicates) else 1
    if count > MOST_RESULTS:
        raise ModelError(
            f"That is {count:,} results; the limit is {MOST_RESULTS:,}. Use "
            f"{option('average', True)}, or fewer rows or times in each call."
        )
    each = [people.under(s).following(get("ageing"), get("path"), time_in_state) for s in scenarios]
    if fit.dynamics.from_origin and get("bout_age") is None:
        _refuse_restarted_clock(each[0], newdata, quantity in HAZARDS)
    if fit.dynamics.follows_clock and get("start_time") is None and quantity not in HAZARDS:
        _refuse_unstated_start(each[0])
    if both := [n for s in scenarios for n in s if covariate(n, fit) in each[0].path.changes]:
        raise ModelError(f"{both[0]!r} is in both a scenario and the path. Choose one.")
    shares = people.shares(get("weights")) if get("average") else None
    if get("by_replicate") and not isinstance(interval, Replicates):
        raise ModelError(f"by_replicate needs replicates. Give {option('interval', 'draws')}.")
    survey = None
    if is_sampled and shares is not None:
        if get("weights") is not None or isinstance(interval, Replicates):
            raise ModelError(f"{BY_DESIGN} takes the fit's weights, and the default interval.")
        survey = SurveySample.of(fit, people.table, shares)
    request = requester(each, ratio, shares, interval, level, bool(get("by_replicate")), survey)
    table = request.table(measure, order)
    contrast = "" if len(each) == 1 else "ratio of " if ratio else "difference in "
    table.attrs["quantity"] = contrast + quantity.replace("_", " ")
    table.attrs["advancing"] = dict(each[0].path.growth)
    return table


def _refuse_unstated_start(people: People) -> None:
    clock = people.fit.clock
    if clock.begins_late and not people.path.times.any():
        raise ModelError(
            f"The hazards change with time, and the data's times begin at {clock.span[0]:g}. Say "
            f"where each prediction starts with {option('start_time')}: a time or a column."
        )


def _refuse_restarted_clock(people: People, newdata: object, of_every_state: bool) -> None:
    """A stay that can only have begun at the origin does not begin again at a later start."""
    fit, is_late, initial = people.fit, people.path.times != 0, np.asarray(people.initial)
    is_late |= fit.sample.unit == "stays" and fit.clock.begins_late
    if isinstance(newdata, Bouts):  # whose first stays may be under way at entry
        is_late |= newdata.by_age() is not newdata
    for state in fit.dynamics.from_origin:
        if (is_late & (of_every_state | (initial[:, fit.states.index(state)] > 0))).any():
            raise ModelError(
                f"On the reset clock, hazards follow the time spent in {state!r}, which nobody "
                f"enters later. Give that time at the start as {option('bout_age')}, or fit again "
                f"with {option('clock', 'forward')}, as is usual when the time is age."
            )


def life_expectancy(
    fit: "StateFit",
    ages: np.ndarray,
    age: str | None,
    max_age: float,
    per_time: float | None,
    dead: Labels,
    question: Question,
) -> pd.DataFrame:
    """`StateFit.life_expectancy`."""
    if not (ages < max_age).all() or not (per_time is None or per_time > 0):
        raise ModelError("Every age should be below max_age, and per_time above 0.")
    if "times" in question:
        raise ModelError(f"Life expectancy runs to the end of life, or to {option('max_age')}.")
    ends = [state_index(s, fit.states) for s in as_labels(dead) or fit.absorbing_states]
    if not ends:
        raise ModelError(
            f"The model has no absorbing state. Name the states of death with {option('dead')}."
        )
    living = [state for index, state in enumerate(fit.states) if index not in ends]
    total = "total" if "total" not in living else "all states"
    question = question.copy()
    fit = for_level(fit, question.pop("random", "known"))
    question.setdefault("totals", {state: [state] for state in living} | {total: living})
    question["interval"] = _as_interval(fit, question.get("interval", "delta"))
    if fit.clock.step and question.get("correction") is None:
        question["correction"] = 0.5
    name = None
    if age is not None and not matching(age, [fit.clock.time]):
        if not matching(age, fit.process_columns):
            on_clock = option("ageing", None, "age=None")
            raise ModelError(
                f"The model has no covariate {age!r}. {choices(age, fit.process_columns)} If age "
                f"is the data's clock, or the rates are the same at all ages, give {on_clock}."
            )
        name = covariate(age, fit)
        per_time = _growth_of_age(fit, name, per_time)
        if (ageing := question.get("ageing")) is not False:
            question["ageing"] = {**stated_growth(ageing, fit), name: per_time}
    per_time, results = per_time or 1.0, []
    for value in ages.tolist():
        own = question | Question(times=(max_age - value) / per_time)
        if name is None:
            own["start_time"] = value / per_time
        result = answer(fit, "time_in_state", [{name: value} if name else {}], False, own)
        results.append(result.rename(columns={"time": "age"}).assign(age=value))
    result = pd.concat(results)
    if not question.get("average"):  # each person's ages together
        person = result.index // len(question["totals"] or living)
        result = result.iloc[np.argsort(person, kind="stable")]
    result = result.reset_index(drop=True)
    result.attrs = {**results[0].attrs, "quantity": "life expectancy"}
    return result


def _growth_of_age(fit: "StateFit", name: str, given: float | None) -> float:
    clock = fit.clock
    if name in clock.advancing:
        return given or clock.advancing[name]
    if name in clock.steady and fit.n_obs > fit.n_subjects:
        raise ModelError(
            f"{name!r} never changes within a subject, so it is the age at entry, but life "
            "expectancy needs the age at each visit. Add the time since entry, and fit again."
        )
    if given is None and (name in clock.varying or clock.unit not in (None, "years")):
        raise ModelError(
            f"The data do not show how {name!r} grows with time. Give its growth in one unit of "
            f"time as {option('per_time')}."
        )
    return given or 1.0


def _as_interval(fit: "StateFit", interval: object) -> Replicates | str | None:
    if isinstance(interval, Replicates):
        if not np.array_equal(interval.estimate.coefficients, fit.estimate.coefficients):
            raise ModelError(
                "These replicates come from another fit, or are for its known levels. Give "
                f"{option('interval', 'draws')} instead."
            )
        return interval
    if interval is None or fit.is_stated:
        return None
    if str(interval) not in (methods := ["delta", "draws", "bootstrap"]):
        raise ModelError(f"There is no interval {interval!r}. {choices('', methods)}")
    return {"draws": fit.draws, "bootstrap": fit.bootstrap}.get(str(interval), lambda: "delta")()
