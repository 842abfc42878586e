"""What the fits of all chains share: a memory of states, and a process made from it."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sojourn.data.columns import numbers
from sojourn.data.graph import ARROW, state_index
from sojourn.data.intervals import Intervals, Scheme
from sojourn.data.labels import coded
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.estimation.estimate import Estimate
from sojourn.estimation.problems import Problem
from sojourn.estimation.proportions import wilson_interval
from sojourn.formulas.path import Predictors, Unseen
from sojourn.models.chains.gaps import Chains, StepCovariates
from sojourn.models.chains.moves import (
    Moves,
    ShortRecords,
    as_depth,
    observation,
    run_lengths,
    sums_gaps,
)
from sojourn.notes import Note, warn
from sojourn.processes.discrete import DiscreteProcess
from sojourn.processes.durations import DurationProcess
from sojourn.processes.evolving import EvolvingProcess
from sojourn.processes.memory import Memory
from sojourn.results.dynamics import PREVIOUS, Continued, Draw, Dynamics, Simulated, last_states
from sojourn.results.fit import Fit
from sojourn.results.simulation import Simulator
from sojourn.results.states import StateFit
from sojourn.results.words import joined, named, waves_apart
from sojourn.wording import counted, quoted

DURATION = "duration"
_LEAST = 1e-100  # stands for the probability of a move that a new record makes and no fitted one
_ENDINGS = 3  # records that must end early in a state before it is taken to be absorbing


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChainFit(StateFit):
    """Above the first order, `previous_states="a,b"` (oldest first) is given like a covariate.

    Without it, the states before the start are mixed as they were in the data. In a stated
    model they are the same as the first.
    """

    memory: Memory
    absorbing: np.ndarray  # a mask of the states with no estimated way out
    unestimated: tuple[Problem, ...] = ()  # for those of them that may well have one
    lasting: tuple[int, ...] = ()  # the states whose moves depend on the duration of the sojourn

    _internal = (
        "counting step_probabilities unseen_moves as_unseen reads_ahead process_memory "
        "chain_in_words memory lasting references targets shared on_waves"
    )

    def as_stated(self) -> Self:
        histories = self.memory.histories
        memory = replace(self.memory, counts=1.0 * (histories == histories[:, :1]).all(axis=1))
        return replace(super().as_stated(), memory=memory)

    @classmethod
    def counting(cls, zeros: int, *, estimate: Estimate, **fields: Any) -> Self:
        """The fit, with more parameters: moves that some history lacks, though they are possible.

        Such `zeros` raise the likelihood as any estimate does. Uncounted, they would make AIC and
        likelihood-ratio tests find memory in any short record.
        """
        n_params, aic = estimate.n_params + zeros, estimate.aic + 2 * zeros
        return cls(estimate=replace(estimate, n_params=n_params, aic=aic), **fields)

    @abstractmethod
    def step_probabilities(self, predictors: Predictors, *where: np.ndarray) -> np.ndarray:
        """The probability of each next state after each history, as (rows, H, K) or (H, K).

        `where` is some rows, their waves since the start, and their waves so far in the state.
        """

    @abstractmethod
    def unseen_moves(self) -> tuple[Unseen, ...]:
        """Those that are possible, but have no parameter."""

    def as_unseen(
        self, history: np.ndarray, target: np.ndarray, trials: np.ndarray
    ) -> tuple[Unseen, ...]:
        limits = wilson_interval(0, trials)[1]
        moves = map(Unseen, history.tolist(), target.tolist(), limits.tolist())
        return tuple(move for move in moves if not self.absorbing[self.memory.last[move.origin]])

    @property
    def problems(self) -> list[Problem]:
        return [*super().problems, *self.unestimated]

    @property
    def optional_parts(self) -> tuple[str, ...]:
        return ()

    def chain_in_words(self, kind: str, allowed: Sequence[str] | None) -> str:
        model = self.model
        sums = model.gaps != "drop" and model.order == 1
        given = (
            "each subject's first states"
            if sums
            else "the states that open each unbroken run of waves"
        )
        return joined(
            f"We fitted a {kind} of order {model.order} to {len(self.states)} states at "
            f"{waves_apart(self.clock)}, conditional on {given}.",
            sums
            and not self.lasting
            and "The likelihood summed over the states at any missed waves.",
            allowed and f"The transitions allowed were {named(allowed)}.",
            self.dynamics.exact and f"Entry to {named(self.dynamics.exact)} was known to the step.",
            not self.equations and "Its probabilities were the same for all subjects and waves.",
        )

    def lacks(self, smaller: Fit) -> str | None:
        if isinstance(smaller, ChainFit) and smaller.memory.order > self.memory.order:
            return "the smaller has the longer memory"
        return None

    @property
    def step(self) -> float:
        """The time between waves. Times in predictions are multiples of it."""
        return self.clock.step or 1.0

    @property
    def reads_ahead(self) -> bool:
        """Whether a transition's covariates are those of the wave moved to."""
        return getattr(self.model, "covariates_at", None) == "destination"

    @cached_property
    def dynamics(self) -> Dynamics:
        duration = (DURATION,) if self.lasting else ()
        return Dynamics(
            equations=self.equations,
            absorbing=tuple(itertools.compress(self.states, self.absorbing)),
            exact=tuple(
                self.states[state_index(s, self.states)]
                for s in getattr(self.model, "exact_entry", None) or ()
            ),
            censoring_codes=tuple(getattr(self.model, "censored", ())),
            cuts=(),
            advancing=tuple(self.clock.advancing),
            supplied=duration,
            optional=(*duration, PREVIOUS) if self.memory.order > 1 else duration,
            unseen=self.unseen_moves(),
            sees_states=True,
            records_states=True,
            at_visits=True,
            by_predictors=bool(self.equations),
            row_wise=bool(self.equations),
            remembers_stay=False,
            from_origin=(),
            follows_clock=False,
        )

    @property
    def _scheme(self) -> Scheme:
        given = observation(self.model) if hasattr(self.model, "censored") else {}
        given["rounds"] = self.model.step is not None and sums_gaps(self.model) and not self.lasting
        return Scheme(
            self.states, None, self.absorbing, self.process_columns, in_waves=True, **given
        )

    def intervals(self, panel: Panel) -> Intervals:
        return Intervals.of(panel, self._scheme, self.clock).without_repeats()

    def simulator(self, like: Intervals) -> Draw:
        return Simulator(self, self.on_waves(like))

    def on_waves(self, like: Intervals) -> Intervals:
        """With each dated entry at the wave that ends its step."""
        if like.scheme.exact_entry:
            entry = like.firsts[np.cumsum(like.opens) - 1]
            waves = like.waves.number - like.waves.number[entry]
            times = np.where(
                like.absorbed, like.panel.times[entry] + waves * self.step, like.panel.times
            )
            like = replace(like, panel=like.panel.with_times(times))
        return like

    def record_logliks(self, kept: Intervals) -> Callable[[np.ndarray], np.ndarray]:
        model, n_subjects = self.model, len(kept.firsts)
        try:
            depth = as_depth(model.order, model.condition_on)
            moves = Moves.of(kept, None, depth, sums_gaps(model) and not self.lasting)
        except ShortRecords:
            return lambda coefficients: np.zeros(n_subjects)
        durations = np.ones(len(moves.codes))
        if self.lasting:
            durations, known = run_lengths(moves.kept, model.known_start)
            unknown = ~known[moves.ends - 1] & np.isin(moves.lagged(1), self.lasting)
            if not len((moves := replace(moves, ends=moves.ends[~unknown])).ends):
                return lambda coefficients: np.zeros(n_subjects)
        # Every transition is a chain, whose first step has the history that was seen.
        chains = Chains.across(moves, np.ones(len(moves.ends), dtype=bool))
        formulas = [
            f"~ {v.expression.written}" for e in self.equations for v in e.encoder.variables
        ]
        table = StepCovariates.of(model, formulas).table(moves.kept, moves.ends - 1)
        path, begin = self.path(table, growth={}), np.repeat(moves.ends - 1, moves.steps)
        memory, each = self.process_memory(), np.arange(len(begin))
        earlier = moves.codes[begin[:, None] - np.arange(memory.order - 1, 0, -1)]
        histories, waves = memory.ending_in_each_state(earlier), 0 * each - self.reads_ahead
        subject = np.searchsorted(kept.panel.subject[kept.firsts], moves.panel.subject)

        def at(coefficients: np.ndarray) -> np.ndarray:
            predictors = Predictors(path, coefficients[None])
            values = self.step_probabilities(predictors, each, waves, durations[begin])
            values = np.broadcast_to(values, (len(each), *values.shape[-2:]))
            matrices = values[each[:, None], histories].clip(_LEAST)
            matrices[:, self.absorbing] = np.eye(len(self.states))[self.absorbing]
            return np.bincount(subject[chains.first_visits], chains.logliks(matrices), n_subjects)

        return at

    def recorded(self, visits: Simulated, rng: np.random.Generator) -> dict[str, Any]:
        return {visits.outcome: visits.as_labels(visits.states, self._scheme)}

    def continued(self, history: Intervals) -> Continued:
        """Subjects go on from their last states, and from the time spent in the last."""
        initial, lasts, codes = last_states(history), history.lasts, history.codes
        if self.memory.order == 1 and not self.lasting:
            return initial
        back = np.arange(self.memory.order - 1, 0, -1)
        in_reach = history.waves.depth(codes >= 0)[lasts, None] >= back
        earlier = np.where(in_reach, codes[np.maximum(lasts[:, None] - back, 0)], -1)
        durations = None
        if self.lasting:
            lasted, known = run_lengths(history, self.model.known_start)
            durations = lasted[lasts]
            if (unknown := lasts[~known[lasts] & np.isin(codes[lasts], self.lasting)]).size:
                warn(
                    "The start of the present stay was not seen at "
                    f"{history.panel.table.where(unknown)}, so its duration is counted from the "
                    "first wave seen."
                )
        return lambda predictors: (self._process(predictors, earlier, durations), initial)

    def process_from(self, predictors: Predictors) -> DiscreteProcess | EvolvingProcess:
        table, copies = predictors.path.table, len(predictors.points)
        earlier = durations = None
        if table is not None and self.memory.order > 1 and table.has(PREVIOUS):
            earlier = np.tile(self._earlier(table), (copies, 1))
        if self.lasting:
            durations = np.resize(starting_durations(table), predictors.n_rows)
        return self._process(predictors, earlier, durations)

    def _earlier(self, table: Table) -> np.ndarray:
        codes, texts = coded(table.column(PREVIOUS))
        length = self.memory.order - 1
        lists = [text.split(",") if length > 1 else [text] for text in texts]
        if (bad := np.array([*(len(names) != length for names in lists), True])[codes]).any():
            raise DataError(
                f"{PREVIOUS} should list the {counted(length, 'state')} before the start, oldest "
                f"first and with commas between; see {table.where(bad)}."
            )
        return np.array([[state_index(s, self.states) for s in names] for names in lists])[codes]

    def process_memory(self) -> Memory:
        """The histories that `probabilities` gives probabilities for."""
        return self.memory

    def _process(
        self, predictors: Predictors, earlier: np.ndarray | None, durations: np.ndarray | None
    ) -> DiscreteProcess | EvolvingProcess:
        warn(*(problem.message for problem in self.unestimated))

        def probabilities(*where: np.ndarray) -> np.ndarray:
            values = self.step_probabilities(predictors, *where)
            for history, target, limit in predictors.opened:
                values[..., history, :] *= 1 - limit
                values[..., history, target] += limit
            return values

        memory, by_wave = self.process_memory(), not predictors.path.is_constant
        openings = (
            None if earlier is None or memory.order == 1 else memory.ending_in_each_state(earlier)
        )
        kind = DurationProcess if durations is not None and not by_wave else EvolvingProcess
        process = kind(
            self.states,
            memory,
            probabilities,
            self.absorbing,
            predictors.n_rows,
            self.step,
            by_wave,
            durations,
            openings,
            self.reads_ahead,
        )
        return process.simplest()


