"""Labels read as groups, or two of them as no and yes."""

import re
from typing import Any

import numpy as np

from sojourn.data.labels import case_variants, label, matching
from sojourn.data.table import Table
from sojourn.errors import DataError
from sojourn.wording import choices, quoted

# Words that settle it alone, in the languages that files commonly come in.
_NO = {"no", "nein", "non", "nee", "nej", "nie", "false", "negative", "absent", "none", "never"}
_NO |= {"well", "healthy", "normal", "control", "alive", "survived"}
_YES = {"yes", "ja", "oui", "si", "sí", "sim", "tak", "true", "positive", "present", "case"}
_YES |= {"ill", "sick", "diseased", "dead", "died", "death"}
_NEGATION = re.compile(r"(non|not|no|never|without)[ _-]?")
_DONE_TO = ("exposed", "treated", "infected", "affected", "diagnosed")


def as_groups(table: Table, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """A column's codes and labels. Two spellings of one label would split its group."""
    codes, labels = table.coded(name)
    if table.dtype(name).name != "category" and (variants := case_variants(labels)):
        raise DataError(
            f"Values of {name!r} differ only in letter case or a final stop: {quoted(variants)}; "
            f"see {table.where(codes == labels.index(variants[-1]))}. Spell each one way."
        )
    return codes, labels


def as_event(event: Any) -> str | None:
    return None if event is None else label(event)


def plain_event(labels: tuple[str, ...]) -> str | None:
    """Of two labels, the one that means yes, if the words say so."""

    def sense(word: str, other: str) -> int:
        negates = word.endswith(other) and _NEGATION.fullmatch(word.removesuffix(other))
        undoes = word == f"un{other}" and other in _DONE_TO
        return -1 if negates or undoes or word in _NO else int(word in _YES)

    first, later = (name.casefold() for name in labels)
    order = sense(later, first) - sense(first, later)
    return labels[order > 0] if order else None


def as_binary(
    table: Table,
    name: str,
    codes: np.ndarray,
    labels: tuple[str, ...],
    event: str | None,
    hint: str = "",
) -> tuple[np.ndarray, tuple[str, str]]:
    """A coded column as 0, 1 or -1 for missing, and the labels of 0 and 1.

    The event is `event`, or the one that the words make plain, or else
    the later label. `hint` ends the message for a column with too many values.
    """
    if len(labels) > 2:
        common = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:2]
        others = (codes >= 0) & ~np.isin(codes, common)
        raise DataError(
            f"{name!r} must have two values, but has {len(labels):,}: besides "
            f"{quoted(labels[code] for code in sorted(common))} there is "
            f"{labels[codes[others.argmax()]]!r} at {table.where(others)}. Correct those rows, or "
            f"merge the values into two.{hint}"
        )
    if len(labels) < 2:
        found = f"is {labels[0]!r} in every row" if labels else "is empty"
        raise DataError(f"{name!r} {found}, and two values are needed.")
    if event is None:
        flipped = plain_event(labels) == labels[0]
    elif (meant := matching(event, labels)) is None:
        raise DataError(f"No row has {event!r} in {name!r}. {choices(event, labels)}")
    else:
        flipped = meant == labels[0]
    if flipped:
        return np.where(codes < 0, -1, 1 - codes), (labels[1], labels[0])
    return codes, (labels[0], labels[1])
