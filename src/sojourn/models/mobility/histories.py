"""A panel as each subject's run of intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sojourn.data.columns import missing
from sojourn.data.panel import Panel
from sojourn.data.waves import Waves
from sojourn.deferred import later
from sojourn.errors import DataError
from sojourn.kernels.histories import find_movers, number_intervals
from sojourn.likelihoods.rows import pool
from sojourn.models.mobility.motion import Motion, Spans
from sojourn.models.multistate.visits import Selection, usable_intervals
from sojourn.notes import left_out
from sojourn.results.sample import Sample, responses
from sojourn.threads import parallel_map
from sojourn.wording import listed

_LONGEST_GAP = 10_000  # steps; the cost of an interval grows with its length
_BLOCK, _MOST_BLOCKS = 2**17, 16


class Block(NamedTuple):
    """Whole records, for one thread: their kept visits, and their subjects with an interval."""

    visits: slice
    subjects: slice


class Kinds(NamedTuple):
    """Distinct intervals. Kind 0 stands for no interval, and some others may not occur."""

    spans: Spans
    rows: np.ndarray  # of the designs
    begun: np.ndarray  # the kind that begins at each visit


@dataclass(frozen=True, eq=False)
class Histories:
    """Intervals in order of subject and time, between the visits that are `kept`.

    `starts` and `moved` run over the subjects who have an interval: the position of the first
    visit among those kept, and whether the state ever changes. Whatever runs over intervals is
    found only on demand, as a fit without covariates needs none of it.
    """

    kept: Selection
    motion: Motion
    waves: Waves | None
    codes: np.ndarray  # of every visit in the panel
    starts: np.ndarray
    moved: np.ndarray
    blocks: list[Block]
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        panel: Panel,
        motion: Motion,
        columns: Sequence[str],
        entry_columns: Sequence[str],
        waves: Waves | None,
    ) -> "Histories":
        """The usable intervals. `entry_columns` are needed only at each subject's first visit."""
        usable = usable_intervals(panel, motion.states, motion.allowed, columns)
        kept = usable.kept
        if entry_columns:
            _leave_out_unknown(kept, entry_columns)
        blocks, codes = _blocks(kept.continues), kept.of(usable.codes)

        def movers(block: Block) -> tuple[np.ndarray, np.ndarray]:
            visits, size = block.visits, block.subjects.stop - block.subjects.start + 1
            starts, moved = np.empty(size, np.int64), np.empty(size, bool)
            find_movers(kept.continues[visits], codes[visits], starts, moved)
            return starts[:-1] + visits.start, moved[:-1]

        starts, moved = map(np.concatenate, zip(*parallel_map(movers, blocks), strict=True))
        notes = (*usable.notes, *(waves.notes if waves else ()))
        return cls(kept, motion, waves, usable.codes, starts, moved, blocks, notes)

    @property
    def panel(self) -> Panel:
        return self.kept.panel

    @cached_property
    def n_intervals(self) -> int:
        return int(np.count_nonzero(self.kept.continues))

    @cached_property
    def entries(self) -> np.ndarray:
        """Where each subject's first visit is in the panel."""
        return self.kept.positions(self.starts)

    @cached_property
    def first(self) -> np.ndarray:
        """Each subject's first state."""
        return self.codes.take(self.entries)

    @cached_property
    def starters(self) -> np.ndarray:
        """By first state, how many subjects never move (row 0) and how many do."""
        size = len(self.motion.states)
        return np.bincount(self.first + np.int32(size) * self.moved, None, 2 * size).reshape(
            2, size
        )

    @cached_property
    def begin(self) -> np.ndarray:
        """Where each interval begins in the panel."""
        return self.kept.intervals()[0]

    @cached_property
    def spans(self) -> Spans:
        return spans_between(
            self.panel, self.motion, self.codes, *self.kept.intervals(), self.waves
        )

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each subject's number of intervals."""
        return np.diff(np.searchsorted(self.begin, self.entries), append=len(self.begin))

    def kinds(self, columns: list[np.ndarray]) -> Kinds:
        """Intervals of one kind have the same length, ends and values in `columns`."""
        kept, size = self.kept, len(self.motion.states)
        kinds = np.empty(len(kept.continues), dtype=np.int32)
        if self.waves and not columns:
            clock, step = self.panel.times, self.waves.step
            if not kept.is_whole:  # gaps are rounded one at a time
                clock, step = kept.of(self.waves.number).astype(float), 1.0
            codes = kept.of(self.codes)

            def number(own: slice) -> int:
                return number_intervals(
                    kept.continues[own], codes[own], size, clock[own], step, kinds[own]
                )

            most = max(parallel_map(number, [block.visits for block in self.blocks]))
            if most <= _LONGEST_GAP and most * size**2 <= len(kinds):
                gaps, first, last = np.indices((most + 1, size, size)).reshape(3, -1)
                return Kinds(Spans(1.0 * gaps, first, last, gaps < 0), 0 * gaps, kinds)
        spans = self.spans
        pair = spans.first * size + spans.last  # which also settles an exact entry
        examples, own = pool([spans.gaps, pair, *columns]) or (np.arange(len(pair)),) * 2
        kinds[:], examples = 0, np.append(0, examples)
        kinds[kept.continues] = own + 1
        return Kinds(spans.take(examples), examples * bool(columns), kinds)

    def sample(self, notes: Sequence[str]) -> Sample:
        def explained() -> int:
            gaps, first, last, entered = self.spans
            lengths = gaps * getattr(self.motion, "step", 1.0)
            return responses(lengths, first, last, self.motion.states, entered)

        every, dropped = (*self.notes, *notes), tuple(self.kept.dropped)
        return Sample(
            len(self.starts), self.n_intervals, "intervals", later(explained), every + dropped
        )


