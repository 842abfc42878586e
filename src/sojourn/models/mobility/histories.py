"""A panel as each subject's run of intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sojourn.data.design import missing
from sojourn.data.panel import Panel
from sojourn.data.waves import Waves
from sojourn.errors import DataError
from sojourn.models.mobility.motion import Motion, Spans
from sojourn.models.multistate.visits import usable_intervals
from sojourn.models.sample import Sample, responses
from sojourn.wording import counted, listed

_LONGEST_GAP = 10_000  # steps; the cost of an interval grows with its length


@dataclass(frozen=True, eq=False)
class Histories:
    """Intervals in order of subject and time. `begin` is where each starts in the panel."""

    panel: Panel
    motion: Motion
    spans: Spans
    begin: np.ndarray
    notes: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()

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
        begin, end, dropped = usable.begin, usable.end, usable.dropped
        if entry_columns:
            opens = np.diff(panel.subject[begin], prepend=-1) != 0
            entry = panel.table.take(begin[opens])
            if (lacking := missing(entry, entry_columns)).any():
                names = listed(name for name in entry_columns if missing(entry, [name]).any())
                dropped += (
                    f"Left out {counted(lacking.sum(), 'subject')} with no value of {names} at "
                    f"their first visit: {entry.where(lacking)}.",
                )
                if lacking.all():
                    raise DataError(dropped[-1])
                keep = ~lacking[np.cumsum(opens) - 1]
                begin, end = begin[keep], end[keep]
        spans = spans_between(panel, motion, usable.codes, begin, end, waves)
        notes = (*usable.notes, *(waves.notes if waves else ()))
        return cls(panel, motion, spans, begin, notes, dropped)

    @cached_property
    def owner(self) -> np.ndarray:
        """Each interval's subject, as their code in the panel."""
        return np.asarray(self.panel.subject[self.begin])

    @cached_property
    def opens(self) -> np.ndarray:
        """Each subject's first interval."""
        return np.flatnonzero(np.append(True, self.owner[1:] != self.owner[:-1]))

    @cached_property
    def subjects(self) -> np.ndarray:
        """The codes of those who have an interval."""
        return np.asarray(self.owner[self.opens])

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each subject's number of intervals."""
        return np.diff(self.opens, append=len(self.begin))

    @cached_property
    def moved(self) -> np.ndarray:
        """Whether each subject was ever seen to change state."""
        return np.logical_or.reduceat(self.spans.first != self.spans.last, self.opens)

    def sample(self, notes: Sequence[str]) -> Sample:
        (gaps, first, last, entered), states = self.spans, self.motion.states
        lengths = gaps * getattr(self.motion, "step", 1.0)
        explained = responses(lengths, first, last, states, entered)
        every = (*self.notes, *notes)
        return Sample(len(self.opens), len(gaps), "intervals", explained, every, self.dropped)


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
