"""From a row for each subject, with a column for each wave, to a row for each visit."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sojourn.data.cells import stacked
from sojourn.data.labels import folded, label, matching
from sojourn.data.table import LINE, ROW, Table, noted
from sojourn.errors import DataError, ModelError
from sojourn.wording import choices, listed

_NUMBERED = re.compile(r"(.*?)[ _.]?(\d{1,9}(?:\.\d{1,9})?)")
_RANGE = ".."


def fractional_columns(frame: pd.DataFrame, waves: Any) -> list[str]:
    """The columns of states that were read as fractions, which makes 1.1 and 1.10 one state."""
    table = Table(frame)
    floats = (name for name in _columns(table, waves) if table.dtype(name).kind == "f")
    return [name for name in floats if (table.column(name) % 1 > 0).any()]


def named_columns(waves: Any) -> list[str]:
    """The columns that `waves` names outright, by which a file's header can be found."""
    if isinstance(waves, str):
        return waves.split(_RANGE, 1) if _RANGE in waves else []
    return [str(name) for name in waves] if isinstance(waves, Iterable) else []


def long_frame(
    frame: pd.DataFrame, waves: Any, id: str | None, time: str, state: str, times: Any, varying: Any
) -> tuple[pd.DataFrame, str]:
    """The frame that `Panel.from_wide` describes, and the name of its id column."""
    table = Table(frame)
    states = _columns(table, waves)
    if len(states) < 2 or len(set(states)) < len(states):
        raise ModelError("Name two or more different columns of states, one for each wave.")
    numbers = _wave_numbers(states)
    if times is None or not named_columns(waves):
        _refuse_two_centuries([name for name in table.names if name in states])
    spread = _varying(table, varying, states, numbers)
    notes = [f"Read {name!r} from {listed(filter(None, own))}." for name, own in spread.items()]
    if times is None and (own := matching(time, list(spread))):
        spread[time] = spread.pop(own)
    elif isinstance(times, str) or (np.ndim(times) == 1 and all(map(_is_in(table), times))):
        spread[time] = list(_columns(table, times))
    elif times is None:
        times = numbers or range(1, len(states) + 1)
        notes.append(f"The waves {listed(states)} are at times {listed(map(label, times))}.")
    spread[state] = list(states)
    given: dict[str, Any] = {time: times} | spread
    for name, values in given.items():
        if np.ndim(values) != 1 or len(values) != len(states):
            raise ModelError(f"{name!r} needs one entry for each of the {len(states)} waves.")

    rows = np.repeat(np.arange(len(frame)), len(states))
    # A covariate's first column stays too, as its value at baseline.
    used = {column for own in spread.values() for column in own[1:]} | {states[0]}
    kept = [i for i, name in enumerate(table.names) if name not in used]
    if clash := next((n for n in given if n in (table.names[i] for i in kept)), None):
        raise DataError(f"The waves would make a second column {clash!r}. Rename the first.")
    long = frame.iloc[rows, kept]
    long = long.assign(**{name: _stacked(table, own) for name, own in spread.items()})
    if time not in spread:
        long[time] = np.tile(np.asarray(times), len(frame))
    if long.index.name != LINE:
        long.index = pd.Index(
            long.index.to_flat_index() if frame.index.is_unique else rows, name=ROW
        )
    if id is None and not table.has("id"):
        long["id"] = rows + 1
    return noted(long, *notes), id or "id"


def _is_in(table: Table) -> Any:
    return lambda name: isinstance(name, str) and table.has(name)


