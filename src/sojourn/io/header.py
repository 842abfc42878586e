"""Finding the header among the first rows of a file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

from sojourn.data.labels import folded, is_number
from sojourn.errors import DataError
from sojourn.notes import option
from sojourn.wording import choices

Rows = list[list[str]]
Wanted = Sequence[str | tuple[str, ...]]  # a tuple stands for any one of its names
View = TypeVar("View")

_DEFAULT_NAMES = ("id", "time", "state", "start", "stop")


def find_header(views: Mapping[View, Rows], wanted: Wanted) -> tuple[View, int]:
    """Which view of a file (a delimiter, or a sheet) holds the table, and its header's row.

    The header is the first row that holds every wanted column.
    """
    views = {view: rows for view, rows in views.items() if any(map(_filled, rows))}
    if not views:
        raise DataError("It is empty.")
    options = [(name,) if isinstance(name, str) else name for name in wanted]
    keys = [{folded(str(name)) for name in names} for names in options]
    # A space is too common in text to be taken for the delimiter unless the names say so,
    # or it alone splits every row alike.
    view = max(views, key=lambda view: _regularity(views[view]) - 0.999 * (view == " "))
    if not wanted:
        return view, _likeliest(views[view])
    near = []
    for position in range(max(map(len, views.values()))):
        for other, rows in views.items():
            if position < len(rows):
                if not (lacking := _absent(keys, rows[position])):
                    return other, position
                near.append((lacking, other, position))
    row = _likeliest(views[view])
    near.insert(0, (_absent(keys, views[view][row]), view, row))
    absent, view, row = min(near, key=lambda miss: len(miss[0]))
    names = options[absent[0]]
    header = [cell.strip()[:60] for cell in views[view][row] if cell.strip()]
    # These are the defaults of arguments with the same names.
    remedy = f" Name the right one with {option(names[0])}." if names[0] in _DEFAULT_NAMES else ""
    if names[0] == "time" and {"start", "stop"} <= set(map(folded, header)):
        remedy = " With a start and a stop, these rows may be bouts and not visits."
    raise DataError(
        f"There is no column {' or '.join(map(repr, names))}. {choices(str(names[0]), header)}"
        + remedy
    )


def _absent(keys: list[set[str]], row: list[str]) -> list[int]:
    cells = set(map(folded, row))
    return [i for i, names in enumerate(keys) if not names & cells]


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _regularity(rows: Rows) -> float:
    """The proportion of rows that have the commonest number of cells, if that is more than one."""
    widths = Counter(len(row) for row in rows[:200] if row)
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return count / widths.total() if width > 1 else 0.0


def _likeliest(rows: Rows) -> int:
    """With no names to go by: the first of the fullest rows, unless it looks like data."""
    counts = [_filled(row) for row in rows]
    most = max(counts)
    fullest = counts.index(most)
    ample = [i for i, count in enumerate(counts) if 2 * count > most]
    wide = next(i for i in ample if len(rows[i]) >= most)  # unlike a title with commas in it
    if counts[wide] == most - 1 and not rows[wide][0].strip():  # above a column of row names
        return wide
    has_numbers = any(is_number(cell.strip().replace(",", ".")) for cell in rows[fullest])
    return ample[0] if has_numbers else fullest
