"""The result of fitting any model."""

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like

from sojourn.arguments import Seed
from sojourn.attributes import HidesInternals
from sojourn.data.clock import Clock
from sojourn.data.labels import matching
from sojourn.data.table import Table, new_rows
from sojourn.data.weights import Sampled
from sojourn.errors import ModelError, SojournError
from sojourn.estimation.constraints import find_keys
from sojourn.estimation.estimate import DROPPED, FIXED, FREE, HIGH, LOW, Estimate, normal_point
from sojourn.estimation.intervals import RANGES, SampledAverage, delta_interval
from sojourn.estimation.laplace import shift
from sojourn.estimation.links import LINKS
from sojourn.estimation.problems import Problem
from sojourn.estimation.region import Region
from sojourn.estimation.resampling import Replicates, bootstrap, draws
from sojourn.estimation.skew import Skew, loadings, measure, skew_of, stretched
from sojourn.formulas.design import INTERCEPT
from sojourn.formulas.equations import Equation, columns_read
from sojourn.formulas.path import PERIOD
from sojourn.formulas.typical import Typical, typical_subject
from sojourn.notes import as_note, option, warn
from sojourn.results import penalised
from sojourn.results.boundaries import region_of
from sojourn.results.increments import (
    Per,
    as_increments,
    increments_by_key,
    per_increment,
    readable_increments,
)
from sojourn.results.penalised import OverEffects
from sojourn.results.pooling import HIGHEST, LOWEST, with_scale
from sojourn.results.sample import Sample
from sojourn.results.saving import IN_MEMORY, write_fit
from sojourn.results.source import Source
from sojourn.summary import Summary
from sojourn.threads import single_threaded_blas
from sojourn.wording import choices, listed