def _columns(table: Table, columns: Any) -> list[str]:
    """Columns from a list, a range such as `y1..y5`, or a stem such as `y`."""
    if not isinstance(columns, Iterable):
        raise ModelError(
            f"Expected columns such as ['y1', 'y2'], 'y1..y5' or 'y', not {columns!r}."
        )
    if not isinstance(columns, str) or _RANGE in columns:
        names = [table.resolve(name) for name in named_columns(columns)]
        if not isinstance(columns, str):
            return names
        first, last = map(table.names.index, names)
        between = table.names[first : last + 1]
        stems = {_split(name)[0] for name in names}
        # In y1, bmi1, y2, bmi2, the range y1..y2 passes over bmi1.
        return [name for name in between if len(stems) > 1 or _split(name)[0] in stems]
    families = _families(table.names)
    stem = matching(columns.rstrip(" _.*"), list(families))
    if stem is None:
        raise DataError(
            f"No columns are called {columns}1, {columns}2 and so on. "
            f"{choices(columns, table.names)}"
        )
    own = families[stem]
    for name in table.names:
        key, number = _split(name)
        if key == folded(stem) and own.get(number, name) != name:
            raise DataError(
                f"Columns {own[number]!r} and {name!r} have the same number. List the waves' "
                "columns in order."
            )
    return [own[number] for number in sorted(own)]


def _refuse_two_centuries(names: list[str]) -> None:
    """By their numbers, y98, y99 and y00 would be out of order."""
    numbers = _wave_numbers(names)
    two_digits = all(re.search(r"(?<![\d.])\d\d$", name) for name in names)
    if numbers and two_digits and min(np.diff(numbers)) < -50:
        raise DataError(
            f"The numbers in {listed(names)} seem to be years of two centuries. List the columns "
            "in order, and give the waves' times in full."
        )


def _split(name: str) -> tuple[str | None, float]:
    match = _NUMBERED.fullmatch(name)
    return (folded(match[1]), float(match[2])) if match else (None, np.nan)


def _families(names: Iterable[str]) -> dict[str, dict[float, str]]:
    """Columns that end in a number, by their stem and that number."""
    families: dict[str, dict[float, str]] = defaultdict(dict)
    for name in names:
        if match := _NUMBERED.fullmatch(name):
            stem = matching(match[1], list(families)) or match[1]
            families[stem].setdefault(float(match[2]), name)
    return families


def _wave_numbers(states: Sequence[str]) -> list[float]:
    """The numbers that end the columns' names, if these share a stem."""
    stems, numbers = zip(*map(_split, states), strict=True)
    regular = len(set(stems)) == 1 and None not in stems and len(set(numbers)) == len(numbers)
    return list(numbers) if regular else []


def _varying(
    table: Table, varying: Any, states: list[str], numbers: list[float]
) -> dict[str, list[str | None]]:
    """For each covariate that changes, its column at each wave, or None where it has none."""
    if isinstance(varying, Mapping):
        return {
            name: [None if column is None else table.resolve(column) for column in columns]
            for name, columns in varying.items()
        }
    others = _families(name for name in table.names if name not in states)
    found = {
        stem: [columns.get(number) for number in numbers or range(1, len(states) + 1)]
        for stem, columns in others.items()
    }
    found = {stem: own for stem, own in found.items() if stem and sum(map(bool, own)) > 1}
    if varying is None:
        return {stem: own for stem, own in found.items() if numbers and not table.has(stem)}
    chosen = {}
    for name in [varying] if isinstance(varying, str) else varying:
        if (stem := matching(name, list(found))) is None:
            raise DataError(f"No columns give {name!r} wave by wave. {choices(name, list(found))}")
        chosen[name] = found[stem]
    return chosen


def _stacked(table: Table, names: Sequence[str | None]) -> Any:
    """The columns' cells, subject by subject."""
    parts = {wave: table.column(name) for wave, name in enumerate(names) if name is not None}
    if not parts:
        raise ModelError("A covariate that changes needs a column for at least one wave.")
    source = np.full((len(table), len(names)), -1)
    source[:, list(parts)] = np.arange(len(parts) * len(table)).reshape(len(parts), -1).T
    cells = stacked(list(parts.values()))
    values = cells.to_numpy() if isinstance(cells.dtype, np.dtype) else cells.array
    return pd.api.extensions.take(values, source.ravel(), allow_fill=True)
