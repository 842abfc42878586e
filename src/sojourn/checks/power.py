"""The power of a planned study, by simulating and fitting it many times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Seed, Start, check_probability, is_count
from sojourn.checks.result import TestResult
from sojourn.checks.wald import wald_test
from sojourn.data.labels import coded, matching
from sojourn.data.table import Rows, as_frame
from sojourn.errors import ModelError, SojournError
from sojourn.estimation.proportions import wilson_interval
from sojourn.estimation.replicating import map_replicates
from sojourn.estimation.resampling import seeds
from sojourn.estimation.search import Control
from sojourn.models.bouts.cox_fit import BaselineFit
from sojourn.models.bouts.fit import SemiMarkovFit
from sojourn.models.logistic.fit import LogisticFit
from sojourn.models.model import Model, Result
from sojourn.models.stand_in import arguments_of
from sojourn.notes import warn
from sojourn.results.fit import Fit
from sojourn.results.refits import quiet_fit
from sojourn.results.simulation import NewSubjects
from sojourn.results.source import Data
from sojourn.results.states import StateFit

Test = str | Sequence[str] | Callable[[Fit], float | TestResult]
_TRIED_FIRST = 20  # trials; if all of them fail, the plan itself is at fault


def power(
    truth: Fit,
    n: int | Sequence[int],
    *,
    newdata: Rows | None = None,
    start: Start = None,
    times: ArrayLike | None = None,
    test: Test,
    model: Model[Result] | None = None,
    replicates: int = 1000,
    level: float = 0.05,
    seed: Seed = 0,
) -> pd.DataFrame:
    """How often a planned study would reject the null, from simulated trials.

    Parameters
    ----------
    truth
        A fit, or `model.given(params)`.
    n
        The number of subjects in all, or several numbers.
    newdata
        Rows of covariates. Subjects take them in turn, so that arms stay balanced.
    start
        A state, probabilities by state, or the name of a column of states.
    times
        The visits, with the baseline first. Bouts are followed from the first to the last.
    test
        A key or a pattern, for a two-sided Wald test; or a function from a fit to a p-value.
    model
        What each trial is fitted by. By default the truth's model, with a fit's `equal`, `fixed`
        and `prior`.
    replicates
        Trials for each `n`.
    level
        A trial rejects if its p-value is at most this.
    seed
        For the random numbers.

    Returns
    -------
    pandas.DataFrame
        `n`, `power` with Wilson's 95% `lower` and `upper`, and how many trials `failed` to give a
        p-value. Those count as not rejecting.

    Examples
    --------
    >>> import sojourn as sj
    >>> model = sj.MultiState("well->ill", "~ treated")
    >>> truth = model.given({"well->ill:Intercept": -1.5, "well->ill:treated": -0.7})
    >>> plan = {"newdata": {"treated": [0, 1]}, "start": "well", "times": [0, 1, 2, 3]}
    >>> table = sj.power(truth, [50, 400], test="well->ill:treated", replicates=50, **plan)
    >>> (table["power"] > 0.8).tolist()
    [False, True]
    """
    check_probability("level", level)
    sizes = np.atleast_1d(n).tolist()
    if not (sizes and all(is_count(size, 2, 10**7) for size in sizes)):
        raise ModelError(f"n should be whole numbers of subjects, 2 or more; not {n!r}.")
    if (
        not isinstance(truth, StateFit | LogisticFit)
        or isinstance(truth, BaselineFit)
        or not isinstance(model, Model | None)
    ):
        raise ModelError(
            "The truth should be a fit or model.given(params) that can simulate subjects: a model "
            "of states other than Cox, or Logistic. model, if given, is a model and not a fit."
        )
    rows = None if newdata is None else _with_levels_of(truth, as_frame(newdata))
    options: dict[str, object] = {"control": Control(restarts=0, diagnose=False)}
    if model is None:
        own = {} if truth.source is None else truth.source.options
        options |= {name: own.get(name) for name in ("equal", "fixed", "prior")}
        # With no restarts, latent states and classes keep their labels only by starting there.
        if any(
            name in ("hidden", "classes") and value for name, value in arguments_of(truth.model)
        ):
            options["start"] = truth.params
    found = []
    for size in sizes:
        trial = _Trial(truth, size, rows, start, times, model or truth.model, options, test)
        found.append(_outcomes(trial, seeds(replicates, seed)))
    rejected, failed = (np.less_equal(found, level)).sum(axis=1), np.isnan(found).sum(axis=1)
    lower, upper = wilson_interval(rejected, replicates)
    columns = {"n": sizes, "power": rejected / replicates, "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"failed": failed})


@dataclass(frozen=True, eq=False)
class _Trial:
    truth: StateFit | LogisticFit
    n: int
    newdata: pd.DataFrame | None
    start: Start
    times: ArrayLike | None
    model: Model[Any]
    options: dict[str, object]
    test: Test

    def __call__(self, seed: int) -> float | SojournError:
        data = self.simulated(seed)
        try:
            fit = quiet_fit(self.model, data, **self.options)
            if not fit.converged:
                return np.nan
            found = self.test(fit) if callable(self.test) else wald_test(fit, self.test)
        except SojournError as error:
            return error
        return found.pvalue if isinstance(found, TestResult) else float(found)

    def simulated(self, seed: int) -> Data:
        truth, rows = self.truth, self.newdata
        if rows is not None and isinstance(truth, LogisticFit | SemiMarkovFit):
            rows = rows.iloc[np.arange(self.n) % len(rows)]
        if isinstance(truth, LogisticFit):
            return _with_outcomes(
                truth, pd.DataFrame(index=range(self.n)) if rows is None else rows, seed
            )
        if self.times is None or self.start is None:
            raise ModelError("Give the planned times, and the state that subjects start in.")
        if isinstance(truth, SemiMarkovFit):
            duration = float(np.ptp(np.append(self.times, [] if np.size(self.times) > 1 else 0)))
            return truth.simulate(
                self.n, newdata=rows, start=self.start, duration=duration, seed=seed
            )
        return self._subjects(np.random.default_rng(seed))

    @cached_property
    def _subjects(self) -> NewSubjects:
        return NewSubjects(cast(StateFit, self.truth), self.n, self.times, self.start, self.newdata)


def _outcomes(trial: _Trial, seeds: list[int]) -> list[float]:
    """Each trial's p-value, or NaN."""
    # A user's function stays in this process, where it may be keeping results of its own.
    run = partial(map_replicates, trial, label="trials", simulates=not callable(trial.test))
    results = run(seeds[:_TRIED_FIRST])
    if isinstance(results[0], SojournError) and all(isinstance(r, SojournError) for r in results):
        raise results[0]
    results += run(seeds[_TRIED_FIRST:])
    errors = [result for result in results if isinstance(result, SojournError)]
    if len(errors) > 0.05 * len(results):
        warn(f"With {trial.n:,} subjects, {len(errors):,} trials were refused, as in: {errors[0]}")
    return [np.nan if isinstance(result, SojournError) else result for result in results]