@dataclass(frozen=True, eq=False)
class Findings:
    """What is worked out from the data only when it is first needed, and must outlast them."""

    region: Region | None = None
    skews: tuple[Skew, ...] = ()
    typical: Typical | None = None
    shift: np.ndarray | None = None
    increments: dict[str, float] | None = None
    are_final: bool = False  # so that the data need not be asked again


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(HidesInternals, ABC):
    """Estimates for raw covariates in the user's units, with their uncertainty and `problems`.

    A parameter on a boundary has no standard error. `params` holds the finite value at which the
    likelihood stopped changing, so that it can be evaluated; `table()` shows the limit itself.
    """

    model: Any
    estimate: Estimate
    equations: tuple[Equation, ...]
    sample: Sample
    clock: Clock
    source: Source | None = None  # stays in memory
    findings: Findings = field(default_factory=Findings)  # in a fit that no longer has its data
    limit_method: str | None = None  # see `with_limits`
    over_effects: OverEffects | None = None  # what to average results over; see `for_level`

    title: ClassVar[str] = "Fitted model"
    ratio_name: ClassVar[str] = "Ratios"  # what exp(effect) is called
    # Whether results change little over a tenth of a unit in any predictor. That holds for log
    # rates and odds, but not for the log of a length whose own spread may be as small.
    is_gentle: ClassVar[bool] = False
    criterion_name: ClassVar[str] = "maximum likelihood"
    limit_methods: ClassVar[tuple[str, ...]] = ("adjusted", "wald", "profile")  # the default first

    _internal = (
        "over_effects level_shift as_stated is_stated increments per_increment "
        "without_data summary_tables optional_parts lacks explored_region measured_skews typical "
        "for_whom stated covariate_names skews_in_use fitted_from derived coefficient_tables "
        "source findings limit_method limit_methods ratio_name criterion_name equations sample "
        "clock estimate saved_parts is_gentle"
    )

    def __repr__(self) -> str:
        if self.is_stated:
            return f"<{self.title}, as stated>"
        trouble = f", problems: {len(self.problems)}" if self.problems else ""
        return f"<{self.title}: {self.n_params} parameters, loglik {self.loglik:.3f}{trouble}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __getstate__(self) -> dict[str, Any]:
        """Like a saved fit, a pickle holds no rows."""
        return vars(self.without_data())

    def without_data(self) -> Self:
        """The fit as it is saved: with all that it needs from the data, and no row or id."""
        if self.source is None:
            return self
        notes = tuple(as_note(note).replace_parts(where="") for note in self.sample.notes)
        problems = tuple(
            replace(problem, message=problem.message.replace_parts(where=""))
            for problem in self.estimate.problems
        )
        return replace(
            self,
            estimate=replace(self.estimate, problems=problems),
            sample=replace(self.sample, notes=notes),
            source=None,
            findings=Findings(
                self.explored_region,
                self.measured_skews,
                self.typical,
                self.level_shift,
                self.increments,
            ),
        )

    def as_stated(self) -> Self:
        """Without anything that came from data, for a model whose values were given."""
        estimate = replace(self.estimate, problems=(), notes=(), n_params=0)
        return replace(self, estimate=estimate, sample=Sample(0, 0, "rows", 0), source=None)

    @property
    def is_stated(self) -> bool:
        return not self.sample.n_obs

    @abstractmethod
    def in_words(self) -> str:
        """The model, as the first sentences of a paper's methods."""

    @abstractmethod
    def summary_tables(self) -> dict[str, pd.DataFrame]:
        """The tables of the summary, by caption."""

    @property
    @abstractmethod
    def optional_parts(self) -> tuple[str, ...]:
        """What a smaller model can lack only by putting a parameter at the end of its range.

        Examples are a rate, a variance or a proportion of stayers at 0. `lr_test` allows for these.
        """

    @abstractmethod
    def lacks(self, smaller: "Fit") -> str | None:
        """Why another fit is not nested in this one, beyond what the equations show."""

    @cached_property
    def explored_region(self) -> Region | None:
        """What the limits of derived results need to know of a boundary."""
        if self.source is None or self.findings.are_final:
            return self.findings.region
        return region_of(self.estimate, self.equations, self.source)

    @cached_property
    def measured_skews(self) -> tuple[Skew, ...]:
        """How skewed the likelihood is in each predictor."""
        if self.findings.are_final:
            return self.findings.skews
        if self.source is None or not (self.converged and self.source.prepared.may_be_skewed):
            return self.findings.skews
        if self.estimate.smoothing is not None:
            return ()
        with single_threaded_blas():
            return measure(self.source.solution, self.estimate.root)

    @cached_property
    def typical(self) -> Typical | None:
        """The covariates of the subject whom the summary describes."""
        if self.source is None or self.findings.typical is not None:
            return self.findings.typical
        return typical_subject(self.equations, self.source.prepared.table)

    @cached_property
    def increments(self) -> dict[str, float] | None:
        """A readable step for each numeric covariate."""
        if self.source is None or self.findings.increments is not None:
            return self.findings.increments
        return readable_increments(self.equations, self.source.prepared.table)

    @cached_property
    def level_shift(self) -> np.ndarray | None:
        """With random effects, what to add to the coefficients for a level that was not fitted."""
        if self.source is None or self.findings.are_final or not penalised.blocks_of(self, True):
            return self.findings.shift
        with single_threaded_blas():
            return shift(self.source.solution)

    def for_whom(self, equations: Sequence[Equation]) -> str:
        """The words that say at which covariates a table of these equations holds."""
        names = [name for name in columns_read(equations) if name != PERIOD]
        if self.typical is None:
            return " at the covariates' means" if names else ""
        values = [f"{n} = {_plain(self.typical[n])}" for n in names if n in self.typical]
        if any(variable.is_random for e in equations for variable in e.encoder.variables):
            values.append("a random effect of 0")
        return f" for {listed(values, 12)}" if values else ""

    def stated(self, covariates: dict[str, object], level: float = 0.95) -> tuple[Table, float]:
        """One row from keyword arguments, and the `level`, which may be among them.

        A name that the model does not use is an error, and so are several values.
        """
        known = self.covariate_names
        if "level" in covariates and not matching("level", known):
            covariates, level = dict(covariates), covariates["level"]  # type: ignore[assignment]
            del covariates["level"]
        if unknown := [name for name in covariates if matching(name, known) is None]:
            raise ModelError(
                f"The model has no covariate {unknown[0]!r}. {choices(unknown[0], known)}"
            )
        if any(is_list_like(value) for value in covariates.values()):
            raise ModelError("Give one value for each covariate. For many rows, use predict().")
        return new_rows(covariates), level

    @property
    def covariate_names(self) -> tuple[str, ...]:
        """The names that a user can give values for."""
        return columns_read(self.equations)

    @property
    def skews_in_use(self) -> tuple[Skew, ...]:
        return () if self.limit_method == "wald" else self.measured_skews

    def with_limits(self, method: str) -> Self:
        """This fit, showing limits by another `method` of `confint`. The choice is not saved.

        "wald" also reaches rates and predictions, which otherwise allow for skew.

        Parameters
        ----------
        method
            As for `confint`.
        """
        return replace(self, limit_method=self._method(method))

    def _method(self, method: str | None) -> str:
        method = method or self.limit_method or self.limit_methods[0]
        if method not in self.limit_methods:
            raise ModelError(f"Unknown method {method!r}. {choices('', self.limit_methods)}")
        return method

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self.estimate.keys, name="parameter")

    @property
    def _slopes(self) -> np.ndarray:
        values = self.estimate.reported(self.estimate.coefficients)
        return np.array(
            [LINKS[k].slope(v) for k, v in zip(self.estimate.links, values, strict=True)]
        )

    @property
    def params(self) -> pd.Series:
        return pd.Series(
            self.estimate.reported(self.estimate.coefficients), self._index, name="estimate"
        )

    @property
    def se(self) -> pd.Series:
        """Standard errors; NaN for a parameter that is fixed, on a boundary or not identified."""
        errors = np.linalg.norm(self.estimate.plain_root, axis=1) + 0 * self.estimate.errors
        return pd.Series(errors * self._slopes, self._index, name="se")

    @property
    def df(self) -> pd.Series:
        """Each interval's degrees of freedom: infinite if it is normal, NaN if there is none."""
        estimate = self.estimate
        usual = np.inf if estimate.variance is None else estimate.variance.df
        own = usual if estimate.key_df is None else estimate.key_df
        own = own if estimate.jackknife else np.minimum(own, usual)
        return pd.Series(own + 0 * estimate.errors, self._index, name="df")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of `params`: 0 for one that is held, NaN for one with no error."""
        status = np.array(self.estimate.status)
        factor = np.select(
            [status == FREE, np.isin(status, (FIXED, DROPPED))],
            [self._slopes + 0 * self.estimate.errors, 0],
            np.nan,
        )
        root = self.estimate.plain_root * factor[:, None]
        return pd.DataFrame(root @ root.T, self._index, self._index)

    @property
    def loglik(self) -> float:
        return self.estimate.loglik

    @property
    def aic(self) -> float:
        return self.estimate.aic

    @property
    def bic(self) -> float:
        """With `n_obs` as the sample size. NaN under sampling weights, which give no likelihood."""
        if isinstance(self.sample.weights, Sampled):
            return np.nan
        return float(self.edf * np.log(self.n_obs) - 2 * self.loglik)

    @property
    def n_params(self) -> int:
        """Free parameters: a shared one counts once, and a fixed or dropped one not at all."""
        return self.estimate.n_params

    @property
    def edf(self) -> float:
        """The effective number of parameters, which is `n_params` if nothing is penalised."""
        return self.estimate.smoothing.edf if self.estimate.smoothing else self.n_params

    @cached_property
    def variances(self) -> pd.DataFrame:
        """Each smooth, random or pooled effect's `sd` with a 95% CI, `edf`, and a test of 0."""
        return penalised.variances(self.estimate)

    def smooth(
        self,
        block: str,
        at: ArrayLike | None = None,
        reference: float | None = None,
        *,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """A smooth term's curve on the scale of its predictor, with a pointwise confidence band.

        Parameters
        ----------
        block
            Its name, as in `"well->ill:s(age)"`.
        at
            Where to evaluate it; by default, 100 points between the end knots.
        reference
            The value to compare with. By default the curve has mean 0 over the fitted rows.
        level
            The confidence level of the intervals.
        """
        return penalised.smooth(self, block, at, reference, level)

    def random_effects(self, block: str, *, level: float = 0.95) -> pd.DataFrame:
        """Each level's effect with its confidence interval and rank, the highest first.

        Parameters
        ----------
        block
            Its name, as in `"well->ill:(1|centre)"`.
        level
            The confidence level of the intervals.
        """
        return penalised.random_effects(self, block, level)

    @property
    def n_obs(self) -> int:
        return self.sample.n_obs

    @property
    def n_subjects(self) -> int:
        return self.sample.n_subjects

    @property
    def converged(self) -> bool:
        return self.estimate.converged

    @property
    def problems(self) -> list[Problem]:
        return list(self.estimate.problems)

    @property
    def notes(self) -> list[str]:
        """What was assumed or left out, and cautions that fall short of a problem."""
        return [*self.sample.notes, *self.estimate.notes]

    def fitted_from(self, purpose: str) -> Source:
        """The data and likelihood, which a loaded fit does not have."""
        if self.source is None:
            if self.is_stated:
                raise SojournError(f"{purpose} needs data, and a stated model has none.")
            raise SojournError(
                f"{purpose} needs the data, which a saved fit does not hold. Fit again."
            )
        return self.source

    def confint(
        self,
        level: float = 0.95,
        *,
        method: str | None = None,
        params: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Confidence intervals, as `lower` and `upper`.

        A parameter on a boundary always gets its one-sided profile limit.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        method
            "wald", "profile" or by default "adjusted": Wald's intervals, moved towards the
            profile's where the likelihood of a rate or proportion is skewed.
        params
            Keys or patterns; by default, all.
        """
        estimate, method = self.estimate, self._method(method)
        names = estimate.keys if params is None else [params] if isinstance(params, str) else params
        chosen = (
            range(len(names))
            if params is None
            else [i for n in names for i in find_keys(n, estimate.keys)]
        )
        z = np.broadcast_to(estimate.critical(level, estimate.key_df), len(estimate.keys))
        skew = self._key_skews(method)
        ends = [estimate.coefficients + estimate.errors * stretched(s * z, skew) for s in (-1, 1)]
        limits = np.column_stack(ends)
        for key in chosen:
            if estimate.status[key] in (LOW, HIGH):
                limit = self._boundary_limit(key, level, method == "profile" or params is not None)
                limits[key] = (-np.inf, limit) if estimate.status[key] == LOW else (limit, np.inf)
            elif method == "profile" and np.isfinite(estimate.errors[key]):
                limits[key] = self._profile_limits(key, z[key] * estimate.errors[key])
        lower, upper = (estimate.reported(side) for side in limits.T)
        return pd.DataFrame({"lower": lower, "upper": upper}, self._index).iloc[list(chosen)]

    def _key_skews(self, method: str) -> np.ndarray:
        skews, root = self.measured_skews if method == "adjusted" else (), self.estimate.root
        with np.errstate(all="ignore"):
            found = skew_of(skews, loadings(skews, root.shape[1]) @ root.T, self.estimate.errors)
        return np.where(self._is_effect(), 0.0, found)

    def _boundary_limit(self, key: int, level: float, is_asked: bool = True) -> float:
        known = float(self.estimate.limits[key])
        is_put_off = self.source is not None and not self.source.solution.is_profiled
        if (is_put_off and not is_asked) or (not is_put_off and level == 0.95):
            return known
        solution = self.fitted_from("A profile limit at another level").solution
        z = normal_point(level)
        return solution.boundary_limit(key, z**2 / 2).coefficient

    def _profile_limits(self, key: int, half_width: float) -> tuple[float, float]:
        solution = self.fitted_from("A profile interval").solution
        # Relative to the model-based error, so that robust errors rescale the threshold.
        naive = np.linalg.norm(solution.objective.coordinates.basis[key] @ solution.spectrum.root)
        lower, upper = solution.profile_limits(key, float(half_width / naive) ** 2 / 2)
        if lower.higher is not None or upper.higher is not None:
            message = (
                f"The profile of {self.estimate.keys[key]} rises above the fitted maximum, so "
                "there are several. Usually a transition has too few events for its terms; "
                "simplify it."
            )
            warn(message)
        return lower.coefficient, upper.coefficient

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each parameter: equation, term, estimate, se, lower, upper, pvalue, status.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        """
        estimate = self.estimate
        status = np.array(estimate.status)
        ends = np.select([status == LOW, status == HIGH], [-np.inf, np.inf], estimate.coefficients)
        ends[~np.isin(status, (FREE, FIXED, LOW, HIGH))] = np.nan
        owner = {key: equation.name for equation in self.equations for key in equation.keys}
        equations = [owner.get(key, "") for key in estimate.keys]
        with np.errstate(invalid="ignore"):
            pvalues = estimate.pvalues(estimate.coefficients / estimate.errors, estimate.key_df)
        table = pd.DataFrame(
            {
                "equation": equations,
                "term": [
                    k.removeprefix(e + ":") for k, e in zip(estimate.keys, equations, strict=True)
                ],
                "estimate": estimate.reported(ends),
                "se": self.se.to_numpy(),
                **{side: own.to_numpy() for side, own in self.confint(level).items()},
                "pvalue": np.where(self._is_effect(), pvalues, np.nan),
                "status": status,
            },
            self._index,
        )
        ranges = np.reshape([RANGES[link] for link in estimate.links], (-1, 2))
        table = with_scale(table, ranges[:, 0], ranges[:, 1], self.df)
        shrunk = [k for e in self.equations for _, keys in e.blocks.values() for k in keys]
        return table.drop(index=shrunk) if shrunk else table

    def _is_effect(self) -> np.ndarray:
        effects = {
            key
            for equation in self.equations
            for key, term in zip(equation.keys, equation.encoder.names, strict=True)
            if term != INTERCEPT and term not in equation.encoder.offsets
        }
        return np.array([key in effects for key in self.estimate.keys])

    def ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        """The exponential of each covariate effect, with confidence intervals.

        Parameters
        ----------
        level
            The confidence level of the intervals.
        per
            Steps in place of one unit, as in `{"age": 10}`; or "auto" for readable ones.
        """
        table = self.table(level).drop(columns="se")
        table = table[table.index.isin(self._index[self._is_effect()])]
        with np.errstate(over="ignore"):
            scaled = table.columns.intersection(["estimate", "lower", "upper", LOWEST, HIGHEST])
            table = table.assign(**{name: np.exp(table[name]) for name in scaled})
        return self.per_increment(table, per)

    def per_increment(self, ratios: pd.DataFrame, per: Per) -> pd.DataFrame:
        """Ratios for one unit, by key, as those for the steps `per`."""
        if per is None:
            return ratios
        steps = as_increments(self.increments or {} if per == "auto" else per, self.equations)
        return per_increment(ratios, increments_by_key(self.equations, steps))

    def derived(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        labels: Mapping[str, Any],
        link: str = "identity",
        level: float = 0.95,
        tested: bool = False,
        sampling: SampledAverage | None = None,
    ) -> pd.DataFrame:
        """A long table of `function(coefficients)`: `labels`, estimate, se, lower and upper.

        If `tested`, it also has the `pvalue` of a test of 0.
        """
        if (over := self.over_effects) is not None:
            function = partial(over.mean, function)
        interval = delta_interval(
            self.estimate, function, link, level, self.explored_region, self.skews_in_use, sampling
        )
        columns = {name: getattr(interval, name) for name in ("estimate", "se", "lower", "upper")}
        if self.is_stated:
            columns |= dict.fromkeys(("se", "lower", "upper"), np.nan * interval.estimate)
        if tested:
            with np.errstate(all="ignore"):
                columns["pvalue"] = self.estimate.pvalues(
                    interval.estimate / interval.se, interval.df
                )
        table = pd.DataFrame({**labels, **{name: own.ravel() for name, own in columns.items()}})
        return with_scale(
            table, *RANGES[link], None if interval.df is None else interval.df.ravel()
        )

    def summary(self) -> Summary:
        """The fit as text, or as HTML in a notebook."""
        if self.is_stated:
            values = self.params.rename("value").reset_index()
            return Summary(f"{self.title}, as stated", tables={"Parameters": values})
        facts = {
            "subjects": self.n_subjects,
            self.sample.unit: self.n_obs,
            "log-likelihood": self.loglik,
            "-2 log L": -2 * self.loglik,
            **(
                {"effective parameters": self.edf}
                if self.estimate.smoothing
                else {"parameters": self.n_params}
            ),
            "AIC": self.aic,
            "converged": self.converged,
        }
        found = penalised.for_level(self, None).summary_tables()
        if len(self.variances):
            found["Spread of penalised terms, with 95% CI and a test of none"] = (
                self.variances.reset_index()
            )
        tables = {name: _tidied(table) for name, table in found.items()}
        notes = [*self.notes, *self._notes_on_limits()]
        return Summary(self.title, facts, tables, [p.message for p in self.problems], notes)

    def _notes_on_limits(self) -> list[str]:
        if self.limit_method == "profile":
            return ["The parameters' intervals are from the profile likelihood."]
        skewed = [skew.name for skew in self.skews_in_use]
        wald = option("limits", "wald", "with_limits('wald')")
        return (
            [
                f"The likelihood is skewed in {listed(skewed)}, and intervals allow for that. "
                f"For plain Wald intervals, use {wald}."
            ]
            if skewed
            else []
        )

    def coefficient_tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Coefficients, with 95% CI": self.table(),
            f"{self.ratio_name}, with 95% CI": self.ratios(),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON that holds no subject's rows. `sojourn.load` restores it.

        Parameters
        ----------
        path
            The file.
        """
        write_fit(path, self.saved_parts())

    def saved_parts(self) -> dict[str, object]:
        fit = self.without_data()
        names = (field.name for field in dataclasses.fields(fit) if field.name not in IN_MEMORY)
        return {name: getattr(fit, name) for name in names}

    def draws(self, replicates: int = 2000, *, seed: Seed = 0) -> Replicates:
        """Parameters drawn from their normal approximation. A saved fit can do this too.

        Parameters
        ----------
        replicates
            How many draws.
        seed
            For the random numbers.
        """
        self._require_replicable()
        return draws(self.estimate, replicates, seed)

    def bootstrap(self, replicates: int = 1000, *, seed: Seed = 0) -> Replicates:
        """Refits to resampled subjects, or clusters if the fit has them. Failures are counted.

        Parameters
        ----------
        replicates
            How many refits.
        seed
            For the random numbers.
        """
        self._require_replicable()
        if random := list(penalised.blocks_of(self, True)):
            raise ModelError(
                f"Resampled subjects would not vary {random[0]}. Use the default intervals."
            )
        return bootstrap(self.estimate, self.fitted_from("A bootstrap").solution, replicates, seed)

    def _require_replicable(self) -> None:
        for problem in self.problems:
            if problem.kind == "one_cluster":
                raise ModelError(
                    f"Only one cluster informs {listed(problem.params)}, so replicates would show "
                    "no spread there. Use the default intervals, or merge that level."
                )


def _tidied(table: pd.DataFrame) -> pd.DataFrame:
    """Without the status of free parameters, or a text column that is then blank."""
    if "status" in table:
        table = table.assign(status=table["status"].replace(FREE, ""))
    blank = [c for c in ("equation", "status") if c in table and not table[c].any()]
    return table.drop(columns=blank) if blank else table


def _plain(value: float | str) -> str:
    return (
        value if isinstance(value, str) else f"{value:.4g}" if abs(value) < 1e3 else f"{value:.0f}"
    )
