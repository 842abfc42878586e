"""Some rows of the user's frame, which can always say where they came from."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from sojourn.data.cells import CellOptions, CellRules, Words, typed
from sojourn.data.labels import coded, in_order, label, matching, recoded
from sojourn.data.numerals import readings
from sojourn.data.weights import Weighted, Weights, as_weights
from sojourn.errors import DataError
from sojourn.notes import CAUTION, Note, option, warn
from sojourn.wording import choices, listed, quoted

LINE = "line"  # the name of an index that holds line numbers in a file
ROW = "row"  # the name of one that holds row numbers, in a format without lines
SHEET_ERRORS = "Read a spreadsheet's errors as missing."


class Origin(NamedTuple):
    """How a frame's text is written, and what was noticed in reading it."""

    decimal: str | None = None
    dates: str | None = None
    notes: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()  # values that the user vouches for
    file: str | None = None  # the column that names each row's file, if there are several


def origin_of(frame: pd.DataFrame) -> Origin:
    return Origin(*frame.attrs.get("sojourn", ()))


def with_origin(frame: pd.DataFrame, **changes: Any) -> pd.DataFrame:
    """`frame`, changed in place to carry these fields of `Origin`. An empty one changes nothing."""
    if given := {name: value for name, value in changes.items() if value}:
        frame.attrs = {**frame.attrs, "sojourn": tuple(origin_of(frame)._replace(**given))}
    return frame


def noted(frame: pd.DataFrame, *notes: str) -> pd.DataFrame:
    return with_origin(frame, notes=(*origin_of(frame).notes, *notes))


class ReadAlready(NamedTuple):
    """A frame of our own making, such as a simulated panel's, whose cells need no reading."""

    frame: pd.DataFrame


def as_frame(data: Any, **options: Unpack[CellOptions]) -> pd.DataFrame:
    """A pandas frame from pandas, polars, Arrow or a dict, with cells read as a file's are."""
    if isinstance(data, ReadAlready):
        return data.frame
    frame, rules = in_pandas(data), CellRules.of(**options)
    rules.check_columns(names := list(map(str, frame.columns.tolist())))
    origin = origin_of(frame)
    kept = rules.not_missing.union(origin.not_missing)
    rules = replace(rules, decimal=rules.decimal or origin.decimal, not_missing=kept)
    found = typed_frame(names, (column for _, column in frame.items()), frame.index, rules)
    notes, found.columns, found.attrs = origin_of(found).notes, frame.columns, frame.attrs
    return with_origin(
        noted(found, *notes), decimal=rules.decimal, dates=rules.dates, not_missing=tuple(kept)
    )


def typed_frame(
    names: Sequence[str], columns: Iterable[Words | pd.Series], index: pd.Index, rules: CellRules
) -> pd.DataFrame:
    """The columns, typed, with notes on the cells that were taken as missing."""
    found = [typed(name, column, rules) for name, column in zip(names, columns, strict=True)]
    arrays = (
        own.cells if isinstance(own.cells, np.ndarray) else own.cells.reset_index(drop=True)
        for own in found
    )
    frame = pd.DataFrame(dict(enumerate(arrays)), pd.RangeIndex(len(index)), copy=False)
    frame.index, frame.columns = index, pd.Index(names)
    notes = [
        Note(f"A code for a missing value is in {{count}} of {name!r}.", count=own.n_coded)
        for name, own in zip(names, found, strict=True)
        if own.n_coded
    ]
    if faulty := {name: own.errors for name, own in zip(names, found, strict=True) if own.errors}:
        errors = [pair for own in faulty.values() for pair in own.items()]
        place = Table(frame).where(np.any([rows for _, rows in errors], axis=0))
        notes.append(
            Note(
                SHEET_ERRORS, CAUTION, where=f"{quoted(dict(errors))} in {quoted(faulty)}: {place}"
            )
        )
        warn(notes[-1])
    return with_origin(
        frame,
        notes=tuple(notes),
        decimal=rules.decimal,
        dates=rules.dates,
        not_missing=tuple(rules.not_missing),
    )


