"""What all models share: one `fit`, with one set of options."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Generic, TypeVar, cast

import pandas as pd

from sojourn.arguments import Equal, Values
from sojourn.attributes import HidesInternals
from sojourn.data.imputations import Imputations
from sojourn.data.panel import Panel
from sojourn.data.terms import subpopulation_of
from sojourn.data.weights import Weights
from sojourn.errors import DataError, ModelError
from sojourn.estimation.constraints import Constraints
from sojourn.estimation.estimate import Estimate, maximise
from sojourn.estimation.laplace import with_inaccuracies
from sojourn.estimation.priors import Priors
from sojourn.estimation.search import Control
from sojourn.estimation.weights import Weighting
from sojourn.formulas.design import UNNAMED
from sojourn.formulas.equations import rare_levels
from sojourn.models.imputing import pooled_fit
from sojourn.models.stand_in import stand_in_visits
from sojourn.notes import option, quietly, to_be_heard, warn
from sojourn.results.fit import Fit
from sojourn.results.source import Data, Options, Partitioned, Prepared, Source, stated_estimate
from sojourn.results.weighting import ClusterArgument, chosen_cluster
from sojourn.threads import single_threaded_blas
from sojourn.wording import listed

Result = TypeVar("Result", bound=Fit)

Method = TypeVar("Method", bound=Callable[..., Any])


def _pooling(fit: Method) -> Method:
    """A `fit` that also takes `Imputations`, and then runs once for each of them."""

    @wraps(fit)
    def either(self: object, data: object, **options: object) -> object:
        if isinstance(data, Imputations):
            return pooled_fit(self, data, options)
        return fit(self, data, **options)

    return cast(Method, either)


class Model(HidesInternals, ABC, Generic[Result]):
    """A frozen description with no data in it."""

    _internal = "prepare result stand_in"

    def __init_subclass__(cls) -> None:
        """A family's own `fit` then never meets `Imputations`."""
        super().__init_subclass__()
        if "fit" in vars(cls):
            cls.fit = _pooling(cls.fit)  # type: ignore[method-assign]

    @abstractmethod
    def prepare(self, data: Any, options: Options) -> Prepared[Result]:
        """Check the data against the model and build its likelihood."""

    @property
    @abstractmethod
    def result(self) -> type[Result]:
        """The class of its fits."""

    def _prepared(self, data: Any, options: Options) -> Prepared[Result]:
        if isinstance(data, Partitioned):
            return data.prepared(partial(self.prepare, options=options))
        return self.prepare(subpopulation_of(data, options.weights), options)

    @_pooling
    @single_threaded_blas()
    def fit(
        self,
        data: Data,
        *,
        equal: Equal = None,
        fixed: Values | None = None,
        prior: Priors = None,
        weights: Weights = None,
        cluster: ClusterArgument = None,
        start: Values | None = None,
        control: Control | None = None,
    ) -> Result:
        """Fit by maximum likelihood.

        Parameters
        ----------
        data
            A `Panel`, `Bouts`, `Counts` or frame, as the model describes; or `Imputations` of
            them, which give a `PooledFit`.
        equal
            Groups of keys that share one value. A pattern such as `"*:age"` is a group.
        fixed
            Values to hold, by key or pattern.
        prior
            "weak", or by key or pattern: "weak", `Normal(mean, sd)`, `Pooled()` or None. The last
            entry that matches a key decides.
        weights
            `Frequency(column)`, `Sampling(column)`, `Survey(...)` or `ReplicateWeights(...)`. A
            bare name means sampling weights.
        cluster
            The column that errors are robust to, or two that cross. False turns off a model's
            default clustering.
        start
            Starting values by key. None are needed.
        control
            Settings of the optimiser.

        Returns
        -------
        Fit
            Frozen. Anything that the data cannot estimate is in its `problems`.
        """
        prepared = self._prepared(
            data, Options(equal, fixed, start, weights, control or Control(), prior, cluster)
        )
        random = [n for e in prepared.equations for n, (v, _) in e.blocks.items() if v.is_random]
        if random and (cluster or weights is not None):
            raise ModelError(
                f"{random[0]} describes the dependence itself, and takes neither "
                f"{option('cluster')} nor weights. Use one or the other."
            )
        usual = None if random else prepared.cluster
        weighting, sample = prepared.weighted(weights, chosen_cluster(cluster, weights, usual))
        prepared = prepared.in_units_of(weighting)
        likelihood = prepared.likelihood
        constraints = prepared.constraints(equal, fixed, prior, weighting.weights)
        first = None if start is None else prepared.working(start, likelihood.start)
        source = Source(
            data,
            {
                "equal": equal,
                "fixed": fixed,
                "weights": weights,
                "cluster": cluster,
                "prior": prior,
            },
            prepared,
            partial(maximise, likelihood, constraints, weighting, control or Control(), first),
        )
        estimate = None
        if prepared.closed_form and constraints == Constraints() and not weighting.robust:
            estimate = prepared.closed_form(weighting.given)
        fit = prepared.result(
            model=self,
            estimate=estimate
            or with_inaccuracies(_explained(source.maximum[0], prepared), source.solution),
            equations=prepared.equations,
            sample=sample,
            clock=prepared.clock,
            source=source,
        )
        if isinstance(data, Partitioned):  # its workers may be gone by the time the fit is read
            fit = replace(fit, findings=replace(fit.without_data().findings, are_final=True))
        warn(*to_be_heard(sample.notes), *(problem.message for problem in fit.problems))
        return fit

    def stand_in(self, visits: pd.DataFrame) -> Data:
        """Made-up visits, as the kind of data that the model takes."""
        return Panel(visits)

    def given(self, params: Values, *, like: Data | None = None) -> Result:
        """The model at stated values. It predicts and simulates like a fit, with no intervals.

        Its step is the model's or else 1, and its time column is `time`. A factor has the levels
        that the keys name, and any one other value is its reference.

        Parameters
        ----------
        params
            A value for every key of the model.
        like
            Data to take the states, clock, levels and knots from instead. Splines need it.

        Returns
        -------
        Fit
            With no data and no standard errors.
        """
        options = Options(start=params, control=Control(restarts=0, max_iterations=1))
        with quietly():
            data = self._made_up(params, options) if like is None else like
            prepared = self._prepared(data, options)
            estimate = stated_estimate(prepared, params)
            maximum = partial(
                maximise, prepared.likelihood, Constraints(), Weighting(), options.control
            )
            fit = prepared.result(
                model=self,
                estimate=estimate,
                equations=prepared.equations,
                sample=prepared.sample,
                clock=prepared.clock if like is not None else replace(prepared.clock, lag=0.0),
                source=Source(data, {}, prepared, maximum),
            )
        return fit.as_stated()

    def _made_up(self, params: Values, options: Options) -> Data:
        if not hasattr(params, "keys"):
            raise ModelError("Give parameter values by key, as in {'well->ill:Intercept': -2}.")
        keys, like = list(map(str, params.keys())), option("like")
        try:
            data = self.stand_in(stand_in_visits(self, keys, set()))
            equations = self.prepare(data, options._replace(start={})).equations
        except DataError as error:
            raise ModelError(
                f"This model cannot be stated by its keys alone. Give {like} some data."
            ) from error
        variables = [variable for e in equations for variable in e.encoder.variables]
        if learned := [v.text for v in variables if v.state or v.is_random]:
            raise ModelError(f"{learned[0]} takes its meaning from data. Give some as {like}.")
        names = [name for e in equations for name in e.encoder.names]
        complete = {v.name for v in variables if any(f"{v.name}[{UNNAMED}]" in n for n in names)}
        return self.stand_in(stand_in_visits(self, keys, complete)) if complete else data

    def loglik(self, data: Data, params: Values, *, weights: Weights = None) -> float:
        """The log-likelihood at `params`, which gives a value for every key, without fitting.

        Parameters
        ----------
        data, weights
            As for `fit`.
        params
            A value for every key of the model.
        """
        prepared = self._prepared(data, Options(start=params, weights=weights))
        warn(*prepared.sample.dropped)
        weighting = prepared.weighted(weights, None)[0]
        likelihood = prepared.in_units_of(weighting).likelihood
        record_weights = likelihood.record_weights(weighting.given)
        return likelihood.evaluate(prepared.working(params), record_weights, 0).loglik


def _explained(estimate: Estimate, prepared: Prepared[Any]) -> Estimate:
    """With the commonest cause of a failure to converge, which only the data can show."""
    if (
        estimate.converged
        or not len(prepared.units)
        or not (rare := rare_levels(prepared.equations, prepared.table, prepared.units))
    ):
        return estimate
    *others, last = estimate.problems
    hint = f" Few subjects have {listed(rare)}: first merge such levels."
    return replace(
        estimate,
        problems=(
            *others,
            replace(last, message=last.message.replace_parts(remedy=(*last.message.remedy, hint))),
        ),
    )
