"""A panel as unbroken runs of waves, with the covariates that missing waves need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.columns import missing
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.data.waves import Waves, snapped
from sojourn.errors import DataError
from sojourn.notes import left_out, option
from sojourn.wording import counted, listed

FILLS = ("determined", "previous")
_MOST_ABSENT = 1_000_000  # waves without a row, beyond ten for each row there is


@dataclass(frozen=True, eq=False)
class Records:
    """Every wave from each subject's first usable outcome to their last."""

    table: Table  # a row of covariates for each wave
    outcomes: np.ndarray  # 0, 1, or -1 where missing
    subject: np.ndarray
    starts: np.ndarray  # where each subject's waves begin, and where the last end
    visits: np.ndarray  # the positions in the panel of the outcomes that are not missing
    notes: tuple[str, ...]
    dropped: tuple[str, ...]

    @property
    def position(self) -> np.ndarray:
        """How many of the same subject's waves come before each."""
        return np.arange(len(self.outcomes)) - np.repeat(self.starts[:-1], np.diff(self.starts))

    @property
    def changes(self) -> np.ndarray:
        """Whether each outcome but a subject's first differs from their last one seen."""
        seen = self.outcomes >= 0
        return np.asarray(np.diff(self.outcomes[seen]) != 0)[np.diff(self.subject[seen]) == 0]


def records_of(
    panel: Panel, outcomes: np.ndarray, columns: Sequence[str], waves: Waves | None, fill: str
) -> Records:
    """Without `waves` the outcomes are independent, and missing ones are simply left out."""
    dropped = list(panel.dropped)
    notes = [note for note in panel.notes if note not in dropped]
    usable = outcomes >= 0
    if unseen := int((~usable).sum()):
        notes.append(f"{counted(unseen, 'row')} with no {panel.state}, taken as missing at random.")
    gaps = {name: missing(panel.table, [name]) for name in columns}
    if lacking := [name for name, gap in gaps.items() if (gap & usable).any()]:
        lost = np.any([gaps[name] for name in lacking], axis=0) & usable
        dropped.append(
            left_out(
                lost.sum(), f"with a missing value of {listed(lacking)}", panel.table.where(lost)
            )
        )
        usable &= ~lost
    visits = np.flatnonzero(usable)
    if not len(visits):
        raise DataError(" ".join(["No row is usable.", *dropped]))
    subject = panel.subject[visits]
    opens = np.append(True, subject[1:] != subject[:-1])
    place = np.arange(len(visits))
    if waves is not None:
        place = np.cumsum(np.where(opens, 1, np.diff(waves.number[visits], prepend=0))) - 1
    size = int(place[-1]) + 1
    if size > _MOST_ABSENT + 10 * len(panel):
        at = int(np.diff(place).argmax())
        raise DataError(
            f"There would be {size - len(visits):,} missing waves, {np.diff(place)[at] - 1:,} of "
            f"them between {panel.table.where(visits[at : at + 2])}. Check {panel.time!r}."
        )
    table, codes = panel.table.take(visits), outcomes[visits]
    if waves is not None and size > len(visits):
        last_seen = np.repeat(np.arange(len(visits)), np.diff(place, append=size))
        since = np.arange(size) - place[last_seen]
        codes, subject = np.where(since == 0, codes[last_seen], -1), subject[last_seen]
        table, filled = _with_gaps(waves, visits[last_seen], since, gaps, fill)
        notes += [
            f"Summed over {counted(size - len(visits), 'missing wave')} between others.",
            *filled,
        ]
    starts = np.append(place[opens], size)
    return Records(table, codes, subject, starts, visits, tuple(notes), tuple(dropped))


def _with_gaps(
    waves: Waves, last_seen: np.ndarray, since: np.ndarray, gaps: dict[str, np.ndarray], fill: str
) -> tuple[Table, list[str]]:
    """Covariates for waves that come `since` steps after the visits `last_seen`."""
    panel = waves.panel
    clock = np.cumsum(np.where(waves.opens, 1, np.diff(waves.number, prepend=0)))
    wanted = clock[last_seen] + since
    latest = np.searchsorted(clock, wanted, side="right") - 1
    absent, number = clock[latest] != wanted, waves.number[last_seen] + since
    columns, notes = {}, []
    for name, gap in gaps.items():
        if not (needed := absent | gap[latest]).any():
            continue
        previous = np.maximum.accumulate(np.where(gap, 0, np.arange(len(gap))))[latest]
        found = _determined(waves, name, np.flatnonzero(~gap), previous, number, needed)
        if found is None and fill != "previous":
            raise DataError(
                f"The model needs {name!r} at a missing wave between two that were seen, and the "
                f"data do not determine it: see {panel.table.where(np.unique(last_seen[needed]))}, "
                f"which such a wave follows. Add rows that give {name!r} with an empty "
                f"{panel.state}, or carry its last value forward with {option('fill', 'previous')}."
            )
        values, rule = found or (panel.table.column(name).array.take(previous), "its last value")
        columns[panel.table.resolve(name)] = values
        notes.append(f"At {counted(needed.sum(), 'missing wave')}, {name!r} takes {rule}.")
    return panel.table.take(latest).with_columns(columns), notes


def _determined(
    waves: Waves,
    name: str,
    known: np.ndarray,
    previous: np.ndarray,
    number: np.ndarray,
    needed: np.ndarray,
) -> tuple[Any, str] | None:
    """A covariate at every wave, and the rule, if one that all `known` rows obey settles it."""
    panel = waves.panel
    column = panel.table.column(name)
    codes, when = pd.factorize(column)[0][known], waves.number[known]
    within = np.diff(panel.subject[known]) == 0
    if not np.diff(codes)[within].any():
        return column.array.take(previous), "the subject's one value"
    numbers, examples, kinds = np.unique(when, return_index=True, return_inverse=True)
    if (codes == codes[examples][kinds]).all() and np.isin(number[needed], numbers).all():
        source = known[examples[np.searchsorted(numbers, number)]]
        return column.array.take(source), "the value that everyone has at that wave"
    if column.dtype.kind not in "fiu":
        return None
    values = column.to_numpy(dtype=float, na_value=np.nan)
    rises = np.diff(values[known])[within] / np.diff(when)[within]
    rise = waves.step if panel.table.resolve(name) == panel.time else float(np.median(rises))
    if panel.table.resolve(name) != panel.time and not np.allclose(rises, rise, 1e-4, 0):
        return None
    filled = values[previous] + rise * (number - waves.number[previous])
    filled = snapped(filled, np.unique(values[known]), 1e-6 * abs(rise))  # or a factor gains levels
    return filled, f"its usual change of {rise:g} a wave"
