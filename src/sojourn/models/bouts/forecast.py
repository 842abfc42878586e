"""Predictions from step baselines, with intervals that include the baselines' uncertainty.

Estimates come from every row and, for a few rows, every event time. Derivatives and replicates
come from blocks of times and, in a large population, from a sample of its rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from sojourn.data.columns import comparable
from sojourn.data.graph import edges, reachable
from sojourn.errors import ModelError
from sojourn.estimation.intervals import STEP
from sojourn.estimation.resampling import Replicates
from sojourn.models.bouts import baselines as noise
from sojourn.models.bouts.baselines import Baselines
from sojourn.models.bouts.windows import BLOCKS, Events, Hazard, Window, random_keys
from sojourn.notes import option, warn
from sojourn.processes.stepped import ClockForward, ClockReset, Payoff, Stepped, Steps, Summed
from sojourn.progress import progress
from sojourn.results.prediction.blocks import Evaluated
from sojourn.results.prediction.people import People
from sojourn.results.prediction.quantities import Measure
from sojourn.results.prediction.results import Request
from sojourn.threads import parallel_map
from sojourn.wording import quoted

if TYPE_CHECKING:
    from sojourn.models.bouts.cox_fit import BaselineFit

_CELLS = 1 << 22  # numbers held for one run of rows
_EXACT = 2e7  # rows times event times, up to which none are merged
_SAMPLE, _REPLICATED = 1000, 200  # rows that stand for a population, in slopes and in replicates
_NODES, _ROUGH_NODES, _MOST_NODES = 8192, 1024, 1 << 17  # of the reset clock
_UNWATCHED = 0.05  # the probability of a state with nobody at risk, past which we warn
_SLACK = 1e-12  # relative: an event this near to a time asked for is at that time


class _Payment(NamedTuple):
    """Some of a measure's labels are the sum of such payoffs, each times its `factor` by time."""

    payoff: Payoff
    stopped: np.ndarray  # a mask of states that are made absorbing
    labels: slice
    factor: np.ndarray


def _payments(measure: Measure, size: int) -> list[_Payment]:
    name, ones = measure.name, np.ones(len(measure.times))

    def payoff(kind: int, values: np.ndarray) -> Payoff:
        final, stay, entry = (values * (k == kind) for k in range(3))
        return Payoff(final, stay, entry, measure.discount)

    if not name.startswith("passage"):
        values = np.eye(size, len(measure.labels)) if measure.values is None else measure.values
        kind = {"time_in_state": 1, "expected_visits": 2}.get(name, 0)
        return [_Payment(payoff(kind, values), np.zeros(size, dtype=bool), slice(None), ones)]
    payments = []
    for k, targets in enumerate(measure.targets):
        inside = 1.0 * targets[:, None]
        own = {
            "passage_probability": [(payoff(0, inside), ones)],
            "passage_time": [(payoff(1, 1 - inside), ones)],
            "passage_time_if_reached": [
                (payoff(0, inside), measure.times),
                (payoff(1, inside), -ones),
            ],
        }[name]
        payments += [_Payment(paid, targets, slice(k, k + 1), factor) for paid, factor in own]
    return payments


class _Legs(NamedTuple):
    """The transitions of the process. A first stay that is under way has copies of its own."""

    hazard: np.ndarray
    source: np.ndarray
    target: np.ndarray
    since: np.ndarray  # where each one's time 0 lies on its baseline's clock


class _Grid(NamedTuple):
    """Steps for some of the times asked for."""

    asked: slice
    times: np.ndarray
    segment: np.ndarray
    moments: np.ndarray  # the time that stands for each segment
    spread: list[csr_array]  # by leg (steps, directions): the baseline's steps


class _Group(NamedTuple):
    """Rows of one scenario in one stratum, which start at one time."""

    people: People
    rows: np.ndarray
    stratum: int
    shares: np.ndarray | None = None  # of an average


class _Point(NamedTuple):
    coefficients: np.ndarray
    factors: Sequence[np.ndarray] | None = None  # by transition, for each direction