def _blocks(continues: np.ndarray) -> list[Block]:
    blocks, begin, subjects = [], 0, 0
    size = max(_BLOCK, len(continues) // _MOST_BLOCKS)
    while begin < len(continues):
        end = min(begin + size, len(continues) - 1)
        end += 1 + int(continues[end:].argmin())
        count = int(np.count_nonzero(continues[begin : end - 1] > continues[begin + 1 : end]))
        blocks.append(Block(slice(begin, end), slice(subjects, subjects + count)))
        begin, subjects = end, subjects + count
    return blocks


def _leave_out_unknown(kept: Selection, columns: Sequence[str]) -> None:
    """Leave out the subjects who lack a value at their first visit."""
    opens = ~np.roll(kept.continues, 1)
    entry = kept.panel.table.take(kept.visits[opens & kept.continues])
    if not (lacking := missing(entry, columns)).any():
        return
    names = listed(name for name in columns if missing(entry, [name]).any())
    kept.dropped.append(
        left_out(
            lacking.sum(),
            f"with no value of {names} at their first visit",
            entry.where(lacking),
            "subject",
        )
    )
    if lacking.all():
        raise DataError(kept.dropped[-1])
    # One with a single visit shares another's fate, and has no interval either way.
    kept.visits = kept.visits[~lacking[np.cumsum(opens & kept.continues) - 1]]


def spans_between(
    panel: Panel,
    motion: Motion,
    codes: np.ndarray,
    begin: np.ndarray,
    end: np.ndarray,
    waves: Waves | None,
) -> Spans:
    """The intervals between some visits, measured in `waves` if time is discrete."""
    first, last, clock = codes[begin], codes[end], waves.number if waves else panel.times
    gaps = np.asarray(clock[end] - clock[begin], dtype=float)
    if waves and (long := gaps > _LONGEST_GAP).any():
        raise DataError(
            f"A gap of {gaps.max():,.0f} steps ends at {panel.table.where(end[long])}; the limit "
            f"is {_LONGEST_GAP:,}. Correct the time, or use ContinuousMoverStayer."
        )
    exact = np.isin(motion.states, motion.exact_entry)
    entered = exact[last] & (first != last) if exact.any() else np.zeros(len(gaps), dtype=bool)
    return Spans(gaps, first, last, entered)
