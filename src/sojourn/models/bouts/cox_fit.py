"""Fits whose baseline hazards have any shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn, Self, cast

import numpy as np
import pandas as pd

from sojourn.data.graph import endpoints
from sojourn.data.labels import matching
from sojourn.data.table import Table
from sojourn.errors import DataError, ModelError, SojournError
from sojourn.formulas.design import INTERCEPT
from sojourn.formulas.equations import Covariates
from sojourn.formulas.path import Predictors
from sojourn.models.bouts.baselines import Baselines, Clustered
from sojourn.models.bouts.forecast import BaselineRequest
from sojourn.models.bouts.stacks import Stack, StackedLikelihood, TimeEffect
from sojourn.models.bouts.stays import StaysFit, clock_in_words
from sojourn.models.bouts.windows import Hazard
from sojourn.notes import option
from sojourn.results.dynamics import Dynamics
from sojourn.results.fit import Fit
from sojourn.results.increments import Per
from sojourn.results.prediction.results import Request
from sojourn.results.words import joined, named, regressions
from sojourn.threads import single_threaded_blas
from sojourn.wording import listed, quoted


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaselineFit(StaysFit):
    """`params` are log hazard ratios, keyed `from->to:term`. `loglik` is a partial likelihood."""

    states: tuple[str, ...] = ()
    modelled: tuple[str, ...] = ()  # the transitions with a baseline
    omitted: tuple[str, ...] = ()  # those seen that have none
    strata: tuple[str, ...] = ()  # the columns
    stratum_labels: tuple[tuple[str, ...], ...] = ()
    time_effects: tuple[TimeEffect, ...] = ()
    kept: Baselines | None = None  # in a fit that no longer has its data

    criterion_name = "maximum partial likelihood"

    _internal = (
        "stacks modelled omitted strata stratum_labels time_effects kept baselines "
        "clustered strata_of refuse_unpredictable process simulate"
    )

    @property
    def transitions(self) -> tuple[str, ...]:
        """Those with terms."""
        return tuple(equation.name for equation in self.equations)

    @property
    def hazard_names(self) -> tuple[str, ...]:
        return self.modelled

    @property
    def dynamics(self) -> Dynamics:
        if not self.states:
            raise SojournError("This fit was saved without its baselines. Fit it again to predict.")
        left = {endpoints(name)[0] for name in (*self.modelled, *self.omitted)}
        return self._dynamics(self.equations, left)

    @property
    def process_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*super().process_columns, *self.strata)))

    @property
    def covariate_names(self) -> tuple[str, ...]:
        return self.process_columns

    @cached_property
    def baselines(self) -> Baselines:
        if self.kept is not None:
            return self.kept
        with single_threaded_blas():
            return Baselines.of(
                self.fitted_from("A baseline hazard"), self.estimate, self.is_forward
            )

    @cached_property
    def clustered(self) -> Clustered | None:
        is_robust = self.estimate.variance is not None
        return Clustered(self.source) if self.source is not None and is_robust else None

    def without_data(self) -> Self:
        if self.source is None:
            return self
        table = self.source.prepared.table
        if any(
            name not in table.derived and table.resolve(name) == table.id for name in self.strata
        ):
            return replace(super().without_data(), stratum_labels=())  # they would name subjects
        return replace(super().without_data(), kept=self.baselines)

    def requester(self) -> Callable[..., Request]:
        return partial(BaselineRequest, fitted=self)

    def process_from(self, predictors: Predictors) -> NoReturn:
        raise ModelError(
            "A baseline of steps makes no process to simulate or extrapolate. Use predict, or fit "
            "SemiMarkov."
        )

    def simulate(self, *arguments: object, **options: object) -> NoReturn:
        self.process_from(self.at_estimate(self.held_still()))

    def refuse_unpredictable(self, reached: Sequence[str]) -> None:
        self._refuse_entry_times()
        if lacking := [name for name in self.omitted if endpoints(name)[0] in reached]:
            raise ModelError(
                f"A prediction needs every exit, and {option('transitions')} left out "
                f"{quoted(lacking)}. To give one no terms, leave it out of a dict of formulas."
            )

    def strata_of(self, table: Table) -> np.ndarray:
        """The stratum of each new row."""
        if not self.strata:
            return np.zeros(len(table), dtype=np.intp)
        codes, found = stratified(table, self.strata)
        levels = [list(dict.fromkeys(own)) for own in zip(*self.stratum_labels, strict=True)]
        place = {labels: number for number, labels in enumerate(self.stratum_labels)}
        known = [place.get(tuple(map(matching, own, levels)), -1) for own in found]  # type: ignore[arg-type]
        if (unseen := np.array(known)[codes] < 0).any():
            raise DataError(
                f"The fit has no stratum {quoted(found[codes[unseen.argmax()]])} of "
                f"{quoted(self.strata)}, as at {table.where(unseen)}."
            )
        return np.asarray(np.array(known)[codes])

    def _is_effect(self) -> np.ndarray:
        offsets = {f"{e.name}:{name}" for e in self.equations for name in e.encoder.offsets}
        return np.array([key not in offsets for key in self.estimate.keys])

    def table(self, level: float = 0.95) -> pd.DataFrame:
        table = super().table(level)
        for effect in self.time_effects:
            term = effect.key.removeprefix(effect.transition + ":")
            table.loc[effect.key, ["equation", "term"]] = effect.transition, term
        return table

    def hazard_ratios(
        self, level: float = 0.95, *, per: Per = None, references: bool = False
    ) -> pd.DataFrame:
        """The factor by which one unit of each term multiplies each hazard, with confidence
        intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        references
            Add a row for each factor's reference level, and the `events` of every row.
        """
        table = self.ratios(level, per=per).rename(columns={"equation": "transition"})
        return self._with_references(table) if references else table

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        ratios = self.hazard_ratios()
        borrowed = ratios["term"] == INTERCEPT
        ratios.loc[borrowed, "term"] = "against the shared baseline"
        ratios = ratios.drop(index=[effect.key for effect in self.time_effects])
        first = ratios.index.isin([f"{e.transition}:{e.column}" for e in self.time_effects])
        tables = self.coefficient_tables()
        tables[f"{self.ratio_name}, with 95% CI"] = self._with_references(ratios[~first])
        if self.time_effects:
            tables[f"{self.ratio_name} that change with time, with 95% CI"] = self._over_time()
        return {caption: table for caption, table in tables.items() if len(table)}

    def _over_time(self) -> pd.DataFrame:
        """Within each period; or with the log of time, at some round times."""
        keys, rows, loadings = self.estimate.keys, [], []
        end = self.clock.span[1]
        for name, column in dict.fromkeys((e.transition, e.column) for e in self.time_effects):
            own = [e for e in self.time_effects if (e.transition, e.column) == (name, column)]
            if cuts := [effect.period[0] for effect in own if effect.period]:
                times = np.append(cuts, np.inf)
                words = [f"{a:g} to {b:g}" for a, b in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
                words = [f"up to {cuts[0]:g}", *words, f"after {cuts[-1]:g}"]
            else:
                times = np.array([float(f"{end * part:.1g}") for part in (0.01, 0.1, 0.5)])
                words = [f"at {time:g}" for time in times]
            matrix = np.zeros((len(times), len(keys)))
            matrix[:, keys.index(f"{name}:{column}")] = 1.0
            for effect in own:
                matrix[:, keys.index(effect.key)] = effect.factor(times)
            rows += [(name, column, when) for when in words]
            loadings.append(matrix)
        labels = dict(zip(("transition", "term", "time"), zip(*rows, strict=True), strict=True))
        table = self.derived(np.vstack(loadings).__matmul__, labels, tested=True).drop(columns="se")
        with np.errstate(over="ignore"):
            return table.assign(**{c: np.exp(table[c]) for c in ("estimate", "lower", "upper")})

    def _likelihood(self, purpose: str) -> StackedLikelihood:
        return cast(StackedLikelihood, self.fitted_from(purpose).prepared.likelihood)

    def stacks(self, purpose: str) -> Sequence[Stack]:
        """The rows and partial likelihood of each baseline that has terms."""
        likelihood = self._likelihood(purpose)
        return likelihood.stacks[: len(likelihood.layout.predictors)]

    def by_transition(self) -> pd.DataFrame:
        """Events, the partial log-likelihood with and without effects, and the score statistic.

        These take stays as independent, whatever the errors are robust to. Transitions that share
        a baseline share a row.
        """
        rows, working = [], self.fitted_from("This table").solution.working
        likelihood = self._likelihood("This table")
        for predictor, stack in zip(likelihood.layout.predictors, likelihood.stacks, strict=False):
            part = stack.part
            null = part.evaluate(0 * working, part.weights, 2)
            score = -null.gradient @ np.linalg.pinv(null.hessian, 1e-10) @ null.gradient
            loglik = part.evaluate(working, part.weights, 0).loglik
            rows.append((predictor.name, len(part.sets.events), loglik, null.loglik, score))
        return pd.DataFrame(
            rows, columns=["transition", "events", "loglik", "null_loglik", "score"]
        )

    def schoenfeld(self) -> pd.DataFrame:
        """Each event's covariates, less their mean among those at risk.

        `scaled` estimates the term's log hazard ratio at that time. Smooth terms and random
        effects are left out.

        Returns
        -------
        pandas.DataFrame
            transition, id, time, term, residual and scaled.
        """
        likelihood, estimate = self._likelihood("A residual"), self.estimate
        working, bouts = self.fitted_from("A residual").solution.working, likelihood.risk.bouts
        terms, tables = self.table()[["equation", "term"]], []
        for stack in self.stacks("A residual"):
            part, slots = stack.part.written_out, [estimate.keys.index(key) for key in stack.keys]
            events, root = part.sets.events, estimate.model_root[slots]
            residuals = stack.loadings.T @ part.schoenfeld(working)
            scaled = part.weights[events].sum() * root @ (root.T @ residuals)
            for name in stack.transitions:
                # Where a baseline is shared, each of its events informs every term.
                own = np.flatnonzero(terms["equation"].reindex(stack.keys) == name)
                ids = bouts.records[bouts.record[stack.rows[events]]]
                columns = {
                    "transition": name,
                    "id": np.tile(ids, len(own)),
                    "time": np.tile(part.sets.ages[part.sets.at], len(own)),
                    "term": terms["term"].reindex(stack.keys).to_numpy()[own].repeat(len(ids)),
                    "residual": residuals[own].ravel(),
                    "scaled": (estimate.coefficients[slots, None] + scaled)[own].ravel(),
                }
                tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    def cumulative_hazard(self, /, **covariates: object) -> pd.DataFrame:
        """The cumulative hazard of each transition with terms, at its event times (`age`).

        For intervals, use `predict("cumulative_hazard", ...)`.

        Parameters
        ----------
        **covariates
            A value for each covariate, by name.
        """
        row, estimate, tables = self.stated(covariates)[0], self.estimate, []
        at, stratum = Covariates(self.equations, estimate.keys, row), int(self.strata_of(row)[0])
        for equation in self.equations:
            (own,) = (b for b in self.baselines.each if equation.name in b.transitions)
            hazard = Hazard.of(equation.name, 0, equation, self.time_effects, estimate.keys)
            span = own.between(stratum, -np.inf, np.inf)
            hazard = hazard._replace(centre=at.designs[equation.name][:, 0])
            logs = own.log_steps[span] + hazard.at_centre(estimate.coefficients, own.times[span])
            columns = {"age": own.times[span], "estimate": np.cumsum(np.exp(logs))}
            tables.append(pd.DataFrame({"transition": equation.name, **columns}))
        return pd.concat(tables, ignore_index=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoxFit(BaselineFit):
    """`params` are log hazard ratios, keyed `from->to:term`. `loglik` is a partial likelihood.

    Tables from `predict` and `contrast` have a standard error, and include the uncertainty of the
    baseline hazards.
    """

    title = "Cox model for each transition"
    ratio_name = "Hazard ratios"

    def in_words(self) -> str:
        model, is_forward = self.model, self.is_forward or self.model.clock == "forward"
        moves = self.modelled or self.transitions
        how = (
            f"the log of time for {term}"
            if own == "log"
            else f"steps at {listed(f'{t:g}' for t in own)} for {term}"
            for term, own in (model.varying or {}).items()
        )
        return joined(
            f"We fitted a Cox model for {'each of ' * (len(moves) > 1)}{named(moves)}, with a "
            f"baseline hazard of any shape in {clock_in_words(is_forward, self.stay_word)}.",
            self.strata and f"Baselines were stratified by {listed(self.strata)}.",
            *(
                f"One baseline served {named(group)}, in proportion."
                for group in model.shared_baseline
            ),
            regressions(self.equations, "log hazard"),
            model.varying and f"Effects varied with time, by {listed(how)}.",
            f"Ties were handled by {model.ties.capitalize()}'s method.",
            self._censoring,
        )

    def lacks(self, smaller: Fit) -> str | None:
        effects = smaller.time_effects if isinstance(smaller, BaselineFit) else ()
        own = {(e.transition, e.column, e.period and e.period[0]) for e in self.time_effects}
        if any((e.transition, e.column, e.period and e.period[0]) not in own for e in effects):
            return "their effects vary with time in different ways"
        return None


def stratified(
    table: Table, columns: Sequence[str]
) -> tuple[np.ndarray, tuple[tuple[str, ...], ...]]:
    """Each row's stratum, and the strata's labels."""
    codes, labels = zip(*map(table.coded, columns), strict=True)
    if (gaps := np.min(codes, axis=0) < 0).any():
        raise DataError(f"The strata {quoted(columns)} are missing at {table.where(gaps)}.")
    stratum = np.zeros(len(table), dtype=np.int64)
    for own, names in zip(codes, labels, strict=True):
        _, examples, stratum = np.unique(stratum * len(names) + own, True, True)
    return stratum, tuple(
        tuple(n[c[row]] for c, n in zip(codes, labels, strict=True)) for row in examples
    )