def in_pandas(data: Any) -> pd.DataFrame:
    """The cells as they are, in a frame of our own."""
    if isinstance(data, pd.DataFrame):
        frame = data.copy()  # a fit must not change when the caller's arrays do
        for name in data.index.names:  # as after `set_index(["id", "time"])`
            if name not in (None, LINE, ROW) and name not in data.columns:
                frame[name] = data.index.get_level_values(name)
                frame.index = pd.RangeIndex(len(frame))
        return frame
    if isinstance(data, Mapping):
        scalars = all(np.ndim(value) == 0 for value in data.values())
        try:
            return pd.DataFrame(dict(data), index=[0] if scalars else None)
        except ValueError as error:
            raise DataError(f"These columns do not make a table: {error}.") from None
    if type(data).__module__.startswith("pyarrow") and hasattr(data, "column_names"):
        # As floats, long ids would merge.
        return data.to_pandas(ignore_metadata=True, integer_object_nulls=True, date_as_object=False)  # type: ignore[no-any-return]
    import narwhals as nw

    other = nw.from_native(data, pass_through=True)
    if isinstance(other, nw.LazyFrame):
        other = other.collect()
    if not isinstance(other, nw.DataFrame):
        raise DataError(f"Expected a pandas or polars data frame, not {type(data).__name__}.")

    def converted(column: Any) -> Any:
        if isinstance(column.dtype, nw.Enum):
            return pd.Categorical(column.to_list(), categories=column.dtype.categories)
        if column.dtype.is_nested() or (column.dtype.is_integer() and column.null_count()):
            return pd.Series(column.to_list(), dtype=object)
        return column.to_numpy()

    return pd.DataFrame({name: converted(other[name]) for name in other.columns})