@dataclass(frozen=True, eq=False)
class _Solver:
    """A measure for any rows of a group, on its grids."""

    request: "BaselineRequest"
    measure: Measure
    window: Window
    group: _Group
    is_fine: bool

    @cached_property
    def _is_renewal(self) -> bool:
        return not self.request.fitted.is_forward and self.measure.labelled == "state"

    @cached_property
    def _legs(self) -> _Legs:
        path, source, target = self.group.people.path, *self.request.edges
        since = path.times[self.group.rows[0]] + path.time_in_state
        legs = _Legs(np.arange(len(source)), source, target, np.full(len(source), since))
        if not (self._is_renewal and since):
            return legs
        size = len(self.request.fitted.states)
        first, later = legs._replace(source=source + size), legs._replace(since=0 * legs.since)
        return _Legs(*map(np.concatenate, zip(later, first, strict=True)))

    @cached_property
    def _is_smooth(self) -> bool:
        effects = self.request.fitted.time_effects
        return bool(self.group.people.path.growth) or any(e.period is None for e in effects)

    @cached_property
    def _grids(self) -> list[_Grid]:
        times, legs, jumps = self.measure.times, self._legs, self.group.people.path.jumps[0]
        events = [self.window.events[self.group.stratum][j] for j in legs.hazard]
        cuts = [effect.period[0] for effect in self.request.fitted.time_effects if effect.period]
        slack = _SLACK * (np.abs(legs.since).max() + times[-1]) / 2
        changes = np.unique([*jumps, *np.subtract.outer(cuts, legs.since).ravel()])
        elapsed = [own.times - since - slack for own, since in zip(events, legs.since, strict=True)]
        if self._is_renewal:
            each = (k for k in range(len(times)) if times[k] > 0)
            return [self._on_nodes(k, events, elapsed, changes) for k in each]
        kept = [(own > 0) & (own <= times[-1]) for own in elapsed]
        every = np.concatenate([own[use] for own, use in zip(elapsed, kept, strict=True)])
        keys, breaks = every, np.union1d(times, changes)
        if self._is_smooth or not self.is_fine:
            blocks = np.concatenate([e.block[use] for e, use in zip(events, kept, strict=True)])
            keys = blocks + np.searchsorted(breaks, every)
        distinct, step = np.unique(keys, return_inverse=True)
        weights = (
            np.concatenate([e.base[use] for e, use in zip(events, kept, strict=True)]) + 1e-300
        )
        if keys is not every:
            distinct = np.bincount(step, weights * every) / np.bincount(step, weights)
        steps = np.split(step, np.cumsum([use.sum() for use in kept])[:-1])
        period = np.arange(len(distinct)) if self._is_smooth else np.searchsorted(changes, distinct)
        return [self._grid(slice(None), distinct, period, events, kept, steps)]

    def _on_nodes(
        self, k: int, events: list[Events], elapsed: list[np.ndarray], changes: np.ndarray
    ) -> _Grid:
        time = self.measure.times[k]
        count = _NODES if self.is_fine else _ROUGH_NODES if len(self.group.rows) < 5000 else 256
        # Short stays that recur need finer steps, or their rounding would add up.
        needed = 40 * time / self.request.shortest_cycle
        if needed > _MOST_NODES:
            warn(f"Time {time:g} spans so many {self.request.fitted.sample.unit} that it is rough.")
        nodes, bounds = ClockReset.ages(
            time, max(count, 1 << int(min(needed, _MOST_NODES)).bit_length())
        )
        kept = [(own > 0) & (own <= time) for own in elapsed]
        steps = [
            np.searchsorted(bounds, own[use]) - 1 for own, use in zip(elapsed, kept, strict=True)
        ]
        if self._is_smooth:
            changes = np.union1d(changes, np.geomspace(bounds[1], time, BLOCKS))
        period = np.searchsorted(changes, nodes)
        grid = self._grid(slice(k, k + 1), nodes, period, events, kept, steps)
        return grid._replace(moments=np.maximum(grid.moments, bounds[1] / 2))

    def _grid(
        self,
        asked: slice,
        times: np.ndarray,
        period: np.ndarray,
        events: list[Events],
        kept: list[np.ndarray],
        steps: list[np.ndarray],
    ) -> _Grid:
        segment = np.cumsum(np.diff(period, prepend=period[:1]) != 0)
        moments = np.bincount(segment, times) / np.bincount(segment) if len(times) else np.ones(1)
        shape = len(times), len(self.window.sds)
        spread = [
            csr_array((own.base[use], (step, own.direction[use])), shape)
            for own, use, step in zip(events, kept, steps, strict=True)
        ]
        return _Grid(asked, times, segment, moments, spread)

    def _designs(self, grid: _Grid, rows: np.ndarray) -> list[np.ndarray]:
        """By transition: its centred columns, as (columns, segments or 1, rows)."""
        path = self.group.people.path
        moments = np.zeros(1) if path.is_constant else grid.moments
        own = np.tile(rows, len(moments)), np.repeat(moments, len(rows))
        made = path.encoded(path.equations, *own, {}).designs
        shape = len(moments), len(rows)
        return [
            (made[h.name] - h.centre[:, None]).reshape(-1, *shape)
            if len(h.slots)
            else np.empty((0, *shape))
            for h in self.request.hazards
        ]

    def _steps(self, grid: _Grid, designs: list[np.ndarray], point: _Point) -> Steps:
        legs, coefficients, ones = self._legs, point.coefficients, np.ones(len(self.window.sds))
        logs = np.empty((len(grid.moments), len(legs.hazard), designs[0].shape[2]))
        base = np.empty((len(grid.times), len(legs.hazard)))
        for leg, (j, since) in enumerate(zip(legs.hazard, legs.since, strict=True)):
            hazard, design = self.request.hazards[j], designs[j]
            logs[:, leg] = np.tensordot(coefficients[hazard.slots], design, 1)
            if hazard.effects:
                sizes = coefficients[hazard.effect_slots, None] * hazard.factors(
                    since + grid.moments
                )
                logs[:, leg] += (sizes[..., None] * design[hazard.columns]).sum(axis=0)
            base[:, leg] = grid.spread[leg] @ (ones if point.factors is None else point.factors[j])
        return Steps(grid.times, base, np.exp(np.minimum(logs, 200.0)), grid.segment)

    def _processes(
        self, rows: np.ndarray
    ) -> Iterator[tuple[_Payment, Stepped, np.ndarray, np.ndarray]]:
        """With the legs that stay open, and the rows' starts."""
        legs, size = self._legs, len(self.request.fitted.states)
        initial = np.asarray(self.group.people.initial)[rows]
        copies = len(legs.hazard) // len(self.request.hazards)
        if copies > 1:
            initial = np.hstack([0 * initial, initial])
        kind = ClockReset if self._is_renewal else ClockForward
        for payment in _payments(self.measure, size):
            final, stay, entry = (np.tile(values, (copies, 1)) for values in payment.payoff[:3])
            payoff = Payoff(final, stay, entry, payment.payoff.discount)
            process = (kind if self.measure.labelled == "state" else Summed)(*legs[1:3], payoff)
            yield payment, process, ~payment.stopped[legs.source % size], initial

    def _runs(self, count: int, answers: int = 0) -> list[slice]:
        widest = max(
            (
                max(len(grid.moments) * (answers + 8), len(grid.times) * self._cells(answers))
                for grid in self._grids
            ),
            default=1,
        )
        widest = max(
            widest * len(self._legs.hazard), len(self.request.estimate.keys) * (answers + 1)
        )
        size = int(np.clip(_CELLS // widest, 1, 512))
        return [slice(at, at + size) for at in range(0, count, size)]

    def _cells(self, answers: int) -> int:
        """Held for each row, step and leg."""
        if self._is_renewal:
            return 8 + 4 * len(self.measure.labels) * (answers > 0)
        return 1 + answers if self.measure.labelled != "state" else 0

    def values(
        self, rows: np.ndarray, points: Sequence[_Point], shares: np.ndarray | None
    ) -> np.ndarray:
        """As (points, rows, times, labels), with the rows summed if they have `shares`."""
        times, grids = self.measure.times, self._grids

        def run(some: slice) -> np.ndarray:
            own, processes = rows[some], list(self._processes(rows[some]))
            found = np.zeros((len(points), len(own), len(times), len(self.measure.labels)))
            for payment, process, _, initial in processes if self._is_renewal else ():
                at_once = (initial @ process.payoff.final)[:, None]
                found[..., payment.labels] += at_once * (payment.factor * (times == 0))[:, None]
            for grid in grids:
                designs = self._designs(grid, own)
                for result, point in zip(found, points, strict=True):
                    steps = self._steps(grid, designs, point)
                    for payment, process, is_open, initial in processes:
                        each = steps._replace(base=steps.base * is_open)
                        result[:, grid.asked, payment.labels] += payment.factor[
                            grid.asked, None
                        ] * process.values(each, initial, times[grid.asked])
            return found if shares is None else np.tensordot(found, shares[some], (1, 0))[:, None]

        done = parallel_map(run, self._runs(len(rows)))
        return np.concatenate(done, axis=1) if shares is None else np.sum(done, axis=0)

    def slopes(
        self, rows: np.ndarray, point: _Point, shares: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In the coefficients through the rows and the baselines, and in the directions."""
        times, legs, request = self.measure.times, self._legs, self.request
        shape = len(rows) if shares is None else 1, len(times), len(self.measure.labels)
        direct, indirect = np.zeros((2, len(point.coefficients), *shape))
        by_direction = np.zeros((len(self.window.sds), *shape))
        drifts = self._drifts(rows, shares)
        answers = shape[2] * (1 if self._is_renewal else shape[1])
        for grid, some in ((g, run) for g in self._grids for run in self._runs(len(rows), answers)):
            designs, own = self._designs(grid, rows[some]), None if shares is None else shares[some]
            steps, to = self._steps(grid, designs, point), some if shares is None else slice(None)
            for payment, process, is_open, initial in self._processes(rows[some]):
                each = steps._replace(base=steps.base * is_open)
                in_base, in_risk = process.slopes(each, initial, times[grid.asked], own)
                factor = payment.factor[grid.asked, None]

                def add(total: np.ndarray, slots: np.ndarray | slice, values: np.ndarray) -> None:
                    if values.size:  # as (slots, rows, answers)
                        values = values.reshape(*values.shape[:2], len(factor), -1) * factor  # noqa: B023
                        total[:, to, grid.asked, payment.labels][slots] += values  # noqa: B023

                for leg in np.flatnonzero(is_open) if len(grid.times) else ():
                    j, summed = legs.hazard[leg], "kna" if shares is None else "ka"
                    hazard, risk = request.hazards[j], in_risk[:, :, leg]
                    flat = np.swapaxes(in_base[:, :, leg], 0, 1).reshape(len(grid.times), -1)
                    moved = (grid.spread[leg].T @ flat).reshape(-1, len(in_base), risk.shape[2])
                    add(by_direction, slice(None), moved)
                    slots = request.baselines.each[hazard.baseline].slots
                    add(indirect, slots, -np.tensordot(self.window.falls[j], moved, 1))
                    factors = hazard.factors(legs.since[leg] + grid.moments)[..., None]
                    design = designs[j] + drifts[j][:, None, None]
                    for slots, x in (
                        (hazard.slots, design),
                        (hazard.effect_slots, design[hazard.columns] * factors),
                    ):
                        by = risk.sum(axis=1, keepdims=True) if x.shape[1] == 1 else risk
                        found = np.einsum(f"ksn,nsa->{summed}", x, by, optimize=True)
                        add(direct, slots, found if shares is None else found[:, None])
        return direct, indirect, by_direction

    def _drifts(self, rows: np.ndarray, shares: np.ndarray | None) -> list[np.ndarray]:
        """By transition: the group's mean columns less those of a sample, which must not show."""
        hazards, (people, every, _, whole) = self.request.hazards, self.group
        drifts = [np.zeros(len(hazard.slots)) for hazard in hazards]
        if shares is None or whole is None or len(rows) == len(every):
            return drifts
        both, weights = np.append(every, rows), np.append(whole, -shares) / shares.sum()
        size = _CELLS // len(self.request.estimate.keys)
        for run in (slice(at, at + size) for at in range(0, len(both), size)):
            made = people.path.encoded(
                people.path.equations, both[run], 0.0 * both[run], {}
            ).designs
            for drift, hazard in zip(drifts, hazards, strict=True):
                drift += made[hazard.name] @ weights[run] if len(drift) else 0.0
        return drifts

    def order(self) -> np.ndarray:
        """The group's rows by their start, and then by their total risk."""
        rows, point = self.group.rows, _Point(self.request.estimate.coefficients)
        totals = np.zeros(len(rows))
        for grid in self._grids[-1:]:
            for run in self._runs(len(rows)):
                steps = self._steps(grid, self._designs(grid, rows[run]), point)
                sums = (grid.segment == np.arange(len(steps.risk))[:, None]) @ steps.base
                totals[run] = np.tensordot(sums, steps.risk, 2)
        return np.lexsort((totals, np.asarray(self.group.people.initial)[rows].argmax(axis=1)))


@dataclass(frozen=True, eq=False)
class BaselineRequest(Request):
    """`fitted` is the fit itself, where the people's may be for a new level of a random effect."""

    fitted: "BaselineFit" = field(kw_only=True)

    @property
    def baselines(self) -> Baselines:
        return self.fitted.baselines

    @cached_property
    def hazards(self) -> list[Hazard]:
        fit, equations = self.fitted, {e.name: e for e in self.fitted.equations}
        owner = {n: b for b, own in enumerate(self.baselines.each) for n in own.transitions}
        return [
            Hazard.of(name, owner[name], equations.get(name), fit.time_effects, fit.estimate.keys)
            for name in fit.hazard_names
        ]

    @cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        source, target = edges(self.fitted.hazard_names, self.fitted.states)
        return np.ascontiguousarray(source), np.ascontiguousarray(target)

    @cached_property
    def _reach(self) -> np.ndarray:
        allowed = np.zeros((len(self.fitted.states),) * 2, dtype=bool)
        allowed[self.edges] = True
        return reachable(allowed)

    @cached_property
    def _is_reached(self) -> np.ndarray:
        return np.asarray(
            self._reach[np.asarray(self.scenarios[0].initial).any(axis=0)].any(axis=0)
        )

    @cached_property
    def shortest_cycle(self) -> float:
        """The least median length of the stays that can recur."""
        recurs = self._reach[self.edges[::-1]]
        own = (self.baselines.each[self.hazards[j].baseline].times for j in np.flatnonzero(recurs))
        return min((float(np.median(times)) for times in own), default=np.inf)

    @cached_property
    def _strata(self) -> list[np.ndarray]:
        return [self.fitted.strata_of(people.table) for people in self.scenarios]

    @cached_property
    def _is_level(self) -> np.ndarray:
        """The coefficients that the people's fit has put aside."""
        levels = (
            random_keys(self.fitted.equations) if self.scenarios[0].fit is not self.fitted else ()
        )
        return np.array([key in levels for key in self.estimate.keys])

    @cached_property
    def _roots(self) -> tuple[np.ndarray, np.ndarray]:
        """How each direction of the slopes moves the rows' coefficients, and the baselines'."""
        root, whole = self.estimate.root, self.fitted.estimate.root
        if self._is_level.any():  # the fitted levels still blur the baselines
            axes = np.linalg.lstsq(whole[~self._is_level], root[~self._is_level], 1e-12)[0]
            rest = whole - whole @ axes @ axes.T
            return np.hstack([root, 0 * rest]), np.hstack([whole @ axes, rest])
        if (clustered := self.fitted.clustered) is not None:
            root = np.hstack([root, clustered.root])
        return root, root

    def table(self, measure: Measure, order: np.ndarray) -> pd.DataFrame:
        table = super().table(measure, order)
        table.attrs["steps"] = "time" not in measure.name  # how a plot joins the times
        return table

    def _limits(self, measure: Measure, shift: np.ndarray | float = 0.0) -> np.ndarray:
        self._check(measure)
        people, window = self.scenarios[0], partial(self._window, measure)
        if self.shares is not None:
            rows = np.flatnonzero(self.shares)
            return self._batch(measure, window(rows), rows)
        cells = len(measure.times) * len(measure.labels)
        held = len(self.estimate.keys) + len(self.hazards) * (2 * BLOCKS + len(measure.times))
        held = len(self.interval) if isinstance(self.interval, Replicates) else held
        size, done, order = max(_CELLS // (cells * held), 1), [], []
        alike = _groups([people.path.times, *self._strata])
        with progress("predicting", "groups", len(alike)) as advance:
            for rows in alike:
                shared = window(rows)
                is_fine = len(rows) * self._n_steps(shared, measure) <= _EXACT
                for run in np.split(rows, range(size, len(rows), size)):
                    done.append(self._batch(measure, shared, run, is_fine))
                order.append(rows)
                advance()
        return np.concatenate(done, axis=1)[:, np.argsort(np.concatenate(order))]

    def _check(self, measure: Measure) -> None:
        fit, path = self.fitted, self.scenarios[0].path
        if np.isinf(measure.times[-1]):
            raise ModelError(
                f"A Cox model knows nothing past follow-up, at {self.baselines.ends.max():g}. "
                f"Give finite {option('times')}, or use SemiMarkov to extrapolate."
            )
        if measure.name == "hazard":
            raise ModelError(
                "A Cox model's baseline is steps, with no smooth hazard. Ask for "
                "'cumulative_hazard', or fit SemiMarkov with RoystonParmar."
            )
        if not fit.is_forward and path.times.any():
            raise ModelError(
                f"On the reset clock, give the time spent in the state as {option('bout_age')}."
            )
        if measure.labelled != "state":
            return
        fit.refuse_unpredictable(np.array(fit.states)[self._is_reached].tolist())
        moving = [*path.growth, *path.changes.columns]
        if (moving and not fit.is_forward) or (path.growth and not fit.clock.lag):
            raise ModelError(
                f"{quoted(moving)} would change along the way, which a Cox model can follow only "
                "on the forward clock, and if it changed within the fitted stays. Hold it still "
                f"with {option('ageing', False)}, or use SemiMarkov."
            )

    def _window(self, measure: Measure, rows: np.ndarray) -> Window:
        path = self.scenarios[0].path
        starts = np.unique([people.path.times[rows] for people in self.scenarios])
        if not self.fitted.is_forward:
            starts = np.unique([0.0, path.time_in_state])
        elapsed = np.concatenate([[0.0], measure.times, path.jumps[0]])
        breaks = np.unique(starts[:, None] + elapsed[elapsed <= measure.times[-1]])
        breaks[1:] += _SLACK * np.abs(breaks).max()
        strata = np.unique([own[rows] for own in self._strata])
        coefficients = self.fitted.estimate.coefficients
        return Window.of(self.baselines, self.hazards, coefficients, strata, breaks)

    def _n_steps(self, window: Window, measure: Measure) -> int:
        if not self.fitted.is_forward and measure.labelled == "state":
            return 10 * _NODES
        return sum(len(own.times) for each in window.events.values() for own in each)

    def _batch(
        self, measure: Measure, window: Window, rows: np.ndarray, is_fine: bool | None = None
    ) -> np.ndarray:
        shares = None
        if self.shares is not None:
            rows, shares = self._pooled(rows, self.shares[rows])
            is_fine = len(rows) * self._n_steps(window, measure) <= _EXACT / 10
        centre, *others = self._points(window)
        parts = [measure] if measure.divisor is None else [measure, measure.divisor]
        columns = [own[rows] for own in (*self._strata, *(p.path.times for p in self.scenarios))]
        terms: list[Evaluated] = []
        for at in _groups(columns):
            own, found = None if shares is None else shares[at], []
            sample: tuple[np.ndarray, np.ndarray | None] | None = None
            for people, strata in zip(self.scenarios, self._strata, strict=True):
                group = _Group(people, rows[at], int(strata[rows[at[0]]]), own)
                for part in parts:
                    fine, rough = (
                        _Solver(self, part, window, group, f) for f in (bool(is_fine), False)
                    )
                    sample = sample or self._sample(rough)
                    found.append(
                        self._evaluated(fine if is_fine else rough, rough, sample, centre, others)
                    )
            if sample and measure.labelled == "state":
                self._warn_if_unwatched(rough, *sample, centre)
            terms = [a + b for a, b in zip(terms, found, strict=True)] if terms else found
        if self.survey is not None and self.interval == "delta":
            pairs = zip(self.scenarios, self._strata, strict=True)
            rows_of = (
                self._by_design(p, s, part, window, centre) for p, s in pairs for part in parts
            )
            terms = [
                term._replace(slopes=np.concatenate([term.slopes, more]))
                for term, more in zip(terms, rows_of, strict=True)
            ]
        return self._interval(measure, terms, partial(self._beyond, window))

    def _by_design(
        self, people: People, strata: np.ndarray, measure: Measure, window: Window, centre: _Point
    ) -> np.ndarray:
        """How each PSU or replicate moves an average through the people whom it holds."""
        assert self.survey is not None
        rows = np.flatnonzero(self.survey.shares)
        values = np.zeros((len(people), 1, len(measure.times), len(measure.labels)))
        for own in (rows[at] for at in _groups([strata[rows], people.path.times[rows]])):
            solver = _Solver(self, measure, window, _Group(people, own, int(strata[own[0]])), False)
            values[own, 0] = solver.values(own, [centre], None)[0]
        return self.survey.deviations(values)

    def _pooled(self, rows: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One row of each kind, with the share of them all."""
        columns = [*self._strata, *np.asarray(self.scenarios[0].initial).T]
        for people in self.scenarios:
            given = (name for name in people.fit.process_columns if people.table.has(name))
            columns += [people.path.times, *(comparable(people.table, name) for name in given)]
        kinds = _kinds([column[rows] for column in columns])
        examples = np.empty(kinds.max() + 1, dtype=np.intp)
        examples[kinds[::-1]] = rows[::-1]
        return examples, np.bincount(kinds, shares)

    def _sample(self, solver: _Solver) -> tuple[np.ndarray, np.ndarray | None]:
        """Rows that are evenly spaced in order of risk. All the scenarios use the same ones."""
        rows, shares = solver.group.rows, solver.group.shares
        most = _REPLICATED if isinstance(self.interval, Replicates) else _SAMPLE
        if shares is None or len(rows) <= (count := max(int(most * shares.sum() + 0.5), 8)):
            return rows, shares
        order = solver.order()
        marks = (np.arange(count) + 0.5) * shares.sum() / count
        picked = order[np.searchsorted(np.cumsum(shares[order]), marks)]
        return rows[picked], np.full(count, shares.sum() / count)

    def _points(self, window: Window) -> list[_Point]:
        """The probes, the first being the estimate, and then any replicates."""
        fitted, is_level, each = self.fitted.estimate, self._is_level, self.baselines.each
        # Levels at their joint maximum overstate the baseline by half of their variance.
        usual = np.where(is_level, (fitted.root**2).sum(axis=1) / 2, 0.0)

        def point(
            values: np.ndarray, moved: np.ndarray, drawn: Sequence[np.ndarray] = ()
        ) -> _Point:
            factors = []
            for hazard, falls in zip(self.hazards, window.falls, strict=True):
                b = hazard.baseline
                factor = np.exp(np.clip(-(moved + usual)[each[b].slots] @ falls, -200, 200))
                factors.append(factor * (drawn[b] @ window.shares[b]) if drawn else factor)
            return _Point(values, factors)

        points = [point(p, (p - fitted.coefficients) * ~is_level) for p in self.probes.points]
        if not isinstance(self.interval, Replicates):
            return points
        draws, r = self.interval.coefficients, self.estimate.root.shape[1]
        moves = draws - fitted.coefficients
        if is_level.any():
            along = np.linalg.lstsq(self.estimate.root, (draws - self.estimate.coefficients).T)[0]
            rest = [noise.generator(own, 1).standard_normal(fitted.root.shape[1]) for own in draws]
            levels = self._roots[1][:, :r] @ along + self._roots[1][:, r:] @ np.transpose(rest)
            moves = np.where(is_level, levels.T, moves)
        if self.interval.seeds:
            source = self.fitted.fitted_from("A bootstrap")
            factors = noise.resampled(source, fitted, self.baselines, self.interval)
        elif fitted.variance is None:
            factors = noise.drawn(self.baselines, draws)
        else:
            clustered = noise.Clustered(self.fitted.fitted_from("Drawing a clustered baseline"))
            factors = clustered.drawn(fitted, self.baselines, draws)
        return [*points, *map(point, draws, moves, factors)]

    def _evaluated(
        self,
        fine: _Solver,
        rough: _Solver,
        sample: tuple[np.ndarray, np.ndarray | None],
        centre: _Point,
        others: list[_Point],
    ) -> Evaluated:
        over, (rows, parts) = self.scenarios[0].fit.over_effects, sample
        weights = np.ones(1) if over is None else over.weights

        def nodes(coefficients: np.ndarray) -> np.ndarray:
            return coefficients[None] if over is None else over.points(coefficients)

        def values(
            solver: _Solver, rows: np.ndarray, points: list[_Point], by: np.ndarray | None
        ) -> np.ndarray:
            each = [_Point(node, p.factors) for p in points for node in nodes(p.coefficients)]
            found = solver.values(rows, each, by)
            return np.tensordot(weights, found.reshape(len(points), -1, *found.shape[1:]), (0, 1))

        found = values(fine, fine.group.rows, [centre], fine.group.shares)
        if others:
            near, *moved = values(rough, rows, [centre, *others], parts)
            with np.errstate(all="ignore"):
                ratio = np.where(np.abs(found[0] - near) < 0.5 * np.abs(near), found[0] / near, 1.0)
            found = np.concatenate([found, ratio * np.array(moved)])
        slopes = np.empty((0, *found.shape[1:]))
        if self.interval == "delta":
            (own, baselines), each = self._roots, []
            for k, node in enumerate(nodes(centre.coefficients)):
                direct, indirect, by_direction = rough.slopes(
                    rows, _Point(node, centre.factors), parts
                )
                root = own
                if over is not None:  # a change in a variance moves each node in its own way
                    root, moving = own.copy(), np.flatnonzero(own[self._is_level].any(axis=0))
                    for column in moving:
                        root[:, column] = (
                            nodes(centre.coefficients + STEP * own[:, column])[k] - node
                        ) / STEP
                along = np.tensordot(root, direct, (0, 0)) + np.tensordot(
                    baselines, indirect, (0, 0)
                )
                each.append(weights[k] * np.concatenate([along, by_direction]))
            slopes = np.sum(each, axis=0)
        path, end = fine.group.people.path, self.baselines.ends[fine.group.stratum]
        begins = path.times[fine.group.rows[0]] + path.time_in_state
        if (late := begins + fine.measure.times > end + _SLACK * abs(end)).any():
            warn(f"Follow-up ends at {end:g}, so later predictions are NaN.")
            found[:, :, late] = np.nan
        return Evaluated(found, slopes)

    def _beyond(self, window: Window, slopes: np.ndarray) -> np.ndarray:
        """The variance from the baselines."""
        if not len(slopes):
            return np.zeros(slopes.shape[1:])
        flat, r = slopes.reshape(len(slopes), -1), self.estimate.root.shape[1]
        bounds = self._roots[0].shape[1] + np.array([0, len(window.sds)])
        further, own, sampled = np.split(flat[r:], bounds - r)
        if self.fitted.estimate.variance is None:
            variance = (further**2).sum(axis=0) + window.sds**2 @ own**2
        elif (clustered := self.fitted.clustered) is None:
            again = option("data", python="the fit as it was before saving")
            warn(
                f"A clustered fit needs its data for the baseline's error. For limits, use {again}."
            )
            variance = np.full(flat.shape[1], np.nan)
        else:
            variance = clustered.added(window.shares, *map(np.nan_to_num, (further, own, sampled)))
        return variance.reshape(slopes.shape[1:])

    def _warn_if_unwatched(
        self, solver: _Solver, rows: np.ndarray, shares: np.ndarray | None, centre: _Point
    ) -> None:
        """Where nobody is at risk in a state, its hazards are 0 for want of data."""
        fit, (people, _, stratum, _), horizon = self.fitted, solver.group, solver.measure.times[-1]
        begins = people.path.times[rows[0]] + people.path.time_in_state
        end, gaps = min(begins + horizon, self.baselines.ends[stratum]), []
        watched, source = self.baselines.watched, self.edges[0]
        for state in np.unique(source[self._is_reached[source]]):
            own = watched[(watched[:, 0] == stratum) & (watched[:, 1] == state), 2:]
            empty = np.clip([-np.inf, *own.ravel(), np.inf], begins, end).reshape(-1, 2)
            gaps += [(state, a, b) for a, b in empty if b - a > 0.02 * horizon]
        if not gaps:
            return
        times, at = np.unique([(a + b) / 2 - begins for _, a, b in gaps], return_inverse=True)
        names = fit.states if fit.is_forward else fit.hazard_names
        name = "occupancy" if fit.is_forward else "cumulative_hazard"
        measure = Measure.of(name, names, times, 0.0, None, None, None, None)
        found = _Solver(self, measure, solver.window, solver.group, False).values(
            rows, [centre], None
        )[0]
        if not fit.is_forward:
            found = np.exp(-found @ np.eye(len(fit.states))[source])
        held = found.max(axis=0) if shares is None else np.tensordot(shares, found, 1)
        for (state, a, b), k in zip(gaps, at, strict=True):
            if held[k, state] > _UNWATCHED:
                scale = "" if fit.is_forward else " in that state"
                warn(
                    f"Nobody is at risk in {fit.states[state]!r} from time {a:.4g} to {b:.4g}"
                    f"{scale}, so the prediction keeps about {held[k, state]:.0%} there for want "
                    "of data."
                )
                return


def _kinds(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A code for each distinct row."""
    kinds = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        if not (column == column[0]).all() and kinds.max() + 1 < len(kinds):
            codes, seen = pd.factorize(column, use_na_sentinel=False)
            kinds = pd.factorize(kinds * len(seen) + codes)[0]
    return kinds


def _groups(columns: Sequence[np.ndarray]) -> list[np.ndarray]:
    kinds = _kinds(columns)
    return np.split(np.argsort(kinds, kind="stable"), np.cumsum(np.bincount(kinds))[:-1])
