"""Some rows of the user's frame, which can always say where they came from."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sojourn.data.dates import ORDERS
from sojourn.data.labels import coded, in_order, label, matching, recoded
from sojourn.data.numerals import MARKS, readings
from sojourn.data.weights import Weighted, Weights, as_weights
from sojourn.errors import DataError, ModelError
from sojourn.wording import choices, listed

LINE = "line"  # the name of an index that holds line numbers in a file
ROW = "row"  # the name of one that holds row numbers, in a format without lines


class Origin(NamedTuple):
    """How a frame's text is written, and what was noticed in reading it."""

    decimal: str | None = None
    dates: str | None = None
    notes: tuple[str, ...] = ()
    preamble: str = "[]"  # JSON, which pandas copies with each column far faster than lists


def origin_of(frame: pd.DataFrame) -> Origin:
    return Origin(*frame.attrs.get("sojourn", ()))


def with_origin(frame: pd.DataFrame, **changes: Any) -> pd.DataFrame:
    """`frame`, changed in place to carry these fields of `Origin`. None changes nothing."""
    for name, allowed in (("decimal", MARKS), ("dates", ORDERS)):
        if changes.get(name) not in (None, *allowed):
            raise ModelError(f"{name} cannot be {changes[name]!r}. {choices('', allowed)}")
    if given := {name: value for name, value in changes.items() if value is not None}:
        frame.attrs = {**frame.attrs, "sojourn": tuple(origin_of(frame)._replace(**given))}
    return frame


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame from pandas, polars, Arrow or a dict of columns."""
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
    import narwhals as nw

    other = nw.from_native(data, pass_through=True)
    if isinstance(other, nw.LazyFrame):
        other = other.collect()
    if not isinstance(other, nw.DataFrame):
        raise DataError(f"Expected a pandas or polars data frame, not {type(data).__name__}.")

    def converted(column: Any) -> Any:
        if isinstance(column.dtype, nw.Enum):
            return pd.Categorical(column.to_list(), categories=column.dtype.categories)
        if column.dtype.is_integer() and column.null_count():
            return pd.array(column.to_list(), dtype="Int64")  # as floats, long ids would merge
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
        return [str(name) for name in self.frame.columns.tolist()]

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
                f"Two rows for one time disagree on {name!r}: {place}. Correct or remove one."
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
        numbers = list(dict.fromkeys(map(label, index[shown] if named else shown)))
        noun = ("line" if index.name == LINE else "row") + (
            "s" if len(numbers) > 1 or hidden > 0 else ""
        )
        text = f"{noun} {listed(numbers + [f'{hidden:,} more'] * (hidden > 0), most + 1)}"
        if self.id is None:
            return text
        subjects = dict.fromkeys(map(label, self._whole(self.id).take(shown).dropna()))
        return text + (
            f" (subject{'s' if len(subjects) > 1 else ''} {listed(subjects)})" if subjects else ""
        )


def new_rows(newdata: object) -> Table:
    """Rows to predict for. None is one empty row, which serves a model without covariates."""
    if isinstance(newdata, Table):
        table = newdata
    elif newdata is None or (isinstance(newdata, dict) and not newdata):
        table = Table(pd.DataFrame(index=[0]))
    else:
        table = Table(as_frame(newdata))
    if not len(table):
        raise DataError("newdata has no rows.")
    return table


Rows = pd.DataFrame | Mapping[str, object] | Table  # or a polars or Arrow frame