@dataclass(frozen=True, eq=False)
class Table:
    """Rows `rows` of `frame` (all, if None), with `derived` columns that take precedence.

    `twins` pairs each row dropped as a duplicate (second row) with the one kept (first row), so
    that a column is checked for disagreement between them only if it is used.
    """

    frame: pd.DataFrame
    rows: np.ndarray | None = None
    id: str | None = None
    derived: Mapping[str, np.ndarray] = field(default_factory=dict)
    twins: np.ndarray | None = None
    weights: Weighted | None = None  # for what is learned from these rows
    # Whole columns, and their codes, found once for all the tables that are taken from this one.
    _columns: dict[tuple[int, str], Any] = field(default_factory=dict, repr=False)
    _codings: dict[tuple[int, str], Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.frame if self.rows is None else self.rows)

    @cached_property
    def names(self) -> list[str]:
        return list(map(str, self.frame.columns.tolist()))

    def has(self, name: str) -> bool:
        return name in self.derived or matching(name, self.names) is not None

    def resolve(self, name: object) -> str:
        """The frame's own spelling of a column name."""
        found = matching(str(name), self.names)
        if found is None:
            raise DataError(f"There is no column {name!r}. {choices(str(name), self.names)}")
        if self.names.count(found) > 1:
            raise DataError(f"Two columns are called {found!r}. Rename or remove one.")
        return found

    def column(self, name: str) -> pd.Series:
        """The cells of these rows, to be read by position."""
        own = name if name in self.derived else self.resolve(name)
        if own in self.derived:
            return pd.Series(self.derived[own], copy=False)
        whole = self._whole(own)
        if self.twins is not None:
            self._check_twins(own, whole, self.twins)
        return whole if self.rows is None else pd.Series(whole.array.take(self.rows), copy=False)

    def plain(self, name: str) -> np.ndarray | None:
        """The cells of a column of NumPy's own numbers, which need no Series; else None."""
        dtype = self.dtype(name)
        if not (isinstance(dtype, np.dtype) and dtype.kind in "iufb") or self.twins is not None:
            return None
        if (own := name if name in self.derived else self.resolve(name)) in self.derived:
            return np.asarray(self.derived[own])
        cells: np.ndarray = self._whole(own).to_numpy()
        return cells if self.rows is None else cells[self.rows]

    def dtype(self, name: str) -> Any:
        own = name if name in self.derived else self.resolve(name)
        return (self.derived[own] if own in self.derived else self._whole(own)).dtype

    def coded(self, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
        """A code for each cell (-1 if missing or blank), and the labels in these rows, in order."""
        own = name if name in self.derived else self.resolve(name)
        if own in self.derived:
            return coded(self.column(own))
        whole, key = self._whole(own), (id(self.frame), own)
        if self.twins is not None:
            self._check_twins(own, whole, self.twins)
        if key not in self._codings:
            self._codings[key] = (self.frame, *coded(whole))  # held, so that its id stays its own
        _, codes, labels = self._codings[key]
        if self.rows is None:
            return codes.copy(), labels
        codes = codes[self.rows]
        seen = np.zeros(len(labels) + 1, dtype=bool)
        seen[codes] = True
        if seen[:-1].all():
            return codes, labels
        kept = tuple(itertools.compress(labels, seen))
        kept = kept if isinstance(whole.dtype, pd.CategoricalDtype) else in_order(kept)
        return recoded(codes, labels, kept), kept

    def readings(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Cells as numbers, or two ways if the decimal mark is in doubt.

        Outside a file, text with no comma is read as Python would read it.
        """
        mark = origin_of(self.frame).decimal
        in_file = self.frame.index.name == LINE
        return readings(texts, mark or (None if in_file or "," in "".join(texts) else "."))

    def _whole(self, name: str) -> pd.Series:
        key = id(self.frame), name
        if key not in self._columns:
            self._columns[key] = self.frame, self.frame[self.frame.columns[self.names.index(name)]]
        return self._columns[key][1]

    def _check_twins(self, name: str, whole: pd.Series, twins: np.ndarray) -> None:
        kept, dropped = coded(whole.take(twins.ravel()))[0].reshape(2, -1)
        if (differ := np.flatnonzero(kept != dropped)).size:
            place = Table(self.frame, id=self.id).where(twins[:, differ[0]])
            raise DataError(
                f"Two rows for one time disagree on {name!r}: {place}. Correct or remove one, "
                f"or choose with {option('ties', 'first')} or {option('ties', 'last')}."
            )

    def take(self, rows: np.ndarray) -> "Table":
        """The rows picked by positions or by a mask."""
        picked = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(
            self,
            rows=picked if self.rows is None else self.rows[picked],
            derived={name: values[picked] for name, values in self.derived.items()},
        )

    def with_columns(self, columns: Mapping[str, np.ndarray]) -> "Table":
        """With these columns added, or in place of those that the names match."""
        named = {
            name if name in self.derived else matching(name, self.names) or name: values
            for name, values in columns.items()
        }
        return replace(self, derived={**self.derived, **named})

    def with_new(self, name: str, values: Any) -> tuple["Table", str]:
        """With a new column of the frame, and its name: `name`, made unlike the others."""
        while self.has(name):
            name += "_"
        return Table(self.frame.assign(**{name: values}), id=self.id), name

    def weighted(self, weights: Weights) -> "Table":
        return replace(self, weights=as_weights(weights))

    def positions(self) -> np.ndarray:
        """Where these rows are in the frame."""
        return np.arange(len(self.frame)) if self.rows is None else self.rows

    def where(self, rows: Any, most: int = 4) -> str:
        """Such as `lines 3 and 4 (subject 17)`, for rows picked by positions or by a mask."""
        positions = self.take(np.atleast_1d(rows)).positions()
        shown, hidden = positions[:most], len(positions) - most
        index = self.frame.index
        named = index.name in (LINE, ROW) or index.is_unique
        numbers = list(map(label, index[shown] if named else shown))
        if (file := origin_of(self.frame).file) in self.names:
            files = self._whole(str(file)).take(shown).tolist()
            for i, name in enumerate(files):
                numbers[i] += f" of {name}" if files[i + 1 : i + 2] != [name] else ""
        numbers = list(dict.fromkeys(numbers))
        noun = ("line" if index.name == LINE else "row") + (
            "s" if len(numbers) > 1 or hidden > 0 else ""
        )
        text = f"{noun} {listed(numbers + [f'{hidden:,} more'] * (hidden > 0), most + 1)}"
        if self.id is None:
            return text
        ids = self._whole(self.id)
        subjects = list(dict.fromkeys(map(label, ids.take(shown).dropna())))
        if subjects and (others := ids.take(positions).nunique() - len(subjects)) > 0:
            subjects.append(f"{others:,} more")
        noun = "subjects" if len(subjects) > 1 else "subject"
        return f"{text} ({noun} {listed(subjects, most + 1)})" if subjects else text


def new_rows(newdata: object) -> Table:
    """Rows to predict for. None is one empty row, which serves a model without covariates."""
    if isinstance(newdata, Table):
        table = newdata
    elif newdata is None or (isinstance(newdata, dict) and not newdata):
        table = Table(pd.DataFrame(index=[0]))
    else:
        table = Table(in_pandas(newdata))  # a level such as NA is matched with those of the fit
    if not len(table):
        raise DataError("newdata has no rows.")
    return table


Rows = pd.DataFrame | Mapping[str, object] | Table  # or a polars or Arrow frame
