"""Replicas of the real data, simulated from a fit, and bands over them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sojourn.checks.visits.continuous_records import RecordSimulator
from sojourn.checks.visits.observed import Visits
from sojourn.data.intervals import Intervals
from sojourn.data.panel import Panel
from sojourn.errors import ModelError
from sojourn.estimation.resampling import map_replicates, seeds
from sojourn.models.bouts.fit import SemiMarkovFit
from sojourn.notes import warn
from sojourn.results.imputed import PooledFit
from sojourn.results.records import fitted_panel, refuse_design, weight_column
from sojourn.results.states import StateFit


class Replicas:
    """A fit with its data, from which to simulate under the same visits and censoring."""

    def __init__(self, fit: Any, purpose: str) -> None:
        if isinstance(fit, PooledFit):
            fit.fitted_from(purpose)
        if not isinstance(fit, StateFit):
            raise ModelError(f"{purpose} needs a fitted model of states.")
        refuse_design(fit, purpose)
        self.fit, dynamics = fit, fit.dynamics
        self.like = counted_visits(fit, fitted_panel(fit, purpose))
        if not dynamics.at_visits or not set(dynamics.exact) <= set(dynamics.absorbing):
            raise ModelError(
                f"{purpose} simulates at the data's visits, but these data also hold exact times "
                "of moves that are not absorbing. Use markov_test and constant_rates_test, or "
                "read a continuous record as Bouts."
            )
        source = fit.fitted_from(purpose)
        self.weight, self.options = weight_column(fit), source.options
        weighting = source.solution.weighting if source.options["cluster"] else None
        if weighting is not None and not weighting.by_subject:
            message = (
                f"{purpose} simulates independent subjects, so clustering can look like misfit."
            )
            warn(message)
        # Refits start from the estimates, unless one is on a boundary that they could not leave.
        is_regular = not fit.problems and not source.prepared.likelihood.concave
        self.start = dict(fit.params) if is_regular and not source.prepared.closed_form else None
        self.simulate = fit.simulator(self.like)
        self.observed = Visits.of(self.like, self.weight)

    def draw(self, rng: np.random.Generator) -> Visits:
        return Visits.of(counted_visits(self.fit, self.simulate(rng)), self.weight)


def counted_visits(fit: StateFit, panel: Panel) -> Intervals:
    """The visits that the fit's likelihood would use. A subject seen once tells it no move."""
    return fit.intervals(panel).without_lone_visits()


def replicas_of(fit: Any, purpose: str) -> "Replicas | RecordSimulator":
    """A source of replicas for a fit to visits, or to continuous records."""
    if not isinstance(fit, SemiMarkovFit):
        return Replicas(fit, purpose)
    if fit.sample.weights is not None:
        raise ModelError(f"{purpose} of continuous records does not take weights.")
    return RecordSimulator(fit, fit.model.by_age(fit.fitted_from(purpose).data))


def bands(
    replicas: "Replicas | RecordSimulator",
    summaries: Sequence[Callable[[Visits], np.ndarray]],
    replicates: int,
    level: float,
    seed: Any,
) -> list[np.ndarray]:
    """For each summary, its mean and pointwise limits over the replicas in which it is defined."""
    replicas.fit.estimate.critical(level)
    each = partial(_summarised, replicas, summaries)
    found = map_replicates(each, seeds(replicates, seed), "simulating", simulates=True)
    return [_band(np.array(values), level) for values in zip(*found, strict=True)]


def _band(values: np.ndarray, level: float) -> np.ndarray:
    is_known = ~np.isnan(values).all(axis=0)  # elsewhere nobody is followed
    band = np.full((3, *is_known.shape), np.nan)
    tails = [(1 - level) / 2, (1 + level) / 2]
    band[0, is_known] = np.nanmean(values[:, is_known], axis=0)
    if is_known.any():
        band[1:, is_known] = np.nanquantile(values[:, is_known], tails, axis=0, method="weibull")
    return band


def _summarised(
    replicas: "Replicas | RecordSimulator",
    summaries: Sequence[Callable[[Visits], np.ndarray]],
    seed: int,
) -> list[np.ndarray]:
    visits = replicas.draw(np.random.default_rng(seed))
    return [summary(visits) for summary in summaries]


def settled_model(fit: Any, **changes: Any) -> Any:
    """The fit's model, with all that it took from the data written out."""
    model = fit.model
    if getattr(model, "transitions", ()) is None and hasattr(fit, "transitions"):
        changes["transitions"] = fit.transitions
    if getattr(model, "exact_entry", ()) is None:
        changes["exact_entry"] = fit.dynamics.exact
    if getattr(model, "followed_until", 0) is None:  # a replica's late deaths are by chance
        changes["followed_until"] = fit.clock.span[0]
    return replace(model, **changes) if changes else model


def time_grid(given: Any, times: np.ndarray, last: float) -> np.ndarray:
    """The times asked for, in order; by default about 20 from the first of `times` to `last`."""
    if given is not None:
        try:
            grid = np.unique(np.asarray(given, dtype=float))
        except (TypeError, ValueError):
            grid = np.empty(0)
        if not len(grid) or not np.isfinite(grid).all():
            raise ModelError(f"times should be finite numbers, not {given!r}.")
        return grid
    distinct = np.unique(times[times <= last])
    return distinct if len(distinct) <= 30 else np.linspace(distinct[0], last, 21)
