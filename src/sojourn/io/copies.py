"""Reading a long file of imputations one copy at a time, by any reader."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import ParamSpec, TypeVar

import pandas as pd

from sojourn.data.imputations import Imputations, split_by
from sojourn.errors import DataError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass
class _Copies:
    column: str
    index: int = 0
    read: dict[str, dict[str, pd.DataFrame]] = field(default_factory=dict)  # by the call's text


_copies: ContextVar[_Copies | None] = ContextVar("copies", default=None)


def each_copy(
    read: Callable[[], object], column: str, then: Callable[[Imputations], Result]
) -> Result:
    """Call `read` with its file cut to each imputation's rows, and `then` on all that it gave."""
    token, data = _copies.set(copies := _Copies(column)), []
    try:
        data.append(read())
        if not copies.read:
            raise DataError("Imputations are read from one table in memory.")
        names = list(next(iter(copies.read.values())))
        for index in range(1, len(names)):
            copies.index = index
            data.append(read())
        return then(Imputations(data, names))
    finally:
        _copies.reset(token)


def by_copy(reader: Callable[Arguments, pd.DataFrame]) -> Callable[Arguments, pd.DataFrame]:
    """A reader of tables that heeds `each_copy`, and reads the file only once for all."""

    @wraps(reader)
    def read(*args: Arguments.args, **options: Arguments.kwargs) -> pd.DataFrame:
        if (copies := _copies.get()) is None:
            return reader(*args, **options)
        if (call := repr((args, options))) not in copies.read:
            token = _copies.set(None)  # a reader may call itself, for each of several files
            try:
                copies.read[call] = split_by(reader(*args, **options), copies.column)
            finally:
                _copies.reset(token)
        return list(copies.read[call].values())[copies.index]

    return read
