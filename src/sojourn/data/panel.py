"""States seen at visits."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn import limits
from sojourn.arguments import Labels, check_choice
from sojourn.attributes import HidesInternals
from sojourn.data import columns, far_values, overview
from sojourn.data import wide as wide_layout
from sojourn.data.cells import CellOptions
from sojourn.data.graph import check_state_names
from sojourn.data.labels import case_variants, coded, folded, matching, recoded
from sojourn.data.matrices import printable
from sojourn.data.states import StateNames, absorbing_last, count_matrix, pair_counts, with_names
from sojourn.data.table import ReadAlready, Rows, Table, as_frame, noted, origin_of
from sojourn.errors import DataError, ModelError
from sojourn.notes import Note, left_out, option, warn
from sojourn.summary import Summary
from sojourn.wording import counted, listed, quoted

_ROUNDING = 4e-16  # of a time


def continuing(subject: np.ndarray) -> np.ndarray:
    """Whether each row is followed by another of its subject."""
    return np.append(subject[1:] == subject[:-1], False)[: len(subject)]


class PanelOptions(CellOptions, total=False):
    time_unit: str | None
    ties: str | None
    state_names: StateNames


class Panel(HidesInternals):
    """One row for each visit of each subject, in any order.

    Rows without an id or time and exact repeats are left out and counted in `notes`. Two states at
    one time are refused by a fit, unless `ties` or the model's exact times settle their order.

    `table`, `subject`, `times` and `codes` run over the visits in order of subject and time. They
    include visits with no state, whose code is -1. `continues` marks those that are followed by
    another of their subject.

    Parameters
    ----------
    frame
        A pandas or polars frame, or a dict of columns.
    id, time, state
        The names of these columns. The rest can serve as covariates. With `id=None` all rows are
        one subject's, and with `time=None` a subject's rows are one step apart, in their order.
    time_unit
        The unit of time. Dates become time since the earliest, by default in years of 365.25 days.
    ties
        "first" or "last": which of a subject's rows at one time holds.
    state_names
        Names for the codes of states, as in `{1: "well", 2: "ill"}`, or a list. Either gives
        their order.
    **cells
        `missing`, `not_missing`, `dates` and `decimal`, as for `read_table`.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.Panel({"id": [1, 1, 2], "time": [0, 2, 0], "state": ["well", "ill", "well"]})
    <Panel: 3 visits of 2 subjects>
    """

    _internal = "take with_table with_times codes_in pair_counts untied has_ties refuse_codes"

    def __init__(
        self,
        frame: Rows,
        *,
        id: str | None = "id",
        time: str | None = "time",
        state: str = "state",
        time_unit: str | None = None,
        ties: str | None = None,
        state_names: StateNames = None,
        **cells: Unpack[CellOptions],
    ) -> None:
        if ties is not None:
            check_choice("ties", ties, ("first", "last"))
        table = Table(as_frame(frame, **cells))
        if id is None:
            table, id = table.with_new("id", 1)
        if time is None:
            subject = columns.groups(table, id)[0]
            table, time = table.with_new(
                "time", pd.Series(subject).groupby(subject).cumcount().to_numpy()
            )
            noted(table.frame, "A subject's rows are taken to be one step apart, in their order.")
        self.id, self.time, self.state = (table.resolve(name) for name in (id, time, state))
        if self.id in (self.time, self.state) or self.time == self.state:
            raise ModelError("id, time and state must name three different columns.")
        table = with_names(replace(table, id=self.id), self.state, state_names)
        times, self.time_unit, self.origin = (
            columns.Times(columns.numbers(table, self.time), None, None)
            if isinstance(frame, ReadAlready) and columns.is_numeric(table, self.time)
            else columns.times(table, self.time, time_unit)
        )
        columns.require_dates(cells.get("dates"), self.origin, self.time)
        self.dropped: list[str] = []
        self.has_ties = False
        table, self.times = self._tidied(table, times, ties)
        self.table = table.with_columns({self.time: self.times})
        self.continues = continuing(self.subject)

    def _tidied(
        self, table: Table, times: np.ndarray, ties: str | None
    ) -> tuple[Table, np.ndarray]:
        """The usable rows in order. Sets `subjects`, and each visit's `subject` among them."""
        subject, self.subjects = columns.groups(table, self.id)
        _check_ids(table, subject, self.subjects, times)
        rows = None
        if (unplaced := (subject < 0) | np.isnan(times)).any():
            self._drop(table, unplaced, f"with no {self.id} or {self.time}")
            rows = np.flatnonzero(~unplaced)
            subject, times = subject[rows], times[rows]
        if not len(times):
            raise DataError(f"No row has both {self.id!r} and {self.time!r}.")
        steps = np.diff(subject)
        if ((steps < 0) | (steps == 0) & (np.diff(times) < 0)).any():
            order = np.lexsort((times, subject))
            subject, times = subject[order], times[order]
            rows = order if rows is None else rows[order]
        table = replace(table, rows=rows)
        if (repeat := _tied(subject, times)).any():
            table, keep = self._without_repeats(table, repeat, ties)
            subject, times = subject[keep], times[keep]
            self.has_ties = bool(_tied(subject, times).any())
        self.subject = subject
        return table, times

    @classmethod
    def from_wide(
        cls,
        frame: Rows,
        waves: Labels,
        *,
        id: str | None = None,
        times: ArrayLike | None = None,
        varying: Labels | Mapping[str, Sequence[str]] = None,
        time: str = "time",
        state: str = "state",
        **options: Unpack[PanelOptions],
    ) -> "Panel":
        """From a row for each subject, with the state at each wave in a column of its own.

        Parameters
        ----------
        frame
            A pandas or polars frame, or a dict of columns.
        waves
            A list of those columns, a range (`"y1..y5"`) or a stem (`"y"`).
        id
            With no such column, each row is a subject.
        times
            The waves' times, or columns that hold them. By default the numbers in the names, or
            else 1, 2, ...
        varying
            Columns numbered like the waves, such as bmi1 and bmi2, become one covariate `bmi`. This
            lists the stems to treat so, or maps names to columns.
        time, state
            Names for the new columns.
        **options
            As for `Panel`.

        Examples
        --------
        >>> import sojourn as sj
        >>> wide = {"y1": ["a", "b"], "y3": ["b", "b"], "bmi1": [20, 31], "bmi3": [22, 30]}
        >>> panel = sj.Panel.from_wide(wide, "y")
        >>> panel.times.tolist(), panel.table.column("bmi").tolist()
        ([1.0, 3.0, 1.0, 3.0], [20, 22, 31, 30])
        """
        cells = as_frame(
            frame, missing=options.pop("missing", ()), not_missing=options.get("not_missing")
        )
        long, id = wide_layout.long_frame(cells, waves, id, time, state, times, varying)
        panel = cls(long, id=id, time=time, state=state, **options)
        # No model can order a subject who is on two rows, or two waves that share their time.
        is_shared = times is not None and pd.Index(np.ravel(times)).has_duplicates
        return panel.untied() if is_shared or long.index.nunique() > panel.n_subjects else panel

    def _drop(self, table: Table, rows: np.ndarray, reason: str) -> None:
        self.dropped.append(left_out(rows.sum(), reason, table.where(rows)))

    def _without_repeats(
        self, table: Table, repeat: np.ndarray, ties: str | None
    ) -> tuple[Table, np.ndarray]:
        """Of a subject's rows at one time, keep the one that `ties` picks, or each new state."""
        visit = np.concatenate([[0], np.cumsum(~repeat)])
        rows = np.flatnonzero(np.bincount(visit)[visit] > 1)
        codes, labels = coded(table.take(rows).column(self.state))
        position = table.positions()[rows] * (-1 if ties == "last" else 1)
        order = np.lexsort((position, codes < 0, visit[rows]))
        rows, codes = rows[order], codes[order]
        alike = pd.factorize(np.array([folded(name) for name in labels] + [""]))[0][codes]
        extra = np.diff(visit[rows], prepend=-1) == 0
        if ties is None:
            extra &= (alike == np.roll(alike, 1)) | (codes < 0)
        keep = np.ones(len(table), dtype=bool)
        keep[rows[extra]] = False
        if ties is not None:
            text = f"Left out {{count}} in favour of the {ties} at the same time."
            self.dropped.append(Note(text, count=extra.sum(), where=table.where(~keep)))
            return table.take(keep), keep
        if not extra.any():
            return table, keep
        self._drop(table, ~keep, "as a duplicate of another")
        first = np.maximum.accumulate(np.where(extra, 0, np.arange(len(rows))))
        twins = table.positions()[[rows[first[extra]], rows[extra]]]
        return replace(table.take(keep), twins=twins), keep

    def untied(self, dated: Sequence[str] = (), in_row_order: bool = False) -> "Panel":
        """With a subject's states at one time put a moment apart. Refuse those of unknown order.

        A `dated` absorbing state comes after another.
        """
        if not self.has_ties or not (tied := _tied(self.subject, self.times)).any():
            return self
        visit = np.concatenate([[0], np.cumsum(~tied)])
        rows = np.flatnonzero(np.bincount(visit)[visit] > 1)
        codes, labels = coded(replace(self.table, twins=None).take(rows).column(self.state))
        is_final = np.zeros(len(self), dtype=bool)
        is_final[rows] = np.array([matching(name, dated) is not None for name in labels])[codes]
        unsettled = (np.bincount(visit, ~is_final) > 1) & (not in_row_order)
        if (unsettled := unsettled | (np.bincount(visit, is_final) > 1)).any():
            own, count = visit[rows] == unsettled.argmax(), int(unsettled.sum())
            raise DataError(
                f"Two states at one time: {quoted(labels[code] for code in codes[own])} at "
                f"{self.table.where(rows[own])}."
                + (f" There are {count:,} such times." if count > 1 else "")
                + f" Correct the rows, or say which holds with {option('ties', 'first')} or "
                f"{option('ties', 'last')}. If one is a death on that day, name it in "
                f"{option('exact_entry')}; if rows record every change, give "
                f"{option('exact_times', True)}."
            )
        other = self.take(np.lexsort((is_final, visit)))
        place = np.arange(len(self)) - np.searchsorted(visit, visit)
        gaps = np.diff(self.times)[self.continues[:-1] & ~tied]
        moment = 1e-7 * (gaps.min() if len(gaps) else 1.0)
        other = other.with_times(
            self.times + place * np.maximum(moment, 20 * _ROUNDING * np.abs(self.times))
        )
        text = (
            "Took the second state to come a moment after the first in {count} of rows at one time."
        )
        note = Note(text, count=tied.sum(), unit="pair", where=self.table.where(rows))
        other.has_ties, other.dropped = False, [*self.dropped, note]
        return other

    def take(self, visits: np.ndarray) -> "Panel":
        """Some visits, by their positions in order. Subjects and states keep their codes."""
        other = self.with_table(self.table.take(visits))
        other.subjects, other.subject = self.subjects, self.subject[visits]
        other.times, other.continues = self.times[visits], continuing(other.subject)
        if "_coded" in vars(self):
            other._coded = self.codes[visits], self.labels
        return other

    def with_table(self, table: Table) -> "Panel":
        other = copy.copy(self)
        other.table = table
        return other

    def with_times(self, times: np.ndarray) -> "Panel":
        other = self.with_table(self.table.with_columns({self.time: times}))
        other.times = times
        return other

    def __len__(self) -> int:
        return len(self.times)

    def __repr__(self) -> str:
        return f"<Panel: {counted(len(self), 'visit')} of {counted(self.n_subjects, 'subject')}>"

    @property
    def n_subjects(self) -> int:
        return len(self) - int(np.count_nonzero(self.continues))

    @property
    def notes(self) -> list[str]:
        """What was done to the data in reading them."""
        notes = list(origin_of(self.table.frame).notes)
        if self.origin is not None:
            unit = f"{self.time_unit}{' of 365.25 days' if self.time_unit == 'years' else ''}"
            notes.append(f"Time is in {unit} since {self.origin:%Y-%m-%d}.")
        elif columns.are_serial_days(self.times):
            notes.append(
                f"{self.time!r} looks like a spreadsheet's numbers for dates, so time is in days. "
                f"For years, give {option('time_unit', 'years')}."
            )
        return [*notes, *self.dropped]

    @cached_property
    def _coded(self) -> tuple[np.ndarray, tuple[str, ...]]:
        table = replace(self.table, twins=None)
        # A sample first, so that a continuous column is refused at once.
        sample = table.take(np.arange(min(len(table), 5 * limits.STATES))).column(self.state)
        crowded = len(table) > len(sample) and sample.nunique() > 2 * limits.STATES
        if crowded or table.rows is None:  # `table.coded` would keep a second copy
            codes, labels = coded(sample if crowded else table.column(self.state))
        else:
            codes, labels = table.coded(self.state)
        if crowded or len(labels) > limits.STATES:
            raise DataError(
                f"Column {self.state!r} has more than {limits.STATES} distinct values, the "
                "limit on states. Name the column of states, or group a measurement in bands."
            )
        if not labels:
            raise DataError(f"Column {self.state!r} is empty.")
        if table.dtype(self.state).kind != "O" or table.dtype(self.state) == "category":
            return codes, labels
        order = absorbing_last(labels, pair_counts(codes, self.subject, len(labels)))
        return (codes if order == labels else recoded(codes, labels, order)), order

    @property
    def labels(self) -> tuple[str, ...]:
        """The state column's labels as written, which `codes` index."""
        return self._coded[1]

    @property
    def codes(self) -> np.ndarray:
        return self._coded[0]

    @property
    def states(self) -> tuple[str, ...]:
        """The states, where no model names them."""
        check_state_names(self.labels)
        if variants := case_variants(self.labels):
            rarest = min(variants, key=lambda name: (self.codes == self.labels.index(name)).sum())
            raise DataError(
                f"Some states differ only in letter case or a final stop: {quoted(variants, 12)}; "
                f"see {self.table.where(self.codes == self.labels.index(rarest))}. Spell each "
                "state one way, or name the transitions, whose spelling is then used."
            )
        return self.labels

    def refuse_codes(self, named: Iterable[str] = ()) -> None:
        """For a model that takes its states from the data, where -99 would become one."""
        far_values.refuse_coded_states(self.table, self.state, self.codes, self.labels, named)

    def codes_in(self, states: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """Each visit's position in `states` (-1 for no state), and notes on matched spellings."""
        if tuple(states[: len(self.labels)]) == self.labels:
            return self.codes, []
        meant = [matching(name, states) for name in self.labels]
        codes = recoded(self.codes, meant, states)
        if None in meant:
            unknown = [name for name, found in zip(self.labels, meant, strict=True) if not found]
            raise DataError(
                f"The data hold {quoted(unknown)}, which the model does not: see "
                f"{self.table.where((codes < 0) & (self.codes >= 0))}. Its states are "
                f"{quoted(states, 12)}. Add transitions for the new state, or correct the rows."
            )
        changed = [f"{a!r} as {b!r}" for a, b in zip(self.labels, meant, strict=True) if a != b]
        return codes, ([f"Read the states {listed(changed)}."] if changed else [])

    def pair_counts(self) -> np.ndarray:
        """`transition_counts` as an array."""
        return pair_counts(self.codes, self.subject, len(self.labels))

    def transition_counts(self) -> pd.DataFrame:
        """How often each state (row) was followed by each (column) at the next visit."""
        return count_matrix(self.pair_counts(), self.states)

    def describe(self, covariates: Iterable[str] | None = None) -> Summary:
        """Subjects, visits, follow-up, the table of consecutive states, and each covariate.

        Parameters
        ----------
        covariates
            The columns to show; by default, all.
        """
        seen = self.codes >= 0
        subject, times = self.subject[seen], self.times[seen]
        firsts, visits = np.unique(subject, return_index=True, return_counts=True)[1:]
        lasts = firsts + visits - 1
        gaps, followed = np.diff(times)[np.diff(subject) == 0], times[lasts] - times[firsts]
        spreads = {
            "visits per subject": visits,
            "gap between visits": gaps,
            "follow-up per subject": followed,
        }
        counts = {"visits": np.arange(len(times)), "first visits": firsts, "last visits": lasts}
        by_state = {
            name: np.bincount(self.codes[seen][own], minlength=len(self.labels))
            for name, own in counts.items()
        }
        others = self.id, self.time, self.state
        columns, faults = overview.covariates(self.table, self.subject, covariates, others)
        for check in (self.untied, self.refuse_codes) if covariates is None else ():
            try:
                check()
            except DataError as error:
                faults.append(str(error))
        notes = self.notes
        if not seen.all():
            notes.append(f"No state at {self.table.where(~seen)}.")
        if single := int((visits == 1).sum()):
            notes.append(f"{counted(single, 'subject')} with only one visit.")
        facts = {"subjects": len(visits), "visits": len(subject), "intervals": len(gaps)}
        return Summary(
            "Panel data",
            facts={**facts, "total follow-up": float(followed.sum())},
            tables={
                "Spacing": overview.quartiles(spreads),
                "States": pd.DataFrame({"state": self.states, **by_state}),
                "Consecutive states": printable(self.transition_counts()),
                "Covariates": columns,
            },
            problems=faults,
            notes=notes,
        )


def _tied(subject: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether each row but the last is at the time of its subject's next."""
    return np.asarray(continuing(subject)[:-1] & (np.diff(times) <= _ROUNDING * np.abs(times[1:])))


def _check_ids(table: Table, subject: np.ndarray, names: pd.Index, times: np.ndarray) -> None:
    blank = subject < 0
    if len(subject) - blank.sum() == len(names) > 0 and (blank & ~np.isnan(times)).sum() > 1:
        raise DataError(
            f"Each {table.id} is written once, and there is none at {table.where(blank)}. Fill it "
            "in on every row of its subject."
        )
    texts = names.tolist() if names.dtype.kind == "O" else []
    joined = "".join(map(str, texts))
    if joined not in (joined.upper(), joined.lower()) and (alike := case_variants(map(str, texts))):
        message = f"The ids {quoted(alike)} are taken as different subjects. If not, spell alike."
        warn(message)


def as_panel(data: Any) -> Panel:
    if not isinstance(data, Panel):
        raise DataError(
            f"Expected a Panel, not {type(data).__name__}. Make one with sj.Panel(frame, id=..., "
            "time=..., state=...)."
        )
    return data
