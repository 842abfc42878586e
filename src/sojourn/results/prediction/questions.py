"""The questions that a fit answers: predictions, contrasts and life expectancy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.columns import numbers
from sojourn.data.graph import as_labels, state_index
from sojourn.errors import ModelError
from sojourn.estimation.resampling import Replicates
from sojourn.notes import option
from sojourn.processes.process import as_times
from sojourn.results.prediction.courses import MOST_PIECES, covariate, growth, with_values
from sojourn.results.prediction.people import People
from sojourn.results.prediction.quantities import Measure
from sojourn.results.prediction.results import Request
from sojourn.results.states import StateFit, is_stepwise
from sojourn.wording import choices

MOST_RESULTS = 50_000_000
_REMAINING = 1e-9  # the chance of still being alive at which a lifetime is taken to end


def predict(
    fit: StateFit,
    quantity: str,
    scenarios: Sequence[Any] = ({},),
    ratio: bool = False,
    /,
    *,
    times: Any = np.inf,
    start: Any = None,
    start_time: Any = None,
    newdata: Any = None,
    history: Any = None,
    average: bool = False,
    weights: Any = None,
    to: Any = None,
    totals: Any = None,
    discount: float = 0.0,
    ageing: Any = None,
    path: Any = None,
    interval: Any = "delta",
    level: float = 0.95,
) -> pd.DataFrame:
    """`StateFit.predict`, or with two scenarios `StateFit.contrast`."""
    ordered, order = np.unique(as_times(times), return_inverse=True)
    fit.estimate.critical(level)
    measure = Measure.of(quantity, fit.states, ordered, discount, to, totals)
    people = People.of(fit, newdata, history, start, start_time)
    if weights is not None and not average:
        raise ModelError(f"weights apply to an average. Add {option('average', True)}.")
    if (count := (1 if average else len(people)) * len(order) * len(measure.labels)) > MOST_RESULTS:
        raise ModelError(
            f"That is {count:,} results; the limit is {MOST_RESULTS:,}. Use "
            f"{option('average', True)}, or fewer rows or times in each call."
        )
    each = [people.under(scenario) for scenario in scenarios]
    if ageing is not None or path is not None:
        each = [_with_pieces(own.following(ageing, path), measure) for own in each]
        set_by_path = each[0].course.changes if each[0].course else ()
        if both := [n for s in scenarios for n in s if covariate(n, fit) in set_by_path]:
            raise ModelError(f"{both[0]!r} is in both a scenario and the path. Choose one.")
    measure = replace(measure, step=each[0].example.step)
    shares = people.shares(weights) if average else None
    table = Request(each, ratio, shares, _as_interval(fit, interval), level).table(measure, order)
    contrast = ("ratio of " if ratio else "difference in ") * (len(each) > 1)
    table.attrs["quantity"] = contrast + quantity.replace("_", " ")
    return table


def life_expectancy(
    fit: StateFit,
    ages: Any,
    *,
    age: str | None = "age",
    max_age: float = np.inf,
    per_time: float | None = None,
    dead: Any = None,
    newdata: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """`StateFit.life_expectancy`."""
    ages = as_times(ages)
    if not (ages < max_age).all() or not (per_time is None or per_time > 0):
        raise ModelError("Every age should be below max_age, and per_time above 0.")
    ends = [state_index(s, fit.states) for s in as_labels(dead) or fit.absorbing_states]
    if not ends:
        raise ModelError(
            f"The model has no absorbing state. Name the states of death with {option('dead')}."
        )
    living = [state for index, state in enumerate(fit.states) if index not in ends]
    total = "total" if "total" not in living else "all states"
    options.setdefault("totals", {state: [state] for state in living} | {total: living})
    options["interval"] = _as_interval(fit, options.get("interval", "delta"))
    table, results = fit.new_rows(newdata), []
    at_entry = {*fit.steady_columns} - {*fit.advancing_columns}
    if age is not None and covariate(age, fit) in at_entry and fit.n_obs > fit.n_subjects:
        raise ModelError(
            f"{age!r} never changes within a subject, so it is the age at entry, but life "
            "expectancy needs the age at each visit. Add the time since entry, and fit again."
        )
    per_time = (per_time or 1.0) if age is None else growth(age, fit, per_time)
    for value in ages.tolist():
        if age is None:
            own = {"newdata": table, "start_time": value / per_time}
        else:
            name = covariate(age, fit)
            own = {"newdata": with_values(table, {name: value}), "ageing": {name: per_time}}
        result = predict(fit, "time_in_state", times=(max_age - value) / per_time, **own, **options)
        results.append(result.rename(columns={"time": "age"}).assign(age=value))
    result = pd.concat(results, ignore_index=True)
    result.attrs["quantity"] = "life expectancy"
    return (
        result.sort_values("row", kind="stable", ignore_index=True) if "row" in result else result
    )


def _as_interval(fit: StateFit, interval: Any) -> Replicates | str | None:
    if isinstance(interval, Replicates):
        if not np.array_equal(interval.estimate.coefficients, fit.estimate.coefficients):
            raise ModelError("These replicates come from another fit.")
        return interval
    methods = {"delta": lambda: "delta", "draws": fit.draws, "bootstrap": fit.bootstrap}
    if interval is not None and str(interval) not in methods:
        raise ModelError(f"There is no interval {interval!r}. {choices('', list(methods))}")
    return None if interval is None else methods[interval]()  # type: ignore[operator]


def _with_pieces(people: People, measure: Measure) -> People:
    """Divide time finely enough for ageing, up to the last time or the end of life."""
    course, fit = people.course, people.fit
    if course is None or is_stepwise(fit) or not any(course.speeds.values()):
        return people
    # The youngest live longest, so they join a spread of the rest in judging both.
    extremes = [
        pick(numbers(people.table, name))
        for name in course.speeds
        for pick in (np.argmin, np.argmax)
    ]
    rows = np.union1d(np.arange(0, len(people), 1 + len(people) // 64), extremes)
    table, horizon = (
        people.table.take(rows),
        measure.times[np.isfinite(measure.times)].max(initial=0),
    )
    if np.isfinite(measure.times[-1]):
        if (divided := course.until(horizon, fit, table)) is None:
            raise ModelError(
                f"Ageing up to time {horizon:g} would take more than {MOST_PIECES:,} steps. Check "
                "that the times and ageing are in the units of the data."
            )
        return replace(people, course=divided)

    living = ~np.isin(fit.states, fit.absorbing_states)
    brief = 1e-6 / max(map(abs, course.speeds.values()), default=1.0)
    pace = course.variation(brief, fit, table) / brief
    horizon = max(
        horizon, course.changes.index[-1], course.step or 0, 0.5 / max(pace, 1e-9 / brief)
    )
    while (divided := course.until(horizon, fit, table)) is not None:
        trial, at = replace(people, course=divided), divided.edges[-1:]
        alive = (
            trial.block(rows)
            .values_at(
                lambda process, initial, at=at: process.occupancies(initial, at),  # type: ignore[misc]
                fit.estimate.coefficients[None],
            )[..., living]
            .sum(axis=-1)
        )
        if alive.max() * np.exp(-measure.discount * horizon) < _REMAINING:
            return trial
        if course.variation(horizon, fit, table) > 60:
            break
        horizon *= 1.5
    raise ModelError(
        "With this ageing some people are never absorbed, so a lifetime has no end. Give finite "
        "times, or for life expectancy a max_age."
    )
