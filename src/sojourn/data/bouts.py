"""States watched continuously."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn import limits
from sojourn.arguments import ByLabel, Label, Labels, as_amount, is_real
from sojourn.attributes import HidesInternals
from sojourn.data import bout_tables, columns
from sojourn.data import resolution as grids
from sojourn.data.bout_ends import refuse_unused_ends
from sojourn.data.bout_layouts import Moment, TimeColumns, linked, refuse, state_codes
from sojourn.data.bout_logs import log_as_bouts, marking_column
from sojourn.data.cells import CellOptions
from sojourn.data.clock import Clock
from sojourn.data.columns import missing, numbers
from sojourn.data.event_times import parted
from sojourn.data.graph import ARROW, as_labels, check_state_names, state_index
from sojourn.data.intervals import last_known
from sojourn.data.labels import label, recoded
from sojourn.data.panel import Panel
from sojourn.data.spans import CENSORED, GOES_ON, Marks, Spans, begin_unseen, counting
from sojourn.data.states import StateNames, absorbing_last, count_matrix, with_names
from sojourn.data.table import Rows, Table, as_frame, origin_of
from sojourn.errors import DataError, ModelError
from sojourn.notes import Note, left_out, option, to_be_heard, warn
from sojourn.summary import Summary
from sojourn.wording import counted


class Bouts(HidesInternals):
    """Records of which state held from when to when.

    Neighbours in one state merge. The last bout of a record, and one before a gap, is censored. A
    last row of no length marks the state entered, such as death.

    Parameters
    ----------
    frame
        A pandas or polars frame, or a dict of columns.
    id, state
        The columns of records (None for a single one) and of states. Others can be covariates.
    start, stop
        The columns of each bout's times. This is the default layout. With `stop` alone, each bout
        starts as the one before it stops.
    duration
        A column of lengths instead, with `start` or else in row order.
    time
        A column of the times at which states begin. Rows at one time happen in row order.
    marks
        With `time`, a column that says whether each row starts or stops its state. One that holds
        those very words is found.
    begin, end
        When each record begins and ends: a number, a date or a column. With `time`, the last state
        lasts until `end`. Otherwise the time outside the bouts is in `gap_state`.
    epoch
        The length of each row, if rows are equal epochs: at `time`, or else in row order.
    resolution
        The step of the recording. By default it is found from the lengths; 0 takes times as exact.
    tolerance
        Gaps and overlaps up to this long are closed. Longer gaps are unobserved. Many brief gaps
        at changes of state are refused, unless this is 0.
    unobserved
        States that mean that nothing was seen, as a blank does.
    gap_state
        What went on in the gaps, if they were observed.
    time_unit
        The unit of time.
    origin
        A time or a column: when each record's first sojourn began (left truncation). By default a
        record that begins late is truncated from 0 in a state that nothing enters, and otherwise
        loses its first sojourn.
    state_names
        Names for the codes of states, as in `{1: "rest", 2: "walk"}`, or a list. Either gives
        their order. Other arguments then use the names.
    ignore
        Columns that look as if they said how a sojourn ended, and do not. Others are refused.
    **cells
        `missing`, `not_missing`, `dates` and `decimal`, as for `read_table`.

    Examples
    --------
    >>> import sojourn as sj
    >>> rows = {"id": 1, "state": ["rest", "walk", "rest"], "start": [0, 5, 7], "stop": [5, 7, 9]}
    >>> sj.Bouts(rows).complete.tolist()
    [True, True, False]
    """

    # These arrays have an entry for each bout, in order of record and time:
    # - `record`: a position in `records`; `codes`: a position in `states`
    # - `start`, `stop`: clock times
    # - `length`: stop - start, free of rounding error. With a `resolution` (0 if there is none) a
    #   complete bout lasts a whole number of steps; a censored one may end between steps.
    # - `destination`: the next state's code, or -1 if it is censored; `complete`: not censored
    # - `follows`: whether it directly succeeds the bout before it in the arrays
    # - `age`: how long it had lasted at `start`; 0 except for a piece made by `split`
    # - `final_age`: age + length
    # - `goes_on`: censored, but known to outlast `stop`; `resumes`: the piece before is this bout's
    # - `exposure`, `watched_age`: the part of `length` in which an end would have been seen, and
    #   the age after it. They lack the last epoch before a gap or the end of a record.
    # `table` has each bout's first row, for covariates and messages.

    _internal = "clock by_age on_clock recurring carried pieces take"

    def __init__(
        self,
        frame: Rows,
        *,
        id: str | None = "id",
        state: str = "state",
        start: str | None = None,
        stop: str | None = None,
        duration: str | None = None,
        time: str | None = None,
        marks: str | None = None,
        begin: Moment = None,
        end: Moment = None,
        epoch: float | None = None,
        resolution: float | None = None,
        tolerance: float | None = None,
        unobserved: Labels = (),
        gap_state: Label | None = None,
        time_unit: str | None = None,
        origin: float | str | None = None,
        state_names: StateNames = None,
        ignore: Labels = (),
        **cells: Unpack[CellOptions],
    ) -> None:
        layout = TimeColumns(start, stop, duration, time, epoch, end, begin)
        table = Table(as_frame(frame, **cells))
        if id is None:
            table, id = table.with_new("record", 1)
        self.id, self.state = table.resolve(id), table.resolve(state)
        table = with_names(replace(table, id=self.id), self.state, state_names)
        ignored = [self.id, self.state, *map(table.resolve, as_labels(ignore))]
        if marks is not None and (time is None or epoch is not None):
            raise ModelError(f"marks needs {option('time')}, the time of each start and stop.")
        if (
            time is not None
            and epoch is None
            and (marks := marks or marking_column(table, ignored))
        ):
            table, stop = log_as_bouts(table, self.state, time, marks)
            layout = replace(layout, time=None, start=time, stop=stop)
        layout, table = layout.bound(table)
        self.time_columns = [table.resolve(name) for name in layout.names.values()]
        if len({self.id, self.state, *self.time_columns}) < 2 + len(self.time_columns):
            raise ModelError("The id, the state and the times must be different columns.")
        if not len(table):
            raise DataError("The data have no rows.")
        self._source = table
        record, self.records = columns.groups(table, self.id)
        refuse(table, record < 0, f"{self.id!r} is missing", "Say whose bout each row is.")
        codes, self.states = state_codes(table, self.state, as_labels(unobserved))
        timing = layout.read(table, record, time_unit)
        self.time_unit, self.origin = timing.unit, timing.origin
        columns.require_dates(cells.get("dates"), self.origin, (*self.time_columns, "time")[0])
        if gap_state is None and timing.window and (layout.start or layout.time or end is not None):
            raise ModelError(
                "Say what went on before the first bout and after the last, as in "
                f"{option('gap_state', 'other')}. If that time was unseen, give no begin or end."
            )
        tolerance = None if tolerance is None else as_amount("tolerance", tolerance, zero=True)
        gap = None
        if gap_state is not None:
            self.states = tuple(dict.fromkeys([*self.states, label(gap_state)]))
            check_state_names(self.states)
            gap = self.states.index(label(gap_state))
        rows, self.notes = linked(table, record, codes, timing, tolerance, gap)
        self.notes[:0] = *origin_of(table.frame).notes, *timing.notes
        rows, told, _ = parted(table, rows, "shift")
        self.notes += told
        if not len(rows.record):
            raise DataError("No row has both a state and a length of time.")
        own = rows if gap is None else rows.take(rows.codes != gap)
        refuse_unused_ends(table, own, self.states, [*ignored, *self.time_columns])
        if table.dtype(self.state) != "category":
            order = absorbing_last(self.states, _moves(rows, len(self.states)))
            codes, ends = (recoded(c, self.states, order) for c in (rows.codes, rows.destination))
            self.states, rows = order, rows._replace(codes=codes, destination=ends)
        spans, self._joins = rows.merged()
        if len(self._joins.row) and epoch is None:
            self.notes.append(
                f"Merged {counted(len(self._joins.row), 'row')} with the one before, of the same "
                "state."
            )
        self._periods: dict[str, np.ndarray] = {}
        self._epoch = layout.epoch or 0.0
        self._set_resolution(spans, layout.epoch if resolution is None else resolution)
        self._hold(spans)
        self._report_gaps()
        self._date_first_stays(origin, timing.is_calendar)

    def _date_first_stays(self, origin: float | str | None, is_calendar: bool) -> None:
        """By record: when it begins, and when its first sojourn did, or NaN if that is unknown."""
        opens = np.flatnonzero(np.diff(self.record, prepend=-1))
        starts, first_rows = self.start[opens], self.table.take(opens)
        if origin is None:
            can_be_entered = np.isin(self.codes[opens], self.destination)
            entered = np.where(can_be_entered, np.nan, 0.0)
            entered = np.where(begin_unseen(starts, is_calendar), entered, starts)
        else:
            if isinstance(origin, str):
                entered = self.clock.times_in(first_rows, origin)
            elif is_real(origin):
                entered = np.full(len(opens), float(origin))
            else:
                raise ModelError(f"origin should be a time or a column, not {origin!r}.")
            late = entered > starts + self.noise
            refuse(first_rows, late, "The origin is after the record begins", "Correct it.")
        self._begins, self._entered = np.full((2, len(self.records)), np.nan)
        self._begins[self.record[opens]], self._entered[self.record[opens]] = starts, entered

    @property
    def clock(self) -> Clock:
        origin = None if self.origin is None else self.origin.isoformat()
        span = float(self.start.min()), float(self.stop.max())
        return Clock((*self.time_columns, "time")[0], self.time_unit, origin, span=span)

    def by_age(self, among: np.ndarray | None = None) -> "Bouts":
        """The bouts for a method that uses their ages, in the states `among` or in all.

        Without `origin`, a record that begins after 0 and not with the others may begin during a
        stay. In a state that nothing enters, that sojourn began at 0; in another, it is left out.
        """
        spans, begins = self._spans, self._begins[self.record]
        first = np.abs(spans.start - spans.age - begins) <= 2 * self.noise
        if among is not None:
            first &= among[self.codes]
        earlier = np.where(first, np.maximum(begins - self._entered[self.record], 0.0), 0.0)
        if not earlier.any():
            return self
        bouts, unknown, late = self, np.isnan(earlier), earlier > 0
        if late.any():
            step = self.resolution
            on_grid = step and grids.on_grid(earlier[late], step, step / 8).all()
            note = Note(
                "{count} began before the record did, and count from their entry to it.",
                count=len(np.unique(self.record[late])),
                unit="first stay",
            )
            aged = spans._replace(age=spans.age + np.nan_to_num(earlier))
            bouts = self._with(aged, note, resolution=step if on_grid else 0.0)
        if not unknown.any():
            return bouts
        note = left_out(
            len(np.unique(self.record[unknown])),
            "of unknown age, in records that begin late",
            self.table.where(unknown),
            "first stay",
        ).replace_parts(
            remedy=(
                "Say when they began with ",
                option("origin"),
                " in Bouts, or fit Cox with ",
                option("clock", "forward"),
                ".",
            )
        )
        if unknown.all():
            raise DataError(note)
        return bouts._with(bouts._spans.take(~unknown), note)

    def on_clock(self) -> tuple[np.ndarray, np.ndarray]:
        """When each bout is at risk, with times that differ only by rounding error made equal."""
        stop = self.stop - (self.length - self.exposure)
        times, back = np.unique([self.start, stop], return_inverse=True)
        apart = np.diff(times, prepend=-np.inf) > self.noise
        start, stop = times[apart][np.cumsum(apart) - 1][back].reshape(2, -1)
        return start, stop

    @property
    def recurring(self) -> str | None:
        """The id, if there are several records and a state recurs in one: what to cluster by."""
        stays = (self.record * len(self.states) + self.codes)[~self.resumes]
        recurs = self.n_records > 1 and not pd.Index(stays).is_unique
        return self.id if recurs else None

    def carried(self, covariates: Iterable[str]) -> "Bouts":
        """With each record's last known value of these covariates wherever one is missing."""
        source, names = self._source, [name for name in covariates if name not in self._periods]
        if not (gapped := [name for name in names if missing(source, [name]).any()]):
            return self
        spans, filled, notes = self._spans.cut(self._joins), {}, []
        for name in gapped:
            blank = missing(source, [name])[spans.row]
            latest = spans.row[known := last_known(blank, spans.record)]
            if (found := latest != spans.row).any():
                rows = np.arange(len(source))
                rows[spans.row[found]] = latest[found]
                values, seen = source.column(name).array.take(rows), spans.row[~blank]
                read = (
                    source.take(seen),
                    spans.record[~blank],
                    spans.start[~blank],
                    [name],
                    seen >= 0,
                )
                if growth := self.clock.reading(*read, {}).advancing.get(name):
                    values = numbers(source, name)[rows]
                    values[spans.row[found]] += growth * (spans.start - spans.start[known])[found]
                filled[source.resolve(name)] = values
                how = ", advanced with the clock" if growth else ""
                text = f"The last known {name!r} holds in {{count}} where it is missing{how}."
                notes.append(Note(text, count=int(found.sum())))
        other = self._with(self._spans, _source=source.with_columns(filled))
        other.notes += notes
        return other

    def _set_resolution(self, spans: Spans, given: float | None) -> None:
        self.noise = max(grids.noise_in(spans.start), grids.noise_in(spans.stop))
        self.resolution_given = given is not None
        complete = spans.destination >= 0
        lengths = (spans.stop - spans.start)[complete]
        if given is None:
            # A record may begin between two steps, which must not hide the grid of the rest.
            whole = lengths[(spans.touching & np.roll(complete, 1))[complete]]
            enough = len(whole) >= max(grids.FEWEST, len(lengths) / 2)
            found = grids.detect(whole, self.noise) if enough else 0.0
            self.resolution = found or grids.detect(lengths, self.noise)
        else:
            self.resolution = as_amount("resolution", given, zero=True)
        if self.origin is not None:
            self.notes.append(f"Time is in {self.time_unit} since {self.origin}.")
        if self.resolution and given is None:
            self.notes.append(f"Lengths are whole steps of {self.resolution:.6g}.")
        if (step := self.resolution) and not (on := grids.on_grid(lengths, step, step / 8)).all():
            self.notes.append(f"Rounded {counted((~on).sum(), 'length')} to steps of {step:.6g}.")

    def _hold(self, spans: Spans) -> None:
        self._spans = spans
        self.record, self.codes, self.start, self.stop, destination, self.age, _ = spans
        self.destination = np.maximum(destination, CENSORED)
        self.complete, self.goes_on = destination >= 0, destination == GOES_ON
        touching = spans.touching
        self.follows, self.resumes = touching & np.roll(self.complete, 1), touching & (self.age > 0)
        lengths, step = self.stop - self.start, self.resolution
        if self.age.any():  # together, so that a piece begins at the very age where one ended
            later, count = np.flatnonzero(self.age), len(lengths)
            loose = np.append(~self.complete, np.ones(len(later), dtype=bool))
            ages = grids.snapped(
                np.append(self.age + lengths, self.age[later]), step, self.noise, loose
            )
            self.final_age, self.age = ages[:count], np.zeros(count)
            self.age[later] = np.minimum(ages[count:], self.final_age[later])
        else:
            self.final_age = grids.snapped(lengths, step, self.noise, ~self.complete)
        self.length = self.final_age - self.age
        self.exposure, self.watched_age = self.length, self.final_age
        if self._epoch:
            earlier = np.where(
                destination == CENSORED, self.final_age - self._epoch, self.final_age
            )
            self.watched_age = np.maximum(
                grids.snapped(earlier, step, self.noise, ~self.complete), self.age
            )
            self.exposure = self.watched_age - self.age
        periods: dict[str, Any] = {
            name: pd.Categorical.from_codes(
                np.searchsorted(cuts, self.start + self.noise, side="right"),
                pd.Index([str(k + 1) for k in range(len(cuts) + 1)]),
            )
            for name, cuts in self._periods.items()
        }
        self.table = self._source.take(spans.row).with_columns(periods)

    def _report_gaps(self) -> None:
        inner = np.diff(self.record) == 0
        if (before := np.flatnonzero(inner & ~self.complete[:-1])).size:
            gaps = self.start[before + 1] - self.stop[before]
            self.notes.append(
                Note(
                    f"Censored {{count}} before a gap (median {np.median(gaps):.4g}).",
                    count=len(before),
                    unit="bout",
                    where=self.table.where(before),
                    remedy=(
                        "If gaps are not unobserved time, close them with ",
                        option("tolerance"),
                        ", or name their state with ",
                        option("gap_state"),
                        ".",
                    ),
                )
            )
            if 2 * len(before) > inner.sum() >= 5:
                warn(self.notes[-1])

    def _with(self, spans: Spans, note: str | None = None, **changes: Any) -> "Bouts":
        if not len(spans.record):
            raise DataError("No bout is left.")
        other = copy.copy(self)
        vars(other).update(changes, notes=self.notes + ([note] if note else []))
        other._hold(spans)
        return other

    def __len__(self) -> int:
        return len(self.record)

    def __repr__(self) -> str:
        return f"<Bouts: {counted(len(self), 'bout')} in {counted(self.n_records, 'record')}>"

    @property
    def n_records(self) -> int:
        return int(np.count_nonzero(np.diff(self.record))) + 1

    @property
    def began_seen(self) -> np.ndarray:
        """`follows`, where each later piece of a bout counts as its first does."""
        firsts = np.maximum.accumulate(np.where(self.age > 0, 0, np.arange(len(self))))
        return np.asarray(self.follows[firsts])

    def take(self, which: np.ndarray) -> "Bouts":
        """The bouts picked by a mask. Each keeps its destination, and codes keep their meaning."""
        mask = np.asarray(which)
        if mask.dtype != bool or mask.shape != (len(self),):
            raise ModelError("Pick bouts with one True or False for each.")
        return self._with(self._spans.take(mask))

    def without_first(self) -> "Bouts":
        """Without the bouts that open a record or follow a gap, whose beginning was not seen."""
        keep = self.began_seen
        note = f"Left out {counted((~keep).sum(), 'bout')} whose beginning was not seen."
        return self._with(self._spans.take(keep), note)

    def lump(self, groups: ByLabel[Labels]) -> "Bouts":
        """Treat several states as one, as in `{"sleep": ["N1", "N2"]}`; neighbours then merge.

        Parameters
        ----------
        groups
            The old states that make up each new one.
        """
        renamed: dict[int, str] = {}
        for name, members in groups.items():
            for code in (state_index(member, self.states) for member in as_labels(members)):
                if renamed.setdefault(code, label(name)) != label(name):
                    raise ModelError(f"The state {self.states[code]!r} is in two groups.")
        names = [renamed.get(code, name) for code, name in enumerate(self.states)]
        states = tuple(dict.fromkeys(names))
        check_state_names(states)
        return self._recoded(
            states, *(recoded(c, names, states) for c in (self.codes, self.destination))
        )

    def bridge(self, state: Label, shorter_than: float) -> "Bouts":
        """Count short bouts of `state` as part of the act that they interrupt.

        This applies a bout criterion: feed, a short pause and feed again become one bout of feed.

        Parameters
        ----------
        state
            The state whose short bouts go.
        shorter_than
            A length.
        """
        short = (self.codes == state_index(state, self.states)) & self.follows
        short &= self.length < as_amount("shorter_than", shorter_than)
        short &= self.destination == np.roll(self.codes, 1)
        codes = np.where(short, self.destination, self.codes)
        destination = np.where(np.roll(short, -1), self.codes, self.destination)
        return self._recoded(self.states, codes, destination)

    def _recoded(self, states: tuple[str, ...], codes: np.ndarray, destination: Any) -> "Bouts":
        # Pieces are joined and then cut again, so that ages count from the start of the new bouts.
        destination = np.where(self.goes_on, codes, destination)
        spans, joins = self._spans._replace(codes=codes, destination=destination).merged()
        marks = Marks(*map(np.concatenate, zip(self._joins, joins, strict=True)))
        other = self._with(spans, states=states, _joins=marks)
        for name, cuts in self._periods.items():
            other = other._cut_at(cuts, name)
        return other

    def split(self, at: ArrayLike, name: str = "period") -> "Bouts":
        """Cut every record at the clock times `at`, and number the periods in a new covariate.

        A bout that spans a cut is censored there, and goes on as a piece that knows its `age`.

        Parameters
        ----------
        at
            Clock times.
        name
            Of the column that numbers the periods.
        """
        try:
            cuts = np.unique(np.asarray(at, dtype=float))
        except (TypeError, ValueError):
            cuts = np.empty(0)
        if not len(cuts) or not np.isfinite(cuts).all():
            raise ModelError(f"Give one or more times to split at, not {at!r}.")
        if self.table.has(name):
            raise ModelError(f"There is a column {name!r} already. Choose another name.")
        return self._cut_at(cuts, name)

    def _cut_at(self, cuts: np.ndarray, name: str) -> "Bouts":
        first = np.searchsorted(cuts, self.start + self.noise, side="right")
        count = np.maximum(np.searchsorted(cuts, self.stop - self.noise) - first, 0)
        owner = np.repeat(np.arange(len(self)), count)
        record, time = self.record[owner], cuts[first[owner] + counting(count)]
        spans = self._spans.cut(Marks(record, time, self._rows_at(record, time)))
        return self._with(spans, _periods=self._periods | {name: cuts})

    def _rows_at(self, record: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The row of the source that is in force at instants inside bouts."""
        pieces = self._spans.cut(self._joins)
        return pieces.row[pieces.containing(record, time)]

    def between(self, begin: float = -np.inf, end: float = np.inf) -> "Bouts":
        """The part of every record between two clock times.

        Parameters
        ----------
        begin, end
            Clock times.
        """
        cuts = np.array([time for time in (begin, end) if np.isfinite(time)])
        spans = self._cut_at(cuts, "")._spans
        middle = (spans.start + spans.stop) / 2
        spans = spans.take((begin < middle) & (middle < end))
        lost = self.n_records - len(np.unique(spans.record))
        note = f"Left out {counted(lost, 'record')} with no time between {begin:g} and {end:g}."
        return self._with(spans, note if lost else None)

    def pieces(self, covariates: Iterable[str]) -> "Bouts":
        """Cut again wherever merged rows disagree on one of the covariates."""
        names = [name for name in covariates if name not in self._periods]
        if not names or not len(self._joins.row):
            return self
        spans = self._spans.cut(self._joins)
        changes = np.zeros(len(spans.row), dtype=bool)
        for name in names:
            values = pd.factorize(self._source.take(spans.row).column(name))[0]
            changes[1:] |= values[1:] != values[:-1]
        marks = Marks(spans.record[changes], spans.start[changes], spans.row[changes])
        return self._with(self._spans.cut(marks))

    def to_frame(self) -> pd.DataFrame:
        """id, state, start, stop and covariates. A row of no length marks a state entered last."""
        return bout_tables.bout_frame(self)

    def to_panel(self, every: float) -> Panel:
        """The state at each record's start and then `every` so often, except in gaps.

        Entry to a state that is never left, such as death, is kept at its exact time.

        Parameters
        ----------
        every
            The time between visits.
        """
        rows = self._with(self._spans.cut(self._joins))
        return bout_tables.sampled(rows, as_amount("every", every))

    def describe(self, covariates: Iterable[str] | None = None) -> Summary:
        """Follow-up, bouts and time by state, the table of transitions, and each covariate.

        Parameters
        ----------
        covariates
            The columns to show; by default, all.
        """
        return bout_tables.described(self, self._with(self._spans.cut(self._joins)), covariates)

    def transition_counts(self) -> pd.DataFrame:
        """How often each state (row) gave way to each (column)."""
        return count_matrix(_moves(self._spans, len(self.states)), self.states)

    @property
    def transitions(self) -> tuple[str, ...]:
        """The transitions seen, as `from->to`."""
        pairs = np.argwhere(self.transition_counts().to_numpy())
        return tuple(self.states[a] + ARROW + self.states[b] for a, b in pairs)


def _moves(spans: Spans, size: int) -> np.ndarray:
    pairs = (spans.codes * size + spans.destination)[spans.destination >= 0]
    return np.bincount(pairs, minlength=size * size).reshape(size, size)


def aged_bouts(data: Any, states: Iterable[int] | None = None) -> Bouts:
    """`Bouts.by_age`, with a warning of any that are left out."""
    bouts = as_bouts(data)
    among = None if states is None else np.isin(np.arange(len(bouts.states)), list(states))
    aged = bouts.by_age(among)
    warn(*to_be_heard(aged.notes[len(bouts.notes) :]))
    return aged


def as_bouts(data: Any) -> Bouts:
    if not isinstance(data, Bouts):
        raise DataError(
            f"Expected Bouts, not {type(data).__name__}. Make them with sj.Bouts(frame, id=..., "
            "state=..., start=..., stop=...)."
        )
    return data


def grouped(data: Any, by: str | None) -> tuple[Bouts, np.ndarray, tuple[str, ...]]:
    """The bouts, cut wherever the column `by` changes; each one's group; and the groups' names."""
    bouts = as_bouts(data)
    if by is None:
        return bouts, np.zeros(len(bouts), dtype=np.int64), ("all",)
    if not isinstance(by, str):
        raise ModelError(f"by names one column, not {by!r}.")
    bouts = bouts.pieces([by])
    codes, names = bouts.table.coded(by)
    refuse(bouts.table, codes < 0, f"{by!r} is missing", "Fill it in, or remove those records.")
    if len(names) > limits.FACTOR_LEVELS:
        raise DataError(
            f"{by!r} has over {limits.FACTOR_LEVELS:,} values. Group it in bands, or use it as a "
            "covariate in a formula."
        )
    return bouts, codes, names
