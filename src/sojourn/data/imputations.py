"""Several completed copies of one data set."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from sojourn.data import columns
from sojourn.data.labels import label
from sojourn.data.table import Rows, Table, as_frame
from sojourn.errors import DataError, ModelError
from sojourn.wording import listed, quoted


class Imputations(Sequence[object]):
    """Multiple imputations, made elsewhere. A model is fitted to each, and the fits are pooled.

    Parameters
    ----------
    data
        Two or more data sets of the kind that the model takes, with the same subjects.
    names
        What messages call each of them; by default 1, 2, ...

    Examples
    --------
    >>> import sojourn as sj
    >>> copies = [{"ill": [1] * n + [0] * (50 - n)} for n in (19, 20, 22)]
    >>> sj.Logistic("ill ~ 1").fit(sj.Imputations(copies)).missing_information.round(2).tolist()
    [0.23]
    """

    def __init__(self, data: Iterable[object], names: Sequence[str] | None = None) -> None:
        if isinstance(data, pd.DataFrame | dict | str) or not isinstance(data, Iterable):
            raise ModelError(
                "Imputations takes a list of data sets. For one long table with a column that "
                "numbers them, use Imputations.from_long."
            )
        self._data = tuple(map(_copied, data))
        if len(self._data) < 2:
            raise DataError(f"Pooling needs two or more imputations, not {len(self._data)}.")
        self.names = tuple(map(str, names or range(1, len(self) + 1)))
        if len(self.names) != len(self):
            raise ModelError(f"Give a name for each of the {len(self)} imputations.")
        if len({type(own) for own in self._data}) > 1:
            raise DataError("The imputations should all be data of one kind.")
        if tables := [table for own in self._data if (table := table_of(own)) is not None]:
            self._refuse_other_subjects(tables)
            self._refuse_the_original(tables)
            if all(_is_same(tables[0].frame, table.frame) for table in tables[1:]):
                raise DataError(
                    "The imputations are identical, so they show nothing of what is missing. Give "
                    "the different completed copies, or fit one data set."
                )

    @classmethod
    def from_long(cls, frame: Rows, column: str) -> "Imputations":
        """Frames from one long table. For panels, use `sj.Imputations(map(sj.Panel, frames))`.

        Parameters
        ----------
        frame
            The copies, one below another.
        column
            The column that says which copy each row belongs to.
        """
        frames = split_by(as_frame(frame), column)
        return cls(frames.values(), list(frames))

    @classmethod
    def _unchecked(cls, data: Iterable[object]) -> "Imputations":
        """Rows to predict for, which were taken from imputations and so may be alike."""
        paired = cls.__new__(cls)
        paired._data = tuple(data)
        return paired

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> object:  # type: ignore[override]
        return self._data[index]

    def __iter__(self) -> Iterator[object]:
        return iter(self._data)

    def __repr__(self) -> str:
        return f"<Imputations: {len(self)} data sets>"

    def _refuse_other_subjects(self, tables: list[Table]) -> None:
        first, *others = map(_subjects, tables)
        for name, own in zip(self.names[1:], others, strict=True):
            if own != first:
                sizes = f"{len(first):,} and {len(own):,} rows"
                detail = f"only one has {listed(sorted(map(str, own ^ first)), 4)}"
                raise DataError(
                    f"Imputations {self.names[0]} and {name} differ in their subjects: "
                    f"{sizes if tables[0].id is None else detail}. Each should be a completed copy "
                    "of the same data, filtered only by what was observed."
                )

    def _refuse_the_original(self, tables: list[Table]) -> None:
        lacking = [set(own.frame.columns[own.frame.isna().any()]) for own in tables]
        for index, name in enumerate(self.names):
            others = lacking[:index] + lacking[index + 1 :]
            if only := sorted(map(str, lacking[index].difference(*others))):
                raise DataError(
                    f"Imputation {name} lacks values of {quoted(only)}, which the others have. If "
                    "it is the incomplete original, as number 0 of a long file is, leave it out."
                )


def split_by(frame: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """The rows of each imputation, by its name."""
    table = Table(frame)
    codes, names = columns.groups(table, column)
    if (codes < 0).any():
        raise DataError(f"{column!r} is missing at {table.where(codes < 0)}.")
    rest = frame.drop(columns=table.resolve(column))
    return {label(name): rest[codes == code] for code, name in enumerate(names)}


def table_of(data: object) -> Table | None:
    """The rows of a frame, panel or the like; None for a bare list of numbers."""
    table = Table(data) if isinstance(data, pd.DataFrame) else getattr(data, "table", data)
    return table if isinstance(table, Table) else None


def _copied(data: object) -> object:
    is_frame = isinstance(data, dict) or hasattr(data, "columns")
    return as_frame(data) if is_frame else data


def _subjects(table: Table) -> set[object]:
    if table.id is None:
        return set(range(len(table)))
    return set(map(label, columns.groups(table, table.id)[1]))


def _is_same(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """But for any column that only numbers the copies."""
    if first.shape != second.shape or not first.columns.equals(second.columns):
        return False
    return all(
        a.array.equals(b.array) or (len(a) > 1 and _is_constant(a) and _is_constant(b))
        for (_, a), (_, b) in zip(first.items(), second.items(), strict=True)
    )


def _is_constant(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and column.nunique() == 1
