"""What the fits of all chains share: a memory of states, and a process made from it."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from sojourn.data.graph import ARROW, state_index
from sojourn.data.labels import coded
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.data.waves import Waves
from sojourn.errors import DataError
from sojourn.estimation.estimate import Estimate
from sojourn.estimation.problems import Problem
from sojourn.formulas.equations import Covariates
from sojourn.models.chains.course import Course, Predictors, Timing
from sojourn.models.chains.moves import Moves, run_lengths
from sojourn.models.chains.wave_fit import WaveFit
from sojourn.notes import warn
from sojourn.processes.discrete import DiscreteProcess, distinct
from sojourn.processes.durations import DurationProcess
from sojourn.processes.evolving import EvolvingProcess
from sojourn.processes.memory import Memory
from sojourn.processes.process import Process
from sojourn.results.states import History, StateFit
from sojourn.wording import counted, quoted

PREVIOUS = "previous_states"  # the optional covariate that gives the history before the start
_ENDINGS = 3  # records that must end early in a state before it is taken to be absorbing


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChainFit(WaveFit):
    """Above the first order, `previous_states="a,b"` (oldest first) is given like a covariate.

    Without it, the states before the start are mixed as they were in the data.
    """

    memory: Memory
    absorbing: np.ndarray  # a mask of the states with no estimated way out
    unestimated: tuple[Problem, ...] = ()  # for those of them that may well have one

    @classmethod
    def counting(cls, zeros: int, *, estimate: Estimate, **fields: Any) -> Self:
        """The fit, with more parameters: moves that some history lacks, though they are possible.

        Such `zeros` raise the likelihood as any estimate does. Uncounted, they would make AIC and
        likelihood-ratio tests find memory in any short record.
        """
        n_params, aic = estimate.n_params + zeros, estimate.aic + 2 * zeros
        return cls(estimate=replace(estimate, n_params=n_params, aic=aic), **fields)

    @abstractmethod
    def chances(self, predictors: Predictors) -> np.ndarray:
        """The chance of each next state after each history, as (rows, H, K) or (H, K)."""

    @property
    def problems(self) -> list[Problem]:
        return [*super().problems, *self.unestimated]

    @property
    def process_columns(self) -> tuple[str, ...]:
        return tuple(name for name in super().process_columns if name != self.timing.duration)

    @property
    def absorbing_states(self) -> tuple[str, ...]:
        return tuple(self.states[i] for i in np.flatnonzero(self.absorbing))

    def covariates(self, newdata: Any) -> Covariates:
        return self._course(self.new_rows(newdata), self.timing)

    def covariates_at(self, values: dict[str, Any]) -> Covariates:
        optional = [self.timing.duration, PREVIOUS if self.memory.order > 1 else None]
        super().covariates_at({k: v for k, v in values.items() if k not in optional})
        if np.ndim(values.get(PREVIOUS, "")):
            values = values | {PREVIOUS: ",".join(map(str, values[PREVIOUS]))}
        return self.covariates(values)

    def stepwise(
        self,
        table: Table,
        start_times: np.ndarray,
        records: Panel | None,
        speeds: Mapping[str, float],
        path: pd.DataFrame | None,
    ) -> Callable[[np.ndarray], Process]:
        """The process for some rows, as a function of the coefficients.

        Given their `records`, they go on from their last states and the time spent in the last.
        """
        (table, timing), earlier = self.starting(table, start_times, speeds), None
        if records is not None:
            visits = StateFit.history_process(self, records).visits
            table, earlier = self._with_past(table, records, visits)
        course = self._course(table, timing, earlier, path)
        return lambda coefficients: self.process_from(course.predictors(coefficients))

    def history_process(self, panel: Panel) -> History:
        visits = super().history_process(panel).visits
        process = self.stepwise(panel.table.take(visits), panel.times[visits], panel, {}, None)
        initial = np.eye(len(self.states))[self.seen_states(panel)[visits]]
        return History(visits, lambda coefficients: (process(coefficients), initial))

    def _with_past(
        self, table: Table, panel: Panel, visits: np.ndarray
    ) -> tuple[Table, np.ndarray]:
        """The rows with their durations at these visits, and the states before (-1 if unseen)."""
        waves, codes = Waves.of(panel, self.step, pairs=False), self.seen_states(panel)
        back = np.arange(self.memory.order - 1, 0, -1)
        in_reach = waves.depth(codes >= 0)[visits, None] >= back
        earlier = np.where(in_reach, codes[np.maximum(visits[:, None] - back, 0)], -1)
        if name := self.timing.duration:
            lasted, known = run_lengths(waves, codes, self.model.known_start)
            table = table.with_columns({name: lasted[visits]})
            if (unknown := ~known[visits] & np.isin(codes[visits], self.timing.lasting)).any():
                message = (
                    f"The start of the present stay was not seen at {table.where(unknown)}, so "
                    "its duration is counted from the first wave seen."
                )
                warn(message)
        return table, earlier

    def _course(
        self, table: Table, timing: Timing, earlier: Any = None, path: Any = None
    ) -> Covariates:
        if earlier is None and self.memory.order > 1 and table.has(PREVIOUS):
            earlier = self._earlier(table)
        for problem in self.unestimated:
            warn(problem.message)
        if not self.is_stepwise:
            return super().covariates(table)
        return Course(self.process_equations, self.estimate.keys, table, timing, earlier, path)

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
        """The histories that `chances` gives probabilities for."""
        return self.memory

    def process_from(self, predictors: dict[str, np.ndarray]) -> DiscreteProcess | EvolvingProcess:
        """Plain predictors stay as they are; those of a `Course` follow it."""
        known = predictors if isinstance(predictors, Predictors) else Predictors(predictors)
        course, memory = known.course, self.process_memory()
        renews = course is not None and course.durations is not None and not course.by_wave
        process = (DurationProcess if renews else EvolvingProcess)(
            self.states,
            memory,
            lambda *where: self.chances(known.at(*where)),
            self.absorbing,
            len(next(iter(known.values()))) if course is None else course.n_rows,
            self.step,
            reads_ahead=self.timing.ahead,
        )
        if course is not None:
            earlier = course.earlier
            openings = None if earlier is None else memory.ending_in_each_state(earlier)
            process = replace(
                process, by_wave=course.by_wave, durations=course.durations, openings=openings
            )
        if memory.order > 1 or not process.is_constant or self.timing.ahead:
            return process
        by_state = distinct(process.constant_chances)[:, np.argsort(memory.last)]
        return DiscreteProcess(by_state, self.states, step=self.step).for_rows(process.n_rows)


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
            f"No usable transition starts in {states[i]!r}, so the moves from it cannot be "
            "estimated, and predictions treat it as absorbing. If it is, list the transitions "
            "with none from it; if not, merge it with another state.",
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