def _with_outcomes(truth: LogisticFit, rows: pd.DataFrame, seed: int) -> pd.DataFrame:
    model, rng, rows = truth.model, np.random.default_rng(seed), rows.reset_index(drop=True)
    risks = truth.risk(rows)["estimate"].to_numpy()
    if model.trials is not None:
        if model.trials not in rows:
            raise ModelError(f"Give newdata the column {model.trials!r}, with each group's size.")
        return rows.assign(**{model.response: rng.binomial(rows[model.trials], risks)})
    events = rng.random(len(rows)) < risks
    outcomes = (
        1 * events if model.event is None else np.where(events, model.event, f"not {model.event}")
    )
    return rows.assign(**{model.response: outcomes})


def _with_levels_of(truth: Fit, rows: pd.DataFrame) -> pd.DataFrame:
    """With each factor's levels in the truth's order, so that the trials' keys are the truth's."""
    for variable in (v for equation in truth.equations for v in equation.encoder.variables):
        column = matching(variable.expression.column or "", list(map(str, rows.columns)))
        if column and variable.levels and not variable.is_random:
            codes, seen = coded(rows[column])
            levels = variable.levels
            places = {s: levels.index(matching(s, levels) or levels[0]) for s in seen}
            order = sorted(seen, key=places.__getitem__)
            rows[column] = pd.Categorical.from_codes(codes, pd.Index(seen)).reorder_categories(
                order
            )
    return rows
