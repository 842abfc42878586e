"""States seen at visits."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sojourn import limits
from sojourn.arguments import Labels
from sojourn.attributes import HidesInternals
from sojourn.data import columns
from sojourn.data import wide as wide_layout
from sojourn.data.graph import check_state_names
from sojourn.data.labels import case_variants, coded, folded, matching, recoded
from sojourn.data.table import Rows, Table, as_frame, origin_of, with_origin
from sojourn.errors import DataError, ModelError
from sojourn.notes import left_out, option, warn
from sojourn.summary import Summary
from sojourn.wording import counted, listed, quoted

_ROUNDING = 4e-16  # of a time


def continuing(subject: np.ndarray) -> np.ndarray:
    """Whether each row is followed by another of its subject."""
    return np.append(subject[1:] == subject[:-1], False)[: len(subject)]


class TimeOptions(TypedDict, total=False):
    time_unit: str | None
    dates: str | None
    decimal: str | None


class Panel(HidesInternals):
    """One row for each visit of each subject, in any order.

    Rows without an id or time and exact repeats are left out and counted in `notes`. Two states at
    one time are an error.

    `table`, `subject`, `times` and `codes` run over the visits in order of subject and time. They
    include visits with no state, whose code is -1. `continues` marks those that are followed by
    another of their subject.

    Parameters
    ----------
    frame
        A pandas or polars frame, or a dict of columns.
    id, time, state
        The names of these columns. The rest can serve as covariates.
    time_unit
        The unit of time. Dates become time since the earliest, by default in years of 365.25 days.
    dates
        "dmy", "mdy" or "ymd", for dates that read two ways.
    decimal
        "." or ",", for numbers that read two ways.

    Examples
    --------
    >>> import sojourn as sj
    >>> sj.Panel({"id": [1, 1, 2], "time": [0, 2, 0], "state": ["well", "ill", "well"]})
    <Panel: 3 visits of 2 subjects>
    """

    _internal = "take with_table with_times codes_in pair_counts"

    def __init__(
        self,
        frame: Rows,
        *,
        id: str = "id",
        time: str = "time",
        state: str = "state",
        time_unit: str | None = None,
        dates: str | None = None,
        decimal: str | None = None,
    ) -> None:
        table = Table(with_origin(as_frame(frame), dates=dates, decimal=decimal))
        self.id, self.time, self.state = (table.resolve(name) for name in (id, time, state))
        if self.id in (self.time, self.state) or self.time == self.state:
            raise ModelError("id, time and state must name three different columns.")
        table = replace(table, id=self.id)
        times, self.time_unit, self.origin = columns.times(table, self.time, time_unit)
        self.dropped: list[str] = []
        table, self.times = self._tidied(table, times)
        self.table = table.with_columns({self.time: self.times})
        self.continues = continuing(self.subject)

    def _tidied(self, table: Table, times: np.ndarray) -> tuple[Table, np.ndarray]:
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
        is_tied = np.diff(times) <= _ROUNDING * np.abs(times[1:])
        if (repeat := continuing(subject)[:-1] & is_tied).any():
            table, keep = self._without_repeats(table, repeat)
            subject, times = subject[keep], times[keep]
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
        **options: Unpack[TimeOptions],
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
        long, id = wide_layout.long_frame(as_frame(frame), waves, id, time, state, times, varying)
        return cls(long, id=id, time=time, state=state, **options)

    def _drop(self, table: Table, rows: np.ndarray, reason: str) -> None:
        self.dropped.append(left_out(rows.sum(), reason, table.where(rows)))

    def _without_repeats(self, table: Table, repeat: np.ndarray) -> tuple[Table, np.ndarray]:
        """Keep one row of each subject and time, preferring one that has a state."""
        visit = np.concatenate([[0], np.cumsum(~repeat)])
        rows = np.flatnonzero(np.bincount(visit)[visit] > 1)
        codes, labels = coded(table.take(rows).column(self.state))
        order = np.lexsort((table.positions()[rows], codes < 0, visit[rows]))
        rows, codes = rows[order], codes[order]
        first = np.searchsorted(visit[rows], visit[rows])
        alike = pd.factorize(np.array([folded(name) for name in labels] + [""]))[0][codes]
        if (conflict := np.flatnonzero((alike != alike[first]) & (codes >= 0))).size:
            pair = [first[conflict[0]], conflict[0]]
            raise DataError(
                f"Two states at one time: {quoted(labels[code] for code in codes[pair])} at "
                f"{table.where(rows[pair])}. Correct or remove one of the rows."
                + (f" There are {len(conflict):,} such pairs." if len(conflict) > 1 else "")
            )
        extra = first != np.arange(len(rows))
        keep = np.ones(len(table), dtype=bool)
        keep[rows[extra]] = False
        self._drop(table, ~keep, "as a duplicate of another")
        twins = table.positions()[[rows[first[extra]], rows[extra]]]
        return replace(table.take(keep), twins=twins), keep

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
        return codes, labels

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
        codes, continues, size = self.codes, self.continues, len(self.labels)
        if not (seen := codes >= 0).all():
            codes, continues = codes[seen], continuing(self.subject[seen])
        pairs = (codes[:-1] * size + codes[1:] + 1) * continues[:-1]
        return np.bincount(pairs, minlength=size * size + 1)[1:].reshape(size, size)

    def transition_counts(self) -> pd.DataFrame:
        """How often each state (row) was followed by each (column) at the next visit."""
        return pd.DataFrame(
            self.pair_counts(),
            index=pd.Index(self.states, name="from"),
            columns=pd.Index(self.states, name="to"),
        )

    def describe(self) -> Summary:
        """Subjects, visits, gaps and the table of consecutive states."""
        seen = self.codes >= 0
        subject = self.subject[seen]
        visits = np.unique(subject, return_counts=True)[1]
        gaps = np.diff(self.times[seen])[np.diff(subject) == 0]
        spreads = {"visits per subject": visits, "gap between visits": gaps}
        quartiles = pd.DataFrame(
            [
                [name, *np.percentile(x, [0, 25, 50, 75, 100])]
                for name, x in spreads.items()
                if len(x)
            ],
            columns=["of", "min", "25%", "median", "75%", "max"],
        )
        notes = self.notes
        if not seen.all():
            notes.append(f"No state at {self.table.where(~seen)}.")
        if single := int((visits == 1).sum()):
            notes.append(f"{counted(single, 'subject')} with only one visit.")
        counts = self.transition_counts().rename_axis(index=None, columns=None)
        counts.insert(0, "from \\ to", counts.index, allow_duplicates=True)
        return Summary(
            "Panel data",
            facts={"subjects": len(visits), "visits": len(subject), "intervals": len(gaps)},
            tables={"Spacing": quartiles, "Consecutive states": counts},
            notes=notes,
        )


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