def starting_durations(table: Table | None) -> np.ndarray:
    """The waves that each row has spent in its state at the start: as given, or else 1."""
    if table is None or not table.has(DURATION):
        return np.ones(1)
    values = numbers(table, DURATION)
    if (bad := ~((values >= 1) & (values == np.round(values)))).any():
        raise DataError(
            f"{DURATION!r} counts the waves spent in the starting state, 1 on entry, but is "
            f"{values[bad][0]:g} at {table.where(bad)}."
        )
    return values


def structure(
    moves: Moves, histories: np.ndarray, counts: np.ndarray, backs_off: bool = True
) -> tuple[dict[str, Any], list[str]]:
    """The fields of a `ChainFit` that follow from the counts (H, K) of moves, and notes."""
    states, size = moves.states, len(moves.states)
    memory = Memory.of(histories, counts.sum(axis=1), size)
    at_risk = np.bincount(memory.last, memory.counts, size) > 0
    leaves = moves.allowed & ~np.eye(size, dtype=bool)
    doubtful, notes = ~at_risk & leaves.any(axis=1), []
    if moves.declared is None and doubtful.any():
        number = moves.waves.number
        early = moves.waves.closes & (number < number.max()) & (moves.codes >= 0)
        ends_records = np.bincount(moves.codes[early], minlength=size) >= _ENDINGS
        if taken := [states[i] for i in np.flatnonzero(doubtful & ends_records)]:
            notes.append(f"Records end at {quoted(taken)}, which is taken to be absorbing.")
        doubtful &= ~ends_records
    unestimated = tuple(
        Problem(
            "not_identified",
            tuple(states[i] + ARROW + states[j] for j in np.flatnonzero(leaves[i])),
            Note(
                f"No usable transition starts in {states[i]!r}, so the moves from it cannot be "
                "estimated, and predictions treat it as absorbing. If it is, list the transitions "
                "with none from it; if not, merge it with another state."
            ),
        )
        for i in np.flatnonzero(doubtful)
    )
    source, target = np.nonzero(counts)
    reached = np.column_stack([histories[source, 1:], target])
    stand_ins = memory.histories[memory.after[source, target]]
    if backs_off and ((reached != stand_ins).any(axis=1) & at_risk[target]).any():
        notes.append(
            "Some histories occur only at the end of a record. In predictions, each moves like "
            "the commonest history that has the same latest states."
        )
    return {
        "states": states,
        "memory": memory,
        "absorbing": ~at_risk | ~leaves.any(axis=1) | _never_left(memory, counts, moves),
        "unestimated": unestimated,
    }, notes


def _never_left(memory: Memory, counts: np.ndarray, moves: Moves) -> np.ndarray:
    """Where no transitions are listed, a state that nobody leaves has no way out."""
    last = memory.last[: len(counts)]
    exits = counts.sum(axis=1) - counts[np.arange(len(counts)), last]
    return (np.bincount(last, exits, memory.n_states) == 0) & (moves.declared is None)
