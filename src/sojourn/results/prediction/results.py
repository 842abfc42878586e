"""From people and a measure to a long table with intervals, one block of rows at a time."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, cast

import numpy as np
import pandas as pd

from sojourn.errors import ModelError
from sojourn.estimation.estimate import Estimate
from sojourn.estimation.intervals import (
    Probes,
    SampledAverage,
    interval_from_replicates,
    interval_from_slopes,
)
from sojourn.estimation.resampling import Replicates
from sojourn.estimation.skew import Skew
from sojourn.formulas.path import Unseen
from sojourn.progress import progress
from sojourn.results.averages import SurveySample
from sojourn.results.pooling import with_scale
from sojourn.results.prediction.blocks import Evaluated, Function
from sojourn.results.prediction.people import People
from sojourn.results.prediction.quantities import Measure
from sojourn.threads import parallel_map, single_threaded_blas

_CELLS = 2**22  # numbers held for one block
_SMOOTH_PIECES = 128  # about how many a process with advancing covariates has
_MOST_UNSEEN = 64  # moves that are probed one at a time
_ROWS = 1024  # of one process, which keeps its arrays in cache


@dataclass(frozen=True, eq=False)
class Request:
    """A measure for one set of people, or its difference or ratio between two."""

    scenarios: Sequence[People]
    ratio: bool
    shares: np.ndarray | None  # of each person in an average
    interval: Replicates | str | None  # "delta", if it is text
    level: float
    by_replicate: bool = False
    survey: SurveySample | None = None  # if the people's own sampling counts in an average

    @property
    def estimate(self) -> Estimate:
        return self.scenarios[0].fit.estimate

    @cached_property
    def probes(self) -> Probes:
        return Probes.of(self.estimate, self.scenarios[0].fit.explored_region)

    @cached_property
    def unseen(self) -> list[list[Unseen]]:
        """Moves that the data could hide. Where they are many, those to one state go together."""
        moves = () if self.interval is None else self.scenarios[0].fit.dynamics.unseen
        if len(moves) <= _MOST_UNSEEN:
            return [[move] for move in moves]
        return [[m for m in moves if m.target == to] for to in sorted({m.target for m in moves})]

    @cached_property
    def skews(self) -> tuple[Skew, ...]:
        return self.scenarios[0].fit.skews_in_use if self.interval == "delta" else ()

    @single_threaded_blas()
    def table(self, measure: Measure, order: np.ndarray) -> pd.DataFrame:
        """The results, with the measure's times taken in `order`."""
        parts = [self._limits(part) for part in measure.by_kind_of_range()]
        numbers = np.concatenate(parts, axis=2)
        if np.isinf(measure.times[-1]) and not (measure.discount or self.by_replicate):
            numbers[:, :, -1:] = self._for_ever(measure, numbers[:, :, -1:])
        numbers = numbers[:, :, order]
        name, people = self.scenarios[0].names
        n_rows, n_times, n_labels = numbers.shape[1:]
        columns: dict[str, Any] = {}
        if self.shares is None:
            columns[name] = np.repeat(people, n_times * n_labels)
        columns["time"] = np.tile(np.repeat(measure.times[order], n_labels), n_rows)
        states = pd.Index(measure.labels)
        columns[measure.labelled] = states.take(np.tile(np.arange(n_labels), n_rows * n_times))
        if self.by_replicate:
            each = np.arange(len(numbers)).repeat(n_rows * n_times * n_labels)
            table = pd.DataFrame(columns).take(np.tile(range(numbers[0].size), len(numbers)))
            table.insert(0, "replicate", each)
            return table.assign(estimate=numbers.ravel()).reset_index(drop=True)
        names = ("estimate", "lower", "upper", "se")[: len(numbers)]
        found = dict(zip(names, numbers.reshape(len(names), -1), strict=True))
        columns |= {n: found[n] for n in ("estimate", "se", "lower", "upper") if n in found}
        ranges = [self._range(part) for part in measure.by_kind_of_range()]
        low, high = (
            np.broadcast_to(np.concatenate(ends)[order], numbers.shape[1:]).ravel()
            for ends in zip(*ranges, strict=True)
        )
        return with_scale(pd.DataFrame(columns, copy=False), low, high)

    def _range(self, measure: Measure) -> tuple[np.ndarray, np.ndarray]:
        """As (times, labels), the range that the scale of the intervals spans."""
        shape = len(measure.times), len(measure.labels)
        low, high = (np.broadcast_to(end, (1, *shape))[0] for end in measure.range)
        if len(self.scenarios) > 1 and self.ratio:
            low, high = np.where(low < 0, -np.inf, 0.0), np.full(shape, np.inf)
        elif len(self.scenarios) > 1:
            low, high = low - high, high - low
        if np.isfinite(high).all():
            return low, high
        return np.full(shape, 0.0 if (low == 0).all() else -np.inf), np.full(shape, np.inf)

    def _for_ever(self, measure: Measure, numbers: np.ndarray) -> np.ndarray:
        """Given endless time even a tiny rate acts, so one on its boundary is made exactly 0.

        Where that changes a result, it gives the estimate, and the limits span both cases.
        """
        region = self.scenarios[0].fit.explored_region
        for step in () if region is None else region.vanishing:
            with suppress(ModelError):  # if this model has no process out there
                exact = self._limits(replace(measure, times=measure.times[-1:]), step)
                same = np.isclose(exact[0], numbers[0], 0.01, 1e-6) | np.isnan(exact[0])
                lower, upper = np.fmin(exact[1], numbers[1]), np.fmax(exact[2], numbers[2])
                numbers = np.where(same, numbers, [exact[0], lower, upper])
        return numbers

    def _limits(self, measure: Measure, shift: np.ndarray | float = 0.0) -> np.ndarray:
        """The estimate and both limits, as (3, rows, times, labels)."""
        estimate, people = self.estimate, self.scenarios[0]
        points = self.probes.points
        root = estimate.root if self.interval == "delta" else estimate.root[:, :0]
        if isinstance(self.interval, Replicates):
            points = np.vstack([points, self.interval.coefficients])

        points = points + shift
        n_states = len(people.fit.states)
        cells = len(measure.times) * max(n_states, len(measure.labels))
        pieces = _SMOOTH_PIECES if people.path.growth else 1 + people.path.jumps.shape[1]
        widest = max(4 * cells, pieces * (len(estimate.keys) + n_states**2))
        most_rows = int(np.clip(_CELLS // widest, 1, _ROWS))
        held = (
            len(estimate.keys)
            if self.shares is not None
            else len(points) + len(self.unseen) + root.shape[1]
        )
        size = int(np.clip(_CELLS // (cells * held), 1, most_rows))
        rows = np.arange(len(people)) if self.shares is None else np.flatnonzero(self.shares)
        runs = [rows[begin : begin + size] for begin in range(0, len(rows), size)]
        functions = [measure] if measure.divisor is None else [measure, measure.divisor]

        def evaluated(run: np.ndarray) -> list[Evaluated]:
            shares = None if self.shares is None else self.shares[run]
            blocks = [scenario.block(run) for scenario in self.scenarios]
            with np.errstate(all="ignore"):
                terms = [
                    b.evaluate(f, points, self.unseen, root, shares, most_rows)
                    for b in blocks
                    for f in functions
                ]
            advance()
            return terms

        with progress("predicting", "blocks", len(runs)) as advance:
            if self.shares is None:
                done = parallel_map(lambda run: self._interval(measure, evaluated(run)), runs)
                return np.concatenate(done, axis=1)
            totals: list[Evaluated] = []
            for begin in range(0, len(runs), 32):
                batch = parallel_map(evaluated, runs[begin : begin + 32])
                terms = zip(*([totals] if totals else []), *batch, strict=True)
                totals = [reduce(operator.add, term) for term in terms]
            if self.survey is not None and self.interval is not None:
                pairs = [(scenario, f) for scenario in self.scenarios for f in functions]
                own = (self._sampled(self.survey, *pair, points[:1], most_rows) for pair in pairs)
                # They combine as slopes do, in a contrast or a ratio.
                totals = [
                    total._replace(slopes=np.concatenate([total.slopes, rows]))
                    for total, rows in zip(totals, own, strict=True)
                ]
            return self._interval(measure, totals)

    @staticmethod
    def _sampled(
        survey: SurveySample, people: People, function: Function, at: np.ndarray, size: int
    ) -> np.ndarray:
        """How each PSU or replicate moves an average through the people whom it holds."""

        def results(run: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return (
                    people.block(run).evaluate(function, at, (), at.T[:, :0], None, size).values[0]
                )

        rows = np.flatnonzero(survey.shares)
        runs = [rows[begin : begin + size] for begin in range(0, len(rows), size)]
        found = np.concatenate(parallel_map(results, runs))
        values = np.zeros((len(people), 1, *found.shape[1:]))
        values[rows, 0] = found
        return survey.deviations(values)

    def _interval(
        self,
        measure: Measure,
        terms: list[Evaluated],
        beyond: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Combine the scenarios, and find limits on a scale that spans the possible range.

        Where there are more slopes than the root has columns, `beyond` gives the variance that
        they add, and the standard error follows the limits.
        """
        low, high = self._range(measure)
        with np.errstate(all="ignore"):
            if measure.divisor is not None:
                terms = [a / b for a, b in zip(terms[::2], terms[1::2], strict=True)]
            result, size = terms[0], np.sum([np.abs(term.values[0]) for term in terms], axis=0)
            if len(terms) > 1 and self.ratio:
                result, size = terms[0] / terms[1], np.ones(size.shape)
            elif len(terms) > 1:
                result = terms[0] - terms[1]
            if self.by_replicate:
                return result.values[len(self.probes.points) :][
                    : len(cast(Replicates, self.interval))
                ]
            if np.isfinite(high).all():
                link, origin, unit = "logit", low, np.where(high > low, high - low, 1.0)
            elif (low == 0).all():
                link, origin, unit = "log", np.zeros(1), np.ones(1)
            else:
                link, origin = "identity", np.zeros(1)
                unit = np.where((size > 0) & np.isfinite(size), size, 1.0)
            values, estimate = (result.values - origin) / unit, self.estimate
        if link == "logit":
            # Next to a bound other than 0, what remains is rounding error.
            values = np.minimum(np.where(values < 1e-12 * (origin != 0), 0.0, values), 1.0)
        bounds = np.cumsum(
            [len(self.probes.points), len(values) - len(self.probes.points) - len(self.unseen)]
        )
        at_probes, replicates, opened = np.split(values, bounds)
        probed = self.probes.holding(at_probes)
        probed = probed._replace(
            limits=np.concatenate([probed.limits, opened]),
            direct=np.concatenate([probed.direct, opened]),
        )
        slopes, sampling = result.slopes / unit, None
        if self.survey is not None and self.interval is not None and beyond is None:
            slopes, own = np.split(slopes, [estimate.root.shape[1]])
            sampling = SampledAverage(self.survey.coefficients, own)
        if isinstance(self.interval, Replicates):
            found = interval_from_replicates(estimate, probed, replicates, link, self.level)
        else:
            more = None if beyond is None else beyond(slopes)
            own = slopes[: estimate.root.shape[1]]
            found = interval_from_slopes(
                estimate, probed, own, link, self.level, self.skews, sampling, more
            )
        numbers = origin + unit * np.array([found.estimate, found.lower, found.upper])
        # Changing scale and back would cost a small difference its last digits.
        unmoved = (found.estimate == values[0]) & (np.abs(origin) > 0)
        numbers[0] = np.where(unmoved, np.clip(result.values[0], low, high), numbers[0])
        numbers[1], numbers[2] = (
            np.minimum(numbers[1], numbers[0]),
            np.maximum(numbers[2], numbers[0]),
        )
        if self.ratio:
            numbers[:, self._is_undefined(terms)] = np.array([[np.nan], [0.0], [np.inf]])
        if beyond is not None:
            numbers = np.concatenate([numbers, [unit * found.se]])
        if self.interval is None:
            numbers[1:] = np.nan
        return np.asarray(numbers)

    def _is_undefined(self, terms: list[Evaluated]) -> np.ndarray:
        """Where a ratio is of two results that boundaries take to 0, each in its own way."""
        reached = 1 + len(self.probes.limits)
        with np.errstate(all="ignore"):
            top, bottom = (np.log(np.abs(term.values[:reached])) for term in terms)
            vanish = [np.fmax.reduce(logs - logs[0]) > 12 for logs in (top, bottom)]
            return np.asarray(vanish[0] & vanish[1] & (np.ptp(top - bottom, axis=0) > 12))
