"""The fit of a model to multiple imputations."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn.arguments import Seed
from sojourn.data.imputations import Imputations
from sojourn.data.labels import matching
from sojourn.errors import ModelError
from sojourn.estimation.estimate import FREE
from sojourn.estimation.intervals import RANGES, SampledAverage
from sojourn.estimation.resampling import Replicates
from sojourn.estimation.rubin import pooled_estimate
from sojourn.estimation.skew import Skew
from sojourn.notes import Note, in_python, quietly, warn
from sojourn.results.fit import Fit
from sojourn.results.increments import Per
from sojourn.results.pooling import can_pool, for_pooling, pooled_table, with_scale
from sojourn.results.saving import IMPUTATIONS, write_fit
from sojourn.results.source import Source
from sojourn.summary import Summary
from sojourn.wording import listed

ByKey = TypeVar("ByKey", pd.Series, pd.DataFrame)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PooledFit(Fit):
    """A model's fits to `Imputations`, pooled by Rubin's rules. `imputations` holds the fits.

    It has every method of those fits that gives a table with intervals, such as `predict`, `rates`
    and `risk`. An argument that is itself `Imputations` pairs each fit with its own data.
    There is no pooled likelihood, so `loglik` and `aic` are NaN.
    """

    imputations: tuple[Fit, ...]

    _internal = "of first pooled"

    @classmethod
    def of(cls, fits: Sequence[Fit]) -> "PooledFit":
        first = fits[0]
        # Every summary then describes the same subject.
        same: dict[str, Any] = {"typical": first.typical, "increments": first.increments}
        fits = [replace(f, findings=replace(f.findings, **same)) for f in fits]
        return cls(
            model=first.model,
            estimate=pooled_estimate([fit.estimate for fit in fits]),
            equations=first.equations,
            sample=first.sample,
            clock=first.clock,
            imputations=tuple(fits),
        )

    def __repr__(self) -> str:
        trouble = f", problems: {len(self.problems)}" if self.problems else ""
        return f"<{self.title}: {self.n_params} parameters{trouble}>"

    def __getattr__(self, name: str) -> Any:
        """What the family of the model adds to a fit."""
        if name.startswith("_") or name == IMPUTATIONS:
            raise AttributeError(name)
        if inspect.ismethod(value := getattr(self.first, name)):
            return partial(self._asked, name)
        if name in self.first._hidden():
            return value
        return self._agreed(name, [getattr(fit, name) for fit in self.imputations])

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.first)})

    @property
    def first(self) -> Fit:
        return self.imputations[0]

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"{self.first.title}, pooled over {len(self.imputations)} imputations"

    @property
    def ratio_name(self) -> str:  # type: ignore[override]
        return self.first.ratio_name

    @property
    def criterion_name(self) -> str:  # type: ignore[override]
        return self.first.criterion_name

    @property
    def increments(self) -> dict[str, float] | None:
        return self.first.increments

    @property
    def skews_in_use(self) -> tuple[Skew, ...]:
        return self.first.skews_in_use

    @property
    def limit_methods(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(m for m in self.first.limit_methods if m != "profile") or ("wald",)

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return self.first.optional_parts

    def lacks(self, smaller: Fit) -> str | None:
        return None

    def in_words(self) -> str:
        return (
            f"{self.first.in_words()} The model was fitted to each of {len(self.imputations)} "
            "imputed data sets, with the same levels and knots. Results were pooled by Rubin's "
            "rules on the scale of their intervals, with Barnard and Rubin's degrees of freedom."
        )

    def _each(self, ask: Callable[[int, Any], object]) -> list[Any]:
        """Something from each fit, with any warning given once."""
        with quietly() as held, for_pooling():
            found = [ask(index, fit) for index, fit in enumerate(self.imputations)]
        warn(*dict.fromkeys(held))
        return found

    def _asked(self, name: str, /, *args: object, **options: object) -> Any:
        def ask(index: int, fit: Fit) -> object:
            own = {key: self._paired(value, index) for key, value in options.items()}
            return getattr(fit, name)(*(self._paired(value, index) for value in args), **own)

        if not can_pool(found := self._each(ask)):
            return self._agreed(name, found)
        signature = inspect.signature(getattr(self.first, name))
        level = signature.bind_partial(*args).arguments.get("level", 0.95)
        if not ("covariates" in signature.parameters and matching("level", self.covariate_names)):
            level = options.get("level", level)
        return pooled_table(found, level, self._usual_df)

    def pooled(self, ask: Callable[[int], pd.DataFrame]) -> pd.DataFrame:
        """From a table with 95% intervals for the imputation at each position."""
        return pooled_table(self._each(lambda index, _: ask(index)), 0.95, self._usual_df)

    def _paired(self, value: object, index: int) -> object:
        if not isinstance(value, Imputations):
            return value
        if len(value) != len(self.imputations):
            raise ModelError(
                f"The fit pools {len(self.imputations)} imputations, and these are {len(value)}."
            )
        return value[index]

    def _agreed(self, name: str, values: list[Any]) -> Any:
        first = values[0]
        if isinstance(first, pd.DataFrame | pd.Series):
            is_same = all(first.equals(value) for value in values)
        else:
            is_same = all(np.array_equal(first, value) for value in values)
        if not is_same:
            raise ModelError(
                f"{name} differs between the imputations, and has no intervals to pool it by. Ask "
                f"for a prediction, or ask each fit in {in_python('fit.imputations')}."
            )
        return first

    @cached_property
    def _usual_df(self) -> float:
        """That of the complete data, for results whose own is not at hand."""
        if (variance := self.first.estimate.variance) is None:
            return np.inf
        each = np.concatenate([self._unpenalised(fit.df).dropna() for fit in self.imputations])
        return float(np.sort(each)[len(each) // 2]) if len(each) else variance.df

    def _unpenalised(self, by_key: ByKey) -> ByKey:
        """Without the keys of smooths and random effects, which mean little one at a time."""
        blocks = [key for e in self.equations for _, keys in e.blocks.values() for key in keys]
        return by_key.loc[~by_key.index.isin(blocks)]

    def _by_key(self, level: float, method: str | None = None) -> pd.DataFrame:
        links = dict(zip(self.estimate.keys, self.estimate.links, strict=True))

        def ask(_: int, fit: Fit) -> pd.DataFrame:
            table = fit.confint(level, method=method).assign(estimate=fit.params, se=fit.se)
            # The keys of a chain also have the probability that is the rest of each row.
            low, high = np.transpose([RANGES[links.get(key, "logit")] for key in table.index])
            return with_scale(table, low, high, fit.df.reindex(table.index))

        return pooled_table(self._each(ask), level, self._usual_df, details=True)

    @cached_property
    def _usual(self) -> pd.DataFrame:
        return self._by_key(0.95, "wald" if "wald" in self.first.limit_methods else None)

    @property
    def params(self) -> pd.Series:
        return self._usual["estimate"].copy()

    @property
    def se(self) -> pd.Series:
        return self._usual["se"].copy()

    @property
    def df(self) -> pd.Series:
        return self._usual["df"].copy()

    @property
    def missing_information(self) -> pd.Series:
        """By key, the fraction of information that is lost to the missing values."""
        return self._usual["missing_information"].copy()

    @property
    def cov(self) -> pd.DataFrame:
        lacking = self.se.reindex(self._index).isna() & (np.array(self.estimate.status) == FREE)
        blank = np.where(lacking, np.nan, 0.0)
        return super().cov + np.add.outer(blank, blank)

    @property
    def edf(self) -> float:
        return float(np.mean([fit.edf for fit in self.imputations]))

    @property
    def variances(self) -> pd.DataFrame:
        if len(self.first.variances):
            raise ModelError(
                "The sd of a smooth or random effect, and its test, cannot be pooled. See the "
                f"intervals of its curve or levels, or each of {in_python('fit.imputations')}."
            )
        return self.first.variances

    @property
    def notes(self) -> list[str]:
        notes, worst = super().notes, self._unpenalised(self.missing_information).max()
        if len(self.imputations) < 100 * worst:
            notes.append(
                Note(
                    f"Up to {worst:.0%} of the information is missing, so results would vary "
                    f"between one set of {len(self.imputations)} imputations and another.",
                    remedy=(f"Make about {int(np.ceil(100 * worst))}.",),
                )
            )
        return notes

    def with_limits(self, method: str) -> Self:
        method = self._method(method)
        each = tuple(fit.with_limits(method) for fit in self.imputations)
        return replace(self, imputations=each, limit_method=method)

    def _method(self, method: str | None) -> str:
        if method == "profile":
            self.fitted_from("A profile interval")
        return super()._method(method)

    def confint(
        self,
        level: float = 0.95,
        *,
        method: str | None = None,
        params: str | Sequence[str] | None = None,
    ) -> pd.DataFrame:
        table = self._by_key(level, method and self._method(method))[["lower", "upper"]]
        return table if params is None else table.loc[self.first.confint(params=params).index]

    def table(self, level: float = 0.95) -> pd.DataFrame:
        return self._asked("table", level)

    def ratios(self, level: float = 0.95, *, per: Per = None) -> pd.DataFrame:
        return self._asked("ratios", level, per=per)

    def smooth(
        self,
        block: str,
        at: ArrayLike | None = None,
        reference: float | None = None,
        *,
        level: float = 0.95,
    ) -> pd.DataFrame:
        return self._linear(lambda fit: fit.smooth(block, at, reference, level=level), level)

    def random_effects(self, block: str, *, level: float = 0.95) -> pd.DataFrame:
        table = self._linear(lambda f: f.random_effects(block, level=level).sort_index(), level)
        table = table.sort_values("estimate", ascending=False, kind="stable")
        return table.assign(rank=np.arange(1, len(table) + 1))

    def _linear(self, ask: Callable[[Fit], pd.DataFrame], level: float) -> pd.DataFrame:
        tables = self._each(lambda _, fit: with_scale(ask(fit), *RANGES["identity"]))
        return pooled_table(tables, level, self._usual_df)

    def derived(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        labels: Mapping[str, Any],
        link: str = "identity",
        level: float = 0.95,
        tested: bool = False,
        sampling: SampledAverage | None = None,
    ) -> pd.DataFrame:
        tables = self._each(
            lambda _, fit: fit.derived(function, labels, link, level, tested, sampling)
        )
        return pooled_table(tables, level, self._usual_df)

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return self.summary().tables

    def summary(self) -> Summary:
        each = self._each(lambda _, fit: fit.summary().tables)
        by_caption = {name: [own.get(name) for own in each] for name in each[0]}
        tables = {
            name: pooled_table(own, 0.95, self._usual_df)
            for name, own in by_caption.items()
            if can_pool(own)
        }
        notes = self.notes
        if others := [f"“{name}”" for name in by_caption if name not in tables]:
            notes.append(f"Each of {in_python('fit.imputations')} also has {listed(others)}.")
        missing = (
            self._unpenalised(self._usual)[["missing_information", "df"]].dropna().reset_index()
        )
        facts = {
            "subjects": self.n_subjects,
            self.sample.unit: self.n_obs,
            "imputations": len(self.imputations),
            "parameters": self.n_params,
        }
        tables = {
            **(tables or self.coefficient_tables()),
            "Fraction of missing information": missing,
        }
        return Summary(self.title, facts, tables, [p.message for p in self.problems], notes)

    def fitted_from(self, purpose: str) -> Source:
        raise ModelError(
            f"{purpose} needs one likelihood and one data set, which a pooled fit lacks. Test "
            f"terms with wald_test or term_test, and check each of {in_python('fit.imputations')}."
        )

    def draws(self, replicates: int = 2000, *, seed: Seed = 0) -> Replicates:
        raise ModelError(
            "A pooled fit has no draws of its own. Give interval='draws' to a prediction, or draw "
            f"from each of {in_python('fit.imputations')}."
        )

    def without_data(self) -> Self:
        bare = self.of([fit.without_data() for fit in self.imputations])
        return replace(bare, limit_method=self.limit_method)  # type: ignore[return-value]

    def save(self, path: str | os.PathLike[str]) -> None:
        write_fit(path, {IMPUTATIONS: [fit.saved_parts() for fit in self.imputations]})
