"""A panel as unbroken runs of waves, with the covariates that missing waves need."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.clock import Clock
from sojourn.data.columns import missing, numbers
from sojourn.data.intervals import Intervals, Reading, Scheme
from sojourn.data.panel import Panel
from sojourn.data.table import Table
from sojourn.data.waves import Waves, snapped
from sojourn.errors import DataError
from sojourn.formulas.equations import formula_columns
from sojourn.notes import Note, option

FILLS = ("determined", "previous")
_MOST_ABSENT = 1_000_000  # waves without a row, beyond ten for each row there is


@dataclass(frozen=True, eq=False)
class WaveRecords:
    """Every wave from each subject's first usable outcome to their last."""

    table: Table  # a row of covariates for each wave
    outcomes: np.ndarray  # 0, 1, or -1 where missing
    subject: np.ndarray
    starts: np.ndarray  # where each subject's waves begin, and where the last end
    visits: np.ndarray  # the positions in the panel of the outcomes that are not missing
    notes: tuple[str, ...]

    @property
    def position(self) -> np.ndarray:
        """How many of the same subject's waves come before each."""
        return np.arange(len(self.outcomes)) - np.repeat(self.starts[:-1], np.diff(self.starts))

    @property
    def changes(self) -> np.ndarray:
        """Whether each outcome but a subject's first differs from their last one seen."""
        seen = self.outcomes >= 0
        return np.asarray(np.diff(self.outcomes[seen]) != 0)[np.diff(self.subject[seen]) == 0]


def marginal_intervals(
    model: Any, panel: Panel, reading: Reading, states: tuple[str, ...], clock: Clock | None = None
) -> Intervals:
    """Each outcome is explained by its own wave's covariates. Order 0 takes any times."""
    columns = formula_columns([model.formula, model.dependence])
    scheme = Scheme(states, None, np.zeros(2, dtype=bool), columns, reads_last_rows=True)
    try:
        return Intervals.of(
            panel, replace(scheme, in_waves=True, step=model.step, skips=True), clock, reading
        )
    except DataError:
        if model.order:
            raise
    kept = Intervals.of(panel, scheme, clock, reading)
    return replace(kept, clock=replace(kept.clock, step=model.step or 1.0, lag=0.0))


def missing_at_random(panel: Panel) -> Note:
    return Note(f"{{count}} with no {panel.state}, taken as missing at random.")


def records_of(kept: Intervals, in_waves: bool, fill: str) -> WaveRecords:
    """Unless `in_waves`, the outcomes are independent, and missing ones are simply left out."""
    panel, visits, notes = kept.source, kept.rows, list(kept.notes)
    panel = panel.with_table(replace(panel.table, weights=kept.panel.table.weights))
    waves = Waves.of(panel, kept.clock.step, pairs=False, skips=True) if in_waves else None
    gaps = {name: missing(panel.table, [name]) for name in kept.scheme.covariates}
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
    table, codes = panel.table.take(visits), kept.codes
    if waves is not None and size > len(visits):
        last_seen = np.repeat(np.arange(len(visits)), np.diff(place, append=size))
        since = np.arange(size) - place[last_seen]
        codes, subject = np.where(since == 0, codes[last_seen], -1), subject[last_seen]
        table, filled = _with_gaps(
            waves, visits[last_seen], since, gaps, fill, kept.clock.advancing
        )
        notes += [
            Note(
                "Summed over {count} between others.", count=size - len(visits), unit="missing wave"
            ),
            *filled,
        ]
    starts = np.append(place[opens], size)
    return WaveRecords(table, codes, subject, starts, visits, tuple(notes))


def _with_gaps(
    waves: Waves,
    last_seen: np.ndarray,
    since: np.ndarray,
    gaps: dict[str, np.ndarray],
    fill: str,
    advancing: Mapping[str, float],
) -> tuple[Table, list[str]]:
    """Covariates for waves that come `since` steps after the visits `last_seen`."""
    panel = waves.panel
    clock = np.cumsum(np.where(waves.opens, 1, np.diff(waves.number, prepend=0)))
    wanted = clock[last_seen] + since
    latest = np.searchsorted(clock, wanted, side="right") - 1
    absent, number = clock[latest] != wanted, waves.number[last_seen] + since
    columns = {}
    notes: list[str] = []
    for name, gap in gaps.items():
        if not (needed := absent | gap[latest]).any():
            continue
        previous = np.maximum.accumulate(np.where(gap, 0, np.arange(len(gap))))[latest]
        growth = advancing.get(name)
        found = _determined(waves, name, np.flatnonzero(~gap), previous, number, needed, growth)
        if found is None and fill != "previous":
            raise DataError(
                f"The model needs {name!r} at a missing wave between two that were seen, and the "
                f"data do not determine it: see {panel.table.where(np.unique(last_seen[needed]))}, "
                f"which such a wave follows. Add rows that give {name!r} with an empty "
                f"{panel.state}, or carry its last value forward with {option('fill', 'previous')}."
            )
        values, rule = found or (panel.table.column(name).array.take(previous), "its last value")
        columns[panel.table.resolve(name)] = values
        notes.append(
            Note(f"At {{count}}, {name!r} takes {rule}.", count=needed.sum(), unit="missing wave")
        )
    return panel.table.take(latest).with_columns(columns), notes


def _determined(
    waves: Waves,
    name: str,
    known: np.ndarray,
    previous: np.ndarray,
    number: np.ndarray,
    needed: np.ndarray,
    growth: float | None,
) -> tuple[Any, str] | None:
    """A covariate at every wave, and the rule, if one that all `known` rows obey settles it."""
    panel = waves.panel
    column = panel.table.column(name)
    codes, when = pd.factorize(column)[0][known], waves.number[known]
    within = np.diff(panel.subject[known]) == 0
    if not np.diff(codes)[within].any():
        return column.array.take(previous), "the subject's one value"
    seen, examples, kinds = np.unique(when, return_index=True, return_inverse=True)
    if (codes == codes[examples][kinds]).all() and np.isin(number[needed], seen).all():
        source = known[examples[np.searchsorted(seen, number)]]
        return column.array.take(source), "the value that everyone has at that wave"
    if growth is None:
        return None
    values, rise = numbers(panel.table, name), growth * waves.step
    filled = values[previous] + rise * (number - waves.number[previous])
    filled = snapped(filled, np.unique(values[known]), 1e-6 * abs(rise))  # or a factor gains levels
    return filled, f"its usual change of {rise:g} a wave"
